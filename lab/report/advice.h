// Words the advice.json of `anydim advise`: for each phase its findings and a table, and then the assumptions.
#ifndef LAB_REPORT_ADVICE_H
#define LAB_REPORT_ADVICE_H

#include "report/document.h"

void advice_write(const json_t *advice, const document_format *format, FILE *out);

// The same, for a terminal.
void advice_print(const json_t *advice, FILE *out);

// An operator's sizes in short: "m 1024, k 768, n 2304", or "32/8 heads, 1 x 1024, dim 128".
void add_operator_shape(text_buffer *text, const json_t *values);

#endif
