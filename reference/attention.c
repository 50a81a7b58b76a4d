// Attention forward, step by step as include/anydim/attention.h defines it.
#include "reference/attention.h"

#include "reference/element.h"

// A position is a sum of 64-bit arguments, any of which may be at its limit.
__extension__ typedef __int128 position;

static int64_t clamp(position value, int64_t low, int64_t high) {
  return value < low ? low : value > high ? high : (int64_t)value;
}

ref_key_range ref_attention_keys(const anydim_attention_args *args, int64_t b, int64_t i) {
  int64_t keys = args->k.shape[2];
  if (args->kv_lengths.dtype) keys = clamp((int64_t)ref_get(&args->kv_lengths, 0, b), 0, keys);
  const position p = (position)i + args->offset + (args->align == ANYDIM_ALIGN_END ? keys - args->q.shape[2] : 0);

  ref_key_range range = {0, keys};
  if (args->causal) range.end = clamp(p + 1, 0, range.end);
  if (args->window_right >= 0) range.end = clamp(p + args->window_right + 1, 0, range.end);
  if (args->window_left >= 0) range.first = clamp(p - args->window_left, 0, range.end);
  return range;
}

static double dot(const double *a, const double *b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; i++) sum += a[i] * b[i];
  return sum;
}

// What the mask adds to the score of key j: -inf removes the key.
static double mask_term(const anydim_attention_args *args, int64_t row, int64_t j) {
  if (!args->mask.dtype) return 0;
  const int64_t shape[] = {args->q.shape[0], args->q.shape[1], args->q.shape[2], args->k.shape[2]};
  const anydim_tensor mask = ref_broadcast(&args->mask, 4, shape);
  const double value = ref_get(&mask, row, j);
  if (mask.dtype != ANYDIM_BOOL) return value;
  return value != 0 ? 0 : -INFINITY;
}

double ref_attention_row(const anydim_attention_args *args, int64_t row, double *out, double *lse) {
  const int64_t heads = args->q.shape[1], queries = args->q.shape[2], kv_heads = args->k.shape[1];
  const int64_t dim = args->q.shape[3], value_dim = args->v.shape[3];
  const int64_t b = row / queries / heads, h = row / queries % heads;
  const int64_t first_key_row = (b * kv_heads + h / (heads / kv_heads)) * args->k.shape[2];
  const double scale = isnan(args->scale) ? 1 / sqrt((double)dim) : args->scale;
  const ref_key_range keys = ref_attention_keys(args, b, row % queries);

  double q[ANYDIM_MAX_HEAD_DIM], k[ANYDIM_MAX_HEAD_DIM], v[ANYDIM_MAX_HEAD_DIM];
  ref_load_row(&args->q, row, q);
  for (int64_t d = 0; d < value_dim; d++) out[d] = 0;
  double largest = -INFINITY, total = 0, squared_terms = 0;
  for (int64_t j = keys.first; j < keys.end; j++) {
    const double added = mask_term(args, row, j);
    if (added == -INFINITY) continue;
    ref_load_row(&args->k, first_key_row + j, k);
    ref_load_row(&args->v, first_key_row + j, v);
    double score = scale * dot(q, k, dim);
    if (args->softcap > 0) score = args->softcap * tanh(score / args->softcap);
    score += added;
    const double shrink = score > largest ? exp(largest - score) : 1;
    largest = fmax(largest, score);
    const double weight = exp(score - largest);
    total = total * shrink + weight;
    for (int64_t d = 0; d < value_dim; d++) out[d] = out[d] * shrink + weight * v[d];
    squared_terms = squared_terms * shrink * shrink + weight * weight * dot(v, v, value_dim);
  }
  if (lse) *lse = largest + log(total);
  if (total == 0) return 0;
  for (int64_t d = 0; d < value_dim; d++) out[d] /= total;
  return squared_terms / (total * total);
}
