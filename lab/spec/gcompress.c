// Translates G-Compress's six types of experiment. Values are passed on as they were written, so that they are checked
// like those of any spec, and an error still has their line.
#include "spec/gcompress.h"

#include "base/memory.h"
#include "base/text.h"
#include "spec/fields.h"
#include "spec/load.h"
#include "workloads/axis.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_KEYS = 24, DEFAULT_BOUNDARY = 128 };

static const char *const COMMON_KEYS[] = {"type", "description", "dtype", "dtypes", "warmup", "measure", "trials"};
static const char *const SHAPE_KEYS[] = {"batch", "seq_len", "n_heads", "head_dim", "M", "N", "K", NULL};
static const char *const SHAPE_AXES[] = {"batch", "seq", "heads", "head_dim", "m", "n", "k"};
static const char *const BACKENDS[] = {"AUTO", "FLASH", "MEM_EFFICIENT", "MATH", "CUDNN", NULL};
static const char *const BACKEND_IMPLS[] = {"torch", "torch:flash", "torch:efficient", "torch:math", "torch:cudnn"};

typedef struct translation {
  origins *from;
  const json_t *written;
  json_t *result, *axes;
} translation;

// A value that is made here, with the place of the one that it is made from.
static json_t *made(const translation *self, json_t *value, const json_t *parent) {
  return origins_inherit(self->from, value, parent);
}

static json_t *need(const translation *self, const char *key) {
  return expect_key(self->from, self->written, "the experiment", key);
}

// The value of a key that may be singular or plural.
static json_t *either(const translation *self, const char *one, const char *many) {
  json_t *value = json_object_get(self->written, many);
  return value ? value : json_object_get(self->written, one);
}

// Leaves `*count` as it is if `value` is NULL.
static bool read_count(const translation *self, const json_t *value, const char *name, int64_t *count) {
  if (!value) return true;
  const axis rule = {.name = name, .type = AXIS_INTEGER, .fallback = "1", .min = 1, .max = INT32_MAX};
  json_t *number = axis_convert(&rule, value);
  if (!number) return origins_blame(self->from, value);
  *count = json_integer_value(number);
  json_decref(number);
  return true;
}

static bool copy_axis(const translation *self, const char *key, const char *name) {
  return json_object_set(self->axes, name, need(self, key)) == 0;
}

static bool add_part(const translation *self, const char *workload, const json_t *written_shapes) {
  json_t *shapes = made(self, json_array(), self->written);
  for (size_t i = 0; i < item_count(written_shapes); i++) {
    const json_t *written = item_at(written_shapes, i);
    if (!expect_mapping(self->from, written, "a shape", SHAPE_KEYS)) return false;
    json_t *shape = made(self, json_object(), written);
    for (size_t k = 0; k < COUNT_OF(SHAPE_AXES); k++)
      if (json_object_get(written, SHAPE_KEYS[k]))
        json_object_set(shape, SHAPE_AXES[k], json_object_get(written, SHAPE_KEYS[k]));
    json_array_append(shapes, shape);
  }
  json_t *part = made(self, json_pack("{ss sO}", "workload", workload, "shapes", shapes), self->written);
  return json_array_append(json_object_get(self->result, "parts"), part) == 0;
}

static bool add_shaped_part(const translation *self, const char *workload) {
  const json_t *shapes = either(self, "shape", "shapes");
  return (shapes || need(self, "shape")) && add_part(self, workload, shapes);
}

static bool read_prefixed(const translation *self, const char *prefix, const char *suffix, int64_t *count) {
  char *key = string_format("%s_%s", prefix, suffix);
  const bool ok = read_count(self, json_object_get(self->written, key), key, count);
  free(key);
  return ok;
}

// The range is walked by its first step up to the boundary, and from there by its second.
static bool add_sweep(const translation *self, const char *prefix, const char *key, const char *name) {
  const json_t *ends = need(self, key);
  if (!ends) return false;
  if (json_array_size(ends) != 2) return origins_fail(self->from, ends, "%s must be [first, last]", key);
  int64_t first = 0, last = 0, boundary = DEFAULT_BOUNDARY, fine = 1, coarse = 2;
  if (!read_count(self, json_array_get(ends, 0), key, &first) ||
      !read_count(self, json_array_get(ends, 1), key, &last) || !read_prefixed(self, prefix, "boundary", &boundary) ||
      !read_prefixed(self, prefix, "step_1", &fine) || !read_prefixed(self, prefix, "step_2", &coarse))
    return false;
  if (first > last) return origins_fail(self->from, ends, "%s runs backward; put the smaller end first", key);

  const int64_t above = first > boundary ? first : boundary + coarse;
  const int64_t ranges[2][3] = {{first, last < boundary ? last : boundary, fine}, {above, last, coarse}};
  json_t *items = made(self, json_array(), ends);
  for (size_t i = 0; i < 2; i++) {
    const int64_t *range = ranges[i];
    if (range[0] > range[1]) continue;
    json_t *item = json_sprintf("%" PRId64 "..%" PRId64 ":%" PRId64, range[0], range[1], range[2]);
    json_array_append(items, made(self, item, ends));
  }
  if (json_array_size(items) == 0) return origins_fail(self->from, ends, "%s holds no size", key);
  return json_object_set(self->axes, name, items) == 0;
}

