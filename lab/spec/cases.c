// Expands the parts of a config into cases: for each shape, the product of the axes, with the last one moving fastest.
// A part with "draws" has that many cases, taken at random from the same products.
#include "spec/cases.h"

#include "base/memory.h"
#include "base/suggest.h"
#include "base/text.h"
#include "results/record.h"
#include "spec/axes.h"
#include "spec/fields.h"
#include "spec/limits.h"
#include "spec/load.h"
#include "spec/resolve.h"
#include "spec/settings.h"
#include "spec/values.h"
#include "workers/implementation.h"
#include "workloads/problem.h"

#include <stdlib.h>
#include <string.h>

static const workload *workload_of(const json_t *part) { return workload_find(field_text(part, "workload")); }

static size_t shape_count(const json_t *part) {
  const size_t count = json_array_size(json_object_get(part, "shapes"));
  return count ? count : 1;
}

static const json_t *shape_at(const json_t *part, size_t index) {
  return json_array_get(json_object_get(part, "shapes"), index);
}

// A double, since the product of a few ranges overflows any integer. `counts` has those of the part's own axes.
static double count_product(const json_t *counts, const json_t *shape, const workload *work) {
  json_t *axes = axes_overlay(counts, shape, work), *items;
  double product = 1;
  const char *text;
  json_object_foreach (axes, text, items) {
    axis_key key;
    axis_key_parse(work, text, &key);
    product *= json_object_get(shape, text) ? (double)items_count(key.axes[0], items) : json_number_value(items);
  }
  json_decref(axes);
  return product;
}

static double count_cases(const json_t *part) {
  const double devices = (double)json_array_size(json_object_get(part, "devices"));
  if (case_has(part, "draws")) return case_number(part, "draws") * devices;
  const workload *work = workload_of(part);
  json_t *counts = json_object(), *items;
  const char *text;
  json_object_foreach (json_object_get(part, "axes"), text, items) {
    axis_key key;
    axis_key_parse(work, text, &key);
    json_object_set_new(counts, text, json_integer(items_count(key.axes[0], items)));
  }
  double count = 0;
  for (size_t i = 0; i < shape_count(part); i++) count += count_product(counts, shape_at(part, i), work);
  json_decref(counts);
  return count * devices;
}

bool cases_check_count(const origins *from, const json_t *config, int limit) {
  const json_t *experiments = json_object_get(config, "experiments");
  double count = 0, records = 0;
  const char *name;
  json_t *entry, *part;
  size_t i;
  json_object_foreach ((json_t *)experiments, name, entry)
    json_array_foreach (json_object_get(entry, "parts"), i, part) {
      const double cases = count_cases(part);
      count += cases;
      records += cases * (double)json_array_size(json_object_get(part, "impls"));
      if (count > limit)
        return origins_fail(from, part, "'%s' brings the cases to %.15g, past the limit of %d", name, count, limit);
      if (records > MAX_RECORDS)
        return origins_fail(from, part,
                            "'%s' brings the records (cases times implementations) to %.15g, past the limit of %d",
                            name, records, MAX_RECORDS);
    }
  return true;
}

typedef struct expansion {
  const workload *work;
  json_t *axes;  // the values of each key
  json_t *given; // the case so far
  json_t *seen, *cases;
} expansion;

// Two shapes may give the same case, and so may an axis that another overrules, as `groups` does `head_dim`.
static bool add_case(const expansion *self) {
  json_t *values = workload_complete(self->work, self->given), *value;
  if (!values) return false;
  text_buffer key = {0};
  const char *name;
  json_object_foreach (values, name, value) {
    char *text = axis_format(value);
    text_printf(&key, "%s\x1f", text);
    free(text);
  }
  if (!json_object_get(self->seen, text_string(&key))) json_array_append(self->cases, values);
  json_object_set(self->seen, text_string(&key), json_true());
  text_free(&key);
  json_decref(values);
  return true;
}

// Goes through the values of the key at the iterator `at`, and for each, through those of the later keys.
static bool add_product(const expansion *self, void *at) {
  if (!at) return add_case(self);
  axis_key key;
  axis_key_parse(self->work, json_object_iter_key(at), &key);
  size_t index;
  json_t *value;
  json_array_foreach (json_object_iter_value(at), index, value) {
    for (size_t i = 0; i < key.count; i++) json_object_set(self->given, key.axes[i]->name, value);
    if (!add_product(self, json_object_iter_next(self->axes, at))) return false;
  }
  return true;
}

