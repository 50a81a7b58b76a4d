description: Square products on the CPU and on each GPU.

experiments:
  matmul:
    workload: gemm
    devices: all
    # f32 is the dtype that every CPU computes at its full speed, which makes the comparison with a GPU fair.
    axes: {dtype: f32, m=n=k: 1024..8192x2}
    cpu: {axes: {m=n=k: 512..4096x2}}
    plots:
      - {file: matmul_time, x: m, y: latency}
      - {file: matmul_time_log_log, x: m, y: latency, log: xy}
      - {file: matmul_gpu_speedup, x: m, y: device_speedup}
