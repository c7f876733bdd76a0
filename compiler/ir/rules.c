// The checks that come straight from the op table, and the helpers that type rules share.
#include "compiler/ir/rules.h"

#include <inttypes.h>
#include <string.h>

void tv_reject(const tv_inference *in, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  tv_status *status = tv_error_v(TV_INVALID_ARGUMENT, format, arguments);
  va_end(arguments);
  tv_arena_escape(in->types->arena, status);
}

const char *tv_name_of(const tv_inference *in, const tv_type *type) {
  return tv_type_name(in->types->arena, type);
}

static bool is_within_bound(const tv_type *type, int axis, int64_t size) {
  return !type->bounds || tv_size_fits(size, type->bounds[axis]);
}

bool tv_types_compatible(const tv_type *a, const tv_type *b) {
  if (a == b)
    return true;
  if (a->element != b->element || a->rank != b->rank || a->member_count != b->member_count)
    return false;
  for (int axis = 0; axis < a->rank; axis++)
    if (!tv_sizes_agree(a->dims[axis], b->dims[axis]) || !is_within_bound(a, axis, b->dims[axis]) ||
        !is_within_bound(b, axis, a->dims[axis]))
      return false;
  for (int i = 0; i < a->member_count; i++)
    if (!tv_types_compatible(a->members[i], b->members[i]))
      return false;
  return true;
}

void tv_infer_type(tv_inference *in, const tv_type *type) {
  TV_PUSH(in->types->arena, &in->results, type);
}

void tv_infer_array(tv_inference *in, tv_element element, const tv_shape *shape) {
  tv_infer_type(in, tv_array_type(in->types, element, shape->rank, shape->dims));
}

tv_shape tv_shape_of(const tv_type *type) {
  tv_shape shape;
  shape.rank = type->rank;
  for (int axis = 0; axis < type->rank; axis++)
    shape.dims[axis] = type->dims[axis];
  return shape;
}

void tv_append_size(const tv_inference *in, tv_shape *shape, int64_t size) {
  TV_REQUIRE(in, shape->rank < TV_MAX_RANK, "the result would have more than %d axes", TV_MAX_RANK);
  shape->dims[shape->rank++] = size;
}

static int64_t unless_overflow(const tv_inference *in, bool has_overflowed, const int64_t *size) {
  TV_REQUIRE(in, !has_overflowed && *size != TV_DYNAMIC, "a size does not fit 63 bits");
  return *size;
}

int64_t tv_add_sizes(const tv_inference *in, int64_t a, int64_t b) {
  int64_t sum;
  if (a == TV_DYNAMIC || b == TV_DYNAMIC)
    return TV_DYNAMIC;
  return unless_overflow(in, __builtin_add_overflow(a, b, &sum), &sum);
}

int64_t tv_multiply_sizes(const tv_inference *in, int64_t a, int64_t b) {
  int64_t product;
  if (a == TV_DYNAMIC || b == TV_DYNAMIC)
    return TV_DYNAMIC;
  return unless_overflow(in, __builtin_mul_overflow(a, b, &product), &product);
}

int64_t tv_divide_size(const tv_inference *in, int64_t size, int64_t divisor, const char *divisor_name) {
  TV_REQUIRE(in, divisor > 0, "%s must be positive, but is %" PRId64, divisor_name, divisor);
  if (size == TV_DYNAMIC)
    return TV_DYNAMIC;
  TV_REQUIRE(in, size % divisor == 0, "%s (%" PRId64 ") must divide the dimension of %" PRId64, divisor_name,
             divisor, size);
  return size / divisor;
}

int64_t tv_padded_size(const tv_inference *in, int64_t size, int64_t gap, int64_t low, int64_t high) {
  int64_t step = tv_add_sizes(in, gap, 1);
  int64_t spread = size ? tv_add_sizes(in, tv_multiply_sizes(in, tv_add_sizes(in, size, -1), step), 1) : 0;
  return tv_add_sizes(in, tv_add_sizes(in, spread, low), high);
}

int64_t tv_merge_sizes(const tv_inference *in, int64_t a, int64_t b, const char *what) {
  TV_REQUIRE(in, tv_sizes_agree(a, b), "%s must be equal, but are %" PRId64 " and %" PRId64, what, a, b);
  return a == TV_DYNAMIC ? b : a;
}

