// Forward attention for many queries, which lie in the vector lanes.
//
// For each block of keys, packed once, and each tile of queries:
//
//   scores [key, lane]   = K [key, d] · Qᵀ [d, lane]
//   weights              = exp(scores - the lane's max so far)
//   Oᵀ [dv, lane]        = Oᵀ * carry + Vᵀ [dv, key] · weights [key, lane]
//
// A lane is a row of the softmax, so its max and sum need no work across lanes.
#include "cpu/kernels/attention_mask.h"
#include "cpu/kernels/attention_softmax.h"
#include "cpu/kernels/attention_tile.h"

// The softmax so far, for one vector of rows.
typedef struct {
  vec max, sum;
  dropout_keys dropout;
} lane_state;

typedef struct {
  lane_state lanes[TILE_VECTORS];
  ad_range rows;
  ad_range keys;        // That some row sees.
  ad_range common_keys; // That every row sees.
  int vectors;          // That hold rows.
  bool has_output;
  ad_attention_row places[TILE_LANES]; // Spare lanes repeat the last row.
  float *queries, *output;             // Qᵀ and Oᵀ.
} query_tile;

typedef struct {
  const ad_attention_task *task;
  const ad_attention_problem *problem;
  score_rule rule;
  bool paired;
  query_tile *tiles;
  float *tile_data;
  float *keys, *values; // The block, in panels.
  float *scores, *mask; // Tiles with a step for each key of the block.
} prefill;

static int64_t lay_out(prefill *work, const ad_attention_problem *p, int64_t rows, void *scratch) {
  ad_arena arena = {scratch, 0};
  const int64_t tiles = divide_up(rows, TILE_LANES);
  work->scores = ad_arena_floats(&arena, BLOCK_ROWS * TILE_LANES);
  work->mask = ad_arena_floats(&arena, BLOCK_ROWS * TILE_LANES);
  work->keys = ad_arena_floats(&arena, panel_floats(BLOCK_ROWS, p->dim));
  work->values = ad_arena_floats(&arena, panel_floats(p->value_dim, transposed_steps(BLOCK_ROWS)));
  work->tiles = ad_arena_take(&arena, tiles, sizeof(query_tile));
  work->tile_data = ad_arena_floats(&arena, tiles * TILE_LANES * (p->dim + p->value_dim));
  return arena.used_bytes;
}

static int64_t scratch_bytes(const ad_attention_problem *p, int64_t rows) {
  return lay_out(&(prefill){0}, p, rows, NULL);
}

static void start_tile(const prefill *work, int64_t index) {
  const ad_attention_problem *p = work->problem;
  const ad_attention_unit *unit = &work->task->unit;
  query_tile *tile = &work->tiles[index];
  const int64_t first = work->task->rows.first + index * TILE_LANES;
  tile->rows = (ad_range){first, min_i64(first + TILE_LANES, work->task->rows.end)};
  tile->vectors = (int)divide_up(range_size(tile->rows), VEC_LANES);
  tile->has_output = false;
  tile->queries = work->tile_data + index * TILE_LANES * (p->dim + p->value_dim);
  tile->output = tile->queries + TILE_LANES * p->dim;
  for (int v = 0; v < TILE_VECTORS; v++) tile->lanes[v] = (lane_state){.max = vec_splat(-INFINITY)};

  for (int lane = 0; lane < TILE_LANES; lane++) {
    tile->places[lane] = unit_row(unit, min_i64(first + lane, tile->rows.end - 1));
    if (!p->dropout_threshold) continue;
    const uint64_t key = dropout_key_of(unit, tile->places[lane]);
    tile->lanes[lane / VEC_LANES].dropout.low[lane % VEC_LANES] = (uint32_t)key;
    tile->lanes[lane / VEC_LANES].dropout.high[lane % VEC_LANES] = (uint32_t)(key >> 32);
  }
  tile->keys = range_intersection(keys_of_rows(unit, tile->rows), work->task->keys);
  tile->common_keys = range_intersection(keys_of_query(unit, tile->places[0].query),
                                         keys_of_query(unit, tile->places[TILE_LANES - 1].query));
}

