// Starting other programs, never through a shell.
#ifndef LAB_BASE_PROCESS_H
#define LAB_BASE_PROCESS_H

#include "base/text.h"

#include <sys/types.h>

// Gives the child our descriptor `from` as its descriptor `to`. They are applied in order.
typedef struct redirection {
  int from, to;
} redirection;

typedef struct process_options {
  const char *const *argv;        // ends with NULL; argv[0] is looked up in PATH
  const char *const *environment; // NULL, or "NAME=value" settings on top of ours, ending with NULL
  const char *folder;             // NULL, or the child's working folder
  const redirection *redirections;
  size_t redirection_count;
  bool own_group; // in a new process group, which Ctrl-C at the terminal does not reach
} process_options;

// The child starts with no signal blocked or ignored. On failure errno tells the cause: ENOENT is no such program.
bool process_start(const process_options *options, pid_t *child);

// Waits for the child to end. Gives its exit status, or 128 plus the signal that ended it, as a shell does.
int process_wait(pid_t child);

// Runs a program to its end with no input, and adds what it prints to `output` and `errors`, which may be the same
// buffer. NULL leaves that stream as ours. `options` has no redirections. Gives process_wait's status, or -1 if the
// program did not start.
int process_run(const process_options *options, text_buffer *output, text_buffer *errors);

// The path of the running executable, to be freed; or NULL.
char *process_own_path(void);

#endif
