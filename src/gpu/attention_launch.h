// What attention's host code and its kernels agree on: the kernels' arguments, and how blocks divide the work.
#ifndef AD_GPU_ATTENTION_LAUNCH_H
#define AD_GPU_ATTENTION_LAUNCH_H

#include "gpu/attention_shapes.h"
#include "problems/sequence.h"

/// A tensor of [batch, head, row, column] without its shape, since a launch has only 4 KB of arguments.
typedef struct {
  char *data;
  int64_t stride_bytes[4];
  anydim_dtype dtype;
} ad_gpu_view;

/// Likewise for a tensor of up to two axes.
typedef struct {
  const char *data; ///< NULL if it was left out.
  int64_t stride_bytes[2];
} ad_gpu_table;

/// The kernels' form of ad_attention_problem, at about a quarter of its size.
typedef struct {
  ad_gpu_view q, k, v, out, lse, mask;
  ad_sequences sequences;
  ad_gpu_table block_table, alibi_slopes;
  const char *sinks; ///< NULL if they were left out.
  int64_t sink_stride_bytes;
  const char *mask_summary; ///< See ad_summary_launch.
  uint64_t seed;
  int batch, kv_heads, group, dim, value_dim;
  int page_keys, last_page;
  anydim_dtype sink_dtype;
  int32_t dropout_threshold;
  float dropout_scale, scale, softcap, inverse_softcap;
  float logit_scale; ///< logit = score * logit_scale: 1 with `needs_logits`, or else `scale`.
  /// Usually a score is the bare q·k, and the scale is folded into the exponential's multiply by log2(e). A softcap, an
  /// additive mask, ALiBi or a scale that is not positive needs the logit itself, and scores are then scaled first.
  bool needs_logits;
} ad_gpu_attention;

#define LOG2_E 1.44269504088896340736f

/// How tiles of rows are numbered in the grid. A tile lies within one sequence, whose first tile starts at its row 0.
///
/// The host cannot read a packed batch's offsets, so it numbers the tiles with room to spare. The rows fall into B + 2
/// segments: those before the first sequence, each sequence, and those after the last. A segment's first tile is number
///
///   its first row / granule_rows + segment * spare_tiles
///
/// A block finds its segment by binary search, and exits if its number lies beyond that segment's tiles.
typedef struct {
  int granule_rows, spare_tiles;
  int tiles; ///< In a packed batch, of all sequences together. Otherwise of each.
} ad_tiling;

// Masks.

/// A mask's summary has one byte for each cell of 32 queries by 16 keys. KEEPS is set if any key of the cell survives,
/// and ALTERS if the mask removes any key or changes any score.
enum { AD_MASK_KEEPS = 1, AD_MASK_ALTERS = 2 };
enum { AD_CELL_QUERIES = 32, AD_CELL_KEYS = 16, AD_SUMMARY_THREADS = 128 };

typedef struct {
  ad_gpu_view mask;
  char *summary; ///< [batch, head, cell of queries, cell of keys].
  int sizes[4];  ///< Of the summary.
  int queries, keys;
} ad_summary_launch;

/// The summary broadcasts where the mask does. Its rows are whole words of four cells.
PORTABLE int summary_size(const ad_gpu_attention *p, int axis) {
  if (p->mask.stride_bytes[axis] == 0) return axis == 3 ? 4 : 1;
  if (axis < 2) return axis == 0 ? p->batch : p->kv_heads * p->group;
  return axis == 2 ? ((int)p->sequences.whole.queries + AD_CELL_QUERIES - 1) / AD_CELL_QUERIES
                   : ((int)p->sequences.whole.keys + 4 * AD_CELL_KEYS - 1) / (4 * AD_CELL_KEYS) * 4;
}

// Forward.

enum {
  AD_MOST_DECODE_ROWS =
      32, ///< Up to two decode blocks read a sequence's cache, the second from L2. More rows go to the prefill kernel.
  AD_MOST_PARTS = 512,
  AD_LEAST_PART_KEYS = 256,
  /// A part has at least this many keys for each query row, so that it reads far more than it writes.
  AD_KEYS_PER_PARTIAL_ROW = 8,
};

