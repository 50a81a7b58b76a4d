// Attention on packed batches, left padding and paged caches, and with sinks and ALiBi. Without dropout, each sequence
// of the first three kinds must also give the bits that it gives alone.
#include "conformance/attention/problem.h"
#include "conformance/tables/short_names.h"

// One query of four heads, over a cache that they share.
#define DECODE DECODE_KERNEL, .seq = 1, .heads = 4, .kv_heads = 1

// Sequences of 1, 70, 0, 3 and 41 tokens that attend to themselves.
static const int32_t five[] = {0, 1, 71, 71, 74, 115};
#define PACKED .batch = 5, .seq = 115, .q_offsets = five, .kv_offsets = five

// Two sequences that decode, and a chunk of a prompt between them.
#define MIXED .batch = 3, .seq = 45, .q_offsets = LENGTHS(0, 1, 44, 45), .causal = true, .align = END

static void sinks_of_any_size(const anydim_attention_args *args) {
  static const double sinks[] = {-INFINITY, -1e30, 4, 60, 1e4, 1e30};
  for (int64_t h = 0; h < args->sinks.shape[0]; h++) ref_set(&args->sinks, 0, h, sinks[h]);
}

// Every logit is then near 1000, as is the sink, so that lse is too coarse for the backward pass.
static void sinks_beside_a_large_bias(const anydim_attention_args *args) {
  ref_fill(&args->mask, 1000);
  ref_fill(&args->sinks, 1003);
}

static void sequences_share_their_first_page(const anydim_attention_args *args) {
  ref_set(&args->block_table, 1, 0, ref_get(&args->block_table, 0, 0));
}

static void negative_first_offset(const anydim_attention_args *args) { ref_set(&args->q_offsets, 0, 0, INT32_MIN); }
static void huge_last_offset(const anydim_attention_args *args) { ref_set(&args->kv_offsets, 0, 2, INT32_MAX); }
static void falling_offset(const anydim_attention_args *args) { ref_set(&args->q_offsets, 0, 2, 0); }
static void negative_page(const anydim_attention_args *args) { ref_set(&args->block_table, 0, 0, INT32_MIN); }

static void page_just_past_the_pool(const anydim_attention_args *args) {
  ref_set(&args->block_table, 1, 2, (double)args->k.shape[0]);
}

