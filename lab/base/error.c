// Errors, warnings and exit statuses.
#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 4096 };

static _Thread_local char message[MESSAGE_BYTES];

bool error_set(const char *format, ...) {
  char next[MESSAGE_BYTES]; // an argument may be `message` itself
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(next, sizeof next, format, arguments);
  va_end(arguments);
  memcpy(message, next, strlen(next) + 1);
  return false;
}

bool error_set_errno(const char *format, ...) {
  const int cause = errno;
  char what[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(what, sizeof what, format, arguments);
  va_end(arguments);
  error_set("%s: %s", what, strerror(cause));
  errno = cause;
  return false;
}

const char *error_message(void) { return message; }

// Messages quote names from files, and a control character among them could drive the terminal.
static void print_line(const char *prefix, char *line) {
  for (char *c = line; *c; c++)
    if (((unsigned char)*c < ' ' && *c != '\n' && *c != '\t') || *c == '\x7f') *c = '?';
  fflush(stdout);
  fprintf(stderr, "anydim: %s%s\n", prefix, line);
}

exit_status error_report(exit_status status) {
  print_line("", message);
  return status;
}

void warning(const char *format, ...) {
  char line[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  print_line("warning: ", line);
}
