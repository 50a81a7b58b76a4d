// Gives each problem to the first kernel in the back end's table that supports it. A kernel gets all its problems in
// one call.
#include "api/dispatch.h"

#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "base/status.h"

// Takes from `rest` the problems that `kernel` supports.
static ad_group take_supported(const anydim_context *context, const ad_kernel *kernel, ad_group *rest) {
  ad_group taken = {rest->problems, 0};
  for (int64_t i = 0; i < rest->count; i++) {
    const void *problem = rest->problems[i];
    if (kernel->supports && !kernel->supports(context, problem)) continue;
    rest->problems[i] = taken.problems[taken.count];
    taken.problems[taken.count++] = problem;
  }
  rest->problems += taken.count;
  rest->count -= taken.count;
  return taken;
}

static void append_name(const anydim_context *context, const ad_kernel *kernel, anydim_call_info *info) {
  char name[sizeof info->kernel];
  const size_t length = strlen(info->kernel);
  const int name_length = snprintf(name, sizeof name, "%s_%s", kernel->name, context->isa_name);
  if (strstr(info->kernel, name) || length + 1 + (size_t)name_length >= sizeof info->kernel) return;
  if (length > 0) info->kernel[length] = '+';
  memcpy(info->kernel + length + (length > 0), name, (size_t)name_length + 1);
}

// Reports the group's kernels. Rows without a `run` only name a special case of the next row that has one (see
// ad_kernel), so the search starts from the `first` of those.
static void append_names(const anydim_context *context, const ad_kernel *first, ad_group group,
                         anydim_call_info *info) {
  for (const ad_kernel *kernel = first; group.count > 0; kernel++)
    if (take_supported(context, kernel, &group).count > 0) append_name(context, kernel, info);
}

anydim_status ad_dispatch_needs(const anydim_context *context, ad_operation_id operation, ad_group group,
                                ad_needs *needs, anydim_call_info *info) {
  for (const ad_kernel *kernel = context->backend->kernels[operation]; group.count > 0; kernel++) {
    if (!kernel || !kernel->name) return fail(ANYDIM_UNSUPPORTED, "%s has no kernel for this call", context->device);
    const ad_kernel *const first = kernel;
    while (!kernel->run) kernel++;
    const ad_group share = take_supported(context, kernel, &group);
    if (share.count == 0) continue;
    const ad_needs own = kernel->needs(context, share);
    needs->workspace_bytes = max_i64(needs->workspace_bytes, own.workspace_bytes);
    needs->launches += own.launches;
    if (!info) continue;
    append_names(context, first, share, info);
    // A query describes one GPU launch: that of the earliest kernel in the table.
    if (own.busiest.name && !info->block_threads) TRY(context->backend->describe_function(context, own.busiest, info));
  }
  return ANYDIM_OK;
}

anydim_status ad_dispatch_run(const anydim_context *context, ad_operation_id operation, ad_group group,
                              void *workspace) {
  for (const ad_kernel *kernel = context->backend->kernels[operation]; group.count > 0; kernel++) {
    if (!kernel->run) continue;
    const ad_group share = take_supported(context, kernel, &group);
    if (share.count > 0) TRY(kernel->run(context, share, workspace));
  }
  return ANYDIM_OK;
}
