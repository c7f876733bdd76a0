// Batches a loop's matmuls across iterations. A loop that multiplies a few rows by an invariant matrix, as a
// recurrent network does, reads the whole matrix in each iteration for little work. If no later iteration
// depends on the matmul, one large matmul replaces all of them:
//
//   for i: f(dot(x[i], w))            =>   y = dot(x, w); for i: f(y[i])
//   for i: s += dot(a, b)             =>   for i: A[i] = a, B[i] = b; s += dot(A, B)
//   for i: out[i] = f(dot(h, w))      =>   for i: H[i] = h; y = dot(H, w); for i: out[i] = f(y[i])
//
// The second is a weight's gradient, and the third is loop fission. Each new loop is a whole copy of the old
// one, and DCE removes what it does not need.
#include "base/integers.h"
#include "compiler/cost/matmul.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/loop_dependence.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/trip_count.h"

// A batched matmul, and the old value that indexes an iteration's slice of it; NULL for the iteration number.
typedef struct {
  tv_value *matmul;
  const tv_value *index;
} moved_matmul;

typedef struct {
  tv_rewriter *rewriter;
  const tv_node *node;
  const tv_block *body;
  tv_value **operands;
  tv_counted_loop count;
  int64_t stacked_bytes;
  tv_values stacked; // old values that are saved in every iteration
  tv_value_set late; // what depends on the matmul that sinks below the loop
} loop;

typedef struct {
  tv_map moved;        // by node
  tv_value *iteration; // of the loop that is being built
} batcher;

// Hoists a loop-invariant value.
static tv_value *hoist(const loop *l, const tv_value *value) {
  if (value->block != l->body)
    return tv_rewritten(l->rewriter, value);
  if (!value->node)
    return l->operands[value->index];
  tv_value *operands[2] = {0};
  for (int i = 0; i < value->node->operands.count; i++)
    operands[i] = hoist(l, tv_operand(value->node, i));
  tv_value *result;
  tv_rewrite_copy(l->rewriter, value->node, operands, &result);
  return result;
}

static tv_dims stacked_dims(int64_t iterations, const tv_type *type) {
  tv_dims dims = *TV_DIMS(iterations);
  for (int axis = 0; axis < type->rank; axis++)
    tv_dims_add(&dims, type->dims[axis]);
  return dims;
}

static const tv_integers_key summed_keys[2] = {TV_ATTR_LHS_CONTRACTING_DIMENSIONS,
                                               TV_ATTR_RHS_CONTRACTING_DIMENSIONS};

static int64_t summed_count(const tv_node *dot) {
  tv_integers axes = tv_node_integers(dot, summed_keys[0]);
  int64_t count = 1;
  for (int i = 0; i < axes.count; i++)
    count *= tv_operand(dot, 0)->type->dims[axes.items[i]];
  return count;
}

static bool is_plain_dot(const tv_node *node) {
  return node->op == TV_OP_DOT_GENERAL && !tv_node_integers(node, TV_ATTR_LHS_BATCHING_DIMENSIONS).count &&
         tv_operand(node, 0)->type->count && tv_operand(node, 1)->type->count;
}

// The operand that has a few rows and varies, where the other is a large loop-invariant matrix; or -1.
static int varying_side(const loop *l, const tv_node *node) {
  for (int side = 0; side < 2 && is_plain_dot(node); side++) {
    const tv_value *rows = tv_operand(node, side), *matrix = tv_operand(node, 1 - side);
    if (matrix->type->count >= TV_MIN_BATCHED_MATRIX_ELEMENTS &&
        rows->type->count / summed_count(node) <= TV_MAX_BATCHED_ROWS && tv_is_invariant(l->body, matrix) &&
        !tv_is_invariant(l->body, rows))
      return side;
  }
  return -1;
}

static bool reserve(loop *l, int64_t iteration_bytes) {
  if (iteration_bytes > (TV_MAX_BATCHED_BYTES - l->stacked_bytes) / l->count.trip_count)
    return false;
  l->stacked_bytes += iteration_bytes * l->count.trip_count;
  return true;
}

// Its contracting axes, after an axis of iterations is prepended to the operand.
static tv_dims shifted_summed_axes(const tv_node *dot, int side) {
  tv_dims axes = tv_dims_from(tv_node_integers(dot, summed_keys[side]));
  for (int i = 0; i < axes.count; i++)
    axes.items[i]++;
  return axes;
}

static tv_node *similar_dot(tv_graph_builder *graph, const tv_node *dot, tv_value *const *operands) {
  tv_node *node = tv_g_node(graph, dot->op, operands, 2);
  for (int i = 0; i < dot->attributes.count; i++)
    TV_PUSH(graph->arena, &node->attributes, dot->attributes.items[i]);
  return node;
}

