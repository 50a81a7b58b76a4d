// Finds a config's towers and their families, and notes all in it that will not be modelled.
#include "advise/model.h"

#include "advise/weights.h"
#include "base/memory.h"
#include "base/text.h"
#include "results/record.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *const PHASE_NAMES[] = {"prefill", "decode", "train", NULL};

static const char *const ATTENTION_KINDS = "full_attention sliding_attention attention";

// Prefixes of config keys that reveal kinds of layer that are not modelled.
static const struct {
  const char *start, *sort;
} OTHER_LAYERS[] = {{"mamba_", "state-space"},      {"ssm_", "state-space"},
                    {"state_size", "state-space"},  {"d_state", "state-space"},
                    {"lru_width", "recurrent"},     {"linear_key_head_dim", "linear-attention"},
                    {"rescale_every", "recurrent"}, {"block_configs", "individually configured"}};

// What a config may have that takes time and is not counted.
static const struct {
  const char *key, *note;
} OMISSIONS[] = {
    {"quantization_config",
     "The model is quantized (quantization_config), and these times are not: they are of plain kernels."},
    {"num_nextn_predict_layers", "The layers for multi-token prediction are not counted."},
    {"audio_config", "The audio tower (audio_config) is not counted."},
    {"add_cross_attention", "The cross-attention layers (add_cross_attention) are not counted."},
    {"kv_lora_rank", "Latent attention is timed with its keys and values expanded; an engine that absorbs their "
                     "projection decodes at other shapes."},
};

