// Applies a mask to a warp's scores. It runs only for the tiles in which the mask's summary shows a change.
//
// Each warp stages the mask through a tile of shared memory: 16 queries by 64 bytes of keys, in 16-byte copies. Rows
// need not be aligned. The five aligned chunks that cover a row are copied, and its elements are read at their offset
// in those, the row's skew. A chunk is gathered byte by byte only if it reaches outside the query's keys, or if the
// mask's rows are not dense.
#ifndef AD_GPU_KERNELS_ATTENTION_MASK_H
#define AD_GPU_KERNELS_ATTENTION_MASK_H

#include "gpu/kernels/attention_warp_tile.h"

enum { MASK_ROW_BYTES = AD_MASK_TILE_BYTES / FRAGMENT, MASK_KEY_BYTES = MASK_ROW_BYTES - CHUNK_BYTES };

/// The size of an element is 1 << this.
DEVICE int size_shift_of(anydim_dtype dtype) { return dtype == ANYDIM_F32 ? 2 : dtype != ANYDIM_BOOL; }

DEVICE bool has_dense_rows(const ad_gpu_view *mask) { return mask->stride_bytes[3] == 1 << size_shift_of(mask->dtype); }

/// The offset of `key` within its aligned chunk of a mask row. `field` is the query's FIELD_MASK_ROW.
DEVICE int skew_of(const ad_gpu_view *mask, const char *field, int key) {
  const unsigned start = (unsigned)(uintptr_t)mask->data + shared_load_32(field);
  return (int)(start + ((unsigned)key << size_shift_of(mask->dtype))) & (has_dense_rows(mask) ? CHUNK_BYTES - 1 : 0);
}

/// Fills a chunk from a row's `key` on, with zeros outside `keys`.
DEVICE void gather_chunk(char *to, const ad_gpu_view *mask, const char *row, int key, short_range keys) {
  const int shift = size_shift_of(mask->dtype);
  NO_UNROLL for (int first = 0; first < CHUNK_BYTES; first += 4) {
    uint32_t word = 0;
    UNROLL for (int i = 0; i < 4; i++) {
      const int own = key + ((first + i) >> shift);
      if (own >= keys.first && own < keys.end)
        word |= (uint32_t)global_load_8(row + wide(own) * mask->stride_bytes[3] + (i & ((1 << shift) - 1))) << 8 * i;
    }
    shared_store_32(to + first, word);
  }
}

/// Stages the mask for 16 queries, from table entry `first_entry` on, and up to `wanted_keys` keys from `first_key` on.
DEVICE void stage_mask_tile(char *mask_tile, const ad_gpu_view *mask, const warp_tile *at, int first_entry,
                            int first_key, int wanted_keys) {
  const query_table table = at->table;
  const int lane = at->thread & (WARP_LANES - 1), shift = size_shift_of(mask->dtype),
            entry = first_entry + lane % FRAGMENT;
  const char *field = field_address(table, FIELD_MASK_ROW, entry);
  const char *row = mask->data + (int64_t)join_words(shared_load_64(field));
  const bits64 seen = shared_load_64(field_address(table, FIELD_KEYS, entry));
  const short_range keys = {(int)seen.words[0], (int)seen.words[1]};
  const int skew = skew_of(mask, field, first_key),
            end_byte = skew + (int)min_i64(wanted_keys << shift, MASK_KEY_BYTES);
  warp_barrier();
  NO_UNROLL for (int byte = lane / FRAGMENT * CHUNK_BYTES; byte < end_byte; byte += WARP_LANES) {
    char *to = mask_tile + lane % FRAGMENT * MASK_ROW_BYTES + byte;
    const int key = first_key + (byte >> shift) - (skew >> shift);
    if (has_dense_rows(mask) && key >= keys.first && key + (CHUNK_BYTES >> shift) <= keys.end) {
      async_copy_128(to, row + (wide(key) << shift), CHUNK_BYTES);
    } else {
      gather_chunk(to, mask, row, key, keys);
    }
  }
  async_commit();
  async_wait(0);
  warp_barrier();
}

