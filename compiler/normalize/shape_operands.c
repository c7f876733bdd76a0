// Shape refinement for the ops that take a shape as an operand, or from their declared type. Each becomes its
// static form, at the bound of any size that is known only at run time:
//
//   dynamic_iota(constant [4]): [?]   =>   iota: [4]
//   dynamic_iota(n): [<=8]            =>   iota: [8], of size clamp(0, n, 8)
#include "base/integers.h"
#include "compiler/normalize/host_ops.h"
#include "compiler/normalize/shape_rules.h"
#include "compiler/rewrite/graph_formula.h"
#include "compiler/rewrite/shape_arithmetic.h"

#include <inttypes.h>
#include <string.h>

static const tv_type *declared_type(const tv_node *node) {
  return tv_result(node, 0)->type;
}

// The tighter of two bounds, either of which may be missing.
static int64_t tighter(int64_t a, int64_t b) {
  return a == TV_DYNAMIC || b == TV_DYNAMIC ? tv_max(a, b) : tv_min(a, b);
}

// The extent of an axis of the result, for a size that is known only at run time.
static tv_extent run_time_extent(tv_graph_builder *graph, const tv_node *node, int axis, tv_value *size,
                                 int64_t bound) {
  if (declared_type(node)->dims[axis] != TV_DYNAMIC)
    return (tv_extent){declared_type(node)->dims[axis], NULL};
  bound = tighter(bound, tv_declared_bound(declared_type(node), axis));
  if (bound == TV_DYNAMIC)
    tv_refuse_node(graph->arena, node,
                   "the size of axis %d is known only at run time; give the result's type a bound", axis);
  return tv_g_extent(graph, size, tv_max(bound, 0));
}

static tv_extent listed_extent(tv_graph_builder *graph, const tv_node *node, tv_value *list, int axis,
                               int64_t bound) {
  int64_t size;
  if (!tv_known_item(list, axis, &size))
    return run_time_extent(graph, node, axis, tv_g_item(graph, list, axis),
                           tighter(bound, tv_item_bound(list, axis)));
  if (size < 0)
    TV_REJECT_NODE(graph, node, "axis %d would have the size %" PRId64, axis, size);
  return (tv_extent){size, NULL};
}

// For each axis of the result, from a shape operand or, if that is NULL, from the declared sizes and bounds.
static tv_extent *result_extents(tv_graph_builder *graph, const tv_node *node, tv_value *shape,
                                 int64_t bound) {
  const tv_type *declared = declared_type(node);
  tv_extent *extents = TV_NEW_ARRAY(graph->arena, tv_extent, declared->rank);
  for (int axis = 0; axis < declared->rank; axis++)
    extents[axis] = shape
                        ? listed_extent(graph, node, shape, axis, bound)
                        : (tv_extent){tighter(declared->dims[axis], tv_declared_bound(declared, axis)), NULL};
  return extents;
}

// Gives a result of a variant another declared shape.
static void declare(tv_graph_builder *graph, tv_node *variant, int index, const tv_dims *dims) {
  variant->results.items =
      TV_COPY_ARRAY(graph->arena, tv_value *, variant->results.items, variant->results.count);
  tv_value *result = variant->results.items[index] =
      TV_COPY_ARRAY(graph->arena, tv_value, tv_result(variant, index), 1);
  result->type = tv_g_type(graph, result->type->element, dims);
}

// Runs `op` on the first operands, for a result with these extents.
static void copy_with_extents(tv_rewriter *rewriter, const tv_node *node, tv_op op,
                              tv_bounded_array *operands, const tv_extent *extents,
                              tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_dims dims = {0};
  for (int axis = 0; axis < declared_type(node)->rank; axis++)
    tv_dims_add(&dims, extents[axis].bound);
  tv_node *variant = tv_variant_of(graph, node, op, tv_ops[op].operand_count);
  declare(graph, variant, 0, &dims);
  tv_copy_refined(rewriter, variant, operands, results);
  for (int axis = 0; axis < dims.count; axis++)
    results[0] = tv_g_resize(graph, results[0], axis, extents[axis]);
}

static void refine_iota(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                        tv_bounded_array *results) {
  tv_value *shape = node->op == TV_OP_DYNAMIC_IOTA ? operands[0].array : NULL;
  copy_with_extents(rewriter, node, TV_OP_IOTA, operands,
                    result_extents(&rewriter->graph, node, shape, TV_DYNAMIC), results);
}

