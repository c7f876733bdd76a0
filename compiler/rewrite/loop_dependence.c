#include "compiler/rewrite/loop_dependence.h"

enum { DEEPEST_INVARIANT = 4, MOST_ROUNDS = 2 };

bool tv_set_has(const tv_value_set *set, const tv_value *value) {
  return tv_map_find(&set->members, &value->id, sizeof value->id);
}

static void add(tv_value_set *set, tv_value *value) {
  *tv_map_place(set->arena, &set->members, &value->id, sizeof value->id) = value;
}

static void add_all(tv_value_set *set, const tv_values *values) {
  for (int i = 0; i < values->count; i++)
    add(set, values->items[i]);
}

static bool has_any(const tv_value_set *set, const tv_values *values) {
  for (int i = 0; i < values->count; i++)
    if (tv_set_has(set, values->items[i]))
      return true;
  return false;
}

static bool is_invariant(const tv_block *body, const tv_value *value, int depth) {
  if (value->block != body)
    return true;
  if (!value->node)
    return body->results.items[value->index] == value;
  const tv_node *node = value->node;
  if (depth == DEEPEST_INVARIANT || tv_ops[node->op].op_class > TV_CLASS_VIEW || node->operands.count > 2)
    return false;
  for (int i = 0; i < node->operands.count; i++)
    if (!is_invariant(body, tv_operand(node, i), depth + 1))
      return false;
  return true;
}

bool tv_is_invariant(const tv_block *body, const tv_value *value) {
  return is_invariant(body, value, 0);
}

// Whether a node has no effect or control flow, and its regions, like a reducer, capture nothing.
static bool is_isolated(const tv_node *node) {
  if (tv_ops[node->op].op_class >= TV_CLASS_CONTROL)
    return false;
  for (int r = 0; r < node->regions.count; r++) {
    const tv_block *region = node->regions.items[r];
    for (int n = 0; n <= region->nodes.count; n++) {
      const tv_node *inner = n < region->nodes.count ? region->nodes.items[n] : NULL;
      const tv_values *used = inner ? &inner->operands : &region->results;
      if (inner && !is_isolated(inner))
        return false;
      for (int i = 0; i < used->count; i++)
        if (used->items[i]->block != region)
          return false;
    }
  }
  return true;
}

// Adds what depends on the set within one iteration. Returns whether that reaches more loop-carried values.
static bool propagate(const tv_block *body, tv_value_set *late) {
  for (int n = 0; n < body->nodes.count; n++)
    if (has_any(late, &body->nodes.items[n]->operands))
      add_all(late, &body->nodes.items[n]->results);
  bool has_grown = false;
  for (int i = 0; i < body->results.count; i++) {
    if (tv_set_has(late, body->results.items[i]) && !tv_set_has(late, body->parameters.items[i])) {
      add(late, body->parameters.items[i]);
      has_grown = true;
    }
  }
  return has_grown;
}

// Early values stay in the first loop: its loop-carried values, other dots, which would be costly to repeat,
// and whatever depends on those.
static bool needs_early_values(const tv_block *body, int counter, const tv_node *dot,
                               const tv_value_set *late) {
  tv_value_set early = {.arena = late->arena};
  for (int i = 0; i < body->parameters.count; i++) {
    tv_value *parameter = body->parameters.items[i];
    if (i != counter && !tv_set_has(late, parameter) && !tv_is_invariant(body, parameter))
      add(&early, parameter);
  }
  for (int n = 0; n < body->nodes.count; n++) {
    const tv_node *node = body->nodes.items[n];
    bool reads_early = has_any(&early, &node->operands);
    if (has_any(late, &node->results)) {
      if (reads_early && node != dot)
        return true;
    } else if (reads_early || node->op == TV_OP_DOT_GENERAL) {
      add_all(&early, &node->results);
    }
  }
  return false;
}

bool tv_find_late_work(const tv_block *body, int counter, const tv_node *dot, tv_value_set *late) {
  for (int n = 0; n < body->nodes.count; n++)
    if (!is_isolated(body->nodes.items[n]))
      return false;
  add_all(late, &dot->results);
  for (int round = 0; round < MOST_ROUNDS; round++)
    if (!propagate(body, late))
      return !has_any(late, &dot->operands) && !needs_early_values(body, counter, dot, late);
  return false;
}
