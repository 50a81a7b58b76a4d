// Chooses a product's orientation, method and micro-kernel, by a model of what each would cost.
#include <math.h>

#include "cpu/gemm.h"

static ad_view matrix_of(const anydim_tensor *tensor) {
  const int rank = tensor->rank;
  // The stride of an axis of size 1 is free, and 1 is the one that the quick paths look for.
  return (ad_view){tensor->data, tensor->dtype, tensor->shape[rank - 2] == 1 ? 1 : tensor->strides[rank - 2],
                   tensor->shape[rank - 1] == 1 ? 1 : tensor->strides[rank - 1]};
}

// An epilogue's input that differs from row to row and from column to column, such as a residual, is as large as d.
static const anydim_tensor *c_tensor_of(const ad_gemm_problem *problem) {
  if (problem->beta != 0) return &problem->c;
  const ad_region *epilogue = problem->epilogue;
  for (int i = 0; epilogue && i < epilogue->program->input_count; i++) {
    const ad_view input = matrix_of(&epilogue->inputs[i]);
    if (i != epilogue->product && input.row_stride != 0 && input.column_stride != 0) return &epilogue->inputs[i];
  }
  return &problem->d;
}

static void transpose(ad_gemm_plan *plan) {
  const ad_view a = plan->a;
  const int64_t m = plan->m;
  plan->transposed = !plan->transposed;
  plan->a = view_transposed(plan->b);
  plan->b = view_transposed(a);
  plan->c = view_transposed(plan->c);
  plan->d = view_transposed(plan->d);
  plan->m = plan->n;
  plan->n = m;
}

// Gives a view of `tensor` the stride of the folded rows, if it has one.
static bool fold_view(const ad_gemm_plan *plan, const anydim_tensor *tensor, bool transposed, ad_view *view) {
  return gemm_batches_as_rows(plan->problem, tensor, transposed, &view->row_stride) >= plan->folded_batches;
}

bool ad_view_as_planned(const ad_gemm_plan *plan, const anydim_tensor *tensor, ad_view *view) {
  *view = matrix_of(tensor);
  if (plan->folded_batches > 1 && !fold_view(plan, tensor, false, view)) return false;
  if (plan->transposed) *view = view_transposed(*view);
  return true;
}

// A matrix times a batch of columns is, transposed, a batch of rows that share b. An epilogue's batches fold only
// along the caller's rows.
static void fold_rows_or_columns(ad_gemm_plan *plan) {
  const ad_gemm_problem *problem = plan->problem;
  if (plan->batches == 1) return;
  plan->folded_batches = gemm_foldable_batches(problem, false);
  if (plan->folded_batches == 1 && !problem->packed_b && !problem->epilogue) {
    plan->folded_batches = gemm_foldable_batches(problem, true);
    if (plan->folded_batches > 1) transpose(plan);
  }
  if (plan->folded_batches == 1) return;
  plan->m *= plan->folded_batches;
  plan->batches /= plan->folded_batches;
  fold_view(plan, a_tensor_of(plan), plan->transposed, &plan->a);
  fold_view(plan, &problem->d, plan->transposed, &plan->d);
  if (fold_view(plan, plan->c_tensor, plan->transposed, &plan->c)) return;
  plan->c_tensor = &problem->d; // It was only to be prefetched, and folding gains more.
  plan->c = plan->d;
}

// The instruction set's own micro-kernel for the dtype, if it has one. Tiny products stay on the vectors: a matrix unit
// pads every side, and configuring it takes as long as some thousands of multiply-adds.
static const ad_gemm_microkernel *best_microkernel(const ad_gemm_plan *plan) {
  enum { LEAST_UNIT_WORK = 1 << 14, LEAST_UNIT_DEPTH = 8 };
  const ad_isa *isa = plan->context->isa;
  const ad_gemm_microkernel *own = plan->a.dtype == plan->b.dtype ? isa->microkernels.gemm[plan->a.dtype] : NULL;
  if (own && own->unit) {
    const double work = (double)plan->m * (double)plan->n * (double)plan->k;
    if (work < LEAST_UNIT_WORK || plan->k < LEAST_UNIT_DEPTH || !isa_is_granted(isa)) own = NULL;
  }
  return own ? own : vectors_of(plan);
}

// A product, or its transpose.
typedef struct {
  int64_t m, n;
  ad_view a, b, d;
} orientation;

static double larger(double x, double y) { return x > y ? x : y; }
static double smaller(double x, double y) { return x < y ? x : y; }

// The estimates below are for one batch, counted in vector multiply-adds. They only need to rank the methods.
static double vectors_in(const ad_gemm_plan *plan, int64_t elements) {
  return (double)((elements + plan->loops->lanes - 1) >> __builtin_ctz((unsigned)plan->loops->lanes));
}

