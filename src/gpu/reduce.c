// Plans the crews of the kernels that work on rows, and launches softmax and sum.
#include <stdlib.h>

#include "base/status.h"
#include "base/tensor.h"
#include "gpu/gpu.h"
#include "gpu/rows.h"

// When the reduced axis is not the innermost in memory, neighbouring threads take neighbouring rows, so that they
// coalesce. 32 of them cover 128 bytes of f32.
enum { MOST_CREWS_ACROSS = 32 };

// A sum is cut into pieces of this many loads, so that few long rows still make many blocks, and no chain of additions
// is long.
enum { PIECE_LOADS = 4 };

static const ad_gpu_function softmax_function = {"reduce", "softmax", ROW_THREADS, ROW_SHARED_BYTES};
static const ad_gpu_function sum_function = {"reduce", "sum", ROW_THREADS, ROW_SHARED_BYTES};

static int power_of_two_for(int64_t count, int most) {
  int power = 1;
  while (power < most && power < count) power *= 2;
  return power;
}

ad_gpu_crews ad_gpu_plan_crews(const anydim_tensor *const *tensors, ad_gpu_operand *const *operands, int count,
                               int axis) {
  ad_loop_nest nest;
  ad_nest_loops(&nest, tensors, count, axis);
  for (int t = 0; t < count; t++) *operands[t] = ad_gpu_operand_of(&nest, 0, t, tensors[t], tensors[t]->strides[axis]);

  const int64_t width = tensors[0]->shape[axis], row_stride = llabs(nest.loops[0].strides[0]);
  const bool across = row_stride != 0 && row_stride < llabs(tensors[0]->strides[axis]);
  const int most_threads = across ? ROW_THREADS / power_of_two_for(nest.loops[0].size, MOST_CREWS_ACROSS) : ROW_THREADS;
  // When it is the innermost, a crew has at least the 8 threads that cover a sector of f32, unless the row is too
  // short.
  const int64_t wanted = max_i64(divide_up(width, ROW_THREAD_ELEMENTS), across ? 1 : min_i64(divide_up(width, 4), 8));
  ad_gpu_crews crews = {ad_gpu_shape_of(&nest, 0, width), .crew_size = power_of_two_for(wanted, most_threads)};
  crews.spacing = across ? ROW_THREADS / crews.crew_size : 1;
  // This decides the order of the additions, so it must not depend on the pointers' alignment.
  crews.interleaved = across || (width % 4 != 0 && crews.shape.rows > 1);
  crews.loads = divide_up(width, (int64_t)crews.crew_size * ROW_THREAD_ELEMENTS);
  return crews;
}

static ad_gpu_reduction_args plan(const anydim_tensor *x, const anydim_tensor *out, int axis) {
  ad_gpu_reduction_args args = {.pieces = 1};
  args.crews = ad_gpu_plan_crews((const anydim_tensor *[]){x, out}, (ad_gpu_operand *[]){&args.x, &args.out}, 2, axis);
  return args;
}

static ad_needs softmax_needs(const anydim_context *context, ad_group group) {
  (void)context;
  return (ad_needs){.launches = group.count, .busiest = softmax_function};
}

static anydim_status run_softmax(const anydim_context *context, ad_group group, void *workspace) {
  (void)workspace;
  const ad_reduction *problem = group.problems[0];
  const ad_gpu_reduction_args args = plan(&problem->x, &problem->out, problem->axis);
  return ad_gpu_launch(context->gpu, softmax_function, blocks_for_rows(&args.crews), &args, sizeof args);
}

anydim_status ad_gpu_run_sum(const anydim_context *context, const ad_reduction *problem, ad_arena *arena,
                             int64_t *launches, bool run) {
  ad_gpu_reduction_args args = plan(&problem->x, &problem->out, problem->axis);
  const int64_t pieces = divide_up(args.crews.loads, PIECE_LOADS);
  ad_reduction rest = *problem;
  if (pieces > 1) {
    rest.x = partial_sums(problem, pieces, arena);
    args = plan(&problem->x, &rest.x, problem->axis);
    args.pieces = pieces;
    args.crews.loads = PIECE_LOADS;
  }
  ++*launches;
  if (run)
    TRY(ad_gpu_launch(context->gpu, sum_function, blocks_for_rows(&args.crews) * args.pieces, &args, sizeof args));
  return pieces > 1 ? ad_gpu_run_sum(context, &rest, arena, launches, run) : ANYDIM_OK;
}

static ad_needs sum_needs(const anydim_context *context, ad_group group) {
  ad_arena arena = {0};
  int64_t launches = 0;
  ad_gpu_run_sum(context, group.problems[0], &arena, &launches, false);
  return (ad_needs){.workspace_bytes = arena.used_bytes, .launches = launches, .busiest = sum_function};
}

static anydim_status run_sum(const anydim_context *context, ad_group group, void *workspace) {
  return ad_gpu_run_sum(context, group.problems[0], &(ad_arena){workspace, 0}, &(int64_t){0}, true);
}

const ad_kernel ad_gpu_softmax[] = {{"softmax", NULL, softmax_needs, run_softmax}, {0}};
const ad_kernel ad_gpu_sum[] = {{"sum", NULL, sum_needs, run_sum}, {0}};