// The keys go in the workload's order, so that the order of the cases does not depend on how a spec was written.
static bool add_shape(expansion *self, const json_t *axes) {
  self->axes = json_object();
  self->given = json_object();
  for (const axis *which = self->work->axes; which->name; which++) {
    const char *text;
    json_t *items;
    axis_key key;
    json_object_foreach ((json_t *)axes, text, items)
      if (axis_key_parse(self->work, text, &key) && key.axes[0] == which)
        json_object_set_new(self->axes, text, items_expand(which, items));
  }
  const bool ok = add_product(self, json_object_iter(self->axes));
  json_decref(self->axes);
  json_decref(self->given);
  return ok;
}

static bool is_within_limits(const json_t *part, const workload *work, json_t *values) {
  problem *task = problem_create(work, values);
  const bool is_over = task->flops > 1e9 * field_number(part, "max_gflop") ||
                       task->read_bytes + task->written_bytes > 1e6 * field_number(part, "max_megabytes");
  problem_destroy(task);
  return !is_over;
}

static json_t *draw_values(const json_t *part, const workload *work, ref_random *random) {
  const json_t *shape = shape_at(part, (size_t)ref_random_between(random, 0, (int64_t)shape_count(part) - 1));
  json_t *axes = axes_overlay(json_object_get(part, "axes"), shape, work), *given = json_object(), *items;
  const char *text;
  axis_key key;
  for (const axis *which = work->axes; which->name; which++)
    json_object_foreach (axes, text, items) {
      if (!axis_key_parse(work, text, &key) || key.axes[0] != which) continue;
      json_t *value = items_draw(which, items, random);
      for (size_t i = 0; i < key.count; i++) json_object_set(given, key.axes[i]->name, value);
      json_decref(value);
    }
  json_decref(axes);
  return given;
}

// A draw that cannot run, is too large or has come up before is thrown away. More draws only add to the same cases.
static bool add_draws(expansion *self, const json_t *part, ref_random random) {
  enum { MOST_MISSES_IN_A_ROW = 2000 };
  const size_t wanted = (size_t)case_integer(part, "draws");
  for (int misses = 0; json_array_size(self->cases) < wanted && misses < MOST_MISSES_IN_A_ROW;) {
    const size_t before = json_array_size(self->cases);
    self->given = draw_values(part, self->work, &random);
    json_t *values = workload_complete(self->work, self->given);
    if (values && is_within_limits(part, self->work, values))
      add_case(self);
    else if (values)
      error_set("it is over max_gflop or max_megabytes");
    json_decref(values);
    json_decref(self->given);
    misses = json_array_size(self->cases) > before ? 0 : misses + 1;
  }
  return json_object_size(self->seen) > 0 || error_set("no case could be drawn; of the last, %s", error_message());
}

// Each experiment has its own stream, so that --name gives the cases that it has in the whole suite.
static ref_random stream_of(const char *name, int64_t seed) {
  ref_random random = {.seed = (uint64_t)seed};
  for (const char *at = name; *at; at++) random = (ref_random){.seed = ref_random_bits(&random) + (unsigned char)*at};
  return random;
}

// The set of cases already made by the experiment's parts that have this part's workload, devices and implementations.
// Making one of them again would duplicate its records.
static json_t *seen_by_like_parts(json_t *seen, const json_t *part) {
  json_t *kind = json_pack("[OOO?]", json_object_get(part, "workload"), json_object_get(part, "devices"),
                           json_object_get(part, "impls"));
  char *key = json_dumps(kind, JSON_COMPACT);
  if (!json_object_get(seen, key)) json_object_set_new(seen, key, json_object());
  json_t *cases = json_object_get(seen, key);
  free(key);
  json_decref(kind);
  return cases;
}

static bool add_cases(const origins *from, const json_t *part, ref_random random, json_t *seen, json_t *cases) {
  expansion self = {.work = workload_of(part), .seen = seen_by_like_parts(seen, part), .cases = cases};
  if (case_has(part, "draws")) return add_draws(&self, part, random) || origins_blame(from, part);
  bool ok = true;
  for (size_t i = 0; ok && i < shape_count(part); i++) {
    const json_t *shape = shape_at(part, i);
    json_t *axes = axes_overlay(json_object_get(part, "axes"), shape, self.work);
    ok = add_shape(&self, axes) || origins_blame(from, shape ? shape : part);
    json_decref(axes);
  }
  return ok;
}

