// Reads the structure of a model from the names and shapes of its tensors.
#include "advise/weights.h"

#include "base/memory.h"
#include "base/text.h"
#include "results/record.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int64_t size_at(const json_t *shape, size_t axis) { return json_integer_value(json_array_get(shape, axis)); }

static bool contains_any(const char *name, const char *words) {
  for (const char *word = words; word; word = next_word(word))
    if (memmem(name, strlen(name), word, strcspn(word, " "))) return true;
  return false;
}

static bool is_table(const char *name) {
  return contains_any(name, "embed wte. wpe. shared.weight") && !contains_any(name, "proj mapping");
}

bool tensor_is_matrix(const char *name, const json_t *shape) {
  const size_t rank = json_array_size(shape);
  for (size_t i = 0; i < rank; i++)
    if (size_at(shape, i) == 0) return false;
  if (is_table(name) || contains_any(name, "bias norm position_ids _token probe")) return false;
  return rank == 2 || (rank == 3 && strstr(name, "expert"));
}

int64_t tensor_layer(const char *name, const char **rest) {
  for (const char *dot = name; (dot = strchr(dot, '.')); dot++) {
    const size_t digits = strspn(dot + 1, "0123456789");
    // What follows is at least a module and its parameter: "classifier.0.weight" is in no layer.
    if (digits == 0 || digits > 9 || dot[1 + digits] != '.' || !strchr(dot + 2 + digits, '.')) continue;
    *rest = dot + 2 + digits;
    return strtoll(dot + 1, NULL, 10);
  }
  *rest = name;
  return -1;
}

typedef struct reader {
  const model *whole;
  sizer sizes;
  int64_t hidden;
  bool is_transposed;
  // By stack, layer and block: {"name", "layer", "matrices": {NAME: [k, n, copies, is_expert]}, "norms": {NAME: size}}
  json_t *blocks;
  const json_t *token_table;
  const char *first_left_out;
  size_t left_out;
} reader;

static json_t *block_of(const reader *self, const char *name, const char **within) {
  const char *rest;
  const int64_t layer = tensor_layer(name, &rest);
  // A matrix that lies directly in its layer, as OPT's fc1 does, is in a block with no name.
  const size_t length =
      layer < 0 || (strchr(rest, '.') == strrchr(rest, '.') && !strstr(rest, "expert")) ? 0 : strcspn(rest, ".");
  *within = rest + length + (length > 0);
  char *key = string_format("%.*s", (int)(rest + length - name), name);
  if (!json_object_get(self->blocks, key))
    json_object_set_new(
        self->blocks, key,
        json_pack("{ss% sI s{} s{}}", "name", rest, length, "layer", (json_int_t)layer, "matrices", "norms"));
  json_t *found = json_object_get(self->blocks, key);
  free(key);
  return found;
}

// Without ".weight", and unless `keeps_expert` without an expert's number. To be freed.
static char *short_name(const char *within, bool is_expert, bool keeps_expert) {
  char *name = string_copy(within), *suffix = strrchr(name, '.');
  if (suffix && strcmp(suffix, ".weight") == 0) *suffix = '\0';
  char *number = strstr(name, "experts.") ? strstr(name, "experts.") + strlen("experts.") : name;
  const size_t digits = strspn(number, "0123456789");
  if (is_expert && !keeps_expert && digits > 0 && number[digits] == '.')
    memmove(number, number + digits + 1, strlen(number + digits));
  return name;
}