// The dot's results for each of `stack`'s first axis.
static tv_value *multiply_stack(const loop *l, const tv_node *dot, int side, tv_value *stack) {
  tv_graph_builder *graph = &l->rewriter->graph;
  tv_value *operands[2];
  operands[side] = stack;
  operands[1 - side] = hoist(l, tv_operand(dot, 1 - side));
  tv_node *node = similar_dot(graph, dot, operands);
  tv_dims summed = shifted_summed_axes(dot, side);
  tv_g_set_integers(graph, node, summed_keys[side], &summed);

  const tv_type *type = tv_result(dot, 0)->type;
  int iteration_axis = side ? operands[0]->type->rank - summed.count : 0;
  tv_dims dims = {0};
  tv_dims order = *TV_DIMS(iteration_axis);
  for (int axis = 0; axis <= type->rank; axis++) {
    tv_dims_add(&dims,
                axis == iteration_axis ? stack->type->dims[0] : type->dims[axis - (axis > iteration_axis)]);
    if (axis != iteration_axis)
      tv_dims_add(&order, axis);
  }
  tv_value *matmul = tv_g_result(graph, node, tv_g_type(graph, type->element, &dims));
  // A real transpose, not a view, so that expand-to-core folds it into the dot.
  tv_node *transpose = tv_g_node(graph, TV_OP_TRANSPOSE, &matmul, 1);
  tv_g_set_integers(graph, transpose, TV_ATTR_PERMUTATION, &order);
  dims = stacked_dims(stack->type->dims[0], type);
  return tv_g_result(graph, transpose, tv_g_type(graph, type->element, &dims));
}

static moved_matmul *moved_matmul_of(const tv_rewriter *rewriter, const tv_node *dot) {
  return tv_map_find(&((batcher *)rewriter->state)->moved, &dot, sizeof(tv_node *));
}

static void record_move(const loop *l, const tv_node *dot, moved_matmul moved) {
  tv_arena *arena = l->rewriter->graph.arena;
  *tv_map_place(arena, &((batcher *)l->rewriter->state)->moved, &dot, sizeof(tv_node *)) =
      TV_COPY_ARRAY(arena, moved_matmul, &moved, 1);
}

static bool move_before(loop *l, const tv_node *dot) {
  int side = varying_side(l, dot);
  if (side < 0)
    return false;
  const tv_value *rows = tv_operand(dot, side);
  const tv_node *reshape = tv_defined_by(rows, TV_OP_RESHAPE);
  const tv_node *slice = tv_defined_by(reshape ? tv_operand(reshape, 0) : rows, TV_OP_DYNAMIC_SLICE);
  if (!slice || !tv_operand(slice, 0)->type->rank || !tv_is_invariant(l->body, tv_operand(slice, 0)))
    return false;
  const tv_type *array = tv_operand(slice, 0)->type;
  if (tv_result(slice, 0)->type->dims[0] != 1 || array->count != array->dims[0] * rows->type->count ||
      array->dims[0] > l->count.trip_count || !reserve(l, tv_type_bytes(tv_result(dot, 0)->type)))
    return false;
  tv_dims dims = stacked_dims(array->dims[0], rows->type);
  tv_value *stack = tv_g_reshape(&l->rewriter->graph, hoist(l, tv_operand(slice, 0)), &dims);
  record_move(l, dot, (moved_matmul){multiply_stack(l, dot, side, stack), tv_operand(slice, 1)});
  return true;
}

// Only the last matmul is tried, which keeps the time linear. Returns it if it sinks below the loop.
static const tv_node *choose_late_matmul(loop *l) {
  const tv_node *dot = NULL;
  for (int n = 0; n < l->body->nodes.count; n++) {
    const tv_node *node = l->body->nodes.items[n];
    if (!moved_matmul_of(l->rewriter, node) && varying_side(l, node) >= 0)
      dot = node;
  }
  tv_value_set late = {.arena = l->rewriter->graph.arena};
  if (!dot || !tv_find_late_work(l->body, l->count.counter, dot, &late))
    return NULL;
  const tv_value *rows = tv_operand(dot, varying_side(l, dot));
  if (!reserve(l, tv_type_bytes(rows->type) + tv_type_bytes(tv_result(dot, 0)->type)))
    return NULL;
  l->late = late;
  return dot;
}

// The index of a value's stack in the first loop's state.
static int stack_index(loop *l, tv_value *value) {
  int index = 0;
  while (index < l->stacked.count && l->stacked.items[index] != value)
    index++;
  if (index == l->stacked.count)
    TV_PUSH(l->rewriter->graph.arena, &l->stacked, value);
  return l->node->operands.count + index;
}

