experiments:
  a: {type: sdpa_dense, dtype: fp16, shapes: [{batch: 1, seq_len: 8, n_heads: 2}], head_dim_range: [126, 132], backend: AUTO}
  b: {type: gemm_n_dense, dtypes: [bf16], M_values: [4], K: 8, N_range: [3, 5], N_step_1: 2, measure: 2, trials: 3}
  c: {type: padding_rescue, logical_head_dim: 7, pad_options: [7, 8], gemm_shapes: [{M: 16, N: 7, K: 16}]}
  d: {type: hetero_batching, patterns: {mixed: {groups: [{dim: 8, count: 2}, {dim: 7, count: 1}]}}}
