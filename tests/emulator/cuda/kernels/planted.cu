// The kernel that planted.h describes.
#include "cuda/kernels/planted.h"

#include "gpu/tile/ptx.h"

DEVICE char *shared_row(const planted_args *args, int step, int row) {
  const int row_bytes = args->bug == UNPADDED_ROWS ? 2 * PLANTED_STEP : PLANTED_ROW_BYTES;
  return shared_memory() + step % 2 * PLANTED_STAGE_BYTES + row * row_bytes;
}

DEVICE void start_copies(const planted_args *args, int step) {
  enum { ROWS = PLANTED_ROWS + PLANTED_COLUMNS };
  const int skew = args->bug == LOAD_PAST_THE_END       ? 8
                   : args->bug == LOAD_BEFORE_THE_START ? -8
                   : args->bug == MISALIGNED_LOAD       ? 1
                                                        : 0;
  for (int i = thread_index(); i < 4 * ROWS; i += PLANTED_THREADS) {
    // Eight neighbouring lanes take rows that are four apart, which lie in different banks.
    const int slot = i / 4, tidy_row = slot / 8 * 8 + slot % 2 * 4 + slot % 8 / 2;
    const int row = args->bug == SCATTERED_LOADS ? i % ROWS : args->bug == UNPADDED_ROWS ? slot : tidy_row;
    const int chunk = args->bug == SCATTERED_LOADS ? i / ROWS : i % 4;
    const uint16_t *from = row < PLANTED_ROWS ? args->a + (block_index() * PLANTED_ROWS + row) * args->k
                                              : args->b + (row - PLANTED_ROWS) * args->k;
    char *to = shared_row(args, step, row + (args->bug == SHARED_OVERRUN)) + 16 * chunk;
    async_copy_128(to, from + step * PLANTED_STEP + 8 * chunk + skew, 16);
  }
  if (args->bug != MISSING_COMMIT) async_commit();
}

KERNEL(planted_product, planted_args, PLANTED_THREADS, 1) {
  const int warp = thread_index() / 32, lane = thread_index() % 32, steps = args.k / PLANTED_STEP;
  float sums[2][4] = {{0}};
  start_copies(&args, 0);
  for (int step = 0; step < steps; step++) {
    if (args.bug != MISSING_BARRIER_BEFORE_COPY) block_barrier();
    if (step + 1 < steps) {
      start_copies(&args, step + 1);
    } else {
      async_commit();
    }
    if (args.bug != MISSING_COPY_WAIT) async_wait(1);
    if (args.bug != MISSING_BARRIER_AFTER_COPY) block_barrier();
    for (int half = 0; half < 2; half++) {
      uint32_t a[4], b[4];
      load_matrices(a, shared_row(&args, step, 16 * warp + lane % 16) + 32 * half + lane / 16 * 16);
      load_matrices(b,
                    shared_row(&args, step, PLANTED_ROWS + lane / 16 * 8 + lane % 8) + 32 * half + lane / 8 % 2 * 16);
      mma_f16(sums[0], a, b);
      mma_f16(sums[1], a, b + 2);
    }
  }

  if (args.bug == DIVERGENT_BARRIER && warp == 0) block_barrier();
  if (args.bug == HARMLESS_LOOKING_RACE) shared_store_32(shared_row(&args, 0, 0) + 2 * PLANTED_STEP, 0);
  for (int lower = 0; lower < 2; lower++) {
    float sum = sums[0][2 * lower] + sums[0][2 * lower + 1] + sums[1][2 * lower] + sums[1][2 * lower + 1];
    sum += warp_shuffle_xor(sum, 1);
    if (args.bug != DIVERGENT_SHUFFLE || lane % 2 == 0) sum += warp_shuffle_xor(sum, 2);
    const int row = block_index() * PLANTED_ROWS + 16 * warp + 8 * lower + lane / 4;
    if (lane % 4 == 0) global_store_32(args.row_sums + row, bits_of_float(sum));
  }
}
