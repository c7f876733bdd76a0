// Parses attributes. StableHLO's structures become dictionaries of their fields, and its enumerations
// strings.
#include "compiler/read/text/parser.h"

#include <string.h>

static const char *const structures[] = {"#stablehlo.channel_handle", "#stablehlo.dot",
                                         "#stablehlo.dot_algorithm",  "#stablehlo.gather",
                                         "#stablehlo.scatter",        "#stablehlo.replica_group_mesh_axes"};

static void parse_entries(tv_parser *parser, tv_attributes *attributes, const char *closer) {
  TV_FOR_EACH_ITEM(parser, closer) {
    if (tv_accept(parser, closer)) // a comma may follow the last
      return;
    const char *name = tv_is_at(parser, "\"") ? tv_parse_string(parser)->string.data : tv_parse_word(parser);
    tv_add_attribute(parser->arena, attributes, name,
                     tv_accept(parser, "=") ? tv_parse_attribute(parser)
                                            : tv_integer_attribute(parser->arena, 1));
  }
}

void tv_parse_optional_dictionary(tv_parser *parser, tv_attributes *attributes) {
  if (tv_accept(parser, "{"))
    parse_entries(parser, attributes, "}");
}

tv_attributes tv_parse_fields(tv_parser *parser) {
  tv_attributes fields = {0};
  tv_expect(parser, "<");
  parse_entries(parser, &fields, ">");
  return fields;
}

// A layout such as [b, 0, 1, f] has two lettered axes, and numbers its spatial ones.
typedef struct {
  const char *letters[2], *lettered_names[2], *spatial_name;
} layout_names;

static void parse_layout(tv_parser *parser, tv_attributes *attributes, const layout_names *names) {
  int64_t spatial[TV_MAX_INPUT_RANK];
  for (int i = 0; i < TV_MAX_INPUT_RANK; i++)
    spatial[i] = -1;
  int spatial_count = 0;
  int64_t axis = 0;
  tv_expect(parser, "[");
  TV_FOR_EACH_ITEM(parser, "]") {
    int letter = tv_is_at(parser, names->letters[1]);
    if (tv_accept(parser, names->letters[letter])) {
      tv_add_attribute(parser->arena, attributes, names->lettered_names[letter],
                       tv_integer_attribute(parser->arena, axis++));
      continue;
    }
    const char *start = parser->next;
    int64_t number = tv_is_at_digit(parser) ? tv_parse_integer(parser) : TV_MAX_INPUT_RANK;
    if (number >= TV_MAX_INPUT_RANK || spatial[number] >= 0) {
      parser->next = start;
      tv_expected(parser, tv_arena_printf(parser->arena, "`%s`, `%s` or the number of another spatial axis",
                                          names->letters[0], names->letters[1]));
    }
    spatial[number] = axis++;
    spatial_count++;
  }
  tv_add_attribute(parser->arena, attributes, names->spatial_name,
                   tv_integers_attribute(parser->arena, spatial, spatial_count));
}

void tv_parse_convolution_layouts(tv_parser *parser, tv_attributes *attributes) {
  static const layout_names input = {
      {"b", "f"}, {"input_batch_dimension", "input_feature_dimension"}, "input_spatial_dimensions"};
  static const layout_names kernel = {{"i", "o"},
                                      {"kernel_input_feature_dimension", "kernel_output_feature_dimension"},
                                      "kernel_spatial_dimensions"};
  static const layout_names output = {
      {"b", "f"}, {"output_batch_dimension", "output_feature_dimension"}, "output_spatial_dimensions"};
  parse_layout(parser, attributes, &input);
  tv_expect(parser, "x");
  parse_layout(parser, attributes, &kernel);
  tv_expect(parser, "->");
  parse_layout(parser, attributes, &output);
}

static const tv_attribute *parse_convolution(tv_parser *parser) {
  tv_attributes fields = {0};
  tv_expect(parser, "<");
  if (tv_accept(parser, "raw")) {
    parse_entries(parser, &fields, ">");
  } else {
    tv_parse_convolution_layouts(parser, &fields);
    tv_expect(parser, ">");
  }
  return tv_dictionary_attribute(parser->arena, fields);
}

static const tv_attribute *parse_operand_alias(tv_parser *parser) {
  tv_integers result_path = {0};
  tv_integers operand_path = {0};
  int64_t operand = 0;
  tv_expect(parser, "<");
  TV_FOR_EACH_ITEM(parser, ">") {
    bool is_result_path = tv_accept(parser, "output_tuple_indices");
    bool is_operand_path = !is_result_path && tv_accept(parser, "operand_tuple_indices");
    if (!is_result_path && !is_operand_path)
      tv_expect(parser, "operand_index");
    tv_expect(parser, "=");
    if (is_result_path)
      result_path = tv_parse_integers(parser);
    else if (is_operand_path)
      operand_path = tv_parse_integers(parser);
    else
      operand = tv_parse_integer(parser);
  }
  return tv_assemble_operand_alias(parser->arena, result_path, operand, operand_path);
}

static const tv_attribute *parse_word_as_string(tv_parser *parser) {
  const char *word = tv_parse_word(parser);
  return tv_string_attribute(parser->arena, word, strlen(word));
}

