// The heart of the backward pass: the weights again, from lse, and the gradient of the logits.
//
// Here the keys lie in the lanes, and a step of query rows is broadcast from panels:
//
//   P [row, lane]  = exp(Q [row, d] · Kᵀ [d, lane] - lse[row])
//   dS [row, lane] = P * (dO [row, dv] · Vᵀ [dv, lane] - delta[row])
#ifndef AD_CPU_KERNELS_ATTENTION_RECOMPUTE_H
#define AD_CPU_KERNELS_ATTENTION_RECOMPUTE_H

#include "cpu/attention_backward.h"
#include "cpu/kernels/attention_softmax.h"
#include "cpu/kernels/attention_tile.h"

enum {
  SPAN_TILES = AD_SPAN_KEYS / TILE_LANES,
  SPAN_ROW_FLOATS = AD_SPAN_KEYS + 16, // A line more than a power of two, so that rows fall in different cache sets.
};

typedef struct {
  const ad_backward_pass *pass;
  const ad_attention_problem *problem;
  score_rule rule;
  bool paired; ///< Every product runs on pairs.
  ad_attention_unit unit;

  ad_range keys; ///< The span, less what kv_lengths removes.
  float *key_tiles, *value_tiles;

  /// The step: `rows` of the unit's rows, `row_stride` apart from `first_row` on.
  int64_t first_row, row_stride;
  int rows;
  ad_attention_row places[AD_STEP_ROWS];
  ad_range row_keys[AD_STEP_ROWS];
  float lse[AD_STEP_ROWS], deltas[AD_STEP_ROWS];
  uint64_t dropout_keys[AD_STEP_ROWS];
  row_list queries, grad_outs;
  float *query_panels, *grad_out_panels;
  upcoming_rows upcoming; ///< Emptied with each step, and prefetched during it.

  /// Tiles with a step for each row. The first two are the results.
  float *weights;   ///< P, after dropout.
  float *gradients; ///< Of q·k * scale.
  float *mask, *slopes, *kept;

  /// [AD_STEP_ROWS, SPAN_ROW_FLOATS]: `gradients` for the whole span, or the sums of the mask's gradient.
  /// With `paired`, the former are pairs of keys.
  float *span_rows;
} recompute;

#define lay_out_recompute PER_ISA(ad_lay_out_recompute)
#define load_span PER_ISA(ad_load_span)
#define load_step PER_ISA(ad_load_step)
#define recompute_tile PER_ISA(ad_recompute_tile)

void lay_out_recompute(recompute *work, const ad_attention_problem *problem, ad_arena *arena);
void load_span(recompute *work, const ad_attention_unit *unit, ad_range keys);
void load_step(recompute *work, int64_t first_row, int64_t row_stride, int rows);

static inline ad_range keys_of_tile(const recompute *work, int tile) {
  const int64_t first = work->keys.first + tile * TILE_LANES;
  return (ad_range){first, min_i64(first + TILE_LANES, work->keys.end)};
}

static inline int tiles_of_span(const recompute *work) { return (int)divide_up(range_size(work->keys), TILE_LANES); }

typedef enum { FOR_INPUTS, FOR_MASK } purpose;

/// Works on the step's rows that see the tile's keys, widened to whole panels, and returns them. Row i of the result
/// tiles is the ith of those. FOR_INPUTS also writes `span_rows`; FOR_MASK only adds to it. If the mask removes every
/// key, their gradients there are zeros and no row is returned.
ad_range recompute_tile(recompute *work, int tile, purpose use);

#endif
