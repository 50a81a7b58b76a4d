// The GEMM micro-kernels on AMX. A strip of a, 36 KB, stays in L1, and a block of b, 576 KB, streams from L2.
//
// An f16 is split into two bf16 terms, and an f32 into three. Products of terms that fall below the dtype's own
// rounding are left out, so f16 takes 3 multiplies and f32 takes 6, on tiles that are 16 times as fast as the vectors.
#include "cpu/amx.h"
#include "cpu/amx/pack.h"
#include "cpu/kernels/prefetch.h"
#include "cpu/microkernels/gemm_store.h"

enum {
  KC_TILES = 18, // The tiles along k in each panel of a KC block.
  SUMS_FLOATS = GROUP * GROUP,
};

static void list_rows(row_list *list, const ad_view *matrix, int64_t first, int64_t end, int64_t columns) {
  list->dtype = matrix->dtype;
  list->stride = matrix->column_stride;
  list->columns = (int)columns;
  list->count = (int)min_i64(end - first, GROUP);
  for (int i = 0; i < list->count; i++) list->starts[i] = view_at(matrix, first + i, 0);
}

// After the tiles of a panel that was split into terms, a float says whether it holds a huge element.
static float *huge_flag(f32_rows panels, int64_t panel, int terms, int64_t steps) {
  return tiles_from(panels, panel, steps * terms).data;
}

// `matrix` is [lines, depth], where the lines are a's rows or b's columns.
static void pack(f32_rows panels, ad_view matrix, int64_t lines, int64_t depth, operand_side side) {
  const int terms = terms_of(matrix.dtype);
  const bool is_along = matrix.column_stride == 1 || matrix.row_stride != 1;
  if (!is_along) matrix = view_transposed(matrix);
  row_list list;
  for (int64_t first = 0; first < (is_along ? lines : depth); first += GROUP) {
    list_rows(&list, &matrix, first, is_along ? lines : depth, is_along ? depth : lines);
    if (is_along)
      ad_amx_pack_along(tiles_from(panels, first / TILE_SIDE, 0), &list, side);
    else
      ad_amx_pack_across(tiles_from(panels, 0, first / GROUP * terms), &list, side);
  }
  const int64_t steps = divide_up(depth, GROUP);
  for (int64_t panel = 0; terms > 1 && panel * TILE_SIDE < lines; panel++)
    *huge_flag(panels, panel, terms, steps) =
        ad_amx_has_huge_element(row_of(panels, panel), steps, terms * TILE_FLOATS);
}

// A panel takes the room of the 16 rows that it holds.
static f32_rows panels_of(f32_rows rows) { return (f32_rows){rows.data, TILE_SIDE * rows.pitch}; }

static f32_rows pack_a(f32_rows room, const ad_view *a, int64_t rows, int64_t depth) {
  pack(panels_of(room), *a, rows, depth, AS_A);
  return room;
}

static void pack_b(f32_rows panels, const ad_view *b, int64_t depth, int64_t columns) {
  pack(panels, view_transposed(*b), columns, depth, AS_B);
}

// The smallest products are added first. Each call reloads one operand's tiles and keeps the other's, so that the 6
// products of f32 take 7 loads of a pair of tiles, not 12.
INLINE void multiply_terms(int terms, sums_shape shape, f32_rows a, f32_rows b) {
  multiply_step(shape, a, FROM_L1, tiles_from(b, 0, terms - 1), FROM_L2);
  if (terms == 3) {
    multiply_step(shape, a, STAYS_LOADED, tiles_from(b, 0, 1), FROM_L2);
    multiply_step(shape, tiles_from(a, 0, 1), FROM_L1, b, STAYS_LOADED);
  }
  if (terms > 1) multiply_step(shape, a, STAYS_LOADED, b, FROM_L2);
  if (terms == 3) multiply_step(shape, a, FROM_L1, b, STAYS_LOADED);
  if (terms > 1) multiply_step(shape, tiles_from(a, 0, terms - 1), FROM_L1, b, STAYS_LOADED);
}

// A strip, as its tiles see it.
typedef struct {
  const ad_gemm_strip *given;
  f32_rows a;
  int64_t steps;
  f32_rows earlier;    ///< What the sums start from, unless `data` is NULL.
  ad_gemm_store store; ///< What remains to be done once the tiles have added `earlier`.
  bool is_direct;      ///< Nothing remains, so whole tiles are stored straight to the output.
} strip;

