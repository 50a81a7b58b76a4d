// Every operator that a tower of any family may have. One whose number of layers comes to 0 is not in the model.
#include "advise/operators.h"

#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct operator_row {
  const char *name;
  const char *layers, *m, *k, *n; // formulas, like the last two
  enum { MATRIX, EXPERTS, ATTENTION } kind;
  const char *window, *causal;
} operator_row;

static const operator_row BEFORE_LAYERS[] = {
    {"patch_embedding", "vision", "batch*patches", "channels*frames*patch*patch", "hidden", .kind = MATRIX},
    {0},
};

static const operator_row LAYER[] = {
    {"qkv_proj", "attention_layers*fused_qkv", "tokens", "hidden", "heads*head_dim+2*kv_heads*head_dim",
     .kind = MATRIX},
    {"q_proj", "attention_layers*!fused_qkv*!q_rank", "tokens", "hidden", "heads*qk_dim", .kind = MATRIX},
    {"q_a_proj", "attention_layers*!!q_rank", "tokens", "hidden", "q_rank", .kind = MATRIX},
    {"q_b_proj", "attention_layers*!!q_rank", "tokens", "q_rank", "heads*qk_dim", .kind = MATRIX},
    {"k_proj", "attention_layers*!fused_qkv*!latent", "tokens", "hidden", "kv_heads*head_dim", .kind = MATRIX},
    {"v_proj", "attention_layers*!fused_qkv*!latent", "tokens", "hidden", "kv_heads*head_dim", .kind = MATRIX},
    {"kv_a_proj", "attention_layers*latent", "tokens", "hidden", "kv_rank+rope_dim", .kind = MATRIX},
    {"kv_b_proj", "attention_layers*latent", "tokens", "kv_rank", "heads*nope_dim+heads*value_dim", .kind = MATRIX},
    {"attention", "attention_layers-windowed_layers", .kind = ATTENTION, .window = "0", .causal = "causal"},
    {"sliding_attention", "windowed_layers", .kind = ATTENTION, .window = "window", .causal = "causal"},
    {"o_proj", "attention_layers", "tokens", "heads*value_dim", "hidden", .kind = MATRIX},

    // The keys and values of the encoder's output are made once, and kept while decoding.
    {"cross.q_proj", "cross*all_layers", "tokens", "hidden", "heads*head_dim", .kind = MATRIX},
    {"cross.k_proj", "cross*!decoding*all_layers", "tokens", "hidden", "heads*head_dim", .kind = MATRIX},
    {"cross.v_proj", "cross*!decoding*all_layers", "tokens", "hidden", "heads*head_dim", .kind = MATRIX},
    {"cross.attention", "cross*all_layers", .kind = ATTENTION, .window = "0", .causal = "0"},
    {"cross.o_proj", "cross*all_layers", "tokens", "heads*head_dim", "hidden", .kind = MATRIX},

    {"gate_up_proj", "dense_layers*fused_gate", "tokens", "hidden", "2*ffn", .kind = MATRIX},
    {"gate_proj", "dense_layers*!fused_gate*gated", "tokens", "hidden", "ffn", .kind = MATRIX},
    {"up_proj", "dense_layers*!fused_gate", "tokens", "hidden", "ffn", .kind = MATRIX},
    {"down_proj", "dense_layers", "tokens", "ffn", "hidden", .kind = MATRIX},

    {"router", "expert_layers", "tokens", "hidden", "experts", .kind = MATRIX},
    {"experts.gate_up_proj", "expert_layers*gated", "expert_tokens", "hidden", "2*expert_ffn", .kind = EXPERTS},
    {"experts.up_proj", "expert_layers*!gated", "expert_tokens", "hidden", "expert_ffn", .kind = EXPERTS},
    {"experts.down_proj", "expert_layers", "expert_tokens", "expert_ffn", "hidden", .kind = EXPERTS},
    {"shared_expert.gate_proj", "expert_layers*!!shared_ffn*gated", "tokens", "hidden", "shared_ffn", .kind = MATRIX},
    {"shared_expert.up_proj", "expert_layers*!!shared_ffn", "tokens", "hidden", "shared_ffn", .kind = MATRIX},
    {"shared_expert.down_proj", "expert_layers*!!shared_ffn", "tokens", "shared_ffn", "hidden", .kind = MATRIX},
    {"shared_expert.router", "expert_layers*shared_gate", "tokens", "hidden", "1", .kind = MATRIX},
    {0},
};

