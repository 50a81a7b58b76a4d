// Forward attention on a GPU. A group's problems are sorted by the kernel that they need, and each launch takes as many
// as its arguments can hold. Where needed, an aligning copy of K and V comes before, and split-KV's merge after.
//
// The host cannot read the lengths of a packed batch, so it launches both prefill and decode for one, and each kernel
// takes the sequences whose length suits it.
#include "base/status.h"
#include "gpu/attention_plan.h"
#include "gpu/attention_wgmma_shape.h"

// These are for each multiprocessor.
enum {
  // Split-KV may write this many partial rows for one sequence, over all its heads: one prefill tile, or 32 decode
  // blocks of four query heads each.
  PARTIAL_ROWS = 128,
  // Split-KV gives each part a block of its own until a launch has this many. They are several waves, since short
  // sequences leave many blocks with no work.
  PREFILL_BLOCKS = 8,
  DECODE_BLOCKS = 128,
  MERGE_BLOCKS = 64,
};

/// The most query rows that share a key head in one sequence.
static int rows_of(const ad_attention_problem *p) { return (int)(p->queries * p->group); }

static bool is_decode(const ad_attention_problem *p) { return rows_of(p) <= AD_MOST_DECODE_ROWS; }

typedef struct {
  anydim_dtype dtype;
  int width;
  const char *name;
} wgmma_variant;

// A wgmma's width is fixed at compile time, so these kernels cannot skip the columns past the head dim. They come in
// more widths instead.
static const wgmma_variant wgmma_variants[] = {
    {ANYDIM_F16, 64, "wgmma_prefill_f16_64"},     {ANYDIM_F16, 96, "wgmma_prefill_f16_96"},
    {ANYDIM_F16, 112, "wgmma_prefill_f16_112"},   {ANYDIM_F16, 128, "wgmma_prefill_f16_128"},
    {ANYDIM_F16, 192, "wgmma_prefill_f16_192"},   {ANYDIM_F16, 256, "wgmma_prefill_f16_256"},
    {ANYDIM_BF16, 64, "wgmma_prefill_bf16_64"},   {ANYDIM_BF16, 96, "wgmma_prefill_bf16_96"},
    {ANYDIM_BF16, 112, "wgmma_prefill_bf16_112"}, {ANYDIM_BF16, 128, "wgmma_prefill_bf16_128"},
    {ANYDIM_BF16, 192, "wgmma_prefill_bf16_192"}, {ANYDIM_BF16, 256, "wgmma_prefill_bf16_256"},
};

/// The narrowest variant that holds both head dims, or NULL if the problem does not run on wgmma. No choice of kernel
/// depends on the layout, or on packing or paging, since those must not change the bits.
static const wgmma_variant *wgmma_variant_of(const anydim_context *context, const ad_attention_problem *p) {
  if (!context->uses_wgmma || is_decode(p) || tensor_is_given(&p->mask) || p->dropout_threshold) return NULL;
  for (int i = 0; ad_gpu_attention_suits_tensor_cores(p) && i < COUNT_OF(wgmma_variants); i++) {
    const wgmma_variant *variant = &wgmma_variants[i];
    if (variant->dtype == p->k.dtype && variant->width >= max_i64(p->dim, p->value_dim)) return variant;
  }
  return NULL;
}

// A launch to which problems are still being added.
typedef struct {
  ad_attention_shape shape;
  ad_gpu_function function;
  ad_forward_launch arguments;
  int64_t blocks;
  bool is_uneven; ///< Its blocks may differ in their work.
} pending_launch;

typedef struct {
  pending_launch prefill, decode, merge;
  int problems;
} launch_set;

static void start_launch(pending_launch *own, const ad_gpu *gpu, ad_attention_shape shape, const char *file,
                         const char *name) {
  own->shape = shape;
  own->function =
      (ad_gpu_function){file, name, shape.warps * ad_gpu_describe(gpu)->warp_lanes, forward_shared_bytes(shape)};
}

