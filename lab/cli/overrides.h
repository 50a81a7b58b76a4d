// The flags of a run that were given, as overrides of a spec.
#ifndef LAB_CLI_OVERRIDES_H
#define LAB_CLI_OVERRIDES_H

#include "cli/arguments.h"
#include "spec/resolve.h"

typedef struct run_flags {
  overrides spec;
  const char *spec_name, *output_dir; // from --spec and --output-dir
} run_flags;

// Sorts the flags that were given into what they override. Either way, `flags` is to be freed.
bool run_flags_read(origins *from, const arguments *given, run_flags *flags);
void run_flags_free(run_flags *flags);

#endif
