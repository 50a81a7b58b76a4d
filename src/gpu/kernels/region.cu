// An element-wise region of any layout. Vecs are numbered along the rows, and neighbouring threads take neighbouring
// ones.
#include "gpu/kernels/strided_inputs.h"

KERNEL(region, ad_gpu_region_args, REGION_THREADS, 3) {
  const ad_gpu_shape *shape = &args.formula.shape;
  own_vecs own;
  own.stride = args.interleaved ? args.row_vecs : 1;
  UNROLL for (int v = 0; v < REGION_VECS; v++) {
    const uint64_t number =
        ((uint64_t)block_index() * REGION_VECS + (unsigned)v) * REGION_THREADS + (unsigned)thread_index();
    const uint64_t along = args.side_rows > 1 ? number / (unsigned)args.side_rows : number;
    const uint64_t row_group = along < (uint64_t)args.row_vecs ? 0 : along / (uint64_t)args.row_vecs;
    const int64_t vec = (int64_t)along - (int64_t)row_group * args.row_vecs;
    const int64_t row = (int64_t)row_group * args.side_rows + (int64_t)(number & (unsigned)(args.side_rows - 1));
    own.coords[v] = vec_at(shape, row, args.interleaved ? vec : vec * VEC_SIZE, own.stride);
  }
  float x[OWN_ELEMENTS];
  const region_inputs inputs = {&args.formula, &own, NULL};
  interpret(&args.formula.program, &inputs, x);
  const vec_addresses out = locate(shape, &args.out, &own);
  if (out.dtype == ANYDIM_BOOL)
    store_bool_vecs(&out, REGION_VECS, x);
  else
    store_vecs(&out, REGION_VECS, x);
}
