// A parsed expression.
#ifndef AD_EXPR_GRAPH_H
#define AD_EXPR_GRAPH_H

#include "anydim/expr.h"
#include "expr/operators.h"

typedef enum { AD_NODE_OPERAND, AD_NODE_NUMBER, AD_NODE_OPERATOR, AD_NODE_PRODUCT } ad_node_kind;

typedef struct {
  ad_node_kind kind;
  int operand;
  float number;
  const ad_operator *op;
  int arity, children[AD_MAX_ARITY];
  int height; ///< The most operators on a path down from here.
  int column; ///< Where it first appears, from 1.
} ad_node;

/// Children come before their parents, and equal subexpressions are one node.
typedef struct {
  ad_node *nodes;
  int node_count, root;
  char *names[ANYDIM_MAX_EXPR_OPERANDS];
  int operand_count;
} ad_graph;

/// Fills a zeroed graph, which must be released even on failure.
anydim_status ad_parse(const char *text, ad_graph *graph);
void ad_graph_release(ad_graph *graph);

#endif
