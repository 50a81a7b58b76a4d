// The emulator finds the bugs that are planted in a kernel, and the stand-in refuses what a driver refuses.
#include "cuda/kernels/planted.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "reference/element.h"
#include "support.h"

enum { BLOCKS = 3, ROWS = BLOCKS * PLANTED_ROWS, K = 4 * PLANTED_STEP };

static const test_launch product = {"planted", "planted_product", BLOCKS, PLANTED_THREADS, PLANTED_SHARED_BYTES};

// Small integers, so that every sum is exact.
static int element(int row, int column) { return (row * 7 + column * column) % 11 - 5; }

static void *upload_rows(anydim_context *context, int first_row, int rows) {
  static uint16_t halves[ROWS * K];
  for (int i = 0; i < rows * K; i++) ref_store(halves, ANYDIM_F16, i, element(first_row + i / K, i % K));
  return to_device(context, halves, (size_t)rows * K * sizeof *halves);
}

static planted_args make_args(anydim_context *context, planted_bug bug) {
  return (planted_args){upload_rows(context, 0, ROWS), upload_rows(context, ROWS, PLANTED_COLUMNS),
                        to_device(context, NULL, ROWS * sizeof(float)), K, bug};
}

static int count_wrong_rows(anydim_context *context, planted_bug bug) {
  planted_args args = make_args(context, bug);
  assert_cuda(run_kernel(product, &args, sizeof args));
  float sums[ROWS];
  assert_ok(anydim_copy(context, sums, args.row_sums, sizeof sums));
  int wrong = 0;
  for (int row = 0; row < ROWS; row++) {
    int sum = 0;
    for (int i = 0; i < PLANTED_COLUMNS * K; i++) sum += element(row, i % K) * element(ROWS + i / K, i % K);
    wrong += sums[row] != (float)sum;
  }
  return wrong;
}

// The library passes on the driver's message, as it does for its own kernels.
static void expect_fault(anydim_context *context, planted_bug bug, CUresult error, const char *text) {
  planted_args args = make_args(context, bug);
  assert_int_equal(run_kernel(product, &args, sizeof args), error);
  assert_refused(anydim_synchronize(context), ANYDIM_DEVICE_FAILURE, text);
}

// Runs a bug in a child, since ThreadSanitizer fails the process in which it sees a race.
static bool is_reported_as_race(anydim_context *context, planted_bug bug) {
  FILE *report = tmpfile();
  assert_non_null(report);
  const pid_t child = fork();
  if (child == 0) {
    dup2(fileno(report), STDERR_FILENO);
    count_wrong_rows(context, bug);
    _exit(0);
  }
  assert_int_equal(waitpid(child, NULL, 0), child);
  char text[4096] = "";
  assert_true(pread(fileno(report), text, sizeof text - 1, 0) >= 0);
  fclose(report);
  return strstr(text, "ThreadSanitizer: data race");
}

static void expect_race(anydim_context *context, planted_bug bug) {
  if (anydim_emulator.detects_races) {
    assert_true(is_reported_as_race(context, bug));
    return;
  }
  assert_true(count_wrong_rows(context, bug) > 0);
  anydim_emulator.settings.backwards = true;
  assert_true(count_wrong_rows(context, bug) > 0);
}

static void the_kernel_is_right_without_a_bug(void **state) {
  assert_int_equal(count_wrong_rows(*state, NO_BUG), 0);
  anydim_emulator.settings.backwards = true;
  assert_int_equal(count_wrong_rows(*state, NO_BUG), 0);
}

static void a_missing_barrier_is_found(void **state) {
  expect_race(*state, MISSING_BARRIER_AFTER_COPY);
  expect_race(*state, MISSING_BARRIER_BEFORE_COPY);
}

static void a_missing_copy_wait_spoils_every_row(void **state) {
  assert_int_equal(count_wrong_rows(*state, MISSING_COPY_WAIT), ROWS);
  assert_int_equal(count_wrong_rows(*state, MISSING_COMMIT), ROWS);
}

static void a_race_that_changes_no_answer_is_reported(void **state) {
  if (!anydim_emulator.detects_races) {
    print_message("Only a build with ThreadSanitizer can see it.\n");
    skip();
  }
  assert_false(is_reported_as_race(*state, NO_BUG));
  assert_true(is_reported_as_race(*state, HARMLESS_LOOKING_RACE));
}

static void a_load_past_the_end_faults(void **state) {
  expect_fault(*state, LOAD_PAST_THE_END, CUDA_ERROR_ILLEGAL_ADDRESS,
               "16 bytes at 4096, outside an allocation of 4096");
}

static void a_load_before_the_start_faults(void **state) {
  expect_fault(*state, LOAD_BEFORE_THE_START, CUDA_ERROR_ILLEGAL_ADDRESS, "16 bytes at -16, outside an allocation");
}

static void a_misaligned_load_faults(void **state) {
  expect_fault(*state, MISALIGNED_LOAD, CUDA_ERROR_MISALIGNED_ADDRESS, "not aligned to 16 bytes");
}

static void a_store_past_shared_memory_faults(void **state) {
  expect_fault(*state, SHARED_OVERRUN, CUDA_ERROR_ILLEGAL_ADDRESS, "at 12800, outside the 12800 of shared memory");
}

