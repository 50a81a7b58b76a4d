// Expressions: every layout and dtype through the element-wise kernel, and every way in which the planner fuses.
#include <stdio.h>
#include <string.h>

#include "conformance/case.h"
#include "conformance/tables/short_names.h"
#include "reference/expr.h"

enum { MAX_OPERANDS = 12 };

typedef struct {
  const char
      *shape; // Such as "3x107", or "" for rank 0. NULL repeats the operand before; for `out`, takes the result's.
  anydim_dtype dtype; // f32 unless given.
  conf_layout layout;
} tensor_case;

typedef struct {
  const char *name, *text;
  tensor_case operands[MAX_OPERANDS], out;
  bool in_place; // `out` is the last operand.
  bool unfused;
  anydim_dtype between; // The coarsest dtype that values in between are rounded to, if not f32.
} expr_case;

#define CHAIN "relu(x * scale + bias)"

// clang-format off
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
static const expr_case rows[] = {
  {"one_element", CHAIN, {{"1"}}},
  {"rank_0", CHAIN, {{""}}},
  {"less_than_a_vector", CHAIN, {{"3"}}},
  {"ragged_end", CHAIN, {{"1031"}}},
  {"several_tasks", CHAIN, {{"33001"}}},
  {"no_elements", CHAIN, {{"3x0x5"}}},
  {"no_operands", "1.5 * 2 - inf * (1 > 2 - 2)", .out = {"3x70"}},
  {"bias_over_short_rows", CHAIN, {{"200x107"}, {"107"}}},
  {"bias_over_long_rows", CHAIN, {{"7x1300"}, {"1300", F16}, {"1300"}}},
  // Rows of whole, aligned 16-byte chunks, in whole and in ragged tiles of a GPU's kernel for those.
  {"aligned_rows_of_every_dtype", CHAIN, {{"37x328", BF16}, {"328", F16}, {"37x328"}}},
  {"aligned_rows_into_f16", CHAIN, {{"37x328", BF16}, {"328", F16}, {"37x328"}}, {NULL, F16}},
  {"aligned_short_rows", CHAIN, {{"600x8", BF16}, {"8", BF16}, {"", F16}}, {NULL, BF16}},
  {"aligned_long_rows", "where(x > y, pow(abs(x), y), sin(y)) * y", {{"3x4096"}, {"4096", F16}}},
  {"aligned_with_scalars_and_a_ragged_end", CHAIN, {{"6151", F16}, {""}, {"1", BF16}}, {NULL, F16}},
  {"scale_for_each_row", CHAIN, {{"9x600"}, {"9x1"}, {""}}},
  {"scale_for_each_short_row", CHAIN, {{"300x5"}, {"300x1"}, {"1x1"}}},
  {"outer_sum", "x + y", {{"37x1"}, {"1x91"}}},
  {"rank_8", "x * y", {{"2x1x2x1x2x3x2x5"}, {"2x3x1x2x2x1x2x1", F16}}},
  {"result_broadcasts_to_out", "x * 2", {{"70"}}, {"2x3x70"}},
  {"mixed_dtypes", CHAIN, {{"5x333", F16}, {"5x333", BF16}, {"5x333"}}, {NULL, BF16}},
  {"bool_mask", "where(mask, x * 0.125, -inf)", {{"1x33x65", ANYDIM_BOOL}, {"4x33x65"}}},
  {"bool_is_a_number", "x * mask", {{"700"}, {"700", ANYDIM_BOOL}}},
  {"integers_are_numbers", "x * i + j", {{"700"}, {"700", I32}, {"700", I64}}},
  {"integers_in_any_layout", "i - j + k", {{"40x33", I64, CONF_TRANSPOSED}, {"40x1", I32}, {"", I64}}},
  {"angles_of_positions", "cos(p * f) + sin(p * f)", {{"50x1", I64}, {"32"}}},
  {"functions_may_name_operands", "x * cos + sin * sin(pow) + pow(abs(x), 1.5) + pow(2, -x)", {{"3x99"}}},
  {"bool_result_of_floats", "(x > y) * x", {{"3x1031"}}, {NULL, BOOL}},
  {"bool_result_transposed", "x > y", {{"50x70", BF16}, {"70", I32}}, {NULL, BOOL, CONF_TRANSPOSED}},
  {"bool_result_unfused", "x * 0.25 > y", {{"9x107"}}, {NULL, BOOL}, .unfused = true},
  {"bool_result_of_a_product", "a @ b > 0", {{"9x4"}, {"4x70"}}, {NULL, BOOL}},
  {"exact_copy", "i", {{"3x45x77", I64, CONF_TRANSPOSED}}, {NULL, I32, CONF_PADDED}},
  {"exact_copy_of_bools", "m", {{"45x77", BOOL}}, {NULL, BOOL, CONF_REVERSED}},
  {"exact_without_operands", "2 - 16777215 * 16777215", .out = {"3x70", I64}},
  {"exact_beyond_f32", "i * 16777215 * 1001 + j", {{"33001", I32}, {"33001", I64}}, {NULL, I64}},
  {"exact_operators", "where(m, min(i, j) - abs(i * j), 3 - max(-i, relu(j))) * (i * j)",
   {{"7x99", BOOL}, {"99", I32}, {"7x1", I64}}, {NULL, I64}},
  {"exact_comparisons", "(i < j) + 2 * (i <= i) + 4 * (i > j) + 8 * (5 >= -j) + 16 * (i == j) + 32 * (i != 1)",
   {{"200x1", I64}, {"200", I32}}, {NULL, I32}},
  {"exact_in_place", "n + length", {{"", I32}, {"131", I64}}, .in_place = true},
  {"exact_unfused", "(i * 16777215 + j) * 3", {{"9x107", I32}}, {NULL, I64}, .unfused = true},
  {"causal_mask", "(key <= query) * present", {{"65", I64}, {"33x1", I64}, {"2x1x65", BOOL}}, {NULL, BOOL}},
  {"in_place_with_a_ragged_end", "y + x * x", {{"1031"}}, .in_place = true},
  {"in_place_in_f16", "y + x * x", {{"9x107", F16, CONF_PADDED}}, .in_place = true},
  {"in_place_transposed", "y + x * x", {{"50x70"}, {"50x70", .layout = CONF_TRANSPOSED}}, .in_place = true},
  {"copy", "x", {{"3x1000"}}},
  {"copy_converts", "x", {{"3x1000"}}, {NULL, F16}},
  {"copy_transposes", "x", {{"2x139x131", .layout = CONF_TRANSPOSED}}},
  {"copy_transposes_16_bits", "x", {{"45x77", BF16}}, {NULL, F16, CONF_TRANSPOSED}},
  {"copy_swaps_heads_and_positions", "x", {{"2x3x40x107", .layout = CONF_INTERLEAVED}}},
  {"copy_short_rows", "x", {{"999x3", .layout = CONF_PADDED}}, {.layout = CONF_REVERSED}},
  {"copy_rows_of_bf16", "x", {{"3x107x64", BF16, CONF_INTERLEAVED}}, {NULL, BF16, CONF_PADDED}},
  {"copy_repeats_a_row_of_i64", "i", {{"45", I64}}, {"7x45", I64}},
  {"short_rows_scaled_one_by_one", "x * s + y * t", {{"99x21"}, {"99x1", BF16}, {"99x21"}, {"99x1"}}},
  {"copy_in_place", "x", {{"9x107", .layout = CONF_PADDED}}, .in_place = true},
  {"every_second_element", "where(m, x, y) + z", {{"3x96", BOOL, CONF_EVERY_SECOND}, {"3x96", BF16, CONF_EVERY_SECOND},
   {"96", F16, CONF_EVERY_SECOND}, {"3x96", .layout = CONF_EVERY_SECOND}}},
  {"precedence", "a - b - c / 2 / 4 * -a + (a < b + 1) - -+-c", {{"200"}}},
  {"every_comparison", "(a < b) + 2 * (a <= a) + 4 * (a > b) + 8 * (0.5 >= b) + 16 * (a == b) + 32 * (m != 1)",
   {{"200"}, {"200"}, {"200", ANYDIM_BOOL}}},
  {"mirrored_operators", "1 - exp(x) + 2 / (1 + abs(x)) + (0 < tanh(x)) + (0 <= -x) * (1 > x * x)", {{"200"}}},
  {"shared_subexpressions", "tanh(a * b) * (a * b) + tanh(a * b) / (2 + erf(a * b))", {{"200"}}},
  {"too_many_inputs_are_split", "a * b + c * d + e * f + g * h + i * j + k * l", {{"3x99"}}},
  {"unfused", "gelu(x * scale + bias) * x", {{"30x107"}, {"107"}}, .unfused = true},
  {"unfused_in_f16", CHAIN, {{"1031", F16}}, {NULL, F16}, .unfused = true, .between = F16},
  {"product", "a @ b", {{"13x29"}, {"29x107"}}},
  {"product_with_an_epilogue", "gelu(a @ b + bias) + residual", {{"33x20"}, {"20x107"}, {"107"}, {"33x107", F16}}},
  {"epilogue_in_place", "1.2 * (a @ b) + 0.5 * c", {{"20x600"}, {"600x70"}, {"20x70"}}, .in_place = true},
  {"epilogue_into_a_transposed_out", "relu(a @ b + bias)", {{"40x9"}, {"9x35"}, {"35"}}, {.layout = CONF_TRANSPOSED}},
  {"epilogue_of_one_row", "silu(a @ b) * c", {{"1x50", BF16}, {"50x700", BF16}, {"700"}}},
  {"epilogue_of_a_batch", "a @ b * 0.5 + mask", {{"2x3x9x8"}, {"3x8x11"}, {"2x1x1x11"}}},
  {"epilogue_uses_the_product_twice", "(a @ b) * sigmoid(a @ b)", {{"9x8"}, {"8x70"}}},
  {"swiglu", "silu(x @ w1) * (x @ w3)", {{"2x9x24"}, {"24x50"}}},
  {"two_layers", "relu(x @ w1 + b1) @ w2 + x", {{"9x24"}, {"24x50"}, {"50"}, {"50x24"}}},
  {"computed_side_takes_the_other_dtype", "relu(x @ w1) @ w2", {{"9x24", F16}, {"24x50", F16}, {"50x7", F16}},
   .between = F16},
  {"f32_on_16_bit_weights", "x @ w + y @ v", {{"37x53"}, {"53x107", BF16}, {"37x70"}, {"70x107", F16, CONF_TRANSPOSED}}},
  {"f32_row_on_16_bit_weights", "x @ w + y @ v", {{"1x203"}, {"203x300", F16}, {"1x1208"}, {"1208x300", BF16, CONF_TRANSPOSED}}},
  {"f32_batches_on_16_bit_weights", "x @ w", {{"2x3x60x40"}, {"3x40x136", BF16}}},
  {"f32_on_one_16_bit_column", "x @ w", {{"203x107"}, {"107x1", BF16}}},
  {"f32_on_f16_weights_in_several_tiles", "x @ w", {{"139x41"}, {"41x259", F16}}},
  {"epilogue_of_rare_operands", "sin(a @ b) + pow(2, c) + i", {{"9x8", F16}, {"8x70", F16}, {"70"}, {"9x1", I64}}},
  {"both_sides_computed", "(a * 2) @ (b + 1)", {{"9x24", F16}, {"24x5"}}},
  {"product_broadcast_by_its_region", "a @ b + c", {{"1x24"}, {"24x50"}, {"3x7x50"}}},
  {"vector_times_matrix", "a @ b + c", {{"24"}, {"3x24x50"}, {"50"}}},
  {"matrix_times_vector", "a @ b + c", {{"3x50x24"}, {"24"}, {"50"}}},
  {"vector_times_vector", "abs(a @ b)", {{"240"}}},
  {"empty_inner_size", "exp(a) @ b + c", {{"5x0"}, {"0x7"}, {"7"}}},
  {"unfused_products", "silu(x @ w1) * (x @ w3)", {{"9x24"}, {"24x50"}}, .unfused = true},
};
// clang-format on

