// An update leaves a branch or a loop as further results, and then applies to any array outside:
//
//   case { scatter(x, i, v) } { x }   =>   %i, %v = case { i, v } { out of range, 0 }; scatter(x, %i, %v)
//   while { x = scatter(x, i, v) }    =>   %i, %v = while { stack i, stack v }; scatter(x, %i, %v)
#include "compiler/optimize/updates/chain.h"

#include "compiler/rewrite/trip_count.h"

enum {
  MOST_STEPS = 256,   // keeps the passes linear in a long chain
  MOST_LOOP_DEPTH = 4 // each loop adds an axis to its updates
};

bool tv_is_same_array(const tv_value *a, const tv_value *b) {
  a = tv_beneath_reshapes(a);
  b = tv_beneath_reshapes(b);
  uint64_t bits[2];
  return a == b || (a->type->element == b->type->element && tv_is_splat(a, &bits[0]) &&
                    tv_is_splat(b, &bits[1]) && bits[0] == bits[1]);
}

static tv_value *step_back(const tv_value *value, tv_chain_size *size, int loop_depth);

// Where a region's result starts from: outside it, at a parameter or at a splat. NULL if it is no chain.
static tv_value *origin_in(const tv_block *region, int result, tv_chain_size *size, int loop_depth) {
  tv_value *value = region->results.items[result];
  uint64_t bits;
  while (value && value->block == region && value->node && !tv_is_splat(value, &bits))
    value = step_back(value, size, loop_depth);
  return value;
}

static tv_value *step_out_of_case(const tv_value *result, tv_chain_size *size, int loop_depth) {
  tv_value *origin = NULL;
  for (int r = 0; r < result->node->regions.count; r++) {
    tv_value *own = origin_in(result->node->regions.items[r], result->index, size, loop_depth);
    if (!own || (origin && !tv_is_same_array(own, origin)))
      return NULL;
    origin = own;
  }
  return origin;
}

static tv_value *step_out_of_loop(const tv_value *result, tv_chain_size *size, int loop_depth) {
  const tv_block *body = result->node->regions.items[1];
  int64_t trip_count = tv_trip_count(result->node);
  const tv_chain_size before = *size;
  if (trip_count <= 0 || loop_depth == MOST_LOOP_DEPTH ||
      origin_in(body, result->index, size, loop_depth + 1) != body->parameters.items[result->index])
    return NULL;
  int updates = size->updates - before.updates;
  size->elements += (size->elements - before.elements) * (double)(trip_count - 1);
  size->cost += (size->cost - before.cost) * (double)(trip_count - 1);
  size->is_reordered |= updates > 1;
  bool is_partial = size->elements - before.elements <= (double)result->type->count / 2;
  return is_partial && (updates <= 1 || size->adds - before.adds == updates)
             ? tv_operand(result->node, result->index)
             : NULL;
}

static tv_value *step_back(const tv_value *value, tv_chain_size *size, int loop_depth) {
  const tv_node *node = value->node;
  if (!node || ++size->steps > MOST_STEPS)
    return NULL;
  if (node->op == TV_OP_RESHAPE)
    return tv_operand(node, 0);
  if (node->op == TV_OP_CASE || node->op == TV_OP_WHILE) {
    size->has_control = true;
    return (node->op == TV_OP_CASE ? step_out_of_case : step_out_of_loop)(value, size, loop_depth);
  }
  bool is_padding = tv_is_padding_update(node);
  if (!is_padding && !tv_is_update(node))
    return NULL;
  size->elements += (double)tv_updated_elements(node);
  size->cost += (double)tv_update_cost(node);
  size->updates++;
  size->adds += node->regions.count && tv_adds(node->regions.items[0]);
  size->has_padding |= is_padding;
  return tv_operand(node, is_padding);
}

tv_value *tv_previous_version(const tv_value *value, tv_chain_size *size) {
  tv_chain_size longer = *size;
  tv_value *previous = step_back(value, &longer, 0);
  if (previous)
    *size = longer;
  return previous;
}

tv_value *tv_chain_base(const tv_value *value, tv_chain_size *size) {
  for (const tv_value *previous; (previous = tv_previous_version(value, size));)
    value = previous;
  return (tv_value *)value;
}

tv_graph_builder tv_builder_in(const tv_graph_builder *graph, tv_block *block) {
  tv_graph_builder builder = *graph;
  builder.block = block;
  return builder;
}

