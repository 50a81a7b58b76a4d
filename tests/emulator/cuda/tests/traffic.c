// What stands in for timing the tensor-core kernels, at an odd dim as at a round one: main loops without bank
// conflicts, and global loads that use the sectors that they touch.
#include "support.h"

static const int64_t dims[] = {107, 128};
static const anydim_dtype dtypes[] = {ANYDIM_F16, ANYDIM_BF16};

// Checks all that has run since the last check, the helpers that pack and merge included.
static void check_traffic(anydim_context *context, int64_t dim) {
  assert_ok(anydim_synchronize(context));
  const emu_traffic shared = anydim_emulator.traffic("", EMU_SHARED);
  const emu_traffic loads = anydim_emulator.traffic("", EMU_GLOBAL_READS);
  const double used = (double)loads.bytes / (32.0 * (double)loads.sectors);
  print_message("dim %d: %.1f%% of sectors used, %lld bank conflicts in main loops and %lld in all\n", (int)dim,
                100 * used, (long long)shared.main_loop_conflicts, (long long)shared.conflicts);
  if (shared.main_loop_conflicts > 0 || used < 0.9) anydim_emulator.print_traffic();
  assert_true(anydim_emulator.traffic("", EMU_MATRIX_LOAD).instructions > 0);
  assert_int_equal(shared.main_loop_conflicts, 0);
  assert_true(used >= 0.9);
  anydim_emulator.reset_traffic();
}

static void for_each_case(anydim_context *context, void (*call)(anydim_context *, anydim_dtype, int64_t dim)) {
  for (size_t i = 0; i < COUNT_OF(dims); i++) {
    for (size_t j = 0; j < COUNT_OF(dtypes); j++) {
      anydim_emulator.settings.counting = true;
      call(context, dtypes[j], dims[i]);
      check_traffic(context, dims[i]);
    }
  }
}

static void prefill(anydim_context *context, anydim_dtype dtype, int64_t dim) {
  const anydim_attention_args args = attention_on_device(context, dtype, 256, 256, dim);
  assert_ok(anydim_attention(context, &args));
}

static void decode(anydim_context *context, anydim_dtype dtype, int64_t dim) {
  const anydim_attention_args args = attention_on_device(context, dtype, 1, 1024, dim);
  assert_ok(anydim_attention(context, &args));
}

// Traffic does not depend on the values, so the forward call need not have run.
static void backward(anydim_context *context, anydim_dtype dtype, int64_t dim) {
  const anydim_attention_args forward = attention_on_device(context, dtype, 256, 256, dim);
  const anydim_attention_args gradients = attention_on_device(context, dtype, 256, 256, dim);
  anydim_attention_backward_args args = ANYDIM_ATTENTION_BACKWARD_ARGS_INIT;
  args.forward = &forward;
  args.grad_out = gradients.out;
  args.grad_q = gradients.q;
  args.grad_k = gradients.k;
  args.grad_v = gradients.v;
  assert_ok(anydim_attention_backward(context, &args));
}

// In each of the four layouts, with the dim as k.
static void gemm(anydim_context *context, anydim_dtype dtype, int64_t dim) {
  enum { SIDE = 256 };
  const anydim_tensor wide = random_on_device(context, dtype, 2, (int64_t[]){dim, SIDE});
  const anydim_tensor tall = random_on_device(context, dtype, 2, (int64_t[]){SIDE, dim});
  const anydim_tensor as[] = {tall, anydim_tensor_strided(wide.data, dtype, 2, tall.shape, (int64_t[]){1, SIDE})};
  const anydim_tensor bs[] = {wide, anydim_tensor_strided(tall.data, dtype, 2, wide.shape, (int64_t[]){1, dim})};
  anydim_gemm_args args = ANYDIM_GEMM_ARGS_INIT;
  args.d = random_on_device(context, dtype, 2, (int64_t[]){SIDE, SIDE});
  for (int layout = 0; layout < 4; layout++) {
    if (layout > 0) check_traffic(context, dim);
    args.a = as[layout / 2];
    args.b = bs[layout % 2];
    assert_ok(anydim_gemm(context, &args));
  }
}

static void prefill_moves_memory_without_waste(void **state) { for_each_case(*state, prefill); }
static void decoding_moves_memory_without_waste(void **state) { for_each_case(*state, decode); }
static void attention_backward_moves_memory_without_waste(void **state) { for_each_case(*state, backward); }
static void gemm_moves_memory_without_waste(void **state) { for_each_case(*state, gemm); }

int main(void) {
  const struct CMUnitTest tests[] = {
      gpu_test(prefill_moves_memory_without_waste),
      gpu_test(decoding_moves_memory_without_waste),
      gpu_test(attention_backward_moves_memory_without_waste),
      gpu_test(gemm_moves_memory_without_waste),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