// The time to copy a matrix to or from dense rows: by vectors, by transposing squares in registers, or by elements.
static double copy_time(const ad_gemm_plan *plan, const ad_view *matrix, int64_t rows, int64_t columns) {
  if (matrix->column_stride == 1) return (double)rows * (2 * vectors_in(plan, columns) + 1);
  const double by_elements = 2 * (double)rows * (double)columns;
  if (matrix->row_stride != 1) return by_elements;
  return smaller(by_elements, 6 * plan->loops->lanes * vectors_in(plan, rows) * vectors_in(plan, columns));
}

static double store_time(const ad_gemm_plan *plan, const orientation *o) {
  return (double)o->m * 2 * vectors_in(plan, o->n) + (o->d.column_stride == 1 ? 0 : copy_time(plan, &o->d, o->m, o->n));
}

// Up to this many rows, f32 vectors keep up with memory, and a faster multiplier gains nothing.
enum { MEMORY_BOUND_ROWS = 4 };

// Relative to f32 vectors. A bf16 dot product, which takes two steps along k at once, is at least twice as fast.
static double speed_of(const ad_gemm_plan *plan) {
  return plan->microkernel == vectors_of(plan) ? 1 : larger(plan->microkernel->speed, 2);
}

// The cost of packing, relative to a copy to f32. Packing bf16 moves half the bytes, and splitting f16 or f32 into bf16
// terms for a matrix unit costs more.
static double packing_share(const ad_gemm_plan *plan) {
  const double bytes = (double)plan->microkernel->element_bytes;
  return plan->microkernel->unit && bytes > 2 ? bytes / 2 : bytes / 4;
}

// The tiled method loads b before it multiplies, whereas streaming overlaps the two. The wait grows with b's size, as b
// then comes from L3 or from memory.
static double time_to_fetch_b(const ad_gemm_plan *plan, const orientation *o) {
  const double bytes = (double)dtype_bytes(o->b.dtype), vectors = (double)plan->k * vectors_in(plan, o->n);
  const double l2s = bytes * (double)plan->k * (double)o->n / (double)plan->context->caches.l2_bytes;
  const double wait = vectors * bytes * (l2s > 16 ? 3.5 : l2s > 1 ? 1.25 : 0.25);
  if (reads_b_in_place(plan)) return wait;
  return wait + packing_share(plan) * copy_time(plan, &o->b, plan->k, o->n);
}

static double tiles_time(const ad_gemm_plan *plan, const orientation *o) {
  // A tile with fewer accumulators than an FMA's latency in cycles still takes that long for each step.
  enum { LATENCY = 4, TILE = 30, BATCH = 150 };
  const ad_gemm_microkernel *vectors = vectors_of(plan);
  const double across = vectors_in(plan, o->n), down = (double)o->m / (double)vectors->mr + 0.5;
  const double tiles = down * (across * plan->loops->lanes / (double)vectors->nr + 0.5);
  const double rows = (double)(plan->microkernel->unit ? round_up(o->m, plan->microkernel->mr / 2) : o->m);
  const double speed = min_i64(o->m, o->n) > MEMORY_BOUND_ROWS ? speed_of(plan) : 1;
  const double multiplying = (double)plan->k / speed * larger(rows * across, LATENCY * tiles);
  const double packing_a = view_has_f32_rows(&o->a) ? 0 : packing_share(plan) * copy_time(plan, &o->a, o->m, plan->k);
  return multiplying + TILE * tiles + packing_a + time_to_fetch_b(plan, o) + store_time(plan, o) + BATCH;
}

// A streamed block has all the rows, which must stay in the cache.
enum { MOST_STREAMED_ROWS = 48 };

// Streaming loads more for each multiply-add than a tile does, and more still with 16 registers than with 32.
static double stream_slowness(const ad_gemm_plan *plan) {
  return vectors_of(plan)->nr > 2 * plan->loops->lanes ? 1.2 : 1.45;
}

// `each_row` is the time of one row's multiply-adds.
static double stream_time(const ad_gemm_plan *plan, const orientation *o, double each_row) {
  enum { BATCH = 200 };
  if (plan->k == 0 || o->m > MOST_STREAMED_ROWS) return INFINITY;
  return (double)o->m * each_row + copy_time(plan, &o->a, o->m, plan->k) + 2 * store_time(plan, o) + BATCH;
}

// Axpy always multiplies in f32. Its sums live in memory, so a narrow product waits for their loads and stores.
static double axpy_time(const ad_gemm_plan *plan, const orientation *o) {
  const bool masks_quickly = o->b.dtype == ANYDIM_F32 || plan->loops->lanes == 16;
  if (o->b.column_stride != 1 || (o->n < vectors_of(plan)->nr && !masks_quickly)) return INFINITY;
  const double across = vectors_in(plan, o->n), slowness = o->n < vectors_of(plan)->nr ? 1.6 : stream_slowness(plan);
  return stream_time(plan, o, (double)plan->k * larger(slowness * across, 2.5 / (double)o->m));
}

