// Opening a GPU, its memory and its clock, and what the library makes of a driver that fails.
#include <pthread.h>
#include <string.h>

#include "support.h"

static emu_settings *const settings = &anydim_emulator.settings;

static anydim_status try_to_open(const char *device) {
  anydim_context *context;
  const anydim_status status = anydim_context_create(device, NULL, &context);
  assert_true((status == ANYDIM_OK) == (context != NULL));
  anydim_context_destroy(context);
  return status;
}

static void a_context_describes_its_card(void **state) {
  anydim_context_info info = ANYDIM_CONTEXT_INFO_INIT;
  assert_ok(anydim_context_query(*state, &info));
  assert_string_equal(info.device, "cuda:0");
  assert_string_equal(info.isa, "sm_80");
  assert_string_equal(info.name, "Emulated GPU");
  assert_string_equal(info.pci_bus_id, "ffff:ff:00.0");
  assert_int_equal(info.driver_version, CUDA_VERSION);
  assert_int_equal(info.multiprocessors, settings->multiprocessors);
  assert_int_equal(info.memory_bytes, settings->memory_bytes);
  assert_int_equal(info.l2_bytes, 256 << 10);
  assert_int_equal(info.emulated, 1);
  assert_cuda(cuStreamQuery(info.stream));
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

static void need_default_cards(void) {
  if (HAS_DEFAULT_CARDS) return;
  print_message("This build has not the default ANYDIM_CUDA_ARCHITECTURES.\n");
  skip();
}

static void an_old_card_or_driver_is_unsupported(void **state) {
  (void)state;
  need_default_cards();
  settings->capability = 75;
  assert_refused(try_to_open("cuda"), ANYDIM_UNSUPPORTED, "is sm_75, and this build needs sm_80 or later");
  settings->capability = 80;
  settings->driver_version = 11080;
  assert_refused(try_to_open("cuda"), ANYDIM_UNSUPPORTED, "the NVIDIA driver is for CUDA 11.8");
  settings->driver_version = CUDA_VERSION / 1000 * 1000;
  assert_ok(try_to_open("cuda"));
  // A later card compiles the PTX, which the first driver of this major version may not understand.
  settings->capability = 120;
  assert_int_equal(try_to_open("cuda"), CUDA_VERSION % 1000 ? ANYDIM_UNSUPPORTED : ANYDIM_OK);
}

static void every_card_from_the_a100_on_has_code(void **state) {
  need_default_cards();
  const anydim_attention_args args = attention_on_device(*state, ANYDIM_F16, 20, 20, 16);
  const int capabilities[] = {80, 86, 89, 90, 100, 120};
  for (size_t i = 0; i < COUNT_OF(capabilities); i++) {
    anydim_context *context;
    settings->capability = capabilities[i];
    assert_ok(anydim_context_create("cuda", NULL, &context));
    assert_ok(anydim_attention(context, &args));
    anydim_context_destroy(context);
  }
}

static void a_query_describes_the_launch(void **state) {
  const anydim_attention_args args = attention_on_device(*state, ANYDIM_F16, 200, 200, 128);
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  assert_ok(anydim_attention_query(*state, &args, &info));
  assert_non_null(strstr(info.kernel, "sm_80"));
  assert_in_range(info.registers, 1, 255);
  assert_in_range(info.block_threads, 32, 1024);
  assert_in_range(info.shared_bytes, 1, settings->shared_bytes);
  assert_true(info.occupancy >= (double)info.block_threads / 2048 && info.occupancy <= 1);
}

static void the_callers_current_context_is_left_alone(void **state) {
  (void)state;
  CUcontext before, after;
  anydim_context *second;
  settings->device_count = 2;
  assert_cuda(cuCtxGetCurrent(&before));
  assert_ok(anydim_context_create("cuda:1", NULL, &second));
  const anydim_attention_args args = attention_on_device(second, ANYDIM_F16, 20, 20, 16);
  assert_ok(anydim_attention(second, &args));
  assert_ok(anydim_synchronize(second));
  assert_refused(anydim_allocate(second, SIZE_MAX, &(void *){NULL}), ANYDIM_OUT_OF_MEMORY, "cuda:1");
  anydim_context_destroy(second);
  assert_cuda(cuCtxGetCurrent(&after));
  assert_ptr_equal(after, before);
}

static void *attend_on_a_new_context(void *args) {
  anydim_context *context;
  CUcontext current = NULL;
  const bool ran = anydim_context_create("cuda", NULL, &context) == ANYDIM_OK &&
                   anydim_attention(context, args) == ANYDIM_OK && anydim_synchronize(context) == ANYDIM_OK;
  anydim_context_destroy(context);
  cuCtxGetCurrent(&current);
  return ran && !current ? args : NULL;
}

static void threads_need_no_current_context(void **state) {
  anydim_attention_args args[3];
  pthread_t threads[3];
  for (int i = 0; i < 3; i++) args[i] = attention_on_device(*state, ANYDIM_F16, 20, 20, 16);
  for (int i = 0; i < 3; i++) assert_int_equal(pthread_create(&threads[i], NULL, attend_on_a_new_context, &args[i]), 0);
  for (int i = 0; i < 3; i++) {
    void *result;
    pthread_join(threads[i], &result);
    assert_non_null(result);
  }
}

static void a_copy_is_done_with_the_hosts_memory_when_it_returns(void **state) {
  char text[] = "first", back[sizeof text] = "";
  char *device = to_device(*state, text, sizeof text), *other = to_device(*state, NULL, sizeof text);
  memcpy(text, "later", sizeof text);
  assert_ok(anydim_copy(*state, other, device, sizeof text));
  assert_ok(anydim_copy(*state, back, other, sizeof text));
  assert_string_equal(back, "first");
}

static void running_out_of_memory_loses_nothing(void **state) {
  const anydim_attention_args args = attention_on_device(*state, ANYDIM_F16, 1, 4000, 64);
  const uint64_t before = digest_on_device(*state, &args.out);
  const size_t memory_bytes = settings->memory_bytes;
  void *data = &data;
  settings->memory_bytes = 0;
  assert_refused(anydim_allocate(*state, 100, &data), ANYDIM_OUT_OF_MEMORY, "no memory for 100 bytes on cuda:0");
  assert_null(data);
  assert_refused(anydim_attention(*state, &args), ANYDIM_OUT_OF_MEMORY, "no memory for a workspace");
  assert_int_equal(digest_on_device(*state, &args.out), before);

  settings->memory_bytes = memory_bytes;
  assert_ok(anydim_attention(*state, &args));
  assert_int_not_equal(digest_on_device(*state, &args.out), before);
}

static void a_kernels_fault_is_a_device_failure_from_then_on(void **state) {
  anydim_attention_args args = attention_on_device(*state, ANYDIM_F16, 20, 20, 16);
  args.k.strides[1] *= 2;
  assert_ok(anydim_attention(*state, &args));
  assert_refused(anydim_synchronize(*state), ANYDIM_DEVICE_FAILURE, "CUDA_ERROR_ILLEGAL_ADDRESS");
  assert_refused(anydim_attention(*state, &args), ANYDIM_DEVICE_FAILURE, "CUDA_ERROR_ILLEGAL_ADDRESS");
  assert_refused(anydim_allocate(*state, 1, &(void *){NULL}), ANYDIM_DEVICE_FAILURE, "CUDA_ERROR_ILLEGAL_ADDRESS");
}

// Uses every function of the back end.
static anydim_status time_a_call(const anydim_attention_args *args, int64_t *elapsed_ns) {
  anydim_context *context;
  anydim_event *start = NULL, *end = NULL;
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  char byte;
  anydim_status status = anydim_context_create("cuda", NULL, &context);
  if (!status) status = anydim_event_create(context, &start);
  if (!status) status = anydim_event_create(context, &end);
  if (!status) status = anydim_attention_query(context, args, &info);
  if (!status) status = anydim_event_record(start);
  if (!status) status = anydim_attention(context, args);
  if (!status) status = anydim_event_record(end);
  if (!status) status = anydim_event_elapsed(start, end, elapsed_ns);
  if (!status) status = anydim_copy(context, &byte, args->out.data, 1);
  if (!status) status = anydim_synchronize(context);
  anydim_event_destroy(start);
  anydim_event_destroy(end);
  anydim_context_destroy(context);
  return status;
}

static void events_wait_for_the_work_between_them(void **state) {
  const anydim_attention_args args = attention_on_device(*state, ANYDIM_F16, 20, 20, 16);
  int64_t elapsed_ns = 0;
  assert_ok(time_a_call(&args, &elapsed_ns));
  assert_true(elapsed_ns > 0);
}

static void any_driver_call_may_fail_without_a_leak(void **state) {
  const anydim_attention_args args = attention_on_device(*state, ANYDIM_F16, 1, 2000, 8);
  const int live_objects = anydim_emulator.live_objects();
  CUcontext before, after;
  assert_cuda(cuCtxGetCurrent(&before));
  settings->failure = CUDA_ERROR_ECC_UNCORRECTABLE;
  int reported = 0;
  for (int call = 1; settings->calls_until_failure == 0; call++) {
    settings->calls_until_failure = call;
    if (time_a_call(&args, &(int64_t){0}) != ANYDIM_OK) {
      assert_non_null(strstr(anydim_last_error(), "CUDA_ERROR_ECC_UNCORRECTABLE"));
      reported++;
    }
    assert_int_equal(anydim_emulator.live_objects(), live_objects);
    assert_cuda(cuCtxGetCurrent(&after));
    assert_ptr_equal(after, before);
  }
  assert_true(reported > 30);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      gpu_test(a_context_describes_its_card),          gpu_test(a_missing_gpu_is_no_device),
      gpu_test(an_old_card_or_driver_is_unsupported),  gpu_test(every_card_from_the_a100_on_has_code),
      gpu_test(a_query_describes_the_launch),          gpu_test(the_callers_current_context_is_left_alone),
      gpu_test(threads_need_no_current_context),       gpu_test(a_copy_is_done_with_the_hosts_memory_when_it_returns),
      gpu_test(running_out_of_memory_loses_nothing),   gpu_test(a_kernels_fault_is_a_device_failure_from_then_on),
      gpu_test(events_wait_for_the_work_between_them), gpu_test(any_driver_call_may_fail_without_a_leak),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
