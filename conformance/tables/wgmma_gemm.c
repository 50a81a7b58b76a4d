// GEMM on sm_90a: every case runs in f16 and in bf16, and must reach the kernel on wgmma.
#include <inttypes.h>

#include "conformance/gemm/problem.h"
#include "conformance/tables/short_names.h"

// The kernel uses tiles of 256 columns only if there are enough of them to fill the card. These values of `batch` stand
// for one batch per multiprocessor, and for three per multiprocessor and one more, so that a block takes several tiles.
enum { ONE_WAVE = -1, FOUR_WAVES = -2 };

static const gemm_case rows[] = {
    {"ring_goes_round", .m = 131, .n = 104, .k = 456},
    {"ring_goes_round_by_transposed_a", .m = 72, .n = 120, .k = 456, .a = T, .alpha = -0.5f},
    {"ring_goes_round_by_transposed_b", .m = 67, .n = 107, .k = 451, .b = T},
    {"ring_goes_round_by_both_transposed", .m = 49, .n = 8, .k = 451, .a = T, .b = T, .d_dtype = ANYDIM_F32},
    {"wide_tiles", .m = 67, .n = 248, .k = 264, .batch = ONE_WAVE},
    {"wide_tiles_by_transposed_a", .m = 104, .n = 203, .k = 72, .batch = ONE_WAVE, .a = T, .c_use = FULL_C},
    {"wide_tiles_by_transposed_b", .m = 51, .n = 256, .k = 107, .batch = ONE_WAVE, .b = T, .alpha = 2},
    {"wide_tiles_by_both_transposed", .m = 72, .n = 200, .k = 19, .batch = ONE_WAVE, .a = T, .b = T, .epilogue = GATED},
    {"blocks_take_several_tiles", .m = 49, .n = 24, .k = 107, .batch = FOUR_WAVES, .b = T},
    {"blocks_take_several_wide_tiles", .m = 49, .n = 136, .k = 9, .batch = FOUR_WAVES},
    {"long_k_is_summed_in_parts", .m = 51, .n = 75, .k = 1601, .c_use = C_IS_D, .epilogue = EPILOGUE},
    {"k_of_0_gives_beta_c", .m = 51, .n = 41, .k = 0, .c_use = FULL_C},
    {"nan_stays_in_its_row_and_column", .m = 70, .n = 35, .k = 131, .poisoned = true},
    {"largest_number_and_infinity_keep_their_meaning", .m = 70, .n = 35, .k = 131, .extreme = true,
     .d_dtype = ANYDIM_F32},
    {"packed_weights", .m = 70, .n = 107, .k = 150, .b = T, .packed = true},
    {"batches_that_share_b_become_rows", .m = 20, .n = 48, .k = 23, .batch = 7, .sharing = SHARED_B, .c_use = ROW_C},
};

static void run_in(conf_run *run, gemm_case row, anydim_dtype dtype) {
  row.kernel = "gemm" WGMMA;
  row.dtype = dtype;
  conf_describe(run, "%s, m %" PRId64 ", n %" PRId64 ", k %" PRId64 ", layouts a %#x, b %#x, d %#x",
                anydim_dtype_name(dtype), row.m, row.n, row.k, row.a, row.b, row.d);
  gemm_run_case(run, &row);
}

static void run_row(conf_run *run, const void *data) {
  gemm_case row = *(const gemm_case *)data;
  if (row.batch < 0) row.batch = row.batch == ONE_WAVE ? conf_wave(run) : 3 * conf_wave(run) + 1;
  run_in(run, row, ANYDIM_F16);
  run_in(run, row, ANYDIM_BF16);
}

static void run_random(conf_run *run) {
  gemm_case row = gemm_random_case(conf_random(run));
  row.m += ref_random_between(conf_random(run), 48, 110);
  if (row.batch > 2) row.batch = 2;
  row.weights_dtype = ANYDIM_NO_DTYPE;
  run_in(run, row, ref_random_chance(conf_random(run), 0.5) ? ANYDIM_F16 : ANYDIM_BF16);
}

const conf_table conf_wgmma_gemm = {.name = "wgmma_gemm",
                                    CONF_ROWS(rows),
                                    .run_row = run_row,
                                    .random_count = 30,
                                    .run_random = run_random,
                                    .isa = "sm_90a"};
