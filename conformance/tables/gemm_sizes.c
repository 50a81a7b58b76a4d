// GEMM at every size near a tile's, and at sizes that follow the caches. The numbers are whole, so d must be exact.
#include <inttypes.h>

#include "conformance/gemm/problem.h"

// The kernels have separate code for each small number of rows, and for each remainder of columns.
static void sweep_edges(conf_run *run, conf_layout b) {
  conf_skip_if_emulated(run);
  for (int64_t m = 1; m <= 35; m += m < 4 || (m > 15 && m < 25) || m > 30 ? 1 : 3) {
    for (int64_t n = 1; n <= 65; n++) {
      const int64_t k = (m + n) % 2 ? 131 : 1 + (m * n) % 37;
      conf_describe(run, "m %" PRId64 ", n %" PRId64 ", k %" PRId64, m, n, k);
      gemm_run_case(run, &(gemm_case){.kernel = CONF_ANY_KERNEL, m, n, k, .b = b, .whole_numbers = true});
    }
  }
}

static void sweep_edges_of_b(conf_run *run) { sweep_edges(run, CONF_DENSE); }
static void sweep_edges_of_transposed_b(conf_run *run) { sweep_edges(run, CONF_TRANSPOSED); }

// Few enough for an emulator: one past each power of two, up to the tiles' widths.
static void sweep_odd_cubes(conf_run *run) {
  for (int64_t size = 3; size <= 65; size = 2 * size - 1) {
    conf_describe(run, "at %" PRId64, size);
    gemm_run_case(run, &(gemm_case){.kernel = CONF_ANY_KERNEL, size, size, size, .whole_numbers = true});
  }
}

enum { PERIOD = 13 };

typedef struct {
  anydim_tensor a, line;
  int64_t stride, n;
} periodic_product;

static double periodic_row(const void *data, int64_t row, double *want) {
  const periodic_product *p = data;
  for (int64_t j = 0; j < p->n; j++) {
    want[j] = j < PERIOD ? 0 : want[j - PERIOD];
    for (int64_t i = 0; j < PERIOD && i < ref_row_width(&p->a); i++)
      want[j] += ref_get(&p->a, row, i) * ref_get(&p->line, 0, i + p->stride * j);
  }
  return 0;
}

// Reaches the streaming kernel, which needs weights of over 16 times L2, without allocating them.
// b[i][j] = line[i + stride * j], where `line` is short and periodic. With a stride of 1 the rows of b are contiguous,
// and with 2 only its columns.
static void stream_past_large_weights(conf_run *run, int64_t stride) {
  conf_skip_if_emulated(run);
  anydim_context_info device = ANYDIM_CONTEXT_INFO_INIT;
  conf_ok(run, anydim_context_query(conf_context(run), &device));
  const int64_t m = 9, n = 2101, k = 512 + 4 * device.l2_bytes / n;
  const periodic_product p = {conf_input(run, "a", ANYDIM_F32, CONF_DENSE, 2, (int64_t[]){m, k}),
                              conf_input(run, "b", ANYDIM_F32, CONF_DENSE, 1, (int64_t[]){k + 2 * n}), stride, n};
  const anydim_tensor d = conf_output(run, "d", ANYDIM_F32, CONF_DENSE, 2, (int64_t[]){m, n});
  for (int64_t i = 0; i < m * k; i++) ref_set(&p.a, i / k, i % k, (double)(i % 11 - 5));
  for (int64_t i = 0; i < k + 2 * n; i++) ref_set(&p.line, 0, i, (double)(i % PERIOD - 5));

  anydim_gemm_args args = ANYDIM_GEMM_ARGS_INIT;
  args.a = conf_to_device(run, p.a);
  args.b =
      anydim_tensor_strided(conf_to_device(run, p.line).data, ANYDIM_F32, 2, (int64_t[]){k, n}, (int64_t[]){1, stride});
  args.d = conf_to_device(run, d);
  gemm_multiply(run, &args, conf_has_matrix_unit(run, ANYDIM_F32) ? CONF_ANY_KERNEL : STREAM);
  conf_fetch(run);
  conf_expect_rows(run, "d", &d, 0, periodic_row, &p);
}

static void stream_rows_of_large_weights(conf_run *run) { stream_past_large_weights(run, 1); }

static void stream_columns_of_large_weights(conf_run *run) { stream_past_large_weights(run, 2); }

typedef struct {
  const char *name;
  void (*run)(conf_run *run);
} sweep;

static const sweep rows[] = {
    {"every_edge_of_a_tile_is_exact", sweep_edges_of_b},
    {"every_edge_of_a_tile_is_exact_by_transposed_b", sweep_edges_of_transposed_b},
    {"cubes_just_past_a_tile_are_exact", sweep_odd_cubes},
    {"rows_stream_past_large_weights", stream_rows_of_large_weights},
    {"rows_stream_past_large_transposed_weights", stream_columns_of_large_weights},
};

static void run_row(conf_run *run, const void *row) { ((const sweep *)row)->run(run); }

const conf_table conf_gemm_sizes = {.name = "gemm_sizes", CONF_ROWS(rows), .run_row = run_row};
