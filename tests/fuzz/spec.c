// Any bytes are either refused with a message, or are a spec whose config resolves to itself.
#include "base/error.h"
#include "results/record.h"
#include "spec/cases.h"
#include "spec/load.h"
#include "spec/resolve.h"
#include "spec/shards.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// A million cases are allowed, but would leave no time to try other inputs.
enum { MOST_EXPANDED = 500 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static json_t *resolve(origins *from, const json_t *spec) {
  return spec ? spec_resolve(from, spec, &(overrides){0}) : NULL;
}

// What --resume relies on.
static void check_round_trip(origins *from, const json_t *config) {
  const size_t as_stored = JSON_SORT_KEYS | JSON_REAL_PRECISION(STORED_DIGITS);
  char *first = json_dumps(config, as_stored);
  char *second = json_dumps(resolve(from, spec_from_config(from, "config.json", config)), as_stored);
  if (!second || strcmp(first, second) != 0) abort();
  free(second);
  free(first);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  origins from = {0};
  error_set("%s", "");
  const json_t *config = resolve(&from, spec_parse(&from, "fuzz.yaml", size ? (const char *)data : "", size));
  if (!config && !error_message()[0]) abort();
  if (config) check_round_trip(&from, config);
  if (config && cases_check_count(&from, config, MOST_EXPANDED)) {
    run_plan plan;
    if (cases_plan(&from, config, &plan)) shard_keep(&plan, (journal_shard){.index = 1, .count = 3});
    cases_free(&plan);
  }
  origins_free(&from);
  return 0;
}
