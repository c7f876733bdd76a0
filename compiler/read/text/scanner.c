// Scans the tokens of MLIR's text, and enforces the limits on nesting and alias expansion.
#include "compiler/read/read.h"
#include "compiler/read/text/parser.h"

#include <string.h>

enum { MAX_QUOTED = 24 };

void tv_open_parser(tv_parser *parser, tv_types *types, const void *bytes, size_t size) {
  const char *text = tv_arena_string(types->arena, bytes, size);
  const char *end = text + size;
  while (end > text && !end[-1]) // a C host may count its terminator
    end--;
  if (strncmp(text, TV_BYTE_ORDER_MARK, strlen(TV_BYTE_ORDER_MARK)) == 0)
    text += strlen(TV_BYTE_ORDER_MARK);
  *parser = (tv_parser){.types = types, .arena = types->arena, .start = text, .next = text, .end = end};
}

char tv_peek(tv_parser *parser) {
  for (const char *at = parser->next;; at++) {
    if (at[0] == '/' && at[1] == '/')
      at += strcspn(at, "\n");
    if (*at != ' ' && *at != '\t' && *at != '\r' && *at != '\n') {
      parser->next = at;
      return *at;
    }
  }
}

// The host's locale must not matter, so <ctype.h> is of no use.
static bool is_letter(char character) {
  return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z') || character == '_';
}

static bool is_word_character(char character) {
  return is_letter(character) || (character >= '0' && character <= '9') || character == '.' ||
         character == '$';
}

bool tv_is_at(tv_parser *parser, const char *token) {
  if (tv_peek(parser) != token[0])
    return false;
  size_t length = strlen(token);
  return strncmp(parser->next, token, length) == 0 &&
         !(is_word_character(token[length - 1]) && is_word_character(parser->next[length]));
}

bool tv_accept(tv_parser *parser, const char *token) {
  bool is_there = tv_is_at(parser, token);
  if (is_there)
    parser->next += strlen(token);
  return is_there;
}

void tv_expected(tv_parser *parser, const char *what) {
  tv_peek(parser);
  if (parser->next >= parser->end)
    tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "expected %s, but the text ends; is it cut short?", what);
  int length = 0;
  while (length < MAX_QUOTED && parser->next[length] > ' ' && parser->next[length] <= '~')
    length++;
  if (!length)
    tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "expected %s, but found the byte 0x%02x", what,
              (unsigned char)*parser->next);
  tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "expected %s, but found `%.*s`", what, length, parser->next);
}

void tv_expect(tv_parser *parser, const char *token) {
  if (!tv_accept(parser, token))
    tv_expected(parser, tv_arena_printf(parser->arena, "`%s`", token));
}

bool tv_has_next_item(tv_parser *parser, const char *closer) {
  if (tv_accept(parser, ","))
    return true;
  if (!tv_accept(parser, closer))
    tv_expected(parser, tv_arena_printf(parser->arena, "`,` or `%s`", closer));
  return false;
}

bool tv_is_at_word(tv_parser *parser) {
  return is_letter(tv_peek(parser));
}

const char *tv_parse_word(tv_parser *parser) {
  if (!tv_is_at_word(parser))
    tv_expected(parser, "a name");
  const char *start = parser->next;
  while (is_word_character(*parser->next))
    parser->next++;
  return tv_arena_string(parser->arena, start, (size_t)(parser->next - start));
}

tv_span tv_parse_name(tv_parser *parser, char sigil) {
  if (tv_peek(parser) != sigil || !is_word_character(parser->next[1]))
    tv_expected(parser, tv_arena_printf(parser->arena, "a name that starts with `%c`", sigil));
  const char *start = parser->next++;
  while (is_word_character(*parser->next) || (parser->next[0] == '-' && parser->next[1] != '>'))
    parser->next++;
  return (tv_span){start, (size_t)(parser->next - start)};
}

