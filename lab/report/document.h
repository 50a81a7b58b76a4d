// The parts that a report is made of. The report is written once against these, and each format fills the table.
// Every string is plain text, which the format escapes.
#ifndef LAB_REPORT_DOCUMENT_H
#define LAB_REPORT_DOCUMENT_H

#include "report/table.h"

#include <jansson.h>

typedef struct document_format {
  const char *file_name;
  void (*begin)(FILE *out, const char *title);
  void (*heading)(FILE *out, int level, const char *text); // level 2 or 3
  void (*paragraph)(FILE *out, const char *text);
  void (*list)(FILE *out, const json_t *items);
  void (*table)(FILE *out, const table *rows);
  // `path` is relative to the report, and `png` is what that file holds.
  void (*image)(FILE *out, const char *description, const char *path, const text_buffer *png);
  // Lines for a shell. With a `summary`, a format that can shows only that until it is opened.
  void (*commands)(FILE *out, const char *summary, const json_t *lines);
  void (*end)(FILE *out);
} document_format;

extern const document_format markdown_format, html_format;

#endif
