// The one table of element-wise operators: how each is written, and the instruction that it becomes.
#ifndef AD_EXPR_OPERATORS_H
#define AD_EXPR_OPERATORS_H

#include "problems/region.h"

/// How an operator is written. Infix operators come from the loosest to the tightest, as in Python.
typedef enum { AD_COMPARISON, AD_ADDITIVE, AD_MULTIPLICATIVE, AD_PREFIX, AD_FUNCTION } ad_syntax;

enum { AD_MAX_ARITY = 3 };

typedef struct {
  const char *spelling;
  ad_syntax syntax;
  int arity;
  ad_opcode opcode;   ///< The instruction to use when the first argument is in the accumulator.
  ad_opcode mirrored; ///< For a binary operator, the one to use when the second argument is.
} ad_operator;

/// The operator of `syntax` that the `length` bytes at `text` spell, or NULL.
const ad_operator *ad_find_operator(ad_syntax syntax, const char *text, int length);

/// The functions' names, for a message.
typedef struct {
  char text[160];
} ad_function_names;

ad_function_names ad_list_functions(void);

#endif
