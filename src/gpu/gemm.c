// GEMM on a GPU. A group's problems are sorted by the kernel that they need, and each launch takes as many as its
// arguments can hold. Where needed, an aligning copy of the operands comes before, and split-K's merge after.
#include "gpu/gemm.h"

#include "base/status.h"
#include "base/tensor.h"
#include "gpu/gemm_launch.h"
#include "gpu/gpu.h"
#include "problems/gemm.h"

_Static_assert(sizeof(ad_gemm_launch) <= AD_GPU_MAX_ARGUMENT_BYTES, "too many products for one launch");
_Static_assert(sizeof(ad_align_launch) <= AD_GPU_MAX_ARGUMENT_BYTES, "too many copies for one launch");

enum {
  // Up to three thin blocks share columns of b, which all but the first read from L2.
  MOST_THIN_ROWS = 3 * AD_GEMM_THIN_ROWS,
  // Split-K aims at this many blocks for each multiprocessor: one wave of wide blocks, or two of thin ones.
  WIDE_BLOCKS = 2,
  THIN_BLOCKS = 6,
  LEAST_PART_DEPTH = 512, // So that a part reads several times the bytes of the partial sums that it writes.
  MOST_BLOCKS = 1 << 27,  // Of one task, so that those of a launch can be counted in 31 bits.
  CHUNK_BYTES = 16,
};

static const ad_gpu_function align_function = {"gemm_align", "gemm_align", AD_ALIGN_THREADS, 0};

// The stride along an axis of size 1 means nothing, and must not make a matrix seem unaligned.
static ad_gpu_matrices matrices_of(const anydim_tensor *tensor) {
  const int64_t bytes = dtype_bytes(tensor->dtype);
  const int last = tensor->rank - 1;
  ad_gpu_matrices matrices = {.data = ad_gpu_data_of(tensor), .dtype = tensor->dtype};
  matrices.row_bytes = tensor->shape[last - 1] > 1 ? tensor->strides[last - 1] * bytes : 0;
  matrices.column_bytes = tensor->shape[last] > 1 ? tensor->strides[last] * bytes : bytes;
  for (int axis = last - 2, used = 0; axis >= 0; axis--)
    if (tensor->shape[axis] > 1) matrices.batch_bytes[used++] = tensor->strides[axis] * bytes;
  return matrices;
}

static int64_t batch_count(const ad_gpu_batches *batches) {
  int64_t count = 1;
  for (int axis = 0; axis < batches->axes; axis++) count *= batches->sizes[axis];
  return count;
}

// Folds the innermost `foldable` batches, which share b, into the rows of one GEMM.
static void make_rows_of_batches(ad_gemm_task *task, int64_t foldable) {
  ad_gpu_matrices *const all[] = {&task->a, &task->c, &task->d, &task->b};
  for (int64_t folded = 1; folded < foldable;) {
    for (int i = 0; task->m == 1 && all[i] != &task->b; i++) all[i]->row_bytes = all[i]->batch_bytes[0];
    folded *= task->batches.sizes[0];
    task->m *= task->batches.sizes[0];
    task->batches.axes--;
    for (int axis = 0; axis < task->batches.axes; axis++) {
      task->batches.sizes[axis] = task->batches.sizes[axis + 1];
      for (int i = 0; i < COUNT_OF(all); i++) all[i]->batch_bytes[axis] = all[i]->batch_bytes[axis + 1];
    }
  }
}

// Packed weights have the layout of an aligning copy of b.
static ad_gpu_matrices packed_matrix(const anydim_packed_weights *packed) {
  return (ad_gpu_matrices){.data = packed->data,
                           .dtype = packed->dtype,
                           .row_bytes = aligned_row_bytes(packed->dtype, packed->n),
                           .column_bytes = dtype_bytes(packed->dtype)};
}