void model_note(const model *self, const char *format, ...) {
  char note[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(note, sizeof note, format, arguments);
  va_end(arguments);
  text_buffer valid = {0};
  text_add_utf8(&valid, note, strlen(note));
  json_object_set(self->notes, text_string(&valid), json_true());
  text_free(&valid);
}

json_t *model_sentences(const model *self) {
  json_t *sentences = json_array(), *value;
  text_buffer list = {0};
  const char *key;
  json_object_foreach (self->defaults, key, value)
    text_printf(&list, "%s%s %" JSON_INTEGER_FORMAT, list.length ? ", " : "", key, json_integer_value(value));
  if (list.length)
    json_array_append_new(sentences,
                          json_sprintf("Where the config gives no value, the default is taken: %s.", list.data));
  json_object_foreach (self->notes, key, value) json_array_append_new(sentences, json_string(key));
  text_free(&list);
  return sentences;
}

const json_t *tower_layer_kinds(const tower *self) {
  const json_t *kinds = json_object_get(self->config, "layer_types");
  if (!json_is_array(kinds)) kinds = json_object_get(self->config, "layers_block_type");
  return json_is_array(kinds) ? kinds : NULL;
}

static const char *kind_at(const json_t *kinds, size_t index) {
  const char *kind = json_string_value(json_array_get(kinds, index));
  return kind ? kind : "?";
}

static int64_t count_kinds(const json_t *kinds, const char *wanted) {
  int64_t count = 0;
  for (size_t i = 0; i < json_array_size(kinds); i++) count += has_word(wanted, kind_at(kinds, i));
  return count;
}

int64_t count_other_layers(const json_t *kinds) {
  return (int64_t)json_array_size(kinds) - count_kinds(kinds, ATTENTION_KINDS);
}

int64_t count_windowed_layers(const json_t *kinds) { return count_kinds(kinds, "sliding_attention"); }

static void note_other_layers(const model *self, const json_t *kinds) {
  json_t *counts = json_object(), *count;
  for (size_t i = 0; i < json_array_size(kinds); i++) {
    const char *kind = kind_at(kinds, i);
    if (has_word(ATTENTION_KINDS, kind)) continue;
    json_object_set_new(counts, kind, json_integer(json_integer_value(json_object_get(counts, kind)) + 1));
  }
  const char *kind;
  json_object_foreach (counts, kind, count)
    model_note(self, "%d of the layers are '%s', which advise cannot model: only their feed-forward part is counted.",
               (int)json_integer_value(count), kind);
  json_decref(counts);
}

static bool check_layers(const model *self, const tower *stack) {
  const json_t *kinds = tower_layer_kinds(stack);
  const int64_t others = count_other_layers(kinds);
  if (others > 0 && (size_t)others == json_array_size(kinds))
    return error_set("all its layers are of kinds that advise cannot model, such as '%s'", kind_at(kinds, 0));
  note_other_layers(self, kinds);
  const char *key;
  json_t *value;
  json_object_foreach ((json_t *)stack->config, key, value)
    for (size_t i = 0; others == 0 && i < COUNT_OF(OTHER_LAYERS); i++)
      if (strncmp(key, OTHER_LAYERS[i].start, strlen(OTHER_LAYERS[i].start)) == 0)
        return error_set("it has %s layers (%s), which advise cannot model", OTHER_LAYERS[i].sort, key);
  return true;
}

static void note_omissions(const model *self, const json_t *config) {
  for (size_t i = 0; i < COUNT_OF(OMISSIONS); i++) {
    const json_t *value = json_object_get(config, OMISSIONS[i].key);
    if (json_is_object(value) || json_is_true(value) || json_number_value(value) > 0)
      model_note(self, "%s", OMISSIONS[i].note);
  }
}

void model_note_omissions(const model *self) {
  note_omissions(self, self->config);
  for (size_t i = 0; i < self->tower_count; i++) note_omissions(self, self->towers[i].config);
}

// For a model of an unknown family, only the name of its architecture tells a decoder from an encoder.
static const family *usual_text_family(const model *self) {
  const char *head = json_string_value(json_array_get(json_object_get(self->config, "architectures"), 0));
  const bool generates = !head || strstr(head, "CausalLM") || strstr(head, "LMHead") || strstr(head, "Generation");
  return generates ? &USUAL_DECODER : json_object_get(self->config, "patch_size") ? &USUAL_VISION : &USUAL_ENCODER;
}

static const family *assume_family(const model *self, const char *type, const family *usual) {
  model_note(self, "The family '%s' is unknown, so it is read as the usual %s, with separate q, k and v.",
             type[0] ? type : "(no model_type)",
             usual == &USUAL_VISION    ? "vision encoder"
             : usual == &USUAL_ENCODER ? "encoder"
                                       : "causal decoder");
  return usual;
}

static void add_tower(model *self, const family_tower *row) {
  const json_t *nested = row->section ? json_object_get(self->config, row->section) : NULL;
  const bool is_first = self->tower_count == 0, is_usual = !row->type[0];
  if (is_usual && !is_first && !json_is_object(nested)) return;
  // Older models with a vision tower keep the text's sizes at the top.
  const bool is_nested = row->section && (json_is_object(nested) || !is_usual);
  tower *added = &self->towers[self->tower_count++];
  *added = (tower){.name = row->name,
                   .section = is_nested ? row->section : NULL,
                   .config = is_nested ? nested : self->config,
                   .settings = row->settings};

  // A nested config may repeat the type of the whole model.
  const char *type = field_text(added->config, "model_type");
  const family *named = family_find(type);
  added->kind = !type[0] || (named && named->towers[0].name) ? family_find(row->type) : named;
  if (!added->kind) added->kind = assume_family(self, type, is_first ? usual_text_family(self) : &USUAL_VISION);
}

bool model_read(json_t *config, model *self) {
  *self = (model){.config = config, .notes = json_object(), .defaults = json_object()};
  const char *type = field_text(config, "model_type");
  const family *kind = family_find(type);
  if (!type[0] && json_object_get(config, "_class_name"))
    return error_set("it is a diffusers config (%s), and advise models only those of transformers",
                     field_text(config, "_class_name"));
  if (!kind && json_is_true(json_object_get(config, "is_encoder_decoder")))
    return error_set("'%s' is an encoder and a decoder of a family that advise does not know", type);
  if (!kind && (json_is_object(json_object_get(config, "text_config")) ||
                json_is_object(json_object_get(config, "vision_config")))) {
    kind = &USUAL_PAIR;
    model_note(self, "The family '%s' is unknown, so whatever joins its towers is not counted.", type);
  }
  if (!kind) kind = assume_family(self, type, usual_text_family(self));

  if (kind->towers[0].name) {
    add_tower(self, &kind->towers[0]);
    add_tower(self, &kind->towers[1]);
  } else {
    self->towers[self->tower_count++] = (tower){.config = config, .kind = kind};
  }
  model_note_omissions(self);
  for (size_t i = 0; i < self->tower_count; i++)
    if (!check_layers(self, &self->towers[i])) return false;
  return true;
}

void model_free(model *self) {
  json_decref(self->config);
  json_decref(self->notes);
  json_decref(self->defaults);
  weight_table_destroy(self->weights);
  *self = (model){0};
}

const char *model_dtype(const model *self) {
  const json_t *const configs[] = {self->config, self->towers[0].config};
  for (size_t i = 0; i < 2; i++) {
    const char *dtype = field_text(configs[i], "dtype"), *older = field_text(configs[i], "torch_dtype");
    if (dtype[0] || older[0]) return dtype[0] ? dtype : older;
  }
  return NULL;
}
