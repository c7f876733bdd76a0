// Recursive descent on the text reader's scanner. For dumps written by hand, values may have any name, the
// line with `module` may be left out, and `//` starts a comment.
#include "compiler/read/dump.h"

#include "compiler/ir/print.h"
#include "compiler/read/bytecode/bytecode.h"
#include "compiler/read/text/parser.h"

#include <inttypes.h>
#include <math.h>

bool tv_is_dump(const void *bytes, size_t size) {
  static const char keyword[] = "function @";
  const char *start = bytes, *end = start + size;
  if (size >= strlen(TV_BYTECODE_MAGIC) && memcmp(start, TV_BYTECODE_MAGIC, strlen(TV_BYTECODE_MAGIC)) == 0)
    return false;
  if (size >= strlen(TV_BYTE_ORDER_MARK) &&
      memcmp(start, TV_BYTE_ORDER_MARK, strlen(TV_BYTE_ORDER_MARK)) == 0)
    start += strlen(TV_BYTE_ORDER_MARK);
  for (const char *at = start; (at = memmem(at, (size_t)(end - at), keyword, strlen(keyword))); at++) {
    const char *line = at;
    while (line > start && (line[-1] == ' ' || line[-1] == '\t'))
      line--;
    if (line == start || line[-1] == '\n')
      return true;
  }
  return false;
}

static _Noreturn void refuse_abbreviation(tv_parser *parser) {
  tv_refuse(
      parser->arena, TV_INVALID_ARGUMENT,
      "this value is abbreviated, as in `explain --stages`; take the dump from `trivet opt` or dump_dir");
}

static const tv_attribute *parse_whole_string(tv_parser *parser) {
  const tv_attribute *string = tv_parse_string(parser);
  if (tv_is_at(parser, "..."))
    refuse_abbreviation(parser);
  return string;
}

static tv_integers parse_integers(tv_parser *parser) {
  TV_LIST(int64_t) list = {0};
  tv_expect(parser, "[");
  TV_FOR_EACH_ITEM(parser, "]") {
    TV_PUSH(parser->arena, &list, (int64_t)tv_parse_scalar(parser, TV_I64));
  }
  return (tv_integers){list.items, list.count};
}

static uint64_t parse_element(tv_parser *parser, tv_element element) {
  if (tv_is_float(element) && tv_accept(parser, "inf"))
    return tv_encode_real(element, INFINITY);
  if (tv_is_float(element) && tv_accept(parser, "-inf"))
    return tv_encode_real(element, -INFINITY);
  return tv_parse_scalar(parser, element);
}

// The type follows the elements, so they are skipped first. Without one, it is `implied_type`.
static const tv_attribute *parse_tensor(tv_parser *parser, const tv_type *implied_type) {
  const char *start = parser->next;
  tv_expect(parser, "dense");
  tv_expect(parser, "<");
  const char *literal = parser->next;
  tv_skip_to_closer(parser);
  const tv_type *type = implied_type;
  if (!implied_type || tv_is_at(parser, ":")) {
    tv_expect(parser, ":");
    type = tv_parse_type(parser);
  }
  const char *resume = parser->next;

  parser->next = literal;
  tv_check_constant_type(parser->arena, type);
  tv_element part = tv_real_element(type->element);
  tv_text data = {.arena = parser->arena};
  if (tv_is_at(parser, "\"")) {
    tv_parse_hex_string(parser, &data);
    tv_expect(parser, ">");
    for (size_t i = 0; tv_elements[part].bits < 8 && i < data.length; i++)
      data.data[i] = (char)(data.data[i] & ((1 << tv_elements[part].bits) - 1));
  } else if (strncmp(literal + strspn(literal, "0123456789"), " elements", strlen(" elements")) == 0) {
    refuse_abbreviation(parser);
  } else {
    TV_FOR_EACH_ITEM(parser, ">") {
      uint64_t bits = parse_element(parser, part);
      tv_text_append(&data, &bits, (size_t)tv_elements[part].bytes);
    }
  }
  parser->next = start;
  bool is_splat = data.length == (size_t)tv_elements[type->element].bytes;
  if (!is_splat && data.length != (size_t)tv_type_bytes(type))
    tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "a constant of type %s needs one element or %" PRId64,
              tv_type_name(parser->arena, type), type->count);
  parser->next = resume;
  return tv_tensor_attribute(parser->arena, (tv_tensor){type, tv_text_string(&data), is_splat});
}

