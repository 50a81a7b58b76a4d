// Copies the b of a product, of any dtype and strides, into the panels that its tiles read.
#include "cpu/kernels/gemm.h"

// Deals each row out to the panels, so that b is read in long runs. A row is too short for the processor to notice the
// pattern in time, so one some way on is asked for.
INLINE void deal_rows_as(anydim_dtype dtype, f32_rows panels, const void *from, int64_t stride, int64_t depth,
                         int64_t count) {
  enum { ROWS_AHEAD = 12 };
  const int64_t bytes = dtype_bytes(dtype);
  for (int64_t row = 0; row < depth; row++) {
    for (int64_t panel = 0; panel < count; panel++) {
      const int64_t at = row * stride + panel * TILE_COLUMNS;
      float *to = panels.data + panel * panels.pitch + row * TILE_COLUMNS;
      UNROLL for (int i = 0; i < TILE_COLUMNS; i += VEC_LANES) {
        if (i * bytes % AD_CACHE_LINE_BYTES == 0) prefetch_l1(from, (at + ROWS_AHEAD * stride + i) * bytes);
        vec_store(to + i, vec_load_as(dtype, from, at + i));
      }
    }
  }
}

void load_panels(f32_rows panels, const ad_view *b, int64_t depth, int64_t columns) {
  const int64_t dealt = b->column_stride == 1 ? columns / TILE_COLUMNS : 0;
  switch (b->dtype) {
  case ANYDIM_F16: deal_rows_as(ANYDIM_F16, panels, b->data, b->row_stride, depth, dealt); break;
  case ANYDIM_BF16: deal_rows_as(ANYDIM_BF16, panels, b->data, b->row_stride, depth, dealt); break;
  default: deal_rows_as(ANYDIM_F32, panels, b->data, b->row_stride, depth, dealt); break;
  }
  for (int64_t panel = dealt; panel * TILE_COLUMNS < columns; panel++) {
    const f32_rows to = {panels.data + panel * panels.pitch, TILE_COLUMNS};
    const ad_view from = view_from(b, 0, panel * TILE_COLUMNS);
    const int64_t width = min_i64(columns - panel * TILE_COLUMNS, TILE_COLUMNS);
    if (width < TILE_COLUMNS) memset(to.data, 0, (size_t)depth * TILE_COLUMNS * sizeof(float));
    load_view(to, &from, depth, width);
  }
}

// By way of f32, which holds every value of the other dtypes exactly.
void pack_panel(void *panel, const ad_view *b, int64_t k, int64_t columns) {
  enum { DEPTH = 64 };
  const ad_view to = {panel, b->dtype, TILE_COLUMNS, 1};
  float staged[DEPTH * TILE_COLUMNS];
  for (int64_t row = 0; row < k; row += DEPTH) {
    const int64_t depth = min_i64(DEPTH, k - row);
    const ad_view from = view_from(b, row, 0);
    load_panels((f32_rows){staged, 0}, &from, depth, columns);
    store_row(to.dtype, view_at(&to, row, 0), 1, staged, depth * TILE_COLUMNS);
  }
}
