// What the files of the matrix product's loops share.
#ifndef AD_CPU_KERNELS_GEMM_H
#define AD_CPU_KERNELS_GEMM_H

#include "cpu/gemm.h"
#include "cpu/kernels/blocks.h"

// A tile of sums lives in registers, beside one row of b and one broadcast element of a.
enum {
#if VEC_LANES == 16
  TILE_ROWS = 6, // 6 x 4 + 4 + 1 = 29 registers. Deep products and dot products run faster than with 8 x 3.
  TILE_VECTORS = 4,
#elif VEC_REGISTERS == 32
  TILE_ROWS = 8, // 8 x 3 + 3 + 1 = 28 registers.
  TILE_VECTORS = 3,
#else
  TILE_ROWS = 6, // 6 x 2 + 2 + 1 = 15 registers.
  TILE_VECTORS = 2,
#endif
  TILE_COLUMNS = TILE_VECTORS * VEC_LANES,
};

/// Scratch rows that lie an odd number of cache lines apart, so that they spread over all the cache's sets.
static inline f32_rows take_rows(ad_arena *arena, int64_t rows, int64_t floats) {
  const int64_t pitch = (divide_up(floats, LINE_FLOATS) | 1) * LINE_FLOATS;
  return (f32_rows){ad_arena_floats(arena, rows * pitch), pitch};
}

static inline void load_view(f32_rows to, const ad_view *from, int64_t rows, int64_t columns) {
  load_block(to.data, to.pitch, from, rows, columns);
}

/// Packs `count` whole panels. With a `k_group` of 2 it interleaves each two rows of bf16. It takes a few rows of b at
/// a time across all the panels, so that both the reads and the writes are long runs. A row is still too short to train
/// the hardware prefetcher, so the next few rows are prefetched in software.
INLINE void deal_rows(anydim_dtype dtype, int k_group, f32_rows panels, const ad_view *b, int64_t depth,
                      int64_t count) {
  enum { ROWS_AT_ONCE = 8 };
  const void *from = b->data;
  const int64_t bytes = dtype_bytes(dtype), stride = b->row_stride;
  for (int64_t first = 0; first < depth; first += ROWS_AT_ONCE) {
    for (int64_t panel = 0; panel < count; panel++) {
      for (int64_t row = first; row < min_i64(first + ROWS_AT_ONCE, depth); row += k_group) {
        const int64_t at = row * stride + panel * TILE_COLUMNS;
        float *to = row_of(panels, panel) + row / k_group * TILE_COLUMNS;
        UNROLL for (int i = 0; i < TILE_COLUMNS; i += VEC_LANES) {
          UNROLL for (int next = 0; next < k_group; next++) {
            if (i * bytes % AD_CACHE_LINE_BYTES == 0)
              prefetch_l1(from, (at + (ROWS_AT_ONCE + next) * stride + i) * bytes);
          }
          const vec last = vec_load_as(dtype, from, at + (k_group - 1) * stride + i);
          vec_store(to + i, k_group == 2 ? (vec)(vec_load_u16((const uint16_t *)from + at + i) | (uvec)last) : last);
        }
      }
    }
  }
}

/// Where there is no quicker way, a panel goes through f32, which holds every value of the other dtypes exactly.
enum { STAGED_DEPTH = 64 };

/// One tile's columns of weights that were packed as pairs of bf16: pair p of vector v is at data[p * row_gap + v *
/// vector_gap].
typedef struct {
  const float *data;
  int64_t row_gap, vector_gap;
} paired_weights;

/// `b` starts at the tile's first column.
static inline paired_weights paired_weights_at(const ad_view *b, const ad_weights_layout *layout) {
  const int64_t width = layout->panel_columns;
  return (paired_weights){b->data, width, width == VEC_LANES ? layout->depth / 2 * width : VEC_LANES};
}

#define load_panels PER_ISA(ad_gemm_load_panels)
#define unpair_panel PER_ISA(ad_gemm_unpair_panel)
#define pack_panel PER_ISA(ad_gemm_pack_panel)
#define last_store PER_ISA(ad_gemm_last_store)
#define finish_sums PER_ISA(ad_gemm_finish_sums)
#define finish_rows PER_ISA(ad_gemm_finish_rows)
#define add_parts PER_ISA(ad_gemm_add_parts)
#define tiled_scratch_bytes PER_ISA(ad_gemm_tiled_scratch_bytes)
#define multiply_tiled PER_ISA(ad_gemm_multiply_tiled)
#define inner_scratch_bytes PER_ISA(ad_gemm_inner_scratch_bytes)
#define multiply_inner PER_ISA(ad_gemm_multiply_inner)
#define stream_scratch_bytes PER_ISA(ad_gemm_stream_scratch_bytes)
#define multiply_stream PER_ISA(ad_gemm_multiply_stream)

/// Copies b into panels of [depth][TILE_COLUMNS], `panels.pitch` apart, with zeros after its last column up to a
/// whole vector.
void load_panels(f32_rows panels, const ad_view *b, int64_t depth, int64_t columns);

/// Widens weights into a panel of f32, which has room for an even depth.
void unpair_panel(float *panel, paired_weights weights, int64_t depth);

/// The store for a block's last KC block. It writes the block's share of split-K's partial sums, or d, or if the plan's
/// `stores_d` is false, `room`.
ad_gemm_store last_store(const ad_gemm_block *block, f32_rows room);

/// Takes `rows` from `first` on from that `room` to d, through the interpreter or a strided copy.
void finish_rows(const ad_gemm_block *block, int64_t first, int64_t rows, f32_rows room);

/// last_store and then finish_rows, for a whole block. `sums` also serves as the room.
void finish_sums(const ad_gemm_block *block, f32_rows sums);

// The members of ad_gemm_loops.
int64_t tiled_scratch_bytes(const ad_gemm_plan *plan);
void multiply_tiled(ad_gemm_block *block, void *scratch);
int64_t stream_scratch_bytes(const ad_gemm_plan *plan);
void multiply_stream(ad_gemm_block *block, void *scratch);
int64_t inner_scratch_bytes(const ad_gemm_plan *plan);
void multiply_inner(ad_gemm_block *block, void *scratch);
void add_parts(const ad_gemm_block *block);
void pack_panel(void *panel, const ad_view *b, int64_t k, int64_t columns);

#endif
