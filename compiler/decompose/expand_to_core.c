// Legalizes StableHLO to the core ops, with one rule for each op. An op with no rule is refused by name.
//
//   transpose(x: [2, 3], {1, 0})   =>   view(x): [3, 2] {strides = [1, 3]}
//   if(p, f, g)                    =>   case(convert(not(p)), f, g)
//   dot_general(a, b)              =>   matmul(view(a), view(b))
#include "compiler/decompose/expand_to_core.h"
#include "base/integers.h"
#include "compiler/cost/loops.h"
#include "compiler/cost/matmul.h"
#include "compiler/cost/model.h"
#include "compiler/decompose/passes.h"

static tv_dims dims_attribute(const tv_node *node, tv_integers_key key) {
  return tv_dims_from(tv_node_integers(node, key));
}

bool tv_suits_whole_rows(const tv_target *target, const tv_type *type, int64_t rows, int64_t row,
                         int64_t run) {
  return tv_model_of(target)->prefers_channels_last && type->count >= TV_MIN_HOT_ELEMENTS &&
         rows >= TV_MIN_WHOLE_ROWS && row >= TV_MIN_LONG_RUN_ELEMENTS && run >= TV_MIN_SHORT_RUN_ELEMENTS &&
         run < TV_MIN_LONG_RUN_ELEMENTS;
}

// A broadcast that repeats a row in which each element fills a short run, as of GroupNorm's statistics with
// the channels last, stores that row first. Masks and indices stay views, which later passes analyse.
static tv_value *broadcast_by_rows(tv_rewriter *rewriter, tv_value *source, const tv_type *type,
                                   const tv_dims *axes) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_dims dims = tv_dims_of(type), kept = {.count = type->rank};
  tv_value *whole = tv_g_broadcast(graph, source, &dims, axes);
  if (!tv_is_float(type->element))
    return whole;
  for (int i = 0; i < type->rank; i++)
    kept.items[i] = 1;
  for (int i = 0; i < axes->count; i++)
    kept.items[axes->items[i]] = source->type->dims[i];
  int64_t row = 1, stored = 1, run = 1;
  int axis = type->rank - 1;
  for (; axis >= 0 && kept.items[axis] == 1; axis--)
    row *= kept.items[axis] = dims.items[axis];
  for (; axis >= 0 && kept.items[axis] == dims.items[axis]; axis--)
    row *= dims.items[axis];
  tv_dims all_axes = {0};
  for (int i = 0; i < type->rank; i++) {
    stored *= kept.items[i];
    tv_dims_add(&all_axes, i);
  }
  while (run < tv_min(row, TV_MIN_LONG_RUN_ELEMENTS) && !tv_memory_stride(whole, run))
    run++;
  if (!tv_suits_whole_rows(tv_expansion_of(rewriter)->target, type, type->count / stored, row, run))
    return whole;
  tv_value *rows = tv_g_unary(graph, TV_OP_COPY, tv_g_broadcast(graph, source, &kept, axes));
  return tv_g_broadcast(graph, rows, &dims, &all_axes);
}

static bool expand_broadcast(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                             tv_value **results) {
  tv_dims dims = tv_dims_of(tv_result(node, 0)->type);
  tv_dims axes = dims_attribute(node, TV_ATTR_BROADCAST_DIMENSIONS);
  if (node->op == TV_OP_BROADCAST)
    for (int axis = dims.count - operands[0]->type->rank; axis < dims.count; axis++)
      tv_dims_add(&axes, axis);
  results[0] = broadcast_by_rows(rewriter, operands[0], tv_result(node, 0)->type, &axes);
  return true;
}

static bool expand_transpose(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                             tv_value **results) {
  if (tv_fold_into_dot(rewriter, node, operands, results))
    return true;
  tv_dims permutation = dims_attribute(node, TV_ATTR_PERMUTATION);
  results[0] = tv_g_transpose(&rewriter->graph, operands[0], &permutation);
  return true;
}

