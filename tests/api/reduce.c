// What softmax and sum promise beyond the conformance tables: defaults, refusals and plans.
#include "support/testing.h"

static anydim_tensor matrix(void *data, int64_t rows, int64_t columns) {
  return anydim_tensor_dense(data, ANYDIM_F32, 2, (int64_t[]){rows, columns});
}

static void the_default_axis_is_the_last(void **state) {
  float x[] = {1, 1, 3, 3}, out[4];
  anydim_softmax_args softmax = ANYDIM_SOFTMAX_ARGS_INIT;
  softmax.x = matrix(x, 2, 2);
  softmax.out = matrix(out, 2, 2);
  assert_ok(anydim_softmax(*state, &softmax));
  assert_memory_equal(out, ((float[]){0.5f, 0.5f, 0.5f, 0.5f}), sizeof out);
  anydim_sum_args sum = ANYDIM_SUM_ARGS_INIT;
  sum.x = softmax.x;
  sum.out = matrix(out, 2, 1);
  assert_ok(anydim_sum(*state, &sum));
  assert_memory_equal(out, ((float[]){2, 6, 0.5f, 0.5f}), sizeof out);
}

static void bad_arguments_are_named_and_out_is_left_alone(void **state) {
  float x[6] = {0}, out[6] = {7, 7, 7, 7, 7, 7};
  const anydim_tensor from = matrix(x, 2, 3), to = matrix(out, 2, 3),
                      scalar = anydim_tensor_dense(x, ANYDIM_F32, 0, NULL);
  const struct {
    anydim_tensor x, out;
    int64_t axis;
    const char *softmax, *sum;
  } faults[] = {
      {from, to, 2, "softmax: axis is 2, and x, of shape [2, 3], has no such axis", "sum: axis is 2"},
      {from, to, INT64_MIN, "has no such axis", "has no such axis"},
      {scalar, to, -1, "x, of shape [], has no such axis", "has no such axis"},
      {from, matrix(out, 3, 2), 0, "must have the shape of x, which is [2, 3]",
       "with 1 along the axis, which is [1, 3]"},
      {from, anydim_tensor_dense(out, ANYDIM_F32, 1, from.shape), 0, "out has shape [2]",
       "without the axis, which is [3]"},
      {anydim_tensor_dense(x, ANYDIM_BOOL, 2, from.shape), to, 0, "x has dtype bool", "x has dtype bool"},
      {from, {0}, 0, "out is required", "out is required"},
      {matrix(out, 1, 3), matrix(out + 1, 1, 3), 0, "the very same view or apart", "out overlaps x"},
  };
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
    const anydim_softmax_args softmax = {sizeof softmax, faults[i].x, faults[i].out, faults[i].axis};
    const anydim_sum_args sum = {sizeof sum, faults[i].x, faults[i].out, faults[i].axis};
    assert_refused(anydim_softmax(*state, &softmax), ANYDIM_INVALID, faults[i].softmax);
    assert_refused(anydim_sum(*state, &sum), ANYDIM_INVALID, faults[i].sum);
  }
  assert_memory_equal(out, ((float[]){7, 7, 7, 7, 7, 7}), sizeof out);
}

static void a_long_axis_needs_little_workspace(void **state) {
  const int64_t length = INT64_C(1) << 33;
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  assert_ok(anydim_context_set_threads(*state, 2));
  const anydim_softmax_args softmax = {sizeof softmax, matrix(NULL, 1, length), matrix(NULL, 1, length), 1};
  assert_ok(anydim_softmax_query(*state, &softmax, &info));
  assert_int_equal(info.launches, 2);
  assert_in_range(info.workspace_bytes, 1, 2 << 20);
  const anydim_sum_args sum = {sizeof sum, softmax.x, matrix(NULL, 1, 1), 1};
  assert_ok(anydim_sum_query(*state, &sum, &info));
  assert_int_equal(info.launches, 3);
  assert_in_range(info.workspace_bytes, 1, length / 1000);
}

// Asks about a softmax from buffer[0::x_step] to buffer[first::out_step], which reads no element.
static anydim_status query_slices(anydim_context *context, int64_t length, int64_t x_step, int64_t first,
                                  int64_t out_step) {
  static float buffer[64];
  const anydim_softmax_args args = {sizeof args, anydim_tensor_strided(buffer, ANYDIM_F32, 1, &length, &x_step),
                                    anydim_tensor_strided(buffer + first, ANYDIM_F32, 1, &length, &out_step), 0};
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  return anydim_softmax_query(context, &args, &info);
}

static void slices_overlap_only_if_they_share_an_element(void **state) {
  enum { LENGTH = 5 };
  for (int64_t x_step = 1; x_step <= 6; x_step++)
    for (int64_t out_step = 1; out_step <= 6; out_step++)
      for (int64_t first = 1; first <= 30; first++) {
        bool shared = false;
        for (int64_t i = 0, at = first; i < LENGTH; i++, at += out_step)
          shared |= at % x_step == 0 && at / x_step < LENGTH;
        assert_int_equal(query_slices(*state, LENGTH, x_step, first, out_step), shared ? ANYDIM_INVALID : ANYDIM_OK);
      }
  assert_ok(query_slices(*state, 1 << 26, 2, 1, 4));
  assert_refused(query_slices(*state, 1 << 26, 2, 2, 4), ANYDIM_INVALID, "out overlaps x");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cpu_test(the_default_axis_is_the_last),
      cpu_test(bad_arguments_are_named_and_out_is_left_alone),
      cpu_test(a_long_axis_needs_little_workspace),
      cpu_test(slices_overlap_only_if_they_share_an_element),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