// A further result of a case: one branch's `value`, and `filler` in the others.
static tv_value *take_from_branch(tv_graph_builder *graph, tv_node *branches, int taken, tv_value *value,
                                  uint64_t filler) {
  for (int r = 0; r < branches->regions.count; r++) {
    tv_graph_builder branch = tv_builder_in(graph, branches->regions.items[r]);
    TV_PUSH(graph->arena, &branch.block->results,
            r == taken ? value : tv_g_splat_bits(&branch, value->type, filler));
  }
  tv_graph_builder outer = tv_builder_in(graph, tv_result(branches, 0)->block);
  return tv_g_result(&outer, branches, value->type);
}

static void list_in_case(tv_graph_builder *graph, const tv_value *base, const tv_value *result, bool undoes,
                         tv_updates *updates) {
  tv_node *node = result->node;
  for (int r = 0; r < node->regions.count; r++) {
    tv_graph_builder branch = tv_builder_in(graph, node->regions.items[r]);
    int first = updates->count;
    tv_list_updates(&branch, base, branch.block->results.items[result->index], undoes, updates);
    for (int i = first; i < updates->count; i++) {
      tv_update *update = &updates->items[i];
      update->starts =
          take_from_branch(graph, node, r, update->starts, tv_dropping_start(update->starts->type->element));
      update->values = take_from_branch(graph, node, r, update->values, 0);
    }
  }
}

tv_value *tv_g_stack(tv_graph_builder *graph, tv_node *loop, tv_value *row, tv_value *value) {
  tv_graph_builder outer = tv_builder_in(graph, tv_result(loop, 0)->block);
  tv_graph_builder condition = tv_builder_in(graph, loop->regions.items[0]);
  tv_graph_builder body = tv_builder_in(graph, loop->regions.items[1]);
  tv_dims dims = *TV_DIMS(1);
  for (int axis = 0; axis < value->type->rank; axis++)
    tv_dims_add(&dims, value->type->dims[axis]);
  tv_value *operands[TV_MAX_RANK + 2] = {NULL, tv_g_reshape(&body, value, &dims), row};
  for (int axis = 1; axis < dims.count; axis++)
    operands[2 + axis] = tv_g_splat_bits(&body, row->type, 0);
  dims.items[0] = tv_trip_count(loop);
  const tv_type *type = tv_g_type(graph, value->type->element, &dims);
  tv_g_parameter(&condition, type);
  operands[0] = tv_g_parameter(&body, type);
  TV_PUSH(graph->arena, &body.block->results,
          tv_g_result(&body, tv_g_node(&body, TV_OP_DYNAMIC_UPDATE_SLICE, operands, 2 + dims.count), type));

  tv_value *zeros = tv_g_splat_bits(&outer, type, 0);
  TV_PUSH(graph->arena, &loop->operands, zeros);
  tv_node **nodes = outer.block->nodes.items;
  int place = outer.block->nodes.count - 1;
  do
    nodes[place] = nodes[place - 1];
  while (nodes[place--] != loop);
  nodes[place] = zeros->node;
  return tv_g_result(&outer, loop, type);
}

static void shift_axes(tv_dims *axes) {
  for (int i = 0; i < axes->count; i++)
    axes->items[i]++;
}

// A scatter applies its windows in order. So those that undo are stacked from the last iteration to the
// first.
static void list_in_loop(tv_graph_builder *graph, const tv_value *result, bool undoes, tv_updates *updates) {
  tv_node *loop = result->node;
  tv_counted_loop counted = tv_count_loop(loop);
  tv_graph_builder body = tv_builder_in(graph, loop->regions.items[1]);
  int first = updates->count;
  tv_list_updates(&body, body.block->parameters.items[result->index],
                  body.block->results.items[result->index], undoes, updates);
  tv_value *counter = tv_g_convert(&body, body.block->parameters.items[counted.counter], TV_I64);
  tv_value *end = tv_g_splat_bits(&body, counter->type,
                                  (uint64_t)(counted.first + (undoes ? counted.trip_count - 1 : 0)));
  tv_value *row = tv_g_binary(&body, TV_OP_SUBTRACT, undoes ? end : counter, undoes ? counter : end);
  for (int i = first; i < updates->count; i++) {
    tv_update *update = &updates->items[i];
    update->starts = tv_g_stack(graph, loop, row, update->starts);
    update->values = tv_g_stack(graph, loop, row, update->values);
    update->is_unique = false;
    update->start_vector_axis++;
    shift_axes(&update->window_axes);
    shift_axes(&update->start_batch_axes);
  }
}