// "<comparison_direction LT>"
static const tv_attribute *parse_enumeration(tv_parser *parser) {
  tv_parse_word(parser);
  return parse_word_as_string(parser);
}

static const tv_attribute *parse_named_manual_axes(tv_parser *parser) {
  tv_expect(parser, "manual_axes");
  return tv_parse_manual_axes(parser);
}

static const tv_attribute *parse_in_angles(tv_parser *parser, const tv_attribute *(*parse)(tv_parser *)) {
  tv_expect(parser, "<");
  const tv_attribute *value = parse(parser);
  tv_expect(parser, ">");
  return value;
}

static const tv_attribute *parse_dialect_attribute(tv_parser *parser) {
  for (int i = 0; i < TV_COUNT_OF(structures); i++)
    if (tv_accept(parser, structures[i]))
      return tv_dictionary_attribute(parser->arena, tv_parse_fields(parser));
  if (tv_accept(parser, "#stablehlo"))
    return parse_in_angles(parser, parse_enumeration);
  if (tv_accept(parser, "#stablehlo.conv"))
    return parse_convolution(parser);
  if (tv_accept(parser, "#stablehlo.output_operand_alias"))
    return parse_operand_alias(parser);
  if (tv_accept(parser, "#stablehlo.mesh"))
    return tv_parse_stablehlo_mesh(parser);
  if (tv_accept(parser, "#stablehlo.axis_ref"))
    return tv_parse_stablehlo_axis(parser);
  if (tv_accept(parser, "#sdy.mesh"))
    return tv_parse_mesh(parser);
  if (tv_accept(parser, "#sdy.sharding"))
    return tv_parse_sharding(parser);
  if (tv_accept(parser, "#sdy.sharding_per_value"))
    return parse_in_angles(parser, tv_parse_shardings);
  if (tv_is_at(parser, "#sdy<manual_axes") && tv_accept(parser, "#sdy"))
    return parse_in_angles(parser, parse_named_manual_axes);

  tv_span name = tv_parse_name(parser, '#');
  if (tv_accept(parser, "<"))
    tv_skip_to_closer(parser);
  else if (!memchr(name.start, '.', name.length))
    return tv_parse_aliased(parser, name);
  return NULL;
}

static const tv_attribute *parse_list(tv_parser *parser) {
  tv_attribute_list list = {0};
  tv_expect(parser, "[");
  TV_FOR_EACH_ITEM(parser, "]") {
    const tv_attribute *item = tv_parse_attribute(parser);
    if (item)
      TV_PUSH(parser->arena, &list, item);
  }
  return tv_list_attribute(parser->arena, list);
}

static const tv_attribute *parse_signature(tv_parser *parser) {
  tv_type_list parameters = tv_parse_result_types(parser);
  tv_expect(parser, "->");
  return tv_assemble_signature(parser->types, parameters, tv_parse_result_types(parser));
}

static const tv_attribute *parse_word_attribute(tv_parser *parser) {
  if (tv_is_at(parser, "dense"))
    return tv_parse_dense(parser);
  if (tv_is_at(parser, "array"))
    return tv_parse_dense_array(parser);
  if (tv_is_at(parser, "dense_resource") || tv_is_at(parser, "sparse"))
    tv_refuse(parser->arena, TV_UNIMPLEMENTED,
              "resources and sparse constants are not supported; print the program with every constant in "
              "full, as dense<...>");
  if (tv_accept(parser, "true") || tv_accept(parser, "unit"))
    return tv_number_attribute(parser->arena, TV_BOOL, true);
  if (tv_accept(parser, "false"))
    return tv_number_attribute(parser->arena, TV_BOOL, false);
  if (tv_accept(parser, "none"))
    return NULL;
  const tv_attribute *word = parse_word_as_string(parser);
  if (*parser->next != '<' && *parser->next != '(')
    return word;
  parser->next++;
  tv_skip_to_closer(parser);
  return NULL;
}

static const tv_attribute *parse_any_attribute(tv_parser *parser) {
  tv_attributes entries = {0};
  switch (tv_peek(parser)) {
  case '"':
    return tv_parse_string(parser);
  case '@':
    return tv_parse_symbol(parser);
  case '#':
    return parse_dialect_attribute(parser);
  case '[':
    return parse_list(parser);
  case '(':
    return parse_signature(parser);
  case '{':
    tv_parse_optional_dictionary(parser, &entries);
    return tv_dictionary_attribute(parser->arena, entries);
  default:
    break;
  }
  if (tv_is_at_digit(parser) || tv_is_at(parser, "-"))
    return tv_parse_number(parser);
  if (tv_is_at_type(parser))
    return tv_type_attribute(parser->arena, tv_parse_type(parser));
  if (!tv_is_at_word(parser))
    tv_expected(parser, "an attribute's value");
  return parse_word_attribute(parser);
}

const tv_attribute *tv_parse_attribute(tv_parser *parser) {
  tv_enter(parser);
  const tv_attribute *value = parse_any_attribute(parser);
  tv_leave(parser);
  return value;
}

const tv_attribute *tv_parse_embedded(tv_types *types, const void *bytes, size_t size) {
  tv_parser parser;
  tv_open_parser(&parser, types, bytes, size);
  return tv_parse_attribute(&parser);
}
