// Shorthand for building elementwise formulas. A constant takes the type of the other operand.
#ifndef TRIVET_COMPILER_REWRITE_GRAPH_FORMULA_H
#define TRIVET_COMPILER_REWRITE_GRAPH_FORMULA_H

#include "compiler/rewrite/graph_builder.h"

static inline tv_value *plus(tv_graph_builder *graph, tv_value *a, tv_value *b) {
  return tv_g_binary(graph, TV_OP_ADD, a, b);
}

static inline tv_value *minus(tv_graph_builder *graph, tv_value *a, tv_value *b) {
  return tv_g_binary(graph, TV_OP_SUBTRACT, a, b);
}

static inline tv_value *times(tv_graph_builder *graph, tv_value *a, tv_value *b) {
  return tv_g_binary(graph, TV_OP_MULTIPLY, a, b);
}

static inline tv_value *over(tv_graph_builder *graph, tv_value *a, tv_value *b) {
  return tv_g_binary(graph, TV_OP_DIVIDE, a, b);
}

static inline tv_value *like(tv_graph_builder *graph, const tv_value *model, double value) {
  return tv_g_splat(graph, model->type, value);
}

static inline tv_value *with_number(tv_graph_builder *graph, tv_op op, tv_value *a, double b) {
  return tv_g_binary(graph, op, a, like(graph, a, b));
}

static inline tv_value *with_bits(tv_graph_builder *graph, tv_op op, tv_value *a, uint64_t b) {
  return tv_g_binary(graph, op, a, tv_g_splat_bits(graph, a->type, b));
}

// As in is(graph, x, "LT", 0).
static inline tv_value *is(tv_graph_builder *graph, tv_value *a, const char *direction, double b) {
  return tv_g_compare(graph, direction, a, like(graph, a, b));
}

static inline tv_value *absolute(tv_graph_builder *graph, tv_value *x) {
  return tv_g_unary(graph, TV_OP_ABS, x);
}

static inline tv_value *negated(tv_graph_builder *graph, tv_value *x) {
  return tv_g_unary(graph, TV_OP_NEGATE, x);
}

static inline tv_value *halved(tv_graph_builder *graph, tv_value *x) {
  return with_number(graph, TV_OP_MULTIPLY, x, 0.5);
}

static inline tv_value *fused(tv_graph_builder *graph, tv_value *a, tv_value *b, tv_value *c) {
  return tv_g_result(graph, tv_g_node(graph, TV_OP_FMA, (tv_value *[]){a, b, c}, 3), c->type);
}

static inline tv_value *both(tv_graph_builder *graph, tv_value *a, tv_value *b) {
  return tv_g_binary(graph, TV_OP_AND, a, b);
}

static inline tv_value *either(tv_graph_builder *graph, tv_value *a, tv_value *b) {
  return tv_g_binary(graph, TV_OP_OR, a, b);
}

// `number` where the condition holds, and `x` elsewhere.
static inline tv_value * override(tv_graph_builder *graph, tv_value *condition, double number, tv_value *x) {
  return tv_g_select(graph, condition, like(graph, x, number), x);
}

// `x`, negated where `model` has its sign bit set.
static inline tv_value *times_sign_of(tv_graph_builder *graph, tv_value *x, tv_value *model) {
  tv_element integer = tv_integer_element(tv_elements[model->type->element].bits, true);
  return tv_g_select(graph, is(graph, tv_g_bitcast(graph, model, integer), "LT", 0), negated(graph, x), x);
}

// Broadcasts a scalar.
static inline tv_value *spread(tv_graph_builder *graph, tv_value *scalar, const tv_type *shape) {
  tv_dims dims = tv_dims_of(shape);
  return tv_g_broadcast(graph, scalar, &dims, NULL);
}

static inline tv_value *reshape_as(tv_graph_builder *graph, tv_value *a, const tv_type *shape) {
  tv_dims dims = tv_dims_of(shape);
  return tv_g_reshape(graph, a, &dims);
}

#endif
