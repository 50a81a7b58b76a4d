// Reads device names, and asks the library which GPUs there are.
#include "spec/devices.h"

#include "base/memory.h"
#include "base/suggest.h"
#include "spec/fields.h"

#include <anydim/anydim.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { MAX_GPUS = 64, NAME_BYTES = 24 };

static const char *const VENDORS[] = {"cuda", "hip"};

static void add_once(json_t *devices, const char *name) {
  if (!array_holds(devices, name)) json_array_append_new(devices, json_string(name));
}

static void add_gpus(json_t *devices, size_t most) {
  for (size_t vendor = 0; vendor < COUNT_OF(VENDORS); vendor++)
    for (int index = 0; index < MAX_GPUS && most > 0; index++, most--) {
      char name[NAME_BYTES];
      snprintf(name, sizeof name, "%s:%d", VENDORS[vendor], index);
      anydim_context *context;
      if (anydim_context_create(name, NULL, &context) != ANYDIM_OK) break;
      anydim_context_destroy(context);
      add_once(devices, name);
    }
}

// "cuda" is "cuda:0", so that one device has one name in the records.
static bool add_gpu(json_t *devices, const char *name) {
  for (size_t vendor = 0; vendor < COUNT_OF(VENDORS); vendor++)
    for (int index = 0; index < MAX_GPUS; index++) {
      char known[NAME_BYTES];
      snprintf(known, sizeof known, "%s:%d", VENDORS[vendor], index);
      if (strcasecmp(name, known) != 0 && strcasecmp(name, VENDORS[vendor]) != 0) continue;
      add_once(devices, known);
      return true;
    }
  return false;
}

bool devices_add(json_t *devices, const char *name) {
  const bool all = strcasecmp(name, "all") == 0;
  if (all || strcasecmp(name, "cpu") == 0) {
    add_once(devices, "cpu");
    if (all) add_gpus(devices, SIZE_MAX);
    return true;
  }
  if (add_gpu(devices, name)) return true;
  suggestion nearest = {.typed = name};
  suggestion_consider(&nearest, "cuda");
  suggestion_consider(&nearest, "hip");
  if (strcasecmp(name, "gpu") != 0) suggestion_consider(&nearest, "cpu");
  return error_set("the device '%s' is none of cpu, cuda[:N], hip[:N] and all%s", name, suggestion_hint(&nearest));
}

json_t *devices_default(void) {
  json_t *devices = json_array();
  add_gpus(devices, 1);
  if (json_array_size(devices) == 0) add_once(devices, "cpu");
  return devices;
}

bool devices_include_gpu(const json_t *devices) {
  return json_array_size(devices) > (array_holds(devices, "cpu") ? 1U : 0U);
}
