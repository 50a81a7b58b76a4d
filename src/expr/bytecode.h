// From an element-wise region of a graph to its bytecode.
#ifndef AD_EXPR_BYTECODE_H
#define AD_EXPR_BYTECODE_H

#include "expr/graph.h"

/// Compiles the region that reaches down from `root` to numbers and to its inputs: operands, products, and the other
/// nodes that are `stored`. `inputs` gets the node of each. False if the region breaks one of a program's bounds.
bool ad_compile_region(const ad_graph *graph, const bool *stored, int root, ad_program *program,
                       int inputs[AD_MAX_INPUTS]);

#endif
