// The probes' GPU kernels.
#include "gpu_kernels.h"

#include "gpu/tile/elements.h"
#include "gpu/tile/tile.h"

// Keeps the compiler from removing the work that made `sum`. The store never happens.
DEVICE void keep(const probe_rate_args *args, float sum) {
  if (sum == -args->seed) global_store_float(args->sink, sum);
}

KERNEL(probe_fma, probe_rate_args, PROBE_THREADS, 2) {
  float chains[PROBE_CHAINS];
  UNROLL for (int i = 0; i < PROBE_CHAINS; i++) chains[i] = args.seed * (float)(thread_index() + i);
  const float factor = 0.5f * args.seed;
  NO_UNROLL for (int iteration = 0; iteration < args.iterations; iteration++) {
    UNROLL for (int i = 0; i < PROBE_CHAINS * PROBE_FMA_REPEATS; i++) {
      chains[i % PROBE_CHAINS] = fmaf(chains[i % PROBE_CHAINS], factor, 1.0f);
    }
  }
  UNROLL for (int i = 1; i < PROBE_CHAINS; i++) chains[0] += chains[i];
  keep(&args, chains[0]);
}

DEVICE void multiply_fragments(anydim_dtype dtype, const probe_rate_args *args) {
  const shared_tile tile = tile_at(shared_memory(), dtype, FRAGMENT);
  const int element = thread_index();
  const uint32_t half = pack_halves(dtype, args->seed / (float)(element + 64), 0);
  shared_store_16(tile_address(tile, element / FRAGMENT, element % FRAGMENT), (uint16_t)half);
  block_barrier();
  const operand_a a = load_a(tile, 0, 0);
  const operand_b b = load_b(tile, 0, 0);

  accumulator sums[PROBE_CHAINS];
  UNROLL for (int n = 0; n < PROBE_CHAINS; n++) {
    FOR_LANE_ROWS (i) {
      // distinct, or the compiler would merge the chains
      FOR_LANE_COLUMNS (j) sums[n].at[i][j] = args->seed * (float)(n * LANE_COLUMNS + j);
    }
  }
  NO_UNROLL for (int iteration = 0; iteration < args->iterations; iteration++) {
    UNROLL for (int n = 0; n < PROBE_CHAINS; n++) multiply_add(dtype, &sums[n], a, b);
  }
  float total = 0;
  UNROLL for (int n = 0; n < PROBE_CHAINS; n++) {
    FOR_LANE_ROWS (i) {
      FOR_LANE_COLUMNS (j) total += sums[n].at[i][j];
    }
  }
  keep(args, total);
}

KERNEL(probe_mma_f16, probe_rate_args, PROBE_THREADS, 2) { multiply_fragments(ANYDIM_F16, &args); }
KERNEL(probe_mma_bf16, probe_rate_args, PROBE_THREADS, 2) { multiply_fragments(ANYDIM_BF16, &args); }

// One chain of dependent multiply-adds, at four cycles each.
KERNEL(probe_delay, probe_rate_args, PROBE_DELAY_THREADS, 1) {
  float x = args.seed;
  NO_UNROLL for (int iteration = 0; iteration < args.iterations; iteration++) {
    UNROLL for (int i = 0; i < PROBE_FMA_REPEATS; i++) x = fmaf(x, 0.5f, args.seed);
  }
  keep(&args, x);
}

DEVICE float element_of(anydim_dtype dtype, const bits128 *chunk, int index) {
  if (dtype == ANYDIM_F32) return float_of_bits(chunk->words[index]);
  return widen_half(dtype, (uint16_t)(chunk->words[index / 2] >> (index % 2 * 16)));
}

DEVICE float combine(stream_op op, float a, float b, float c) {
  if (op == STREAM_WRITE) return 1;
  if (op == STREAM_COPY) return a;
  return op == STREAM_TRIAD ? fmaf(b, 3, a) : fmaxf(fmaf(a, b, c), 0);
}

DEVICE bits128 combine_chunks(stream_op op, anydim_dtype dtype, const bits128 x[3]) {
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a float dtype has a size.
  const int count = CHUNK_BYTES / (int)dtype_bytes(dtype);
  float values[CHUNK_BYTES / 2] = {0};
  UNROLL for (int i = 0; i < count; i++) {
    values[i] = combine(op, element_of(dtype, &x[0], i), element_of(dtype, &x[1], i), element_of(dtype, &x[2], i));
  }
  bits128 chunk;
  UNROLL for (int i = 0; i < 4; i++) {
    chunk.words[i] =
        dtype == ANYDIM_F32 ? bits_of_float(values[i]) : pack_halves(dtype, values[2 * i], values[2 * i + 1]);
  }
  return chunk;
}

