// Attention's tensors as matrices, in device code.
#ifndef AD_GPU_KERNELS_ATTENTION_TENSORS_H
#define AD_GPU_KERNELS_ATTENTION_TENSORS_H

#include "gpu/attention_launch.h"
#include "gpu/tile/transfer.h"

/// Peels the innermost axis, of `size`, off a linear index: returns its coordinate, and leaves the rest in `*index`.
DEVICE int take_axis(unsigned *index, int size) {
  const unsigned coord = *index % (unsigned)size;
  *index /= (unsigned)size;
  return (int)coord;
}

DEVICE int tiles_over(int count, int tile) { return (int)((unsigned)(count + tile - 1) / (unsigned)tile); }

/// Widens a non-negative index. Zero extension saves the register and the instruction of a sign extension.
DEVICE int64_t wide(int index) {
  if (index < 0) __builtin_unreachable();
  return (unsigned)index;
}

DEVICE float opaque_float(float x) { return float_of_bits((uint32_t)opaque((int)bits_of_float(x))); }

DEVICE int64_t row_offset(const ad_gpu_view *view, int batch, int head, int row) {
  const int64_t *strides = view->stride_bytes;
  return wide(batch) * strides[0] + wide(head) * strides[1] + wide(row) * strides[2];
}

DEVICE char *row_address(const ad_gpu_view *view, int batch, int head, int row) {
  return view->data + row_offset(view, batch, head, row);
}

DEVICE global_matrix head_matrix(const ad_gpu_view *view, int batch, int head, int first_row, int rows, int columns) {
  char *data = row_address(view, batch, head, first_row);
  const int64_t *strides = view->stride_bytes;
  const global_matrix matrix = {data,       view->dtype, wide(rows), wide(columns), strides[2],
                                strides[3], 1,           0,          {NULL, 0, 0}};
  return matrix;
}

DEVICE const char *entry_address(const ad_gpu_table *table, int row, int column) {
  return table->data + wide(row) * table->stride_bytes[0] + wide(column) * table->stride_bytes[1];
}

/// An element of an optional vector. `index` must be the same in every lane of the warp.
DEVICE int load_element_or(ad_i32_vector vector, int index, int otherwise) {
  return vector.data ? same_in_warp((int)global_load_32(vector.data + wide(index) * vector.stride)) : otherwise;
}

/// The head's sink, or -inf if the call has none.
DEVICE float sink_of(const ad_gpu_attention *p, int head) {
  return p->sinks ? global_load_element(p->sink_dtype, p->sinks + wide(head) * p->sink_stride_bytes) : -INFINITY;
}

/// An ad_range in half the registers.
typedef struct {
  int first, end;
} short_range;

DEVICE short_range shorten(ad_range range) {
  const short_range same = {(int)range.first, (int)range.end};
  return same;
}

#endif
