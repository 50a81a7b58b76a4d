// A GEMM micro-kernel: the innermost loops for one kind of multiplier, and the packing that they need. One loop nest,
// in kernels/gemm_tiled.c, serves them all. The sizes have the names that BLIS gave them.
#ifndef AD_CPU_GEMM_MICROKERNEL_H
#define AD_CPU_GEMM_MICROKERNEL_H

#include "cpu/gemm_store.h"
#include "cpu/isa.h"

/// Memory to prefetch: runs of evenly spaced elements, which start `stride_bytes` apart.
typedef struct {
  const void *data;
  int64_t stride_bytes, element_stride_bytes;
} ad_wanted_runs;

/// One call of the micro-kernel: a few rows of a, times all the packed columns of b, over one KC block.
typedef struct {
  f32_rows a;      ///< As pack_a returned it.
  f32_rows panels; ///< b, as pack_b left it, with a panel as a row.
  f32_rows spare;  ///< AD_SPARE_ROWS rows of scratch for the micro-kernel, which last through the KC block.
  int64_t rows, columns, depth;
  ad_gemm_store store; ///< Its `earlier` has room for whole tiles of MR x NR.
  /// To prefetch meanwhile: the rows that the sums will be stored to; the rows of c or of a residual that will be added
  /// to them (unless `data` is NULL); and some later rows of a, not yet packed.
  ad_wanted_runs target, addend;
  struct prefetch_queue *next_a; ///< The micro-kernel starts it, and spreads it over its own loops.
} ad_gemm_strip;

enum { AD_SPARE_ROWS = 8 };

typedef struct ad_gemm_microkernel {
  int64_t mr, nr;          ///< The rows and columns of a tile of sums.
  int64_t most_strip_rows; ///< A multiple of MR, and of a vector. Most strips have only MR.
  int64_t panel_columns;   ///< Of each packed panel of b. It divides NR.
  int64_t k_group;         ///< The steps along k in one multiply instruction. Packing pads k to a multiple, with zeros.
  int64_t element_bytes;   ///< Of a packed element.
  /// The bounds on KC, the depth that is packed at once. Between them, the planner fits it to L2. It goes
  /// up to twice the most where that spans all of k and a is read in place.
  int64_t least_kc, most_kc;
  int64_t nc;           ///< The most columns of b that are packed at once.
  int64_t kept_sums;    ///< The most sums that a thread keeps from one KC block to the next.
  int64_t spare_floats; ///< The least length of the rows of `spare`. They are also as long as a packed row.
  double speed;         ///< Relative to f32 vectors, for the planner's estimates.
  const ad_matrix_unit *unit;

  /// Returns the packed rows: those of `room`, or a's own where they will do.
  f32_rows (*pack_a)(f32_rows room, const ad_view *a, int64_t rows, int64_t depth);
  void (*pack_b)(f32_rows panels, const ad_view *b, int64_t depth, int64_t columns);
  /// Optional. Called once for each KC block, when `panels` are ready.
  void (*prepare_panels)(const ad_gemm_strip *strip);
  void (*multiply)(const ad_gemm_strip *strip);
  /// Stores sums that are in memory. `sums` starts at (row, column) of the store's matrices, and may be its `out`.
  void (*store)(const ad_gemm_store *store, f32_rows sums, int64_t row, int64_t column, int64_t rows, int64_t columns);
  /// Optional: sums += a·b, for a few rows, where b's columns are dense and are read in place. `room` holds a, packed,
  /// and AD_SPARE_ROWS rows more. The rows of `sums` have room for whole tiles.
  void (*add_dots)(f32_rows sums, const ad_view *a, const ad_view *b, int64_t rows, int64_t columns, int64_t depth,
                   f32_rows room);
} ad_gemm_microkernel;

extern const ad_gemm_microkernel EACH_MICROKERNEL(ad_gemm_microkernel);

/// The room for a packed row of a, or column of b. It has one float to spare, where a micro-kernel may keep a note.
static inline int64_t packed_floats(const ad_gemm_microkernel *microkernel, int64_t depth) {
  return round_up(depth, microkernel->k_group) * microkernel->element_bytes / (int64_t)sizeof(float) + 1;
}

#endif
