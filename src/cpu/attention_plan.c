#include "cpu/attention_plan.h"

enum {
  ENOUGH_ITEMS = 256,       // A sequence's keys are split until it has this many: two for each of 128 cores.
  TILES_PER_THREAD = 8,     // With fewer, threads would finish too unevenly, and so they share a tile's parts.
  SHARED_PRODUCTS = 100000, // Fewer multiply-adds than this take less time than waking a second thread.
  ALWAYS_DECODED_ROWS = 6,  // Prefill would leave most of its lanes empty.
};

// Compares the two kernels' costs for one key, in vector multiply-adds. Decoding pays for each row: 8 for the
// horizontal sum of its score, and 2 for starting and ending it, which is dearer than in prefill where keys are few.
// Prefill pays for whole vectors of rows, and for packing the key. So with AVX-512 at dim 128, f32 decodes up to 15
// rows, and again 17 to 22, where prefill needs a second vector. The number of keys is left out, so that a row has the
// same bits in a cache of any capacity. But more rows than lanes often mean self-attention on a short text, where
// starting a row is a fifth of its cost, so those pay 3 more.
bool ad_attention_decodes(const anydim_context *context, const ad_attention_problem *p, int64_t rows) {
  const int64_t lanes = FOR_ISA(ad_decode_loops, context)->lanes;
  if (rows > FOR_ISA(ad_decode_loops, context)->tile_rows) return false;
  if (rows <= ALWAYS_DECODED_ROWS) return true;
  const int64_t vectors = divide_up(p->dim, lanes) + divide_up(p->value_dim, lanes), columns = p->dim + p->value_dim;
  const bool has_bf16_products = context->isa->microkernels.bf16_prefill && attends_in_bf16(p);
  const int64_t decoding = rows * (vectors + 8 + (rows > lanes ? 5 : 2));
  const int64_t prefill = divide_up(rows, lanes) * (columns / (has_bf16_products ? 2 : 1) + 12) + 8 * vectors;
  return decoding <= prefill;
}

static const ad_attention_loops *prefill_loops(const anydim_context *context, const ad_attention_problem *p) {
  const ad_attention_loops *own = context->isa->microkernels.bf16_prefill;
  return own && attends_in_bf16(p) && isa_is_granted(context->isa) ? own : FOR_ISA(ad_prefill_loops, context);
}

const ad_attention_loops *ad_attention_loops_for(const anydim_context *context, const ad_attention_problem *p,
                                                 int64_t rows) {
  return ad_attention_decodes(context, p, rows) ? FOR_ISA(ad_decode_loops, context) : prefill_loops(context, p);
}

// A plan for subproblems of so many rows, which has no subproblems yet.
static ad_attention_plan plan_rows(const anydim_context *context, const ad_attention_problem *p,
                                   const ad_attention_loops *loops, int64_t rows) {
  ad_attention_plan plan = {p, loops, .rows = rows, .tiles = divide_up(rows, loops->tile_rows), .task_tiles = 1};
  if (plan.tiles == 1) return plan;
  // A task's queries and outputs are read once for each block of keys, so they should stay in L2.
  const int64_t tile_bytes = loops->tile_rows * (p->dim + p->value_dim) * (int64_t)sizeof(float);
  const int64_t tiles_in_l2 = max_i64(min_i64(context->caches.l2_bytes, 2 << 20) / tile_bytes, 8);
  plan.task_tiles = min_i64(min_i64(plan.tiles, loops->max_task_tiles), tiles_in_l2);
  return plan;
}

// The number of split-KV parts. raise_bounds relies on it never falling with `keys`, and never rising with `tiles`.
static int64_t parts_of(const ad_attention_plan *plan, int64_t tiles, int64_t keys) {
  if (keys <= plan->loops->part_keys) return 1;
  return clamp_i64(ENOUGH_ITEMS / (plan->problem->kv_heads * tiles), 1, divide_up(keys, plan->loops->part_keys));
}

static double products_of(const ad_attention_problem *p, double rows, double keys) {
  return rows * keys * (double)(p->dim + p->value_dim);
}

static bool has_equal_sequences(const ad_attention_problem *p) {
  return !is_packed(p) && !tensor_is_given(&p->kv_lengths) && !tensor_is_given(&p->kv_starts);
}

// The most that a group's problems can need.
typedef struct {
  int64_t plans, items, kernel_bytes, own_partial_floats, shared_partial_floats;
  double products;
} bounds;

// Adds the worst case of those sequences of a problem that `loops` may run. Each has `rows`, or if packed, up to that.
static void raise_bounds(const anydim_context *context, const ad_attention_problem *p, const ad_attention_loops *loops,
                         int64_t rows, bounds *most) {
  const ad_attention_plan plan = plan_rows(context, p, loops, rows);
  const int64_t parts = parts_of(&plan, tensor_is_given(&p->q_offsets) ? 1 : plan.tiles, p->keys);
  most->items = saturating_add(most->items, saturating_multiply(p->batch * p->kv_heads, plan.tiles * parts));
  most->kernel_bytes = max_i64(most->kernel_bytes, loops->scratch_bytes(p, plan.task_tiles * loops->tile_rows));
  if (parts == 1) return;

  const int64_t own_rows = min_i64(rows * parts, ENOUGH_ITEMS / p->kv_heads * loops->tile_rows);
  most->own_partial_floats = max_i64(most->own_partial_floats, own_rows * partial_row_floats(p));
  if (context->pool.threads == 1) return;
  const int64_t shared_tiles = (int64_t)TILES_PER_THREAD * context->pool.threads;
  const int64_t shared_rows =
      min_i64(p->q.shape[0] * p->heads * p->queries, shared_tiles * min_i64(rows, loops->tile_rows));
  // Packed sequences divide the keys among them, and one that is split has at most two parts for each `part_keys`.
  int64_t all_parts = saturating_multiply(p->batch, parts);
  if (tensor_is_given(&p->kv_offsets)) all_parts = min_i64(all_parts, p->keys / loops->part_keys * 2);
  const int64_t partial_rows = min_i64(shared_rows * parts, saturating_multiply(all_parts, p->kv_heads * rows));
  most->shared_partial_floats += partial_rows * partial_row_floats(p);
}

