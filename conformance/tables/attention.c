// Attention, forward and backward. Rows with many queries meet a prefill kernel, and those with few a decode kernel.
#include "conformance/attention/problem.h"
#include "conformance/tables/short_names.h"

// One query of four heads, over a cache that they share.
#define DECODE DECODE_KERNEL, .seq = 1, .heads = 4, .kv_heads = 1

// One logit wins by far, so the logits' rounding needs no allowance. grad_q and grad_k are then 0, which has no
// relative error to check.
#define ONE_KEY_WINS .kv_seq = 300, .spread = 1e5, .without_gradients = GRAD_Q | GRAD_K

static void fill_mask_rows(const anydim_attention_args *args, double value) {
  for (int64_t row = 0; row < ref_row_count(&args->mask); row += 3)
    for (int64_t j = 0; j < ref_row_width(&args->mask); j++) ref_set(&args->mask, row, j, value);
}

static double removing(const anydim_tensor *mask) { return mask->dtype == BOOL ? 0 : -INFINITY; }

static double keeping(const anydim_tensor *mask) { return mask->dtype == BOOL ? 1 : 0; }

// A band of 300 keys that moves with the row, which leaves blocks whole, cut and empty.
static void mask_all_but_a_band(const anydim_attention_args *args) {
  const anydim_tensor *mask = &args->mask;
  for (int64_t row = 0; row < ref_row_count(mask); row++)
    for (int64_t j = 0; j < ref_row_width(mask); j++)
      ref_set(mask, row, j, j >= 5 * row && j < 5 * row + 300 ? keeping(mask) : removing(mask));
}

// Not in a tile's first row, nor at either end of its keys.
static void mask_one_score(const anydim_attention_args *args) {
  ref_fill(&args->mask, keeping(&args->mask));
  ref_set(&args->mask, 7, 5, args->mask.dtype == BOOL ? 0 : 3);
}

static void mask_whole_rows(const anydim_attention_args *args) { fill_mask_rows(args, removing(&args->mask)); }

static void lowest_in_whole_rows(const anydim_attention_args *args) {
  fill_mask_rows(args, -ref_largest(args->mask.dtype));
}

// Left padding: a row's running maximum stays at -inf through several blocks of keys.
static void mask_all_but_last_keys(const anydim_attention_args *args) {
  const anydim_tensor padding = ref_slice(&args->mask, 3, 0, args->k.shape[2] - 9);
  ref_fill(&padding, removing(&args->mask));
}

// Padding as most models write it: with the dtype's lowest value, and not -inf.
static void lowest_in_first_keys(const anydim_attention_args *args) {
  const anydim_tensor padding = ref_slice(&args->mask, 3, 0, args->k.shape[2] - 9);
  ref_fill(&padding, -ref_largest(args->mask.dtype));
}

// A causal mask with 10 tokens of left padding, whose own rows are fully masked.
static void lowest_in_padding_and_future(const anydim_attention_args *args) {
  for (int64_t i = 0; i < ref_row_count(&args->mask); i++)
    for (int64_t j = 0; j < ref_row_width(&args->mask); j++)
      ref_set(&args->mask, i, j, j >= 10 && j <= i ? 0 : -ref_largest(args->mask.dtype));
}

// Each row's largest logit then belongs to several keys, which share the weight however large it is.
static void seven_keys_repeat(const anydim_attention_args *args) {
  for (int64_t j = 7; j < ref_row_count(&args->k); j++)
    for (int64_t d = 0; d < ref_row_width(&args->k); d++) ref_set(&args->k, j, d, ref_get(&args->k, j % 7, d));
}

// Every third row's logits leap by 25 at key 40, and by 95 at key 560. Weights that were still relative to the first
// keys would then be near 2^40, and past f32's range.
static void leaping_mask(const anydim_attention_args *args) {
  for (int64_t row = 0; row < ref_row_count(&args->mask); row++)
    for (int64_t key = 0; key < ref_row_width(&args->mask); key++)
      ref_set(&args->mask, row, key, row % 3 != 0 || key < 40 ? 0 : key < 560 ? 25 : 120);
}

static void leaping_mask_on_huge_values(const anydim_attention_args *args) {
  leaping_mask(args);
  for (int64_t row = 0; row < ref_row_count(&args->v); row++)
    for (int64_t d = 0; d < ref_row_width(&args->v); d++)
      ref_set(&args->v, row, d, 0x1p100 * ref_get(&args->v, row, d));
}

