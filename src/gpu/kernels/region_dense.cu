// An element-wise region on floats whose rows are dense and aligned.
//
// A block first copies its tile of every input into shared memory by cp.async, and so waits for global memory only
// once. The bytecode can then index the inputs by number, which registers would not allow.
#include "gpu/kernels/vecs.h"
#include "gpu/region.h"
#include "gpu/tile/matrix.h"

enum { OWN_ELEMENTS = DENSE_TILE_ELEMENTS / DENSE_THREADS };

// In shared memory an input's tile is row-major, and a scalar is one f32.
DEVICE char *staged_input(int input) { return shared_memory() + input * DENSE_INPUT_BYTES; }

typedef struct {
  const ad_gpu_dense_operand *operands;
  bool stores_f32;
} region_inputs;

// A thread's elements are those of the output chunks that it stores: runs of `run` elements, a constant, which the
// block's threads take round-robin.
DEVICE void load_runs(const char *tile, anydim_dtype dtype, int run, float a[OWN_ELEMENTS]) {
  const int bytes = dtype == ANYDIM_F32 ? 4 : 2, at_once = (int)min_i64(run, CHUNK_BYTES / bytes);
  UNROLL for (int first = 0; first < OWN_ELEMENTS; first += at_once) {
    const char *from = tile + thread_index() * run * bytes + (first / run * DENSE_THREADS * run + first % run) * bytes;
    bits128 bits = {{0}};
    if (at_once * bytes == CHUNK_BYTES) {
      bits = shared_load_128(from);
    } else {
      const bits64 half = shared_load_64(from);
      UNROLL for (int i = 0; i < 2; i++) bits.words[i] = half.words[i];
    }
    UNROLL for (int i = 0; i < at_once; i++) a[first + i] = chunk_element(dtype, bits, i);
  }
}

DEVICE void load_staged(const region_inputs *from, int input, anydim_dtype dtype, float a[OWN_ELEMENTS]) {
  if (from->stores_f32) {
    load_runs(staged_input(input), dtype, VEC_SIZE, a);
  } else {
    load_runs(staged_input(input), dtype, CHUNK_HALVES, a);
  }
}

DEVICE void load_input(const region_inputs *from, int input, float a[OWN_ELEMENTS]) {
  const anydim_dtype dtype = from->operands[input].staged_dtype;
  if (dtype == ANYDIM_F32) {
    load_staged(from, input, ANYDIM_F32, a);
  } else if (dtype == ANYDIM_F16) {
    load_staged(from, input, ANYDIM_F16, a);
  } else if (dtype == ANYDIM_BF16) {
    load_staged(from, input, ANYDIM_BF16, a);
  } else {
    const float scalar = shared_load_float(staged_input(input));
    UNROLL for (int i = 0; i < OWN_ELEMENTS; i++) a[i] = scalar;
  }
}

#include "gpu/kernels/interpreter.h"

typedef struct {
  const ad_gpu_dense_args *args;
  unsigned down, across;
  bool is_whole;
} region_tile;

DEVICE region_tile find_tile(const ad_gpu_dense_args *args) {
  const unsigned down = (unsigned)block_index() / args->tiles_across;
  const unsigned across = (unsigned)block_index() - down * args->tiles_across;
  const region_tile tile = {args, down, across, down < args->whole_tiles_down && across < args->whole_tiles_across};
  return tile;
}

// The chunk that a thread moves in one iteration over a tile. `element_bytes` is a constant.
typedef struct {
  char *address;
  int offset_bytes; // In shared memory.
  int count;        // Of the chunk's elements, how many the tensor has.
} chunk_coord;

DEVICE chunk_coord find_chunk(const region_tile *tile, const ad_gpu_dense_operand *operand, unsigned element_bytes,
                              int iteration) {
  const ad_gpu_dense_args *args = tile->args;
  const unsigned chunk_elements = CHUNK_BYTES / element_bytes, columns = 1u << args->log2_tile_columns;
  const unsigned element = (unsigned)(iteration * DENSE_THREADS + thread_index()) * chunk_elements;
  const unsigned row = tile->down * args->tile_rows + (element >> args->log2_tile_columns);
  const uint64_t column = (uint64_t)tile->across * columns + (element & (columns - 1));
  const chunk_coord coord = {operand->data + (uint64_t)row * operand->row_bytes + column * element_bytes,
                             (int)(element * element_bytes),
                             row < args->rows ? count_before(args->columns, (int64_t)column, (int)chunk_elements) : 0};
  return coord;
}

