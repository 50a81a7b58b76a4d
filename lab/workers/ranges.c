// The toolkit's NVTX is all in its header, and finds a profiler through NVTX_INJECTION64_PATH.
#include "workers/ranges.h"

#ifdef LAB_HAS_NVTX
#include <nvtx3/nvToolsExt.h>

void range_begin(const char *title) { nvtxRangePushA(title); }
void range_end(void) { nvtxRangePop(); }
#else
void range_begin(const char *title) { (void)title; }
void range_end(void) {}
#endif
