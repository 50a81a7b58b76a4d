description: Attention beside PyTorch, by sequence length, head dim and batch.

experiments:
  attention:
    workload: attention
    impls: [anydim, torch]
    axes: {dtype: f16, heads: 12}
    shapes:
      - {batch: 1, seq: 512..8192x2, head_dim: [32, 64, 128]}
      - {batch: [2, 4, 8], seq: 8192, head_dim: 64}
    cpu:
      axes: {dtype: f32, heads: 4}
      shapes:
        - {batch: 1, seq: 256..4096x2, head_dim: [32, 64, 128]}
        - {batch: [2, 4, 8], seq: 2048, head_dim: 64}
    plots:
      - {file: attention_latency, x: seq, y: latency, log: xy, where: {batch: 1}}
      - {file: attention_tflops, x: seq, y: tflops, where: {batch: 1}}
      - {file: attention_bandwidth, x: seq, y: bandwidth, where: {batch: 1}}
      - {file: attention_roofline, y: roofline}
