// Checks attention's arguments, forward and backward.
#include "anydim/attention.h"

#include "api/call.h"
#include "base/dropout.h"
#include "problems/attention.h"

#define NO_BOUND (INT64_C(1) << 61)

static anydim_status check_dim(const char *name, int64_t dim) {
  if (dim >= 1 && dim <= ANYDIM_MAX_HEAD_DIM) return ANYDIM_OK;
  return fail(ANYDIM_INVALID, "%s has head dim %" PRId64 ", outside 1..%d", name, dim, ANYDIM_MAX_HEAD_DIM);
}

static anydim_status read_sizes(ad_attention_problem *p) {
  p->batch = tensor_is_given(&p->q_offsets) ? p->q_offsets.shape[0] - 1 : p->q.shape[0];
  p->heads = p->q.shape[1];
  p->queries = p->q.shape[2];
  p->dim = p->q.shape[3];
  p->kv_heads = p->k.shape[1];
  p->keys = saturating_multiply(p->k.shape[2], tensor_is_given(&p->block_table) ? p->block_table.shape[1] : 1);
  p->value_dim = p->v.shape[3];
  if (p->batch < 0) return fail(ANYDIM_INVALID, "q_offsets is empty, and must have one more element than sequences");
  if (tensor_is_given(&p->q_offsets) && p->batch > INT32_MAX)
    return fail(ANYDIM_INVALID, "q_offsets has %" PRId64 " sequences, over the limit of 2^31 - 1", p->batch);
  TRY(check_dim("q", p->dim));
  TRY(check_dim("v", p->value_dim));
  if (p->kv_heads ? p->heads % p->kv_heads : p->heads)
    return fail(ANYDIM_INVALID, "q has %" PRId64 " heads, not a multiple of k's %" PRId64, p->heads, p->kv_heads);
  p->group = p->kv_heads ? p->heads / p->kv_heads : 0;
  return ANYDIM_OK;
}

static anydim_status check_if_given(const char *name, const anydim_tensor *tensor, int rank, const int64_t *shape,
                                    const char *meaning) {
  return tensor_is_given(tensor) ? ad_check_shape(name, tensor, rank, shape, meaning) : ANYDIM_OK;
}

static anydim_status check_pages(const ad_attention_problem *p) {
  const anydim_tensor *table = &p->block_table;
  if (!tensor_is_given(table)) return ANYDIM_OK;
  if (!tensor_is_given(&p->kv_lengths)) return fail(ANYDIM_INVALID, "block_table needs kv_lengths, which was left out");
  if (tensor_is_given(&p->kv_offsets))
    return fail(ANYDIM_INVALID, "block_table and kv_offsets were both given, but keys are either paged or packed");
  if (p->keys > INT32_MAX)
    return fail(ANYDIM_INVALID,
                "block_table has %" PRId64 " pages of %" PRId64 " keys, over the limit of 2^31 - 1 keys",
                table->shape[1], p->k.shape[2]);
  return ad_check_shape("block_table", table, 2, (const int64_t[]){p->batch, table->shape[1]}, "[B, pages]");
}

static anydim_status check_keys_and_values(const ad_attention_problem *p) {
  static const char *const meanings[][2] = {{"[B, Hkv, Lk, D]", "[B, Hkv, Lk, Dv]"},
                                            {"[1, Hkv, Lk, D] with kv_offsets", "[1, Hkv, Lk, Dv] with kv_offsets"},
                                            {"[P, Hkv, page, D]", "[P, Hkv, page, Dv]"}};
  const int kind = tensor_is_given(&p->block_table) ? 2 : tensor_is_given(&p->kv_offsets);
  const int64_t outer = (const int64_t[]){p->batch, 1, p->k.shape[0]}[kind];
  TRY(ad_check_shape("k", &p->k, 4, (const int64_t[]){outer, p->kv_heads, p->k.shape[2], p->dim}, meanings[kind][0]));
  return ad_check_shape("v", &p->v, 4, (const int64_t[]){outer, p->kv_heads, p->k.shape[2], p->value_dim},
                        meanings[kind][1]);
}