static void add_matrix(const reader *self, const char *name, const json_t *shape) {
  const char *within;
  json_t *its_block = block_of(self, name, &within), *matrices = json_object_get(its_block, "matrices");
  const size_t rank = json_array_size(shape);
  const int64_t rows = size_at(shape, rank - 2), columns = size_at(shape, rank - 1);
  const bool is_expert = rank == 3 || strstr(name, ".experts.");
  // A stack of experts is stored either way round, but its down projection ends at the hidden size, and its up
  // projection starts there.
  const bool is_kn = rank == 3
                         ? (contains_any(within, "down w2 output") ? rows != self->hidden : columns != self->hidden)
                         : self->is_transposed && field_number(its_block, "layer") >= 0;
  const int64_t k = is_kn ? rows : columns, n = is_kn ? columns : rows;
  char *key = short_name(within, is_expert, false);
  const json_t *like = json_object_get(matrices, key);
  if (like && (size_at(like, 0) != k || size_at(like, 1) != n)) { // an expert with a width of its own
    free(key);
    key = short_name(within, is_expert, true);
    like = NULL;
  }
  const int64_t copies = (rank == 3 ? size_at(shape, 0) : 1) + size_at(like, 2);
  json_object_set_new(matrices, key, json_pack("[IIIi]", (json_int_t)k, (json_int_t)n, (json_int_t)copies, is_expert));
  free(key);
}

static void add_tensor(reader *self, const char *name, const json_t *shape) {
  const bool is_other_tower = !size_of(&self->sizes, SIZE_VISION) &&
                              contains_any(name, "vision visual image audio multi_modal mm_projector mtp.");
  const char *within;
  if (tensor_is_matrix(name, shape) && !is_other_tower) {
    add_matrix(self, name, shape);
  } else if (json_array_size(shape) == 1) {
    json_t *its_block =
        !is_other_tower && strstr(name, "norm") && !strstr(name, "bias") ? block_of(self, name, &within) : NULL;
    if (its_block) json_object_set(json_object_get(its_block, "norms"), within, json_array_get(shape, 0));
  } else if (!is_other_tower && is_table(name) && json_array_size(shape) == 2) {
    if (size_at(shape, 1) == self->hidden && size_at(shape, 0) > size_at(self->token_table, 0))
      self->token_table = shape;
  } else if (json_array_size(shape) > 1 && !contains_any(name, "bias norm position _token") && self->left_out++ == 0) {
    self->first_left_out = name;
  }
}

// A checkpoint leaves out an output head that is tied to the table of tokens.
static void add_tied_head(reader *self) {
  const char *within, *name;
  json_t *matrices = json_object_get(block_of(self, "", &within), "matrices"), *sizes;
  if (!self->token_table || !size_of(&self->sizes, SIZE_LM_HEAD)) return;
  json_object_foreach (matrices, name, sizes)
    if (size_at(sizes, 1) == size_at(self->token_table, 0) || strcmp(name, "lm_head") == 0) return;
  add_matrix(self, "lm_head.weight", self->token_table);
}

static matrix_role role_of(const char *name) {
  static const struct {
    const char *starts;
    matrix_role role;
  } ROLES[] = {{"q q_ query wq", ROLE_Q},
               {"k k_ key wk", ROLE_K},
               {"v v_ value wv", ROLE_V},
               {"o o_ out_ output wo dense", ROLE_OUT}};
  for (const char *part = name; part; part = strchr(part, '.') ? strchr(part, '.') + 1 : NULL) {
    for (size_t i = 0; i < COUNT_OF(ROLES); i++) {
      for (const char *start = ROLES[i].starts; start; start = next_word(start)) {
        const size_t length = strcspn(start, " ");
        if (strncmp(part, start, length) == 0 && (start[length - 1] == '_' || strchr(".", part[length])))
          return ROLES[i].role;
      }
    }
  }
  return ROLE_NONE;
}

// A projection's output width: that of its one matrix, or if it is factored, the sum over its last factors, which are
// those whose input is not the hidden size.
static int64_t projected_width(const block *self, matrix_role role, int64_t hidden) {
  int64_t of_first = 0, of_later = 0;
  for (const matrix *each = self->matrices; each < self->matrices + self->matrix_count; each++)
    if (each->role == role) *(each->k == hidden ? &of_first : &of_later) += each->n;
  return of_later ? of_later : of_first;
}

