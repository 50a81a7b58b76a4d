// Backward attention on a GPU: makes aligned copies of the inputs that need them, fills in the query tables, and
// launches a kernel for each gradient that is asked for. grad_k and grad_v share one.
#include "base/status.h"
#include "gpu/attention_plan.h"

static bool suits_tensor_cores(const ad_attention_backward_problem *p) {
  return ad_gpu_attention_suits_tensor_cores(&p->forward) && p->grad_out.dtype == p->forward.k.dtype;
}

static ad_backward_launch launch_of(const ad_attention_backward_problem *p) {
  const ad_gpu_attention forward = ad_gpu_attention_of(&p->forward);
  return (ad_backward_launch){.problem = forward,
                              .grad_out = ad_gpu_view_of(&p->grad_out),
                              .grad_q = ad_gpu_view_of(&p->grad_q),
                              .grad_k = ad_gpu_view_of(&p->grad_k),
                              .grad_v = ad_gpu_view_of(&p->grad_v),
                              .grad_mask = ad_gpu_view_of(&p->grad_mask),
                              .grad_sinks = ad_gpu_view_of(&p->grad_sinks),
                              .scale_log2 = forward.logit_scale * LOG2_E};
}

static anydim_status pack_inputs(ad_attention_schedule *schedule, const ad_attention_backward_problem *p,
                                 ad_backward_launch *launch) {
  launch->problem.q = ad_schedule_aligned_view(schedule, &p->forward.q);
  launch->grad_out = ad_schedule_aligned_view(schedule, &p->grad_out);
  ad_schedule_aligned_keys(schedule, &p->forward, &launch->problem);
  return ad_schedule_packing(schedule);
}

static ad_attention_shape shape_of(const ad_attention_schedule *schedule, const ad_attention_variant *variant,
                                   bool owns_keys) {
  return backward_shape(ad_gpu_describe(schedule->gpu)->family, variant->dtype, variant->width, owns_keys);
}

static anydim_status describe_queries(ad_attention_schedule *schedule, const ad_attention_problem *p,
                                      const ad_attention_variant *variant, ad_backward_launch *launch) {
  // Kernels read the table in whole tiles, which may start at the last query, so it is padded by the largest tile.
  const ad_attention_shape shape = shape_of(schedule, variant, false);
  const int64_t reach = max_i64(max_i64(own_rows(shape), shape.inner_rows), own_rows(piecewise_shape(variant->dtype)));
  launch->table_tiling = ad_tiling_of(p, &p->q_offsets, p->queries, AD_DESCRIBE_ROWS, (int)reach / AD_DESCRIBE_ROWS);
  const int64_t tiles = p->q.shape[0] * p->heads * launch->table_tiling.tiles;
  launch->tables = ad_arena_take(&schedule->workspace, tiles, (size_t)table_bytes(AD_DESCRIBE_ROWS));
  const ad_gpu_function describe = {"attention_describe", "describe_queries", AD_DESCRIBE_THREADS,
                                    AD_DESCRIBE_SHARED_BYTES};
  return ad_schedule_launch(schedule, describe, tiles, launch, sizeof *launch);
}

static int threads_of(const ad_attention_schedule *schedule, ad_attention_shape shape) {
  return shape.warps * ad_gpu_describe(schedule->gpu)->warp_lanes;
}

static anydim_status renormalize(ad_attention_schedule *schedule, const ad_attention_problem *p,
                                 const ad_attention_variant *variant, ad_backward_launch *launch) {
  const ad_attention_shape shape = piecewise_shape(variant->dtype);
  const ad_gpu_function function = {"attention_renormalize", variant->renormalize, threads_of(schedule, shape),
                                    piecewise_shared_bytes(shape)};
  launch->tiling = ad_tiling_of(p, &p->q_offsets, p->queries, own_rows(shape), 0);
  return ad_schedule_launch(schedule, function, p->q.shape[0] * p->heads * launch->tiling.tiles, launch,
                            sizeof *launch);
}

