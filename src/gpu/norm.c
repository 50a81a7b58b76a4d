// Launches the norms. The backward kernel has a grid-stride loop over the rows. Each crew accumulates partial gradients
// of weight and bias, and a sum over the crews ends the call.
#include "problems/norm.h"

#include "base/status.h"
#include "base/tensor.h"
#include "gpu/gpu.h"
#include "gpu/rows.h"

// The backward grid is one wave, or smaller where that would give a crew so few rows that writing its partial gradients
// would outweigh reading them.
enum { BACKWARD_BLOCKS_PER_MULTIPROCESSOR = 2, FEWEST_CREW_ROWS = 4 };

static const ad_gpu_function forward_function = {"norm", "norm_forward", ROW_THREADS, ROW_SHARED_BYTES};
static const ad_gpu_function backward_function = {"norm", "norm_backward", ROW_THREADS, ROW_SHARED_BYTES};

static ad_gpu_operand vector_operand(const anydim_tensor *vector) {
  return (ad_gpu_operand){ad_gpu_data_of(vector), vector->dtype,
                          .column_bytes = vector->strides[0] * dtype_bytes(vector->dtype)};
}

static ad_gpu_norm_args plan(const ad_norm_problem *problem, const anydim_tensor *out, const anydim_tensor *grad_out) {
  ad_gpu_norm_args args = {.weight = vector_operand(&problem->weight),
                           .bias = vector_operand(&problem->bias),
                           .epsilon = problem->epsilon,
                           .centered = problem->centered};
  args.crews = ad_gpu_plan_crews((const anydim_tensor *[]){&problem->x, out, grad_out},
                                 (ad_gpu_operand *[]){&args.x, &args.out, &args.grad_out}, grad_out ? 3 : 2,
                                 problem->x.rank - 1);
  return args;
}

static ad_needs forward_needs(const anydim_context *context, ad_group group) {
  (void)context;
  return (ad_needs){.launches = group.count, .busiest = forward_function};
}

static anydim_status run_forward(const anydim_context *context, ad_group group, void *workspace) {
  (void)workspace;
  const ad_norm_problem *problem = group.problems[0];
  const ad_gpu_norm_args args = plan(problem, &problem->out, NULL);
  return ad_gpu_launch(context->gpu, forward_function, blocks_for_rows(&args.crews), &args, sizeof args);
}

// Takes the workspace from `arena`, counts the launches, and makes them if `run` is set.
static anydim_status backward(const anydim_context *context, const ad_norm_backward_problem *problem, ad_arena *arena,
                              int64_t *launches, bool run) {
  ad_gpu_norm_args args = plan(&problem->forward, &problem->grad_x, &problem->grad_out);
  const int64_t resident = (int64_t)ad_gpu_describe(context->gpu)->multiprocessors * BACKWARD_BLOCKS_PER_MULTIPROCESSOR;
  const int64_t blocks = min_i64(divide_up(blocks_for_rows(&args.crews), FEWEST_CREW_ROWS), resident);
  const int64_t parts = min_i64(blocks * crews_in_block(&args.crews), args.crews.shape.rows),
                width = args.crews.shape.columns;

  const anydim_tensor *gradients[] = {&problem->grad_weight, &problem->grad_bias};
  ad_gpu_operand *shares[] = {&args.weight_parts, &args.bias_parts};
  ad_reduction sums[COUNT_OF(gradients)];
  for (int i = 0; i < COUNT_OF(gradients); i++) {
    if (!tensor_is_given(gradients[i])) continue;
    float *data = ad_arena_floats(arena, saturating_multiply(parts, width));
    *shares[i] = (ad_gpu_operand){(char *)data, ANYDIM_F32, sizeof *data, {width * (int64_t)sizeof *data}};
    sums[i] = (ad_reduction){anydim_tensor_dense(data, ANYDIM_F32, 2, (int64_t[]){parts, width}), *gradients[i], 0};
    tensor_insert_axis(&sums[i].out, 0);
  }
  *launches = blocks > 0;
  if (run) TRY(ad_gpu_launch(context->gpu, backward_function, blocks, &args, sizeof args));
  for (int i = 0; i < COUNT_OF(gradients); i++)
    if (tensor_is_given(gradients[i])) TRY(ad_gpu_run_sum(context, &sums[i], arena, launches, run));
  return ANYDIM_OK;
}

static ad_needs backward_needs(const anydim_context *context, ad_group group) {
  ad_arena arena = {0};
  int64_t launches = 0;
  backward(context, group.problems[0], &arena, &launches, false);
  return (ad_needs){.workspace_bytes = arena.used_bytes, .launches = launches, .busiest = backward_function};
}

static anydim_status run_backward(const anydim_context *context, ad_group group, void *workspace) {
  return backward(context, group.problems[0], &(ad_arena){workspace, 0}, &(int64_t){0}, true);
}

const ad_kernel ad_gpu_norm[] = {{"norm", NULL, forward_needs, run_forward}, {0}};
const ad_kernel ad_gpu_norm_backward[] = {{"norm_backward", NULL, backward_needs, run_backward}, {0}};
