// Greedy layout propagation. Ops that work in any order, loop state and the results of branches *link*
// values, and other ops put *demands* on them. From the costliest demand for a minor axis on, its order is
// spread along the links (flood fill). The class of values that it reaches takes it, if that saves more
// transposes than it adds at the class's borders:
//
//   convolution -> multiply -> maximum -> reduce_window -> convolution     one class, with channels last
//
// Costs are in transposed elements, times the trip counts of the loops around them.
#include "compiler/optimize/layout/choose_orders.h"

#include "base/integers.h"
#include "compiler/cost/convolution.h"
#include "compiler/cost/launches.h"
#include "compiler/decompose/convolution.h"
#include "compiler/optimize/layout/axis_order.h"
#include "compiler/optimize/layout/point_pairs.h"
#include "compiler/rewrite/trip_count.h"

#include <stdlib.h>

enum { ROW_MAJOR = -1 };

typedef struct {
  const tv_value *other;
  const tv_node *node; // which relates their axes
  double cost;         // of a disagreement
} link;

typedef struct {
  const tv_value *value;
  int64_t minor_axis; // or ROW_MAJOR
  double cost;        // of any other order
  int number;         // in the program, to break ties
} demand;

typedef enum {
  FLEXIBLE,
  FIXED, // its producer gives only row-major order
  FREE,  // it is computed in any order at no cost, as a broadcast is
} value_kind;

typedef struct {
  value_kind kind;
  TV_LIST(link) links;
  TV_LIST(demand) demands;
  double row_major_cost; // of its users that read only that order, and share one transpose
  int class_number;      // from 1; of a fixed value, the last class that paid for its transpose
  const tv_dims *order;
} value_facts;

typedef struct {
  tv_arena *arena;
  const tv_target *target;
  value_facts *facts;              // by value id
  tv_point_access *point_accesses; // likewise
  TV_LIST(demand) seeds;
  double runs; // of the current block
} chooser;

static double cost_of(const chooser *state, const tv_value *value) {
  return state->runs * (double)value->type->count;
}

static void add_link(chooser *state, const tv_node *node, const tv_value *a, const tv_value *b) {
  double cost = state->runs * (double)tv_min(a->type->count, b->type->count);
  if (!a->type->rank || !b->type->rank || a == b)
    return;
  TV_PUSH(state->arena, &state->facts[a->id].links, (link){b, node, cost});
  TV_PUSH(state->arena, &state->facts[b->id].links, (link){a, node, cost});
}

static void add_demand(chooser *state, const tv_value *value, int64_t minor_axis, double share) {
  demand made = {value, minor_axis, share * cost_of(state, value), state->seeds.count};
  TV_PUSH(state->arena, &state->facts[value->id].demands, made);
  if (minor_axis != ROW_MAJOR)
    TV_PUSH(state->arena, &state->seeds, made);
}

static void require_row_major(chooser *state, const tv_values *values) {
  for (int i = 0; i < values->count; i++) {
    value_facts *own = &state->facts[values->items[i]->id];
    double cost = cost_of(state, values->items[i]);
    own->row_major_cost = cost > own->row_major_cost ? cost : own->row_major_cost;
  }
}

static void set_kind(chooser *state, const tv_values *values, value_kind kind) {
  for (int i = 0; i < values->count; i++)
    state->facts[values->items[i]->id].kind = kind;
}

static void describe_convolution(chooser *state, const tv_node *node) {
  tv_convolution_layout wanted = tv_wanted_convolution_layout(state->arena, node, state->target);
  double share = wanted.repays_transposes ? 1 : TV_PACKED_TRANSPOSE_PERCENT / 100.0;
  if (wanted.input_axis >= 0)
    add_demand(state, tv_operand(node, 0), wanted.input_axis, share);
  // A kernel and its gradient are small beside the activations, and mostly fixed by the signature.
  if (wanted.is_kernel_gradient && wanted.kernel_axis >= 0)
    add_demand(state, tv_operand(node, 1), wanted.kernel_axis, share);
  if (!wanted.is_kernel_gradient && wanted.result_axis >= 0)
    add_demand(state, tv_result(node, 0), wanted.result_axis, share);
}

