// Gather and scatter. Neighbouring threads move neighbouring pieces of a row.
#include "gpu/index.h"
#include "gpu/kernels/vecs.h"

// `bytes` = 0 means one element that changes dtype, and travels as f32.
DEVICE bits128 load_piece(int bytes, anydim_dtype dtype, const char *from) {
  if (bytes == 16) return global_load_128(from);
  bits128 piece = {{0}};
  if (bytes == 8) {
    const bits64 pair = global_load_64(from);
    piece.words[0] = pair.words[0];
    piece.words[1] = pair.words[1];
  }
  if (bytes == 4) piece.words[0] = global_load_32(from);
  if (bytes == 2) piece.words[0] = global_load_16(from);
  if (bytes == 1) piece.words[0] = global_load_8(from);
  if (bytes == 0) piece.words[0] = bits_of_float(global_load_element(dtype, from));
  return piece;
}

DEVICE void store_piece(int bytes, anydim_dtype dtype, char *to, bits128 piece) {
  const bits64 pair = {{piece.words[0], piece.words[1]}};
  if (bytes == 16) global_store_128(to, piece);
  if (bytes == 8) global_store_64(to, pair);
  if (bytes == 4) global_store_32(to, piece.words[0]);
  if (bytes == 2) global_store_16(to, (uint16_t)piece.words[0]);
  if (bytes == 1) global_store_8(to, (uint8_t)piece.words[0]);
  if (bytes == 0) global_store_element(dtype, to, float_of_bits(piece.words[0]));
}

KERNEL(gather, ad_gpu_index_args, INDEX_THREADS, 4) {
  const ad_gpu_shape *shape = &args.shape;
  const thread_coord own = find_thread_coord(INDEX_THREADS, shape->columns);
  if (own.row >= shape->rows) return;
  const int64_t position = global_load_integer(args.index.dtype, element_address(shape, &args.index, own));
  bits128 piece = {{0}};
  if (position >= 0 && position < args.table_size) {
    const char *from = element_address(shape, &args.table, own) + position * args.table_stride_bytes;
    piece = load_piece(args.piece_bytes, args.table.dtype, from);
  }
  store_piece(args.piece_bytes, args.dense.dtype, element_address(shape, &args.dense, own), piece);
}

// Each position in the table has one owner thread, which reads all the indices in order and writes those that name its
// positions. So the last of a repeated index wins, with no atomics and no workspace.
KERNEL(scatter, ad_gpu_index_args, INDEX_THREADS, 4) {
  enum { AT_ONCE = 8 }; // Indices whose loads are under way together.
  const ad_gpu_shape *shape = &args.shape;
  thread_coord own = find_thread_coord(INDEX_THREADS, shape->columns);
  const int64_t owner = (int64_t)((uint64_t)own.row / (uint64_t)shape->rows);
  if (owner >= args.owners) return;
  own.row -= owner * shape->rows;
  const char *index = element_address(shape, &args.index, own), *dense = element_address(shape, &args.dense, own);
  char *table = element_address(shape, &args.table, own);

  NO_UNROLL for (int64_t first = 0; first < args.dense_size; first += AT_ONCE) {
    int64_t positions[AT_ONCE];
    UNROLL for (int i = 0; i < AT_ONCE; i++) {
      const int64_t j = first + i;
      positions[i] =
          j < args.dense_size ? global_load_integer(args.index.dtype, index + j * args.index_stride_bytes) : -1;
    }
    UNROLL for (int i = 0; i < AT_ONCE; i++) {
      const int64_t position = positions[i];
      if ((position & (args.owners - 1)) != owner || position < 0 || position >= args.table_size) continue;
      const bits128 piece =
          load_piece(args.piece_bytes, args.dense.dtype, dense + (first + i) * args.dense_stride_bytes);
      store_piece(args.piece_bytes, args.table.dtype, table + position * args.table_stride_bytes, piece);
    }
  }
}
