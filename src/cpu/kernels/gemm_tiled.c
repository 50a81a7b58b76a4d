// One block of a compute-bound GEMM. This is BLIS's loop nest, with the NC loop shared out among the threads:
//
//   for each KC block along k:        b [KC][columns] is packed into panels in L2, unless the last block left it there
//     for each MC rows:               a is packed, or read in place; the next rows are prefetched meanwhile
//       for each strip of MR rows:    the micro-kernel multiplies a [MR][KC] by every panel
//
// Between KC blocks the sums stay in the thread's own scratch, so d is written once, and needs no particular layout.
#include "cpu/kernels/gemm.h"
#include "cpu/kernels/prefetch.h"

typedef struct {
  f32_rows panels, spare;
  f32_rows packed_a; ///< MC x KC.
  f32_rows sums;     ///< Of the whole block of d, between KC blocks.
  f32_rows finished; ///< The final sums of MC rows, unless the store writes d.
} buffers;

// The panels of one KC block.
static int64_t panel_count(const ad_gemm_plan *plan) {
  return round_up(plan->block_columns, plan->microkernel->nr) / plan->microkernel->panel_columns;
}

static buffers lay_out(const ad_gemm_plan *plan, ad_arena *arena) {
  const ad_gemm_microkernel *microkernel = plan->microkernel;
  const int64_t floats = packed_floats(microkernel, plan->kc), width = microkernel->panel_columns;
  const int64_t rows = round_up(plan->block_rows, microkernel->mr),
                columns = round_up(plan->block_columns, microkernel->nr);
  const int64_t kc_blocks = reads_b_in_place(plan) ? 0 : plan->keeps_b ? divide_up(plan->part_depth, plan->kc) : 1;
  buffers own;
  own.panels = take_rows(arena, kc_blocks * panel_count(plan), floats * width);
  own.spare = take_rows(arena, AD_SPARE_ROWS, max_i64(floats, microkernel->spare_floats));
  own.packed_a = take_rows(arena, plan->mc, max_i64(floats, plan->kc));
  own.sums = take_rows(arena, plan->part_depth > plan->kc ? rows : 0, columns);
  own.finished = take_rows(arena, plan->stores_d ? 0 : plan->mc, plan->block_columns);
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
  bool is_last;
} kc_block;

static f32_rows pack_b(const kc_block *at) {
  const ad_gemm_block *block = at->block;
  const ad_gemm_plan *plan = block->plan;
  const ad_gemm_microkernel *microkernel = plan->microkernel;
  const f32_rows panels = rows_from(at->own->panels, plan->keeps_b ? at->first_k / plan->kc * panel_count(plan) : 0, 0);
  if (block->b_is_packed) return panels;
  const ad_view b = view_from(&block->b, at->first_k, 0);
  if (!plan->problem->packed_b) {
    microkernel->pack_b(panels, &b, at->depth, block->columns);
    return panels;
  }
  const ad_weights_layout *layout = &plan->weights;
  if (reads_b_in_place(plan))
    return (f32_rows){b.data, layout->depth * layout->panel_columns * dtype_bytes(b.dtype) / (int64_t)sizeof(float)};
  for (int64_t column = 0; column < block->columns; column += TILE_COLUMNS) {
    const ad_view from = view_from(&b, 0, column * layout->depth);
    const f32_rows to = rows_from(panels, column / microkernel->panel_columns, 0);
    if (layout->in_pairs)
      unpair_panel(to.data, paired_weights_at(&from, layout), at->depth);
    else
      microkernel->pack_b(to, &from, at->depth,
                          min_i64(round_up(block->columns - column, microkernel->nr), TILE_COLUMNS));
  }
  return panels;
}

static ad_wanted_runs runs_of(const ad_view *matrix) {
  const int64_t bytes = dtype_bytes(matrix->dtype);
  return (ad_wanted_runs){matrix->data, matrix->row_stride * bytes, bytes};
}

// If c and d are dense f32, c is added in the first KC block, which has no earlier sums. No store then has more than
// one matrix to add.
static bool adds_c_first(const ad_gemm_plan *plan) {
  return plan->parts == 1 && !plan->problem->epilogue && view_has_f32_rows(&plan->d) && view_has_f32_rows(&plan->c);
}

// Sets up the store and the prefetch targets for the KC block's first strip. move_down advances them.
static void route_sums(ad_gemm_strip *strip, const kc_block *at) {
  const ad_gemm_block *block = at->block;
  const ad_gemm_problem *problem = block->plan->problem;
  const bool meets_c = adds_c_first(block->plan) ? at->first_k == 0 : at->is_last;
  ad_gemm_store *store = &strip->store;
  if (at->is_last)
    *store = last_store(block, at->own->finished);
  else
    *store = (ad_gemm_store){problem->alpha, problem->beta, .c = block->c, .out = view_of_rows(at->own->sums)};
  if (!meets_c) store->beta = 0;
  if (at->first_k > 0) store->earlier = at->own->sums;

  const bool fetches_c = meets_c && block->c.data != block->d.data && block->c.column_stride == 1;
  strip->addend = fetches_c ? runs_of(&block->c) : (ad_wanted_runs){0};
  strip->target = runs_of(at->is_last && block->d.column_stride == 1 ? &block->d : &store->out);
}

