// Loop nests over several tensors of one shape, with axes reordered and coalesced as in PyTorch's TensorIterator.
#ifndef AD_BASE_LOOPS_H
#define AD_BASE_LOOPS_H

#include "anydim/tensor.h"

enum { AD_MAX_LOOPED_TENSORS = 9, AD_NO_AXIS = -1 };

typedef struct {
  int64_t size;
  int64_t strides[AD_MAX_LOOPED_TENSORS];
} ad_loop;

/// Innermost first. There are at least two: a missing one has size 1.
typedef struct {
  int count;
  ad_loop loops[ANYDIM_MAX_RANK];
} ad_loop_nest;

/// Builds the nest over the shape of tensors[0], leaving out `skipped_axis`. Axes are sorted by that tensor's strides,
/// and neighbours are merged where every tensor allows. An optional tensor that was left out gets strides of 0.
void ad_nest_loops(ad_loop_nest *nest, const anydim_tensor *const *tensors, int tensor_count, int skipped_axis);

/// Looks for a transposed tensor: one that is strided along the innermost loop and contiguous along another. If there
/// is one, makes that other loop the second innermost, so that the caller can work in tiles, and returns true.
bool ad_nest_find_transposed_loop(ad_loop_nest *nest, int tensor_count);

/// The iterations that the loops from `first_loop` outwards make together.
static inline int64_t nest_iterations(const ad_loop_nest *nest, int first_loop) {
  int64_t iterations = 1;
  for (int i = first_loop; i < nest->count; i++) iterations *= nest->loops[i].size;
  return iterations;
}

/// Where one of those iterations starts in a tensor, in elements.
static inline int64_t nest_offset(const ad_loop_nest *nest, int first_loop, int64_t iteration, int tensor) {
  int64_t offset = 0;
  for (int i = first_loop; iteration > 0; i++) {
    offset += iteration % nest->loops[i].size * nest->loops[i].strides[tensor];
    iteration /= nest->loops[i].size;
  }
  return offset;
}

#endif
