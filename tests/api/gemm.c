// What matrix products promise on a CPU, beyond the conformance tables: refusals, plans, and sizes too many or too
// large.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "reference/element.h"
#include "reference/gemm.h"
#include "support/testing.h"

static anydim_tensor matrix(void *data, int64_t rows, int64_t columns) {
  return anydim_tensor_dense(data, ANYDIM_F32, 2, (int64_t[]){rows, columns});
}

static anydim_tensor transposed(void *data, int64_t rows, int64_t columns) {
  return anydim_tensor_strided(data, ANYDIM_F32, 2, (int64_t[]){rows, columns}, (int64_t[]){1, rows});
}

// With no data, as a query takes it.
static anydim_gemm_args described(int64_t m, int64_t n, int64_t k) {
  anydim_gemm_args args = ANYDIM_GEMM_ARGS_INIT;
  args.a = matrix(NULL, m, k);
  args.b = matrix(NULL, k, n);
  args.d = matrix(NULL, m, n);
  return args;
}

static anydim_call_info query(const anydim_context *context, const anydim_gemm_args *args) {
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  assert_ok(anydim_gemm_query(context, args, &info));
  return info;
}

typedef struct {
  float a[6], b[6], d[4];
  anydim_gemm_args args;
} example;

static const float untouched[] = {-1, -1, -1, -1}, answer[] = {58, 64, 139, 154};

static void set_up(example *e) {
  *e = (example){{1, 2, 3, 4, 5, 6}, {7, 8, 9, 10, 11, 12}, {-1, -1, -1, -1}, described(2, 2, 3)};
  e->args.a.data = e->a;
  e->args.b.data = e->b;
  e->args.d.data = e->d;
}

static void defaults_give_the_plain_product(void **state) {
  example e;
  set_up(&e);
  assert_ok(anydim_gemm(*state, &e.args));
  assert_memory_equal(e.d, answer, sizeof answer);
}

// Expects a refusal that leaves d as it was, and starts the example afresh.
static void expect_refusal(anydim_context *context, example *e, const char *text) {
  assert_refused(anydim_gemm(context, &e->args), ANYDIM_INVALID, text);
  assert_memory_equal(e->d, untouched, sizeof untouched);
  set_up(e);
}

static void bad_arguments_are_named(void **state) {
  example e;
  set_up(&e);
  assert_refused(anydim_gemm(*state, NULL), ANYDIM_INVALID, "gemm: args is NULL");
  expect_refusal(NULL, &e, "context is NULL");
  e.args.b = (anydim_tensor){0};
  expect_refusal(*state, &e, "b is required");
  e.args.a.dtype = ANYDIM_F16;
  expect_refusal(*state, &e, "a has dtype f16 and b has f32");
  e.args.d.dtype = ANYDIM_I32;
  expect_refusal(*state, &e, "d has dtype i32");
  e.args.a.rank = 1;
  expect_refusal(*state, &e, "a has shape [2], and must have at least the two axes [M, K]");
  e.args.b.shape[0] = 2;
  expect_refusal(*state, &e, "a has 3 columns and b has 2 rows");
  e.args.d.shape[1] = 1;
  expect_refusal(*state, &e, "d has shape [2, 1], and must end in [M, N], which is [2, 2]");
  e.args.a = anydim_tensor_strided(e.a, ANYDIM_F32, 3, (int64_t[]){5, 2, 3}, (int64_t[]){0, 3, 1});
  expect_refusal(*state, &e, "a has shape [5, 2, 3], which does not broadcast to [2, 3]");
  e.args.beta = 0.5f;
  expect_refusal(*state, &e, "beta is 0.5, so c is required");
  e.args.c = matrix(e.a, 2, 3);
  expect_refusal(*state, &e, "c has shape [2, 3], which does not broadcast to [2, 2]");
  e.args.epilogue_operand_count = 1;
  expect_refusal(*state, &e, "epilogue is NULL");
}

static void d_may_overlap_only_the_very_same_c(void **state) {
  example e;
  set_up(&e);
  e.args.d.data = e.a + 2;
  expect_refusal(*state, &e, "d overlaps a");
  e.args.d.strides[0] = 1;
  expect_refusal(*state, &e, "may not overlap itself");
  e.args.beta = 1;
  e.args.c = transposed(e.d, 2, 2);
  expect_refusal(*state, &e, "d overlaps c");
  e.args.beta = 1;
  e.args.c = matrix(e.d, 1, 2);
  expect_refusal(*state, &e, "d overlaps c");
}

static void a_refused_member_stops_its_whole_group(void **state) {
  example first, second;
  set_up(&first);
  set_up(&second);
  const anydim_gemm_args *group[] = {&first.args, &second.args};
  second.args.a.shape[1] = 2;
  assert_refused(anydim_gemm_grouped(*state, group, 2), ANYDIM_INVALID, "gemm: problem 1: a has 2 columns");
  second.args.a = matrix(first.d, 2, 2);
  second.args.b.shape[0] = 2;
  assert_refused(anydim_gemm_grouped(*state, group, 2), ANYDIM_INVALID, "d of problem 0 overlaps a of problem 1");
  assert_memory_equal(first.d, untouched, sizeof untouched);
}

