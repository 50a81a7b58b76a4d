// Carries out a request on this machine: all that `bench` and `run` do once they have a spec.
#ifndef LAB_CLI_MEASURE_H
#define LAB_CLI_MEASURE_H

#include "cli/request.h"
#include "measure/runner.h"

// Their flags beside those of cli/flags.h.
extern const flag MEASURE_FLAGS[];

// Writes the run's env.json.
bool record_environment(const char *folder, const run_settings *settings, runner *measurer);

exit_status measure(const arguments *given, spec_finder *find);

#endif
