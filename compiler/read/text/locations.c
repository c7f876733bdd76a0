// Parses MLIR locations. One that names a file replaces the op's line and column in the program's text.
#include "compiler/read/text/parser.h"

void tv_note_optional_location(tv_parser *parser, tv_position *position) {
  if (!tv_accept(parser, "loc"))
    return;
  tv_expect(parser, "(");
  if (position)
    TV_PUSH(parser->arena, &parser->locations, (tv_pending_location){parser->next, position});
  tv_skip_to_closer(parser);
}

static tv_position parse_location(tv_parser *parser);

// An alias that is undefined, as in an excerpt of a program, or that uses itself, reads as unknown.
static tv_position parse_aliased_location(tv_parser *parser) {
  tv_span name = tv_parse_name(parser, '#');
  void **place = tv_map_place(parser->arena, &parser->alias_positions, name.start, name.length);
  if (*place)
    return *(const tv_position *)*place;
  tv_position *position = TV_NEW(parser->arena, tv_position);
  *place = position;
  const char *text = tv_map_find(&parser->aliases, name.start, name.length);
  if (text && parser->depth < TV_MAX_NESTING / 2) {
    const char *resume = parser->next;
    parser->next = text;
    tv_expect(parser, "loc");
    tv_expect(parser, "(");
    *position = parse_location(parser);
    parser->next = resume;
  }
  return *position;
}

static int parse_coordinate(tv_parser *parser) {
  return tv_accept(parser, ":") ? (int)(tv_parse_integer(parser) & INT32_MAX) : 0;
}

// "file":1:2 to 3:4, or "name"(location)
static tv_position parse_quoted_location(tv_parser *parser) {
  const char *text = tv_parse_string(parser)->string.data;
  tv_position position = {0};
  if (!tv_is_at(parser, ":")) {
    if (tv_accept(parser, "(")) {
      position = parse_location(parser);
      tv_expect(parser, ")");
    }
    return tv_named_position(text, position);
  }
  position.file = text;
  position.line = parse_coordinate(parser);
  position.column = parse_coordinate(parser);
  if (tv_accept(parser, "to")) {
    if (tv_is_at_digit(parser))
      tv_parse_integer(parser);
    parse_coordinate(parser);
  }
  return position;
}

// Callers matter only while the position has no file, so the long chains of them stay unread.
static tv_position parse_first_position(tv_parser *parser, const char *opener, const char *separator) {
  tv_position position = {0};
  tv_expect(parser, opener);
  if (!tv_is_at(parser, "]")) {
    do
      position = tv_call_position(position, parse_location(parser));
    while (!position.file && tv_accept(parser, separator));
  }
  tv_skip_to_closer(parser);
  return position;
}

static tv_position parse_location(tv_parser *parser) {
  tv_position position = {0};
  tv_enter(parser);
  if (tv_is_at(parser, "#")) {
    position = parse_aliased_location(parser);
  } else if (tv_is_at(parser, "\"")) {
    position = parse_quoted_location(parser);
  } else if (tv_accept(parser, "callsite")) {
    position = parse_first_position(parser, "(", "at");
  } else if (tv_accept(parser, "fused")) {
    if (tv_accept(parser, "<"))
      tv_skip_to_closer(parser);
    position = parse_first_position(parser, "[", ",");
  } else if (!tv_accept(parser, "unknown")) {
    tv_expected(parser, "a location");
  }
  tv_leave(parser);
  return position;
}

void tv_resolve_locations(tv_parser *parser) {
  for (int i = 0; i < parser->locations.count; i++) {
    const tv_pending_location *pending = &parser->locations.items[i];
    parser->next = pending->text;
    *pending->position = tv_call_position(parse_location(parser), *pending->position);
  }
}