static void packed_weights_outlive_their_source_and_serve_other_contexts(void **state) {
  example e;
  set_up(&e);
  anydim_packed_weights *packed;
  assert_ok(anydim_packed_weights_create(*state, &e.args.b, &packed));
  memset(e.b, 0, sizeof e.b);
  e.args.b = (anydim_tensor){0};
  e.args.packed_b = packed;
  anydim_context *other = open_cpu(NULL, 3);
  assert_ok(anydim_gemm(other, &e.args));
  assert_memory_equal(e.d, answer, sizeof answer);
  anydim_context_destroy(other);
  anydim_packed_weights_destroy(packed);
}

static void misused_packed_weights_are_refused(void **state) {
  (void)state;
  example e;
  set_up(&e);
  anydim_context *context = open_cpu("generic", 1);
  anydim_packed_weights *packed;
  assert_ok(anydim_packed_weights_create(context, &e.args.b, &packed));
  e.args.packed_b = packed;
  expect_refusal(context, &e, "b and packed_b are both given");
  e.args.packed_b = packed;
  e.args.b = (anydim_tensor){0};
  e.args.a.shape[1] = 2;
  expect_refusal(context, &e, "a has 2 columns and packed_b has 3 rows");
  for (int isa = 1; anydim_available_isa(isa); isa++) {
    anydim_context *other = open_cpu(anydim_available_isa(isa), 1);
    e.args.packed_b = packed;
    e.args.b = (anydim_tensor){0};
    expect_refusal(other, &e, "packed_b was packed for cpu with generic");
    anydim_context_destroy(other);
  }
  anydim_packed_weights_destroy(packed);
  anydim_context_destroy(context);
}

static void failed_packing_gives_null(void **state) {
  float one = 1;
  const int64_t huge[] = {INT64_C(1) << 59, 2};
  const anydim_tensor vector = anydim_tensor_dense(&one, ANYDIM_F32, 1, (int64_t[]){1});
  const anydim_tensor too_large = anydim_tensor_strided(&one, ANYDIM_F32, 2, huge, (int64_t[]){0, 0});
  anydim_packed_weights *packed = (void *)&one;
  assert_refused(anydim_packed_weights_create(*state, &vector, &packed), ANYDIM_INVALID, "b has rank 1");
  assert_null(packed);
  assert_refused(anydim_packed_weights_create(*state, &too_large, &packed), ANYDIM_OUT_OF_MEMORY, "no memory");
  assert_null(packed);
  assert_refused(anydim_packed_weights_create(*state, NULL, &packed), ANYDIM_INVALID, "b is NULL");
  assert_refused(anydim_packed_weights_create(NULL, &vector, &packed), ANYDIM_INVALID, "context is NULL");
  assert_refused(anydim_packed_weights_create(*state, &vector, NULL), ANYDIM_INVALID, "packed is NULL");
  anydim_packed_weights_destroy(NULL);
}

static void query_names_the_kernel(void **state) {
  (void)state;
  anydim_context *context = open_cpu("generic", 2);
  anydim_gemm_args args = described(1024, 1024, 1024);
  assert_string_equal(query(context, &args).kernel, "gemm_tiled_generic");
  assert_int_equal(query(context, &args).launches, 1);
  args = described(32, 32, 100000);
  assert_int_equal(query(context, &args).launches, 2);
  args = described(1, 8192, 8192);
  assert_string_equal(query(context, &args).kernel, "gemm_stream_generic");
  args.b = transposed(NULL, 8192, 8192);
  assert_string_equal(query(context, &args).kernel, "gemm_stream_generic");
  args = described(8, 65536, 65536);
  assert_string_equal(query(context, &args).kernel, "gemm_stream_generic");
  args = described(64, 65536, 65536);
  assert_string_equal(query(context, &args).kernel, "gemm_tiled_generic");
  args = described(32, 1 << 24, 256);
  assert_string_equal(query(context, &args).kernel, "gemm_tiled_generic");
  args = described(8192, 2, 8192);
  assert_string_equal(query(context, &args).kernel, "gemm_stream_generic");
  args = described(0, 2, 3);
  assert_string_equal(query(context, &args).kernel, "none");

  // A hundred batches of one row that share b are one product of a hundred rows.
  args = described(1, 512, 512);
  args.a = args.d = anydim_tensor_dense(NULL, ANYDIM_F32, 3, (int64_t[]){100, 1, 512});
  assert_string_equal(query(context, &args).kernel, "gemm_tiled_generic");
  anydim_context_destroy(context);
}

