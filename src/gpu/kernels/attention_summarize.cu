// Summarizes a mask, so that the kernels can skip the tiles that it empties and ignore it where it changes nothing.
//
// A thread reads one cell, row by row, and stops once both bits are set, which for a dense bias is after the first row.
// Blocks are numbered as [batch, head, cell of queries, run of cells of keys].
#include "gpu/kernels/attention_tensors.h"

enum { BOTH_BITS = AD_MASK_KEEPS | AD_MASK_ALTERS };

DEVICE unsigned bits_of_element(anydim_dtype dtype, float x) {
  if (dtype == ANYDIM_BOOL) return x != 0 ? AD_MASK_KEEPS : AD_MASK_ALTERS;
  return (x != -INFINITY ? AD_MASK_KEEPS : 0) | (x != 0 ? AD_MASK_ALTERS : 0);
}

DEVICE unsigned bits_of_word(anydim_dtype dtype, uint32_t word) {
  if (dtype == ANYDIM_BOOL) {
    const bool has_zero_byte = (word - 0x01010101u) & ~word & 0x80808080u;
    return (word != 0 ? AD_MASK_KEEPS : 0) | (has_zero_byte ? AD_MASK_ALTERS : 0);
  }
  if (dtype == ANYDIM_F32) return bits_of_element(dtype, float_of_bits(word));
  return bits_of_element(dtype, widen_half(dtype, (uint16_t)word)) |
         bits_of_element(dtype, widen_half(dtype, (uint16_t)(word >> 16)));
}

/// `dtype` is a constant.
DEVICE unsigned bits_of_cell(anydim_dtype dtype, const ad_gpu_view *mask, const char *row, int queries, int keys) {
  const int64_t stride_bytes = mask->stride_bytes[3];
  unsigned bits = 0;
  NO_UNROLL for (int query = 0; query < queries && bits != BOTH_BITS; query++, row += mask->stride_bytes[2]) {
    if (keys == AD_CELL_KEYS && stride_bytes == dtype_bytes(dtype) && (uintptr_t)row % CHUNK_BYTES == 0) {
      UNROLL for (int byte = 0; byte < AD_CELL_KEYS * dtype_bytes(dtype); byte += CHUNK_BYTES) {
        const bits128 chunk = global_load_128(row + byte);
        UNROLL for (int i = 0; i < 4; i++) bits |= bits_of_word(dtype, chunk.words[i]);
      }
    } else {
      UNROLL for (int key = 0; key < AD_CELL_KEYS; key++) {
        bits |= bits_of_element(dtype, global_load_element(dtype, row + (key < keys ? key : 0) * stride_bytes));
      }
    }
  }
  return bits;
}

KERNEL(summarize_mask, ad_summary_launch, AD_SUMMARY_THREADS, 8) {
  const ad_gpu_view *mask = &args.mask;
  unsigned index = (unsigned)block_index();
  const int cell =
      take_axis(&index, tiles_over(args.sizes[3], AD_SUMMARY_THREADS)) * AD_SUMMARY_THREADS + thread_index();
  if (cell >= args.sizes[3]) return;
  char *to = args.summary + index * wide(args.sizes[3]) + cell;
  const int first_query = take_axis(&index, args.sizes[2]) * AD_CELL_QUERIES, head = take_axis(&index, args.sizes[1]);

  const int first_key = cell * AD_CELL_KEYS, keys = count_before(args.keys, first_key, AD_CELL_KEYS);
  const int rows = mask->stride_bytes[2] == 0 ? 1 : count_before(args.queries, first_query, AD_CELL_QUERIES);
  const int queries = keys > 0 ? rows : 0;
  const char *row = row_address(mask, (int)index, head, first_query) + wide(first_key) * mask->stride_bytes[3];
  const unsigned bits = mask->dtype == ANYDIM_BOOL   ? bits_of_cell(ANYDIM_BOOL, mask, row, queries, keys)
                        : mask->dtype == ANYDIM_F16  ? bits_of_cell(ANYDIM_F16, mask, row, queries, keys)
                        : mask->dtype == ANYDIM_BF16 ? bits_of_cell(ANYDIM_BF16, mask, row, queries, keys)
                                                     : bits_of_cell(ANYDIM_F32, mask, row, queries, keys);
  global_store_8(to, (uint8_t)bits);
}
