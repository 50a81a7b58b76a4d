// What the norms promise beyond the conformance table, and the reference's gradients against finite differences.
#include "reference/norm.h"

#include <math.h>

#include "reference/element.h"
#include "reference/random.h"
#include "support/testing.h"

enum { ROWS = 3, WIDTH = 7 };

static anydim_tensor matrix(void *data, int64_t rows, int64_t columns) {
  return anydim_tensor_dense(data, ANYDIM_F32, 2, (int64_t[]){rows, columns});
}

static anydim_tensor vector(void *data, int64_t width) { return anydim_tensor_dense(data, ANYDIM_F32, 1, &width); }

static double loss(const ref_norm *norm) {
  double out[WIDTH], sum = 0;
  for (int64_t row = 0; row < ROWS; row++) {
    ref_norm_row(norm, row, out);
    for (int64_t i = 0; i < WIDTH; i++) sum += out[i] * ref_get(&norm->grad_out, row, i);
  }
  return sum;
}

static void expect_slopes(const ref_norm *norm, float *values, const double *gradient) {
  for (int i = 0; i < WIDTH; i++) {
    const float middle = values[i], high = middle + 1e-4f, low = middle - 1e-4f;
    values[i] = high;
    const double above = loss(norm);
    values[i] = low;
    const double slope = (above - loss(norm)) / ((double)high - low);
    values[i] = middle;
    if (!(fabs(slope - gradient[i]) < 1e-6))
      fail_msg("element %d: the slope is %g, and the gradient %g", i, slope, gradient[i]);
  }
}

static void reference_gradients_agree_with_finite_differences(void **state) {
  (void)state;
  float x[ROWS][WIDTH] = {{0}}, grad_out[ROWS][WIDTH] = {{0}}, weight[WIDTH] = {0}, bias[WIDTH] = {0};
  ref_norm norm = {matrix(x, ROWS, WIDTH),       vector(weight, WIDTH), vector(bias, WIDTH), 0.1, false,
                   matrix(grad_out, ROWS, WIDTH)};
  const anydim_tensor *inputs[] = {&norm.x, &norm.weight, &norm.bias, &norm.grad_out};
  for (uint64_t i = 0; i < 4; i++) ref_fill_normal(inputs[i], i, 0.5, 1);
  for (int centered = 0; centered < 2; centered++) {
    double gradient[WIDTH];
    norm.centered = centered;
    for (int row = 0; row < ROWS; row++) {
      ref_norm_grad_x_row(&norm, row, gradient);
      expect_slopes(&norm, x[row], gradient);
    }
    ref_norm_grad_weight(&norm, gradient);
    expect_slopes(&norm, weight, gradient);
    ref_norm_grad_bias(&norm, gradient);
    expect_slopes(&norm, bias, gradient);
  }
}

static void default_epsilons_are_as_stated(void **state) {
  float x[] = {0.001f, 0.003f}, out[2] = {0};
  anydim_layer_norm_args layer = ANYDIM_LAYER_NORM_ARGS_INIT;
  anydim_rms_norm_args rms = ANYDIM_RMS_NORM_ARGS_INIT;
  layer.x = rms.x = vector(x, 2);
  layer.out = rms.out = vector(out, 2);
  assert_ok(anydim_layer_norm(*state, &layer));
  assert_float_equal(out[0], -0.001 / sqrt(1e-6 + 1e-5), 1e-6);
  assert_ok(anydim_rms_norm(*state, &rms));
  assert_float_equal(out[0], 0.001 / sqrt(5e-6 + 1e-6), 1e-6);
}

static void bad_arguments_are_named_and_outputs_are_left_alone(void **state) {
  float x[6] = {0}, out[6] = {7, 7, 7, 7, 7, 7};
  const anydim_tensor from = matrix(x, 2, 3), to = matrix(out, 2, 3), none = {0};
  const struct {
    anydim_tensor x, weight, out;
    double epsilon;
    const char *message;
  } faults[] = {
      {from, none, to, -1, "epsilon is -1, and must be finite and not negative"},
      {from, none, to, NAN, "must be finite"},
      {from, none, to, 1e300, "must be finite"},
      {anydim_tensor_dense(x, ANYDIM_F32, 0, NULL), none, to, 0, "x has rank 0"},
      {from, vector(x, 2), to, 0, "weight has shape [2], and must have [width], which is [3]"},
      {from, matrix(x, 1, 3), to, 0, "weight has rank 2"},
      {from, none, matrix(out, 3, 2), 0, "has shape [3, 2], and must have the shape of x"},
      {from, vector(out, 3), to, 0, "overlaps weight"},
      {none, none, to, 0, "x is required"},
  };
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
    const anydim_layer_norm_args layer = {sizeof layer, faults[i].x,   faults[i].weight,
                                          none,         faults[i].out, faults[i].epsilon};
    const anydim_rms_norm_args rms = {sizeof rms, faults[i].x, faults[i].weight, faults[i].out, faults[i].epsilon};
    const anydim_layer_norm_backward_args layer_backward = {sizeof layer_backward, &layer, from,
                                                            .grad_x = faults[i].out};
    const anydim_rms_norm_backward_args rms_backward = {sizeof rms_backward, &rms, from, .grad_x = faults[i].out};
    assert_refused(anydim_layer_norm(*state, &layer), ANYDIM_INVALID, faults[i].message);
    assert_refused(anydim_rms_norm(*state, &rms), ANYDIM_INVALID, faults[i].message);
    assert_refused(anydim_layer_norm_backward(*state, &layer_backward), ANYDIM_INVALID, faults[i].message);
    assert_refused(anydim_rms_norm_backward(*state, &rms_backward), ANYDIM_INVALID, faults[i].message);
  }
  anydim_layer_norm_backward_args backward = ANYDIM_LAYER_NORM_BACKWARD_ARGS_INIT;
  assert_refused(anydim_layer_norm_backward(*state, &backward), ANYDIM_INVALID, "layer_norm_backward: forward is NULL");
  backward.forward = &(anydim_layer_norm_args){sizeof(anydim_layer_norm_args), .x = from};
  assert_refused(anydim_layer_norm_backward(*state, &backward), ANYDIM_INVALID, "grad_out is required");
  backward.grad_out = from;
  backward.grad_weight = backward.grad_bias = vector(out, 3);
  assert_refused(anydim_layer_norm_backward(*state, &backward), ANYDIM_INVALID, "overlaps grad_");
  assert_memory_equal(out, ((float[]){7, 7, 7, 7, 7, 7}), sizeof out);
}

static void a_tensor_with_no_data_and_no_dtype_is_left_out_whatever_else_it_holds(void **state) {
  float x[] = {3, -3}, grad_weight[2] = {0};
  const anydim_tensor left_out = {.rank = INT32_MAX};
  const anydim_rms_norm_args forward = {sizeof forward, vector(x, 2), left_out, left_out, 0};
  const anydim_rms_norm_backward_args args = {sizeof args, &forward, vector(x, 2), left_out, vector(grad_weight, 2)};
  assert_ok(anydim_rms_norm_backward(*state, &args));
  assert_float_equal(grad_weight[0], 3, 1e-6);
  assert_float_equal(grad_weight[1], 3, 1e-6);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(reference_gradients_agree_with_finite_differences),
      cpu_test(default_epsilons_are_as_stated),
      cpu_test(bad_arguments_are_named_and_outputs_are_left_alone),
      cpu_test(a_tensor_with_no_data_and_no_dtype_is_left_out_whatever_else_it_holds),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