static const tv_attribute *parse_attribute(tv_parser *parser, const tv_type *implied_type);

// A name alone stands for true.
static tv_attributes parse_optional_dictionary(tv_parser *parser, const tv_type *implied_type) {
  tv_attributes entries = {0};
  if (!tv_accept(parser, "{"))
    return entries;
  TV_FOR_EACH_ITEM(parser, "}") {
    const char *name =
        tv_is_at(parser, "\"") ? parse_whole_string(parser)->string.data : tv_parse_word(parser);
    tv_add_attribute(parser->arena, &entries, name,
                     tv_accept(parser, "=") ? parse_attribute(parser, implied_type)
                                            : tv_number_attribute(parser->arena, TV_BOOL, true));
  }
  return entries;
}

static bool is_at_number(tv_parser *parser) {
  return tv_is_at_digit(parser) || tv_is_at(parser, "-");
}

static const tv_attribute *parse_list(tv_parser *parser) {
  bool is_marked = tv_accept(parser, "list");
  const char *start = parser->next;
  tv_expect(parser, "[");
  if (!is_marked && (is_at_number(parser) || tv_is_at(parser, "]"))) {
    parser->next = start;
    tv_integers integers = parse_integers(parser);
    return tv_integers_attribute(parser->arena, integers.items, integers.count);
  }
  tv_attribute_list list = {0};
  TV_FOR_EACH_ITEM(parser, "]") {
    TV_PUSH(parser->arena, &list, parse_attribute(parser, NULL));
  }
  return tv_list_attribute(parser->arena, list);
}

static const tv_attribute *parse_attribute(tv_parser *parser, const tv_type *implied_type) {
  const tv_attribute *value;
  tv_enter(parser);
  if (tv_is_at(parser, "\""))
    value = parse_whole_string(parser);
  else if (tv_is_at(parser, "[") || tv_is_at(parser, "list"))
    value = parse_list(parser);
  else if (tv_is_at(parser, "{"))
    value = tv_dictionary_attribute(parser->arena, parse_optional_dictionary(parser, NULL));
  else if (tv_is_at(parser, "dense"))
    value = parse_tensor(parser, implied_type);
  else if (is_at_number(parser))
    value = tv_parse_number(parser);
  else if (tv_is_at(parser, "true") || tv_is_at(parser, "false"))
    value = tv_number_attribute(parser->arena, TV_BOOL, tv_parse_scalar(parser, TV_BOOL));
  else if (tv_is_at_type(parser))
    value = tv_type_attribute(parser->arena, tv_parse_type(parser));
  else
    tv_expected(parser, "an attribute's value");
  tv_leave(parser);
  return value;
}

// What a function says of its parameters, or of its results.
typedef struct {
  TV_LIST(tv_attributes) attributes;
  TV_LIST(tv_array_tiling) tilings;
  bool is_tiled;
} signature_side;

static void expect_field(tv_parser *parser, const char *name) {
  tv_expect(parser, ",");
  tv_expect(parser, name);
  tv_expect(parser, "=");
}

static void parse_signature_entry(tv_parser *parser, signature_side *side) {
  TV_PUSH(parser->arena, &side->attributes, parse_optional_dictionary(parser, NULL));
  tv_array_tiling tiling = {0};
  for (tv_tiling_kind kind = 0; tv_tiling_kind_names[kind]; kind++) {
    if (!tv_accept(parser, tv_tiling_kind_names[kind]))
      continue;
    tv_expect(parser, "<");
    tiling = (tv_array_tiling){.kind = kind, .tiles = parse_integers(parser)};
    expect_field(parser, "partial_sums");
    tiling.partial_sum_count = tv_parse_integer(parser);
    expect_field(parser, "copies");
    tiling.copy_count = tv_parse_integer(parser);
    expect_field(parser, "partitions");
    tiling.partitions = parse_integers(parser);
    tv_expect(parser, ">");
    side->is_tiled = true;
  }
  TV_PUSH(parser->arena, &side->tilings, tiling);
}

