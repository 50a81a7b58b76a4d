// Layer norm and RMS norm. Each case runs both, forward and backward.
#include "reference/norm.h"

#include <inttypes.h>

#include "conformance/case.h"
#include "conformance/tables/short_names.h"

typedef enum { X, WEIGHT, BIAS, OUT, GRAD_OUT, GRAD_X, GRAD_WEIGHT, GRAD_BIAS, ROLES } role;

static const char *const names[ROLES] = {"x",        "weight", "bias",        "out",
                                         "grad_out", "grad_x", "grad_weight", "grad_bias"};

typedef enum { NORMAL, MEAN_OF_10000, OUTLIER_FIRST, CONSTANT, TINY, NAN_IN_ONE_ROW } values;

typedef struct {
  const char *name;
  int rank;
  int64_t shape[4];
  anydim_dtype dtypes[ROLES]; // f32 unless given.
  conf_layout layouts[ROLES];
  bool left_out[ROLES];
  values values;
  bool in_place; // out is x, and grad_x is grad_out.
  bool no_epsilon;
} norm_case;

// clang-format off
static const norm_case rows[] = {
  {"one_element", 1, .shape = {1}},
  {"short_rows", 2, .shape = {3000, 3}},
  {"odd_width", 3, .shape = {2, 90, 107}},
  {"round_width", 2, .shape = {70, 512}},
  {"a_very_wide_row", 2, .shape = {2, 20001}},
  {"no_rows_give_zero_gradients", 2, .shape = {0, 9}},
  {"no_width", 2, .shape = {9, 0}},
  {"no_weight_or_bias", 2, {9, 107}, .left_out = {[WEIGHT] = true, [BIAS] = true}},
  {"only_grad_x", 2, {9, 107}, .left_out = {[GRAD_WEIGHT] = true, [GRAD_BIAS] = true}},
  {"only_grad_weight", 2, {9, 107}, .left_out = {[GRAD_X] = true, [GRAD_BIAS] = true}},
  {"in_f16", 2, {40, 107}, .dtypes = {F16, F16, F16, F16, F16, F16, F16, F16}},
  {"bf16_with_f32_weights", 2, {40, 128}, .dtypes = {BF16, [OUT] = BF16, BF16, BF16}},
  {"from_f32_to_bf16", 2, {40, 768}, .dtypes = {[WEIGHT] = BF16, BF16, BF16}},
  {"from_f32_to_f16_with_a_ragged_end", 2, {9, 531}, .dtypes = {[OUT] = F16}, .values = MEAN_OF_10000},
  {"in_place", 2, {40, 107}, .in_place = true},
  {"in_place_in_bf16", 2, {40, 107}, .dtypes = {BF16, [OUT] = BF16, BF16, BF16}, .in_place = true},
  {"transposed", 2, {45, 107}, .layouts = {CONF_TRANSPOSED, [GRAD_X] = CONF_TRANSPOSED}},
  {"grad_out_of_stride_0", 2, {45, 107}, .layouts = {[GRAD_OUT] = CONF_BROADCAST_ALL}},
  {"mean_of_10000_and_spread_of_1", 2, {9, 4099}, .values = MEAN_OF_10000},
  {"mean_of_10000_in_short_rows", 2, {99, 7}, .values = MEAN_OF_10000},
  {"outlier_comes_first", 2, {3, 4096}, .values = OUTLIER_FIRST},
  {"constant_rows", 2, {3, 107}, .values = CONSTANT},
  {"epsilon_outweighs_tiny_rows", 2, {3, 107}, .values = TINY},
  {"no_epsilon", 2, {3, 107}, .values = TINY, .no_epsilon = true},
  {"nan_stays_in_its_row", 2, {5, 107}, .values = NAN_IN_ONE_ROW},
};
// clang-format on

static void set_values(const anydim_tensor *x, values kind) {
  switch (kind) {
  case NORMAL: break;
  case MEAN_OF_10000: ref_fill_normal(x, 1, 10000, 1); break;
  case OUTLIER_FIRST: ref_set(x, 0, 0, 30000); break;
  case CONSTANT: ref_fill(x, 1234.567); break;
  case TINY: ref_fill_normal(x, 1, 0, 1e-4); break;
  case NAN_IN_ONE_ROW: ref_set(x, 2, ref_row_width(x) - 1, NAN); break;
  }
}

static void create_tensors(conf_run *run, const norm_case *row, bool centered, anydim_tensor *t) {
  for (role r = X; r < ROLES; r++) {
    const bool is_vector = r == WEIGHT || r == BIAS || r >= GRAD_WEIGHT;
    t[r] = (anydim_tensor){0};
    if (row->left_out[r] || (!centered && (r == BIAS || r == GRAD_BIAS))) continue;
    t[r] = (r == OUT || r >= GRAD_X ? conf_output : conf_input)(
        run, names[r], row->dtypes[r] ? row->dtypes[r] : ANYDIM_F32, row->layouts[r], is_vector ? 1 : row->rank,
        is_vector ? &row->shape[row->rank - 1] : row->shape);
  }
  set_values(&t[X], row->values);
  if (!row->in_place) return;
  ref_copy(&t[OUT], &t[X]);
  ref_copy(&t[GRAD_X], &t[GRAD_OUT]);
}

