// Products with a few rows, as in decoding. Their time is that of reading b, so b is read once, where it lies, in
// several long runs at a time, and converted in the registers.
#include "cpu/kernels/gemm.h"

enum { AHEAD_BYTES = 512 }; // How far along each run is asked for in advance.

// sums[i][j] += a[i][0..depth) · b[0..depth)[j], for `vectors` of columns from `column`. Of the last, `lanes` exist.
INLINE void axpy_tile(anydim_dtype dtype, f32_rows sums, f32_rows a, const void *b, int64_t stride, int64_t column,
                      int64_t rows, int depth, int vectors, int lanes) {
  enum { MAX_DEPTH = 8 };
  vec values[MAX_DEPTH][TILE_VECTORS];
  UNROLL for (int p = 0; p < depth; p++) {
    UNROLL for (int v = 0; v < vectors; v++) {
      const int64_t at = p * stride + column + v * VEC_LANES;
      values[p][v] = lanes == VEC_LANES ? vec_load_as(dtype, b, at) : vec_load_first_as(dtype, b, at, lanes);
    }
  }
  for (int64_t row = 0; row < rows; row++) {
    vec terms[TILE_VECTORS];
    UNROLL for (int p = 0; p < depth; p++) {
      const vec factor = vec_splat(a.data[row * a.stride + p]);
      UNROLL for (int v = 0; v < vectors; v++) terms[v] =
          p ? vec_fma(factor, values[p][v], terms[v]) : factor * values[p][v];
    }
    float *to = sums.data + row * sums.stride + column;
    UNROLL for (int v = 0; v < vectors; v++) vec_store(to + v * VEC_LANES, vec_load(to + v * VEC_LANES) + terms[v]);
  }
}

INLINE void axpy_rows(anydim_dtype dtype, f32_rows sums, f32_rows a, const void *b, int64_t stride, int64_t rows,
                      int64_t columns, int depth, int64_t ahead_bytes) {
  const int64_t bytes = dtype_bytes(dtype);
  int64_t column = 0;
  for (; column + TILE_COLUMNS <= columns; column += TILE_COLUMNS) {
    UNROLL for (int p = 0; p < depth; p++) {
      UNROLL for (int64_t line = 0; line < TILE_COLUMNS * bytes; line += AD_CACHE_LINE_BYTES)
          prefetch_l1(b, (p * stride + column) * bytes + ahead_bytes + line);
    }
    axpy_tile(dtype, sums, a, b, stride, column, rows, depth, TILE_VECTORS, VEC_LANES);
  }
  for (; column < columns; column += VEC_LANES)
    axpy_tile(dtype, sums, a, b, stride, column, rows, depth, 1, (int)min_i64(columns - column, VEC_LANES));
}

// sums += a·b, where b's rows are dense. The rows of `sums` have room for whole vectors.
INLINE void add_axpys_as(anydim_dtype dtype, f32_rows sums, f32_rows a, const ad_matrix *b, int64_t rows,
                         int64_t columns, int64_t depth) {
  enum { RUNS = VEC_REGISTERS / 2 / TILE_VECTORS >= 8 ? 8 : 4 };
  const int64_t stride = b->row_stride, bytes = dtype_bytes(dtype);
  // Short rows, as a panel's, are not runs of their own: what comes next is further down.
  const int64_t row_bytes = columns * bytes;
  const int64_t ahead_bytes = row_bytes >= 4 * AHEAD_BYTES
                                  ? AHEAD_BYTES
                                  : round_up(divide_up(RUNS * AHEAD_BYTES, row_bytes), RUNS) * stride * bytes;
  int64_t p = 0;
  for (; p + RUNS <= depth; p += RUNS)
    axpy_rows(dtype, sums, rows_from(a, 0, p), (const char *)b->data + p * stride * bytes, stride, rows, columns, RUNS,
              ahead_bytes);
  for (; p < depth; p++)
    axpy_rows(dtype, sums, rows_from(a, 0, p), (const char *)b->data + p * stride * bytes, stride, rows, columns, 1,
              ahead_bytes);
}

static void add_axpys(f32_rows sums, f32_rows a, const ad_matrix *b, int64_t rows, int64_t columns, int64_t depth) {
  switch (b->dtype) {
  case ANYDIM_F16: add_axpys_as(ANYDIM_F16, sums, a, b, rows, columns, depth); break;
  case ANYDIM_BF16: add_axpys_as(ANYDIM_BF16, sums, a, b, rows, columns, depth); break;
  default: add_axpys_as(ANYDIM_F32, sums, a, b, rows, columns, depth); break;
  }
}

// A tile of dot products has the registers of a tile of outer products, the other way round.
enum { DOT_ROWS = TILE_VECTORS, DOT_COLUMNS = TILE_ROWS };

INLINE void dot_step(anydim_dtype dtype, vec *dots, f32_rows a, const void *const *b, int64_t p, int rows, int lanes) {
  vec left[DOT_ROWS];
  UNROLL for (int i = 0; i < rows; i++) {
    const float *from = a.data + i * a.stride + p;
    left[i] = lanes == VEC_LANES ? vec_load(from) : vec_load_first(from, lanes);
  }
  UNROLL for (int j = 0; j < DOT_COLUMNS; j++) {
    const vec right = lanes == VEC_LANES ? vec_load_as(dtype, b[j], p) : vec_load_first_as(dtype, b[j], p, lanes);
    UNROLL for (int i = 0; i < rows; i++) dots[i * DOT_COLUMNS + j] =
        vec_fma(left[i], right, dots[i * DOT_COLUMNS + j]);
  }
}

