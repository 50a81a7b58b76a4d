// Checks a family's formulas against the weights, and a config's keys against those that advise understands.
#include "advise/shape_source.h"

#include "advise/operators.h"
#include "advise/safetensors.h"
#include "base/embedded.h"
#include "base/memory.h"
#include "base/process.h"
#include "results/record.h"
#include "workers/peers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool is_known(const tower *stack) { return stack->kind->types[0]; }

static bool has_unknown_family(const model *self) {
  return !family_find(field_text(self->config, "model_type")) || !is_known(&self->towers[0]);
}

// Whether some product has a matrix's two sizes, either way round. A checkpoint may keep an expert's gate and up
// projection apart, where the formulas fuse them.
static bool has_product(const operation_list *list, int64_t a, int64_t b) {
  for (const operation *op = list->items; op < list->items + list->count; op++) {
    const int64_t k = case_integer(op->values, "k"), n = case_integer(op->values, "n");
    const bool is_fused = strstr(op->name, "experts.gate_up") != NULL;
    if ((k == a && n == b) || (k == b && n == a) || (is_fused && k == b && n == 2 * a)) return true;
  }
  return false;
}

// A checkpoint of a known family may have heads that its architecture does not use, so those are not compared.
static bool formulas_agree(const model *self, const json_t *tensors) {
  model quiet = *self;
  quiet.notes = json_object();
  quiet.defaults = json_object();
  operation_list list;
  bool agree = operations_derive(&quiet, (scenario){PHASE_PREFILL, 1, 1, 0, "f32"}, NULL, &list);
  double difference = 0; // in the layers' elements
  for (size_t i = 0; i < list.count; i++) difference += list.items[i].in_layer ? list.items[i].weight_bytes / 4 : 0;
  const char *name, *rest;
  json_t *entry;
  json_object_foreach ((json_t *)tensors, name, entry) {
    const json_t *shape = json_object_get(entry, "shape");
    if (!agree || !tensor_is_matrix(name, shape)) continue;
    const size_t rank = json_array_size(shape);
    const int64_t rows = json_integer_value(json_array_get(shape, rank - 2)),
                  columns = json_integer_value(json_array_get(shape, rank - 1));
    const bool in_layer = tensor_layer(name, &rest) >= 0 && !strstr(name, "merger");
    if (in_layer)
      difference -= (rank == 3 ? json_number_value(json_array_get(shape, 0)) : 1) * (double)rows * (double)columns;
    if (in_layer || has_unknown_family(self) || strstr(name, "lm_head")) agree = has_product(&list, rows, columns);
  }
  operations_free(&list);
  json_decref(quiet.notes);
  json_decref(quiet.defaults);
  return agree && fabs(difference) < 1;
}

bool model_take_tensors(model *self, const json_t *tensors, bool is_from_files) {
  const char *source = is_from_files ? "the safetensors headers" : "the model that transformers builds";
  if (formulas_agree(self, tensors)) {
    model_note(self, "The shapes agree with %s.", source);
    return true;
  }
  if (self->tower_count > 1 && !self->towers[1].section)
    return error_set("its weights are not what its config gives, and advise cannot model an encoder and a decoder from "
                     "weights alone");
  sizer sizes = {self, self->towers, {.batch = 1, .shards = 1}, .changed = NULL};
  json_object_clear(self->notes); // they are of the formulas
  model_note(self, "The shapes are from %s%s.", source,
             has_unknown_family(self) ? "" : ", which differ from what the config gives");
  model_note_omissions(self);
  self->weights = weight_table_create(self, tensors, is_from_files && size_of(&sizes, SIZE_STORED_KN));
  return self->weights != NULL;
}

// Quantized weights are packed, several to an element, so their shapes are not those of the products.
static bool is_packed(const model *self, const json_t *tensors) {
  const char *name;
  json_t *entry;
  json_object_foreach ((json_t *)tensors, name, entry)
    if (tensor_is_matrix(name, json_object_get(entry, "shape")) &&
        !has_word("F16 BF16 F32 F64", field_text(entry, "dtype")))
      return true;
  return json_is_object(json_object_get(self->config, "quantization_config"));
}

static bool ask_transformers(const char *config_path, const char *named_python, json_t *tensors) {
  char *python = peers_find_python(named_python);
  if (!python) return false;
  const embedded_file *script = embedded_python_worker;
  while (strcmp(script->name, "meta_weights.py") != 0) script++;
  const process_options options = {.argv = (const char *const[]){python, "-c", script->text, config_path, NULL},
                                   .environment = (const char *const[]){"HF_HUB_OFFLINE=1", NULL}};
  text_buffer output = {0}, chatter = {0};
  const int status = process_run(&options, &output, &chatter);
  while (output.length > 0 && output.data[output.length - 1] == '\n') output.data[--output.length] = '\0';
  const char *last_line =
      output.length > 0 && strrchr(output.data, '\n') ? strrchr(output.data, '\n') + 1 : "it gave no reason";
  json_t *header = status == 0 ? json_loads(last_line, 0, NULL) : NULL;
  const bool ok = header ? safetensors_add("transformers", header, tensors) : error_set("%.300s", last_line);
  json_decref(header);
  text_free(&output);
  text_free(&chatter);
  free(python);
  return ok;
}

