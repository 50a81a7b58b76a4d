// The GEMM micro-kernel on vectors: a strip of rows of a times the panels of b, one MR x NR tile of registers at a
// time.
//
// Nothing is padded to a whole tile. Rows and depth are loop counts, a short last panel takes fewer vectors, and a few
// last columns that would leave most of a vector empty become dot products, vectorised along k.
#include "cpu/microkernels/gemm.h"

#include "cpu/kernels/prefetch.h"
#include "cpu/microkernels/gemm_store.h"
#include "cpu/microkernels/outer_product.h"

// A strip, as its tiles see it.
typedef struct {
  f32_rows a, panels;
  int64_t floats; ///< The depth, in floats: half of it for pairs of bf16.
  const ad_gemm_store *store;
  bool stores_inline;
  const ad_wanted_runs *target, *addend; ///< Each tile prefetches its part of these as it starts. Either may be NULL.
  prefetch_queue *next_a;                ///< Takes a turn for every LINE_FLOATS of depth.
} strip;

// The rows and the vectors of a tile. Constants, so that its sums stay in registers.
typedef struct {
  int rows, vectors;
  bool is_common; ///< A tile of the main loop: it is unrolled, and prefetches a.
} tile_shape;

// Where a tile stands in its strip, and how many lanes of its last vector are columns.
typedef struct {
  int64_t row, panel;
  int lanes;
} tile_place;

enum { MAX_VECTORS = TILE_VECTORS > 3 ? TILE_VECTORS : 3 };

INLINE void multiply_step(vec *sums, tile_shape shape, f32_rows a, f32_rows b) {
  vec row[MAX_VECTORS];
  UNROLL for (int v = 0; v < shape.vectors; v++) {
    const float *from = rows_from(b, v / TILE_VECTORS, v % TILE_VECTORS * VEC_LANES).data;
    // A vector as wide as a line empties L1 faster than the processor's own prefetcher fills it from L2.
    if (sizeof(vec) == AD_CACHE_LINE_BYTES) prefetch_l1(from, 2 * TILE_COLUMNS * sizeof(float));
    row[v] = vec_load(from);
  }
  add_outer_product(sums, shape.rows, shape.vectors, a.data, a.pitch, row);
}

INLINE void store_tile(const strip *s, vec *sums, tile_shape shape, tile_place at) {
  const int64_t column = at.panel * TILE_COLUMNS, pitch = shape.vectors * VEC_LANES;
  if (s->stores_inline) {
    store_inline(s->store, sums, (store_group){at.row, column, shape.rows, shape.vectors, at.lanes});
    return;
  }
  _Alignas(vec) float spilled[TILE_ROWS * MAX_VECTORS * VEC_LANES];
  UNROLL for (int i = 0; i < shape.rows * shape.vectors; i++) vec_store(spilled + i * VEC_LANES, sums[i]);
  store_sums(s->store, (f32_rows){spilled, pitch}, at.row, column, shape.rows, pitch - VEC_LANES + at.lanes);
}

// Prefetches the tile's part of a matrix. Rows need not be aligned, so this names the last element of each line's
// worth: the tile to the left has fetched the line in which the row starts.
INLINE void fetch_under_tile(const ad_wanted_runs *rows, tile_shape shape, tile_place at) {
  int64_t start = at.row * rows->stride_bytes + at.panel * TILE_COLUMNS * rows->element_stride_bytes;
  UNROLL for (int i = 0; i < shape.rows; i++, start += rows->stride_bytes) {
    UNROLL for (int last = shape.vectors * VEC_LANES - 1; last >= 0; last -= LINE_FLOATS) {
      prefetch_l1(rows->data, start + last * rows->element_stride_bytes);
    }
  }
}

INLINE void multiply_tile(const strip *s, tile_shape shape, tile_place at) {
  vec sums[TILE_ROWS * MAX_VECTORS];
  if (s->target) fetch_under_tile(s->target, shape, at);
  if (s->addend) fetch_under_tile(s->addend, shape, at);
  UNROLL for (int i = 0; i < shape.rows * shape.vectors; i++) sums[i] = vec_zero();

  f32_rows a = rows_from(s->a, at.row, 0), b = rows_from(s->panels, at.panel, 0);
  int64_t left = s->floats;
  if (shape.is_common) {
    for (; left >= LINE_FLOATS && !queue_is_done(s->next_a); left -= LINE_FLOATS) {
      prefetch_turn(s->next_a);
      // Unrolled only in part: on the fully unrolled loop, gcc reorders the steps and spills registers.
#pragma GCC unroll 4
      for (int p = 0; p < LINE_FLOATS; p++)
        multiply_step(sums, shape, rows_from(a, 0, p), rows_from(b, 0, p * TILE_COLUMNS));
      a.data += LINE_FLOATS;
      b.data += LINE_FLOATS * TILE_COLUMNS;
    }
#pragma GCC unroll 4
    for (; left > 0; left--, a.data++, b.data += TILE_COLUMNS) multiply_step(sums, shape, a, b);
  }
  for (; left > 0; left--, a.data++, b.data += TILE_COLUMNS) multiply_step(sums, shape, a, b);
  store_tile(s, sums, shape, at);
}