static bool sdpa_dense(const translation *self) {
  return add_sweep(self, "head_dim", "head_dim_range", "head_dim") && add_shaped_part(self, "attention");
}

static bool sdpa_backend_forced(const translation *self) {
  return copy_axis(self, "head_dims", "head_dim") && add_shaped_part(self, "attention");
}

static bool gemm_k_dense(const translation *self) {
  return add_sweep(self, "K", "K_range", "k") && add_shaped_part(self, "gemm");
}

static bool gemm_n_dense(const translation *self) {
  return copy_axis(self, "M_values", "m") && copy_axis(self, "K", "k") && add_sweep(self, "N", "N_range", "n") &&
         add_part(self, "gemm", NULL);
}

static bool padding_rescue(const translation *self) {
  json_t *dim = need(self, "logical_head_dim"), *options = dim ? need(self, "pad_options") : NULL;
  int64_t true_size = 0, size = 0;
  if (!options || !read_count(self, dim, "logical_head_dim", &true_size)) return false;
  json_t *sizes = made(self, json_array(), options);
  for (size_t i = 0; i < item_count(options); i++) {
    json_t *option = item_at(options, i);
    if (!read_count(self, option, "pad_options", &size)) return false;
    json_array_append(sizes, size == true_size ? made(self, json_string("none"), option) : option);
  }
  json_object_set(self->axes, "pad_to", sizes);

  const json_t *attention = json_object_get(self->written, "sdpa_shape");
  const json_t *products = json_object_get(self->written, "gemm_shapes");
  if (attention) {
    if (!add_part(self, "attention", attention)) return false;
    json_t *part = json_array_get(json_object_get(self->result, "parts"), 0);
    json_object_set_new(part, "axes", json_pack("{sO}", "head_dim", dim));
  }
  return products ? add_part(self, "gemm", products) : attention || need(self, "sdpa_shape");
}

// A group's heads are projected together, in one product of `dim * count` columns.
static bool write_groups(const translation *self, const json_t *pattern, text_buffer *text) {
  static const char *const PATTERN_KEYS[] = {"groups", "description", NULL}, *const GROUP_KEYS[] = {"dim", "count",
                                                                                                    NULL};
  if (!expect_mapping(self->from, pattern, "a pattern", PATTERN_KEYS)) return false;
  const json_t *groups = expect_key(self->from, pattern, "a pattern", "groups");
  for (size_t i = 0; i < item_count(groups); i++) {
    const json_t *group = item_at(groups, i);
    int64_t sizes[2] = {0};
    if (!expect_mapping(self->from, group, "a group", GROUP_KEYS)) return false;
    for (size_t k = 0; k < 2; k++) {
      const json_t *size = expect_key(self->from, group, "a group", GROUP_KEYS[k]);
      if (!size || !read_count(self, size, GROUP_KEYS[k], &sizes[k])) return false;
    }
    text_printf(text, "%s1x%" PRId64, i ? "+" : "", sizes[0] * sizes[1]);
  }
  return groups != NULL;
}

static bool hetero_batching(const translation *self) {
  json_t *patterns = need(self, "patterns"), *pattern;
  if (!patterns || !expect_mapping(self->from, patterns, "patterns", NULL)) return false;
  json_t *groups = made(self, json_array(), patterns);
  const char *name;
  json_object_foreach (patterns, name, pattern) {
    text_buffer text = {0};
    const bool ok = write_groups(self, pattern, &text);
    json_array_append(groups, made(self, json_string(text_string(&text)), pattern));
    text_free(&text);
    if (!ok) return false;
  }
  json_object_set(self->axes, "groups", groups);
  json_object_set_new(self->axes, "m=k", json_string("4096"));
  json_object_set_new(self->result, "impls", json_pack("[ssss]", "anydim", "separate", "padded", "torch"));
  return add_part(self, "gemm", NULL);
}

typedef struct experiment_type {
  const char *name;
  bool (*translate)(const translation *self);
  const char *plots_from; // the experiment of the night-sweep suite that asks the same question
  const char *keys[12];   // beside COMMON_KEYS
} experiment_type;

