// Attention's tensors as matrices, and its band, in device code.
#ifndef AD_GPU_KERNELS_ATTENTION_TENSORS_H
#define AD_GPU_KERNELS_ATTENTION_TENSORS_H

#include "gpu/attention_launch.h"
#include "gpu/tile/transfer.h"

/// Takes the fastest of the axes that are left in a block's index.
DEVICE int take_axis(unsigned *index, int size) {
  const unsigned place = *index % (unsigned)size;
  *index /= (unsigned)size;
  return (int)place;
}

DEVICE int tiles_over(int count, int tile) { return (int)((unsigned)(count + tile - 1) / (unsigned)tile); }

/// Widens an index, which is never negative, without a register for its sign.
DEVICE int64_t wide(int index) { return (unsigned)index; }

DEVICE int64_t row_offset(const ad_gpu_view *view, int batch, int head, int row) {
  const int64_t *strides = view->stride_bytes;
  return wide(batch) * strides[0] + wide(head) * strides[1] + wide(row) * strides[2];
}

DEVICE char *row_address(const ad_gpu_view *view, int batch, int head, int row) {
  return view->data + row_offset(view, batch, head, row);
}

DEVICE global_matrix head_matrix(const ad_gpu_view *view, int batch, int head, int rows, int columns) {
  char *data = row_address(view, batch, head, 0);
  const int64_t *strides = view->stride_bytes;
  const global_matrix matrix = {data, view->dtype, wide(rows), wide(columns), strides[2], strides[3], 1, 0};
  return matrix;
}

/// The query heads that share a key head, as one matrix: row r is query r / group, in head r % group of the group.
/// They so share each pass over the keys, and neighbouring rows see nearly the same ones.
DEVICE global_matrix group_matrix(const ad_gpu_attention *p, const ad_gpu_view *view, int batch, int kv_head,
                                  int columns) {
  global_matrix matrix = head_matrix(view, batch, kv_head * p->group, p->queries * p->group, columns);
  matrix.fold = p->group;
  matrix.fold_bytes = view->stride_bytes[1];
  return matrix;
}

/// Before it is clamped.
DEVICE int length_of_batch(ad_gpu_lengths lengths, int batch, int keys) {
  return lengths.data ? (int)global_load_32(lengths.data + wide(batch) * lengths.stride_bytes) : keys;
}

DEVICE ad_band band_of(const ad_gpu_attention *p, int batch) {
  const ad_band whole = {p->queries, p->keys, p->band_first, p->band_last};
  return band_of_batch(whole, p->align_end, length_of_batch(p->lengths, batch, p->keys));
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
