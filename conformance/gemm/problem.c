// Makes the tensors of a GEMM case, calls the library, and compares d with the reference.
#include "conformance/gemm/problem.h"

#include <float.h>
#include <math.h>

#include "reference/gemm.h"

static double plain_epilogue(double bias, double product, double residual) {
  return fmax(bias + product, 0) - residual;
}

static double gated_epilogue(double bias, double product, double residual) {
  return 0.25 * (bias / (1 + exp(-bias))) * product + 0.5 * residual;
}

static double activated_epilogue(double bias, double product, double residual) {
  return 0.5 * (bias + product) * (1 + erf((bias + product) / sqrt(2))) + residual;
}

static double term_first_epilogue(double bias, double product, double residual) {
  return 0.5 * bias + (0.75 * product - residual);
}

static double term_last_epilogue(double bias, double product, double residual) {
  return bias + product + 0.5 * residual;
}

static double clamped_epilogue(double bias, double product, double residual) { return fmax(bias, product) - residual; }

// Each has a small derivative everywhere, so the product's error bound also serves for the result. Each names its
// operands in the order bias, product, residual.
static const struct {
  const char *text;
  double (*meaning)(double bias, double product, double residual);
} epilogues[EPILOGUE_USE_COUNT] = {
    [EPILOGUE] = {"relu(bias + product) - residual", plain_epilogue},
    [EPILOGUE_IN_PLACE] = {"relu(bias + product) - residual", plain_epilogue},
    [GATED] = {"0.25 * silu(bias) * product + 0.5 * residual", gated_epilogue},
    [ACTIVATED] = {"gelu(bias + product) + residual", activated_epilogue},
    [SCALED_TERM_FIRST] = {"0.5 * bias + (0.75 * product - residual)", term_first_epilogue},
    [SCALED_TERM_LAST] = {"bias + product + 0.5 * residual", term_last_epilogue},
    [CLAMPED] = {"max(bias, product) - residual", clamped_epilogue},
};

static void destroy_packed(void *packed) { anydim_packed_weights_destroy(packed); }
static void destroy_expr(void *expr) { anydim_expr_destroy(expr); }

// A shape of [outer, batch, height, width], without the leading axes that are 0.
static anydim_tensor shaped(int64_t outer, int64_t batch, int64_t height, int64_t width) {
  anydim_tensor like = {0};
  if (outer) like.shape[like.rank++] = outer;
  if (batch) like.shape[like.rank++] = batch;
  like.shape[like.rank++] = height;
  like.shape[like.rank++] = width;
  return like;
}

// Their products and sums are exact in any order.
static void round_to_whole_numbers(const anydim_tensor *tensor) {
  for (int64_t row = 0; row < ref_row_count(tensor); row++)
    for (int64_t i = 0; i < ref_row_width(tensor); i++) ref_set(tensor, row, i, rint(3 * ref_get(tensor, row, i)));
}

static void add_factors(conf_run *run, const gemm_case *row, gemm_problem *p) {
  const anydim_dtype dtype = row->dtype ? row->dtype : ANYDIM_F32;
  anydim_tensor a = shaped(row->outer, row->batch, row->m, row->k), b = shaped(row->outer, row->batch, row->k, row->n);
  if (row->sharing == SHARED_A) a = shaped(0, 0, row->m, row->k);
  if (row->sharing == CROSSED) a = shaped(row->outer, row->batch > 0, row->m, row->k);
  if (row->sharing == CROSSED) b = shaped(0, row->batch, row->k, row->n);
  if (row->sharing == SHARED_B || row->packed) b = shaped(0, 0, row->k, row->n);
  p->host.a = conf_input(run, "a", dtype, row->a, a.rank, a.shape);
  p->host.b = conf_input(run, "b", row->weights_dtype ? row->weights_dtype : dtype, row->b, b.rank, b.shape);
  if (row->whole_numbers) {
    round_to_whole_numbers(&p->host.a);
    round_to_whole_numbers(&p->host.b);
  }
  if (row->poisoned) {
    ref_set(&p->host.a, row->m - 1, row->k - 1, NAN);
    ref_set(&p->host.b, row->k - 1, row->n - 1, INFINITY);
  }
  if (row->extreme) {
    ref_set(&p->host.a, 0, 0, dtype == ANYDIM_F32 ? FLT_MAX : dtype == ANYDIM_F16 ? 65504 : 0x1.fep127);
    ref_set(&p->host.a, 1, 1, -INFINITY);
    for (int64_t j = 0; j < row->n; j++) ref_set(&p->host.b, 0, j, ref_get(&p->host.b, 0, j) / 8);
  }
  p->device.a = conf_to_device(run, p->host.a);
  p->device.b = conf_to_device(run, p->host.b);
  if (!row->packed) return;
  anydim_packed_weights *packed;
  conf_ok(run, anydim_packed_weights_create(conf_context(run), &p->device.b, &packed));
  conf_defer(run, destroy_packed, packed);
  p->device.packed_b = packed;
  p->device.b = (anydim_tensor){0};
}

