// The inner loops of a tiled product: a strip of a few rows of a, against panels of b, a tile of registers at a time.
//
// Work grows with the true sizes. Rows and depth are loop counts, a short last panel takes fewer vectors, and the few
// columns that would leave most of a vector empty are dot products, whose lanes run along k.
#include "cpu/kernels/gemm_strip.h"

// The rows of a strip and the vectors that a tile covers. Constants, so that its sums stay in registers.
typedef struct {
  int first_row, rows, vectors;
  bool is_common; ///< Worth unrolling, and has time to fetch ahead.
  bool paired;
} tile_shape;

enum { MAX_VECTORS = TILE_VECTORS > 3 ? TILE_VECTORS : 3 };

INLINE void add_outer_product(vec sums[][MAX_VECTORS], tile_shape shape, f32_rows a, f32_rows b) {
  vec row[MAX_VECTORS];
  UNROLL for (int v = 0; v < shape.vectors; v++) {
    const float *from = rows_from(b, v / TILE_VECTORS, v % TILE_VECTORS * VEC_LANES).data;
    // A vector as wide as a line empties L1 faster than the processor's own prefetcher fills it from L2.
    if (sizeof(vec) == AD_CACHE_LINE_BYTES) prefetch_l1(from, 2 * TILE_COLUMNS * sizeof(float));
    row[v] = vec_load(from);
  }
  UNROLL for (int i = 0; i < shape.rows; i++) {
    const vec factor = vec_splat(a.data[i * a.pitch]);
    UNROLL for (int v = 0; v < shape.vectors; v++) sums[i][v] =
        vec_multiply_add(shape.paired, factor, row[v], sums[i][v]);
  }
}

INLINE void store_tile(const strip *s, vec sums[][MAX_VECTORS], tile_shape shape, int64_t column) {
  const float alpha = s->alpha, beta = s->beta;
  if (alpha != 1) {
    UNROLL for (int i = 0; i < shape.rows; i++) { UNROLL for (int v = 0; v < shape.vectors; v++) sums[i][v] *= alpha; }
  }
  if (beta != 0) {
    const f32_rows in = rows_from(s->in, shape.first_row, column);
    UNROLL for (int i = 0; i < shape.rows; i++) {
      UNROLL for (int v = 0; v < shape.vectors; v++) {
        sums[i][v] = vec_fma(vec_splat(beta), vec_load(rows_from(in, i, v * VEC_LANES).data), sums[i][v]);
      }
    }
  }
  const f32_rows out = rows_from(s->out, shape.first_row, column);
  UNROLL for (int i = 0; i < shape.rows; i++) {
    UNROLL for (int v = 0; v < shape.vectors; v++) vec_store(rows_from(out, i, v * VEC_LANES).data, sums[i][v]);
  }
}

// By each line's last element, since a row may start anywhere and the tile before has fetched up to here.
INLINE void fetch_under_tile(const wanted_runs *rows, tile_shape shape, int64_t column) {
  int64_t start = shape.first_row * rows->stride_bytes + column * rows->step_bytes;
  UNROLL for (int i = 0; i < shape.rows; i++, start += rows->stride_bytes) {
    UNROLL for (int last = shape.vectors * VEC_LANES - 1; last >= 0; last -= LINE_FLOATS) {
      prefetch_l1(rows->data, start + last * rows->step_bytes);
    }
  }
}

INLINE void multiply_tile(const strip *s, tile_shape shape, int64_t panel) {
  const int64_t column = panel * TILE_COLUMNS;
  vec sums[TILE_ROWS][MAX_VECTORS];
  fetch_under_tile(&s->target, shape, column);
  if (s->addend.data) fetch_under_tile(&s->addend, shape, column);
  UNROLL for (int i = 0; i < shape.rows; i++) {
    UNROLL for (int v = 0; v < shape.vectors; v++) sums[i][v] = vec_zero();
  }

  f32_rows a = rows_from(s->a, shape.first_row, 0), b = rows_from(s->panels, panel, 0);
  int64_t left = s->depth;
  if (shape.is_common) {
    const int64_t first = panel * s->next_runs_per_tile;
    const int64_t runs = shape.first_row > 0 ? 0 : min_i64(s->next_runs - first, s->next_runs_per_tile);
    for (int64_t wanted = first * s->next_a.stride_bytes; runs > 0 && left >= LINE_FLOATS; left -= LINE_FLOATS) {
      for (int64_t i = 0; i < runs; i++) prefetch_l2(s->next_a.data, wanted + i * s->next_a.stride_bytes);
      wanted += LINE_FLOATS * s->next_a.step_bytes;
      // Only in part: given the steps one after another, gcc reorders them and runs out of registers.
#pragma GCC unroll 4
      for (int p = 0; p < LINE_FLOATS; p++)
        add_outer_product(sums, shape, rows_from(a, 0, p), rows_from(b, 0, p * TILE_COLUMNS));
      a.data += LINE_FLOATS;
      b.data += LINE_FLOATS * TILE_COLUMNS;
    }
#pragma GCC unroll 4
    for (; left > 0; left--, a.data++, b.data += TILE_COLUMNS) add_outer_product(sums, shape, a, b);
  }
  for (; left > 0; left--, a.data++, b.data += TILE_COLUMNS) add_outer_product(sums, shape, a, b);
  store_tile(s, sums, shape, column);
}

