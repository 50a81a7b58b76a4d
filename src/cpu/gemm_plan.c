// Chooses a product's block sizes: split-K and the threads' blocks of d, and KC, MC and NC for the caches.
#include <math.h>

#include "cpu/gemm.h"

enum {
  // Costs are counted in multiply-adds that would take the same time.
  LOAD_A_COST = 8,           // Of an element of a, which is fetched ahead and often read in place.
  LOAD_B_COST = 16,          // Of an element of b, which is packed, or else streamed from memory past a few rows.
  FINISH_COST = 8,           // Of an element of d.
  BLOCK_COST = 1000,         // Of starting a block, or a batch.
  MIN_TASK_WORK = 1 << 18,   // Some 5 microseconds: less does not repay waking a thread.
  MAX_TASKS_PER_THREAD = 16, // More would even out the threads' finishing times no further.
};

static int64_t l2_floats(const ad_gemm_plan *plan) { return plan->context->caches.l2_bytes / (int64_t)sizeof(float); }

static double block_work(double speed, double rows, double columns, double depth) {
  return depth * (rows * columns / speed + LOAD_A_COST * rows + LOAD_B_COST * columns) + FINISH_COST * rows * columns +
         BLOCK_COST;
}

static double planned_work(const ad_gemm_plan *plan, int64_t rows, int64_t columns, int64_t depth) {
  return block_work(plan->microkernel->speed, (double)rows, (double)columns, (double)depth);
}

double ad_gemm_work(const ad_gemm_problem *problem) {
  const int64_t *shape = problem->d.shape;
  const int rank = problem->d.rank;
  double work = block_work(1, (double)shape[rank - 2], (double)shape[rank - 1], (double)problem->a.shape[rank - 1]);
  for (int axis = 0; axis < rank - 2; axis++) work *= (double)shape[axis];
  return work;
}

// Cuts `size` into the fewest equal pieces of at most `most`, and returns their size, rounded up to `multiple`.
static int64_t even_pieces(int64_t size, int64_t most, int64_t multiple) {
  return size <= most ? size : round_up(divide_up(size, divide_up(size, most)), multiple);
}

static bool reads_rows_of_b(const ad_gemm_plan *plan) {
  return plan->method == AD_GEMM_AXPY && !plan->problem->packed_b;
}

// Split-K. A small d with a long k has too few blocks for a large machine, so k is cut into parts too. Each is deep
// enough that writing and rereading its sums costs a few percent at most. Axpy is fastest on whole rows of b, so it
// counts wide blocks, and takes shallower parts.
static void cut_depth(ad_gemm_plan *plan) {
  enum { WANTED_BLOCKS = 64, DEPTH_MULTIPLE = 32 };
  const bool axpy = reads_rows_of_b(plan);
  const int64_t blocks = plan->batches * divide_up(plan->m, 64) * divide_up(plan->n, axpy ? 2048 : 64);
  const int64_t least_depth = axpy ? clamp_i64(96 * plan->m, 96, 1024) : 1024;
  const int64_t parts = min_i64(divide_up(WANTED_BLOCKS, blocks), plan->k / least_depth);
  plan->part_depth = parts > 1 ? round_up(divide_up(plan->k, parts), DEPTH_MULTIPLE) : plan->k;
  plan->parts = parts > 1 ? divide_up(plan->k, plan->part_depth) : 1;
}

typedef struct {
  int64_t rows, columns;
} block_size;

// Each fit_ function sets KC, and returns the largest block of d that the caches then allow.
//
// A streamed b is read fastest in long runs, so the few rows of a, and those of the sums, may each take a quarter of
// L2. But axpy rewrites all its sums for every few rows of b, so with many rows of a, a narrow block wins.
static block_size fit_stream(ad_gemm_plan *plan) {
  enum { SHORTEST_RUN = 1024, LONGEST_RUN = 16384, MANY_ROWS = 8 };
  const int64_t length = clamp_i64(l2_floats(plan) / 4 / plan->m, SHORTEST_RUN, LONGEST_RUN);
  plan->kc = even_pieces(plan->part_depth, length * (int64_t)sizeof(float) / plan->microkernel->element_bytes, 64);
  plan->mc = plan->m;
  return (block_size){plan->m, reads_rows_of_b(plan) && plan->m >= MANY_ROWS ? SHORTEST_RUN : length};
}

