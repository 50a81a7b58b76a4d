// From a product q·k to a weight: the arithmetic that every attention kernel shares.
#ifndef AD_CPU_KERNELS_ATTENTION_SOFTMAX_H
#define AD_CPU_KERNELS_ATTENTION_SOFTMAX_H

#include <math.h>

#include "base/dropout.h"
#include "cpu/attention.h"
#include "cpu/kernels/attention_tile.h"
#include "cpu/simd/math.h"

/// How the scale is applied. Multiplying q by it would round q, and multiplying each product would cost an instruction.
/// So q takes only the scale's sign and power of two, which is exact, and the rest is folded into the exponential's
/// multiply by log2(e). Only a softcap or an additive mask needs the logit itself.
///
/// A "product" is q·k as the kernel computes it, and a "score" is that after the softcap, ALiBi and the masks.
typedef struct {
  float query_factor;
  float product_factor; ///< logit = product * product_factor, before a softcap or mask. From 1 up to 2.
  float logit_scale;    ///< logit = score * logit_scale.
  float softcap;
  bool needs_logits, adds_mask, has_alibi;
} score_rule;

static inline score_rule score_rule_of(const ad_attention_problem *p) {
  int exponent;
  const float mantissa = p->scale == 0 ? 1 : 2 * fabsf(frexpf(p->scale, &exponent));
  const bool adds_mask = tensor_is_given(&p->mask) && p->mask.dtype != ANYDIM_BOOL;
  const bool needs_logits = p->softcap > 0 || adds_mask;
  return (score_rule){p->scale / mantissa, mantissa,  needs_logits ? 1 : mantissa,      p->softcap,
                      needs_logits,        adds_mask, tensor_is_given(&p->alibi_slopes)};
}

/// If not, a product is already the score wherever the mask and the band leave it alone.
static inline bool edits_every_score(const score_rule *rule) { return rule->needs_logits || rule->has_alibi; }

/// What ALiBi adds to a head's scores for each key of distance.
static inline float alibi_rate(const score_rule *rule, const ad_subproblem *subproblem, int64_t head) {
  const anydim_tensor *slopes = &subproblem->problem->alibi_slopes;
  if (!rule->has_alibi) return 0;
  return -((const float *)slopes->data)[subproblem->batch * slopes->strides[0] + head * slopes->strides[1]] /
         rule->logit_scale;
}

/// p - j, for ALiBi.
static inline float distance_to_key(const ad_subproblem *subproblem, int64_t query, int64_t key) {
  return (float)(query + subproblem->sequence.position - key);
}

INLINE vec vec_float_lane_numbers(void) { return __builtin_convertvector(vec_lane_numbers(), vec); }

/// The value that removes a key, in a mask that has been loaded as floats.
INLINE float removing_value(const ad_attention_problem *p) { return p->mask.dtype == ANYDIM_BOOL ? 0 : -INFINITY; }

/// The value that leaves a score as it is.
INLINE float neutral_value(const ad_attention_problem *p) { return p->mask.dtype == ANYDIM_BOOL ? 1 : 0; }

/// What turns one vector of products into scores, whether its lanes are rows or keys.
typedef struct {
  vec alibi_rates, distances;
  const float *mask; ///< NULL where it changes nothing.
  float *cap_slopes; ///< If not NULL, receives the softcap's derivative.
} score_terms;

/// The scale where the rule needs it, the softcap, ALiBi and the mask. A removed key's score is replaced, not added to,
/// so that a NaN in it has no effect.
INLINE vec score_of(const score_rule *rule, vec products, score_terms terms) {
  vec x = rule->needs_logits ? products * rule->product_factor : products;
  if (rule->softcap > 0) {
    const vec squashed = vec_tanh(x / rule->softcap);
    if (terms.cap_slopes) vec_store(terms.cap_slopes, vec_fma(-squashed, squashed, vec_splat(1)));
    x = squashed * rule->softcap;
  }
  if (rule->has_alibi) x = vec_fma(vec_abs(terms.distances), terms.alibi_rates, x);
  if (!terms.mask) return x;
  const vec mask = vec_load(terms.mask);
  return rule->adds_mask ? vec_select(mask == -INFINITY, mask, x + mask)
                         : vec_select(mask == 0, vec_splat(-INFINITY), x);
}

/// Removes the score of each lane whose key is outside its row's first..end-1.
INLINE vec keep_band(vec scores, ivec keys, ivec first, ivec end) {
  return vec_select((keys < first) | (keys >= end), vec_splat(-INFINITY), scores);
}

/// Likewise for one row, whose lanes are the keys from `first_key` on.
INLINE vec keep_seen_keys(vec scores, int64_t first_key, ad_range seen) {
  return keep_band(scores, vec_lane_numbers(), (ivec){0} + (int32_t)clamp_i64(seen.first - first_key, 0, VEC_LANES),
                   (ivec){0} + (int32_t)clamp_i64(seen.end - first_key, 0, VEC_LANES));
}

