// An expression together with the operands of one call: the shape of every value, and where intermediates are kept.
#ifndef AD_API_BINDING_H
#define AD_API_BINDING_H

#include "api/call.h"
#include "expr/plan.h"

typedef struct {
  anydim_tensor tensor;
  anydim_tensor product; ///< The kernel's product, if it has one.
  /// An intermediate's piece of the workspace. `capacity_bytes` becomes 0 when a later value reuses the piece.
  int64_t offset_bytes, capacity_bytes;
  int64_t product_offset_bytes; ///< Where the product is stored, if it is not fused with its region.
} ad_value;

typedef struct {
  const anydim_expr *expr;
  ad_value *values; ///< As expr/plan.h numbers them.
  bool exact;       ///< Neither the output nor any operand is a float, so the arithmetic is on integers.
  double product_flops;
  int64_t workspace_bytes;
} ad_binding;

static inline ad_value *binding_result(const ad_binding *binding, int kernel) {
  return &binding->values[binding->expr->graph.operand_count + kernel];
}

/// Whether the product of a kernel is computed together with its region.
static inline bool product_is_fused(const ad_value *result) {
  return dtype_is_float(result->tensor.dtype) && result->product.rank == result->tensor.rank &&
         memcmp(result->product.shape, result->tensor.shape, (size_t)result->tensor.rank * sizeof(int64_t)) == 0;
}

/// Checks that `operands` has a tensor for each operand of `expr`.
anydim_status ad_check_operand_count(const char *name, const anydim_expr *expr, const anydim_tensor *operands,
                                     int64_t count);

/// Checks the operands and finds every shape. `out`, unless NULL, has been checked, and becomes the last result.
anydim_status ad_bind(ad_binding *binding, ad_call *call, const anydim_expr *expr, const anydim_tensor *operands,
                      int64_t operand_count, const anydim_tensor *out);

/// Points the intermediate values into a workspace of `binding->workspace_bytes`.
void ad_binding_place(const ad_binding *binding, char *workspace);

#endif