// The strip's first `columns`, from row `first` up to `end`, in tiles of `rows`.
INLINE void multiply_rows_of(const strip *s, int rows, int64_t first, int64_t end, int64_t columns) {
  // A tile of 6 x 1 vectors has too few accumulators to hide an FMA's latency, and takes as long as 8 would. So a lone
  // last vector joins the panel before it, as two tiles of 3 x 3. With panels of four vectors that is slower.
  const int64_t vectors = divide_up(columns, VEC_LANES);
  const bool is_full = rows == TILE_ROWS, joins = is_full && TILE_VECTORS == 2 && vectors % 2 == 1 && vectors > 1;
  const int64_t panels = vectors / TILE_VECTORS - joins;
  const int lanes = (int)(columns - (vectors - 1) * VEC_LANES);
  for (int64_t row = first; row < end; row += rows) {
    for (int64_t panel = 0; panel < panels; panel++)
      multiply_tile(s, (tile_shape){rows, TILE_VECTORS, is_full},
                    (tile_place){row, panel, (panel + 1) * TILE_VECTORS == vectors ? lanes : VEC_LANES});
    for (int half = 0; joins && half < TILE_ROWS; half += 3)
      multiply_tile(s, (tile_shape){3, 3, true}, (tile_place){row + half, panels, lanes});
    UNROLL for (int v = 1; v < TILE_VECTORS; v++) {
      if (!joins && vectors % TILE_VECTORS == v)
        multiply_tile(s, (tile_shape){rows, v, is_full}, (tile_place){row, panels, lanes});
    }
  }
}

// Each count of rows has its own code.
static void multiply_rows(const strip *s, int64_t rows, int64_t columns) {
  const int64_t whole = round_down(rows, TILE_ROWS);
  multiply_rows_of(s, TILE_ROWS, 0, whole, columns);
  UNROLL for (int count = 1; count < TILE_ROWS; count++) {
    if (rows - whole == count) multiply_rows_of(s, count, whole, rows, columns);
  }
}

// The last columns are computed as dot products if they would fill half a vector or less, and k is long enough to repay
// the horizontal sums.
static int64_t dot_column_count(const ad_gemm_strip *given) {
  const int64_t rest = given->columns % VEC_LANES;
  return rest <= VEC_LANES / 2 && floats_for_steps(given->depth) / VEC_LANES >= 8 ? rest : 0;
}

// Makes each of those columns a row of `spare`.
static void gather_dot_columns(const ad_gemm_strip *given) {
  _Static_assert(VEC_LANES / 2 <= AD_SPARE_ROWS, "the dot columns must fit");
  const int64_t dots = dot_column_count(given), first = given->columns - dots;
  if (dots == 0) return;
  const ad_view columns = {rows_from(given->panels, first / TILE_COLUMNS, first % TILE_COLUMNS).data, ANYDIM_F32, 1,
                           TILE_COLUMNS};
  load_view(given->spare, &columns, dots, floats_for_steps(given->depth));
}

// The columns take the place of the dot products' few rows, so the sums come out transposed.
static void multiply_dot_columns(const ad_gemm_strip *given, int64_t row, int64_t first) {
  float transposed[VEC_LANES / 2][TILE_ROWS] = {0}, sums[TILE_ROWS][VEC_LANES / 2];
  const int64_t rows = min_i64(given->rows - row, TILE_ROWS), columns = given->columns - first;
  const ad_view a = {row_of(given->a, row), K_GROUP == 2 ? ANYDIM_BF16 : ANYDIM_F32, 1, given->a.pitch * K_GROUP};
  add_packed_dots((f32_rows){transposed[0], TILE_ROWS}, given->spare, &a, columns, rows,
                  round_up(given->depth, K_GROUP));
  for (int64_t i = 0; i < rows; i++)
    for (int64_t j = 0; j < columns; j++) sums[i][j] = transposed[j][i];
  store_sums(&given->store, (f32_rows){sums[0], VEC_LANES / 2}, row, first, rows, columns);
}

static void multiply_strip(const ad_gemm_strip *given) {
  strip s; // Set field by field, since zeroing it would be much of a small product's time.
  s.a = given->a;
  s.panels = given->panels;
  s.floats = floats_for_steps(given->depth);
  s.store = &given->store;
  s.stores_inline = is_stored_inline(s.store);
  // Whether a prefetched line has time to arrive, between a tile's start and its store.
  const bool has_time = s.floats >= LINE_FLOATS || given->columns > TILE_COLUMNS;
  s.target = has_time ? &given->target : NULL;
  s.addend = has_time && given->addend.data ? &given->addend : NULL;
  s.next_a = given->next_a;
  // A tile that prefetches is a little slower, and the lines need time to arrive. So the prefetches go out in the first
  // eighth of a wide strip, or in the first half of a tile.
  if (s.next_a->count > 0)
    spread_queue(s.next_a, divide_up(given->columns, 4 * TILE_COLUMNS) * (s.floats / LINE_FLOATS) / 2);
  const int64_t tiled = given->columns - dot_column_count(given);
  multiply_rows(&s, given->rows, tiled);
  for (int64_t row = 0; tiled < given->columns && row < given->rows; row += TILE_ROWS)
    multiply_dot_columns(given, row, tiled);
}

static void add_dots(f32_rows sums, const ad_view *a, const ad_view *b, int64_t rows, int64_t columns, int64_t depth,
                     f32_rows room) {
  copy_rows(room, a, rows, depth);
  add_packed_dots(sums, room, b, rows, columns, depth);
}

const ad_gemm_microkernel PER_MICROKERNEL(ad_gemm_microkernel) = {
    .mr = TILE_ROWS,
    .nr = TILE_COLUMNS,
    .most_strip_rows = 48,
    .panel_columns = TILE_COLUMNS,
    .k_group = K_GROUP,
    .element_bytes = sizeof(float) / K_GROUP,
    .least_kc = 256 * K_GROUP,
    .most_kc = 1024 * K_GROUP,
    .nc = 1024,
    .kept_sums = 1 << 18,
    .speed = 1,
    .pack_a = pack_rows,
    .pack_b = pack_columns,
    .prepare_panels = gather_dot_columns,
    .multiply = multiply_strip,
    .store = store_sums,
    .add_dots = add_dots,
};
