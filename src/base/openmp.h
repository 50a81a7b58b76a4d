// OpenMP's threads, and the two cases in which they are no help: after a fork, and while they wait for a core.
#ifndef AD_BASE_OPENMP_H
#define AD_BASE_OPENMP_H

#include <stdbool.h>

/// False in a build without OpenMP, and in the forked child of a process that had threads.
bool ad_has_openmp(void);

/// Whether the calling thread's recent parallel regions took longer than serial code would have. If so, it should run
/// serially for now.
bool ad_openmp_is_stalling(void);

/// What each thread of a parallel region runs. `team` may be fewer than were asked for. The caller is thread 0.
typedef void ad_team_work(void *data, int thread, int team);

void ad_openmp_run(int threads, ad_team_work *work, void *data);

#endif
