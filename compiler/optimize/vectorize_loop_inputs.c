// Loop fission of scalar work that no iteration's state reaches, such as the indices and the random numbers
// that a sampler makes of a scan's inputs. It runs before the loop, with vectors along the iterations:
//
//   while { s = f(s, g(xs[t])) }   =>   %g = g(xs); while { s = f(s, %g[t]) }
//
// Such *early* values are scalarized: each of their elements becomes one array.
#include "base/integers.h"
#include "compiler/cost/loops.h"
#include "compiler/decompose/update.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/induction.h"
#include "compiler/rewrite/loop_state.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/trip_count.h"
#include "compiler/rewrite/work.h"

#include <math.h>

typedef struct {
  int64_t work; // of computing it from the loop's inputs, as a tree
  bool is_stored;
  tv_value *elements[TV_MAX_EARLY_ELEMENTS]; // in the new graph
} early_value;

typedef struct {
  tv_arena *arena;
  // By value id.
  early_value **early;
  tv_value **places;     // of a slice that reads one element: its flat index in each iteration
  const tv_node **loops; // that is split: of its first result, and of the values that it now loads
  const bool *is_block_loop;
  tv_values used;
  bool has_loop;
} splitter;

// In instructions, roughly.
static double work_of(const tv_node *node) {
  static const bool is_one_instruction[TV_OP_COUNT] = {
      [TV_OP_ADD] = true,     [TV_OP_SUBTRACT] = true,       [TV_OP_MULTIPLY] = true, [TV_OP_NEGATE] = true,
      [TV_OP_ABS] = true,     [TV_OP_MINIMUM] = true,        [TV_OP_MAXIMUM] = true,  [TV_OP_SELECT] = true,
      [TV_OP_CONVERT] = true, [TV_OP_BITCAST_CONVERT] = true};
  tv_op_class op_class = tv_ops[node->op].op_class;
  if (op_class == TV_CLASS_EFFECT || node->op == TV_OP_WHILE)
    return INFINITY;
  if (op_class == TV_CLASS_VIEW)
    return node->op == TV_OP_DYNAMIC_SLICE || node->op == TV_OP_GATHER;
  double work = 0;
  for (int r = 0; op_class == TV_CLASS_CONTROL && r < node->regions.count; r++)
    for (int n = 0; n < node->regions.items[r]->nodes.count; n++)
      work += work_of(node->regions.items[r]->nodes.items[n]);
  if (op_class == TV_CLASS_CONTROL)
    return work;
  bool is_function = op_class == TV_CLASS_ELEMENTWISE && !is_one_instruction[node->op] &&
                     (tv_is_float(tv_result(node, 0)->type->element) || node->op == TV_OP_DIVIDE ||
                      node->op == TV_OP_REMAINDER);
  double elements = tv_is_update(node) ? (double)tv_updated_elements(node) : tv_iterations_of(node);
  return ceil(elements / TV_MAX_EARLY_ELEMENTS) * (is_function ? TV_EARLY_FUNCTION_WORK : 1);
}

static bool is_early(const splitter *state, const tv_block *body, const tv_value *value) {
  return value->block != body || state->early[value->id];
}

// Whether it is a row of an invariant array, at an affine index that needs no clamp.
static bool is_input(const tv_node *loop, const tv_node *slice, tv_affine_index *out_row) {
  const tv_value *array = slice->op == TV_OP_DYNAMIC_SLICE ? tv_operand(slice, 0) : NULL;
  return array && array->block != loop->regions.items[1] && array->type->rank &&
         tv_result(slice, 0)->type->dims[0] == 1 &&
         tv_result(slice, 0)->type->count * array->type->dims[0] == array->type->count &&
         tv_trace_affine_index(loop, tv_operand(slice, 1), out_row) &&
         tv_min(out_row->first, out_row->last) >= 0 &&
         tv_max(out_row->first, out_row->last) < array->type->dims[0];
}