// Every block of keys raises the maximum, far enough in all to overflow a softmax that does not follow it.
static void rising_mask(const anydim_attention_args *args) {
  for (int64_t j = 0; j < args->k.shape[2]; j++) ref_set(&args->mask, 0, j, (double)(j - args->k.shape[2]) / 2);
}

static void nan_in_middle_key(const anydim_attention_args *args) {
  const anydim_tensor key = ref_slice(&args->k, 2, args->k.shape[2] / 2, 1);
  ref_fill(&key, NAN);
}

static void nan_in_last_key(const anydim_attention_args *args) {
  const anydim_tensor key = ref_slice(&args->k, 2, args->k.shape[2] - 1, 1);
  ref_fill(&key, NAN);
}

static void nan_in_masked_key(const anydim_attention_args *args) {
  nan_in_middle_key(args);
  for (int64_t row = 1; row < ref_row_count(&args->mask); row++) ref_set(&args->mask, row, args->k.shape[2] / 2, 0);
}

static void nan_in_one_query(const anydim_attention_args *args) { ref_set(&args->q, 2, 1, NAN); }

// A kernel may multiply a removed key's value by a weight of 0, if a neighbouring key or query needs the product.
static void nan_in_value_225(const anydim_attention_args *args) { ref_set(&args->v, 225, 0, NAN); }

static void uniform_weights_on_fours(const anydim_attention_args *args) {
  ref_fill(&args->q, 0);
  ref_fill(&args->v, 4);
}

// q·k is far beyond the largest f16, though no input is.
static void large_halves(const anydim_attention_args *args) {
  ref_fill_normal(&args->q, 1, 0, 1024);
  ref_fill_normal(&args->k, 2, 0, 1024);
}

static void subnormal_values(const anydim_attention_args *args) { ref_fill_normal(&args->v, 1, 0, 0x1p-17); }

// The first key draws most of the attention. Each other weight is subnormal as an f16, and together they are not small.
static void first_key_is_a_sink(const anydim_attention_args *args) {
  ref_fill(&args->mask, 0);
  ref_set(&args->mask, 0, 0, 11);
  ref_fill_normal(&args->v, 1, 4, 1);
}

