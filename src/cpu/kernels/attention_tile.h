// The packed operands of the products in prefill and in the backward pass. A step is one index along a product's k.
//
// A tile is [steps, TILE_LANES]: one operand's rows, transposed so that they lie in the vector lanes. The other operand
// is broadcast an element at a time, from panels of [steps, PANEL_ROWS]. A head dim is then only a number of steps or
// of panel rows, so 107 costs 107, with no padding and no masks.
#ifndef AD_CPU_KERNELS_ATTENTION_TILE_H
#define AD_CPU_KERNELS_ATTENTION_TILE_H

#include "cpu/kernels/attention_prefetch.h"
#include "problems/attention.h"

enum {
  // 6 rows x 2 vectors = 12 accumulators; 2 loads and a broadcast make 15 of 16 registers. With 32, 24 + 3.
  // There 6 x 4 is 1 to 3% slower on Zen 4. It gains only on long sequences, on an Intel core that is shared.
  TILE_VECTORS = 2,
  PANEL_ROWS = VEC_REGISTERS == 32 ? 12 : 6,
  TILE_LANES = TILE_VECTORS * VEC_LANES,
  MAX_LISTED_ROWS = 256,
  MAX_BLOCK_KEYS = 512, // Of any micro-kernel.
};

/// Rows of a tensor, which need not be evenly spaced.
typedef struct {
  anydim_dtype dtype;
  int64_t stride; ///< From one column to the next, in elements.
  int columns, count;
  const void *starts[MAX_LISTED_ROWS];
} row_list;

/// Starts an empty list of rows along the last axis of a tensor of rank 4.
static inline void start_list(row_list *rows, const anydim_tensor *tensor) {
  rows->dtype = tensor->dtype;
  rows->stride = tensor->strides[3];
  rows->columns = (int)tensor->shape[3];
  rows->count = 0;
}

static inline void list_keys(row_list *rows, const anydim_tensor *tensor, const ad_subproblem *subproblem,
                             ad_range keys) {
  start_list(rows, tensor);
  rows->count = (int)range_size(keys);
  list_key_addresses(rows->starts, tensor, subproblem, keys);
}

/// The floats that hold `rows` rows in panels. Packing stores whole vectors, and so runs a little past the last.
static inline int64_t panel_floats(int64_t rows, int64_t steps) {
  return round_up(rows, PANEL_ROWS) * steps + VEC_LANES;
}

/// The steps to allocate for a transposed panel. The spare ones catch the last store's excess, and keep the panels from
/// falling in the same cache sets.
static inline int64_t transposed_steps(int64_t rows) { return rows + 8; }

/// The rows of the next transposed panel. A panel of one or two rows has too few sums in flight to cover the latency of
/// an FMA, so the last two panels share what is left evenly.
INLINE int even_panel_rows(int left) {
  return left >= 2 * PANEL_ROWS ? PANEL_ROWS : left > PANEL_ROWS ? left / 2 : left;
}

#define pack_tile PER_ISA(ad_pack_tile)
#define pack_panels PER_ISA(ad_pack_panels)
#define pack_transposed_panels PER_ISA(ad_pack_transposed_panels)
#define unpack_tile PER_ISA(ad_unpack_tile)

/// tile[column][lane] = rows[lane][column]. Spare lanes repeat the last row, so they hold nothing worse than it does.
void pack_tile(float *tile, const row_list *rows);

/// Panels whose steps are the columns, each with room for `panel_steps`.
void pack_panels(float *panels, int64_t panel_steps, const row_list *rows);

/// Panels whose steps are the rows, each with room for `panel_steps`.
void pack_transposed_panels(float *panels, int64_t panel_steps, const row_list *rows);

/// Where the lanes of one vector go, each as a row.
typedef struct {
  anydim_dtype dtype;
  int64_t stride; ///< From one column to the next, in elements.
  int columns, count;
  void *starts[VEC_LANES];
  float factors[VEC_LANES]; ///< 0 gives zeros, whatever the lane holds.
} row_targets;

/// rows[lane][column] = tile[column][lane] * factors[lane], for one vector of lanes from `tile` on.
void unpack_tile(const row_targets *rows, const float *tile);

#endif
