// From text to a graph, by recursive descent:
//
//   comparison = sum [("<" | "<=" | ">" | ">=" | "==" | "!=") sum]
//   sum        = term {("+" | "-") term}
//   term       = factor {("*" | "/" | "@") factor}
//   factor     = ("+" | "-") factor | number | name | name "(" comparison {"," comparison} ")" | "(" comparison ")"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "base/sizes.h"
#include "base/status.h"
#include "expr/graph.h"

typedef enum { END, NAME, NUMBER, SYMBOL } token_kind;

typedef struct {
  token_kind kind;
  const char *text;
  int length, column;
} token;

typedef struct {
  const char *text;
  token next;
  int depth;
  ad_graph *graph;
} parser;

// Not <ctype.h>, whose answers follow the locale.
static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

static const char *skip_digits(const char *at) { return at + strspn(at, "0123456789"); }

static const char *skip_number(const char *at) {
  at = skip_digits(at);
  if (*at == '.') at = skip_digits(at + 1);
  if (*at != 'e' && *at != 'E') return at;
  const char *exponent = at + 1 + (at[1] == '+' || at[1] == '-');
  return is_digit(*exponent) ? skip_digits(exponent) : at;
}

// Returns the token that was next.
static token advance(parser *p) {
  const token taken = p->next;
  const char *start = taken.text + taken.length, *end;
  start += strspn(start, " \t\r\n");
  token_kind kind = SYMBOL;
  if (!*start) {
    kind = END;
    end = start;
  } else if (is_letter(*start)) {
    kind = NAME;
    for (end = start; is_letter(*end) || is_digit(*end);) end++;
  } else if (is_digit(*start) || (*start == '.' && is_digit(start[1]))) {
    kind = NUMBER;
    end = skip_number(start);
  } else { // Python's ** and // are one token each, so that a message names them.
    end = start + 1 + ((strchr("<>=!", *start) && start[1] == '=') || (strchr("*/", *start) && start[1] == *start));
  }
  p->next = (token){kind, start, (int)(end - start), (int)(start - p->text) + 1};
  return taken;
}

static bool spells(token t, const char *word) {
  return strncmp(word, t.text, (size_t)t.length) == 0 && !word[t.length];
}

static bool accept(parser *p, const char *symbol) {
  if (!spells(p->next, symbol)) return false;
  advance(p);
  return true;
}

// As much of a token as a message shows.
static int shown(token t) { return (int)min_i64(t.length, 40); }

static anydim_status expected(const parser *p, const char *what) {
  const token t = p->next;
  if (t.kind == END) return fail(ANYDIM_INVALID, "column %d: expected %s, but the text ends", t.column, what);
  const unsigned char first = (unsigned char)*t.text;
  if (first < ' ' || first > '~')
    return fail(ANYDIM_INVALID, "column %d: expected %s, but found the byte 0x%02x", t.column, what, first);
  return fail(ANYDIM_INVALID, "column %d: expected %s, but found '%.*s'", t.column, what, shown(t), t.text);
}

static bool same_node(const ad_node *a, const ad_node *b) {
  return a->kind == b->kind && a->op == b->op && memcmp(a->children, b->children, sizeof a->children) == 0 &&
         a->operand == b->operand && f32_bits(a->number) == f32_bits(b->number);
}

// Each node takes a byte of the text or more, so there is always room.
static int add_node(ad_graph *graph, ad_node node) {
  for (int i = 0; i < graph->node_count; i++)
    if (same_node(&graph->nodes[i], &node)) return i;
  for (int i = 0; i < node.arity; i++)
    node.height = (int)max_i64(node.height, graph->nodes[node.children[i]].height + 1);
  graph->nodes[graph->node_count] = node;
  return graph->node_count++;
}

static int add_number(parser *p, token t, float number) {
  return add_node(p->graph, (ad_node){AD_NODE_NUMBER, .number = number, .column = t.column});
}

