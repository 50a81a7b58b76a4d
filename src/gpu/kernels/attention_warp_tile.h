// The tile of scores that one warp holds in registers, and how to find the query and the key of each.
#ifndef AD_GPU_KERNELS_ATTENTION_WARP_TILE_H
#define AD_GPU_KERNELS_ATTENTION_WARP_TILE_H

#include "gpu/kernels/attention_products.h"
#include "gpu/kernels/attention_table.h"

typedef struct {
  ad_attention_shape shape;
  bool owns_keys; ///< The keys are then the rows, and the queries the columns.
  query_table table;
  int first_key;    ///< Of the block's own rows if it owns keys, or else of the inner tile.
  bool is_masked;   ///< The mask may alter some of these scores.
  char *mask_tiles; ///< Shared memory for each warp's tile of the mask.
  int thread;       ///< The thread's index. It and the next two have passed through `opaque`.
  int own, inner;   ///< The lane's first row within the block, and its first column within the inner tile.
} warp_tile;

DEVICE warp_tile warp_tile_at(ad_attention_shape shape, bool owns_keys, query_table table, int first_key,
                              bool is_masked, char *mask_tiles) {
  const int own = opaque(first_warp_row(shape) + lane_row(0)), inner = opaque(lane_column(0));
  const warp_tile at = {shape, owns_keys, table, first_key, is_masked, mask_tiles, opaque(thread_index()), own, inner};
  return at;
}

/// An unrolled loop over a lane's scores, which are scores[f].at[i][j].
#define FOR_SCORES(shape, f, i, j)                                                                                     \
  UNROLL for (int f = 0; f < score_fragments(shape); f++) FOR_LANE_ROWS (i) FOR_LANE_COLUMNS (j)

/// How far a score's row and column are from the lane's first. Both are constants.
DEVICE int rows_on(const warp_tile *at, int f, int i) {
  return lane_row(i) - lane_row(0) + f / scores_across(at->shape) * FRAGMENT;
}

DEVICE int columns_on(const warp_tile *at, int f, int j) {
  return lane_column(j) - lane_column(0) + f % scores_across(at->shape) * FRAGMENT;
}

DEVICE int key_at(const warp_tile *at, int f, int i, int j) {
  return at->first_key + (at->owns_keys ? at->own + rows_on(at, f, i) : at->inner + columns_on(at, f, j));
}

/// The address of a field in the table entry of the query that scores[f].at[i][j] belongs to.
DEVICE const char *field_of(const warp_tile *at, query_field field, int f, int i, int j) {
  const int first = at->owns_keys ? at->inner : at->own;
  return field_address(at->table, field, first) + table_bytes(at->owns_keys ? columns_on(at, f, j) : rows_on(at, f, i));
}

DEVICE bool is_in_band(const warp_tile *at, int f, int i, int j) {
  const bits64 keys = shared_load_64(field_of(at, FIELD_KEYS, f, i, j));
  return key_at(at, f, i, j) >= (int)keys.words[0] && key_at(at, f, i, j) < (int)keys.words[1];
}

#endif
