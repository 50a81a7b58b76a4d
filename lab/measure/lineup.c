// Parses an experiment's implementations, or chooses the default ones, and checks that they can run.
#include "measure/lineup.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static json_t *default_names(testbed *lab, const workload *work, const device_profile *where) {
  json_t *names = json_pack("[s]", "anydim");
  if (work->baseline && !(where->is_gpu && strcmp(work->baseline, "blas") == 0))
    json_array_append_new(names, json_string(work->baseline));
  if (pool_has_torch(lab->pool)) json_array_append_new(names, json_string("torch"));
  return names;
}

// Whether the implementation is installed. A library or a user's function is known to be there only once a worker has
// loaded it.
static bool is_there(testbed *lab, const implementation *impl, const char *device) {
  worker *process = pool_worker(lab->pool, impl, device);
  const device_profile *where = testbed_device(lab, device);
  const bool is_certain = impl->kind == IMPLEMENTATION_BUILT_IN ? !where->why_no_kernels
                                                                : impl->kind == IMPLEMENTATION_TORCH && !where->is_gpu;
  if (process && (is_certain || worker_open(process, NULL) == OUTCOME_OK)) return true;
  return error_set("cannot use %s: %s", impl->name, error_message());
}

static bool add_to_lineup(testbed *lab, lineup *field, const char *text, bool is_required) {
  implementation *impl = &field->impls[field->count++];
  if (!implementation_parse(text, impl) || !implementation_fits(impl, field->origin->work)) return false;
  for (const implementation *other = field->impls; other < impl; other++)
    if (strcmp(other->label, impl->label) == 0)
      return error_set("two implementations are called '%s': give one a label, as in other=%s", impl->label,
                       impl->name);
  return !is_required || is_there(lab, impl, field->origin->device);
}

// A GPU that anydim cannot open is still accepted if PyTorch can use it.
static bool can_use_device(testbed *lab, const lineup *field, const device_profile *where) {
  for (size_t i = 0; where->why_no_kernels && i < field->count; i++) {
    worker *process = field->impls[i].variant ? NULL : pool_worker(lab->pool, &field->impls[i], where->device);
    if (process && worker_open(process, NULL) == OUTCOME_OK) return true;
  }
  return !where->why_no_kernels || error_set("%s", where->why_no_kernels);
}

bool lineup_read(lineup *field, testbed *lab, const experiment *origin, bool only_estimates) {
  const device_profile *where = testbed_device(lab, origin->device);
  // An estimate for a GPU may be asked for on a login node, which has none.
  const bool is_imagined = only_estimates && where->why_no_kernels;
  const bool is_named = json_array_size(origin->impls) > 0;
  json_t *names = is_named ? json_incref(origin->impls) : default_names(lab, origin->work, where);
  *field = (lineup){origin, allocate(json_array_size(names), sizeof(implementation)), 0};
  bool ok = true;
  for (size_t i = 0; ok && i < json_array_size(names); i++)
    ok = add_to_lineup(lab, field, json_string_value(json_array_get(names, i)),
                       is_named && origin->impls_required && !is_imagined);
  json_decref(names);
  return ok && (is_imagined || can_use_device(lab, field, where));
}

void lineup_free(lineup *field) {
  for (size_t i = 0; i < field->count; i++) implementation_free(&field->impls[i]);
  free(field->impls);
}
