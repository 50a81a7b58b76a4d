// The report as Markdown, with GitHub's tables.
#include "report/document.h"

#include <ctype.h>
#include <string.h>

// An underscore inside a word, as in head_dim, is never markup, and reads better bare.
static bool is_markup(const char *text, size_t at) {
  if (text[at] == '_') return at == 0 || !isalnum((unsigned char)text[at - 1]) || !isalnum((unsigned char)text[at + 1]);
  return strchr(at == 0 ? "\\`*[]|~$#+-=" : "\\`*[]|~$#", text[at]) != NULL;
}

static void write_text(FILE *out, const char *text) {
  for (size_t i = 0; text[i]; i++) {
    const char c = text[i];
    if (c == '<' || c == '>' || c == '&')
      fputs(c == '<' ? "&lt;" : c == '>' ? "&gt;" : "&amp;", out);
    else if (is_markup(text, i))
      fprintf(out, "\\%c", c);
    else
      fputc((unsigned char)c < ' ' ? ' ' : c, out);
  }
}

static void write_line(FILE *out, const char *before, const char *text) {
  fputs(before, out);
  write_text(out, text);
  fputc('\n', out);
}

static void begin(FILE *out, const char *title) { write_line(out, "# ", title); }

static void heading(FILE *out, int level, const char *text) { write_line(out, level == 2 ? "\n## " : "\n### ", text); }

static void paragraph(FILE *out, const char *text) { write_line(out, "\n", text); }

static void list(FILE *out, const json_t *items) {
  for (size_t i = 0; i < json_array_size(items); i++)
    write_line(out, i == 0 ? "\n- " : "- ", json_string_value(json_array_get(items, i)));
}

static void write_table(FILE *out, const table *rows) {
  fputc('\n', out);
  for (size_t i = 0; i < table_row_count(rows) + 2; i++) { // the headings, the rule, then the rows
    for (size_t c = 0; c < rows->column_count; c++) {
      if (rows->columns[c].width == 0) continue;
      fputs("| ", out);
      if (i == 1)
        fputs(rows->columns[c].align == ALIGN_RIGHT ? "--:" : "---", out);
      else
        write_text(out, i == 0 ? rows->columns[c].heading : table_cell(rows, i - 2, c));
      fputc(' ', out);
    }
    fputs("|\n", out);
  }
}

static void image(FILE *out, const char *description, const char *path, const text_buffer *png) {
  (void)png;
  fputs("\n![", out);
  write_text(out, description);
  fputs("](", out);
  for (const unsigned char *c = (const unsigned char *)path; *c; c++)
    fprintf(out, isalnum(*c) || strchr("/._-", *c) ? "%c" : "%%%02X", *c);
  fputs(")\n", out);
}

// Indented rather than fenced: no text can end an indented block.
static void commands(FILE *out, const char *summary, const json_t *lines) {
  if (summary) paragraph(out, summary);
  fputc('\n', out);
  for (size_t i = 0; i < json_array_size(lines); i++) {
    fputs("    ", out);
    for (const char *c = json_string_value(json_array_get(lines, i)); *c; c++) {
      if (*c == '\n' || *c == '\r')
        fputs("\n    ", out);
      else
        fputc(*c, out);
    }
    fputc('\n', out);
  }
}

static void end(FILE *out) { (void)out; }

const document_format markdown_format = {"report.md", begin, heading,  paragraph, list,
                                         write_table, image, commands, end};
