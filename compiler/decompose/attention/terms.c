#include "compiler/decompose/attention/terms.h"

static void add_number(tv_text *key, int64_t number) {
  tv_text_append(key, &number, sizeof number);
}

static void add_lines(tv_text *key, const tv_lines *lines) {
  add_number(key, lines->value->id);
  tv_text_append(key, &lines->steps, sizeof lines->steps);
  add_number(key, lines->strides.count);
  for (int i = 0; i < lines->strides.count; i++)
    add_number(key, lines->strides.items[i]);
}

static const tv_score_term *intern(tv_term_table *table, tv_score_term term) {
  tv_text *key = &table->key;
  key->arena = table->arena;
  key->length = 0;
  const int64_t numbers[] = {term.kind, term.element, (int64_t)term.bits, term.op,
                             term.value ? term.value->id : -1};
  tv_text_append(key, numbers, sizeof numbers);
  tv_text_append(key, &term.steps, sizeof term.steps);
  for (int i = 0; term.lines && i < 2; i++)
    add_lines(key, &term.lines[i]);
  for (int i = 0; i < term.operand_count; i++) {
    const tv_score_term *operand = term.operands[i];
    add_number(key, operand->id);
    term.axes |= operand->axes;
    term.has_dot |= operand->has_dot;
    term.op_count = (int)tv_min((int64_t)term.op_count + operand->op_count + (i == 0), INT32_MAX);
  }
  tv_attributes_append_key(key, &term.attributes);
  void **place = tv_map_place(table->arena, &table->interned, key->data, key->length);
  term.id = (int)table->interned.count;
  if (!*place)
    *place = TV_COPY_ARRAY(table->arena, tv_score_term, &term, 1);
  return *place;
}

const tv_score_term *tv_constant_term(tv_term_table *table, tv_element element, uint64_t bits) {
  return intern(table, (tv_score_term){.kind = TV_TERM_CONSTANT, .element = element, .bits = bits});
}

const tv_score_term *tv_real_term(tv_term_table *table, tv_element element, double value) {
  return tv_constant_term(table, element, tv_encode_real(element, value));
}

const tv_score_term *tv_array_term(tv_term_table *table, tv_value *value, const tv_steps_along *steps) {
  return intern(table, (tv_score_term){.kind = TV_TERM_ARRAY,
                                       .element = value->type->element,
                                       .axes = tv_moving_axes(steps),
                                       .value = value,
                                       .steps = *steps});
}

const tv_score_term *tv_dot_term(tv_term_table *table, const tv_lines *rows, const tv_lines *keys) {
  const tv_lines both[2] = {*rows, *keys};
  return intern(table, (tv_score_term){.kind = TV_TERM_DOT,
                                       .element = table->element,
                                       .axes = tv_all_axes(&table->space),
                                       .has_dot = true,
                                       .lines = TV_COPY_ARRAY(table->arena, tv_lines, both, 2)});
}

const tv_score_term *tv_exponential_term(tv_term_table *table) {
  return intern(table, (tv_score_term){.kind = TV_TERM_EXPONENTIAL,
                                       .element = table->element,
                                       .axes = tv_all_axes(&table->space),
                                       .has_dot = true});
}

static const tv_score_term *op_term(tv_term_table *table, tv_op op, tv_element element,
                                    tv_attributes attributes, const tv_score_term *const *operands) {
  tv_score_term term = {.kind = TV_TERM_OP,
                        .element = element,
                        .op = op,
                        .attributes = attributes,
                        .operand_count = tv_ops[op].operand_count};
  memcpy(term.operands, operands, (size_t)term.operand_count * sizeof(tv_score_term *));
  return intern(table, term);
}

const tv_score_term *tv_term_like(tv_term_table *table, const tv_node *node,
                                  const tv_score_term *const *operands) {
  tv_element element = tv_result(node, 0)->type->element;
  if (node->op == TV_OP_CONVERT)
    return tv_converted_term(table, operands[0], element);
  tv_attributes declared = {0};
  for (int i = 0; i < node->attributes.count; i++)
    if (tv_declared_attribute(node->op, node->attributes.items[i].name))
      TV_PUSH(table->arena, &declared, node->attributes.items[i]);
  return op_term(table, node->op, element, declared, operands);
}

static bool is_wide_float(tv_element element) {
  return tv_is_float(element) && tv_elements[element].bits >= 16;
}

const tv_score_term *tv_converted_term(tv_term_table *table, const tv_score_term *a, tv_element element) {
  if (a->element == element)
    return a;
  // A double holds any narrower number, so this rounds once.
  if (a->kind == TV_TERM_CONSTANT && is_wide_float(element) &&
      (tv_is_float(a->element) || tv_elements[a->element].bits < 64 || a->bits == 0))
    return tv_real_term(table, element, tv_decode_real(a->element, a->bits));
  return op_term(table, TV_OP_CONVERT, element, (tv_attributes){0}, &a);
}

const tv_score_term *tv_binary_term(tv_term_table *table, tv_op op, const tv_score_term *a,
                                    const tv_score_term *b) {
  if (a->element == TV_BOOL && (op == TV_OP_AND || op == TV_OP_OR)) {
    if (a->kind == TV_TERM_CONSTANT)
      return (a->bits != 0) == (op == TV_OP_AND) ? b : a;
    if (b->kind == TV_TERM_CONSTANT || a == b)
      return (b->bits != 0) == (op == TV_OP_AND) ? a : b;
  }
  return op_term(table, op, a->element, (tv_attributes){0}, (const tv_score_term *[]){a, b});
}

