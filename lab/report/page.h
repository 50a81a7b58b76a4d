// What a report says, in any format: findings, plots, tables, the environment, and how to repeat each case.
#ifndef LAB_REPORT_PAGE_H
#define LAB_REPORT_PAGE_H

#include "report/document.h"
#include "report/plots.h"

// `findings` has an array of sentences for each section.
void page_write(const study *whole, const json_t *findings, const plot_set *plots, const document_format *format,
                FILE *out);

#endif
