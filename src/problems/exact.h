// What a region's bytecode means on integers: i64 arithmetic that wraps around, the same on every device.
#ifndef AD_PROBLEMS_EXACT_H
#define AD_PROBLEMS_EXACT_H

#include "base/sizes.h"
#include "problems/region.h"

/// Whether the opcode has a meaning on integers. The API refuses an integer expression that has any other.
static inline bool opcode_is_exact(ad_opcode opcode) {
  return opcode < AD_OP_SQRT && opcode != AD_OP_DIVIDE && opcode != AD_OP_DIVIDE_INTO;
}

PORTABLE int64_t wrapping_difference(int64_t x, int64_t a) { return (int64_t)((uint64_t)x - (uint64_t)a); }

/// The accumulator after an instruction other than AD_OP_KEEP and AD_OP_END, whose slots hold a and b.
PORTABLE int64_t operate_exactly(int opcode, int64_t x, int64_t a, int64_t b) {
  switch (opcode) {
  case AD_OP_ADD: return (int64_t)((uint64_t)x + (uint64_t)a);
  case AD_OP_SUBTRACT: return wrapping_difference(x, a);
  case AD_OP_SUBTRACT_FROM: return wrapping_difference(a, x);
  case AD_OP_MULTIPLY: return (int64_t)((uint64_t)x * (uint64_t)a);
  case AD_OP_MIN: return min_i64(x, a);
  case AD_OP_MAX: return max_i64(x, a);
  case AD_OP_LESS: return x < a;
  case AD_OP_LESS_EQUAL: return x <= a;
  case AD_OP_GREATER: return x > a;
  case AD_OP_GREATER_EQUAL: return x >= a;
  case AD_OP_EQUAL: return x == a;
  case AD_OP_NOT_EQUAL: return x != a;
  case AD_OP_WHERE: return x != 0 ? a : b;
  case AD_OP_NEGATE: return wrapping_difference(0, x);
  case AD_OP_ABS: return x < 0 ? wrapping_difference(0, x) : x;
  case AD_OP_RELU: return max_i64(x, 0);
  default: return a; // AD_OP_LOAD
  }
}

#endif
