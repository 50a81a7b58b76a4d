// The gradient of the sinks. A sink has no value, so its dP is 0, and
//
//   grad_sinks[head] = -sum over the head's queries of exp(sink - lse) * grad_out·out
//
// Each block takes one head, and reads lse and grad_out·out from its query tables. The tables' padding adds 0.
#include "gpu/kernels/attention_table.h"

KERNEL(grad_sinks, ad_backward_launch, AD_SINK_THREADS, 2) {
  const ad_gpu_attention *p = &args.problem;
  const int head = block_index();
  const float sink = sink_of(p, head), logit_scale = p->logit_scale;
  float sum = 0;
  NO_UNROLL for (int batch = 0; batch < batches_of_queries(p); batch++) {
    const query_table table = sequence_table(&args, batch, head, 0);
    for (int entry = thread_index(); entry < table.queries; entry += AD_SINK_THREADS) {
      const bits64 softmax = global_load_64(field_address(table, FIELD_SOFTMAX, entry));
      const float minus_delta = global_load_float(field_address(table, FIELD_SLOPE_DELTA, entry) + SECOND_WORD);
      const float lead = fmaf(-float_of_bits(softmax.words[0]), logit_scale, sink);
      // Rounding in lse can leave the sink above it, and no weight is above 1. Unlike fminf, this keeps a NaN.
      const float exponent = fmaf(lead, LOG2_E, -float_of_bits(softmax.words[1]));
      sum = fmaf(fast_exp2(exponent > 0 ? 0 : exponent), minus_delta, sum);
    }
  }

  float *sums = (float *)shared_memory();
  shared_store_float(sums + thread_index(), sum);
  block_barrier();
  if (warp_index() > 0) return;
  for (int other = WARP_LANES; other < AD_SINK_THREADS; other += WARP_LANES)
    sum += shared_load_float(sums + other + lane_index());
  sum = warp_sum(sum);
  if (lane_index() == 0) global_store_element(args.grad_sinks.dtype, row_address(&args.grad_sinks, head, 0, 0), sum);
}
