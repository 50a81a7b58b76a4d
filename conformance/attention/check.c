// Calls the library on an attention case, and compares the outputs with the reference.
#include <float.h>
#include <string.h>

#include "conformance/attention/problem.h"
#include "reference/attention.h"

anydim_attention_args attention_to_device(conf_run *run, const anydim_attention_args *host) {
  anydim_attention_args args = *host;
  anydim_tensor *tensors[] = {&args.q,           &args.k,          &args.v,           &args.out,       &args.lse,
                              &args.mask,        &args.kv_lengths, &args.kv_starts,   &args.q_offsets, &args.kv_offsets,
                              &args.block_table, &args.sinks,      &args.alibi_slopes};
  for (size_t i = 0; i < sizeof tensors / sizeof(void *); i++) *tensors[i] = conf_to_device(run, *tensors[i]);
  return args;
}

static bool is_bf16(const anydim_tensor *tensor) { return !tensor->dtype || tensor->dtype == ANYDIM_BF16; }

static bool runs_on_matrix_unit(const conf_run *run, const anydim_attention_args *args) {
  return conf_has_matrix_unit(run, ANYDIM_BF16) && is_bf16(&args->q) && is_bf16(&args->k) && is_bf16(&args->out);
}

// Fetches the call's outputs to the host, unless the case expects a refusal.
static void finish_call(conf_run *run, const attention_case *c, anydim_status status) {
  if (c->refusal && !conf_on_gpu(run)) {
    if (status != ANYDIM_INVALID || !strstr(anydim_last_error(), c->refusal))
      conf_fail(run, "the call gave %s, and not the refusal \"%s\"", status ? anydim_last_error() : "no error",
                c->refusal);
    return;
  }
  conf_ok(run, status);
  if (c->refusal)
    conf_ok(run, anydim_synchronize(conf_context(run))); // Clamped sequences may overlap, so no output is right.
  else
    conf_fetch(run);
}

static void run_forward(conf_run *run, const attention_problem *problem) {
  const anydim_attention_args args = attention_to_device(run, &problem->forward);
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  conf_ok(run, anydim_attention_query(conf_context(run), &args, &info));
  const bool on_unit = strcmp(problem->is.kernel, PREFILL_KERNEL) == 0 && runs_on_matrix_unit(run, &args);
  conf_expect_kernel(run, &info, on_unit ? PREFILL_KERNEL MMA : problem->is.kernel);
  conf_lend_workspace(run, info.workspace_bytes);
  finish_call(run, &problem->is, anydim_attention(conf_context(run), &args));
}

static void run_backward(conf_run *run, const attention_problem *problem) {
  const anydim_attention_args forward = attention_to_device(run, &problem->forward);
  anydim_attention_backward_args args = problem->backward;
  args.forward = &forward;
  anydim_tensor *tensors[] = {&args.grad_out, &args.grad_q,    &args.grad_k,
                              &args.grad_v,   &args.grad_mask, &args.grad_sinks};
  for (size_t i = 0; i < sizeof tensors / sizeof(void *); i++) *tensors[i] = conf_to_device(run, *tensors[i]);
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  conf_ok(run, anydim_attention_backward_query(conf_context(run), &args, &info));
  const bool on_unit = runs_on_matrix_unit(run, &forward) && is_bf16(&args.grad_out) && is_bf16(&args.grad_q) &&
                       is_bf16(&args.grad_k) && is_bf16(&args.grad_v);
  if (strcmp(problem->is.kernel, DECODE_KERNEL) == 0)
    conf_expect_kernel(run, &info, "attention_backward_few");
  else if (strcmp(problem->is.kernel, PACKED_KERNEL) == 0)
    conf_expect_kernel(run, &info, "attention_backward_packed");
  else if (strcmp(problem->is.kernel, PREFILL_KERNEL) == 0)
    conf_expect_kernel(run, &info, on_unit ? "attention_backward" MMA : "attention_backward");
  conf_lend_workspace(run, info.workspace_bytes);
  finish_call(run, &problem->is, anydim_attention_backward(conf_context(run), &args));
}

// An error of e in a logit is a relative error of e in its weight. This allows two units in the last place.
static double logit_rounding(const attention_case *c) { return 2 * FLT_EPSILON * c->largest_logit; }

typedef struct forward_oracle {
  const anydim_attention_args *args;
  double *lse; ///< Of every row, kept while the output is checked.
} forward_oracle;

static double out_row(const void *data, int64_t row, double *want) {
  const forward_oracle *oracle = data;
  return ref_attention_row(oracle->args, row, want, &oracle->lse[row]);
}