static anydim_tensor described(const tensor_case *description) {
  anydim_tensor tensor = {.dtype = description->dtype ? description->dtype : ANYDIM_F32};
  for (const char *at = description->shape; at && *at; tensor.rank++) {
    for (; *at && *at != 'x'; at++) tensor.shape[tensor.rank] = 10 * tensor.shape[tensor.rank] + (*at - '0');
    at += *at == 'x';
  }
  return tensor;
}

typedef struct {
  ref_expr *reference;
  anydim_tensor out;
  anydim_dtype between;
} answer;

static double oracle(const void *data, int64_t row, double *want) {
  const answer *a = data;
  const double squared_terms = ref_expr_row(a->reference, &a->out, a->between, row, want);
  for (int64_t j = 0; a->out.dtype == BOOL && j < ref_row_width(&a->out); j++) want[j] = want[j] != 0;
  return squared_terms;
}

static void destroy_expr(void *expr) { anydim_expr_destroy(expr); }
static void destroy_reference(void *reference) { ref_expr_destroy(reference); }

static anydim_expr *compile(conf_run *run, const char *text, bool unfused) {
  anydim_expr_options options = ANYDIM_EXPR_OPTIONS_INIT;
  options.fusion = unfused ? ANYDIM_FUSION_NONE : ANYDIM_FUSION_FULL;
  anydim_expr *expr;
  conf_ok(run, anydim_expr_create(text, &options, &expr));
  conf_defer(run, destroy_expr, expr);
  return expr;
}