static void refine_rng(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                       tv_bounded_array *results) {
  copy_with_extents(rewriter, node, TV_OP_RNG, operands,
                    result_extents(&rewriter->graph, node, operands[2].array, TV_DYNAMIC), results);
}

// Fits a dynamic axis to its place in a broadcast. If its size turns out to be 1, that element is repeated.
static tv_bounded_array stretch(tv_graph_builder *graph, tv_bounded_array x, int axis, tv_extent extent) {
  tv_value *is_repeated = is(graph, tv_extent_of(x, axis).size, "EQ", 1);
  tv_value *places = tv_g_iota(graph, tv_g_type(graph, TV_I64, TV_DIMS(extent.bound)), 0);
  x.array = tv_g_take(graph, x.array, axis, override(graph, is_repeated, 0, places));
  return x;
}

static void refine_broadcast(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                             tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_value *shape = node->op == TV_OP_DYNAMIC_BROADCAST_IN_DIM ? operands[1].array : NULL;
  tv_extent *extents = result_extents(graph, node, shape, TV_DYNAMIC);
  tv_integers axes = tv_node_integers(node, TV_ATTR_BROADCAST_DIMENSIONS);
  for (int axis = 0; axis < axes.count; axis++) {
    tv_extent own = tv_extent_of(operands[0], axis), *wanted = &extents[axes.items[axis]];
    bool is_open = shape ? wanted->size && !own.size && own.bound != 1
                         : declared_type(node)->dims[axes.items[axis]] == TV_DYNAMIC &&
                               tv_operand(node, 0)->type->dims[axis] != 1;
    if (is_open)
      *wanted = own;
    else if (own.size)
      operands[0] = stretch(graph, operands[0], axis, *wanted);
  }
  copy_with_extents(rewriter, node, TV_OP_BROADCAST_IN_DIM, operands, extents, results);
}

// A reshape's only dynamic axis is inferred from the element count. Several take the operand's dynamic sizes
// in order, if the static axes of both sides have the same element count.
static void derive_extents(tv_graph_builder *graph, const tv_node *node, tv_bounded_array x,
                           tv_extent *extents) {
  const tv_type *declared = declared_type(node);
  tv_dims open = {0}, varying = {0};
  int64_t rest = 1, operand_rest = 1;
  for (int axis = 0; axis < declared->rank; axis++)
    if (declared->dims[axis] == TV_DYNAMIC)
      tv_dims_add(&open, axis);
    else
      rest *= declared->dims[axis];
  tv_value *count = tv_g_length(graph, (tv_extent){1, NULL});
  for (int axis = 0; axis < x.array->type->rank; axis++) {
    count = times(graph, count, tv_g_length(graph, tv_extent_of(x, axis)));
    if (tv_extent_of(x, axis).size || tv_operand(node, 0)->type->dims[axis] == TV_DYNAMIC)
      tv_dims_add(&varying, axis);
    else
      operand_rest *= x.array->type->dims[axis];
  }
  if (open.count == 1) {
    tv_extent *only = &extents[open.items[0]];
    *only = x.sizes ? tv_g_extent(graph, with_bits(graph, TV_OP_DIVIDE, count, (uint64_t)rest), only->bound)
                    : (tv_extent){x.array->type->count / tv_max(rest, 1), NULL};
    return;
  }
  if (open.count != varying.count || rest != operand_rest)
    tv_refuse_node(graph->arena, node,
                   "the sizes of the result do not follow from the operand's; use dynamic_reshape");
  for (int i = 0; i < open.count; i++)
    extents[open.items[i]] = tv_extent_of(x, (int)varying.items[i]);
}

static void refine_reshape(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                           tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_value *shape = node->op == TV_OP_DYNAMIC_RESHAPE ? operands[1].array : NULL;
  tv_extent *extents = result_extents(graph, node, shape, operands[0].array->type->count);
  if (!shape && declared_type(node)->count == TV_DYNAMIC)
    derive_extents(graph, node, operands[0], extents);
  bool is_static = !operands[0].sizes;
  for (int axis = 0; axis < declared_type(node)->rank; axis++)
    is_static &= !extents[axis].size;
  if (is_static)
    copy_with_extents(rewriter, node, TV_OP_RESHAPE, operands, extents, results);
  else
    results[0] = tv_g_uncompact(graph, tv_g_compact(graph, operands[0]), extents, declared_type(node)->rank);
}

