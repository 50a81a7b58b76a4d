// Any text, given to any axis, is either refused with a message or stands for values that the axis takes.
#include "base/error.h"
#include "base/memory.h"
#include "spec/shards.h"
#include "spec/values.h"
#include "workloads/workload.h"

#include <stdlib.h>

enum { MOST_EXPANDED = 200 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool holds) {
  if (!holds) abort();
}

static void check_axis(const axis *which, const char *text) {
  error_set("%s", "");
  json_t *item = item_parse(which, text);
  require(item || error_message()[0]);
  if (!item) return;

  const int64_t count = items_count(which, item);
  require(count >= 1);
  json_t *values = count <= MOST_EXPANDED ? items_expand(which, item) : NULL;
  require(!values || (int64_t)json_array_size(values) == count);
  for (size_t i = 0; i < json_array_size(values); i++) {
    json_t *again = axis_convert(which, json_array_get(values, i));
    require(again && (json_is_real(again) || json_equal(again, json_array_get(values, i))));
    json_decref(again);
  }
  json_decref(values);
  json_decref(item);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = string_format("%.*s", (int)size, size ? (const char *)data : "");
  for (int i = 0; workload_at(i); i++)
    for (const axis *which = workload_at(i)->axes; which->name; which++) check_axis(which, text);

  double fraction = 0;
  require(!percent_parse(text, &fraction) || fraction >= 0);
  journal_shard shard;
  require(!shard_parse(text, &shard) || (0 <= shard.index && shard.index < shard.count));
  free(text);
  return 0;
}
