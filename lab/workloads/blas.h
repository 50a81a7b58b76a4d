// Matrix products by a BLAS library that is opened at run time. A process opens one at most, and only a worker does.
#ifndef LAB_WORKLOADS_BLAS_H
#define LAB_WORKLOADS_BLAS_H

#include "workloads/program.h"

// `name` is "mkl", "openblas", "blis", "onednn", a path, or "" for the first that is found: in `prefix`/lib unless that
// is NULL, and then wherever the loader looks. Gives a new {"library", "version", "path"}, or NULL and an error.
json_t *blas_open(const char *name, const char *prefix);

// Adds d = a·b, for matrices or batches of them that are each stored in order or transposed.
void program_blas_product(program *calls, anydim_tensor a, anydim_tensor b, anydim_tensor d);

// For blas.c, from blas_onednn.c. The first gives the version, to be freed, or NULL if `library` is not oneDNN 3.
char *onednn_open(void *library);
void program_onednn_product(program *calls, anydim_tensor a, anydim_tensor b, anydim_tensor d);

#endif
