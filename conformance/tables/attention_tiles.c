// Attention in every dtype, at each width of tile that a GPU has a kernel for: three tiles or more each way, the last
// of them ragged. A missing wait or a reused buffer shows only from the third tile on.
#include "conformance/attention/problem.h"
#include "conformance/tables/short_names.h"

#define DECODE DECODE_KERNEL, .seq = 1, .heads = 3, .kv_heads = 1, .gradients = FORWARD_ONLY

// clang-format off
static const attention_case rows[] = {
  {"dim_within_64", .heads = 1, .seq = 259, .kv_seq = 263, .head_dim = 40, .value_dim = 21},
  {"dim_within_128", .heads = 1, .seq = 259, .kv_seq = 131, .head_dim = 107, .value_dim = 72},
  {"dim_within_256", .heads = 1, .seq = 131, .kv_seq = 133, .head_dim = 136, .value_dim = 203},
  {"dim_of_256_with_shared_heads", .kv_heads = 1, .seq = 21, .kv_seq = 70, .head_dim = 256, .causal = true, .align = END},
  {"dims_of_16_and_128", .heads = 1, .head_dim = 16, .value_dim = 128},
  {"dims_of_255_and_1", .heads = 1, .seq = 43, .head_dim = 255, .value_dim = 1},
  {"options_within_128", .kv_heads = 1, .seq = 70, .kv_seq = 135, .head_dim = 80, .window = WINDOW(90, 3), .align = END,
   .mask = ANYDIM_F32, .mask_axes = "1hqk", .softcap = 4, .dropout = 0.2},
  {"options_within_256", .heads = 1, .seq = 43, .kv_seq = 70, .head_dim = 129, .window = WINDOW(40, 3), .align = END,
   .mask = ANYDIM_F16, .mask_axes = "k", .softcap = 4, .dropout = 0.2},
  {"mask_gradient", .heads = 1, .seq = 131, .kv_seq = 69, .head_dim = 8, .mask = ANYDIM_F32, .mask_axes = "qk"},
  {"mask_gradient_summed_over_queries", .seq = 131, .kv_seq = 69, .head_dim = 8, .mask = ANYDIM_F32, .mask_axes = "k"},
  {"aligned_rows_with_an_odd_dim", .head_dim = 13, .layout = CONF_PADDED, .same_as_plain = true},
  {"few_tiles_split_their_keys", .heads = 1, .seq = 35, .kv_seq = 3000, .head_dim = 8, .kv_lengths = LENGTHS(2100),
   .causal = true, .align = END, .same_as_plain = true, .gradients = FORWARD_ONLY},
  {"decode_dim_within_64", DECODE, .kv_seq = 700, .head_dim = 64, .value_dim = 43},
  {"decode_dim_within_128", DECODE, .kv_seq = 700, .head_dim = 107, .value_dim = 128},
  {"decode_dim_within_256", DECODE, .batch = 3, .kv_seq = 700, .head_dim = 256, .value_dim = 203},
};
// clang-format on

static void run_row(conf_run *run, const void *row) {
  static const anydim_dtype dtypes[] = {ANYDIM_F16, ANYDIM_BF16, ANYDIM_F32};
  // On a CPU they share their kernels, unless it has a micro-kernel for bf16.
  for (int i = 0; i < (conf_on_gpu(run) ? 3 : 1 + conf_has_own_microkernel(run, ANYDIM_BF16)); i++) {
    attention_case description = *(const attention_case *)row;
    description.dtype = dtypes[i];
    conf_describe(run, "in %s", anydim_dtype_name(dtypes[i]));
    attention_run_case(run, &description);
    conf_release(run);
  }
}

const conf_table conf_attention_tiles = {.name = "attention_tiles", CONF_ROWS(rows), .run_row = run_row};
