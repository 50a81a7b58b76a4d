// The folder of one run, and the JSON files in it.
#include "results/folder.h"

#include "base/files.h"
#include "base/memory.h"
#include "results/record.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

// File systems allow 255 bytes; the rest is for an extension and a temporary file's suffix.
enum { LONGEST_FILE_NAME = 200 };

char *safe_file_name(const char *name) {
  text_buffer text = {0};
  text_add_utf8(&text, name, strnlen(name, LONGEST_FILE_NAME));
  if (text.length == 0) text_add_char(&text, '_');
  char *safe = text_take(&text);
  // A leading dot would hide the file or climb out of the folder, and a leading dash would read as a flag.
  if (safe[0] == '.' || safe[0] == '-') safe[0] = '_';
  for (char *c = safe; *c; c++)
    if (*c == '/' || (unsigned char)*c < ' ' || *c == '\x7f') *c = '_';
  return safe;
}

static char *child_path(const char *parent, const char *name) {
  char *safe = safe_file_name(name);
  const size_t length = strlen(parent);
  char *path = string_format("%s%s%s", parent, length == 0 || parent[length - 1] == '/' ? "" : "/", safe);
  free(safe);
  return path;
}

// mkdir is the lock: of two runs that start in the same second, only one makes each name.
static char *create_by_time(const char *parent) {
  char stamp[32];
  struct tm local;
  const time_t now = time(NULL);
  strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", localtime_r(&now, &local));
  for (int attempt = 1;; attempt++) {
    char *path = string_format(attempt == 1 ? "%s/%s" : "%s/%s-%d", parent, stamp, attempt);
    if (mkdir(path, 0777) == 0) return path;
    const bool taken = errno == EEXIST;
    error_set_errno("cannot create the folder %s", path);
    free(path);
    if (!taken) return NULL;
  }
}

static char *create_by_name(const char *parent, const char *run_id, bool shared) {
  char *path = child_path(parent, run_id);
  if (mkdir(path, 0777) == 0 || (errno == EEXIST && shared)) return path;
  if (errno == EEXIST)
    error_set("the run %s exists; choose another --run-id, or finish it with --resume", path);
  else
    error_set_errno("cannot create the folder %s", path);
  free(path);
  return NULL;
}

char *run_folder_create(const char *output_dir, const char *name, const char *run_id, bool shared) {
  char *parent = child_path(output_dir, name), *path = NULL;
  if (folder_create(parent)) path = run_id ? create_by_name(parent, run_id, shared) : create_by_time(parent);
  free(parent);
  return path;
}

static char *joined(const char *folder, const char *name) {
  return folder ? string_format("%s/%s", folder, name) : string_copy(name);
}

bool json_file_write(const char *folder, const char *name, const json_t *value) {
  char *path = joined(folder, name);
  replacement file;
  const bool begun = replacement_begin(&file, path);
  free(path);
  if (!begun) return false;
  json_dumpf(value, file.stream, JSON_INDENT(2) | JSON_REAL_PRECISION(STORED_DIGITS));
  fputc('\n', file.stream);
  return replacement_finish(&file);
}

json_t *json_file_read(const char *folder, const char *name) {
  char *path = joined(folder, name);
  FILE *stream = fopen(path, "re");
  json_error_t problem;
  json_t *value = stream ? json_loadf(stream, 0, &problem) : NULL;
  if (!stream) {
    error_set_errno("cannot read %s", path);
  } else if (!value) {
    error_set("%s:%d:%d: %s", path, problem.line, problem.column, problem.text);
  } else if (!format_check(value)) {
    error_set("cannot use %s: %s", path, error_message());
    json_decref(value);
    value = NULL;
  }
  if (stream) fclose(stream);
  free(path);
  return value;
}
