// What the host code and the kernels for sm_90a agree on. The kernels are warp-specialized: a block's first two
// warpgroups are consumers, which multiply, and the third is the producer, which copies for them. They are also
// persistent: a block has a multiprocessor to itself, and works through several tiles.
#ifndef AD_GPU_SM_90A_H
#define AD_GPU_SM_90A_H

enum {
  AD_WARPGROUP_THREADS = 128,
  AD_WARPGROUP_ROWS = 64,
  AD_CONSUMERS = 2,
  AD_CONSUMER_WARPS = 4 * AD_CONSUMERS,
  AD_WGMMA_THREADS = (AD_CONSUMERS + 1) * AD_WARPGROUP_THREADS,
  /// What each thread starts with: 65536 / 384, down to a multiple of 8. The producer gives some to the consumers.
  AD_WGMMA_REGISTERS = 168,
  AD_PANEL_COLUMNS = 64,               ///< The 16-bit elements in a row of wgmma's 128-byte swizzle.
  AD_STAGE_BARRIER_BYTES = 16,         ///< Two mbarriers.
  AD_WARP_SCRATCH_BYTES = 8 * 128 * 4, ///< A warp's room for staging its stores: 8 rows of 128 floats.
  AD_SCRATCH_BYTES = AD_CONSUMER_WARPS * AD_WARP_SCRATCH_BYTES,
};

#endif