const tv_score_term *tv_not_term(tv_term_table *table, const tv_score_term *a) {
  if (a->kind == TV_TERM_CONSTANT)
    return tv_constant_term(table, TV_BOOL, !a->bits);
  return tv_is_op_term(a, TV_OP_NOT) ? a->operands[0]
                                     : op_term(table, TV_OP_NOT, TV_BOOL, (tv_attributes){0}, &a);
}

const tv_score_term *tv_select_term(tv_term_table *table, const tv_score_term *condition,
                                    const tv_score_term *if_true, const tv_score_term *if_false) {
  if (if_true == if_false)
    return if_true;
  if (if_true->element == TV_BOOL && if_true->kind == TV_TERM_CONSTANT)
    return if_true->bits ? tv_binary_term(table, TV_OP_OR, condition, if_false)
                         : tv_binary_term(table, TV_OP_AND, tv_not_term(table, condition), if_false);
  if (if_true->element == TV_BOOL && if_false->kind == TV_TERM_CONSTANT)
    return if_false->bits ? tv_binary_term(table, TV_OP_OR, tv_not_term(table, condition), if_true)
                          : tv_binary_term(table, TV_OP_AND, condition, if_true);
  return op_term(table, TV_OP_SELECT, if_true->element, (tv_attributes){0},
                 (const tv_score_term *[]){condition, if_true, if_false});
}

const tv_score_term *tv_at_most_term(tv_term_table *table, const tv_score_term *a, const tv_score_term *b) {
  if (a->kind == TV_TERM_CONSTANT && b->kind == TV_TERM_CONSTANT)
    return tv_constant_term(table, TV_BOOL,
                            tv_decode_real(a->element, a->bits) <= tv_decode_real(b->element, b->bits));
  tv_node model = {.op = TV_OP_COMPARE};
  tv_node_set(table->arena, &model, TV_ATTR_COMPARISON_DIRECTION, tv_string_attribute(table->arena, "LE", 2));
  tv_node_set(table->arena, &model, TV_ATTR_COMPARE_TYPE, tv_string_attribute(table->arena, "NOTYPE", 6));
  return op_term(table, TV_OP_COMPARE, TV_BOOL, model.attributes, (const tv_score_term *[]){a, b});
}

bool tv_is_float_conversion(const tv_score_term *term) {
  return tv_is_op_term(term, TV_OP_CONVERT) && is_wide_float(term->element) &&
         is_wide_float(term->operands[0]->element);
}

int tv_equated_row_operand(const tv_term_table *table, const tv_score_term *term) {
  const tv_attribute *direction =
      tv_attributes_find(&term->attributes, tv_attribute_names[TV_ATTR_COMPARISON_DIRECTION]);
  const tv_attribute *order = tv_attributes_find(&term->attributes, tv_attribute_names[TV_ATTR_COMPARE_TYPE]);
  if (!tv_is_op_term(term, TV_OP_COMPARE) || strcmp(direction->string.data, "EQ") != 0 ||
      strcmp(order->string.data, "TOTALORDER") == 0 || !tv_is_float(term->operands[0]->element))
    return -1;
  int row = tv_is_row_term(table, term->operands[1]);
  return tv_is_row_term(table, term->operands[row]) ? row : -1;
}

bool tv_same_lines(const tv_lines *a, const tv_lines *b) {
  return a->value == b->value && memcmp(&a->steps, &b->steps, sizeof a->steps) == 0 &&
         a->strides.count == b->strides.count &&
         memcmp(a->strides.items, b->strides.items, (size_t)a->strides.count * sizeof(int64_t)) == 0;
}

void tv_find_inputs(tv_arena *arena, const tv_score_term *term, tv_map *visited, tv_score_terms *found) {
  void **place = tv_term_place(arena, visited, term);
  if (*place)
    return;
  *place = visited;
  if (term->kind == TV_TERM_ARRAY || term->kind == TV_TERM_DOT)
    TV_PUSH(arena, found, term);
  for (int i = 0; i < term->operand_count; i++)
    tv_find_inputs(arena, term->operands[i], visited, found);
}

tv_value *tv_g_term(tv_graph_builder *graph, const tv_score_term *term, const tv_dims *dims, tv_map *made) {
  tv_value *value = *tv_term_place(graph->arena, made, term), *operands[TV_COUNT_OF(term->operands)] = {0};
  if (value)
    return value;
  const tv_type *type = tv_g_type(graph, term->element, dims);
  if (term->kind == TV_TERM_CONSTANT) {
    value = tv_g_splat_bits(graph, type, term->bits);
  } else {
    TV_CHECK(graph->arena, term->kind == TV_TERM_OP);
    for (int i = 0; i < term->operand_count; i++)
      operands[i] = tv_g_term(graph, term->operands[i], dims, made);
    tv_node *node = tv_g_node(graph, term->op, operands, term->operand_count);
    for (int i = 0; i < term->attributes.count; i++)
      TV_PUSH(graph->arena, &node->attributes, term->attributes.items[i]);
    value = tv_g_result(graph, node, type);
  }
  return *tv_term_place(graph->arena, made, term) = value;
}
