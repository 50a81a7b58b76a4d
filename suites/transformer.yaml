description: A six-layer encoder, forward and backward, by batch and sequence length.

experiments:
  transformer:
    workload: transformer
    axes:
      d_model: 512
      heads: 8
      ffn: 2048
      layers: 6
      batch: 1..32x2
      seq: 128..1024x2
      pass: [forward, backward]
    cpu: {axes: {batch: 1..4x2, seq: [64, 128]}}
    plots:
      - {file: transformer_forward_time, x: batch, y: latency, where: {pass: forward}}
      - {file: transformer_backward_time, x: batch, y: latency, where: {pass: backward}}
      - {file: transformer_tokens_per_s, x: batch, y: tokens_per_s}
