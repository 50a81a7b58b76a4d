// The emulator finds the bugs that are planted in a kernel on wgmma.
#include "cuda/kernels/warpgroups.h"

#include <math.h>

#include "reference/element.h"
#include "support.h"

enum { K = 4 * PRODUCT_STEP, SUMS = PRODUCT_ROWS * PRODUCT_COLUMNS };

static const test_launch product = {"warpgroups", "warpgroups_product", 1, 384,
                                    PRODUCT_STAGES *(PRODUCT_STAGE_BYTES + 16)};

// Small integers, so that every sum is exact.
static int element(int index) { return (index * 7 + index / 13 * index % 31) % 11 - 5; }

static product_args make_args(anydim_context *context, wgmma_bug bug, int k) {
  static uint16_t halves[PRODUCT_ROWS * K];
  for (int i = 0; i < PRODUCT_ROWS * K; i++) ref_store(halves, ANYDIM_F16, i, element(i));
  void *both = to_device(context, halves, sizeof halves);
  anydim_emulator.settings.architecture = "sm_90";
  return (product_args){both, both, to_device(context, NULL, SUMS * sizeof(float)), k, bug};
}

typedef struct {
  int wrong, nans;
} errors;

static errors count_errors(anydim_context *context, wgmma_bug bug, int k) {
  static float d[SUMS];
  product_args args = make_args(context, bug, k);
  assert_cuda(run_kernel(product, &args, sizeof args));
  assert_ok(anydim_copy(context, d, args.d, sizeof d));
  errors found = {0};
  for (int at = 0; at < SUMS; at++) {
    int sum = 0;
    for (int i = 0; i < k; i++)
      sum += element(at / PRODUCT_COLUMNS * k + i) * element(i * PRODUCT_COLUMNS + at % PRODUCT_COLUMNS);
    found.wrong += d[at] != (float)sum;
    found.nans += isnan(d[at]) != 0;
  }
  return found;
}

static void the_kernel_is_right_without_a_bug(void **state) {
  assert_int_equal(count_errors(*state, NO_WGMMA_BUG, K).wrong, 0);
  anydim_emulator.settings.backwards = true;
  assert_int_equal(count_errors(*state, NO_WGMMA_BUG, K).wrong, 0);
}

static void sums_are_nan_until_they_are_committed_and_waited_for(void **state) {
  assert_int_equal(count_errors(*state, MISSING_WGMMA_WAIT, PRODUCT_STEP).nans, SUMS);
  assert_int_equal(count_errors(*state, MISSING_WGMMA_COMMIT, PRODUCT_STEP).nans, SUMS);
}

static void another_swizzle_than_the_hardwares_gives_wrong_sums(void **state) {
  assert_true(count_errors(*state, SOFTWARE_SWIZZLE, K).wrong > SUMS / 2);
}

static void only_an_sm_90_card_has_wgmma(void **state) {
  product_args args = make_args(*state, NO_WGMMA_BUG, K);
  anydim_emulator.settings.architecture = "sm_80";
  assert_int_equal(run_kernel(product, &args, sizeof args), CUDA_ERROR_ILLEGAL_INSTRUCTION);
  assert_refused(anydim_synchronize(*state), ANYDIM_DEVICE_FAILURE, "only sm_90 has wgmma");
}

static const struct {
  wgmma_bug bug;
  bool is_race;
  const char *message;
} faults[] = {
    {MISSING_WGMMA_FENCE, false, "no pin and wgmma_fence since its last use"},
    {MISSING_PIN, false, "no pin and wgmma_fence since its last use"},
    {SUMS_CHANGED_AFTER_THE_FENCE, false, "no pin and wgmma_fence since its last use"},
    {OPERAND_CHANGED_AFTER_THE_FENCE, false, "no pin and wgmma_fence since its last use"},
    {SUMS_CHANGED_BEFORE_THE_WAIT, false, "an accumulator was changed before the wait"},
    {OPERAND_CHANGED_BEFORE_THE_WAIT, false, "a register of a was changed before the wait"},
    {MISSING_PROXY_FENCE, false, "no async_proxy_fence since that was written"},
    {PROXY_FENCE_BEFORE_THE_DATA, false, "no async_proxy_fence since that was written"},
    {COPIES_NOT_EXPECTED, false, "where a copy is under way"},
    {STAGE_RELEASED_EARLY, true, "b was overwritten"},
    {STAGE_NEVER_RELEASED, false, "waits for ever at"},
    {WARP_SKIPS_A_PRODUCT, false, "warps 4 and 5 have not run the same wgmmas"},
    {TOO_MANY_REGISTERS, false, "waits for ever at"},
    {UNANSWERED_NAMED_BARRIER, false, "waits for ever at"},
};

// A fault spoils its context, so each bug has a fixture of its own.
static void each_broken_rule_faults_whichever_warp_runs_first(void **state) {
  (void)state;
  for (size_t i = 0; i < 2 * COUNT_OF(faults); i++) {
    if (faults[i / 2].is_race && anydim_emulator.detects_races) continue; // ThreadSanitizer would fail the process.
    void *context;
    set_up_gpu(&context);
    anydim_emulator.settings.backwards = i % 2;
    product_args args = make_args(context, faults[i / 2].bug, K);
    if (run_kernel(product, &args, sizeof args) != CUDA_ERROR_ILLEGAL_INSTRUCTION)
      fail_msg("bug %d was not found", faults[i / 2].bug);
    assert_refused(anydim_synchronize(context), ANYDIM_DEVICE_FAILURE, faults[i / 2].message);
    tear_down_gpu(&context);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      gpu_test(the_kernel_is_right_without_a_bug),
      gpu_test(sums_are_nan_until_they_are_committed_and_waited_for),
      gpu_test(another_swizzle_than_the_hardwares_gives_wrong_sums),
      gpu_test(only_an_sm_90_card_has_wgmma),
      cmocka_unit_test(each_broken_rule_faults_whichever_warp_runs_first),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