// Prefetches two rows of the next tile's output, and of what will be added to it.
INLINE void prefetch_rows(const ad_gemm_strip *given, int64_t row, int64_t column) {
  const ad_wanted_runs *const wanted[] = {&given->target, &given->addend};
  UNROLL for (int i = 0; i < 2; i++) {
    if (!wanted[i]->data) continue;
    const int64_t start = row * wanted[i]->stride_bytes + (column + GROUP) * wanted[i]->element_stride_bytes;
    UNROLL for (int line = 0; line < 4; line++) {
      prefetch_l2(wanted[i]->data,
                  start + line / 2 * wanted[i]->stride_bytes + line % 2 * TILE_SIDE * wanted[i]->element_stride_bytes);
    }
  }
}

INLINE bool meets_huge_element(int terms, sums_shape shape, const strip *s, f32_rows b) {
  return terms > 1 &&
         (*huge_flag(s->a, 0, terms, s->steps) != 0 || *huge_flag(s->a, shape.is_tall, terms, s->steps) != 0 ||
          *huge_flag(b, 0, terms, s->steps) != 0 || *huge_flag(b, shape.is_wide, terms, s->steps) != 0);
}

// Splitting an infinity into terms, or an overflow among the terms' products, gives NaN where the true sum is infinite.
// The first terms alone have the right signs and zeros, so each NaN is replaced by their product.
INLINE void mend_nans(int terms, sums_shape shape, const strip *s, f32_rows b, f32_rows earlier, f32_rows sums) {
  const f32_rows rough = {sums.data + SUMS_FLOATS, GROUP};
  start_sums(shape, earlier);
  for (int64_t tile = 0; tile < s->steps * terms; tile += terms)
    multiply_step(shape, tiles_from(s->a, 0, tile), FROM_L1, tiles_from(b, 0, tile), FROM_L2);
  end_sums(shape, rough);
  for (int i = 0; i < SUMS_FLOATS; i += VEC_LANES) {
    const vec x = vec_load(sums.data + i);
    vec_store(sums.data + i, vec_select(x != x, vec_load(rough.data + i), x));
  }
}

INLINE void multiply_tile(int terms, sums_shape shape, const strip *s, int64_t column) {
  const ad_gemm_strip *given = s->given;
  const f32_rows b = tiles_from(given->panels, column / TILE_SIDE, 0);
  const f32_rows earlier = s->earlier.data ? rows_from(s->earlier, 0, column) : s->earlier;
  start_sums(shape, earlier);
  for (int64_t tile = 0; tile < s->steps * terms; tile += terms) {
    UNROLL for (int t = 0; t < terms; t++) {
      if (tile + t < TILE_SIDE) prefetch_rows(given, 2 * (tile + t), column);
    }
    prefetch_turn(given->next_a);
    multiply_terms(terms, shape, tiles_from(s->a, 0, tile), tiles_from(b, 0, tile));
  }
  const int64_t columns = min_i64(given->columns - column, GROUP);
  const bool has_huge = meets_huge_element(terms, shape, s, b);
  if (s->is_direct && !has_huge && (given->rows | columns) % TILE_SIDE == 0) {
    end_sums(shape, (f32_rows){view_at(&s->store.out, 0, column), s->store.out.row_stride});
    return;
  }
  const f32_rows sums = {given->spare.data, GROUP};
  end_sums(shape, sums);
  if (has_huge) mend_nans(terms, shape, s, b, earlier, sums);
  store_sums(&s->store, sums, 0, column, given->rows, columns);
}

INLINE void multiply_strip(int terms, const ad_gemm_strip *given) {
  strip s = {given, panels_of(given->a), divide_up(given->depth, GROUP), .store = given->store};
  if (s.store.alpha == 1) { // The tiles can then add the earlier sums themselves.
    s.earlier = s.store.earlier;
    s.store.earlier.data = NULL;
    s.is_direct = s.store.beta == 0 && s.store.stage_count == 0 && s.store.out.dtype == ANYDIM_F32;
  }
  spread_queue(given->next_a, divide_up(given->columns, GROUP) * s.steps);
  const bool is_tall = given->rows > TILE_SIDE;
  for (int64_t column = 0; column < given->columns; column += GROUP) {
    const bool is_wide = given->columns - column > TILE_SIDE;
    if (is_tall && is_wide)
      multiply_tile(terms, WHOLE_SUMS, &s, column);
    else
      multiply_tile(terms, (sums_shape){is_tall, is_wide}, &s, column);
  }
}

static void multiply_bf16(const ad_gemm_strip *given) { multiply_strip(1, given); }
static void multiply_f16(const ad_gemm_strip *given) { multiply_strip(2, given); }
static void multiply_f32(const ad_gemm_strip *given) { multiply_strip(3, given); }

