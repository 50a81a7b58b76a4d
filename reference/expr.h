// Expressions in float64, a row at a time. The parser and the evaluator share no code with the library's.
#ifndef REFERENCE_EXPR_H
#define REFERENCE_EXPR_H

#include <anydim/tensor.h>

typedef struct ref_expr ref_expr;

/// `text` and `operands`, which are on the host and in the expression's order, must be ones that the library accepts.
/// NULL means that there is no memory.
ref_expr *ref_expr_create(const char *text, const anydim_tensor *operands);

/// Accepts NULL.
void ref_expr_destroy(ref_expr *expr);

/// Computes the row of `out` into `want`, and returns its squared terms (see ref_compare_row): the sizes of the values
/// and products that were rounded on the way, as far as each affects the result. `between` is the coarsest dtype that
/// those are rounded to, which decides how near a tie a comparison may go either way. One thread at a time.
double ref_expr_row(ref_expr *expr, const anydim_tensor *out, anydim_dtype between, int64_t row, double *want);

/// The operator or function of that spelling, which must exist. Arguments that it does not take are ignored.
double ref_operator(const char *spelling, double a, double b, double c);

#endif
