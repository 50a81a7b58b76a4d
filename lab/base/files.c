// Whole files and folders.
#include "base/files.h"

#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool file_exists(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && !S_ISDIR(status.st_mode);
}

bool folder_exists(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool create_one_folder(const char *path) {
  if (mkdir(path, 0777) == 0) return true;
  const int cause = errno;
  if (folder_exists(path)) return true;
  errno = cause;
  return error_set_errno("cannot create the folder %s", path);
}

bool folder_create(const char *path) {
  char *prefix = string_copy(path);
  bool ok = true;
  for (char *slash = strchr(prefix + (prefix[0] == '/'), '/'); ok && slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    ok = create_one_folder(prefix);
    *slash = '/';
  }
  free(prefix);
  return ok && create_one_folder(path);
}

bool file_read(const char *path, size_t limit_bytes, text_buffer *content) {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return error_set_errno("cannot read %s", path);
  bool ok = true;
  for (size_t total = 0; ok;) {
    char block[16384];
    const ssize_t count = read(descriptor, block, sizeof block);
    if (count == 0) break;
    if (count < 0) {
      ok = errno == EINTR || error_set_errno("cannot read %s", path);
      continue;
    }
    total += (size_t)count;
    ok = total <= limit_bytes || error_set("%s is larger than the limit of %zu bytes", path, limit_bytes);
    if (ok) text_add_bytes(content, block, (size_t)count);
  }
  close(descriptor);
  return ok;
}

bool write_all(int descriptor, const void *bytes, size_t count) {
  for (size_t done = 0; done < count;) {
    const ssize_t written = write(descriptor, (const char *)bytes + done, count - done);
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) done += (size_t)written;
  }
  return true;
}

static void release(replacement *file) {
  free(file->path);
  free(file->temporary_path);
  *file = (replacement){0};
}

bool replacement_begin(replacement *file, const char *path) {
  *file = (replacement){.path = string_copy(path)};
  struct stat status;
  if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
    file->stream = fopen(path, "we"); // a pipe or a device, such as /dev/stdout, must not be renamed over
  } else {
    // Shards on other hosts may share the folder and even the process id, so only exclusive creation is safe.
    for (int attempt = 0; attempt == 0 || (!file->stream && errno == EEXIST); attempt++) {
      free(file->temporary_path);
      file->temporary_path = string_format("%s.%ld-%d.tmp", path, (long)getpid(), attempt);
      file->stream = fopen(file->temporary_path, "wxe");
    }
  }
  if (file->stream) return true;
  error_set_errno("cannot write %s", path);
  release(file);
  return false;
}

bool replacement_finish(replacement *file) {
  bool ok = fflush(file->stream) == 0 && !ferror(file->stream);
  if (!ok) error_set_errno("cannot write %s", file->path);
  if (fclose(file->stream) != 0 && ok) ok = error_set_errno("cannot write %s", file->path);
  if (file->temporary_path) {
    if (ok && rename(file->temporary_path, file->path) != 0) ok = error_set_errno("cannot replace %s", file->path);
    if (!ok) unlink(file->temporary_path);
  }
  release(file);
  return ok;
}

bool file_replace(const char *path, const char *bytes, size_t count) {
  replacement file;
  if (!replacement_begin(&file, path)) return false;
  if (count) fwrite(bytes, 1, count, file.stream);
  return replacement_finish(&file);
}