// A relative error in the sum is an absolute one in its logarithm, so an lse near 0 is judged as if it were 1.
static double lse_row(const void *data, int64_t row, double *want) {
  const forward_oracle *oracle = data;
  const int64_t queries = oracle->args->q.shape[2];
  for (int64_t i = 0; i < queries; i++) want[i] = oracle->lse[row * queries + i];
  return (double)queries;
}

// A row with no key must be exactly 0. The error measure alone would accept small values.
static void expect_zero_without_keys(conf_run *run, const char *name, const anydim_tensor *got,
                                     const anydim_tensor *lse) {
  if (!lse->dtype || !got->dtype) return;
  for (int64_t row = 0; row < ref_row_count(got); row++) {
    if (ref_get(lse, row / lse->shape[2], row % lse->shape[2]) != -INFINITY) continue;
    for (int64_t d = 0; d < ref_row_width(got); d++)
      if (ref_get(got, row, d) != 0) conf_fail(run, "%s: a row with no key holds %g", name, ref_get(got, row, d));
  }
}

void attention_check_forward(conf_run *run, const attention_problem *problem) {
  anydim_attention_args checked = problem->forward;
  const anydim_attention_args *args = &checked;
  if (problem->is.checked_queries)
    checked.q.shape[2] = checked.out.shape[2] = checked.lse.shape[2] = problem->is.checked_queries;
  const forward_oracle oracle = {args, conf_allocate(run, (size_t)ref_row_count(&args->q) * sizeof(double))};
  const double bound = problem->is.exact ? 0 : ref_bound(args->out.dtype) + logit_rounding(&problem->is);
  conf_expect_rows(run, "out", &args->out, bound, out_row, &oracle);
  if (args->lse.dtype) conf_expect_rows(run, "lse", &args->lse, ref_bound(ANYDIM_F32), lse_row, &oracle);
  expect_zero_without_keys(run, "out", &args->out, &args->lse);
}

typedef struct gradient_oracle {
  const char *name;
  const anydim_tensor *got;
  double (*compute)(ref_attention_gradients *gradients, int64_t row, double *grad);
  ref_attention_gradients *gradients;
} gradient_oracle;

static double gradient_row(const void *data, int64_t row, double *want) {
  const gradient_oracle *oracle = data;
  return oracle->compute(oracle->gradients, row, want);
}

static void destroy_gradients(void *gradients) { ref_attention_gradients_destroy(gradients); }

static void expect_finite(conf_run *run, const char *name, const anydim_tensor *got) {
  for (int64_t row = 0; row < ref_row_count(got); row++)
    for (int64_t i = 0; i < ref_row_width(got); i++)
      if (!isfinite(ref_get(got, row, i))) conf_fail(run, "%s holds %g", name, ref_get(got, row, i));
}

static void check_backward(conf_run *run, const attention_problem *problem) {
  const anydim_attention_backward_args *args = &problem->backward;
  ref_attention_gradients *gradients = ref_attention_gradients_create(&problem->forward, &args->grad_out);
  if (!gradients) conf_fail(run, "the host has no room for the reference");
  conf_defer(run, destroy_gradients, gradients);

  const gradient_oracle oracles[] = {
      {"grad_q", &args->grad_q, ref_attention_grad_q_row, gradients},
      {"grad_k", &args->grad_k, ref_attention_grad_k_row, gradients},
      {"grad_v", &args->grad_v, ref_attention_grad_v_row, gradients},
      {"grad_mask", &args->grad_mask, ref_attention_grad_mask_row, gradients},
      {"grad_sinks", &args->grad_sinks, ref_attention_grad_sinks_row, gradients},
  };
  // The backward pass reads the output as it was rounded.
  const anydim_dtype coarser = ref_coarser(problem->is.grad_dtype, problem->is.out_dtype);
  const double bound = ref_loose_bound(coarser) + logit_rounding(&problem->is);
  for (size_t i = 0; i < sizeof oracles / sizeof *oracles; i++) {
    const gradient_oracle *oracle = &oracles[i];
    if (!oracle->got->dtype) continue;
    if (problem->is.gradients == GRADIENTS_FINITE) {
      expect_finite(run, oracle->name, oracle->got);
    } else {
      conf_expect_rows(run, oracle->name, oracle->got, bound, gradient_row, oracle);
    }
  }
  expect_zero_without_keys(run, "grad_q", &args->grad_q, &problem->forward.lse);
}

