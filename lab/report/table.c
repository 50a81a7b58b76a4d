// A table of text.
#include "report/table.h"

#include "base/memory.h"
#include "report/wording.h"

#include <stdlib.h>

// A longer cell pushes the rest of its own row aside, and not every other row.
enum { WIDEST_COLUMN = 64 };

void table_add_column(table *rows, const char *heading, alignment align) {
  text_buffer line = {0};
  add_one_line(&line, heading);
  rows->columns = reallocate(rows->columns, rows->column_count + 1, sizeof *rows->columns);
  rows->columns[rows->column_count++] = (table_column){.heading = text_take(&line), .align = align};
}

void table_add_cell(table *rows, const char *text) {
  if (rows->cell_count == rows->capacity) {
    rows->capacity = 2 * rows->capacity + 64;
    rows->starts = reallocate(rows->starts, rows->capacity, sizeof *rows->starts);
  }
  table_column *column = &rows->columns[rows->cell_count % rows->column_count];
  const size_t width = display_width(text);
  if (width > column->width) column->width = width;
  rows->starts[rows->cell_count++] = rows->text.length;
  add_one_line(&rows->text, text);
  text_add_char(&rows->text, '\0');
}

void table_take_cell(table *rows, text_buffer *text) {
  table_add_cell(rows, text_string(text));
  text_clear(text);
}

size_t table_row_count(const table *rows) { return rows->column_count ? rows->cell_count / rows->column_count : 0; }

const char *table_cell(const table *rows, size_t row, size_t column) {
  return rows->text.data + rows->starts[row * rows->column_count + column];
}

static void add_padded(text_buffer *line, const table_column *column, const char *cell) {
  const size_t heading_width = display_width(column->heading), cell_width = display_width(cell);
  size_t width = column->width > heading_width ? column->width : heading_width;
  if (width > WIDEST_COLUMN) width = WIDEST_COLUMN;
  const int padding = width > cell_width ? (int)(width - cell_width) : 0;
  const bool right = column->align == ALIGN_RIGHT;
  text_printf(line, "%*s%s%*s  ", right ? padding : 0, "", cell, right ? 0 : padding, "");
}

void table_print(const table *rows, const char *title, FILE *stream) {
  text_buffer line = {0};
  add_one_line(&line, title);
  fprintf(stream, title[0] ? "%s\n\n" : "%s\n", text_string(&line));
  for (size_t i = 0; i <= table_row_count(rows); i++) { // the headings, then the rows
    text_clear(&line);
    for (size_t c = 0; c < rows->column_count; c++) {
      const table_column *column = &rows->columns[c];
      if (column->width > 0) add_padded(&line, column, i == 0 ? column->heading : table_cell(rows, i - 1, c));
    }
    while (line.length > 0 && line.data[line.length - 1] == ' ') line.length--;
    fprintf(stream, "%.*s\n", (int)line.length, text_string(&line));
  }
  fputc('\n', stream);
  text_free(&line);
}

void table_free(table *rows) {
  for (size_t i = 0; i < rows->column_count; i++) free(rows->columns[i].heading);
  free(rows->columns);
  free(rows->starts);
  text_free(&rows->text);
  *rows = (table){0};
}
