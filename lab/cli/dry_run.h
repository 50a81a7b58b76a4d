// --dry-run, and the lines of --json.
#ifndef LAB_CLI_DRY_RUN_H
#define LAB_CLI_DRY_RUN_H

#include "measure/runner.h"

// Prints a line for each case and the total; or else the records, without measurements.
exit_status dry_run(runner *measurer, bool as_json);

// A spec that was written for a GPU can take a CPU weeks, and a log has no progress bar to say so.
void warn_if_long(runner *measurer);

// A record_sink that prints the records of the sweep phase on standard output.
bool print_record_lines(void *unused, json_t *records);

#endif
