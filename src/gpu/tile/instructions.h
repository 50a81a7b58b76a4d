// Selects the instructions of the GPU family that device code is compiled for, and names it FAMILY. The build defines
// AD_FOR_CDNA, AD_FOR_RDNA, or neither for NVIDIA. The functions that every family has are documented in ptx.h.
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

/// Whether the card has cp.async. Without it, async_copy_128 passes through registers and waits for its load.
enum { HAS_ASYNC_COPIES = FAMILY == AD_NVIDIA };

DEVICE int lane_index(void) { return (int)((unsigned)thread_index() % WARP_LANES); }

#endif
