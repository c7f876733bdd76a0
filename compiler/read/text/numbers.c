// Parses numbers and dense tensors. A literal precedes its type, so it is skipped first and parsed once the
// type is known.
#include "compiler/read/text/parser.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// No double has more significant digits than this.
enum { MAX_DIGITS = 800, MAX_EXPONENT = 1000000 };

static const char decimal_digits[] = "0123456789";

bool tv_is_at_digit(tv_parser *parser) {
  char character = tv_peek(parser);
  return character >= '0' && character <= '9';
}

int tv_hex_digit(char character) {
  if (character >= '0' && character <= '9')
    return character - '0';
  char lower = (char)(character | ('a' - 'A'));
  return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

static _Noreturn void refuse_range(tv_parser *parser, const char *start, tv_element element) {
  parser->next = start;
  tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "this number does not fit %s", tv_elements[element].name);
}

static uint64_t parse_magnitude(tv_parser *parser, int base) {
  const char *start = parser->next;
  uint64_t value = 0;
  for (int digit; (digit = tv_hex_digit(*parser->next)) >= 0 && digit < base; parser->next++)
    if (__builtin_mul_overflow(value, base, &value) || __builtin_add_overflow(value, digit, &value))
      refuse_range(parser, start, TV_U64);
  if (parser->next == start)
    tv_expected(parser, "a number");
  return value;
}

int64_t tv_parse_integer(tv_parser *parser) {
  bool is_negative = tv_accept(parser, "-");
  const char *start = parser->next;
  uint64_t magnitude = parse_magnitude(parser, 10);
  if (magnitude > INT64_MAX)
    refuse_range(parser, start, TV_I64);
  return is_negative ? -(int64_t)magnitude : (int64_t)magnitude;
}

tv_integers tv_parse_integers(tv_parser *parser) {
  TV_LIST(int64_t) list = {0};
  tv_expect(parser, "[");
  TV_FOR_EACH_ITEM(parser, "]") {
    TV_PUSH(parser->arena, &list, tv_parse_integer(parser));
  }
  return (tv_integers){list.items, list.count};
}

// strtod's decimal point is the locale's, so it gets digits and an exponent only.
static double parse_real_magnitude(tv_parser *parser) {
  char buffer[MAX_DIGITS + 32];
  const char *whole = parser->next;
  size_t whole_length = strspn(whole, decimal_digits);
  const char *fraction = whole + whole_length + (whole[whole_length] == '.');
  size_t fraction_length = strspn(fraction, decimal_digits);
  if (!whole_length || whole_length + fraction_length > MAX_DIGITS)
    tv_expected(parser, whole_length ? "a shorter number" : "a number");
  parser->next = fraction + fraction_length;

  int64_t exponent = 0;
  if (*parser->next == 'e' || *parser->next == 'E') {
    parser->next += parser->next[1] == '+' ? 2 : 1;
    exponent = tv_parse_integer(parser);
    if (exponent > MAX_EXPONENT || exponent < -MAX_EXPONENT)
      exponent = exponent > 0 ? MAX_EXPONENT : -MAX_EXPONENT;
  }
  snprintf(buffer, sizeof buffer, "%.*s%.*se%d", (int)whole_length, whole, (int)fraction_length, fraction,
           (int)exponent - (int)fraction_length);
  return strtod(buffer, NULL);
}

// A float in hex gives them directly, and a signed integer may be written unsigned.
uint64_t tv_parse_scalar(tv_parser *parser, tv_element element) {
  if (element == TV_BOOL && (tv_is_at(parser, "true") || tv_is_at(parser, "false")))
    return *tv_parse_word(parser) == 't';
  bool is_negative = tv_accept(parser, "-");
  const char *start = parser->next;
  bool is_hex = start[0] == '0' && start[1] == 'x';
  if (tv_is_float(element) && !is_hex) {
    double value = parse_real_magnitude(parser);
    if (value == 0 && !is_negative) // in a format with no zero, MLIR takes the smallest number
      return 0;
    return tv_encode_real(element, is_negative ? -value : value);
  }

  parser->next += is_hex ? 2 : 0;
  uint64_t magnitude = parse_magnitude(parser, is_hex ? 16 : 10);
  if (*parser->next == '.')
    refuse_range(parser, start, element);
  uint64_t mask = UINT64_MAX >> (64 - tv_elements[element].bits);
  uint64_t largest_negative = tv_is_signed(element) ? mask / 2 + 1 : 0;
  if (magnitude > (is_negative ? largest_negative : mask))
    refuse_range(parser, start, element);
  return (is_negative ? -magnitude : magnitude) & mask;
}

static tv_element parse_number_type(tv_parser *parser) {
  if (!tv_is_at_type(parser))
    tv_expected(parser, "a type");
  const char *start = parser->next;
  tv_element element = tv_parse_type(parser)->element;
  if (tv_is_complex(element) || tv_elements[element].kind == TV_KIND_OPAQUE) {
    parser->next = start;
    tv_expected(parser, "an integer or float type");
  }
  return element;
}