static const tv_node *used_once(const loop *l, const tv_value *value, tv_op op) {
  return l->rewriter->use_counts[value->id] == 1 && value->block == l->body ? tv_defined_by(value, op) : NULL;
}

// The term, if the loop only adds to this element of its state. It may be a dot, or a transposed one.
static const tv_value *added_term(const loop *l, int index) {
  const tv_value *accumulator = l->body->parameters.items[index];
  const tv_node *add = used_once(l, l->body->results.items[index], TV_OP_ADD);
  if (!add || l->rewriter->use_counts[accumulator->id] != 1 || tv_set_has(&l->late, accumulator) ||
      tv_is_narrow_float(accumulator->type->element))
    return NULL;
  return tv_operand(add, 0) == accumulator   ? tv_operand(add, 1)
         : tv_operand(add, 1) == accumulator ? tv_operand(add, 0)
                                             : NULL;
}

static const tv_node *dot_behind(const loop *l, const tv_value *term) {
  const tv_node *transpose = used_once(l, term, TV_OP_TRANSPOSE);
  return used_once(l, transpose ? tv_operand(transpose, 0) : term, TV_OP_DOT_GENERAL);
}

// Saving the operands must take less memory traffic than updating the accumulator does.
static bool defer_sum(loop *l, const tv_value *term) {
  const tv_node *dot = dot_behind(l, term);
  if (!dot || !is_plain_dot(dot) || term->type->count < TV_MIN_BATCHED_MATRIX_ELEMENTS)
    return false;
  int64_t bytes = tv_type_bytes(tv_operand(dot, 0)->type) + tv_type_bytes(tv_operand(dot, 1)->type);
  if (bytes > tv_type_bytes(term->type) || !reserve(l, bytes))
    return false;
  for (int side = 0; side < 2; side++)
    stack_index(l, tv_operand(dot, side));
  return true;
}

static tv_value *sum_all_iterations(loop *l, const tv_value *term, const tv_node *first_loop) {
  tv_graph_builder *graph = &l->rewriter->graph;
  const tv_node *dot = dot_behind(l, term);
  tv_value *stacks[2];
  for (int side = 0; side < 2; side++)
    stacks[side] = tv_result(first_loop, stack_index(l, tv_operand(dot, side)));
  tv_node *node = similar_dot(graph, dot, stacks);
  for (int side = 0; side < 2; side++) {
    tv_dims summed = shifted_summed_axes(dot, side);
    tv_dims_add(&summed, 0);
    tv_g_set_integers(graph, node, summed_keys[side], &summed);
  }
  tv_value *sum = tv_g_result(graph, node, tv_result(dot, 0)->type);
  if (term->node != dot)
    tv_rewrite_copy(l->rewriter, term->node, (tv_value *[]){sum}, &sum);
  return sum;
}

// A node whose operands are `leading`, and then the start indices of a stack's slice number `index`.
static tv_node *at_index(tv_graph_builder *graph, tv_op op, tv_value *const *leading, int count,
                         tv_value *index) {
  tv_value *zero = tv_g_splat(graph, index->type, 0);
  tv_node *node = tv_g_node(graph, op, leading, count);
  for (int axis = 0; axis < leading[0]->type->rank; axis++)
    TV_PUSH(graph->arena, &node->operands, axis ? zero : index);
  return node;
}

static tv_block *copy_region(const loop *l, int number, const tv_values *state) {
  tv_rewriter *rewriter = l->rewriter;
  batcher *pass = rewriter->state;
  tv_graph_builder outer = rewriter->graph;
  tv_value *outer_iteration = pass->iteration;
  tv_graph_builder *graph = &rewriter->graph;
  *graph = tv_g_region(&outer);
  for (int i = 0; i < state->count; i++)
    tv_g_parameter(graph, state->items[i]->type);
  tv_value **parameters = graph->block->parameters.items;
  tv_value *counter = parameters[l->count.counter];
  tv_value *first =
      tv_g_splat_bits(graph, counter->type, tv_encode_integer(counter->type->element, l->count.first));
  tv_value *iteration = pass->iteration =
      l->count.first ? tv_g_binary(graph, TV_OP_SUBTRACT, counter, first) : counter;

  tv_value **results = TV_NEW_ARRAY(outer.arena, tv_value *, state->count);
  tv_rewrite_inline(rewriter, l->node->regions.items[number], parameters, results);
  for (int i = l->node->operands.count; number && i < state->count; i++) {
    tv_value *value = tv_rewritten(rewriter, l->stacked.items[i - l->node->operands.count]);
    tv_dims dims = stacked_dims(1, value->type);
    tv_value *update[] = {parameters[i], tv_g_reshape(graph, value, &dims)};
    results[i] = tv_g_result(graph, at_index(graph, TV_OP_DYNAMIC_UPDATE_SLICE, update, 2, iteration),
                             parameters[i]->type);
  }
  tv_block *region = tv_g_return(graph, results, number ? state->count : 1);
  *graph = outer;
  pass->iteration = outer_iteration;
  return region;
}

