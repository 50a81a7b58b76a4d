// Schedules a group of GEMMs: shares their blocks among the threads, and adds up the parts of split-K.
#include "cpu/gemm.h"

// The passes over a group: the first multiplies, and the second adds up the partial sums of the GEMMs that split k.
enum { MULTIPLY, ADD_PARTS, PASS_COUNT };

// The second pass gives each task this many partial sums to add: some microseconds' worth.
enum { SUMS_PER_TASK = 1 << 15 };

typedef struct {
  ad_gemm_plan plan;
  int64_t first_task[PASS_COUNT];
} scheduled;

// The b that a thread's latest block has left packed in its scratch, unless `plan` is NULL.
typedef struct {
  _Alignas(AD_CACHE_LINE_BYTES) const ad_gemm_plan *plan;
  int64_t column_of_blocks; // Counted through the batches and parts.
} kept_b;

typedef struct {
  scheduled *products;
  int64_t count;
  int64_t tasks[PASS_COUNT];
  int threads;
  ad_task_range *ranges; ///< One for each thread, as are `kept` and the scratch.
  kept_b *kept;
  char *scratch;
  int64_t scratch_bytes; ///< Of each thread.
} schedule;

static int64_t task_count(const ad_gemm_plan *plan) { return divide_up(plan->blocks, plan->blocks_per_task); }

// The second pass goes by rows of d, through all the batches.
static int64_t rows_per_task(const ad_gemm_plan *plan) { return divide_up(SUMS_PER_TASK, plan->parts * plan->n); }

// Plans the group. With an arena that only counts, `products` is NULL and only the totals are kept.
static schedule lay_out(const anydim_context *context, ad_group group, ad_arena *arena) {
  schedule s = {.count = group.count};
  s.products = ad_arena_take(arena, group.count, sizeof *s.products);
  double work = 0;
  for (int64_t i = 0; i < group.count; i++) work += ad_gemm_work(group.problems[i]);
  for (int64_t i = 0; i < group.count; i++) {
    scheduled unkept, *product = s.products ? &s.products[i] : &unkept;
    ad_gemm_plan *plan = &product->plan;
    ad_plan_gemm(plan, context, group.problems[i], ad_gemm_work(group.problems[i]) / work);
    s.scratch_bytes = max_i64(s.scratch_bytes, plan->loops->methods[plan->method].scratch_bytes(plan));
    memcpy(product->first_task, s.tasks, sizeof s.tasks);
    s.tasks[MULTIPLY] = saturating_add(s.tasks[MULTIPLY], task_count(plan));
    if (plan->parts == 1) continue;
    plan->partial_sums = ad_arena_floats(arena, plan->batches * plan->parts * plan->m * plan->n);
    s.tasks[ADD_PARTS] += divide_up(plan->batches * plan->m, rows_per_task(plan));
  }
  s.threads = ad_pool_threads(&context->pool, s.tasks[MULTIPLY]);
  s.ranges = ad_arena_take(arena, s.threads, sizeof *s.ranges);
  s.kept = ad_arena_take(arena, s.threads, sizeof *s.kept);
  s.scratch = ad_arena_take(arena, s.threads, (size_t)s.scratch_bytes);
  return s;
}

// The product that a task belongs to. Makes `task` count from that product's first.
static const ad_gemm_plan *find_plan(const schedule *s, int pass, int64_t *task) {
  int64_t low = 0, high = s->count - 1;
  while (low < high) {
    const int64_t middle = (low + high + 1) / 2;
    if (s->products[middle].first_task[pass] <= *task)
      low = middle;
    else
      high = middle - 1;
  }
  *task -= s->products[low].first_task[pass];
  return &s->products[low].plan;
}

static void move_to_batch(ad_view *matrix, const anydim_tensor *tensor, int64_t batch) {
  matrix->data = (char *)matrix->data + batch_offset(tensor, batch) * dtype_bytes(matrix->dtype);
}

// Completes a block whose indices are set: its depth along k, and the views of its operands.
static void locate(ad_gemm_block *block) {
  const ad_gemm_plan *plan = block->plan;
  const ad_gemm_problem *problem = plan->problem;
  const int64_t batch = block->batch * plan->folded_batches, first_k = block->part * plan->part_depth;
  block->depth = min_i64(plan->part_depth, plan->k - first_k);
  block->c = view_from(&plan->c, block->first_row, block->first_column);
  block->d = view_from(&plan->d, block->first_row, block->first_column);
  move_to_batch(&block->c, plan->c_tensor, batch);
  move_to_batch(&block->d, &problem->d, batch);
  for (int i = 0; i < plan->stage_count; i++) {
    ad_store_stage *stage = &block->stages[i];
    *stage = plan->stages[i];
    if (stage->source != AD_FROM_OPERAND) continue;
    stage->operand = view_from(&stage->operand, block->first_row, block->first_column);
    move_to_batch(&stage->operand, stage->tensor, batch);
  }
  if (plan->k == 0) return; // a and b have no elements, and are not looked at.

  block->a = view_from(&plan->a, block->first_row, first_k);
  move_to_batch(&block->a, a_tensor_of(plan), batch);
  if (problem->packed_b) {
    block->b = view_from(&plan->b, first_k, block->first_column * plan->weights.depth);
  } else {
    block->b = view_from(&plan->b, first_k, block->first_column);
    move_to_batch(&block->b, b_tensor_of(plan), batch);
  }
}

