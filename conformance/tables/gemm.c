// The cases of matrix products, alone and in groups.
#include "reference/gemm.h"

#include <inttypes.h>
#include <math.h>

#include "conformance/case.h"

typedef enum {
  NO_C,
  FULL_C,
  ROW_C,    ///< [N], as a bias is.
  COLUMN_C, ///< [M, 1].
  C_IS_D,   ///< The very same view.
  NAN_C,    ///< With beta 0.
  C_USE_COUNT,
} c_use;

typedef enum { NO_EPILOGUE, EPILOGUE, EPILOGUE_IN_PLACE } epilogue_use; // In place, the residual is d.

typedef enum { EACH_ITS_OWN, SHARED_B, SHARED_A, CROSSED } sharing; // Crossed, a is [outer, 1] and b is [1, batch].

typedef struct {
  const char *name;
  int64_t m, n, k;
  int64_t outer, batch; ///< The leading axes; 0 leaves one out.
  sharing sharing;
  anydim_dtype dtype, c_dtype, d_dtype; ///< f32, and then the one before, unless given.
  conf_layout a, b, c, d;
  float alpha; ///< 1 unless given.
  c_use c_use;
  epilogue_use epilogue;
  bool packed;
  bool poisoned; ///< A NaN in the last row of a, and an infinity in the last column of b.
} gemm_case;

#define F16 ANYDIM_F16
#define BF16 ANYDIM_BF16
#define T CONF_TRANSPOSED

