// The aligning copy: copies f16 or bf16 tensors into the workspace, with rows that are dense and aligned. Many blocks
// read each row, so aligning it once leaves their main loops nothing to do but issue cp.async.
//
// A tensor's blocks are numbered as [batch, head, run of rows], and a block's threads take that run's chunks in order.
#include "gpu/kernels/attention_tensors.h"

enum { THREAD_CHUNKS = AD_PACK_BLOCK_CHUNKS / AD_PACK_THREADS };

KERNEL(pack_rows, ad_pack_launch, AD_PACK_THREADS, 3) {
  const ad_pack_task *task = args.tasks;
  while (task + 1 < args.tasks + args.count && task[1].first_block <= (unsigned)block_index()) task++;
  unsigned index = (unsigned)block_index() - task->first_block;
  const int block_rows = pack_block_rows(task->columns);
  const int first_row = take_axis(&index, tiles_over(task->rows, block_rows)) * block_rows;
  const int head = take_axis(&index, task->heads), batch = (int)index;

  if (first_row + block_rows <= load_element_or(task->starts, batch, 0)) return;
  global_matrix from = head_matrix(&task->from, batch, head, 0, task->rows, task->columns);
  const readable_range readable = readable_range_of(&from);
  from.rows = clamp_i64(load_element_or(task->ends, batch, task->rows), 0, min_i64(task->rows, first_row + block_rows));

  halves_request requests[THREAD_CHUNKS];
  int rows[THREAD_CHUNKS];
  UNROLL for (int i = 0; i < THREAD_CHUNKS; i++) {
    unsigned row = (unsigned)(thread_index() + i * AD_PACK_THREADS);
    const int column = take_axis(&row, packed_row_chunks(task->columns)) * CHUNK_HALVES;
    rows[i] = first_row + (int)row;
    requests[i] = request_halves(&from, readable, rows[i], column);
  }
  char *to = row_address(&task->to, batch, head, first_row) + thread_index() * CHUNK_BYTES;
  UNROLL for (int i = 0; i < THREAD_CHUNKS; i++) {
    if (rows[i] < from.rows)
      global_store_128(to + i * AD_PACK_THREADS * CHUNK_BYTES, receive_halves(&from, &requests[i]));
  }
}
