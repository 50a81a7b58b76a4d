// Copies matrices so that their rows are dense, aligned and padded with zeros.
//
// A task's blocks are numbered as [batch, run of chunks], and a block's threads take that run's chunks in order.
#include "gpu/kernels/gemm_matrices.h"

enum { THREAD_CHUNKS = AD_ALIGN_BLOCK_BYTES / CHUNK_BYTES / AD_ALIGN_THREADS };

DEVICE bits128 gather_floats(const global_matrix *matrix, int64_t row, int64_t column) {
  bits128 floats = {{0}};
  UNROLL for (int i = 0; i < 4; i++) {
    if (row < matrix->rows && column + i < matrix->columns)
      floats.words[i] = global_load_32(matrix_row(matrix, row) + (column + i) * matrix->column_bytes);
  }
  return floats;
}

KERNEL(gemm_align, ad_align_launch, AD_ALIGN_THREADS, 3) {
  const ad_align_task *task = args.tasks;
  while (task + 1 < args.tasks + args.count && task[1].first_block <= (unsigned)block_index()) task++;
  const int64_t row_bytes = aligned_row_bytes(task->from.dtype, task->columns), bytes = task->rows * row_bytes;
  const unsigned index = (unsigned)block_index() - task->first_block;
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): an empty matrix gets no block.
  const unsigned matrix_blocks = (unsigned)divide_up(bytes, AD_ALIGN_BLOCK_BYTES), batch = index / matrix_blocks;
  const global_matrix from = matrix_of_batch(&task->from, &task->batches, batch, task->rows, task->columns);
  const readable_range readable = readable_range_of(&from);
  const int64_t first = (int64_t)(index % matrix_blocks) * AD_ALIGN_BLOCK_BYTES + thread_index() * CHUNK_BYTES;

  // Every load is issued before any is waited for.
  halves_request requests[THREAD_CHUNKS] = {{0}};
  bits128 floats[THREAD_CHUNKS] = {{{0}}};
  UNROLL for (int i = 0; i < THREAD_CHUNKS; i++) {
    const int64_t at = first + i * AD_ALIGN_THREADS * CHUNK_BYTES;
    if (at >= bytes) continue;
    const int64_t row = at / row_bytes, column_bytes = at - row * row_bytes;
    if (from.dtype == ANYDIM_F32) {
      floats[i] = gather_floats(&from, row, column_bytes / 4);
    } else {
      requests[i] = request_halves(&from, readable, row, column_bytes / 2);
    }
  }
  UNROLL for (int i = 0; i < THREAD_CHUNKS; i++) {
    const int64_t at = first + i * AD_ALIGN_THREADS * CHUNK_BYTES;
    if (at >= bytes) continue;
    const bits128 chunk = from.dtype == ANYDIM_F32 ? floats[i] : receive_halves(&from, &requests[i]);
    global_store_128(task->to + batch * bytes + at, chunk);
  }
}