int64_t ad_lay_out_attention(const anydim_context *context, ad_group group, void *workspace, ad_attention_schedule *s) {
  bounds most = {0};
  for (int64_t i = 0; i < group.count; i++) {
    const ad_attention_problem *p = group.problems[i];
    const int64_t rows = p->queries * p->group;
    const bool packs_queries = tensor_is_given(&p->q_offsets);
    if (packs_queries) {
      const ad_attention_loops *decode = FOR_ISA(ad_decode_loops, context);
      raise_bounds(context, p, decode, min_i64(rows, decode->tile_rows), &most);
    }
    raise_bounds(context, p, packs_queries ? prefill_loops(context, p) : ad_attention_loops_for(context, p, rows), rows,
                 &most);
    most.plans += has_equal_sequences(p) ? 1 : p->batch;
    most.products += products_of(p, (double)(p->q.shape[0] * p->heads * p->queries), (double)p->keys + 1);
  }
  *s = (ad_attention_schedule){.shares_parts = most.shared_partial_floats > 0};
  s->threads = ad_pool_threads(&context->pool, most.products < SHARED_PRODUCTS ? 1 : most.items);
  s->kernel_bytes = round_up(most.kernel_bytes, AD_CACHE_LINE_BYTES);
  s->scratch_bytes = s->kernel_bytes + round_up(most.own_partial_floats * (int64_t)sizeof(float), AD_CACHE_LINE_BYTES);
  ad_arena arena = {workspace, 0};
  s->scratch = ad_arena_take(&arena, s->threads, (size_t)s->scratch_bytes);
  s->plans = ad_arena_take(&arena, most.plans, sizeof *s->plans);
  s->shared_partials = ad_arena_floats(&arena, most.shared_partial_floats);
  return arena.used_bytes;
}

// From the start of the block that holds the first key that any query sees.
static ad_range seen_keys(const ad_attention_loops *loops, const ad_band *band) {
  const ad_range keys = band_keys(band, 0, band->queries - 1);
  return (ad_range){keys.first > 0 ? round_down(keys.first, loops->key_block) : 0, keys.end};
}

ad_range ad_keys_of_part(const ad_attention_plan *plan, const ad_subproblem *subproblem, int64_t part) {
  const ad_range keys = seen_keys(plan->loops, &subproblem->sequence.band);
  if (plan->parts == 1) return keys;
  const int64_t length = round_up(divide_up(range_size(keys), plan->parts), plan->loops->key_block);
  return (ad_range){keys.first + part * length, min_i64(keys.first + (part + 1) * length, keys.end)};
}

static void add_plans(const anydim_context *context, const ad_attention_problem *p, ad_attention_schedule *s) {
  const ad_sequences all = sequences_of(p);
  const int64_t alike = has_equal_sequences(p) ? p->batch : 1, subproblems = alike * p->kv_heads;
  ad_attention_plan *last = NULL, own = {0};
  for (int64_t batch = 0; batch < p->batch; batch += alike) {
    const ad_band band = sequence_at(&all, batch).band;
    const int64_t rows = band.queries * p->group;
    if (rows == 0) {
      last = NULL;
      continue;
    }
    if (rows != own.rows) own = plan_rows(context, p, ad_attention_loops_for(context, p, rows), rows);
    const int64_t keys = range_size(seen_keys(own.loops, &band));
    own.parts = parts_of(&own, own.tiles, keys);
    own.first_subproblem = batch * p->kv_heads;
    if (!last || last->rows != rows || last->parts != own.parts) *(last = &s->plans[s->count++]) = own;
    last->subproblems += subproblems;
    last->keys += subproblems * keys;
  }
}

static double products_in(const ad_attention_plan *plan) {
  return products_of(plan->problem, (double)plan->rows, (double)(plan->keys + plan->subproblems));
}

void ad_plan_attention(const anydim_context *context, ad_group group, ad_attention_schedule *s) {
  for (int64_t i = 0; i < group.count; i++) add_plans(context, group.problems[i], s);
  double products = 0;
  for (int64_t i = 0; i < s->count; i++) products += products_in(&s->plans[i]);
  if (products < SHARED_PRODUCTS) s->threads = 1;

  // A tile's parts are shared if it costs more than this. At most TILES_PER_THREAD * threads tiles can, and
  // raise_bounds has left room for that many.
  const double even_share = products / (TILES_PER_THREAD * s->threads);
  float *room = s->shared_partials;
  for (ad_attention_plan *plan = s->plans; plan < s->plans + s->count; plan++) {
    int64_t items = plan->subproblems * plan->tiles;
    if (plan->parts > 1 && s->threads > 1 && products_in(plan) > even_share * (double)items) {
      plan->shared_partials = room;
      room += plan->subproblems * plan->parts * plan->rows * partial_row_floats(plan->problem);
      items *= plan->parts;
    }
    const bool is_one_item = plan->parts == 1 && plan->tiles == 1;
    plan->subproblems_per_claim =
        is_one_item ? subproblems_per_bundle(plan->problem, plan->rows, plan->keys / plan->subproblems) : 1;
    plan->first_item = s->items;
    plan->end_item = s->items += items;
  }
  s->shares_parts = room != s->shared_partials;
  s->threads = (int)clamp_i64(s->items, 1, s->threads);
}
