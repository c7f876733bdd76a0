#include "compiler/rewrite/trip_count.h"

#include "compiler/rewrite/graph_builder.h"

#include <string.h>

bool tv_is_induction_variable(const tv_node *loop, int index, tv_induction *out_values) {
  const tv_block *body = loop->regions.items[1];
  const tv_value *variable = body->parameters.items[index];
  const tv_node *step = body->results.items[index]->node;
  if (!tv_is_integer(variable->type->element) || tv_elements[variable->type->element].bits < 8 ||
      variable->type->count != 1 || !step || (step->op != TV_OP_ADD && step->op != TV_OP_SUBTRACT))
    return false;
  int side = step->op == TV_OP_ADD && tv_operand(step, 1) == variable;
  if (tv_operand(step, side) != variable || !tv_is_splat(tv_operand(step, 1 - side), &out_values->increment))
    return false;
  if (step->op == TV_OP_SUBTRACT)
    out_values->increment = -out_values->increment;
  return tv_is_splat(tv_operand(loop, index), &out_values->first);
}

// The form is `for (i = first; i < limit; i += 1)`, in which the counter cannot wrap.
tv_counted_loop tv_count_loop(const tv_node *loop) {
  const tv_counted_loop uncounted = {.trip_count = -1};
  const tv_block *condition = loop->regions.items[0];
  const tv_block *body = loop->regions.items[1];
  const tv_node *test = tv_defined_by(condition->results.items[0], TV_OP_COMPARE);
  if (!test || strcmp(tv_node_string(test, TV_ATTR_COMPARISON_DIRECTION), "LT") != 0)
    return uncounted;
  for (int i = 0; i < condition->nodes.count; i++)
    if (tv_ops[condition->nodes.items[i]->op].op_class >= TV_CLASS_CONTROL)
      return uncounted; // it may have an effect, so it has to run
  const tv_value *counter = tv_operand(test, 0);
  if (counter->node || counter->block != condition)
    return uncounted;
  const tv_node *step = tv_defined_by(body->results.items[counter->index], TV_OP_ADD);
  if (!step)
    return uncounted;
  int counter_side = tv_operand(step, 0) == body->parameters.items[counter->index] ? 0 : 1;
  int64_t first, limit, increment, trip_count;
  if (tv_operand(step, counter_side) != body->parameters.items[counter->index] ||
      !tv_is_integer_splat(tv_operand(step, 1 - counter_side), &increment) || increment != 1 ||
      !tv_is_integer_splat(tv_operand(loop, counter->index), &first) ||
      !tv_is_integer_splat(tv_operand(test, 1), &limit) || __builtin_sub_overflow(limit, first, &trip_count))
    return uncounted;
  return (tv_counted_loop){trip_count > 0 ? trip_count : 0, counter->index, first};
}