// In the pretty form, a colon after a number may instead begin the op's own types.
static bool accept_colon_of_number(tv_parser *parser) {
  const char *before = parser->next;
  if (tv_accept(parser, ":") && tv_is_at_word(parser) && !tv_is_at(parser, "tensor") &&
      !tv_is_at(parser, "tuple"))
    return true;
  parser->next = before;
  return false;
}

const tv_attribute *tv_parse_number(tv_parser *parser) {
  tv_peek(parser);
  const char *start = parser->next;
  size_t length = strspn(start, "0123456789abcdefABCDEFx.+-");
  bool is_real = !memchr(start, 'x', length) && strspn(start, "-0123456789") < length;
  parser->next += length;
  tv_element element = is_real ? TV_F64 : TV_I64;
  if (accept_colon_of_number(parser))
    element = parse_number_type(parser);

  const char *resume = parser->next;
  parser->next = start;
  uint64_t bits = tv_parse_scalar(parser, element);
  if (parser->next != start + length)
    tv_expected(parser, "the end of the number");
  parser->next = resume;
  return tv_number_attribute(parser->arena, element, bits);
}

// As in MLIR's raw form, true has every bit set.
static void append_scalar(tv_parser *parser, tv_text *data, tv_element element) {
  uint64_t bits = tv_parse_scalar(parser, element);
  if (element == TV_BOOL && bits)
    bits = UINT8_MAX;
  tv_text_append(data, &bits, (size_t)tv_elements[element].bytes);
}

static void append_element(tv_parser *parser, tv_text *data, tv_element element) {
  if (!tv_is_complex(element)) {
    append_scalar(parser, data, element);
    return;
  }
  tv_expect(parser, "(");
  append_scalar(parser, data, tv_real_element(element));
  tv_expect(parser, ",");
  append_scalar(parser, data, tv_real_element(element));
  tv_expect(parser, ")");
}

static void append_nested(tv_parser *parser, tv_text *data, const tv_type *type, int axis) {
  if (axis == type->rank) {
    append_element(parser, data, type->element);
    return;
  }
  tv_expect(parser, "[");
  const char *start = parser->next - 1;
  int64_t count = 0;
  TV_FOR_EACH_ITEM(parser, "]") {
    append_nested(parser, data, type, axis + 1);
    count++;
  }
  if (count != type->dims[axis]) {
    parser->next = start;
    tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "this list has %" PRId64 " items, which does not fit %s",
              count, tv_type_name(parser->arena, type));
  }
}

void tv_parse_hex_string(tv_parser *parser, tv_text *data) {
  if (strncmp(parser->next, "\"0x", 3) != 0)
    tv_expected(parser, "a string that starts with 0x");
  for (parser->next += 3; *parser->next != '"'; parser->next += 2) {
    if (tv_hex_digit(parser->next[0]) < 0 || tv_hex_digit(parser->next[1]) < 0)
      tv_expected(parser, "two hex digits");
    uint8_t byte = (uint8_t)(tv_hex_digit(parser->next[0]) * 16 + tv_hex_digit(parser->next[1]));
    tv_text_append(data, &byte, 1);
  }
  parser->next++;
}

static const tv_attribute *assemble(tv_parser *parser, const tv_type *type, const tv_text *data) {
  return tv_assemble_tensor(parser->arena, type, (const uint8_t *)tv_text_string(data), data->length);
}

const tv_attribute *tv_parse_dense(tv_parser *parser) {
  tv_expect(parser, "dense");
  tv_expect(parser, "<");
  const char *literal = parser->next;
  tv_skip_to_closer(parser);
  tv_expect(parser, ":");
  const tv_type *type = tv_parse_type(parser);
  const char *resume = parser->next;

  parser->next = literal;
  tv_check_constant_type(parser->arena, type);
  tv_text data = {.arena = parser->arena};
  if (tv_is_at(parser, "\""))
    tv_parse_hex_string(parser, &data);
  else if (tv_is_at(parser, "["))
    append_nested(parser, &data, type, 0);
  else if (!tv_is_at(parser, ">"))
    append_element(parser, &data, type->element);
  tv_expect(parser, ">");
  parser->next = literal;
  const tv_attribute *tensor = assemble(parser, type, &data);
  parser->next = resume;
  return tensor;
}

const tv_attribute *tv_parse_dense_array(tv_parser *parser) {
  tv_expect(parser, "array");
  tv_expect(parser, "<");
  tv_element element = parse_number_type(parser);
  tv_text data = {.arena = parser->arena};
  int64_t count = 0;
  tv_accept(parser, ":");
  TV_FOR_EACH_ITEM(parser, ">") {
    append_element(parser, &data, element);
    count++;
  }
  return assemble(parser, tv_array_type(parser->types, element, 1, &count), &data);
}
