name: gpu-check
description: The comparisons by which a GPU back end is judged.
experiments:
  forward:
    workload: attention
    impls: [anydim, torch:flash, torch:cudnn]
    axes: {dtype: f16, batch: 4, heads: 32, seq: 4096, head_dim: [64, 107, 112, 128]}
  backward:
    workload: attention
    impls: [anydim, torch:flash, torch:cudnn]
    axes: {dtype: f16, batch: 4, heads: 32, seq: 2048, head_dim: [64, 128], pass: backward}
  decode:
    workload: attention
    impls: [anydim, torch]
    axes: {dtype: f16, batch: 4, heads: 32, kv_heads: 8, seq: 1, kv_seq: 32768, head_dim: 128}
  gemm:
    workload: gemm
    impls: [anydim, torch]
    axes: {dtype: f16, m: 4096, n: 4096, k: 107}
  chain:
    workload: chain
    impls: [anydim, torch]
    axes: {dtype: f32, n: 67108864}
