// The options that every attention kernel applies to q·k: scale, softcap, ALiBi, mask, band and dropout. Each is a
// separate pass over a warp's registers, behind a branch that is uniform across the block.
#ifndef AD_GPU_KERNELS_ATTENTION_SCORES_H
#define AD_GPU_KERNELS_ATTENTION_SCORES_H

#include "gpu/kernels/attention_mask.h"

/// Whether any score of the block's tile lies outside the band. A query's first and last key never decrease from one
/// query to the next, so only the last and the first query are checked. Queries past the sequence's end do not matter.
DEVICE bool crosses_band_edge(const warp_tile *at) {
  const int latest_first = (int)shared_load_32(field_address(at->table, FIELD_KEYS, at->table.queries - 1));
  const int earliest_end = (int)shared_load_32(field_address(at->table, FIELD_KEYS, 0) + SECOND_WORD);
  const int keys = at->owns_keys ? own_rows(at->shape) : at->shape.inner_rows;
  return at->first_key < latest_first || at->first_key + keys > earliest_end;
}

/// tanh to a relative error of 3e-6, which is enough for 16-bit weights. Near 0 the exponential form cancels, so it is
/// clamped between two partial sums of the Taylor series, which bound tanh from either side. tanh_of would select by a
/// predicate for each score, and 128 of those spill.
DEVICE float quick_tanh(float x) {
  const float size = fabsf(x), square = x * x;
  const float by_exp = fmaf(fast_reciprocal(fast_exp2(size * (2 * LOG2_E)) + 1), -2, 1);
  const float below = size * fmaf(square, -1.0f / 3, 1);
  const float above = size * fmaf(square, fmaf(square, 2.0f / 15, -1.0f / 3), 1);
  return copysignf(-fmaxf(-fmaxf(by_exp, below), -above), x);
}

/// If `gradients` are given, they are multiplied by the softcap's derivative.
DEVICE void apply_softcap(const ad_gpu_attention *p, ad_attention_shape shape, accumulator scores[],
                          accumulator gradients[]) {
  const float softcap = p->softcap, inverse = p->inverse_softcap;
  FOR_SCORES (shape, f, i, j) {
    const float x = scores[f].at[i][j] * inverse, squashed = shape.dtype == ANYDIM_F32 ? tanh_of(x) : quick_tanh(x);
    scores[f].at[i][j] = softcap * squashed;
    if (gradients) gradients[f].at[i][j] *= fmaf(-squashed, squashed, 1);
  }
}

/// The distance from a query to the lane's first key is computed in integers, so that it is rounded only once. The
/// lane's other keys are at constant offsets from that one.
DEVICE void apply_alibi(const warp_tile *at, accumulator scores[]) {
  const int first_key = key_at(at, 0, 0, 0);
  FOR_SCORES (at->shape, f, i, j) {
    const int64_t position = (int64_t)join_words(shared_load_64(field_of(at, FIELD_POSITION, f, i, j)));
    const float distance = (float)(position - first_key) - (float)(key_at(at, f, i, j) - first_key);
    const float slope = shared_load_float(field_of(at, FIELD_SLOPE_DELTA, f, i, j));
    scores[f].at[i][j] = fmaf(-slope, fabsf(distance), scores[f].at[i][j]);
  }
}

/// Applies the scale, the softcap and ALiBi, where the logits are needed. `gradients` are as for apply_softcap.
DEVICE void find_logits(const ad_gpu_attention *p, const warp_tile *at, accumulator scores[], accumulator gradients[]) {
  if (!p->needs_logits) return;
  const float scale = p->scale;
  FOR_SCORES (at->shape, f, i, j) scores[f].at[i][j] *= scale;
  if (p->softcap != 0) apply_softcap(p, at->shape, scores, gradients);
  if (p->alibi_slopes.data) apply_alibi(at, scores);
}

/// Applies the mask and the band. A removed key's score is replaced, not added to, so that a NaN in it has no effect.
DEVICE void remove_keys(const ad_gpu_attention *p, const warp_tile *at, accumulator scores[]) {
  if (at->is_masked) apply_mask(&p->mask, at, scores);
  if (!crosses_band_edge(at)) return;
  FOR_SCORES (at->shape, f, i, j) scores[f].at[i][j] = is_in_band(at, f, i, j) ? scores[f].at[i][j] : -INFINITY;
}

/// A bit for each of a lane's scores.
typedef struct {
  uint64_t low, high;
} score_bits;

DEVICE int bit_of_score(int f, int i, int j) { return (f * LANE_ROWS + i) * LANE_COLUMNS + j; }

/// A bit for each weight that dropout keeps. Without dropout it is unused, and 0.
DEVICE score_bits find_kept(const ad_gpu_attention *p, const warp_tile *at) {
  score_bits kept = {0, 0};
  if (!p->dropout_threshold) return kept;
  NO_UNROLL for (int f = 0; f < score_fragments(at->shape); f++) {
    uint64_t of_fragment = 0;
    FOR_LANE_ROWS (i) {
      FOR_LANE_COLUMNS (j) {
        const uint64_t row_key = join_words(shared_load_64(field_of(at, FIELD_DROPOUT_KEY, f, i, j)));
        const bool stays = dropout_draw(row_key, (uint32_t)key_at(at, f, i, j)) >= p->dropout_threshold;
        of_fragment |= stays ? 1u << bit_of_score(0, i, j) : 0;
      }
    }
    const int first = bit_of_score(f, 0, 0);
    const bool is_high = bit_of_score(score_fragments(at->shape), 0, 0) > 64 && first >= 64;
    kept.low |= is_high ? 0 : of_fragment << first % 64;
    kept.high |= is_high ? of_fragment << first % 64 : 0;
  }
  return kept;
}

DEVICE bool has_bit(score_bits bits, int f, int i, int j) {
  const int bit = bit_of_score(f, i, j);
  return (bit < 64 ? bits.low : bits.high) >> bit % 64 & 1;
}

/// Multiplies the weights that are not kept by 0.
DEVICE void drop(ad_attention_shape shape, accumulator weights[], score_bits kept) {
  FOR_SCORES (shape, f, i, j) weights[f].at[i][j] *= has_bit(kept, f, i, j) ? 1.0f : 0.0f;
}

#endif
