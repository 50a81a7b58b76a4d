// A block of a product that is bound by arithmetic.
//
//   for each step along k:            b [depth][columns] is copied into panels, which stay in L2
//     for each band of rows:          a is read in place, or else converted; the next band is fetched meanwhile
//       for each strip of the band:   a [TILE_ROWS][depth] meets every panel
//
// Between steps the sums stay in the thread's own scratch, so d is written once, and needs no particular layout.
#include "cpu/kernels/gemm_strip.h"

typedef struct {
  f32_rows panels, dot_columns;
  f32_rows band;     ///< Of a.
  f32_rows sums;     ///< Of the whole block, between steps.
  f32_rows finished; ///< The sums of a band, after the last step.
} buffers;

static buffers lay_out(const ad_gemm_plan *plan, ad_arena *arena) {
  const int64_t floats = floats_for_steps(plan->paired, plan->step_depth);
  buffers own;
  own.panels = take_rows(arena, divide_up(plan->block_columns, TILE_COLUMNS), floats * TILE_COLUMNS);
  own.dot_columns = take_rows(arena, VEC_LANES / 2, floats);
  own.band = take_rows(arena, plan->band_rows, plan->step_depth);
  own.sums = take_rows(arena, plan->part_depth > plan->step_depth ? plan->block_rows : 0, plan->block_columns);
  own.finished = take_rows(arena, plan->tiles_write_d ? 0 : plan->band_rows, plan->block_columns);
  return own;
}

int64_t tiled_scratch_bytes(const ad_gemm_plan *plan) {
  ad_arena arena = {0};
  lay_out(plan, &arena);
  return arena.used_bytes;
}

typedef struct {
  const ad_gemm_block *block;
  const buffers *own;
  int64_t first_k, depth;
  int64_t floats; ///< That hold the depth.
  bool is_last;
} step;

static void load_b(const step *at) {
  const ad_gemm_block *block = at->block;
  const f32_rows panels = at->own->panels;
  const ad_view b = view_from(&block->b, at->first_k, 0);
  const bool is_packed = block->plan->problem->packed_b;
  if (is_packed && block->plan->paired) {
    for (int64_t column = 0; column < block->columns; column += TILE_COLUMNS) {
      const ad_view panel = view_from(&b, 0, column * block->plan->k);
      load_paired_panels(rows_from(panels, column / TILE_COLUMNS, 0), &panel, at->depth, TILE_COLUMNS);
    }
  } else if (is_packed) {
    const ad_view packed = {b.data, b.dtype, block->plan->k * TILE_COLUMNS, 1}; // With a panel as a row.
    load_view(panels, &packed, divide_up(block->columns, TILE_COLUMNS), at->depth * TILE_COLUMNS);
  } else {
    (block->plan->paired ? load_paired_panels : load_panels)(panels, &b, at->depth, block->columns);
  }
  const int64_t dots = dot_column_count(block->columns, at->floats), first = block->columns - dots;
  if (dots == 0) return;
  const ad_view columns = {rows_from(panels, first / TILE_COLUMNS, first % TILE_COLUMNS).data, ANYDIM_F32, 1,
                           TILE_COLUMNS};
  load_view(at->own->dot_columns, &columns, dots, at->floats);
}

static f32_rows rows_in_place(const ad_view *matrix, int64_t row, int64_t column) {
  return (f32_rows){(float *)matrix->data + row * matrix->row_stride + column, matrix->row_stride};
}

static f32_rows load_a(const step *at, int64_t first_row, int64_t rows) {
  if (at->depth == 0) return at->own->band;
  const bool paired = at->block->plan->paired;
  ad_view a = view_from(&at->block->a, first_row, at->first_k);
  if (paired ? view_as_pairs(&a, at->depth) : view_has_f32_rows(&a)) return rows_in_place(&a, 0, 0);
  (paired ? load_paired_rows : load_view)(at->own->band, &a, rows, at->depth);
  return at->own->band;
}

static int64_t columns_per_line(const strip *s) { return s->paired ? 2 * LINE_FLOATS : LINE_FLOATS; }

