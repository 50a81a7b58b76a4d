// GEMM's epilogue: runs an element-wise region over a finished tile.
#ifndef AD_GPU_KERNELS_EPILOGUE_H
#define AD_GPU_KERNELS_EPILOGUE_H

#include "gpu/kernels/strided_inputs.h"
#include "gpu/tile/staging.h"

/// Replaces the first `rows` rows of a tile of f32 by the formula's values. The tile's first element is the output's
/// (`row`, `column`), with rows as ad_gpu_epilogue counts them. The team must meet at a barrier before and after. This
/// inlines the whole interpreter, so call it from only one place in a kernel.
DEVICE void apply_epilogue(const ad_gpu_formula *formula, shared_tile tile, int rows, int64_t row, int64_t column,
                           team threads) {
  const int row_vecs = tile.columns / VEC_SIZE;
  NO_UNROLL for (int first = threads.member; first < rows * row_vecs; first += REGION_VECS * threads.size) {
    own_vecs own;
    char *in_tile[REGION_VECS];
    float product[OWN_ELEMENTS], x[OWN_ELEMENTS];
    own.stride = 1;
    UNROLL for (int v = 0; v < REGION_VECS; v++) {
      // A thread that has no second vec takes its first twice.
      const unsigned vec = (unsigned)(first + v * threads.size < rows * row_vecs ? first + v * threads.size : first);
      const int r = (int)(vec / (unsigned)row_vecs), c = (int)(vec % (unsigned)row_vecs) * VEC_SIZE;
      own.coords[v] = vec_at(&formula->shape, row + r, column + c, 1);
      in_tile[v] = tile_address(tile, r, c);
      const bits128 bits = shared_load_128(in_tile[v]);
      UNROLL for (int k = 0; k < VEC_SIZE; k++) product[v * VEC_SIZE + k] = float_of_bits(bits.words[k]);
    }
    const region_inputs inputs = {formula, &own, product};
    interpret(&formula->program, &inputs, x);
    UNROLL for (int v = 0; v < REGION_VECS; v++) shared_store_128(in_tile[v], vec_bits(x + v * VEC_SIZE));
  }
}

#endif