// Infers the heads and the head dim, since a width alone does not tell fewer heads from narrower ones. A per-head q
// norm gives the dim. Without one, the config's head dim is kept if it divides the widths, and otherwise its number of
// heads.
static void find_heads(const reader *from, block *self) {
  sizer sizes = from->sizes;
  const int64_t q = projected_width(self, ROLE_Q, from->hidden), k = projected_width(self, ROLE_K, from->hidden);
  const int64_t v = projected_width(self, ROLE_V, from->hidden), heads = size_of(&sizes, SIZE_HEADS);
  const int64_t normed = json_integer_value(json_object_get(self->norms, "q_norm.weight"));
  int64_t dim = normed > 0 && normed < q ? normed : size_of(&sizes, SIZE_QK_DIM);
  if (q == 0 || k == 0) { // they are fused or latent, and only as the config has them can they be told apart
    sizes = from->sizes;
    const int64_t fused = size_of_qkv(&sizes);
    const bool is_latent = size_of(&sizes, SIZE_KV_RANK) > 0;
    for (size_t i = 0; i < self->matrix_count && !sizes.failed; i++) {
      if (!is_latent && self->matrices[i].n != fused) continue;
      self->heads = heads;
      self->kv_heads = size_of(&sizes, SIZE_KERNEL_KV_HEADS);
      self->head_dim = dim;
      self->value_dim = size_of(&sizes, SIZE_VALUE_DIM);
    }
    if (sizes.failed) self->heads = 0;
    return;
  }
  const bool keeps_dim = dim > 0 && q % dim == 0 && k % dim == 0;
  if (keeps_dim && dim != normed && heads > 0 && q != heads * dim && q % heads == 0)
    model_note(from->whole,
               "Queries %" PRId64 " wide are taken as fewer heads of the config's dim, not as narrower ones.", q);
  if (!keeps_dim) dim = heads > 0 && q % heads == 0 ? q / heads : 0;
  if (dim == 0 || k % dim != 0 || q % k != 0 || v % (k / dim) != 0) return;
  self->heads = q / dim;
  self->kv_heads = k / dim;
  self->head_dim = dim;
  self->value_dim = v ? v / self->kv_heads : dim; // where the keys serve as values too
}

static block make_block(const reader *from, const json_t *found) {
  json_t *matrices = json_object_get(found, "matrices"), *sizes;
  block self = {.layers = json_array(),
                .norms = json_incref(json_object_get(found, "norms")),
                .matrices = allocate(json_object_size(matrices), sizeof(matrix))};
  snprintf(self.name, sizeof self.name, "%s", field_text(found, "name"));
  const bool is_attention = contains_any(self.name, "attn attention") && !contains_any(self.name, "linear_ cross");
  const char *name;
  json_object_foreach (matrices, name, sizes) {
    matrix *added = &self.matrices[self.matrix_count++];
    *added = (matrix){"",
                      size_at(sizes, 0),
                      size_at(sizes, 1),
                      size_at(sizes, 2),
                      size_at(sizes, 3),
                      is_attention ? role_of(name) : ROLE_NONE};
    snprintf(added->name, sizeof added->name, "%s", name);
  }
  if (is_attention) find_heads(from, &self);
  if (is_attention && !self.heads)
    model_note(from->whole, "The heads of some '%s' cannot be told from its weights, so only its products are counted.",
               self.name);
  return self;
}

static int by_layer(const void *left, const void *right) {
  const json_t *a = *(const json_t *const *)left, *b = *(const json_t *const *)right;
  // What lies outside the layers comes last.
  const uint64_t a_layer = (uint64_t)(int64_t)field_number(a, "layer"),
                 b_layer = (uint64_t)(int64_t)field_number(b, "layer");
  return a_layer != b_layer ? (a_layer > b_layer) - (a_layer < b_layer)
                            : strcmp(field_text(b, "name"), field_text(a, "name"));
}

