#include "compiler/rewrite/induction.h"

#include "base/integers.h"
#include "compiler/rewrite/graph_builder.h"
#include "compiler/rewrite/trip_count.h"

#include <string.h>

enum { MOST_VISITS = 40 };

typedef struct {
  const tv_node *loop;
  int64_t trip_count;
  int visits_left;
} tracer;

// Only small numbers are followed, so that nothing wraps.
static bool fits(tv_element element, int64_t number) {
  return number >= (tv_is_signed(element) ? INT32_MIN : 0) && number <= INT32_MAX &&
         tv_decode_integer(element, tv_encode_integer(element, number)) == number;
}

static bool is_small_constant(const tv_value *value, int64_t *out) {
  return tv_is_integer_splat(value, out) && fits(value->type->element, *out);
}

static bool trace_state(const tracer *state, const tv_value *parameter, tv_affine_index *out) {
  if (state->trip_count <= 0 || state->trip_count > INT32_MAX ||
      parameter->block != state->loop->regions.items[1])
    return false;
  const tv_node *next = tv_defined_by(parameter->block->results.items[parameter->index], TV_OP_ADD);
  int side = next && tv_operand(next, 1) == parameter;
  int64_t step;
  if (!next || tv_operand(next, side) != parameter || !is_small_constant(tv_operand(next, 1 - side), &step) ||
      !is_small_constant(tv_operand(state->loop, parameter->index), &out->first))
    return false;
  out->last = out->first + step * (state->trip_count - 1);
  return true;
}

static bool trace(tracer *state, const tv_value *index, tv_affine_index *out);

static bool trace_node(tracer *state, const tv_node *node, tv_affine_index *out) {
  const tv_node *test;
  tv_affine_index a, b;
  switch (node->op) {
  case TV_OP_CONVERT:
  case TV_OP_RESHAPE:
    return trace(state, tv_operand(node, 0), out);
  case TV_OP_ADD:
  case TV_OP_SUBTRACT: {
    int64_t sign = node->op == TV_OP_ADD ? 1 : -1;
    if (!trace(state, tv_operand(node, 0), &a) || !trace(state, tv_operand(node, 1), &b))
      return false;
    *out = (tv_affine_index){a.first + sign * b.first, a.last + sign * b.last};
    return true;
  }
  case TV_OP_SELECT: // by which JAX wraps a negative index
    test = tv_defined_by(tv_operand(node, 0), TV_OP_COMPARE);
    return test && strcmp(tv_node_string(test, TV_ATTR_COMPARISON_DIRECTION), "LT") == 0 &&
           trace(state, tv_operand(test, 0), &a) && trace(state, tv_operand(test, 1), &b) &&
           a.first >= b.first && a.last >= b.last && trace(state, tv_operand(node, 2), out);
  case TV_OP_DYNAMIC_SLICE: { // by which scan reads an arange
    const tv_value *array = tv_operand(node, 0);
    return tv_defined_by(array, TV_OP_IOTA) && array->type->rank == 1 &&
           trace(state, tv_operand(node, 1), out) && tv_min(out->first, out->last) >= 0 &&
           tv_max(out->first, out->last) < array->type->count;
  }
  default:
    return false;
  }
}

static bool trace(tracer *state, const tv_value *index, tv_affine_index *out) {
  tv_element element = index->type->element;
  if (!tv_is_integer(element) || index->type->count != 1 || --state->visits_left < 0)
    return false;
  if (is_small_constant(index, &out->first)) {
    out->last = out->first;
    return true;
  }
  return (index->node ? trace_node(state, index->node, out) : trace_state(state, index, out)) &&
         fits(element, out->first) && fits(element, out->last);
}

bool tv_trace_affine_index(const tv_node *loop, const tv_value *index, tv_affine_index *out) {
  return trace(&(tracer){loop, loop ? tv_trip_count(loop) : 0, MOST_VISITS}, index, out);
}

bool tv_visits_each_row(const tv_node *loop, const tv_value *index, int64_t rows) {
  tv_affine_index taken;
  return rows > 0 && tv_trip_count(loop) == rows && tv_trace_affine_index(loop, index, &taken) &&
         tv_min(taken.first, taken.last) == 0 && tv_max(taken.first, taken.last) == rows - 1;
}

const tv_node *tv_stacking_update(const tv_node *loop, int state_index) {
  const tv_block *body = loop->regions.items[1];
  const tv_value *array = body->parameters.items[state_index];
  const tv_node *update = tv_defined_by(body->results.items[state_index], TV_OP_DYNAMIC_UPDATE_SLICE);
  if (!update || tv_operand(update, 0) != array || array->type->rank == 0)
    return NULL;
  const tv_type *row = tv_operand(update, 1)->type;
  int64_t rows = array->type->dims[0];
  return row->dims[0] == 1 && row->count * rows == array->type->count &&
                 tv_visits_each_row(loop, tv_operand(update, 2), rows)
             ? update
             : NULL;
}