static const gemm_case rows[] = {
    {"one_element", .m = 1, .n = 1, .k = 1},
    {"whole_tiles", .m = 48, .n = 192, .k = 64},
    {"odd_sizes", .m = 37, .n = 107, .k = 53},
    {"b_transposed", .m = 37, .n = 107, .k = 53, .b = T},
    {"a_transposed", .m = 37, .n = 107, .k = 53, .a = T},
    {"all_transposed", .m = 37, .n = 107, .k = 53, .a = T, .b = T, .d = T, .c_use = FULL_C},
    {"one_column_past_a_vector", .m = 29, .n = 49, .k = 135, .alpha = 1.2f, .c_use = FULL_C},
    {"two_columns_past_a_vector_in_f16", .m = 29, .n = 34, .k = 135, .dtype = F16},
    {"several_steps_along_k", .m = 19, .n = 35, .k = 1100, .alpha = -0.5f, .c_use = C_IS_D},
    {"several_steps_into_bf16", .m = 19, .n = 35, .k = 1100, .dtype = BF16, .a = T, .c_use = C_IS_D},
    {"several_blocks_of_columns", .m = 14, .n = 2101, .k = 19},
    {"several_blocks_of_rows", .m = 2101, .n = 18, .k = 21, .dtype = F16},
    {"enough_work_for_many_threads", .m = 101, .n = 115, .k = 131},
    {"long_k_is_summed_in_parts", .m = 15, .n = 17, .k = 3333, .a = T, .alpha = 2, .c_use = C_IS_D},
    {"very_long_k_stays_accurate", .m = 1, .n = 1, .k = 1100001},
    {"f32_result_of_bf16", .m = 20, .n = 41, .k = 70, .dtype = BF16, .d_dtype = ANYDIM_F32, .b = T},
    {"bf16_rows_that_are_pairs_already", .m = 19, .n = 67, .k = 1400, .dtype = BF16, .d_dtype = ANYDIM_F32, .b = T},
    {"bf16_rows_between_pairs", .m = 19, .n = 67, .k = 300, .dtype = BF16, .d_dtype = ANYDIM_F32, .a = CONF_MISALIGNED,
     .b = T | CONF_MISALIGNED},
    {"several_odd_steps_of_bf16", .m = 17, .n = 513, .k = 1025, .dtype = BF16, .d_dtype = ANYDIM_F32, .c_use = C_IS_D},
    {"three_dtypes", .m = 20, .n = 41, .k = 70, .dtype = F16, .c_dtype = ANYDIM_F32, .d_dtype = BF16, .c_use = FULL_C},
    {"every_second_element", .m = 20, .n = 41, .k = 35, .a = CONF_EVERY_SECOND, .b = CONF_EVERY_SECOND,
     .d = CONF_EVERY_SECOND},
    {"negative_strides", .m = 20, .n = 41, .k = 35, .batch = 2, .a = CONF_REVERSED, .b = CONF_REVERSED,
     .d = CONF_REVERSED},
    {"strides_of_zero", .m = 20, .n = 41, .k = 35, .a = CONF_BROADCAST_LAST, .b = CONF_BROADCAST_ROWS},

    // Several of a GPU's largest tiles, with ragged edges, in every dtype and layout. Sizes of 8 need no aligning copy.
    {"large_tiles", .m = 139, .n = 259, .k = 77},
    {"large_tiles_of_both_transposed", .m = 260, .n = 36, .k = 84, .a = T, .b = T, .c_use = FULL_C},
    {"large_tiles_of_f16", .m = 259, .n = 139, .k = 107, .dtype = F16, .b = T},
    {"large_tiles_of_aligned_f16", .m = 136, .n = 136, .k = 168, .dtype = F16, .a = T, .epilogue = EPILOGUE},
    {"large_tiles_of_bf16", .m = 131, .n = 264, .k = 104, .dtype = BF16, .alpha = 2, .c_use = C_IS_D},
    {"large_tiles_of_bf16_in_parts", .m = 51, .n = 21, .k = 1100, .dtype = BF16, .a = T, .b = T, .epilogue = EPILOGUE},
    {"several_bands_of_tiles", .m = 1200, .n = 130, .k = 3, .dtype = F16},

    {"beta_0_never_reads_c", .m = 20, .n = 41, .k = 35, .c_use = NAN_C},
    {"c_is_a_row", .m = 20, .n = 41, .k = 35, .c_use = ROW_C},
    {"c_is_a_column", .m = 20, .n = 300, .k = 9, .c_use = COLUMN_C},
    {"k_of_0_gives_zeros", .m = 20, .n = 41, .k = 0},
    {"k_of_0_gives_beta_c", .m = 3, .n = 41, .k = 0, .batch = 2, .c_use = FULL_C},
    {"k_of_0_with_packed_weights_and_an_epilogue", .m = 3, .n = 41, .k = 0, .packed = true, .epilogue = EPILOGUE},
    {"no_rows", .m = 0, .n = 41, .k = 5},
    {"no_columns", .m = 4, .n = 0, .k = 5, .packed = true},
    {"nan_stays_in_its_row_and_column", .m = 20, .n = 35, .k = 131, .poisoned = true},
    {"nan_stays_in_its_place_with_few_rows", .m = 3, .n = 67, .k = 131, .poisoned = true},
    {"nan_stays_in_its_place_in_dot_products", .m = 3, .n = 67, .k = 131, .b = T, .poisoned = true},

    {"one_row", .m = 1, .n = 1203, .k = 203},
    {"one_row_by_transposed_b", .m = 1, .n = 203, .k = 1203, .b = T},
    {"few_rows_on_many_threads", .m = 3, .n = 611, .k = 203},
    {"one_row_in_parts", .m = 1, .n = 107, .k = 1203, .dtype = F16, .alpha = 0.5f, .c_use = ROW_C},
    {"few_rows", .m = 5, .n = 107, .k = 203, .dtype = BF16, .c_use = C_IS_D},
    {"few_rows_by_transposed_b", .m = 5, .n = 107, .k = 203, .dtype = F16, .b = T, .alpha = 3},
    {"one_column", .m = 203, .n = 1, .k = 107},
    {"few_columns_of_transposed_a", .m = 203, .n = 3, .k = 107, .a = T, .dtype = BF16, .c_use = ROW_C},
    {"outer_product", .m = 70, .n = 90, .k = 1},

    {"packed_weights", .m = 37, .n = 107, .k = 150, .packed = true},
    {"packed_from_transposed_f16", .m = 15, .n = 50, .k = 600, .dtype = F16, .b = T, .packed = true},
    {"packed_with_one_row", .m = 1, .n = 203, .k = 1203, .dtype = BF16, .packed = true},
    {"packed_with_few_rows", .m = 5, .n = 107, .k = 203, .dtype = F16, .packed = true},
    {"packed_in_parts", .m = 2, .n = 50, .k = 2500, .packed = true},

    {"batches", .m = 17, .n = 19, .k = 23, .outer = 2, .batch = 3, .c_use = FULL_C},
    {"many_tiny_batches", .m = 2, .n = 3, .k = 4, .batch = 1000},
    {"batches_share_b", .m = 7, .n = 50, .k = 23, .outer = 2, .batch = 3, .sharing = SHARED_B, .c_use = ROW_C},
    {"batches_of_one_row_share_b", .m = 1, .n = 50, .k = 99, .batch = 4, .sharing = SHARED_B, .d = CONF_PADDED},
    {"interleaved_batches_share_b", .m = 7, .n = 50, .k = 23, .batch = 3, .sharing = SHARED_B, .a = CONF_INTERLEAVED},
    {"batches_share_a", .m = 17, .n = 19, .k = 23, .batch = 3, .sharing = SHARED_A},
    {"each_side_broadcasts", .m = 17, .n = 19, .k = 23, .outer = 2, .batch = 3, .sharing = CROSSED},
    {"batches_in_parts", .m = 2, .n = 5, .k = 2100, .batch = 3, .epilogue = EPILOGUE},

    {"epilogue", .m = 57, .n = 107, .k = 53, .epilogue = EPILOGUE},
    {"epilogue_follows_alpha_and_c", .m = 20, .n = 41, .k = 35, .alpha = 0.5f, .c_use = C_IS_D, .epilogue = EPILOGUE},
    {"epilogue_in_place_after_several_steps", .m = 19, .n = 35, .k = 1100, .epilogue = EPILOGUE_IN_PLACE},
    {"epilogue_of_batches_that_share_b", .m = 7, .n = 50, .k = 23, .outer = 2, .batch = 3, .sharing = SHARED_B,
     .dtype = F16, .epilogue = EPILOGUE},
    {"epilogue_of_few_columns", .m = 33, .n = 2, .k = 107, .batch = 3, .sharing = SHARED_B, .epilogue = EPILOGUE},
    {"epilogue_into_transposed_d", .m = 37, .n = 41, .k = 35, .d = T, .epilogue = EPILOGUE},
};