static void pack_queries(const prefill *work, const query_tile *tile) {
  const anydim_tensor *q = &work->problem->q;
  row_list rows;
  start_list(&rows, q);
  for (; rows.count < TILE_LANES; rows.count++)
    rows.starts[rows.count] = query_address(q, &work->task->unit, tile->places[rows.count]);
  pack_tile(tile->queries, &rows);
  scale_tile(tile->queries, rows.columns, work->rule.query_factor);
  if (work->paired) pair_tile(tile->queries, rows.columns);
}

static void pack_block(const prefill *work, ad_range block) {
  row_list rows;
  list_keys(&rows, &work->problem->k, &work->task->unit, block);
  pack_panels(work->keys, &rows);
  list_keys(&rows, &work->problem->v, &work->task->unit, block);
  pack_transposed_panels(work->values, transposed_steps(BLOCK_ROWS), &rows);
  if (!work->paired) return;
  pair_panels(work->keys, work->problem->dim, rows.count, work->problem->dim);
  pair_panels(work->values, transposed_steps(BLOCK_ROWS), rows.columns, rows.count);
}

// One vector of a tile's rows, over some keys of a block.
typedef struct {
  float *scores;     // Steps of TILE_LANES, like `mask`.
  const float *mask; // May be NULL.
  const ad_attention_row *places;
  ad_range keys;
  int count;
} column;

static void apply_rule(const prefill *work, column c) {
  const ad_attention_problem *p = work->problem;
  for (int i = 0; i < c.count * TILE_LANES; i += TILE_LANES) {
    const vec scores = score_of(p, &work->rule, vec_load(c.scores + i));
    vec_store(c.scores + i, c.mask ? apply_mask(p, scores, vec_load(c.mask + i)) : scores);
  }
}

// Removes, outside the keys that all rows see, those that a row's position rules out.
static void apply_band(const prefill *work, column c, ad_range common) {
  ivec first = {0}, end = {0};
  for (int lane = 0; lane < VEC_LANES; lane++) {
    const ad_range seen = keys_of_query(&work->task->unit, c.places[lane].query);
    first[lane] = (int32_t)clamp_i64(seen.first - c.keys.first, 0, c.count);
    end[lane] = (int32_t)clamp_i64(seen.end - c.keys.first, 0, c.count);
  }
  const int before = (int)clamp_i64(common.first - c.keys.first, 0, c.count);
  const int after = (int)clamp_i64(common.end - c.keys.first, before, c.count);
  for (int key = 0; key < c.count; key++) {
    if (key == before) key = after;
    if (key == c.count) break;
    float *scores = c.scores + key * TILE_LANES;
    vec_store(scores, vec_select((first > key) | (end <= key), vec_splat(-INFINITY), vec_load(scores)));
  }
}

static vec largest_score(column c, vec max) {
  enum { CHAINS = 6 };
  vec chains[CHAINS];
  UNROLL for (int i = 0; i < CHAINS; i++) chains[i] = max;
  int key = 0;
  for (; key + CHAINS <= c.count; key += CHAINS) {
    UNROLL for (int i = 0; i < CHAINS; i++) chains[i] = vec_max(chains[i], vec_load(c.scores + (key + i) * TILE_LANES));
  }
  for (; key < c.count; key++) max = vec_max(max, vec_load(c.scores + key * TILE_LANES));
  UNROLL for (int i = 0; i < CHAINS; i++) max = vec_max(max, chains[i]);
  return max;
}

// Turns `count` keys' scores into weights, and returns their sum.
INLINE vec weigh_keys(int count, float *scores, vec shift, float unit) {
  vec weights[8];
  UNROLL for (int i = 0; i < count; i++) weights[i] = vec_load(scores + i * TILE_LANES) - shift;
  exponentials(count, weights, unit);
  vec sum = weights[0];
  UNROLL for (int i = 1; i < count; i++) sum += weights[i];
  UNROLL for (int i = 0; i < count; i++) vec_store(scores + i * TILE_LANES, weights[i]);
  return sum;
}

