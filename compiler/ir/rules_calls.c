// Type rules of Trivet's own calls. Their result types are as declared; the rules check what the plan relies
// on.
#include "compiler/ir/rules.h"
#include "program/plan/collective.h"

static void require_same_bytes(const tv_inference *in, int operand, int result) {
  TV_REQUIRE(in, tv_type_bytes(tv_operand_type(in, operand)) == tv_type_bytes(tv_declared_type(in, result)),
             "result %d must have the size of operand %d, which it overwrites", result, operand);
}

void tv_rule_collective(tv_inference *in) {
  const tv_node *node = in->node;
  in->results = tv_types_of(in, node->results);
  tv_integers parameters = tv_node_integers(node, TV_ATTR_PARAMETERS);
  TV_REQUIRE(in, tv_is_encoded_collective(parameters), "`parameters` is not an encoded collective");
  bool is_ragged = tv_decode_collective(parameters).kind == TV_RAGGED_ALL_TO_ALL;
  TV_REQUIRE(in, node->results.count > 0 && node->operands.count == node->results.count * (is_ragged ? 3 : 1),
             "the operands and results do not pair up");
  for (int i = 0; tv_node_integer(node, TV_ATTR_MAY_WORK_IN_PLACE) && i < node->results.count; i++)
    require_same_bytes(in, i, i);
}

void tv_rule_ffi_call(tv_inference *in) {
  const tv_node *node = in->node;
  in->results = tv_types_of(in, node->results);
  tv_integers aliases = tv_node_integers(node, TV_ATTR_ALIASES);
  TV_REQUIRE(in, aliases.count == node->results.count, "`aliases` must have an item for each result");
  for (int i = 0; i < aliases.count; i++) {
    TV_REQUIRE(in, aliases.items[i] < node->operands.count, "item %d of `aliases` is not an operand", i);
    if (aliases.items[i] >= 0)
      require_same_bytes(in, (int)aliases.items[i], i);
  }
  const tv_attribute_list *types = tv_node_list(node, TV_ATTR_DECLARED_TYPES);
  for (int i = 0; i < types->count; i++)
    TV_REQUIRE(in, types->items[i]->kind == TV_ATTRIBUTE_TYPE, "item %d of `declared_types` must be a type",
               i);
}

// trivet.read_part and trivet.write_part.
void tv_rule_transfer_part(tv_inference *in) {
  const tv_node *node = in->node;
  in->results = tv_types_of(in, node->results);
  int arrays = node->op == TV_OP_WRITE_PART ? 2 : 1;
  TV_REQUIRE(in,
             node->operands.count == arrays ||
                 (node->operands.count == arrays + 1 &&
                  tv_operand_type(in, arrays) == tv_scalar_type(in->types, TV_I64)),
             "the operands must be %s, and perhaps a tensor<i64>", arrays == 2 ? "two arrays" : "an array");
  int64_t whole = tv_type_bytes(tv_operand_type(in, 0)), offset = tv_node_integer(node, TV_ATTR_OFFSET),
          part = tv_type_bytes(arrays == 2 ? tv_operand_type(in, 1) : tv_declared_type(in, 0));
  TV_REQUIRE(in, part > 0 && offset >= 0 && offset <= whole - part,
             "the part must have bytes, all within the array");
  if (arrays == 2)
    require_same_bytes(in, 0, 0);
}
