// Products that are bound by arithmetic.
//
//   for each step along k:          b [depth][columns] is copied into panels, which stay in L2
//     for each band of rows:        a is read in place, or else converted; the next band is fetched meanwhile
//       for each strip of the band: a [TILE_ROWS][depth] stays in L1
//         for each panel:           a tile of sums stays in registers
//
// Work grows with the true sizes. Rows and depth are loop counts, a short last panel takes fewer vectors, and the few
// columns that would leave most of a vector empty are dot products, whose lanes run along k.
#include "cpu/kernels/gemm.h"

// Rows of any dtype that are asked for before they are needed.
typedef struct {
  const void *data;
  int64_t stride_bytes, element_bytes;
} wanted_rows;

// out = alpha * a·b + beta * in, over the rows of one tile.
typedef struct {
  f32_rows a, panels, in, out;
  int64_t depth;
  float alpha, beta;
  wanted_rows next_a; ///< The tiles share out its rows, and fetch a line of each as they use up a line of their own.
  int64_t next_rows, next_rows_per_tile;
  wanted_rows target; ///< Where the sums are bound for, or come from. Each tile fetches its part as it starts.
} strip;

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

INLINE void multiply_tile(const strip *s, int64_t tile, int rows, int vectors) {
  const int64_t column = tile * TILE_COLUMNS, stride = s->a.stride;
  const float *a = s->a.data, *b = s->panels.data + tile * s->panels.stride;
  vec sums[TILE_ROWS][TILE_VECTORS];
  UNROLL for (int i = 0; i < rows; i++) {
    UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = vec_zero();
    // By each line's last element, since a row may start anywhere and the tile before has fetched up to here.
    UNROLL for (int end = vectors * VEC_LANES; end > 0; end -= LINE_FLOATS)
        prefetch_l1(s->target.data, i * s->target.stride_bytes + (column + end - 1) * s->target.element_bytes);
  }
  int64_t left = s->depth;
  if (rows == TILE_ROWS) {
    const int64_t first = tile * s->next_rows_per_tile, count = min_i64(s->next_rows - first, s->next_rows_per_tile);
    int64_t offset = first * s->next_a.stride_bytes;
    for (; left >= LINE_FLOATS; left -= LINE_FLOATS, a += LINE_FLOATS, b += LINE_FLOATS * TILE_COLUMNS) {
      for (int64_t i = 0; i < count; i++) prefetch_l2(s->next_a.data, offset + i * s->next_a.stride_bytes);
      offset += LINE_FLOATS * s->next_a.element_bytes;
      // Only in part: given the steps one after another, gcc reorders them and runs out of registers.
#pragma GCC unroll 4
      for (int p = 0; p < LINE_FLOATS; p++) add_outer_product(sums, a + p, stride, b + p * TILE_COLUMNS, rows, vectors);
    }
  }
  for (; left > 0; left--, a++, b += TILE_COLUMNS) add_outer_product(sums, a, stride, b, rows, vectors);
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

// Takes a·b for `columns` from `first` the rest of the way, as a tile does. Element (i, j) is at `sums` (i, j).
static void merge_edge(const strip *s, const ad_matrix *sums, int64_t first, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; i++) {
    for (int64_t j = 0; j < columns; j++) {
      float value = s->alpha * ((const float *)sums->data)[i * sums->row_stride + j * sums->column_stride];
      if (s->beta != 0) value += s->beta * s->in.data[i * s->in.stride + first + j];
      s->out.data[i * s->out.stride + first + j] = value;
    }
  }
}

// The last columns of b, when they are dot products.
typedef struct {
  f32_rows columns;
  int64_t count;
} tail;

static void multiply_strip(const strip *s, const tail *dots, int64_t rows, int64_t columns) {
  const int64_t whole = columns / VEC_LANES * VEC_LANES;
  if (whole == columns || dots->count > 0) {
    multiply_vectors(s, whole / VEC_LANES, rows);
    if (dots->count == 0) return;
    float sums[VEC_LANES][TILE_ROWS] = {0};
    const ad_matrix a = {s->a.data, ANYDIM_F32, 1, s->a.stride};
    add_dots((f32_rows){sums[0], TILE_ROWS}, dots->columns, &a, dots->count, rows, s->depth);
    merge_edge(s, &(ad_matrix){sums, ANYDIM_F32, 1, TILE_ROWS}, whole, rows, dots->count);
    return;
  }
  const int64_t panels = columns / TILE_COLUMNS, first = panels * TILE_COLUMNS;
  multiply_vectors(s, panels * TILE_VECTORS, rows);
  float sums[TILE_ROWS][TILE_COLUMNS];
  strip edge = {s->a, rows_from(s->panels, panels, 0), .out = {sums[0], TILE_COLUMNS}, s->depth, .alpha = 1};
  edge.target = s->target;
  edge.target.data = (const char *)s->target.data + first * s->target.element_bytes;
  multiply_vectors(&edge, divide_up(columns - first, VEC_LANES), rows);
  for (int64_t i = 0; i < rows; i++) {
    for (int64_t j = first; j < columns; j += VEC_LANES) {
      const int lanes = (int)min_i64(columns - j, VEC_LANES);
      vec value = vec_load(&sums[i][j - first]) * s->alpha;
      if (s->beta != 0)
        value = vec_fma(vec_splat(s->beta), vec_load_first(s->in.data + i * s->in.stride + j, lanes), value);
      vec_store_first(s->out.data + i * s->out.stride + j, value, lanes);
    }
  }
}

typedef struct {
  f32_rows panels, tail, band;
  f32_rows sums;     ///< Of the whole block, between steps.
  f32_rows finished; ///< Of a band, after the last step.
} buffers;