// One step of the online softmax. Returns the carry: what the new max does to all that was summed before.
static vec weigh(column c, lane_state *state, vec max, float unit) {
  enum { KEYS = EXPONENTIALS_AT_ONCE };
  const vec shift = shift_for(max);
  vec sum = vec_zero();
  int key = 0;
  for (; key + KEYS <= c.count; key += KEYS) sum += weigh_keys(KEYS, c.scores + key * TILE_LANES, shift, unit);
  for (; key < c.count; key++) sum += weigh_keys(1, c.scores + key * TILE_LANES, shift, unit);
  const vec carry = exponential(state->max - shift, unit);
  state->max = max;
  state->sum = vec_fma(state->sum, carry, sum);
  return carry;
}

static void drop_weights(const ad_attention_problem *p, column c, dropout_keys rows) {
  for (int key = 0; key < c.count; key++) {
    float *weights = c.scores + key * TILE_LANES;
    vec_store(weights, vec_keep(dropout_keeps(p, rows, (uvec){0} + (uint32_t)(c.keys.first + key)), vec_load(weights)));
  }
}

static void attend(const prefill *work, query_tile *tile, ad_range block, upcoming_rows *upcoming) {
  const ad_attention_problem *p = work->problem;
  ad_range keys = range_intersection(tile->keys, block);
  if (range_size(keys) == 0) return;
  keys.first = round_down(keys.first, PANEL_ROWS);
  const tile_mask mask = tensor_is_given(&p->mask) ? load_tile_mask(work->mask, &work->task->unit, tile->places, keys)
                                                   : (tile_mask){keys, NULL};
  keys = mask.keys;
  const int skipped = (int)(keys.first - block.first), count = (int)range_size(keys);
  if (count == 0) return;
  if (!tile->has_output) pack_queries(work, tile);
  upcoming->per_turn = 1 + upcoming->pieces * PANEL_ROWS / (count + p->value_dim);

  // Where the products are the scores, their max is found while they are still in registers.
  const bool has_rule = work->rule.needs_logits || mask.tile;
  const bool has_edge = keys.first < tile->common_keys.first || keys.end > tile->common_keys.end;
  float max[TILE_LANES];
  UNROLL for (int v = 0; v < TILE_VECTORS; v++) vec_store(max + v * VEC_LANES, tile->lanes[v].max);
  multiply_panels(&(tile_product){.panels = work->keys + skipped * p->dim,
                                  .panel_steps = p->dim,
                                  .tile = tile->queries,
                                  .out = work->scores,
                                  .max = has_rule || has_edge ? NULL : max,
                                  .rows = count,
                                  .steps = (int)p->dim,
                                  .vectors = tile->vectors,
                                  .paired = work->paired,
                                  .upcoming = upcoming});
  float carry[TILE_LANES];
  for (int lane = 0; lane < tile->vectors * VEC_LANES; lane += VEC_LANES) {
    const column c = {work->scores + lane, mask.tile ? mask.tile + lane : NULL, tile->places + lane, keys, count};
    lane_state *state = &tile->lanes[lane / VEC_LANES];
    if (has_rule) apply_rule(work, c);
    if (has_edge) apply_band(work, c, tile->common_keys);
    const vec largest = has_rule || has_edge ? largest_score(c, state->max) : vec_load(max + lane);
    vec_store(carry + lane, weigh(c, state, largest, work->rule.score_unit));
    if (p->dropout_threshold) drop_weights(p, c, state->dropout);
  }
  if (work->paired) pair_tile(work->scores, count);
  multiply_panels(&(tile_product){.panels = work->values + floats_for_steps(work->paired, skipped) * PANEL_ROWS,
                                  .panel_steps = transposed_steps(BLOCK_ROWS),
                                  .tile = work->scores,
                                  .out = tile->output,
                                  .carry = tile->has_output ? carry : NULL,
                                  .rows = (int)p->value_dim,
                                  .steps = count,
                                  .vectors = tile->vectors,
                                  .transposed = true,
                                  .paired = work->paired,
                                  .upcoming = upcoming});
  tile->has_output = true;
}

static void finish_tile(const prefill *work, const query_tile *tile) {
  for (int v = 0; v < tile->vectors; v++) {
    const int64_t first = tile->rows.first + v * VEC_LANES;
    finish_lanes(work->task, &work->rule, (ad_range){first, min_i64(first + VEC_LANES, tile->rows.end)},
                 tile->lanes[v].max, tile->lanes[v].sum, tile->output + v * VEC_LANES);
  }
}

