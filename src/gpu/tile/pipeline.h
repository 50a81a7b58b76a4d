// A ring of slots in shared memory, which one warpgroup fills and the others read, on sm_90a.
//
// A slot has two mbarriers. A phase of `filled` ends when every thread of the producer has arrived and its copies have
// too, and one of `emptied` when every warp of the consumers has. So the producer never waits for a copy, and is as far
// ahead as the ring allows. Each thread has a ring of its own, which remembers the slot that is next for it.
#ifndef AD_GPU_TILE_PIPELINE_H
#define AD_GPU_TILE_PIPELINE_H

#include "gpu/tile/warpgroup.h"

typedef struct {
  char *memory, *barriers;
  int stages, stage_bytes; ///< Constants.
  int next, phase;
} pipeline;

/// The barriers take AD_SLOT_BARRIER_BYTES for each slot.
DEVICE pipeline pipeline_at(char *memory, char *barriers, int stages, int stage_bytes) {
  const pipeline fresh = {memory, barriers, stages, stage_bytes, 0, 0};
  return fresh;
}

DEVICE char *stage_memory(const pipeline *p, int stage) { return p->memory + stage * p->stage_bytes; }
DEVICE char *full_barrier(const pipeline *p, int stage) { return p->barriers + stage * AD_STAGE_BARRIER_BYTES; }
DEVICE char *empty_barrier(const pipeline *p, int stage) { return full_barrier(p, stage) + AD_STAGE_BARRIER_BYTES / 2; }

/// The block must then meet at a barrier.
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

/// On the first lap this waits for the phase before the first, and so not at all.
DEVICE int producer_acquire(pipeline *p) {
  mbarrier_wait(empty_barrier(p, p->next), p->phase ^ 1);
  return advance_pipeline(p);
}

/// Hands over what the thread has stored in the slot, and what it has started to copy there.
DEVICE void producer_commit(const pipeline *p, int stage) {
  mbarrier_expect_copies(full_barrier(p, stage));
  mbarrier_arrive(full_barrier(p, stage));
}

/// A thread must outlive its copies.
DEVICE void producer_tail(void) {
  async_commit();
  async_wait(0);
}

// The consumers.

/// The slot may then be read, by wgmma too.
DEVICE int consumer_wait(pipeline *p) {
  mbarrier_wait(full_barrier(p, p->next), p->phase);
  async_proxy_fence();
  return advance_pipeline(p);
}

/// After the wait for the products that read the slot. If lanes have used it themselves, after a warp_barrier too.
DEVICE void consumer_release(const pipeline *p, int stage) {
  if (lane_index() == 0) mbarrier_arrive(empty_barrier(p, stage));
}

#endif