static anydim_status find_gradients(ad_attention_schedule *schedule, const ad_attention_problem *p,
                                    const ad_attention_variant *variant, ad_backward_launch *launch, bool of_keys) {
  const ad_attention_shape shape = shape_of(schedule, variant, of_keys);
  const ad_gpu_function function = {of_keys ? "attention_grad_kv" : "attention_grad_q",
                                    of_keys ? variant->grad_kv : variant->grad_q, threads_of(schedule, shape),
                                    backward_shared_bytes(shape, of_keys)};
  // Left padding is tiled apart from the keys, which may take one more tile.
  launch->tiling = of_keys ? ad_tiling_of(p, &p->kv_offsets, p->keys, own_rows(shape), tensor_is_given(&p->kv_starts))
                           : ad_tiling_of(p, &p->q_offsets, p->queries, own_rows(shape), 0);
  const int64_t heads = of_keys ? p->k.shape[0] * p->kv_heads : p->q.shape[0] * p->heads, tiles = launch->tiling.tiles;
  const int64_t slices = divide_up(of_keys ? max_i64(p->dim, p->value_dim) : p->dim, shape.slice);
  return ad_schedule_main_launch(schedule, function, heads * tiles * slices, launch, sizeof *launch);
}

static anydim_status find_grad_mask(ad_attention_schedule *schedule, const anydim_tensor *grad_mask,
                                    const ad_attention_variant *variant, ad_backward_launch *launch) {
  const ad_attention_shape shape = piecewise_shape(variant->dtype);
  const ad_gpu_function function = {"attention_grad_mask", variant->grad_mask, threads_of(schedule, shape),
                                    piecewise_shared_bytes(shape)};
  const int tile[] = {1, 1, own_rows(shape), shape.inner_rows};
  int64_t blocks = 1;
  for (int axis = 0; axis < 4; axis++) {
    launch->mask_sums[axis] = grad_mask->shape[axis] == 1;
    blocks *= divide_up(grad_mask->shape[axis], tile[axis]);
  }
  return ad_schedule_main_launch(schedule, function, blocks, launch, sizeof *launch);
}

static anydim_status find_grad_sinks(ad_attention_schedule *schedule, const ad_attention_problem *p,
                                     const ad_backward_launch *launch) {
  const ad_gpu_function function = {"attention_grad_sinks", "grad_sinks", AD_SINK_THREADS,
                                    AD_SINK_THREADS * (int)sizeof(float)};
  return ad_schedule_launch(schedule, function, p->heads, launch, sizeof *launch);
}

static anydim_status schedule_group(ad_attention_schedule *schedule, ad_group group) {
  for (int64_t i = 0; i < group.count; i++) {
    const ad_attention_backward_problem *p = group.problems[i];
    const ad_attention_variant *variant = ad_attention_variant_of(&p->forward, suits_tensor_cores(p));
    ad_backward_launch launch = launch_of(p);
    launch.tile_dtype = variant->dtype;
    schedule->workspace.used_bytes = 0;
    if (suits_tensor_cores(p)) TRY(pack_inputs(schedule, p, &launch));
    TRY(describe_queries(schedule, &p->forward, variant, &launch));
    TRY(ad_schedule_mask_summary(schedule, &p->forward, &launch.problem));
    TRY(renormalize(schedule, &p->forward, variant, &launch));
    if (tensor_is_given(&p->grad_k) || tensor_is_given(&p->grad_v))
      TRY(find_gradients(schedule, &p->forward, variant, &launch, true));
    if (tensor_is_given(&p->grad_q)) TRY(find_gradients(schedule, &p->forward, variant, &launch, false));
    if (tensor_is_given(&p->grad_mask)) TRY(find_grad_mask(schedule, &p->grad_mask, variant, &launch));
    if (tensor_is_given(&p->grad_sinks)) TRY(find_grad_sinks(schedule, &p->forward, &launch));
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
  return ad_gpu_attention_fits(&((const ad_attention_backward_problem *)problem)->forward);
}

static bool on_tensor_cores(const anydim_context *context, const void *problem) {
  return fits(context, problem) && suits_tensor_cores(problem);
}

const ad_kernel ad_gpu_attention_backward_kernels[] = {
    {"attention_backward_mma", on_tensor_cores, needs, run},
    {"attention_backward_fma", fits, needs, run},
    {0},
};