// Each function is steep nowhere, so the product's error bounds the result's.
static const char epilogue_text[] = "relu(bias + product) - residual";
enum { BIAS, PRODUCT, RESIDUAL, OPERAND_COUNT };

typedef struct {
  anydim_gemm_args host; ///< As the oracle takes it: with b as a tensor, and with copies of inputs that d overwrites.
  anydim_gemm_args device;
  anydim_tensor operands[OPERAND_COUNT], device_operands[OPERAND_COUNT];
} product;

static void destroy_packed(void *packed) { anydim_packed_weights_destroy(packed); }
static void destroy_expr(void *expr) { anydim_expr_destroy(expr); }

// A shape of [outer, batch, height, width], without the leading axes that are 0.
static anydim_tensor shaped(int64_t outer, int64_t batch, int64_t height, int64_t width) {
  anydim_tensor like = {0};
  if (outer) like.shape[like.rank++] = outer;
  if (batch) like.shape[like.rank++] = batch;
  like.shape[like.rank++] = height;
  like.shape[like.rank++] = width;
  return like;
}

static void add_factors(conf_run *run, const gemm_case *row, product *p) {
  const anydim_dtype dtype = row->dtype ? row->dtype : ANYDIM_F32;
  anydim_tensor a = shaped(row->outer, row->batch, row->m, row->k), b = shaped(row->outer, row->batch, row->k, row->n);
  if (row->sharing == SHARED_A) a = shaped(0, 0, row->m, row->k);
  if (row->sharing == CROSSED) a = shaped(row->outer, row->batch > 0, row->m, row->k);
  if (row->sharing == CROSSED) b = shaped(0, row->batch, row->k, row->n);
  if (row->sharing == SHARED_B || row->packed) b = shaped(0, 0, row->k, row->n);
  p->host.a = conf_input(run, "a", dtype, row->a, a.rank, a.shape);
  p->host.b = conf_input(run, "b", dtype, row->b, b.rank, b.shape);
  if (row->poisoned) {
    ref_set(&p->host.a, row->m - 1, row->k - 1, NAN);
    ref_set(&p->host.b, row->k - 1, row->n - 1, INFINITY);
  }
  p->device.a = conf_to_device(run, p->host.a);
  p->device.b = conf_to_device(run, p->host.b);
  if (!row->packed) return;
  anydim_packed_weights *packed;
  conf_ok(run, anydim_packed_weights_create(conf_context(run), &p->device.b, &packed));
  conf_defer(run, destroy_packed, packed);
  p->device.packed_b = packed;
  p->device.b = (anydim_tensor){0};
}

// `old_d` is what d holds before the call.
static void add_c(conf_run *run, const gemm_case *row, product *p, const anydim_tensor *old_d) {
  anydim_tensor like = p->host.d;
  if (row->c_use == ROW_C) like = (anydim_tensor){.rank = 1, .shape = {row->n}};
  if (row->c_use == COLUMN_C) like = shaped(0, 0, row->m, 1);
  const anydim_dtype dtype = row->c_dtype ? row->c_dtype : p->host.d.dtype;
  p->host.c = row->c_use == C_IS_D ? *old_d : conf_input(run, "c", dtype, row->c, like.rank, like.shape);
  if (row->c_use == NAN_C) ref_fill(&p->host.c, NAN);
  p->device.c = row->c_use == C_IS_D ? p->device.d : conf_to_device(run, p->host.c);
  p->device.beta = p->host.beta = row->c_use == NAN_C ? 0 : -3;
}

