// `anydim env`: the machine, the build and the peers, as a run records them.
#include "cli/commands.h"
#include "cli/overrides.h"
#include "measure/runner.h"
#include "results/environment.h"
#include "results/folder.h"
#include "spec/devices.h"
#include "spec/settings.h"

#include <stdio.h>

// NULL, with an error, if a flag has a bad value.
static json_t *describe(const arguments *given) {
  origins from = {0};
  run_flags flags;
  json_t *options = json_object(), *environment = NULL;
  if (run_flags_read(&from, given, &flags) && options_read(&from, flags.spec.options, options)) {
    const run_settings settings = options_to_settings(options);
    environment = environment_describe(settings.threads, settings.isa, runner_installed_peers(&settings));
    json_t *devices = json_array();
    devices_add(devices, "all");
    json_object_set_new(environment, "gpus", runner_installed_gpus(&settings, devices));
    json_decref(devices);
  }
  json_decref(options);
  run_flags_free(&flags);
  origins_free(&from);
  return environment;
}

static exit_status env(const arguments *given) {
  json_t *environment = describe(given);
  if (!environment) return error_report(STATUS_USAGE);
  const char *path = arguments_value(given, "output", NULL);
  const bool ok = !path || json_file_write(NULL, path, environment);
  if (ok && arguments_find(given, "json")) {
    json_dumpf(environment, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    putchar('\n');
  } else if (!path) {
    text_buffer lines = {0};
    environment_print(environment, &lines);
    fputs(text_string(&lines), stdout);
    text_free(&lines);
  }
  json_decref(environment);
  return ok ? STATUS_DONE : error_report(STATUS_USAGE);
}

const command env_command = {
    .name = "env",
    .summary = "describe this machine, this build and the peers found",
    .usage = "[FLAG...]",
    .description = "Prints what a run records in its env.json: the CPU and its caches, the system, the compiler, "
                   "anydim's version, and the versions of PyTorch and of the BLAS libraries that are found.",
    .examples = "anydim env\n"
                "anydim env --output env.json --python ~/venv/bin/python",
    .flags =
        (const flag[]){
            {"output", TAKES_ONE, "FILE", "write it to a file, as JSON"},
            {"json", TAKES_NONE, NULL, "print it as JSON"},
            {"python", TAKES_ONE, "PATH", "the interpreter in which to look for PyTorch"},
            {"threads", TAKES_ONE, "N", "as for bench"},
            {"isa", TAKES_ONE, "NAME", "as for bench"},
            {0},
        },
    .run = env,
};
