#include "base/text.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static char *reserve(tv_text *text, size_t length) {
  size_t needed = text->length + length + 1;
  if (needed > text->capacity) {
    text->capacity = 2 * needed + 64;
    char *grown = tv_arena_allocate(text->arena, text->capacity, 1);
    if (text->length)
      memcpy(grown, text->data, text->length);
    text->data = grown;
  }
  return text->data + text->length;
}

void tv_text_append(tv_text *text, const void *bytes, size_t length) {
  char *end = reserve(text, length);
  if (length)
    memcpy(end, bytes, length);
  end[length] = '\0';
  text->length += length;
}

void tv_text_printf(tv_text *text, const char *format, ...) {
  // Most pieces are short, so try the room that is there before measuring.
  size_t wanted = 80;
  for (;;) {
    char *end = reserve(text, wanted);
    size_t room = text->capacity - text->length;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(end, room, format, arguments);
    va_end(arguments);
    TV_CHECK(text->arena, length >= 0);
    wanted = (size_t)length;
    if (wanted < room)
      break;
  }
  text->length += wanted;
}

// Of the character that starts there; 0 if it is malformed or not for printing.
static size_t printable_length(const unsigned char *bytes) {
  static const uint32_t least_of_length[] = {0, ' ', 0xa0, 0x800, 0x10000};
  size_t length = bytes[0] < 0x7f   ? 1
                  : bytes[0] < 0xc0 ? 0
                  : bytes[0] < 0xe0 ? 2
                  : bytes[0] < 0xf0 ? 3
                  : bytes[0] < 0xf8 ? 4
                                    : 0;
  uint32_t point = bytes[0] & (length == 1 ? 0x7f : 0x7f >> length);
  for (size_t i = 1; i < length; i++) {
    if ((bytes[i] & 0xc0) != 0x80)
      return 0;
    point = point << 6 | (bytes[i] & 0x3f);
  }
  bool is_reserved =
      (point >= 0xd800 && point < 0xe000) || point == 0xfffe || point == 0xffff || point > 0x10ffff;
  return point < least_of_length[length] || is_reserved ? 0 : length;
}

void tv_text_append_printable(tv_text *text, const char *string, const char *const escapes[128]) {
  for (const unsigned char *next = (const unsigned char *)string; *next;) {
    size_t length = printable_length(next);
    const char *substitute = length == 0 ? "?" : length == 1 && escapes ? escapes[*next] : NULL;
    if (substitute)
      tv_text_append(text, substitute, strlen(substitute));
    else
      tv_text_append(text, next, length);
    next += length ? length : 1;
  }
}

const char *tv_text_string(const tv_text *text) {
  return text->data ? text->data : "";
}