// The sums of a block stay in L1.
enum { INNER_SUMS = 4096 };

static block_size fit_inner(ad_gemm_plan *plan) {
  plan->kc = plan->part_depth;
  const int64_t columns = min_i64(plan->n, INNER_SUMS);
  return (block_size){INNER_SUMS / columns, columns};
}

// The packed KC x NC block of b takes half of L2. The rest is for the rows of a and of the sums that pass through.
static int64_t packed_b_elements(const ad_gemm_plan *plan) {
  return clamp_i64(plan->context->caches.l2_bytes / 2, 128 << 10, 1 << 20) / plan->microkernel->element_bytes;
}

// KC and NC compete for that room. A larger KC passes over the sums less often, and a larger NC passes over a less
// often. If a is packed on each pass, NC comes first. If it is read in place, 128 columns are enough to hide fetching
// it from memory, and 64 from L3.
static int64_t choose_kc(const ad_gemm_plan *plan) {
  const ad_gemm_microkernel *microkernel = plan->microkernel;
  const int64_t room = packed_b_elements(plan), bytes = microkernel->element_bytes;
  int64_t wanted_nc = plan->n;
  if (reads_a_in_place(plan)) {
    const bool a_stays = saturating_multiply(plan->m, plan->k * bytes) <= plan->context->caches.l3_bytes / 2;
    // All of k at once needs no pass over the sums, and lets blocks share a packed b.
    if (plan->part_depth <= min_i64(a_stays ? room / 64 : room / 128, 2 * microkernel->most_kc))
      return plan->part_depth;
    wanted_nc = min_i64(wanted_nc, 128);
  }
  return even_pieces(plan->part_depth, clamp_i64(room / wanted_nc, microkernel->least_kc, microkernel->most_kc),
                     max_i64(AD_CACHE_LINE_BYTES / bytes, microkernel->k_group));
}

// MC is MR, with two exceptions. Vectors transpose an a in runs of MC elements, which should be several cache lines: 96
// if the packed a then takes at most an eighth of L2, or else 48. And the interpreter needs thousands of elements of an
// epilogue to repay its call.
static int64_t choose_mc(const ad_gemm_plan *plan) {
  int64_t rows = 1;
  if (plan->a.column_stride != 1 && !plan->microkernel->unit)
    rows = 96 * plan->kc <= packed_b_elements(plan) / 4 ? 96 : 48;
  else if (plan->problem->epilogue && !plan->stores_d)
    rows = 24;
  return round_up(rows, plan->microkernel->mr);
}

static block_size fit_tiles(ad_gemm_plan *plan) {
  const ad_gemm_microkernel *microkernel = plan->microkernel;
  plan->kc = choose_kc(plan);
  plan->mc = choose_mc(plan);
  plan->strip_rows = microkernel->mr;
  // Where one row of tiles is too little work to repay a call, a strip has several.
  enum { SHORT_ROW_BYTES = 512, SMALL_PANELS_BYTES = 32 << 10 };
  const int64_t row_bytes = plan->kc * microkernel->element_bytes;
  if (row_bytes < SHORT_ROW_BYTES && row_bytes * min_i64(plan->n, microkernel->nc) <= SMALL_PANELS_BYTES)
    plan->mc = plan->strip_rows = microkernel->most_strip_rows;
  int64_t columns = min_i64(packed_b_elements(plan) / max_i64(plan->kc, 1), microkernel->nc);
  // Blocks are rounded up to whole tiles, which from 65 columns would double the packed b.
  if (columns < plan->n) columns = max_i64(round_down(columns + microkernel->nr / 4, microkernel->nr), microkernel->nr);
  return (block_size){plan->part_depth > plan->kc ? microkernel->kept_sums / columns : plan->m, columns};
}

// Blocks start at a multiple of this many columns. Packed weights are laid out in whole tiles of the f32 micro-kernel.
static int64_t column_multiple(const ad_gemm_plan *plan) {
  return max_i64(plan->microkernel->nr, plan->problem->packed_b ? vectors_of(plan)->nr : 1);
}

