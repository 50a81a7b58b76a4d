// A piece of a product's row is a whole row of the product with fewer columns.
#include "workloads/product_oracle.h"

#include "base/memory.h"
#include "reference/gemm.h"
#include "workloads/views.h"

#include <stdlib.h>

static double product_piece(const operand *output, void *product, row_piece piece, double *values) {
  (void)output;
  anydim_gemm_args narrow = *(const anydim_gemm_args *)product;
  narrow.b = view_slice(narrow.b, narrow.b.rank - 1, piece.first, piece.width);
  narrow.d = view_slice(narrow.d, narrow.d.rank - 1, piece.first, piece.width);
  if (narrow.c.dtype) narrow.c = view_slice(narrow.c, narrow.c.rank - 1, piece.first, piece.width);
  return ref_gemm_row(&narrow, piece.row, values);
}

void expect_product(expectation *expected, const operand *output, anydim_gemm_args product) {
  anydim_gemm_args *kept = expectation_own(expected, allocate(1, sizeof *kept), free);
  *kept = product;
  expectation_sample(expected, output,
                     (oracle){product_piece, kept, (double)product.a.shape[product.a.rank - 1], false});
}