static bool expand_slice(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                         tv_value **results) {
  if (tv_fold_into_dot(rewriter, node, operands, results))
    return true;
  tv_integers starts = tv_node_integers(node, TV_ATTR_START_INDICES);
  tv_integers steps = tv_node_integers(node, TV_ATTR_STRIDES);
  tv_dims dims = tv_dims_of(tv_result(node, 0)->type);
  tv_dims strides = {.count = dims.count};
  tv_type_strides(operands[0]->type, strides.items);
  int64_t offset = 0;
  for (int axis = 0; axis < dims.count; axis++) {
    offset += starts.items[axis] * strides.items[axis];
    strides.items[axis] *= dims.items[axis] > 1 ? steps.items[axis] : 1;
  }
  results[0] = tv_g_view(&rewriter->graph, operands[0], &dims, &strides, offset);
  return true;
}

static bool expand_reverse(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                           tv_value **results) {
  tv_integers axes = tv_node_integers(node, TV_ATTR_DIMENSIONS);
  tv_dims dims = tv_dims_of(operands[0]->type);
  tv_dims strides = {.count = dims.count};
  tv_type_strides(operands[0]->type, strides.items);
  int64_t offset = 0;
  for (int i = 0; i < axes.count; i++) {
    offset += (dims.items[axes.items[i]] - 1) * strides.items[axes.items[i]];
    strides.items[axes.items[i]] *= -1;
  }
  results[0] = tv_g_view(&rewriter->graph, operands[0], &dims, &strides, offset);
  return true;
}

// Gives select's condition and clamp's bounds the shape of the result.
static bool expand_scalar_operands(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                                   tv_value **results) {
  (void)results;
  tv_dims dims = tv_dims_of(tv_result(node, 0)->type);
  for (int i = 0; i < node->operands.count; i++)
    if (operands[i]->type->rank == 0)
      operands[i] = tv_g_broadcast(&rewriter->graph, operands[i], &dims, NULL);
  return false;
}

// The body may be wider than the arrays, and then so are the results.
static bool expand_scatter(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                           tv_value **results) {
  (void)results;
  int count = node->results.count;
  for (int i = 0; i < count; i++) {
    tv_element element = tv_result(node, i)->type->element;
    operands[i] = tv_g_convert(&rewriter->graph, operands[i], element);
    operands[count + 1 + i] = tv_g_convert(&rewriter->graph, operands[count + 1 + i], element);
  }
  return false;
}

static bool expand_if(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_value *branch = tv_g_convert(graph, tv_g_unary(graph, TV_OP_NOT, operands[0]), TV_I32);
  tv_rewrite_copy(rewriter, node, &branch, results)->op = TV_OP_CASE;
  return true;
}

// Runs the scalar body on whole arrays.
static bool expand_map(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_block *body = tv_rewrite_region(rewriter, node->regions.items[0]);
  tv_dims dims = tv_dims_of(tv_result(node, 0)->type);
  results[0] = tv_g_apply(graph, body, operands, &dims)[0];
  return true;
}

// Tokens carry no data, and the steps of a plan keep the program's order anyway.
static bool expand_token(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                         tv_value **results) {
  (void)operands;
  results[0] = tv_g_splat_bits(&rewriter->graph, tv_result(node, 0)->type, 0);
  return true;
}

static bool expand_to_operand(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                              tv_value **results) {
  (void)rewriter, (void)node;
  results[0] = operands[0];
  return true;
}

// The body captures loop-invariant state directly, so that matmuls can see its layout in memory.
static bool expand_while(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                         tv_value **results) {
  tv_expansion *state = tv_expansion_of(rewriter);
  const tv_expansion outer_state = *state;
  const tv_block *body = node->regions.items[1];
  tv_block *condition = tv_rewrite_region(rewriter, node->regions.items[0]);
  tv_graph_builder outer = rewriter->graph;
  rewriter->graph = tv_g_region(&outer);
  state->loop_body = rewriter->graph.block;
  int count = node->operands.count;
  tv_value **arguments = TV_NEW_ARRAY(outer.arena, tv_value *, count);
  for (int i = 0; i < count; i++) {
    tv_value *parameter = tv_g_parameter(&rewriter->graph, operands[i]->type);
    arguments[i] = body->results.items[i] == body->parameters.items[i] ? operands[i] : parameter;
  }
  tv_rewrite_inline(rewriter, body, arguments, results);
  tv_block *expanded = tv_g_return(&rewriter->graph, results, count);
  rewriter->graph = outer;
  *state = outer_state;

  const tv_node *loop = tv_g_while(&rewriter->graph, operands, count, condition, expanded);
  for (int i = 0; i < count; i++)
    results[i] = tv_result(loop, i);
  return true;
}

