// Which of AMD's cards the library takes, and how it shares the runtime with its other users.
#include <string.h>

#include "support.h"

static emu_settings *const settings = &anydim_emulator.settings;

typedef struct {
  const char *target, *isa;
  int64_t l3_megabytes;
} known_card;

#ifdef AD_FOR_CDNA
static const known_card cards[] = {{"gfx942:sramecc+:xnack-", "gfx942", 256}, {"gfx90a:sramecc-:xnack+", "gfx90a", 0}};
#else
static const known_card cards[] = {{"gfx1100", "gfx1100", 96}, {"gfx1101", "gfx1101", 64}, {"gfx1102", "gfx1102", 32}};
#endif

static void each_card_gets_its_own_code(void **state) {
  need_default_cards();
  const anydim_attention_args args = attention_on_device(*state, ANYDIM_F16, 20, 20, 16);
  for (size_t i = 0; i < COUNT_OF(cards); i++) {
    anydim_context *context;
    anydim_context_info info = ANYDIM_CONTEXT_INFO_INIT;
    settings->architecture = cards[i].target;
    if (!strstr(BUILT_CARDS, cards[i].isa)) {
      assert_refused(try_to_open("hip"), ANYDIM_UNSUPPORTED, "this build has code for " BUILT_CARDS);
      continue;
    }
    assert_ok(anydim_context_create("hip", NULL, &context));
    assert_ok(anydim_context_query(context, &info));
    assert_string_equal(info.isa, cards[i].isa);
    assert_int_equal(info.l3_bytes, cards[i].l3_megabytes << 20);
    assert_int_equal(info.driver_version, 1000 * HIP_VERSION_MAJOR + 10 * HIP_VERSION_MINOR);
    assert_ok(anydim_attention(context, &args));
    anydim_context_destroy(context);
  }
}

static void another_card_is_named_with_the_build_option(void **state) {
  (void)state;
  need_default_cards();
  settings->architecture = "gfx1151";
  assert_refused(try_to_open("hip"), ANYDIM_UNSUPPORTED,
                 "the Emulated GPU is gfx1151, and this build has code for " BUILT_CARDS ": "
                 "see the CMake option ANYDIM_HIP_ARCHITECTURES");
}

static void a_missing_gpu_is_no_device(void **state) {
  (void)state;
  assert_refused(try_to_open("hip:1"), ANYDIM_NO_DEVICE, "hip:1: ROCm sees 1 GPU");
  settings->device_count = 0;
  assert_refused(try_to_open("hip"), ANYDIM_NO_DEVICE, "ROCm sees no GPU");
  assert_ok(try_to_open("cpu"));
}

static void the_callers_second_device_stays_current(void **state) {
  settings->device_count = 2;
  const anydim_attention_args args = attention_on_device(*state, ANYDIM_F16, 20, 20, 16);
  assert_cuda(hipSetDevice(1));
  assert_ok(anydim_attention(*state, &args));
  assert_int_equal(current_gpu(), 1);
  assert_cuda(hipSetDevice(0));
}

static void no_error_is_left_for_the_next_caller(void **state) {
  assert_refused(anydim_allocate(*state, SIZE_MAX, &(void *){NULL}), ANYDIM_OUT_OF_MEMORY, "hip:0");
  assert_cuda(hipGetLastError());
}

// It never runs, so one element can stand for all.
static void a_launch_has_fewer_than_2_to_the_32_threads(void **state) {
  const int64_t rows = (int64_t)1 << 32;
  char *data = to_device(*state, NULL, 4);
  anydim_sum_args args = ANYDIM_SUM_ARGS_INIT;
  args.x = anydim_tensor_strided(data, ANYDIM_F16, 2, (int64_t[]){rows, 1}, (int64_t[]){0, 0});
  args.out = anydim_tensor_dense(data + 2, ANYDIM_F16, 1, &rows);
  args.axis = 1;
  assert_refused(anydim_sum(*state, &args), ANYDIM_UNSUPPORTED, "16777216 blocks, and a launch has at most 16777215");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      gpu_test(each_card_gets_its_own_code),          gpu_test(another_card_is_named_with_the_build_option),
      gpu_test(a_missing_gpu_is_no_device),           gpu_test(the_callers_second_device_stays_current),
      gpu_test(no_error_is_left_for_the_next_caller), gpu_test(a_launch_has_fewer_than_2_to_the_32_threads),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
