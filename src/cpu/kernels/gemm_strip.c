// The inner loops of a tiled product: a strip of a few rows of a, against panels of b, a tile of registers at a time.
//
// Work grows with the true sizes. Rows and depth are loop counts, a short last panel takes fewer vectors, and the few
// columns that would leave most of a vector empty are dot products, whose lanes run along k.
#include "cpu/kernels/gemm_strip.h"

INLINE void add_outer_product(vec sums[][TILE_VECTORS], const float *a, int64_t stride, const float *b, int rows,
                              int vectors) {
  vec row[TILE_VECTORS];
  UNROLL for (int v = 0; v < vectors; v++) {
    // A vector as wide as a line empties L1 faster than the processor's own prefetcher fills it from L2.
    if (sizeof(vec) == AD_CACHE_LINE_BYTES) prefetch_l1(b + v * VEC_LANES, 6 * TILE_VECTORS * sizeof(vec));
    row[v] = vec_load(b + v * VEC_LANES);
  }
  UNROLL for (int i = 0; i < rows; i++) {
    const vec factor = vec_splat(a[i * stride]);
    UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = vec_fma(factor, row[v], sums[i][v]);
  }
}

INLINE void store_tile(const strip *s, vec sums[][TILE_VECTORS], int64_t column, int rows, int vectors) {
  const f32_rows in = s->in, out = s->out;
  const float alpha = s->alpha, beta = s->beta;
  if (alpha != 1) {
    UNROLL for (int i = 0; i < rows; i++) { UNROLL for (int v = 0; v < vectors; v++) sums[i][v] *= alpha; }
  }
  if (beta != 0) {
    UNROLL for (int i = 0; i < rows; i++) {
      UNROLL for (int v = 0; v < vectors; v++) sums[i][v] =
          vec_fma(vec_splat(beta), vec_load(in.data + i * in.stride + column + v * VEC_LANES), sums[i][v]);
    }
  }
  UNROLL for (int i = 0; i < rows; i++) {
    UNROLL for (int v = 0; v < vectors; v++) vec_store(out.data + i * out.stride + column + v * VEC_LANES, sums[i][v]);
  }
}

INLINE void multiply_tile(const strip *s, int64_t tile, int rows, int vectors) {
  const int64_t column = tile * TILE_COLUMNS, stride = s->a.stride;
  const float *a = s->a.data, *b = s->panels.data + tile * s->panels.stride;
  vec sums[TILE_ROWS][TILE_VECTORS];
  UNROLL for (int i = 0; i < rows; i++) {
    UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = vec_zero();
    // By each line's last element, since a row may start anywhere and the tile before has fetched up to here.
    UNROLL for (int end = vectors * VEC_LANES; end > 0; end -= LINE_FLOATS)
        prefetch_l1(s->target.data, i * s->target.stride_bytes + (column + end - 1) * s->target.step_bytes);
  }
  int64_t left = s->depth;
  if (rows == TILE_ROWS) { // A shorter strip is the last, and too rare to unroll.
    const int64_t first = tile * s->next_runs_per_tile, count = min_i64(s->next_runs - first, s->next_runs_per_tile);
    int64_t offset = first * s->next_a.stride_bytes;
    for (; left >= LINE_FLOATS; left -= LINE_FLOATS, a += LINE_FLOATS, b += LINE_FLOATS * TILE_COLUMNS) {
      for (int64_t i = 0; i < count; i++) prefetch_l2(s->next_a.data, offset + i * s->next_a.stride_bytes);
      offset += LINE_FLOATS * s->next_a.step_bytes;
      // Only in part: given the steps one after another, gcc reorders them and runs out of registers.
#pragma GCC unroll 4
      for (int p = 0; p < LINE_FLOATS; p++) add_outer_product(sums, a + p, stride, b + p * TILE_COLUMNS, rows, vectors);
    }
  }
  for (; left > 0; left--, a++, b += TILE_COLUMNS) add_outer_product(sums, a, stride, b, rows, vectors);
  store_tile(s, sums, column, rows, vectors);
}

