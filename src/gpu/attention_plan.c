// Describes attention problems to the GPU's kernels, chooses among those, and makes aligned copies of their inputs.
#include "gpu/attention_plan.h"

#include <float.h>

#include "gpu/operands.h"

enum { LARGEST_COUNT = 1 << 30, MOST_PACKED_SEQUENCES = 1 << 22, WIDEST_TENSOR_CORE_DIM = 256, ALIGNED_BYTES = 16 };

_Static_assert(sizeof(ad_forward_launch) <= AD_GPU_MAX_ARGUMENT_BYTES, "too many forward tasks for one launch");
_Static_assert(sizeof(ad_pack_launch) <= AD_GPU_MAX_ARGUMENT_BYTES, "too many packing tasks for one launch");

bool ad_gpu_attention_fits(const ad_attention_problem *p) {
  const int64_t heads = max_i64(p->heads, p->kv_heads);
  return saturating_multiply(max_i64(p->batch, 1), max_i64(heads, 1)) <= LARGEST_COUNT && p->keys <= LARGEST_COUNT &&
         saturating_multiply(p->queries, max_i64(p->group, 1)) <= LARGEST_COUNT &&
         (!is_packed(p) || p->batch <= MOST_PACKED_SEQUENCES);
}

bool ad_gpu_attention_suits_tensor_cores(const ad_attention_problem *p) {
  return p->k.dtype != ANYDIM_F32 && p->q.dtype == p->k.dtype && p->out.dtype == p->k.dtype &&
         max_i64(p->dim, p->value_dim) <= WIDEST_TENSOR_CORE_DIM;
}

// The stride along an axis of size 1 means nothing, and must not make a tensor seem unaligned.
ad_gpu_view ad_gpu_view_of(const anydim_tensor *tensor) {
  ad_gpu_view view = {.data = ad_gpu_data_of(tensor), .dtype = tensor->dtype};
  if (!tensor_is_given(tensor) || tensor_elements(tensor) == 0) return view;
  for (int axis = 0; axis < tensor->rank; axis++) {
    const int64_t stride = tensor->shape[axis] > 1 ? tensor->strides[axis] : axis == 3;
    view.stride_bytes[axis] = stride * dtype_bytes(tensor->dtype);
  }
  return view;
}

static ad_gpu_table table_of(const anydim_tensor *tensor) {
  const ad_gpu_view view = ad_gpu_view_of(tensor);
  return (ad_gpu_table){view.data, {view.stride_bytes[0], view.stride_bytes[1]}};
}

ad_gpu_attention ad_gpu_attention_of(const ad_attention_problem *p) {
  const bool adds_mask = tensor_is_given(&p->mask) && p->mask.dtype != ANYDIM_BOOL;
  const ad_gpu_table sinks = table_of(&p->sinks);
  ad_gpu_attention described = {
      .q = ad_gpu_view_of(&p->q),
      .k = ad_gpu_view_of(&p->k),
      .v = ad_gpu_view_of(&p->v),
      .out = ad_gpu_view_of(&p->out),
      .lse = ad_gpu_view_of(&p->lse),
      .mask = ad_gpu_view_of(&p->mask),
      .sequences = sequences_of(p),
      .block_table = table_of(&p->block_table),
      .alibi_slopes = table_of(&p->alibi_slopes),
      .sinks = sinks.data,
      .sink_stride_bytes = sinks.stride_bytes[0],
      .seed = p->seed,
      .batch = (int)p->batch,
      .kv_heads = (int)p->kv_heads,
      .group = (int)p->group,
      .dim = (int)p->dim,
      .value_dim = (int)p->value_dim,
      .page_keys = (int)clamp_i64(p->k.shape[2], 1, LARGEST_COUNT),
      .last_page = (int)min_i64(p->k.shape[0] - 1, INT32_MAX),
      .sink_dtype = p->sinks.dtype,
      .dropout_threshold = p->dropout_threshold,
      .dropout_scale = p->dropout_scale,
      .scale = p->scale,
      .softcap = p->softcap,
      .inverse_softcap = p->softcap > FLT_MIN ? 1 / p->softcap : 1 / FLT_MIN,
      .needs_logits = p->softcap > 0 || adds_mask || tensor_is_given(&p->alibi_slopes) || p->scale <= 0,
  };
  described.logit_scale = described.needs_logits ? 1 : p->scale;
  // An empty pool has no page to which a number could be clamped.
  if (tensor_is_given(&p->block_table) && p->k.shape[0] == 0) described.sequences.whole.keys = 0;
  return described;
}

