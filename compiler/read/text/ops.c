// Parses blocks, SSA names, and ops in MLIR's generic form:
//
//   %result = "name"(operands) <{properties}> (regions) {attributes} : (types) -> types
#include "compiler/read/text/parser.h"

#include <inttypes.h>
#include <string.h>

// "%name" or "%name:count", before an op.
typedef struct {
  tv_span name;
  int64_t count;
} result_group;

typedef TV_LIST(result_group) result_groups;

static void define(tv_parser *parser, tv_span name, tv_value **values, int count) {
  void **place = tv_map_place(parser->arena, &parser->values, name.start, name.length);
  if (*place) {
    parser->next = name.start;
    tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "%.*s is already defined; rename it", (int)name.length,
              name.start);
  }
  tv_values *group = TV_NEW(parser->arena, tv_values);
  *group = (tv_values){values, count, count};
  *place = group;
  TV_PUSH(parser->arena, &parser->defined, place);
}

tv_value *tv_parse_operand(tv_parser *parser) {
  tv_span name = tv_parse_name(parser, '%');
  const tv_values *group = tv_map_find(&parser->values, name.start, name.length);
  int64_t index = tv_accept(parser, "#") ? tv_parse_integer(parser) : 0;
  if (group && index >= 0 && index < group->count)
    return group->items[index];
  parser->next = name.start;
  if (group)
    tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "%.*s has no result %" PRId64, (int)name.length, name.start,
              index);
  tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "%.*s is not defined above, in this block or one around it",
            (int)name.length, name.start);
}

static bool accept_comma_before_operand(tv_parser *parser) {
  const char *before = parser->next;
  if (tv_accept(parser, ",") && tv_is_at(parser, "%"))
    return true;
  parser->next = before;
  return false;
}

tv_values tv_parse_operands(tv_parser *parser) {
  tv_values operands = {0};
  if (tv_is_at(parser, "%")) {
    do
      TV_PUSH(parser->arena, &operands, tv_parse_operand(parser));
    while (accept_comma_before_operand(parser));
  }
  return operands;
}

void tv_check_operand_types(tv_parser *parser, tv_values operands, tv_type_list types) {
  if (operands.count != types.count)
    tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "the op has %d operands, but lists types for %d",
              operands.count, types.count);
  for (int i = 0; i < operands.count; i++)
    if (operands.items[i]->type != types.items[i])
      tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "operand %d is %s, but the op lists it as %s", i,
                tv_type_name(parser->arena, operands.items[i]->type),
                tv_type_name(parser->arena, types.items[i]));
}

// Errors point at the start of the types.
static void parse_operand_types(tv_parser *parser, tv_values operands, tv_type_list (*parse)(tv_parser *)) {
  const char *start = parser->next;
  tv_type_list types = parse(parser);
  const char *resume = parser->next;
  parser->next = start;
  tv_check_operand_types(parser, operands, types);
  parser->next = resume;
}

void tv_parse_op_signature(tv_parser *parser, tv_written_op *written) {
  parse_operand_types(parser, written->operands, tv_parse_result_types);
  tv_expect(parser, "->");
  written->result_types = tv_parse_result_types(parser);
}

tv_written_parameters tv_parse_parameters(tv_parser *parser) {
  tv_written_parameters parameters = {0};
  tv_expect(parser, "(");
  TV_FOR_EACH_ITEM(parser, ")") {
    tv_written_parameter parameter = {.name = tv_parse_name(parser, '%')};
    tv_expect(parser, ":");
    parameter.type = tv_parse_type(parser);
    tv_parse_optional_dictionary(parser, &parameter.attributes);
    tv_note_optional_location(parser, NULL);
    TV_PUSH(parser->arena, &parameters, parameter);
  }
  return parameters;
}

void tv_parse_generic_head(tv_parser *parser, tv_written_op *written) {
  tv_expect(parser, "(");
  written->operands = tv_parse_operands(parser);
  tv_expect(parser, ")");
  if (tv_accept(parser, "<")) {
    tv_parse_optional_dictionary(parser, &written->attributes);
    tv_expect(parser, ">");
  }
}

void tv_parse_generic_tail(tv_parser *parser, tv_written_op *written) {
  tv_parse_optional_dictionary(parser, &written->attributes);
  tv_expect(parser, ":");
  tv_parse_op_signature(parser, written);
}

void tv_parse_generic_op(tv_parser *parser, tv_written_op *written) {
  tv_parse_generic_head(parser, written);
  if (tv_accept(parser, "(")) {
    TV_FOR_EACH_ITEM(parser, ")") {
      TV_PUSH(parser->arena, &written->regions, tv_parse_region(parser, (tv_written_parameters){0}));
    }
  }
  tv_parse_generic_tail(parser, written);
}

static bool is_one_of(const char *name, const char *const *names) {
  while (*names && strcmp(name, *names) != 0)
    names++;
  return *names;
}

static void add_field(tv_parser *parser, tv_op op, tv_attributes *flat, tv_named_attribute field) {
  bool is_channel_type = strcmp(field.name, "type") == 0;
  if (is_channel_type || strcmp(field.name, "handle") == 0)
    field.name = is_channel_type ? "channel_type" : "channel_id";
  if (tv_declared_attribute(op, field.name))
    TV_PUSH(parser->arena, flat, field);
  else if (!is_channel_type) // which only sends and receives keep
    tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "%s has no field `%.100s`", tv_ops[op].name, field.name);
}