// The tensors that have an element for each sequence or each head.
static anydim_status check_vectors(ad_attention_problem *p) {
  TRY(check_if_given("kv_offsets", &p->kv_offsets, 1, (const int64_t[]){p->batch + 1}, "[B + 1]"));
  TRY(check_if_given("kv_starts", &p->kv_starts, 1, &p->batch, "[B]"));
  TRY(check_if_given("kv_lengths", &p->kv_lengths, 1, &p->batch, "[B]"));
  TRY(check_if_given("sinks", &p->sinks, 1, &p->heads, "[Hq]"));
  if (!tensor_is_given(&p->alibi_slopes)) return ANYDIM_OK;
  const int64_t slopes[] = {p->batch, p->heads};
  TRY(p->alibi_slopes.rank == 2 ? ad_check_shape("alibi_slopes", &p->alibi_slopes, 2, slopes, "[B, Hq]")
                                : ad_check_shape("alibi_slopes", &p->alibi_slopes, 1, &p->heads, "[B, Hq] or [Hq]"));
  return ad_broadcast("alibi_slopes", &p->alibi_slopes, 2, slopes);
}

// `results` is AD_OUTPUT or AD_INPUT, for out and lse: the backward pass reads them.
static anydim_status read_tensors(ad_call *call, ad_attention_problem *p, unsigned results) {
  const ad_operand operands[] = {
      {"q", &p->q, AD_FLOATS, 4, AD_INPUT},
      {"k", &p->k, AD_FLOATS, 4, AD_INPUT},
      {"v", &p->v, AD_FLOATS, 4, AD_INPUT},
      {"out", &p->out, AD_FLOATS, 4, results},
      {"lse", &p->lse, AD_F32, 3, results == AD_OUTPUT ? AD_OUTPUT | AD_OPTIONAL : results},
      {"mask", &p->mask, AD_FLOATS | AD_BOOL, AD_ANY_RANK, AD_OPTIONAL},
      {"kv_lengths", &p->kv_lengths, AD_I32, 1, AD_OPTIONAL},
      {"q_offsets", &p->q_offsets, AD_I32, 1, AD_OPTIONAL},
      {"kv_offsets", &p->kv_offsets, AD_I32, 1, AD_OPTIONAL},
      {"kv_starts", &p->kv_starts, AD_I32, 1, AD_OPTIONAL},
      {"block_table", &p->block_table, AD_I32, 2, AD_OPTIONAL},
      {"sinks", &p->sinks, AD_FLOATS, 1, AD_OPTIONAL},
      {"alibi_slopes", &p->alibi_slopes, AD_F32, AD_ANY_RANK, AD_OPTIONAL},
  };
  TRY(ad_check_operands(call, operands, COUNT_OF(operands)));
  if (p->k.dtype != p->v.dtype)
    return fail(ANYDIM_INVALID, "k has dtype %s and v has %s, but they must share one", anydim_dtype_name(p->k.dtype),
                anydim_dtype_name(p->v.dtype));
  TRY(read_sizes(p));

  const int64_t out[] = {p->q.shape[0], p->heads, p->queries, p->value_dim};
  const int64_t scores[] = {p->q.shape[0], p->heads, p->queries, p->keys};
  if (tensor_is_given(&p->q_offsets))
    TRY(ad_check_shape("q", &p->q, 4, (const int64_t[]){1, p->heads, p->queries, p->dim},
                       "[1, Hq, Lq, D] with q_offsets"));
  TRY(check_pages(p));
  TRY(check_keys_and_values(p));
  TRY(ad_check_shape("out", &p->out, 4, out, "[B, Hq, Lq, Dv]"));
  TRY(check_if_given("lse", &p->lse, 3, out, "[B, Hq, Lq]"));
  TRY(check_vectors(p));
  return tensor_is_given(&p->mask) ? ad_broadcast("mask", &p->mask, 4, scores) : ANYDIM_OK;
}

static int64_t band_edge(int64_t offset, int64_t reach) {
  return clamp_i64(saturating_add(offset, reach), -NO_BOUND, NO_BOUND);
}

// NULL if every sequence is known to have as many keys as queries. Otherwise, words for the error message that say why
// it may not, which are empty if the two lengths simply differ.
static const char *unequal_lengths(const ad_attention_problem *p) {
  if (tensor_is_given(&p->kv_lengths)) return " cut by kv_lengths";
  if (is_packed(p))
    return ad_tensors_coincide(&p->q_offsets, &p->kv_offsets) ? NULL : " packed by offsets that are not one tensor";
  return p->queries == p->keys ? NULL : "";
}

