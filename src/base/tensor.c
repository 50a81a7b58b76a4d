// Making views, and telling whether they overlap.
#include "base/tensor.h"

#include <stdlib.h>

#include "base/sizes.h"

anydim_tensor anydim_tensor_dense(const void *data, anydim_dtype dtype, int rank, const int64_t *shape) {
  anydim_tensor tensor = {.data = (void *)data, .dtype = dtype, .rank = rank > 0 && !shape ? -1 : rank};
  if (tensor.rank < 0 || tensor.rank > ANYDIM_MAX_RANK) return tensor;
  int64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; axis--) {
    tensor.shape[axis] = shape[axis];
    tensor.strides[axis] = stride;
    stride = saturating_multiply(stride, max_i64(shape[axis], 1));
  }
  return tensor;
}

anydim_tensor anydim_tensor_strided(const void *data, anydim_dtype dtype, int rank, const int64_t *shape,
                                    const int64_t *strides) {
  anydim_tensor tensor = anydim_tensor_dense(data, dtype, rank > 0 && !strides ? -1 : rank, shape);
  if (strides && tensor.rank <= ANYDIM_MAX_RANK)
    for (int axis = 0; axis < tensor.rank; axis++) tensor.strides[axis] = strides[axis];
  return tensor;
}

size_t anydim_dtype_bytes(anydim_dtype dtype) { return (size_t)dtype_bytes(dtype); }

const char *anydim_dtype_name(anydim_dtype dtype) {
  switch (dtype) {
  case ANYDIM_F32: return "f32";
  case ANYDIM_F16: return "f16";
  case ANYDIM_BF16: return "bf16";
  case ANYDIM_I32: return "i32";
  case ANYDIM_BOOL: return "bool";
  case ANYDIM_I64: return "i64";
  case ANYDIM_NO_DTYPE: break;
  }
  return "none";
}

ad_span ad_tensor_span(const anydim_tensor *tensor) {
  const int64_t bytes = dtype_bytes(tensor->dtype);
  ad_span span = {(uintptr_t)tensor->data, (uintptr_t)tensor->data + (uintptr_t)bytes - 1};
  for (int axis = 0; axis < tensor->rank; axis++) {
    const int64_t reach = (tensor->shape[axis] - 1) * tensor->strides[axis] * bytes;
    *(reach < 0 ? &span.first : &span.last) += (uintptr_t)reach;
  }
  return span;
}

bool ad_tensors_coincide(const anydim_tensor *a, const anydim_tensor *b) {
  if (a->data != b->data || a->dtype != b->dtype || a->rank != b->rank) return false;
  for (int axis = 0; axis < a->rank; axis++)
    if (a->shape[axis] != b->shape[axis] || (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis])) return false;
  return true;
}

// The set of byte offsets stride[0] * x0 + stride[1] * x1 + ..., where each x goes from 0 to its `most`. The terms are
// sorted by falling stride. Whether two views overlap is a bounded Diophantine equation in such a set, as in NumPy's
// shares_memory.
typedef struct {
  int count;
  struct {
    int64_t stride, most;
  } terms[2 * (ANYDIM_MAX_RANK + 1)];
} lattice;

static void add_term(lattice *offsets, int64_t stride, int64_t most) {
  if (most == 0) return;
  int at = offsets->count++;
  for (; at > 0 && offsets->terms[at - 1].stride < stride; at--) offsets->terms[at] = offsets->terms[at - 1];
  offsets->terms[at].stride = stride;
  offsets->terms[at].most = most;
}

static void add_tensor(lattice *offsets, const anydim_tensor *tensor) {
  const int64_t bytes = dtype_bytes(tensor->dtype);
  add_term(offsets, 1, bytes - 1);
  for (int axis = 0; axis < tensor->rank; axis++)
    if (tensor->shape[axis] > 1) add_term(offsets, llabs(tensor->strides[axis]) * bytes, tensor->shape[axis] - 1);
}

bool ad_tensor_may_overlap_itself(const anydim_tensor *tensor) {
  lattice offsets;
  offsets.count = 0;
  add_tensor(&offsets, tensor);
  int64_t reach = 0;
  for (int i = offsets.count - 1; i >= 0; i--) {
    if (offsets.terms[i].stride <= reach) return true;
    reach += offsets.terms[i].stride * offsets.terms[i].most;
  }
  return false;
}

// Whether the terms from `first` on, which sum to at most `reach`, can sum to `target`, by depth-first search. Ordinary
// views leave one or two choices at each level. If a contrived pair uses up `tries`, the answer is the safe "yes".
static bool can_reach(const lattice *offsets, int first, int64_t reach, int64_t target, int *tries) {
  if (first == offsets->count || offsets->terms[first].stride == 0) return target == 0;
  const int64_t stride = offsets->terms[first].stride;
  int64_t most = 0;
  for (; first < offsets->count && offsets->terms[first].stride == stride; first++) most += offsets->terms[first].most;
  reach -= stride * most;
  for (int64_t x = min_i64(most, target / stride); x >= 0 && target - x * stride <= reach; x--)
    if (--*tries < 0 || can_reach(offsets, first, reach, target - x * stride, tries)) return true;
  return false;
}

static int64_t common_divisor(int64_t a, int64_t b) { return b == 0 ? a : common_divisor(b, a % b); }

// A quick proof that there is no overlap: the longer strides only reach multiples of their GCD, and the shorter ones
// cannot make up the remainder of `target`. Views such as x[0::2] and x[1::4] would otherwise take a try for each
// element.
static bool falls_in_a_gap(const lattice *offsets, int64_t reach, int64_t target) {
  int64_t divisor = 0;
  for (int i = 0; i < offsets->count && offsets->terms[i].stride > 0; i++) {
    divisor = common_divisor(offsets->terms[i].stride, divisor);
    reach -= offsets->terms[i].stride * offsets->terms[i].most;
    if (target % divisor > reach) return true;
  }
  return false;
}

// A byte is shared when a.first + (an offset into a) == b.last - (an offset into b, from its far end).
bool ad_tensors_overlap(const anydim_tensor *a, const anydim_tensor *b) {
  const ad_span in_a = ad_tensor_span(a), in_b = ad_tensor_span(b);
  if (in_a.last < in_b.first || in_b.last < in_a.first) return false;
  lattice offsets = {0};
  add_tensor(&offsets, a);
  add_tensor(&offsets, b);
  const int64_t reach = (int64_t)(in_a.last - in_a.first) + (int64_t)(in_b.last - in_b.first);
  const int64_t target = (int64_t)(in_b.last - in_a.first);
  int tries = 1 << 22;
  return !falls_in_a_gap(&offsets, reach, target) && can_reach(&offsets, 0, reach, target, &tries);
}
