// A growing piece of text. Start from `text_buffer text = {0}`.
#ifndef LAB_BASE_TEXT_H
#define LAB_BASE_TEXT_H

#include "base/error.h"

#include <stddef.h>

typedef struct text_buffer {
  char *data; // NULL until something is added, and from then on terminated by a zero byte
  size_t length, capacity;
} text_buffer;

void text_add(text_buffer *text, const char *string);
void text_add_bytes(text_buffer *text, const char *bytes, size_t count);
void text_add_char(text_buffer *text, char character);
void text_printf(text_buffer *text, const char *format, ...) PRINTF_LIKE(2);

// Adds bytes from outside, such as a worker's output, as the valid UTF-8 that JSON needs. Bad and zero bytes become
// '?'.
void text_add_utf8(text_buffer *text, const char *bytes, size_t count);

// The text so far, valid until it next changes. Never NULL.
const char *text_string(const text_buffer *text);

// Hands the text to the caller to free, and leaves the buffer empty. Never NULL.
char *text_take(text_buffer *text);

// Empties the text but keeps its memory.
void text_clear(text_buffer *text);
void text_free(text_buffer *text);

// "s" unless there is exactly one.
const char *plural(size_t count);

#endif
