// Stands between a problem's tensors, which lie in shared memory at their true sizes, and their stand-ins, which a
// variant is given. Copying to a GPU, padding and the stacking of groups happen here, so that no variant and no check
// has to know of them.
#ifndef LAB_WORKLOADS_STAGING_H
#define LAB_WORKLOADS_STAGING_H

#include "workloads/program.h"

// Adds the copies in, the variant's calls and the copies out. Only those of padding per call are timed.
void staging_build(program *calls, const problem *task, const variant *chosen);

#endif
