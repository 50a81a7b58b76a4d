// The journal: a run's records, a line of JSON each, appended as they finish. All other results are derived from it.
#ifndef LAB_RESULTS_JOURNAL_H
#define LAB_RESULTS_JOURNAL_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

// Share `index` of `count`. A run that is not sharded is share 0 of 1, and so is a zeroed struct.
typedef struct journal_shard {
  int64_t index, count;
} journal_shard;

typedef struct journal journal;

// Opens the shard's file for appending, and drops a last line that was cut short. NULL, with an error, if it cannot, or
// if another process is writing that file.
journal *journal_open(const char *folder, journal_shard shard);

// Stamps an array of records that were measured together with one "measured_at", and writes them through to the disk.
// On failure none of them stays in the file.
bool journal_append(journal *self, json_t *records);

// Accepts NULL.
void journal_close(journal *self);

// A new array of the records of both phases: of every shard, or `only` one if that is not NULL. Of a record that was
// measured again, the latest stands, in the place of the first. A damaged line is left out, with a warning. NULL, with
// an error, if the folder has no journal or it is of a later format.
json_t *journal_read(const char *folder, const journal_shard *only);

// The same for one open file, which messages call `name`.
json_t *journal_parse(FILE *stream, const char *name);

// One record as a line of JSON, as the journal, raw.json and --json have it. Without the newline; to be freed.
char *record_line(const json_t *record);

#endif