static void add_epilogue(conf_run *run, const gemm_case *row, product *p, const anydim_tensor *old_d) {
  anydim_expr *expr;
  conf_ok(run, anydim_expr_create(epilogue_text, NULL, &expr));
  conf_defer(run, destroy_expr, expr);
  p->operands[BIAS] = conf_input(run, "bias", ANYDIM_F32, CONF_DENSE, 1, &row->n);
  p->operands[RESIDUAL] = *old_d;
  p->device_operands[BIAS] = conf_to_device(run, p->operands[BIAS]);
  p->device_operands[RESIDUAL] = row->epilogue == EPILOGUE_IN_PLACE ? p->device.d : conf_to_device(run, *old_d);
  p->device.epilogue = expr;
  p->device.epilogue_operands = p->device_operands;
  p->device.epilogue_operand_count = OPERAND_COUNT;
}

static product *make_product(conf_run *run, const gemm_case *row) {
  product *p = conf_allocate(run, sizeof *p);
  p->host = (anydim_gemm_args)ANYDIM_GEMM_ARGS_INIT;
  if (row->alpha != 0) p->host.alpha = row->alpha;
  p->device = p->host;
  add_factors(run, row, p);

  const anydim_tensor like = shaped(row->outer, row->batch, row->m, row->n);
  const anydim_dtype dtype = row->d_dtype ? row->d_dtype : p->host.a.dtype;
  const anydim_tensor old_d = conf_input(run, "old d", dtype, CONF_DENSE, like.rank, like.shape);
  p->host.d = conf_output(run, "d", dtype, row->d, like.rank, like.shape);
  if (row->c_use == C_IS_D || row->epilogue == EPILOGUE_IN_PLACE) ref_copy(&p->host.d, &old_d);
  p->device.d = conf_to_device(run, p->host.d);
  if (row->c_use != NO_C) add_c(run, row, p, &old_d);
  if (row->epilogue != NO_EPILOGUE) add_epilogue(run, row, p, &old_d);
  return p;
}

static double d_row(const void *data, int64_t row, double *want) {
  const product *p = data;
  const double squared_terms = ref_gemm_row(&p->host, row, want);
  for (int64_t j = 0; p->device.epilogue && j < ref_row_width(&p->host.d); j++)
    want[j] = fmax(ref_get(&p->operands[BIAS], 0, j) + want[j], 0) - ref_get(&p->operands[RESIDUAL], row, j);
  return isfinite(squared_terms) ? squared_terms : 0;
}

static void check(conf_run *run, const product *p) {
  conf_expect_rows(run, "d", &p->host.d, ref_bound(p->host.d.dtype), d_row, p);
}

static void multiply(conf_run *run, const anydim_gemm_args *args) {
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  conf_ok(run, anydim_gemm_query(conf_context(run), args, &info));
  conf_lend_workspace(run, info.workspace_bytes);
  conf_ok(run, anydim_gemm(conf_context(run), args));
}

static void run_case(conf_run *run, const gemm_case *row) {
  const product *p = make_product(run, row);
  multiply(run, &p->device);
  conf_fetch(run);
  check(run, p);
}

// Where bf16 has code of its own, a row that names no dtype runs in it too. The products are exact, so d stays f32.
static void run_row(conf_run *run, const void *data) {
  gemm_case row = *(const gemm_case *)data;
  run_case(run, &row);
  if (row.dtype || !conf_pairs_bf16(run)) return;
  conf_release(run);
  row.dtype = BF16;
  row.d_dtype = ANYDIM_F32;
  run_case(run, &row);
}

// Small as often as not, since that is where the methods change.
static int64_t random_size(ref_random *random, int64_t most) {
  return ref_random_between(random, 1, ref_random_chance(random, 0.35) ? 14 : most);
}

static conf_layout random_factor_layout(ref_random *random) {
  return ref_random_chance(random, 0.3) ? CONF_TRANSPOSED : conf_random_input_layout(random);
}