void tv_list_updates(tv_graph_builder *graph, const tv_value *base, const tv_value *version, bool undoes,
                     tv_updates *updates) {
  // Each array of the chain, from the last.
  TV_LIST(const tv_value *) versions = {0};
  TV_PUSH(graph->arena, &versions, version);
  while (!tv_is_same_array(version, base)) {
    version = tv_previous_version(version, &(tv_chain_size){0});
    TV_CHECK(graph->arena, version);
    TV_PUSH(graph->arena, &versions, version);
  }
  for (int i = versions.count - 2; i >= 0; i--) {
    const tv_node *node = versions.items[i]->node;
    tv_value *previous = (tv_value *)versions.items[i + 1];
    if (node->op == TV_OP_CASE) {
      list_in_case(graph, previous, versions.items[i], undoes, updates);
    } else if (node->op == TV_OP_WHILE) {
      list_in_loop(graph, versions.items[i], undoes, updates);
    } else if (node->op != TV_OP_RESHAPE) {
      tv_update update = tv_update_of(graph, node);
      TV_PUSH(graph->arena, updates, undoes ? tv_undo_of(graph, previous, update) : update);
    }
  }
}

// The nearest array of which both are versions, or NULL.
static const tv_value *common_base(const tv_value *a, const tv_value *b, tv_chain_size sizes[2]) {
  const tv_value *ancestors[MOST_STEPS + 1];
  int count = 0;
  sizes[0] = sizes[1] = (tv_chain_size){0};
  for (const tv_value *value = a; value; value = tv_previous_version(value, &sizes[0]))
    ancestors[count++] = value;
  for (; b; b = tv_previous_version(b, &sizes[1])) {
    for (int i = 0; i < count; i++) {
      if (!tv_is_same_array(ancestors[i], b))
        continue;
      sizes[0] = (tv_chain_size){0};
      for (int step = 0; step < i; step++)
        tv_previous_version(ancestors[step], &sizes[0]);
      return b;
    }
  }
  return NULL;
}

// A padding is fused for nothing, so it is better left to the select.
bool tv_are_versions(const tv_value *a, const tv_value *b) {
  tv_chain_size sizes[2];
  return common_base(a, b, sizes) && sizes[0].updates + sizes[1].updates > 0 && !sizes[0].has_padding &&
         !sizes[1].has_padding && sizes[0].elements + sizes[1].elements <= (double)a->type->count / 2;
}

// An arm that was updated within a branch or a loop is undone where it is not chosen, since those have
// already overwritten the base. Any other is done again where it is chosen, which leaves its first updates
// dead.
tv_value *tv_g_select_version(tv_graph_builder *graph, tv_value *predicate, tv_value *if_true,
                              tv_value *if_false) {
  if (!tv_are_versions(if_true, if_false))
    return if_true == if_false ? if_true : tv_g_select(graph, predicate, if_true, if_false);
  tv_value *arms[] = {if_true, if_false};
  tv_chain_size sizes[2];
  const tv_value *base = common_base(if_true, if_false, sizes);
  TV_CHECK(graph->arena, base);
  tv_value *array = tv_beneath_reshapes(base);
  uint64_t bits;
  bool is_splat = tv_is_splat(array, &bits);
  if (is_splat) // which may be within a branch
    array = tv_g_splat_bits(graph, if_true->type, bits);
  int first = sizes[1].has_control && !sizes[1].is_reordered;
  for (int turn = 0; turn < 2; turn++) {
    int arm = first ^ turn;
    bool undoes = turn == 0 && !is_splat && sizes[arm].has_control && !sizes[arm].is_reordered;
    tv_updates updates = {0};
    tv_list_updates(graph, base, arms[arm], undoes, &updates);
    array = undoes ? arms[arm] : array;
    for (int i = 0; i < updates.count; i++)
      array = tv_g_update_where(graph, array, updates.items[undoes ? updates.count - 1 - i : i], predicate,
                                (arm == 0) != undoes);
  }
  return tv_g_shaped_as(graph, array, if_true->type);
}
