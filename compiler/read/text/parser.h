// The StableHLO text parser: recursive descent over the characters, with no separate lexer. Bad input escapes
// from the arena, and the parser's position becomes the error's line and column.
#ifndef TRIVET_COMPILER_READ_TEXT_PARSER_H
#define TRIVET_COMPILER_READ_TEXT_PARSER_H

#include "compiler/read/assemble.h"

#define TV_BYTE_ORDER_MARK "\xef\xbb\xbf"

// A piece of the text.
typedef struct {
  const char *start;
  size_t length;
} tv_span;

typedef struct {
  const char *text;
  tv_position *position;
} tv_pending_location;

typedef struct {
  tv_types *types;
  tv_arena *arena;
  const char *start, *next, *end; // a copy of the text, with a terminator
  int depth;

  const char *counted_to, *line_start; // lines are counted once, as positions are asked for
  int line;

  tv_map aliases;      // from "#name" or "!name" to the text that it stands for
  size_t aliased_size; // of all the text that has been read again through aliases
  tv_map alias_positions;
  TV_LIST(tv_pending_location) locations;

  tv_module *module;
  tv_attributes meshes;
  tv_map values;            // from "%name" to tv_values
  TV_LIST(void **) defined; // the places in `values` that are now filled
} tv_parser;

// Runs the statement that follows for each item of a list with commas, whose opener has been read.
#define TV_FOR_EACH_ITEM(parser, closer)                                                                     \
  for (bool has_item = !tv_accept(parser, closer); has_item; has_item = tv_has_next_item(parser, closer))

// scanner.c. Each of these first skips white space and comments.
void tv_open_parser(tv_parser *parser, tv_types *types, const void *bytes, size_t size);
char tv_peek(tv_parser *parser);
// A token that ends in a letter matches only a whole word.
bool tv_is_at(tv_parser *parser, const char *token);
bool tv_accept(tv_parser *parser, const char *token);
void tv_expect(tv_parser *parser, const char *token);
_Noreturn void tv_expected(tv_parser *parser, const char *what);
bool tv_has_next_item(tv_parser *parser, const char *closer);
bool tv_is_at_word(tv_parser *parser);
const char *tv_parse_word(tv_parser *parser);
// A name with its sigil, such as "%0" or "#loc".
tv_span tv_parse_name(tv_parser *parser, char sigil);
// The results of these two are strings.
const tv_attribute *tv_parse_string(tv_parser *parser);
const tv_attribute *tv_parse_symbol(tv_parser *parser);
// Skips past the bracket that closes the innermost open one.
void tv_skip_to_closer(tv_parser *parser);
void tv_enter(tv_parser *parser);
void tv_leave(tv_parser *parser);
// Parses the text that an alias stands for, as if it stood in the alias's place.
const tv_attribute *tv_parse_aliased(tv_parser *parser, tv_span alias);
tv_position tv_position_here(tv_parser *parser);

// numbers.c
bool tv_is_at_digit(tv_parser *parser);
int tv_hex_digit(char character);            // -1 for any other character
int64_t tv_parse_integer(tv_parser *parser); // decimal
tv_integers tv_parse_integers(tv_parser *parser);
uint64_t tv_parse_scalar(tv_parser *parser, tv_element element); // gives the stored bits
void tv_parse_hex_string(tv_parser *parser, tv_text *data);      // at "0x..."; appends its bytes
// These are at the number, "dense" or "array", and give a number or a tensor.
const tv_attribute *tv_parse_number(tv_parser *parser);
const tv_attribute *tv_parse_dense(tv_parser *parser);
const tv_attribute *tv_parse_dense_array(tv_parser *parser);

// types.c. An element type becomes the type of a scalar.
bool tv_is_at_type(tv_parser *parser);
const tv_type *tv_parse_type(tv_parser *parser);
tv_type_list tv_parse_types(tv_parser *parser);        // one or more, with commas
tv_type_list tv_parse_result_types(tv_parser *parser); // one, or any number in parentheses

// attributes.c. An unknown attribute is NULL.
const tv_attribute *tv_parse_attribute(tv_parser *parser);
void tv_parse_optional_dictionary(tv_parser *parser, tv_attributes *attributes);
tv_attributes tv_parse_fields(tv_parser *parser); // <name = value, ...>
void tv_parse_convolution_layouts(tv_parser *parser, tv_attributes *attributes);
// A type or an attribute that bytecode holds as text.
const tv_attribute *tv_parse_embedded(tv_types *types, const void *bytes, size_t size);

// sharding.c
const tv_attribute *tv_parse_mesh(tv_parser *parser);
const tv_attribute *tv_parse_stablehlo_mesh(tv_parser *parser);
const tv_attribute *tv_parse_stablehlo_axis(tv_parser *parser);
const tv_attribute *tv_parse_sharding(tv_parser *parser);
const tv_attribute *tv_parse_shardings(tv_parser *parser);
const tv_attribute *tv_parse_manual_axes(tv_parser *parser);

// locations.c. Locations use aliases that are defined later, so they are noted first and resolved last.
// `position` may be NULL.
void tv_note_optional_location(tv_parser *parser, tv_position *position);
void tv_resolve_locations(tv_parser *parser);

// An op as it was written.
typedef struct {
  tv_op op;
  tv_position position;
  tv_values operands;
  tv_attributes attributes;
  TV_LIST(tv_block *) regions;
  tv_type_list result_types;
} tv_written_op;

typedef struct {
  tv_span name;
  const tv_type *type;
  tv_attributes attributes;
} tv_written_parameter;

typedef TV_LIST(tv_written_parameter) tv_written_parameters;

// ops.c: values, blocks and the generic form.
tv_value *tv_parse_operand(tv_parser *parser);
// Any number, with commas. A comma after the last stays unread.
tv_values tv_parse_operands(tv_parser *parser);
void tv_check_operand_types(tv_parser *parser, tv_values operands, tv_type_list types);
void tv_parse_op_signature(tv_parser *parser, tv_written_op *written); // (types) -> types
tv_written_parameters tv_parse_parameters(tv_parser *parser);
// A block in braces. With no `parameters`, it may name its own after a label.
tv_block *tv_parse_region(tv_parser *parser, tv_written_parameters parameters);
// Parses what follows the name of a generic op, up to its regions, and what follows those.
void tv_parse_generic_head(tv_parser *parser, tv_written_op *written);
void tv_parse_generic_tail(tv_parser *parser, tv_written_op *written);
void tv_parse_generic_op(tv_parser *parser, tv_written_op *written);

// pretty.c: what follows the name of an op in the pretty form.
void tv_parse_pretty_op(tv_parser *parser, tv_written_op *written);

// module.c
TV_MUST_USE tv_status *tv_read_text(tv_module *module, const void *bytes, size_t size);

#endif