static anydim_tensor create_out(conf_run *run, const tensor_case *description, const anydim_expr *expr,
                                const anydim_tensor *operands) {
  const anydim_tensor given = described(description);
  anydim_expr_info info = ANYDIM_EXPR_INFO_INIT;
  conf_ok(run, anydim_expr_describe(expr, operands, anydim_expr_operand_count(expr), &info));
  return conf_output(run, "out", given.dtype, description->layout, description->shape ? given.rank : (int)info.rank,
                     description->shape ? given.shape : info.shape);
}

static void run_row(conf_run *run, const void *data) {
  const expr_case *row = data;
  anydim_evaluate_args args = ANYDIM_EVALUATE_ARGS_INIT;
  anydim_tensor operands[MAX_OPERANDS], on_device[MAX_OPERANDS];
  args.expr = compile(run, row->text, row->unfused);
  args.operands = on_device;
  args.operand_count = anydim_expr_operand_count(args.expr);
  const tensor_case *latest = row->operands;
  for (int i = 0; i < args.operand_count; i++) {
    if (row->operands[i].shape) latest = &row->operands[i];
    const anydim_tensor t = described(latest);
    operands[i] = conf_input(run, anydim_expr_operand_name(args.expr, i), t.dtype, latest->layout, t.rank, t.shape);
    if (t.dtype == I32 || t.dtype == I64) ref_fill_integers(&operands[i], conf_random(run), -100, 100);
    on_device[i] = conf_to_device(run, operands[i]);
  }
  answer right = {ref_expr_create(row->text, operands),
                  create_out(run, row->in_place ? latest : &row->out, args.expr, operands),
                  ref_coarser(row->between, ANYDIM_F32)};
  if (!right.reference) conf_fail(run, "no memory for the reference");
  conf_defer(run, destroy_reference, right.reference);
  if (row->in_place) ref_copy(&right.out, &operands[args.operand_count - 1]);
  args.out = conf_to_device(run, right.out);
  if (row->in_place) on_device[args.operand_count - 1] = args.out;

  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  conf_ok(run, anydim_evaluate_query(conf_context(run), &args, &info));
  conf_lend_workspace(run, info.workspace_bytes);
  conf_ok(run, anydim_evaluate(conf_context(run), &args));
  conf_fetch(run);
  const bool is_exact = ref_bound(right.out.dtype) == 0; // An integer or a bool.
  conf_expect_rows(run, "out", &right.out, is_exact ? 0 : ref_bound(ref_coarser(right.out.dtype, right.between)),
                   oracle, &right);
}

