// What a study shows, in sentences.
#ifndef LAB_REPORT_FINDINGS_H
#define LAB_REPORT_FINDINGS_H

#include "analysis/study.h"

// A new array of sentences, the gravest first.
json_t *section_findings(const study *whole, const section *part);

#endif