static const operator_row AFTER_LAYERS[] = {
    {"pooling.qkv_proj", "pooling_head", "tokens", "hidden", "3*heads*head_dim", .kind = MATRIX},
    {"pooling.o_proj", "pooling_head", "batch", "heads*head_dim", "hidden", .kind = MATRIX},
    {"pooling.up_proj", "pooling_head", "batch", "hidden", "ffn", .kind = MATRIX},
    {"pooling.down_proj", "pooling_head", "batch", "ffn", "hidden", .kind = MATRIX},
    {"merger.up_proj", "mergers", "tokens/merge/merge", "hidden*merge*merge", "hidden*merge*merge", .kind = MATRIX},
    {"merger.down_proj", "mergers", "tokens/merge/merge", "hidden*merge*merge", "merged_out", .kind = MATRIX},
    {"projector.in", "!!projector_layers", "batch*image_tokens", "hidden", "text.hidden", .kind = MATRIX},
    {"projector.out", "projector_layers-!!projector_layers", "batch*image_tokens", "text.hidden", "text.hidden",
     .kind = MATRIX},
    {"projection", "!!joint_dim", "batch", "hidden", "joint_dim", .kind = MATRIX},
    {"head", "projects", "batch", "hidden", "own_projection", .kind = MATRIX},
    {"pooler", "pooler", "batch", "hidden", "hidden", .kind = MATRIX},
    {"classifier", "classifies", "!!one_label*batch+!one_label*tokens", "hidden", "labels", .kind = MATRIX},
    {"lm_head.transform", "lm_head*head_transform", "logit_tokens", "hidden", "hidden", .kind = MATRIX},
    {"lm_head", "lm_head*!!all_layers", "logit_tokens", "hidden", "vocab", .kind = MATRIX},
    {0},
};

typedef struct deriver {
  sizer sizes;
  operation_list *list;
  const operator_row *row;
  int64_t calls;
  bool in_layer;
} deriver;

