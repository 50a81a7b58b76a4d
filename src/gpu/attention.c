// Forward attention on a GPU: sorts a group's problems by the kernel that they need, and launches each kernel once for
// as many of them as its arguments hold. Packing comes before, and the merging of split keys after, where they are
// needed.
#include "base/status.h"
#include "gpu/attention_plan.h"

enum {
  MOST_DECODE_ROWS = 32, // Two decode blocks read the cache together, the second from L2. More need a prefill tile.
  // Keys are split until a multiprocessor has this many blocks. It holds two of prefill at once. It holds up to eight
  // of decode, and takes them in several waves so that the last, which may be too thin to fill the bus, is short.
  PREFILL_BLOCKS = 2,
  DECODE_BLOCKS = 32,
  MOST_PARTS = 512,
  // A part's keys are many times more bytes than the rows that it leaves to be merged. Both are whole steps.
  LEAST_DECODE_KEYS = 256,
  LEAST_PREFILL_KEYS = 1024,
};

static bool is_decode(const ad_attention_problem *p) { return p->queries * p->group <= MOST_DECODE_ROWS; }

// A launch that is being filled.
typedef struct {
  ad_attention_shape shape;
  ad_gpu_function function;
  bool decodes;
  ad_forward_launch main, merge;
  int64_t main_blocks, merge_blocks;
} batch;

static batch start_batch(const ad_gpu *gpu, const ad_attention_variant *variant, bool decodes) {
  const ad_attention_shape shape = decodes
                                       ? decode_shape(variant->dtype, variant->width)
                                       : prefill_shape(ad_gpu_describe(gpu)->family, variant->dtype, variant->width);
  return (batch){.shape = shape,
                 .function = {decodes ? "attention_decode" : "attention_prefill",
                              decodes ? variant->decode : variant->prefill,
                              shape.warps * ad_gpu_describe(gpu)->warp_lanes, forward_shared_bytes(shape)},
                 .decodes = decodes};
}

static void add_problem(ad_attention_schedule *schedule, batch *own, const ad_attention_problem *p) {
  ad_forward_task task = {.problem = ad_gpu_attention_of(p), .first_block = (unsigned)own->main_blocks};
  if (!own->shape.takes_any_layout) {
    task.problem.k = ad_schedule_aligned_view(schedule, &p->k, task.problem.lengths);
    task.problem.v = ad_schedule_aligned_view(schedule, &p->v, task.problem.lengths);
  }

  const int64_t units = p->batch * p->kv_heads, rows = p->queries * p->group;
  const int64_t blocks = units * divide_up(rows, own_rows(own->shape)) * divide_up(p->value_dim, own->shape.slice);
  const int enough = ad_gpu_describe(schedule->gpu)->multiprocessors * (own->decodes ? DECODE_BLOCKS : PREFILL_BLOCKS);
  task.most_parts = (int)clamp_i64(enough / blocks, 1, MOST_PARTS);
  task.least_part_keys = own->decodes ? LEAST_DECODE_KEYS : LEAST_PREFILL_KEYS;
  task.parts = (int)clamp_i64(divide_up(p->keys, task.least_part_keys), 1, task.most_parts);
  if (task.parts > 1) {
    task.partials =
        ad_arena_floats(&schedule->workspace, units * task.parts * rows * partial_row_floats(&task.problem));
    own->merge.tasks[own->merge.count] = task;
    own->merge.tasks[own->merge.count++].first_block = (unsigned)own->merge_blocks;
    own->merge_blocks += units * rows * divide_up(p->value_dim, AD_MERGE_COLUMNS);
  }
  own->main.tasks[own->main.count++] = task;
  own->main_blocks = saturating_add(own->main_blocks, blocks * task.parts);
}

// Launches run in order, so the next batch may use the same workspace.
static anydim_status launch_batch(ad_attention_schedule *schedule, batch *own) {
  const ad_gpu_function merge = {"attention_merge", "merge_parts", AD_MERGE_THREADS, AD_MERGE_SHARED_BYTES};
  TRY(ad_schedule_packing(schedule));
  TRY(ad_schedule_main_launch(schedule, own->function, own->main_blocks, &own->main, sizeof own->main));
  TRY(ad_schedule_launch(schedule, merge, own->merge_blocks, &own->merge, sizeof own->merge));
  schedule->workspace.used_bytes = own->main_blocks = own->merge_blocks = own->main.count = own->merge.count = 0;
  return ANYDIM_OK;
}

static const ad_attention_variant *variant_of(const ad_attention_problem *p) {
  return ad_attention_variant_of(p, ad_gpu_attention_suits_tensor_cores(p));
}

// The group is all prefill or all decode.
static anydim_status schedule_group(ad_attention_schedule *schedule, ad_group group) {
  for (int index = 0; index < AD_ATTENTION_VARIANTS; index++) {
    const ad_attention_variant *variant = &ad_attention_variants[index];
    int64_t next = 0;
    while (next < group.count && variant_of(group.problems[next]) != variant) next++;
    if (next == group.count) continue;

    batch own = start_batch(schedule->gpu, variant, is_decode(group.problems[next]));
    for (; next < group.count; next++) {
      if (variant_of(group.problems[next]) != variant) continue;
      if (own.main.count == AD_FORWARD_TASKS) TRY(launch_batch(schedule, &own));
      add_problem(schedule, &own, group.problems[next]);
    }
    TRY(launch_batch(schedule, &own));
  }
  return ANYDIM_OK;
}

static ad_needs needs(const anydim_context *context, ad_group group) {
  ad_attention_schedule schedule = {.gpu = context->gpu};
  schedule_group(&schedule, group);
  return schedule.needs;
}

static anydim_status run(const anydim_context *context, ad_group group, void *workspace) {
  ad_attention_schedule schedule = {.gpu = context->gpu, .launches = true, .workspace = {.base = workspace}};
  return schedule_group(&schedule, group);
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

const ad_kernel ad_gpu_attention_kernels[] = {
    {"attention_decode_mma", decodes_on_tensor_cores, needs, run},
    {"attention_prefill_mma", on_tensor_cores, needs, run},
    {"attention_decode_fma", decodes, needs, run},
    {"attention_prefill_fma", fits, needs, run},
    {0},
};
