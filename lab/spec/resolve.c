// Resolves each experiment of a spec, and checks that every flag found something to act on.
#include "spec/resolve.h"

#include "base/memory.h"
#include "base/suggest.h"
#include "results/record.h"
#include "spec/axes.h"
#include "spec/fields.h"
#include "spec/part.h"
#include "spec/plots.h"
#include "spec/settings.h"
#include "workers/implementation.h"

#include <string.h>

static const char *const EXPERIMENT_KEYS[] = {"description", "plots",      "parts",         "scaled",   "workload",
                                              "devices",     "impls",      "axes",          "shapes",   "time",
                                              "warmup",      "iterations", "cpu",           "required", "visits",
                                              "draws",       "max_gflop",  "max_megabytes", NULL};
static const char *const *const PART_KEYS = EXPERIMENT_KEYS + 4; // from "workload" on

// A config says that its sizes were scaled for a CPU, and so they still are when it runs again.
static const setting EXPERIMENT_SETTINGS[] = {
    {{"description", AXIS_TEXT, .fallback = ""}, NULL},
    {{"scaled", AXIS_FLAG, .fallback = "no"}, NULL},
    {{0}, NULL},
};

static bool resolve_parts(resolution *state, part_source *source, json_t *resolved) {
  const json_t *written = json_object_get(source->experiment, "parts");
  if (written && item_count(written) == 0) return origins_fail(state->from, written, "parts has no value");
  json_t *parts = json_array();
  json_object_set_new(resolved, "parts", parts);
  bool scaled = false;
  for (size_t i = 0; i < (written ? item_count(written) : 1); i++) {
    source->part = item_at(written, i);
    if (!expect_mapping(state->from, source->part, "a part", PART_KEYS) ||
        json_array_append(parts, part_resolve(state, source, &scaled)) != 0)
      return false;
  }
  if (scaled) json_object_set(resolved, "scaled", json_true());
  return true;
}

static bool resolve_experiment(resolution *state, part_source *source, json_t *experiments) {
  origins *from = state->from;
  const json_t *written = source->experiment, *plots = json_object_get(written, "plots");
  if (!source->experiment_name[0]) return origins_fail(from, written, "an experiment has no name");
  json_t *resolved = origins_inherit(from, json_object(), written);
  if (!expect_mapping(from, written, "an experiment", EXPERIMENT_KEYS) ||
      !settings_read(from, written, EXPERIMENT_SETTINGS, resolved) || !resolve_parts(state, source, resolved))
    return false;

  json_t *parts = json_object_get(resolved, "parts");
  if (!is_nothing(plots)) {
    json_object_set_new(resolved, "plots", json_array());
    if (!plots_read(from, plots, parts, json_object_get(resolved, "plots"))) return false;
  }
  for (size_t i = json_array_size(parts); i-- > 0;) {
    const json_t *impls = json_object_get(json_array_get(parts, i), "impls");
    if (impls && json_array_size(impls) == 0) json_array_remove(parts, i);
  }
  if (source->is_selected && json_array_size(parts) > 0)
    json_object_set(experiments, source->experiment_name, resolved);
  return true;
}

static bool check_names(const origins *from, const json_t *names, const json_t *experiments) {
  for (size_t i = 0; i < json_array_size(names); i++) {
    const json_t *name = json_array_get(names, i);
    suggestion nearest = {.typed = json_string_value(name)};
    if (strcmp(nearest.typed, "all") == 0 || json_object_get(experiments, nearest.typed)) continue;
    const char *known;
    json_t *written;
    json_object_foreach ((json_t *)experiments, known, written) suggestion_consider(&nearest, known);
    return origins_fail(from, name, "no experiment is named '%s'%s", nearest.typed,
                        suggestion_hint_or_list(&nearest, "the experiments are"));
  }
  return true;
}

// The one workload of all the experiments, or NULL. It makes a better message than "no workload here".
static const workload *only_workload(const json_t *experiments) {
  const char *name = NULL, *key;
  json_t *written;
  json_object_foreach ((json_t *)experiments, key, written) {
    const char *next = json_string_value(json_object_get(written, "workload"));
    if (!next || (name && strcmp(name, next) != 0)) return NULL;
    name = next;
  }
  return name ? workload_find(name) : NULL;
}

static bool check_axis_flags(const resolution *state, const workload *work) {
  for (size_t i = 0; i < state->flags->axis_count; i++) {
    const axis_override *flag = &state->flags->axes[i];
    const json_t *taken = json_object_get(state->taken, flag->flag);
    axis_key key;
    if (!taken && work && !axis_key_parse(work, flag->key, &key)) return origins_blame(state->from, flag->values);
    if (!taken) return origins_fail(state->from, flag->values, "no experiment here has the axis that this sets");
    if (json_is_false(taken)) warning("%s has no effect on the chosen experiments", flag->flag);
    json_object_set(state->taken, flag->flag, json_true());
  }
  return true;
}

static bool check_impl_flag(const resolution *state, const workload *work) {
  const json_t *named = json_object_get(state->flags->settings, "impls");
  for (size_t i = 0; i < json_array_size(named); i++) {
    const json_t *name = json_array_get(named, i);
    if (json_is_true(json_object_get(state->taken, json_string_value(name)))) continue;
    error_set("'%s' implements none of the chosen experiments", json_string_value(name));
    implementation impl = {0};
    if (work && implementation_parse(json_string_value(name), &impl)) implementation_fits(&impl, work);
    implementation_free(&impl);
    return origins_blame(state->from, name);
  }
  return true;
}

static bool resolve_experiments(resolution *state, const json_t *written, json_t *experiments) {
  const json_t *names = state->flags->names;
  if (!check_names(state->from, names, written)) return false;
  const bool all = !names || (array_holds(names, "all") && !json_object_get(written, "all"));
  const char *name;
  json_t *entry;
  json_object_foreach ((json_t *)written, name, entry) {
    part_source source = {.experiment_name = name, .experiment = entry, .is_selected = all || array_holds(names, name)};
    if (!resolve_experiment(state, &source, experiments)) return false;
  }
  const workload *work = only_workload(written);
  return check_axis_flags(state, work) && check_impl_flag(state, work);
}

json_t *spec_resolve(origins *from, const json_t *spec, const overrides *flags) {
  json_t *options = json_object(), *experiments = json_object();
  json_t *config = json_pack("{si so so}", "format", RESULTS_FORMAT, "options", options, "experiments", experiments);
  origins_inherit(from, config, spec);
  resolution state = {.from = from, .flags = flags, .taken = json_object()};
  const bool ok = options_read(from, json_object_get(spec, "options"), options) &&
                  options_read(from, flags->options, options) &&
                  resolve_experiments(&state, json_object_get(spec, "experiments"), experiments);
  json_decref(state.taken);
  json_decref(state.default_devices);
  return ok ? config : NULL;
}

bool config_is_scaled(const json_t *config) {
  const char *name;
  json_t *entry;
  json_object_foreach (json_object_get(config, "experiments"), name, entry)
    if (json_is_true(json_object_get(entry, "scaled"))) return true;
  return false;
}
