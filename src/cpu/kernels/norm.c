// The loops of the norms. A group of rows is read from memory once, measured, and finished while it is in the cache.
#include "cpu/norm.h"

#include <math.h>

#include "cpu/kernels/blocks.h"

// Sums are taken in blocks, so that no chain of additions is long.
enum { CHAINS = 4, STRIDE = CHAINS * VEC_LANES, BLOCK = 64 * STRIDE };

// normalized = (x - center) * scale + offset. The center is near enough to the mean for the subtraction to be exact
// where that matters, and the offset holds the rest of the mean, which one f32 could not.
typedef struct {
  float center, scale, offset;
} moments;

typedef struct {
  float first, second;
} means;

INLINE vec keep_first(vec x, int count) { return vec_keep(vec_lane_numbers() < count, x); }

// Of x - center, and of its square.
INLINE means row_means(const float *x, int64_t width, float center) {
  vec sum = vec_zero(), squares = vec_zero();
  int64_t j = 0;
  while (j + STRIDE <= width) {
    vec sums[CHAINS] = {0}, products[CHAINS] = {0};
    for (const int64_t end = min_i64(j + BLOCK, width); j + STRIDE <= end; j += STRIDE) {
      UNROLL for (int k = 0; k < CHAINS; k++) {
        const vec d = vec_load(x + j + k * VEC_LANES) - center;
        sums[k] += d;
        products[k] = vec_fma(d, d, products[k]);
      }
    }
    sum += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    squares += (products[0] + products[1]) + (products[2] + products[3]);
  }
  for (; j < width; j += VEC_LANES) {
    const int count = (int)min_i64(width - j, VEC_LANES);
    const vec d = keep_first(vec_load_first(x + j, count) - center, count);
    sum += d;
    squares = vec_fma(d, d, squares);
  }
  return (means){vec_sum(sum) / (float)width, vec_sum(squares) / (float)width};
}

// The variance is the mean square less the squared mean, which is accurate only about a center near the mean. Most rows
// have a mean near 0. Any other is measured again, about the mean that the first try found.
static moments measure(const ad_norm_block *block, const float *x) {
  float center = 0.0f;
  means m = row_means(x, block->width, center);
  if (!block->centered) return (moments){0.0f, 1.0f / sqrtf(m.second + block->epsilon), 0.0f};
  if (!(2.0f * m.first * m.first < m.second)) {
    center = m.first;
    m = row_means(x, block->width, center);
  }
  const float variance = m.second - m.first * m.first;
  const float scale = 1.0f / sqrtf((variance < 0.0f ? 0.0f : variance) + block->epsilon);
  return (moments){center, scale, -m.first * scale};
}

INLINE vec normalize(vec x, moments m) { return vec_fma(x - m.center, vec_splat(m.scale), vec_splat(m.offset)); }

// `count` is either the constant VEC_LANES, or the rest of a row.
INLINE vec load(const float *from, int count) {
  return count == VEC_LANES ? vec_load(from) : vec_load_first(from, count);
}

INLINE void store(float *to, vec x, int count) {
  if (count == VEC_LANES)
    vec_store(to, x);
  else
    vec_store_first(to, x, count);
}

INLINE vec forward_vector(const float *x, const float *weight, const float *bias, moments m, int64_t j, int count) {
  return vec_fma(normalize(load(x + j, count), m), load(weight + j, count), load(bias + j, count));
}

static void forward_row(const ad_norm_block *block, float *out, const float *x, moments m, upcoming_row next) {
  const float *weight = block->weight, *bias = block->bias;
  const int64_t whole = round_down(block->width, VEC_LANES);
  const int rest = (int)(block->width - whole);
  for (int64_t j = 0; j < whole; j += VEC_LANES) {
    prefetch_element(next, j);
    vec_store(out + j, forward_vector(x, weight, bias, m, j, VEC_LANES));
  }
  if (rest > 0) vec_store_first(out + whole, forward_vector(x, weight, bias, m, whole, rest), rest);
}

static void forward(const ad_norm_block *block) {
  for (int64_t first = 0; first < block->rows; first += block->group_rows) {
    const int64_t rows = min_i64(block->group_rows, block->rows - first);
    const ad_view from = view_from(&block->x, first, 0), to = view_from(&block->out, first, 0);
    const f32_rows x = rows_to_read(block->scratch, &from, rows, block->width);
    const f32_rows out = rows_to_write(block->scratch, &to, block->width);
    moments m[MAX_GROUP_ROWS];
    for (int64_t i = 0; i < rows; i++) m[i] = measure(block, row_of(x, i));
    for (int64_t i = 0; i < rows; i++)
      forward_row(block, row_of(out, i), row_of(x, i), m[i], upcoming(&from, rows + i));
    finish_writing(&to, out, rows, block->width);
  }
}