// Returns what lies between the quotes.
static tv_span skip_string(tv_parser *parser) {
  const char *start = parser->next + 1;
  const char *at = start;
  for (; *at != '"'; at += *at == '\\' && at[1] ? 2 : 1)
    if (!*at || *at == '\n')
      tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "this string has no closing quote on its line");
  parser->next = at + 1;
  return (tv_span){start, (size_t)(at - start)};
}

// Leaves `*at` on the last character of the escape.
static char unescape(tv_parser *parser, const char **at) {
  const char *escape = ++*at;
  if (*escape == '"' || *escape == '\\')
    return *escape;
  if (*escape == 'n' || *escape == 't')
    return *escape == 'n' ? '\n' : '\t';
  if (tv_hex_digit(escape[0]) < 0 || tv_hex_digit(escape[1]) < 0) {
    parser->next = escape;
    tv_expected(parser, "two hex digits after the backslash");
  }
  ++*at;
  return (char)(tv_hex_digit(escape[0]) * 16 + tv_hex_digit(escape[1]));
}

const tv_attribute *tv_parse_string(tv_parser *parser) {
  if (tv_peek(parser) != '"')
    tv_expected(parser, "a string");
  tv_span quoted = skip_string(parser);
  char *data = TV_NEW_ARRAY(parser->arena, char, quoted.length + 1);
  size_t length = 0;
  for (const char *at = quoted.start; at < quoted.start + quoted.length; at++)
    data[length++] = (char)(*at == '\\' ? unescape(parser, &at) : *at);
  tv_attribute *string = TV_NEW(parser->arena, tv_attribute);
  *string = (tv_attribute){.kind = TV_ATTRIBUTE_STRING, .string = {data, length}};
  return string;
}

const tv_attribute *tv_parse_symbol(tv_parser *parser) {
  if (tv_is_at(parser, "@\"")) {
    parser->next++;
    return tv_parse_string(parser);
  }
  tv_span name = tv_parse_name(parser, '@');
  return tv_string_attribute(parser->arena, name.start + 1, name.length - 1);
}

void tv_skip_to_closer(tv_parser *parser) {
  for (size_t open = 1; open > 0;) {
    char character = tv_peek(parser);
    if (!character)
      tv_expected(parser, "a closing bracket");
    if (character == '"') {
      skip_string(parser);
    } else if (!tv_accept(parser, "->")) {
      open += character == '(' || character == '[' || character == '{' || character == '<';
      open -= character == ')' || character == ']' || character == '}' || character == '>';
      parser->next++;
    }
  }
}

void tv_enter(tv_parser *parser) {
  if (++parser->depth > TV_MAX_NESTING)
    tv_refuse_nesting(parser->arena);
}

void tv_leave(tv_parser *parser) {
  parser->depth--;
}

const tv_attribute *tv_parse_aliased(tv_parser *parser, tv_span alias) {
  const char *text = tv_map_find(&parser->aliases, alias.start, alias.length);
  if (!text) {
    parser->next = alias.start;
    tv_expected(parser, "a type or attribute that Trivet knows, or an alias that is defined above");
  }
  const char *resume = parser->next;
  parser->next = text;
  const tv_attribute *value = tv_parse_attribute(parser);
  parser->aliased_size += (size_t)(parser->next - text);
  parser->next = resume;
  if (parser->aliased_size / TV_MAX_EXPANSION > (size_t)(parser->end - parser->start))
    tv_refuse_nesting(parser->arena);
  return value;
}

tv_position tv_position_here(tv_parser *parser) {
  tv_peek(parser);
  if (!parser->counted_to || parser->counted_to > parser->next) {
    parser->counted_to = parser->line_start = parser->start;
    parser->line = 1;
  }
  for (; parser->counted_to < parser->next; parser->counted_to++) {
    if (*parser->counted_to == '\n') {
      parser->line += parser->line < INT32_MAX;
      parser->line_start = parser->counted_to + 1;
    }
  }
  int column = (int)((parser->next - parser->line_start + 1) & INT32_MAX);
  return (tv_position){.file = TV_PROGRAM_TEXT, .line = parser->line, .column = column};
}
