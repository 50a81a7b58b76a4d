// The kernels that warpgroups.h describes.
#include "cuda/kernels/warpgroups.h"

#include "gpu/tile/pipeline.h"

enum { ACROSS = PRODUCT_COLUMNS / FRAGMENT, DEEP = PRODUCT_STEP / FRAGMENT };

DEVICE panel_tile tile_in(const pipeline *k_tiles, int stage) {
  return panels_at(stage_memory(k_tiles, stage), ANYDIM_F16, PRODUCT_STEP);
}

DEVICE void produce(const product_args *args, pipeline *k_tiles) {
  const global_matrix b = matrix_at(args->b, ANYDIM_F16, args->k, PRODUCT_COLUMNS, PRODUCT_COLUMNS, 1);
  for (int k = 0; k < args->k; k += PRODUCT_STEP) {
    const int stage = producer_acquire(k_tiles);
    shared_tile panel = panel_from(tile_in(k_tiles, stage), 0);
    panel.is_for_wgmma = args->bug != SOFTWARE_SWIZZLE;
    stage_padded(panel, PRODUCT_STEP, &b, k, 0, warpgroup_team());
    if (args->bug == COPIES_NOT_EXPECTED) {
      mbarrier_arrive(full_barrier(k_tiles, stage));
    } else {
      producer_commit(k_tiles, stage);
    }
  }
  producer_tail();
}

DEVICE void load_rows(operand_a a[DEEP], const product_args *args, int k) {
  for (int i = 0; i < DEEP * 4; i++) {
    const int row = warp_index() * FRAGMENT + lane_row(i % 2), column = k + i / 2 * 8 + lane_column(0);
    a[i / 4].quarters[i % 4] = global_load_32((uint16_t *)args->a + row * args->k + column);
  }
}

DEVICE void multiply_k_tile(const product_args *args, pipeline *k_tiles, accumulator sums[ACROSS], operand_a a[DEEP]) {
  const wgmma_bug bug = args->bug;
  if (bug == PROXY_FENCE_BEFORE_THE_DATA) async_proxy_fence();
  mbarrier_wait(full_barrier(k_tiles, k_tiles->next), k_tiles->phase);
  if (bug != MISSING_PROXY_FENCE && bug != PROXY_FENCE_BEFORE_THE_DATA) async_proxy_fence();
  const int stage = advance_pipeline(k_tiles);

  pin_operands(a, DEEP);
  if (bug != MISSING_PIN) pin_sums(sums, ACROSS);
  if (bug != MISSING_WGMMA_FENCE) wgmma_fence();
  if (bug == SUMS_CHANGED_AFTER_THE_FENCE) sums[1].at[1][2] += 1;
  if (bug == OPERAND_CHANGED_AFTER_THE_FENCE) a[3].quarters[1] ^= 1;
  if (bug != WARP_SKIPS_A_PRODUCT || warp_index() != 5)
    start_product_from_registers(sums, ACROSS, a, tile_in(k_tiles, stage));
  if (bug != MISSING_WGMMA_COMMIT) commit_products();

  if (bug == SUMS_CHANGED_BEFORE_THE_WAIT) sums[2].at[0][1] = 0;
  if (bug == OPERAND_CHANGED_BEFORE_THE_WAIT) a[0].quarters[2] ^= 1;
  if (bug == STAGE_RELEASED_EARLY) consumer_release(k_tiles, stage);
  if (bug != MISSING_WGMMA_WAIT) await_products(0, sums, ACROSS);
  if (bug != STAGE_RELEASED_EARLY && bug != STAGE_NEVER_RELEASED) consumer_release(k_tiles, stage);
}

DEVICE void consume(const product_args *args, pipeline *k_tiles) {
  accumulator sums[ACROSS];
  operand_a a[DEEP];
  clear_accumulators(sums, ACROSS);
  for (int k = 0; k < args->k; k += PRODUCT_STEP) {
    load_rows(a, args, k);
    multiply_k_tile(args, k_tiles, sums, a);
  }
  if (args->bug == UNANSWERED_NAMED_BARRIER && warp_index() < 4) named_barrier_wait(1, 2 * AD_WARPGROUP_THREADS);
  for (int n = 0; n < ACROSS; n++) {
    FOR_LANE_ROWS (i) {
      float *row = args->d + (warp_index() * FRAGMENT + lane_row(i)) * PRODUCT_COLUMNS;
      FOR_LANE_COLUMNS (j) global_store_float(row + n * FRAGMENT + lane_column(j), sums[n].at[i][j]);
    }
  }
}

KERNEL(warpgroups_product, product_args, AD_WGMMA_THREADS, 1) {
  char *memory = aligned_shared_memory();
  pipeline k_tiles =
      pipeline_at(memory, memory + PRODUCT_STAGES * PRODUCT_STAGE_BYTES, PRODUCT_STAGES, PRODUCT_STAGE_BYTES);
  set_up_pipeline(&k_tiles);
  block_barrier();
  if (warp_index() >= AD_CONSUMER_WARPS) {
    shrink_registers(40);
    produce(&args, &k_tiles);
  } else {
    grow_registers(args.bug == TOO_MANY_REGISTERS ? 240 : 232);
    consume(&args, &k_tiles);
  }
}

KERNEL(warpgroups_instruction, instruction_args, AD_WARPGROUP_THREADS, 1) {
  enum { REGISTERS = INSTRUCTION_COLUMNS / 2 };
  for (int at = thread_index() * CHUNK_BYTES; at < INSTRUCTION_SHARED_BYTES; at += AD_WARPGROUP_THREADS * CHUNK_BYTES)
    shared_store_128(aligned_shared_memory() + at, global_load_128(args.shared + at));
  async_proxy_fence(); // By the writers, where the real kernels leave it to the readers.
  block_barrier();

  wgmma_thread *own = args.threads + thread_index();
  bits128 a = global_load_128(own->a);
  float d[REGISTERS], *registers[REGISTERS];
  for (int i = 0; i < REGISTERS; i++) *(registers[i] = &d[i]) = global_load_float(own->d + i);
  pin_words(a.words, 4);
  pin_floats(d, REGISTERS);
  wgmma_fence();
  if (args.a_is_in_registers) {
    wgmma_from_registers(args.is_bf16, INSTRUCTION_COLUMNS, registers, a.words, args.b, true);
  } else {
    wgmma_from_shared(args.is_bf16, INSTRUCTION_COLUMNS, registers, args.a, args.transposes_a, args.b,
                      args.transposes_b, true);
  }
  wgmma_commit();
  wgmma_wait(0);
  for (int i = 0; i < REGISTERS; i++) global_store_float(own->d + i, d[i]);
}
