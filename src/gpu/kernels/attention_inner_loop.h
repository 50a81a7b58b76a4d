// The iterator of a block's inner loop, over tiles of keys or of queries. It skips the tiles that the mask empties.
//
// One register caches what the mask's summary says of the next 15 tiles. So a tile that the mask leaves unchanged costs
// the same instructions as one with no mask.
#ifndef AD_GPU_KERNELS_ATTENTION_INNER_LOOP_H
#define AD_GPU_KERNELS_ATTENTION_INNER_LOOP_H

#include "gpu/kernels/attention_sequences.h"

typedef struct {
  const ad_gpu_attention *problem;
  ad_attention_shape shape;
  bool owns_keys;
  short_range rows;
  int passes;       ///< Over those rows, one for each query head. Used only if the block owns keys.
  const char *info; ///< The block_info, in shared memory.
} tile_range;

/// `mask_bits` has two bits for each tile, AD_MASK_KEEPS and AD_MASK_ALTERS, with the current tile's lowest. It rotates
/// by two for each tile. ALTERS without KEEPS is the value UNREAD: the summary has yet to be read for that tile.
typedef struct {
  int row, pass;
  uint32_t mask_bits;
} tile_cursor;

enum { LOOKAHEAD_TILES = 15, UNREAD = AD_MASK_ALTERS, ALL_UNALTERED = AD_MASK_KEEPS * 0x55555555 };

DEVICE bool is_masked(tile_cursor at) { return at.mask_bits & AD_MASK_ALTERS; }

DEVICE bool is_in_range(const tile_range *tiles, tile_cursor at) {
  return tiles->owns_keys ? at.pass < tiles->passes : at.row < tiles->rows.end;
}

/// The cells that a range touches, along an axis of the summary.
DEVICE short_range cells_of(const ad_gpu_attention *p, int axis, int first, int end, unsigned cell_size) {
  const bool broadcasts = p->mask.stride_bytes[axis] == 0;
  const short_range cells = {broadcasts ? 0 : (int)((unsigned)first / cell_size),
                             broadcasts ? 1 : tiles_over(end, (int)cell_size)};
  return cells;
}

/// The OR of the summary's cells that these queries and keys touch. There are at most `most_keys` keys, a constant.
DEVICE uint32_t read_summary(const ad_gpu_attention *p, const block_info *info, int pass, short_range queries,
                             short_range keys, int most_keys) {
  enum { MOST_WORDS = 3 };
  const sequence_rows *own = &info->sequence;
  const int batch = cells_of(p, 0, own->batch, own->batch + 1, 1).first, head = info->first_head + pass;
  const short_range heads = cells_of(p, 1, head, head + info->heads, 1);
  const short_range rows =
      cells_of(p, 2, own->first_query + queries.first, own->first_query + queries.end, AD_CELL_QUERIES);
  const short_range columns = cells_of(p, 3, own->first_key + keys.first, own->first_key + keys.end, AD_CELL_KEYS);

  // The bytes of each word that lie within the columns.
  const int first_byte = columns.first & -4, words = tiles_over(most_keys / AD_CELL_KEYS + 4, 4);
  uint32_t wanted[MOST_WORDS], bits = 0;
  UNROLL for (int w = 0; w < words; w++) {
    const int bytes = columns.end - first_byte - 4 * w;
    wanted[w] = bytes >= 4 ? ~0u : bytes > 0 ? (1u << 8 * bytes) - 1 : 0;
  }
  wanted[0] &= ~0u << 8 * (columns.first & 3);

  const int64_t row_bytes = wide(summary_size(p, 3)), head_rows = wide(summary_size(p, 2));
  NO_UNROLL for (int h = heads.first; h < heads.end; h++) {
    const char *from =
        p->mask_summary + (wide(batch * summary_size(p, 1) + h) * head_rows + rows.first) * row_bytes + first_byte;
    NO_UNROLL for (int row = rows.first; row < rows.end; row++, from += row_bytes) {
      UNROLL for (int w = 0; w < words; w++) bits |= wanted[w] ? global_load_32(from + 4 * w) & wanted[w] : 0;
    }
  }
  bits |= bits >> 16;
  return bits | bits >> 8;
}

/// The mask bits of the next LOOKAHEAD_TILES tiles from `at` on, and then UNREAD. Two lanes read each tile's cells, and
/// each votes one of its bits.
DEVICE uint32_t read_mask_bits(const tile_range *tiles, tile_cursor at) {
  const block_info info = load_block_info(tiles->info);
  const int lane = opaque(thread_index()) & (WARP_LANES - 1), inner_rows = tiles->shape.inner_rows,
            first = at.row + lane / 2 * inner_rows;
  const short_range inner = {first, first + inner_rows < tiles->rows.end ? first + inner_rows : tiles->rows.end};
  uint32_t bits = 0;
  if (lane < 2 * LOOKAHEAD_TILES && first < tiles->rows.end)
    bits = tiles->owns_keys ? read_summary(tiles->problem, &info, at.pass, inner, info.own, own_rows(tiles->shape))
                            : read_summary(tiles->problem, &info, 0, info.own, inner, inner_rows);
  return warp_ballot(bits & AD_MASK_KEEPS && bits >> lane % 2 & 1) | (uint32_t)UNREAD << 2 * LOOKAHEAD_TILES;
}

DEVICE tile_cursor start_of_pass(const tile_range *tiles, int pass) {
  const tile_cursor first = {tiles->rows.first, pass,
                             tiles->problem->mask_summary ? (uint32_t)UNREAD : (uint32_t)ALL_UNALTERED};
  return first;
}

DEVICE tile_cursor next_in_order(const tile_range *tiles, tile_cursor now) {
  const tile_cursor next = {now.row + tiles->shape.inner_rows, now.pass, now.mask_bits >> 2 | now.mask_bits << 30};
  return tiles->owns_keys && next.row >= tiles->rows.end ? start_of_pass(tiles, now.pass + 1) : next;
}

DEVICE tile_cursor skip_empty_tiles(const tile_range *tiles, tile_cursor at) {
  NO_UNROLL while (!(at.mask_bits & AD_MASK_KEEPS) && is_in_range(tiles, at)) {
    if (at.mask_bits & UNREAD) {
      at.mask_bits = read_mask_bits(tiles, at);
    } else {
      at = next_in_order(tiles, at);
    }
  }
  return at;
}

/// Every lane of the warp makes these two calls together.
DEVICE tile_cursor first_tile(const tile_range *tiles) { return skip_empty_tiles(tiles, start_of_pass(tiles, 0)); }

DEVICE tile_cursor tile_after(const tile_range *tiles, tile_cursor now) {
  return skip_empty_tiles(tiles, next_in_order(tiles, now));
}

#endif
