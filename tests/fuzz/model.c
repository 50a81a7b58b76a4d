// Any bytes are either refused with a message, or are a model whose every operator is a case that could be measured.
#include "advise/config_file.h"
#include "advise/survey.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_pass(const pass *at) {
  const allowance tight = {
      .seconds_per_flop = 1e-9, .seconds_per_byte = 1e-9, .seconds = 1, .flops = 1e9, .bytes = 1e8};
  for (const operation *op = at->operations.items; op < at->operations.items + at->operations.count; op++) {
    const downscaling scaled = downscaling_choose(op, 0, tight);
    json_t *smaller = downscaling_apply(&scaled, op), *checked = workload_complete(op->work, smaller);
    if (op->count < 1 || !json_equal(smaller, checked)) abort();
    json_decref(checked);
    json_decref(smaller);
  }
  // The advice matches the operators of a nearby size to the model's by their places.
  for (size_t i = 0; i < at->alternative_count; i++)
    if (at->alternatives[i].operations.count != at->operations.count) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  error_set("%s", "");
  json_t *config = config_file_parse("config.json", (const char *)data, size);
  model whole = {0};
  survey plan = {0};
  const scenario setting = {.batch = 1, .shards = 1 + (int64_t)(size % 2), .dtype = "f16"};
  const bool ok = config && model_read(config, &whole) && survey_plan(&plan, &whole, setting, 1U << size / 2 % 3, NULL);
  if (!ok && !error_message()[0]) abort();
  if (ok) check_pass(&plan.passes[0]);
  survey_free(&plan);
  model_free(&whole);
  return 0;
}
