// Type rules of calls, branches, loops, tuples and tokens.
#include "compiler/ir/rules.h"

#include <inttypes.h>
#include <string.h>

static const tv_function *find_function(const tv_inference *in, const char *name) {
  const tv_function *function = tv_map_find(in->functions, name, strlen(name));
  TV_REQUIRE(in, function, "the module has no function @%.200s", name);
  return function;
}

static void infer_call(tv_inference *in, tv_string_key key) {
  const tv_block *body = find_function(in, tv_node_string(in->node, key))->body;
  tv_require_types(in, "operand", in->node->operands, tv_types_of(in, body->parameters));
  in->results = tv_types_of(in, body->results);
}

void tv_rule_call(tv_inference *in) {
  infer_call(in, TV_ATTR_CALLEE);
}

void tv_rule_composite(tv_inference *in) {
  infer_call(in, TV_ATTR_DECOMPOSITION);
}

void tv_rule_async_start(tv_inference *in) {
  const tv_block *body = in->node->regions.items[0];
  tv_require_types(in, "operand", in->node->operands, tv_types_of(in, body->parameters));
  in->results = tv_types_of(in, body->results);
}

static void infer_declared(tv_inference *in) {
  in->results = tv_types_of(in, in->node->results);
}

static tv_attribute_list list_of(const tv_inference *in, tv_list_key key, tv_attribute_kind kind) {
  const tv_attribute *attribute = tv_node_attribute(in->node, key);
  tv_attribute_list list = attribute ? attribute->list : (tv_attribute_list){0};
  for (int i = 0; i < list.count; i++)
    TV_REQUIRE(in, list.items[i]->kind == kind, "item %d of `%s` must be %s", i, tv_attribute_names[key],
               tv_attribute_kind_name(kind));
  return list;
}

static void require_layouts(const tv_inference *in, tv_list_key key, int count, const tv_type *const *types) {
  tv_attribute_list layouts = list_of(in, key, TV_ATTRIBUTE_TENSOR);
  TV_REQUIRE(in, !layouts.count || layouts.count == count, "`%s` must have %d items", tv_attribute_names[key],
             count);
  for (int i = 0; i < layouts.count; i++) {
    const tv_tensor *order = &layouts.items[i]->tensor;
    bool used[TV_MAX_RANK] = {0};
    bool is_permutation = order->type->element == TV_I64 && order->type->count == types[i]->rank;
    for (int place = 0; is_permutation && place < types[i]->rank; place++) {
      uint64_t axis = tv_tensor_bits(order, place);
      is_permutation = axis < (uint64_t)types[i]->rank && !used[axis];
      if (is_permutation)
        used[axis] = true;
    }
    TV_REQUIRE(in, is_permutation, "item %d of `%s` must list each axis of %s once", i,
               tv_attribute_names[key], tv_name_of(in, types[i]));
  }
}

static const tv_attribute *alias_field(const tv_inference *in, const tv_attribute *alias, const char *name,
                                       tv_attribute_kind kind) {
  const tv_attribute *field = tv_attributes_find(&alias->dictionary, name);
  TV_REQUIRE(in, field && field->kind == kind, "an alias's `%s` must be %s", name,
             tv_attribute_kind_name(kind));
  return field;
}

static const tv_type *member_at(const tv_inference *in, const tv_type *type, tv_integers path) {
  for (int i = 0; i < path.count; i++) {
    TV_REQUIRE(in, path.items[i] >= 0 && path.items[i] < type->member_count, "%s has no member %" PRId64,
               tv_name_of(in, type), path.items[i]);
    type = type->members[path.items[i]];
  }
  return type;
}

static void require_alias(const tv_inference *in, const tv_attribute *alias, const tv_type *output) {
  int64_t index = alias_field(in, alias, "operand_index", TV_ATTRIBUTE_INTEGER)->integer;
  TV_REQUIRE(in, index >= 0 && index < in->node->operands.count, "there is no operand %" PRId64 " to alias",
             index);
  const tv_type *from =
      member_at(in, tv_operand_type(in, (int)index),
                alias_field(in, alias, "operand_tuple_indices", TV_ATTRIBUTE_INTEGERS)->integers);
  const tv_type *to =
      member_at(in, output, alias_field(in, alias, "output_tuple_indices", TV_ATTRIBUTE_INTEGERS)->integers);
  TV_REQUIRE(in, tv_types_compatible(from, to), "%s cannot alias %s", tv_name_of(in, to),
             tv_name_of(in, from));
}

// The pass that handles a call target checks its operands. Layouts and aliases treat several results as one
// tuple.
void tv_rule_custom_call(tv_inference *in) {
  infer_declared(in);
  tv_attribute_list called = list_of(in, TV_ATTR_CALLED_COMPUTATIONS, TV_ATTRIBUTE_STRING);
  for (int i = 0; i < called.count; i++)
    find_function(in, called.items[i]->string.data);

  const tv_type *output = in->results.count == 1
                              ? in->results.items[0]
                              : tv_tuple_type(in->types, in->results.count, in->results.items);
  bool is_tuple = output->element == TV_TUPLE;
  tv_type_list operands = tv_types_of(in, in->node->operands);
  if (!tv_is_custom_call(in->node, "control_dep")) // JAX gives no layout for its futures
    require_layouts(in, TV_ATTR_OPERAND_LAYOUTS, operands.count, operands.items);
  require_layouts(in, TV_ATTR_RESULT_LAYOUTS, is_tuple ? output->member_count : 1,
                  is_tuple ? output->members : &output);
  tv_attribute_list aliases = list_of(in, TV_ATTR_OUTPUT_OPERAND_ALIASES, TV_ATTRIBUTE_DICTIONARY);
  for (int i = 0; i < aliases.count; i++)
    require_alias(in, aliases.items[i], output);
}

