// Tensors as views: shapes, slices and transposes, none of which touches an element.
#ifndef LAB_WORKLOADS_VIEWS_H
#define LAB_WORKLOADS_VIEWS_H

#include "workloads/problem.h"

// A dtype and a shape, with no strides or data yet: SHAPE(ANYDIM_F32, rows, columns).
#define SHAPE(type, ...)                                                                                               \
  ((anydim_tensor){                                                                                                    \
      .dtype = (type), .rank = (int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), .shape = {__VA_ARGS__}})

// Counts, as doubles so that no shape overflows them.
double view_elements(const anydim_tensor *tensor);
double view_bytes(const anydim_tensor *tensor);

// The same shape, with the strides that store it in that order with no gaps.
anydim_tensor view_stored(anydim_tensor tensor, storage order);

// Elements first..first+count-1 along an axis.
anydim_tensor view_slice(anydim_tensor tensor, int along, int64_t first, int64_t count);

// Element `index` along an axis, without that axis.
anydim_tensor view_select(anydim_tensor tensor, int along, int64_t index);

// With the last two axes exchanged.
anydim_tensor view_transposed(anydim_tensor tensor);

// The corner of `tensor` that has `shape`'s shape.
anydim_tensor view_corner(anydim_tensor tensor, const anydim_tensor *shape);

// With one axis of n elements made into two, of `outer` and n / outer.
anydim_tensor view_split(anydim_tensor tensor, int along, int64_t outer);

#endif
