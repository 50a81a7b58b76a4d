// Fusion. A node is stored in memory only if it must be: it is the result, a side of a product, needed by two kernels,
// a second product in one region, or a cut in a region too large for one program. Each stored node is then one kernel,
// which computes all the nodes below it that are not stored.
#include <stdlib.h>

#include "base/status.h"
#include "expr/bytecode.h"
#include "expr/plan.h"

enum { NONE = -1 };

typedef struct {
  int kernel;  // The stored node whose kernel computes this one, or NONE.
  int product; // For a stored node: the product in its kernel, or NONE.
  int value;
} placement;

typedef struct {
  const ad_graph *graph;
  bool *stored;
  placement *placements;
} planner;

static bool is_computed(const ad_node *node) { return node->arity > 0; }

// Parents come after their children, so going down from the root, a node's readers have all been placed before it is.
static void place_nodes(planner *p) {
  const ad_graph *graph = p->graph;
  for (int i = 0; i < graph->node_count; i++) p->placements[i] = (placement){NONE, NONE, AD_NO_VALUE};
  for (int i = graph->root; i >= 0; i--) {
    const ad_node *node = &graph->nodes[i];
    placement *place = &p->placements[i];
    if (node->kind == AD_NODE_PRODUCT && !p->stored[i]) p->stored[i] = p->placements[place->kernel].product != NONE;
    if (p->stored[i]) place->kernel = i;
    if (node->kind == AD_NODE_PRODUCT) p->placements[place->kernel].product = i;
    for (int k = 0; k < node->arity; k++) {
      const int child = node->children[k], other_reader = p->placements[child].kernel;
      if (!is_computed(&graph->nodes[child])) continue;
      p->stored[child] |= node->kind == AD_NODE_PRODUCT || (other_reader != NONE && other_reader != place->kernel);
      p->placements[child].kernel = place->kernel;
    }
  }
}

static bool fits(const planner *p, int root) {
  ad_program program;
  int inputs[AD_MAX_INPUTS];
  return ad_compile_region(p->graph, p->stored, root, &program, inputs);
}

// Splits a region that is too large for one program. The lowest node that does not fit has children that do, and
// storing the tallest of those makes a kernel that is nearly full.
static void cut_region(planner *p, int kernel) {
  const ad_node *nodes = p->graph->nodes;
  int lowest = 0, tallest = NONE;
  while (p->placements[lowest].kernel != kernel || fits(p, lowest)) lowest++;
  for (int k = 0; k < nodes[lowest].arity; k++) {
    const int child = nodes[lowest].children[k];
    if (nodes[child].kind != AD_NODE_OPERATOR || p->stored[child]) continue;
    if (tallest == NONE || nodes[child].height > nodes[tallest].height) tallest = child;
  }
  p->stored[tallest] = true;
}

static void choose_stored_nodes(planner *p, anydim_fusion fusion) {
  const ad_graph *graph = p->graph;
  for (int i = 0; i < graph->node_count; i++)
    p->stored[i] = i == graph->root || (fusion == ANYDIM_FUSION_NONE && is_computed(&graph->nodes[i]));
  for (;;) {
    place_nodes(p);
    int kernel = 0;
    while (kernel <= graph->root && (!p->stored[kernel] || fits(p, kernel))) kernel++;
    if (kernel > graph->root) return;
    cut_region(p, kernel);
  }
}

// The value of `node`, which the kernel being written reads.
static int read_value(const planner *p, anydim_expr *expr, int node) {
  if (p->graph->nodes[node].kind == AD_NODE_OPERAND) return p->graph->nodes[node].operand;
  const int value = p->placements[node].value;
  expr->kernels[value - p->graph->operand_count].last_reader = expr->kernel_count;
  return value;
}

static void add_kernel(planner *p, anydim_expr *expr, int root) {
  const ad_graph *graph = p->graph;
  const int product = p->placements[root].product;
  ad_fused_kernel *kernel = &expr->kernels[expr->kernel_count];
  kernel->has_product = product != NONE;
  kernel->has_region = product != root;
  kernel->dtype_operand = AD_NO_VALUE;
  kernel->column = graph->nodes[root].column;
  ad_compile_region(graph, p->stored, root, &kernel->program, kernel->inputs);
  for (int i = 0; i < kernel->program.input_count; i++)
    kernel->inputs[i] = kernel->inputs[i] == product ? AD_NO_VALUE : read_value(p, expr, kernel->inputs[i]);
  for (int k = 0; kernel->has_product && k < 2; k++) {
    kernel->product_column = graph->nodes[product].column;
    kernel->sides[k] = read_value(p, expr, graph->nodes[product].children[k]);
    if (kernel->sides[k] < graph->operand_count) expr->is_multiplied[kernel->sides[k]] = true;
  }
  p->placements[root].value = graph->operand_count + expr->kernel_count++;
}

// Gives a computed side of a product the dtype of the other side, if that is known yet.
static bool pass_dtype(anydim_expr *expr, int from, int to) {
  const int operands = expr->graph.operand_count;
  const int operand = from < operands ? from : expr->kernels[from - operands].dtype_operand;
  if (operand == AD_NO_VALUE || to < operands || expr->kernels[to - operands].dtype_operand != AD_NO_VALUE)
    return false;
  expr->kernels[to - operands].dtype_operand = operand;
  return true;
}

static void match_dtypes(anydim_expr *expr) {
  for (bool changed = true; changed;) {
    changed = false;
    for (const ad_fused_kernel *kernel = expr->kernels; kernel < expr->kernels + expr->kernel_count; kernel++)
      for (int k = 0; kernel->has_product && k < 2; k++)
        changed |= pass_dtype(expr, kernel->sides[k], kernel->sides[1 - k]);
  }
}

static anydim_status write_kernels(planner *p, anydim_expr *expr) {
  choose_stored_nodes(p, expr->fusion);
  size_t count = 1;
  for (int i = 0; i < p->graph->root; i++) count += p->stored[i];
  expr->kernels = calloc(count, sizeof *expr->kernels);
  if (!expr->kernels) return fail(ANYDIM_OUT_OF_MEMORY, "no memory for %zu kernels", count);
  for (int i = 0; i <= p->graph->root; i++)
    if (p->stored[i]) add_kernel(p, expr, i);
  match_dtypes(expr);
  return ANYDIM_OK;
}

anydim_status ad_plan(anydim_expr *expr) {
  const size_t nodes = (size_t)expr->graph.node_count;
  planner p = {&expr->graph, calloc(nodes, sizeof *p.stored), calloc(nodes, sizeof *p.placements)};
  const anydim_status status = p.stored && p.placements
                                   ? write_kernels(&p, expr)
                                   : fail(ANYDIM_OUT_OF_MEMORY, "no memory to plan %zu operators", nodes);
  free(p.stored);
  free(p.placements);
  return status;
}
