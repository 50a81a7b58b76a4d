// The gradient of q, by the dtype of the tiles and their width.
#include "gpu/kernels/attention_backward.h"

DEVICE void run(const ad_backward_launch *launch, anydim_dtype dtype, int width) {
  find_gradients(launch, backward_shape(FAMILY, dtype, width, false), false);
}

KERNEL(grad_q_f16_64, ad_backward_launch, THREADS, 2) { run(&args, ANYDIM_F16, 64); }
KERNEL(grad_q_f16_128, ad_backward_launch, THREADS, 2) { run(&args, ANYDIM_F16, 128); }
KERNEL(grad_q_f16_256, ad_backward_launch, THREADS_AT_256, 2) { run(&args, ANYDIM_F16, 256); }
KERNEL(grad_q_bf16_64, ad_backward_launch, THREADS, 2) { run(&args, ANYDIM_BF16, 64); }
KERNEL(grad_q_bf16_128, ad_backward_launch, THREADS, 2) { run(&args, ANYDIM_BF16, 128); }
KERNEL(grad_q_bf16_256, ad_backward_launch, THREADS_AT_256, 2) { run(&args, ANYDIM_BF16, 256); }
KERNEL(grad_q_f32_64, ad_backward_launch, THREADS, 2) { run(&args, ANYDIM_F32, 64); }
KERNEL(grad_q_f32_128, ad_backward_launch, NARROW_THREADS, 2) { run(&args, ANYDIM_F32, 128); }