static buffers lay_out(const ad_gemm_plan *plan, ad_arena *arena) {
  const int64_t a_stride = spread_stride(plan->step_depth), d_stride = spread_stride(plan->block_columns);
  buffers own = {.panels.stride = spread_stride(plan->step_depth * TILE_COLUMNS),
                 .tail.stride = a_stride,
                 .band.stride = a_stride,
                 .sums.stride = d_stride,
                 .finished.stride = d_stride};
  own.panels.data = ad_arena_floats(arena, divide_up(plan->block_columns, TILE_COLUMNS) * own.panels.stride);
  own.tail.data = ad_arena_floats(arena, VEC_LANES * a_stride);
  own.band.data = ad_arena_floats(arena, plan->band_rows * a_stride);
  if (plan->sums_in_d) return own;
  own.finished.data = ad_arena_floats(arena, plan->band_rows * d_stride);
  if (plan->part_depth > plan->step_depth) own.sums.data = ad_arena_floats(arena, plan->block_rows * d_stride);
  return own;
}

int64_t tiled_scratch_bytes(const ad_gemm_plan *plan) {
  ad_arena arena = {0};
  lay_out(plan, &arena);
  return arena.used_bytes;
}

static tail load_b(const ad_gemm_block *block, const buffers *own, int64_t first_k, int64_t depth) {
  const ad_gemm_plan *plan = block->plan;
  const ad_matrix b = matrix_from(block->b, first_k, 0);
  if (!plan->panel_stride) load_panels(own->panels, &b, depth, block->columns);
  for (int64_t panel = 0; plan->panel_stride && panel * TILE_COLUMNS < block->columns; panel++) {
    const ad_matrix packed = matrix_from(b, 0, panel * plan->panel_stride);
    load_matrix(rows_from(own->panels, panel, 0), &packed, 1, depth * TILE_COLUMNS);
  }
  // A dot product ends with a sum across the lanes, which a short one does not repay.
  const int64_t count = block->columns % VEC_LANES, first = block->columns - count;
  if (count == 0 || count > VEC_LANES / 2 || depth < 8 * VEC_LANES) return (tail){0};
  const ad_matrix columns = {rows_from(own->panels, first / TILE_COLUMNS, first % TILE_COLUMNS).data, ANYDIM_F32, 1,
                             TILE_COLUMNS};
  load_matrix(own->tail, &columns, count, depth);
  return (tail){own->tail, count};
}

static f32_rows rows_of(const ad_matrix *matrix) { return (f32_rows){matrix->data, matrix->row_stride}; }

static wanted_rows wanted(ad_matrix matrix) {
  return (wanted_rows){matrix.data, matrix.row_stride * dtype_bytes(matrix.dtype), dtype_bytes(matrix.dtype)};
}

static void multiply_step(const ad_gemm_block *block, const buffers *own, int64_t first_k, int64_t depth) {
  const ad_gemm_plan *plan = block->plan;
  const bool is_first = first_k == 0, is_last = first_k + depth == block->depth, finishes = is_last && !plan->sums_in_d;
  const tail dots = depth > 0 ? load_b(block, own, first_k, depth) : (tail){0};
  const f32_rows sums = plan->sums_in_d ? rows_of(&block->d) : own->sums;
  const f32_rows in = is_first ? rows_of(&block->c) : sums;
  strip s = {.panels = own->panels, .depth = depth, .alpha = plan->problem->alpha, .beta = 1};
  if (is_first) s.beta = plan->sums_in_d ? plan->problem->beta : 0;
  const int64_t tiles = max_i64(block->columns / TILE_COLUMNS, 1);
  s.next_rows_per_tile = block->a.column_stride == 1 ? divide_up(TILE_ROWS, tiles) : 0;

  for (int64_t first = 0; first < block->rows; first += plan->band_rows) {
    const int64_t rows = min_i64(plan->band_rows, block->rows - first);
    f32_rows band = own->band;
    if (depth > 0) {
      const ad_matrix a = matrix_from(block->a, first, first_k);
      if (matrix_has_f32_rows(&a))
        band = rows_of(&a);
      else
        load_matrix(band, &a, rows, depth);
    }
    for (int64_t row = first; row < first + rows; row += TILE_ROWS) {
      const int64_t next = row + (band.data == own->band.data ? plan->band_rows : TILE_ROWS);
      s.next_rows = depth > 0 ? min_i64(TILE_ROWS, block->rows - next) : 0;
      if (s.next_rows > 0) s.next_a = wanted(matrix_from(block->a, next, first_k));
      s.a = rows_from(band, row - first, 0);
      if (s.beta != 0) s.in = rows_from(in, row, 0);
      s.out = finishes ? rows_from(own->finished, row - first, 0) : rows_from(sums, row, 0);
      const f32_rows summed = s.beta != 0 ? s.in : s.out;
      s.target = (wanted_rows){summed.data, summed.stride * (int64_t)sizeof(float), sizeof(float)};
      if (is_first && finishes && block->d.column_stride == 1) s.target = wanted(matrix_from(block->d, row, 0));
      multiply_strip(&s, &dots, min_i64(TILE_ROWS, first + rows - row), block->columns);
    }
    if (finishes) finish_rows(block, first, rows, own->finished);
  }
}

void multiply_tiled(const ad_gemm_block *block, void *scratch) {
  const buffers own = lay_out(block->plan, &(ad_arena){scratch, 0});
  int64_t first_k = 0;
  do { // Once even if k is 0, for beta * c and the epilogue.
    const int64_t depth = min_i64(block->plan->step_depth, block->depth - first_k);
    multiply_step(block, &own, first_k, depth);
    first_k += depth;
  } while (first_k < block->depth);
}