// clang-format off
static const attention_case rows[] = {
  // Shapes.
  {"round_head_dim_matches_reference", .heads = 1, .seq = 128, .head_dim = 64},
  {"odd_head_dim_matches_reference", .seq = 49, .kv_seq = 65, .head_dim = 107},
  {"sharp_softmax_matches_reference", .seq = 49, .kv_seq = 65, .head_dim = 107, .spread = 3},
  {"one_of_everything", DECODE_KERNEL, .heads = 1, .seq = 1, .head_dim = 1},
  {"one_key", .kv_seq = 1},
  {"head_dim_of_one", .head_dim = 1, .value_dim = 19},
  {"value_dim_of_one", .value_dim = 1},
  {"several_blocks_each_way", .heads = 1, .seq = 277, .kv_seq = 531, .head_dim = 9, .spread = 3},
  {"long_causal_sequence", .heads = 1, .seq = 1100, .head_dim = 4, .causal = true, .too_large_to_emulate = true},
  {"many_keys_are_split", .heads = 1, .seq = 70, .kv_seq = 9000, .head_dim = 4, .too_large_to_emulate = true},
  {"queries_just_over_a_tile", .heads = 1, .seq = 197, .kv_seq = 50},
  {"batches_and_heads_stay_apart", .batch = 3, .heads = 5, .seq = 19, .kv_seq = 23},
  {"heads_share_keys_in_groups", .batch = 2, .heads = 6, .kv_heads = 2, .seq = 21},
  {"all_heads_share_keys", .heads = 7, .kv_heads = 1, .seq = 13, .kv_seq = 70},
  {"dim_512_with_shared_heads", .heads = 4, .kv_heads = 2, .seq = 21, .kv_seq = 17, .head_dim = 512, .dtype = BF16},
  {"dims_192_and_128", .heads = 1, .seq = 43, .kv_seq = 70, .head_dim = 192, .value_dim = 128},
  {"dims_576_and_512", .heads = 1, .seq = 41, .kv_seq = 35, .head_dim = 576, .value_dim = 512},
  {"largest_dims", .heads = 1, .seq = 42, .kv_seq = 35, .head_dim = 1024},
  {"dims_just_under_the_largest", .heads = 1, .seq = 42, .kv_seq = 18, .head_dim = 1023, .value_dim = 1021, .dtype = F16},
  {"batch_of_65536", DECODE_KERNEL, .batch = 65536, .heads = 1, .seq = 1, .kv_seq = 2, .head_dim = 1,
   .too_large_to_emulate = true},
  {"heads_to_65536", DECODE_KERNEL, .heads = 65536, .kv_heads = 32768, .seq = 1, .kv_seq = 2, .head_dim = 1,
   .too_large_to_emulate = true},
  {"lse_is_optional", .without_lse = true},
  {"no_keys_give_zeros", .kv_seq = EMPTY},
  {"no_queries_give_zero_gradients", "none", .seq = EMPTY, .kv_seq = 5, .mask = F32, .mask_axes = "k"},
  {"empty_batch_is_no_work", "none", .batch = EMPTY},

  // Decoding.
  {"decode_one_query", DECODE_KERNEL, .seq = 1, .kv_seq = 300, .head_dim = 64},
  {"decode_odd_dims", DECODE, .kv_seq = 131, .head_dim = 107, .value_dim = 45, .spread = 3},
  {"decode_f16", DECODE_KERNEL, .seq = 1, .heads = 8, .kv_heads = 2, .kv_seq = 257, .head_dim = 128, .dtype = F16},
  {"decode_bf16", DECODE, .kv_seq = 257, .head_dim = 72, .dtype = BF16},
  {"decode_f32_query_on_f16_cache", DECODE, .kv_seq = 99, .head_dim = 107, .dtype = F16, .q_dtype = F32,
   .out_dtype = F32, .grad_dtype = F32},
  {"decode_many_heads_on_one_cache", .seq = 1, .heads = 71, .kv_heads = 1, .kv_seq = 67},
  {"decode_dims_576_and_512", DECODE, .kv_seq = 67, .head_dim = 576, .value_dim = 512},
  {"decode_largest_dims", DECODE_KERNEL, .seq = 2, .heads = 1, .kv_seq = 40, .head_dim = 1024},
  // Between one vector of rows and two, wide heads are still streamed.
  {"a_few_more_queries_than_lanes", CONF_ANY_KERNEL, .seq = 19, .kv_seq = 130, .head_dim = 128, .causal = true,
   .align = END, .mask = BOOL},
  {"most_queries_that_are_streamed", CONF_ANY_KERNEL, .kv_heads = 1, .seq = 16, .kv_seq = 70, .head_dim = 500,
   .dtype = F32, .mask = F32, .mask_axes = "qk", .dropout = 0.1},
  {"decode_one_head_of_32768_keys", DECODE_KERNEL, .seq = 1, .heads = 1, .kv_seq = 32768, .head_dim = 4, .spread = 3},
  {"decode_several_queries_causally", DECODE_KERNEL, .seq = 3, .kv_heads = 1, .kv_seq = 1025, .causal = true, .align = END},
  {"decode_window_far_into_the_cache", DECODE, .kv_seq = 5000, .head_dim = 8, .window = WINDOW(700, 0), .align = END},
  {"decode_aligned_at_the_start_sees_one_key", DECODE, .kv_seq = 50, .causal = true, .align = START},
  {"decode_no_keys_give_zeros", DECODE, .kv_seq = EMPTY},
  {"decode_without_lse", DECODE, .kv_seq = 4100, .head_dim = 8, .without_lse = true},

  // Dtypes.
  {"f16_matches_reference", .kv_seq = 70, .head_dim = 72, .dtype = F16},
  {"bf16_matches_reference", .kv_seq = 70, .head_dim = 72, .dtype = BF16},
  {"sharp_f16_at_an_odd_dim", .seq = 43, .head_dim = 107, .dtype = F16, .spread = 3},
  {"sharp_bf16_at_an_odd_dim", .seq = 43, .head_dim = 107, .dtype = BF16, .spread = 3},
  {"f32_results_from_bf16", .head_dim = 43, .dtype = BF16, .out_dtype = F32, .grad_dtype = F32},
  {"every_tensor_has_its_own_dtype", .dtype = F16, .q_dtype = BF16, .out_dtype = F32, .grad_dtype = BF16, .mask = F32},
  {"f16_products_do_not_overflow", .dtype = F16, .head_dim = 16, .scale = SCALE(0x1p-22f), .prepare = large_halves,
   .grad_dtype = F32},
  {"f16_subnormals_are_kept", .dtype = F16, .out_dtype = F32, .grad_dtype = F32, .prepare = subnormal_values},
  {"f16_weights_beside_a_sink_are_kept", DECODE_KERNEL, .seq = 1, .heads = 1, .kv_seq = 2000, .dtype = F16, .mask = F32,
   .mask_axes = "k", .prepare = first_key_is_a_sink, .gradients = FORWARD_ONLY},
  {"long_f16_sum_is_exact", .heads = 1, .seq = 17, .kv_seq = 32768, .head_dim = 1, .dtype = F16,
   .prepare = uniform_weights_on_fours, .exact = true, .gradients = FORWARD_ONLY},
  {"decode_long_f16_sum_is_exact", DECODE_KERNEL, .heads = 1, .seq = 1, .kv_seq = 32768, .head_dim = 2, .dtype = F16,
   .prepare = uniform_weights_on_fours, .exact = true, .gradients = FORWARD_ONLY},

  // Positions.
  {"causal_needs_no_alignment_when_square", .heads = 1, .seq = 270, .head_dim = 8, .causal = true},
  {"causal_at_the_start", .kv_seq = 90, .causal = true, .align = START},
  {"causal_at_the_end", .kv_seq = 150, .causal = true, .align = END, .spread = 3},
  {"causal_with_more_queries_than_keys", .seq = 90, .kv_seq = 20, .causal = true, .align = START},
  {"causal_with_shared_heads", .heads = 6, .kv_heads = 2, .seq = 11, .kv_seq = 75, .causal = true, .align = END},
  {"rows_without_keys_are_zero", DECODE_KERNEL, .seq = 5, .kv_seq = 2, .head_dim = 64, .causal = true, .align = END},
  {"whole_tiles_without_keys_are_zero", .seq = 150, .kv_seq = 9, .causal = true, .align = END},
  {"offset_moves_queries_on", .kv_seq = 90, .causal = true, .align = START, .offset = 29},
  {"offset_moves_queries_back", .causal = true, .offset = -7},
  {"offset_alone_changes_nothing", .kv_seq = 50, .offset = -1000},
  {"window_on_both_sides", .heads = 1, .seq = 300, .head_dim = 8, .window = WINDOW(70, 33)},
  {"window_on_the_left_only", .seq = 70, .window = WINDOW(5, -1)},
  {"window_on_the_right_only", .seq = 70, .window = WINDOW(-1, 5)},
  {"window_of_one_key", .seq = 70, .window = WINDOW(0, 0)},
  {"window_crosses_the_largest_blocks", .heads = 2, .kv_heads = 1, .seq = 600, .kv_seq = 1150, .head_dim = 3,
   .window = WINDOW(530, 1), .align = END},
  {"causal_cuts_the_window", .kv_seq = 400, .causal = true, .window = WINDOW(40, 40), .align = END},
  {"window_slides_off_the_keys", .seq = 100, .kv_seq = 30, .window = WINDOW(10, 3), .align = START},
  {"largest_window_keeps_every_key", .kv_seq = 50, .window = WINDOW(INT64_MAX, INT64_MAX), .align = END},
  {"largest_offset_keeps_every_key", .kv_seq = 50, .causal = true, .offset = INT64_MAX, .align = END},
  {"lowest_offset_keeps_no_key", .kv_seq = 20, .causal = true, .offset = INT64_MIN, .align = END},
  {"largest_offset_and_window_cancel", .offset = INT64_MAX, .window = WINDOW(INT64_MAX, INT64_MAX)},
  {"lowest_offset_and_largest_window_cancel", .offset = INT64_MIN, .window = WINDOW(INT64_MAX, INT64_MAX)},
  {"decode_largest_offset_and_window_cancel", DECODE, .kv_seq = 50, .offset = INT64_MAX,
   .window = WINDOW(INT64_MAX - 20, 0), .align = START},

  // Lengths.
  {"keys_beyond_lengths_are_unused", .batch = 3, .kv_seq = 90, .kv_lengths = LENGTHS(90, 1, 47)},
  {"lengths_are_clamped", .batch = 4, .heads = 1, .kv_lengths = LENGTHS(INT32_MIN, -1, 38, INT32_MAX)},
  {"lengths_move_the_end", .batch = 3, .kv_seq = 90, .kv_lengths = LENGTHS(66, 0, 20), .causal = true, .align = END},
  {"decode_keys_beyond_lengths_are_unused", DECODE, .batch = 4, .kv_seq = 1100, .head_dim = 19, .dtype = F16,
   .kv_lengths = LENGTHS(1, 1025, 0, 513), .causal = true, .align = END},
  {"capacity_does_not_change_the_bits", .heads = 1, .kv_seq = 3000, .head_dim = 8, .kv_lengths = LENGTHS(300),
   .same_as_plain = true},
  {"decode_capacity_does_not_change_the_bits", DECODE, .kv_seq = 40000, .head_dim = 3, .kv_lengths = LENGTHS(4500),
   .same_as_plain = true},
  {"decode_short_cache_has_the_bits_of_a_long_one", DECODE, .kv_seq = 9000, .head_dim = 5, .kv_lengths = LENGTHS(30),
   .same_as_plain = true},

  // Masks.
  {"boolean_mask", .batch = 2, .kv_seq = 70, .mask = BOOL},
  {"f32_mask", .batch = 2, .kv_seq = 70, .mask = F32},
  {"f16_mask", .dtype = F16, .mask = F16},
  {"bf16_mask", .dtype = BF16, .mask = BF16},
  {"mask_shared_by_batches_and_heads", .batch = 2, .mask = F32, .mask_axes = "11qk"},
  {"mask_shared_by_heads_and_queries", .batch = 2, .mask = F32, .mask_axes = "b11k"},
  {"boolean_mask_shared_by_batches_and_heads", .batch = 2, .mask = BOOL, .mask_axes = "11qk"},
  {"boolean_mask_shared_by_heads_and_queries", .batch = 2, .mask = BOOL, .mask_axes = "b11k"},
  {"mask_shared_by_keys", .mask = BOOL, .mask_axes = "hq1"},
  {"mask_of_rank_zero", .mask = F32, .mask_axes = ""},
  {"mask_follows_the_query_head", .heads = 4, .kv_heads = 2, .seq = 9, .kv_seq = 40, .mask = F32, .mask_axes = "hqk"},
  {"shared_mask_gradient_spans_blocks", .seq = 140, .kv_seq = 270, .head_dim = 3, .mask = F32, .mask_axes = "qk"},
  {"decode_boolean_mask", DECODE, .batch = 2, .kv_seq = 133, .mask = BOOL},
  {"decode_f16_mask", DECODE, .batch = 2, .kv_seq = 133, .mask = F16, .mask_axes = "b11k"},
  {"boolean_mask_may_be_a_band", .heads = 1, .seq = 70, .kv_seq = 800, .head_dim = 8, .mask = BOOL,
   .prepare = mask_all_but_a_band},
  {"additive_mask_may_be_a_band", .heads = 1, .seq = 70, .kv_seq = 800, .head_dim = 8, .mask = F32,
   .prepare = mask_all_but_a_band},
  {"mask_may_remove_one_score", .mask = BOOL, .prepare = mask_one_score},
  {"mask_may_raise_one_score", .mask = F32, .prepare = mask_one_score},
  {"false_rows_are_zero", .mask = BOOL, .prepare = mask_whole_rows},
  {"rows_of_minus_infinity_are_zero", .mask = F32, .prepare = mask_whole_rows},
  {"decode_false_rows_are_zero", DECODE, .kv_seq = 2100, .head_dim = 8, .mask = BOOL, .prepare = mask_whole_rows},
  {"keys_may_start_late", .kv_seq = 600, .mask = BOOL, .mask_axes = "b11k", .prepare = mask_all_but_last_keys},
  {"decode_keys_may_start_late", DECODE, .kv_seq = 4500, .head_dim = 8, .mask = F16, .mask_axes = "b11k",
   .prepare = mask_all_but_last_keys},
  {"lowest_value_pads_keys", .heads = 1, .kv_seq = 300, .mask = F32, .prepare = lowest_in_first_keys},
  {"decode_lowest_value_pads_keys", DECODE, .kv_seq = 4500, .head_dim = 8, .mask = F32, .mask_axes = "b11k",
   .prepare = lowest_in_first_keys},
  {"rows_of_lowest_f32_attend_to_all", .kv_seq = 150, .mask = F32, .prepare = lowest_in_whole_rows},
  {"rows_of_lowest_bf16_attend_to_all", .dtype = BF16, .mask = BF16, .prepare = lowest_in_whole_rows},
  {"rows_of_lowest_f16_attend_to_all", .dtype = F16, .mask = F16, .prepare = lowest_in_whole_rows,
   .largest_logit = 65504},
  {"decode_rows_of_lowest_f32_attend_to_all", DECODE, .kv_seq = 4500, .head_dim = 8, .mask = F32,
   .prepare = lowest_in_whole_rows},
  {"left_padding_of_lowest_f32_attends_to_all", .seq = 64, .mask = F32, .mask_axes = "qk",
   .prepare = lowest_in_padding_and_future},
  {"rows_of_lowest_f32_combine_with_options", .batch = 2, .heads = 4, .kv_heads = 2, .seq = 140, .kv_seq = 600,
   .head_dim = 5, .window = WINDOW(530, 2), .align = END, .kv_lengths = LENGTHS(577, 90), .softcap = 3, .dropout = 0.2,
   .mask = F32, .mask_axes = "qk", .prepare = lowest_in_whole_rows},

  // Subproblems that share a mask add to its gradient in turn, unless its f32 sums would be too large to keep.
  {"mask_gradient_shared_by_batches", .batch = 3, .heads = 4, .kv_heads = 2, .seq = 60, .kv_seq = 300, .head_dim = 3,
   .mask = F32, .mask_axes = "hqk", .kv_lengths = LENGTHS(300, 0, 270), .causal = true, .align = END},
  {"mask_gradient_shared_by_heads", .batch = 2, .heads = 3, .seq = 110, .kv_seq = 40, .head_dim = 5, .mask = F32,
   .mask_axes = "b1qk"},
  {"small_16_bit_mask_gradient", .batch = 3, .mask = F16, .mask_axes = "hqk", .grad_dtype = F16},
  {"large_16_bit_mask_gradient", .batch = 2, .heads = 4, .kv_heads = 2, .seq = 110, .kv_seq = 270, .head_dim = 2,
   .mask = BF16, .mask_axes = "hqk", .grad_dtype = BF16, .softcap = 3, .dropout = 0.1},
  {"decode_large_16_bit_mask_gradient", DECODE_KERNEL, .heads = 1, .seq = 5, .kv_seq = 300, .head_dim = 1, .mask = F32,
   .grad_dtype = F16},
  {"decode_mask_gradient_shared_by_all", DECODE_KERNEL, .batch = 3, .seq = 2, .kv_seq = 300, .mask = F32,
   .mask_axes = "qk"},

  // Scores.
  {"scale_may_be_given", .scale = SCALE(0.37f)},
  {"causal_with_scale_zero", .seq = 70, .causal = true, .scale = SCALE(0)},
  {"causal_with_negative_scale", .seq = 70, .causal = true, .scale = SCALE(-1)},
  {"mask_survives_scale_zero", .mask = F32, .scale = SCALE(0)},
  {"decode_causal_with_scale_zero", DECODE_KERNEL, .seq = 2, .kv_seq = 70, .causal = true, .align = END, .scale = SCALE(0)},
  {"decode_causal_with_negative_scale", DECODE_KERNEL, .seq = 2, .kv_seq = 70, .causal = true, .align = END, .scale = SCALE(-1)},
  {"softcap_bends_scores", .softcap = 2, .spread = 3},
  {"wide_softcap_keeps_small_scores", .softcap = 1e4f},
  {"softcap_comes_before_the_mask", .softcap = 0.5f, .mask = F32, .causal = true},
  {"decode_softcap_bends_scores", DECODE, .kv_seq = 77, .softcap = 2, .spread = 3},
  {"maximum_may_keep_rising", .heads = 1, .kv_seq = 600, .mask = F32, .mask_axes = "k", .prepare = rising_mask},
  {"decode_maximum_may_keep_rising", DECODE, .kv_seq = 3000, .head_dim = 8, .mask = F32, .mask_axes = "k",
   .prepare = rising_mask},
  {"some_rows_logits_may_leap", .heads = 1, .seq = 70, .kv_seq = 1100, .head_dim = 8, .mask = F32, .prepare = leaping_mask},
  {"huge_values_do_not_overflow_after_a_leap", .heads = 1, .kv_seq = 100, .head_dim = 8, .mask = F32,
   .prepare = leaping_mask_on_huge_values, .gradients = FORWARD_ONLY},
  {"logits_may_be_far_apart", .heads = 1, .kv_seq = 600, .head_dim = 8, .spread = 30, .largest_logit = 200},
  {"logits_of_std_1e5", .heads = 1, .seq = 100, .head_dim = 107, .dtype = F32, ONE_KEY_WINS},
  {"bf16_logits_of_std_1e5", .heads = 1, .seq = 64, .head_dim = 107, .dtype = BF16, ONE_KEY_WINS},
  {"decode_logits_of_std_1e5", DECODE_KERNEL, .seq = 4, .head_dim = 64, .dtype = F32, ONE_KEY_WINS},
  {"decode_logits_of_std_1e5_at_an_odd_dim", DECODE_KERNEL, .seq = 4, .head_dim = 107, .dtype = F32, ONE_KEY_WINS},
  {"keys_share_a_logit_of_1e12", .kv_seq = 300, .spread = 1e12, .dtype = F32, .prepare = seven_keys_repeat},
  {"bf16_keys_share_a_logit_of_1e12", .kv_seq = 300, .spread = 1e12, .dtype = BF16, .prepare = seven_keys_repeat},
  {"decode_keys_share_a_logit_of_1e12", DECODE, .kv_seq = 300, .spread = 1e12, .dtype = F32,
   .prepare = seven_keys_repeat},
  {"logits_near_minus_245000", .heads = 1, .head_dim = 64, .logit_shift = -245000, .causal = true},
  {"logits_near_245000", .heads = 1, .head_dim = 64, .logit_shift = 245000},
  {"decode_logits_near_minus_245000", DECODE, .kv_seq = 100, .head_dim = 64, .logit_shift = -245000},
  {"logits_near_minus_120_at_seq_64", .heads = 1, .seq = 64, .head_dim = 16, .logit_shift = -120},
  {"logits_near_minus_120_at_seq_704", .heads = 1, .seq = 704, .head_dim = 2, .logit_shift = -120,
   .gradients = GRADIENTS_FINITE},
  {"logits_near_minus_120_with_a_tail", .heads = 1, .seq = 67, .head_dim = 16, .logit_shift = -120},

  // NaN.
  {"nan_key_stays_behind_the_mask", .mask = BOOL, .prepare = nan_in_masked_key, .gradients = FORWARD_ONLY},
  {"nan_key_stays_in_the_future", .causal = true, .prepare = nan_in_middle_key, .gradients = FORWARD_ONLY},
  {"nan_key_stays_outside_the_window", .window = WINDOW(3, 2), .softcap = 5, .prepare = nan_in_middle_key,
   .gradients = FORWARD_ONLY},
  {"decode_nan_key_stays_behind_the_mask", DECODE, .kv_seq = 50, .mask = BOOL, .prepare = nan_in_masked_key,
   .gradients = FORWARD_ONLY},
  {"decode_nan_key_stays_in_the_future", DECODE_KERNEL, .seq = 2, .kv_seq = 50, .causal = true, .align = END,
   .prepare = nan_in_last_key, .gradients = FORWARD_ONLY},
  {"nan_query_spoils_its_row_of_4_keys", .kv_seq = 4, .prepare = nan_in_one_query, .gradients = FORWARD_ONLY},
  {"nan_query_spoils_its_row_of_400_keys", .kv_seq = 400, .prepare = nan_in_one_query, .gradients = FORWARD_ONLY},
  {"nan_query_passes_the_softcap", .softcap = 5, .dtype = BF16, .prepare = nan_in_one_query, .gradients = FORWARD_ONLY},
  {"decode_nan_query_spoils_its_row_of_4_keys", DECODE, .kv_seq = 4, .prepare = nan_in_one_query,
   .gradients = FORWARD_ONLY},
  {"decode_nan_query_spoils_its_row_of_4000_keys", DECODE, .kv_seq = 4000, .head_dim = 8, .prepare = nan_in_one_query,
   .gradients = FORWARD_ONLY},
  {"removed_nan_value_spoils_the_same_rows_on_any_threads", .heads = 1, .seq = 512, .head_dim = 1, .dtype = BF16,
   .causal = true, .align = START, .offset = 1, .prepare = nan_in_value_225, .checked_queries = 128,
   .gradients = FORWARD_ONLY},

  // Layouts.
  {"heads_may_be_interleaved", .batch = 2, .layout = CONF_INTERLEAVED, .same_as_plain = true},
  {"values_may_be_transposed", .v_layout = CONF_TRANSPOSED, .same_as_plain = true},
  {"everything_may_be_transposed", .layout = CONF_TRANSPOSED, .dtype = F16, .mask = F16, .same_as_plain = true},
  {"every_second_element", .layout = CONF_EVERY_SECOND, .mask = BOOL, .same_as_plain = true},
  {"strides_may_be_negative", .batch = 2, .layout = CONF_REVERSED, .mask = F32, .kv_lengths = LENGTHS(37, 11),
   .same_as_plain = true},
  {"rows_may_be_unaligned", .layout = CONF_MISALIGNED | CONF_PADDED, .dtype = BF16, .same_as_plain = true},
  {"batches_may_share_a_cache", .batch = 3, .k_layout = CONF_BROADCAST_FIRST, .v_layout = CONF_BROADCAST_FIRST,
   .same_as_plain = true},
  {"keys_may_have_stride_zero", .k_layout = CONF_BROADCAST_ROWS, .v_layout = CONF_BROADCAST_LAST,
   .same_as_plain = true},
  {"output_gradient_may_have_stride_zero", .grad_out_layout = CONF_BROADCAST_ALL, .same_as_plain = true},
  {"decode_heads_may_be_interleaved", DECODE_KERNEL, .batch = 2, .seq = 1, .heads = 4, .kv_heads = 2, .kv_seq = 70,
   .layout = CONF_INTERLEAVED, .same_as_plain = true},
  {"decode_values_may_be_transposed", DECODE, .kv_seq = 70, .v_layout = CONF_TRANSPOSED, .same_as_plain = true},
  {"decode_cache_may_be_transposed", DECODE, .kv_seq = 215, .head_dim = 43, .dtype = BF16, .k_layout = CONF_TRANSPOSED,
   .v_layout = CONF_TRANSPOSED, .same_as_plain = true},
  {"boolean_mask_may_be_transposed", .heads = 1, .seq = 70, .kv_seq = 800, .head_dim = 8, .mask = BOOL,
   .mask_layout = CONF_TRANSPOSED, .prepare = mask_all_but_a_band, .same_as_plain = true},
  {"transposed_mask_may_be_shared_by_a_group", .heads = 3, .kv_heads = 1, .kv_seq = 50, .mask = BOOL, .mask_axes = "qk",
   .mask_layout = CONF_TRANSPOSED, .same_as_plain = true},
  {"decode_every_second_element", DECODE, .kv_seq = 70, .layout = CONF_EVERY_SECOND | CONF_REVERSED, .dtype = F16,
   .mask = BOOL, .same_as_plain = true},

  // Dropout.
  {"dropout_follows_the_position", .batch = 2, .heads = 4, .kv_heads = 2, .kv_seq = 70, .dropout = 0.25},
  {"dropout_spans_blocks", .heads = 1, .seq = 270, .head_dim = 4, .causal = true, .dropout = 0.1},
  {"dropout_of_one_gives_zeros", .dropout = 1, .exact = true},
  {"decode_dropout_follows_the_position", DECODE, .batch = 2, .kv_seq = 2100, .head_dim = 5, .dropout = 0.5},

  // Gradients, each of which is optional.
  {"grad_q_alone", .mask = F32, .without_gradients = GRAD_K | GRAD_V | GRAD_MASK},
  {"grad_k_alone", .mask = F32, .without_gradients = GRAD_Q | GRAD_V | GRAD_MASK},
  {"grad_v_alone", .mask = F32, .without_gradients = GRAD_Q | GRAD_K | GRAD_MASK},
  {"grad_mask_alone", .mask = F32, .without_gradients = GRAD_Q | GRAD_K | GRAD_V},
  {"gradients_of_one_long_head", .heads = 1, .seq = 40, .kv_seq = 2100, .head_dim = 5},

  {"all_options_combine", .batch = 2, .heads = 4, .kv_heads = 2, .kv_seq = 200, .head_dim = 27, .value_dim = 14,
   .causal = true, .align = END, .offset = -3, .window = WINDOW(90, 4), .kv_lengths = LENGTHS(161, 30), .mask = BF16,
   .mask_axes = "b1qk", .softcap = 4, .scale = SCALE(-0.4f), .dropout = 0.2, .layout = CONF_INTERLEAVED},
  {"decode_all_options_combine", DECODE_KERNEL, .batch = 2, .heads = 4, .kv_heads = 2, .seq = 2, .kv_seq = 900, .head_dim = 27,
   .value_dim = 14, .causal = true, .align = END, .offset = -3, .window = WINDOW(600, 4),
   .kv_lengths = LENGTHS(861, 4), .mask = BF16, .mask_axes = "b1qk", .softcap = 4, .scale = SCALE(-0.4f),
   .dropout = 0.2, .layout = CONF_INTERLEAVED},
};
// clang-format on

static void run_random(conf_run *run) {
  const attention_case row = attention_random_case(run);
  attention_run_case(run, &row);
}

const conf_table conf_attention = {
    .name = "attention", CONF_ROWS(rows), .run_row = attention_run_row, .random_count = 120, .run_random = run_random};
