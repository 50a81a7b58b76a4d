// The command line that measures a case again.
#ifndef LAB_REPORT_REPEAT_H
#define LAB_REPORT_REPEAT_H

#include "analysis/study.h"
#include "base/text.h"

// A record's implementation as --impl takes it: NAME, or LABEL=NAME.
void add_impl_argument(text_buffer *text, const json_t *record);

// The `anydim bench` command that measures a case again, as it was measured, quoted for a shell.
void add_repeat_command(text_buffer *text, const section *part, const measured_case *measured);

#endif