ad_tiling ad_tiling_of(const ad_attention_problem *p, const anydim_tensor *offsets, int64_t rows, int tile_rows,
                       int extra_tiles) {
  const int spare_tiles = 1 + extra_tiles;
  const int64_t tiles = tensor_is_given(offsets) ? rows / tile_rows + (p->batch + 2) * spare_tiles
                                                 : divide_up(rows, tile_rows) + extra_tiles;
  return (ad_tiling){tile_rows, spare_tiles, (int)tiles};
}

#define NAMES(dtype, width)                                                                                            \
  "prefill_" #dtype "_" #width, "decode_" #dtype "_" #width, "grad_q_" #dtype "_" #width,                              \
      "grad_kv_" #dtype "_" #width, "grad_mask_" #dtype, "renormalize_" #dtype

const ad_attention_variant ad_attention_variants[AD_ATTENTION_VARIANTS] = {
    {ANYDIM_F16, 64, NAMES(f16, 64)},   {ANYDIM_F16, 128, NAMES(f16, 128)},   {ANYDIM_F16, 256, NAMES(f16, 256)},
    {ANYDIM_BF16, 64, NAMES(bf16, 64)}, {ANYDIM_BF16, 128, NAMES(bf16, 128)}, {ANYDIM_BF16, 256, NAMES(bf16, 256)},
    {ANYDIM_F32, 64, NAMES(f32, 64)},   {ANYDIM_F32, 128, NAMES(f32, 128)},
};

const ad_attention_variant *ad_attention_variant_of(const ad_attention_problem *p, bool on_tensor_cores) {
  const anydim_dtype dtype = on_tensor_cores ? p->k.dtype : ANYDIM_F32;
  const ad_attention_variant *variant = ad_attention_variants, *last = variant + AD_ATTENTION_VARIANTS - 1;
  while (variant < last && (variant->dtype != dtype || variant->width < max_i64(p->dim, p->value_dim))) variant++;
  return variant;
}

anydim_status ad_schedule_launch(ad_attention_schedule *schedule, ad_gpu_function function, int64_t blocks,
                                 const void *arguments, size_t argument_bytes) {
  schedule->needs.launches += blocks > 0;
  schedule->needs.workspace_bytes = max_i64(schedule->needs.workspace_bytes, schedule->workspace.used_bytes);
  return schedule->launches ? ad_gpu_launch(schedule->gpu, function, blocks, arguments, argument_bytes) : ANYDIM_OK;
}

anydim_status ad_schedule_main_launch(ad_attention_schedule *schedule, ad_gpu_function function, int64_t blocks,
                                      const void *arguments, size_t argument_bytes) {
  if (blocks > schedule->busiest_blocks) {
    schedule->busiest_blocks = blocks;
    schedule->needs.busiest = function;
  }
  return ad_schedule_launch(schedule, function, blocks, arguments, argument_bytes);
}

