// Quoting for a POSIX shell.
#include "base/shell.h"

#include <string.h>

void shell_quote(text_buffer *text, const char *word) {
  static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
  if (word[0] && word[strspn(word, plain)] == '\0') {
    text_add(text, word);
    return;
  }
  text_add_char(text, '\'');
  for (const char *c = word; *c; c++) {
    if (*c == '\'')
      text_add(text, "'\\''");
    else
      text_add_char(text, *c);
  }
  text_add_char(text, '\'');
}
