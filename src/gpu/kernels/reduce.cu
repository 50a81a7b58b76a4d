// Softmax and sum.
#include "gpu/kernels/crews.h"

// All -inf would give -inf - -inf, which is NaN. Shifting by 0 keeps such weights at 0.
DEVICE float weight_of(float x, float largest) {
  return fast_exp2((x - (largest == -INFINITY ? 0.0f : largest)) * 1.44269504f);
}

DEVICE void load_logits(const holding *held, const ad_gpu_operand *operand, char *row, float x[ROW_THREAD_ELEMENTS]) {
  load_held(held, operand, row, x);
  FOR_HELD(i) x[i] = is_held(held, i) ? x[i] : -INFINITY;
}

// An online softmax: each thread sums its weights relative to its own running max, so max and sum take one pass.
KERNEL(softmax, ad_gpu_reduction_args, ROW_THREADS, 3) {
  const crew_member self = join_crew(&args.crews, block_index());
  char *row = own_row(self, &args.x);
  float x[ROW_THREAD_ELEMENTS] = {0}, own_largest = -INFINITY, sum = 0;
  NO_UNROLL for (int64_t load = 0; load < args.crews.loads; load++) {
    const holding held = hold(self, load);
    const float earlier = own_largest;
    load_logits(&held, &args.x, row, x);
    FOR_HELD(i) own_largest = fmaxf(own_largest, x[i]);
    FOR_HELD(i) x[i] = weight_of(x[i], own_largest);
    sum = fmaf(sum, weight_of(earlier, own_largest), sum_held(x));
  }
  float largest = own_largest;
  combine_over_crew(self, BY_MAX, &largest, 1);
  sum *= weight_of(own_largest, largest);
  combine_over_crew(self, BY_SUM, &sum, 1);
  const float scale = (sum == 0 ? 0.0f : 1.0f / sum) * weight_of(own_largest, largest);

  // Backwards, since the last load is still in the registers, and the ones before it are the likeliest to be cached.
  NO_UNROLL for (int64_t load = args.crews.loads - 1; load >= 0; load--) {
    const holding held = hold(self, load);
    if (load < args.crews.loads - 1) {
      load_logits(&held, &args.x, row, x);
      FOR_HELD(i) x[i] = weight_of(x[i], own_largest);
    }
    FOR_HELD(i) x[i] *= scale;
    store_held(&held, &args.out, own_row(self, &args.out), x);
  }
}

KERNEL(sum, ad_gpu_reduction_args, ROW_THREADS, 4) {
  const unsigned row_blocks = (unsigned)grid_blocks() / (unsigned)args.pieces;
  const int64_t piece = (unsigned)block_index() / row_blocks;
  const crew_member self = join_crew(&args.crews, (unsigned)block_index() % row_blocks);
  float total = 0;
  NO_UNROLL for (int64_t load = 0; load < args.crews.loads; load++) {
    const holding held = hold(self, piece * args.crews.loads + load);
    float x[ROW_THREAD_ELEMENTS];
    load_held(&held, &args.x, own_row(self, &args.x), x);
    total += sum_held(x);
  }
  combine_over_crew(self, BY_SUM, &total, 1);
  if (self.member == 0 && self.row < args.crews.shape.rows)
    global_store_element(args.out.dtype, own_row(self, &args.out) + piece * args.out.column_bytes, total);
}