tv_shape tv_common_shape(const tv_inference *in, int first, int count) {
  tv_shape shape = tv_shape_of(tv_operand_type(in, first));
  for (int i = first + 1; i < first + count; i++) {
    const tv_type *type = tv_operand_type(in, i);
    TV_REQUIRE(in, type->rank == shape.rank, "operands %d and %d must have the same rank", first, i);
    for (int axis = 0; axis < shape.rank; axis++)
      shape.dims[axis] = tv_merge_sizes(in, shape.dims[axis], type->dims[axis], "the operands' dimensions");
  }
  return shape;
}

void tv_require_same_element(const tv_inference *in, int operand, int other) {
  TV_REQUIRE(in, tv_operand_type(in, operand)->element == tv_operand_type(in, other)->element,
             "operands %d and %d must have the same element type", operand, other);
}

void tv_require_scalar_like(const tv_inference *in, int operand, int like) {
  TV_REQUIRE(in, tv_operand_type(in, operand)->rank == 0, "operand %d must be a scalar", operand);
  tv_require_same_element(in, like, operand);
}

void tv_require_types(const tv_inference *in, const char *what, tv_values values, tv_type_list expected) {
  TV_REQUIRE(in, values.count == expected.count, "the number of %ss must be %d, but is %d", what,
             expected.count, values.count);
  for (int i = 0; i < values.count; i++)
    TV_REQUIRE(in, tv_types_compatible(values.items[i]->type, expected.items[i]),
               "%s %d must be %s, but is %s", what, i, tv_name_of(in, expected.items[i]),
               tv_name_of(in, values.items[i]->type));
}

tv_type_list tv_types_of(const tv_inference *in, tv_values values) {
  tv_type_list types = {0};
  for (int i = 0; i < values.count; i++)
    TV_PUSH(in->types->arena, &types, values.items[i]->type);
  return types;
}

void tv_require_index_list(const tv_inference *in, int operand, int count) {
  const tv_type *type = tv_operand_type(in, operand);
  TV_REQUIRE(in, tv_is_integer(type->element) && type->rank == 1 && type->count == count,
             "operand %d must be a list of %d integers", operand, count);
}

static void take_axis(const tv_inference *in, const char *name, int64_t axis, int rank, bool *used) {
  TV_REQUIRE(in, axis >= 0 && axis < rank, "`%s` names axis %" PRId64 ", but there are %d axes", name, axis,
             rank);
  if (!used)
    return;
  TV_REQUIRE(in, !used[axis], "`%s` names axis %" PRId64 ", which is already taken", name, axis);
  used[axis] = true;
}

int tv_checked_axis(const tv_inference *in, tv_integer_key key, int rank, bool *used) {
  int64_t axis = tv_node_integer(in->node, key);
  take_axis(in, tv_attribute_names[key], axis, rank, used);
  return (int)axis;
}

tv_integers tv_checked_axes(const tv_inference *in, tv_integers_key key, int rank, bool *used) {
  bool used_here[TV_MAX_RANK] = {0};
  tv_integers axes = tv_node_integers(in->node, key);
  for (int i = 0; i < axes.count; i++)
    take_axis(in, tv_attribute_names[key], axes.items[i], rank, used ? used : used_here);
  return axes;
}

const int64_t *tv_checked_list(const tv_inference *in, tv_integers_key key, int count, int64_t least) {
  tv_integers list = tv_node_integers(in->node, key);
  TV_REQUIRE(in, list.count == count, "`%s` must have %d items, but has %d", tv_attribute_names[key], count,
             list.count);
  for (int i = 0; i < count; i++)
    TV_REQUIRE(in, list.items[i] >= least, "`%s` holds %" PRId64 ", but the least allowed is %" PRId64,
               tv_attribute_names[key], list.items[i], least);
  return list.items;
}

static bool is_promotable(tv_element from, tv_element to) {
  bool is_same_family =
      tv_elements[from].kind == tv_elements[to].kind || (tv_is_integer(from) && tv_is_integer(to));
  return is_same_family && tv_elements[from].bits <= tv_elements[to].bits;
}

