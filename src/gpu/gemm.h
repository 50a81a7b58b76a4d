// Matrix products on a GPU.
#ifndef AD_GPU_GEMM_H
#define AD_GPU_GEMM_H

#include "backend.h"

extern const ad_kernel ad_gpu_gemm[], ad_gpu_gemm_pack[];

#endif
