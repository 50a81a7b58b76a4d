// The way from a product's sums to d, which all its methods share, and the table of its loops.
#include "cpu/kernels/gemm.h"

#include "cpu/region.h"

// to += factor * from
static void add_scaled(float *to, float factor, const float *from, int64_t count) {
  int64_t i = 0;
  for (; i + VEC_LANES <= count; i += VEC_LANES)
    vec_store(to + i, vec_fma(vec_splat(factor), vec_load(from + i), vec_load(to + i)));
  const int rest = (int)(count - i);
  vec_store_first(to + i, vec_fma(vec_splat(factor), vec_load_first(from + i, rest), vec_load_first(to + i, rest)),
                  rest);
}

static void add_c(const ad_gemm_block *block, int64_t row, float *sums) {
  enum { PIECE = 256 };
  float c[PIECE];
  for (int64_t column = 0; column < block->columns; column += PIECE) {
    const int64_t count = min_i64(PIECE, block->columns - column);
    load_row(c, block->c.dtype, view_at(&block->c, row, column), block->c.column_stride, count);
    add_scaled(sums + column, block->plan->problem->beta, c, count);
  }
}

// The epilogue knows only the caller's view, so this undoes the plan's transposing and folding.
static void run_epilogue(const ad_gemm_block *block, int64_t first, int64_t rows, f32_rows sums) {
  const ad_gemm_plan *plan = block->plan;
  ad_product_tile whole = {sums.data, sums.pitch,    1, 0, block->first_row + first, block->first_column,
                           rows,      block->columns};
  if (plan->transposed)
    whole = (ad_product_tile){sums.data, 1, sums.pitch, 0, whole.first_column, whole.first_row, whole.columns, rows};
  const int64_t batch_rows = (plan->transposed ? plan->n : plan->m) / plan->folded_batches;
  for (int64_t done = 0; done < whole.rows;) {
    ad_product_tile tile = whole;
    tile.values += done * whole.row_stride;
    tile.batch = block->batch * plan->folded_batches + (whole.first_row + done) / batch_rows;
    tile.first_row = (whole.first_row + done) % batch_rows;
    tile.rows = min_i64(whole.rows - done, batch_rows - tile.first_row);
    ad_cpu_run_epilogue(plan->context, plan->problem->epilogue, &tile);
    done += tile.rows;
  }
}

static void write_rows(const ad_gemm_block *block, int64_t first, int64_t rows, f32_rows sums) {
  const ad_gemm_problem *problem = block->plan->problem;
  for (int64_t row = 0; problem->beta != 0 && row < rows; row++) add_c(block, first + row, row_of(sums, row));
  if (problem->epilogue) {
    run_epilogue(block, first, rows, sums);
    return;
  }
  const ad_view d = view_from(&block->d, first, 0);
  store_block(&d, sums.data, sums.pitch, rows, block->columns);
}

static f32_rows partial_sums(const ad_gemm_block *block, int64_t part) {
  const ad_gemm_plan *plan = block->plan;
  const int64_t row = (block->batch * plan->parts + part) * plan->m + block->first_row;
  return rows_from((f32_rows){plan->partial_sums, plan->n}, row, block->first_column);
}

void finish_rows(const ad_gemm_block *block, int64_t first, int64_t rows, f32_rows sums) {
  if (block->plan->parts == 1) {
    write_rows(block, first, rows, sums);
    return;
  }
  const ad_view from = {sums.data, ANYDIM_F32, sums.pitch, 1};
  load_view(rows_from(partial_sums(block, block->part), first, 0), &from, rows, block->columns);
}

// The block spans whole rows, so each part of it is one run of memory.
void add_parts(const ad_gemm_block *block) {
  const f32_rows sums = partial_sums(block, 0);
  for (int64_t part = 1; part < block->plan->parts; part++)
    add_scaled(sums.data, 1, partial_sums(block, part).data, block->rows * block->columns);
  write_rows(block, 0, block->rows, sums);
}

const ad_gemm_loops PER_ISA(ad_gemm_loops) = {
    TILE_ROWS,
    TILE_COLUMNS,
    VEC_HAS_PAIRS,
    {
        [AD_GEMM_TILES] = {tiled_scratch_bytes, multiply_tiled},
        [AD_GEMM_AXPY] = {stream_scratch_bytes, multiply_stream},
        [AD_GEMM_DOT] = {stream_scratch_bytes, multiply_stream},
    },
    add_parts,
    pack_panel,
};
