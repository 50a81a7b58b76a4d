// From a product q·k to a score, and dropout: the options, for every attention kernel. Each is a pass of its own over
// a warp's registers, behind a branch that the whole block takes or not.
#ifndef AD_GPU_KERNELS_ATTENTION_SCORES_H
#define AD_GPU_KERNELS_ATTENTION_SCORES_H

#include "gpu/kernels/attention_products.h"
#include "gpu/kernels/attention_table.h"

#define LOG2_E 1.44269504088896340736f

/// Where a warp's scores lie among the queries and keys.
typedef struct {
  ad_attention_shape shape;
  bool owns_keys; ///< The keys are then the rows, and the queries the columns.
  query_table table;
  int first_key; ///< Of the block, or of the step.
  bool has_edge; ///< Some query does not see some key, by their positions.
} patch;

/// An unrolled loop over a lane's scores, which are scores[f].at[i][j].
#define FOR_SCORES(shape, f, i, j)                                                                                     \
  UNROLL for (int f = 0; f < score_fragments(shape); f++) FOR_LANE_ROWS (i) FOR_LANE_COLUMNS (j)

DEVICE int own_place(ad_attention_shape shape, int f, int i) {
  return first_warp_row(shape) + lane_row(i) + f / scores_across(shape) * FRAGMENT;
}

DEVICE int other_place(ad_attention_shape shape, int f, int j) {
  return lane_column(j) + f % scores_across(shape) * FRAGMENT;
}

DEVICE int key_at(const patch *at, int f, int i, int j) {
  return at->first_key + (at->owns_keys ? own_place(at->shape, f, i) : other_place(at->shape, f, j));
}

DEVICE bits64 field_at(const patch *at, query_field field, int f, int i, int j) {
  return look_up(at->table, field, at->owns_keys ? other_place(at->shape, f, j) : own_place(at->shape, f, i));
}

DEVICE bool is_in_band(const patch *at, int f, int i, int j) {
  const bits64 keys = field_at(at, FIELD_KEYS, f, i, j);
  return key_at(at, f, i, j) >= (int)keys.words[0] && key_at(at, f, i, j) < (int)keys.words[1];
}

/// logit = score * this.
DEVICE float score_unit(const ad_gpu_attention *p) { return p->needs_logits ? 1 : p->scale; }

/// Applies the scale and the softcap, where the logits are needed. `gradients`, unless NULL, are multiplied by the
/// softcap's slope.
DEVICE void find_logits(const ad_gpu_attention *p, ad_attention_shape shape, accumulator scores[],
                        accumulator gradients[]) {
  if (!p->needs_logits) return;
  const float scale = p->scale, softcap = p->softcap;
  FOR_SCORES (shape, f, i, j) scores[f].at[i][j] *= scale;
  if (softcap == 0) return;
  const float inverse = fminf(1 / softcap, 0x1p127f);
  FOR_SCORES (shape, f, i, j) {
    const float squashed = tanhf(scores[f].at[i][j] * inverse);
    scores[f].at[i][j] = softcap * squashed;
    if (gradients) gradients[f].at[i][j] *= fmaf(-squashed, squashed, 1);
  }
}

/// What the mask adds to some fragments from `first` on, with -inf for a key that it or the band removes. With `dtype` a
/// constant, the loads overlap.
DEVICE void load_mask(accumulator to[], const ad_gpu_view *mask, anydim_dtype dtype, const patch *at, int first,
                      int count) {
  UNROLL for (int f = 0; f < count; f++) {
    FOR_LANE_ROWS (i) {
      FOR_LANE_COLUMNS (j) {
        const int64_t row = (int64_t)join_words(field_at(at, FIELD_MASK_ROW, first + f, i, j));
        const char *from = mask->data + row + key_at(at, first + f, i, j) * mask->stride_bytes[3];
        const float removing = dtype == ANYDIM_BOOL ? 0 : -INFINITY;
        const float value = is_in_band(at, first + f, i, j) ? global_load_element(dtype, from) : removing;
        to[f].at[i][j] = dtype != ANYDIM_BOOL ? value : value == removing ? -INFINITY : 0;
      }
    }
  }
}

/// There are registers for little of the mask, and a loop that is not unrolled keeps the compiler from loading more.
DEVICE void apply_mask(const ad_gpu_view *mask, const patch *at, accumulator scores[]) {
  const int at_once = 1;
  NO_UNROLL for (int first = 0; first < score_fragments(at->shape); first += at_once) {
    accumulator added[2];
    switch (mask->dtype) {
    case ANYDIM_BOOL: load_mask(added, mask, ANYDIM_BOOL, at, first, at_once); break;
    case ANYDIM_F16: load_mask(added, mask, ANYDIM_F16, at, first, at_once); break;
    case ANYDIM_BF16: load_mask(added, mask, ANYDIM_BF16, at, first, at_once); break;
    default: load_mask(added, mask, ANYDIM_F32, at, first, at_once); break;
    }
    FOR_SCORES (at->shape, f, i, j) {
      const float x = added[f % at_once].at[i][j];
      if (f - f % at_once == first) scores[f].at[i][j] = x == -INFINITY ? x : scores[f].at[i][j] + x;
    }
  }
}

/// Applies the mask and the band. A removed key's score is replaced, not added to, so that a NaN in it has no effect.
DEVICE void remove_keys(const ad_gpu_attention *p, const patch *at, accumulator scores[]) {
  if (p->mask.dtype != ANYDIM_NO_DTYPE) {
    apply_mask(&p->mask, at, scores);
  } else if (at->has_edge) {
    FOR_SCORES (at->shape, f, i, j) scores[f].at[i][j] = is_in_band(at, f, i, j) ? scores[f].at[i][j] : -INFINITY;
  }
}

DEVICE uint64_t bit_of_score(int f, int i, int j) { return (uint64_t)1 << ((f * LANE_ROWS + i) * LANE_COLUMNS + j); }

/// A bit for each of the lane's weights that dropout keeps.
DEVICE uint64_t find_kept(const ad_gpu_attention *p, const patch *at) {
  uint64_t kept = 0;
  NO_UNROLL for (int f = 0; f < score_fragments(at->shape); f++) {
    uint64_t of_fragment = 0;
    FOR_LANE_ROWS (i) {
      FOR_LANE_COLUMNS (j) {
        const uint64_t row_key = join_words(field_at(at, FIELD_DROPOUT_KEY, f, i, j));
        const bool stays = dropout_draw(row_key, (uint32_t)key_at(at, f, i, j)) >= p->dropout_threshold;
        of_fragment |= stays ? bit_of_score(0, i, j) : 0;
      }
    }
    kept |= of_fragment << f * LANE_ROWS * LANE_COLUMNS;
  }
  return kept;
}

/// Multiplies what is kept by `factor`, and the rest by 0.
DEVICE void drop(ad_attention_shape shape, accumulator values[], uint64_t kept, float factor) {
  FOR_SCORES (shape, f, i, j) values[f].at[i][j] *= kept & bit_of_score(f, i, j) ? factor : 0;
}

#endif