INLINE void multiply_vectors_of(const strip *s, int64_t vectors, int rows, bool paired) {
  // A tile of 6 x 1 has too few sums to hide the latency of a multiply-add, and takes the time of 8. So a lone last
  // vector joins the panel before it, in two tiles of 3 x 3. Panels of four vectors lose by such a join.
  const bool is_full = rows == TILE_ROWS, joins = is_full && TILE_VECTORS == 2 && vectors % 2 == 1 && vectors > 1;
  const int64_t panels = vectors / TILE_VECTORS - joins;
  for (int64_t panel = 0; panel < panels; panel++)
    multiply_tile(s, (tile_shape){0, rows, TILE_VECTORS, is_full, paired}, panel);
  if (joins) {
    for (int row = 0; row < TILE_ROWS; row += 3) multiply_tile(s, (tile_shape){row, 3, 3, true, paired}, panels);
    return;
  }
  UNROLL for (int v = 1; v < TILE_VECTORS; v++) {
    if (vectors % TILE_VECTORS == v) multiply_tile(s, (tile_shape){0, rows, v, is_full, paired}, panels);
  }
}

// Each count of rows has its own code.
INLINE void multiply_rows(const strip *s, int64_t vectors, int64_t rows, bool paired) {
  switch (rows) {
  case 1: multiply_vectors_of(s, vectors, 1, paired); break;
  case 2: multiply_vectors_of(s, vectors, 2, paired); break;
  case 3: multiply_vectors_of(s, vectors, 3, paired); break;
  case 4: multiply_vectors_of(s, vectors, 4, paired); break;
  case 5: multiply_vectors_of(s, vectors, 5, paired); break;
#if VEC_REGISTERS == 32 && VEC_LANES < 16
  case 6: multiply_vectors_of(s, vectors, 6, paired); break;
  case 7: multiply_vectors_of(s, vectors, 7, paired); break;
#endif
  default: multiply_vectors_of(s, vectors, TILE_ROWS, paired); break;
  }
}

// The first `vectors` of the strip's columns.
static void multiply_vectors(const strip *s, int64_t vectors, int64_t rows) {
  if (VEC_HAS_PAIRS && s->paired)
    multiply_rows(s, vectors, rows, true);
  else
    multiply_rows(s, vectors, rows, false);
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
  edge.addend.data = NULL;
  edge.target.data = (const char *)s->target.data + first * s->target.step_bytes;
  multiply_vectors(&edge, divide_up(s->columns - first, VEC_LANES), rows);
  store_edge(s, sums, rows, first, s->columns - first);
}

// The columns take the place of add_dots' few rows, so the sums come out transposed.
static void multiply_dot_columns(const strip *s, int64_t rows, int64_t first) {
  float sums[VEC_LANES / 2][TILE_ROWS] = {0};
  const int64_t per_float = s->paired ? 2 : 1;
  const ad_view a_transposed = {s->a.data, s->paired ? ANYDIM_BF16 : ANYDIM_F32, 1, s->a.pitch * per_float};
  add_dots(s->paired, (f32_rows){sums[0], TILE_ROWS}, s->dot_columns, &a_transposed, s->columns - first, rows,
           s->depth * per_float);
  for (int64_t i = 0; i < rows; i++) {
    for (int64_t j = first; j < s->columns; j++) {
      const float product = s->alpha * sums[j - first][i];
      *rows_from(s->out, i, j).data = s->beta != 0 ? product + s->beta * *rows_from(s->in, i, j).data : product;
    }
  }
}

void multiply_strip(const strip *s, int64_t rows) {
  // Each run may lie in a page that the TLB lacks, and the core stalls once for all the walks that it starts together.
  for (int64_t i = 0; i < s->next_runs; i++) prefetch_l2(s->next_a.data, i * s->next_a.stride_bytes);
  const int64_t dots = dot_column_count(s->columns, s->depth);
  const bool is_ragged = (s->columns - dots) % VEC_LANES != 0;
  const int64_t whole = is_ragged ? round_down(s->columns, TILE_COLUMNS) : s->columns - dots;
  multiply_vectors(s, whole / VEC_LANES, rows);
  if (is_ragged) multiply_ragged_panel(s, rows, whole);
  if (dots > 0) multiply_dot_columns(s, rows, whole);
}