static void start_set(launch_set *own, const ad_gpu *gpu, const ad_attention_variant *variant,
                      const wgmma_variant *wgmma) {
  if (wgmma) {
    const ad_attention_shape shape = own->prefill.shape = wgmma_prefill_shape(wgmma->dtype, wgmma->width);
    own->prefill.function =
        (ad_gpu_function){"attention_wgmma", wgmma->name, AD_WGMMA_THREADS, wgmma_prefill_shared_bytes(shape)};
  } else {
    start_launch(&own->prefill, gpu, prefill_shape(ad_gpu_describe(gpu)->family, variant->dtype, variant->width),
                 "attention_prefill", variant->prefill);
  }
  start_launch(&own->decode, gpu, decode_shape(variant->dtype, variant->width), "attention_decode", variant->decode);
  own->merge.function = (ad_gpu_function){"attention_merge", "merge_parts", AD_MERGE_THREADS, AD_MERGE_SHARED_BYTES};
}

static void add_task(pending_launch *own, ad_forward_task task, int64_t blocks) {
  task.first_block = (unsigned)own->blocks;
  own->arguments.tasks[own->arguments.count++] = task;
  own->blocks = saturating_add(own->blocks, blocks);
  own->arguments.blocks = (unsigned)own->blocks;
}

static bool has_even_tiles(const ad_attention_problem *p) {
  const int64_t reach = p->queries + p->keys;
  return p->band_first <= -reach && p->band_last >= reach && !is_packed(p) && !tensor_is_given(&p->kv_lengths) &&
         !tensor_is_given(&p->kv_starts);
}

/// The size of the grid. The wgmma kernel is persistent: each of its blocks does the work of several, and prefetches
/// for the next while it finishes one. Even work gets one block for each multiprocessor. Uneven work gets one for each
/// pair, and the hardware's scheduler balances those. A count that is too large is left for ad_gpu_launch to refuse.
static int64_t grid_of(const pending_launch *own, const ad_gpu *gpu) {
  const int64_t at_once = ad_gpu_describe(gpu)->multiprocessors;
  if (own->function.threads != AD_WGMMA_THREADS || own->blocks <= at_once || own->blocks > INT32_MAX)
    return own->blocks;
  return own->is_uneven ? divide_up(own->blocks, 2) : at_once;
}

/// An upper bound on the keys that all the queries of one sequence see together.
static int most_keys_seen(const ad_attention_problem *p) {
  // In packed self-attention no sequence has more keys than queries, so none is ever split. Callers ask only that.
  if (is_packed(p) && ad_tensors_coincide(&p->q_offsets, &p->kv_offsets) && p->keys <= p->queries) return 0;
  return (int)clamp_i64(p->band_last - p->band_first + p->queries, 0, p->keys);
}

/// An upper bound on the split-KV parts of any sequence with at least `least_rows` rows.
static int most_parts(const ad_attention_problem *p, const ad_forward_task *task, int least_rows) {
  const int rows = tensor_is_given(&p->q_offsets) ? (int)max_i64(least_rows, p->group) : rows_of(p);
  return parts_of_keys(rows, most_keys_seen(p), task->most_partial_rows);
}

/// In a packed batch, a decoding sequence has at most two tiles, and a prefilling one at most one for every 32 rows.
/// Where the bound for this kernel gives a smaller grid than the general numbering, it is used instead.
static ad_tiling tiling_of_rows(const ad_attention_problem *p, ad_attention_shape shape) {
  const ad_tiling plain = ad_tiling_of(p, &p->q_offsets, rows_of(p), own_rows(shape), 0);
  const int decode_tiles = AD_MOST_DECODE_ROWS / own_rows(shape);
  const ad_tiling tight = is_for_decoding(shape)
                              ? (ad_tiling){INT32_MAX, decode_tiles, (int)(p->batch + 2) * decode_tiles}
                              : (ad_tiling){AD_MOST_DECODE_ROWS, 0, rows_of(p) / AD_MOST_DECODE_ROWS};
  return tensor_is_given(&p->q_offsets) && tight.tiles < plain.tiles ? tight : plain;
}

static ad_key_layout key_layout_of(const ad_gpu_attention *p, ad_attention_shape shape) {
  if (p->k.dtype != shape.dtype || p->dim > shape.width || !ad_gpu_view_is_aligned(&p->k) ||
      !ad_gpu_view_is_aligned(&p->v))
    return AD_KEYS_IN_ANY_LAYOUT;
  if (p->block_table.data) return AD_KEYS_IN_ALIGNED_PAGES;
  const bool is_whole =
      ad_gpu_view_has_whole_chunks(&p->k, p->dim) && ad_gpu_view_has_whole_chunks(&p->v, p->value_dim);
  return is_whole ? AD_KEYS_IN_WHOLE_CHUNKS : AD_KEYS_IN_ANY_LAYOUT;
}

