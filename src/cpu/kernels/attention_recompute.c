// Recomputes a tile of weights and its gradients. Each option is a pass of its own over the tile, which is in L1.
#include "cpu/kernels/attention_recompute.h"

#include "cpu/kernels/rows.h"

void lay_out_recompute(recompute *work, const ad_attention_problem *p, ad_arena *arena) {
  work->problem = p;
  work->rule = score_rule_of(p);
  float **const tiles[] = {&work->weights, &work->gradients, &work->mask, &work->slopes, &work->kept};
  for (int i = 0; i < COUNT_OF(tiles); i++) *tiles[i] = ad_arena_floats(arena, AD_STEP_ROWS * TILE_LANES);
  work->span_rows = ad_arena_floats(arena, AD_STEP_ROWS * SPAN_ROW_FLOATS);
  work->key_tiles = ad_arena_floats(arena, AD_SPAN_KEYS * p->dim);
  work->value_tiles = ad_arena_floats(arena, AD_SPAN_KEYS * p->value_dim);
  work->query_panels = ad_arena_floats(arena, panel_floats(AD_STEP_ROWS, p->dim));
  work->grad_out_panels = ad_arena_floats(arena, panel_floats(AD_STEP_ROWS, p->value_dim));
}

void load_span(recompute *work, const ad_attention_unit *unit, ad_range keys) {
  const ad_attention_problem *p = work->problem;
  work->unit = *unit;
  work->keys = (ad_range){keys.first, clamp_i64(unit->keys, keys.first, keys.end)};
  for (int tile = 0; tile < tiles_of_span(work); tile++) {
    float *key_tile = work->key_tiles + tile * TILE_LANES * p->dim;
    float *value_tile = work->value_tiles + tile * TILE_LANES * p->value_dim;
    row_list rows;
    list_keys(&rows, &p->k, unit, keys_of_tile(work, tile));
    pack_tile(key_tile, &rows);
    scale_tile(key_tile, p->dim, work->rule.query_factor);
    list_keys(&rows, &p->v, unit, keys_of_tile(work, tile));
    pack_tile(value_tile, &rows);
    if (!work->paired) continue;
    pair_tile(key_tile, p->dim);
    pair_tile(value_tile, p->value_dim);
  }
}

void load_step(recompute *work, int64_t first_row, int64_t row_stride, int rows) {
  const ad_attention_problem *p = work->problem;
  const ad_attention_unit *unit = &work->unit;
  const anydim_tensor *grad_out = &work->pass->problem->grad_out;
  work->first_row = first_row;
  work->row_stride = row_stride;
  work->rows = rows;
  expect_nothing(&work->upcoming);
  start_list(&work->queries, &p->q);
  start_list(&work->grad_outs, grad_out);
  for (int i = 0; i < rows; i++) {
    const ad_attention_row place = work->places[i] = unit_row(unit, first_row + i * row_stride);
    work->row_keys[i] = keys_of_query(unit, place.query);
    work->queries.starts[work->queries.count++] = query_address(&p->q, unit, place);
    work->grad_outs.starts[work->grad_outs.count++] = query_address(grad_out, unit, place);
    work->deltas[i] = *(const float *)query_address(&work->pass->deltas, unit, place);
    // A row with no key has lse = -inf, and -inf - -inf is NaN. Taking +inf away keeps its weights at 0.
    const float lse = *(const float *)query_address(&p->lse, unit, place);
    work->lse[i] = lse == -INFINITY ? INFINITY : lse;
    if (p->dropout_threshold) work->dropout_keys[i] = dropout_key_of(unit, place);
  }
  pack_panels(work->query_panels, &work->queries);
  pack_panels(work->grad_out_panels, &work->grad_outs);
  if (!work->paired) return;
  pair_panels(work->query_panels, p->dim, rows, p->dim);
  pair_panels(work->grad_out_panels, p->value_dim, rows, p->value_dim);
}

// The part of the step and the span that one tile covers.
typedef struct {
  ad_range keys;
  int first, count; // Rows of the step.
} patch;