// Branches may differ in their dynamic dimensions, so only the declared types cover them all.
static void infer_branches(tv_inference *in, tv_element selector) {
  TV_REQUIRE(in, in->node->operands.count && tv_operand_type(in, 0) == tv_scalar_type(in->types, selector),
             "the operand must be tensor<%s>", tv_elements[selector].name);
  TV_REQUIRE(in, in->node->regions.count > 0, "there must be a branch");
  infer_declared(in);
  tv_values tied = {.items = in->node->operands.items + 1, .count = in->node->operands.count - 1};
  tv_type_list tied_types = in->results;
  tied_types.count = (int)tv_min(tied_types.count, tied.count);
  tv_require_types(in, "tied operand", tied, tied_types);
  for (int i = 0; i < in->node->regions.count; i++) {
    const tv_block *branch = in->node->regions.items[i];
    tv_require_types(in, "branch parameter", branch->parameters, tied_types);
    tv_require_types(in, "branch result", branch->results, in->results);
  }
}

void tv_rule_if(tv_inference *in) {
  infer_branches(in, TV_BOOL);
}

void tv_rule_case(tv_inference *in) {
  infer_branches(in, TV_I32);
}

void tv_rule_while(tv_inference *in) {
  const tv_block *condition = in->node->regions.items[0];
  const tv_block *body = in->node->regions.items[1];
  in->results = tv_types_of(in, in->node->operands);
  tv_require_types(in, "condition parameter", condition->parameters, in->results);
  tv_require_predicate(in, condition);
  tv_require_types(in, "body parameter", body->parameters, in->results);
  tv_require_types(in, "body result", body->results, in->results);
}

static void require_shards(const tv_inference *in, tv_list_key shardings, tv_values wholes,
                           tv_values shards) {
  int count = tv_node_attribute(in->node, shardings)->list.count;
  TV_REQUIRE(in, wholes.count == count && shards.count == count,
             "`%s` must have an item for each value, inside the region and outside",
             tv_attribute_names[shardings]);
  for (int i = 0; i < count; i++) {
    const tv_type *whole = wholes.items[i]->type;
    const tv_type *shard = shards.items[i]->type;
    bool is_shard = whole->element == shard->element && whole->rank == shard->rank;
    for (int axis = 0; is_shard && axis < whole->rank; axis++)
      is_shard = tv_size_fits(shard->dims[axis], whole->dims[axis]);
    TV_REQUIRE(in, is_shard, "%s is not a shard of %s", tv_name_of(in, shard), tv_name_of(in, whole));
  }
}

void tv_rule_manual_computation(tv_inference *in) {
  const tv_block *body = in->node->regions.items[0];
  require_shards(in, TV_ATTR_IN_SHARDINGS, in->node->operands, body->parameters);
  require_shards(in, TV_ATTR_OUT_SHARDINGS, in->node->results, body->results);
  infer_declared(in);
}

void tv_rule_identity(tv_inference *in) {
  in->results = tv_types_of(in, in->node->operands);
}

void tv_rule_no_results(tv_inference *in) {
  in->results = (tv_type_list){0};
}

void tv_rule_tuple(tv_inference *in) {
  tv_type_list members = tv_types_of(in, in->node->operands);
  tv_infer_type(in, tv_tuple_type(in->types, members.count, members.items));
}

void tv_rule_get_tuple_element(tv_inference *in) {
  const tv_type *tuple = tv_operand_type(in, 0);
  int64_t index = tv_node_integer(in->node, TV_ATTR_INDEX);
  tv_infer_type(in, member_at(in, tuple, (tv_integers){&index, 1}));
}

void tv_rule_token(tv_inference *in) {
  for (int i = 0; i < in->node->operands.count; i++)
    TV_REQUIRE(in, tv_operand_type(in, i)->element == TV_TOKEN, "operand %d must be a token", i);
  tv_infer_type(in, tv_scalar_type(in->types, TV_TOKEN));
}

static void require_arrays_then_token(const tv_inference *in, const char *what, tv_values values) {
  bool is_valid = values.count > 0 && values.items[values.count - 1]->type->element == TV_TOKEN;
  for (int i = 0; is_valid && i < values.count - 1; i++)
    is_valid = tv_elements[values.items[i]->type->element].kind != TV_KIND_OPAQUE;
  TV_REQUIRE(in, is_valid, "the %s must be tensors and then a token", what);
}

void tv_rule_send(tv_inference *in) {
  require_arrays_then_token(in, "operands", in->node->operands);
  tv_infer_type(in, tv_scalar_type(in->types, TV_TOKEN));
}

void tv_rule_receive(tv_inference *in) {
  require_arrays_then_token(in, "operands", in->node->operands);
  require_arrays_then_token(in, "results", in->node->results);
  infer_declared(in);
}
