// The families of GPU, each with matrix instructions, registers and shared memory of its own.
#ifndef AD_GPU_FAMILY_H
#define AD_GPU_FAMILY_H

typedef enum {
  AD_NVIDIA, ///< From sm_80 on.
  AD_CDNA,   ///< AMD Instinct, from gfx90a on.
  AD_RDNA,   ///< AMD Radeon, of gfx11.
} ad_gpu_family;

#endif
