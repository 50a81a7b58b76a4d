// What the files of the matrix product's loops share.
#ifndef AD_CPU_KERNELS_GEMM_H
#define AD_CPU_KERNELS_GEMM_H

#include "cpu/gemm.h"
#include "cpu/kernels/blocks.h"
#include "cpu/kernels/pairs.h"

// A tile of sums lives in registers, beside one row of b and one broadcast element of a.
enum {
#if VEC_LANES == 16
  TILE_ROWS = 6, // 6 x 4 + 4 + 1 = 29 registers. Deep products and dot products run faster than with 8 x 3.
  TILE_VECTORS = 4,
#elif VEC_REGISTERS == 32
  TILE_ROWS = 8, // 8 x 3 + 3 + 1 = 28 registers.
  TILE_VECTORS = 3,
#else
  TILE_ROWS = 6, // 6 x 2 + 2 + 1 = 15 registers.
  TILE_VECTORS = 2,
#endif
  TILE_COLUMNS = TILE_VECTORS * VEC_LANES,
};

static inline f32_rows rows_from(f32_rows rows, int64_t row, int64_t column) {
  return (f32_rows){rows.data + row * rows.pitch + column, rows.pitch};
}

/// Scratch rows that lie an odd number of cache lines apart, so that they spread over all the cache's sets.
static inline f32_rows take_rows(ad_arena *arena, int64_t rows, int64_t floats) {
  const int64_t pitch = (divide_up(floats, LINE_FLOATS) | 1) * LINE_FLOATS;
  return (f32_rows){ad_arena_floats(arena, rows * pitch), pitch};
}

static inline void load_view(f32_rows to, const ad_view *from, int64_t rows, int64_t columns) {
  load_block(to.data, to.pitch, from, rows, columns);
}

/// Whether a matrix of bf16 already is one of floats that hold pairs of its columns. If so, makes the view that one.
static inline bool view_as_pairs(ad_view *view, int64_t columns) {
  if (view->column_stride != 1 || (view->row_stride | columns) % 2 != 0 || (uintptr_t)view->data % sizeof(float) != 0)
    return false;
  *view = (ad_view){view->data, ANYDIM_F32, view->row_stride / 2, 1};
  return true;
}

#define load_paired_rows PER_ISA(ad_gemm_load_paired_rows)
#define load_paired_panels PER_ISA(ad_gemm_load_paired_panels)
#define load_panels PER_ISA(ad_gemm_load_panels)
#define pack_panel PER_ISA(ad_gemm_pack_panel)
#define add_dots PER_ISA(ad_gemm_add_dots)
#define finish_rows PER_ISA(ad_gemm_finish_rows)
#define add_parts PER_ISA(ad_gemm_add_parts)
#define tiled_scratch_bytes PER_ISA(ad_gemm_tiled_scratch_bytes)
#define multiply_tiled PER_ISA(ad_gemm_multiply_tiled)
#define stream_scratch_bytes PER_ISA(ad_gemm_stream_scratch_bytes)
#define multiply_stream PER_ISA(ad_gemm_multiply_stream)

/// Copies b into panels of [depth][TILE_COLUMNS], `panels.pitch` apart, with zeros after its last column.
void load_panels(f32_rows panels, const ad_view *b, int64_t depth, int64_t columns);

/// Likewise a b of bf16, with its rows paired.
void load_paired_panels(f32_rows panels, const ad_view *b, int64_t depth, int64_t columns);

/// Copies an a of bf16, with its columns paired. The rows of `to` need the room that they would without that.
void load_paired_rows(f32_rows to, const ad_view *a, int64_t rows, int64_t depth);

/// sums[i][j] += row i of a · column j of b, whose columns are dense. With `paired`, a holds pairs and b is bf16.
void add_dots(bool paired, f32_rows sums, f32_rows a, const ad_view *b, int64_t rows, int64_t columns, int64_t depth);

/// Takes alpha * a·b for some rows of a block, from `first` on, the rest of the way to d. May change `sums`.
void finish_rows(const ad_gemm_block *block, int64_t first, int64_t rows, f32_rows sums);

// The members of ad_gemm_loops.
int64_t tiled_scratch_bytes(const ad_gemm_plan *plan);
void multiply_tiled(const ad_gemm_block *block, void *scratch);
int64_t stream_scratch_bytes(const ad_gemm_plan *plan);
void multiply_stream(const ad_gemm_block *block, void *scratch);
void add_parts(const ad_gemm_block *block);
void pack_panel(void *panel, const ad_view *b, int64_t k, int64_t columns);

#endif
