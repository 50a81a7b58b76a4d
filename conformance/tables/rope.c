// Rotary embeddings: both pairings, both widths of table, and their transposes. The tables hold any numbers, and not
// the cosines and sines of one angle, so that taking a column for its partner shows.
#include "reference/rope.h"

#include <inttypes.h>

#include "conformance/case.h"
#include "conformance/tables/short_names.h"

typedef struct {
  const char *name;
  int64_t batch, heads, tokens, dim;
  int64_t width, rotary_dim; // Of the tables, and as the arguments have it.
  bool interleaved, transposed, in_place;
  anydim_dtype positions;                     // Without them, the tables are [batch, 1, tokens, width].
  bool shared_by_batches;                     // The tables, or the positions, lack the leading axes.
  anydim_dtype dtype, table_dtype, out_dtype; // f32, and then x's, unless given.
  conf_layout layout, cos_layout, sin_layout, out_layout;
  bool strays; // Some positions are out of range.
} rope_case;

enum { TABLE_ROWS = 23 };

// clang-format off
static const rope_case rows[] = {
  {"one_pair", 1, 1, 1, 2, .width = 1},
  {"llama", 2, 3, 9, 64, 64, .layout = CONF_INTERLEAVED},
  {"llama_in_bf16", 2, 3, 9, 128, 128, .dtype = BF16, .shared_by_batches = true},
  {"one_column_for_each_pair", 2, 3, 9, 64, .width = 32},
  {"pairs_beyond_whole_vectors", 2, 3, 9, 106, 106, .dtype = F16},
  {"interleaved", 2, 3, 9, 106, 106, .interleaved = true},
  {"interleaved_with_narrow_tables", 2, 3, 9, 74, 37, .interleaved = true, .dtype = BF16},
  {"gradient", 2, 3, 9, 74, 74, .transposed = true},
  {"gradient_interleaved", 2, 3, 9, 74, 74, .interleaved = true, .transposed = true},
  {"gradient_with_narrow_tables", 2, 3, 9, 74, 37, .transposed = true},
  {"partial_with_narrow_tables", 2, 3, 9, 107, .width = 20},
  {"partial_with_wide_tables", 2, 3, 9, 80, 40, .rotary_dim = 40, .out_dtype = BF16},
  {"nothing_rotated", 2, 3, 9, 7, .width = 0},
  {"nothing_rotated_at_positions", 2, 3, 9, 7, 0, .positions = ANYDIM_I32},
  {"in_place", 2, 3, 9, 74, 74, .in_place = true},
  {"in_place_partial_and_interleaved", 2, 3, 9, 107, 19, .interleaved = true, .in_place = true, .dtype = F16},
  {"decoding_at_positions", 8, 12, 1, 64, 32, .positions = ANYDIM_I32, .dtype = BF16, .table_dtype = ANYDIM_F32, .in_place = true},
  {"positions_shared_by_batches", 2, 3, 9, 64, 64, .positions = ANYDIM_I64, .shared_by_batches = true, .sin_layout = CONF_PADDED},
  {"strided_rows", 2, 3, 9, 64, 64, .layout = CONF_TRANSPOSED, .cos_layout = CONF_EVERY_SECOND, .out_layout = CONF_REVERSED},
  {"transposed_tables", 2, 20, 9, 80, 80, .layout = CONF_INTERLEAVED, .out_layout = CONF_INTERLEAVED, .table_dtype = BF16,
   .cos_layout = CONF_TRANSPOSED, .sin_layout = CONF_TRANSPOSED},
  {"transposed_tables_in_several_groups", 1, 2, 70, 64, 64, .cos_layout = CONF_TRANSPOSED, .sin_layout = CONF_TRANSPOSED},
  {"several_tasks", 2, 3, 107, 64, 32, .positions = ANYDIM_I64, .layout = CONF_INTERLEAVED},
  {"no_tokens", 2, 3, 0, 64, .width = 64},
  {"positions_out_of_range", 2, 3, 9, 40, 16, .positions = ANYDIM_I64, .strays = true},
};
// clang-format on

