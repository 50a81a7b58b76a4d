// The instructions of the family that device code is being compiled for, which is FAMILY. The build defines AD_FOR_CDNA
// or AD_FOR_RDNA, or for NVIDIA neither. ptx.h says what the functions that all families have do.
#ifndef AD_GPU_TILE_INSTRUCTIONS_H
#define AD_GPU_TILE_INSTRUCTIONS_H

#include "gpu/family.h"

#if defined(AD_FOR_CDNA)
#define FAMILY AD_CDNA
enum { WARP_LANES = 64 };
#include "gpu/tile/amd.h"
#elif defined(AD_FOR_RDNA)
#define FAMILY AD_RDNA
enum { WARP_LANES = 32 };
#include "gpu/tile/amd.h"
#else
#define FAMILY AD_NVIDIA
enum { WARP_LANES = 32 };
#define FLUSHES_SUBNORMALS false
#include "gpu/tile/ptx.h"
#endif

/// Otherwise a copy to shared memory passes through registers, and async_copy_128 waits for its load.
enum { HAS_ASYNC_COPIES = FAMILY == AD_NVIDIA };

DEVICE int lane_index(void) { return (int)((unsigned)thread_index() % WARP_LANES); }

#endif