static gemm_case random_case(ref_random *random) {
  gemm_case row = {.name = "random"};
  row.m = random_size(random, 40);
  row.n = random_size(random, 110);
  row.k = random_size(random, 150);
  if (ref_random_chance(random, 0.25)) {
    row.outer = ref_random_between(random, 0, 2);
    row.batch = ref_random_between(random, 1, 3);
    row.sharing = (sharing)ref_random_between(random, EACH_ITS_OWN, CROSSED);
  }
  if (ref_random_chance(random, 0.5)) {
    row.dtype = ref_random_dtype(random);
    row.c_dtype = ref_random_dtype(random);
    row.d_dtype = ref_random_dtype(random);
  }
  row.a = random_factor_layout(random);
  row.b = random_factor_layout(random);
  row.c = conf_random_input_layout(random);
  row.d = conf_random_output_layout(random);
  row.alpha = ref_random_chance(random, 0.5) ? 1 : -0.75f;
  row.c_use = (c_use)ref_random_between(random, NO_C, C_USE_COUNT - 1);
  if (ref_random_chance(random, 0.25)) row.epilogue = ref_random_chance(random, 0.5) ? EPILOGUE : EPILOGUE_IN_PLACE;
  row.packed = ref_random_chance(random, 0.2);
  return row;
}

static void run_random(conf_run *run) {
  const gemm_case row = random_case(conf_random(run));
  conf_describe(run, "m %" PRId64 ", n %" PRId64 ", k %" PRId64 ", layouts a %#x, b %#x, d %#x%s", row.m, row.n, row.k,
                row.a, row.b, row.d, row.packed ? ", packed" : "");
  run_row(run, &row);
}

const conf_table conf_gemm = {
    .name = "gemm", CONF_ROWS(rows), .run_row = run_row, .random_count = 150, .run_random = run_random};

enum { MAX_MEMBERS = 10 };

typedef struct {
  const char *name;
  int count;
  gemm_case members[MAX_MEMBERS];
} group_case;

static const group_case groups[] = {
    {"empty_group", .count = 0},
    {"different_widths", 3, {{.m = 50, .n = 128, .k = 64}, {.m = 50, .n = 107, .k = 64}, {.m = 50, .n = 96, .k = 64}}},
    {"more_members_and_epilogues_than_one_launch_holds",
     10,
     {{.m = 3, .n = 5, .k = 7},
      {.m = 4, .n = 5, .k = 7},
      {.m = 5, .n = 5, .k = 7},
      {.m = 6, .n = 5, .k = 7},
      {.m = 7, .n = 5, .k = 7},
      {.m = 8, .n = 5, .k = 7},
      {.m = 9, .n = 5, .k = 7},
      {.m = 3, .n = 6, .k = 7},
      {.m = 3, .n = 7, .k = 7, .epilogue = EPILOGUE},
      {.m = 3, .n = 8, .k = 7, .epilogue = EPILOGUE}}},
    {"every_method_with_parts_and_an_empty_member",
     6,
     {{.m = 20, .n = 33, .k = 40, .dtype = F16},
      {.m = 13, .n = 14, .k = 2100},
      {.m = 0, .n = 5, .k = 5},
      {.m = 1, .n = 70, .k = 600, .epilogue = EPILOGUE},
      {.m = 2, .n = 30, .k = 200, .b = T},
      {.m = 14, .n = 13, .k = 2200, .packed = true}}},
};

// A member gives the bits that it gives alone, which a second output receives.
static void run_group(conf_run *run, const void *data) {
  const group_case *group = data;
  const product *products[MAX_MEMBERS];
  const anydim_gemm_args *args[MAX_MEMBERS];
  anydim_tensor alone[MAX_MEMBERS];
  for (int i = 0; i < group->count; i++) {
    products[i] = make_product(run, &group->members[i]);
    args[i] = &products[i]->device;
    alone[i] = conf_output(run, "d alone", args[i]->d.dtype, group->members[i].d, args[i]->d.rank, args[i]->d.shape);
    anydim_gemm_args single = *args[i];
    single.d = conf_to_device(run, alone[i]);
    multiply(run, &single);
  }
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  conf_ok(run, anydim_gemm_grouped_query(conf_context(run), args, group->count, &info));
  conf_lend_workspace(run, info.workspace_bytes);
  conf_ok(run, anydim_gemm_grouped(conf_context(run), args, group->count));
  conf_fetch(run);
  for (int i = 0; i < group->count; i++) {
    check(run, products[i]);
    conf_expect_same(run, "d", &products[i]->host.d, &alone[i]);
  }
}

static void run_random_group(conf_run *run) {
  group_case group = {"random", .count = (int)ref_random_between(conf_random(run), 2, 6)};
  for (int i = 0; i < group.count; i++) group.members[i] = random_case(conf_random(run));
  run_group(run, &group);
}

const conf_table conf_gemm_grouped = {
    .name = "gemm_grouped", CONF_ROWS(groups), .run_row = run_group, .random_count = 6, .run_random = run_random_group};
