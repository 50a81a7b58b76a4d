defaults: &defaults {workload: attention, impls: [anydim, "old=anydim@b", "python:k.py:f"], time: 0.5}
options: {seed: 7, fail_if_slower: 5%, cache: cold}
experiments:
  a:
    <<: *defaults
    description: text
    axes: {dtype: FP16, head_dim: &dims [64..66, "130..134:2"], seq=kv_seq: 16..64x2, window: [none, 4], softcap: 0.5}
    shapes: [{batch: 4}, {causal: yes}]
    cpu: {axes: {heads: 4}, iterations: 2}
    plots: [{file: p.png, x: head_dim, y: latency, log: xy, where: {dtype: [half]}}]
  b:
    devices: [cpu, cuda]
    parts:
      - {workload: gemm, axes: {n: *dims, groups: 2x8+2x7}}
      - {workload: fused, axes: {expr: a + b, shape: {a: 4x3, b: 3}}}