// A # is a subexpression. The guards keep values within f32's range, which float64 would not leave.
static const char *const forms[] = {
    "# + #",   "# - #",   "(# + #)",          "(#) * #",      "(# - #) * (#)",     "(#) / (abs(#) + 0.5)",
    "-#",      "(# < #)", "(# >= 0.25)",      "min(#, #)",    "max(#, #)",         "where(# > #, #, #)",
    "relu(#)", "gelu(#)", "gelu_tanh(#)",     "silu(#)",      "sigmoid(#)",        "exp(min(#, 3))",
    "tanh(#)", "erf(#)",  "log(abs(#) + .1)", "sqrt(abs(#))", "rsqrt(1 + abs(#))",
};

typedef struct {
  ref_random *random;
  int names; // The letters from a.
  bool has_products;
  char text[ANYDIM_MAX_EXPR_LENGTH];
  size_t length;
} writer;

static int64_t pick(writer *w, int64_t count) { return ref_random_between(w->random, 0, count - 1); }

static void write_leaf(writer *w) {
  char *end = w->text + w->length;
  const size_t room = sizeof w->text - w->length;
  const int name = 'a' + (int)pick(w, w->names);
  if (w->has_products && pick(w, 4) == 0)
    w->length += (size_t)snprintf(end, room, "(x @ %c)", 'v' + (int)pick(w, 2));
  else if (pick(w, 5) == 0)
    w->length += (size_t)snprintf(end, room, "%de-1", (int)pick(w, 30));
  else
    w->length += (size_t)snprintf(end, room, "%c", name);
}

