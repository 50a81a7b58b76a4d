// A growing piece of text.
#include "base/text.h"

#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void reserve(text_buffer *text, size_t more) {
  if (text->data && text->length + more < text->capacity) return;
  text->capacity = 2 * (text->length + more) + 64;
  text->data = reallocate(text->data, text->capacity, 1);
}

void text_add_bytes(text_buffer *text, const char *bytes, size_t count) {
  reserve(text, count);
  if (count) memcpy(text->data + text->length, bytes, count);
  text->length += count;
  text->data[text->length] = '\0';
}

void text_add(text_buffer *text, const char *string) { text_add_bytes(text, string, strlen(string)); }

void text_add_char(text_buffer *text, char character) { text_add_bytes(text, &character, 1); }

void text_printf(text_buffer *text, const char *format, ...) {
  size_t wanted = 0;
  do { // at most twice: the first try tells the length
    reserve(text, wanted);
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(text->data + text->length, text->capacity - text->length, format, arguments);
    va_end(arguments);
    wanted = length < 0 ? 0 : (size_t)length;
  } while (text->length + wanted >= text->capacity);
  text->length += wanted;
  text->data[text->length] = '\0';
}

// The length of the well-formed UTF-8 sequence at `bytes`, or 0.
static size_t sequence_length(const unsigned char *bytes, size_t count) {
  if (bytes[0] < 0x80) return bytes[0] != 0;
  const size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
  if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || length > count) return 0;
  unsigned code = bytes[0] & (0x7fU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((bytes[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (bytes[i] & 0x3fU);
  }
  static const unsigned smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code < smallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

void text_add_utf8(text_buffer *text, const char *bytes, size_t count) {
  for (size_t at = 0; at < count;) {
    const size_t length = sequence_length((const unsigned char *)bytes + at, count - at);
    text_add_bytes(text, length ? bytes + at : "?", length ? length : 1);
    at += length ? length : 1;
  }
}

const char *text_string(const text_buffer *text) { return text->data ? text->data : ""; }

char *text_take(text_buffer *text) {
  char *string = text->data ? text->data : string_copy("");
  *text = (text_buffer){0};
  return string;
}

void text_clear(text_buffer *text) {
  text->length = 0;
  if (text->data) text->data[0] = '\0';
}

void text_free(text_buffer *text) {
  free(text->data);
  *text = (text_buffer){0};
}

const char *plural(size_t count) { return count == 1 ? "" : "s"; }