static tv_dims known_list(tv_graph_builder *graph, const tv_node *node, const tv_bounded_array *operands,
                          int index) {
  tv_dims list = {0};
  for (int64_t i = 0, item; i < operands[index].array->type->count; i++) {
    if (i == TV_MAX_RANK || !tv_known_item(operands[index].array, i, &item))
      tv_refuse_node(
          graph->arena, node,
          "operand %d must be a short list of integers that follows from constants and static shapes", index);
    tv_dims_add(&list, item);
  }
  return list;
}

// The static form of an op whose last operands become these attributes.
static tv_node *with_attributes(tv_graph_builder *graph, const tv_node *node, tv_op op,
                                const tv_bounded_array *operands, const tv_integers_key *keys, int count) {
  int first = node->operands.count - count;
  if (first < 1)
    TV_REJECT_NODE(graph, node, "there are too few operands for %s", tv_ops[op].name);
  tv_node *variant = tv_variant_of(graph, node, op, first);
  for (int i = 0; i < count; i++) {
    tv_dims list = known_list(graph, node, operands, first + i);
    tv_g_set_integers(graph, variant, keys[i], &list);
  }
  return variant;
}

#define KEYS(...) (const tv_integers_key[]){__VA_ARGS__}, TV_COUNT_OF(((tv_integers_key[]){__VA_ARGS__}))

static void refine_attributes(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                              tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  if (node->op == TV_OP_DYNAMIC_PAD)
    node =
        with_attributes(graph, node, TV_OP_PAD, operands,
                        KEYS(TV_ATTR_EDGE_PADDING_LOW, TV_ATTR_EDGE_PADDING_HIGH, TV_ATTR_INTERIOR_PADDING));
  else if (node->op == TV_OP_DYNAMIC_GATHER)
    node = with_attributes(graph, node, TV_OP_GATHER, operands, KEYS(TV_ATTR_SLICE_SIZES));
  else
    node = with_attributes(graph, node, TV_OP_CONVOLUTION, operands, KEYS(TV_ATTR_PADDING));
  tv_apply_shape_rule(rewriter, node, operands, results);
}

static tv_extent slice_extent(tv_graph_builder *graph, const tv_node *node, const tv_bounded_array *operands,
                              int axis, int64_t stride) {
  tv_value *starts = operands[1].array, *limits = operands[2].array;
  int64_t room = operands[0].array->type->dims[axis], start, limit, span;
  if (tv_known_item(starts, axis, &start) && tv_known_item(limits, axis, &limit))
    span = start < 0 || limit < start || limit > room ? -1 : limit - start;
  else if (!tv_known_excess(limits, starts, axis, &span)) {
    tv_value *size = minus(graph, tv_g_item(graph, limits, axis), tv_g_item(graph, starts, axis));
    size = with_bits(graph, TV_OP_DIVIDE, with_bits(graph, TV_OP_ADD, size, (uint64_t)stride - 1),
                     (uint64_t)stride);
    return run_time_extent(graph, node, axis, size, tv_ceil_divide(room, stride));
  }
  if (span < 0 || span > room)
    TV_REJECT_NODE(graph, node, "with these shapes, the slice does not lie within axis %d", axis);
  return (tv_extent){tv_ceil_divide(span, stride), NULL};
}

static void refine_slice(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                         tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_dims strides = known_list(graph, node, operands, 3);
  tv_bounded_array x = operands[0];
  for (int axis = 0; axis < strides.count; axis++) {
    int64_t stride = strides.items[axis], start;
    if (stride < 1)
      TV_REJECT_NODE(graph, node, "the stride of axis %d must be positive, but is %" PRId64, axis, stride);
    tv_extent extent = slice_extent(graph, node, operands, axis, stride);
    if (!tv_known_item(operands[1].array, axis, &start) || start != 0 || stride != 1) {
      const tv_type *type = tv_g_type(graph, TV_I64, TV_DIMS(extent.bound));
      tv_value *steps = with_bits(graph, TV_OP_MULTIPLY, tv_g_iota(graph, type, 0), (uint64_t)stride);
      x.array = tv_g_take(graph, x.array, axis,
                          plus(graph, steps, spread(graph, tv_g_item(graph, operands[1].array, axis), type)));
    }
    x = tv_g_resize(graph, x, axis, extent);
  }
  results[0] = x;
}

// The minimum is redundant, but exposes the bound to tv_item_bound.
static void get_size(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                     tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_extent extent = tv_extent_of(operands[0], (int)tv_node_integer(node, TV_ATTR_DIMENSION));
  if (extent.bound > INT32_MAX)
    tv_refuse_node(graph->arena, node, "a size of %" PRId64 " does not fit the result; use a constant",
                   extent.bound);
  tv_value *bound = tv_g_splat(graph, declared_type(node), (double)extent.bound);
  results[0].array = extent.size
                         ? tv_g_binary(graph, TV_OP_MINIMUM, tv_g_convert(graph, extent.size, TV_I32), bound)
                         : bound;
}