static anydim_status read_positions(const anydim_attention_args *args, ad_attention_problem *p) {
  const int64_t left = args->window_left, right = args->window_right;
  if (left < -1 || right < -1)
    return fail(ANYDIM_INVALID, "window_%s is %" PRId64 ", and must be 0 or more, or -1 for no bound",
                left < -1 ? "left" : "right", left < -1 ? left : right);
  if (args->align != ANYDIM_ALIGN_UNSET && args->align != ANYDIM_ALIGN_START && args->align != ANYDIM_ALIGN_END)
    return fail(ANYDIM_INVALID, "align is %d, and must be ANYDIM_ALIGN_START or ANYDIM_ALIGN_END", (int)args->align);

  const char *rule = args->causal                        ? "causal"
                     : left >= 0 || right >= 0           ? "a window"
                     : tensor_is_given(&p->alibi_slopes) ? "alibi_slopes"
                                                         : NULL;
  if (rule && args->align == ANYDIM_ALIGN_UNSET && unequal_lengths(p))
    return fail(ANYDIM_INVALID,
                "align must be set, with %s, %" PRId64 " queries and %" PRId64
                " keys%s: ANYDIM_ALIGN_END to decode, or ANYDIM_ALIGN_START as in PyTorch",
                rule, p->queries, p->keys, unequal_lengths(p));

  p->align_end = args->align == ANYDIM_ALIGN_END;
  p->offset = band_edge(args->offset, 0);
  p->band_first = left >= 0 ? band_edge(args->offset, -left) : -NO_BOUND;
  p->band_last = args->causal || right >= 0 ? band_edge(args->offset, args->causal ? 0 : right) : NO_BOUND;
  return ANYDIM_OK;
}

static anydim_status read_scalars(const anydim_attention_args *args, ad_attention_problem *p) {
  if (isinf(args->scale)) return fail(ANYDIM_INVALID, "scale is %g, and must be finite", args->scale);
  if (!isfinite(args->softcap) || args->softcap < 0)
    return fail(ANYDIM_INVALID, "softcap is %g, and must be finite and positive, or 0 for none", args->softcap);
  if (!(args->dropout >= 0 && args->dropout <= 1))
    return fail(ANYDIM_INVALID, "dropout is %g, outside 0..1", args->dropout);
  p->scale = isnan(args->scale) ? (float)(1 / sqrt((double)p->dim)) : args->scale;
  p->softcap = args->softcap;
  p->dropout_threshold = dropout_threshold(args->dropout);
  p->dropout_scale = args->dropout < 1 ? (float)(1 / (1 - args->dropout)) : 0;
  p->seed = args->seed;
  return ANYDIM_OK;
}

static anydim_status read_args(const char *name, const void *callers, anydim_attention_args *args) {
  *args = (anydim_attention_args)ANYDIM_ATTENTION_ARGS_INIT;
  return ad_read_struct(name, callers, args, sizeof *args, BYTES_THROUGH(anydim_attention_args, seed));
}

static anydim_status read_problem(ad_call *call, const anydim_attention_args *args, ad_attention_problem *p,
                                  unsigned results) {
  p->q = args->q;
  p->k = args->k;
  p->v = args->v;
  p->out = args->out;
  p->lse = args->lse;
  p->mask = args->mask;
  p->kv_lengths = args->kv_lengths;
  p->q_offsets = args->q_offsets;
  p->kv_offsets = args->kv_offsets;
  p->kv_starts = args->kv_starts;
  p->block_table = args->block_table;
  p->sinks = args->sinks;
  p->alibi_slopes = args->alibi_slopes;
  TRY(read_tensors(call, p, results));
  TRY(read_positions(args, p));
  return read_scalars(args, p);
}

static anydim_status read_forward(ad_call *call, const void *callers, void *problem) {
  ad_attention_problem *p = problem;
  anydim_attention_args args;
  TRY(read_args("args", callers, &args));
  TRY(read_problem(call, &args, p, AD_OUTPUT));
  call->is_empty = tensor_elements(&p->out) == 0;
  return ANYDIM_OK;
}

static anydim_status check_gradient(const char *name, const anydim_tensor *gradient, const anydim_tensor *of,
                                    const char *meaning) {
  return check_if_given(name, gradient, of->rank, of->shape, meaning);
}

static anydim_status read_grad_mask(anydim_tensor *grad_mask, const anydim_tensor *mask) {
  if (!tensor_is_given(grad_mask)) return ANYDIM_OK;
  if (!tensor_is_given(mask) || mask->dtype == ANYDIM_BOOL)
    return fail(ANYDIM_INVALID, "grad_mask needs an additive mask, and the mask is %s",
                tensor_is_given(mask) ? "bool" : "left out");
  TRY(check_gradient("grad_mask", grad_mask, mask, "the mask's"));
  int64_t shape[] = {1, 1, 1, 1};
  memcpy(shape + 4 - mask->rank, mask->shape, (size_t)mask->rank * sizeof *shape);
  return ad_broadcast("grad_mask", grad_mask, 4, shape);
}