// Packing b takes a twentieth of the time of a block of 256 rows, so a thread keeps it for its next block of the same
// columns. Several KC blocks overflow L2, so those are kept only for many uses, and only if every thread's stay in L3.
// A matrix unit would wait for them even there.
static bool keeps_b(const ad_gemm_plan *plan, block_size size, int64_t threads) {
  if (plan->method != AD_GEMM_TILES || plan->k == 0 || size.rows >= plan->m || reads_b_in_place(plan)) return false;
  if (plan->part_depth <= plan->kc) return true;
  enum { LEAST_USES = 4 };
  const ad_gemm_microkernel *microkernel = plan->microkernel;
  const int64_t down = divide_up(plan->m, size.rows);
  const int64_t blocks = plan->batches * plan->parts * divide_up(plan->n, size.columns) * down;
  if (microkernel->unit || min_i64(down, blocks / threads) < LEAST_USES) return false;
  const int64_t in_l3 = plan->context->caches.l3_bytes / 2 / threads / microkernel->element_bytes;
  return plan->part_depth <= min_i64(4 * packed_b_elements(plan), in_l3) / round_up(size.columns, microkernel->nr);
}

// A block's time. If `b_is_packed`, it only reads b from the cache, which is free for one KC block and a quarter of
// the cost for more.
static double time_of_block(const ad_gemm_plan *plan, double rows, double columns, bool b_is_packed) {
  // Cutting b's rows makes more runs of memory, and starting a run costs as much as reading this many elements.
  const double restart = reads_rows_of_b(plan) ? 512 : 0, depth = (double)plan->part_depth;
  // Each row of a block is a run of d. The hardware prefetcher overshoots its end, into lines that another core may be
  // writing: cutting a 128 x 128 d by columns, not by rows, can take half as long again.
  enum { MISS_COST = 8000 }; // A cache miss that another core serves: one for each row, and one to claim the task.
  const double runs = plan->method == AD_GEMM_TILES ? MISS_COST * (rows + 1) : 0;
  const double saved_share = !b_is_packed ? 0 : plan->part_depth <= plan->kc ? 1 : 0.75;
  return block_work(plan->microkernel->speed, rows, columns + restart, depth) + runs -
         saved_share * LOAD_B_COST * depth * columns;
}

// The time of the thread that finishes last. Where cores differ in speed, the others idle for about a quarter of a
// block.
static double time_to_finish(const ad_gemm_plan *plan, block_size size, int64_t threads) {
  const int64_t down = divide_up(plan->m, size.rows), across = divide_up(plan->n, size.columns);
  const int64_t per_row = plan->batches * plan->parts * across, rounds = divide_up(per_row * down, threads);
  // With b kept, a thread packs it once for each column of blocks in its own range, and once more when it steals.
  const int64_t packs = keeps_b(plan, size, threads) ? min_i64(rounds, divide_up(per_row, threads) + 1) : rounds;
  const double mean_rows = (double)plan->m / (double)down, mean_columns = (double)plan->n / (double)across;
  return (double)(packs - 1) * time_of_block(plan, mean_rows, mean_columns, false) +
         (double)(rounds - packs) * time_of_block(plan, mean_rows, mean_columns, true) +
         1.25 * time_of_block(plan, (double)size.rows, (double)size.columns, false);
}

// Tries the grids that give each thread a few blocks, and takes the one that would finish first. Small blocks load a
// and b more often. Large ones leave threads idle at the end.
static block_size share_out(const ad_gemm_plan *plan, block_size most, int64_t threads) {
  const int64_t copies = plan->batches * plan->parts, row_multiple = min_i64(plan->microkernel->mr, plan->m);
  const int64_t least_across = divide_up(plan->n, most.columns), least_down = divide_up(plan->m, most.rows);
  block_size best = most;
  double best_time = INFINITY;
  // Streamed blocks are cut only along n, so one search, for the most blocks, also covers the smaller counts.
  const bool cuts_rows = plan->method == AD_GEMM_TILES || plan->method == AD_GEMM_INNER;
  for (int64_t wanted = cuts_rows ? threads : MAX_TASKS_PER_THREAD * threads; wanted <= MAX_TASKS_PER_THREAD * threads;
       wanted *= 2) {
    for (int64_t across = least_across; across == least_across || across <= wanted; across += 1 + across / 8) {
      const int64_t columns = min_i64(round_up(divide_up(plan->n, across), column_multiple(plan)), plan->n);
      const int64_t per_row = copies * divide_up(plan->n, columns);
      const int64_t down = cuts_rows ? max_i64(divide_up(wanted, per_row), least_down) : 1;
      const int64_t rows = min_i64(round_up(divide_up(plan->m, down), row_multiple), plan->m);
      const double time = time_to_finish(plan, (block_size){rows, columns}, threads);
      if (time < best_time) {
        best = (block_size){rows, columns};
        best_time = time;
      }
      // Narrower blocks would only load a still more often.
      if ((time > 1.5 * best_time && per_row >= threads) || columns <= column_multiple(plan)) break;
    }
  }
  return best;
}

