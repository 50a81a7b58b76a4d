// Software prefetching of rows that a kernel will need soon. A product's loop issues a few prefetches in each
// iteration, or "turn", so that they overlap its arithmetic. Issued all at once, they would stall the core as loads do.
#ifndef AD_CPU_KERNELS_PREFETCH_H
#define AD_CPU_KERNELS_PREFETCH_H

#include "base/sizes.h"
#include "cpu/simd/simd.h"

typedef struct {
  uintptr_t first;
  int64_t count, row_bytes, pitch_bytes;
} strided_rows;

/// A place in a queue, which is small enough for a loop to keep in registers.
typedef struct {
  uintptr_t at, row_end;
  strided_rows *rows; ///< The entry whose first row holds `at`. Advancing consumes the entries.
} prefetch_cursor;

/// Enough for a block of decoding's keys in pages of one. Further entries are dropped.
enum { PREFETCH_QUEUE_LENGTH = 96 };

typedef struct prefetch_queue {
  prefetch_cursor cursor;
  int count;
  int64_t bytes; ///< Of all the cache lines that were added, nearly.
  int64_t lines_per_turn;
  /// A sentinel follows the last, so that advancing needs no test for the end.
  strided_rows entries[PREFETCH_QUEUE_LENGTH + 1];
} prefetch_queue;

static inline void clear_queue(prefetch_queue *queue) {
  queue->count = 0;
  queue->bytes = 0;
  queue->lines_per_turn = 0;
}

static inline bool queue_is_full(const prefetch_queue *queue) { return queue->count == PREFETCH_QUEUE_LENGTH; }

/// There must be at least one row.
static inline void enqueue_rows(prefetch_queue *queue, strided_rows rows) {
  if (queue_is_full(queue)) return;
  const int64_t gap_bytes = rows.pitch_bytes - rows.row_bytes;
  if (gap_bytes >= 0 && gap_bytes < AD_CACHE_LINE_BYTES) // No line lies between them.
    rows = (strided_rows){rows.first, 1, rows.count * rows.pitch_bytes - gap_bytes, 0};
  const bool is_aligned = (rows.first | (uintptr_t)(rows.pitch_bytes | rows.row_bytes)) % AD_CACHE_LINE_BYTES == 0;
  queue->bytes += rows.count * (rows.row_bytes + (is_aligned ? 0 : AD_CACHE_LINE_BYTES));
  queue->entries[queue->count++] = rows;
}

// Widens the row to whole cache lines, so that an advance of up to a line cannot skip one.
INLINE void enter_row(prefetch_cursor *cursor, uintptr_t bytes_into_row) {
  const uintptr_t first = cursor->rows->first, within_line = AD_CACHE_LINE_BYTES - 1;
  cursor->at = (first & ~within_line) + bytes_into_row;
  cursor->row_end = (first + (uintptr_t)cursor->rows->row_bytes + within_line) & ~within_line;
}

/// Ends the adding, and puts the cursor at the start.
static inline void start_queue(prefetch_queue *queue) {
  queue->entries[queue->count] = (strided_rows){(uintptr_t)queue, INT64_MAX, INT32_MAX, 0};
  queue->cursor.rows = queue->entries;
  enter_row(&queue->cursor, 0);
}

INLINE void prefetch_and_advance(prefetch_cursor *cursor, uintptr_t advance_bytes) {
  prefetch_l2(NULL, (int64_t)cursor->at);
  cursor->at += advance_bytes;
  if (__builtin_expect(cursor->at < cursor->row_end, 1)) return;
  cursor->rows->first += (uintptr_t)cursor->rows->pitch_bytes;
  if (--cursor->rows->count == 0) cursor->rows++;
  enter_row(cursor, cursor->at - cursor->row_end);
}

/// Starts a queue that is to last for so many calls of prefetch_turn.
static inline void spread_queue(prefetch_queue *queue, int64_t turns) {
  enum { MOST_LINES = 64 }; // A core would drop any more, or stall.
  start_queue(queue);
  queue->lines_per_turn = min_i64(divide_up(queue->bytes, max_i64(turns, 1) * AD_CACHE_LINE_BYTES), MOST_LINES);
}

INLINE bool queue_is_done(const prefetch_queue *queue) { return queue->lines_per_turn == 0; }

INLINE void prefetch_turn(prefetch_queue *queue) {
  if (queue_is_done(queue)) return;
  prefetch_cursor cursor = queue->cursor;
  for (int64_t line = 0; line < queue->lines_per_turn; line++) prefetch_and_advance(&cursor, AD_CACHE_LINE_BYTES);
  queue->cursor = cursor;
  if (cursor.rows == queue->entries + queue->count) queue->lines_per_turn = 0;
}

#endif
