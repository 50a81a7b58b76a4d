// Grouped GEMM: each member must give the bits that it gives alone.
#include "conformance/gemm/problem.h"
#include "conformance/tables/short_names.h"

enum { MAX_MEMBERS = 10 };

typedef struct {
  const char *name;
  int count;
  gemm_case members[MAX_MEMBERS];
} group_case;

static const group_case groups[] = {
    {"empty_group", .count = 0},
    {"different_widths", 3, {{.m = 50, .n = 128, .k = 64}, {.m = 50, .n = 107, .k = 64}, {.m = 50, .n = 96, .k = 64}}},
    {"more_members_and_epilogues_than_one_launch_holds",
     10,
     {{.m = 3, .n = 5, .k = 7},
      {.m = 4, .n = 5, .k = 7},
      {.m = 5, .n = 5, .k = 7},
      {.m = 6, .n = 5, .k = 7},
      {.m = 7, .n = 5, .k = 7},
      {.m = 8, .n = 5, .k = 7},
      {.m = 9, .n = 5, .k = 7},
      {.m = 3, .n = 6, .k = 7},
      {.m = 3, .n = 7, .k = 7, .epilogue = EPILOGUE},
      {.m = 3, .n = 8, .k = 7, .epilogue = EPILOGUE}}},
    {"every_method_with_parts_and_an_empty_member",
     6,
     {{.m = 20, .n = 33, .k = 40, .dtype = F16},
      {.m = 13, .n = 14, .k = 2100},
      {.m = 0, .n = 5, .k = 5},
      {.m = 1, .n = 70, .k = 600, .epilogue = EPILOGUE},
      {.m = 2, .n = 30, .k = 200, .b = T},
      {.m = 14, .n = 13, .k = 2200, .packed = true}}},
};

// A member gives the bits that it gives alone, which a second output receives.
static void run_group(conf_run *run, const void *data) {
  const group_case *group = data;
  const gemm_problem *products[MAX_MEMBERS];
  const anydim_gemm_args *args[MAX_MEMBERS];
  anydim_tensor alone[MAX_MEMBERS];
  for (int i = 0; i < group->count; i++) {
    products[i] = gemm_create(run, &group->members[i]);
    args[i] = &products[i]->device;
    alone[i] = conf_output(run, "d alone", args[i]->d.dtype, group->members[i].d, args[i]->d.rank, args[i]->d.shape);
    anydim_gemm_args single = *args[i];
    single.d = conf_to_device(run, alone[i]);
    gemm_multiply(run, &single, CONF_ANY_KERNEL);
  }
  anydim_call_info info = ANYDIM_CALL_INFO_INIT;
  conf_ok(run, anydim_gemm_grouped_query(conf_context(run), args, group->count, &info));
  conf_lend_workspace(run, info.workspace_bytes);
  conf_ok(run, anydim_gemm_grouped(conf_context(run), args, group->count));
  conf_fetch(run);
  for (int i = 0; i < group->count; i++) {
    gemm_check(run, products[i]);
    conf_expect_same(run, "d", &products[i]->host.d, &alone[i]);
  }
}

static void run_random_group(conf_run *run) {
  group_case group = {"random", .count = (int)ref_random_between(conf_random(run), 2, 6)};
  for (int i = 0; i < group.count; i++) group.members[i] = gemm_random_case(conf_random(run));
  run_group(run, &group);
}

const conf_table conf_gemm_grouped = {
    .name = "gemm_grouped", CONF_ROWS(groups), .run_row = run_group, .random_count = 6, .run_random = run_random_group};