// Backward, with n the normalized row and g = grad_out * weight: grad_x = scale * (g - mean(g) - n * mean(g * n)).
typedef struct {
  const float *x, *grad_out, *weight;
  float *grad_weight, *grad_bias;
  moments m;
  upcoming_row next_x, next_grad_out;
} backward_row;

INLINE void gather_vector(const backward_row *r, int64_t j, int count, vec *sum_g, vec *sum_gn) {
  const vec grad_out = load(r->grad_out + j, count), g = grad_out * load(r->weight + j, count);
  vec n = normalize(load(r->x + j, count), r->m);
  if (count < VEC_LANES) n = keep_first(n, count);
  *sum_g += g;
  *sum_gn = vec_fma(g, n, *sum_gn);
  vec_store(r->grad_weight + j, vec_fma(grad_out, n, vec_load(r->grad_weight + j)));
  vec_store(r->grad_bias + j, grad_out + vec_load(r->grad_bias + j));
}

// Adds the row to the gradients of weight and bias, and returns mean(g) and mean(g * n).
static means gather_row(backward_row r, int64_t width) {
  const int64_t whole = round_down(width, VEC_LANES);
  vec sum_g = vec_zero(), sum_gn = vec_zero();
  for (int64_t first = 0; first < whole; first += BLOCK) {
    vec g = vec_zero(), gn = vec_zero();
    for (int64_t j = first; j < min_i64(first + BLOCK, whole); j += VEC_LANES) {
      prefetch_element(r.next_x, j);
      gather_vector(&r, j, VEC_LANES, &g, &gn);
    }
    sum_g += g;
    sum_gn += gn;
  }
  if (whole < width) gather_vector(&r, whole, (int)(width - whole), &sum_g, &sum_gn);
  return (means){vec_sum(sum_g) / (float)width, vec_sum(sum_gn) / (float)width};
}

INLINE void grad_x_vector(float *grad_x, const backward_row *r, means of_g, int64_t j, int count) {
  const vec centered_g = vec_fma(load(r->grad_out + j, count), load(r->weight + j, count), vec_splat(-of_g.first));
  const vec n = normalize(load(r->x + j, count), r->m);
  store(grad_x + j, vec_fma(n, vec_splat(-of_g.second), centered_g) * r->m.scale, count);
}

static void grad_x_row(float *grad_x, backward_row r, means of_g, int64_t width) {
  const int64_t whole = round_down(width, VEC_LANES);
  for (int64_t j = 0; j < whole; j += VEC_LANES) {
    prefetch_element(r.next_grad_out, j);
    grad_x_vector(grad_x, &r, of_g, j, VEC_LANES);
  }
  if (whole < width) grad_x_vector(grad_x, &r, of_g, whole, (int)(width - whole));
}

static void backward_group(const ad_norm_block *block, int64_t first, int64_t rows) {
  const int64_t width = block->width;
  const ad_view x_view = view_from(&block->x, first, 0), grad_out_view = view_from(&block->grad_out, first, 0);
  const f32_rows x = rows_to_read(block->scratch, &x_view, rows, width);
  const f32_rows grad_out = rows_to_read(block->scratch + rows * width, &grad_out_view, rows, width);
  backward_row r[MAX_GROUP_ROWS];
  means of_g[MAX_GROUP_ROWS];
  for (int64_t i = 0; i < rows; i++)
    r[i] = (backward_row){row_of(x, i),
                          row_of(grad_out, i),
                          block->weight,
                          block->grad_weight,
                          block->grad_bias,
                          measure(block, row_of(x, i)),
                          upcoming(&x_view, rows + i),
                          upcoming(&grad_out_view, rows + i)};
  for (int64_t i = 0; i < rows; i++) {
    of_g[i] = gather_row(r[i], width);
    if (!block->centered) of_g[i].first = 0.0f;
  }
  if (!block->out.data) return;
  const ad_view to = view_from(&block->out, first, 0);
  const f32_rows grad_x = rows_to_write(block->scratch, &to, width);
  for (int64_t i = 0; i < rows; i++) grad_x_row(row_of(grad_x, i), r[i], of_g[i], width);
  finish_writing(&to, grad_x, rows, width);
}

static void backward(const ad_norm_block *block) {
  for (int64_t first = 0; first < block->rows; first += block->group_rows)
    backward_group(block, first, min_i64(block->group_rows, block->rows - first));
}

static const float *as_f32(float *scratch, const ad_view *from, int64_t width) {
  return rows_to_read(scratch, from, 1, width).data;
}

const ad_norm_loops PER_ISA(ad_norm_loops) = {as_f32, forward, backward};