/// Split-KV (flash decoding): the number of parts into which a sequence's keys are split, so that few query rows can
/// still fill the card. The split affects the bits, so it depends neither on the batch nor on the cache's capacity.
/// `rows` query rows share a key head, and rows * parts is at most `most_partial_rows` if there is a split.
PORTABLE int parts_of_keys(int rows, int keys, int most_partial_rows) {
  if (rows == 0) return 1;
  const int64_t partial_rows = min_i64(keys / AD_KEYS_PER_PARTIAL_ROW, most_partial_rows);
  return (int)clamp_i64(min_i64((unsigned)partial_rows / (unsigned)rows, keys / AD_LEAST_PART_KEYS), 1, AD_MOST_PARTS);
}

/// How K and V reach shared memory, from the fastest way to the most general.
typedef enum {
  AD_KEYS_IN_WHOLE_CHUNKS,  ///< Evenly spaced rows of whole, aligned chunks, in the tiles' dtype.
  AD_KEYS_IN_ALIGNED_PAGES, ///< Pages of aligned rows, which may end within a chunk.
  AD_KEYS_IN_ANY_LAYOUT,
} ad_key_layout;

/// One problem of a launch. Its blocks are numbered as [batch, kv_head, first part, tile of rows, slice].
typedef struct {
  ad_gpu_attention problem;
  /// Each split sequence has f32 [kv_head, part, row, partial_row_floats] here, which a later launch merges.
  float *partials;
  /// Rows of `partials` for each sequence and key head. If 0, a sequence's offset follows from its kv_offsets.
  int partial_rows;
  int most_partial_rows;
  int part_blocks; ///< The blocks that share one tile's parts, round-robin.
  ad_tiling tiling;
  ad_key_layout key_layout;
  unsigned first_block;
} ad_forward_task;

enum {
  AD_FORWARD_TASKS = 7, ///< What fits in a launch's 4 KB of arguments.
  AD_MERGE_SUBGROUPS = 4,
  AD_MERGE_COLUMNS = 128,
  AD_MERGE_THREADS = AD_MERGE_SUBGROUPS * AD_MERGE_COLUMNS / 4,
  AD_MERGE_SHARED_BYTES = AD_MERGE_THREADS * 5 * sizeof(float), ///< For each thread, four values and a sum of weights.
};

typedef struct {
  ad_forward_task tasks[AD_FORWARD_TASKS];
  int count;
  unsigned blocks; ///< Of all the tasks. On sm_90a, one block of the grid does the work of several.
} ad_forward_launch;

/// A partial row holds the unnormalized output, and then the row's largest score and its sum of weights.
PORTABLE int partial_row_floats(const ad_gpu_attention *p) { return (int)round_up(p->value_dim, 4) + 4; }

// Aligning copies.

/// A copy of an f16 or bf16 tensor to one whose rows are dense and aligned.
typedef struct {
  ad_gpu_view from, to;
  ad_i32_vector starts, ends; ///< If given, each batch's range of rows. Others need not be copied.
  int heads, rows, columns;
  unsigned first_block;
} ad_pack_task;

enum { AD_PACK_THREADS = 256, AD_PACK_BLOCK_CHUNKS = 4 * AD_PACK_THREADS };

typedef struct {
  ad_pack_task tasks[2 * AD_FORWARD_TASKS];
  int count;
} ad_pack_launch;

/// A row of the copy is padded to whole 32-byte sectors.
PORTABLE int packed_row_chunks(int columns) { return (int)divide_up(columns, 16) * 2; }
PORTABLE int pack_block_rows(int columns) { return AD_PACK_BLOCK_CHUNKS / packed_row_chunks(columns); }

// Backward.

enum {
  AD_DESCRIBE_THREADS = 256,
  AD_DESCRIBE_ROWS = 32,
  AD_DESCRIBE_COLUMNS = 128,
  AD_DESCRIBE_SHARED_BYTES = 2 * AD_DESCRIBE_ROWS * AD_DESCRIBE_COLUMNS * sizeof(float),
  AD_SINK_THREADS = 256,
};

typedef struct {
  ad_gpu_attention problem;
  ad_gpu_view grad_out, grad_q, grad_k, grad_v, grad_mask, grad_sinks;
  /// logit_scale * log2(e). As a kernel argument it takes no register, and grad_kv has none to spare.
  float scale_log2;
  anydim_dtype tile_dtype; ///< Of the kernels that find the gradients.
  bool mask_sums[4];       ///< The axes along which the mask broadcasts.
  ad_tiling tiling;        ///< Of the rows that this launch's blocks own.
  /// The query tables, as [batch of q, head, query, field]. Each sequence's queries are padded by the largest tile.
  char *tables;
  ad_tiling table_tiling; ///< In tiles of AD_DESCRIBE_ROWS.
} ad_backward_launch;

#endif
