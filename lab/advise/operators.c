// Turns a model into operators: by its families' formulas (architecture.c), or from the table of its weights.
#include "advise/operators.h"

#include "advise/architecture.h"
#include "base/memory.h"
#include "results/record.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// One layer's sliding window, counting the query's own position, or 0 for none. ModernBERT's config gives the sum of
// both sides.
static int64_t window_of_layer(sizer *sizes, int64_t layer) {
  const json_t *config = sizes->stack->config, *kinds = tower_layer_kinds(sizes->stack);
  const double both_sides = field_number(config, "local_attention"),
               period = field_number(config, "global_attn_every_n_layers");
  const char *kind = json_string_value(json_array_get(kinds, (size_t)layer));
  if (both_sides >= 2 && both_sides < INT32_MAX && (kind || (period >= 1 && period < INT32_MAX)))
    return (kind ? strcmp(kind, "sliding_attention") == 0 : layer % (int64_t)period != 0) ? (int64_t)both_sides / 2 + 1
                                                                                          : 0;
  if (kind) return strcmp(kind, "sliding_attention") == 0 ? size_of(sizes, SIZE_WINDOW) : 0;
  const int64_t every = size_of(sizes, SIZE_WINDOW_PERIOD); // the last layer of each period is full
  const bool is_windowed = every ? (layer + 1) % every != 0 : layer >= size_of(sizes, SIZE_FIRST_WINDOWED);
  return is_windowed && size_of(sizes, SIZE_USES_WINDOW) ? size_of(sizes, SIZE_WINDOW) : 0;
}

static void add_attention_of_block(deriver *self, const block *part, int64_t growth) {
  attention_shape shape = {part->heads,
                           part->kv_heads,
                           part->head_dim + growth,
                           part->value_dim + growth,
                           0,
                           size_of(&self->sizes, SIZE_CAUSAL)};
  int64_t windowed = 0, window = 0;
  for (size_t i = 0; i < json_array_size(part->layers); i++) {
    const int64_t own = window_of_layer(&self->sizes, json_integer_value(json_array_get(part->layers, i)));
    windowed += own > 0;
    if (own > 0) window = own;
  }
  self->name = "attention";
  self->calls = (int64_t)json_array_size(part->layers) - windowed;
  if (self->calls > 0) deriver_add_attention(self, shape);
  self->name = "sliding_attention";
  self->calls = windowed;
  shape.window = window;
  if (self->calls > 0) deriver_add_attention(self, shape);
}

// Outside the layers, only a weight's name tells how many tokens it is applied to.
static int64_t tokens_through(sizer *sizes, const matrix *weight, bool in_layer) {
  const char *name = weight->name;
  if (in_layer) return size_of(sizes, weight->is_expert ? SIZE_EXPERT_TOKENS : SIZE_TOKENS);
  if (strstr(name, "pool")) return sizes->setting.batch;
  if (strstr(name, "classifier") || strstr(name, "score")) return size_of(sizes, SIZE_LABELLED_TOKENS);
  return size_of(sizes, strstr(name, "proj") && !strstr(name, "head") ? SIZE_TOKENS : SIZE_LOGIT_TOKENS);
}

// `changed` is NULL, or one of the block's widths, which grows by `growth`.
static void add_block(deriver *self, const block *part, const width *changed, int64_t growth) {
  sizer *sizes = &self->sizes;
  const int64_t layers = json_array_size(part->layers) ? (int64_t)json_array_size(part->layers) : 1;
  self->prefix = part->name;
  self->in_layer = json_array_size(part->layers) > 0;
  for (size_t i = 0; i < part->matrix_count; i++) {
    const matrix *weight = &part->matrices[i];
    const int64_t experts = weight->is_expert ? size_of(sizes, SIZE_EXPERTS) : 1;
    if (experts == 0 && !sizes->failed)
      sizes->failed = !error_set("%s is an expert's, and the config gives no number of experts", weight->name);
    if (sizes->failed) return;
    const double busy_share = weight->is_expert ? (double)size_of(sizes, SIZE_BUSY_EXPERTS) / (double)experts : 1;
    self->name = weight->name;
    self->calls = (int64_t)fmax(round((double)(layers * weight->copies) * busy_share), 1);
    deriver_add_matrix(self, tokens_through(sizes, weight, self->in_layer),
                       weight->k + (changed ? growth * changed->growth_rates[i][0] : 0),
                       weight->n + (changed ? growth * changed->growth_rates[i][1] : 0),
                       (double)layers * (double)weight->copies);
  }
  if (part->heads) add_attention_of_block(self, part, changed && changed->is_head_dim ? growth : 0);
}

bool operations_derive_wider(const model *whole, scenario setting, const operation_list *present, const width *changed,
                             int64_t size, operation_list *list) {
  *list = (operation_list){0};
  if (setting.shards > 1)
    return error_set(
        "--tp needs a model that its family's formulas describe, and this one's shapes are from its weights. "
        "--config-only goes by the config instead");
  deriver self = {.sizes = {whole, whole->towers, setting, .takes_notes = !changed}, .list = list};
  if (setting.when == PHASE_DECODE && !size_of(&self.sizes, SIZE_GENERATES)) return true;
  if (!changed &&
      field_number(whole->towers[0].config, "attention_chunk_size") < (double)size_of(&self.sizes, SIZE_SEQ))
    model_note(whole, "Attention is timed over the whole sequence, and not in chunks (attention_chunk_size).");
  for (const block *part = whole->weights->blocks; part < whole->weights->blocks + whole->weights->block_count;
       part++) {
    const bool is_changed = changed && changed->within == part;
    self.known = is_changed ? NULL : present;
    add_block(&self, part, is_changed ? changed : NULL, is_changed ? size - changed->size : 0);
  }
  if (self.sizes.failed) operations_free(list);
  return !self.sizes.failed;
}

static bool add_tower(deriver *self) {
  if (self->sizes.setting.when == PHASE_DECODE && !size_of(&self->sizes, SIZE_GENERATES)) return true;
  architecture_add_tower(self);
  return !self->sizes.failed;
}

bool operations_derive(const model *whole, scenario setting, const resize *changed, operation_list *list) {
  if (whole->weights) return operations_derive_wider(whole, setting, NULL, NULL, 0, list);
  *list = (operation_list){0};
  bool ok = true;
  for (size_t i = 0; ok && i < whole->tower_count; i++) {
    const tower *stack = &whole->towers[i];
    const size_t count_before = list->count;
    deriver self = {
        .sizes = {whole, stack, setting, changed, .takes_notes = !changed}, .list = list, .prefix = stack->name};
    ok = add_tower(&self);
    if (ok || i == 0 || stack->kind != &USUAL_VISION) continue;
    // The advice for the text tower is still useful without the vision tower.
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