anydim_status ad_schedule_mask_summary(ad_attention_schedule *schedule, const ad_attention_problem *p,
                                       ad_gpu_attention *described) {
  if (!tensor_is_given(&p->mask) || tensor_elements(&p->mask) == 0) return ANYDIM_OK;
  ad_summary_launch launch = {.mask = described->mask, .queries = (int)p->queries, .keys = (int)p->keys};
  for (int axis = 0; axis < 4; axis++) launch.sizes[axis] = summary_size(described, axis);
  const int64_t rows = (int64_t)launch.sizes[0] * launch.sizes[1] * launch.sizes[2];
  described->mask_summary = launch.summary = ad_arena_take(&schedule->workspace, rows, (size_t)launch.sizes[3]);
  const ad_gpu_function summarize = {"attention_summarize", "summarize_mask", AD_SUMMARY_THREADS, 0};
  const int64_t blocks = saturating_multiply(rows, divide_up(launch.sizes[3], AD_SUMMARY_THREADS));
  return ad_schedule_launch(schedule, summarize, blocks, &launch, sizeof launch);
}

bool ad_gpu_view_is_aligned(const ad_gpu_view *view) {
  const int64_t *strides = view->stride_bytes;
  const uint64_t starts = (uintptr_t)view->data | (uint64_t)strides[0] | (uint64_t)strides[1] | (uint64_t)strides[2];
  return strides[3] == dtype_bytes(view->dtype) && starts % ALIGNED_BYTES == 0;
}

bool ad_gpu_view_has_whole_chunks(const ad_gpu_view *view, int64_t columns) {
  return ad_gpu_view_is_aligned(view) && columns * view->stride_bytes[3] % ALIGNED_BYTES == 0;
}

static ad_gpu_view aligned_rows(ad_attention_schedule *schedule, const anydim_tensor *tensor, ad_i32_vector starts,
                                ad_i32_vector ends) {
  const ad_gpu_view view = ad_gpu_view_of(tensor);
  if (tensor_elements(tensor) == 0 || ad_gpu_view_has_whole_chunks(&view, tensor->shape[3])) return view;

  const int64_t matrices = tensor->shape[0] * tensor->shape[1];
  const int heads = (int)tensor->shape[1], rows = (int)tensor->shape[2], columns = (int)tensor->shape[3];
  const int64_t row_bytes = (int64_t)packed_row_chunks(columns) * ALIGNED_BYTES, head_bytes = rows * row_bytes;
  const int64_t batch_bytes = tensor->shape[0] > 1 ? saturating_multiply(heads, head_bytes) : 0;
  const ad_gpu_view packed = {.data = ad_arena_take(&schedule->workspace, matrices * rows, (size_t)row_bytes),
                              .stride_bytes = {batch_bytes, head_bytes, row_bytes, dtype_bytes(view.dtype)},
                              .dtype = view.dtype};
  schedule->packing.tasks[schedule->packing.count++] =
      (ad_pack_task){view, packed, starts, ends, heads, rows, columns, (unsigned)schedule->packing_blocks};
  schedule->packing_blocks += matrices * divide_up(rows, pack_block_rows(columns));
  return packed;
}

ad_gpu_view ad_schedule_aligned_view(ad_attention_schedule *schedule, const anydim_tensor *tensor) {
  return aligned_rows(schedule, tensor, (ad_i32_vector){0}, (ad_i32_vector){0});
}

void ad_schedule_aligned_keys(ad_attention_schedule *schedule, const ad_attention_problem *p,
                              ad_gpu_attention *described) {
  const ad_sequences used = tensor_is_given(&p->kv_offsets) ? (ad_sequences){0} : described->sequences;
  described->k = aligned_rows(schedule, &p->k, used.kv_starts, used.kv_lengths);
  described->v = aligned_rows(schedule, &p->v, used.kv_starts, used.kv_lengths);
}

anydim_status ad_schedule_packing(ad_attention_schedule *schedule) {
  const ad_gpu_function pack = {"attention_pack", "pack_rows", AD_PACK_THREADS, 0};
  const anydim_status status =
      ad_schedule_launch(schedule, pack, schedule->packing_blocks, &schedule->packing, sizeof schedule->packing);
  schedule->packing.count = 0;
  schedule->packing_blocks = 0;
  return status;
}
