// Describes the machine and the build.
#include "results/environment.h"

#include "base/embedded.h"
#include "base/files.h"
#include "base/memory.h"
#include "results/record.h"

#include <anydim/context.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#if defined(__clang__)
#define COMPILER "clang " __clang_version__
#else
#define COMPILER "gcc " __VERSION__
#endif

// `bytes` without the blanks and quotes around them, or null if nothing is left.
static json_t *trimmed(const char *bytes) {
  static const char blanks[] = " \t\n\"";
  bytes += strspn(bytes, blanks);
  size_t length = strlen(bytes);
  while (length > 0 && strchr(blanks, bytes[length - 1])) length--;
  text_buffer text = {0};
  text_add_utf8(&text, bytes, length);
  json_t *value = length ? json_string(text.data) : json_null();
  text_free(&text);
  return value;
}

// What follows `key` and a ':' or '=' on the first line of a system file that starts with it, or null.
static json_t *system_value(const char *path, const char *key) {
  FILE *stream = fopen(path, "re");
  if (!stream) return json_null();
  char line[512];
  const char *rest = NULL;
  while (!rest && fgets(line, sizeof line, stream))
    if (strncmp(line, key, strlen(key)) == 0) rest = line + strlen(key);
  fclose(stream);
  return rest ? trimmed(rest + strspn(rest, " \t:=")) : json_null();
}

// Arm's /proc/cpuinfo has no name, only the numbers of the maker and the part.
static json_t *cpu_model(void) {
  json_t *name = system_value("/proc/cpuinfo", "model name");
  if (!json_is_null(name)) return name;
  json_t *maker = system_value("/proc/cpuinfo", "CPU implementer"), *part = system_value("/proc/cpuinfo", "CPU part");
  if (json_is_string(maker) && json_is_string(part))
    name = json_sprintf("implementer %s, part %s", json_string_value(maker), json_string_value(part));
  json_decref(maker);
  json_decref(part);
  return name;
}

static json_t *describe_cpu(const anydim_context_info *info) {
  json_t *isas = json_array();
  for (int i = 0; anydim_available_isa(i); i++) json_array_append_new(isas, json_string(anydim_available_isa(i)));
  return json_pack("{s:o, s:I, s:I, s:I, s:I, s:o, s:o}", "model", cpu_model(), "logical_cores",
                   (json_int_t)sysconf(_SC_NPROCESSORS_ONLN), "l1_bytes", (json_int_t)info->l1_bytes, "l2_bytes",
                   (json_int_t)info->l2_bytes, "l3_bytes", (json_int_t)info->l3_bytes, "isas", isas, "governor",
                   system_value("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", ""));
}

// The variables that are set, of those that move threads or pick a library's kernels.
static json_t *describe_variables(void) {
  static const char *const names[] = {
      "ANYDIM_ISA",
      "OMP_NUM_THREADS",
      "OMP_PROC_BIND",
      "OMP_PLACES",
      "OMP_WAIT_POLICY",
      "MKL_NUM_THREADS",
      "MKL_ENABLE_INSTRUCTIONS",
      "OPENBLAS_NUM_THREADS",
      "OPENBLAS_CORETYPE",
      "ONEDNN_MAX_CPU_ISA",
      "ATEN_CPU_CAPABILITY",
      "CUDA_VISIBLE_DEVICES",
      "HIP_VISIBLE_DEVICES",
      "ROCR_VISIBLE_DEVICES",
      "HSA_OVERRIDE_GFX_VERSION",
  };
  json_t *variables = json_object();
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    const char *value = getenv(names[i]);
    if (value) json_object_set_new(variables, names[i], trimmed(value));
  }
  return variables;
}

// A hash (FNV-1a) of the library's file. It tells apart builds that one commit does not: other flags, unsaved edits.
static json_t *library_fingerprint(void) {
  Dl_info library;
  text_buffer bytes = {0};
  const bool found = dladdr(anydim_version(), &library) && file_read(library.dli_fname, SIZE_MAX, &bytes);
  uint64_t hash = 0xcbf29ce484222325;
  for (size_t i = 0; i < bytes.length; i++) hash = (hash ^ (unsigned char)bytes.data[i]) * 0x100000001b3;
  text_free(&bytes);
  return found ? json_sprintf("%016" PRIx64, hash) : json_null();
}