DEVICE void combine_arrays(anydim_dtype dtype, const probe_stream_args *args) {
  const int inputs = (int)args->op - STREAM_WRITE;
  const int64_t bytes = args->count * dtype_bytes(dtype), whole_bytes = bytes / CHUNK_BYTES * CHUNK_BYTES;
  const int64_t first = ((int64_t)block_index() * PROBE_CHUNKS_AT_ONCE * PROBE_THREADS + thread_index()) * CHUNK_BYTES;
  const bits128 zeros = {{0, 0, 0, 0}};
  bits128 x[PROBE_CHUNKS_AT_ONCE][3];
  UNROLL for (int n = 0; n < PROBE_CHUNKS_AT_ONCE; n++) {
    const int64_t at = first + n * PROBE_THREADS * CHUNK_BYTES;
    UNROLL for (int i = 0; i < 3; i++) x[n][i] =
        i < inputs && at < whole_bytes ? global_load_128(args->inputs[i] + at) : zeros;
  }
  UNROLL for (int n = 0; n < PROBE_CHUNKS_AT_ONCE; n++) {
    const int64_t at = first + n * PROBE_THREADS * CHUNK_BYTES;
    if (at < whole_bytes) global_store_128(args->out + at, combine_chunks(args->op, dtype, x[n]));
  }

  const int64_t at = whole_bytes + thread_index() * dtype_bytes(dtype);
  if (block_index() > 0 || at >= bytes) return;
  float last[3];
  UNROLL for (int i = 0; i < 3; i++) last[i] = i < inputs ? global_load_element(dtype, args->inputs[i] + at) : 0;
  global_store_element(dtype, args->out + at, combine(args->op, last[0], last[1], last[2]));
}

// A block sums a row. A last row that is cut short counts only its whole chunks.
DEVICE void sum_rows(anydim_dtype dtype, const probe_stream_args *args) {
  const int element_bytes = (int)dtype_bytes(dtype), row_bytes = STREAM_ROW * element_bytes;
  const int64_t start = (int64_t)block_index() * row_bytes, left = args->count * element_bytes - start;
  const int chunks = (left < row_bytes ? (int)left : row_bytes) / CHUNK_BYTES;
  const bits128 zeros = {{0, 0, 0, 0}};
  float sum = 0;
  UNROLL for (int first = 0; first < row_bytes / CHUNK_BYTES; first += PROBE_THREADS) {
    const int index = first + thread_index();
    const bits128 chunk = index < chunks ? global_load_128(args->inputs[0] + start + index * CHUNK_BYTES) : zeros;
    UNROLL for (int i = 0; i < CHUNK_BYTES / element_bytes; i++) sum += element_of(dtype, &chunk, i);
  }
  sum = warp_sum(sum);
  if (thread_index() % WARP_LANES == 0) shared_store_float(shared_memory() + warp_index() * sizeof(float), sum);
  block_barrier();
  if (thread_index() > 0) return;
  for (int warp = 1; warp < PROBE_THREADS / WARP_LANES; warp++)
    sum += shared_load_float(shared_memory() + warp * sizeof(float));
  global_store_element(dtype, args->out + (int64_t)block_index() * element_bytes, sum);
}

KERNEL(probe_combine, probe_stream_args, PROBE_THREADS, 3) {
  switch (args.dtype) {
  case ANYDIM_F16: combine_arrays(ANYDIM_F16, &args); break;
  case ANYDIM_BF16: combine_arrays(ANYDIM_BF16, &args); break;
  case ANYDIM_F32: combine_arrays(ANYDIM_F32, &args); break;
  case NOT_A_FLOAT: break;
  }
}

KERNEL(probe_sum, probe_stream_args, PROBE_THREADS, 4) {
  switch (args.dtype) {
  case ANYDIM_F16: sum_rows(ANYDIM_F16, &args); break;
  case ANYDIM_BF16: sum_rows(ANYDIM_BF16, &args); break;
  case ANYDIM_F32: sum_rows(ANYDIM_F32, &args); break;
  case NOT_A_FLOAT: break;
  }
}