// An axis may grow again, and then gains zeros.
static void set_size(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                     tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  int axis = (int)tv_node_integer(node, TV_ATTR_DIMENSION);
  int64_t bound =
              tv_max(operands[0].array->type->dims[axis], tv_declared_bound(tv_operand(node, 0)->type, axis)),
          size;
  tv_extent extent = tv_known_item(operands[1].array, 0, &size)
                         ? (tv_extent){tv_min(tv_max(size, 0), bound), NULL}
                         : tv_g_extent(graph, tv_g_item(graph, operands[1].array, 0), bound);
  results[0] = tv_g_resize(graph, tv_g_mask(graph, operands[0], axis, NULL), axis, extent);
}

// The custom calls of shape-polymorphic programs. Nothing has checked their operands yet.

static void require_counts(tv_graph_builder *graph, const tv_node *node, int operand_count,
                           int result_count) {
  if (node->operands.count < operand_count || node->results.count != result_count)
    TV_REJECT_NODE(graph, node, "%s takes at least %d operands, and gives %d results",
                   tv_node_string(node, TV_ATTR_CALL_TARGET_NAME), operand_count, result_count);
}

static int64_t known_scalar(tv_graph_builder *graph, const tv_node *node, const tv_bounded_array *operands,
                            int index) {
  tv_dims list = known_list(graph, node, operands, index);
  if (list.count != 1)
    TV_REJECT_NODE(graph, node, "operand %d must be one integer", index);
  return list.items[0];
}

// In the message, {0} stands for the first operand after the condition, and so on.
static void check_assertion(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                            tv_bounded_array *results) {
  (void)results;
  tv_graph_builder *graph = &rewriter->graph;
  require_counts(graph, node, 1, 0);
  if (known_scalar(graph, node, operands, 0))
    return;
  tv_text message = {.arena = graph->arena};
  const tv_attribute *text = tv_attributes_find(&node->attributes, "error_message");
  for (const char *next = text && text->kind == TV_ATTRIBUTE_STRING ? text->string.data : ""; *next; next++) {
    int length = *next == '{' ? (int)strspn(next + 1, "0123456789") : 0, index = 0;
    for (int i = 1; i <= length && index < node->operands.count; i++)
      index = 10 * index + next[i] - '0';
    if (length && next[length + 1] == '}' && index + 1 < node->operands.count) {
      tv_text_printf(&message, "%" PRId64, known_scalar(graph, node, operands, index + 1));
      next += length + 1;
    } else {
      tv_text_printf(&message, "%c", *next);
    }
  }
  TV_REJECT_NODE(graph, node, "a shape assertion fails: %s", tv_text_string(&message));
}

static void refine_top_k(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                         tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  require_counts(graph, node, 2, 2);
  tv_node *variant = tv_variant_of(graph, node, TV_OP_TOP_K, 1);
  tv_g_set_integer(graph, variant, TV_ATTR_K, known_scalar(graph, node, operands, 1));
  tv_copy_refined(rewriter, variant, operands, results);
}

static void require_static_operands(tv_graph_builder *graph, const tv_node *node,
                                    const tv_bounded_array *operands) {
  for (int i = 0; i < node->operands.count; i++)
    if (operands[i].sizes)
      tv_refuse_node(
          graph->arena, node,
          "%s does not take a dimension that is known only at run time; use the bound, and mask the padding",
          tv_node_string(node, TV_ATTR_CALL_TARGET_NAME));
}

// Exact, by a sort. The operands are the inputs, their initial values and k.
static void refine_approx_top_k(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                                tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  int count = node->results.count;
  require_counts(graph, node, 2 * count + 1, count);
  int64_t axis = tv_approx_top_k_axis(node), k = known_scalar(graph, node, operands, 2 * count);
  tv_node *sort = tv_variant_of(graph, node, TV_OP_SORT, count);
  tv_g_set_integer(graph, sort, TV_ATTR_DIMENSION, axis);
  tv_g_set_integer(graph, sort, TV_ATTR_IS_STABLE, true);
  tv_copy_refined(rewriter, sort, operands, results);
  if (k < 0 || k > results[0].array->type->dims[axis])
    TV_REJECT_NODE(graph, node, "k is %" PRId64 ", but must lie between 0 and the reduced dimension", k);
  for (int i = 0; i < count; i++)
    results[i] = tv_g_resize(graph, results[i], (int)axis, (tv_extent){k, NULL});
}

