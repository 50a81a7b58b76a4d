description: One query against a growing KV cache, which runs at the speed of memory at best.

experiments:
  decode:
    workload: attention
    impls: [anydim, torch]
    axes: {dtype: f16, heads: 32, kv_heads: 8, seq: 1, kv_seq: 1024..131072x2, head_dim: 128}
    cpu: {axes: {kv_seq: 1024..32768x2}}
    plots: [{file: decode_bandwidth, x: kv_seq, y: bandwidth}]