/// What the mask adds to fragment `f`, whose keys start at `mask_tile`: -inf for a key that it removes. `dtype` is a
/// constant.
DEVICE accumulator read_mask_tile(const char *mask_tile, const ad_gpu_view *mask, anydim_dtype dtype,
                                  const warp_tile *at, int f) {
  accumulator added;
  FOR_LANE_ROWS (i) {
    FOR_LANE_COLUMNS (j) {
      const int row = (at->own & (FRAGMENT - 1)) + rows_on(at, 0, i), column = at->inner + columns_on(at, 0, j);
      const int query = at->owns_keys ? column : row, key = at->owns_keys ? row : column;
      const int skew = skew_of(mask, field_of(at, FIELD_MASK_ROW, f, i, j), at->first_key);
      const char *from = mask_tile + query * MASK_ROW_BYTES + skew + (key << size_shift_of(dtype));
      added.at[i][j] = dtype == ANYDIM_F32    ? shared_load_float(from)
                       : dtype != ANYDIM_BOOL ? widen_half(dtype, shared_load_16(from))
                       : shared_load_8(from)  ? 0
                                              : -INFINITY;
    }
  }
  return added;
}

/// Adds to the fragment whose bit is set in `choice`. Registers cannot be indexed, so each fragment has a branch.
DEVICE void add_to_fragment(ad_attention_shape shape, accumulator scores[], unsigned choice, const accumulator *added) {
  UNROLL for (int f = 0; f < score_fragments(shape); f++) {
    if (!(choice >> f & 1)) continue;
    FOR_LANE_ROWS (i) {
      FOR_LANE_COLUMNS (j) {
        const float x = added->at[i][j];
        scores[f].at[i][j] = x == -INFINITY ? x : scores[f].at[i][j] + x;
      }
    }
  }
}

/// Scores outside a query's band are left with arbitrary values, so the band must be applied afterwards. This also
/// waits for all of the thread's asynchronous copies.
DEVICE void apply_mask(const ad_gpu_view *mask, const warp_tile *at, accumulator scores[]) {
  const ad_attention_shape shape = at->shape;
  const int across = scores_across(shape), key_fragments = at->owns_keys ? fragments_down(shape) : across;
  const int warp = same_in_warp((int)((unsigned)at->thread / WARP_LANES));
  const int first_entry = at->owns_keys ? 0 : warp * shape.warp_rows;
  const int first_key = at->first_key + (at->owns_keys ? warp * shape.warp_rows : 0);
  char *mask_tile = at->mask_tiles + warp * AD_MASK_TILE_BYTES;
  NO_UNROLL for (int iteration = 0; iteration < score_fragments(shape); iteration++) {
    const int of_queries = iteration / key_fragments, of_keys = iteration % key_fragments;
    const int f = at->owns_keys ? of_keys * across + of_queries : iteration;
    const int key = of_keys * FRAGMENT, byte = (key << size_shift_of(mask->dtype)) % MASK_KEY_BYTES;
    if (byte == 0)
      stage_mask_tile(mask_tile, mask, at, first_entry + of_queries * FRAGMENT, first_key + key,
                      key_fragments * FRAGMENT - key);
    accumulator added;
    switch (mask->dtype) {
    case ANYDIM_BOOL: added = read_mask_tile(mask_tile + byte, mask, ANYDIM_BOOL, at, f); break;
    case ANYDIM_F16: added = read_mask_tile(mask_tile + byte, mask, ANYDIM_F16, at, f); break;
    case ANYDIM_BF16: added = read_mask_tile(mask_tile + byte, mask, ANYDIM_BF16, at, f); break;
    case ANYDIM_F32:
    case NOT_A_FLOAT_OR_BOOL:
    default: added = read_mask_tile(mask_tile + byte, mask, ANYDIM_F32, at, f); break;
    }
    add_to_fragment(shape, scores, 1u << f, &added);
  }
}

#endif