static int add_operator(parser *p, token t, const ad_operator *op, const int *children) {
  ad_node node = {AD_NODE_OPERATOR, .op = op, .arity = op->arity, .column = t.column};
  memcpy(node.children, children, (size_t)op->arity * sizeof *children);
  return add_node(p->graph, node);
}

// strtof's decimal point follows the locale, so it is given none: 1.25e3 becomes 125e1.
__attribute__((noinline)) static float number_value(token t) {
  char digits[ANYDIM_MAX_EXPR_LENGTH + 24];
  const char *end = t.text + t.length, *at = t.text;
  size_t length = 0;
  int64_t exponent = 0;
  for (bool in_fraction = false; at < end && (is_digit(*at) || *at == '.'); at++) {
    if (*at == '.') {
      in_fraction = true;
    } else {
      digits[length++] = *at;
      exponent -= in_fraction;
    }
  }
  if (at < end) exponent += clamp_i64(strtoll(at + 1, NULL, 10), -100000, 100000);
  snprintf(digits + length, sizeof digits - length, "e%" PRId64, exponent);
  return strtof(digits, NULL);
}

static anydim_status parse_number(parser *p, int *node) {
  const token t = advance(p);
  const float number = number_value(t);
  if (isinf(number))
    return fail(ANYDIM_INVALID, "column %d: %.*s is too large for f32; infinity is written inf", t.column, shown(t),
                t.text);
  *node = add_number(p, t, number);
  return ANYDIM_OK;
}

static anydim_status add_operand(parser *p, token name, int *node) {
  ad_graph *graph = p->graph;
  int operand = 0;
  while (operand < graph->operand_count && !spells(name, graph->names[operand])) operand++;
  if (operand == ANYDIM_MAX_EXPR_OPERANDS)
    return fail(ANYDIM_INVALID, "column %d: %.*s is one more than the limit of %d operands", name.column, shown(name),
                name.text, ANYDIM_MAX_EXPR_OPERANDS);
  if (operand == graph->operand_count) {
    graph->names[operand] = strndup(name.text, (size_t)name.length);
    if (!graph->names[operand]) return fail(ANYDIM_OUT_OF_MEMORY, "no memory for an operand's name");
    graph->operand_count++;
  }
  *node = add_node(graph, (ad_node){AD_NODE_OPERAND, .operand = operand, .column = name.column});
  return ANYDIM_OK;
}

static anydim_status parse_infix(parser *p, ad_syntax syntax, int *node);

// The arguments and the closing parenthesis.
static anydim_status parse_call(parser *p, token name, int *node) {
  const ad_operator *op = ad_find_operator(AD_FUNCTION, name.text, name.length);
  if (!op)
    return fail(ANYDIM_INVALID, "column %d: there is no function %.*s; there are %s", name.column, shown(name),
                name.text, ad_list_functions().text);
  int children[AD_MAX_ARITY] = {0}, count = 0;
  for (bool more = !spells(p->next, ")"); more; more = accept(p, ","))
    TRY(parse_infix(p, AD_COMPARISON, &children[min_i64(count++, AD_MAX_ARITY - 1)]));
  if (!accept(p, ")")) return expected(p, count < op->arity ? "an operator or ','" : "an operator or ')'");
  if (count != op->arity)
    return fail(ANYDIM_INVALID, "column %d: %s takes %d argument%s, and is given %d", name.column, op->spelling,
                op->arity, op->arity == 1 ? "" : "s", count);
  *node = add_operator(p, name, op, children);
  return ANYDIM_OK;
}

static anydim_status parse_factor(parser *p, int *node);

