// Parses ops in StableHLO's pretty form (MLIR's custom assembly). Most are operands, `keyword = value` for
// some attributes of their row in ops.def, a dictionary of the others, and types. A few have their own
// syntax.
#include "compiler/read/text/parser.h"

static void add(tv_parser *parser, tv_written_op *written, const char *name, const tv_attribute *value) {
  tv_add_attribute(parser->arena, &written->attributes, name, value);
}

static void add_integer(tv_parser *parser, tv_written_op *written, const char *name) {
  add(parser, written, name, tv_integer_attribute(parser->arena, tv_parse_integer(parser)));
}

static void expect_key(tv_parser *parser, const char *key) {
  tv_expect(parser, key);
  tv_expect(parser, "=");
}

// [0:4, 1:9:2]
static void parse_slice_ranges(tv_parser *parser, tv_written_op *written) {
  static const char *const names[] = {"start_indices", "limit_indices", "strides"};
  tv_attribute_list columns[3] = {0};
  tv_expect(parser, "[");
  TV_FOR_EACH_ITEM(parser, "]") {
    int64_t range[3];
    range[0] = tv_parse_integer(parser);
    tv_expect(parser, ":");
    range[1] = tv_parse_integer(parser);
    range[2] = tv_accept(parser, ":") ? tv_parse_integer(parser) : 1;
    for (int i = 0; i < 3; i++)
      TV_PUSH(parser->arena, &columns[i], tv_integer_attribute(parser->arena, range[i]));
  }
  for (int i = 0; i < 3; i++)
    add(parser, written, names[i], tv_list_attribute(parser->arena, columns[i]));
}

// [1] x [0]
static void parse_axis_pairs(tv_parser *parser, tv_written_op *written, const char *left, const char *right) {
  add(parser, written, left, tv_parse_attribute(parser));
  tv_expect(parser, "x");
  add(parser, written, right, tv_parse_attribute(parser));
}

// e8m7
static void parse_float_format(tv_parser *parser, tv_written_op *written) {
  for (const char *letter = "em"; *letter; letter++) {
    if (tv_peek(parser) != *letter)
      tv_expected(parser, "a format such as e8m7");
    parser->next++;
    add_integer(parser, written, *letter == 'e' ? "exponent_bits" : "mantissa_bits");
  }
}

static void parse_row_keyword(tv_parser *parser, tv_written_op *written) {
  const tv_op_info *row = &tv_ops[written->op];
  for (int i = 0; i < row->attribute_count; i++) {
    const tv_attribute_info *info = &row->attributes[i];
    const char *keyword = info->keyword ? info->keyword : info->name;
    if (tv_is_at(parser, keyword)) {
      expect_key(parser, keyword);
      add(parser, written, info->name, tv_parse_attribute(parser));
      return;
    }
  }
  tv_expected(parser, tv_arena_printf(parser->arena, "`:` or a keyword of %s", row->name));
}

static bool accept_key(tv_parser *parser, const tv_written_op *written, tv_op op, const char *key) {
  bool is_there = written->op == op && tv_accept(parser, key);
  if (is_there)
    tv_expect(parser, "=");
  return is_there;
}

static void parse_keyword(tv_parser *parser, tv_written_op *written) {
  if (written->op == TV_OP_DOT_GENERAL && tv_is_at(parser, "["))
    tv_refuse_scaled_dot(parser->arena);
  if (accept_key(parser, written, TV_OP_DOT_GENERAL, "batching_dims")) {
    parse_axis_pairs(parser, written, "lhs_batching_dimensions", "rhs_batching_dimensions");
  } else if (accept_key(parser, written, TV_OP_DOT_GENERAL, "contracting_dims")) {
    parse_axis_pairs(parser, written, "lhs_contracting_dimensions", "rhs_contracting_dimensions");
  } else if (accept_key(parser, written, TV_OP_DOT_GENERAL, "algorithm")) {
    add(parser, written, "algorithm", tv_dictionary_attribute(parser->arena, tv_parse_fields(parser)));
  } else if (accept_key(parser, written, TV_OP_REDUCE_PRECISION, "format")) {
    parse_float_format(parser, written);
  } else if (accept_key(parser, written, TV_OP_CONVOLUTION, "dim_numbers")) {
    tv_parse_convolution_layouts(parser, &written->attributes);
  } else if (accept_key(parser, written, TV_OP_CONVOLUTION, "window")) {
    tv_expect(parser, "{");
    TV_FOR_EACH_ITEM(parser, "}") {
      parse_row_keyword(parser, written);
    }
  } else {
    parse_row_keyword(parser, written);
  }
}

