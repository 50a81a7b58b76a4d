// The flags that `bench`, `run` and `submit` share: their own, the settings of specs, every axis, and the aliases.
#ifndef LAB_CLI_FLAGS_H
#define LAB_CLI_FLAGS_H

#include "cli/arguments.h"
#include "spec/resolve.h"

// For a command's `more_flags` and `print_more_help`. The help lists the axes of the workload that is named, or of all.
bool run_flag_at(size_t index, flag *found);
void run_flags_print_help(const arguments *given);

typedef struct run_flags {
  overrides spec;
  const char *spec_name, *output_dir; // from --spec and --output-dir
} run_flags;

// Sorts the flags that were given into what they override. Either way, `flags` is to be freed.
bool run_flags_read(origins *from, const arguments *given, run_flags *flags);
void run_flags_free(run_flags *flags);

#endif
