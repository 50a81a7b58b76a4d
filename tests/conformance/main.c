// Runs the conformance tables on the CPU, more harshly than `anydim verify` does. It needs no test framework, so it
// also runs cross-compiled under an emulator.
//
// Each case is checked against the oracle on each instruction set, and then repeated with other thread counts and with
// the unreadable page at the other end of every buffer. The repeats must give the same bits.
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/guarded.h"
#include "support/pools.h"

static const char usage[] =
    "usage: conformance [--isa NAME] [--case INDEX] [--random COUNT] [--once | --races] [--verbose] [TABLE]\n";

typedef struct settings {
  const char *table, *isa; ///< NULL for all.
  int only_case;           ///< -1 for all.
  int random_count;        ///< -1 for each table's own.
  int first_variant, last_variant;
  bool verbose;
} settings;

static char case_in_progress[128];

static void name_crashed_case(int signal_number) {
  if (write(STDERR_FILENO, case_in_progress, strlen(case_in_progress)) < 0) _exit(1);
  signal(signal_number, SIG_DFL); // Returning repeats the fault, now with its usual effect.
}

static const struct variant {
  const char *name;
  int64_t threads;
  anydim_parallel_for *parallel_for;
  conf_options options;
} variants[] = {
    {"2 threads", 2, NULL, {&guarded_after, false}},
    {"1 thread", 1, NULL, {&guarded_before, true}},
    {"7 threads", 7, NULL, {&guarded_after, true}},
    {"a pool that runs backwards", 3, run_backwards, {&guarded_before, true}},
    {"a pool of plain threads", 4, run_on_new_threads, {NULL, true}},
};

// The last variant is for ThreadSanitizer, and runs only with --races.
enum { RACES = sizeof variants / sizeof *variants - 1 };

static bool check_case(anydim_context *context, const char *isa, const conf_table *table, int index,
                       const settings *s) {
  conf_result first = {0};
  for (int i = s->first_variant; i <= s->last_variant; i++) {
    const struct variant *variant = &variants[i];
    snprintf(case_in_progress, sizeof case_in_progress, "CRASH --isa %s --case %d %s, on %s\n", isa, index, table->name,
             variant->name);
    anydim_context_set_threads(context, variant->threads);
    anydim_context_set_parallel_for(context, variant->parallel_for, NULL);
    const conf_result result = conf_run_case(context, table, index, &variant->options);
    if (i == s->first_variant) first = result;
    if (result.passed && result.digest == first.digest) continue;
    printf("FAIL --isa %s --case %d %s: %s, on %s: %s\n", isa, index, table->name, result.name, variant->name,
           result.passed ? "the bits differ from those of 2 threads" : result.reason);
    return false;
  }
  if (s->verbose)
    printf("ok %s %s %d %s: %.2f of the bound\n", isa, table->name, index, first.name, first.share_of_bound);
  return true;
}

typedef struct tally {
  int passed, failed;
} tally;

static void check_isa(const char *isa, const settings *s, tally *total) {
  anydim_context_options options = ANYDIM_CONTEXT_OPTIONS_INIT;
  options.isa = isa;
  anydim_context *context;
  if (anydim_context_create("cpu", &options, &context) != ANYDIM_OK) {
    printf("FAIL %s\n", anydim_last_error());
    total->failed++;
    return;
  }
  for (const conf_table *const *table = conf_tables; *table; table++) {
    if (s->table && strcmp(s->table, (*table)->name) != 0) continue;
    const bool recount = s->random_count >= 0 && (*table)->run_random;
    const int count = recount ? (*table)->row_count + s->random_count : conf_case_count(*table);
    for (int index = 0; index < count; index++) {
      if (s->only_case >= 0 && index != s->only_case) continue;
      if (check_case(context, isa, *table, index, s)) {
        total->passed++;
      } else {
        total->failed++;
      }
    }
  }
  anydim_context_destroy(context);
}

static bool parse(int argc, char **argv, settings *s) {
  static const struct option flags[] = {
      {"isa", required_argument, NULL, 'i'},
      {"case", required_argument, NULL, 'c'},
      {"random", required_argument, NULL, 'r'},
      {"once", no_argument, NULL, 'o'},
      {"races", no_argument, NULL, 't'},
      {"verbose", no_argument, NULL, 'v'},
      {0},
  };
  *s = (settings){.only_case = -1, .random_count = -1, .last_variant = RACES - 1};
  for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
    switch (flag) {
    case 'i': s->isa = optarg; break;
    case 'c': s->only_case = (int)strtol(optarg, NULL, 10); break;
    case 'r': s->random_count = (int)strtol(optarg, NULL, 10); break;
    case 'o': s->last_variant = 0; break;
    case 't': s->first_variant = s->last_variant = RACES; break;
    case 'v': s->verbose = true; break;
    default: return false;
    }
  }
  s->table = argv[optind];
  return argc - optind <= 1;
}

int main(int argc, char **argv) {
  settings s;
  if (!parse(argc, argv, &s)) {
    fputs(usage, stderr);
    return 2;
  }
  setvbuf(stdout, NULL, _IOLBF, 0);
  signal(SIGSEGV, name_crashed_case);

  tally total = {0};
  if (s.isa) check_isa(s.isa, &s, &total);
  for (int i = 0; !s.isa && anydim_available_isa(i); i++) check_isa(anydim_available_isa(i), &s, &total);
  printf("conformance: %d passed, %d failed\n", total.passed, total.failed);
  return total.failed > 0 || total.passed == 0;
}
