// Forward attention on sm_90a: every case runs in f16 and in bf16, and must reach the kernel on wgmma.
#include "conformance/attention/problem.h"
#include "conformance/tables/short_names.h"

// For a block to go on from one job to the next, there must be more of them than multiprocessors.
enum { THREE_WAVES = -2 };

// The cases for each width have three tiles of queries, or enough keys for the pipeline's ring buffer to wrap around.
static const attention_case rows[] = {
    {"width_64", .heads = 3, .seq = 40, .kv_seq = 530, .head_dim = 64, .value_dim = 56},
    {"width_96", .heads = 1, .seq = 259, .head_dim = 72, .value_dim = 91, .causal = true},
    {"width_112", .heads = 1, .seq = 259, .kv_seq = 131, .head_dim = 107},
    {"width_128", .heads = 3, .seq = 67, .kv_seq = 263, .head_dim = 128},
    {"width_192", .heads = 3, .seq = 35, .kv_seq = 133, .head_dim = 192, .value_dim = 128},
    {"width_256", .heads = 3, .seq = 70, .kv_seq = 133, .head_dim = 203, .value_dim = 256},
    {"odd_values_beyond_128", .heads = 1, .head_dim = 16, .value_dim = 203},
    {"dims_of_1", .head_dim = 1},
    {"blocks_take_several_jobs", .heads = THREE_WAVES, .kv_seq = 131, .head_dim = 8},
    {"blocks_take_several_wide_jobs", .heads = THREE_WAVES, .kv_seq = 9, .head_dim = 200, .value_dim = 8},
    {"blocks_take_pairs_of_uneven_jobs", .heads = THREE_WAVES, .seq = 131, .head_dim = 5, .causal = true},
    {"rows_without_keys_are_zero", .heads = 1, .seq = 300, .kv_seq = 9, .causal = true, .align = END},
    {"few_tiles_split_their_keys", .heads = 1, .seq = 35, .kv_seq = 1500, .head_dim = 8, .kv_lengths = LENGTHS(1300),
     .same_as_plain = true},
    {"options_combine", .heads = 4, .kv_heads = 2, .seq = 70, .kv_seq = 300, .head_dim = 40, .window = WINDOW(150, 3),
     .align = END, .softcap = 4, .sinks = ANYDIM_F32, .alibi_axes = "h"},
    {"huge_scores_are_shifted_first", .kv_seq = 140, .logit_shift = 300, .largest_logit = 310},
    {"tensors_have_any_strides", .kv_heads = 1, .layout = CONF_REVERSED | CONF_EVERY_SECOND, .same_as_plain = true},
    {"packed_sequences_decode_and_prefill", .batch = 4, .heads = 1, .seq = 190,
     .q_offsets = LENGTHS(2, 3, 140, 140, 185), .kv_offsets = LENGTHS(0, 20, 160, 161, 190), .causal = true,
     .align = END},
    {"keys_are_in_pages", .batch = 2, .kv_heads = 1, .kv_seq = 300, .head_dim = 72, .page_size = 16,
     .kv_lengths = LENGTHS(291, 37), .kv_starts = LENGTHS(21, 0)},
    {"aligned_pages_end_within_a_chunk", .heads = 1, .kv_seq = 140, .head_dim = 141, .page_size = 7,
     .kv_lengths = LENGTHS(139), .layout = CONF_PADDED},
    {"pages_are_unaligned", .heads = 1, .kv_seq = 140, .head_dim = 107, .page_size = 7, .kv_lengths = LENGTHS(139)},
};
// clang-format on

static void run_in(conf_run *run, attention_case row, anydim_dtype dtype) {
  row.dtype = row.q_dtype = row.out_dtype = dtype;
  row.gradients = FORWARD_ONLY;
  attention_run_case(run, &row);
  conf_release(run);
}

static void run_row(conf_run *run, const void *data) {
  attention_case row = *(const attention_case *)data;
  row.kernel = PREFILL_KERNEL WGMMA;
  if (row.heads == THREE_WAVES) row.heads = 2 * conf_wave(run) + 1;
  conf_describe(run, "in f16");
  run_in(run, row, ANYDIM_F16);
  conf_describe(run, "in bf16");
  run_in(run, row, ANYDIM_BF16);
}

// Those with few queries decode instead.
static void run_random(conf_run *run) {
  attention_case row = attention_random_sequences(run);
  row.mask = ANYDIM_NO_DTYPE;
  row.dropout = 0;
  run_in(run, row, ref_random_chance(conf_random(run), 0.5) ? ANYDIM_F16 : ANYDIM_BF16);
}

const conf_table conf_wgmma_attention = {.name = "wgmma_attention",
                                         CONF_ROWS(rows),
                                         .run_row = run_row,
                                         .random_count = 30,
                                         .run_random = run_random,
                                         .isa = "sm_90a"};
