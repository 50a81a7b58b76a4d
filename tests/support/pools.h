// Thread pools that a caller might lend the library.
#ifndef TESTS_SUPPORT_POOLS_H
#define TESTS_SUPPORT_POOLS_H

#include <anydim/context.h>

/// The least helpful pool that the contract allows: one call at a time, the last first.
anydim_parallel_for run_backwards;

/// Starts a thread for each call, and waits for them all.
anydim_parallel_for run_on_new_threads;

#endif