// Blocks are numbered along d's rows, so that the same rows of a serve the next block. But where a thread can keep its
// packed b, they are numbered down the columns.
static void describe_block(ad_gemm_block *block, const ad_gemm_plan *plan, int64_t index) {
  const int64_t inner_blocks = plan->keeps_b ? plan->row_blocks : plan->column_blocks;
  const int64_t outer_blocks = plan->keeps_b ? plan->column_blocks : plan->row_blocks;
  const int64_t inner = index % inner_blocks, outer = index / inner_blocks % outer_blocks;
  const int64_t copy = index / inner_blocks / outer_blocks;
  const int64_t batch_block = copy / plan->parts, in_run = batch_block % plan->blocks_per_run * plan->block_batches;
  block->plan = plan;
  block->batch = batch_block / plan->blocks_per_run * plan->batches_per_run + in_run;
  block->batches = min_i64(plan->block_batches, plan->batches_per_run - in_run);
  block->part = copy % plan->parts;
  block->first_row = (plan->keeps_b ? inner : outer) * plan->block_rows;
  block->first_column = (plan->keeps_b ? outer : inner) * plan->block_columns;
  block->rows = min_i64(plan->block_rows, plan->m - block->first_row);
  block->columns = min_i64(plan->block_columns, plan->n - block->first_column);
  locate(block);
}

static void multiply_task(void *data, int64_t task, int thread) {
  const schedule *s = data;
  const ad_gemm_plan *plan = find_plan(s, MULTIPLY, &task);
  const int64_t end = min_i64((task + 1) * plan->blocks_per_task, plan->blocks);
  kept_b *kept = &s->kept[thread];
  ad_unit_state saved;
  enter_unit(plan->microkernel->unit, &saved);
  for (int64_t index = task * plan->blocks_per_task; index < end; index++) {
    ad_gemm_block block;
    describe_block(&block, plan, index);
    const kept_b own = plan->keeps_b ? (kept_b){plan, index / plan->row_blocks} : (kept_b){0};
    block.b_is_packed = own.plan && own.plan == kept->plan && own.column_of_blocks == kept->column_of_blocks;
    plan->loops->methods[plan->method].multiply(&block, s->scratch + thread * s->scratch_bytes);
    *kept = own;
  }
  leave_unit(plan->microkernel->unit, &saved);
}

static void add_parts_task(void *data, int64_t task, int thread) {
  (void)thread;
  const schedule *s = data;
  const ad_gemm_plan *plan = find_plan(s, ADD_PARTS, &task);
  const int64_t end = min_i64((task + 1) * rows_per_task(plan), plan->batches * plan->m);
  for (int64_t row = task * rows_per_task(plan); row < end;) {
    ad_gemm_block block = {.plan = plan, .batch = row / plan->m, .first_row = row % plan->m, .columns = plan->n};
    block.rows = min_i64(end - row, plan->m - block.first_row);
    locate(&block);
    plan->loops->add_parts(&block);
    row += block.rows;
  }
}

static ad_needs gemm_needs(const anydim_context *context, ad_group group) {
  ad_arena arena = {0};
  const schedule s = lay_out(context, group, &arena);
  return (ad_needs){.workspace_bytes = arena.used_bytes, .launches = s.tasks[ADD_PARTS] > 0 ? 2 : 1};
}

__attribute__((nonnull)) static anydim_status run_gemm(const anydim_context *context, ad_group group, void *workspace) {
  schedule s = lay_out(context, group, &(ad_arena){workspace, 0});
  for (int i = 0; i < s.threads; i++) s.kept[i].plan = NULL;
  // Ranges let a thread reuse its packed b, and keep the threads far apart in d until one steals. A core's hardware
  // prefetcher runs on past the edge of its block, and takes cache lines from a neighbour that is writing them.
  ad_parallel_ranges(&context->pool, s.ranges, s.tasks[MULTIPLY], multiply_task, &s);
  ad_parallel_for(&context->pool, s.tasks[ADD_PARTS], add_parts_task, &s);
  return ANYDIM_OK;
}

static bool is_run_by(const anydim_context *context, const void *problem, ad_gemm_method method, bool uses_unit) {
  ad_gemm_plan plan;
  ad_choose_gemm_kernel(&plan, context, problem);
  return plan.method == method && (plan.microkernel->unit != NULL) == uses_unit;
}

static bool streams_on_unit(const anydim_context *context, const void *problem) {
  return is_run_by(context, problem, AD_GEMM_DOT, true);
}

static bool tiles_on_unit(const anydim_context *context, const void *problem) {
  return is_run_by(context, problem, AD_GEMM_TILES, true);
}

static bool streams(const anydim_context *context, const void *problem) {
  return is_run_by(context, problem, AD_GEMM_AXPY, false) || is_run_by(context, problem, AD_GEMM_DOT, false);
}

static bool is_inner(const anydim_context *context, const void *problem) {
  return is_run_by(context, problem, AD_GEMM_INNER, false);
}

const ad_kernel ad_cpu_gemm[] = {
    {"gemm_stream_mma", .supports = streams_on_unit},
    {"gemm_tiled_mma", .supports = tiles_on_unit},
    {"gemm_stream", .supports = streams},
    {"gemm_inner", .supports = is_inner},
    {"gemm_tiled", NULL, gemm_needs, run_gemm},
    {0},
};