static void move_down(ad_gemm_strip *strip, int64_t rows) {
  ad_gemm_store *store = &strip->store;
  store->out.data = view_at(&store->out, rows, 0);
  store->stage_row += rows;
  if (store->beta != 0) store->c.data = view_at(&store->c, rows, 0);
  if (store->earlier.data) store->earlier.data = row_of(store->earlier, rows);
  strip->target.data = (const char *)strip->target.data + rows * strip->target.stride_bytes;
  if (strip->addend.data) strip->addend.data = (const char *)strip->addend.data + rows * strip->addend.stride_bytes;
}

// What the strip at `row` prefetches of the KC block's a. Nothing, if that is dense neither way.
static void enqueue_later_a(prefetch_queue *queue, const kc_block *at, const ad_view *a, int64_t row) {
  const ad_gemm_plan *plan = at->block->plan;
  const int64_t bytes = dtype_bytes(a->dtype), mr = plan->strip_rows, mc = plan->mc;
  if (a->column_stride == 1) { // The next strip, or if a is packed, the one MC rows on.
    const int64_t first = row + (reads_a_in_place(plan) ? mr : mc), rows = min_i64(at->block->rows - first, mr);
    if (rows <= 0) return;
    enqueue_rows(queue,
                 (strided_rows){(uintptr_t)view_at(a, first, 0), rows, at->depth * bytes, a->row_stride * bytes});
  } else if (a->row_stride == 1) { // Its share of the columns of the next MC rows.
    const int64_t first = round_down(row, mc) + mc, rows = min_i64(at->block->rows - first, mc);
    const int64_t share = divide_up(at->depth, mc / mr), column = row % mc / mr * share;
    if (rows <= 0 || column >= at->depth) return;
    enqueue_rows(queue, (strided_rows){(uintptr_t)view_at(a, first, column), min_i64(share, at->depth - column),
                                       rows * bytes, a->column_stride * bytes});
  }
}

static void multiply_kc_block(const kc_block *at) {
  const ad_gemm_block *block = at->block;
  const ad_gemm_plan *plan = block->plan;
  const ad_gemm_microkernel *microkernel = plan->microkernel;
  const int64_t strip_rows = plan->strip_rows;
  const bool multiplies = at->depth > 0; // Otherwise a and b have no elements.
  const bool finishes_apart = at->is_last && plan->parts == 1 && !plan->stores_d;
  const ad_view a = multiplies ? view_from(&block->a, 0, at->first_k) : view_of_rows(at->own->packed_a);
  const bool prefetches = multiplies && strip_rows == microkernel->mr;
  prefetch_queue next_a;
  ad_gemm_strip strip;
  strip.panels = multiplies ? pack_b(at) : at->own->panels;
  strip.spare = at->own->spare;
  strip.columns = block->columns;
  strip.depth = at->depth;
  strip.next_a = &next_a;
  route_sums(&strip, at);
  if (microkernel->prepare_panels) microkernel->prepare_panels(&strip);
  for (int64_t first = 0; first < block->rows; first += plan->mc) {
    const int64_t rows = min_i64(plan->mc, block->rows - first);
    const ad_view unpacked = view_from(&a, multiplies ? first : 0, 0);
    const f32_rows packed_a =
        multiplies ? microkernel->pack_a(at->own->packed_a, &unpacked, rows, at->depth) : at->own->packed_a;
    for (int64_t row = 0; row < rows; row += strip_rows) {
      if (first + row > 0) move_down(&strip, strip_rows);
      if (finishes_apart) strip.store.out.data = row_of(at->own->finished, row);
      strip.a = rows_from(packed_a, row, 0);
      strip.rows = min_i64(strip_rows, rows - row);
      clear_queue(&next_a);
      if (prefetches) enqueue_later_a(&next_a, at, &a, first + row);
      microkernel->multiply(&strip);
    }
    if (finishes_apart) finish_rows(block, first, rows, at->own->finished);
  }
}

void multiply_tiled(ad_gemm_block *block, void *scratch) {
  const buffers own = lay_out(block->plan, &(ad_arena){scratch, 0});
  do {
    // Once even if k is 0, for beta * c and the epilogue.
    for (kc_block at = {.block = block, .own = &own}; !at.is_last; at.first_k += at.depth) {
      at.depth = min_i64(block->plan->kc, block->depth - at.first_k);
      at.is_last = at.first_k + at.depth == block->depth;
      multiply_kc_block(&at);
    }
  } while (move_to_next_batch(block));
}