// What follows a block: the next of its task, or else the first of the thread's next task, if that is known.
typedef struct {
  const ad_attention_unit *unit;
  ad_range keys;
  ad_range rows; // Of the next task's first tile.
} sequel;

static sequel sequel_of(const ad_attention_task *task, ad_range block, int64_t end_key) {
  const ad_attention_task *next = task->next;
  if (block.end < end_key || !next)
    return (sequel){.unit = &task->unit, .keys = {block.end, min_i64(block.end + BLOCK_ROWS, end_key)}};
  const ad_range keys = range_intersection(next->keys, keys_of_rows(&next->unit, next->rows));
  return (sequel){&next->unit,
                  {keys.first, min_i64(keys.first + BLOCK_ROWS, keys.end)},
                  {next->rows.first, min_i64(next->rows.first + TILE_LANES, next->rows.end)}};
}

// Runs a block past the tiles that see it. A tile is packed just before its first block and stored just after its last,
// and meanwhile the rows that those will touch, and a share of what follows, are on their way.
static void run_block(const prefill *work, ad_range tiles, ad_range block, sequel next) {
  const ad_attention_problem *p = work->problem, *next_problem = next.unit->problem;
  const ad_attention_unit *unit = &work->task->unit;
  const int64_t share = divide_up(range_size(next.keys), tiles.end - tiles.first);
  pack_block(work, block);
  for (int64_t i = tiles.first, key = next.keys.first; i < tiles.end; i++, key += share) {
    query_tile *tile = &work->tiles[i];
    const bool is_last = tile->keys.end <= block.end;
    upcoming_rows upcoming;
    expect_nothing(&upcoming);
    expect_keys(&upcoming, &next_problem->k, next.unit, (ad_range){key, min_i64(key + share, next.keys.end)});
    expect_keys(&upcoming, &next_problem->v, next.unit, (ad_range){key, min_i64(key + share, next.keys.end)});
    if (is_last && !work->task->partials) expect_queries(&upcoming, &p->out, unit, tile->rows);
    if (i + 1 == tiles.end)
      expect_queries(&upcoming, &next_problem->q, next.unit, next.rows);
    else if (!tile[1].has_output)
      expect_queries(&upcoming, &p->q, unit, tile[1].rows);
    attend(work, tile, block, &upcoming);
    if (is_last) finish_tile(work, tile);
  }
}

static void run(const ad_attention_task *task, void *scratch) {
  prefill work = {.task = task, .problem = task->unit.problem, .rule = score_rule_of(task->unit.problem)};
  work.paired = attends_in_pairs(work.problem);
  lay_out(&work, work.problem, range_size(task->rows), scratch);
  const int64_t count = divide_up(range_size(task->rows), TILE_LANES);
  for (int64_t i = 0; i < count; i++) start_tile(&work, i);

  // Blocks stand at fixed places, so a row's sums are the same whichever other rows share its task. A later tile never
  // sees earlier keys, so the tiles that have begun and not ended are a range that moves along with the blocks.
  ad_range keys = range_intersection(task->keys, keys_of_rows(&task->unit, task->rows));
  // Nor may the task decide whether a row's last value is paired with the next one, which could be a NaN, or with 0.
  if (work.paired && range_size(keys) > 0) keys.end = min_i64(round_up(keys.end, 2), task->keys.end);
  ad_range tiles = {0, 0};
  for (int64_t first = round_down(keys.first, BLOCK_ROWS); first < keys.end; first += BLOCK_ROWS) {
    const ad_range block = {first, min_i64(first + BLOCK_ROWS, keys.end)};
    while (tiles.end < count && work.tiles[tiles.end].keys.first < block.end) tiles.end++;
    if (range_size(tiles) > 0) run_block(&work, tiles, block, sequel_of(task, block, keys.end));
    while (tiles.first < tiles.end && work.tiles[tiles.first].keys.end <= block.end) tiles.first++;
  }
  for (; tiles.first < count; tiles.first++) finish_tile(&work, &work.tiles[tiles.first]); // Those with no keys.
}

const ad_prefill_loops PER_ISA(ad_prefill_loops) = {
    .tile_rows = TILE_LANES,
    .key_block = BLOCK_ROWS,
    .min_part_keys = 2048,
    .scratch_bytes = scratch_bytes,
    .run = run,
    .merge = merge_rows,
};
