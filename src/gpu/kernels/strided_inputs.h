// The interpreter for inputs of any layout and dtype. A thread has two vecs, and loads an input when the bytecode names
// it.
#ifndef AD_GPU_KERNELS_STRIDED_INPUTS_H
#define AD_GPU_KERNELS_STRIDED_INPUTS_H

#include "gpu/kernels/vecs.h"
#include "gpu/region.h"

enum { OWN_ELEMENTS = REGION_VECS * VEC_SIZE };

typedef struct {
  vec_coord coords[REGION_VECS];
  int64_t stride;
} own_vecs;

typedef struct {
  const ad_gpu_formula *formula;
  const own_vecs *own;
  const float *product; ///< In an epilogue, the GEMM's result at those vecs. Otherwise the constant NULL.
} region_inputs;

DEVICE vec_addresses locate(const ad_gpu_shape *shape, const ad_gpu_operand *operand, const own_vecs *own) {
  vec_addresses at = {operand->dtype, own->stride * operand->column_bytes, {0}, {0}};
  UNROLL for (int v = 0; v < REGION_VECS; v++) {
    at.first[v] = row_address(shape, operand, own->coords[v].row) + own->coords[v].column * operand->column_bytes;
    at.counts[v] = own->coords[v].count;
  }
  return at;
}

DEVICE void load_input(const region_inputs *from, int input, float a[OWN_ELEMENTS]) {
  if (from->product && input == from->formula->product) {
    UNROLL for (int i = 0; i < OWN_ELEMENTS; i++) a[i] = from->product[i];
    return;
  }
  const vec_addresses at = locate(&from->formula->shape, &from->formula->inputs[input], from->own);
  if (dtype_is_integer(at.dtype))
    load_integer_vecs(&at, REGION_VECS, a);
  else
    load_vecs(&at, REGION_VECS, a);
}

#include "gpu/kernels/interpreter.h"

#endif
