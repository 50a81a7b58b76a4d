description: Attention at the shapes that well-known models have.

experiments:
  encoders:
    description: ViT at four head dims, SigLIP, and BERT with a padding mask.
    workload: attention
    impls: &impls [anydim, torch]
    axes: {dtype: f16, batch: 8, heads: 16}
    shapes:
      - {seq: [197, 257], head_dim: [64, 80, 88, 104]}
      - {batch: 2, seq: 729, head_dim: 72}
      - {batch: 32, heads: 12, seq: 128, head_dim: 64, mask: padding}
    cpu: &cpu {axes: {dtype: f32}}
    plots: [{file: encoders, y: speedup}]

  diffusion:
    description: Stable Diffusion's attention from an image to its prompt.
    workload: attention
    impls: *impls
    axes: {dtype: f16, batch: 2, heads: 8, seq: 4096, kv_seq: 77, head_dim: 40}
    cpu: *cpu
    plots: [{file: diffusion, y: latency}]

  decoders:
    description: DeepSeek's latent attention, and the layout that a projection leaves.
    workload: attention
    impls: *impls
    axes: {dtype: f16, heads: 16, seq: 1024}
    shapes:
      - {head_dim: 192, value_dim: 128, causal: yes}
      - {head_dim: 128, layout: bshd}
    cpu: *cpu
    plots: [{file: decoders, y: speedup}]

  few_queries:
    description: A few drafted tokens against a long cache, as in speculative decoding.
    workload: attention
    impls: *impls
    axes: {dtype: f16, heads: 32, kv_heads: 8, seq: 2..16x2, kv_seq: 8192, head_dim: 128}
    cpu: *cpu
    plots: [{file: few_queries, x: seq, y: speedup}]