// `old_d` is what d holds before the call.
static void add_c(conf_run *run, const gemm_case *row, gemm_problem *p, const anydim_tensor *old_d) {
  anydim_tensor like = p->host.d;
  if (row->c_use == ROW_C) like = (anydim_tensor){.rank = 1, .shape = {row->n}};
  if (row->c_use == COLUMN_C) like = shaped(0, 0, row->m, 1);
  const anydim_dtype dtype = row->c_dtype ? row->c_dtype : p->host.d.dtype;
  p->host.c = row->c_use == C_IS_D ? *old_d : conf_input(run, "c", dtype, row->c, like.rank, like.shape);
  if (row->c_use == NAN_C) ref_fill(&p->host.c, NAN);
  p->device.c = row->c_use == C_IS_D ? p->device.d : conf_to_device(run, p->host.c);
  p->device.beta = p->host.beta = row->c_use == NAN_C ? 0 : -3;
}

static void add_epilogue(conf_run *run, const gemm_case *row, gemm_problem *p, const anydim_tensor *old_d) {
  anydim_expr *expr;
  conf_ok(run, anydim_expr_create(epilogues[row->epilogue].text, NULL, &expr));
  conf_defer(run, destroy_expr, expr);
  const anydim_tensor like =
      row->bias_by_rows ? shaped(0, 0, row->m, 1) : (anydim_tensor){.rank = 1, .shape = {row->n}};
  p->operands[BIAS] =
      conf_input(run, "bias", row->operand_dtype ? row->operand_dtype : ANYDIM_F32, CONF_DENSE, like.rank, like.shape);
  p->operands[RESIDUAL] = *old_d;
  p->device_operands[BIAS] = conf_to_device(run, p->operands[BIAS]);
  p->device_operands[RESIDUAL] = row->epilogue == EPILOGUE_IN_PLACE ? p->device.d : conf_to_device(run, *old_d);
  p->device.epilogue = expr;
  p->device.epilogue_operands = p->device_operands;
  p->device.epilogue_operand_count = OPERAND_COUNT;
}

gemm_problem *gemm_create(conf_run *run, const gemm_case *row) {
  gemm_problem *p = conf_allocate(run, sizeof *p);
  p->is = *row;
  p->host = (anydim_gemm_args)ANYDIM_GEMM_ARGS_INIT;
  if (row->alpha != 0) p->host.alpha = row->alpha;
  p->device = p->host;
  add_factors(run, row, p);

  const anydim_tensor like = shaped(row->outer, row->batch, row->m, row->n);
  const anydim_dtype dtype = row->d_dtype ? row->d_dtype : p->host.a.dtype;
  const anydim_tensor old_d = conf_input(run, "old d", dtype, row->residual, like.rank, like.shape);
  p->host.d = conf_output(run, "d", dtype, row->d, like.rank, like.shape);
  if (row->c_use == C_IS_D || row->epilogue == EPILOGUE_IN_PLACE) ref_copy(&p->host.d, &old_d);
  p->device.d = conf_to_device(run, p->host.d);
  if (row->c_use != NO_C) add_c(run, row, p, &old_d);
  if (row->epilogue != NO_EPILOGUE) add_epilogue(run, row, p, &old_d);
  return p;
}

static double d_row(const void *data, int64_t row, double *want) {
  const gemm_problem *p = data;
  const double squared_terms = ref_gemm_row(&p->host, row, want);
  for (int64_t j = 0; p->device.epilogue && j < ref_row_width(&p->host.d); j++) {
    const double bias =
        p->is.bias_by_rows ? ref_get(&p->operands[BIAS], row % p->is.m, 0) : ref_get(&p->operands[BIAS], 0, j);
    want[j] = epilogues[p->is.epilogue].meaning(bias, want[j], ref_get(&p->operands[RESIDUAL], row, j));
  }
  return isfinite(squared_terms) ? squared_terms : 0;
}

void gemm_check(conf_run *run, const gemm_problem *p) {
  conf_expect_rows(run, "d", &p->host.d, p->is.whole_numbers ? 0 : ref_bound(p->host.d.dtype), d_row, p);
}

void gemm_multiply(conf_run *run, const anydim_gemm_args *args, const char *kernel) {
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  conf_ok(run, anydim_gemm_query(conf_context(run), args, &info));
  conf_expect_kernel(run, &info, kernel);
  conf_lend_workspace(run, info.workspace_bytes);
  conf_ok(run, anydim_gemm(conf_context(run), args));
}

static const char *kernel_for(const conf_run *run, const gemm_problem *p) {
  const gemm_case *row = &p->is;
  if (p->host.a.dtype != p->host.b.dtype || !conf_has_matrix_unit(run, p->host.a.dtype))
    return row->kernel ? row->kernel : TILED;
  return row->unit_kernel ? row->unit_kernel : row->kernel ? row->kernel : TILED MMA;
}

static void run_once(conf_run *run, const gemm_case *row) {
  const gemm_problem *p = gemm_create(run, row);
  gemm_multiply(run, &p->device, kernel_for(run, p));
  conf_fetch(run);
  gemm_check(run, p);
  conf_release(run);
}

// The products of 16-bit numbers are exact, so d stays f32 and keeps its bound.
void gemm_run_case(conf_run *run, const gemm_case *row) {
  run_once(run, row);
  static const anydim_dtype halves[] = {ANYDIM_BF16, ANYDIM_F16};
  for (int i = 0; i < 2 && !row->dtype && !row->weights_dtype; i++) {
    gemm_case narrow = *row;
    narrow.dtype = halves[i];
    narrow.d_dtype = ANYDIM_F32;
    if (conf_has_own_microkernel(run, narrow.dtype)) run_once(run, &narrow);
  }
}
