// Steps 1 to 6 of the definition in include/anydim/attention.h, and dropout.
#include "reference/attention_pair.h"

#include "reference/element.h"

// A position is a sum of 64-bit arguments, any of which may be at its limit.
__extension__ typedef __int128 position;

static int64_t clamp(position value, int64_t low, int64_t high) {
  return value < low ? low : value > high ? high : (int64_t)value;
}

static position position_of(const anydim_attention_args *args, ref_sequence own, int64_t i) {
  return (position)i + args->offset + (args->align == ANYDIM_ALIGN_END ? own.length - own.queries : 0);
}

ref_key_range ref_attention_keys(const anydim_attention_args *args, int64_t b, int64_t i) {
  const ref_sequence own = ref_sequence_at(args, b);
  const position p = position_of(args, own, i);
  ref_key_range range = {own.start, own.length};
  if (args->causal) range.end = clamp(p + 1, range.first, range.end);
  if (args->window_right >= 0) range.end = clamp(p + args->window_right + 1, range.first, range.end);
  if (args->window_left >= 0) range.first = clamp(p - args->window_left, range.first, range.end);
  return range;
}

// A row's key comes from four SplitMix64 generators, each seeded by an output of the one before: the first output, and
// then those numbered by the batch, the head and the query.
static uint64_t dropout_key(uint64_t seed, int64_t b, int64_t h, int64_t i) {
  const int64_t output_numbers[] = {0, b, h, i};
  uint64_t x = seed;
  for (int level = 0; level < 4; level++) {
    x += 0x9e3779b97f4a7c15 * (uint64_t)(output_numbers[level] + 1);
    x ^= x >> 30;
    x *= 0xbf58476d1ce4e5b9;
    x ^= x >> 27;
    x *= 0x94d049bb133111eb;
    x ^= x >> 31;
  }
  return x;
}

// MurmurHash3's finaliser on a Weyl sequence, with half of the row's key added before it and half in its middle. The
// top 30 bits are the draw.
static bool is_dropped(uint64_t key, int64_t j, double probability) {
  uint32_t x = (uint32_t)key + 0x9e3779b1U * (uint32_t)j;
  x ^= x >> 16;
  x *= 0x85ebca6bU;
  x += (uint32_t)(key >> 32);
  x ^= x >> 13;
  x *= 0xc2b2ae35U;
  x ^= x >> 16;
  return (x >> 2) < (uint32_t)(probability * 0x1p30);
}

static void locate_mask_row(ref_query *query, int64_t row) {
  const anydim_attention_args *args = query->args;
  const int64_t *q = args->q.shape, pages = args->block_table.dtype ? args->block_table.shape[1] : 1;
  const anydim_tensor mask =
      ref_broadcast(&args->mask, 4, (const int64_t[]){q[0], q[1], q[2], pages * args->k.shape[2]});
  query->mask_stride = ref_column_stride(&mask);
  query->mask_start = ref_row_offset(&mask, row) + query->first_key * query->mask_stride;
}

void ref_query_load(ref_query *query, const anydim_attention_args *args, int64_t row) {
  const int64_t heads = args->q.shape[1], queries = args->q.shape[2], kv_heads = args->k.shape[1];
  const int64_t b = ref_sequence_of_row(&args->q, &args->q_offsets, row), h = row / queries % heads;
  query->args = args;
  query->batch = b;
  query->keys = (ref_key_range){0, 0};
  query->sink = -INFINITY;
  if (b < 0) return;

  const ref_sequence own = ref_sequence_at(args, b);
  const int64_t i = row % queries - own.first_query;
  const anydim_tensor *slopes = &args->alibi_slopes;
  query->kv_head = h / (heads / kv_heads);
  query->first_key = own.first_key;
  query->keys = ref_attention_keys(args, b, i);
  query->scale = isnan(args->scale) ? 1 / sqrt((double)args->q.shape[3]) : args->scale;
  query->position = (double)position_of(args, own, i);
  query->alibi_slope = slopes->dtype ? ref_get(slopes, slopes->rank == 2 ? b : 0, h) : 0;
  if (args->sinks.dtype) query->sink = ref_get(&args->sinks, 0, h);
  if (args->mask.dtype) locate_mask_row(query, row);
  if (args->dropout > 0) query->dropout_key = dropout_key(args->seed, b, h, i);
  ref_load_row(&args->q, row, query->q);
}

// What the mask adds to the score of key j.
static double mask_term(const ref_query *query, int64_t j) {
  const anydim_tensor *mask = &query->args->mask;
  if (!mask->dtype) return 0;
  const double value = ref_load(mask->data, mask->dtype, query->mask_start + j * query->mask_stride);
  if (mask->dtype != ANYDIM_BOOL) return value;
  return value != 0 ? 0 : -INFINITY;
}

bool ref_query_sees(const ref_query *query, int64_t j) {
  return j >= query->keys.first && j < query->keys.end && mask_term(query, j) != -INFINITY;
}

ref_pair ref_pair_of(const ref_query *query, int64_t j, const double *k) {
  const anydim_attention_args *args = query->args;
  ref_pair pair = {.score = query->scale * ref_dot(query->q, k, args->q.shape[3]), .slope = query->scale, .dropout = 1};
  if (args->softcap > 0) {
    const double capped = tanh(pair.score / args->softcap);
    pair.score = args->softcap * capped;
    pair.slope *= 1 - capped * capped;
  }
  pair.score += mask_term(query, j) - query->alibi_slope * fabs(query->position - (double)j);
  if (args->dropout > 0) pair.dropout = is_dropped(query->dropout_key, j, args->dropout) ? 0 : 1 / (1 - args->dropout);
  return pair;
}

double ref_dot(const double *a, const double *b, int64_t count) {
  double sums[4] = {0}; // A single sum would wait for each addition in turn.
  int64_t i = 0;
  for (; i + 4 <= count; i += 4)
    for (int lane = 0; lane < 4; lane++) sums[lane] += a[i + lane] * b[i + lane];
  for (; i < count; i++) sums[0] += a[i] * b[i];
  return sums[0] + sums[1] + sums[2] + sums[3];
}