// Some dense columns of b, against a few packed rows of a.
typedef struct {
  f32_rows a;
  ad_view weights; ///< bᵀ, from the first of the columns.
  int64_t columns, depth;
  float *staged; ///< Room for two tiles.
} few_rows;

// Leaves the transposed sums of up to 16 columns in tile 0, and those of the rows after the 16th in tile 1.
INLINE void multiply_in_place(bool has_more_rows, const few_rows *p) {
  const int64_t row_bytes = p->weights.row_stride * (int64_t)sizeof(uint16_t), steps = divide_up(p->depth, GROUP);
  const int64_t whole_steps = p->columns >= TILE_SIDE ? p->depth / GROUP : 0;
  const sums_shape shape = {false, has_more_rows};
  start_sums(shape, (f32_rows){0});
  // The next 16 columns are prefetched in the order in which they lie.
  for (int64_t step = 0, next = TILE_SIDE * row_bytes, line = 0; step < steps; step++) {
    UNROLL for (int i = 0; i < TILE_SIDE; i++) {
      prefetch_l2(p->weights.data, next + line * AD_CACHE_LINE_BYTES);
      if (++line < steps) continue;
      line = 0;
      next += row_bytes;
    }
    const ad_view from = view_from(&p->weights, 0, step * GROUP);
    if (step < whole_steps) {
      LOAD_TILE(4, from.data, row_bytes);
    } else { // A tile would reach past the weights' end.
      pack((f32_rows){p->staged, TILE_FLOATS}, from, min_i64(p->columns, TILE_SIDE),
           min_i64(p->depth - step * GROUP, GROUP), AS_A);
      LOAD_TILE(4, p->staged, TILE_ROW_BYTES);
    }
    multiply_step(shape, p->a, STAYS_LOADED, tiles_from(p->a, 0, step), FROM_L1);
  }
}

// This computes dᵀ = bᵀ·aᵀ. The columns of b then are tiles as they lie, and only the few rows of a are packed.
static void add_dots(f32_rows sums, const ad_view *a, const ad_view *b, int64_t rows, int64_t columns, int64_t depth,
                     f32_rows room) {
  const f32_rows transposed = {row_of(room, GROUP), GROUP};
  few_rows p = {panels_of(room), .depth = depth, .staged = transposed.data + SUMS_FLOATS};
  pack(p.a, *a, rows, depth, AS_B);
  for (int64_t column = 0; column < columns; column += TILE_SIDE) {
    p.weights = view_transposed(view_from(b, 0, column));
    p.columns = columns - column;
    if (rows > TILE_SIDE)
      multiply_in_place(true, &p);
    else
      multiply_in_place(false, &p);
    end_sums((sums_shape){false, rows > TILE_SIDE}, transposed);
    for (int64_t first = 0; first < rows; first += TILE_SIDE) {
      vec lines[TILE_SIDE];
      UNROLL for (int i = 0; i < TILE_SIDE; i++) lines[i] = vec_load(row_of(transposed, i) + first);
      vec_transpose(lines);
      UNROLL for (int i = 0; i < TILE_SIDE; i++) {
        if (first + i >= rows) continue;
        float *to = row_of(sums, first + i) + column;
        vec_store(to, vec_load(to) + lines[i]);
      }
    }
  }
}

#define KC(terms) (KC_TILES / (terms)*GROUP)

// `multiplies` is the number of products of terms for each product of elements. With their loads, tiles reach 8 times
// the rate of f32 vectors.
#define MICROKERNEL(terms, multiplies)                                                                                 \
  .mr = GROUP, .nr = GROUP, .most_strip_rows = GROUP, .panel_columns = TILE_SIDE, .k_group = GROUP,                    \
  .element_bytes = (terms) * sizeof(uint16_t), .least_kc = KC(terms), .most_kc = KC(terms), .nc = 512,                 \
  .kept_sums = 1 << 20, .spare_floats = 2 * SUMS_FLOATS / AD_SPARE_ROWS, .speed = 8.0 / (multiplies),                  \
  .unit = &ad_amx_unit, .pack_a = pack_a, .pack_b = pack_b, .store = store_sums

const ad_gemm_microkernel ad_amx_gemm_bf16 = {MICROKERNEL(1, 1), .multiply = multiply_bf16, .add_dots = add_dots};
const ad_gemm_microkernel ad_amx_gemm_f16 = {MICROKERNEL(2, 3), .multiply = multiply_f16};
const ad_gemm_microkernel ad_amx_gemm_f32 = {MICROKERNEL(3, 6), .multiply = multiply_f32};
