// The path that every public operation takes: read the arguments into problems, refuse overlaps, find the kernels and
// their workspace, and run. An operation supplies only the checks.
#ifndef AD_API_CALL_H
#define AD_API_CALL_H

#include "anydim/run.h"
#include "api/check.h"
#include "backend.h"

/// Stack space for a call's problems: enough for any single call, a small group, or an expression of some 24 values.
/// Larger calls use the heap.
enum { AD_CALL_STACK_BYTES = 8192 };

/// The state of reading one problem from the caller's struct.
typedef struct {
  const anydim_context *context;
  bool query;                       ///< Nothing will run, and tensors need no data.
  bool is_empty;                    ///< Set by `read` when there is nothing to write.
  int64_t index;                    ///< The problem's index in a grouped call.
  ad_bump *memory;                  ///< For whatever the problem points to. It lasts until the call has run.
  struct ad_footprints *footprints; ///< The tensors so far, or NULL if there is no output to overlap.
} ad_call;

/// Checks each operand with ad_check_tensor, and records it for the overlap check, which covers a whole grouped call.
anydim_status ad_check_operands(ad_call *call, const ad_operand *operands, int count);

typedef struct {
  const char *name; ///< Starts every message.
  ad_operation_id id;
  size_t problem_bytes;
  /// Checks the caller's struct and fills `problem`, which starts with any content.
  anydim_status (*read)(ad_call *call, const void *args, void *problem);

  /// Only for a composite operation (evaluate), which has no `id` and is never grouped. They take the place of
  /// ad_dispatch_needs and ad_dispatch_run.
  anydim_status (*needs)(const anydim_context *context, const void *problem, ad_needs *needs, anydim_call_info *info);
  anydim_status (*run)(const anydim_context *context, const void *problem, void *workspace);
} ad_operation;

extern const ad_operation ad_gemm_api, ad_attention_api, ad_attention_backward_api, ad_evaluate_api, ad_softmax_api,
    ad_sum_api, ad_layer_norm_api, ad_layer_norm_backward_api, ad_rms_norm_api, ad_rms_norm_backward_api, ad_gather_api,
    ad_scatter_api, ad_rope_api;

/// A call that has passed its checks, and can run once it has a workspace.
typedef struct {
  const ad_operation *operation;
  ad_group group;
} ad_checked_call;

/// Checks a call, keeps its problems in `memory`, and adds what it needs to `needs`. With `info`, it is a query, and
/// the kernels' names are appended there.
anydim_status ad_check_call(const anydim_context *context, const anydim_call *call, ad_bump *memory,
                            ad_checked_call *checked, ad_needs *needs, anydim_call_info *info);

anydim_status ad_run_checked(const anydim_context *context, const ad_checked_call *checked, void *workspace);

/// Completes `answer`, which has the kernels' names, and gives it to the caller in `info`.
anydim_status ad_answer_query(anydim_call_info *answer, ad_needs needs, anydim_call_info *info);

/// One call by itself, as each public function makes it.
anydim_status ad_run(anydim_context *context, anydim_call call);
anydim_status ad_query(const anydim_context *context, anydim_call call, anydim_call_info *info);

#endif
