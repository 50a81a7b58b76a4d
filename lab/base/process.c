// Starting other programs with posix_spawn.
#include "base/process.h"

#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static size_t count_strings(const char *const *strings) {
  size_t count = 0;
  while (strings && strings[count]) count++;
  return count;
}

// `settings`, then those of our variables that they do not name. Only the array is the caller's to free.
static const char **merged_environment(const char *const *settings) {
  const char *const *ours = (const char *const *)environ;
  const size_t setting_count = count_strings(settings), our_count = count_strings(ours);
  const char **merged = allocate(setting_count + our_count + 1, sizeof(char *));
  size_t count = 0;
  for (; count < setting_count; count++) merged[count] = settings[count];
  for (size_t i = 0; i < our_count; i++) {
    bool replaced = false;
    for (size_t j = 0; j < setting_count; j++)
      replaced = replaced || strncmp(ours[i], settings[j], strcspn(settings[j], "=") + 1) == 0;
    if (!replaced) merged[count++] = ours[i];
  }
  return merged;
}

bool process_start(const process_options *options, pid_t *child) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (size_t i = 0; i < options->redirection_count; i++)
    posix_spawn_file_actions_adddup2(&actions, options->redirections[i].from, options->redirections[i].to);
  if (options->folder) posix_spawn_file_actions_addchdir_np(&actions, options->folder);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  const int flags = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | (options->own_group ? POSIX_SPAWN_SETPGROUP : 0);
  posix_spawnattr_setflags(&attributes, (short)flags);

  const char **environment = merged_environment(options->environment);
  const int cause = posix_spawnp(child, options->argv[0], &actions, &attributes, (char *const *)options->argv,
                                 (char *const *)environment);
  free((void *)environment);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = cause;
  return cause == 0 || error_set_errno("cannot start %s", options->argv[0]);
}

int process_wait(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0)
    if (errno != EINTR) return -1;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

// Reads both pipes to their ends, and closes them. One of -1 is passed over.
static void drain(struct pollfd pipes[2], text_buffer *const sinks[2]) {
  while (pipes[0].fd >= 0 || pipes[1].fd >= 0) {
    if (poll(pipes, 2, -1) < 0) continue;
    for (int i = 0; i < 2; i++) {
      if (pipes[i].fd < 0 || !pipes[i].revents) continue;
      char block[4096];
      const ssize_t count = read(pipes[i].fd, block, sizeof block);
      if (count > 0) {
        text_add_bytes(sinks[i], block, (size_t)count);
      } else if (count == 0 || errno != EINTR) {
        close(pipes[i].fd);
        pipes[i].fd = -1;
      }
    }
  }
}

int process_run(const process_options *options, text_buffer *output, text_buffer *errors) {
  text_buffer *const sinks[2] = {output, errors};
  struct pollfd pipes[2] = {{.fd = -1, .events = POLLIN}, {.fd = -1, .events = POLLIN}};
  redirection redirections[3] = {{open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO}};
  size_t count = redirections[0].from >= 0;
  bool ok = true;
  for (int i = 0; ok && i < 2; i++) {
    int ends[2];
    if (!sinks[i]) continue;
    if (pipe2(ends, O_CLOEXEC) != 0) {
      ok = error_set_errno("cannot make a pipe for %s", options->argv[0]);
      break;
    }
    pipes[i].fd = ends[0];
    redirections[count++] = (redirection){ends[1], STDOUT_FILENO + i};
  }

  process_options piped = *options;
  piped.redirections = redirections;
  piped.redirection_count = count;
  pid_t child = 0;
  ok = ok && process_start(&piped, &child);
  const int cause = errno;
  for (size_t i = 0; i < count; i++) close(redirections[i].from);
  drain(pipes, sinks);
  errno = cause;
  return ok ? process_wait(child) : -1;
}

char *process_own_path(void) {
  char *path = realpath("/proc/self/exe", NULL);
  if (!path) error_set_errno("cannot find the running program");
  return path;
}
