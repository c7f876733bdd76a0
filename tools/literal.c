// Reads and prints arrays as text.
#include "tools/literal.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

// An array with more elements than this shows only the two edges of each axis.
enum { MOST_PRINTED_IN_FULL = 1000, EDGE_LENGTH = 3 };

static const char SEPARATORS[] = ",[] \t\r\n";

static tv_status *parse_type(const char *text, tv_array *array) {
  while (isdigit((unsigned char)*text)) {
    TV_TRY(tv_array_parse_dimension(array, &text));
    if (tolower((unsigned char)*text++) != 'x')
      return tv_error(TV_INVALID_ARGUMENT, "each dimension must be followed by `x`, as in 2x3xf32");
  }
  for (tv_element element = 0; element < TV_ELEMENT_COUNT; element++) {
    if (tv_elements[element].kind != TV_KIND_OPAQUE && strcasecmp(text, tv_elements[element].name) == 0) {
      array->element = element;
      return NULL;
    }
  }
  return tv_error(TV_INVALID_ARGUMENT,
                  "`%s` is not an element type; use StableHLO's names, such as f32, i32, ui8 or i1", text);
}

static bool parse_bool(const char *word, uint64_t *bits) {
  *bits = strcasecmp(word, "true") == 0 || strcmp(word, "1") == 0;
  return *bits || strcasecmp(word, "false") == 0 || strcmp(word, "0") == 0;
}

static bool parse_integer(const char *word, tv_element element, uint64_t *bits) {
  char *end;
  errno = 0;
  int64_t value = tv_is_signed(element) ? strtoll(word, &end, 10) : (int64_t)strtoull(word, &end, 10);
  *bits = tv_encode_integer(element, value);
  bool fits = tv_decode_integer(element, *bits) == value && (tv_is_signed(element) || *word != '-');
  return !errno && !*end && fits;
}

static bool parse_float(const char *word, tv_element element, uint64_t *bits) {
  char *end;
  *bits = tv_encode_real(element, strtod(word, &end));
  return !*end;
}

// Takes 1, 2j and 1+2j.
static bool parse_complex(const char *word, tv_element part, uint64_t bits[2]) {
  char *end;
  double real = strtod(word, &end), imaginary = 0;
  if (end == word)
    return false;
  bool has_imaginary = *end != '\0';
  if (*end == '+' || *end == '-') {
    imaginary = strtod(end, &end);
  } else if (has_imaginary) {
    imaginary = real;
    real = 0;
  }
  bits[0] = tv_encode_real(part, real);
  bits[1] = tv_encode_real(part, imaginary);
  return !has_imaginary || strcasecmp(end, "j") == 0;
}

static tv_status *parse_element(const char *word, tv_array *array, size_t index) {
  tv_element element = array->element;
  uint64_t bits[2] = {0};
  bool valid = element == TV_BOOL       ? parse_bool(word, bits)
               : tv_is_integer(element) ? parse_integer(word, element, bits)
               : tv_is_float(element)   ? parse_float(word, element, bits)
                                        : parse_complex(word, tv_real_element(element), bits);
  if (!valid)
    return tv_error(TV_INVALID_ARGUMENT, "`%s` is not a value of type %s", word, tv_elements[element].name);
  size_t parts = tv_is_complex(element) ? 2 : 1;
  for (size_t part = 0; part < parts; part++)
    tv_array_set_scalar(array, index * parts + part, bits[part]);
  return NULL;
}

static tv_status *parse_values(char *text, tv_array *array) {
  size_t found = 0;
  char *rest;
  for (char *word = strtok_r(text, SEPARATORS, &rest); word; word = strtok_r(NULL, SEPARATORS, &rest)) {
    if (found < array->count)
      TV_TRY(parse_element(word, array, found));
    found++;
  }
  if (found != array->count && found != 1)
    return tv_error(TV_INVALID_ARGUMENT, "there are %zu values; give %zu, or one to fill the array", found,
                    array->count);
  size_t element_size = (size_t)tv_elements[array->element].bytes;
  for (size_t index = found; index < array->count; index++)
    memcpy(array->bytes + index * element_size, array->bytes, element_size);
  return NULL;
}

tv_status *tv_literal_parse(tv_arena *arena, const char *text, tv_array *array) {
  *array = (tv_array){0};
  char *values = tv_arena_string(arena, text, strlen(text));
  const char *type = strsep(&values, "=");
  if (!values)
    return tv_error(TV_INVALID_ARGUMENT, "give a .npy file or TYPE=VALUES, as in 2x2xf32=1,2,3,4");
  TV_TRY(parse_type(type, array));
  TV_TRY(tv_array_allocate(arena, array));
  return parse_values(values, array);
}

// Uses as few digits as read back to the same bits.
static void print_float(tv_element element, uint64_t bits, bool with_sign) {
  double value = tv_decode_real(element, bits);
  char text[32] = "nan";
  for (int digits = FLT_DIG; digits <= DBL_DECIMAL_DIG && !isnan(value); digits++) {
    snprintf(text, sizeof text, "%.*g", digits, value);
    if (tv_encode_real(element, strtod(text, NULL)) == bits)
      break;
  }
  printf("%s%s", with_sign && text[0] != '-' ? "+" : "", text);
}

static void print_element(const tv_array *array, size_t index) {
  tv_element element = array->element;
  if (tv_is_complex(element)) {
    print_float(tv_real_element(element), tv_array_scalar(array, 2 * index), false);
    print_float(tv_real_element(element), tv_array_scalar(array, 2 * index + 1), true);
    putchar('j');
    return;
  }
  uint64_t bits = tv_array_scalar(array, index);
  if (element == TV_BOOL)
    fputs(bits ? "true" : "false", stdout);
  else if (tv_is_float(element))
    print_float(element, bits, false);
  else if (tv_is_signed(element))
    printf("%" PRId64, tv_decode_integer(element, bits));
  else
    printf("%" PRIu64, bits);
}

// Prints the axes from `axis` on. `position` counts the blocks of this shape that come before this one.
static void print_block(const tv_array *array, int axis, size_t position, int indent) {
  if (axis == array->rank) {
    print_element(array, position);
    return;
  }
  int64_t length = array->dimensions[axis];
  putchar('[');
  for (int64_t index = 0; index < length; index++) {
    if (index > 0 && axis == array->rank - 1)
      fputs(", ", stdout);
    else if (index > 0)
      printf(",\n%*s", indent + 1, "");
    if (array->count > MOST_PRINTED_IN_FULL && index == EDGE_LENGTH && length - EDGE_LENGTH > index) {
      fputs("...", stdout);
      index = length - EDGE_LENGTH - 1;
    } else {
      print_block(array, axis + 1, position * (size_t)length + (size_t)index, indent + 1);
    }
  }
  putchar(']');
}

void tv_literal_print(const tv_array *array) {
  int indent = 0;
  for (int axis = 0; axis < array->rank; axis++)
    indent += printf("%" PRId64 "x", array->dimensions[axis]);
  indent += printf("%s=", tv_elements[array->element].name);
  if (array->count == 0)
    fputs("[]", stdout);
  else
    print_block(array, 0, 0, indent);
  putchar('\n');
}
