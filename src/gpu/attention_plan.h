// What attention's forward and backward host code share: describing a problem to a kernel, choosing the kernel, and
// making aligned copies of the tensors that it could not read in place.
#ifndef AD_GPU_ATTENTION_PLAN_H
#define AD_GPU_ATTENTION_PLAN_H

#include "gpu/attention_launch.h"
#include "gpu/gpu.h"
#include "problems/attention.h"

/// Whether batch * heads, the query rows and the keys all fit the kernels' 32-bit indices.
bool ad_gpu_attention_fits(const ad_attention_problem *p);

/// Tensor cores need the softmax's weights rounded to the inputs' dtype, so they are used only where the output has
/// that dtype too. The layout never decides, since it must not change the bits.
bool ad_gpu_attention_suits_tensor_cores(const ad_attention_problem *p);

ad_gpu_view ad_gpu_view_of(const anydim_tensor *tensor);
ad_gpu_attention ad_gpu_attention_of(const ad_attention_problem *p);

/// Whether each row is dense and starts on a 16-byte boundary, and whether it also ends on one.
bool ad_gpu_view_is_aligned(const ad_gpu_view *view);
bool ad_gpu_view_has_whole_chunks(const ad_gpu_view *view, int64_t columns);

/// Numbers the tiles of `rows` rows, which are a packed batch if `offsets` is given. Each sequence gets `extra_tiles`
/// after its own.
ad_tiling ad_tiling_of(const ad_attention_problem *p, const anydim_tensor *offsets, int64_t rows, int tile_rows,
                       int extra_tiles);

/// A dtype of tiles and a width for which the kernels are compiled.
typedef struct {
  anydim_dtype dtype;
  int width;
  const char *prefill, *decode, *grad_q, *grad_kv, *grad_mask, *renormalize;
} ad_attention_variant;

enum { AD_ATTENTION_VARIANTS = 8 };
extern const ad_attention_variant ad_attention_variants[AD_ATTENTION_VARIANTS];

/// The narrowest variant that holds both head dims. The widest f32 variant takes any, in pieces.
const ad_attention_variant *ad_attention_variant_of(const ad_attention_problem *p, bool on_tensor_cores);

/// The launches of a call, in order. If `launches` is false nothing is launched, and it only adds up `needs`, so the
/// same code both plans a call and runs it.
typedef struct {
  ad_gpu *gpu;
  bool launches;
  ad_arena workspace;
  ad_needs needs;
  int64_t busiest_blocks;
  ad_pack_launch packing;
  int64_t packing_blocks;
} ad_attention_schedule;

anydim_status ad_schedule_launch(ad_attention_schedule *schedule, ad_gpu_function function, int64_t blocks,
                                 const void *arguments, size_t argument_bytes);

/// The same, for a main kernel. A _query function describes the one of these with the most blocks.
anydim_status ad_schedule_main_launch(ad_attention_schedule *schedule, ad_gpu_function function, int64_t blocks,
                                      const void *arguments, size_t argument_bytes);

/// If the problem has a mask, summarizes it in the workspace, for `described`.
anydim_status ad_schedule_mask_summary(ad_attention_schedule *schedule, const ad_attention_problem *p,
                                       ad_gpu_attention *described);

/// A view of an f16 or bf16 tensor whose rows are whole, aligned chunks: the tensor itself if it has such rows, and
/// otherwise a copy in the workspace, which ad_schedule_packing will make.
ad_gpu_view ad_schedule_aligned_view(ad_attention_schedule *schedule, const anydim_tensor *tensor);

/// Gives `described` such views of k and v, which are not in pages.
void ad_schedule_aligned_keys(ad_attention_schedule *schedule, const ad_attention_problem *p,
                              ad_gpu_attention *described);
anydim_status ad_schedule_packing(ad_attention_schedule *schedule);

#endif
