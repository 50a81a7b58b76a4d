// A rotary embedding. A thread holds four pairs as two vecs, of their first elements and of their second, and reads
// both before it writes either, so `out` may be x.
#include "gpu/kernels/vecs.h"
#include "gpu/rope.h"

DEVICE vec_addresses two_vecs(const ad_gpu_operand *operand, char *row, ad_pair_columns at, int stride, int count) {
  const int64_t bytes = operand->column_bytes;
  const vec_addresses vecs = {operand->dtype, stride * bytes, {row + at.i * bytes, row + at.j * bytes}, {count, count}};
  return vecs;
}

DEVICE void copy_rest(const ad_gpu_rope_args *args, char *x_row, char *out_row, int64_t vec) {
  const int64_t column = 2 * args->rotation.pairs + VEC_SIZE * vec;
  const ad_pair_columns at = {column, column};
  const int count = (int)min_i64(args->shape.columns - column, VEC_SIZE);
  const vec_addresses from = two_vecs(&args->x, x_row, at, 1, count), to = two_vecs(&args->out, out_row, at, 1, count);
  float x[VEC_SIZE];
  load_vecs(&from, 1, x);
  store_vecs(&to, 1, x);
}

// For a position that is out of range, nothing is read, and the tables are zeros.
DEVICE void load_tables(const ad_gpu_rope_args *args, thread_coord own, int count, float cosines[], float sines[]) {
  int64_t position = 0;
  if (args->positions.data) {
    position = global_load_integer(args->positions.dtype, row_address(&args->shape, &args->positions, own.row));
    if (position < 0 || position >= args->table_rows) position = count = 0;
  }
  const ad_pair_columns at = columns_in_tables(args->rotation, VEC_SIZE * own.column);
  const int stride = args->rotation.interleaved && args->rotation.wide_tables ? 2 : 1;
  char *cos_row = row_address(&args->shape, &args->cos, own.row) + position * args->cos_row_bytes;
  char *sin_row = row_address(&args->shape, &args->sin, own.row) + position * args->sin_row_bytes;
  const vec_addresses cos_vecs = two_vecs(&args->cos, cos_row, at, stride, count);
  const vec_addresses sin_vecs = two_vecs(&args->sin, sin_row, at, stride, count);
  load_vecs(&cos_vecs, 2, cosines);
  load_vecs(&sin_vecs, 2, sines);
}

KERNEL(rope, ad_gpu_rope_args, ROPE_THREADS, 3) {
  const thread_coord own = find_thread_coord(ROPE_THREADS, args.row_threads);
  if (own.row >= args.shape.rows) return;
  char *x_row = row_address(&args.shape, &args.x, own.row), *out_row = row_address(&args.shape, &args.out, own.row);
  if (own.column >= args.rotating_threads) {
    copy_rest(&args, x_row, out_row, own.column - args.rotating_threads);
    return;
  }
  const ad_pair_columns at = columns_in_x(args.rotation, VEC_SIZE * own.column);
  const int stride = args.rotation.interleaved ? 2 : 1,
            count = (int)min_i64(args.rotation.pairs - VEC_SIZE * own.column, VEC_SIZE);
  const vec_addresses from = two_vecs(&args.x, x_row, at, stride, count),
                      to = two_vecs(&args.out, out_row, at, stride, count);
  float x[2 * VEC_SIZE], cosines[2 * VEC_SIZE], sines[2 * VEC_SIZE], out[2 * VEC_SIZE];
  load_vecs(&from, 2, x);
  load_tables(&args, own, count, cosines, sines);
  // The transpose only exchanges and negates the sines.
  UNROLL for (int i = 0, j = VEC_SIZE; i < VEC_SIZE; i++, j++) {
    out[i] = x[i] * cosines[i] - x[j] * (args.rotation.transposed ? -sines[j] : sines[i]);
    out[j] = x[j] * cosines[j] + x[i] * (args.rotation.transposed ? -sines[i] : sines[j]);
  }
  store_vecs(&to, 2, out);
}
