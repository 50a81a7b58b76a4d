// Copies the operands of a product, of any dtype and strides, into the f32 layouts that its loops read.
#include "cpu/kernels/gemm.h"
#include "cpu/kernels/rows.h"

// Squares of VEC_LANES go through the registers. The last in each direction overlaps the one before.
INLINE void transpose_as(anydim_dtype dtype, f32_rows to, const void *from, int64_t stride, int64_t rows,
                         int64_t columns) {
  for (int64_t next_column = 0; next_column < columns; next_column += VEC_LANES) {
    const int64_t column = min_i64(next_column, columns - VEC_LANES);
    for (int64_t next_row = 0; next_row < rows; next_row += VEC_LANES) {
      const int64_t row = min_i64(next_row, rows - VEC_LANES);
      vec square[VEC_LANES];
      UNROLL for (int i = 0; i < VEC_LANES; i++) square[i] = vec_load_as(dtype, from, (column + i) * stride + row);
      vec_transpose(square);
      UNROLL for (int i = 0; i < VEC_LANES; i++) vec_store(to.data + (row + i) * to.stride + column, square[i]);
    }
  }
}

void load_matrix(f32_rows to, const ad_matrix *from, int64_t rows, int64_t columns) {
  if (from->column_stride == 1 || from->row_stride != 1 || rows < VEC_LANES || columns < VEC_LANES) {
    for (int64_t row = 0; row < rows; row++)
      load_row(to.data + row * to.stride, from->dtype, matrix_at(from, row, 0), from->column_stride, columns);
    return;
  }
  switch (from->dtype) {
  case ANYDIM_F16: transpose_as(ANYDIM_F16, to, from->data, from->column_stride, rows, columns); break;
  case ANYDIM_BF16: transpose_as(ANYDIM_BF16, to, from->data, from->column_stride, rows, columns); break;
  default: transpose_as(ANYDIM_F32, to, from->data, from->column_stride, rows, columns); break;
  }
}

// Deals each row out to the panels, so that b is read in long runs. A row is too short for the processor to notice the
// pattern in time, so one some way on is asked for.
INLINE void deal_rows_as(anydim_dtype dtype, f32_rows panels, const void *from, int64_t stride, int64_t depth,
                         int64_t count) {
  enum { ROWS_AHEAD = 12 };
  const int64_t bytes = dtype_bytes(dtype);
  for (int64_t row = 0; row < depth; row++) {
    for (int64_t panel = 0; panel < count; panel++) {
      const int64_t at = row * stride + panel * TILE_COLUMNS;
      float *to = panels.data + panel * panels.stride + row * TILE_COLUMNS;
      UNROLL for (int i = 0; i < TILE_COLUMNS; i += VEC_LANES) {
        if (i * bytes % AD_CACHE_LINE_BYTES == 0) prefetch_l1(from, (at + ROWS_AHEAD * stride + i) * bytes);
        vec_store(to + i, vec_load_as(dtype, from, at + i));
      }
    }
  }
}

void load_panels(f32_rows panels, const ad_matrix *b, int64_t depth, int64_t columns) {
  const int64_t dealt = b->column_stride == 1 ? columns / TILE_COLUMNS : 0;
  switch (b->dtype) {
  case ANYDIM_F16: deal_rows_as(ANYDIM_F16, panels, b->data, b->row_stride, depth, dealt); break;
  case ANYDIM_BF16: deal_rows_as(ANYDIM_BF16, panels, b->data, b->row_stride, depth, dealt); break;
  default: deal_rows_as(ANYDIM_F32, panels, b->data, b->row_stride, depth, dealt); break;
  }
  for (int64_t panel = dealt; panel * TILE_COLUMNS < columns; panel++) {
    const f32_rows to = {panels.data + panel * panels.stride, TILE_COLUMNS};
    const ad_matrix from = matrix_from(*b, 0, panel * TILE_COLUMNS);
    const int64_t width = min_i64(columns - panel * TILE_COLUMNS, TILE_COLUMNS);
    if (width < TILE_COLUMNS) memset(to.data, 0, (size_t)depth * TILE_COLUMNS * sizeof(float));
    load_matrix(to, &from, depth, width);
  }
}

// By way of f32, which holds every value of the other dtypes exactly.
void pack_panel(void *panel, const ad_matrix *b, int64_t k, int64_t columns) {
  enum { DEPTH = 64 };
  const ad_matrix to = {panel, b->dtype, TILE_COLUMNS, 1};
  float staged[DEPTH * TILE_COLUMNS];
  for (int64_t row = 0; row < k; row += DEPTH) {
    const int64_t depth = min_i64(DEPTH, k - row);
    const ad_matrix from = matrix_from(*b, row, 0);
    load_panels((f32_rows){staged, 0}, &from, depth, columns);
    store_row(to.dtype, matrix_at(&to, row, 0), 1, staged, depth * TILE_COLUMNS);
  }
}
