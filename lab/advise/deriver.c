// Makes the cases of one weight matrix or one attention call, and in training those of its backward pass.
#include "advise/deriver.h"

#include "base/memory.h"

#include <stdio.h>
#include <string.h>

// Takes over `given`.
static void add_operation(deriver *self, const char *suffix, const char *workload_name, json_t *given,
                          operation added) {
  const char *prefix = self->prefix ? self->prefix : "";
  snprintf(added.name, sizeof added.name, "%s%s%s%s", prefix, *prefix ? "." : "", self->name, suffix);
  json_object_set_new(given, "dtype", json_string(self->sizes.setting.dtype));
  added.work = workload_find(workload_name);
  if (!self->sizes.failed)
    added.values =
        self->known ? json_incref(self->known->items[self->list->count].values) : workload_complete(added.work, given);
  added.count = self->calls;
  added.in_layer = self->in_layer;
  json_decref(given);
  if (!added.values) {
    if (!self->sizes.failed) error_set("in %s, %s", added.name, error_message());
    self->sizes.failed = true;
    return;
  }
  self->list->items = reallocate(self->list->items, self->list->count + 1, sizeof added);
  self->list->items[self->list->count++] = added;
}

static json_t *product(json_int_t m, json_int_t k, json_int_t n, const char *layout) {
  return json_pack("{sI sI sI ss}", "m", m, "k", k, "n", n, "layout", layout);
}

void deriver_add_matrix(deriver *self, int64_t m, int64_t k, int64_t n, double copies) {
  sizer *sizes = &self->sizes;
  const double bytes = copies * (double)k * (double)n * (strcmp(sizes->setting.dtype, "f32") == 0 ? 4 : 2);
  // A linear layer stores its weights as n x k, and so the product reads them transposed.
  const bool stored_kn = self->in_layer && size_of(sizes, SIZE_STORED_KN);
  add_operation(self, "", "gemm", product(m, k, n, stored_kn ? "nn" : "nt"),
                (operation){.token_axis = "m", .weight_bytes = bytes});
  if (sizes->setting.when != PHASE_TRAIN) return;
  add_operation(self, ".grad_input", "gemm", product(m, n, k, stored_kn ? "nt" : "nn"), (operation){.token_axis = "m"});
  add_operation(self, ".grad_weight", "gemm", stored_kn ? product(k, m, n, "tn") : product(n, m, k, "tn"),
                (operation){.token_axis = "k"});
}

void deriver_add_attention(deriver *self, attention_shape shape) {
  sizer *sizes = &self->sizes;
  json_t *given = json_pack("{sI sI sI sI}", "heads", shape.heads, "kv_heads", shape.kv_heads, "head_dim",
                            shape.head_dim, "value_dim", shape.value_dim);
  json_object_set_new(given, "batch", json_integer(sizes->setting.batch));
  json_object_set_new(given, "seq", json_integer(size_of(sizes, SIZE_QUERIES)));
  json_object_set_new(given, "kv_seq", json_integer(size_of(sizes, SIZE_SEQ)));
  // A window counts the query's own position. In decoding, the KV cache holds no more keys than that.
  const int64_t window = shape.window;
  const bool is_decoding = sizes->setting.when == PHASE_DECODE;
  if (window > 0 && window < size_of(sizes, SIZE_SEQ))
    json_object_set_new(given, is_decoding ? "kv_seq" : "window", json_integer(window - !is_decoding));
  json_object_set(given, "causal", json_boolean(!is_decoding && shape.is_causal));
  if (size_of(sizes, SIZE_SCORE_BIAS)) json_object_set_new(given, "mask", json_string("bias"));

  add_operation(self, "", "attention", json_incref(given), (operation){0});
  if (sizes->setting.when == PHASE_TRAIN) {
    json_object_set_new(given, "pass", json_string("backward"));
    add_operation(self, ".backward", "attention", json_incref(given), (operation){0});
  }
  json_decref(given);
}
