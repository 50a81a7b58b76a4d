// The ways in which a caller's tensor may lie in memory.
#ifndef CONFORMANCE_LAYOUT_H
#define CONFORMANCE_LAYOUT_H

#include <anydim/tensor.h>

#include "reference/random.h"

/// Flags, which combine. One that names an axis which the tensor lacks does nothing.
typedef unsigned conf_layout;

enum {
  CONF_DENSE = 0,
  CONF_TRANSPOSED = 1 << 0,   ///< The last two axes are stored swapped.
  CONF_INTERLEAVED = 1 << 1,  ///< The two before the last are: [B, H, L, D] is stored as [B, L, H, D].
  CONF_PADDED = 1 << 2,       ///< Three spare elements follow each run along the innermost axis.
  CONF_EVERY_SECOND = 1 << 3, ///< A spare element follows each element.
  CONF_REVERSED = 1 << 4,     ///< Every stride is negative.
  CONF_MISALIGNED = 1 << 5,   ///< The tensor starts one element into its buffer.
  // For inputs alone: a stride of 0.
  CONF_BROADCAST_FIRST = 1 << 6,
  CONF_BROADCAST_ROWS = 1 << 7, ///< On the axis before the last.
  CONF_BROADCAST_LAST = 1 << 8,
  CONF_BROADCAST_ALL = 1 << 9,
};

/// Dense half of the time, and otherwise any combination that an output, or an input, may have.
conf_layout conf_random_output_layout(ref_random *random);
conf_layout conf_random_input_layout(ref_random *random);

/// Where a tensor lies in the smallest buffer that holds it, in elements.
typedef struct conf_placement {
  int64_t origin; ///< Of element (0, 0, ...).
  int64_t buffer_elements;
} conf_placement;

/// Sets the strides of a tensor that has its rank and shape.
conf_placement conf_lay_out(anydim_tensor *tensor, conf_layout layout);

#endif
