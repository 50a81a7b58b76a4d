// The cases of attention's forward pass.
#include "reference/attention.h"
#include "conformance/case.h"

typedef struct attention_case {
  const char *name;
  int64_t seq, kv_seq, head_dim;
} attention_case;

static const attention_case rows[] = {
    {"odd_head_dim_matches_reference", .seq = 33, .kv_seq = 65, .head_dim = 107},
};

static double out_row(const void *args, int64_t row, double *want) { return ref_attention_row(args, row, want, NULL); }

static void run_row(conf_run *run, const void *data) {
  const attention_case *row = data;
  const int64_t q_shape[] = {1, 2, row->seq, row->head_dim}, k_shape[] = {1, 2, row->kv_seq, row->head_dim};
  anydim_attention_args host = ANYDIM_ATTENTION_ARGS_INIT, device = host;
  host.q = conf_input(run, "q", ANYDIM_F32, CONF_DENSE, 4, q_shape);
  host.k = conf_input(run, "k", ANYDIM_F32, CONF_DENSE, 4, k_shape);
  host.v = conf_input(run, "v", ANYDIM_F32, CONF_TRANSPOSED, 4, k_shape);
  host.out = conf_output(run, "out", ANYDIM_F32, CONF_PADDED, 4, q_shape);
  device.q = conf_to_device(run, host.q);
  device.k = conf_to_device(run, host.k);
  device.v = conf_to_device(run, host.v);
  device.out = conf_to_device(run, host.out);

  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  conf_ok(run, anydim_attention_query(conf_context(run), &device, &info));
  conf_lend_workspace(run, info.workspace_bytes);
  conf_ok(run, anydim_attention(conf_context(run), &device));
  conf_fetch(run);
  conf_expect_rows(run, "out", &host.out, ref_bound(host.out.dtype), out_row, &host);
}

const conf_table conf_attention = {.name = "attention", CONF_ROWS(rows), .run_row = run_row};