static _Noreturn void refuse_name(tv_parser *parser, tv_span name, const char *problem) {
  parser->next = name.start;
  tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "%.*s %s", (int)tv_min((int64_t)name.length, 64), name.start,
            problem);
}

static void define(tv_parser *parser, tv_span name, tv_value *value) {
  void **place = tv_map_place(parser->arena, &parser->values, name.start, name.length);
  if (*place)
    refuse_name(parser, name, "is defined twice");
  *place = value;
  TV_PUSH(parser->arena, &parser->defined, place);
}

// Uses start on the line of their op, which tells them from the next op's results. `side` may be NULL.
static tv_values parse_uses(tv_parser *parser, signature_side *side) {
  tv_values values = {0};
  if (parser->next[strspn(parser->next, " \t")] != '%')
    return values;
  do {
    tv_span name = tv_parse_name(parser, '%');
    tv_value *value = tv_map_find(&parser->values, name.start, name.length);
    if (!value)
      refuse_name(parser, name, "is not defined above, in this block or one around it");
    TV_PUSH(parser->arena, &values, value);
    if (side)
      parse_signature_entry(parser, side);
  } while (tv_accept(parser, ","));
  return values;
}

static tv_op parse_op(tv_parser *parser) {
  if (!tv_is_at_word(parser))
    tv_expected(parser, "an op or `return`");
  const char *start = parser->next, *name = tv_parse_word(parser);
  for (tv_op op = 0; op < TV_OP_COUNT; op++)
    if (strcmp(tv_ops[op].name, name) == 0)
      return op;
  refuse_name(parser, (tv_span){start, strlen(name)}, "is not an op");
}

static tv_block *parse_block(tv_parser *parser, tv_function *function);

static void parse_node(tv_parser *parser, tv_block *block) {
  tv_node *node = tv_block_add_node(parser->module, block, TV_OP_COUNT, tv_position_here(parser));
  TV_LIST(tv_span) names = {0};
  if (tv_is_at(parser, "%")) {
    TV_FOR_EACH_ITEM(parser, "=") {
      TV_PUSH(parser->arena, &names, tv_parse_name(parser, '%'));
      tv_expect(parser, ":");
      tv_node_add_result(parser->module, block, node, tv_parse_type(parser));
    }
  }
  node->op = parse_op(parser);
  node->operands = parse_uses(parser, NULL);
  node->attributes = parse_optional_dictionary(
      parser, node->op == TV_OP_CONSTANT && names.count ? tv_result(node, 0)->type : NULL);
  while (tv_is_at(parser, "("))
    TV_PUSH(parser->arena, &node->regions, parse_block(parser, NULL));
  for (int i = 0; i < names.count; i++)
    define(parser, names.items[i], tv_result(node, i));
}

// `function` is NULL for a region.
static tv_block *parse_block(tv_parser *parser, tv_function *function) {
  tv_block *block = tv_block_create(parser->module);
  signature_side parameters = {0}, results = {0};
  int outer_count = parser->defined.count;
  tv_enter(parser);
  tv_expect(parser, "(");
  TV_FOR_EACH_ITEM(parser, ")") {
    tv_span name = tv_parse_name(parser, '%');
    tv_expect(parser, ":");
    define(parser, name, tv_block_add_parameter(parser->module, block, tv_parse_type(parser)));
    if (function)
      parse_signature_entry(parser, &parameters);
  }
  if (function) {
    function->has_bounded_results = tv_accept(parser, "has_bounded_results");
    function->remarks = tv_accept(parser, "remarks") ? parse_whole_string(parser)->string.data : NULL;
  }
  tv_expect(parser, "{");
  while (!tv_accept(parser, "return"))
    parse_node(parser, block);
  block->results = parse_uses(parser, function ? &results : NULL);
  tv_expect(parser, "}");
  tv_leave(parser);
  while (parser->defined.count > outer_count)
    *parser->defined.items[--parser->defined.count] = NULL;
  if (function) {
    function->parameter_attributes = parameters.attributes.items;
    function->result_attributes = results.attributes.items;
    function->parameter_tilings = parameters.is_tiled ? parameters.tilings.items : NULL;
    function->result_tilings = results.is_tiled ? results.tilings.items : NULL;
  }
  return block;
}

