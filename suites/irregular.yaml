description: What the odd dims that compression leaves cost in projections, reductions and attention.

experiments:
  gemm_projection:
    workload: gemm
    axes: {dtype: f16, m: [1024, 4096, 16384], k: 4096, n: &dims [96, 104, 107, 112, 120, 128]}
    cpu: {axes: {dtype: f32, m: [256, 1024, 4096]}, time: 0.5}
    plots:
      - {file: gemm_latency_vs_dimension, x: n, y: latency, style: errorbars}
      - {file: gemm_tflops_vs_dimension, x: n, y: tflops}

  gemm_reduction:
    workload: gemm
    axes: {dtype: f16, m=n: 4096, k: *dims}
    cpu: {axes: {dtype: f32}, time: 0.5}
    plots:
      - {file: gemm_reduction_latency_vs_dimension, x: k, y: latency, style: errorbars}
      - {file: gemm_reduction_tflops_vs_dimension, x: k, y: tflops}

  sdpa_backend:
    workload: attention
    impls: [anydim, torch]
    axes: {dtype: f16, batch: [1, 4, 8], heads: 32, seq: [1024, 4096], head_dim: *dims, mask: [none, bool]}
    cpu: {axes: {dtype: f32, batch: [1, 4], heads: 4, seq: [256, 1024]}, time: 0.4}
    plots:
      - {file: sdpa_latency_vs_head_dim, x: head_dim, y: latency}
      - {file: sdpa_backend_vs_head_dim, x: head_dim, y: kernel}