static bool has_early_place(const splitter *state, const tv_block *body, const tv_node *node) {
  if (node->op != TV_OP_DYNAMIC_SLICE || tv_result(node, 0)->type->count != 1 ||
      tv_operand(node, 0)->type->count > INT32_MAX || state->early[tv_result(node, 0)->id])
    return false;
  int64_t work = 0;
  for (int i = 1; i < node->operands.count; i++) {
    if (!is_early(state, body, tv_operand(node, i)))
      return false;
    work += tv_operand(node, i)->block == body ? state->early[tv_operand(node, i)->id]->work : 0;
  }
  return work >= TV_MIN_STORED_EARLY_WORK;
}

static void analyze_value(splitter *state, const tv_node *loop, const tv_value *value) {
  const tv_node *node = value->node;
  tv_affine_index affine;
  uint64_t bits;
  int64_t work = 0;
  if (value->type->count < 1 || value->type->count > TV_MAX_EARLY_ELEMENTS)
    return;
  if (!tv_trace_affine_index(loop, value, &affine) && !tv_is_splat(value, &bits) &&
      !(node && is_input(loop, node, &affine))) {
    if (!node || (tv_ops[node->op].op_class != TV_CLASS_ELEMENTWISE && node->op != TV_OP_VIEW &&
                  node->op != TV_OP_RESHAPE && node->op != TV_OP_CONCATENATE))
      return;
    work = tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE ? (int64_t)work_of(node) : 0;
    for (int i = 0; i < node->operands.count; i++) {
      const tv_value *operand = tv_operand(node, i);
      if (!is_early(state, value->block, operand))
        return;
      work += operand->block == value->block ? state->early[operand->id]->work : 0;
    }
  }
  state->early[value->id] = TV_NEW(state->arena, early_value);
  state->early[value->id]->work = tv_min(work, INT32_MAX);
}

// Gives the bytes that the node's operands newly take in each iteration.
static int64_t store_operands(splitter *state, const tv_block *body, const tv_node *node) {
  if (has_early_place(state, body, node))
    return sizeof(uint32_t);
  int64_t bytes = 0;
  state->used.count = 0;
  tv_list_used_values(state->arena, node, &state->used);
  for (int i = 0; i < state->used.count; i++) {
    const tv_value *value = state->used.items[i];
    early_value *early = value->block == body ? state->early[value->id] : NULL;
    if (early && !early->is_stored && early->work >= TV_MIN_STORED_EARLY_WORK * value->type->count) {
      early->is_stored = true;
      bytes += tv_type_bytes(value->type);
    }
  }
  return bytes;
}

static bool is_worth_splitting(splitter *state, const tv_node *loop) {
  const tv_block *body = loop->regions.items[1];
  int64_t trip_count = tv_trip_count(loop), bytes = 0;
  if (trip_count < TV_MIN_SPLIT_ITERATIONS || state->is_block_loop[tv_result(loop, 0)->id])
    return false;
  double early_work = 0, late_work = 0;
  for (int i = 0; i < body->parameters.count; i++)
    analyze_value(state, loop, body->parameters.items[i]);
  for (int n = 0; n < body->nodes.count; n++) {
    const tv_node *node = body->nodes.items[n];
    if (node->results.count == 1)
      analyze_value(state, loop, tv_result(node, 0));
    const early_value *early = node->results.count == 1 ? state->early[tv_result(node, 0)->id] : NULL;
    if (!early) {
      late_work += work_of(node);
      bytes += store_operands(state, body, node);
    } else if (early->work && tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE) {
      early_work += work_of(node);
    }
  }
  return bytes && bytes <= TV_MAX_EARLY_BYTES / trip_count && early_work >= TV_MIN_EARLY_WORK &&
         early_work * TV_MAX_LATE_WORK_RATIO >= late_work;
}

static void analyze_block(splitter *state, const tv_block *block) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    for (int r = 0; r < node->regions.count; r++)
      analyze_block(state, node->regions.items[r]);
    if (node->op == TV_OP_WHILE && is_worth_splitting(state, node)) {
      state->loops[tv_result(node, 0)->id] = node;
      state->has_loop = true;
    }
  }
}

