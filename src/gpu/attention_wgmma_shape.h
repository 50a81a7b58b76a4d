// The shapes of prefill's blocks on sm_90a, and the shared memory that they take. See kernels/sm_90a/attention_wgmma.h.
#ifndef AD_GPU_ATTENTION_WGMMA_SHAPE_H
#define AD_GPU_ATTENTION_WGMMA_SHAPE_H

#include "gpu/attention_shapes.h"
#include "gpu/sm_90a.h"

/// Up to a width of 128, a tile has 128 keys: a lane holds 64 scores and the previous tile's 32 registers of weights,
/// beside its output accumulators. Wider outputs leave room for only 64 keys.
PORTABLE ad_attention_shape wgmma_prefill_shape(anydim_dtype dtype, int width) {
  const ad_attention_shape shape = {dtype, width, width, AD_CONSUMER_WARPS, 16, width <= 128 ? 128 : 64};
  return shape;
}

PORTABLE int wgmma_row_bytes(ad_attention_shape shape) { return 2 * (int)round_up(shape.width, AD_PANEL_COLUMNS); }

/// The room for a consumer's rows of Q, which its stores later reuse as scratch.
PORTABLE int wgmma_query_bytes(ad_attention_shape shape) {
  return (int)max_i64(AD_WARPGROUP_ROWS * wgmma_row_bytes(shape), AD_SCRATCH_BYTES / AD_CONSUMERS);
}

/// The number and the size of the stages of the two pipelines.
typedef struct {
  int jobs, job_bytes, kv_tiles, kv_tile_bytes;
} ad_wgmma_stages;

/// Two tiles each of K and V, or four each at a width of 64. Two jobs, wherever that still fits in 227 KB.
PORTABLE ad_wgmma_stages wgmma_stages(ad_attention_shape shape) {
  const int description_bytes = (int)round_up(table_bytes(own_rows(shape)) + 16 + AD_BLOCK_INFO_BYTES, 1024);
  const ad_wgmma_stages stages = {shape.width <= 192 ? 2 : 1,
                                  AD_CONSUMERS * wgmma_query_bytes(shape) + description_bytes,
                                  shape.width <= 64 ? 8 : 4, shape.inner_rows * wgmma_row_bytes(shape)};
  return stages;
}

PORTABLE int wgmma_prefill_shared_bytes(ad_attention_shape shape) {
  const ad_wgmma_stages stages = wgmma_stages(shape);
  return stages.jobs * (stages.job_bytes + AD_STAGE_BARRIER_BYTES) +
         stages.kv_tiles * (stages.kv_tile_bytes + AD_STAGE_BARRIER_BYTES);
}

#endif