// The task before any aligning copy or split-K.
static ad_gemm_task task_of(const ad_gemm_problem *p) {
  const int last = p->d.rank - 1;
  ad_gemm_task task = {.a = matrices_of(&p->a),
                       .b = p->packed_b ? packed_matrix(p->packed_b) : matrices_of(&p->b),
                       .c = matrices_of(p->beta != 0 ? &p->c : &p->d),
                       .d = matrices_of(&p->d),
                       .m = p->d.shape[last - 1],
                       .n = p->d.shape[last],
                       .k = p->a.shape[last],
                       .part_depth = p->a.shape[last],
                       .parts = 1,
                       .alpha = p->alpha,
                       .beta = p->beta,
                       .has_epilogue = p->epilogue != NULL};
  for (int axis = last - 2; axis >= 0; axis--)
    if (p->d.shape[axis] > 1) task.batches.sizes[task.batches.axes++] = (unsigned)p->d.shape[axis];
  make_rows_of_batches(&task, gemm_foldable_batches(p, false));
  return task;
}

static int64_t tiles_of(const ad_gemm_task *task, int rows, int columns) {
  return batch_count(&task->batches) * divide_up(task->m, rows) * divide_up(task->n, columns);
}

// The launches to which problems are still being added. If `launches` is false nothing is launched, and it only adds up
// `needs`, so the same code both plans a call and runs it.
typedef struct {
  ad_gpu *gpu;
  bool launches, on_wgmma;
  ad_arena workspace;
  ad_needs needs;
  int64_t busiest_blocks;
  ad_align_launch align;
  ad_gemm_launch main, merge;
  int64_t align_blocks, main_blocks, merge_blocks;
} schedule;

static bool has_aligned_rows(const ad_gpu_matrices *matrices, const ad_gpu_batches *batches, int64_t columns) {
  uint64_t starts = (uintptr_t)matrices->data | (uint64_t)matrices->row_bytes;
  for (int axis = 0; axis < batches->axes; axis++) starts |= (uint64_t)matrices->batch_bytes[axis];
  const int64_t bytes = dtype_bytes(matrices->dtype);
  return matrices->column_bytes == bytes && (starts | (uint64_t)(columns * bytes)) % CHUNK_BYTES == 0;
}

// Makes an operand of `rows` x `columns` readable in aligned 16-byte chunks: in place by rows, in place by columns, or
// else from a copy in the workspace. Many blocks read each row, so aligning it once leaves their main loops nothing to
// do but issue cp.async.
static void align_operand(schedule *s, ad_gpu_matrices *operand, ad_gpu_batches batches, int64_t rows,
                          int64_t columns) {
  const int64_t bytes = dtype_bytes(operand->dtype);
  ad_align_task copy = {.first_block = (unsigned)s->align_blocks, .rows = rows, .columns = columns};
  if (operand->row_bytes == bytes && (operand->column_bytes != bytes || columns == 1)) {
    operand->by_columns = true;
    operand->row_bytes = columns > 1 ? operand->column_bytes : 0;
    operand->column_bytes = bytes;
    copy.rows = columns;
    copy.columns = rows;
  }
  if (has_aligned_rows(operand, &batches, copy.columns)) return;

  copy.from = *operand;
  operand->row_bytes = aligned_row_bytes(operand->dtype, copy.columns);
  operand->column_bytes = bytes;
  const int64_t matrix_bytes = copy.rows * operand->row_bytes;
  int64_t count = 1;
  for (int axis = 0; axis < batches.axes; axis++) { // What is broadcast is copied once.
    if (operand->batch_bytes[axis] == 0)
      batches.sizes[axis] = 1;
    else
      operand->batch_bytes[axis] = count * matrix_bytes;
    count *= batches.sizes[axis];
  }
  copy.batches = batches;
  operand->data = copy.to = ad_arena_take(&s->workspace, count, (size_t)matrix_bytes);
  s->align.tasks[s->align.count++] = copy;
  s->align_blocks += count * divide_up(matrix_bytes, AD_ALIGN_BLOCK_BYTES);
}