static void add_tables(conf_run *run, const rope_case *row, anydim_rope_args *args) {
  const anydim_dtype dtype = row->table_dtype ? row->table_dtype : args->x.dtype;
  const int64_t whole[] = {row->batch, 1, row->tokens, row->width}, by_position[] = {TABLE_ROWS, row->width};
  const int skipped = row->shared_by_batches ? 2 : 0, rank = row->positions ? 2 : 4 - skipped;
  args->cos = conf_input(run, "cos", dtype, row->cos_layout, rank, row->positions ? by_position : whole + skipped);
  args->sin = conf_input(run, "sin", dtype, row->sin_layout, rank, args->cos.shape);
  if (!row->positions) return;
  args->positions = conf_input(run, "positions", row->positions, CONF_DENSE, 3 - skipped, whole + skipped);
  ref_fill_integers(&args->positions, conf_random(run), 0, TABLE_ROWS - 1);
  if (!row->strays) return;
  ref_set(&args->positions, 0, 1, -1);
  ref_set(&args->positions, 0, 2, TABLE_ROWS);
  ref_set(&args->positions, 0, 3, 0x1p32); // Its low bits alone would be in range.
}

static double oracle(const void *args, int64_t row, double *want) { return ref_rope_row(args, row, want); }

static void run_row(conf_run *run, const void *data) {
  const rope_case *row = data;
  const int64_t shape[] = {row->batch, row->heads, row->tokens, row->dim};
  anydim_rope_args host = ANYDIM_ROPE_ARGS_INIT;
  host.rotary_dim = row->rotary_dim;
  host.interleaved = row->interleaved;
  host.transposed = row->transposed;
  host.x = conf_input(run, "x", row->dtype ? row->dtype : ANYDIM_F32, row->layout, 4, shape);
  host.out = conf_output(run, "out", row->out_dtype ? row->out_dtype : host.x.dtype, row->out_layout, 4, shape);
  if (row->in_place || row->strays) ref_copy(&host.out, &host.x);
  add_tables(run, row, &host);

  anydim_rope_args args = host;
  args.out = conf_to_device(run, host.out);
  args.x = row->in_place ? args.out : conf_to_device(run, host.x);
  args.cos = conf_to_device(run, host.cos);
  args.sin = conf_to_device(run, host.sin);
  args.positions = conf_to_device(run, host.positions);
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  conf_ok(run, anydim_rope_query(conf_context(run), &args, &info));
  conf_lend_workspace(run, info.workspace_bytes);
  const anydim_status status = anydim_rope(conf_context(run), &args);
  conf_fetch(run);
  if (row->strays && !conf_on_gpu(run)) {
    if (status != ANYDIM_INVALID) conf_fail(run, "a CPU must refuse a position that is out of range");
    conf_expect_same(run, "out", &host.out, &host.x);
    return;
  }
  conf_ok(run, status);
  conf_expect_rows(run, "out", &host.out, ref_bound(host.out.dtype), oracle, &host);
}

static void run_random(conf_run *run) {
  ref_random *random = conf_random(run);
  rope_case row = {.batch = ref_random_between(random, 1, 3)};
  row.heads = ref_random_between(random, 1, 4);
  row.tokens = ref_random_between(random, 1, 9);
  row.rotary_dim = 2 * ref_random_between(random, 1, 70);
  row.dim = row.rotary_dim + (ref_random_chance(random, 0.3) ? ref_random_between(random, 1, 40) : 0);
  row.width = ref_random_chance(random, 0.5) ? row.rotary_dim : row.rotary_dim / 2;
  row.interleaved = ref_random_chance(random, 0.5);
  row.transposed = ref_random_chance(random, 0.3);
  row.in_place = ref_random_chance(random, 0.3);
  row.shared_by_batches = ref_random_chance(random, 0.3);
  if (ref_random_chance(random, 0.5)) row.positions = ref_random_chance(random, 0.5) ? ANYDIM_I32 : ANYDIM_I64;
  row.dtype = ref_random_dtype(random);
  row.table_dtype = ref_random_dtype(random);
  row.out_dtype = row.in_place ? row.dtype : ref_random_dtype(random);
  if (ref_random_chance(random, 0.5)) {
    row.layout = conf_random_input_layout(random);
    row.cos_layout = conf_random_input_layout(random);
    row.sin_layout = conf_random_input_layout(random);
    row.out_layout = conf_random_output_layout(random);
  }
  conf_describe(run, "%" PRId64 " of %" PRId64 " rotated%s%s, by tables of width %" PRId64, row.rotary_dim, row.dim,
                row.interleaved ? ", interleaved" : "", row.transposed ? ", transposed" : "", row.width);
  run_row(run, &row);
}

const conf_table conf_rope = {
    .name = "rope", CONF_ROWS(rows), .run_row = run_row, .random_count = 40, .run_random = run_random};
