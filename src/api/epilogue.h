// Binding the epilogue of a public product.
#ifndef AD_API_EPILOGUE_H
#define AD_API_EPILOGUE_H

#include "anydim/expr.h"
#include "api/call.h"
#include "problems/region.h"

/// Checks `expr` and its operands, of which the one that is left out stands for the product, and fills `region`. `out`
/// has been checked, with AD_IN_PLACE. The region must stay where it is until the overlap check has been made.
anydim_status ad_read_epilogue(ad_call *call, const anydim_expr *expr, const anydim_tensor *operands,
                               int64_t operand_count, const anydim_tensor *out, ad_region *region);

#endif