static patch patch_of(const recompute *work, int tile) {
  const ad_range keys = keys_of_tile(work, tile), seen = rows_of_keys(&work->unit, keys);
  const int64_t first = divide_up(max_i64(seen.first - work->first_row, 0), work->row_stride);
  const int64_t end = min_i64(divide_up(max_i64(seen.end - work->first_row, 0), work->row_stride), work->rows);
  if (first >= end) return (patch){keys, 0, 0};
  const int64_t panel_first = round_down(first, PANEL_ROWS);
  return (patch){keys, (int)panel_first, (int)(min_i64(round_up(end, PANEL_ROWS), work->rows) - panel_first)};
}

// Returns whether the mask keeps anything.
static bool load_mask(const recompute *work, patch at) {
  const ad_attention_problem *p = work->problem;
  ivec kept = {0};
  for (int row = 0; row < at.count; row++) {
    float *mask = work->mask + row * TILE_LANES;
    UNROLL for (int i = 0; i < TILE_LANES; i += VEC_LANES) vec_store(mask + i, vec_splat(removing_value(p)));
    load_row(mask, p->mask.dtype, mask_address(&p->mask, &work->unit, work->places[at.first + row], at.keys.first),
             p->mask.strides[3], range_size(at.keys));
    UNROLL for (int i = 0; i < TILE_LANES; i += VEC_LANES) kept |= vec_load(mask + i) != removing_value(p);
  }
  return vec_any(kept);
}

static void apply_rule(const recompute *work, patch at) {
  const ad_attention_problem *p = work->problem;
  for (int i = 0; i < at.count * TILE_LANES; i += VEC_LANES) {
    const vec scores = score_of(p, &work->rule, vec_load(work->weights + i));
    if (p->softcap > 0) { // The slope of c * tanh(x / c) is 1 - tanh^2.
      const vec squashed = scores / p->softcap;
      vec_store(work->slopes + i, vec_fma(-squashed, squashed, vec_splat(1)));
    }
    vec_store(work->weights + i, tensor_is_given(&p->mask) ? apply_mask(p, scores, vec_load(work->mask + i)) : scores);
  }
}

static bool sees_all(ad_range seen, ad_range keys) { return seen.first <= keys.first && seen.end >= keys.end; }

static void apply_band(const recompute *work, patch at) {
  const ad_range *seen = work->row_keys + at.first;
  if (sees_all(seen[0], at.keys) && sees_all(seen[at.count - 1], at.keys)) return;
  for (int row = 0; row < at.count; row++) {
    if (sees_all(seen[row], at.keys)) continue;
    const int32_t first = (int32_t)clamp_i64(seen[row].first - at.keys.first, 0, TILE_LANES);
    const int32_t end = (int32_t)clamp_i64(seen[row].end - at.keys.first, 0, TILE_LANES);
    UNROLL for (int i = 0; i < TILE_LANES; i += VEC_LANES) {
      const ivec keys = vec_lane_numbers() + i;
      float *scores = work->weights + row * TILE_LANES + i;
      vec_store(scores, vec_select((keys < first) | (keys >= end), vec_splat(-INFINITY), vec_load(scores)));
    }
  }
}

// What dropout multiplied each weight by.
static void find_kept(const recompute *work, patch at) {
  const ad_attention_problem *p = work->problem;
  for (int row = 0; row < at.count; row++) {
    const dropout_keys row_key = dropout_keys_splat(work->dropout_keys[at.first + row]);
    UNROLL for (int i = 0; i < TILE_LANES; i += VEC_LANES) {
      const ivec keeps = dropout_keeps(p, row_key, (uvec)vec_lane_numbers() + (uint32_t)(at.keys.first + i));
      vec_store(work->kept + row * TILE_LANES + i, vec_keep(keeps, vec_splat(p->dropout_scale)));
    }
  }
}

static void multiply_by(float *tile, const float *factors, int rows) {
  for (int i = 0; i < rows * TILE_LANES; i += VEC_LANES)
    vec_store(tile + i, vec_load(tile + i) * vec_load(factors + i));
}

