// An attention case: its description, the tensors made from that, and the calls and checks on them.
#ifndef CONFORMANCE_ATTENTION_PROBLEM_H
#define CONFORMANCE_ATTENTION_PROBLEM_H

#include "conformance/case.h"

/// A size of 0 takes its default, so an empty axis is written as this.
enum { EMPTY = -1 };

typedef enum attention_gradients {
  GRADIENTS_RIGHT,  ///< Every case runs backward too, unless it says otherwise.
  GRADIENTS_FINITE, ///< Only checked to be finite: they cancel to less than the rounding of the logits.
  FORWARD_ONLY,
} attention_gradients;

enum { GRAD_Q = 1, GRAD_K = 2, GRAD_V = 4, GRAD_MASK = 8, GRAD_SINKS = 16 };

#define PREFILL_KERNEL "attention_prefill"
#define DECODE_KERNEL "attention_decode"
#define PACKED_KERNEL "attention_packed"

typedef struct attention_case {
  const char *name;
  const char *kernel;             ///< The CPU kernel that the forward pass must reach; by default prefill, or packed.
  int64_t batch, heads, kv_heads; ///< By default 1, 2, and `heads`.
  int64_t seq, kv_seq, head_dim, value_dim;    ///< By default 37, `seq`, 24, and `head_dim`.
  anydim_dtype dtype;                          ///< Of k and v; by default f32.
  anydim_dtype q_dtype, out_dtype, grad_dtype; ///< By default `dtype`.
  conf_layout layout;                          ///< Of every tensor, beside its own.
  conf_layout q_layout, k_layout, v_layout, out_layout, mask_layout, grad_out_layout, grad_layout;
  bool causal;
  anydim_align align;
  int64_t offset;
  const int64_t *window; ///< Left and right.
  const float *scale;
  float softcap;
  double dropout;
  anydim_dtype mask;
  const char *mask_axes;     ///< A letter of "bhqk", or 1, for each of the mask's axes; by default all four.
  const int32_t *kv_lengths; ///< One for each batch. K and V are NaN wherever no sequence uses them.
  const int32_t *kv_starts;
  const int32_t *q_offsets, *kv_offsets; ///< `batch` + 1 of each. `seq` and `kv_seq` then count all the rows.
  int64_t page_size;                     ///< If given, pages are shuffled, and `kv_seq` is rounded up to whole ones.
  anydim_dtype sinks;
  const char *alibi_axes; ///< "h" or "bh", for ALiBi.
  const char *refusal;    ///< A CPU refuses the call with this text, and a GPU stays within the tensors.
  double spread;          ///< The standard deviation of the logits at the default scale; by default 1.
  double logit_shift;     ///< Added to every logit, through the last element of q and k.
  double largest_logit;   ///< Where logits are so large that their own f32 rounding shows, it is allowed for.
  void (*prepare)(const anydim_attention_args *host); ///< Changes the inputs.
  bool exact;                                         ///< The output has no error at all.
  bool without_lse;                                   ///< Which rules out the backward pass.
  attention_gradients gradients;
  unsigned without_gradients; ///< GRAD_ flags.
  int64_t
      checked_queries; ///< If given, only the first so many have one right answer. All have the same bits each time.
  bool same_as_plain;  ///< Dense copies, cut to the longest of `kv_lengths`, must give the same bits.
  bool too_large_to_emulate;
} attention_case;

#define WINDOW(left, right) ((const int64_t[]){left, right})
#define SCALE(value) ((const float[]){value})
#define LENGTHS(...) ((const int32_t[]){__VA_ARGS__})

/// A case with its tensors on the host. `backward.forward` is not set.
typedef struct attention_problem {
  attention_case is; ///< With its defaults filled in.
  anydim_attention_args forward;
  anydim_attention_backward_args backward;
} attention_problem;

attention_problem *attention_create(conf_run *run, const attention_case *description);

/// The same inputs as dense tensors, with a cache no longer than it need be, and outputs of its own.
attention_problem *attention_create_plain(conf_run *run, const attention_problem *original);

/// The rows of sequence `b`, in a tensor whose first three axes are those of q.
anydim_tensor attention_queries_of(const anydim_attention_args *args, int64_t b, const anydim_tensor *tensor);

/// Sequence `b` as a dense batch of one, without its padding.
attention_problem *attention_create_alone(conf_run *run, const attention_problem *original, int64_t b);

/// Draws a case, and describes it to the run.
attention_case attention_random_case(conf_run *run);

/// Likewise, with any of offsets, left padding, pages, sinks and ALiBi.
attention_case attention_random_sequences(conf_run *run);

anydim_attention_args attention_to_device(conf_run *run, const anydim_attention_args *host);

/// Compares `out` and `lse`, once fetched, with the reference.
void attention_check_forward(conf_run *run, const attention_problem *problem);

/// Creates the problem, runs it forward and backward, and checks all that comes out.
void attention_run_case(conf_run *run, const attention_case *description);

/// The same for a row of a table. A GPU has other kernels for halves, and some CPUs for bf16, so there a row that names
/// no dtype runs in one of those too.
void attention_run_row(conf_run *run, const void *row);

#endif