static void refine_reduce_window(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                                 tv_bounded_array *results) {
  node = with_attributes(&rewriter->graph, node, TV_OP_REDUCE_WINDOW, operands,
                         KEYS(TV_ATTR_WINDOW_DIMENSIONS, TV_ATTR_WINDOW_STRIDES, TV_ATTR_BASE_DILATIONS,
                              TV_ATTR_WINDOW_DILATIONS, TV_ATTR_PADDING));
  tv_copy_refined(rewriter, node, operands, results);
}

static void refine_random_bits(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                               tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  require_counts(graph, node, 2, 2);
  tv_dims dims = known_list(graph, node, operands, 1);
  tv_node *variant = tv_variant_of(graph, node, TV_OP_RNG_BIT_GENERATOR, 1);
  declare(graph, variant, 1, &dims);
  tv_copy_refined(rewriter, variant, operands, results);
}

// NULL for any other target.
static tv_shape_rule *rule_for_target(const tv_node *node) {
  static const struct {
    const char *target;
    tv_shape_rule *rule;
  } targets[] = {
      {"shape_assertion", check_assertion},
      {"stablehlo.dynamic_approx_top_k", refine_approx_top_k},
      {"stablehlo.dynamic_reduce_window", refine_reduce_window},
      {"stablehlo.dynamic_rng_bit_generator", refine_random_bits},
      {"stablehlo.dynamic_top_k", refine_top_k},
  };
  for (int i = 0; i < TV_COUNT_OF(targets); i++)
    if (strcmp(tv_node_string(node, TV_ATTR_CALL_TARGET_NAME), targets[i].target) == 0)
      return targets[i].rule;
  return NULL;
}

// Any call may end in an operand for each result, which gives its shape.
static void refine_custom_call(tv_rewriter *rewriter, const tv_node *node, tv_bounded_array *operands,
                               tv_bounded_array *results) {
  tv_graph_builder *graph = &rewriter->graph;
  require_static_operands(graph, node, operands);
  tv_node *call = tv_variant_of(graph, node, TV_OP_CUSTOM_CALL, node->operands.count);
  if (tv_attributes_find(&node->attributes, "indices_of_shape_operands")) {
    require_counts(graph, node, node->results.count, node->results.count);
    call->operands.count -= node->results.count;
    for (int i = 0; i < node->results.count; i++) {
      tv_dims dims = known_list(graph, node, operands, call->operands.count + i);
      declare(graph, call, i, &dims);
    }
  }
  (rule_for_target(node) ? rule_for_target(node) : tv_copy_refined)(rewriter, call, operands, results);
}

static const struct {
  tv_shape_rule *rule;
  bool is_static_form; // so that later passes know it
} rules[TV_OP_COUNT] = {
    [TV_OP_BROADCAST_IN_DIM] = {refine_broadcast, true},
    [TV_OP_CUSTOM_CALL] = {refine_custom_call, true},
    [TV_OP_DYNAMIC_BROADCAST_IN_DIM] = {refine_broadcast, false},
    [TV_OP_DYNAMIC_CONV] = {refine_attributes, false},
    [TV_OP_DYNAMIC_GATHER] = {refine_attributes, false},
    [TV_OP_DYNAMIC_IOTA] = {refine_iota, false},
    [TV_OP_DYNAMIC_PAD] = {refine_attributes, false},
    [TV_OP_DYNAMIC_RESHAPE] = {refine_reshape, false},
    [TV_OP_GET_DIMENSION_SIZE] = {get_size, false},
    [TV_OP_IOTA] = {refine_iota, true},
    [TV_OP_REAL_DYNAMIC_SLICE] = {refine_slice, false},
    [TV_OP_RESHAPE] = {refine_reshape, true},
    [TV_OP_RNG] = {refine_rng, true},
    [TV_OP_SET_DIMENSION_SIZE] = {set_size, false},
};

tv_shape_rule *tv_refining_rule(tv_op op) {
  return rules[op].rule;
}

bool tv_takes_shape_operands(const tv_node *node) {
  if (node->op == TV_OP_CUSTOM_CALL)
    return rule_for_target(node) || tv_attributes_find(&node->attributes, "indices_of_shape_operands");
  return rules[node->op].rule && !rules[node->op].is_static_form;
}