static anydim_status read_backward(ad_call *call, const void *callers, void *problem) {
  ad_attention_backward_problem *p = problem;
  anydim_attention_backward_args args = ANYDIM_ATTENTION_BACKWARD_ARGS_INIT;
  anydim_attention_args forward;
  TRY(ad_read_struct("args", callers, &args, sizeof args, BYTES_THROUGH(anydim_attention_backward_args, grad_mask)));
  TRY(read_args("forward", args.forward, &forward));
  TRY(read_problem(call, &forward, &p->forward, AD_INPUT));
  if (tensor_is_given(&forward.block_table))
    return fail(ANYDIM_UNSUPPORTED, "block_table is given, and a paged cache has no backward pass");

  p->grad_out = args.grad_out;
  p->grad_q = args.grad_q;
  p->grad_k = args.grad_k;
  p->grad_v = args.grad_v;
  p->grad_mask = args.grad_mask;
  p->grad_sinks = args.grad_sinks;
  const ad_operand operands[] = {
      {"grad_out", &p->grad_out, AD_FLOATS, 4, AD_INPUT},
      {"grad_q", &p->grad_q, AD_FLOATS, 4, AD_OUTPUT | AD_OPTIONAL},
      {"grad_k", &p->grad_k, AD_FLOATS, 4, AD_OUTPUT | AD_OPTIONAL},
      {"grad_v", &p->grad_v, AD_FLOATS, 4, AD_OUTPUT | AD_OPTIONAL},
      {"grad_mask", &p->grad_mask, AD_FLOATS, AD_ANY_RANK, AD_OUTPUT | AD_OPTIONAL},
      {"grad_sinks", &p->grad_sinks, AD_FLOATS, 1, AD_OUTPUT | AD_OPTIONAL},
  };
  TRY(ad_check_operands(call, operands, COUNT_OF(operands)));
  TRY(check_gradient("grad_out", &p->grad_out, &forward.out, "out's"));
  TRY(check_gradient("grad_q", &p->grad_q, &forward.q, "q's"));
  TRY(check_gradient("grad_k", &p->grad_k, &forward.k, "k's"));
  TRY(check_gradient("grad_v", &p->grad_v, &forward.v, "v's"));
  TRY(read_grad_mask(&p->grad_mask, &forward.mask));
  if (tensor_is_given(&p->grad_sinks) && !tensor_is_given(&forward.sinks))
    return fail(ANYDIM_INVALID, "grad_sinks needs sinks, which were left out");
  TRY(check_gradient("grad_sinks", &p->grad_sinks, &forward.sinks, "the sinks'"));

  // From here on, a gradient with no elements is one that was not asked for.
  call->is_empty = true;
  for (int i = 1; i < COUNT_OF(operands); i++) {
    if (tensor_elements(operands[i].tensor) == 0) operands[i].tensor->dtype = ANYDIM_NO_DTYPE;
    if (tensor_is_given(operands[i].tensor)) call->is_empty = false;
  }
  return ANYDIM_OK;
}

const ad_operation ad_attention_api = {"attention", AD_ATTENTION, sizeof(ad_attention_problem), .read = read_forward};

const ad_operation ad_attention_backward_api = {"attention_backward", AD_ATTENTION_BACKWARD,
                                                sizeof(ad_attention_backward_problem), .read = read_backward};

anydim_status anydim_attention(anydim_context *context, const anydim_attention_args *args) {
  return ad_run(context, (anydim_call){ANYDIM_OP_ATTENTION, args, 1});
}

anydim_status anydim_attention_query(const anydim_context *context, const anydim_attention_args *args,
                                     anydim_call_info *info) {
  return ad_query(context, (anydim_call){ANYDIM_OP_ATTENTION, args, 1}, info);
}

anydim_status anydim_attention_grouped(anydim_context *context, const anydim_attention_args *const *args,
                                       int64_t count) {
  return ad_run(context, (anydim_call){ANYDIM_OP_ATTENTION_GROUPED, (const void *)args, count});
}

anydim_status anydim_attention_grouped_query(const anydim_context *context, const anydim_attention_args *const *args,
                                             int64_t count, anydim_call_info *info) {
  return ad_query(context, (anydim_call){ANYDIM_OP_ATTENTION_GROUPED, (const void *)args, count}, info);
}

anydim_status anydim_attention_backward(anydim_context *context, const anydim_attention_backward_args *args) {
  return ad_run(context, (anydim_call){ANYDIM_OP_ATTENTION_BACKWARD, args, 1});
}

anydim_status anydim_attention_backward_query(const anydim_context *context, const anydim_attention_backward_args *args,
                                              anydim_call_info *info) {
  return ad_query(context, (anydim_call){ANYDIM_OP_ATTENTION_BACKWARD, args, 1}, info);
}
