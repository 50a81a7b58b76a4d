// Lays an element-wise region out over a GPU's threads, so that a warp uses all of each sector that it touches.
#include "gpu/region.h"

#include "base/sizes.h"
#include "base/status.h"
#include "base/tensor.h"
#include "gpu/gpu.h"

// If an operand is transposed, 8 neighbouring threads take neighbouring rows, which cover one sector of its f32.
enum { TRANSPOSED_SIDE_ROWS = 8 };

enum { CHUNK_BYTES = 16 };

// The widths of the dense kernel's tiles, all of whole chunks. A block moves 256 or 512 elements in one iteration.
// Either those are whole rows or the tile has only one row, so a thread's chunks are evenly spaced in memory.
static const int TILE_COLUMNS[] = {DENSE_TILE_ELEMENTS, 256, 128, 64, 32, 16, 8};

static const ad_gpu_function region_function = {"region", "region", REGION_THREADS, 0};
static const ad_gpu_function exact_function = {"region_exact", "region_exact", REGION_THREADS, 0};

// The nest's tensors are the output and then the inputs, and its innermost loop is the columns.
static ad_gpu_formula formula_of(const ad_region *region, const ad_loop_nest *nest) {
  ad_gpu_formula formula = {*region->program, region->product, .shape = ad_gpu_shape_of(nest, 1, nest->loops[0].size)};
  for (int i = 0; i < region->program->input_count; i++)
    formula.inputs[i] = ad_gpu_operand_of(nest, 1, 1 + i, &region->inputs[i], nest->loops[0].strides[1 + i]);
  return formula;
}

ad_gpu_formula ad_gpu_epilogue(const ad_region *epilogue) {
  // The loops are ordered by the first tensor, so a dense one keeps them as they are.
  const int last = epilogue->out.rank - 1, tensor_count = 1 + epilogue->program->input_count;
  const anydim_tensor dense = anydim_tensor_dense(NULL, ANYDIM_F32, epilogue->out.rank, epilogue->out.shape);
  const anydim_tensor *tensors[1 + AD_MAX_INPUTS] = {&dense};
  for (int t = 1; t < tensor_count; t++) tensors[t] = &epilogue->inputs[t - 1];
  ad_loop_nest rows, nest = {1, {{.size = dense.shape[last]}}};
  ad_nest_loops(&rows, tensors, tensor_count, last);
  for (int t = 0; t < tensor_count; t++) nest.loops[0].strides[t] = tensors[t]->strides[last];
  for (int i = 0; i < rows.count; i++) nest.loops[nest.count++] = rows.loops[i];
  return formula_of(epilogue, &nest);
}

// A region's tensors, the output first, and the loops over them.
typedef struct {
  const anydim_tensor *tensors[1 + AD_MAX_INPUTS];
  int tensor_count;
  ad_loop_nest nest;
} region_loops;

static void find_loops(region_loops *loops, const ad_region *region) {
  loops->tensor_count = 1 + region->program->input_count;
  for (int t = 0; t < loops->tensor_count; t++) loops->tensors[t] = t == 0 ? &region->out : &region->inputs[t - 1];
  ad_nest_loops(&loops->nest, loops->tensors, loops->tensor_count, AD_NO_AXIS);
}

static int64_t row_stride_of(const ad_loop_nest *nest, int t) {
  return nest->count > 1 ? nest->loops[1].strides[t] : 0;
}

static bool is_scalar(const ad_loop_nest *nest, int t) {
  return t > 0 && nest->loops[0].strides[t] == 0 && row_stride_of(nest, t) == 0;
}

// Whether every tensor is as an ad_gpu_dense_operand must be.
static bool is_dense(const region_loops *loops) {
  const ad_loop_nest *nest = &loops->nest;
  if (nest->count > 2 || nest_iterations(nest, 1) > INT32_MAX) return false;
  for (int t = 0; t < loops->tensor_count; t++) {
    const anydim_tensor *tensor = loops->tensors[t];
    if (!dtype_is_float(tensor->dtype)) return false;
    if (is_scalar(nest, t)) continue;
    const int64_t row_bytes = row_stride_of(nest, t) * dtype_bytes(tensor->dtype);
    if (nest->loops[0].strides[t] != 1 || row_bytes < 0 || row_bytes > UINT32_MAX) return false;
    if (((uintptr_t)tensor->data | (uintptr_t)row_bytes) % CHUNK_BYTES != 0) return false;
  }
  return true;
}

static ad_gpu_function dense_function(const ad_region *region) {
  return (ad_gpu_function){"region_dense", "region_dense", DENSE_THREADS,
                           region->program->input_count * DENSE_INPUT_BYTES};
}

static int64_t count_tiles(int64_t rows, int64_t columns, int tile_columns) {
  return divide_up(rows, DENSE_TILE_ELEMENTS / tile_columns) * divide_up(columns, tile_columns);
}