// Tensor cores truncate each sum towards zero, which on an A100 adds about 1.7e-9 of relative error for each element of
// k. So a long k is split into parts short enough to stay within half the error bound of d's dtype, and the merge adds
// those with rounding to nearest.
static int64_t parts_for_accuracy(anydim_dtype operands, anydim_dtype result, int64_t k) {
  return operands == ANYDIM_F32 ? 1 : divide_up(k, result == ANYDIM_F32 ? 1 << 12 : 1 << 18);
}

static void split_depth(schedule *s, ad_gemm_task *task, ad_gemm_shape shape) {
  const int each = s->on_wgmma ? 1 : shape.rows == AD_GEMM_THIN_ROWS ? THIN_BLOCKS : WIDE_BLOCKS;
  const int64_t room = ad_gpu_describe(s->gpu)->multiprocessors * each / tiles_of(task, shape.rows, shape.columns);
  const int64_t to_fill = min_i64(room, task->k / LEAST_PART_DEPTH);
  const int64_t parts = max_i64(to_fill, parts_for_accuracy(shape.dtype, task->d.dtype, task->k));
  if (parts < 2) return;
  task->part_depth = round_up(divide_up(task->k, parts), shape.depth);
  task->parts = (int)divide_up(task->k, task->part_depth);
  const int64_t rows = batch_count(&task->batches) * task->parts * task->m;
  task->partials = (char *)ad_arena_floats(&s->workspace, rows * partial_row_floats(task->n));
}

static void add_task(ad_gemm_launch *launch, int64_t *blocks, ad_gemm_task task, int64_t own_blocks) {
  task.first_block = (unsigned)*blocks;
  launch->tasks[launch->count++] = task;
  *blocks += own_blocks;
  launch->tiles = (unsigned)*blocks;
}

static void add_problem(schedule *s, const ad_gemm_problem *p, ad_gemm_task task, ad_gemm_shape shape) {
  if (task.k > 0) align_operand(s, &task.a, task.batches, task.m, task.k);
  if (task.k > 0 && !p->packed_b) align_operand(s, &task.b, task.batches, task.k, task.n);
  split_depth(s, &task, shape);
  if (p->epilogue) s->main.epilogue = s->merge.epilogue = ad_gpu_epilogue(p->epilogue);
  add_task(&s->main, &s->main_blocks, task, tiles_of(&task, shape.rows, shape.columns) * task.parts);
  if (task.parts > 1) add_task(&s->merge, &s->merge_blocks, task, tiles_of(&task, AD_GEMM_THIN_ROWS, AD_GEMM_COLUMNS));
}

static bool has_room(const ad_gemm_launch *launch, const ad_gemm_task *task) {
  for (int i = 0; task->has_epilogue && i < launch->count; i++)
    if (launch->tasks[i].has_epilogue) return false;
  return launch->count < AD_GEMM_TASKS;
}

static anydim_status launch(schedule *s, ad_gpu_function function, int64_t blocks, const void *arguments,
                            size_t bytes) {
  s->needs.launches += blocks > 0;
  return s->launches ? ad_gpu_launch(s->gpu, function, blocks, arguments, bytes) : ANYDIM_OK;
}

typedef enum { WIDE, THIN, WGMMA_128, WGMMA_256 } tile_kind;

typedef struct {
  const char *name;
  anydim_dtype dtype, b_dtype;
  tile_kind kind;
} variant;