INLINE void multiply_vectors_of(const strip *s, int64_t vectors, int rows) {
  const int64_t whole = vectors / TILE_VECTORS;
  for (int64_t tile = 0; tile < whole; tile++) multiply_tile(s, tile, rows, TILE_VECTORS);
  UNROLL for (int v = 1; v < TILE_VECTORS; v++) {
    if (vectors % TILE_VECTORS == v) multiply_tile(s, whole, rows, v);
  }
}

// The first `vectors` of the strip's columns. Each count of rows has its own code.
static void multiply_vectors(const strip *s, int64_t vectors, int64_t rows) {
  switch (rows) {
  case 1: multiply_vectors_of(s, vectors, 1); break;
  case 2: multiply_vectors_of(s, vectors, 2); break;
  case 3: multiply_vectors_of(s, vectors, 3); break;
  case 4: multiply_vectors_of(s, vectors, 4); break;
  case 5: multiply_vectors_of(s, vectors, 5); break;
#if VEC_REGISTERS == 32
  case 6: multiply_vectors_of(s, vectors, 6); break;
  case 7: multiply_vectors_of(s, vectors, 7); break;
#endif
  default: multiply_vectors_of(s, vectors, TILE_ROWS); break;
  }
}

// Does for `count` columns from `first` what store_tile does. `sums` has room for whole vectors.
static void store_edge(const strip *s, float sums[][TILE_COLUMNS], int64_t rows, int64_t first, int64_t count) {
  for (int64_t j = 0; j < count; j += VEC_LANES) {
    const int lanes = (int)min_i64(count - j, VEC_LANES);
    for (int64_t i = 0; i < rows; i++) {
      vec value = vec_load(&sums[i][j]) * s->alpha;
      if (s->beta != 0)
        value = vec_fma(vec_splat(s->beta), vec_load_first(rows_from(s->in, i, first + j).data, lanes), value);
      vec_store_first(rows_from(s->out, i, first + j).data, value, lanes);
    }
  }
}

// A last panel that ends inside a vector goes by way of a buffer, so that the tiles need no code for it.
static void multiply_ragged_panel(const strip *s, int64_t rows, int64_t first) {
  float sums[TILE_ROWS][TILE_COLUMNS];
  strip edge = *s;
  edge.panels = rows_from(s->panels, first / TILE_COLUMNS, 0);
  edge.out = (f32_rows){sums[0], TILE_COLUMNS};
  edge.alpha = 1;
  edge.beta = 0;
  edge.next_runs = 0;
  edge.target.data = (const char *)s->target.data + first * s->target.step_bytes;
  multiply_vectors(&edge, divide_up(s->columns - first, VEC_LANES), rows);
  store_edge(s, sums, rows, first, s->columns - first);
}

// The columns take the place of add_dots' few rows, so the sums come out transposed.
static void multiply_dot_columns(const strip *s, int64_t rows, int64_t first) {
  float sums[VEC_LANES / 2][TILE_ROWS] = {0};
  const ad_matrix a_transposed = {s->a.data, ANYDIM_F32, 1, s->a.stride};
  add_dots((f32_rows){sums[0], TILE_ROWS}, s->dot_columns, &a_transposed, s->columns - first, rows, s->depth);
  for (int64_t i = 0; i < rows; i++) {
    for (int64_t j = first; j < s->columns; j++) {
      const float product = s->alpha * sums[j - first][i];
      *rows_from(s->out, i, j).data = s->beta != 0 ? product + s->beta * *rows_from(s->in, i, j).data : product;
    }
  }
}

void multiply_strip(const strip *s, int64_t rows) {
  const int64_t dots = dot_column_count(s->columns, s->depth);
  const bool is_ragged = (s->columns - dots) % VEC_LANES != 0;
  const int64_t whole = is_ragged ? round_down(s->columns, TILE_COLUMNS) : s->columns - dots;
  multiply_vectors(s, whole / VEC_LANES, rows);
  if (is_ragged) multiply_ragged_panel(s, rows, whole);
  if (dots > 0) multiply_dot_columns(s, rows, whole);
}
