// The emulator and the kernels could agree on a wrong layout. This holds the emulator to CuTe's.
#include "cuda/cute/layouts.h"
#include "cuda/kernels/fragments.h"
#include "reference/element.h"
#include "reference/random.h"
#include "support.h"

static cute_layouts cute;

static void run_warp(anydim_context *context, fragment_instruction instruction, fragment_lane lanes[32]) {
  fragment_args args = {to_device(context, lanes, 32 * sizeof *lanes), instruction};
  assert_cuda(run_kernel((test_launch){"fragments", "fragments_run", 1, 32, 32 * 16}, &args, sizeof args));
  assert_ok(anydim_copy(context, lanes, args.lanes, 32 * sizeof *lanes));
}

static void check_product(anydim_context *context, fragment_instruction instruction, anydim_dtype dtype,
                          const cute_mma *layout) {
  // Small integers, so that every sum is exact.
  ref_random random = {.seed = 1};
  double a[16 * 16], b[8 * 16], c[16 * 8];
  for (size_t i = 0; i < COUNT_OF(a); i++) a[i] = (double)ref_random_between(&random, -100, 100);
  for (size_t i = 0; i < COUNT_OF(b); i++) b[i] = (double)ref_random_between(&random, -100, 100);
  for (size_t i = 0; i < COUNT_OF(c); i++) c[i] = (double)ref_random_between(&random, -100, 100);

  fragment_lane lanes[32] = {0};
  for (int lane = 0; lane < 32; lane++) {
    for (int i = 0; i < 8; i++) ref_store(lanes[lane].a, dtype, i, a[layout->a[lane][i]]);
    for (int i = 0; i < 4; i++) ref_store(lanes[lane].b, dtype, i, b[layout->b[lane][i]]);
    for (int i = 0; i < 4; i++) lanes[lane].c[i] = (float)c[layout->c[lane][i]];
  }
  run_warp(context, instruction, lanes);

  for (int m = 0; m < 16; m++)
    for (int n = 0; n < 8; n++)
      for (int k = 0; k < 16; k++) c[m + 16 * n] += a[m + 16 * k] * b[n + 8 * k];
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 4; i++) assert_true(lanes[lane].c[i] == c[layout->c[lane][i]]);
}

// Each element holds its own number.
static void check_load(anydim_context *context, fragment_instruction instruction, const cute_copy *layout) {
  fragment_lane lanes[32] = {0};
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 8; i++) lanes[lane].a[i] = (uint16_t)layout->source[lane][i];
  run_warp(context, instruction, lanes);
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 8; i++) assert_int_equal(lanes[lane].a[i], layout->destination[lane][i]);
}

static void products_have_cutes_layouts(void **state) {
  check_product(*state, MMA_F16, ANYDIM_F16, &cute.f16);
  check_product(*state, MMA_BF16, ANYDIM_BF16, &cute.bf16);
}

static void matrix_loads_have_cutes_layouts(void **state) {
  check_load(*state, LOAD_MATRICES, &cute.load);
  check_load(*state, LOAD_MATRICES_TRANSPOSED, &cute.load_transposed);
}

int main(void) {
  cute_read_layouts(&cute);
  const struct CMUnitTest tests[] = {gpu_test(products_have_cutes_layouts), gpu_test(matrix_loads_have_cutes_layouts)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
