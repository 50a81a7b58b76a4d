// From a nest of loops to a kernel's arguments.
#include "gpu/operands.h"

#include "base/tensor.h"

char *ad_gpu_data_of(const anydim_tensor *tensor) {
  enum { NOWHERE = 256 };
  if (!tensor_is_given(tensor)) return NULL;
  return tensor_elements(tensor) > 0 ? tensor->data : (char *)NOWHERE;
}

ad_gpu_shape ad_gpu_shape_of(const ad_loop_nest *nest, int first_loop, int64_t columns) {
  ad_gpu_shape shape = {.rows = nest_iterations(nest, first_loop), .columns = columns};
  for (int i = first_loop; i < nest->count; i++)
    if (i == first_loop || nest->loops[i].size > 1) shape.sizes[shape.row_axes++] = nest->loops[i].size;
  return shape;
}

ad_gpu_operand ad_gpu_operand_of(const ad_loop_nest *nest, int first_loop, int index, const anydim_tensor *tensor,
                                 int64_t column_stride) {
  const int64_t bytes = dtype_bytes(tensor->dtype);
  ad_gpu_operand operand = {ad_gpu_data_of(tensor), tensor->dtype, .column_bytes = column_stride * bytes};
  for (int i = first_loop; i < nest->count; i++)
    operand.row_bytes[i - first_loop] = nest->loops[i].strides[index] * bytes;
  return operand;
}
