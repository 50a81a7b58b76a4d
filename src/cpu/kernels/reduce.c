// The loops of softmax and sum.
#include "cpu/reduce.h"

#include <math.h>

#include "cpu/kernels/blocks.h"
#include "cpu/simd/math.h"

// Four chains hide the latency of an addition.
enum { CHAINS = 4, STRIDE = CHAINS * VEC_LANES };

// The last `count` elements of a row, fewer than a vector, and then -inf.
INLINE vec load_tail(const float *x, int64_t count) {
  return vec_select(vec_lane_numbers() < (int)count, vec_load_first(x, (int)count), vec_splat(-INFINITY));
}

static float row_largest(const float *x, int64_t width) {
  vec chains[CHAINS];
  UNROLL for (int k = 0; k < CHAINS; k++) chains[k] = vec_splat(-INFINITY);
  int64_t j = 0;
  for (; j + STRIDE <= width; j += STRIDE) {
    UNROLL for (int k = 0; k < CHAINS; k++) chains[k] = vec_max(chains[k], vec_load(x + j + k * VEC_LANES));
  }
  for (; j + VEC_LANES <= width; j += VEC_LANES) chains[0] = vec_max(chains[0], vec_load(x + j));
  if (j < width) chains[1] = vec_max(chains[1], load_tail(x + j, width - j));
  return vec_largest(vec_max(vec_max(chains[0], chains[1]), vec_max(chains[2], chains[3])));
}

// out = exp(x - largest). Returns their sum, taken in blocks so that no chain of additions is long. A NaN that
// row_largest has dropped comes back here.
static float row_exponentials(float *out, const float *x, int64_t width, float largest, upcoming_row next) {
  enum { BLOCK = 64 * VEC_LANES };
  // A row that is all -inf would give -inf - -inf, which is NaN. Shifting by 0 keeps its weights at 0.
  const float shift = largest == -INFINITY ? 0.0f : largest;
  const int64_t whole = round_down(width, VEC_LANES);
  vec total = vec_zero();
  for (int64_t first = 0; first < whole; first += BLOCK) {
    vec sum = vec_zero();
    for (int64_t j = first; j < min_i64(first + BLOCK, whole); j += VEC_LANES) {
      prefetch_element(next, j);
      const vec e = vec_exp_nonpositive(vec_load(x + j) - shift);
      vec_store(out + j, e);
      sum += e;
    }
    total += sum;
  }
  if (whole < width) {
    const vec e = vec_exp_nonpositive(load_tail(x + whole, width - whole) - shift);
    vec_store_first(out + whole, e, (int)(width - whole));
    total += e;
  }
  return vec_sum(total);
}

static void row_divide(float *x, int64_t width, float sum) {
  const float scale = sum == 0.0f ? 0.0f : 1.0f / sum;
  int64_t j = 0;
  for (; j + VEC_LANES <= width; j += VEC_LANES) vec_store(x + j, vec_load(x + j) * scale);
  if (j < width) vec_store_first(x + j, vec_load_first(x + j, (int)(width - j)) * scale, (int)(width - j));
}

// Leaves the exponentials in `to`.
static void measure_rows(const ad_softmax_block *block, f32_rows to, ad_exp_sum *sums) {
  const f32_rows x = rows_to_read(block->scratch, &block->x, block->rows, block->columns);
  for (int64_t i = 0; i < block->rows; i++) sums[i].largest = row_largest(row_of(x, i), block->columns);
  for (int64_t i = 0; i < block->rows; i++)
    sums[i].sum = row_exponentials(row_of(to, i), row_of(x, i), block->columns, sums[i].largest,
                                   upcoming(&block->x, block->rows + i));
}

static void softmax(const ad_softmax_block *block) {
  ad_exp_sum sums[MAX_GROUP_ROWS];
  const f32_rows out = rows_to_write(block->scratch, &block->out, block->columns);
  measure_rows(block, out, sums);
  for (int64_t i = 0; i < block->rows; i++) row_divide(row_of(out, i), block->columns, sums[i].sum);
  finish_writing(&block->out, out, block->rows, block->columns);
}

