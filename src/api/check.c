// Checks of growable structs, single tensors and shapes.
#include "api/check.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"

// No memory is this large, and the sum of two such extents still fits in 64 bits with room to spare.
#define MAX_EXTENT (INT64_C(1) << 60)

// No struct will ever be this large, so a larger struct_size must be uninitialized memory.
enum { MAX_STRUCT_BYTES = 1 << 16 };

static anydim_status read_size(const char *name, const void *callers, size_t first_bytes, size_t *bytes) {
  if (!callers) return fail(ANYDIM_INVALID, "%s is NULL", name);
  memcpy(bytes, callers, sizeof *bytes);
  if (*bytes < first_bytes || *bytes > MAX_STRUCT_BYTES)
    return fail(ANYDIM_INVALID, "%s has a struct_size of %zu, which no release has: start it from its _INIT macro",
                name, *bytes);
  return ANYDIM_OK;
}

anydim_status ad_read_struct(const char *name, const void *from, void *into, size_t bytes, size_t first_bytes) {
  size_t given;
  TRY(read_size(name, from, first_bytes, &given));
  for (size_t i = bytes; i < given; i++)
    if (((const char *)from)[i])
      return fail(ANYDIM_UNSUPPORTED, "%s has a struct_size of %zu and sets a field beyond the %zu bytes of anydim %s",
                  name, given, bytes, anydim_version());
  memcpy(into, from, given < bytes ? given : bytes);
  return ANYDIM_OK;
}

anydim_status ad_write_struct(const char *name, const void *from, void *into, size_t bytes, size_t first_bytes) {
  size_t given;
  TRY(read_size(name, into, first_bytes, &given));
  memcpy((size_t *)into + 1, (const size_t *)from + 1, (given < bytes ? given : bytes) - sizeof(size_t));
  return ANYDIM_OK;
}

ad_text ad_shape_text(int rank, const int64_t *shape) {
  ad_text out = {"["};
  size_t length = 1;
  for (int axis = 0; axis < rank; axis++)
    length +=
        (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64, axis ? ", " : "", shape[axis]);
  out.text[length] = ']';
  return out;
}

static ad_text dtypes_text(unsigned dtypes) {
  ad_text out = {""};
  size_t length = 0;
  for (int dtype = 0; dtypes >> dtype; dtype++) {
    if (!(dtypes >> dtype & 1)) continue;
    const char *joint = dtypes >> dtype == 1 ? " or " : ", ";
    length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%s", length ? joint : "",
                               anydim_dtype_name((anydim_dtype)dtype));
  }
  return out;
}

static anydim_status check_dtype_and_rank(const ad_operand *operand) {
  const anydim_tensor *tensor = operand->tensor;
  if (dtype_bytes(tensor->dtype) == 0)
    return fail(ANYDIM_INVALID, "%s has the unknown dtype %d, and must be %s", operand->name, (int)tensor->dtype,
                dtypes_text(operand->dtypes).text);
  if (!(operand->dtypes >> tensor->dtype & 1))
    return fail(ANYDIM_INVALID, "%s has dtype %s, and must be %s", operand->name, anydim_dtype_name(tensor->dtype),
                dtypes_text(operand->dtypes).text);
  if (operand->rank != AD_ANY_RANK && tensor->rank != operand->rank)
    return fail(ANYDIM_INVALID, "%s has rank %d, and must have rank %d", operand->name, tensor->rank, operand->rank);
  if (tensor->rank < 0 || tensor->rank > ANYDIM_MAX_RANK)
    return fail(ANYDIM_INVALID, "%s has rank %d, outside 0..%d", operand->name, tensor->rank, ANYDIM_MAX_RANK);
  return ANYDIM_OK;
}

