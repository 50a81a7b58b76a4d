// Judges a case's outputs, and says where they are wrong.
#include <inttypes.h>

#include "conformance/run.h"

// The element that is furthest off, where a NaN or an infinity on one side alone is furthest of all.
static int64_t worst_column(const anydim_tensor *got, int64_t row, const double *want) {
  int64_t worst = 0;
  double largest = 0;
  for (int64_t i = 0; i < ref_row_width(got); i++) {
    const double value = ref_get(got, row, i), distance = fabs(value - want[i]);
    if (value == ref_round(got->dtype, want[i]) || (isnan(value) && isnan(want[i]))) continue;
    if (!isfinite(distance)) return i;
    if (distance > largest) {
      largest = distance;
      worst = i;
    }
  }
  return worst;
}

void conf_expect_rows(conf_run *run, const char *name, const anydim_tensor *got, double bound, conf_oracle *oracle,
                      const void *data) {
  const int64_t rows = ref_row_count(got), width = ref_row_width(got);
  if (!conf_uses_oracle(run) || rows == 0 || width == 0) return;
  double *want = conf_allocate(run, (size_t)width * sizeof *want);
  ref_row_norms *norms = conf_allocate(run, (size_t)rows * sizeof *norms);
  for (int64_t row = 0; row < rows; row++) {
    const double squared_terms = oracle(data, row, want);
    norms[row] = ref_compare_row(got, row, want, squared_terms);
  }

  int64_t row;
  const double error = ref_worst_error(norms, rows, &row);
  if (error > 0) run->result.share_of_bound = fmax(run->result.share_of_bound, error / bound);
  if (error <= bound) return;
  oracle(data, row, want);
  const int64_t column = worst_column(got, row, want);
  conf_fail(run,
            "%s: row %" PRId64 " of %" PRId64 " has an error of %.3g, over %.3g; element %" PRId64 " is %.9g, not %.9g",
            name, row, rows, error, bound, column, ref_get(got, row, column), want[column]);
}

void conf_expect_same(conf_run *run, const char *name, const anydim_tensor *got, const anydim_tensor *want) {
  for (int64_t row = 0; row < ref_row_count(got); row++) {
    for (int64_t i = 0; i < ref_row_width(got); i++) {
      const double a = ref_get(got, row, i), b = ref_get(want, row, i);
      if (isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b)) continue;
      conf_fail(run, "%s: element %" PRId64 " of row %" PRId64 " is %a, not %a", name, i, row, a, b);
    }
  }
}
