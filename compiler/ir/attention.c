// The layout of trivet.attention's operands and results, and its type rule.
#include "compiler/ir/attention.h"

#include "compiler/ir/rules.h"

tv_attention tv_describe_attention(const tv_node *node) {
  tv_integers kinds = tv_node_integers(node, TV_ATTR_SUMS);
  tv_integers weight_elements = tv_node_integers(node, TV_ATTR_WEIGHT_ELEMENTS);
  tv_attention op = {.node = node,
                     .allows_tf32 = tv_node_integer(node, TV_ATTR_ALLOWS_TF32),
                     .region = node->regions.items[0],
                     .is_online = tv_node_integer(node, TV_ATTR_IS_ONLINE),
                     .dot_count = (int)tv_node_integer(node, TV_ATTR_DOT_COUNT),
                     .sum_count = kinds.count};
  const tv_type *queries = tv_dot_operand(&op, 0, 0)->type;
  op.element = queries->element;
  op.batch = queries->dims[0];
  op.rows = queries->dims[1];
  op.keys = tv_dot_operand(&op, 0, 1)->type->dims[1];
  for (int dot = 0; dot < op.dot_count; dot++)
    op.features += tv_dot_operand(&op, dot, 0)->type->dims[2];
  op.first_side = TV_ATTENTION_DOTS + 2 * op.dot_count;
  for (int i = 0; i < kinds.count; i++) {
    tv_attention_sum *sum = &op.sums[i];
    *sum = (tv_attention_sum){
        .kind = (tv_attention_sum_kind)kinds.items[i],
        .width = 1,
        .weight_element = i < weight_elements.count ? (tv_element)weight_elements.items[i] : op.element,
        .is_at_maximum = i > 0 && i == tv_node_integer(node, TV_ATTR_SUM_AT_MAXIMUM),
        .weight = op.region->results.items[op.is_online + i],
        .result = tv_result(node, op.is_online + i)};
    if (sum->kind != TV_ROW_SUM) {
      sum->operand = op.first_side++;
      sum->width = tv_operand(node, sum->operand)->type->dims[2];
    }
    op.features += sum->width;
    op.parts = tv_max(op.parts, sum->result->type->dims[0]);
    op.has_column_products |= sum->kind == TV_COLUMN_PRODUCT;
  }
  op.side_count = node->operands.count - op.first_side;
  return op;
}

// What tv_describe_attention relies on.
static void require_counts(const tv_inference *in) {
  const tv_node *node = in->node;
  tv_integers kinds = tv_node_integers(node, TV_ATTR_SUMS);
  int64_t dots = tv_node_integer(node, TV_ATTR_DOT_COUNT), matrices = 2 * dots;
  bool is_online = tv_node_integer(node, TV_ATTR_IS_ONLINE);
  TV_REQUIRE(in, dots >= 1 && dots <= TV_MOST_ATTENTION_DOTS, "it must have 1 to %d dots",
             TV_MOST_ATTENTION_DOTS);
  TV_REQUIRE(in, kinds.count >= 1 && kinds.count <= TV_MOST_ATTENTION_SUMS, "it must have 1 to %d sums",
             TV_MOST_ATTENTION_SUMS);
  for (int i = 0; i < kinds.count; i++) {
    int64_t limit = !is_online ? TV_ATTENTION_SUM_KINDS : i ? TV_COLUMN_PRODUCT : TV_ROW_PRODUCT;
    TV_REQUIRE(in, kinds.items[i] >= 0 && kinds.items[i] < limit, "sum %d cannot be of this kind", i);
    matrices += kinds.items[i] != TV_ROW_SUM;
  }
  TV_REQUIRE(in, node->operands.count >= TV_ATTENTION_DOTS + matrices, "it has too few operands");
  for (int i = TV_ATTENTION_DOTS; i < node->operands.count; i++)
    TV_REQUIRE(in, tv_operand_type(in, i)->rank == 3 && tv_operand_type(in, i)->count > 0,
               "operand %d must have rank 3, and elements", i);
  TV_REQUIRE(in,
             node->results.count == is_online + kinds.count &&
                 node->regions.items[0]->results.count == node->results.count,
             "it and its region must have %d results", is_online + kinds.count);
  for (int i = 0; i < node->results.count; i++)
    TV_REQUIRE(in, tv_declared_type(in, i)->rank >= 3 && tv_declared_type(in, i)->count > 0,
               "result %d must have an axis of parts", i);
}

static void require_operand(const tv_inference *in, int operand, tv_element element, tv_shape shape) {
  const tv_type *wanted = tv_array_type(in->types, element, shape.rank, shape.dims);
  TV_REQUIRE(in, tv_operand_type(in, operand) == wanted, "operand %d must be %s", operand,
             tv_name_of(in, wanted));
}

void tv_rule_attention(tv_inference *in) {
  require_counts(in);
  tv_attention op = tv_describe_attention(in->node);
  TV_REQUIRE(in, op.element == TV_F32 || op.element == TV_F64, "the dots must be of f32 or f64");
  tv_arena *arena = in->types->arena;
  const tv_type *real = tv_scalar_type(in->types, op.element);
  tv_type_list parameters = {0}, weights = {0};
  for (int i = 0; i < TV_ATTENTION_DOTS; i++)
    require_operand(in, i, TV_I32, (tv_shape){2, {op.batch, op.rows}});
  for (int dot = 0; dot < op.dot_count; dot++) {
    int64_t depth = tv_dot_operand(&op, dot, 0)->type->dims[2];
    for (int side = 0; side < 2; side++)
      require_operand(in, TV_ATTENTION_DOTS + 2 * dot + side, op.element,
                      (tv_shape){3, {op.batch, side ? op.keys : op.rows, depth}});
    TV_PUSH(arena, &parameters, real);
  }
  for (int i = op.first_side; i < in->node->operands.count; i++) {
    tv_element element = tv_operand_type(in, i)->element;
    require_operand(in, i, element, (tv_shape){3, {op.batch, op.rows, op.keys}});
    TV_PUSH(arena, &parameters, tv_scalar_type(in->types, element));
  }
  if (op.is_online) {
    TV_PUSH(arena, &parameters, real);
    TV_PUSH(arena, &weights, real);
    tv_infer_array(in, op.element, &(tv_shape){3, {op.parts, op.batch, op.rows}});
  }
  for (const tv_attention_sum *sum = op.sums; sum < op.sums + op.sum_count; sum++) {
    bool is_column = sum->kind == TV_COLUMN_PRODUCT;
    TV_REQUIRE(in, !sum->is_at_maximum || (op.is_online && sum->kind == TV_ROW_SUM),
               "only an online row sum can be at the maximum");
    if (sum->kind != TV_ROW_SUM)
      require_operand(in, sum->operand, op.element,
                      (tv_shape){3, {op.batch, is_column ? op.rows : op.keys, sum->width}});
    TV_PUSH(arena, &weights, real);
    tv_infer_array(in, op.element,
                   &(tv_shape){sum->kind == TV_ROW_SUM ? 3 : 4,
                               {op.is_online || is_column ? op.parts : 1, op.batch,
                                is_column ? op.keys : op.rows, sum->width}});
  }
  tv_require_types(in, "the region's parameters", op.region->parameters, parameters);
  tv_require_types(in, "the region's results", op.region->results, weights);
}