// clang-format off
static const attention_case rows[] = {
  // Packed batches.
  {"packed_sequences_stay_apart", PACKED},
  {"shared_offsets_need_no_alignment", PACKED, .causal = true, .heads = 4, .kv_heads = 2, .layout = CONF_INTERLEAVED},
  {"packed_f16_at_an_odd_dim", PACKED, .heads = 1, .head_dim = 107, .dtype = F16, .window = WINDOW(20, 3)},
  {"packed_keys_have_their_own_offsets", .batch = 3, .seq = 60, .kv_seq = 400, .q_offsets = LENGTHS(0, 41, 43, 60),
   .kv_offsets = LENGTHS(0, 300, 390, 400), .head_dim = 9, .causal = true, .align = END},
  {"only_queries_are_packed", MIXED, .kv_seq = 90, .kv_lengths = LENGTHS(90, 61, 5)},
  {"only_keys_are_packed", .batch = 3, .kv_seq = 120, .kv_offsets = LENGTHS(0, 70, 70, 120), .causal = true,
   .align = START},
  {"lengths_shorten_packed_keys", PACKED, .kv_lengths = LENGTHS(1, 33, 9, 0, 500), .causal = true, .align = END},
  {"rows_of_no_sequence_are_zero", .batch = 2, .seq = 150, .kv_seq = 160, .q_offsets = LENGTHS(70, 72, 81),
   .kv_offsets = LENGTHS(3, 40, 50), .sinks = F32},
  {"no_sequences_leave_all_rows_zero", .batch = EMPTY, .q_offsets = LENGTHS(5), .kv_offsets = LENGTHS(0), .sinks = F32},
  {"packed_sequences_span_blocks", .batch = 3, .heads = 1, .seq = 610, .q_offsets = LENGTHS(0, 290, 330, 610),
   .kv_offsets = LENGTHS(0, 20, 60, 610), .head_dim = 3, .causal = true, .align = END},
  {"packed_dropout_follows_the_sequence", PACKED, .dropout = 0.3, .kv_starts = LENGTHS(0, 9, 0, 1, 40)},
  {"packed_mask_follows_the_rows", PACKED, .mask = BOOL, .mask_axes = "qk"},
  {"packed_mask_has_a_gradient", PACKED, .heads = 4, .kv_heads = 2, .head_dim = 5, .mask = F32, .mask_axes = "hqk"},
  {"packed_mask_of_keys_has_a_gradient", .batch = 2, .seq = 130, .kv_seq = 300, .q_offsets = LENGTHS(0, 128, 130),
   .kv_offsets = LENGTHS(0, 270, 300), .head_dim = 3, .mask = F32, .mask_axes = "k"},
  {"packed_tensors_may_have_any_strides", PACKED, .layout = CONF_REVERSED | CONF_EVERY_SECOND, .sinks = F16,
   .alibi_axes = "bh"},

  // Left padding.
  {"keys_before_the_start_are_unused", .batch = 3, .kv_seq = 90, .kv_starts = LENGTHS(0, 89, 47)},
  {"starts_are_clamped", .batch = 4, .heads = 1, .kv_starts = LENGTHS(INT32_MIN, 37, 20, INT32_MAX),
   .kv_lengths = LENGTHS(37, 37, 11, 37)},
  {"padding_keeps_positions", .batch = 2, .seq = 70, .kv_starts = LENGTHS(33, 2), .causal = true, .alibi_axes = "h"},
  {"padding_keeps_the_mask_and_dropout", .batch = 2, .kv_seq = 70, .kv_starts = LENGTHS(33, 2), .dropout = 0.3,
   .mask = F32, .mask_axes = "qk"},
  {"decode_keys_before_the_start_are_unused", DECODE, .batch = 2, .kv_seq = 1300, .head_dim = 19,
   .kv_starts = LENGTHS(101, 1290), .dropout = 0.2},

  // Pages.
  {"decode_from_pages_of_16", DECODE, .batch = 3, .kv_seq = 300, .head_dim = 128, .dtype = F16, .page_size = 16,
   .kv_lengths = LENGTHS(290, 0, 16)},
  {"decode_from_pages_at_an_odd_dim", DECODE_KERNEL, .batch = 2, .seq = 1, .heads = 4, .kv_heads = 2, .kv_seq = 200,
   .head_dim = 107, .dtype = BF16, .page_size = 16, .kv_lengths = LENGTHS(1, 193), .layout = CONF_INTERLEAVED},
  {"decode_from_pages_of_one_key", DECODE, .batch = 2, .kv_seq = 130, .page_size = 1, .kv_lengths = LENGTHS(130, 57)},
  {"decode_from_transposed_pages", DECODE, .batch = 2, .kv_seq = 200, .head_dim = 43, .page_size = 21,
   .kv_lengths = LENGTHS(200, 57), .kv_starts = LENGTHS(30, 0), .k_layout = CONF_TRANSPOSED,
   .v_layout = CONF_TRANSPOSED},
  {"decode_splits_follow_each_sequence", DECODE, .batch = 4, .kv_seq = 3000, .head_dim = 4, .page_size = 256,
   .kv_lengths = LENGTHS(2900, 30, 1100, 1200)},
  {"decode_splits_do_not_follow_the_batch", DECODE_KERNEL, .batch = 300, .seq = 1, .heads = 1, .kv_seq = 530,
   .head_dim = 1, .page_size = 500, .kv_lengths = (const int32_t[300]){530, 520, 3, [299] = 515},
   .too_large_to_emulate = true},
  {"prefill_from_pages", .batch = 2, .kv_seq = 420, .page_size = 16, .kv_lengths = LENGTHS(411, 37), .causal = true,
   .align = END},
  {"prefill_from_pages_of_seven", .batch = 2, .seq = 45, .kv_seq = 90, .head_dim = 107, .dtype = F16, .page_size = 7,
   .kv_lengths = LENGTHS(90, 50), .mask = BOOL, .mask_axes = "b11k"},
  {"prefill_splits_paged_keys", .batch = 2, .heads = 1, .kv_seq = 4500, .head_dim = 2, .page_size = 100,
   .kv_lengths = LENGTHS(4500, 2100), .sinks = F32, .too_large_to_emulate = true},
  {"freed_pages_are_not_looked_up", DECODE, .batch = 2, .kv_seq = 400, .page_size = 32, .kv_lengths = LENGTHS(400, 97),
   .kv_starts = LENGTHS(290, 96), .window = WINDOW(100, 0), .align = END},
  {"sequences_may_share_a_page", .batch = 2, .kv_seq = 48, .page_size = 16, .kv_lengths = LENGTHS(40, 33),
   .prepare = sequences_share_their_first_page},
  {"one_call_decodes_and_prefills", MIXED, .heads = 4, .kv_heads = 2, .kv_seq = 1200, .head_dim = 8, .page_size = 16,
   .kv_lengths = LENGTHS(1200, 200, 600)},

  // Wrong offsets and page numbers.
  {"negative_offset_is_harmless", MIXED, .prepare = negative_first_offset,
   .refusal = "q_offsets[0] is -2147483648, outside 0..45"},
  {"offset_past_the_rows_is_harmless", .batch = 2, .kv_offsets = LENGTHS(0, 9, 37), .prepare = huge_last_offset,
   .refusal = "kv_offsets[2] is 2147483647, outside 0..37"},
  {"falling_offset_is_harmless", MIXED, .prepare = falling_offset, .refusal = "q_offsets[2] is 0, after 1"},
  {"negative_page_is_harmless", DECODE, .page_size = 16, .kv_lengths = LENGTHS(1), .prepare = negative_page,
   .refusal = "block_table[0, 0] is -2147483648"},
  {"page_past_the_pool_is_harmless", .batch = 2, .page_size = 16, .kv_lengths = LENGTHS(9, 33),
   .prepare = page_just_past_the_pool, .refusal = "block_table[1, 2] is 7, and k has 7 pages"},

  // Sinks.
  {"sinks_take_their_share", .batch = 2, .heads = 4, .kv_heads = 2, .causal = true, .sinks = F32, .scale = SCALE(0.3f)},
  {"decode_sinks_take_their_share", DECODE, .kv_seq = 9, .sinks = BF16},
  {"split_keys_count_the_sink_once", DECODE, .kv_seq = 2100, .head_dim = 4, .logit_shift = -7, .sinks = F32},
  {"rows_without_keys_have_the_sink_for_lse", .seq = 90, .kv_seq = 9, .causal = true, .align = END, .sinks = F32},
  {"sinks_may_have_any_size", .heads = 6, .sinks = F32, .prepare = sinks_of_any_size},
  {"decode_sinks_may_have_any_size", DECODE_KERNEL, .seq = 1, .heads = 6, .kv_seq = 30, .sinks = F32,
   .prepare = sinks_of_any_size},
  {"sinks_count_where_lse_is_coarse", .mask = F32, .sinks = F32, .prepare = sinks_beside_a_large_bias,
   .largest_logit = 1000},
  {"bias_of_a_whole_row_has_a_gradient_beside_sinks", .batch = 2, .mask = F32, .mask_axes = "hq1", .sinks = F32},
  {"grad_sinks_alone", .sinks = F32, .dropout = 0.2, .without_gradients = GRAD_Q | GRAD_K | GRAD_V},

  // ALiBi.
  {"alibi_on_both_sides", .heads = 8, .kv_heads = 4, .seq = 70, .head_dim = 5, .alibi_axes = "h", .scale = SCALE(-0.3f)},
  {"alibi_spans_blocks", .heads = 8, .kv_heads = 1, .seq = 9, .kv_seq = 1100, .head_dim = 2, .causal = true, .align = END,
   .alibi_axes = "h"},
  {"alibi_has_slopes_for_each_batch", .batch = 3, .kv_seq = 60, .kv_lengths = LENGTHS(60, 37, 41), .align = END,
   .offset = -3, .alibi_axes = "bh"},
  {"alibi_comes_after_the_softcap", .heads = 4, .softcap = 1, .mask = F32, .alibi_axes = "h"},
  {"decode_alibi", DECODE, .batch = 2, .kv_seq = 1300, .head_dim = 8, .align = END, .alibi_axes = "bh"},

  {"packed_options_combine", PACKED, .heads = 4, .kv_heads = 2, .head_dim = 27, .value_dim = 14, .causal = true,
   .align = END, .offset = 2, .window = WINDOW(40, 4), .kv_lengths = LENGTHS(1, 66, 0, 3, 41),
   .kv_starts = LENGTHS(0, 5, 0, 1, 30), .mask = BF16, .softcap = 4, .sinks = F32, .alibi_axes = "bh", .dropout = 0.2},
  {"paged_options_combine", MIXED, .heads = 4, .kv_heads = 2, .kv_seq = 700, .head_dim = 27, .value_dim = 14,
   .window = WINDOW(600, 4), .page_size = 13, .kv_lengths = LENGTHS(700, 99, 4), .kv_starts = LENGTHS(20, 14, 0),
   .mask = F32, .mask_axes = "qk", .softcap = 4, .sinks = F32, .alibi_axes = "bh", .dropout = 0.2},
};
// clang-format on

static void run_random(conf_run *run) {
  const attention_case row = attention_random_sequences(run);
  attention_run_case(run, &row);
}

const conf_table conf_attention_sequences = {.name = "attention_sequences",
                                             CONF_ROWS(rows),
                                             .run_row = attention_run_row,
                                             .random_count = 60,
                                             .run_random = run_random};
