// Which of NVIDIA's cards and drivers the library takes, and what it makes of a fault.
#include "support.h"

static emu_settings *const settings = &anydim_emulator.settings;

static void the_driver_is_described(void **state) {
  anydim_context_info info = ANYDIM_CONTEXT_INFO_INIT;
  assert_ok(anydim_context_query(*state, &info));
  assert_string_equal(info.isa, "sm_80");
  assert_int_equal(info.driver_version, CUDA_VERSION);
  assert_int_equal(info.l3_bytes, 0);
}

static void a_missing_gpu_is_no_device(void **state) {
  (void)state;
  assert_refused(try_to_open("cuda:1"), ANYDIM_NO_DEVICE, "cuda:1: the NVIDIA driver sees 1 GPU");
  settings->calls_until_failure = 1;
  settings->failure = CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
  assert_refused(try_to_open("cuda"), ANYDIM_NO_DEVICE, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH");
  settings->device_count = 0;
  assert_refused(try_to_open("cuda"), ANYDIM_NO_DEVICE, "sees no GPU");
  assert_ok(try_to_open("cpu"));
}

static void an_old_card_or_driver_is_unsupported(void **state) {
  (void)state;
  need_default_cards();
  settings->architecture = "sm_75";
  assert_refused(try_to_open("cuda"), ANYDIM_UNSUPPORTED, "is sm_75, and this build needs sm_80 or later");
  settings->architecture = "sm_80";
  settings->driver_version = 11080;
  assert_refused(try_to_open("cuda"), ANYDIM_UNSUPPORTED, "the NVIDIA driver is for CUDA 11.8");
  settings->driver_version = CUDA_VERSION / 1000 * 1000;
  assert_ok(try_to_open("cuda"));
  // A later card compiles the PTX, which the first driver of this major version may not understand.
  settings->architecture = "sm_120";
  assert_int_equal(try_to_open("cuda"), CUDA_VERSION % 1000 ? ANYDIM_UNSUPPORTED : ANYDIM_OK);
}

static void every_card_from_the_a100_on_has_code(void **state) {
  need_default_cards();
  const anydim_attention_args args = attention_on_device(*state, ANYDIM_F16, 20, 20, 16);
  const char *const architectures[] = {"sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"};
  for (size_t i = 0; i < COUNT_OF(architectures); i++) {
    anydim_context *context;
    settings->architecture = architectures[i];
    assert_ok(anydim_context_create("cuda", NULL, &context));
    assert_ok(anydim_attention(context, &args));
    anydim_context_destroy(context);
  }
}

static void a_kernels_fault_is_a_device_failure_from_then_on(void **state) {
  anydim_attention_args args = attention_on_device(*state, ANYDIM_F16, 20, 20, 16);
  args.k.strides[1] *= 2;
  assert_ok(anydim_attention(*state, &args));
  assert_refused(anydim_synchronize(*state), ANYDIM_DEVICE_FAILURE, "CUDA_ERROR_ILLEGAL_ADDRESS");
  assert_refused(anydim_attention(*state, &args), ANYDIM_DEVICE_FAILURE, "CUDA_ERROR_ILLEGAL_ADDRESS");
  assert_refused(anydim_allocate(*state, 1, &(void *){NULL}), ANYDIM_DEVICE_FAILURE, "CUDA_ERROR_ILLEGAL_ADDRESS");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      gpu_test(the_driver_is_described),
      gpu_test(a_missing_gpu_is_no_device),
      gpu_test(an_old_card_or_driver_is_unsupported),
      gpu_test(every_card_from_the_a100_on_has_code),
      gpu_test(a_kernels_fault_is_a_device_failure_from_then_on),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