// A reduction reads any order, which is passed on to its results, and never back. A dot packs its operands,
// and gives its result to a transposing epilogue.
static void describe_sum(chooser *state, const tv_node *node) {
  bool is_dot = node->op != TV_OP_REDUCE, sums_points = false;
  for (int i = 0; i < node->operands.count; i++) {
    const tv_value *operand = tv_operand(node, i);
    if (state->point_accesses[operand->id] == TV_POINTS_REPEATED && tv_sums_coordinates(node, i)) {
      add_demand(state, operand, operand->type->rank - 2, 1);
      sums_points = true;
    } else if (is_dot) {
      add_demand(state, operand, ROW_MAJOR, TV_PACKED_TRANSPOSE_PERCENT / 100.0);
    }
  }
  if (is_dot && !sums_points)
    add_demand(state, tv_result(node, 0), ROW_MAJOR, TV_PACKED_TRANSPOSE_PERCENT / 100.0);
  for (int i = 0; !is_dot && i < node->results.count; i++)
    TV_PUSH(state->arena, &state->facts[tv_operand(node, 0)->id].links,
            (link){tv_result(node, i), node, cost_of(state, tv_result(node, i))});
}

static void describe_block(chooser *state, const tv_block *block);

static void describe_control(chooser *state, const tv_node *node) {
  double outer_runs = state->runs;
  bool is_loop = node->op == TV_OP_WHILE;
  for (int i = 0; is_loop && i < node->results.count; i++)
    add_link(state, node, tv_operand(node, i), tv_result(node, i));
  int64_t trip_count = is_loop ? tv_trip_count(node) : 1;
  state->runs *= (double)(trip_count < 0 ? TV_ASSUMED_TRIP_COUNT : trip_count);
  for (int r = 0; r < node->regions.count; r++) {
    const tv_block *region = node->regions.items[r];
    describe_block(state, region);
    for (int i = 0; i < region->parameters.count; i++)
      add_link(state, node, region->parameters.items[i], tv_result(node, i));
    for (int i = 0; (!is_loop || r == 1) && i < region->results.count; i++)
      add_link(state, node, region->results.items[i], tv_result(node, i));
  }
  state->runs = outer_runs;
}

static void describe_node(chooser *state, const tv_node *node) {
  tv_op op = node->op;
  if (node->results.count == 1)
    state->point_accesses[tv_result(node, 0)->id] = tv_point_access_of(node, state->point_accesses);
  if (tv_has_common_axes(node) || tv_only_reshapes(node) || op == TV_OP_TRANSPOSE) {
    for (int i = 0; i < node->operands.count; i++)
      if (tv_is_array_operand(node, i))
        add_link(state, node, tv_operand(node, i), tv_result(node, 0));
    for (int i = 1; i < node->results.count; i++)
      add_link(state, node, tv_result(node, i), tv_result(node, 0));
  } else if (op == TV_OP_OPTIMIZATION_BARRIER) {
    for (int i = 0; i < node->operands.count; i++)
      add_link(state, node, tv_operand(node, i), tv_result(node, i));
  } else if (op == TV_OP_WHILE || op == TV_OP_CASE || op == TV_OP_IF) {
    describe_control(state, node);
  } else if (op == TV_OP_CONVOLUTION) {
    describe_convolution(state, node);
  } else if (op == TV_OP_REDUCE || op == TV_OP_DOT_GENERAL || op == TV_OP_DOT) {
    describe_sum(state, node);
  } else if (op == TV_OP_BROADCAST_IN_DIM || op == TV_OP_CONSTANT || op == TV_OP_IOTA) {
    set_kind(state, &node->results, FREE);
  } else {
    require_row_major(state, &node->operands);
    set_kind(state, &node->results, FIXED);
  }
}

static void describe_block(chooser *state, const tv_block *block) {
  for (int i = 0; i < block->nodes.count; i++)
    describe_node(state, block->nodes.items[i]);
}

// The order of the link's other value that agrees with this one's, if there is one.
static bool order_across(const tv_value *value, const tv_dims *order, const link *to, tv_dims *out_order) {
  const tv_node *node = to->node;
  if (tv_only_reshapes(node))
    return tv_order_through_reshape(value->type, order, to->other->type, out_order);
  if (node->op == TV_OP_REDUCE) {
    *out_order = tv_order_through_reduction(node, order);
    return true;
  }
  if (node->op != TV_OP_TRANSPOSE) {
    *out_order = *order;
    return !tv_has_common_axes(node) || tv_allows_order(node, order);
  }
  tv_dims permutation = tv_dims_from(tv_node_integers(node, TV_ATTR_PERMUTATION));
  if (value != tv_result(node, 0))
    permutation = tv_inverse_order(&permutation);
  *out_order = tv_permuted(permutation.items, order);
  return true;
}

static bool is_met(const demand *wanted, const tv_dims *order) {
  return wanted->minor_axis == ROW_MAJOR ? tv_is_row_major(wanted->value->type, order)
                                         : tv_is_minor_axis(wanted->value->type, order, wanted->minor_axis);
}