static void workspace_is_bounded_at_any_size(void **state) {
  const int64_t sizes[] = {1, 16, 17, 107, 4096, 32768, 65536, INT64_C(1) << 28}, thread_counts[] = {1, 128};
  for (size_t i = 0; i < COUNT_OF(thread_counts); i++) {
    assert_ok(anydim_context_set_threads(*state, thread_counts[i]));
    for (size_t shape = 0, count = COUNT_OF(sizes); shape < count * count * count; shape++) {
      const anydim_gemm_args args =
          described(sizes[shape % count], sizes[shape / count % count], sizes[shape / count / count]);
      assert_in_range(query(*state, &args).workspace_bytes, 1, 10000000 * (thread_counts[i] + 1));
    }
  }
}

static void note_the_threads(void *most, int count, void (*work)(void *, int), void *data) {
  if (count > *(int *)most) *(int *)most = count;
  for (int i = 0; i < count; i++) work(data, i);
}

static int threads_used(anydim_context *context, int64_t m, int64_t n, int64_t k) {
  int most = 1;
  assert_ok(anydim_context_set_threads(context, 128));
  assert_ok(anydim_context_set_parallel_for(context, note_the_threads, &most));
  float *zeros = calloc((size_t)(n + k), sizeof *zeros), *d = malloc((size_t)(m * n) * sizeof *d);
  anydim_gemm_args args = described(m, n, k);
  args.a.data = args.b.data = zeros;
  args.a.strides[0] = args.b.strides[0] = 0;
  args.d.data = d;
  assert_ok(anydim_gemm(context, &args));
  assert_ok(anydim_context_set_parallel_for(context, NULL, NULL));
  free(zeros);
  free(d);
  return most;
}

static void large_products_fill_a_large_machine_and_small_ones_wake_no_thread(void **state) {
  assert_in_range(threads_used(*state, 512, 512, 128), 112, 128);
  assert_in_range(threads_used(*state, 4096, 107, 64), 112, 128);
  assert_in_range(threads_used(*state, 1, 4096, 4096), 112, 128);
  assert_in_range(threads_used(*state, 32, 32, 65536), 112, 128);
  assert_int_equal(threads_used(*state, 32, 32, 32), 1);
}

static void offsets_are_64_bit(void **state) {
  const int64_t far = INT64_C(1) << 28, rows = 20, columns = 40;
  const size_t bytes = (size_t)(rows * far) * sizeof(float);
  float *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) {
    print_message("this system will not reserve 21 GB of addresses\n");
    skip();
  }
  anydim_gemm_args args = ANYDIM_GEMM_ARGS_INIT;
  args.b = anydim_tensor_strided(memory, ANYDIM_F32, 2, (int64_t[]){rows, columns}, (int64_t[]){far, 1});
  args.a = args.d = args.b;
  args.a.data = memory + columns;
  args.a.shape[1] = rows;
  args.d.data = memory + 2 * columns;
  for (int64_t i = 0; i < rows; i++) {
    ref_set(&args.a, i, rows - 1 - i, 1);
    for (int64_t j = 0; j < columns; j++) ref_set(&args.b, i, j, (double)(i * columns + j));
  }
  for (int64_t m = 2; m <= rows; m += rows - 2) { // Streamed, and in tiles.
    args.a.shape[0] = args.d.shape[0] = m;
    assert_ok(anydim_gemm(*state, &args));
    for (int64_t i = 0; i < m * columns; i++)
      assert_true(ref_get(&args.d, i / columns, i % columns) == ref_get(&args.b, rows - 1 - i / columns, i % columns));
  }
  munmap(memory, bytes);
}

// Only a product too large for the conformance tables reads a in place over several KC blocks: a smaller d has its k
// split first. Small whole numbers make every sum exact.
static void large_products_are_exact_on_whole_numbers(void **state) {
  enum { M = 1030, N = 200, K = 4200 };
  float *data = malloc(sizeof(float[M * K + K * N + M * N]));
  anydim_gemm_args args = ANYDIM_GEMM_ARGS_INIT;
  args.a = matrix(data, M, K);
  args.b = matrix(data + M * K, K, N);
  args.d = matrix(data + M * K + K * N, M, N);
  for (uint32_t i = 0; i < M * K + K * N; i++) data[i] = (float)(i * 2654435761U >> 29) - 4;
  assert_ok(anydim_gemm(*state, &args));
  for (int64_t row = 0; row < M; row += 49) {
    double want[N];
    ref_gemm_row(&args, row, want);
    for (int64_t j = 0; j < N; j++) assert_true(ref_get(&args.d, row, j) == want[j]);
  }
  free(data);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cpu_test(defaults_give_the_plain_product),
      cpu_test(bad_arguments_are_named),
      cpu_test(d_may_overlap_only_the_very_same_c),
      cpu_test(a_refused_member_stops_its_whole_group),
      cpu_test(packed_weights_outlive_their_source_and_serve_other_contexts),
      cmocka_unit_test(misused_packed_weights_are_refused),
      cpu_test(failed_packing_gives_null),
      cmocka_unit_test(query_names_the_kernel),
      cpu_test(workspace_is_bounded_at_any_size),
      cpu_test(large_products_fill_a_large_machine_and_small_ones_wake_no_thread),
      cpu_test(offsets_are_64_bit),
      cpu_test(large_products_are_exact_on_whole_numbers),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
