// A compiled expression: the kernels that compute it, in order. It depends on no shape and no device.
#ifndef AD_EXPR_PLAN_H
#define AD_EXPR_PLAN_H

#include "expr/graph.h"

/// Kernels read "values": the operands, in order, and then the result of each kernel.
enum { AD_NO_VALUE = -1 };

/// One kernel: an element-wise region, a product, or a product with a region as its epilogue.
typedef struct {
  bool has_product, has_region;
  int sides[2];              ///< The values that the product multiplies.
  ad_program program;        ///< Without a region, it just loads the product.
  int inputs[AD_MAX_INPUTS]; ///< The value in each input slot. The product's is AD_NO_VALUE.
  /// If the result is a side of a later `@`, the operand whose dtype it must have. Otherwise AD_NO_VALUE.
  int dtype_operand;
  int last_reader; ///< The last kernel that reads the result.
  int column, product_column;
} ad_fused_kernel;

struct anydim_expr {
  ad_graph graph;
  anydim_fusion fusion;
  ad_fused_kernel *kernels;
  int kernel_count;
  bool is_multiplied[ANYDIM_MAX_EXPR_OPERANDS]; ///< Whether the operand is a side of a product.
};

/// Fills in the kernels of an expression that has its graph and its fusion, and is otherwise zeroed.
anydim_status ad_plan(anydim_expr *expr);

#endif