static void a_divergent_shuffle_faults(void **state) {
  expect_fault(*state, DIVERGENT_SHUFFLE, CUDA_ERROR_ILLEGAL_INSTRUCTION,
               "0 has reached a shuffle, and 1 has reached the kernel's end");
}

static void a_divergent_barrier_faults(void **state) {
  expect_fault(*state, DIVERGENT_BARRIER, CUDA_ERROR_ILLEGAL_INSTRUCTION, "0 has reached a barrier, and 32 has");
}

static void a_host_pointer_in_a_kernel_faults(void **state) {
  float sums[ROWS];
  planted_args args = make_args(*state, NO_BUG);
  args.row_sums = sums;
  assert_int_equal(run_kernel(product, &args, sizeof args), CUDA_ERROR_ILLEGAL_ADDRESS);
  assert_refused(anydim_synchronize(*state), ANYDIM_DEVICE_FAILURE, "not global memory");
}

static void the_host_cannot_read_device_memory(void **state) {
  const volatile char *device = to_device(*state, "x", 1);
  const pid_t child = fork();
  if (child == 0) {
    close(STDERR_FILENO);
    signal(SIGSEGV, _exit);
    signal(SIGBUS, _exit);
    _exit(*device == 'x' ? 0 : 1);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_true(WEXITSTATUS(status) == SIGSEGV || WEXITSTATUS(status) == SIGBUS);
}

static emu_traffic count(anydim_context *context, planted_bug bug, unsigned accesses) {
  anydim_emulator.settings.counting = true;
  anydim_emulator.reset_traffic();
  assert_int_equal(count_wrong_rows(context, bug), 0);
  return anydim_emulator.traffic("planted", accesses);
}

static void bank_conflicts_are_counted(void **state) {
  assert_int_equal(count(*state, NO_BUG, EMU_SHARED).conflicts, 0);
  // Each warp loads 4 times a step. With rows of 64 bytes, each of an ldmatrix's 4 matrices takes 4 passes for 1.
  const emu_traffic loads = count(*state, UNPADDED_ROWS, EMU_MATRIX_LOAD);
  assert_int_equal(loads.instructions, BLOCKS * 4 * 4 * K / PLANTED_STEP);
  assert_int_equal(loads.conflicts, loads.instructions * 4 * 3);
  // All but the two loads that come before each warp's first mma.
  assert_int_equal(loads.main_loop_conflicts, (loads.instructions - BLOCKS * 4 * 2) * 4 * 3);
}

static void sectors_are_counted(void **state) {
  const int64_t bytes = BLOCKS * (PLANTED_ROWS + PLANTED_COLUMNS) * K * 2;
  const emu_traffic tidy = count(*state, NO_BUG, EMU_GLOBAL_READS);
  assert_int_equal(tidy.bytes, bytes);
  assert_int_equal(tidy.sectors, bytes / 32);
  assert_int_equal(count(*state, SCATTERED_LOADS, EMU_GLOBAL_READS).sectors, bytes / 16);
}

static void launches_that_break_a_rule_are_refused(void **state) {
  planted_args args = make_args(*state, NO_BUG);
  test_launch broken[] = {product, product, product, product};
  broken[0].blocks = 0;
  broken[1].blocks = 1u << 31;
  broken[2].threads = 2 * PLANTED_THREADS;
  broken[3].shared_bytes = (48 << 10) + 1;
  for (size_t i = 0; i < COUNT_OF(broken); i++)
    assert_int_equal(run_kernel(broken[i], &args, sizeof args), CUDA_ERROR_INVALID_VALUE);
  assert_int_equal(run_kernel(product, &args, sizeof args - 4), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

static void calls_need_a_current_context(void **state) {
  (void)state;
  CUcontext context;
  CUdeviceptr address;
  assert_cuda(cuCtxPopCurrent(&context));
  assert_int_equal(cuMemAlloc(&address, 1), CUDA_ERROR_INVALID_CONTEXT);
  assert_cuda(cuCtxPushCurrent(context));
}

static void allocating_or_waiting_spoils_a_capture(void **state) {
  (void)state;
  CUstream stream;
  CUgraph graph;
  CUdeviceptr address;
  assert_cuda(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  for (int waits = 0; waits < 2; waits++) {
    assert_cuda(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    const CUresult result = waits ? cuStreamSynchronize(stream) : cuMemAlloc(&address, 1);
    assert_int_equal(result, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    assert_int_equal(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }
  assert_cuda(cuStreamDestroy(stream));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      gpu_test(the_kernel_is_right_without_a_bug),
      gpu_test(a_missing_barrier_is_found),
      gpu_test(a_missing_copy_wait_spoils_every_row),
      gpu_test(a_race_that_changes_no_answer_is_reported),
      gpu_test(a_load_past_the_end_faults),
      gpu_test(a_load_before_the_start_faults),
      gpu_test(a_misaligned_load_faults),
      gpu_test(a_store_past_shared_memory_faults),
      gpu_test(a_divergent_shuffle_faults),
      gpu_test(a_divergent_barrier_faults),
      gpu_test(a_host_pointer_in_a_kernel_faults),
      gpu_test(the_host_cannot_read_device_memory),
      gpu_test(bank_conflicts_are_counted),
      gpu_test(sectors_are_counted),
      gpu_test(launches_that_break_a_rule_are_refused),
      gpu_test(calls_need_a_current_context),
      gpu_test(allocating_or_waiting_spoils_a_capture),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
