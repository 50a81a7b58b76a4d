// How much memory is left.
#ifndef LAB_MEASURE_HEADROOM_H
#define LAB_MEASURE_HEADROOM_H

#include "measure/shared_memory.h"

// The bytes that could be allocated now without swapping or being killed: the least that the system, the control groups
// and ANYDIM_MEMORY_MB allow. What `memory` holds counts as free.
double memory_headroom(const shared_memory *memory);

#endif
