// Parses MLIR's types.
#include "compiler/read/text/parser.h"

#include <string.h>

// TV_ELEMENT_COUNT when the next word names no boolean, integer or float.
static tv_element peek_element(tv_parser *parser) {
  if (tv_is_at(parser, "index"))
    return TV_I64;
  const char *start = parser->next;
  parser->next += start[0] == 's' && start[1] == 'i'; // "si8" is "i8"
  tv_element element = 0;
  while (element < TV_ELEMENT_COUNT &&
         (tv_elements[element].kind > TV_KIND_FLOAT || !tv_is_at(parser, tv_elements[element].name)))
    element++;
  parser->next = start;
  return element;
}

bool tv_is_at_type(tv_parser *parser) {
  return tv_is_at(parser, "tensor") || tv_is_at(parser, "tuple") || tv_is_at(parser, "complex") ||
         tv_is_at(parser, "!") || peek_element(parser) != TV_ELEMENT_COUNT;
}

static int64_t parse_size(tv_parser *parser) {
  return tv_accept(parser, "?") ? TV_DYNAMIC : tv_parse_integer(parser);
}

static tv_integers parse_bounds(tv_parser *parser) {
  bool is_long_form = tv_accept(parser, "#stablehlo.type_extensions");
  if (!is_long_form && !tv_accept(parser, "#stablehlo.bounds"))
    tv_expected(parser, "#stablehlo.bounds, the one encoding of tensors that Trivet knows");
  tv_expect(parser, "<");
  if (is_long_form) {
    tv_expect(parser, "bounds");
    tv_expect(parser, "=");
    tv_expect(parser, "[");
  }
  TV_LIST(int64_t) bounds = {0};
  TV_FOR_EACH_ITEM(parser, is_long_form ? "]" : ">") {
    TV_PUSH(parser->arena, &bounds, parse_size(parser));
  }
  if (is_long_form)
    tv_expect(parser, ">");
  return (tv_integers){bounds.items, bounds.count};
}

static const tv_type *parse_tensor_body(tv_parser *parser) {
  if (tv_is_at(parser, "*"))
    tv_refuse_unranked(parser->arena);
  TV_LIST(int64_t) dims = {0};
  while (tv_is_at_digit(parser) || tv_is_at(parser, "?")) {
    TV_PUSH(parser->arena, &dims, parse_size(parser));
    if (tv_peek(parser) != 'x')
      tv_expected(parser, "`x`");
    parser->next++;
  }
  const tv_type *element = tv_parse_type(parser);
  tv_integers bounds = tv_accept(parser, ",") ? parse_bounds(parser) : (tv_integers){0};
  return tv_assemble_array_type(parser->types, element, (tv_integers){dims.items, dims.count}, bounds);
}

static const tv_type *parse_dialect_type(tv_parser *parser) {
  if (tv_accept(parser, "!stablehlo.token"))
    return tv_scalar_type(parser->types, TV_TOKEN);
  if (tv_accept(parser, "!stablehlo.future")) {
    tv_expect(parser, "<");
    const tv_type *value = tv_assemble_future_type(parser->arena, tv_parse_types(parser));
    tv_expect(parser, ">");
    return value;
  }
  if (strncmp(parser->next, "!quant.", strlen("!quant.")) == 0)
    tv_refuse_quantized(parser->arena);
  const tv_attribute *aliased = tv_parse_aliased(parser, tv_parse_name(parser, '!'));
  if (!aliased || aliased->kind != TV_ATTRIBUTE_TYPE)
    tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "the alias before this does not stand for a type");
  return aliased->type;
}

static const tv_type *parse_any_type(tv_parser *parser) {
  if (tv_is_at(parser, "!"))
    return parse_dialect_type(parser);
  const tv_type *type;
  if (tv_accept(parser, "tensor") || tv_accept(parser, "memref")) {
    tv_expect(parser, "<");
    type = parse_tensor_body(parser);
  } else if (tv_accept(parser, "complex")) {
    tv_expect(parser, "<");
    type = tv_assemble_complex_type(parser->types, tv_parse_type(parser));
  } else if (tv_accept(parser, "tuple")) {
    tv_expect(parser, "<");
    tv_type_list members = tv_is_at(parser, ">") ? (tv_type_list){0} : tv_parse_types(parser);
    type = tv_tuple_type(parser->types, members.count, members.items);
  } else {
    tv_element element = peek_element(parser);
    if (element == TV_ELEMENT_COUNT)
      tv_expected(parser, "a type, such as tensor<2x3xf32>");
    tv_parse_word(parser);
    return tv_scalar_type(parser->types, element);
  }
  tv_expect(parser, ">");
  return type;
}

const tv_type *tv_parse_type(tv_parser *parser) {
  tv_enter(parser);
  const tv_type *type = parse_any_type(parser);
  tv_leave(parser);
  return type;
}

tv_type_list tv_parse_types(tv_parser *parser) {
  tv_type_list types = {0};
  do
    TV_PUSH(parser->arena, &types, tv_parse_type(parser));
  while (tv_accept(parser, ","));
  return types;
}

tv_type_list tv_parse_result_types(tv_parser *parser) {
  tv_type_list types = {0};
  if (!tv_accept(parser, "(")) {
    TV_PUSH(parser->arena, &types, tv_parse_type(parser));
    return types;
  }
  TV_FOR_EACH_ITEM(parser, ")") {
    TV_PUSH(parser->arena, &types, tv_parse_type(parser));
  }
  return types;
}
