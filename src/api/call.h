// The path that every public operation takes: read the arguments into problems, refuse overlaps, find the kernels and
// their workspace, and run. An operation supplies only the first step.
#ifndef AD_API_CALL_H
#define AD_API_CALL_H

#include "api/check.h"
#include "backend.h"

/// The reading of one problem.
typedef struct {
  const anydim_context *context;
  bool query;    ///< Nothing will run, and tensors need no data.
  bool is_empty; ///< Set by `read` when there is nothing to write.
  int64_t index; ///< In its group.
  struct ad_footprints *footprints;
} ad_call;

/// Checks each operand with ad_check_tensor, and notes it for the overlap check, which spans the group.
anydim_status ad_check_operands(ad_call *call, const ad_operand *operands, int count);

typedef struct {
  const char *name; ///< Starts every message.
  ad_operation_id id;
  size_t problem_bytes;
  /// Checks the caller's struct and fills `problem`, which starts with any content.
  anydim_status (*read)(ad_call *call, const void *args, void *problem);
} ad_operation;

anydim_status ad_run(anydim_context *context, const ad_operation *operation, const void *args);
anydim_status ad_query(const anydim_context *context, const ad_operation *operation, const void *args,
                       anydim_call_info *info);

/// `args` is an array of `count` pointers to the caller's structs.
anydim_status ad_run_group(anydim_context *context, const ad_operation *operation, const void *args, int64_t count);
anydim_status ad_query_group(const anydim_context *context, const ad_operation *operation, const void *args,
                             int64_t count, anydim_call_info *info);

/// Completes `answer`, which has the kernels' names, and gives it to the caller in `info`.
anydim_status ad_answer_query(anydim_call_info *answer, ad_needs needs, anydim_call_info *info);

#endif