// Randomly drawn cases are not compared with each other, so drift does no harm, and one visit is enough.
static int64_t visits_of(const json_t *part, const json_t *cases) {
  enum { USUAL_VISITS = 3 }; // the fewest for which one slow visit cannot move the median
  if (case_has(part, "visits")) return case_integer(part, "visits");
  return json_array_size(cases) > 1 && !case_has(part, "draws") ? USUAL_VISITS : 1;
}

static bool add_part(const origins *from, const char *name, const json_t *part, json_t *seen, run_plan *plan) {
  json_t *cases = json_array();
  const bool ok = add_cases(from, part, stream_of(name, plan->settings.seed), seen, cases);
  const json_t *devices = json_object_get(part, "devices");
  experiment *rows =
      reallocate((void *)plan->experiments, plan->experiment_count + json_array_size(devices), sizeof *rows);
  plan->experiments = rows;
  for (size_t i = 0; json_array_size(cases) > 0 && i < json_array_size(devices); i++)
    rows[plan->experiment_count++] = (experiment){
        .name = name,
        .work = workload_of(part),
        .device = json_string_value(json_array_get(devices, i)),
        .cases = json_incref(cases),
        .impls = json_object_get(part, "impls"),
        .impls_required = json_is_true(json_object_get(part, "required")),
        .budget = part_to_budget(part),
        .visits = visits_of(part, cases),
    };
  json_decref(cases);
  return ok;
}

static bool runs_label(const experiment *row, suggestion *wanted) {
  json_t *impls = row->impls ? json_incref(row->impls) : json_pack("[sss*]", "anydim", "torch", row->work->baseline);
  bool found = false;
  for (size_t i = 0; !found && i < json_array_size(impls); i++) {
    implementation impl = {0};
    if (implementation_parse(json_string_value(json_array_get(impls, i)), &impl)) {
      found = strcmp(impl.label, wanted->typed) == 0;
      suggestion_consider(wanted, impl.label);
    }
    implementation_free(&impl);
  }
  json_decref(impls);
  return found;
}

static bool check_baseline(const char *baseline, const run_plan *plan) {
  if (!baseline) return true;
  suggestion wanted = {.typed = baseline};
  for (size_t i = 0; i < plan->experiment_count; i++)
    if (runs_label(&plan->experiments[i], &wanted)) return true;
  const char *hint = suggestion_hint(&wanted);
  return error_set("the baseline '%s' is not among the implementations%s", baseline,
                   hint[0] ? hint : "; add it with --impl");
}

bool cases_plan(const origins *from, const json_t *config, run_plan *plan) {
  const json_t *options = json_object_get(config, "options"), *experiments = json_object_get(config, "experiments");
  *plan = (run_plan){.settings = options_to_settings(options)};
  if (!cases_check_count(from, config, MAX_CASES)) return false;
  const char *name;
  json_t *entry;
  json_object_foreach ((json_t *)experiments, name, entry) {
    json_t *parts = json_object_get(entry, "parts"), *seen = json_object();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(parts); i++)
      ok = add_part(from, name, json_array_get(parts, i), seen, plan);
    json_decref(seen);
    if (!ok) return false;
  }
  for (size_t i = 0; i < plan->experiment_count; i++)
    ((experiment *)plan->experiments)[i].budget.is_gated = case_has(options, "fail_if_slower");
  return check_baseline(json_string_value(json_object_get(options, "baseline")), plan);
}

void cases_free(run_plan *plan) {
  for (size_t i = 0; i < plan->experiment_count; i++) json_decref(plan->experiments[i].cases);
  free((void *)plan->experiments);
  *plan = (run_plan){0};
}

size_t cases_in_config(const json_t *stored) {
  origins from = {0};
  run_plan plan = {0};
  const json_t *spec = json_is_object(stored) ? spec_from_config(&from, "config.json", stored) : NULL;
  const json_t *config = spec ? spec_resolve(&from, spec, &(overrides){0}) : NULL;
  json_t *identities = json_object(); // parts with different implementations may share a case
  const bool ok = config && cases_plan(&from, config, &plan);
  for (const experiment *row = plan.experiments; ok && row < plan.experiments + plan.experiment_count; row++) {
    json_t *record =
        json_pack("{ss ss ss}", "experiment", row->name, "workload", row->work->name, "device", row->device);
    for (size_t i = 0; i < json_array_size(row->cases); i++) {
      char *identity = record_key(record, json_array_get(row->cases, i), NULL);
      json_object_set_nocheck(identities, identity, json_true());
      free(identity);
    }
    json_decref(record);
  }
  const size_t count = json_object_size(identities);
  json_decref(identities);
  cases_free(&plan);
  origins_free(&from);
  return count;
}
