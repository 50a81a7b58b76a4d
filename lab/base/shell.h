// Quoting for a POSIX shell.
#ifndef LAB_BASE_SHELL_H
#define LAB_BASE_SHELL_H

#include "base/text.h"

// Adds `word` so that a shell reads it back as one argument, unchanged. It is quoted only if it needs to be.
void shell_quote(text_buffer *text, const char *word);

#endif