static void call_layer_norm(conf_run *run, const anydim_tensor *t, bool in_place, double epsilon) {
  anydim_context *context = conf_context(run);
  anydim_layer_norm_args args = {sizeof args, t[in_place ? OUT : X], t[WEIGHT], t[BIAS], t[OUT], epsilon};
  const anydim_layer_norm_backward_args backward = {sizeof backward, &args,          t[in_place ? GRAD_X : GRAD_OUT],
                                                    t[GRAD_X],       t[GRAD_WEIGHT], t[GRAD_BIAS]};
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  conf_ok(run, anydim_layer_norm_query(context, &args, &info));
  conf_lend_workspace(run, info.workspace_bytes);
  conf_ok(run, anydim_layer_norm(context, &args));
  args.x = t[X];
  conf_ok(run, anydim_layer_norm_backward_query(context, &backward, &info));
  conf_lend_workspace(run, info.workspace_bytes);
  conf_ok(run, anydim_layer_norm_backward(context, &backward));
}

static void call_rms_norm(conf_run *run, const anydim_tensor *t, bool in_place, double epsilon) {
  anydim_context *context = conf_context(run);
  anydim_rms_norm_args args = {sizeof args, t[in_place ? OUT : X], t[WEIGHT], t[OUT], epsilon};
  const anydim_rms_norm_backward_args backward = {sizeof backward, &args, t[in_place ? GRAD_X : GRAD_OUT], t[GRAD_X],
                                                  t[GRAD_WEIGHT]};
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  conf_ok(run, anydim_rms_norm_query(context, &args, &info));
  conf_lend_workspace(run, info.workspace_bytes);
  conf_ok(run, anydim_rms_norm(context, &args));
  args.x = t[X];
  conf_ok(run, anydim_rms_norm_backward_query(context, &backward, &info));
  conf_lend_workspace(run, info.workspace_bytes);
  conf_ok(run, anydim_rms_norm_backward(context, &backward));
}

typedef struct {
  ref_norm norm;
  role output;
} answer;

static double oracle(const void *data, int64_t row, double *want) {
  const answer *a = data;
  switch (a->output) {
  case OUT: return ref_norm_row(&a->norm, row, want);
  case GRAD_X: return ref_norm_grad_x_row(&a->norm, row, want);
  case GRAD_WEIGHT: return ref_norm_grad_weight(&a->norm, want);
  default: return ref_norm_grad_bias(&a->norm, want);
  }
}

static void run_kind(conf_run *run, const norm_case *row, bool centered) {
  anydim_tensor host[ROLES], device[ROLES];
  create_tensors(run, row, centered, host);
  for (role r = X; r < ROLES; r++) device[r] = conf_to_device(run, host[r]);
  const double epsilon = row->no_epsilon ? 0 : 1e-5;
  (centered ? call_layer_norm : call_rms_norm)(run, device, row->in_place, epsilon);
  conf_fetch(run);
  answer right = {{host[X], host[WEIGHT], host[BIAS], epsilon, centered, host[GRAD_OUT]}, OUT};
  for (; right.output < ROLES; right.output++) {
    const anydim_tensor *got = &host[right.output];
    if (right.output == GRAD_OUT || !got->dtype) continue;
    const double bound = right.output == OUT ? ref_bound(got->dtype) : ref_loose_bound(got->dtype);
    conf_expect_rows(run, names[right.output], got, bound, oracle, &right);
  }
}

static void run_row(conf_run *run, const void *data) {
  const norm_case *row = data;
  for (int centered = 0; centered < 2; centered++) {
    conf_describe(run, "%s of width %" PRId64, centered ? "layer norm" : "RMS norm", row->shape[row->rank - 1]);
    run_kind(run, row, centered);
  }
}

static void run_random(conf_run *run) {
  ref_random *random = conf_random(run);
  norm_case row = {.rank = (int)ref_random_between(random, 1, 4)};
  int64_t elements_left = 8000;
  for (int axis = row.rank - 1; axis >= 0; axis--) {
    const int64_t most = axis == row.rank - 1 ? 300 : 12;
    elements_left /= row.shape[axis] = ref_random_between(random, 1, elements_left < most ? elements_left : most);
  }
  for (role r = X; r < ROLES; r++) {
    row.dtypes[r] = ref_random_dtype(random);
    row.layouts[r] = r == OUT || r >= GRAD_X ? conf_random_output_layout(random) : conf_random_input_layout(random);
    row.left_out[r] = r != X && r != OUT && r != GRAD_OUT && ref_random_chance(random, 0.2);
  }
  run_row(run, &row);
}

const conf_table conf_norm = {
    .name = "norm", CONF_ROWS(rows), .run_row = run_row, .random_count = 40, .run_random = run_random};
