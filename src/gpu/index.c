// Lays a gather or a scatter out over a GPU's threads.
#include "gpu/index.h"

#include "base/sizes.h"
#include "base/tensor.h"
#include "gpu/gpu.h"
#include "problems/index.h"

enum { WIDEST_PIECE_BYTES = 16 };

static const ad_gpu_function gather_function = {"index", "gather", INDEX_THREADS, 0};
static const ad_gpu_function scatter_function = {"index", "scatter", INDEX_THREADS, 0};

// The OR of the base address and the strides, whose lowest set bit is the alignment of every row.
static uint64_t row_start_bits(const ad_gpu_shape *shape, const ad_gpu_operand *operand, int64_t stride_bytes) {
  uint64_t bits = (uintptr_t)operand->data | (uint64_t)stride_bytes;
  for (int axis = 0; axis < shape->row_axes; axis++) bits |= (uint64_t)operand->row_bytes[axis];
  return bits;
}

// Dense rows that share an index move in the widest pieces that their length and alignment allow.
static void choose_pieces(ad_gpu_index_args *args) {
  if (args->dense.dtype != args->table.dtype) return;
  const int64_t bytes = dtype_bytes(args->dense.dtype), row_bytes = args->shape.columns * bytes;
  args->piece_bytes = (int)bytes;
  if (args->index.column_bytes != 0 || args->dense.column_bytes != bytes || args->table.column_bytes != bytes) return;
  const uint64_t bits = row_start_bits(&args->shape, &args->dense, args->dense_stride_bytes) |
                        row_start_bits(&args->shape, &args->table, args->table_stride_bytes) | (uint64_t)row_bytes |
                        WIDEST_PIECE_BYTES;
  args->dense.column_bytes = args->table.column_bytes = args->piece_bytes = (int)(bits & -bits);
  args->shape.columns = row_bytes / args->piece_bytes;
}

static int64_t axis_stride_bytes(const anydim_tensor *tensor, int axis) {
  return tensor->strides[axis] * dtype_bytes(tensor->dtype);
}

static ad_gpu_index_args plan(const ad_index_problem *p) {
  anydim_tensor first_position = p->table;
  first_position.strides[p->axis] = 0;
  const anydim_tensor *tensors[] = {&p->dense, &p->index, &first_position};
  ad_loop_nest nest;
  ad_nest_loops(&nest, tensors, COUNT_OF(tensors), p->scatters ? p->axis : AD_NO_AXIS);
  ad_gpu_index_args args = {ad_gpu_shape_of(&nest, 1, nest.loops[0].size), .table_size = p->table.shape[p->axis],
                            .table_stride_bytes = axis_stride_bytes(&p->table, p->axis), .owners = 1};
  ad_gpu_operand *operands[] = {&args.dense, &args.index, &args.table};
  for (int t = 0; t < COUNT_OF(tensors); t++)
    *operands[t] = ad_gpu_operand_of(&nest, 1, t, tensors[t], nest.loops[0].strides[t]);
  if (p->scatters) {
    args.dense_size = p->dense.shape[p->axis];
    args.dense_stride_bytes = axis_stride_bytes(&p->dense, p->axis);
    args.index_stride_bytes = axis_stride_bytes(&p->index, p->axis);
  }
  choose_pieces(&args);
  return args;
}

static ad_needs needs(const anydim_context *context, ad_group group) {
  (void)context;
  const ad_index_problem *p = group.problems[0];
  return (ad_needs){.launches = 1, .busiest = p->scatters ? scatter_function : gather_function};
}

static anydim_status run(const anydim_context *context, ad_group group, void *workspace) {
  (void)workspace;
  const ad_index_problem *p = group.problems[0];
  ad_gpu_index_args args = plan(p);
  // Every owner reads every index, so there are only as many as saturate memory: 512 threads for each multiprocessor.
  const int64_t pieces = args.shape.rows * args.shape.columns;
  const int64_t enough_threads = ad_gpu_describe(context->gpu)->multiprocessors * INT64_C(512);
  while (2 * args.owners <= args.dense_size && 2 * args.owners * pieces <= enough_threads) args.owners *= 2;
  return ad_gpu_launch(context->gpu, needs(context, group).busiest, divide_up(pieces * args.owners, INDEX_THREADS),
                       &args, sizeof args);
}

const ad_kernel ad_gpu_gather[] = {{"gather", NULL, needs, run}, {0}};
const ad_kernel ad_gpu_scatter[] = {{"scatter", NULL, needs, run}, {0}};