static void parse_keywords(tv_parser *parser, tv_written_op *written) {
  while (tv_accept(parser, ",") || tv_is_at_word(parser))
    parse_keyword(parser, written);
}

static void parse_before_operands(tv_parser *parser, tv_written_op *written) {
  switch (written->op) {
  case TV_OP_CALL:
  case TV_OP_CUSTOM_CALL:
    add(parser, written, written->op == TV_OP_CALL ? "callee" : "call_target_name", tv_parse_symbol(parser));
    break;
  case TV_OP_COMPOSITE:
    add(parser, written, "name", tv_parse_string(parser));
    break;
  case TV_OP_COMPARE:
    if (!tv_is_at_word(parser))
      tv_expected(parser, "a direction, such as LT");
    add(parser, written, "comparison_direction", tv_parse_attribute(parser));
    tv_expect(parser, ",");
    break;
  default:
    tv_parse_optional_dictionary(parser, &written->attributes);
    break;
  }
}

static void parse_after_operands(tv_parser *parser, tv_written_op *written) {
  switch (written->op) {
  case TV_OP_COMPARE:
    if (tv_accept(parser, ","))
      add(parser, written, "compare_type", tv_parse_attribute(parser));
    break;
  case TV_OP_SLICE:
    parse_slice_ranges(parser, written);
    break;
  case TV_OP_GET_TUPLE_ELEMENT:
    tv_expect(parser, "[");
    add_integer(parser, written, "index");
    tv_expect(parser, "]");
    break;
  case TV_OP_SHARDING_CONSTRAINT:
    add(parser, written, "sharding", tv_parse_sharding(parser));
    break;
  default:
    parse_keywords(parser, written);
    break;
  }
}

// Without an arrow, the list ends in the result's type, and the op's rule ties the operands to that.
static void parse_op_types(tv_parser *parser, tv_written_op *written) {
  tv_expect(parser, ":");
  if (tv_is_at(parser, "(")) {
    tv_parse_op_signature(parser, written);
    return;
  }
  tv_type_list types = tv_parse_types(parser);
  int result_count = tv_ops[written->op].result_count;
  if (tv_accept(parser, "->")) {
    tv_check_operand_types(parser, written->operands, types);
    written->result_types = tv_parse_result_types(parser);
  } else if (result_count == TV_ANY_COUNT) {
    written->result_types = types;
  } else if (result_count > 0) {
    TV_PUSH(parser->arena, &written->result_types, types.items[types.count - 1]);
  }
}

static void parse_common_form(tv_parser *parser, tv_written_op *written) {
  parse_before_operands(parser, written);
  bool has_parentheses = tv_accept(parser, "(");
  written->operands = tv_parse_operands(parser);
  parse_after_operands(parser, written);
  if (has_parentheses) {
    tv_expect(parser, ")");
    if (written->op == TV_OP_OPTIMIZATION_BARRIER && !written->operands.count)
      return;
    parse_keywords(parser, written);
  }
  tv_parse_optional_dictionary(parser, &written->attributes);
  parse_op_types(parser, written);
}

static void parse_constant(tv_parser *parser, tv_written_op *written) {
  if (tv_is_at(parser, "(")) {
    tv_parse_generic_op(parser, written);
    return;
  }
  tv_parse_optional_dictionary(parser, &written->attributes);
  const char *start = parser->next;
  const tv_attribute *value = tv_parse_attribute(parser);
  if (!value || value->kind != TV_ATTRIBUTE_TENSOR) {
    parser->next = start;
    tv_expected(parser, "a tensor, such as dense<1.0> : tensor<f32>");
  }
  add(parser, written, "value", value);
  TV_PUSH(parser->arena, &written->result_types, value->tensor.type);
}

// (%a = %x, %b = %y) : types attributes {...} cond {...} do {...}
static void parse_while(tv_parser *parser, tv_written_op *written) {
  tv_written_parameters parameters = {0};
  tv_expect(parser, "(");
  TV_FOR_EACH_ITEM(parser, ")") {
    tv_span name = tv_parse_name(parser, '%');
    tv_expect(parser, "=");
    tv_value *initial = tv_parse_operand(parser);
    TV_PUSH(parser->arena, &written->operands, initial);
    TV_PUSH(parser->arena, &parameters, (tv_written_parameter){.name = name, .type = initial->type});
  }
  if (parameters.count) {
    tv_expect(parser, ":");
    written->result_types = tv_parse_types(parser);
    tv_check_operand_types(parser, written->operands, written->result_types);
  }
  if (tv_accept(parser, "attributes"))
    tv_parse_optional_dictionary(parser, &written->attributes);
  tv_expect(parser, "cond");
  TV_PUSH(parser->arena, &written->regions, tv_parse_region(parser, parameters));
  tv_expect(parser, "do");
  TV_PUSH(parser->arena, &written->regions, tv_parse_region(parser, parameters));
}