// What follows `first`, which is a sign, an opening parenthesis, or a name that has one after it.
static anydim_status parse_nested(parser *p, token first, int *node) {
  if (first.kind == NAME) return parse_call(p, first, node);
  if (spells(first, "(")) {
    TRY(parse_infix(p, AD_COMPARISON, node));
    return accept(p, ")") ? ANYDIM_OK : expected(p, "an operator or ')'");
  }
  TRY(parse_factor(p, node));
  if (spells(first, "+")) return ANYDIM_OK;
  const ad_node *inner = &p->graph->nodes[*node];
  *node = inner->kind == AD_NODE_NUMBER ? add_number(p, first, -inner->number)
                                        : add_operator(p, first, ad_find_operator(AD_PREFIX, "-", 1), node);
  return ANYDIM_OK;
}

static anydim_status parse_factor(parser *p, int *node) {
  const token first = p->next;
  if (first.kind == NUMBER) return parse_number(p, node);
  if (first.kind != NAME && !spells(first, "(") && !spells(first, "+") && !spells(first, "-"))
    return expected(p, "a name, a number or '('");
  advance(p);
  if (first.kind == NAME && !accept(p, "(")) {
    if (!spells(first, "inf")) return add_operand(p, first, node);
    *node = add_number(p, first, INFINITY);
    return ANYDIM_OK;
  }
  if (p->depth == ANYDIM_MAX_EXPR_DEPTH)
    return fail(ANYDIM_INVALID, "column %d: nested deeper than the limit of %d", first.column, ANYDIM_MAX_EXPR_DEPTH);
  p->depth++;
  const anydim_status status = parse_nested(p, first, node);
  p->depth--;
  return status;
}

static anydim_status add_product(parser *p, token t, const int *sides, int *node) {
  if (p->graph->nodes[sides[0]].kind == AD_NODE_NUMBER || p->graph->nodes[sides[1]].kind == AD_NODE_NUMBER)
    return fail(ANYDIM_INVALID, "column %d: a number cannot be a side of '@'; use '*'", t.column);
  *node =
      add_node(p->graph, (ad_node){AD_NODE_PRODUCT, .arity = 2, .children = {sides[0], sides[1]}, .column = t.column});
  return ANYDIM_OK;
}

// Operators of `syntax`, from left to right, between operands that bind tighter.
static anydim_status parse_infix(parser *p, ad_syntax syntax, int *node) {
  if (syntax == AD_PREFIX) return parse_factor(p, node);
  TRY(parse_infix(p, syntax + 1, node));
  for (int count = 0;; count++) {
    const ad_operator *op = ad_find_operator(syntax, p->next.text, p->next.length);
    if (!op && !(syntax == AD_MULTIPLICATIVE && spells(p->next, "@"))) return ANYDIM_OK;
    const token t = advance(p);
    if (syntax == AD_COMPARISON && count > 0)
      return fail(ANYDIM_INVALID, "column %d: comparisons do not chain; write (a < b) * (b < c)", t.column);
    int sides[AD_MAX_ARITY] = {*node};
    TRY(parse_infix(p, syntax + 1, &sides[1]));
    if (op)
      *node = add_operator(p, t, op, sides);
    else
      TRY(add_product(p, t, sides, node));
  }
}

anydim_status ad_parse(const char *text, ad_graph *graph) {
  const size_t length = strnlen(text, ANYDIM_MAX_EXPR_LENGTH + 1);
  if (length > ANYDIM_MAX_EXPR_LENGTH)
    return fail(ANYDIM_INVALID, "column %zu: longer than the limit of %d bytes", length, ANYDIM_MAX_EXPR_LENGTH);
  graph->nodes = calloc(length + 1, sizeof *graph->nodes);
  if (!graph->nodes) return fail(ANYDIM_OUT_OF_MEMORY, "no memory to parse %zu bytes", length);
  parser p = {.text = text, .next = {.text = text}, .graph = graph};
  advance(&p);
  TRY(parse_infix(&p, AD_COMPARISON, &graph->root));
  return p.next.kind == END ? ANYDIM_OK : expected(&p, "an operator");
}

void ad_graph_release(ad_graph *graph) {
  for (int i = 0; i < graph->operand_count; i++) free(graph->names[i]);
  free(graph->nodes);
}