static const variant variants[] = {
    {"gemm_f16_wide", ANYDIM_F16, ANYDIM_F16, WIDE},
    {"gemm_f16_thin", ANYDIM_F16, ANYDIM_F16, THIN},
    {"gemm_bf16_wide", ANYDIM_BF16, ANYDIM_BF16, WIDE},
    {"gemm_bf16_thin", ANYDIM_BF16, ANYDIM_BF16, THIN},
    {"gemm_f32_wide", ANYDIM_F32, ANYDIM_F32, WIDE},
    {"gemm_f32_thin", ANYDIM_F32, ANYDIM_F32, THIN},
    {"gemm_f32_f16_wide", ANYDIM_F32, ANYDIM_F16, WIDE},
    {"gemm_f32_f16_thin", ANYDIM_F32, ANYDIM_F16, THIN},
    {"gemm_f32_bf16_wide", ANYDIM_F32, ANYDIM_BF16, WIDE},
    {"gemm_f32_bf16_thin", ANYDIM_F32, ANYDIM_BF16, THIN},
    {"wgmma_gemm_f16_128", ANYDIM_F16, ANYDIM_F16, WGMMA_128},
    {"wgmma_gemm_f16_256", ANYDIM_F16, ANYDIM_F16, WGMMA_256},
    {"wgmma_gemm_bf16_128", ANYDIM_BF16, ANYDIM_BF16, WGMMA_128},
    {"wgmma_gemm_bf16_256", ANYDIM_BF16, ANYDIM_BF16, WGMMA_256},
};

// A wgmma tile of 128 columns does half the arithmetic of one of 256, but copies two thirds of the bytes. So its wave
// is taken to cost 2, against 3.
static tile_kind kind_for(const schedule *s, const ad_gemm_task *task) {
  if (!s->on_wgmma) return task->m <= MOST_THIN_ROWS ? THIN : WIDE;
  const int64_t at_once = ad_gpu_describe(s->gpu)->multiprocessors;
  const int64_t narrow_waves = divide_up(tiles_of(task, AD_GEMM_WIDE_ROWS, 128), at_once);
  const int64_t wide_waves = divide_up(tiles_of(task, AD_GEMM_WIDE_ROWS, 256), at_once);
  return 2 * narrow_waves < 3 * wide_waves ? WGMMA_128 : WGMMA_256;
}

static ad_gemm_shape shape_of(const schedule *s, const variant *v) {
  if (s->on_wgmma) return wgmma_gemm_shape(v->dtype, v->kind == WGMMA_256 ? 256 : 128);
  return gemm_shape(ad_gpu_describe(s->gpu)->family, v->dtype, v->b_dtype, v->kind == THIN);
}

static ad_gpu_function function_of(const schedule *s, const variant *v) {
  const ad_gemm_shape shape = shape_of(s, v);
  if (s->on_wgmma) return (ad_gpu_function){"gemm_wgmma", v->name, AD_WGMMA_THREADS, wgmma_gemm_shared_bytes(shape)};
  return (ad_gpu_function){"gemm", v->name, AD_GEMM_THREADS(ad_gpu_describe(s->gpu)->family), gemm_shared_bytes(shape)};
}

// Launches run in order, so the next ones may use the same workspace.
static anydim_status flush(schedule *s, const variant *v) {
  const int threads = AD_GEMM_THREADS(ad_gpu_describe(s->gpu)->family);
  const ad_gpu_function multiply = function_of(s, v);
  const int64_t most_blocks = s->on_wgmma ? ad_gpu_describe(s->gpu)->multiprocessors : INT64_MAX;
  const ad_gpu_function merge = {"gemm_merge", "gemm_merge", threads, gemm_sums_bytes(AD_GEMM_THIN_ROWS)};
  s->needs.workspace_bytes = max_i64(s->needs.workspace_bytes, s->workspace.used_bytes);
  if (s->main_blocks > s->busiest_blocks) {
    s->busiest_blocks = s->main_blocks;
    s->needs.busiest = multiply;
  }
  TRY(launch(s, align_function, s->align_blocks, &s->align, sizeof s->align));
  TRY(launch(s, multiply, min_i64(s->main_blocks, most_blocks), &s->main, sizeof s->main));
  TRY(launch(s, merge, s->merge_blocks, &s->merge, sizeof s->merge));
  s->workspace.used_bytes = s->align_blocks = s->main_blocks = s->merge_blocks = 0;
  s->align.count = s->main.count = s->merge.count = 0;
  return ANYDIM_OK;
}