/// A head's sink, or -inf.
static inline float sink_of(const ad_attention_problem *p, int64_t head) {
  return tensor_is_given(&p->sinks) ? load_element(p->sinks.dtype, p->sinks.data, head * p->sinks.strides[0])
                                    : -INFINITY;
}

/// A row with no key yet has max = -inf, and -inf - -inf is NaN. Shifting by 0 keeps its weights at 0.
INLINE vec shift_for(vec max) { return vec_keep(max != -INFINITY, max); }

// Each exponential in flight takes three registers.
enum { EXPONENTIALS_AT_ONCE = VEC_REGISTERS == 32 ? 6 : 4 };

/// A weight below 2^-100 counts for nothing beside the largest, which is 1, and its products would be subnormal, which
/// some cores are very slow at.
enum { WEIGHT_BITS = 100 };

/// x[i] = exp(x[i] * scale), for x <= 0, to 2e-7, and exactly 1 at 0. From 2^-bits down it is 0. The vectors are
/// interleaved, since each alone is a dependency chain of some 45 cycles.
INLINE void exponentials_down_to(int bits, int count, vec x[], float scale) {
  // Adding 1.5 * 2^23 rounds to a whole number n. With `bits` more, the low bits are the exponent field of
  // 2^(n + bits - 127), which is that of 0 at n = -bits. The polynomial brings the 2^(127 - bits) back.
  const vec rounder = vec_splat(0x1.8p23f + (float)bits), rate = vec_splat(scale * LOG2_E);
  const float gain = f32_from_bits((uint32_t)(254 - bits) << 23);
  // 2^f, with the least relative error on -0.5..0.5.
  static const float terms[] = {1.32647273e-3f, 9.67151277e-3f, 5.55073374e-2f, 2.40222421e-1f, 6.93146978e-1f, 1.0f};
  vec whole[8], fraction[8];
  UNROLL for (int i = 0; i < count; i++) x[i] = vec_max(vec_splat((float)-bits / (scale * LOG2_E)), x[i]);
  UNROLL for (int i = 0; i < count; i++) whole[i] = vec_fma(x[i], rate, rounder);
  UNROLL for (int i = 0; i < count; i++) fraction[i] = vec_fma(x[i], rate, rounder - whole[i]);
  UNROLL for (int i = 0; i < count; i++) x[i] = vec_splat(terms[0] * gain);
  UNROLL for (int term = 1; term < COUNT_OF(terms); term++) {
    UNROLL for (int i = 0; i < count; i++) x[i] = vec_fma(x[i], fraction[i], vec_splat(terms[term] * gain));
  }
  UNROLL for (int i = 0; i < count; i++) x[i] *= (vec)((uvec)whole[i] << 23);
}

INLINE void exponentials(int count, vec x[], float scale) { exponentials_down_to(WEIGHT_BITS, count, x, scale); }

INLINE vec exponential(vec x, float scale) {
  exponentials(1, &x, scale);
  return x;
}

/// The halves of each lane's row key, as base/dropout.h defines it.
typedef struct {
  uvec low, high;
} dropout_keys;

static inline uint64_t dropout_key_of(const ad_subproblem *subproblem, ad_attention_row row) {
  return dropout_skip_keys(dropout_row_key(subproblem->problem->seed, subproblem->batch, row.head, row.query),
                           (uint32_t)subproblem->sequence.padding);
}

INLINE dropout_keys dropout_keys_splat(uint64_t key) {
  return (dropout_keys){(uvec){0} + (uint32_t)key, (uvec){0} + (uint32_t)(key >> 32)};
}

/// Set in the lanes whose weight stays. `keys` are the keys' positions.
INLINE ivec dropout_keeps(const ad_attention_problem *p, dropout_keys row, uvec keys) {
  uvec x = keys * DROPOUT_KEY_MULTIPLIER + row.low;
  x = (x ^ x >> 16) * DROPOUT_MIX_1 + row.high;
  x = (x ^ x >> 13) * DROPOUT_MIX_2;
  return (ivec)((x ^ x >> 16) >> 2) >= p->dropout_threshold;
}

#define finish_row PER_ISA(ad_finish_row)
#define end_lanes PER_ISA(ad_end_lanes)
#define merge_rows PER_ISA(ad_merge_rows)

/// Where every forward kernel ends: writes a row's outputs, or its partial row. Overwrites `values`, which is padded
/// to whole vectors.
void finish_row(const ad_attention_task *task, const score_rule *rule, int64_t row, float max, float sum,
                float *values);

/// Likewise for `rows` that lie in the lanes of one vector, but for their values. Returns where those go.
row_targets end_lanes(const ad_attention_task *task, const score_rule *rule, ad_range rows, vec max, vec sum);

void merge_rows(const ad_attention_task *task, int64_t parts);

#endif
