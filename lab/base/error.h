// Errors, warnings and exit statuses. A function that can fail returns false or NULL and leaves a message here; the
// command that called it prints the message and picks the exit status.
#ifndef LAB_BASE_ERROR_H
#define LAB_BASE_ERROR_H

#include <stdbool.h>

#define PRINTF_LIKE(format_at) __attribute__((format(printf, (format_at), (format_at) + 1)))

typedef enum exit_status {
  STATUS_DONE = 0,
  STATUS_FAILED = 1, // a wrong answer, a failed case or a regression
  STATUS_USAGE = 2,  // bad usage or input
  STATUS_INTERRUPTED = 130,
} exit_status;

// Sets the message and returns false. The arguments may include error_message(), to add context to it.
bool error_set(const char *format, ...) PRINTF_LIKE(1);

// The same, followed by ": " and what errno means.
bool error_set_errno(const char *format, ...) PRINTF_LIKE(1);

// The latest message, valid until the next is set.
const char *error_message(void);

// Prints "anydim: " and the latest message on standard error, and returns `status`.
exit_status error_report(exit_status status);

// Prints "anydim: warning: ..." on standard error.
void warning(const char *format, ...) PRINTF_LIKE(1);

#endif
