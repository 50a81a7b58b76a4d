// The probes' inner loops.
#include "loops.h"

#include "cpu/simd/simd.h"

// Two pipes with a latency of 4 or 5 need 10 independent chains, and four pipes 16. Three quarters of the registers is
// enough for either, and leaves room for the two constants, so that nothing spills.
enum { CHAINS = VEC_REGISTERS * 3 / 4, ITERATIONS = 6000000 / CHAINS };

// Sanitizers would keep the chains in memory, which would take a third of the time of the lab's tests.
__attribute__((no_sanitize("address", "undefined"))) static double multiply_adds(float start, float *result) {
  // Each chain starts elsewhere, or the compiler would compute one. All stay normal numbers.
  const vec factor = vec_splat(start * 0.5f), addend = vec_splat(start);
  vec chains[CHAINS];
  UNROLL for (int i = 0; i < CHAINS; i++) chains[i] = vec_splat(start + (float)i);
  for (int iteration = 0; iteration < ITERATIONS; iteration++) {
    UNROLL for (int i = 0; i < CHAINS; i++) chains[i] =
        VEC_HAS_PAIRS ? vec_dot_pairs(factor, addend, chains[i]) : vec_fma(chains[i], factor, addend);
  }
  UNROLL for (int i = 1; i < CHAINS; i++) chains[0] += chains[i];
  *result = vec_sum(chains[0]);
  return (VEC_HAS_PAIRS ? 4.0 : 2.0) * VEC_LANES * CHAINS * ITERATIONS;
}

enum { BLOCK = 64, LINE_BYTES = 64, PREFETCH_BYTES = 1024 };

INLINE vec combine(stream_op op, const vec x[3]) {
  switch (op) {
  case STREAM_WRITE: return vec_splat(1.0f);
  case STREAM_TRIAD: return vec_fma(x[1], vec_splat(3.0f), x[0]);
  case STREAM_CHAIN: return vec_max(vec_fma(x[0], x[1], x[2]), vec_zero());
  case STREAM_READ:
  case STREAM_COPY: break;
  }
  return x[0];
}

// Does BLOCK elements from `at`. Gives their lane-wise sum if that is the operation.
INLINE vec run_block(stream_op op, anydim_dtype dtype, const stream *pass, stream_style style, int64_t at) {
  const int64_t element_bytes = dtype_bytes(dtype);
  if (style.prefetches) {
    UNROLL for (int line = 0; line < BLOCK * element_bytes; line += LINE_BYTES) {
      UNROLL for (int i = 0; i < stream_input_count(op); i++) {
        prefetch_l1(pass->inputs[i], at * element_bytes + PREFETCH_BYTES + line);
      }
    }
  }
  vec sums[2] = {vec_zero(), vec_zero()};
  UNROLL for (int n = 0; n < BLOCK / VEC_LANES; n++) {
    const int64_t index = at + (int64_t)n * VEC_LANES;
    vec x[3] = {{0}};
    UNROLL for (int i = 0; i < stream_input_count(op); i++) x[i] = vec_load_as(dtype, pass->inputs[i], index);
    if (op == STREAM_READ)
      sums[n % 2] = n < 2 ? x[0] : sums[n % 2] + x[0];
    else if (style.skips_caches)
      vec_stream_as(dtype, pass->out, index, combine(op, x));
    else
      vec_store_as(dtype, pass->out, index, combine(op, x));
  }
  return sums[0] + sums[1];
}

// Does the fewer than BLOCK elements from `at` to `end`, and stores the chunk's sum if that is the operation.
INLINE void finish_chunk(stream_op op, anydim_dtype dtype, const stream *pass, int64_t at, int64_t end, vec sum) {
  for (; at < end; at += VEC_LANES) {
    const int count = end - at < VEC_LANES ? (int)(end - at) : VEC_LANES;
    vec x[3] = {{0}};
    UNROLL for (int i = 0; i < stream_input_count(op); i++) x[i] = vec_load_first_as(dtype, pass->inputs[i], at, count);
    if (op == STREAM_READ)
      sum += x[0];
    else
      vec_store_first_as(dtype, pass->out, at, combine(op, x), count);
  }
  if (op == STREAM_READ) vec_store_first_as(dtype, pass->out, (end - 1) / STREAM_ROW, vec_splat(vec_sum(sum)), 1);
}

// The arguments that are passed by value are those that must stay in registers while `out` is written.
INLINE void run_as(stream_op op, anydim_dtype dtype, const stream pass, stream_style style, int64_t first,
                   int64_t end) {
  const int64_t chunk = chunk_length(op);
  while (first < end) {
    // Only whole chunks go side by side.
    const int ways = first + style.ways <= end && (first + style.ways) * chunk <= pass.count ? style.ways : 1;
    const int64_t start = first * chunk, length = pass.count - start < chunk ? pass.count - start : chunk;
    vec sums[MOST_WAYS] = {{0}};
    int64_t done = 0;
    if (ways == 1) { // with the sum in a register, as a pass over L1 needs
      vec sum = vec_zero();
      for (; done + BLOCK <= length; done += BLOCK) sum += run_block(op, dtype, &pass, style, start + done);
      if (op == STREAM_READ) sums[0] = sum;
    }
    for (; done + BLOCK <= length; done += BLOCK) {
      for (int way = 0; way < ways; way++) {
        const vec sum = run_block(op, dtype, &pass, style, start + way * chunk + done);
        if (op == STREAM_READ) sums[way] += sum;
      }
    }
    for (int way = 0; way < ways; way++)
      finish_chunk(op, dtype, &pass, start + way * chunk + done, start + way * chunk + length, sums[way]);
    first += ways;
  }
  if (style.skips_caches) vec_stream_fence();
}

INLINE void run_in(anydim_dtype dtype, const stream *pass, stream_style style, int64_t first, int64_t end) {
  switch (pass->op) {
  case STREAM_READ: run_as(STREAM_READ, dtype, *pass, style, first, end); break;
  case STREAM_WRITE: run_as(STREAM_WRITE, dtype, *pass, style, first, end); break;
  case STREAM_COPY: run_as(STREAM_COPY, dtype, *pass, style, first, end); break;
  case STREAM_TRIAD: run_as(STREAM_TRIAD, dtype, *pass, style, first, end); break;
  case STREAM_CHAIN: run_as(STREAM_CHAIN, dtype, *pass, style, first, end); break;
  }
}

static void run_chunks(const stream *pass, stream_style style, int64_t first, int64_t end) {
  switch (pass->dtype) {
  case ANYDIM_F16: run_in(ANYDIM_F16, pass, style, first, end); break;
  case ANYDIM_BF16: run_in(ANYDIM_BF16, pass, style, first, end); break;
  case ANYDIM_F32: run_in(ANYDIM_F32, pass, style, first, end); break;
  case NOT_A_FLOAT: break;
  }
}

const probe_loops PER_MICROKERNEL(probe_loops) = {SIMD_NAME, multiply_adds, run_chunks};
