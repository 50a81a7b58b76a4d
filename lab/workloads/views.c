// Arithmetic on shapes and strides.
#include "workloads/views.h"

double view_elements(const anydim_tensor *tensor) {
  double count = 1;
  for (int i = 0; i < tensor->rank; i++) count *= (double)tensor->shape[i];
  return count;
}

double view_bytes(const anydim_tensor *tensor) {
  return view_elements(tensor) * (double)anydim_dtype_bytes(tensor->dtype);
}

// With axes `first` and `first + 1` exchanged.
static anydim_tensor exchanged(const anydim_tensor tensor, int first) {
  anydim_tensor result = tensor;
  for (int i = 0; i < 2; i++) {
    result.shape[first + i] = tensor.shape[first + 1 - i];
    result.strides[first + i] = tensor.strides[first + 1 - i];
  }
  return result;
}

anydim_tensor view_stored(anydim_tensor tensor, storage order) {
  const int first = order == STORED_BSHD ? 1 : tensor.rank - 2;
  if (order != STORED_IN_ORDER) tensor = exchanged(tensor, first);
  tensor = anydim_tensor_dense(tensor.data, tensor.dtype, tensor.rank, tensor.shape);
  return order != STORED_IN_ORDER ? exchanged(tensor, first) : tensor;
}

anydim_tensor view_slice(anydim_tensor tensor, int along, int64_t first, int64_t count) {
  const int64_t element_bytes = (int64_t)anydim_dtype_bytes(tensor.dtype);
  if (tensor.data) tensor.data = (char *)tensor.data + first * tensor.strides[along] * element_bytes;
  tensor.shape[along] = count;
  return tensor;
}

anydim_tensor view_select(anydim_tensor tensor, int along, int64_t index) {
  tensor = view_slice(tensor, along, index, 1);
  tensor.rank--;
  for (int i = along; i < tensor.rank; i++) {
    tensor.shape[i] = tensor.shape[i + 1];
    tensor.strides[i] = tensor.strides[i + 1];
  }
  return tensor;
}

anydim_tensor view_transposed(anydim_tensor tensor) { return exchanged(tensor, tensor.rank - 2); }

anydim_tensor view_corner(anydim_tensor tensor, const anydim_tensor *shape) {
  for (int i = 0; i < tensor.rank; i++) tensor.shape[i] = shape->shape[i];
  return tensor;
}

anydim_tensor view_split(anydim_tensor tensor, int along, int64_t outer) {
  for (int i = tensor.rank++; i > along; i--) {
    tensor.shape[i] = tensor.shape[i - 1];
    tensor.strides[i] = tensor.strides[i - 1];
  }
  tensor.shape[along] = outer;
  tensor.shape[along + 1] /= outer;
  tensor.strides[along] *= tensor.shape[along + 1];
  return tensor;
}