// One element of an early or invariant value, in every iteration.
static tv_value *element_of(tv_rewriter *rewriter, const tv_node *loop, const tv_value *value,
                            int64_t index) {
  const splitter *state = rewriter->state;
  const tv_dims *dims = TV_DIMS(tv_trip_count(loop));
  uint64_t bits;
  if (tv_is_splat(value, &bits))
    return tv_g_splat_bits(&rewriter->graph, tv_g_type(&rewriter->graph, value->type->element, dims), bits);
  return value->block == loop->regions.items[1]
             ? state->early[value->id]->elements[index]
             : tv_g_view(&rewriter->graph, tv_rewritten(rewriter, value), dims, TV_DIMS(0), index);
}

static tv_value *move_element(tv_rewriter *rewriter, const tv_node *loop, const tv_node *node,
                              int64_t index) {
  const tv_type *type = tv_result(node, 0)->type;
  int part = 0;
  if (node->op == TV_OP_VIEW) {
    int64_t rest = index;
    index = tv_node_integer(node, TV_ATTR_OFFSET);
    for (int axis = type->rank - 1; axis >= 0; rest /= type->dims[axis--])
      index += rest % type->dims[axis] * tv_node_integers(node, TV_ATTR_STRIDES).items[axis];
  } else if (node->op == TV_OP_CONCATENATE) {
    int64_t before = tv_split_around(type, tv_node_integer(node, TV_ATTR_DIMENSION)).before;
    int64_t line = index / (type->count / before);
    for (index %= type->count / before; index >= tv_operand(node, part)->type->count / before; part++)
      index -= tv_operand(node, part)->type->count / before;
    index += line * (tv_operand(node, part)->type->count / before);
  }
  return element_of(rewriter, loop, tv_operand(node, part), index);
}

static tv_value *compute_element(tv_rewriter *rewriter, const tv_node *loop, const tv_value *value,
                                 int index) {
  tv_graph_builder *graph = &rewriter->graph;
  const tv_node *node = value->node;
  int64_t trip_count = tv_trip_count(loop), count = value->type->count;
  const tv_type *type = tv_g_type(graph, value->type->element, TV_DIMS(trip_count));
  tv_affine_index affine;
  uint64_t bits;
  if (tv_is_splat(value, &bits))
    return NULL;
  if (tv_trace_affine_index(loop, value, &affine)) {
    const tv_type *narrow = tv_type_with_element(graph->types, type, TV_I32);
    int64_t step = (affine.last - affine.first) / (trip_count - 1);
    tv_value *steps = tv_g_binary(graph, TV_OP_MULTIPLY, tv_g_iota(graph, narrow, 0),
                                  tv_g_splat(graph, narrow, (double)step));
    return tv_g_convert(graph,
                        tv_g_binary(graph, TV_OP_ADD, steps, tv_g_splat(graph, narrow, (double)affine.first)),
                        type->element);
  }
  if (is_input(loop, node, &affine))
    return tv_g_view(graph, tv_rewritten(rewriter, tv_operand(node, 0)), TV_DIMS(trip_count),
                     TV_DIMS((affine.last - affine.first) / (trip_count - 1) * count),
                     affine.first * count + index);
  if (tv_ops[node->op].op_class != TV_CLASS_ELEMENTWISE)
    return move_element(rewriter, loop, node, index);
  tv_value **operands = TV_NEW_ARRAY(graph->arena, tv_value *, node->operands.count);
  for (int i = 0; i < node->operands.count; i++)
    operands[i] = element_of(rewriter, loop, tv_operand(node, i), index);
  return tv_g_result(graph, tv_g_node_like(graph, node, operands, NULL), type);
}

// It is unsigned, so that the loop has only one end left to clamp.
static tv_value *compute_place(tv_rewriter *rewriter, const tv_node *loop, const tv_node *slice) {
  tv_graph_builder *graph = &rewriter->graph;
  const tv_type *array = tv_operand(slice, 0)->type;
  tv_value *place = NULL;
  for (int axis = 0; axis < array->rank; axis++) {
    tv_value *start = tv_g_clamped_start(graph, element_of(rewriter, loop, tv_operand(slice, 1 + axis), 0),
                                         array->dims[axis] - 1, false);
    if (place)
      place = tv_g_binary(graph, TV_OP_MULTIPLY, place,
                          tv_g_splat(graph, place->type, (double)array->dims[axis]));
    place = place ? tv_g_binary(graph, TV_OP_ADD, place, start) : start;
  }
  return tv_g_bitcast(graph, place, TV_U32);
}