/// A serving engine's cache is always read in place. A call may use little of it, and mostly to decode, so an aligning
/// copy could cost far more than it saves.
static bool has_serving_cache(const ad_attention_problem *p) {
  return tensor_is_given(&p->block_table) || (tensor_is_given(&p->q_offsets) && tensor_is_given(&p->kv_lengths));
}

static void add_to_launch(ad_attention_schedule *schedule, pending_launch *own, const ad_attention_problem *p,
                          ad_forward_task task) {
  const bool decodes = is_for_decoding(own->shape);
  if (decodes || own->shape.dtype == ANYDIM_F32 || has_serving_cache(p)) {
    task.key_layout = key_layout_of(&task.problem, own->shape);
  } else {
    ad_schedule_aligned_keys(schedule, p, &task.problem);
    task.key_layout = AD_KEYS_IN_WHOLE_CHUNKS;
  }
  task.tiling = tiling_of_rows(p, own->shape);
  const int64_t blocks = p->q.shape[0] * p->kv_heads * task.tiling.tiles * divide_up(p->value_dim, own->shape.slice);
  const int enough = ad_gpu_describe(schedule->gpu)->multiprocessors * (decodes ? DECODE_BLOCKS : PREFILL_BLOCKS);
  task.part_blocks = (int)clamp_i64(enough / blocks, 1, most_parts(p, &task, decodes ? 1 : AD_MOST_DECODE_ROWS + 1));
  own->is_uneven = own->blocks > 0 || !has_even_tiles(p);
  add_task(own, task, blocks * task.part_blocks);
}

static void reserve_partials(ad_attention_schedule *schedule, const ad_attention_problem *p, ad_forward_task *task) {
  const int64_t by_keys = min_i64(most_keys_seen(p) / AD_KEYS_PER_PARTIAL_ROW, task->most_partial_rows);
  task->partial_rows = (int)min_i64((int64_t)rows_of(p) * most_parts(p, task, 1), by_keys);
  int64_t rows = p->batch * task->partial_rows;
  if (tensor_is_given(&p->kv_offsets) && p->keys / AD_KEYS_PER_PARTIAL_ROW < rows) {
    task->partial_rows = 0;
    rows = p->keys / AD_KEYS_PER_PARTIAL_ROW;
  }
  task->partials = ad_arena_floats(&schedule->workspace, rows * p->kv_heads * partial_row_floats(&task->problem));
}

static void add_to_merge(const ad_attention_schedule *schedule, pending_launch *own, const ad_attention_problem *p,
                         ad_forward_task task) {
  const int64_t row_blocks = p->q.shape[0] * p->kv_heads * divide_up(p->value_dim, AD_MERGE_COLUMNS);
  const int enough = ad_gpu_describe(schedule->gpu)->multiprocessors * MERGE_BLOCKS;
  const int64_t tile_rows = divide_up(rows_of(p), max_i64(enough / row_blocks, 1));
  task.tiling = ad_tiling_of(p, &p->q_offsets, rows_of(p), (int)tile_rows, 0);
  add_task(own, task, row_blocks * task.tiling.tiles);
}

static anydim_status add_problem(ad_attention_schedule *schedule, launch_set *own, const ad_attention_problem *p) {
  const int64_t partial_rows = (int64_t)ad_gpu_describe(schedule->gpu)->multiprocessors * PARTIAL_ROWS;
  ad_forward_task task = {.problem = ad_gpu_attention_of(p), .most_partial_rows = (int)(partial_rows / p->kv_heads)};
  TRY(ad_schedule_mask_summary(schedule, p, &task.problem));
  if (most_parts(p, &task, 1) > 1) {
    reserve_partials(schedule, p, &task);
    add_to_merge(schedule, &own->merge, p, task);
  }
  if (!is_decode(p)) add_to_launch(schedule, &own->prefill, p, task);
  if (is_decode(p) || tensor_is_given(&p->q_offsets)) add_to_launch(schedule, &own->decode, p, task);
  own->problems++;
  return ANYDIM_OK;
}

