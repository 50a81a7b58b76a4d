description: The speed of memory, from sizes that fit in a cache to sizes that do not.

experiments:
  bandwidth:
    workload: bandwidth
    axes: {megabytes: 1..512x2, op: [read, write, copy, triad, upload, download]}
    cpu: {axes: {op: [read, write, copy, triad]}, time: 0.5}
    plots: [{file: bandwidth, x: megabytes, y: bandwidth}]
