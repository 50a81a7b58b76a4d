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

/// ad_attention_problem, in a quarter of the room.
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
  float logit_scale; ///< 1 with `needs_logits`, and otherwise the scale.
  /// A score is a bare product, whose scale goes into a multiply that the exponential has anyway. Only a softcap, an
  /// additive mask, ALiBi or a scale that would change which score is the largest needs the logit itself.
  bool needs_logits;
} ad_gpu_attention;

#define LOG2_E 1.44269504088896340736f

/// logit = score * this.
PORTABLE float logit_scale_of(const ad_gpu_attention *p) { return p->logit_scale; }

/// The numbering of a tensor's tiles of rows. A tile lies within one sequence, and counts from its first row.
///
/// The host cannot read the offsets of packed sequences, so it numbers their tiles with room to spare. There are B + 2
/// slots: the rows before the first sequence, each sequence, and the rows after the last. A slot's first tile is number
///
///   its first row / granule_rows + slot * spare_tiles
///
/// A block finds its slot by bisection, and ends if that has fewer tiles than numbers.
typedef struct {
  int granule_rows, spare_tiles;
  int tiles; ///< Of all packed sequences together, or else of each.
} ad_tiling;

// Masks.

/// A mask's summary has a byte of these bits for each cell of 32 queries and 16 keys.
enum { AD_MASK_KEEPS = 1, AD_MASK_ALTERS = 2 }; ///< It leaves some key; it removes some key, or changes its score.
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
      32, ///< Two decode blocks read the cache together, the second from L2. More need a prefill tile.
  AD_MOST_PARTS = 512,
  AD_LEAST_PART_KEYS = 256,
  AD_KEYS_PER_PARTIAL_ROW = 8, ///< At least, so that a part's keys are many more bytes than it leaves to be merged.
};

/// Split-KV: the parts into which a sequence's keys are split, so that few query rows can still fill the card. That
/// decides the bits, so neither the batch nor the cache's capacity has a say. `rows` share a key head, and together
/// their parts may leave `most_partial_rows` to be merged.
PORTABLE int parts_of_keys(int rows, int keys, int most_partial_rows) {
  if (rows == 0) return 1;
  const int64_t partial_rows = min_i64(keys / AD_KEYS_PER_PARTIAL_ROW, most_partial_rows);
  return (int)clamp_i64(min_i64((unsigned)partial_rows / (unsigned)rows, keys / AD_LEAST_PART_KEYS), 1, AD_MOST_PARTS);
}

/// How K and V reach shared memory, from the fastest way to the most general.
typedef enum {
  AD_KEYS_IN_WHOLE_CHUNKS,  ///< Evenly spaced rows of whole, aligned chunks, in the tiles' dtype.
  AD_KEYS_IN_ALIGNED_PAGES, ///< Their rows may end within a chunk.
  AD_KEYS_IN_ANY_LAYOUT,
} ad_key_layout;

/// A problem's blocks count [batch, kv_head, first part, tile of rows, slice].
typedef struct {
  ad_gpu_attention problem;
  /// Each split sequence has f32 [kv_head, part, row, partial_row_floats] here, which a later launch merges.
  float *partials;
  /// Each sequence's room in those, for each key head. If 0, its room follows from its packed keys.
  int partial_rows;
  int most_partial_rows;
  int part_blocks; ///< The blocks of a tile, which take its parts in turn.
  ad_tiling tiling;
  ad_key_layout key_layout;
  unsigned first_block;
} ad_forward_task;

enum {
  AD_FORWARD_TASKS = 7,
  AD_MERGE_SUBGROUPS = 4,
  AD_MERGE_COLUMNS = 128,
  AD_MERGE_THREADS = AD_MERGE_SUBGROUPS * AD_MERGE_COLUMNS / 4,
  AD_MERGE_SHARED_BYTES = AD_MERGE_THREADS * 5 * sizeof(float), ///< A thread's four values, and its weights.
};

typedef struct {
  ad_forward_task tasks[AD_FORWARD_TASKS];
  int count;
  unsigned blocks; ///< Of all the tasks. On sm_90a, one block of the grid does the work of several.
} ad_forward_launch;

/// The values, and then the largest score and the sum of the weights.
PORTABLE int partial_row_floats(const ad_gpu_attention *p) { return (int)round_up(p->value_dim, 4) + 4; }

// Packing.

/// A copy of a tensor of halves, to one whose rows are dense and aligned.
typedef struct {
  ad_gpu_view from, to;
  ad_i32_vector starts, ends; ///< If given, of the rows that each batch uses.
  int heads, rows, columns;
  unsigned first_block;
} ad_pack_task;

enum { AD_PACK_THREADS = 256, AD_PACK_BLOCK_CHUNKS = 4 * AD_PACK_THREADS };

typedef struct {
  ad_pack_task tasks[2 * AD_FORWARD_TASKS];
  int count;
} ad_pack_launch;

/// A packed row is made of whole 32-byte sectors.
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
  float scale_log2; ///< score_unit * log2(e). As an argument it takes no register, and grad_kv has none to spare.
  anydim_dtype tile_dtype; ///< Of the kernels that find the gradients.
  bool mask_sums[4];       ///< The axes along which the mask broadcasts.
  ad_tiling tiling;        ///< Of the rows that this launch's blocks own.
  /// [batch of q, head, query, field]. After each sequence's queries come as many more as a tile or a step may reach.
  char *tables;
  ad_tiling table_tiling; ///< In tiles of AD_DESCRIBE_ROWS.
} ad_backward_launch;

#endif
