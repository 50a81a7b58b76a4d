// Reads a mask by rows, which is cheap, to see how much of it must be transposed into a tile, which is not.
#include "cpu/kernels/attention_mask.h"

#include "cpu/kernels/attention_softmax.h"
#include "cpu/kernels/rows.h"

// For each key, whether some row keeps it, and whether some row removes it or adds to its score.
typedef struct {
  uint8_t kept[BLOCK_ROWS], changed[BLOCK_ROWS];
} survey;

static void survey_bools(survey *restrict keys, const uint8_t *restrict row, int count) {
  for (int key = 0; key < count; key++) {
    keys->kept[key] |= row[key];
    keys->changed[key] |= row[key] == 0;
  }
}

static void survey_any(survey *restrict keys, const ad_attention_problem *p, const void *start, int count) {
  const float removing = removing_value(p), neutral = p->mask.dtype == ANYDIM_BOOL ? 1 : 0;
  float row[BLOCK_ROWS];
  load_row(row, p->mask.dtype, start, p->mask.strides[3], count);
  for (int key = 0; key < count; key++) {
    keys->kept[key] |= row[key] != removing;
    keys->changed[key] |= row[key] != neutral;
  }
}

static void survey_rows(survey *keys, const ad_attention_problem *p, const row_list *rows) {
  const int last = rows->columns - 1;
  for (int r = 0; r < rows->count; r++) {
    if (r > 0 && rows->starts[r] == rows->starts[r - 1]) continue;
    if (rows->dtype == ANYDIM_BOOL && rows->stride == 1)
      survey_bools(keys, rows->starts[r], rows->columns);
    else
      survey_any(keys, p, rows->starts[r], rows->columns);
    if (keys->kept[0] && keys->kept[last] && (keys->changed[0] || keys->changed[last])) return; // All is needed.
  }
}

static void list_mask(row_list *rows, const ad_attention_unit *unit, const ad_attention_row places[], ad_range keys) {
  const anydim_tensor *mask = &unit->problem->mask;
  start_list(rows, mask);
  rows->columns = (int)range_size(keys);
  for (; rows->count < TILE_LANES; rows->count++)
    rows->starts[rows->count] = mask_address(mask, unit, places[rows->count], keys.first);
}

tile_mask load_tile_mask(float *room, const ad_attention_unit *unit, const ad_attention_row places[TILE_LANES],
                         ad_range keys) {
  row_list rows;
  list_mask(&rows, unit, places, keys);
  survey found = {0};
  survey_rows(&found, unit->problem, &rows);

  int64_t first = 0, end = range_size(keys);
  while (end > 0 && !found.kept[end - 1]) end--;
  while (first < end && !found.kept[first]) first++;
  first = round_down(first, PANEL_ROWS);
  uint8_t changed = 0;
  for (int64_t key = first; key < end; key++) changed |= found.changed[key];

  const tile_mask mask = {{keys.first + first, keys.first + end}, changed ? room : NULL};
  if (changed) {
    list_mask(&rows, unit, places, mask.keys);
    pack_tile(room, &rows);
  }
  return mask;
}