// What the value's demands gain from its order, over row-major order.
static double gain_of_demands(const value_facts *own, const tv_type *type) {
  tv_dims row_major = tv_row_major_order(type->rank);
  double gain = tv_is_row_major(type, own->order) ? 0 : -own->row_major_cost;
  for (const demand *wanted = own->demands.items; wanted < own->demands.items + own->demands.count; wanted++)
    gain += wanted->cost * (is_met(wanted, own->order) - is_met(wanted, &row_major));
  return gain;
}

static bool is_transposing(const tv_node *node) {
  if (node->op != TV_OP_TRANSPOSE)
    return false;
  tv_dims permutation = tv_dims_from(tv_node_integers(node, TV_ATTR_PERMUTATION));
  return !tv_is_row_major(tv_operand(node, 0)->type, &permutation);
}

typedef struct {
  int number;
  TV_LIST(const tv_value *) members;
} layout_class;

static void add_member(chooser *state, layout_class *to, const tv_value *value, const tv_dims *order) {
  state->facts[value->id].class_number = to->number;
  state->facts[value->id].order = TV_COPY_ARRAY(state->arena, tv_dims, order, 1);
  TV_PUSH(state->arena, &to->members, value);
}

// Spreads a member's order along a link, and gives what the link gains. One within the class is seen from
// both ends.
static double follow_link(chooser *state, layout_class *own, const tv_value *value, const link *to) {
  const tv_dims *order = state->facts[value->id].order;
  value_facts *other = &state->facts[to->other->id];
  if (other->kind == FREE)
    return 0;
  tv_dims across;
  if (!order_across(value, order, to, &across))
    return -to->cost;
  if (to->node->op == TV_OP_REDUCE && !other->class_number && tv_is_row_major(to->other->type, &across))
    return 0;
  if (other->kind == FLEXIBLE && !other->class_number)
    add_member(state, own, to->other, &across);
  bool is_member = other->kind == FLEXIBLE && other->class_number == own->number;
  bool agrees = other->order ? tv_is_same_order(to->other->type, &across, other->order)
                             : tv_is_row_major(to->other->type, &across);
  if (other->kind == FIXED && !agrees) {
    agrees = other->class_number == own->number;
    other->class_number = own->number;
  }
  return to->cost * (is_transposing(to->node) - !agrees) / (is_member ? 2 : 1);
}

static void try_class(chooser *state, const demand *seed, int number) {
  layout_class own = {.number = number};
  tv_dims order = tv_order_with_last(seed->value->type->rank, seed->minor_axis);
  add_member(state, &own, seed->value, &order);
  double gain = 0;
  for (int i = 0; i < own.members.count; i++) {
    const tv_value *value = own.members.items[i];
    const value_facts *facts = &state->facts[value->id];
    gain += gain_of_demands(facts, value->type);
    for (int l = 0; l < facts->links.count; l++)
      gain += follow_link(state, &own, value, &facts->links.items[l]);
  }
  for (int i = 0; gain <= 0 && i < own.members.count; i++)
    state->facts[own.members.items[i]->id].order = NULL;
}

static int by_falling_cost(const void *first, const void *second) {
  const demand *a = first, *b = second;
  return a->cost > b->cost ? -1 : a->cost < b->cost ? 1 : a->number - b->number;
}

const tv_dims **tv_choose_orders(const tv_module *module, const tv_target *target) {
  tv_arena *arena = module->types->arena;
  const tv_block *body = tv_module_entry(module)->body;
  chooser state = {.arena = arena,
                   .target = target,
                   .facts = TV_NEW_ARRAY(arena, value_facts, module->value_count),
                   .point_accesses = TV_NEW_ARRAY(arena, tv_point_access, module->value_count),
                   .runs = 1};
  for (int id = 0; id < module->value_count; id++)
    state.point_accesses[id] = TV_POINTS_NONE;
  set_kind(&state, &body->parameters, FIXED);
  describe_block(&state, body);
  require_row_major(&state, &body->results);
  if (!state.seeds.count)
    return NULL;
  qsort(state.seeds.items, (size_t)state.seeds.count, sizeof(demand), by_falling_cost);
  for (int i = 0; i < state.seeds.count; i++) {
    const value_facts *own = &state.facts[state.seeds.items[i].value->id];
    if (own->kind == FLEXIBLE && !own->class_number)
      try_class(&state, &state.seeds.items[i], i + 1);
  }
  const tv_dims **orders = TV_NEW_ARRAY(arena, const tv_dims *, module->value_count);
  for (int id = 0; id < module->value_count; id++)
    orders[id] = state.facts[id].order;
  return orders;
}
