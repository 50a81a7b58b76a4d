description: Every dim from 64 to 160 in attention and GEMM, and what padding and grouping do about the slow ones.

counts: &counts {warmup: 50, iterations: 600}

experiments:
  S1_sdpa_dense_sweep:
    <<: *counts
    description: Attention at every head dim.
    workload: attention
    impls: [anydim, torch]
    axes: {dtype: f16, heads: 32, head_dim: &sweep [64..128, "130..160:2"]}
    shapes: [{batch: 4, seq: 2048}, {batch: 1, seq: 4096}]
    cpu: {axes: {dtype: f32, heads: 4}, shapes: [{batch: 1, seq: 1024}], time: 0.15}
    plots: [{file: s1_latency_vs_head_dim, x: head_dim, y: latency}]

  S2_sdpa_backend_forced:
    <<: *counts
    description: Each of PyTorch's attention back ends, at round and odd head dims.
    workload: attention
    impls: [anydim, torch, "torch:flash", "torch:efficient", "torch:math"]
    axes: {dtype: f16, batch: 4, heads: 32, seq: 2048, head_dim: [96, 104, 107, 112, 120, 128]}
    cpu: {axes: {dtype: f32, batch: 1, heads: 4, seq: 1024}, time: 0.25}
    plots: [{file: s2_backend_latency, x: head_dim, y: latency, style: bars}]

  G3_gemm_k_dense:
    <<: *counts
    description: A product at every length of its sums.
    workload: gemm
    impls: [anydim, torch]
    axes: {dtype: [f16, bf16], m=n: 4096, k: *sweep}
    cpu: {axes: {dtype: f32, m=n: 1024}, time: 0.1}
    plots:
      - {file: g3_latency_vs_K, x: k, y: latency}
      - {file: g3_tflops_vs_K, x: k, y: tflops}

  G4_gemm_n_dense_projectionlike:
    <<: *counts
    description: A projection to every width.
    workload: gemm
    impls: [anydim, torch]
    axes: {dtype: [f16, bf16], m: [1024, 4096, 16384], k: 4096, n: *sweep}
    cpu: {axes: {dtype: f32, m: 1024, k: 1024}, time: 0.1}
    plots: [{file: g4_latency_vs_N, x: n, y: latency}]

  P1_padding_rescue:
    <<: *counts
    description: Whether padding 107 to 112 or 128 pays, ahead of time or in every call.
    impls: [anydim, torch]
    axes: {dtype: f16, pad_to: [none, 112, 128], padding: [ahead, per_call]}
    cpu: {axes: {dtype: f32}, time: 0.25}
    parts:
      - workload: attention
        axes: {batch: 4, heads: 32, seq: 2048, head_dim: 107}
        cpu: {axes: {batch: 1, heads: 4, seq: 1024}}
      - workload: gemm
        shapes: [{m=n: 4096, k: 107}, {m=k: 4096, n: 107}]
        cpu: {shapes: [{m=n: 2048, k: 107}, {m=k: 2048, n: 107}]}
    plots: [{file: p1_padding_rescue, x: pad_to, y: latency, series: padding}]

  HET1_head_hetero_batching_penalty:
    <<: *counts
    description: 32 heads of up to four different dims, in one call, in a call for each dim, and padded to the largest.
    impls: [anydim, separate, padded, torch]
    axes: {dtype: f16}
    cpu: {axes: {dtype: f32}, time: 0.3}
    parts:
      - workload: attention
        axes:
          batch: 4
          seq: 2048
          groups: [32x128, 28x128+4x112, 16x128+8x112+8x96, 8x128+8x112+8x107+8x96]
        cpu: {axes: {batch: 1, seq: 384}}
      # The same heads' projections. Those of one dim make one product.
      - workload: gemm
        axes:
          m=k: 4096
          groups: [1x4096, 1x3584+1x448, 1x2048+1x896+1x768, 1x1024+1x896+1x856+1x768]
        cpu: {axes: {m: 256, k: 1024}}
    plots: [{file: het1_hetero_batching, x: groups, y: latency}]
