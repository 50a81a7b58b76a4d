description: Flash attention against the naive kind, which keeps its scores in memory.

experiments:
  flash_f32:
    workload: attention
    impls: [anydim, naive]
    axes: {dtype: f32, batch: 1..16x2, heads: 8, seq: 128..4096x2, head_dim: 64, causal: [no, yes]}
    cpu: {axes: {batch: 1..4x2, seq: 128..2048x2}, time: 0.5}
    plots:
      - {file: flash_time, x: seq, y: latency, log: xy}
      - {file: flash_speedup, x: seq, y: speedup, series: batch}
      - {file: flash_memory, x: seq, y: memory, log: xy}
      - {file: flash_memory_saved, x: seq, y: memory_saved, series: batch}

  flash_f16:
    workload: attention
    impls: [anydim, naive]
    axes: {dtype: f16, batch: 1}
    shapes:
      - &short {heads: 1, seq: [512, 1024], head_dim: 64}
      - {heads: 32, seq: 8192, head_dim: [32, 64, 128]}
    cpu:
      shapes: [*short, {heads: 8, seq: 2048, head_dim: [32, 64, 128]}]
    plots:
      - {file: flash_f16_speedup, y: speedup}