// Takes over `given`.
static void add_operation(deriver *self, const char *suffix, const char *workload_name, json_t *given,
                          operation added) {
  const char *prefix = self->sizes.stack->name;
  snprintf(added.name, sizeof added.name, "%s%s%s%s", prefix ? prefix : "", prefix ? "." : "", self->row->name, suffix);
  json_object_set_new(given, "dtype", json_string(self->sizes.setting.dtype));
  added.work = workload_find(workload_name);
  added.values = self->sizes.failed ? NULL : workload_complete(added.work, given);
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

static void add_matrix(deriver *self, int64_t layers) {
  sizer *sizes = &self->sizes;
  const operator_row *row = self->row;
  const int64_t m = size_of(sizes, row->m), k = size_of(sizes, row->k), n = size_of(sizes, row->n);
  const double copies = (double)layers * (double)size_of(sizes, row->kind == EXPERTS ? "experts" : "1");
  const double bytes = copies * (double)k * (double)n * (strcmp(sizes->setting.dtype, "f32") == 0 ? 4 : 2);
  self->calls = layers * size_of(sizes, row->kind == EXPERTS ? "busy_experts" : "1");
  // A linear layer stores its weights as n x k, and so the product reads them transposed.
  const bool stored_kn = self->in_layer && size_of(sizes, "stored_kn");
  add_operation(self, "", "gemm", product(m, k, n, stored_kn ? "nn" : "nt"),
                (operation){.token_axis = "m", .weight_bytes = bytes});
  if (sizes->setting.when != PHASE_TRAIN) return;
  add_operation(self, ".grad_input", "gemm", product(m, n, k, stored_kn ? "nt" : "nn"), (operation){.token_axis = "m"});
  add_operation(self, ".grad_weight", "gemm", stored_kn ? product(k, m, n, "tn") : product(n, m, k, "tn"),
                (operation){.token_axis = "k"});
}

static void add_attention(deriver *self, int64_t layers) {
  static const char *const AXES[][2] = {{"batch", "batch"},        {"heads", "heads"},
                                        {"seq", "queries"},        {"kv_heads", "latent*heads+!latent*kv_heads"},
                                        {"kv_seq", "seq"},         {"head_dim", "qk_dim"},
                                        {"value_dim", "value_dim"}};
  sizer *sizes = &self->sizes;
  json_t *given = json_object();
  for (size_t i = 0; i < COUNT_OF(AXES); i++)
    json_object_set_new(given, AXES[i][0], json_integer(size_of(sizes, AXES[i][1])));
  // A window counts the query's own place, and while decoding the cache keeps no more than it.
  const int64_t window = size_of(sizes, self->row->window);
  const bool is_decoding = sizes->setting.when == PHASE_DECODE;
  if (window > 0 && window < size_of(sizes, "seq"))
    json_object_set_new(given, is_decoding ? "kv_seq" : "window", json_integer(window - !is_decoding));
  json_object_set(given, "causal", json_boolean(!is_decoding && size_of(sizes, self->row->causal)));
  if (size_of(sizes, "score_bias")) json_object_set_new(given, "mask", json_string("bias"));

  self->calls = layers;
  add_operation(self, "", "attention", json_incref(given), (operation){0});
  if (sizes->setting.when == PHASE_TRAIN) {
    json_object_set_new(given, "pass", json_string("backward"));
    add_operation(self, ".backward", "attention", json_incref(given), (operation){0});
  }
  json_decref(given);
}

static void add_rows(deriver *self, const operator_row *rows) {
  self->in_layer = rows == LAYER;
  for (self->row = rows; self->row->name; self->row++) {
    const int64_t layers = size_of(&self->sizes, self->row->layers);
    if (layers > 0) (self->row->kind == ATTENTION ? add_attention : add_matrix)(self, layers);
  }
}

static bool add_tower(deriver *self) {
  if (self->sizes.setting.when == PHASE_DECODE && !size_of(&self->sizes, "generates")) return true;
  add_rows(self, BEFORE_LAYERS);
  add_rows(self, LAYER);
  add_rows(self, AFTER_LAYERS);
  return !self->sizes.failed;
}

bool operations_derive(const model *whole, scenario setting, const resize *changed, operation_list *list) {
  *list = (operation_list){0};
  bool ok = true;
  for (size_t i = 0; ok && i < whole->tower_count; i++) {
    const tower *stack = &whole->towers[i];
    const size_t count_before = list->count;
    deriver self = {.sizes = {whole, stack, setting, changed, .takes_notes = !changed}, .list = list};
    ok = add_tower(&self);
    if (ok || stack->kind != &USUAL_VISION) continue;
    // The text's advice is worth having without it.
    model_note(whole, "The vision tower is not counted: %s.", error_message());
    while (list->count > count_before) json_decref(list->items[--list->count].values);
    ok = true;
  }
  if (!ok) operations_free(list);
  return ok;
}

void operations_free(operation_list *list) {
  for (size_t i = 0; i < list->count; i++) json_decref(list->items[i].values);
  free(list->items);
  *list = (operation_list){0};
}

const operation *operation_find(const operation_list *list, const char *name) {
  for (size_t i = 0; i < list->count; i++)
    if (strcmp(list->items[i].name, name) == 0) return &list->items[i];
  return NULL;
}

json_t *operation_describe(const operation *self, phase when) {
  return json_pack("{ss ss sO sI ss}", "operator", self->name, "workload", self->work->name, "case", self->values,
                   "count", (json_int_t)self->count, "phase", PHASE_NAMES[when]);
}
