// Binding the epilogue of a public product.
#ifndef AD_API_EPILOGUE_H
#define AD_API_EPILOGUE_H

#include "anydim/expr.h"
#include "api/call.h"
#include "problems/region.h"

/// Checks `expr`, in which the name `product` stands for the product, and its other operands, and fills `region`. `out`
/// has been checked, with AD_IN_PLACE. With `expr` NULL, only `region->program` is set, to NULL.
anydim_status ad_read_epilogue(ad_call *call, const anydim_expr *expr, const anydim_tensor *operands,
                               int64_t operand_count, const anydim_tensor *out, ad_region *region);

#endif
