// Grouped attention: each problem must give the bits that it gives alone.
#include "conformance/attention/problem.h"

#define F16 .dtype = ANYDIM_F16

enum { MAX_PROBLEMS = 4 };

typedef struct grouped_case {
  const char *name;
  int count, repeats; ///< The group is `repeats` times the first `count` problems, each time with new inputs.
  attention_case problems[MAX_PROBLEMS];
} grouped_case;

// clang-format off
static const grouped_case rows[] = {
  {"no_problems_are_no_work", 0, 1, {{0}}},
  {"one_problem", 1, 1, {{.head_dim = 107}}},
  {"heads_of_different_dims", 4, 1, {{.head_dim = 128}, {.head_dim = 112}, {.head_dim = 107}, {.head_dim = 96}}},
  {"f16_heads_of_different_dims", 4, 3, {{.head_dim = 128, F16}, {.head_dim = 107, F16, .kv_seq = 70},
                                         {.head_dim = 65, F16, .seq = 130, .heads = 1}, {.head_dim = 96, F16}}},
  {"caches_of_different_lengths", 3, 4, {{.seq = 1, .kv_seq = 600, F16}, {.seq = 1, .kv_seq = 30, F16},
                                         {.seq = 2, .kv_seq = 300, .head_dim = 9, F16}}},
  {"prefill_beside_decode", 4, 1, {{.seq = 1, .kv_seq = 4500, .head_dim = 8}, {.seq = 130, .causal = true},
                                   {.seq = 2, .kv_seq = 9, F16}, {.kv_seq = 5, .mask = ANYDIM_BOOL}}},
  {"empty_problems_are_passed_over", 4, 1, {{.seq = EMPTY}, {.seq = 20}, {.kv_seq = EMPTY}, {.batch = EMPTY}}},
  {"workspace_fits_the_largest", 3, 1, {{.head_dim = 1}, {.heads = 1, .seq = 20, .head_dim = 700}, {.value_dim = 200}}},
  {"hundreds_of_problems", 2, 100, {{.seq = 1, .kv_seq = 7, .head_dim = 5}, {.heads = 1, .seq = 17, .head_dim = 3}}},
};
// clang-format on

static void run_row(conf_run *run, const void *data) {
  const grouped_case *row = data;
  const size_t count = (size_t)row->count * (size_t)row->repeats;
  struct member {
    const attention_problem *problem;
    anydim_attention_args grouped, alone, alone_on_host;
  } *members = conf_allocate(run, count * sizeof *members);
  const anydim_attention_args **group = conf_allocate(run, count * sizeof(void *));
  for (size_t i = 0; i < count; i++) {
    attention_case description = row->problems[i % (size_t)row->count];
    description.gradients = FORWARD_ONLY;
    struct member *member = &members[i];
    member->problem = attention_create(run, &description);
    member->grouped = attention_to_device(run, &member->problem->forward);
    group[i] = &member->grouped;

    anydim_attention_args *host = &member->alone_on_host;
    *host = member->problem->forward;
    host->out = conf_output(run, "out alone", host->out.dtype, CONF_DENSE, 4, host->out.shape);
    host->lse = conf_output(run, "lse alone", ANYDIM_F32, CONF_DENSE, 3, host->out.shape);
    member->alone = attention_to_device(run, host);
    conf_ok(run, anydim_attention(conf_context(run), &member->alone));
  }

  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  conf_ok(run, anydim_attention_grouped_query(conf_context(run), group, (int64_t)count, &info));
  conf_lend_workspace(run, info.workspace_bytes);
  conf_ok(run, anydim_attention_grouped(conf_context(run), group, (int64_t)count));
  conf_fetch(run);
  for (size_t i = 0; i < count; i++) {
    const anydim_attention_args *got = &members[i].problem->forward, *alone = &members[i].alone_on_host;
    attention_check_forward(run, members[i].problem);
    conf_expect_same(run, "out beside the problem's alone", &got->out, &alone->out);
    if (got->lse.dtype) conf_expect_same(run, "lse beside the problem's alone", &got->lse, &alone->lse);
  }
}

static void run_random(conf_run *run) {
  grouped_case row = {.count = (int)ref_random_between(conf_random(run), 2, MAX_PROBLEMS), .repeats = 1};
  for (int i = 0; i < row.count; i++) row.problems[i] = attention_random_case(run);
  conf_describe(run, "%d random problems", row.count);
  run_row(run, &row);
}

const conf_table conf_attention_grouped = {
    .name = "attention_grouped", CONF_ROWS(rows), .run_row = run_row, .random_count = 12, .run_random = run_random};
