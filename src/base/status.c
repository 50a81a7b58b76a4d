// The thread-local error message, and the names of statuses and of the version.
#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 768 };

static _Thread_local char message[MESSAGE_BYTES];

void ad_set_error(const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
}

void ad_prefix_error(const char *format, ...) {
  char prefix[128], cause[MESSAGE_BYTES];
  va_list values;
  va_start(values, format);
  vsnprintf(prefix, sizeof prefix, format, values);
  va_end(values);
  memcpy(cause, message, sizeof cause);
  ad_set_error("%s: %s", prefix, cause);
}

const char *anydim_last_error(void) { return message; }

const char *anydim_status_name(anydim_status status) {
  switch (status) {
  case ANYDIM_OK: return "ok";
  case ANYDIM_INVALID: return "invalid";
  case ANYDIM_UNSUPPORTED: return "unsupported";
  case ANYDIM_OUT_OF_MEMORY: return "out of memory";
  case ANYDIM_NO_DEVICE: return "no device";
  case ANYDIM_DEVICE_FAILURE: return "device failure";
  }
  return "unknown status";
}

#define TEXT(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *anydim_version(void) {
  return VERSION_TEXT(ANYDIM_VERSION_MAJOR, ANYDIM_VERSION_MINOR, ANYDIM_VERSION_PATCH);
}