// Scores become P, and dP becomes dS. Rounding in lse can leave a score above it, and no weight is above 1.
INLINE void weigh_rows(int rows, float *weights, float *gradients, const float *lse, const float *deltas, float unit) {
  vec x[8];
  UNROLL for (int i = 0; i < rows * TILE_VECTORS; i++) {
    const vec shifted = vec_fma(vec_load(weights + i * VEC_LANES), vec_splat(unit), vec_splat(-lse[i / TILE_VECTORS]));
    x[i] = vec_min(vec_zero(), shifted);
  }
  exponentials(rows * TILE_VECTORS, x, 1);
  UNROLL for (int i = 0; i < rows * TILE_VECTORS; i++) {
    vec_store(weights + i * VEC_LANES, x[i]);
    vec_store(gradients + i * VEC_LANES, x[i] * (vec_load(gradients + i * VEC_LANES) - deltas[i / TILE_VECTORS]));
  }
}

static void weigh(const recompute *work, patch at) {
  enum { ROWS = EXPONENTIALS_AT_ONCE / TILE_VECTORS };
  const float *lse = work->lse + at.first, *deltas = work->deltas + at.first, unit = work->rule.score_unit;
  float *weights = work->weights, *gradients = work->gradients;
  int row = 0;
  for (; row + ROWS <= at.count; row += ROWS)
    weigh_rows(ROWS, weights + row * TILE_LANES, gradients + row * TILE_LANES, lse + row, deltas + row, unit);
  for (; row < at.count; row++)
    weigh_rows(1, weights + row * TILE_LANES, gradients + row * TILE_LANES, lse + row, deltas + row, unit);
}

static void keep_gradients(const recompute *work, patch at, purpose use) {
  const bool paired = work->paired && use == FOR_INPUTS;
  float *to = work->span_rows + at.first * SPAN_ROW_FLOATS + floats_for_steps(paired, at.keys.first - work->keys.first);
  const float *from = work->gradients;
  for (int row = 0; row < at.count; row++, to += SPAN_ROW_FLOATS, from += TILE_LANES) {
    if (paired) {
      UNROLL for (int i = 0; i < TILE_LANES; i += 2 * VEC_LANES) {
        vec_store(to + i / 2, vec_pair_neighbours(vec_load(from + i), vec_load(from + i + VEC_LANES)));
      }
      continue;
    }
    UNROLL for (int i = 0; i < TILE_LANES; i += VEC_LANES) {
      vec_store(to + i, use == FOR_MASK ? vec_load(to + i) + vec_load(from + i) : vec_load(from + i));
    }
  }
}

static void multiply_rows(recompute *work, float *out, const float *panels, const float *tiles, int64_t dim, int tile,
                          patch at) {
  multiply_panels(&(tile_product){.panels = panels + at.first * dim,
                                  .panel_steps = dim,
                                  .tile = tiles + tile * TILE_LANES * dim,
                                  .out = out,
                                  .rows = at.count,
                                  .steps = (int)dim,
                                  .vectors = TILE_VECTORS,
                                  .paired = work->paired,
                                  .upcoming = &work->upcoming});
}

ad_range recompute_tile(recompute *work, int tile, purpose use) {
  const ad_attention_problem *p = work->problem;
  const patch at = patch_of(work, tile);
  if (at.count <= 0) return (ad_range){0};
  if (tensor_is_given(&p->mask) && !load_mask(work, at)) {
    memset(work->gradients, 0, (size_t)at.count * TILE_LANES * sizeof(float));
    keep_gradients(work, at, use);
    return (ad_range){0};
  }
  multiply_rows(work, work->weights, work->query_panels, work->key_tiles, p->dim, tile, at);
  multiply_rows(work, work->gradients, work->grad_out_panels, work->value_tiles, p->value_dim, tile, at);
  if (work->rule.needs_logits || tensor_is_given(&p->mask)) apply_rule(work, at);
  apply_band(work, at);
  if (p->dropout_threshold) {
    find_kept(work, at);
    multiply_by(work->gradients, work->kept, at.count);
  }
  weigh(work, at);
  if (use == FOR_INPUTS && p->dropout_threshold) multiply_by(work->weights, work->kept, at.count);
  if (use == FOR_INPUTS && p->softcap > 0) multiply_by(work->gradients, work->slopes, at.count);
  keep_gradients(work, at, use);
  return (ad_range){at.first, at.first + at.count};
}
