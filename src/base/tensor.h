// Questions about a tensor that has passed its checks.
#ifndef AD_BASE_TENSOR_H
#define AD_BASE_TENSOR_H

#include "base/dtype.h"

static inline bool tensor_is_given(const anydim_tensor *tensor) { return tensor->dtype != ANYDIM_NO_DTYPE; }

static inline int64_t tensor_elements(const anydim_tensor *tensor) {
  int64_t elements = 1;
  for (int axis = 0; axis < tensor->rank; axis++) elements *= tensor->shape[axis];
  return elements;
}

/// The address `offset` elements from the tensor's data.
static inline void *tensor_at(const anydim_tensor *tensor, int64_t offset) {
  return (char *)tensor->data + offset * dtype_bytes(tensor->dtype);
}

/// Adds an axis of size 1 before `axis`, to a tensor that has room for one.
static inline void tensor_insert_axis(anydim_tensor *tensor, int axis) {
  for (int i = tensor->rank++; i > axis; i--) {
    tensor->shape[i] = tensor->shape[i - 1];
    tensor->strides[i] = tensor->strides[i - 1];
  }
  tensor->shape[axis] = 1;
  tensor->strides[axis] = 0;
}

/// Whether a byte belongs to an element of each. Views that interleave, such as slices of one buffer, do not overlap.
bool ad_tensors_overlap(const anydim_tensor *a, const anydim_tensor *b);

/// A conservative test. It is false if each stride exceeds the whole span of the smaller ones, as in any slice or
/// transpose of an array.
bool ad_tensor_may_overlap_itself(const anydim_tensor *tensor);

/// Whether both name the same elements in the same order.
bool ad_tensors_coincide(const anydim_tensor *a, const anydim_tensor *b);

/// The addresses of the first and last bytes of a tensor that has elements.
typedef struct {
  uintptr_t first, last;
} ad_span;

ad_span ad_tensor_span(const anydim_tensor *tensor);

#endif
