// Runs an expression: each step of its plan becomes a problem for the back end, a product or a region.
#include "api/binding.h"
#include "api/context.h"
#include "api/dispatch.h"
#include "api/overlap.h"
#include "base/sizes.h"
#include "problems/gemm.h"

// A walk through the steps, which first adds up what they need and then runs them.
typedef struct {
  const anydim_context *context;
  bool running;
  ad_needs needs;
  anydim_call_info *info; // Or NULL.
  void *workspace;
} walk;

static anydim_status submit(walk *w, ad_operation_id operation, const void *problem) {
  const ad_group group = {&problem, 1};
  if (w->running) return ad_dispatch_run(w->context, operation, group, w->workspace);
  ad_needs needs;
  TRY(ad_dispatch_needs(w->context, operation, group, &needs, w->info));
  w->needs.workspace_bytes = max_i64(w->needs.workspace_bytes, needs.workspace_bytes);
  w->needs.launches += needs.launches;
  return ANYDIM_OK;
}

static anydim_status bind_region(const ad_binding *binding, const ad_step *step, const ad_value *result,
                                 ad_region *region) {
  const anydim_tensor *out = &result->tensor;
  region->program = &step->program;
  region->product = AD_NO_PRODUCT;
  region->in_place = false;
  region->out = *out;
  for (int i = 0; i < step->program.input_count; i++) {
    const bool is_product = step->inputs[i] == AD_NO_VALUE;
    anydim_tensor *input = &region->inputs[i];
    *input = is_product ? result->product : binding->values[step->inputs[i]].tensor;
    if (is_product && product_is_fused(result)) region->product = i;
    region->in_place |= input->data && input->data == out->data;
    TRY(ad_broadcast("an input", input, out->rank, out->shape));
  }
  return ANYDIM_OK;
}

// Gives back to a result the axes, of size 1, that it lacks where a side of its product is a vector.
static void restore_axes(anydim_tensor *result, const anydim_tensor *a, const anydim_tensor *b) {
  if (b->rank == 1) tensor_insert_axis(result, result->rank);
  if (a->rank == 1) tensor_insert_axis(result, result->rank - 1);
}

static anydim_status submit_product(walk *w, const ad_binding *binding, const ad_step *step, const anydim_tensor *d,
                                    ad_region *epilogue) {
  const anydim_tensor *a = &binding->values[step->sides[0]].tensor, *b = &binding->values[step->sides[1]].tensor;
  ad_gemm_problem problem = {.a = *a, .b = *b, .d = *d, .alpha = 1.0f, .epilogue = epilogue};
  if (a->rank == 1) tensor_insert_axis(&problem.a, 0);
  if (b->rank == 1) tensor_insert_axis(&problem.b, 1);
  restore_axes(&problem.d, a, b);
  TRY(ad_broadcast_batches("a side", &problem.a, &problem.d));
  TRY(ad_broadcast_batches("a side", &problem.b, &problem.d));
  if (epilogue) {
    epilogue->out = problem.d;
    for (int i = 0; i < step->program.input_count; i++) restore_axes(&epilogue->inputs[i], a, b);
  }
  return submit(w, AD_GEMM, &problem);
}

static anydim_status submit_step(walk *w, const ad_binding *binding, const ad_step *step, const ad_value *result) {
  ad_region region;
  TRY(bind_region(binding, step, result, &region));
  if (region.product != AD_NO_PRODUCT)
    return submit_product(w, binding, step, &result->tensor, step->has_region ? &region : NULL);
  if (step->has_product) TRY(submit_product(w, binding, step, &result->product, NULL));
  return submit(w, AD_REGION, &region);
}

static bool is_empty(const ad_binding *binding, int step) {
  return tensor_elements(&binding_result(binding, step)->tensor) == 0;
}

static anydim_status submit_steps(walk *w, const ad_binding *binding) {
  const anydim_expr *expr = binding->expr;
  if (is_empty(binding, expr->step_count - 1)) return ANYDIM_OK;
  for (int step = 0; step < expr->step_count; step++)
    if (!is_empty(binding, step)) TRY(submit_step(w, binding, &expr->steps[step], binding_result(binding, step)));
  return ANYDIM_OK;
}

