// Turns a spec and the flags that override it into a config: the same spec with nothing left to decide.
//
//   {"format": 1, "options": {...}, "experiments": {NAME: {"description", "scaled", "plots", "parts": [PART...]}}}
//   PART = {"workload", "devices", "impls", "required", "axes", "shapes", "time", "warmup", "iterations"}
//
// A config is itself a spec, and resolves to itself.
#ifndef LAB_SPEC_RESOLVE_H
#define LAB_SPEC_RESOLVE_H

#include "spec/origins.h"

// A flag's values for an axis. It applies to every part whose workload has the axis.
typedef struct axis_override {
  const char *flag, *key;
  json_t *values;
  const char *only_workload, *except_experiment; // NULL, or what narrows it further
} axis_override;

// What the command line says. Its values are known to the origins, like a spec's, and any may be NULL.
typedef struct overrides {
  json_t *options;  // as a spec's
  json_t *settings; // impls, devices and PART_SETTINGS, as an experiment has them
  axis_override *axes;
  size_t axis_count;
  json_t *names; // the experiments to keep
  bool full;     // whether to ignore each "cpu" section
} overrides;

// The config, which belongs to `from`; or NULL, with an error that gives the place. All of the spec is checked, even
// what the flags leave out.
json_t *spec_resolve(origins *from, const json_t *spec, const overrides *flags);

// Whether a "cpu" section has applied to any of its experiments.
bool config_is_scaled(const json_t *config);

#endif