static json_t *describe(const anydim_context_info *info) {
  struct utsname system = {0};
  uname(&system);
  double load = 0;
  const json_int_t memory_bytes = (json_int_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);

  json_t *environment = json_pack("{s:i}", "format", RESULTS_FORMAT);
  json_object_set_new(environment, "anydim",
                      json_pack("{s:s, s:o, s:o}", "version", anydim_version(), "commit", trimmed(build_commit),
                                "build", library_fingerprint()));
  json_object_set_new(environment, "compiler", trimmed(COMPILER));
  json_object_set_new(environment, "host", trimmed(system.nodename));
  json_object_set_new(environment, "os",
                      json_pack("{s:o, s:o, s:o}", "name", system_value("/etc/os-release", "PRETTY_NAME"), "kernel",
                                trimmed(system.release), "machine", trimmed(system.machine)));
  json_object_set_new(environment, "cpu", describe_cpu(info));
  json_object_set_new(environment, "isa", json_string(info->isa));
  json_object_set_new(environment, "threads", json_integer(info->threads));
  json_object_set_new(environment, "memory_bytes", json_integer(memory_bytes));
  json_object_set_new(environment, "load",
                      getloadavg(&load, 1) == 1 ? json_real(round(load * 100) / 100) : json_null());
  json_object_set_new(environment, "variables", describe_variables());
  return environment;
}

json_t *environment_describe(int64_t threads, const char *isa, json_t *peers) {
  anydim_context_options options = ANYDIM_CONTEXT_OPTIONS_INIT;
  options.threads = threads;
  options.isa = isa;
  anydim_context *cpu = NULL;
  anydim_context_info info = ANYDIM_CONTEXT_INFO_INIT;
  json_t *environment = NULL;
  if (anydim_context_create("cpu", &options, &cpu) == ANYDIM_OK && anydim_context_query(cpu, &info) == ANYDIM_OK) {
    environment = describe(&info);
    json_object_set_new(environment, "peers", peers ? peers : json_object());
  } else {
    error_set("%s", anydim_last_error());
    json_decref(peers);
  }
  anydim_context_destroy(cpu);
  return environment;
}

static void add_leaf(text_buffer *text, const json_t *value) {
  char *dumped = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(STORED_DIGITS));
  text_printf(text, "%s%s", text->length ? " " : "", dumped ? dumped : json_string_value(value));
  free(dumped);
}

// Jansson limits the depth of what it parses, and so of this recursion.
static void flatten_into(json_t *flat, const char *prefix, const json_t *object) {
  const char *name;
  json_t *value;
  json_object_foreach ((json_t *)object, name, value) {
    char *path = string_format("%s%s%s", prefix, prefix[0] ? "." : "", name);
    if (json_is_object(value)) {
      flatten_into(flat, path, value);
    } else if (!json_is_null(value)) {
      text_buffer text = {0};
      if (!json_is_array(value)) add_leaf(&text, value);
      for (size_t i = 0; i < json_array_size(value); i++) add_leaf(&text, json_array_get(value, i));
      json_object_set_new(flat, path, json_string(text_string(&text)));
      text_free(&text);
    }
    free(path);
  }
}

json_t *environment_flatten(const json_t *environment) {
  json_t *flat = json_object();
  flatten_into(flat, "", environment);
  json_object_del(flat, "format");
  return flat;
}

void environment_print(const json_t *environment, text_buffer *out) {
  json_t *flat = environment_flatten(environment), *value;
  const char *name;
  size_t width = 0;
  json_object_foreach (flat, name, value) width = strlen(name) > width ? strlen(name) : width;
  json_object_foreach (flat, name, value) text_printf(out, "%-*s  %s\n", (int)width, name, json_string_value(value));
  json_decref(flat);
}
