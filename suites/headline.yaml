description: The README's kernel figures, on this CPU. It needs `make peers`, and five to eight minutes on two cores.

# Each experiment's finding is one figure. Every figure is a ratio within a case, so one visit to a case is enough.
with_torch: &with_torch {devices: cpu, impls: [anydim, torch], visits: 1, time: 0.2, plots: []}
with_blas: &with_blas
  {<<: *with_torch, workload: gemm, impls: [anydim, "blas:mkl", "blas:onednn", "blas:openblas"], time: 0.3}

experiments:
  headline_attention: &forward
    <<: *with_torch
    description: Attention from 512 to 2048 tokens.
    workload: attention
    axes: {dtype: f32, head_dim: [32, 64, 128]}
    shapes: [{heads: 12, seq: [512, 1024]}, {heads: 4, seq: 2048}]

  headline_causal:
    <<: *forward
    description: The same with a causal mask.
    axes: {dtype: f32, head_dim: [32, 64, 128], causal: yes}

  headline_long:
    <<: *with_torch
    description: Attention at 4096 tokens.
    workload: attention
    axes: {dtype: f32, heads: 2, seq: 4096, head_dim: [32, 64, 128], causal: [no, yes]}

  headline_backward: &backward
    <<: *with_torch
    description: Attention's backward pass.
    workload: attention
    axes: {dtype: f32, heads: 4, seq: [1024, 2048], head_dim: [64, 107, 128], pass: backward}

  headline_causal_backward:
    <<: *backward
    description: The same with a causal mask.
    axes: {dtype: f32, heads: 4, seq: [1024, 2048], head_dim: [64, 107, 128], pass: backward, causal: yes}

  headline_bf16:
    <<: *with_torch
    description: Attention in bf16, causal and not.
    workload: attention
    axes: {dtype: bf16, heads: 4, causal: [no, yes]}
    shapes:
      - {seq: [512, 2048], head_dim: [32, 64, 107, 128]}
      - {seq: 1024, head_dim: [64, 107, 128], pass: backward}

  headline_models:
    <<: *with_torch
    description: Attention in ViT, SigLIP, BERT and Stable Diffusion.
    workload: attention
    axes: {dtype: f32, batch: 8, heads: 16}
    shapes:
      - {seq: [197, 257], head_dim: [64, 80, 88, 104]}
      - {batch: 2, seq: 729, head_dim: 72}
      - {batch: 32, heads: 12, seq: 128, head_dim: 64, mask: padding}
      - {batch: 2, heads: 8, seq: 4096, kv_seq: 77, head_dim: 40}

  headline_head_dims:
    description: Attention's time at every head dim from 96 to 128, searched for cliffs.
    workload: attention
    devices: cpu
    impls: [anydim, torch]
    axes: {dtype: f32, heads: 4, seq: 512, head_dim: 96..128}
    visits: 6 # so that no slow spell of the machine reaches a median
    time: 0.5
    plots: [{file: head_dims, x: head_dim, y: latency}]

  headline_squares:
    <<: *with_blas
    description: Square GEMM.
    axes: {dtype: f32}
    shapes: [{m=n=k: 512..2048x2, layout: [nn, nt]}, {m=n=k: 4096}]

  headline_near_107:
    <<: *with_blas
    description: GEMM with n or k from 96 to 128, and at odd sizes all round.
    axes: {dtype: f32, m: 4096}
    shapes:
      - {n: &near [96, 104, 107, 112, 120, 128], k: 4096}
      - {n: 4096, k: *near}
      - {m: 2500, n: 1076, k: 83}

  headline_transformer:
    <<: *with_torch
    description: The six-layer transformer.
    workload: transformer
    axes: {dtype: f32, pass: [forward, backward]}
    shapes: [{batch: 4, seq: 256}, {batch: 1, seq: 1024}]
    time: 1.5
