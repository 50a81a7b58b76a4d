description: Fused kernels against a kernel for each operator, and against ones fused by hand.

experiments:
  fusion_addmm:
    workload: addmm
    impls: [anydim, separate, manual, torch]
    axes: {m=n=k: 512..2048x2}
    cpu: {time: 0.5}
    plots:
      - {file: addmm_host_speedup, x: m, y: host_speedup}
      - {file: addmm_device_speedup, x: m, y: speedup}

  fusion_chain:
    workload: chain
    impls: [anydim, separate, manual, torch]
    axes: {n: 1024..67108864x4}
    cpu: {time: 0.5}
    plots:
      - {file: chain_host_speedup, x: n, y: host_speedup}
      - {file: chain_device_speedup, x: n, y: speedup}

  fusion_layers:
    workload: fused
    impls: [anydim, separate, torch]
    shapes:
      - expr: &gelu gelu(a @ b + bias)
        shape: {a: 4096x1024, b: 1024x4096, bias: 4096}
      - expr: &swiglu silu(x @ w1) * (x @ w3)
        shape: {x: 4096x1024, w1: 1024x2816, w3: 1024x2816}
    cpu:
      shapes:
        - {expr: *gelu, shape: {a: 1024x512, b: 512x2048, bias: 2048}}
        - {expr: *swiglu, shape: {x: 1024x512, w1: 512x1408, w3: 512x1408}}
    plots:
      - {file: layers_host_speedup, y: host_speedup}
      - {file: layers_device_speedup, y: speedup}
