// The tables that a study is shown in. The caller frees each.
#ifndef LAB_REPORT_TABLES_H
#define LAB_REPORT_TABLES_H

#include "analysis/study.h"
#include "report/table.h"

// A column for each varying axis, and a place's cells in them. A NULL place leaves them blank.
void table_add_axis_columns(table *rows, const layout *axes, const json_t *example_place);
void table_add_axis_cells(table *rows, const layout *axes, const json_t *place);

// A row for each result of the first `case_count` cases. A `wide` one has columns that a terminal has no room for.
table results_table(const section *part, size_t case_count, bool wide);

// A row for each section.
table overview_table(const study *whole);

// A row for each padded case that has an unpadded one, up to `most_rows`.
table padding_table(const section *part, size_t most_rows);

// A column for each run, and a row for each setting; or only for those that differ between runs, the load aside.
table environment_table(const stored_run *runs, const json_t *run_names, bool only_differences);

#endif