// The state of one call. The overlap check looks at `args.out` and at the binding's operands where they lie here.
typedef struct {
  anydim_evaluate_args args;
  ad_footprints footprints;
  ad_binding binding;
} evaluation;

static void start(evaluation *e) {
  ad_footprints_init(&e->footprints);
  e->binding.values = NULL;
}

static anydim_status finish(evaluation *e, const char *name, anydim_status status) {
  ad_footprints_release(&e->footprints);
  ad_binding_release(&e->binding);
  if (status != ANYDIM_OK) ad_prefix_error("%s", name);
  return status;
}

// Checks the call, and leaves in `w->needs` all that it needs: the values in between come first in the workspace.
static anydim_status prepare(evaluation *e, walk *w, const anydim_evaluate_args *given) {
  if (!w->context) return fail(ANYDIM_INVALID, "context is NULL");
  anydim_evaluate_args *args = &e->args;
  *args = (anydim_evaluate_args)ANYDIM_EVALUATE_ARGS_INIT;
  TRY(ad_read_struct("args", given, args, sizeof *args, BYTES_THROUGH(anydim_evaluate_args, out)));
  ad_call call = {.context = w->context, .query = w->info != NULL, .footprints = &e->footprints};
  TRY(ad_check_operands(&call, &(ad_operand){"out", &args->out, AD_FLOATS, AD_ANY_RANK, AD_OUTPUT | AD_IN_PLACE}, 1));
  TRY(ad_bind(&e->binding, &call, args->expr, args->operands, args->operand_count, &args->out));
  TRY(ad_footprints_check(&e->footprints));
  TRY(submit_steps(w, &e->binding));
  if (w->needs.launches > 0)
    w->needs.workspace_bytes = saturating_add(w->needs.workspace_bytes, e->binding.workspace_bytes);
  return ANYDIM_OK;
}

static anydim_status run(evaluation *e, anydim_context *context, const anydim_evaluate_args *args) {
  walk w = {.context = context};
  TRY(prepare(e, &w, args));
  TRY(ad_context_workspace(context, w.needs.workspace_bytes, &w.workspace));
  if (w.needs.workspace_bytes > 0) {
    ad_binding_place(&e->binding, w.workspace);
    w.workspace = (char *)w.workspace + e->binding.workspace_bytes;
  }
  w.running = true;
  return ad_context_workspace_done(context, w.needs.workspace_bytes, submit_steps(&w, &e->binding));
}

static anydim_status query(evaluation *e, const anydim_context *context, const anydim_evaluate_args *args,
                           anydim_call_info *info) {
  anydim_call_info answer = ANYDIM_CALL_INFO_INIT;
  walk w = {.context = context, .info = &answer};
  TRY(prepare(e, &w, args));
  return ad_answer_query(&answer, w.needs, info);
}

static anydim_status describe(evaluation *e, const anydim_expr *expr, const anydim_tensor *operands,
                              int64_t operand_count, anydim_expr_info *info) {
  ad_call call = {.query = true, .footprints = &e->footprints};
  TRY(ad_bind(&e->binding, &call, expr, operands, operand_count, NULL));
  const anydim_tensor *result = &binding_result(&e->binding, expr->step_count - 1)->tensor;
  anydim_expr_info answer = {.rank = result->rank, .product_flops = e->binding.product_flops};
  memcpy(answer.shape, result->shape, sizeof answer.shape);
  return ad_write_struct("info", &answer, info, sizeof answer, BYTES_THROUGH(anydim_expr_info, product_flops));
}

anydim_status anydim_evaluate(anydim_context *context, const anydim_evaluate_args *args) {
  evaluation e;
  start(&e);
  return finish(&e, "evaluate", run(&e, context, args));
}

anydim_status anydim_evaluate_query(const anydim_context *context, const anydim_evaluate_args *args,
                                    anydim_call_info *info) {
  evaluation e;
  start(&e);
  return finish(&e, "evaluate", query(&e, context, args, info));
}

anydim_status anydim_expr_describe(const anydim_expr *expr, const anydim_tensor *operands, int64_t operand_count,
                                   anydim_expr_info *info) {
  evaluation e;
  start(&e);
  return finish(&e, "expr_describe", describe(&e, expr, operands, operand_count, info));
}
