// Entry layouts. Inside a program every array is row-major. A parameter or result with another layout becomes
// the row-major array with the same bytes, and a transpose, which fuses like any other:
//
//   func(x: [2, 3] {0,1}) { use(x) }   =>   func(x: [3, 2]) { use(transpose(x)) }
#include "compiler/normalize/layouts.h"

#include "compiler/normalize/passes.h"
#include "compiler/rewrite/rewrite.h"

#include <stdlib.h>
#include <string.h>

static const char *mode_of(const tv_attributes *all, int index) {
  const tv_attribute *mode = all ? tv_attributes_find(&all[index], "mhlo.layout_mode") : NULL;
  return mode && mode->kind == TV_ATTRIBUTE_STRING ? mode->string.data : "default";
}

static const int64_t *unless_row_major(tv_arena *arena, const tv_dims *minor_to_major) {
  for (int i = 0; i < minor_to_major->count; i++)
    if (minor_to_major->items[i] != minor_to_major->count - 1 - i)
      return TV_COPY_ARRAY(arena, int64_t, minor_to_major->items, minor_to_major->count);
  return NULL;
}

// As in "{0,1}". What may follow a colon, such as tiles, has no meaning on these devices.
static const int64_t *parse_layout(tv_arena *arena, const char *mode, const tv_type *type) {
  if (mode[0] != '{' || type->rank < 2)
    return NULL;
  tv_dims axes = {0};
  const char *next = mode;
  while (axes.count < type->rank && *next == (axes.count ? ',' : '{')) {
    char *end;
    int64_t axis = strtol(next + 1, &end, 10);
    if (end == next + 1 || axis < 0 || axis >= type->rank || tv_dims_contain(&axes, axis))
      break;
    tv_dims_add(&axes, axis);
    next = end;
  }
  if (axes.count < type->rank || (*next != '}' && *next != ':'))
    tv_arena_escape(arena, tv_error(TV_INVALID_ARGUMENT,
                                    "the layout \"%.64s\" must name each of %d axes once", mode, type->rank));
  return unless_row_major(arena, &axes);
}

const int64_t *tv_parameter_layout(tv_arena *arena, const tv_function *function, int index) {
  return parse_layout(arena, mode_of(function->parameter_attributes, index),
                      function->body->parameters.items[index]->type);
}

// For the result of a transpose, the layout that makes the transpose a bitcast.
static const int64_t *cheapest_layout(tv_arena *arena, const tv_function *function, const tv_value *result) {
  const tv_node *transpose = tv_defined_by(result, TV_OP_TRANSPOSE);
  if (!transpose)
    return NULL;
  const tv_value *operand = tv_operand(transpose, 0);
  const int64_t *given = operand->node ? NULL : tv_parameter_layout(arena, function, operand->index);
  tv_integers permutation = tv_node_integers(transpose, TV_ATTR_PERMUTATION);
  tv_dims axes = {0};
  for (int i = 0; i < permutation.count; i++)
    tv_dims_add(&axes, tv_integers_find(permutation, given ? given[i] : permutation.count - 1 - i));
  return unless_row_major(arena, &axes);
}

static const int64_t *free_layout(tv_arena *arena, const tv_function *function, const tv_value *result) {
  const tv_node *reshape = tv_defined_by(result, TV_OP_RESHAPE);
  const tv_attribute *constraint = reshape ? tv_node_attribute(reshape, TV_ATTR_RESULT_LAYOUT) : NULL;
  if (!constraint)
    return cheapest_layout(arena, function, result);
  return parse_layout(arena, constraint->kind == TV_ATTRIBUTE_STRING ? constraint->string.data : "",
                      result->type);
}

// A bounded result is always its valid elements, in row-major order.
const int64_t *tv_result_layout(tv_arena *arena, const tv_function *function, int index) {
  if (function->has_bounded_results)
    return NULL;
  const char *mode = mode_of(function->result_attributes, index);
  const tv_value *result = function->body->results.items[index];
  return strcmp(mode, "auto") == 0 ? free_layout(arena, function, result)
                                   : parse_layout(arena, mode, result->type);
}

static bool has_layouts(tv_arena *arena, const tv_function *function) {
  for (int i = 0; i < function->body->parameters.count; i++)
    if (tv_parameter_layout(arena, function, i))
      return true;
  for (int i = 0; i < function->body->results.count; i++)
    if (tv_result_layout(arena, function, i))
      return true;
  return false;
}

static tv_value *take_parameter(tv_graph_builder *graph, const tv_type *type, const int64_t *minor_to_major) {
  if (!minor_to_major)
    return tv_g_parameter(graph, type);
  tv_dims stored = {.count = type->rank}, places = stored;
  for (int place = 0; place < type->rank; place++) {
    int64_t axis = minor_to_major[type->rank - 1 - place];
    stored.items[place] = type->dims[axis];
    places.items[axis] = place;
  }
  return tv_g_transpose(graph, tv_g_parameter(graph, tv_g_type(graph, type->element, &stored)), &places);
}

static tv_value *give_result(tv_graph_builder *graph, tv_value *result, const int64_t *minor_to_major) {
  if (!minor_to_major)
    return result;
  tv_dims axes = {0};
  for (int i = result->type->rank - 1; i >= 0; i--)
    tv_dims_add(&axes, minor_to_major[i]);
  return tv_g_transpose(graph, result, &axes);
}

static bool keep_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  (void)rewriter, (void)node, (void)operands, (void)results;
  return false;
}

tv_module *tv_apply_layouts(const tv_module *module, const tv_target *target) {
  (void)target;
  tv_arena *arena = module->types->arena;
  const tv_function *function = tv_module_entry(module);
  if (!has_layouts(arena, function))
    return NULL;
  const tv_block *body = function->body;
  tv_rewriter rewriter = tv_rewrite_begin(module, keep_node, NULL);
  tv_graph_builder *graph = &rewriter.graph;
  *graph = tv_g_region(graph);
  tv_value **arguments = TV_NEW_ARRAY(arena, tv_value *, body->parameters.count);
  tv_value **results = TV_NEW_ARRAY(arena, tv_value *, body->results.count);
  for (int i = 0; i < body->parameters.count; i++)
    arguments[i] =
        take_parameter(graph, body->parameters.items[i]->type, tv_parameter_layout(arena, function, i));
  tv_rewrite_inline(&rewriter, body, arguments, results);
  for (int i = 0; i < body->results.count; i++)
    results[i] = give_result(graph, results[i], tv_result_layout(arena, function, i));
  return tv_rewrite_end(&rewriter, tv_g_return(graph, results, body->results.count));
}
