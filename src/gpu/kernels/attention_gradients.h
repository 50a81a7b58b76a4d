// The gradient of the scores, which every backward kernel recomputes from the forward pass's lse:
//
//   P = exp(score - lse)    dP = dropout(grad_out·Vᵀ)    dS = P * (dP - grad_out·out)
#ifndef AD_GPU_KERNELS_ATTENTION_GRADIENTS_H
#define AD_GPU_KERNELS_ATTENTION_GRADIENTS_H

#include "gpu/kernels/attention_scores.h"

/// The queries' two matrices, q and grad_out, or the keys' two, k and v.
typedef struct {
  global_matrix q_or_k;  ///< Of width dim.
  global_matrix do_or_v; ///< Of width value_dim.
} side;

DEVICE side query_side(const ad_backward_launch *launch, const sequence_rows *sequence, int head) {
  const ad_gpu_attention *p = &launch->problem;
  const side queries = {query_matrix(&p->q, sequence, head, p->dim),
                        query_matrix(&launch->grad_out, sequence, head, p->value_dim)};
  return queries;
}

DEVICE side key_side(const ad_gpu_attention *p, const sequence_rows *sequence, int kv_head) {
  const side keys = {key_matrix(&p->k, sequence, kv_head, p->dim), key_matrix(&p->v, sequence, kv_head, p->value_dim)};
  return keys;
}

/// Adds q·k to `scores` and grad_out·v to `gradients`, staging both sides a piece of the head dim at a time.
DEVICE void dot_sides_in_pieces(ad_attention_shape shape, accumulator scores[], accumulator gradients[],
                                shared_tile own_tile, shared_tile inner_tile, const side *own, int own_row,
                                const side *inner, int inner_row) {
  dot_in_pieces(shape, scores, own_tile, inner_tile, &own->q_or_k, own_row, &inner->q_or_k, inner_row);
  dot_in_pieces(shape, gradients, own_tile, inner_tile, &own->do_or_v, own_row, &inner->do_or_v, inner_row);
}

/// Turns each score into log2(P): see softmax_field. On tensor cores only a query with a huge lse has a shift, so the
/// usual path is one FMA for each score.
DEVICE void find_exponents(const warp_tile *at, accumulator scores[], float scale_log2) {
  const bool is_fma = at->shape.dtype == ANYDIM_F32;
  uint32_t any_shift = is_fma;
  FOR_SCORES (at->shape, f, i, j) any_shift |= shared_load_64(field_of(at, FIELD_SOFTMAX, f, i, j)).words[0];
  if (!any_shift) {
    FOR_SCORES (at->shape, f, i, j) {
      const float log2_sum = float_of_bits(shared_load_64(field_of(at, FIELD_SOFTMAX, f, i, j)).words[1]);
      scores[f].at[i][j] = fmaf(scores[f].at[i][j], scale_log2, -log2_sum);
    }
    return;
  }
  warp_tile again = *at; // Reloads the fields, which would otherwise stay in registers for this branch.
  again.own = opaque(at->own);
  again.inner = opaque(at->inner);
  FOR_SCORES (at->shape, f, i, j) {
    const bits64 softmax = shared_load_64(field_of(&again, FIELD_SOFTMAX, f, i, j));
    const float shift = float_of_bits(softmax.words[0]);
    const float exponent = fmaf(scores[f].at[i][j] - shift, scale_log2, -float_of_bits(softmax.words[1]));
    // Rounding in a huge lse can leave a score far above it, and no weight is above 1. Unlike fminf, this keeps a NaN.
    scores[f].at[i][j] = exponent > 0 && (is_fma || shift != 0) ? 0 : exponent;
  }
}

DEVICE float minus_delta(const warp_tile *at, int f, int i, int j) {
  return shared_load_float(field_of(at, FIELD_SLOPE_DELTA, f, i, j) + SECOND_WORD);
}

/// dP's accumulators start at -delta = -grad_out·out, which saves a subtraction for each score.
DEVICE void start_gradients(const warp_tile *at, accumulator gradients[]) {
  FOR_SCORES (at->shape, f, i, j) gradients[f].at[i][j] = minus_delta(at, f, i, j);
}

/// Turns `scores` from q·k into P, and `gradients` from grad_out·v - delta into dS. If the block owns keys, dropout's
/// zeros are then applied to P, for grad_v. With `of_mask`, dS is the gradient of the additive mask. Otherwise it is
/// that of the logits before the softcap.
DEVICE void differentiate(const ad_backward_launch *launch, const warp_tile *at, score_bits kept, accumulator scores[],
                          accumulator gradients[], bool of_mask) {
  const ad_gpu_attention *p = &launch->problem;
  if (p->dropout_threshold) {
    FOR_SCORES (at->shape, f, i, j) {
      const float start = minus_delta(at, f, i, j), factor = has_bit(kept, f, i, j) ? p->dropout_scale : 0;
      gradients[f].at[i][j] = fmaf(gradients[f].at[i][j] - start, factor, start);
    }
  }
  find_logits(p, at, scores, of_mask ? NULL : gradients);
  remove_keys(p, at, scores);

  find_exponents(at, scores, launch->scale_log2);
  FOR_SCORES (at->shape, f, i, j) {
    scores[f].at[i][j] = fast_exp2(scores[f].at[i][j]);
    // Without `opaque`, the compiler moves this multiply below dropout, and keeps P in registers both before and after
    // it.
    const float product = gradients[f].at[i][j] * scores[f].at[i][j];
    gradients[f].at[i][j] = at->owns_keys ? opaque_float(product) : product;
  }
  if (at->owns_keys && p->dropout_threshold) drop(at->shape, scores, kept);
}

#endif
