// Generates code for the accumulator machine of problems/region.h. Of two computed arguments, the taller tree goes
// first and waits in a temporary, as in Sethi-Ullman ordering, which keeps the temporaries few. A value that is used
// again also waits in one.
#include "expr/bytecode.h"

enum { NONE = -1, MAX_MEMBERS = AD_MAX_INSTRUCTIONS + AD_MAX_INPUTS + AD_MAX_CONSTANTS };

// A node of the region.
typedef struct {
  int node;
  int uses_left;
  int slot; // The slot that holds its value, or NONE.
} member;

typedef struct {
  const ad_graph *graph;
  const bool *stored;
  int root;
  ad_program *program;
  int *inputs;
  member members[MAX_MEMBERS];
  int member_count;
  bool temporary_is_taken[AD_MAX_TEMPORARIES];
  const member *accumulated; // The node whose value is in the accumulator.
  bool too_large;
} compiler;

static member *find(compiler *c, int node) {
  for (int i = 0; i < c->member_count; i++)
    if (c->members[i].node == node) return &c->members[i];
  return NULL;
}

// Lists the region's nodes with their uses, and gives slots to the inputs and numbers.
static bool gather(compiler *c, int index) {
  member *m = find(c, index);
  if (m) {
    m->uses_left++;
    return true;
  }
  if (c->member_count == MAX_MEMBERS) return false;
  m = &c->members[c->member_count++];
  *m = (member){index, 1, NONE};
  const ad_node *node = &c->graph->nodes[index];
  ad_program *program = c->program;
  if (node->kind == AD_NODE_NUMBER) {
    if (program->constant_count == AD_MAX_CONSTANTS) return false;
    m->slot = AD_FIRST_CONSTANT + program->constant_count;
    program->constants[program->constant_count++] = node->number;
  } else if (node->kind != AD_NODE_OPERATOR || (c->stored[index] && index != c->root)) {
    if (program->input_count == AD_MAX_INPUTS) return false;
    m->slot = program->input_count;
    c->inputs[program->input_count++] = index;
  } else {
    for (int i = 0; i < node->arity; i++)
      if (!gather(c, node->children[i])) return false;
  }
  return true;
}

// An argument that the opcode does not use is set to the first instruction's slot, so that an interpreter can always
// read both.
static void emit(compiler *c, ad_opcode opcode, int a, int b) {
  ad_program *program = c->program;
  const int spare = program->instructions[0].a;
  if (program->instruction_count == AD_MAX_INSTRUCTIONS)
    c->too_large = true;
  else
    program->instructions[program->instruction_count++] =
        (ad_instruction){(uint8_t)opcode, (uint8_t)(a == NONE ? spare : a), (uint8_t)(b == NONE ? spare : b)};
}

static void keep(compiler *c, member *m) {
  int temporary = 0;
  while (temporary < AD_MAX_TEMPORARIES - 1 && c->temporary_is_taken[temporary]) temporary++;
  c->too_large |= c->temporary_is_taken[temporary];
  c->temporary_is_taken[temporary] = true;
  if (temporary == c->program->temporary_count) c->program->temporary_count++;
  m->slot = AD_FIRST_TEMPORARY + temporary;
  emit(c, AD_OP_KEEP, m->slot, NONE);
}

// Returns the slot, which is free for the next KEEP if this was the last use.
static int use(compiler *c, member *m) {
  if (--m->uses_left == 0 && m->slot >= AD_FIRST_TEMPORARY) c->temporary_is_taken[m->slot - AD_FIRST_TEMPORARY] = false;
  return m->slot;
}

static void compute(compiler *c, member *m);

static void put_in_slot(compiler *c, member *m) {
  if (m->slot != NONE) return;
  compute(c, m);
  keep(c, m);
}

static void use_in_accumulator(compiler *c, member *m) {
  if (m->slot == NONE) {
    compute(c, m);
    if (m->uses_left > 1) keep(c, m);
  } else if (c->accumulated != m) {
    emit(c, AD_OP_LOAD, m->slot, NONE);
  }
  use(c, m);
}

// Decides which of two arguments is in a slot, while the other is in the accumulator. The higher rank wins: one that
// has a slot already, or else the taller tree.
static int slot_rank(const compiler *c, const member *m) {
  return m->slot != NONE ? ANYDIM_MAX_EXPR_LENGTH : c->graph->nodes[m->node].height;
}

static void compute(compiler *c, member *m) {
  const ad_node *node = &c->graph->nodes[m->node];
  member *arguments[AD_MAX_ARITY];
  for (int i = 0; i < AD_MAX_ARITY; i++) arguments[i] = find(c, node->children[i < node->arity ? i : 0]);
  const bool mirrored = node->arity == 2 && slot_rank(c, arguments[0]) > slot_rank(c, arguments[1]);
  member *first = arguments[mirrored], *second = arguments[!mirrored], *third = arguments[2];

  if (node->arity > 1) put_in_slot(c, second);
  if (node->arity > 2) put_in_slot(c, third);
  use_in_accumulator(c, first);
  const int a = node->arity > 1 ? use(c, second) : NONE, b = node->arity > 2 ? use(c, third) : NONE;
  emit(c, mirrored ? node->op->mirrored : node->op->opcode, a, b);
  c->accumulated = m;
}

bool ad_compile_region(const ad_graph *graph, const bool *stored, int root, ad_program *program,
                       int inputs[AD_MAX_INPUTS]) {
  compiler c = {.graph = graph, .stored = stored, .root = root, .program = program};
  c.inputs = inputs;
  *program = (ad_program){0};
  if (!gather(&c, root)) return false;
  use_in_accumulator(&c, &c.members[0]);
  emit(&c, AD_OP_END, NONE, NONE);
  return !c.too_large;
}