INLINE void dot_tile(anydim_dtype dtype, f32_rows sums, f32_rows a, const void *const *b, int rows, int64_t columns,
                     int64_t depth) {
  enum { DOTS = (DOT_ROWS * DOT_COLUMNS + VEC_LANES - 1) / VEC_LANES * VEC_LANES };
  vec dots[DOTS];
  UNROLL for (int i = 0; i < DOTS; i++) dots[i] = vec_zero();
  int64_t p = 0;
  for (; p + VEC_LANES <= depth; p += VEC_LANES) dot_step(dtype, dots, a, b, p, rows, VEC_LANES);
  if (p < depth) dot_step(dtype, dots, a, b, p, rows, (int)(depth % VEC_LANES));
  float totals[DOTS];
  UNROLL for (int i = 0; i < rows * DOT_COLUMNS; i += VEC_LANES) vec_store(totals + i, vec_sums(dots + i));
  for (int i = 0; i < rows; i++)
    for (int64_t j = 0; j < columns; j++) sums.data[i * sums.stride + j] += totals[i * DOT_COLUMNS + j];
}

INLINE void add_dots_as(anydim_dtype dtype, f32_rows sums, f32_rows a, const ad_matrix *b, int64_t rows,
                        int64_t columns, int64_t depth) {
  for (int64_t column = 0; column < columns; column += DOT_COLUMNS) {
    const int64_t count = min_i64(DOT_COLUMNS, columns - column);
    const void *runs[DOT_COLUMNS]; // A short tile repeats its last column.
    for (int j = 0; j < DOT_COLUMNS; j++)
      runs[j] = (const char *)b->data + (column + min_i64(j, count - 1)) * b->column_stride * dtype_bytes(dtype);
    int64_t row = 0;
    for (; row + DOT_ROWS <= rows; row += DOT_ROWS)
      dot_tile(dtype, rows_from(sums, row, column), rows_from(a, row, 0), runs, DOT_ROWS, count, depth);
    for (; row < rows; row++)
      dot_tile(dtype, rows_from(sums, row, column), rows_from(a, row, 0), runs, 1, count, depth);
  }
}

void add_dots(f32_rows sums, f32_rows a, const ad_matrix *b, int64_t rows, int64_t columns, int64_t depth) {
  switch (b->dtype) {
  case ANYDIM_F16: add_dots_as(ANYDIM_F16, sums, a, b, rows, columns, depth); break;
  case ANYDIM_BF16: add_dots_as(ANYDIM_BF16, sums, a, b, rows, columns, depth); break;
  default: add_dots_as(ANYDIM_F32, sums, a, b, rows, columns, depth); break;
  }
}

typedef struct {
  f32_rows a, sums;
} buffers;

static buffers lay_out(const ad_gemm_plan *plan, ad_arena *arena) {
  buffers own = {.a.stride = spread_stride(plan->step_depth),
                 .sums.stride = spread_stride(round_up(plan->block_columns, TILE_COLUMNS))};
  own.a.data = ad_arena_floats(arena, plan->block_rows * own.a.stride);
  own.sums.data = ad_arena_floats(arena, plan->block_rows * own.sums.stride);
  return own;
}

int64_t stream_scratch_bytes(const ad_gemm_plan *plan) {
  ad_arena arena = {0};
  lay_out(plan, &arena);
  return arena.used_bytes;
}

void multiply_stream(const ad_gemm_block *block, void *scratch) {
  const ad_gemm_plan *plan = block->plan;
  const buffers own = lay_out(plan, &(ad_arena){scratch, 0});
  const int64_t rows = block->rows, columns = block->columns, floats = rows * own.sums.stride;
  memset(own.sums.data, 0, (size_t)floats * sizeof(float));
  for (int64_t p = 0; p < block->depth; p += plan->step_depth) {
    const int64_t depth = min_i64(plan->step_depth, block->depth - p);
    const ad_matrix a = matrix_from(block->a, 0, p), b = matrix_from(block->b, p, 0);
    load_matrix(own.a, &a, rows, depth);
    if (plan->method == AD_GEMM_DOT) {
      add_dots(own.sums, own.a, &b, rows, columns, depth);
    } else if (!plan->panel_stride) {
      add_axpys(own.sums, own.a, &b, rows, columns, depth);
    } else {
      for (int64_t column = 0; column < columns; column += TILE_COLUMNS) {
        const ad_matrix panel = matrix_from(b, 0, column * plan->k);
        add_axpys(rows_from(own.sums, 0, column), own.a, &panel, rows, TILE_COLUMNS, depth);
      }
    }
  }
  const float alpha = plan->problem->alpha;
  for (int64_t i = 0; alpha != 1 && i < floats; i += VEC_LANES)
    vec_store(own.sums.data + i, vec_load(own.sums.data + i) * alpha);
  finish_rows(block, 0, rows, own.sums);
}
