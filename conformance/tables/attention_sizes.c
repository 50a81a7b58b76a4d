// Attention at every size along one axis, so that no tail of a vector or a tile goes untried.
#include <inttypes.h>

#include "conformance/attention/problem.h"

typedef struct size_sweep {
  const char *name;
  size_t axis; ///< The offset of the size in attention_case.
  int64_t first, last;
  attention_case others;
} size_sweep;

#define AXIS(name) offsetof(attention_case, name)
#define CAUSAL .causal = true, .align = ANYDIM_ALIGN_END

static const size_sweep rows[] = {
    {"every_head_dim", AXIS(head_dim), 1, 70, {.heads = 1, .seq = 21, .kv_seq = 13}},
    {"every_f16_head_dim", AXIS(head_dim), 1, 35, {.heads = 1, .seq = 21, .kv_seq = 13, .dtype = ANYDIM_F16}},
    {"decode_every_head_dim", AXIS(head_dim), 1, 140, {.seq = 1, .kv_heads = 1, .kv_seq = 19}},
    {"decode_every_bf16_head_dim", AXIS(head_dim), 1, 70, {.seq = 1, .kv_seq = 19, .dtype = ANYDIM_BF16}},
    {"every_count_of_queries", AXIS(seq), 1, 135, {.heads = 1, .kv_seq = 14, .head_dim = 7}},
    {"every_count_of_queries_on_shared_keys", AXIS(seq), 1, 20, {.heads = 3, .kv_heads = 1, .kv_seq = 41, CAUSAL}},
    {"every_count_of_shared_heads", AXIS(heads), 1, 20, {.seq = 1, .kv_heads = 1, .kv_seq = 41}},
    {"every_count_of_keys", AXIS(kv_seq), 1, 135, {.heads = 1, .seq = 19, .head_dim = 3, .mask = ANYDIM_BOOL}},
    {"decode_every_count_of_keys", AXIS(kv_seq), 1, 135, {.heads = 1, .seq = 2, .head_dim = 7, CAUSAL}},
    {"every_place_of_the_diagonal", AXIS(offset), -36, 36, {.heads = 1, .seq = 35, .head_dim = 3, CAUSAL}},
};

static void run_row(conf_run *run, const void *data) {
  const size_sweep *row = data;
  for (int64_t size = row->first; size <= row->last; size++) {
    attention_case description = row->others;
    *(int64_t *)((char *)&description + row->axis) = size;
    conf_describe(run, "at %" PRId64, size);
    attention_run_case(run, &description);
    conf_release(run);
    if (description.dtype || !conf_pairs_bf16(run)) continue;
    description.dtype = ANYDIM_BF16;
    conf_describe(run, "at %" PRId64 ", in bf16", size);
    attention_run_case(run, &description);
    conf_release(run);
  }
}

const conf_table conf_attention_sizes = {.name = "attention_sizes", CONF_ROWS(rows), .run_row = run_row};