static tv_rewrite_rule *const rules[TV_OP_COUNT] = {
    [TV_OP_AFTER_ALL] = expand_token,
    [TV_OP_BROADCAST] = expand_broadcast,
    [TV_OP_BROADCAST_IN_DIM] = expand_broadcast,
    [TV_OP_CLAMP] = expand_scalar_operands,
    [TV_OP_CONVOLUTION] = tv_expand_convolution,
    [TV_OP_CREATE_TOKEN] = expand_token,
    [TV_OP_DOT] = tv_expand_dot,
    [TV_OP_DOT_GENERAL] = tv_expand_dot,
    [TV_OP_IF] = expand_if,
    [TV_OP_MAP] = expand_map,
    [TV_OP_RAGGED_MASK] = expand_to_operand,
    [TV_OP_REDUCE] = tv_expand_reduce,
    [TV_OP_REDUCE_WINDOW] = tv_expand_reduce_window,
    [TV_OP_REVERSE] = expand_reverse,
    [TV_OP_SCATTER] = expand_scatter,
    [TV_OP_SELECT] = expand_scalar_operands,
    [TV_OP_SELECT_AND_SCATTER] = tv_expand_select_and_scatter,
    [TV_OP_SLICE] = expand_slice,
    [TV_OP_SORT] = tv_expand_sort,
    [TV_OP_TRANSPOSE] = expand_transpose,
    [TV_OP_WHILE] = expand_while,
};

static void check_types(tv_arena *arena, const tv_node *node, const tv_values *values) {
  for (int i = 0; i < values->count; i++) {
    const tv_type *type = values->items[i]->type;
    if (type->count == TV_DYNAMIC || type->element == TV_TUPLE || tv_is_complex(type->element))
      tv_refuse_node(arena, node, "values of type %s are not supported here", tv_type_name(arena, type));
  }
}

static bool has_only_empty_results(const tv_node *node) {
  tv_op_class op_class = tv_ops[node->op].op_class;
  for (int i = 0; i < node->results.count; i++)
    if (tv_result(node, i)->type->count)
      return false;
  return op_class != TV_CLASS_CONTROL && op_class != TV_CLASS_EFFECT;
}

static bool expand_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_arena *arena = rewriter->graph.arena;
  if (node->op == TV_OP_CUSTOM_CALL)
    tv_refuse_node(arena, node,
                   "Trivet has no custom call target \"%s\"; write it with JAX's own operations, or call a "
                   "handler of XLA's typed FFI",
                   tv_node_string(node, TV_ATTR_CALL_TARGET_NAME));
  check_types(arena, node, &node->operands);
  check_types(arena, node, &node->results);
  if (has_only_empty_results(node)) {
    for (int i = 0; i < node->results.count; i++)
      results[i] = tv_g_splat_bits(&rewriter->graph, tv_result(node, i)->type, 0);
    return true;
  }
  if (rules[node->op])
    return rules[node->op](rewriter, node, operands, results);
  if (!tv_ops[node->op].is_core)
    tv_refuse_node(arena, node, "Trivet does not support this op; write it with other operations");
  return false;
}

static bool has_cached_inputs(const tv_block *body) {
  double bytes = 0;
  uint64_t bits;
  for (int i = 0; i < body->parameters.count; i++)
    bytes += (double)tv_type_bytes(body->parameters.items[i]->type);
  for (int n = 0; n < body->nodes.count; n++) {
    const tv_node *node = body->nodes.items[n];
    if (node->op == TV_OP_CONSTANT && !tv_is_splat(tv_result(node, 0), &bits))
      bytes += (double)tv_type_bytes(tv_result(node, 0)->type);
  }
  return bytes <= TV_MAX_CACHED_INPUT_BYTES;
}

tv_module *tv_expand_to_core(const tv_module *module, const tv_target *target) {
  tv_expansion state = {.target = target,
                        .has_cached_inputs = has_cached_inputs(tv_module_entry(module)->body)};
  return tv_rewrite(module, expand_node, &state);
}