// A small product does not repay every thread, and a small member of a group can leave some to the others.
static int64_t useful_threads(const ad_gemm_plan *plan, double share) {
  const ad_pool *pool = &plan->context->pool;
  const double work = (double)plan->batches * planned_work(plan, plan->m, plan->n, plan->k);
  const double by_work = work / MIN_TASK_WORK, by_share = 1 + 4 * share * pool->threads;
  return ad_pool_threads(pool, (int64_t)(by_work < by_share ? by_work : by_share));
}

// A run of evenly spaced batches lies along the innermost batch axis that was not folded.
static void find_batch_strides(ad_gemm_plan *plan) {
  const ad_gemm_problem *problem = plan->problem;
  int axis = problem->d.rank - 3;
  for (int64_t folded = 1; folded < plan->folded_batches || problem->d.shape[axis] == 1;)
    folded *= problem->d.shape[axis--];
  plan->batches_per_run = problem->d.shape[axis];
  plan->batch_stride_bytes.a = a_tensor_of(plan)->strides[axis] * dtype_bytes(plan->a.dtype);
  plan->batch_stride_bytes.b = problem->packed_b ? 0 : b_tensor_of(plan)->strides[axis] * dtype_bytes(plan->b.dtype);
  plan->batch_stride_bytes.c = plan->c_tensor->strides[axis] * dtype_bytes(plan->c.dtype);
  plan->batch_stride_bytes.d = problem->d.strides[axis] * dtype_bytes(plan->d.dtype);
  for (int i = 0; i < plan->stage_count; i++) {
    const anydim_tensor *operand = plan->stages[i].tensor;
    plan->batch_stride_bytes.stages[i] = operand ? operand->strides[axis] * dtype_bytes(operand->dtype) : 0;
  }
}

// Bundles small blocks into one task, and small whole matrices into one block, which saves locating each.
static void gather_small_blocks(ad_gemm_plan *plan) {
  const double each = planned_work(plan, plan->block_rows, plan->block_columns, plan->part_depth);
  const int64_t wanted = 1 + (int64_t)(MIN_TASK_WORK / 2.0 / each);
  plan->batches_per_run = plan->block_batches = 1;
  plan->batch_stride_bytes.a = plan->batch_stride_bytes.b = 0;
  if (wanted > 1 && plan->batches > 1 && plan->k > 0 && plan->parts * plan->row_blocks * plan->column_blocks == 1) {
    find_batch_strides(plan);
    plan->block_batches = even_pieces(plan->batches_per_run, wanted, 1);
  }
  plan->blocks_per_run = divide_up(plan->batches_per_run, plan->block_batches);
  plan->blocks = plan->batches / plan->batches_per_run * plan->blocks_per_run * plan->parts * plan->row_blocks *
                 plan->column_blocks;
  plan->blocks_per_task = wanted / plan->block_batches;
}

void ad_plan_gemm(ad_gemm_plan *plan, const anydim_context *context, const ad_gemm_problem *problem, double share) {
  ad_choose_gemm_kernel(plan, context, problem);
  cut_depth(plan);
  plan->stage_count = 0;
  plan->stores_d = plan->d.column_stride == 1 && (!problem->epilogue || ad_lower_epilogue(plan));
  const block_size most = plan->method == AD_GEMM_TILES   ? fit_tiles(plan)
                          : plan->method == AD_GEMM_INNER ? fit_inner(plan)
                                                          : fit_stream(plan);
  const int64_t threads = useful_threads(plan, share);
  block_size size = {even_pieces(plan->m, most.rows, plan->microkernel->mr),
                     even_pieces(plan->n, most.columns, column_multiple(plan))};
  if (threads > 1) size = share_out(plan, most, threads);

  plan->block_rows = size.rows;
  plan->block_columns = size.columns;
  plan->row_blocks = divide_up(plan->m, size.rows);
  plan->column_blocks = divide_up(plan->n, size.columns);
  plan->keeps_b = keeps_b(plan, size, threads);
  gather_small_blocks(plan);
}
