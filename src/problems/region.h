// An element-wise region: a short bytecode, and the tensors that it runs on. It is a problem of its own, or the
// epilogue of a product.
#ifndef AD_PROBLEMS_REGION_H
#define AD_PROBLEMS_REGION_H

#include "anydim/tensor.h"

/// The machine has one accumulator, x, which a CPU or a GPU keeps in registers for a whole tile of elements. An
/// instruction names up to two slots, a and b.
typedef enum {
  AD_OP_LOAD, ///< x = a
  AD_OP_KEEP, ///< a = x, for a temporary
  AD_OP_END,  ///< out = x

  AD_OP_ADD, ///< x = x + a, and so on
  AD_OP_SUBTRACT,
  AD_OP_SUBTRACT_FROM, ///< x = a - x
  AD_OP_MULTIPLY,
  AD_OP_DIVIDE,
  AD_OP_DIVIDE_INTO, ///< x = a / x
  AD_OP_MIN,         ///< A NaN on either side comes through.
  AD_OP_MAX,
  AD_OP_LESS, ///< x = x < a ? 1 : 0, and so on
  AD_OP_LESS_EQUAL,
  AD_OP_GREATER,
  AD_OP_GREATER_EQUAL,
  AD_OP_EQUAL,
  AD_OP_NOT_EQUAL,
  AD_OP_WHERE, ///< x = x != 0 ? a : b

  AD_OP_NEGATE, ///< x = -x, and so on
  AD_OP_ABS,
  AD_OP_RELU,

  AD_OP_SQRT, ///< From here on, none has a meaning on integers, and each takes many instructions.
  AD_OP_RSQRT,
  AD_OP_EXP,
  AD_OP_LOG,
  AD_OP_TANH,
  AD_OP_ERF,
  AD_OP_SIGMOID,
  AD_OP_GELU,
  AD_OP_GELU_TANH,
  AD_OP_SILU,

  AD_OP_SIN, ///< From here on, each takes more still.
  AD_OP_COS,
  AD_OP_POW,    ///< x = pow(x, a). Unlike the functions above, these two have a second argument.
  AD_OP_POW_OF, ///< x = pow(a, x)
  AD_OP_COUNT,
} ad_opcode;

/// The limits of one program. The planner splits a region that needs more.
enum { AD_MAX_INSTRUCTIONS = 64, AD_MAX_INPUTS = 8, AD_MAX_CONSTANTS = 16, AD_MAX_TEMPORARIES = 8 };

/// Slots are numbered in this order: inputs, constants, temporaries.
enum {
  AD_FIRST_CONSTANT = AD_MAX_INPUTS,
  AD_FIRST_TEMPORARY = AD_FIRST_CONSTANT + AD_MAX_CONSTANTS,
  AD_SLOT_COUNT = AD_FIRST_TEMPORARY + AD_MAX_TEMPORARIES,
};

typedef struct {
  uint8_t opcode, a, b;
} ad_instruction;

/// Starts with AD_OP_LOAD and runs to AD_OP_END. It holds no pointer, so it can be a GPU kernel's argument.
typedef struct {
  int instruction_count, input_count, constant_count, temporary_count;
  ad_instruction instructions[AD_MAX_INSTRUCTIONS];
  float constants[AD_MAX_CONSTANTS];
} ad_program;

enum { AD_NO_PRODUCT = -1 };

/// Every input has the rank and shape of `out`, with strides of 0 where it broadcasts, so whatever reorders or merges
/// the axes of one must do the same to all.
typedef struct ad_region {
  const ad_program *program;
  int product;       ///< The input that a product supplies, which has strides of 0 and no data; or AD_NO_PRODUCT.
  bool in_place;     ///< An input is the very same view as `out`.
  bool exact;        ///< No tensor is a float, and the arithmetic is that of exact.h. Never in an epilogue.
  anydim_tensor out; ///< A float in an epilogue. Otherwise it may be a bool, and where `exact` an integer.
  anydim_tensor inputs[AD_MAX_INPUTS];
} ad_region;

#endif