static anydim_status check_sizes(const char *name, anydim_tensor *tensor) {
  int64_t elements = 1, reach = 0;
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (tensor->shape[axis] < 0)
      return fail(ANYDIM_INVALID, "%s has shape %s, and no size may be negative", name,
                  ad_shape_text(tensor->rank, tensor->shape).text);
    elements = saturating_multiply(elements, max_i64(tensor->shape[axis], 1));
  }
  if (elements > MAX_EXTENT)
    return fail(ANYDIM_INVALID, "%s has shape %s, whose product overflows the limit of 2^60", name,
                ad_shape_text(tensor->rank, tensor->shape).text);
  const bool empty = tensor_elements(tensor) == 0;
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (empty || tensor->shape[axis] == 1) tensor->strides[axis] = 0;
    const int64_t stride = llabs(max_i64(tensor->strides[axis], -INT64_MAX));
    reach = saturating_add(reach, saturating_multiply(stride, tensor->shape[axis] - 1));
  }
  if (saturating_multiply(reach, dtype_bytes(tensor->dtype)) > MAX_EXTENT)
    return fail(ANYDIM_INVALID, "%s has shape %s and strides %s, whose span overflows the limit of 2^60 bytes", name,
                ad_shape_text(tensor->rank, tensor->shape).text, ad_shape_text(tensor->rank, tensor->strides).text);
  return ANYDIM_OK;
}

anydim_status ad_check_tensor(const ad_operand *operand, bool query) {
  anydim_tensor *tensor = operand->tensor;
  const char *name = operand->name;
  if (!tensor_is_given(tensor)) {
    if (tensor->data) return fail(ANYDIM_INVALID, "%s has data but no dtype", name);
    *tensor = (anydim_tensor){0};
    return operand->use & AD_OPTIONAL ? ANYDIM_OK : fail(ANYDIM_INVALID, "%s is required, and was left out", name);
  }
  TRY(check_dtype_and_rank(operand));
  TRY(check_sizes(name, tensor));
  if (tensor_elements(tensor) == 0) return ANYDIM_OK;
  if (!tensor->data && !query) return fail(ANYDIM_INVALID, "%s has elements, but its data is NULL", name);
  if ((uintptr_t)tensor->data & (uintptr_t)(dtype_bytes(tensor->dtype) - 1))
    return fail(ANYDIM_INVALID, "%s is at %p, which is not aligned for %s", name, tensor->data,
                anydim_dtype_name(tensor->dtype));
  if (operand->use & AD_OUTPUT && ad_tensor_may_overlap_itself(tensor))
    return fail(ANYDIM_INVALID, "%s has shape %s and strides %s, and an output may not overlap itself", name,
                ad_shape_text(tensor->rank, tensor->shape).text, ad_shape_text(tensor->rank, tensor->strides).text);
  return ANYDIM_OK;
}

anydim_status ad_check_shape(const char *name, const anydim_tensor *tensor, int rank, const int64_t *shape,
                             const char *meaning) {
  if (tensor->rank == rank && memcmp(tensor->shape, shape, (size_t)rank * sizeof *shape) == 0) return ANYDIM_OK;
  return fail(ANYDIM_INVALID, "%s has shape %s, and must have %s, which is %s", name,
              ad_shape_text(tensor->rank, tensor->shape).text, meaning, ad_shape_text(rank, shape).text);
}

anydim_status ad_check_axis(const char *name, const anydim_tensor *tensor, int64_t given, int *axis) {
  if (given < -tensor->rank || given >= tensor->rank)
    return fail(ANYDIM_INVALID, "axis is %" PRId64 ", and %s, of shape %s, has no such axis", given, name,
                ad_shape_text(tensor->rank, tensor->shape).text);
  *axis = (int)(given < 0 ? given + tensor->rank : given);
  return ANYDIM_OK;
}

anydim_status ad_broadcast(const char *name, anydim_tensor *tensor, int rank, const int64_t *shape) {
  const int added = rank - tensor->rank;
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < tensor->rank; axis++)
    fits = tensor->shape[axis] == 1 || tensor->shape[axis] == shape[added + axis];
  if (!fits)
    return fail(ANYDIM_INVALID, "%s has shape %s, which does not broadcast to %s", name,
                ad_shape_text(tensor->rank, tensor->shape).text, ad_shape_text(rank, shape).text);
  for (int axis = rank - 1; axis >= 0; axis--) {
    tensor->strides[axis] = axis >= added && tensor->shape[axis - added] != 1 ? tensor->strides[axis - added] : 0;
    tensor->shape[axis] = shape[axis];
  }
  tensor->rank = rank;
  return ANYDIM_OK;
}

anydim_status ad_broadcast_batches(const char *name, anydim_tensor *matrix, const anydim_tensor *d) {
  int64_t shape[ANYDIM_MAX_RANK];
  memcpy(shape, d->shape, sizeof shape);
  memcpy(shape + d->rank - 2, matrix->shape + matrix->rank - 2, 2 * sizeof *shape);
  return ad_broadcast(name, matrix, d->rank, shape);
}