tv_values tv_require_reducer(const tv_inference *in, int region, int count) {
  const tv_block *body = in->node->regions.items[region];
  TV_REQUIRE(in, body->results.count == count, "the number of region results must be %d, but is %d", count,
             body->results.count);
  tv_type_list parameters = {0};
  for (int i = 0; i < 2 * count; i++) {
    const tv_type *type = body->results.items[i % count]->type;
    tv_element element = tv_operand_type(in, i % count)->element;
    TV_REQUIRE(in, type->rank == 0 && is_promotable(element, type->element),
               "region result %d must be a scalar that can hold %s, but is %s", i % count,
               tv_elements[element].name, tv_name_of(in, type));
    TV_PUSH(in->types->arena, &parameters, type);
  }
  tv_require_types(in, "region parameter", body->parameters, parameters);
  return body->results;
}

void tv_require_predicate(const tv_inference *in, const tv_block *region) {
  const tv_type *boolean = tv_scalar_type(in->types, TV_BOOL);
  tv_require_types(in, "region result", region->results, (tv_type_list){&boolean, 1, 1});
}

static void check_count(const tv_inference *in, const char *what, int count, int expected) {
  TV_REQUIRE(in, expected == TV_ANY_COUNT || count == expected, "the number of %ss must be %d, but is %d",
             what, expected, count);
}

static void check_elements(const tv_inference *in, const char *what, tv_values values, unsigned kinds) {
  for (int i = 0; i < values.count; i++) {
    tv_element element = values.items[i]->type->element;
    TV_REQUIRE(in, kinds >> tv_elements[element].kind & 1, "%s %d cannot be of type %s", what, i,
               tv_elements[element].name);
  }
}

static bool is_choice(const char *const *choices, const char *word) {
  while (*choices && strcmp(*choices, word) != 0)
    choices++;
  return *choices;
}

// Passes may omit an attribute that has a default. It then reads as zero or empty, which the rule checks.
static void check_attribute(const tv_inference *in, const tv_attribute_info *info) {
  const tv_attribute *value = tv_attributes_find(&in->node->attributes, info->name);
  TV_REQUIRE(in, value || info->presence != TV_REQUIRED, "the attribute `%s` is missing", info->name);
  if (!value || info->is_any_kind || info->presence == TV_DROPPED)
    return;
  TV_REQUIRE(in, value->kind == info->kind, "the attribute `%s` must be %s, but is %s", info->name,
             tv_attribute_kind_name(info->kind), tv_attribute_kind_name(value->kind));
  if (!info->choices || is_choice(info->choices, value->string.data))
    return;
  tv_text choices = {.arena = in->types->arena};
  for (int i = 0; info->choices[i]; i++)
    tv_text_printf(&choices, " %s", info->choices[i]);
  tv_reject(in, "the attribute `%s` is %.40s, but must be one of%s", info->name, value->string.data,
            tv_text_string(&choices));
}

static void check_row(const tv_inference *in) {
  const tv_node *node = in->node;
  const tv_op_info *row = &tv_ops[node->op];
  check_count(in, "operand", node->operands.count, row->operand_count);
  check_count(in, "result", node->results.count, row->result_count);
  bool has_body = tv_is_dynamic_op_call(node) && node->regions.count == 1;
  check_count(in, "region", node->regions.count, has_body ? 1 : row->region_count);
  check_elements(in, "operand", node->operands, row->element_kinds);
  check_elements(in, "result", node->results, row->element_kinds | ~(1U << TV_KIND_OPAQUE));
  for (int i = 0; i < row->attribute_count; i++)
    check_attribute(in, &row->attributes[i]);
}

tv_type_list tv_infer_results(tv_types *types, const tv_map *functions, const tv_node *node) {
  static void (*const rules[TV_OP_COUNT])(tv_inference *) = {
#define TV_OP(id, name, op_class, rule, ...) tv_rule_##rule,
#include "compiler/ir/ops.def"
#undef TV_OP
  };
  tv_inference in = {.types = types, .functions = functions, .node = node};
  check_row(&in);
  rules[node->op](&in);
  check_count(&in, "result", node->results.count, in.results.count);
  return in.results;
}
