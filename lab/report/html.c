// The report as one HTML file, with its style and its plots inside and no script.
#include "report/document.h"

#include "base/embedded.h"

#include <stdint.h>

static void write_text(FILE *out, const char *text) {
  for (const char *c = text; *c; c++) {
    switch (*c) {
    case '<': fputs("&lt;", out); break;
    case '>': fputs("&gt;", out); break;
    case '&': fputs("&amp;", out); break;
    case '"': fputs("&quot;", out); break;
    default: fputc(*c, out);
    }
  }
}

static void write_element(FILE *out, const char *tag, const char *attributes, const char *text) {
  fprintf(out, "<%s%s>", tag, attributes);
  write_text(out, text);
  fprintf(out, "</%s>", tag);
}

static void write_block(FILE *out, const char *tag, const char *text) {
  write_element(out, tag, "", text);
  fputc('\n', out);
}

static void begin(FILE *out, const char *title) {
  fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
        "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
        out);
  write_block(out, "title", title);
  for (const embedded_file *sheet = embedded_report_assets; sheet->name; sheet++)
    fprintf(out, "<style>\n%s</style>\n", sheet->text);
  fputs("</head>\n<body>\n", out);
  write_block(out, "h1", title);
}

static void heading(FILE *out, int level, const char *text) { write_block(out, level == 2 ? "h2" : "h3", text); }

static void paragraph(FILE *out, const char *text) { write_block(out, "p", text); }

static void list(FILE *out, const json_t *items) {
  fputs("<ul>\n", out);
  for (size_t i = 0; i < json_array_size(items); i++)
    write_block(out, "li", json_string_value(json_array_get(items, i)));
  fputs("</ul>\n", out);
}

// Only a column of long text, such as reasons, may wrap.
static const char *cell_attributes(const table_column *column) {
  if (column->align == ALIGN_RIGHT) return " class=\"number\"";
  return column->width > 36 ? " class=\"prose\"" : "";
}

static void write_table(FILE *out, const table *rows) {
  fputs("<div class=\"table\"><table>\n", out);
  for (size_t i = 0; i <= table_row_count(rows); i++) { // the headings, then the rows
    fputs("<tr>", out);
    for (size_t c = 0; c < rows->column_count; c++) {
      const table_column *column = &rows->columns[c];
      if (column->width == 0) continue;
      write_element(out, i == 0 ? "th" : "td", cell_attributes(column),
                    i == 0 ? column->heading : table_cell(rows, i - 1, c));
    }
    fputs("</tr>\n", out);
  }
  fputs("</table></div>\n", out);
}

static void write_base64(FILE *out, const unsigned char *bytes, size_t count) {
  static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  for (size_t at = 0; at < count; at += 3) {
    uint32_t group = 0;
    for (size_t i = 0; i < 3; i++) group = group << 8 | (at + i < count ? bytes[at + i] : 0U);
    for (size_t i = 0; i < 4; i++) fputc(at + i <= count ? digits[group >> (18 - 6 * i) & 63] : '=', out);
  }
}

static void image(FILE *out, const char *description, const char *path, const text_buffer *png) {
  fputs("<figure><img alt=\"", out);
  write_text(out, description);
  fputs("\" src=\"data:image/png;base64,", out);
  write_base64(out, (const unsigned char *)png->data, png->length);
  fputs("\">", out);
  write_element(out, "figcaption", "", path);
  fputs("</figure>\n", out);
}

static void commands(FILE *out, const char *summary, const json_t *lines) {
  if (summary) {
    fputs("<details>", out);
    write_block(out, "summary", summary);
  }
  fputs("<pre>", out);
  for (size_t i = 0; i < json_array_size(lines); i++) {
    write_text(out, json_string_value(json_array_get(lines, i)));
    fputc('\n', out);
  }
  fputs(summary ? "</pre></details>\n" : "</pre>\n", out);
}

static void end(FILE *out) { fputs("</body>\n</html>\n", out); }

const document_format html_format = {"report.html", begin, heading, paragraph, list, write_table, image, commands, end};