static int parse_device_count(tv_parser *parser) {
  tv_expect(parser, "=");
  tv_peek(parser);
  const char *start = parser->next;
  int64_t count = tv_parse_integer(parser);
  if (count < 1 || count > TV_MAX_GRID_SIZE)
    refuse_name(parser, (tv_span){start, (size_t)(parser->next - start)}, "is not a number of devices");
  return (int)count;
}

static tv_flags parse_flags(tv_parser *parser) {
  tv_expect(parser, "=");
  tv_integers given = parse_integers(parser);
  bool *items = TV_NEW_ARRAY(parser->arena, bool, given.count);
  for (int i = 0; i < given.count; i++)
    items[i] = given.items[i];
  return (tv_flags){items, given.count};
}

static void parse_grid(tv_parser *parser, tv_grid *grid) {
  tv_expect(parser, "{");
  TV_FOR_EACH_ITEM(parser, "}") {
    if (tv_accept(parser, "replicas"))
      grid->replica_count = parse_device_count(parser);
    else if (tv_accept(parser, "partitions"))
      grid->partition_count = parse_device_count(parser);
    else if (tv_accept(parser, "is_whole_program"))
      grid->is_whole_program = true;
    else if (tv_accept(parser, "free_parameters"))
      grid->free_parameters = parse_flags(parser);
    else if (tv_accept(parser, "free_results"))
      grid->free_results = parse_flags(parser);
    else if (tv_accept(parser, "can_reduce"))
      grid->support.can_reduce = true;
    else if (tv_accept(parser, "can_stride"))
      grid->support.can_stride = true;
    else if (tv_accept(parser, "spans_processes"))
      grid->support.spans_processes = true;
    else
      tv_expected(parser, "a field of the grid, such as `partitions`");
  }
}

static tv_status *parse_module(void *context) {
  tv_parser *parser = context;
  tv_module *module = parser->module;
  tv_grid *grid = TV_NEW(parser->arena, tv_grid);
  *grid = (tv_grid){.replica_count = 1, .partition_count = 1};
  module->grid = grid;
  if (tv_accept(parser, "module")) {
    module->name = tv_parse_symbol(parser)->string.data;
    module->attributes = parse_optional_dictionary(parser, NULL);
    if (tv_accept(parser, "grid"))
      parse_grid(parser, grid);
    TV_TRY(tv_check_grid_size(grid));
  }
  do {
    tv_function *function = TV_NEW(parser->arena, tv_function);
    function->position = tv_position_here(parser);
    tv_expect(parser, "function");
    function->name = tv_parse_symbol(parser)->string.data;
    function->body = parse_block(parser, function);
    TV_PUSH(parser->arena, &module->functions, function);
  } while (tv_peek(parser) || parser->next < parser->end);
  return NULL;
}

tv_status *tv_read_dump(tv_types *types, const void *bytes, size_t size, tv_module **out_module) {
  tv_parser parser;
  tv_open_parser(&parser, types, bytes, size);
  parser.module = tv_module_create(types, "main");
  tv_status *status = tv_arena_run(types->arena, parse_module, &parser);
  *out_module = status ? NULL : parser.module;
  if (!status)
    return NULL;
  tv_position at = tv_position_here(&parser);
  return tv_status_annotate(status, "%s:%d:%d", at.file, at.line, at.column);
}
