// Plants faults in an attention call, to show that the conformance checks can fail, and for the right reason.
#include <string.h>

#include "conformance/attention/problem.h"
#include "support/testing.h"

typedef struct fault {
  const char *name;
  void (*before)(anydim_attention_args *args); ///< Changes what the library is asked.
  void (*after)(anydim_attention_args *args);  ///< Changes what it wrote.
  const char *reason;                          ///< NULL if the case must pass.
  attention_case problem;
} fault;

static void drop_last_key(anydim_attention_args *args) {
  args->k.shape[2]--;
  args->v.shape[2]--;
}

static void scale_as_if_padded(anydim_attention_args *args) { args->scale = 1 / sqrtf(112); }
static void see_one_key_more(anydim_attention_args *args) { args->offset++; }
static void see_one_key_fewer(anydim_attention_args *args) { args->offset--; }
static void change_seed(anydim_attention_args *args) { args->seed++; }

static void skip_last_query(anydim_attention_args *args) {
  args->q.shape[2]--;
  args->out.shape[2]--;
  args->lse.shape[2]--;
}

static void write_in_gap(anydim_attention_args *args) { ref_store(args->out.data, args->out.dtype, 1, 0); }
static void write_in_input(anydim_attention_args *args) { ref_set(&args->k, 3, 0, 100); }
static void use_base_two(anydim_attention_args *args) { ref_set(&args->lse, 0, 0, ref_get(&args->lse, 0, 0) / M_LN2); }
static void leave_a_trace(anydim_attention_args *args) { ref_set(&args->out, 0, 0, 1e-4); }

#define ODD .seq = 33, .kv_seq = 65, .head_dim = 107
#define CAUSAL .seq = 33, .kv_seq = 600, .causal = true, .align = ANYDIM_ALIGN_END

static const fault faults[] = {
    {"no_fault", .problem = {ODD}},
    {"dropped_key", drop_last_key, .reason = "out: row", {ODD}},
    {"dropped_key_of_thousands", drop_last_key, .reason = "out: row", {.seq = 1, .kv_seq = 8192}},
    {"scale_of_the_padded_dim", scale_as_if_padded, .reason = "out: row", {ODD}},
    {"causal_one_late", see_one_key_more, .reason = "out: row", {CAUSAL}},
    {"causal_one_early", see_one_key_fewer, .reason = "out: row", {CAUSAL}},
    {"other_weights_dropped", change_seed, .reason = "out: row", {.dropout = 0.1}},
    {"row_never_written", skip_last_query, .reason = "nan, not", {ODD}},
    {"write_between_elements", .after = write_in_gap, "not one of its elements", {.out_layout = CONF_EVERY_SECOND}},
    {"write_to_an_input", .after = write_in_input, "is an input", {ODD}},
    {"lse_in_base_two", .after = use_base_two, "lse: row", {ODD}},
    {"empty_row_not_quite_zero", .after = leave_a_trace, "out: ", {.causal = true, .offset = -1}},
};

static void run_with_fault(conf_run *run, const void *data) {
  const fault *row = data;
  const attention_problem *problem = attention_create(run, &row->problem);
  anydim_attention_args args = attention_to_device(run, &problem->forward);
  if (row->before) row->before(&args);
  conf_ok(run, anydim_attention(conf_context(run), &args));
  if (row->after) row->after(&args);
  conf_fetch(run);
  attention_check_forward(run, problem);
}

static void planted_faults_are_caught_in_every_dtype(void **state) {
  for (size_t i = 0; i < COUNT_OF(faults); i++) {
    for (int variant = 0; variant < 6; variant++) {
      fault row = faults[i];
      row.problem.dtype = (anydim_dtype)(ANYDIM_F32 + variant / 2);
      row.problem.spread = variant % 2 ? 3 : 1;
      // Among thousands of sharp logits, one key has next to no weight.
      if (row.problem.kv_seq > 1000 && row.problem.spread > 1) continue;
      const conf_table table = {.rows = &row, .row_count = 1, .run_row = run_with_fault};
      const conf_result result = conf_run_case(*state, &table, 0, NULL);
      if (row.reason ? result.passed || !strstr(result.reason, row.reason) : !result.passed)
        fail_msg("%s, variant %d: %s", row.name, variant, result.passed ? "passed" : result.reason);
    }
  }
}

static void write_one_value(conf_run *run, const void *data) {
  const anydim_tensor out = conf_output(run, "out", ANYDIM_F32, CONF_DENSE, 1, (int64_t[]){1000});
  const anydim_tensor on_device = conf_to_device(run, out);
  ref_set(&on_device, 0, 500, *((const fault *)data)->problem.scale);
  conf_fetch(run);
}

static void digest_tells_one_bit_apart(void **state) {
  const fault rows[] = {
      {"a", .problem.scale = SCALE(1)}, {"b", .problem.scale = SCALE(1)}, {"c", .problem.scale = SCALE(0x1.000002p0f)}};
  const conf_table table = {CONF_ROWS(rows), .run_row = write_one_value};
  const uint64_t first = conf_run_case(*state, &table, 0, NULL).digest;
  assert_true(conf_run_case(*state, &table, 1, NULL).digest == first);
  assert_true(conf_run_case(*state, &table, 2, NULL).digest != first);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cpu_test(planted_faults_are_caught_in_every_dtype),
      cpu_test(digest_tells_one_bit_apart),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
