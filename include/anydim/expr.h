/// Expressions: text such as "gelu(a @ b + bias)", compiled once into fused kernels and run many times.
#ifndef ANYDIM_EXPR_H
#define ANYDIM_EXPR_H

#include "context.h"
#include "tensor.h"

#define ANYDIM_MAX_EXPR_LENGTH 4096 ///< Bytes of text.
#define ANYDIM_MAX_EXPR_DEPTH 64    ///< Nesting depth of parentheses, calls and unary signs.
#define ANYDIM_MAX_EXPR_OPERANDS 32 ///< Distinct operand names.

/// A compiled expression. It belongs to no context and never changes, so any number of threads may use it at once.
///
/// The text has Python's precedence and NumPy's broadcasting. It is made of operand names, decimal numbers, `inf`,
/// + - * / @, the comparisons < <= > >= == != (which give 1 or 0), where(condition, yes, no), min(a, b), max(a, b),
/// pow(a, b), and abs, exp, log, sqrt, rsqrt, sin, cos, tanh, erf, sigmoid, relu, gelu, gelu_tanh and silu. `sin`,
/// `cos` and `pow` are functions only before a parenthesis, and may also name operands.
typedef struct anydim_expr anydim_expr;

typedef enum anydim_fusion {
  /// One pass over memory for each element-wise region. The region after a product runs in its epilogue.
  ANYDIM_FUSION_FULL = 0,
  /// One kernel for each operator, with the values between them in the dtype of `out`, as an eager framework runs it.
  ANYDIM_FUSION_NONE = 1,
} anydim_fusion;

typedef struct anydim_expr_options {
  size_t struct_size;
  anydim_fusion fusion;
  uint32_t reserved; ///< Must be 0.
} anydim_expr_options;

#define ANYDIM_EXPR_OPTIONS_INIT ANYDIM_INIT_(anydim_expr_options, )

/// Compiles `text`. `options` may be NULL. On failure `*expr` is NULL, and the message gives the column of the fault.
ANYDIM_API anydim_status anydim_expr_create(const char *text, const anydim_expr_options *options, anydim_expr **expr);

/// Accepts NULL.
ANYDIM_API void anydim_expr_destroy(anydim_expr *expr);

/// Operands are numbered in the order in which their names first appear in the text. NULL has none.
ANYDIM_API int64_t anydim_expr_operand_count(const anydim_expr *expr);

/// The name lives as long as the expression. NULL if there is no such operand.
ANYDIM_API const char *anydim_expr_operand_name(const anydim_expr *expr, int64_t index);

/// The number of kernels in the plan. A call launches one more for each `@` whose result is then broadcast to a larger
/// shape, since the element-wise part cannot be its epilogue.
ANYDIM_API int64_t anydim_expr_kernel_count(const anydim_expr *expr);

/// The shape and cost of an expression's result, for given operands.
typedef struct anydim_expr_info {
  size_t struct_size;
  int64_t rank; ///< Of the result.
  int64_t shape[ANYDIM_MAX_RANK];
  double product_flops; ///< 2mnk, summed over the products.
} anydim_expr_info;

#define ANYDIM_EXPR_INFO_INIT ANYDIM_INIT_(anydim_expr_info, )

/// Checks the operands as anydim_evaluate does, and fills `info`. Their `data` may be NULL.
ANYDIM_API anydim_status anydim_expr_describe(const anydim_expr *expr, const anydim_tensor *operands,
                                              int64_t operand_count, anydim_expr_info *info);

/// out = expr(operands). The expression "x" is a copy between any strides and dtypes.
///
/// `@` is NumPy's matmul. Its two sides share a float dtype, or the left is an f32 operand and the right is f16 or
/// bf16. A side that is computed is rounded to the other's dtype.
///
/// The arithmetic is f32 if `out` or any operand is a float. Otherwise it is exact, in i64 that wraps around, and the
/// text may have only + - *, comparisons, where, min, max, abs, relu, and whole numbers of magnitude below 2^24.
typedef struct anydim_evaluate_args {
  size_t struct_size;
  const anydim_expr *expr;
  /// In the expression's order, of any dtype. A bool reads as 1 or 0. f32 arithmetic rounds an integer to nearest.
  const anydim_tensor *operands;
  int64_t operand_count;
  /// Of a shape that the result broadcasts to, and of any dtype, but an integer only if no operand is a float. A bool
  /// gets 1 unless the result is 0, and an i32 its low 32 bits. May be the very same view as an operand that is not a
  /// side of a `@`.
  anydim_tensor out;
} anydim_evaluate_args;

#define ANYDIM_EVALUATE_ARGS_INIT ANYDIM_INIT_(anydim_evaluate_args, )

ANYDIM_API anydim_status anydim_evaluate(anydim_context *context, const anydim_evaluate_args *args);
ANYDIM_API anydim_status anydim_evaluate_query(const anydim_context *context, const anydim_evaluate_args *args,
                                               anydim_call_info *info);

#endif