static void write_expression(writer *w, int depth) {
  if (depth == 0 || w->length > sizeof w->text / 2) {
    write_leaf(w);
    return;
  }
  for (const char *at = forms[pick(w, sizeof forms / sizeof *forms)]; *at; at++) {
    if (*at == '#')
      write_expression(w, pick(w, 8) == 0 ? 0 : depth - 1);
    else
      w->text[w->length++] = *at;
  }
}

// The sizes from `first_axis` on, each of which may be replaced by 1.
static const char *shape_text(conf_run *run, const int64_t *shape, int first_axis, int rank, double chance_of_1) {
  enum { BYTES = 64 };
  char *text = conf_allocate(run, BYTES);
  for (int axis = first_axis; axis < rank; axis++)
    snprintf(text + strlen(text), BYTES - strlen(text), "%s%d", *text ? "x" : "",
             ref_random_chance(conf_random(run), chance_of_1) ? 1 : (int)shape[axis]);
  return text;
}

static tensor_case random_operand(conf_run *run, const int64_t *shape, int rank) {
  ref_random *random = conf_random(run);
  const bool whole = ref_random_chance(random, 0.5);
  tensor_case operand;
  operand.shape = shape_text(run, shape, whole ? 0 : (int)ref_random_between(random, 0, rank), rank, whole ? 0 : 0.3);
  operand.dtype = ref_random_chance(random, 0.1) ? ANYDIM_BOOL : ref_random_dtype(random);
  operand.layout = conf_random_input_layout(random);
  return operand;
}

static void run_random(conf_run *run) {
  ref_random *random = conf_random(run);
  writer w = {.random = random, .names = (int)ref_random_between(random, 1, MAX_OPERANDS - 3)};
  w.has_products = ref_random_chance(random, 0.3);
  write_expression(&w, (int)ref_random_between(random, 1, 7));
  const int rank = (int)ref_random_between(random, w.has_products ? 2 : 1, 4);
  int64_t shape[4], elements_left = 60000 / ((int64_t)w.length + 10);
  for (int axis = rank - 1; axis >= 0; axis--) {
    shape[axis] = ref_random_between(random, 1, axis > 0 && elements_left > 40 ? 40 : elements_left);
    elements_left /= shape[axis];
  }
  const int64_t depth = ref_random_between(random, 1, 12);
  const int64_t left[] = {shape[rank > 1 ? rank - 2 : 0], depth}, right[] = {depth, shape[rank - 1]};
  const anydim_dtype side_dtype = ref_random_dtype(random);

  expr_case row = {.text = w.text, .unfused = ref_random_chance(random, 0.2)};
  const anydim_expr *expr = compile(run, w.text, false);
  for (int i = 0; i < anydim_expr_operand_count(expr); i++) {
    const char name = *anydim_expr_operand_name(expr, i);
    row.operands[i] = random_operand(run, shape, rank);
    if (name < 'v') continue;
    row.operands[i].shape = shape_text(run, name == 'x' ? left : right, 0, 2, 0);
    row.operands[i].dtype = side_dtype;
  }
  row.out.dtype = row.unfused ? ANYDIM_F32 : ref_random_dtype(random);
  row.out.layout = conf_random_output_layout(random);
  conf_describe(run, "%s within %s: %s", row.unfused ? "unfused" : "fused", shape_text(run, shape, 0, rank, 0), w.text);
  run_row(run, &row);
}

const conf_table conf_expr = {
    .name = "expr", CONF_ROWS(rows), .run_row = run_row, .random_count = 150, .run_random = run_random};
