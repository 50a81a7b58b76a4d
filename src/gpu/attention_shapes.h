// The shapes of attention's blocks, and the shared memory that each takes.
//
// In f16 and bf16, the functions below give a block these own rows x inner rows:
//
//                      prefill                           backward
//   width    NVIDIA      CDNA       RDNA       NVIDIA     CDNA       RDNA
//   64       128 x 128   128 x 64   128 x 32   128 x 32   128 x 32   64 x 32
//   128      128 x 64    128 x 32   64 x 32    64 x 64    64 x 32    64 x 16
//   256      64 x 32     64 x 16    64 x 16    64 x 16    32 x 16    32 x 16
#ifndef AD_GPU_ATTENTION_SHAPES_H
#define AD_GPU_ATTENTION_SHAPES_H

#include <stdbool.h>

#include "base/dtype.h"
#include "base/sizes.h"
#include "gpu/family.h"

/// A block keeps its own rows in shared memory, and its inner loop goes over tiles of `inner_rows` rows of the other
/// side. It owns queries and loops over keys, except in grad_kv, where it is the reverse.
typedef struct {
  anydim_dtype dtype; ///< Of the tiles. f32 is multiplied by FMA, and the others on tensor cores.
  int width;          ///< The tiles' columns. Only f32 takes a larger head dim, in pieces of this width.
  int slice;          ///< The columns of a result that one block computes.
  int warps, warp_rows, inner_rows;
} ad_attention_shape;

enum {
  AD_ATTENTION_WARPS = 4,
  AD_NARROW_WARPS = 2, ///< Where the rows of four would not fit in shared memory.
  /// The fields of a query table: see attention_table.h.
  AD_FORWARD_FIELDS = 5,
  AD_QUERY_FIELDS = 6,
  AD_QUERY_FIELD_BYTES = 8,
  AD_BLOCK_INFO_BYTES = 96,     ///< For a block_info: see attention_sequences.h.
  AD_MASK_TILE_BYTES = 16 * 80, ///< For each warp: see attention_mask.h.
};

PORTABLE int own_rows(ad_attention_shape shape) { return shape.warps * shape.warp_rows; }
PORTABLE int rows_bytes(ad_attention_shape shape, int rows) {
  return rows * shape.width * (int)dtype_bytes(shape.dtype);
}
PORTABLE int table_bytes(int queries) { return queries * AD_QUERY_FIELDS * AD_QUERY_FIELD_BYTES; }
PORTABLE int mask_tiles_bytes(ad_attention_shape shape) { return shape.warps * AD_MASK_TILE_BYTES; }

/// The FMA kernels pass the softmax's weights through shared memory on their way to the second product.
PORTABLE int weights_bytes(ad_attention_shape shape) {
  return shape.dtype == ANYDIM_F32 ? own_rows(shape) * shape.inner_rows * (int)sizeof(float) : 0;
}

/// Where they fit, a warp has 32 rows, so that each K or V fragment from shared memory feeds four mma instructions:
/// with two, the loads would starve the tensor cores. On NVIDIA a lane's accumulators and scores then take up to 192 of
/// its 255 registers, and a block at most 81 KB, so two fit on an A100's multiprocessor. AMD's 64 KB leave 8 KB for a
/// tile of K, and as much for V.
PORTABLE ad_attention_shape prefill_shape(ad_gpu_family family, anydim_dtype dtype, int width) {
  const bool is_fma = dtype == ANYDIM_F32;
  const int row_bytes = width * (int)dtype_bytes(dtype);
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a float dtype has a size.
  ad_attention_shape shape = {dtype, width, width, AD_ATTENTION_WARPS, 16, 8192 / row_bytes};
  if (family == AD_NVIDIA) shape.inner_rows = is_fma ? 32 : 2 * shape.inner_rows;
  if (family == AD_RDNA && shape.inner_rows > 32) shape.inner_rows = 32; // Its operands take twice the registers.
  if (row_bytes <= (family == AD_NVIDIA || (family == AD_CDNA && !is_fma) ? 256 : 128)) shape.warp_rows = 32;
  return shape;
}

/// Decoding is limited by memory bandwidth. So a block is one warp with 8 KB of the cache in flight, and many share a
/// multiprocessor.
PORTABLE ad_attention_shape decode_shape(anydim_dtype dtype, int width) {
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a float dtype has a size.
  const ad_attention_shape shape = {dtype, width, width, 1, 16, 8192 / (width * (int)dtype_bytes(dtype))};
  return shape;
}

PORTABLE bool is_for_decoding(ad_attention_shape shape) { return shape.warps == 1; }

/// Q, K and V, the weights, the query table, the mask tiles and the block_info.
PORTABLE int forward_shared_bytes(ad_attention_shape shape) {
  return rows_bytes(shape, own_rows(shape) + 2 * shape.inner_rows) + weights_bytes(shape) +
         table_bytes(own_rows(shape)) + mask_tiles_bytes(shape) + AD_BLOCK_INFO_BYTES;
}

/// A block that owns keys accumulates both grad_k and grad_v, and has registers for 128 columns of each. On NVIDIA, the
/// inner tile is as large as the remaining registers allow, with two blocks on an A100's multiprocessor.
PORTABLE ad_attention_shape backward_shape(ad_gpu_family family, anydim_dtype dtype, int width, bool owns_keys) {
  const int row_bytes = width * (int)dtype_bytes(dtype);
  const bool is_narrow = row_bytes > 256 && (dtype == ANYDIM_F32 || family != AD_NVIDIA);
  ad_attention_shape shape = {dtype,
                              width,
                              owns_keys && width > 128 ? 128 : width,
                              is_narrow ? AD_NARROW_WARPS : AD_ATTENTION_WARPS,
                              row_bytes <= 128 && family != AD_RDNA ? 32 : 16,
                              row_bytes <= (family == AD_RDNA ? 128 : 256) ? 32 : 16};
  if (family != AD_NVIDIA && dtype == ANYDIM_F32) shape.inner_rows = 16; // Its weights take shared memory too.
  if (family == AD_NVIDIA && dtype != ANYDIM_F32 && width == 128) shape.inner_rows = 64;
  return shape;
}

/// Two tiles of its own rows and two of inner rows, the weights, the table of whichever side is the queries, the mask
/// tiles and the block_info.
PORTABLE int backward_shared_bytes(ad_attention_shape shape, bool owns_keys) {
  return rows_bytes(shape, 2 * (own_rows(shape) + shape.inner_rows)) + weights_bytes(shape) +
         table_bytes(owns_keys ? shape.inner_rows : own_rows(shape)) + mask_tiles_bytes(shape) + AD_BLOCK_INFO_BYTES;
}

/// For grad_mask and renormalize, which stage both sides a piece of the head dim at a time, and so take any dim.
PORTABLE ad_attention_shape piecewise_shape(anydim_dtype dtype) {
  const ad_attention_shape shape = {dtype, 128, 128, AD_ATTENTION_WARPS, 16, 32};
  return shape;
}

PORTABLE int piecewise_shared_bytes(ad_attention_shape shape) {
  return rows_bytes(shape, own_rows(shape) + shape.inner_rows) + table_bytes(own_rows(shape)) + mask_tiles_bytes(shape);
}

#endif