// The fields of StableHLO's structures are attributes of their own in the graph.
static tv_attributes flatten_structures(tv_parser *parser, const tv_written_op *written) {
  static const char *const structures[] = {"algorithm",
                                           "channel_handle",
                                           "dimension_numbers",
                                           "dot_dimension_numbers",
                                           "scatter_dimension_numbers",
                                           NULL};
  tv_attributes flat = {0};
  for (int i = 0; i < written->attributes.count; i++) {
    tv_named_attribute entry = written->attributes.items[i];
    if (entry.value->kind == TV_ATTRIBUTE_DICTIONARY && written->op != TV_OP_CUSTOM_CALL &&
        is_one_of(entry.name, structures)) {
      for (int field = 0; field < entry.value->dictionary.count; field++)
        add_field(parser, written->op, &flat, entry.value->dictionary.items[field]);
    } else {
      TV_PUSH(parser->arena, &flat, entry);
    }
  }
  return flat;
}

static result_groups parse_result_names(tv_parser *parser) {
  result_groups groups = {0};
  if (!tv_is_at(parser, "%"))
    return groups;
  TV_FOR_EACH_ITEM(parser, "=") {
    result_group group = {.name = tv_parse_name(parser, '%')};
    group.count = tv_accept(parser, ":") ? tv_parse_integer(parser) : 1;
    TV_PUSH(parser->arena, &groups, group);
  }
  return groups;
}

static void name_results(tv_parser *parser, result_groups groups, tv_values results) {
  int named = 0;
  for (int i = 0; i < groups.count; i++) {
    int64_t count = groups.items[i].count;
    int left = results.count - named;
    if (count < 1 || count > left || (i == groups.count - 1 && count != left))
      tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "the names do not match the op's %d results",
                results.count);
    define(parser, groups.items[i].name, results.items + named, (int)count);
    named += (int)count;
  }
}

static tv_node *add_node(tv_parser *parser, tv_block *block, const tv_written_op *written) {
  tv_node *node = tv_block_add_node(parser->module, block, written->op, written->position);
  node->operands = written->operands;
  tv_assemble_attributes(parser->arena, node, flatten_structures(parser, written));
  for (int i = 0; i < written->regions.count; i++)
    TV_PUSH(parser->arena, &node->regions, written->regions.items[i]);
  for (int i = 0; i < written->result_types.count; i++)
    tv_node_add_result(parser->module, block, node, written->result_types.items[i]);
  return node;
}

static tv_values parse_return(tv_parser *parser, bool is_generic) {
  tv_written_op written = {0};
  if (is_generic) {
    tv_parse_generic_op(parser, &written);
  } else {
    tv_parse_optional_dictionary(parser, &written.attributes);
    written.operands = tv_parse_operands(parser);
    tv_parse_optional_dictionary(parser, &written.attributes);
    if (written.operands.count) {
      tv_expect(parser, ":");
      parse_operand_types(parser, written.operands, tv_parse_types);
    }
  }
  tv_note_optional_location(parser, NULL);
  return written.operands;
}

// Returns false after the block's return.
static bool parse_op(tv_parser *parser, tv_block *block) {
  static const char *const returns[] = {"return", "func.return", "stablehlo.return", "sdy.return", NULL};
  tv_written_op written = {.position = tv_position_here(parser)};
  const char *start = parser->next;
  result_groups groups = parse_result_names(parser);
  bool is_generic = tv_is_at(parser, "\"");
  if (!is_generic && !tv_is_at_word(parser))
    tv_expected(parser, groups.count ? "the name of an op" : "an op, or a return to end the block");
  const char *name_start = parser->next;
  const char *name = is_generic ? tv_parse_string(parser)->string.data : tv_parse_word(parser);
  if (is_one_of(name, returns)) {
    block->results = parse_return(parser, is_generic);
    return false;
  }
  written.op = tv_find_op(name);
  if (written.op == TV_OP_COUNT) {
    parser->next = name_start;
    tv_refuse_op(parser->arena, name);
  }
  (is_generic ? tv_parse_generic_op : tv_parse_pretty_op)(parser, &written);

  const char *resume = parser->next;
  parser->next = start;
  tv_node *node = add_node(parser, block, &written);
  name_results(parser, groups, node->results);
  parser->next = resume;
  tv_note_optional_location(parser, &node->position);
  return true;
}

tv_block *tv_parse_region(tv_parser *parser, tv_written_parameters parameters) {
  tv_expect(parser, "{");
  tv_enter(parser);
  if (!parameters.count && tv_is_at(parser, "^")) {
    tv_parse_name(parser, '^');
    if (tv_is_at(parser, "("))
      parameters = tv_parse_parameters(parser);
    tv_expect(parser, ":");
  }
  int outer_count = parser->defined.count;
  tv_block *block = tv_block_create(parser->module);
  for (int i = 0; i < parameters.count; i++)
    tv_block_add_parameter(parser->module, block, parameters.items[i].type);
  for (int i = 0; i < parameters.count; i++)
    define(parser, parameters.items[i].name, &block->parameters.items[i], 1);
  while (parse_op(parser, block))
    continue;
  tv_expect(parser, "}");
  while (parser->defined.count > outer_count)
    *parser->defined.items[--parser->defined.count] = NULL;
  tv_leave(parser);
  return block;
}
