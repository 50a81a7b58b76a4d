// Runs an expression: each kernel of its plan becomes a problem for the back end, a product or a region.
#include "api/binding.h"
#include "api/dispatch.h"
#include "base/sizes.h"
#include "problems/gemm.h"

// One traversal of the plan's kernels. The first only adds up what they need, and the second, `running`, runs them.
typedef struct {
  const anydim_context *context;
  bool running;
  ad_needs needs;
  anydim_call_info *info; // Or NULL.
  void *workspace;
} walk;

static anydim_status submit(walk *w, ad_operation_id operation, const void *problem) {
  const ad_group group = {&problem, 1};
  return w->running ? ad_dispatch_run(w->context, operation, group, w->workspace)
                    : ad_dispatch_needs(w->context, operation, group, &w->needs, w->info);
}

static anydim_status bind_region(const ad_binding *binding, const ad_fused_kernel *kernel, const ad_value *result,
                                 ad_region *region) {
  const anydim_tensor *out = &result->tensor;
  region->program = &kernel->program;
  region->product = AD_NO_PRODUCT;
  region->in_place = false;
  region->exact = binding->exact;
  region->out = *out;
  for (int i = 0; i < kernel->program.input_count; i++) {
    const bool is_product = kernel->inputs[i] == AD_NO_VALUE;
    anydim_tensor *input = &region->inputs[i];
    *input = is_product ? result->product : binding->values[kernel->inputs[i]].tensor;
    if (is_product && product_is_fused(result)) region->product = i;
    region->in_place |= input->data && input->data == out->data;
    TRY(ad_broadcast("an input", input, out->rank, out->shape));
  }
  return ANYDIM_OK;
}

// A vector side of `@` leaves no axis in the result, but a GEMM needs two. This inserts the missing ones, of size 1.
static void restore_axes(anydim_tensor *result, const anydim_tensor *a, const anydim_tensor *b) {
  if (b->rank == 1) tensor_insert_axis(result, result->rank);
  if (a->rank == 1) tensor_insert_axis(result, result->rank - 1);
}

static anydim_status submit_product(walk *w, const ad_binding *binding, const ad_fused_kernel *kernel,
                                    const anydim_tensor *d, ad_region *epilogue) {
  const anydim_tensor *a = &binding->values[kernel->sides[0]].tensor, *b = &binding->values[kernel->sides[1]].tensor;
  ad_gemm_problem problem = {.a = *a, .b = *b, .d = *d, .alpha = 1.0f, .epilogue = epilogue};
  if (a->rank == 1) tensor_insert_axis(&problem.a, 0);
  if (b->rank == 1) tensor_insert_axis(&problem.b, 1);
  restore_axes(&problem.d, a, b);
  TRY(ad_broadcast_batches("a side", &problem.a, &problem.d));
  TRY(ad_broadcast_batches("a side", &problem.b, &problem.d));
  if (epilogue) {
    epilogue->out = problem.d;
    for (int i = 0; i < kernel->program.input_count; i++) restore_axes(&epilogue->inputs[i], a, b);
  }
  return submit(w, AD_GEMM, &problem);
}

static anydim_status submit_kernel(walk *w, const ad_binding *binding, const ad_fused_kernel *kernel,
                                   const ad_value *result) {
  ad_region region;
  TRY(bind_region(binding, kernel, result, &region));
  if (region.product != AD_NO_PRODUCT)
    return submit_product(w, binding, kernel, &result->tensor, kernel->has_region ? &region : NULL);
  if (kernel->has_product) TRY(submit_product(w, binding, kernel, &result->product, NULL));
  return submit(w, AD_REGION, &region);
}

static bool is_empty(const ad_binding *binding, int kernel) {
  return tensor_elements(&binding_result(binding, kernel)->tensor) == 0;
}

