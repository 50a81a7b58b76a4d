// Appending to the journal, and reading it back whatever has happened to it.
#include "results/journal.h"

#include "base/files.h"
#include "base/memory.h"
#include "results/record.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

struct journal {
  char *path;
  int descriptor;
};

char *record_line(const json_t *record) {
  char *line = json_dumps(record, JSON_REAL_PRECISION(STORED_DIGITS));
  return line ? line : string_copy("null");
}

static char *shard_path(const char *folder, journal_shard shard) {
  return string_format("%s/journal/shard-%" PRId64 "-of-%" PRId64 ".jsonl", folder, shard.index,
                       shard.count > 0 ? shard.count : 1);
}

// The offset of the last line: the file's size if it ends with a newline.
static off_t last_line_start(int descriptor, off_t size) {
  char block[4096];
  for (off_t end = size; end > 0;) {
    const off_t start = end > (off_t)sizeof block ? end - (off_t)sizeof block : 0;
    if (pread(descriptor, block, (size_t)(end - start), start) != end - start) return size;
    const char *newline = memrchr(block, '\n', (size_t)(end - start));
    if (newline) return start + (newline - block) + 1;
    end = start;
  }
  return 0;
}

// A last line that lacks only its newline is a record, and readers count it. Less than that is dropped.
static bool mend_last_line(int descriptor) {
  const off_t size = lseek(descriptor, 0, SEEK_END), start = last_line_start(descriptor, size);
  if (size <= 0 || start == size) return true;
  lseek(descriptor, start, SEEK_SET);
  json_t *record = json_loadfd(descriptor, 0, NULL);
  const bool whole = record != NULL;
  json_decref(record);
  return whole ? write_all(descriptor, "\n", 1) : ftruncate(descriptor, start) == 0;
}

static bool open_for_appending(journal *self) {
  self->descriptor = open(self->path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (self->descriptor < 0) return error_set_errno("cannot write %s", self->path);
  // Some cluster file systems have no locks. Only a lock that is held is a reason to stop.
  if (flock(self->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return error_set("another anydim is still writing %s", self->path);
  return mend_last_line(self->descriptor) || error_set_errno("cannot write %s", self->path);
}

journal *journal_open(const char *folder, journal_shard shard) {
  journal *self = allocate(1, sizeof *self);
  *self = (journal){.path = shard_path(folder, shard), .descriptor = -1};
  char *parent = string_format("%s/journal", folder);
  const bool ok = folder_create(parent) && open_for_appending(self);
  free(parent);
  if (ok) return self;
  journal_close(self);
  return NULL;
}

void journal_close(journal *self) {
  if (!self) return;
  if (self->descriptor >= 0) close(self->descriptor);
  free(self->path);
  free(self);
}

// Of fixed width, so that later times sort later as text.
static json_t *time_stamp(void) {
  struct timespec now;
  struct tm utc;
  char seconds[32];
  clock_gettime(CLOCK_REALTIME, &now);
  strftime(seconds, sizeof seconds, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
  return json_sprintf("%s.%06ldZ", seconds, now.tv_nsec / 1000);
}

bool journal_append(journal *self, json_t *records) {
  text_buffer lines = {0};
  json_t *stamp = time_stamp();
  for (size_t i = 0; i < json_array_size(records); i++) {
    json_object_set(json_array_get(records, i), "measured_at", stamp);
    char *line = record_line(json_array_get(records, i));
    text_printf(&lines, "%s\n", line);
    free(line);
  }
  json_decref(stamp);

  const off_t size_before = lseek(self->descriptor, 0, SEEK_END);
  const bool ok =
      write_all(self->descriptor, lines.data, lines.length) && (fdatasync(self->descriptor) == 0 || errno == EINVAL);
  if (!ok) {
    error_set_errno("cannot write %s", self->path);
    // Should even this fail, the next journal_open mends the file.
    if (ftruncate(self->descriptor, size_before) != 0) warning("%s ends with part of a record", self->path);
  }
  text_free(&lines);
  return ok;
}

typedef struct reading {
  json_t *records;
  json_t *places; // from a record's identity to its index in `records`
} reading;

static void keep_latest(reading *read, json_t *record) {
  const json_t *confirm = json_object_get(record, "confirm");
  char *identity = record_identity(record);
  char *key = string_format("%s %s %s %s", identity, field_text(record, "phase"), field_text(confirm, "kind"),
                            field_text(confirm, "axis"));
  const json_t *place = json_object_get(read->places, key);
  const size_t index = (size_t)json_integer_value(place);
  if (!place) {
    json_object_set_new_nocheck(read->places, key, json_integer((json_int_t)json_array_size(read->records)));
    json_array_append(read->records, record);
  } else if (strcmp(field_text(record, "measured_at"),
                    field_text(json_array_get(read->records, index), "measured_at")) >= 0) {
    json_array_set(read->records, index, record);
  }
  free(key);
  free(identity);
}

static bool read_stream(reading *read, FILE *stream, const char *name) {
  char *line = NULL;
  size_t capacity = 0, number = 0, damaged = 0;
  bool ok = true;
  for (ssize_t length; ok && (length = getline(&line, &capacity, stream)) > 0;) {
    number++;
    if (strspn(line, " \t\r\n") == (size_t)length) continue;
    json_t *record = json_loadb(line, (size_t)length, 0, NULL);
    if (!record) error_set(line[length - 1] == '\n' ? "it is not JSON" : "it was cut short");
    if (record && record_accept(record))
      keep_latest(read, record);
    else if (format_is_later(record))
      ok = error_set("cannot use %s:%zu: %s", name, number, error_message());
    else if (damaged++ == 0)
      warning("left out %s:%zu: %s", name, number, error_message());
    json_decref(record);
  }
  free(line);
  if (damaged > 1) warning("left out %zu more damaged line%s of %s", damaged - 1, damaged > 2 ? "s" : "", name);
  return ok && (!ferror(stream) || error_set_errno("cannot read %s", name));
}

static bool read_file(reading *read, const char *path) {
  FILE *stream = fopen(path, "re");
  if (!stream) return error_set_errno("cannot read %s", path);
  const bool ok = read_stream(read, stream, path);
  fclose(stream);
  return ok;
}

static int is_journal_file(const struct dirent *entry) {
  const char *extension = strrchr(entry->d_name, '.');
  return entry->d_name[0] != '.' && extension && strcmp(extension, ".jsonl") == 0;
}

static bool read_every_shard(reading *read, const char *folder) {
  char *parent = string_format("%s/journal", folder);
  struct dirent **entries = NULL;
  const int count = scandir(parent, &entries, is_journal_file, versionsort);
  bool ok = count >= 0 || error_set_errno("%s is not the folder of a run: cannot read %s", folder, parent);
  for (int i = 0; i < count; i++) {
    char *path = string_format("%s/%s", parent, entries[i]->d_name);
    ok = ok && read_file(read, path);
    free(path);
    free(entries[i]);
  }
  free((void *)entries);
  free(parent);
  return ok;
}

static json_t *finish_reading(reading *read, bool ok) {
  json_decref(read->places);
  if (ok) return read->records;
  json_decref(read->records);
  return NULL;
}

json_t *journal_read(const char *folder, const journal_shard *only) {
  reading read = {json_array(), json_object()};
  char *path = only ? shard_path(folder, *only) : NULL;
  const bool ok = only ? read_file(&read, path) : read_every_shard(&read, folder);
  free(path);
  return finish_reading(&read, ok);
}

json_t *journal_parse(FILE *stream, const char *name) {
  reading read = {json_array(), json_object()};
  return finish_reading(&read, read_stream(&read, stream, name));
}
