// A table of text, filled once and then shown on a terminal, in Markdown or in HTML. Start from `table rows = {0}`.
#ifndef LAB_REPORT_TABLE_H
#define LAB_REPORT_TABLE_H

#include "base/text.h"

#include <stdio.h>

typedef enum alignment { ALIGN_LEFT, ALIGN_RIGHT } alignment;

typedef struct table_column {
  char *heading;
  alignment align;
  size_t width; // of its widest cell. A column of width 0 is empty, and is not shown
} table_column;

typedef struct table {
  table_column *columns;
  size_t column_count;
  text_buffer text; // the cells, row by row, each ending with a zero byte
  size_t *starts;   // of each cell in `text`
  size_t cell_count, capacity;
} table;

// All columns come before the first cell.
void table_add_column(table *rows, const char *heading, alignment align);

// Cells fill each row from the left, then start the next.
void table_add_cell(table *rows, const char *text);

// Adds what `text` holds as a cell, and clears it.
void table_take_cell(table *rows, text_buffer *text);

size_t table_row_count(const table *rows);
const char *table_cell(const table *rows, size_t row, size_t column);

// In aligned columns, under a title, and with a blank line after each.
void table_print(const table *rows, const char *title, FILE *stream);
void table_free(table *rows);

#endif
