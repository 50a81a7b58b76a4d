// Sorting and merging the axes of tensors that are visited together.
#include "base/loops.h"

#include <stdlib.h>

#include "base/tensor.h"

// The key by which axes are sorted. A stride of 0 wraps to the largest key, so a broadcast axis goes outermost.
static uint64_t distance(int64_t stride) { return (uint64_t)llabs(stride) - 1; }

// Whether `outer` starts where `inner` ends in every tensor, so that the two loops can be one.
static bool continues(const ad_loop *inner, const ad_loop *outer, int tensor_count) {
  for (int t = 0; t < tensor_count; t++)
    if (outer->strides[t] != inner->strides[t] * inner->size) return false;
  return true;
}

void ad_nest_loops(ad_loop_nest *nest, const anydim_tensor *const *tensors, int tensor_count, int skipped_axis) {
  const anydim_tensor *leader = tensors[0];
  int order[ANYDIM_MAX_RANK], axes = 0;
  for (int axis = leader->rank - 1; axis >= 0; axis--) {
    if (axis == skipped_axis || leader->shape[axis] == 1) continue;
    int at = axes++;
    for (; at > 0 && distance(leader->strides[order[at - 1]]) > distance(leader->strides[axis]); at--)
      order[at] = order[at - 1];
    order[at] = axis;
  }

  nest->count = 0;
  for (int i = 0; i < axes; i++) {
    ad_loop *loop = &nest->loops[nest->count];
    loop->size = leader->shape[order[i]];
    for (int t = 0; t < tensor_count; t++)
      loop->strides[t] = tensor_is_given(tensors[t]) ? tensors[t]->strides[order[i]] : 0;
    if (nest->count > 0 && continues(loop - 1, loop, tensor_count))
      loop[-1].size *= loop->size;
    else
      nest->count++;
  }
  while (nest->count < 2) nest->loops[nest->count++] = (ad_loop){.size = 1};
}

bool ad_nest_find_transposed_loop(ad_loop_nest *nest, int tensor_count) {
  for (int t = 1; t < tensor_count; t++) {
    if (llabs(nest->loops[0].strides[t]) <= 1) continue;
    for (int i = 1; i < nest->count; i++) {
      if (nest->loops[i].strides[t] != 1) continue;
      const ad_loop rows = nest->loops[i];
      nest->loops[i] = nest->loops[1];
      nest->loops[1] = rows;
      return true;
    }
  }
  return false;
}