DEVICE void stage_input(const region_tile *tile, const ad_gpu_dense_operand *operand, int element_bytes, char *to) {
  const int iterations = OWN_ELEMENTS * element_bytes / CHUNK_BYTES;
  if (tile->is_whole) {
    chunk_coord at = find_chunk(tile, operand, (unsigned)element_bytes, 0);
    UNROLL for (int iteration = 0; iteration < iterations; iteration++, at.address += operand->chunk_stride_bytes) {
      async_copy_128(to + at.offset_bytes + iteration * DENSE_THREADS * CHUNK_BYTES, at.address, CHUNK_BYTES);
    }
    return;
  }
  NO_UNROLL for (int iteration = 0; iteration < iterations; iteration++) {
    const chunk_coord at = find_chunk(tile, operand, (unsigned)element_bytes, iteration);
    async_copy_128(to + at.offset_bytes, at.address, at.count * element_bytes);
  }
}

DEVICE void stage_inputs(const ad_gpu_dense_args *args, const region_tile *tile) {
  NO_UNROLL for (int input = 0; input < args->program.input_count; input++) {
    const ad_gpu_dense_operand *operand = &args->inputs[input];
    if (operand->staged_dtype == ANYDIM_F32) {
      stage_input(tile, operand, 4, staged_input(input));
    } else if (operand->staged_dtype != ANYDIM_NO_DTYPE) {
      stage_input(tile, operand, 2, staged_input(input));
    }
  }
  async_commit();
  if (thread_index() < args->program.input_count) {
    const ad_gpu_dense_operand *operand = &args->inputs[thread_index()];
    if (operand->staged_dtype == ANYDIM_NO_DTYPE)
      shared_store_float(staged_input(thread_index()), global_load_element(operand->dtype, operand->data));
  }
  async_wait(0);
  block_barrier();
}

DEVICE void store_result(const region_tile *tile, const ad_gpu_dense_operand *out, anydim_dtype dtype,
                         const float x[]) {
  const int element_bytes = dtype == ANYDIM_F32 ? 4 : 2, chunk_elements = CHUNK_BYTES / element_bytes;
  if (tile->is_whole) {
    char *to = find_chunk(tile, out, (unsigned)element_bytes, 0).address;
    UNROLL for (int i = 0; i < OWN_ELEMENTS; i += chunk_elements, to += out->chunk_stride_bytes) {
      global_store_128(to, pack_chunk(dtype, x + i));
    }
    return;
  }
  UNROLL for (int i = 0; i < OWN_ELEMENTS; i += chunk_elements) {
    const chunk_coord at = find_chunk(tile, out, (unsigned)element_bytes, i / chunk_elements);
    if (at.count == chunk_elements) {
      global_store_128(at.address, pack_chunk(dtype, x + i));
      continue;
    }
    UNROLL for (int k = 0; k < chunk_elements - 1; k++) {
      if (k < at.count) global_store_element(dtype, at.address + k * element_bytes, x[i + k]);
    }
  }
}

KERNEL(region_dense, ad_gpu_dense_args, DENSE_THREADS, 8) {
  const region_tile tile = find_tile(&args);
  stage_inputs(&args, &tile);
  const bool is_f32 = args.out.dtype == ANYDIM_F32;
  const region_inputs inputs = {args.inputs, is_f32};
  float x[OWN_ELEMENTS];
  interpret(&args.program, &inputs, x);
  if (is_f32) {
    store_result(&tile, &args.out, ANYDIM_F32, x);
  } else if (args.out.dtype == ANYDIM_F16) {
    store_result(&tile, &args.out, ANYDIM_F16, x);
  } else {
    store_result(&tile, &args.out, ANYDIM_BF16, x);
  }
}