static void measure_piece(const ad_softmax_block *block, ad_exp_sum *sums) {
  measure_rows(block, (f32_rows){block->scratch, block->columns}, sums);
}

static void finish_piece(const ad_softmax_block *block, const ad_exp_sum *sums) {
  const f32_rows x = rows_to_read(block->scratch, &block->x, block->rows, block->columns);
  const f32_rows out = rows_to_write(block->scratch, &block->out, block->columns);
  for (int64_t i = 0; i < block->rows; i++) {
    row_exponentials(row_of(out, i), row_of(x, i), block->columns, sums[i].largest, upcoming(&block->x, i));
    row_divide(row_of(out, i), block->columns, sums[i].sum);
  }
  finish_writing(&block->out, out, block->rows, block->columns);
}

static float row_sum(const float *x, int64_t width) {
  vec chains[CHAINS] = {0};
  int64_t j = 0;
  for (; j + STRIDE <= width; j += STRIDE) {
    UNROLL for (int k = 0; k < CHAINS; k++) chains[k] += vec_load(x + j + k * VEC_LANES);
  }
  for (; j + VEC_LANES <= width; j += VEC_LANES) chains[0] += vec_load(x + j);
  if (j < width) chains[1] += vec_load_first(x + j, (int)(width - j));
  return vec_sum((chains[0] + chains[1]) + (chains[2] + chains[3]));
}

static void sum_along(const ad_view *x, int64_t rows, int64_t columns, const ad_view *out) {
  _Alignas(AD_CACHE_LINE_BYTES) float scratch[AD_MAX_TERMS_ALONG], sums[AD_MAX_SUMS];
  const int64_t group_rows = AD_MAX_TERMS_ALONG / max_i64(columns, 1);
  for (int64_t first = 0; first < rows; first += group_rows) {
    const ad_view group = view_from(x, first, 0);
    const int64_t count = min_i64(group_rows, rows - first);
    const f32_rows terms = rows_to_read(scratch, &group, count, columns);
    for (int64_t i = 0; i < count; i++) sums[first + i] = row_sum(row_of(terms, i), columns);
  }
  store_row(out->dtype, out->data, out->row_stride, sums, rows);
}

// sums += the `count` rows of `terms`. `sums` has room for a whole last vector.
INLINE void add_rows(float *sums, f32_rows terms, int count, int64_t width) {
  int64_t j = 0;
  for (; j + VEC_LANES <= width; j += VEC_LANES) {
    vec sum = vec_load(terms.data + j);
    UNROLL for (int i = 1; i < count; i++) sum += vec_load(row_of(terms, i) + j);
    vec_store(sums + j, vec_load(sums + j) + sum);
  }
  if (j == width) return;
  vec sum = vec_zero();
  UNROLL for (int i = 0; i < count; i++) sum += vec_load_first(row_of(terms, i) + j, (int)(width - j));
  vec_store(sums + j, vec_load(sums + j) + sum);
}

static void sum_across(const ad_view *x, int64_t rows, int64_t columns, const ad_view *out) {
  enum { TOGETHER = 4, STRIP = 1024 };
  _Alignas(AD_CACHE_LINE_BYTES) float scratch[TOGETHER * STRIP], sums[AD_MAX_SUMS];
  memset(sums, 0, (size_t)round_up(rows, VEC_LANES) * sizeof *sums);
  const ad_view turned = {x->data, x->dtype, x->column_stride, x->row_stride};
  for (int64_t term = 0, count; term < columns; term += count) {
    count = columns - term >= TOGETHER ? TOGETHER : 1;
    for (int64_t first = 0; first < rows; first += STRIP) {
      const ad_view strip = view_from(&turned, term, first);
      const int64_t width = min_i64(STRIP, rows - first);
      const f32_rows terms = rows_to_read(scratch, &strip, count, width);
      if (count == TOGETHER)
        add_rows(sums + first, terms, TOGETHER, width);
      else
        add_rows(sums + first, terms, 1, width);
    }
  }
  store_row(out->dtype, out->data, out->row_stride, sums, rows);
}

const ad_reduce_loops PER_ISA(ad_reduce_loops) = {softmax, measure_piece, finish_piece, sum_along, sum_across};
