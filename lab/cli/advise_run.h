// The half of `anydim advise` that measures, and keeps the run's folder.
#ifndef LAB_CLI_ADVISE_RUN_H
#define LAB_CLI_ADVISE_RUN_H

#include "advise/survey.h"
#include "cli/overrides.h"

typedef struct advise_request {
  const arguments *given;
  origins from;
  run_flags flags;
  json_t *options, *devices, *dtype;
  int64_t budget_seconds;
  scenario setting;
  char *name; // of the model
  model whole;
  survey plan;
} advise_request;

exit_status advise_run(advise_request *asked);

#endif