static const ad_gemm_microkernel *microkernel_for_dots(const ad_gemm_plan *plan, int64_t m) {
  const ad_gemm_microkernel *own = plan->microkernel;
  return own->add_dots && (!own->unit || (m > MEMORY_BOUND_ROWS && m <= own->mr)) ? own : vectors_of(plan);
}

static double dots_time(const ad_gemm_plan *plan, const orientation *o) {
  enum { LANE_SUM = 12 }; // The horizontal sum that ends a dot product, and adding it to its place.
  if (o->b.row_stride != 1 || plan->problem->packed_b) return INFINITY;
  const ad_gemm_microkernel *microkernel = microkernel_for_dots(plan, o->m), *vectors = vectors_of(plan);
  const double multiplying =
      stream_slowness(plan) * vectors_in(plan, plan->k) / (microkernel == vectors ? 1 : speed_of(plan));
  return stream_time(plan, o, (double)max_i64(o->n, vectors->mr) * (multiplying + (microkernel->unit ? 1 : LANE_SUM)));
}

// Each multiply-add loads both of its factors, and converts those that have 16 bits.
static double inner_time(const ad_gemm_plan *plan, const orientation *o) {
  enum { LANE_SUM = 6 };
  if (o->a.column_stride != 1 || o->b.row_stride != 1 || plan->k == 0 || plan->problem->packed_b) return INFINITY;
  const double each_vector = 2 + (o->a.dtype != ANYDIM_F32) + (o->b.dtype != ANYDIM_F32);
  const double stores = view_is_flat(&o->d, o->m, o->n) ? 0 : store_time(plan, o);
  return (double)o->m * (double)o->n * (each_vector * vectors_in(plan, plan->k) + LANE_SUM) + stores;
}

static void choose_method(ad_gemm_plan *plan) {
  enum { NOT_WORTH_CHOOSING = 1024 }; // Multiply-adds that take less time than the estimates would.
  plan->method = AD_GEMM_TILES;
  if ((double)plan->batches * (double)plan->m * (double)plan->n * (double)(plan->k + 1) <= NOT_WORTH_CHOOSING) return;
  const orientation both[] = {
      {plan->m, plan->n, plan->a, plan->b, plan->d},
      {plan->n, plan->m, view_transposed(plan->b), view_transposed(plan->a), view_transposed(plan->d)}};
  double least = INFINITY;
  bool transposes = false;
  for (int i = 0; i < (plan->problem->packed_b ? 1 : 2); i++) {
    const double times[AD_GEMM_METHOD_COUNT] = {
        [AD_GEMM_TILES] = tiles_time(plan, &both[i]),
        [AD_GEMM_AXPY] = axpy_time(plan, &both[i]),
        [AD_GEMM_DOT] = dots_time(plan, &both[i]),
        [AD_GEMM_INNER] = inner_time(plan, &both[i]),
    };
    // An epilogue runs in the store only on rows of d as the caller has them.
    const double handicap = i == 1 && plan->d.column_stride == 1 && plan->n > 1 ? 1.1 : 1;
    for (ad_gemm_method method = 0; method < AD_GEMM_METHOD_COUNT; method++) {
      if (times[method] * handicap >= least) continue;
      least = times[method] * handicap;
      plan->method = method;
      transposes = i == 1;
    }
  }
  if (transposes) transpose(plan);
}

// Sets the fields one by one, since zeroing the whole plan would be much of a tiny product's time.
void ad_choose_gemm_kernel(ad_gemm_plan *plan, const anydim_context *context, const ad_gemm_problem *problem) {
  const int rank = problem->d.rank;
  plan->context = context;
  plan->loops = FOR_ISA(ad_gemm_loops, context);
  plan->problem = problem;
  plan->transposed = false;
  plan->folded_batches = plan->batches = 1;
  for (int axis = 0; axis < rank - 2; axis++) plan->batches *= problem->d.shape[axis];
  plan->m = problem->d.shape[rank - 2];
  plan->n = problem->d.shape[rank - 1];
  plan->k = problem->a.shape[rank - 1];
  plan->a = matrix_of(&problem->a);
  plan->c_tensor = c_tensor_of(problem);
  plan->c = matrix_of(plan->c_tensor);
  plan->d = matrix_of(&problem->d);
  const anydim_packed_weights *packed = problem->packed_b;
  if (packed) plan->weights = ad_weights_layout_for(context, packed->dtype, packed->k);
  plan->b = packed ? (ad_view){packed->data, packed->dtype, plan->weights.panel_columns, 1} : matrix_of(&problem->b);
  fold_rows_or_columns(plan);
  plan->microkernel = best_microkernel(plan);
  choose_method(plan);
  if (plan->method != AD_GEMM_TILES)
    plan->microkernel = plan->method == AD_GEMM_DOT ? microkernel_for_dots(plan, plan->m) : vectors_of(plan);
}