static tv_node *copy_loop(const loop *l) {
  tv_graph_builder *graph = &l->rewriter->graph;
  tv_values state = {0};
  for (int i = 0; i < l->node->operands.count; i++)
    TV_PUSH(graph->arena, &state, l->operands[i]);
  for (int i = 0; i < l->stacked.count; i++) {
    tv_dims dims = stacked_dims(l->count.trip_count, l->stacked.items[i]->type);
    tv_value *stack = tv_g_splat_bits(graph, tv_g_type(graph, l->stacked.items[i]->type->element, &dims), 0);
    TV_PUSH(graph->arena, &state, stack);
  }
  tv_block *condition = copy_region(l, 0, &state);
  return tv_g_while(graph, state.items, state.count, condition, copy_region(l, 1, &state));
}

static bool move_matmuls(loop *l, tv_value **results) {
  int count = l->node->operands.count;
  for (int n = 0; n < l->body->nodes.count; n++)
    move_before(l, l->body->nodes.items[n]);
  const tv_node *late = choose_late_matmul(l);
  int late_side = late ? varying_side(l, late) : 0;
  int late_index = late ? stack_index(l, tv_operand(late, late_side)) : 0;
  const tv_value **terms = TV_NEW_ARRAY(l->rewriter->graph.arena, const tv_value *, count);
  for (int i = 0; i < count; i++) {
    const tv_value *term = added_term(l, i);
    terms[i] = term && defer_sum(l, term) ? term : NULL;
  }
  if (!l->stacked.count)
    return false;

  const tv_node *first = copy_loop(l);
  for (int i = 0; i < count; i++)
    results[i] = terms[i] ? tv_g_binary(&l->rewriter->graph, TV_OP_ADD, l->operands[i],
                                        sum_all_iterations(l, terms[i], first))
                          : tv_result(first, i);
  if (!late)
    return true;
  record_move(l, late,
              (moved_matmul){multiply_stack(l, late, late_side, tv_result(first, late_index)), NULL});
  l->stacked.count = 0;
  const tv_node *second = copy_loop(l);
  for (int i = 0; i < count; i++)
    if (tv_set_has(&l->late, l->body->parameters.items[i]))
      results[i] = tv_result(second, i);
  return true;
}

static tv_value *take_slice(tv_rewriter *rewriter, const moved_matmul *moved, const tv_type *type) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_value *index =
      moved->index ? tv_rewritten(rewriter, moved->index) : ((batcher *)rewriter->state)->iteration;
  tv_node *slice = at_index(graph, TV_OP_DYNAMIC_SLICE, &moved->matmul, 1, index);
  tv_dims dims = stacked_dims(1, type);
  tv_g_set_integers(graph, slice, TV_ATTR_SLICE_SIZES, &dims);
  tv_value *part = tv_g_result(graph, slice, tv_g_type(graph, type->element, &dims));
  dims = tv_dims_of(type);
  return tv_g_reshape(graph, part, &dims);
}

static bool is_large_dot(const tv_node *node) {
  return is_plain_dot(node) &&
         tv_max(tv_result(node, 0)->type->count,
                tv_max(tv_operand(node, 0)->type->count, tv_operand(node, 1)->type->count)) >=
             TV_MIN_BATCHED_MATRIX_ELEMENTS;
}

static bool is_loop_with_large_dot(const tv_node *node) {
  return node->op == TV_OP_WHILE && tv_any_node(node->regions.items[1], is_large_dot);
}

static bool rewrite_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                         tv_value **results) {
  const moved_matmul *moved = node->op == TV_OP_DOT_GENERAL ? moved_matmul_of(rewriter, node) : NULL;
  if (moved) {
    results[0] = take_slice(rewriter, moved, tv_result(node, 0)->type);
    return true;
  }
  if (!is_loop_with_large_dot(node))
    return false;
  loop l = {.rewriter = rewriter,
            .node = node,
            .body = node->regions.items[1],
            .operands = operands,
            .count = tv_count_loop(node)};
  // The iteration number must fit the counter's type.
  return l.count.trip_count >= TV_MIN_BATCHED_ITERATIONS && l.count.first >= 0 && move_matmuls(&l, results);
}

tv_module *tv_batch_loop_matmuls(const tv_module *module, const tv_target *target) {
  if (target->options.saves_memory) // the operands of all iterations would be live at once
    return NULL;
  if (!tv_any_node(tv_module_entry(module)->body, is_loop_with_large_dot))
    return NULL;
  return tv_rewrite(module, rewrite_node, &(batcher){0});
}
