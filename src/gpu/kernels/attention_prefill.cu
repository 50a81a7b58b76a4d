// Forward attention for many queries, by the dtype of its tiles and their width.
#include "gpu/kernels/attention_forward.h"

enum { THREADS = AD_ATTENTION_WARPS * WARP_LANES };

KERNEL(prefill_f16_64, ad_forward_launch, THREADS, 2) { attend(&args, prefill_shape(FAMILY, ANYDIM_F16, 64)); }
KERNEL(prefill_f16_128, ad_forward_launch, THREADS, 2) { attend(&args, prefill_shape(FAMILY, ANYDIM_F16, 128)); }
KERNEL(prefill_f16_256, ad_forward_launch, THREADS, 2) { attend(&args, prefill_shape(FAMILY, ANYDIM_F16, 256)); }
KERNEL(prefill_bf16_64, ad_forward_launch, THREADS, 2) { attend(&args, prefill_shape(FAMILY, ANYDIM_BF16, 64)); }
KERNEL(prefill_bf16_128, ad_forward_launch, THREADS, 2) { attend(&args, prefill_shape(FAMILY, ANYDIM_BF16, 128)); }
KERNEL(prefill_bf16_256, ad_forward_launch, THREADS, 2) { attend(&args, prefill_shape(FAMILY, ANYDIM_BF16, 256)); }
KERNEL(prefill_f32_64, ad_forward_launch, THREADS, 2) { attend(&args, prefill_shape(FAMILY, ANYDIM_F32, 64)); }
KERNEL(prefill_f32_128, ad_forward_launch, THREADS, 2) { attend(&args, prefill_shape(FAMILY, ANYDIM_F32, 128)); }