// Blocks that have the same name and shapes become one.
static bool merge_blocks(const reader *from, weight_table *table) {
  json_t **found = (json_t **)allocate(json_object_size(from->blocks), sizeof(json_t *)), *entry,
         *known = json_object();
  size_t count = 0, matrices = 0;
  const char *key;
  json_object_foreach (from->blocks, key, entry)
    if (json_object_size(json_object_get(entry, "matrices")) > 0) found[count++] = entry;
  qsort((void *)found, count, sizeof(json_t *), by_layer);
  table->blocks = allocate(count, sizeof(block));
  for (size_t i = 0; i < count && matrices <= MAX_DISTINCT_MATRICES; i++) {
    json_t *layer = json_object_get(found[i], "layer");
    char *shapes = json_dumps(json_object_get(found[i], "matrices"), JSON_SORT_KEYS);
    char *likeness = string_format("%d %s %s", json_integer_value(layer) < 0, field_text(found[i], "name"), shapes);
    if (!json_object_get(known, likeness)) {
      json_object_set_new_nocheck(known, likeness, json_integer((json_int_t)table->block_count));
      table->blocks[table->block_count] = make_block(from, found[i]);
      matrices += table->blocks[table->block_count++].matrix_count;
    }
    if (json_integer_value(layer) >= 0)
      json_array_append(table->blocks[json_integer_value(json_object_get(known, likeness))].layers, layer);
    free(likeness);
    free(shapes);
  }
  json_decref(known);
  free((void *)found);
  if (matrices == 0) return error_set("none of its weights is a matrix that advise can model");
  return matrices <= MAX_DISTINCT_MATRICES ||
         error_set("it has more than the limit of %d different matrices", MAX_DISTINCT_MATRICES);
}

// Where layers differ, a block is named for those that have it: "layers.3,7.mlp", or "layers.0,1,2+9.mlp" for twelve.
static void name_layers(weight_table *table) {
  enum { MOST_LISTED = 4 };
  json_t *counts = json_object();
  for (const block *each = table->blocks; each < table->blocks + table->block_count; each++)
    if (json_array_size(each->layers) > 0)
      json_object_set_new_nocheck(counts, each->name,
                                  json_integer(json_integer_value(json_object_get(counts, each->name)) + 1));
  for (block *each = table->blocks; each < table->blocks + table->block_count; each++) {
    const size_t count = json_array_size(each->layers);
    if (count == 0 || json_integer_value(json_object_get(counts, each->name)) < 2) continue;
    text_buffer name = {0};
    const size_t listed = count > MOST_LISTED ? MOST_LISTED - 1 : count;
    for (size_t i = 0; i < listed; i++) text_printf(&name, "%s%" PRId64, i ? "," : "layers.", size_at(each->layers, i));
    if (listed < count) text_printf(&name, "+%zu", count - listed);
    text_printf(&name, "%s%s", each->name[0] ? "." : "", each->name);
    snprintf(each->name, sizeof each->name, "%s", text_string(&name));
    text_free(&name);
  }
  json_decref(counts);
}

static bool is_plain_name(const char *name) {
  const char *at = name;
  while (isgraph((unsigned char)*at) && (unsigned char)*at < 0x80) at++;
  return !*at || error_set("the name of the tensor '%.80s' is not plain ASCII", name);
}

weight_table *weight_table_create(const model *whole, const json_t *tensors, bool is_transposed) {
  reader self = {whole,
                 {whole, whole->towers, {.batch = 1, .shards = 1}, .changed = NULL},
                 .is_transposed = is_transposed,
                 .blocks = json_object()};
  self.hidden = size_of(&self.sizes, SIZE_HIDDEN);
  const char *name;
  json_t *entry;
  json_object_foreach ((json_t *)tensors, name, entry) {
    self.sizes.failed |= !self.sizes.failed && !is_plain_name(name);
    if (!self.sizes.failed) add_tensor(&self, name, json_object_get(entry, "shape"));
  }
  add_tied_head(&self);
  if (self.left_out > 0)
    model_note(whole, "%zu weight%s of other towers or of convolutions, such as %s, %s not counted.", self.left_out,
               plural(self.left_out), self.first_left_out, self.left_out == 1 ? "is" : "are");
  weight_table *table = allocate(1, sizeof *table);
  const bool ok = !self.sizes.failed && merge_blocks(&self, table);
  json_decref(self.blocks);
  if (ok) name_layers(table);
  if (ok) return table;
  weight_table_destroy(table);
  return NULL;
}

void weight_table_destroy(weight_table *self) {
  for (size_t i = 0; self && i < self->block_count; i++) {
    json_decref(self->blocks[i].layers);
    json_decref(self->blocks[i].norms);
    free(self->blocks[i].matrices);
  }
  if (self) free(self->blocks);
  free(self);
}
