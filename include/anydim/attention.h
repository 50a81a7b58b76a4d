/// Flash attention, forward and backward, in memory linear in the sequence length.
#ifndef ANYDIM_ATTENTION_H
#define ANYDIM_ATTENTION_H

#include <math.h>

#include "context.h"
#include "tensor.h"

#define ANYDIM_MAX_HEAD_DIM 1024

/// How queries are aligned with keys when their numbers differ. The wrong choice silently ruins decoding, so there is
/// no default where it matters: with `causal`, a window or ALiBi, ANYDIM_ALIGN_UNSET is an error unless the arguments
/// show that each sequence has as many keys as queries. They show that if there is no `kv_lengths`, and either the
/// batch is not packed and Lq = Lk, or q_offsets and kv_offsets are the same tensor.
typedef enum anydim_align {
  ANYDIM_ALIGN_UNSET = 0,
  ANYDIM_ALIGN_START = 1, ///< The first query stands at the first key, as in PyTorch.
  ANYDIM_ALIGN_END = 2,   ///< The last query stands at the last key, as in FlashAttention and in decoding.
} anydim_align;

/// out = dropout(softmax(score)) · v, where, in this order:
///
///  1. score = scale * q·k.
///  2. With a softcap c, score = c * tanh(score / c).
///  3. A boolean mask keeps the keys where it is true. Any other is added to the score.
///  4. Sequence b has only its keys from kv_starts[b] up to kv_lengths[b]. The others are never used.
///  5. Query i stands at p = i + offset, plus (the sequence's length - its queries) when aligned at the end. `causal`
///     keeps the keys j <= p, and a window keeps p - window_left <= j <= p + window_right.
///  6. With ALiBi, score -= slope * |p - j|.
///  7. A sink is one more score in the softmax, which has no value.
///
/// A row left with no key gives zeros, zero gradients, and an lse of -inf, or its sink. Query head h uses key head
/// h / (Hq / Hkv). k and v share a dtype. q and out each have their own, of f32, f16 and bf16. Sums are always f32.
///
/// The B sequences lie along the first axis, or are packed along the third (varlen), or have their keys in a paged KV
/// cache. i and j count within a sequence, and a sequence gives the same bits in each of these forms.
typedef struct anydim_attention_args {
  size_t struct_size;
  anydim_tensor q;          ///< [B, Hq, Lq, D], with D in 1..1024.
  anydim_tensor k;          ///< [B, Hkv, Lk, D], where Hkv divides Hq.
  anydim_tensor v;          ///< [B, Hkv, Lk, Dv], with Dv in 1..1024.
  anydim_tensor out;        ///< [B, Hq, Lq, Dv].
  anydim_tensor lse;        ///< Optional output, f32 [B, Hq, Lq]: log(sum(exp(score))), which dropout does not change.
  anydim_tensor mask;       ///< Optional; bool, f32, f16 or bf16; broadcasts to [B, Hq, Lq, Lk] as in NumPy.
  anydim_tensor kv_lengths; ///< Optional, i32 [B]. Values are clamped to 0..Lk.
  float scale;              ///< Any finite value. NaN, the default, means 1 / sqrt(D).
  float softcap;            ///< Positive, or 0 for none.
  bool causal;
  anydim_align align;
  int64_t offset;
  int64_t window_left, window_right; ///< -1, the default, for no bound.
  /// The chance, from 0 to 1, that a weight becomes 0; the rest are divided by 1 - dropout. `seed` and the position
  /// (b, h, i, j) alone decide which, so every device and the backward pass drop the same ones.
  double dropout;
  uint64_t seed;

  // The rest are optional. Wrong offsets and page numbers never reach outside a tensor: a CPU refuses them, and a GPU
  // clamps them.

  /// i32 [B + 1], non-decreasing, within 0..Lq: FlashAttention's cu_seqlens_q. q, out and lse then have batch 1, and
  /// sequence b owns their rows from q_offsets[b] up to q_offsets[b + 1]. A row that no sequence owns gives zeros and
  /// an lse of -inf. The mask broadcasts to [1, Hq, Lq, Lk], and its rows are those of q.
  anydim_tensor q_offsets;
  anydim_tensor kv_offsets; ///< Likewise for k and v, and for the mask's columns. `kv_lengths` may shorten each.
  anydim_tensor kv_starts;  ///< i32 [B], clamped to the length: left padding. j and the length still count from key 0.
  /// i32 [B, pages]. k and v are then pools of [P, Hkv, page, D], and key j of sequence b lies in their page
  /// block_table[b, j / page]. Lk is pages * page. Needs `kv_lengths`, and only the entries for the keys that are used
  /// are read. Forward only.
  anydim_tensor block_table;
  anydim_tensor sinks;        ///< [Hq], of any float dtype. Not scaled, and part of lse.
  anydim_tensor alibi_slopes; ///< f32 [Hq] or [B, Hq].
} anydim_attention_args;

#define ANYDIM_ATTENTION_ARGS_INIT                                                                                     \
  ANYDIM_INIT_(anydim_attention_args,                                                                                  \
               ANYDIM_SET_(scale, NAN) ANYDIM_SET_(window_left, -1) ANYDIM_SET_(window_right, -1))

ANYDIM_API anydim_status anydim_attention(anydim_context *context, const anydim_attention_args *args);
ANYDIM_API anydim_status anydim_attention_query(const anydim_context *context, const anydim_attention_args *args,
                                                anydim_call_info *info);

/// Runs `count` independent problems, of any dims, lengths and options, scheduled together. Each gives the bits that it
/// gives alone. If one is refused, none runs. No output may overlap a tensor of any of them.
ANYDIM_API anydim_status anydim_attention_grouped(anydim_context *context, const anydim_attention_args *const *args,
                                                  int64_t count);
ANYDIM_API anydim_status anydim_attention_grouped_query(const anydim_context *context,
                                                        const anydim_attention_args *const *args, int64_t count,
                                                        anydim_call_info *info);

/// The gradients of a forward call, recomputed from its lse. Each is optional, has a float dtype of its own, and is
/// overwritten, not added to.
typedef struct anydim_attention_backward_args {
  size_t struct_size;
  const anydim_attention_args *forward; ///< The forward call, with the out and lse that it wrote, which are only read.
  anydim_tensor grad_out;               ///< Input, shaped as out.
  anydim_tensor grad_q, grad_k, grad_v; ///< Shaped as q, k and v. Rows that are not used get zeros.
  anydim_tensor grad_mask;              ///< Shaped as the mask, which must be additive: summed where that broadcasts.
  anydim_tensor grad_sinks;             ///< Shaped as the sinks.
} anydim_attention_backward_args;

#define ANYDIM_ATTENTION_BACKWARD_ARGS_INIT ANYDIM_INIT_(anydim_attention_backward_args, )

ANYDIM_API anydim_status anydim_attention_backward(anydim_context *context, const anydim_attention_backward_args *args);
ANYDIM_API anydim_status anydim_attention_backward_query(const anydim_context *context,
                                                         const anydim_attention_backward_args *args,
                                                         anydim_call_info *info);

#endif