// Launches run in order, so the next set may use the same workspace.
static anydim_status flush_set(ad_attention_schedule *schedule, launch_set *own) {
  TRY(ad_schedule_packing(schedule));
  pending_launch *const launches[] = {&own->prefill, &own->decode, &own->merge};
  for (int i = 0; i < COUNT_OF(launches); i++) {
    pending_launch *each = launches[i];
    const bool is_main = each == (own->prefill.blocks ? &own->prefill : &own->decode);
    TRY((is_main ? ad_schedule_main_launch : ad_schedule_launch)(schedule, each->function, grid_of(each, schedule->gpu),
                                                                 &each->arguments, sizeof each->arguments));
  }
  for (int i = 0; i < COUNT_OF(launches); i++) launches[i]->blocks = launches[i]->arguments.count = 0;
  schedule->workspace.used_bytes = own->problems = 0;
  return ANYDIM_OK;
}

static const ad_attention_variant *variant_of(const ad_attention_problem *p) {
  return ad_attention_variant_of(p, ad_gpu_attention_suits_tensor_cores(p));
}

static anydim_status schedule_variant(const anydim_context *context, ad_attention_schedule *schedule, ad_group group,
                                      const ad_attention_variant *variant, const wgmma_variant *wgmma) {
  launch_set own = {0};
  start_set(&own, schedule->gpu, variant, wgmma);
  for (int64_t i = 0; i < group.count; i++) {
    const ad_attention_problem *p = group.problems[i];
    if (variant_of(p) != variant || wgmma_variant_of(context, p) != wgmma) continue;
    if (own.problems == AD_FORWARD_TASKS) TRY(flush_set(schedule, &own));
    TRY(add_problem(schedule, &own, p));
  }
  return flush_set(schedule, &own);
}

// A group's problems all run on wgmma or none does, so the two tables of variants can share the bits. Problems with the
// same wgmma variant also have the same decode variant.
static anydim_status schedule_group(const anydim_context *context, ad_attention_schedule *schedule, ad_group group) {
  unsigned scheduled = 0; // A bit for each variant.
  for (int64_t i = 0; i < group.count; i++) {
    const ad_attention_variant *variant = variant_of(group.problems[i]);
    const wgmma_variant *wgmma = wgmma_variant_of(context, group.problems[i]);
    const unsigned bit = 1u << (wgmma ? wgmma - wgmma_variants : variant - ad_attention_variants);
    if (!(scheduled & bit)) TRY(schedule_variant(context, schedule, group, variant, wgmma));
    scheduled |= bit;
  }
  return ANYDIM_OK;
}

static ad_needs needs(const anydim_context *context, ad_group group) {
  ad_attention_schedule schedule = {.gpu = context->gpu};
  schedule_group(context, &schedule, group);
  return schedule.needs;
}

static anydim_status run(const anydim_context *context, ad_group group, void *workspace) {
  ad_attention_schedule schedule = {.gpu = context->gpu, .launches = true, .workspace = {.base = workspace}};
  return schedule_group(context, &schedule, group);
}

static bool fits(const anydim_context *context, const void *problem) {
  (void)context;
  return ad_gpu_attention_fits(problem);
}

static bool decodes(const anydim_context *context, const void *problem) {
  return fits(context, problem) && is_decode(problem);
}

static bool on_tensor_cores(const anydim_context *context, const void *problem) {
  return fits(context, problem) && ad_gpu_attention_suits_tensor_cores(problem);
}

static bool decodes_on_tensor_cores(const anydim_context *context, const void *problem) {
  return on_tensor_cores(context, problem) && is_decode(problem);
}

static bool on_wgmma(const anydim_context *context, const void *problem) {
  return fits(context, problem) && wgmma_variant_of(context, problem);
}

const ad_kernel ad_gpu_attention_kernels[] = {
    {"attention_decode_mma", decodes_on_tensor_cores, needs, run},
    {"attention_prefill_wgmma", on_wgmma, needs, run},
    {"attention_prefill_mma", on_tensor_cores, needs, run},
    {"attention_decode_fma", decodes, needs, run},
    {"attention_prefill_fma", fits, needs, run},
    {0},
};
