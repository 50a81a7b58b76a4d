/// Lists of calls: a model's whole forward pass, for example, checked and run by one function.
#ifndef ANYDIM_RUN_H
#define ANYDIM_RUN_H

#include "context.h"

/// Each stands for the function of that name, and takes that function's `args`.
typedef enum anydim_operation {
  ANYDIM_OP_GEMM = 1,
  ANYDIM_OP_GEMM_GROUPED = 2,
  ANYDIM_OP_ATTENTION = 3,
  ANYDIM_OP_ATTENTION_GROUPED = 4,
  ANYDIM_OP_ATTENTION_BACKWARD = 5,
  ANYDIM_OP_EVALUATE = 6,
  ANYDIM_OP_SOFTMAX = 7,
  ANYDIM_OP_SUM = 8,
  ANYDIM_OP_LAYER_NORM = 9,
  ANYDIM_OP_LAYER_NORM_BACKWARD = 10,
  ANYDIM_OP_RMS_NORM = 11,
  ANYDIM_OP_RMS_NORM_BACKWARD = 12,
  ANYDIM_OP_GATHER = 13,
  ANYDIM_OP_SCATTER = 14,
  ANYDIM_OP_ROPE = 15,
} anydim_operation;

/// One entry of a list, such as `{ANYDIM_OP_GEMM, &args, 1}`. This layout never changes.
typedef struct anydim_call {
  anydim_operation operation;
  const void *args; ///< The operation's struct, or for a grouped operation an array of `count` pointers to them.
  int64_t count;    ///< Read only for a grouped operation.
} anydim_call;

/// Runs `count` calls in order, with the same bits as their own functions give. Nothing is cached, so the caller may
/// change any address, size or option before running the list again.
///
/// All the calls are checked before the first one runs: if one is refused, none runs. Two errors show only while
/// running, after the earlier calls have run: an index out of range on a CPU, and a failure of the device. Either way
/// the message starts with "call N: ", counting from 0.
///
/// The calls share one workspace, of the largest size that any needs, which is found before the first runs. Between
/// them nothing is allocated or waited for, so a GPU can capture a list in a graph wherever it can capture one call.
ANYDIM_API anydim_status anydim_run(anydim_context *context, const anydim_call *calls, int64_t count);

/// Gives the sum of the calls' launches, the largest of their workspaces, and as many of their kernels' names as fit.
ANYDIM_API anydim_status anydim_run_query(const anydim_context *context, const anydim_call *calls, int64_t count,
                                          anydim_call_info *info);

#endif
