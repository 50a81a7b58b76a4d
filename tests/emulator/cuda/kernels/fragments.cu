// The kernel that fragments.h describes.
#include "cuda/kernels/fragments.h"

#include "gpu/tile/ptx.h"

KERNEL(fragments_run, fragment_args, 32, 1) {
  fragment_lane *lane = args.lanes + thread_index();
  bits128 a = global_load_128(lane->a);
  const bits128 b = global_load_128(lane->b);
  float c[4];
  for (int i = 0; i < 4; i++) c[i] = float_of_bits(global_load_32(lane->c + i));

  char *row = shared_memory() + 16 * (31 - thread_index()); // Rows may lie anywhere.
  shared_store_128(row, a);
  block_barrier();
  switch (args.instruction) {
  case MMA_F16: mma_f16(c, a.words, b.words); break;
  case MMA_BF16: mma_bf16(c, a.words, b.words); break;
  case LOAD_MATRICES: load_matrices(a.words, row); break;
  case LOAD_MATRICES_TRANSPOSED: load_matrices_transposed(a.words, row); break;
  }

  global_store_128(lane->a, a);
  for (int i = 0; i < 4; i++) global_store_32(lane->c + i, bits_of_float(c[i]));
}
