// Forward attention for few queries, by the dtype of its tiles and their width.
#include "gpu/kernels/attention_forward.h"

KERNEL(decode_f16_64, ad_forward_launch, WARP_LANES, 8) { attend(&args, decode_shape(ANYDIM_F16, 64)); }
KERNEL(decode_f16_128, ad_forward_launch, WARP_LANES, 8) { attend(&args, decode_shape(ANYDIM_F16, 128)); }
KERNEL(decode_f16_256, ad_forward_launch, WARP_LANES, 8) { attend(&args, decode_shape(ANYDIM_F16, 256)); }
KERNEL(decode_bf16_64, ad_forward_launch, WARP_LANES, 8) { attend(&args, decode_shape(ANYDIM_BF16, 64)); }
KERNEL(decode_bf16_128, ad_forward_launch, WARP_LANES, 8) { attend(&args, decode_shape(ANYDIM_BF16, 128)); }
KERNEL(decode_bf16_256, ad_forward_launch, WARP_LANES, 8) { attend(&args, decode_shape(ANYDIM_BF16, 256)); }
KERNEL(decode_f32_64, ad_forward_launch, WARP_LANES, 8) { attend(&args, decode_shape(ANYDIM_F32, 64)); }
KERNEL(decode_f32_128, ad_forward_launch, WARP_LANES, 8) { attend(&args, decode_shape(ANYDIM_F32, 128)); }
