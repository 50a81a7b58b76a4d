// Flash attention's forward pass on wgmma: what its producer and its consumers share.
//
// A block is persistent, and works through several jobs. A job is a tile of 128 query rows and the keys that they see,
// or one split-KV part of those. The producer passes each job, with its rows of Q and their query table, through one
// pipeline. K and V go through another, with a tile of either in each stage, in the order in which the consumers need
// them: K0, K1, V0, K2, V1, ...
#ifndef AD_GPU_KERNELS_SM_90A_ATTENTION_WGMMA_H
#define AD_GPU_KERNELS_SM_90A_ATTENTION_WGMMA_H

#include "gpu/attention_wgmma_shape.h"
#include "gpu/kernels/attention_forward.h"
#include "gpu/tile/pipeline.h"

typedef struct {
  pipeline jobs, kv_tiles;
} attention_pipelines;

DEVICE attention_pipelines pipelines_of(ad_attention_shape shape) {
  const ad_wgmma_stages size = wgmma_stages(shape);
  char *next = aligned_shared_memory();
  char *jobs = take_bytes(&next, size.jobs * size.job_bytes),
       *kv_tiles = take_bytes(&next, size.kv_tiles * size.kv_tile_bytes);
  const attention_pipelines both = {
      pipeline_at(jobs, next, size.jobs, size.job_bytes),
      pipeline_at(kv_tiles, next + size.jobs * AD_STAGE_BARRIER_BYTES, size.kv_tiles, size.kv_tile_bytes)};
  return both;
}

// A job's stage holds each consumer's rows of Q, the query table, the job, and its block_info.

DEVICE panel_tile queries_in(char *stage, ad_attention_shape shape, int consumer) {
  return panels_at(stage + consumer * wgmma_query_bytes(shape), shape.dtype, AD_WARPGROUP_ROWS);
}

DEVICE query_table table_in(char *stage, ad_attention_shape shape) {
  return table_at(stage + AD_CONSUMERS * wgmma_query_bytes(shape), own_rows(shape));
}

DEVICE char *job_in(char *stage, ad_attention_shape shape) {
  return table_in(stage, shape).base + table_bytes(own_rows(shape));
}

DEVICE char *block_info_in(char *stage, ad_attention_shape shape) { return job_in(stage, shape) + CHUNK_BYTES; }

enum { NO_MORE_JOBS = -1 };

typedef struct {
  int task; ///< Or NO_MORE_JOBS.
  int part;
  short_range keys;
} job;

DEVICE void store_job(char *to, job own) {
  const bits128 words = {{(uint32_t)own.task, (uint32_t)own.part, (uint32_t)own.keys.first, (uint32_t)own.keys.end}};
  shared_store_128(to, words);
}

DEVICE job load_job(const char *from) {
  const bits128 bits = shared_load_128(from);
  int words[4];
  UNROLL for (int i = 0; i < 4; i++) words[i] = uniform((int)bits.words[i]);
  const job own = {words[0], words[1], {words[2], words[3]}};
  return own;
}

/// As load_block_info, but by shuffles, which lets the compiler use uniform registers.
DEVICE block_info load_uniform_block_info(const char *from) {
  int words[BLOCK_INFO_WORDS];
  const int own = (int)shared_load_32(from + 4 * (opaque(lane_index()) % BLOCK_INFO_WORDS));
  UNROLL for (int i = 0; i < BLOCK_INFO_WORDS; i++) words[i] = (int)shuffle_word((uint32_t)own, i);
  block_info info;
  __builtin_memcpy(&info, words, sizeof info);
  return info;
}

DEVICE panel_tile kv_tile_in(const pipeline *kv_tiles, int stage, ad_attention_shape shape) {
  return panels_at(stage_memory(kv_tiles, stage), shape.dtype, shape.inner_rows);
}

#endif