static anydim_status schedule_group(schedule *s, ad_group group) {
  for (const variant *v = variants; v < variants + COUNT_OF(variants); v++) {
    for (int64_t i = 0; i < group.count; i++) {
      const ad_gemm_problem *p = group.problems[i];
      if (p->a.dtype != v->dtype || (p->packed_b ? p->packed_b->dtype : p->b.dtype) != v->b_dtype) continue;
      const ad_gemm_task task = task_of(p);
      if (kind_for(s, &task) != v->kind) continue;
      if (!has_room(&s->main, &task)) TRY(flush(s, v));
      add_problem(s, p, task, shape_of(s, v));
    }
    if (s->main.count > 0) TRY(flush(s, v));
  }
  return ANYDIM_OK;
}

static bool on_wgmma(const anydim_context *context, const void *problem);

static ad_needs needs(const anydim_context *context, ad_group group) {
  schedule s = {.gpu = context->gpu, .on_wgmma = on_wgmma(context, group.problems[0])};
  schedule_group(&s, group);
  return s.needs;
}

static anydim_status run(const anydim_context *context, ad_group group, void *workspace) {
  schedule s = {.gpu = context->gpu,
                .launches = true,
                .on_wgmma = on_wgmma(context, group.problems[0]),
                .workspace = {.base = workspace}};
  return schedule_group(&s, group);
}

// Whether the GEMM's grid and the aligning copy's both stay within MOST_BLOCKS. A copy may pad a row by 16 elements.
static bool fits(const anydim_context *context, const void *problem) {
  (void)context;
  const ad_gemm_problem *p = problem;
  const int last = p->d.rank - 1;
  const int64_t m = p->d.shape[last - 1], n = p->d.shape[last], batches = tensor_elements(&p->d) / m / n;
  const int64_t tiles = batches * divide_up(m, AD_GEMM_THIN_ROWS) * divide_up(n, AD_GEMM_COLUMNS);
  const int64_t elements = saturating_multiply(max_i64(m, n) + 16, p->a.shape[last] + 16);
  const int64_t copies = saturating_multiply(batches, divide_up(elements, AD_ALIGN_BLOCK_BYTES / sizeof(float)));
  const int64_t parts = max_i64(parts_for_accuracy(p->a.dtype, p->d.dtype, p->a.shape[last]), 1);
  return tiles <= MOST_BLOCKS / parts && copies <= MOST_BLOCKS;
}

static bool on_tensor_cores(const anydim_context *context, const void *problem) {
  return fits(context, problem) && ((const ad_gemm_problem *)problem)->a.dtype != ANYDIM_F32;
}

// GEMMs of few rows are limited by reading b, so wgmma would gain nothing over the thin kernel.
static bool on_wgmma(const anydim_context *context, const void *problem) {
  return context->uses_wgmma && on_tensor_cores(context, problem) && task_of(problem).m > MOST_THIN_ROWS;
}

const ad_kernel ad_gpu_gemm[] = {
    {"gemm_wgmma", on_wgmma, needs, run},
    {"gemm_mma", on_tensor_cores, needs, run},
    {"gemm_fma", fits, needs, run},
    {0},
};

static ad_needs pack_needs(const anydim_context *context, ad_group group) {
  (void)context;
  const anydim_tensor *b = group.problems[0];
  const int64_t bytes = saturating_multiply(b->shape[0], aligned_row_bytes(b->dtype, b->shape[1]));
  return (ad_needs){.workspace_bytes = bytes, .launches = 1, .busiest = align_function};
}

static anydim_status run_pack(const anydim_context *context, ad_group group, void *packed) {
  const anydim_tensor *b = group.problems[0];
  const ad_align_launch copy = {{{matrices_of(b), packed, .rows = b->shape[0], .columns = b->shape[1]}}, 1};
  const int64_t blocks = divide_up(pack_needs(context, group).workspace_bytes, AD_ALIGN_BLOCK_BYTES);
  return ad_gpu_launch(context->gpu, align_function, blocks, &copy, sizeof copy);
}

const ad_kernel ad_gpu_gemm_pack[] = {{"gemm_pack", NULL, pack_needs, run_pack}, {0}};
