// Turns layout flags into strides.
#include "conformance/layout.h"

conf_layout conf_random_output_layout(ref_random *random) {
  conf_layout layout = CONF_DENSE;
  if (ref_random_chance(random, 0.5)) return layout;
  for (conf_layout flag = CONF_TRANSPOSED; flag <= CONF_MISALIGNED; flag <<= 1) {
    if (ref_random_chance(random, 0.3)) layout |= flag;
  }
  return layout;
}

conf_layout conf_random_input_layout(ref_random *random) {
  conf_layout layout = conf_random_output_layout(random);
  if (ref_random_chance(random, 0.08)) layout |= (conf_layout)CONF_BROADCAST_FIRST << ref_random_between(random, 0, 2);
  return layout;
}

static void swap(int *order, int axis) {
  const int first = order[axis];
  order[axis] = order[axis + 1];
  order[axis + 1] = first;
}

static bool broadcasts(conf_layout layout, int axis, int rank) {
  return (layout & CONF_BROADCAST_ALL) || (layout & CONF_BROADCAST_FIRST && axis == 0) ||
         (layout & CONF_BROADCAST_ROWS && axis == rank - 2) || (layout & CONF_BROADCAST_LAST && axis == rank - 1);
}

conf_placement conf_lay_out(anydim_tensor *tensor, conf_layout layout) {
  const int rank = tensor->rank;
  int order[ANYDIM_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7}; // From the outermost axis in memory to the innermost.
  if (layout & CONF_TRANSPOSED && rank >= 2) swap(order, rank - 2);
  if (layout & CONF_INTERLEAVED && rank >= 3) swap(order, rank - 3);

  int64_t stride = layout & CONF_EVERY_SECOND ? 2 : 1, last = 0;
  bool empty = false;
  for (int place = rank - 1; place >= 0; place--) {
    const int axis = order[place];
    const int64_t size = tensor->shape[axis];
    empty |= size == 0;
    tensor->strides[axis] = 0;
    if (broadcasts(layout, axis, rank)) continue;
    tensor->strides[axis] = layout & CONF_REVERSED ? -stride : stride;
    last += (size - 1) * stride;
    stride = stride * (size ? size : 1) + (layout & CONF_PADDED && place == rank - 1 ? 3 : 0);
  }
  if (empty) return (conf_placement){0};
  const int64_t skipped = layout & CONF_MISALIGNED ? 1 : 0;
  return (conf_placement){skipped + (layout & CONF_REVERSED ? last : 0), skipped + last + 1};
}
