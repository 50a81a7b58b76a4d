// Takes a call, or a query about one, from the caller's structs to the dispatcher.
#include "api/call.h"

#include <stdlib.h>

#include "api/context.h"
#include "api/dispatch.h"
#include "api/overlap.h"
#include "base/sizes.h"

// A call's problems and the pointers to them. A plain call allocates nothing.
typedef struct {
  const ad_operation *operation;
  bool grouped, query;
  ad_group group;
  void *heap;
  _Alignas(AD_CACHE_LINE_BYTES) char stack[8192];
} request;

anydim_status ad_check_operands(ad_call *call, const ad_operand *operands, int count) {
  for (int i = 0; i < count; i++) {
    TRY(ad_check_tensor(&operands[i], call->query));
    TRY(ad_footprints_add(call->footprints, &operands[i], call->index));
  }
  return ANYDIM_OK;
}

static void start(request *r, const ad_operation *operation, bool grouped, bool query) {
  r->operation = operation;
  r->grouped = grouped;
  r->query = query;
  r->group = (ad_group){0};
  r->heap = NULL;
}

static anydim_status finish(request *r, anydim_status status) {
  free(r->heap);
  if (status != ANYDIM_OK) ad_prefix_error("%s", r->operation->name);
  return status;
}

static char *lay_out(request *r, ad_arena *arena, int64_t count) {
  r->group.problems = (const void **)ad_arena_take(arena, count, sizeof(void *));
  return ad_arena_take(arena, count, r->operation->problem_bytes);
}

static anydim_status read_each(request *r, ad_call call, const char *pointers, int64_t count, char *problem) {
  for (; call.index < count; call.index++, problem += r->operation->problem_bytes) {
    const void *args;
    memcpy((void *)&args, pointers + call.index * (int64_t)sizeof args, sizeof args);
    call.is_empty = false;
    const anydim_status status = r->operation->read(&call, args, problem);
    if (status != ANYDIM_OK && r->grouped) ad_prefix_error("problem %" PRId64, call.index);
    TRY(status);
    if (!call.is_empty) r->group.problems[r->group.count++] = problem;
  }
  return ad_footprints_check(call.footprints);
}

static anydim_status read_problems(request *r, const anydim_context *context, const void *pointers, int64_t count) {
  if (!context) return fail(ANYDIM_INVALID, "context is NULL");
  if (count < 0) return fail(ANYDIM_INVALID, "count is %" PRId64 ", and may not be negative", count);
  if (count > 0 && !pointers) return fail(ANYDIM_INVALID, "args is NULL");

  ad_arena arena = {0};
  lay_out(r, &arena, count);
  if (arena.used_bytes > (int64_t)sizeof r->stack) {
    if (arena.used_bytes < INT64_MAX) r->heap = aligned_alloc(AD_CACHE_LINE_BYTES, (size_t)arena.used_bytes);
    if (!r->heap) return fail(ANYDIM_OUT_OF_MEMORY, "no memory to describe %" PRId64 " problems", count);
  }
  arena = (ad_arena){r->heap ? r->heap : r->stack, 0};
  char *problems = lay_out(r, &arena, count);

  ad_footprints footprints;
  ad_footprints_init(&footprints);
  const ad_call call = {.context = context, .query = r->query, .footprints = &footprints};
  const anydim_status status = read_each(r, call, pointers, count, problems);
  ad_footprints_release(&footprints);
  return status;
}

static anydim_status run(request *r, anydim_context *context, const void *pointers, int64_t count) {
  ad_needs needs;
  void *workspace;
  TRY(read_problems(r, context, pointers, count));
  TRY(ad_dispatch_needs(context, r->operation->id, r->group, &needs, NULL));
  TRY(ad_context_workspace(context, needs.workspace_bytes, &workspace));
  const anydim_status status = ad_dispatch_run(context, r->operation->id, r->group, workspace);
  return ad_context_workspace_done(context, needs.workspace_bytes, status);
}

anydim_status ad_answer_query(anydim_call_info *answer, ad_needs needs, anydim_call_info *info) {
  if (!answer->kernel[0]) memcpy(answer->kernel, "none", sizeof "none");
  answer->launches = needs.launches;
  answer->workspace_bytes = ad_bytes_to_lend(needs.workspace_bytes);
  return ad_write_struct("info", answer, info, sizeof *answer, BYTES_THROUGH(anydim_call_info, workspace_bytes));
}

static anydim_status query(request *r, const anydim_context *context, const void *pointers, int64_t count,
                           anydim_call_info *info) {
  ad_needs needs;
  anydim_call_info answer = ANYDIM_CALL_INFO_INIT;
  TRY(read_problems(r, context, pointers, count));
  TRY(ad_dispatch_needs(context, r->operation->id, r->group, &needs, &answer));
  return ad_answer_query(&answer, needs, info);
}

anydim_status ad_run(anydim_context *context, const ad_operation *operation, const void *args) {
  request r;
  start(&r, operation, false, false);
  return finish(&r, run(&r, context, (const void *)&args, 1));
}

anydim_status ad_run_group(anydim_context *context, const ad_operation *operation, const void *args, int64_t count) {
  request r;
  start(&r, operation, true, false);
  return finish(&r, run(&r, context, args, count));
}

anydim_status ad_query(const anydim_context *context, const ad_operation *operation, const void *args,
                       anydim_call_info *info) {
  request r;
  start(&r, operation, false, true);
  return finish(&r, query(&r, context, (const void *)&args, 1, info));
}

anydim_status ad_query_group(const anydim_context *context, const ad_operation *operation, const void *args,
                             int64_t count, anydim_call_info *info) {
  request r;
  start(&r, operation, true, true);
  return finish(&r, query(&r, context, args, count, info));
}