// Has the strip at `row` fetch the strip of a that is next to be read: the next one, or its twin in the next band.
static void look_ahead(strip *s, const step *at, int64_t row) {
  const ad_view *a = &at->block->a;
  s->next_runs = 0;
  if (at->depth == 0) return;
  const int64_t next = row + (view_has_f32_rows(a) ? TILE_ROWS : at->block->plan->band_rows);
  const int64_t rows = min_i64(TILE_ROWS, at->block->rows - next), bytes = dtype_bytes(a->dtype);
  if (rows <= 0) return;
  const int64_t step_bytes = a->column_stride * bytes * (s->paired ? 2 : 1);
  if (a->column_stride == 1) {
    s->next_a = (wanted_runs){view_at(a, next, at->first_k), a->row_stride * bytes, step_bytes};
    s->next_runs = rows;
  } else { // A line for each column. Its last row's, since the strip before has asked for what comes earlier.
    s->next_a = (wanted_runs){view_at(a, next + rows - 1, at->first_k), a->column_stride * bytes, step_bytes};
    s->next_runs = columns_per_line(s);
  }
}

static wanted_runs rows_of(const ad_view *matrix, int64_t row) {
  const int64_t bytes = dtype_bytes(matrix->dtype);
  return (wanted_runs){view_at(matrix, row, 0), matrix->row_stride * bytes, bytes};
}

// Says where the sums of the strip at `row` come from and go to.
static void route_sums(strip *s, const step *at, int64_t row, int64_t row_in_band) {
  const ad_gemm_block *block = at->block;
  if (s->beta != 0) s->in = at->first_k > 0 ? rows_from(at->own->sums, row, 0) : rows_in_place(&block->c, row, 0);
  if (!at->is_last)
    s->out = rows_from(at->own->sums, row, 0);
  else if (block->plan->tiles_write_d)
    s->out = rows_in_place(&block->d, row, 0);
  else
    s->out = rows_from(at->own->finished, row_in_band, 0);

  const bool meets_c = block->plan->tiles_write_d ? at->first_k == 0 : at->is_last;
  if (meets_c && block->c.data != block->d.data && block->c.column_stride == 1) s->addend = rows_of(&block->c, row);
  if (at->is_last && block->d.column_stride == 1)
    s->target = rows_of(&block->d, row);
  else
    s->target = (wanted_runs){s->out.data, s->out.pitch * (int64_t)sizeof(float), sizeof(float)};
}

static void multiply_step(const step *at) {
  const ad_gemm_block *block = at->block;
  const ad_gemm_plan *plan = block->plan;
  strip s = {.panels = at->own->panels,
             .dot_columns = at->own->dot_columns,
             .columns = block->columns,
             .depth = at->floats,
             .paired = plan->paired,
             .alpha = plan->problem->alpha,
             .beta = 1};
  if (at->first_k == 0) s.beta = plan->tiles_write_d ? plan->problem->beta : 0;
  // A tile that fetches ahead is a little slower, so only a strip's first quarter do.
  const int64_t tiles = max_i64(block->columns / TILE_COLUMNS / 4, 1);
  s.next_runs_per_tile = divide_up(plan->a.column_stride == 1 ? TILE_ROWS : columns_per_line(&s), tiles);

  if (at->depth > 0) load_b(at);
  for (int64_t first = 0; first < block->rows; first += plan->band_rows) {
    const int64_t rows = min_i64(plan->band_rows, block->rows - first);
    const f32_rows band = load_a(at, first, rows);
    for (int64_t row = 0; row < rows; row += TILE_ROWS) {
      s.a = rows_from(band, row, 0);
      look_ahead(&s, at, first + row);
      route_sums(&s, at, first + row, row);
      multiply_strip(&s, min_i64(TILE_ROWS, rows - row));
    }
    if (at->is_last && !plan->tiles_write_d) finish_rows(block, first, rows, at->own->finished);
  }
}

void multiply_tiled(const ad_gemm_block *block, void *scratch) {
  const buffers own = lay_out(block->plan, &(ad_arena){scratch, 0});
  step at = {.block = block, .own = &own};
  for (; !at.is_last; at.first_k += at.depth) { // Once even if k is 0, for beta * c and the epilogue.
    at.depth = min_i64(block->plan->step_depth, block->depth - at.first_k);
    at.floats = floats_for_steps(block->plan->paired, at.depth);
    at.is_last = at.first_k + at.depth == block->depth;
    multiply_step(&at);
  }
}