static ad_gpu_dense_operand dense_operand(const region_loops *loops, int t, int tile_columns) {
  const anydim_tensor *tensor = loops->tensors[t];
  const int64_t bytes = tensor->dtype == ANYDIM_F32 ? 4 : 2, row_bytes = row_stride_of(&loops->nest, t) * bytes;
  const int64_t iteration_elements = DENSE_THREADS * CHUNK_BYTES / bytes;
  return (ad_gpu_dense_operand){.data = tensor->data,
                                .chunk_stride_bytes = iteration_elements / tile_columns * row_bytes +
                                                      iteration_elements % tile_columns * bytes,
                                .row_bytes = (unsigned)row_bytes,
                                .staged_dtype = is_scalar(&loops->nest, t) ? ANYDIM_NO_DTYPE : tensor->dtype,
                                .dtype = tensor->dtype};
}

static anydim_status launch_dense(const anydim_context *context, const ad_region *region, const region_loops *loops) {
  const int64_t rows = nest_iterations(&loops->nest, 1), columns = loops->nest.loops[0].size;
  int tile_columns = TILE_COLUMNS[0];
  for (int i = 1; i < COUNT_OF(TILE_COLUMNS); i++) {
    if (count_tiles(rows, columns, TILE_COLUMNS[i]) < count_tiles(rows, columns, tile_columns))
      tile_columns = TILE_COLUMNS[i];
  }
  const int tile_rows = DENSE_TILE_ELEMENTS / tile_columns;
  ad_gpu_dense_args args = {.program = *region->program,
                            .out = dense_operand(loops, 0, tile_columns),
                            .columns = columns,
                            .rows = (unsigned)rows,
                            .tile_rows = (unsigned)tile_rows,
                            .log2_tile_columns = __builtin_ctz((unsigned)tile_columns),
                            .tiles_across = (unsigned)divide_up(columns, tile_columns),
                            .whole_tiles_across = (unsigned)(columns / tile_columns),
                            .whole_tiles_down = (unsigned)(rows / tile_rows)};
  for (int t = 1; t < loops->tensor_count; t++) args.inputs[t - 1] = dense_operand(loops, t, tile_columns);
  return ad_gpu_launch(context->gpu, dense_function(region), count_tiles(rows, columns, tile_columns), &args,
                       sizeof args);
}

static anydim_status launch(const anydim_context *context, const ad_region *region) {
  region_loops loops;
  find_loops(&loops, region);
  if (is_dense(&loops)) return launch_dense(context, region, &loops);
  const anydim_tensor *const *tensors = loops.tensors;
  const int tensor_count = loops.tensor_count;
  ad_loop_nest nest = loops.nest;
  const bool transposed = ad_nest_find_transposed_loop(&nest, tensor_count);

  ad_gpu_region_args args = {formula_of(region, &nest),
                             ad_gpu_operand_of(&nest, 1, 0, &region->out, nest.loops[0].strides[0]),
                             divide_up(nest.loops[0].size, 4), transposed ? TRANSPOSED_SIDE_ROWS : 1, false};
  if (region->exact) {
    const int64_t blocks = divide_up(tensor_elements(&region->out), REGION_THREADS);
    return ad_gpu_launch(context->gpu, exact_function, blocks, &args, sizeof args);
  }
  // If some operand rules out vector accesses, a vec's elements are interleaved, so that scalar accesses coalesce.
  for (int t = 0; t < tensor_count; t++) {
    const int64_t vec_bytes = 4 * dtype_bytes(tensors[t]->dtype);
    if (transposed || nest.loops[0].strides[t] == 0) continue;
    args.interleaved |=
        nest.loops[0].strides[t] != 1 || ((uintptr_t)tensors[t]->data & (uintptr_t)(vec_bytes - 1)) != 0;
    for (int i = 1; i < nest.count; i++) args.interleaved |= nest.loops[i].strides[t] % 4 != 0;
  }
  const int64_t vecs = round_up(args.formula.shape.rows, args.side_rows) * args.row_vecs;
  return ad_gpu_launch(context->gpu, region_function, divide_up(vecs, REGION_THREADS * REGION_VECS), &args,
                       sizeof args);
}

static ad_needs needs(const anydim_context *context, ad_group group) {
  (void)context;
  const ad_region *first = group.problems[0];
  region_loops loops;
  find_loops(&loops, first);
  const ad_gpu_function general = first->exact ? exact_function : region_function;
  return (ad_needs){.launches = group.count, .busiest = is_dense(&loops) ? dense_function(first) : general};
}

static anydim_status run(const anydim_context *context, ad_group group, void *workspace) {
  (void)workspace;
  for (int64_t i = 0; i < group.count; i++) TRY(launch(context, group.problems[i]));
  return ANYDIM_OK;
}

const ad_kernel ad_gpu_region[] = {{"region", NULL, needs, run}, {0}};
