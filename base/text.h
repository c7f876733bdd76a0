// A growing string in an arena. `data` is terminated once anything has been appended.
#ifndef TRIVET_BASE_TEXT_H
#define TRIVET_BASE_TEXT_H

#include "base/arena.h"

typedef struct {
  tv_arena *arena;
  char *data;
  size_t length, capacity;
} tv_text;

void tv_text_append(tv_text *text, const void *bytes, size_t length);
void tv_text_printf(tv_text *text, const char *format, ...) TV_PRINTF(2, 3);
// For names from a user's program. Control characters and bytes that are no UTF-8 become "?". `escapes` may
// be NULL, or has for each ASCII character what stands for it, if anything does.
void tv_text_append_printable(tv_text *text, const char *string, const char *const escapes[128]);
// The text so far; "" when empty.
const char *tv_text_string(const tv_text *text);

#endif
