// The text of --help, laid out for a terminal.
#ifndef LAB_CLI_HELP_H
#define LAB_CLI_HELP_H

#include "cli/arguments.h"

void help_print(const command *self, const arguments *given);

// A term, and beside it its meaning, wrapped.
void help_print_entry(const char *term, const char *meaning);
void help_print_flag(const flag *which);

// "--head-dim" for "head_dim", to be freed.
char *flag_spelling(const char *name);

#endif
