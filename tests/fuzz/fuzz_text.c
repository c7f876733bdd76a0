// StableHLO text, through compilation. A change of a few bytes seldom leaves a program's types in agreement,
// so half of the mutations replace a number, an element type or an op, mostly wherever it occurs.
#include "base/element.h"
#include "compiler/ir/ops.h"
#include "tests/fuzz/target.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

tv_status *try_input(const uint8_t *data, size_t size) {
  return try_program(data, size);
}

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size) __attribute__((weak));

typedef enum { SIZE, NUMBER, ELEMENT, OP, VALUE, AXIS, OTHER } word_kind;

typedef struct {
  word_kind kind;
  const char *start;
  size_t length;
} word;

typedef struct {
  char text[64];
} replacement;

static size_t span_of_name(const char *text) {
  size_t length = 1;
  while (isalnum((unsigned char)text[length]) || text[length] == '_' || text[length] == '.')
    length++;
  return length;
}

static bool spells(word found, const char *text, size_t length) {
  return found.length == length && memcmp(found.start, text, length) == 0;
}

// The x between the sizes of a tensor is a word of its own.
static word word_at(const char *text) {
  size_t digits = strspn(text, "0123456789");
  if (digits)
    return (word){text[digits] == 'x' ? SIZE : NUMBER, text, digits};
  if (*text == '"' && text[1] && text[2] == '"') // of a mesh
    return (word){AXIS, text, 3};
  if (*text == '%')
    return (word){VALUE, text, span_of_name(text)};
  if (*text == 'x' || !isalpha((unsigned char)*text))
    return (word){OTHER, text, 1};
  word found = {OTHER, text, span_of_name(text)};
  if (memchr(text, '.', found.length))
    found.kind = OP;
  for (tv_element element = 0; element < TV_TOKEN; element++)
    if (spells(found, tv_elements[element].name, strlen(tv_elements[element].name)))
      found.kind = ELEMENT;
  return found;
}

// Has no length if the text has no word of that kind.
static word random_word(const char *text, word_kind kind, unsigned *seed) {
  word chosen = {kind, text, 0};
  int seen = 0;
  for (word next; *text; text += next.length)
    if ((next = word_at(text)).kind == kind && rand_r(seed) % ++seen == 0)
      chosen = next;
  return chosen;
}

// Small, or at or beside a power of two.
static uint64_t random_number(unsigned *seed) {
  static const int widths[] = {7, 12, 24, 48, 64};
  if (rand_r(seed) % 3 == 0)
    return (uint64_t)(rand_r(seed) % 10);
  int width = widths[rand_r(seed) % 5];
  uint64_t power = UINT64_C(1) << (rand_r(seed) % width);
  return power + (uint64_t)(rand_r(seed) % 3) - 1;
}

static replacement random_replacement(const char *text, word_kind kind, unsigned *seed) {
  replacement made;
  word other = random_word(text, kind, seed);
  if (kind <= NUMBER)
    snprintf(made.text, sizeof made.text, "%s%" PRIu64, rand_r(seed) % 16 ? "" : "-", random_number(seed));
  else if (kind == ELEMENT)
    snprintf(made.text, sizeof made.text, "%s", tv_elements[rand_r(seed) % TV_TOKEN].name);
  else if (kind == OP)
    snprintf(made.text, sizeof made.text, "%s", tv_ops[rand_r(seed) % TV_OP_COUNT].name);
  else
    snprintf(made.text, sizeof made.text, "%.*s", (int)other.length, other.start);
  return made;
}

// Gives the new size, or 0 if the result does not fit.
static size_t replace_word(const char *text, uint8_t *result, size_t room, unsigned *seed) {
  static const word_kind kinds[] = {SIZE,    SIZE,    SIZE, SIZE,  NUMBER, NUMBER,
                                    ELEMENT, ELEMENT, OP,   VALUE, AXIS};
  word old = random_word(text, kinds[(size_t)rand_r(seed) % (sizeof kinds / sizeof *kinds)], seed);
  replacement new = random_replacement(text, old.kind, seed);
  bool is_everywhere = old.kind == NUMBER ? rand_r(seed) % 2 : old.kind <= ELEMENT && rand_r(seed) % 8;
  size_t size = 0;
  for (word next; *text; text += next.length) {
    next = word_at(text);
    bool is_replaced = is_everywhere ? spells(next, old.start, old.length) : text == old.start;
    size_t length = is_replaced ? strlen(new.text) : next.length;
    if (length > room - size)
      return 0;
    memcpy(result + size, is_replaced ? new.text : text, length);
    size += length;
  }
  return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
  char *text = size > 1 && max_size > 1 && rand_r(&seed) % 2 ? strndup((const char *)data, size - 1) : NULL;
  if (!text)
    return LLVMFuzzerMutate(data, size, max_size);
  uint8_t choice = data[size - 1];
  if (rand_r(&seed) % 3 == 0)
    choice ^= 1 << rand_r(&seed) % 8;
  size = replace_word(text, data, max_size - 1, &seed);
  free(text);
  data[size] = choice;
  return size + 1;
}
