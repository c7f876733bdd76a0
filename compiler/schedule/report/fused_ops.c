// Walks back from a fusion's outputs to its inputs, collecting op names, FLOPs and bytes accessed.
#include "compiler/schedule/report/fused_ops.h"

#include "base/integers.h"
#include "compiler/schedule/report/flops.h"

#include <math.h>
#include <string.h>

enum { MOST_NAMES = 16, MOST_SHAPES = 4 };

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

// About how many instructions an op takes in all. Moving data counts for less than any arithmetic, and ops
// that are not the user's count for nothing.
static double weight_of(const tv_node *node) {
  if (node->op == TV_OP_CONSTANT || node->op == TV_OP_CANONICALIZE || node->op == TV_OP_FENCE)
    return 0;
  double count = (double)tv_result(node, 0)->type->count;
  if (tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE)
    return count * tv_inline_cost(node);
  if (tv_is_inlinable(node))
    return count * (tv_inline_cost(node) + 0.5) / 2;
  if (tv_updated_operand_count(node))
    count = 0;
  for (int i = tv_updated_operand_count(node); i < node->operands.count; i++)
    count = fmax(count, (double)tv_operand(node, i)->type->count);
  bool is_sort = node->op == TV_OP_SORT || node->op == TV_OP_PARTIAL_SORT;
  return 2 * fmax(is_sort ? count * log2(count + 1) : count, tv_node_flops(node));
}

static void print_shapes(tv_text *text, const tv_values *values) {
  for (int i = 0; i < values->count && i < MOST_SHAPES; i++) {
    const tv_type *type = values->items[i]->type;
    tv_text_printf(text, "%s", i ? ", " : "");
    tv_print_shape(text, type->element, type->rank, type->dims);
  }
  tv_text_printf(text, "%s", values->count > MOST_SHAPES ? ", ..." : "");
}

static const char *signature_of(tv_arena *arena, const tv_node *node) {
  tv_text text = {.arena = arena};
  tv_text_printf(&text, "%s(", strrchr(tv_ops[node->op].name, '.') + 1);
  print_shapes(&text, &node->operands);
  tv_text_printf(&text, ") -> ");
  print_shapes(&text, &node->results);
  return text.data;
}

// An op with several results counts once, for the first that the walk reached.
static bool stands_for_its_op(const tv_op_lister *lister, const tv_value *value) {
  for (int i = 0; tv_result(value->node, i) != value; i++)
    if (lister->marks[tv_result(value->node, i)->id].walk == lister->walk)
      return false;
  return true;
}

static void find_main_op(const tv_op_lister *lister, tv_step *step) {
  const tv_node *main_op = NULL;
  double most = -INFINITY;
  for (int i = 0; i < lister->reached.count; i++) {
    const tv_node *node = lister->reached.items[i]->node;
    if (!stands_for_its_op(lister, lister->reached.items[i]))
      continue;
    step->cost.flops += tv_node_flops(node);
    double weight = weight_of(node);
    if (weight > most) {
      most = weight;
      main_op = node;
    }
  }
  if (!main_op)
    return;
  step->cost.main_op = signature_of(lister->arena, main_op);
  if (main_op->position.file || main_op->position.name)
    step->position = main_op->position;
}

void tv_list_fused_ops(tv_op_lister *lister, const tv_fusion *fusion, tv_step *step) {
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
  step->cost.accessed_bytes = bytes;
  find_main_op(lister, step);
}

typedef struct {
  const tv_plan_builder *builder;
  tv_step *merged;
  double most_cycles; // of one of the steps so far, in all its iterations
} inheritance;

static void inherit(inheritance *work, const tv_step *steps, int count, double runs) {
  tv_step *merged = work->merged;
  for (int s = 0; s < count; s++) {
    const tv_step *step = &steps[s];
    for (int i = 0; i < step->op_names.count; i++)
      add_name(work->builder->arena, merged, step->op_names.items[i]);
    merged->cost.flops += runs * step->cost.flops;
    merged->cost.accessed_bytes += runs * step->cost.accessed_bytes;
    double cycles = step->cost.main_op ? runs * (double)tv_step_work(work->builder, step) : -1;
    if (cycles > work->most_cycles) {
      work->most_cycles = cycles;
      merged->cost.main_op = step->cost.main_op;
      merged->position = step->position;
    }
    for (int i = 0; i < step->bodies.count; i++)
      inherit(work, step->bodies.items[i].items, step->bodies.items[i].count, runs * tv_body_runs(step));
  }
}

void tv_inherit_fused_ops(const tv_plan_builder *builder, tv_step *merged, const tv_step *steps, int count) {
  inherit(&(inheritance){builder, merged, -1}, steps, count, 1);
}
