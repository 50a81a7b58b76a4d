// A producer-consumer pipeline on sm_90a: a circular buffer of stages in shared memory, which one warpgroup fills by
// cp.async and the others read. The functions are named as in CUTLASS's pipelines.
//
// Each stage has two mbarriers. The full barrier completes a phase when every producer thread has arrived and its
// copies have landed, and the empty barrier when every consumer warp has arrived. So the producer never waits for a
// copy, and runs as far ahead as there are stages. Each thread keeps its own copy of this struct, with its next stage
// and phase.
#ifndef AD_GPU_TILE_PIPELINE_H
#define AD_GPU_TILE_PIPELINE_H

#include "gpu/tile/warpgroup.h"

typedef struct {
  char *memory, *barriers;
  int stages, stage_bytes; ///< Constants.
  int next, phase;
} pipeline;

/// `barriers` needs AD_STAGE_BARRIER_BYTES for each stage.
DEVICE pipeline pipeline_at(char *memory, char *barriers, int stages, int stage_bytes) {
  const pipeline fresh = {memory, barriers, stages, stage_bytes, 0, 0};
  return fresh;
}

DEVICE char *stage_memory(const pipeline *p, int stage) { return p->memory + stage * p->stage_bytes; }
DEVICE char *full_barrier(const pipeline *p, int stage) { return p->barriers + stage * AD_STAGE_BARRIER_BYTES; }
DEVICE char *empty_barrier(const pipeline *p, int stage) { return full_barrier(p, stage) + AD_STAGE_BARRIER_BYTES / 2; }

/// Initializes the mbarriers. A block_barrier must follow.
DEVICE void set_up_pipeline(const pipeline *p) {
  if (thread_index() >= p->stages) return;
  mbarrier_init(full_barrier(p, thread_index()), AD_WARPGROUP_THREADS);
  mbarrier_init(empty_barrier(p, thread_index()), AD_CONSUMER_WARPS);
}

DEVICE int advance_pipeline(pipeline *p) {
  const int stage = p->next;
  const bool wraps = stage + 1 == p->stages;
  p->next = wraps ? 0 : stage + 1;
  p->phase ^= wraps;
  return stage;
}

// The producer.

/// Waits until the next stage is empty, and returns it. The inverted phase lets the first use of each stage through at
/// once.
DEVICE int producer_acquire(pipeline *p) {
  mbarrier_wait(empty_barrier(p, p->next), p->phase ^ 1);
  return advance_pipeline(p);
}

/// The stage becomes full once every producer thread has called this, and their copies have landed.
DEVICE void producer_commit(const pipeline *p, int stage) {
  mbarrier_expect_copies(full_barrier(p, stage));
  mbarrier_arrive(full_barrier(p, stage));
}

/// Waits for the thread's copies, since it must not exit while they are in flight.
DEVICE void producer_tail(void) {
  async_commit();
  async_wait(0);
}

// The consumers.

/// Waits until the next stage is full, and returns it. The fence lets wgmma read it too.
DEVICE int consumer_wait(pipeline *p) {
  mbarrier_wait(full_barrier(p, p->next), p->phase);
  async_proxy_fence();
  return advance_pipeline(p);
}

/// Call this after waiting for the wgmmas that read the stage. If lanes have accessed it directly, a warp_barrier must
/// come first too.
DEVICE void consumer_release(const pipeline *p, int stage) {
  if (lane_index() == 0) mbarrier_arrive(empty_barrier(p, stage));
}

#endif
