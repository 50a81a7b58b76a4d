// Finds the command that the first word names. The locale is never set, so numbers read and print alike everywhere.
#include "base/embedded.h"
#include "base/memory.h"
#include "cli/commands.h"
#include "cli/completion.h"
#include "cli/help.h"
#include "workers/cores.h"
#include "workers/interrupt.h"
#include "workers/serve.h"

#include <anydim/anydim.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void print_overview(FILE *to) {
  fputs("usage: anydim COMMAND [ARGUMENT...]\n\n", to);
  help_print_paragraphs(to, PROGRAM_DESCRIPTION);
  fputs("\nCommands:\n", to);
  for (const command *const *row = COMMANDS; *row; row++) fprintf(to, "  %-11s %s\n", (*row)->name, (*row)->summary);
  fprintf(to,
          "\nExamples:\n"
          "  anydim run quick\n"
          "  anydim bench attention --head-dim 64..128 --impl anydim torch\n\n"
          "`anydim COMMAND --help` tells more, and `anydim --version` gives the version.\n"
          "Exit status:\n  %s\n",
          EXIT_STATUSES);
}

static exit_status dispatch(int argc, char **argv) {
  const command *chosen = command_find(argv[1]);
  return chosen ? command_run(chosen, argc, argv) : error_report(STATUS_USAGE);
}

static exit_status run(int argc, char **argv) {
  if (argc < 2) {
    print_overview(stderr);
    return STATUS_USAGE;
  }
  if (strcmp(argv[1], "--version") == 0) {
    printf(build_commit[0] ? "anydim %s (%s)\n" : "anydim %s\n", anydim_version(), build_commit);
    return STATUS_DONE;
  }
  if (strcmp(argv[1], "complete") == 0) { // whose words are another command line, and not its own flags
    completion_print((const char *const *)argv + 2, (size_t)argc - 2);
    return STATUS_DONE;
  }
  if (strcmp(argv[1], "--help") != 0 && strcmp(argv[1], "-h") != 0 && strcmp(argv[1], "help") != 0)
    return dispatch(argc, argv);
  if (argc > 2) return dispatch(3, (char *[]){argv[0], argv[2], "--help"});
  print_overview(stdout);
  return STATUS_DONE;
}

// If a standard stream is closed, the journal or the shared memory would get its descriptor, and be printed into.
static void occupy_closed_streams(void) {
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
}

int main(int argc, char **argv) {
  occupy_closed_streams();
  memory_check_json();
  cores_unbind();
  signal(SIGXFSZ, SIG_IGN); // A file that reaches its quota is then an error like any other full disk.
  if (argc > 1 && strcmp(argv[1], "worker") == 0) return serve_requests();
  const exit_status status = run(argc, argv);
  broken_pipe_deliver();
  if (status != STATUS_DONE || (fflush(stdout) == 0 && !ferror(stdout))) return status;
  error_set("cannot write to standard output");
  return error_report(STATUS_FAILED);
}