static anydim_status submit_kernels(walk *w, const ad_binding *binding) {
  const anydim_expr *expr = binding->expr;
  for (int kernel = 0; kernel < expr->kernel_count; kernel++)
    if (!is_empty(binding, kernel))
      TRY(submit_kernel(w, binding, &expr->kernels[kernel], binding_result(binding, kernel)));
  return ANYDIM_OK;
}

typedef struct {
  anydim_tensor out; // Kept here, since the overlap check holds a pointer to it.
  ad_binding binding;
} evaluation;

static anydim_status read_evaluation(ad_call *call, const void *given, void *into) {
  anydim_evaluate_args args = ANYDIM_EVALUATE_ARGS_INIT;
  TRY(ad_read_struct("args", given, &args, sizeof args, BYTES_THROUGH(anydim_evaluate_args, out)));
  evaluation *e = into;
  e->out = args.out;
  TRY(ad_check_operands(call, &(ad_operand){"out", &e->out, AD_ANY_DTYPE, AD_ANY_RANK, AD_OUTPUT | AD_IN_PLACE}, 1));
  call->is_empty = tensor_elements(&e->out) == 0;
  return ad_bind(&e->binding, call, args.expr, args.operands, args.operand_count, &e->out);
}

// The intermediate values come first in the workspace, and the back end's scratch comes after them.
static anydim_status add_needs(const anydim_context *context, const void *problem, ad_needs *needs,
                               anydim_call_info *info) {
  const ad_binding *binding = &((const evaluation *)problem)->binding;
  walk w = {.context = context, .info = info};
  TRY(submit_kernels(&w, binding));
  needs->launches += w.needs.launches;
  needs->workspace_bytes =
      max_i64(needs->workspace_bytes, saturating_add(binding->workspace_bytes, w.needs.workspace_bytes));
  return ANYDIM_OK;
}

static anydim_status run(const anydim_context *context, const void *problem, void *workspace) {
  const ad_binding *binding = &((const evaluation *)problem)->binding;
  walk w = {.context = context, .running = true};
  if (workspace) {
    ad_binding_place(binding, workspace);
    w.workspace = (char *)workspace + binding->workspace_bytes;
  }
  return submit_kernels(&w, binding);
}

const ad_operation ad_evaluate_api = {
    .name = "evaluate", .problem_bytes = sizeof(evaluation), .read = read_evaluation, .needs = add_needs, .run = run};

anydim_status anydim_evaluate(anydim_context *context, const anydim_evaluate_args *args) {
  return ad_run(context, (anydim_call){ANYDIM_OP_EVALUATE, args, 1});
}

anydim_status anydim_evaluate_query(const anydim_context *context, const anydim_evaluate_args *args,
                                    anydim_call_info *info) {
  return ad_query(context, (anydim_call){ANYDIM_OP_EVALUATE, args, 1}, info);
}

static anydim_status describe(ad_call *call, const anydim_expr *expr, const anydim_tensor *operands,
                              int64_t operand_count, anydim_expr_info *info) {
  ad_binding binding;
  TRY(ad_bind(&binding, call, expr, operands, operand_count, NULL));
  const anydim_tensor *result = &binding_result(&binding, expr->kernel_count - 1)->tensor;
  anydim_expr_info answer = {.rank = result->rank, .product_flops = binding.product_flops};
  memcpy(answer.shape, result->shape, sizeof answer.shape);
  return ad_write_struct("info", &answer, info, sizeof answer, BYTES_THROUGH(anydim_expr_info, product_flops));
}

anydim_status anydim_expr_describe(const anydim_expr *expr, const anydim_tensor *operands, int64_t operand_count,
                                   anydim_expr_info *info) {
  _Alignas(AD_CACHE_LINE_BYTES) char stack[AD_CALL_STACK_BYTES];
  ad_bump_block *heap = NULL;
  ad_call call = {.query = true, .memory = &(ad_bump){stack, sizeof stack, &heap}};
  const anydim_status status = describe(&call, expr, operands, operand_count, info);
  ad_bump_free(heap);
  if (status != ANYDIM_OK) ad_prefix_error("expr_describe");
  return status;
}