static bool is_read(const char *key) {
  for (int name = 0; name < SIZE_NAME_COUNT; name++)
    if (has_word(SIZE_RULES[name].keys, key)) return true;
  return has_word("layer_types layers_block_type mlp_only_layers text_config vision_config", key);
}

// Strings and non-integers are names and scale factors, and never sizes.
static bool may_change_a_shape(const char *key, const json_t *value) {
  static const char *const HARMLESS[] = {
      "token_id",      "token_index",  "bias",        "dropout",       "pdrop",    "eps",
      "rope",          "rotary",       "theta",       "initializer",   "cache",    "label",
      "tie_",          "output_",      "return_dict", "architectures", "auto_map", "quantization_config",
      "softcap",       "_coef",        "scale",       "multiplier",    "clip_",    "pretraining_tp",
      "checkpointing", "task_specific"};
  for (size_t i = 0; i < COUNT_OF(HARMLESS); i++)
    if (strstr(key, HARMLESS[i])) return false;
  const double number = json_number_value(value);
  return !is_read(key) && key[0] != '_' &&
         (json_is_true(value) || json_array_size(value) + json_object_size(value) > 0 ||
          (number != 0 && number == floor(number)) || (number != 0 && strstr(key, "ratio")));
}

// Whether a key is one that compression tools add to the otherwise unchanged config of a known family.
static bool tells_of_compression(const char *key, const json_t *value) {
  return (strstr(key, "rank") || strstr(key, "prun") || strstr(key, "layer_sizes") || strstr(key, "layer_widths")) &&
         (may_change_a_shape(key, value) || (!is_read(key) && json_number_value(value) > 0));
}

// The keys of a config that `is_at_fault`, as a list to be freed; or NULL if there are none.
static char *list_keys(const json_t *config, bool (*is_at_fault)(const char *key, const json_t *value)) {
  text_buffer list = {0};
  const char *key;
  json_t *value;
  json_object_foreach ((json_t *)config, key, value)
    if (list.length < 300 && is_at_fault(key, value)) text_printf(&list, "%s%s", list.length ? ", " : "", key);
  return list.data;
}

static bool check_uncompressed(const model *self) {
  char *keys = list_keys(self->config, tells_of_compression);
  if (!keys) keys = list_keys(self->towers[0].config, tells_of_compression);
  if (!keys) return true;
  error_set("it has %s, which may give each layer its own shapes; name a folder that has its safetensors files too",
            keys);
  free(keys);
  return false;
}

// The current error says why transformers could not help.
static bool check_usual_decoder(model *self) {
  char *why = string_copy(error_message());
  const tower *text = &self->towers[0];
  char *keys = is_known(text) ? NULL : list_keys(text->config, may_change_a_shape);
  sizer sizes = {self, text, {.batch = 1, .shards = 1}, .changed = NULL};
  const bool is_gated = is_known(text) || size_of(&sizes, SIZE_GATED);
  const char *type = field_text(text->config, "model_type");
  if (keys || !is_gated)
    error_set(
        "the family '%s' is unknown, and %s%s. Name a folder that has its safetensors files, or a --python whose "
        "transformers can build it (%s)",
        type[0] ? type : "(no model_type)",
        keys ? "these keys, which advise does not understand, may change a shape: "
             : "its activation (hidden_act) does not tell whether the feed-forward block has two matrices or three",
        keys ? keys : "", why);
  const bool ok = !keys && is_gated;
  if (ok) model_note(self, "The shapes could not be held against transformers (%s).", why);
  free(keys);
  free(why);
  return ok;
}

// Leaves out a vision tower of an unknown family: the advice for the text tower is still useful.
static void drop_unknown_vision(model *self) {
  if (self->tower_count < 2 || is_known(&self->towers[1])) return;
  model_note(self, "The vision tower is not counted: its family is unknown, and no weights show its shapes.");
  self->tower_count = 1;
}

bool model_find_shapes(model *self, const char *config_path, bool reads_weights, const char *python) {
  const char *slash = strrchr(config_path, '/');
  char *folder = slash ? string_format("%.*s", (int)(slash - config_path), config_path) : string_copy(".");
  json_t *tensors = json_object();
  bool ok = !reads_weights || safetensors_read_folder(folder, tensors);
  if (ok && json_object_size(tensors) > 0 && is_packed(self, tensors)) {
    model_note(self, "The stored weights are quantized, so their shapes are not used.");
    json_object_clear(tensors);
  }
  const bool has_files = json_object_size(tensors) > 0;
  ok = ok && (has_files || check_uncompressed(self));
  if (ok && (has_files || (has_unknown_family(self) && ask_transformers(config_path, python, tensors)))) {
    ok = model_take_tensors(self, tensors, has_files);
  } else if (ok) {
    ok = !has_unknown_family(self) || check_usual_decoder(self);
    drop_unknown_vision(self);
  }
  json_decref(tensors);
  free(folder);
  return ok;
}