// The region that `applies <op>` stands for.
static tv_block *parse_applied_op(tv_parser *parser, const tv_written_op *written) {
  tv_peek(parser);
  const char *start = parser->next;
  tv_op op = tv_find_op(tv_parse_word(parser));
  if (op == TV_OP_COUNT || tv_ops[op].op_class != TV_CLASS_ELEMENTWISE) {
    parser->next = start;
    tv_expected(parser, "an elementwise op, such as stablehlo.add");
  }
  const tv_type *input = written->operands.items[0]->type;
  if (tv_elements[input->element].kind == TV_KIND_OPAQUE)
    tv_refuse(parser->arena, TV_INVALID_ARGUMENT, "only tensors can be reduced");
  const tv_type *scalar = tv_scalar_type(parser->types, input->element);
  tv_block *body = tv_block_create(parser->module);
  tv_node *node = tv_block_add_node(parser->module, body, op, written->position);
  for (int i = 0; i < 2; i++)
    TV_PUSH(parser->arena, &node->operands, tv_block_add_parameter(parser->module, body, scalar));
  TV_PUSH(parser->arena, &body->results, tv_node_add_result(parser->module, body, node, scalar));
  return body;
}

// reducer(%a0: t, %b0: t) (%a1: u, %b1: u) {...}, whose parameters are %a0, %a1, %b0, %b1.
static tv_block *parse_reducer(tv_parser *parser, int count) {
  tv_written_parameters parameters = {TV_NEW_ARRAY(parser->arena, tv_written_parameter, 2 * count), 2 * count,
                                      2 * count};
  tv_expect(parser, "reducer");
  for (int i = 0; i < count; i++) {
    const char *start = parser->next;
    tv_written_parameters pair = tv_parse_parameters(parser);
    if (pair.count != 2) {
      parser->next = start;
      tv_expected(parser, "two parameters");
    }
    parameters.items[i] = pair.items[0];
    parameters.items[count + i] = pair.items[1];
  }
  return tv_parse_region(parser, parameters);
}

// (%x init: %i), (%y init: %j) [applies <op>] across dimensions = [...] : types [reducer ...]
static void parse_reduce(tv_parser *parser, tv_written_op *written) {
  tv_values initials = {0};
  do {
    tv_expect(parser, "(");
    TV_PUSH(parser->arena, &written->operands, tv_parse_operand(parser));
    tv_expect(parser, "init");
    tv_expect(parser, ":");
    TV_PUSH(parser->arena, &initials, tv_parse_operand(parser));
    tv_expect(parser, ")");
  } while (tv_accept(parser, ","));
  for (int i = 0; i < initials.count; i++)
    TV_PUSH(parser->arena, &written->operands, initials.items[i]);

  tv_block *body = tv_accept(parser, "applies") ? parse_applied_op(parser, written) : NULL;
  tv_expect(parser, "across");
  parse_row_keyword(parser, written);
  tv_parse_generic_tail(parser, written);
  TV_PUSH(parser->arena, &written->regions, body ? body : parse_reducer(parser, initials.count));
}

static void parse_manual_computation(tv_parser *parser, tv_written_op *written) {
  tv_parse_generic_head(parser, written);
  expect_key(parser, "in_shardings");
  add(parser, written, "in_shardings", tv_parse_shardings(parser));
  expect_key(parser, "out_shardings");
  add(parser, written, "out_shardings", tv_parse_shardings(parser));
  expect_key(parser, "manual_axes");
  add(parser, written, "manual_axes", tv_parse_manual_axes(parser));
  tv_written_parameters parameters = tv_parse_parameters(parser);
  TV_PUSH(parser->arena, &written->regions, tv_parse_region(parser, parameters));
  tv_parse_generic_tail(parser, written);
}

void tv_parse_pretty_op(tv_parser *parser, tv_written_op *written) {
  switch (written->op) {
  case TV_OP_CONSTANT:
    parse_constant(parser, written);
    break;
  case TV_OP_WHILE:
    parse_while(parser, written);
    break;
  case TV_OP_REDUCE:
    parse_reduce(parser, written);
    break;
  case TV_OP_MANUAL_COMPUTATION:
    parse_manual_computation(parser, written);
    break;
  default:
    parse_common_form(parser, written);
    break;
  }
}
