// `anydim verify`: the conformance tables that the tests run, on the user's own devices.
#include "base/memory.h"
#include "base/suggest.h"
#include "cli/commands.h"
#include "cli/launch_log.h"
#include "conformance/conformance.h"
#include "spec/devices.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct context_list {
  anydim_context **contexts;
  size_t count;
} context_list;

typedef struct tally {
  int cases, failures;
} tally;

static bool open_context(context_list *list, const char *device, const anydim_context_options *options) {
  list->contexts = reallocate((void *)list->contexts, list->count + 1, sizeof(anydim_context *));
  return anydim_context_create(device, options, &list->contexts[list->count++]) == ANYDIM_OK ||
         error_set("%s", anydim_last_error());
}

// With each of the `isas` that is for its kind of device. If none is, a CPU takes all that it has, and a GPU its
// default.
static bool open_device(context_list *list, const char *device, const json_t *isas, anydim_context_options options) {
  const bool is_gpu = strcmp(device, "cpu") != 0;
  const size_t earlier = list->count;
  for (size_t i = 0; i < json_array_size(isas); i++) {
    options.isa = json_string_value(json_array_get(isas, i));
    if (isa_is_for_gpu(options.isa) == is_gpu && !open_context(list, device, &options)) return false;
  }
  if (list->count > earlier) return true;
  options.isa = NULL;
  if (is_gpu) return open_context(list, device, &options);
  for (int i = 0; (options.isa = anydim_available_isa(i)); i++)
    if (!open_context(list, device, &options)) return false;
  return true;
}

// All are opened first, so that a mistake in the last is known before the first is tested.
static bool open_contexts(const arguments *given, context_list *list) {
  anydim_context_options options = ANYDIM_CONTEXT_OPTIONS_INIT;
  json_t *named = arguments_list(given, "device"), *isas = arguments_list(given, "isa");
  json_t *devices = json_array_size(named) ? json_array() : devices_default();
  bool ok = arguments_count(given, "threads", ANYDIM_MAX_THREADS, &options.threads);
  for (size_t i = 0; ok && i < json_array_size(named); i++)
    ok = devices_add(devices, json_string_value(json_array_get(named, i)));
  for (size_t i = 0; ok && !devices_include_gpu(devices) && i < json_array_size(isas); i++) {
    const char *isa = json_string_value(json_array_get(isas, i));
    if (isa_is_for_gpu(isa)) ok = error_set("--isa %s is for a GPU, and the only device is the CPU", isa);
  }
  for (size_t i = 0; ok && i < json_array_size(devices); i++)
    ok = open_device(list, json_string_value(json_array_get(devices, i)), isas, options);
  json_decref(devices);
  json_decref(isas);
  json_decref(named);
  return ok;
}

static bool check_operation(const char *name) {
  suggestion nearest = {.typed = name};
  for (const conf_table *const *table = conf_tables; *table; table++) {
    if (strcmp((*table)->name, name) == 0) return true;
    suggestion_consider(&nearest, (*table)->name);
  }
  return error_set("no operation is named '%s'%s", name, suggestion_hint_or_list(&nearest, "the operations are"));
}

static bool is_chosen(const word_list *names, const conf_table *table) {
  for (size_t i = 0; i < names->count; i++)
    if (strcmp(names->words[i], table->name) == 0) return true;
  return names->count == 0;
}

static void run_table(anydim_context *context, const conf_table *table, const launch_log *log, tally *total) {
  anydim_context_info info = ANYDIM_CONTEXT_INFO_INIT;
  anydim_context_query(context, &info);
  int count = 0, passed = 0;
  double worst = 0;
  for (int i = 0; i < conf_case_count(table); i++) {
    if (!launch_log_chooses(log, table, i)) continue;
    const conf_result result = launch_log_run_case(log, context, table, i);
    if (result.skipped) {
      printf("Skipped %s %s: %s\n", table->name, result.name, result.reason);
      continue;
    }
    count++;
    if (!result.passed) {
      printf("FAILED on %s, %s: %s %s: %s\n", info.device, info.isa, table->name, result.name, result.reason);
      fflush(stdout); // A run that is cut short must still show it.
    }
    passed += result.passed;
    worst = fmax(worst, result.share_of_bound);
  }
  if (count == 0 && log->choices.length > 0) return;
  printf("%-8s %-8s %-20s %4d of %-4d %9.0f%%\n", info.device, info.isa, table->name, passed, count, 100 * worst);
  fflush(stdout);
  total->cases += count;
  total->failures += count - passed;
}

static exit_status run_tables(const context_list *list, const word_list *names, const launch_log *log) {
  tally total = {0};
  printf("%-8s %-8s %-20s %-12s %s\n", "device", "isa", "operation", "   passed", "worst error, of its bound");
  for (size_t i = 0; i < list->count; i++)
    for (const conf_table *const *table = conf_tables; *table; table++)
      if (is_chosen(names, *table) && conf_table_applies(*table, list->contexts[i]))
        run_table(list->contexts[i], *table, log, &total);
  if (total.cases == 0) {
    error_set("no case has run: the wgmma tables need --isa sm_90a");
    return error_report(STATUS_USAGE);
  }
  if (total.failures)
    printf("\n%d of %d cases FAILED.\n", total.failures, total.cases);
  else
    printf("\nAll %d cases passed.\n", total.cases);
  return total.failures ? STATUS_FAILED : STATUS_DONE;
}

static exit_status verify(const arguments *given) {
  for (size_t i = 0; i < given->operands.count; i++)
    if (!check_operation(given->operands.words[i])) return error_report(STATUS_USAGE);
  context_list list = {0};
  launch_log log;
  const bool is_open =
      launch_log_open(&log, arguments_value(given, "launches", NULL), arguments_value(given, "cases", NULL)) &&
      open_contexts(given, &list);
  exit_status status = is_open ? run_tables(&list, &given->operands, &log) : error_report(STATUS_USAGE);
  if (!launch_log_close(&log)) status = error_report(STATUS_FAILED);
  for (size_t i = 0; i < list.count; i++) anydim_context_destroy(list.contexts[i]);
  free((void *)list.contexts);
  return status;
}

const command verify_command = {
    .name = "verify",
    .summary = "check every kernel against float64 on this machine",
    .usage = "[OPERATION...] [FLAG...]",
    .description = "Runs the conformance tables, which hold the hard cases of each operation and seeded random ones, "
                   "and compares every answer with a float64 reference. Exits with 1 if any case fails.",
    .examples = "anydim verify\n"
                "anydim verify attention --isa avx2 --threads 1",
    .flags =
        (const flag[]){
            {"device", TAKES_MANY, "NAME...", "cpu, cuda[:N], hip[:N] or all (default: the first GPU, else the CPU)"},
            {"isa", TAKES_MANY, "NAME...",
             "instruction sets, such as avx2 or sm_90a (default: every one that this CPU has)"},
            {"threads", TAKES_ONE, "N", "on a CPU (default: all cores)"},
            {"launches", TAKES_ONE, "FILE",
             "append each GPU launch of a case that passes: operation, case, kernel, blocks"},
            {"cases", TAKES_ONE, "FILE", "only the cases that its lines start with, as in a file of launches"},
            {0},
        },
    .max_operands = SIZE_MAX,
    .operand_kinds = OPERAND_OPERATION,
    .run = verify,
};