static void compute_early_values(tv_rewriter *rewriter, const tv_node *loop) {
  const splitter *state = rewriter->state;
  const tv_block *body = loop->regions.items[1];
  for (int n = -body->parameters.count; n < body->nodes.count; n++) {
    if (n >= 0 && body->nodes.items[n]->results.count != 1)
      continue;
    const tv_value *value = n < 0 ? body->parameters.items[-1 - n] : tv_result(body->nodes.items[n], 0);
    early_value *early = state->early[value->id];
    for (int i = 0; early && i < value->type->count; i++)
      early->elements[i] = compute_element(rewriter, loop, value, i);
    if (n >= 0 && has_early_place(state, body, value->node))
      state->places[value->id] = compute_place(rewriter, loop, value->node);
    if (state->places[value->id] || (early && early->is_stored))
      state->loops[value->id] = loop;
  }
}

static tv_value *read_iteration(tv_rewriter *rewriter, const tv_node *loop, tv_value *all) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_counted_loop counted = tv_count_loop(loop);
  tv_value *counter = tv_rewritten(rewriter, loop->regions.items[1]->parameters.items[counted.counter]);
  counter = tv_g_convert(graph, counter, TV_U64);
  if (counted.first)
    counter = tv_g_binary(graph, TV_OP_SUBTRACT, counter,
                          tv_g_splat_bits(graph, counter->type, (uint64_t)counted.first));
  return tv_g_dynamic_slice(graph, all, &counter, TV_DIMS(1));
}

static bool split(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  const splitter *state = rewriter->state;
  tv_graph_builder *graph = &rewriter->graph;
  const tv_value *old = node->results.count ? tv_result(node, 0) : NULL;
  const tv_node *loop = old ? state->loops[old->id] : NULL;
  if (loop == node)
    compute_early_values(rewriter, loop);
  if (!loop || loop == node)
    return false;
  tv_value *parts[TV_MAX_EARLY_ELEMENTS];
  if (state->places[old->id]) {
    tv_value *place =
        tv_g_reshape(graph, read_iteration(rewriter, loop, state->places[old->id]), &(tv_dims){0});
    tv_value *flat = tv_g_reshape(graph, operands[0], TV_DIMS(operands[0]->type->count));
    parts[0] = tv_g_dynamic_slice(graph, flat, &place, TV_DIMS(1));
  } else {
    for (int i = 0; i < old->type->count; i++)
      parts[i] = read_iteration(rewriter, loop, state->early[old->id]->elements[i]);
  }
  results[0] = tv_g_shaped_as(graph, tv_g_concatenate(graph, parts, (int)old->type->count, 0), old->type);
  return true;
}

static bool is_long_loop(const tv_node *node) {
  return node->op == TV_OP_WHILE && tv_trip_count(node) >= TV_MIN_SPLIT_ITERATIONS;
}

tv_module *tv_vectorize_loop_inputs(const tv_module *module, const tv_target *target) {
  tv_arena *arena = module->types->arena;
  const tv_block *entry = tv_module_entry(module)->body;
  if (target->options.saves_memory || !tv_any_node(entry, is_long_loop))
    return NULL;
  splitter state = {.arena = arena,
                    .is_block_loop = tv_find_block_loops(module),
                    .early = TV_NEW_ARRAY(arena, early_value *, module->value_count),
                    .places = TV_NEW_ARRAY(arena, tv_value *, module->value_count),
                    .loops = TV_NEW_ARRAY(arena, const tv_node *, module->value_count)};
  analyze_block(&state, entry);
  return state.has_loop ? tv_rewrite(module, split, &state) : NULL;
}
