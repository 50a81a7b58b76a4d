// The oracle of the workloads whose output is a matrix product.
#ifndef LAB_WORKLOADS_PRODUCT_ORACLE_H
#define LAB_WORKLOADS_PRODUCT_ORACLE_H

#include "workloads/expectation.h"

#include <anydim/gemm.h>

// `output` is to be alpha * a·b + beta * c, where any c has d's shape.
void expect_product(expectation *expected, const operand *output, anydim_gemm_args product);

#endif
