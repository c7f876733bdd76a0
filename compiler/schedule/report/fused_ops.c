// Walks back from a fusion's outputs to its inputs, collecting op names and bytes accessed.
#include "compiler/schedule/report/fused_ops.h"

#include "base/integers.h"

#include <string.h>

enum { MOST_NAMES = 16 };

typedef struct {
  int walk; // the latest to reach the value
  bool is_input;
  int64_t unread_bytes; // of an input
} mark;

struct tv_op_lister {
  tv_arena *arena;
  mark *marks; // by value id
  int walk;
  TV_LIST(const tv_value *) reached;
};

tv_op_lister *tv_op_lister_create(const tv_module *module) {
  tv_arena *arena = module->types->arena;
  tv_op_lister *lister = TV_NEW(arena, tv_op_lister);
  *lister = (tv_op_lister){.arena = arena, .marks = TV_NEW_ARRAY(arena, mark, module->value_count)};
  return lister;
}

static void add_name(tv_arena *arena, tv_step *step, const char *name) {
  if (step->op_names.count == MOST_NAMES)
    return;
  for (int i = 0; i < step->op_names.count; i++)
    if (step->op_names.items[i] == name || strcmp(step->op_names.items[i], name) == 0)
      return;
  TV_PUSH(arena, &step->op_names, name);
}

static void reach(tv_op_lister *lister, const tv_value *value) {
  if (lister->marks[value->id].walk != lister->walk && value->node) {
    lister->marks[value->id] = (mark){.walk = lister->walk};
    TV_PUSH(lister->arena, &lister->reached, value);
  }
}

// An update touches only its new elements, and a selection only those that it takes.
static int64_t touched_bytes(const tv_node *node, const tv_value *value) {
  int64_t count = value->type->count;
  if (node->op == TV_OP_DYNAMIC_UPDATE_SLICE)
    count = tv_min(count, tv_operand(node, 1)->type->count);
  else if (node->op == TV_OP_VIEW || node->op == TV_OP_DYNAMIC_SLICE || node->op == TV_OP_GATHER)
    count = tv_min(count, tv_result(node, 0)->type->count);
  return count * tv_elements[value->type->element].bytes;
}

static bool is_input(const tv_op_lister *lister, const tv_value *value) {
  return lister->marks[value->id].walk == lister->walk && lister->marks[value->id].is_input;
}

static bool is_stored(const tv_fusion *fusion, const tv_node *node) {
  for (int i = 0; i < tv_output_count(fusion); i++)
    if (tv_output(fusion, i)->node == node)
      return true;
  return false;
}

// An inlined reshape reads only what its users do.
static double visit_operands(tv_op_lister *lister, const tv_fusion *fusion, const tv_node *node) {
  double read_bytes = 0;
  for (int i = tv_updated_operand_count(node); i < node->operands.count; i++) {
    const tv_value *operand = tv_operand(node, i);
    reach(lister, operand);
    while (!is_input(lister, operand) && tv_defined_by(operand, TV_OP_RESHAPE))
      operand = tv_operand(operand->node, 0);
    mark *seen = &lister->marks[operand->id];
    if (is_input(lister, operand) && (node->op != TV_OP_RESHAPE || is_stored(fusion, node))) {
      int64_t bytes = tv_min(touched_bytes(node, operand), seen->unread_bytes);
      seen->unread_bytes -= bytes;
      read_bytes += (double)bytes;
    }
  }
  return read_bytes;
}

double tv_list_fused_ops(tv_op_lister *lister, const tv_fusion *fusion, tv_step *step) {
  lister->walk++;
  lister->reached.count = 0;
  for (int i = 0; i < fusion->inputs.count; i++)
    lister->marks[fusion->inputs.items[i]->id] =
        (mark){lister->walk, true, tv_type_bytes(fusion->inputs.items[i]->type)};
  double bytes = 0;
  for (int i = 0; i < tv_output_count(fusion); i++) {
    reach(lister, tv_output(fusion, i));
    bytes += (double)touched_bytes(tv_output(fusion, i)->node, tv_output(fusion, i));
  }
  for (int i = 0; i < lister->reached.count; i++)
    bytes += visit_operands(lister, fusion, lister->reached.items[i]->node);

  for (int i = lister->reached.count - 1; i >= 0; i--) {
    const tv_node *node = lister->reached.items[i]->node;
    if (node->op != TV_OP_CONSTANT)
      add_name(lister->arena, step, node->position.name ? node->position.name : tv_ops[node->op].name);
  }
  return bytes;
}

void tv_inherit_op_names(tv_arena *arena, tv_step *merged, const tv_step *steps, int count) {
  for (int s = 0; s < count; s++) {
    const tv_step *step = &steps[s];
    for (int i = 0; i < step->op_names.count; i++)
      add_name(arena, merged, step->op_names.items[i]);
    for (int i = 0; i < step->bodies.count; i++)
      tv_inherit_op_names(arena, merged, step->bodies.items[i].items, step->bodies.items[i].count);
  }
}