// Compares as much of `got` as the plain problem has.
static void expect_same_start(conf_run *run, const char *name, anydim_tensor got, const anydim_tensor *plain) {
  if (!got.dtype) return;
  for (int axis = 0; axis < got.rank; axis++) got.shape[axis] = plain->shape[axis];
  conf_expect_same(run, name, &got, plain);
}

static void compare_with_plain(conf_run *run, const attention_problem *problem) {
  const attention_problem *plain = attention_create_plain(run, problem);
  run_forward(run, plain);
  expect_same_start(run, "out beside a plain copy's", problem->forward.out, &plain->forward.out);
  expect_same_start(run, "lse beside a plain copy's", problem->forward.lse, &plain->forward.lse);
  if (problem->is.gradients == FORWARD_ONLY) return;
  run_backward(run, plain);
  expect_same_start(run, "grad_q beside a plain copy's", problem->backward.grad_q, &plain->backward.grad_q);
  expect_same_start(run, "grad_k beside a plain copy's", problem->backward.grad_k, &plain->backward.grad_k);
  expect_same_start(run, "grad_v beside a plain copy's", problem->backward.grad_v, &plain->backward.grad_v);
}

static void expect_same_queries(conf_run *run, const char *name, const anydim_attention_args *args, int64_t b,
                                const anydim_tensor *got, const anydim_tensor *alone) {
  if (got->dtype) expect_same_start(run, name, attention_queries_of(args, b, got), alone);
}

static void expect_same_keys(conf_run *run, const char *name, const anydim_attention_args *args, int64_t b,
                             const anydim_tensor *got, const anydim_tensor *alone) {
  if (!got->dtype) return;
  const ref_sequence own = ref_sequence_at(args, b);
  const anydim_tensor batch = ref_slice(got, 0, args->kv_offsets.dtype ? 0 : b, 1);
  expect_same_start(run, name, ref_slice(&batch, 2, own.first_key + own.start, own.length - own.start), alone);
}

static void compare_with_alone(conf_run *run, const attention_problem *problem, int64_t b) {
  const anydim_attention_args *f = &problem->forward;
  const anydim_attention_backward_args *g = &problem->backward;
  const ref_sequence own = ref_sequence_at(f, b);
  if (own.queries == 0 || own.length == own.start) return;
  const attention_problem *alone = attention_create_alone(run, problem, b);
  run_forward(run, alone);
  expect_same_queries(run, "out beside the sequence's alone", f, b, &f->out, &alone->forward.out);
  expect_same_queries(run, "lse beside the sequence's alone", f, b, &f->lse, &alone->forward.lse);
  if (problem->is.gradients == FORWARD_ONLY) return;
  run_backward(run, alone);
  expect_same_queries(run, "grad_q beside the sequence's alone", f, b, &g->grad_q, &alone->backward.grad_q);
  expect_same_keys(run, "grad_k beside the sequence's alone", f, b, &g->grad_k, &alone->backward.grad_k);
  expect_same_keys(run, "grad_v beside the sequence's alone", f, b, &g->grad_v, &alone->backward.grad_v);
}

void attention_run_case(conf_run *run, const attention_case *description) {
  if (description->too_large_to_emulate) conf_skip_if_emulated(run);
  const attention_problem *problem = attention_create(run, description);
  const attention_case *c = &problem->is;
  run_forward(run, problem);
  if (!c->refusal) attention_check_forward(run, problem);
  if (c->gradients != FORWARD_ONLY) run_backward(run, problem);
  if (c->refusal) return;
  if (c->gradients != FORWARD_ONLY) check_backward(run, problem);
  if (c->same_as_plain) compare_with_plain(run, problem);
  // Dropout depends on a sequence's batch index, which is 0 when it runs alone, so the bits would differ.
  if ((c->q_offsets || c->kv_offsets || c->kv_starts || c->page_size) && c->dropout == 0)
    for (int64_t b = 0; b < c->batch; b++) compare_with_alone(run, problem, b);
}

void attention_run_row(conf_run *run, const void *row) {
  attention_case description = *(const attention_case *)row;
  attention_run_case(run, &description);
  if (description.dtype || !(conf_on_gpu(run) || conf_has_own_microkernel(run, ANYDIM_BF16))) return;
  conf_release(run);
  description.dtype = conf_on_gpu(run) && ref_random_chance(conf_random(run), 0.5) ? ANYDIM_F16 : ANYDIM_BF16;
  conf_describe(run, "in %s", anydim_dtype_name(description.dtype));
  attention_run_case(run, &description);
}
