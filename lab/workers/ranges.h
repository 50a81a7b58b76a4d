// NVTX ranges, which name each turn in Nsight's timelines and filters. They cost nothing unless a profiler is attached,
// and do nothing in a build without CUDA.
#ifndef LAB_WORKERS_RANGES_H
#define LAB_WORKERS_RANGES_H

void range_begin(const char *title);
void range_end(void);

#endif
