/// Softmax and sum along one axis. Each tensor has its own dtype, of f32, f16 and bf16.
#ifndef ANYDIM_REDUCE_H
#define ANYDIM_REDUCE_H

#include "context.h"
#include "tensor.h"

/// out = exp(x) / sum(exp(x)) along `axis`. A row that is all -inf gives zeros, as a row without keys does in
/// attention. A row with a NaN or +inf is NaN throughout.
typedef struct anydim_softmax_args {
  size_t struct_size;
  anydim_tensor x;
  anydim_tensor out; ///< Shaped as x. May be x.
  int64_t axis;      ///< A negative axis counts from the end. The default is -1.
} anydim_softmax_args;

#define ANYDIM_SOFTMAX_ARGS_INIT ANYDIM_INIT_(anydim_softmax_args, ANYDIM_SET_(axis, -1))

ANYDIM_API anydim_status anydim_softmax(anydim_context *context, const anydim_softmax_args *args);
ANYDIM_API anydim_status anydim_softmax_query(const anydim_context *context, const anydim_softmax_args *args,
                                              anydim_call_info *info);

/// out = the sum of x along `axis`, which is 0 if that axis is empty.
typedef struct anydim_sum_args {
  size_t struct_size;
  anydim_tensor x;
  anydim_tensor out; ///< Shaped as x, with `axis` either left out or of size 1.
  int64_t axis;      ///< A negative axis counts from the end. The default is -1.
} anydim_sum_args;

#define ANYDIM_SUM_ARGS_INIT ANYDIM_INIT_(anydim_sum_args, ANYDIM_SET_(axis, -1))

ANYDIM_API anydim_status anydim_sum(anydim_context *context, const anydim_sum_args *args);
ANYDIM_API anydim_status anydim_sum_query(const anydim_context *context, const anydim_sum_args *args,
                                          anydim_call_info *info);

#endif