static const experiment_type TYPES[] = {
    {"sdpa_dense",
     sdpa_dense,
     "S1_sdpa_dense_sweep",
     {"shape", "shapes", "backend", "backends", "head_dim_range", "head_dim_boundary", "head_dim_step_1",
      "head_dim_step_2"}},
    {"sdpa_backend_forced",
     sdpa_backend_forced,
     "S2_sdpa_backend_forced",
     {"shape", "shapes", "backend", "backends", "head_dims"}},
    {"gemm_k_dense",
     gemm_k_dense,
     "G3_gemm_k_dense",
     {"shape", "shapes", "K_range", "K_boundary", "K_step_1", "K_step_2"}},
    {"gemm_n_dense",
     gemm_n_dense,
     "G4_gemm_n_dense_projectionlike",
     {"M_values", "K", "N_range", "N_boundary", "N_step_1", "N_step_2"}},
    {"padding_rescue",
     padding_rescue,
     "P1_padding_rescue",
     {"logical_head_dim", "pad_options", "sdpa_shape", "gemm_shapes"}},
    {"hetero_batching", hetero_batching, "HET1_head_hetero_batching_penalty", {"patterns", "total_N", "H"}},
};

static bool check_keys(const translation *self, const experiment_type *type) {
  const char *keys[MAX_KEYS] = {0};
  memcpy((void *)keys, (const void *)COMMON_KEYS, sizeof COMMON_KEYS);
  memcpy((void *)(keys + COUNT_OF(COMMON_KEYS)), (const void *)type->keys, sizeof type->keys);
  return expect_mapping(self->from, self->written, type->name, keys);
}

static bool translate_backends(const translation *self) {
  const json_t *backends = either(self, "backend", "backends");
  json_t *impls = backends ? json_pack("[s]", "anydim") : json_pack("[ss]", "anydim", "torch");
  json_object_set_new(self->result, "impls", impls);
  const axis rule = {.name = "backend", .type = AXIS_CHOICE, .choices = BACKENDS};
  for (size_t i = 0; i < item_count(backends); i++) {
    json_t *backend = axis_convert(&rule, item_at(backends, i));
    if (!backend) return origins_blame(self->from, item_at(backends, i));
    for (size_t k = 0; k < COUNT_OF(BACKEND_IMPLS); k++)
      if (strcmp(BACKENDS[k], json_string_value(backend)) == 0)
        json_array_append_new(impls, json_string(BACKEND_IMPLS[k]));
    json_decref(backend);
  }
  return true;
}

static bool translate_common(const translation *self) {
  json_t *dtypes = either(self, "dtype", "dtypes"), *measure = json_object_get(self->written, "measure");
  if (dtypes) json_object_set(self->axes, "dtype", dtypes);
  json_object_set(self->result, "description", json_object_get(self->written, "description"));
  json_object_set(self->result, "warmup", json_object_get(self->written, "warmup"));
  int64_t calls = 1, trials = 1;
  if (!read_count(self, measure, "measure", &calls) ||
      !read_count(self, json_object_get(self->written, "trials"), "trials", &trials))
    return false;
  if (measure)
    json_object_set(self->result, "iterations", made(self, json_sprintf("%" PRId64, calls * trials), measure));
  return translate_backends(self);
}

// The first experiment of each type gets the plots of its counterpart, under the file names that G-Compress uses.
static bool borrow_plots(const translation *self, const experiment_type *type) {
  const json_t *suite = spec_load(self->from, "night-sweep");
  const json_t *counterpart = json_object_get(json_object_get(suite, "experiments"), type->plots_from);
  return json_object_set(self->result, "plots", json_object_get(counterpart, "plots")) == 0;
}

bool gcompress_translate(origins *from, json_t *experiments) {
  bool plotted[COUNT_OF(TYPES)] = {0};
  const char *name;
  json_t *written;
  void *next;
  json_object_foreach_safe (experiments, next, name, written) {
    const json_t *type_name = json_object_get(written, "type");
    if (!type_name || json_object_get(written, "workload")) continue;
    if (!expect_text(from, type_name, "type")) return false;
    size_t type = 0;
    while (type < COUNT_OF(TYPES) && strcasecmp(TYPES[type].name, json_string_value(type_name)) != 0) type++;
    if (type == COUNT_OF(TYPES)) {
      warning("skipping the experiment '%s': anydim has no counterpart of its type '%s'", name,
              json_string_value(type_name));
      json_object_del(experiments, name);
      continue;
    }
    translation self = {.from = from, .written = written, .axes = json_object()};
    self.result = made(&self, json_pack("{so s[]}", "axes", self.axes, "parts"), written);
    if (!check_keys(&self, &TYPES[type]) || !translate_common(&self) || !TYPES[type].translate(&self) ||
        (!plotted[type] && !borrow_plots(&self, &TYPES[type])))
      return false;
    plotted[type] = true;
    json_object_set(experiments, name, self.result);
  }
  return true;
}
