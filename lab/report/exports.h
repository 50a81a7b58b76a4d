// The derived files that programs read. Each function writes one to a stream.
#ifndef LAB_REPORT_EXPORTS_H
#define LAB_REPORT_EXPORTS_H

#include "analysis/study.h"

void export_raw(const study *whole, FILE *stream);     // raw.json
void export_summary(const study *whole, FILE *stream); // summary.json
void export_csv(const study *whole, FILE *stream);     // results.csv

#endif
