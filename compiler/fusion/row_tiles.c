// Tiles a fusion along its leading axes. An op that is parallel in them is tiled by shrinking them, with its
// attributes unchanged. Any other value is computed as before, behind a dynamic_slice:
//
//   reduce(exp(x: [64, n]), {1}), in 8 tiles   =>   reduce(exp(dynamic_slice(x, tile): [8, n]), {1})
#include "compiler/fusion/row_tiles.h"

#include "base/integers.h"
#include "compiler/fusion/materialization.h"

static int64_t leading_count(const tv_type *type, int axes) {
  int64_t count = 1;
  for (int axis = 0; axis < axes; axis++)
    count *= type->dims[axis];
  return count;
}

// Along such an axis, each index selects the next equal part of the operand, and the later axes stay within
// it.
static int leading_axes_of_view(const tv_node *node) {
  const tv_type *type = tv_result(node, 0)->type;
  tv_integers strides = tv_node_integers(node, TV_ATTR_STRIDES);
  int64_t highest = tv_node_integer(node, TV_ATTR_OFFSET);
  for (int axis = 0; axis < type->rank; axis++)
    highest += (type->dims[axis] - 1) * tv_max(strides.items[axis], 0);

  int64_t part = tv_operand(node, 0)->type->count;
  for (int axis = 0; axis < type->rank; axis++) {
    int64_t size = type->dims[axis];
    if (size == 1)
      continue;
    if (part % size || strides.items[axis] != part / size)
      return axis;
    part /= size;
    highest -= (size - 1) * part;
    if (highest >= part)
      return axis;
  }
  return type->rank;
}

static int leading_axes_of_pad(const tv_node *node) {
  const tv_type *type = tv_result(node, 0)->type;
  tv_integers low = tv_node_integers(node, TV_ATTR_EDGE_PADDING_LOW);
  tv_integers interior = tv_node_integers(node, TV_ATTR_INTERIOR_PADDING);
  int axis = 0;
  while (axis < type->rank && !low.items[axis] && !interior.items[axis] &&
         type->dims[axis] == tv_operand(node, 0)->type->dims[axis])
    axis++;
  return axis;
}

static int leading_axes_of_reduce(const tv_node *node) {
  const tv_type *input = tv_operand(node, 0)->type;
  tv_integers reduced = tv_node_integers(node, TV_ATTR_DIMENSIONS);
  int axis = 0;
  while (axis < input->rank && tv_integers_find(reduced, axis) < 0)
    axis++;
  return axis;
}

static bool keeps_indices(const tv_node *node) {
  return tv_ops[node->op].op_class == TV_CLASS_ELEMENTWISE || tv_is_reshape(node->op);
}

// How many leading axes of its result an op can be tiled along.
static int leading_axes(const tv_node *node) {
  switch (node->op) {
  case TV_OP_VIEW:
    return leading_axes_of_view(node);
  case TV_OP_PAD:
    return leading_axes_of_pad(node);
  case TV_OP_REDUCE:
    return leading_axes_of_reduce(node);
  case TV_OP_CONCATENATE:
  case TV_OP_SCAN:
    return (int)tv_node_integer(node, TV_ATTR_DIMENSION);
  case TV_OP_MATMUL:
    return 2;
  case TV_OP_SHORT_FFT:
    return 1;
  default:
    return keeps_indices(node) ? tv_result(node, 0)->type->rank : 0;
  }
}

static int64_t tiles_of_node(const tv_node *node) {
  return leading_count(tv_result(node, 0)->type, leading_axes(node));
}

// A padding or initial value, or an FFT's table, which all tiles share.
static bool is_shared_operand(const tv_node *node, int operand) {
  bool has_scalars = node->op == TV_OP_PAD || node->op == TV_OP_REDUCE || node->op == TV_OP_SCAN;
  return (has_scalars && operand >= node->results.count) || (node->op == TV_OP_SHORT_FFT && operand < 2);
}

typedef struct {
  tv_arena *arena;
  tv_map counts; // by value id, for the inputs and for what has been visited
  tv_map inputs;
} counter;

static void visit_operands(counter *state, const tv_node *node, int64_t tiles);

static void visit(counter *state, const tv_value *value, int64_t tiles) {
  void **place = tv_map_place(state->arena, &state->counts, &value->id, sizeof value->id);
  if (!*place)
    *place = TV_NEW(state->arena, int64_t);
  int64_t *known = *place;
  if (*known == tv_gcd(*known, tiles))
    return;
  *known = tv_gcd(*known, tiles);
  if (value->type->count && !tv_map_find(&state->inputs, &value->id, sizeof value->id))
    visit_operands(state, value->node, *known);
}

static void visit_operands(counter *state, const tv_node *node, int64_t tiles) {
  tiles = tv_gcd(tiles, tiles_of_node(node));
  for (int i = 0; i < node->operands.count; i++) {
    const tv_value *operand = tv_operand(node, i);
    bool is_rhs = node->op == TV_OP_MATMUL && i == 1;
    visit(state, operand,
          is_shared_operand(node, i) ? 1
          : is_rhs                   ? tv_gcd(tiles, operand->type->dims[0])
                                     : tiles);
  }
  tv_values captures = {0};
  tv_find_captures(state->arena, node, &captures);
  for (int i = 0; i < captures.count; i++)
    visit(state, captures.items[i], 1);
}

tv_tile_counts tv_count_row_tiles(tv_arena *arena, const tv_schedule_node *item) {
  const tv_fusion *fusion = &item->fusion;
  counter state = {.arena = arena};
  for (int i = 0; i < fusion->inputs.count; i++)
    *tv_map_place(arena, &state.inputs, &fusion->inputs.items[i]->id, sizeof(int)) = fusion->inputs.items[i];
  tv_tile_counts counts = {.own = fusion->roots.count ? tiles_of_node(fusion->roots.items[0])
                                                      : fusion->element_outputs.items[0]->type->count,
                           .of_reads = TV_NEW_ARRAY(arena, int64_t, item->reads.count)};
  for (int i = 0; i < fusion->roots.count; i++)
    visit_operands(&state, fusion->roots.items[i], counts.own);
  for (int i = 0; i < tv_output_count(fusion); i++)
    visit(&state, tv_output(fusion, i), counts.own);
  for (int i = 0; i < item->reads.count; i++) {
    const int64_t *known = tv_map_find(&state.counts, &item->reads.items[i].value->id, sizeof(int));
    counts.of_reads[i] = known ? *known : 1;
  }
  return counts;
}

tv_row_tiler tv_begin_row_tiling(tv_graph_builder *graph, int64_t count) {
  return (tv_row_tiler){
      .graph = graph, .count = count, .number = tv_g_parameter(graph, tv_scalar_type(graph->types, TV_I32))};
}

tv_value *tv_tile_of(const tv_row_tiler *tiler, const tv_value *whole) {
  return tv_map_find(&tiler->made, &whole->id, sizeof whole->id);
}

// The state of tiling one schedule node.
typedef struct {
  const tv_row_tiler *tiler;
  tv_graph_builder *graph;
  tv_map tiles; // by the whole value's id
  tv_map inputs;
} tiling;

static void **tile_entry(tiling *state, const tv_value *whole) {
  return tv_map_place(state->graph->arena, &state->tiles, &whole->id, sizeof whole->id);
}

// Here a type stands for its shape alone.
#define SHAPE(state, ...)                                                                                    \
  tv_array_type((state)->graph->types, TV_BOOL, TV_COUNT_OF(((int64_t[]){__VA_ARGS__})),                     \
                (int64_t[]){__VA_ARGS__})

// What is left of the leading axes goes to the last that had more than one element, whose stride still holds.
static const tv_type *tile_shape(const tiling *state, const tv_type *type, int axes) {
  int64_t *dims = TV_COPY_ARRAY(state->graph->arena, int64_t, type->dims, type->rank);
  int last = 0;
  for (int axis = 0; axis < axes; axis++) {
    last = dims[axis] > 1 ? axis : last;
    dims[axis] = 1;
  }
  dims[last] = leading_count(type, axes) / state->tiler->count;
  return tv_array_type(state->graph->types, type->element, type->rank, dims);
}

static const tv_type *shaped_like(const tiling *state, const tv_value *value, const tv_type *shape) {
  return tv_type_with_element(state->graph->types, shape, value->type->element);
}

static tv_value *reshape(const tiling *state, tv_value *value, const tv_type *shape) {
  const tv_type *type = shaped_like(state, value, shape);
  return type == value->type
             ? value
             : tv_g_result(state->graph, tv_g_node(state->graph, TV_OP_RESHAPE, &value, 1), type);
}

static tv_value *slice_tile(const tiling *state, tv_value *whole, const tv_type *shape) {
  tv_graph_builder *graph = state->graph;
  const tv_row_tiler *tiler = state->tiler;
  const tv_type *row = shaped_like(state, whole, SHAPE(state, 1, shape->count));
  tv_value *operands[] = {reshape(state, whole, SHAPE(state, tiler->count, shape->count)), tiler->number,
                          tv_g_splat(graph, tiler->number->type, 0)};
  tv_node *slice = tv_g_node(graph, TV_OP_DYNAMIC_SLICE, operands, TV_COUNT_OF(operands));
  tv_node_set(graph->arena, slice, TV_ATTR_SLICE_SIZES,
              tv_integers_attribute(graph->arena, row->dims, row->rank));
  return reshape(state, tv_g_result(graph, slice, row), shape);
}

static tv_node *copy_node(tiling *state, const tv_node *node, tv_value **operands, const tv_type *shape) {
  tv_graph_builder *graph = state->graph;
  graph->position = node->position;
  tv_node *copy = tv_g_node(graph, node->op, operands, node->operands.count);
  copy->attributes = node->attributes;
  copy->regions = node->regions;
  for (int i = 0; i < node->results.count; i++)
    *tile_entry(state, tv_result(node, i)) =
        tv_g_result(graph, copy, shaped_like(state, tv_result(node, i), shape));
  return copy;
}

static tv_value *tile_value(tiling *state, tv_value *whole, const tv_type *shape);

static tv_value *tile_flat(tiling *state, tv_value *whole) {
  return tile_value(state, whole, SHAPE(state, whole->type->count / state->tiler->count));
}

// Tiles within one matrix all take the same RHS.
static tv_node *tile_matmul(tiling *state, const tv_node *node) {
  tv_value *rhs = tv_operand(node, 1);
  int64_t count = state->tiler->count;
  int64_t batch = rhs->type->dims[0], k = rhs->type->dims[1], n = rhs->type->dims[2];
  int64_t matrices = tv_max(batch / count, 1);
  int64_t rows = batch * tv_result(node, 0)->type->dims[1] / count / matrices;
  tv_value *operands[2] = {tile_value(state, tv_operand(node, 0), SHAPE(state, matrices, rows, k)), rhs};
  if (count <= batch) {
    operands[1] = tile_value(state, rhs, SHAPE(state, matrices, k, n));
  } else if (batch > 1) {
    tv_value *repeated =
        tv_g_view(state->graph, rhs, TV_DIMS(batch, count / batch, k * n), TV_DIMS(k * n, 0, 1), 0);
    operands[1] = slice_tile(state, repeated, SHAPE(state, 1, k, n));
  }
  return copy_node(state, node, operands, SHAPE(state, matrices, rows, n));
}

// `wanted` is the shape to give an op that can take any.
static tv_node *tile_node(tiling *state, const tv_node *node, const tv_type *wanted) {
  int axes = leading_axes(node);
  tv_value **operands =
      TV_COPY_ARRAY(state->graph->arena, tv_value *, node->operands.items, node->operands.count);
  for (int i = 0; i < node->operands.count; i++) {
    if (keeps_indices(node))
      operands[i] = tile_value(state, operands[i], wanted);
    else if (node->op == TV_OP_VIEW)
      operands[i] = tile_flat(state, operands[i]);
    else if (!is_shared_operand(node, i))
      operands[i] = tile_value(state, operands[i], tile_shape(state, operands[i]->type, axes));
  }
  return copy_node(state, node, operands,
                   keeps_indices(node) ? wanted : tile_shape(state, tv_result(node, 0)->type, axes));
}

static tv_value *tile_value(tiling *state, tv_value *whole, const tv_type *shape) {
  void **place = tile_entry(state, whole);
  if (!*place)
    *place = tv_tile_of(state->tiler, whole);
  if (!*place) {
    bool is_input = tv_map_find(&state->inputs, &whole->id, sizeof whole->id);
    if (is_input || tiles_of_node(whole->node) % state->tiler->count)
      *place = slice_tile(state, whole, shape);
    else
      tile_node(state, whole->node, shape);
  }
  return reshape(state, *place, shape);
}

static tv_values tile_outputs(tiling *state, const tv_values *outputs) {
  tv_values tiles = {0};
  for (int i = 0; i < outputs->count; i++) {
    tile_flat(state, outputs->items[i]);
    TV_PUSH(state->graph->arena, &tiles, *tile_entry(state, outputs->items[i]));
  }
  return tiles;
}

tv_schedule_node *tv_tile_schedule_node(tv_row_tiler *tiler, const tv_schedule_node *item) {
  tv_arena *arena = tiler->graph->arena;
  tiling state = {.tiler = tiler, .graph = tiler->graph};
  const tv_fusion *fusion = &item->fusion;
  tv_schedule_node *tiled = TV_COPY_ARRAY(arena, tv_schedule_node, item, 1);
  if (tiler->count > 1) {
    *tiled = (tv_schedule_node){.node = item->node, .is_kernel = true};
    for (int i = 0; i < item->reads.count; i++) {
      const tv_read *read = &item->reads.items[i];
      tv_value *tile = tv_tile_of(tiler, read->value);
      *tv_map_place(arena, &state.inputs, &read->value->id, sizeof(int)) = read->value;
      tv_add_read(arena, tiled,
                  (tv_read){.value = tile ? tile : read->value, .is_aligned = tile && read->is_aligned});
    }
    tv_add_read(arena, tiled, (tv_read){.value = tiler->number});
    for (int i = 0; i < fusion->roots.count; i++) {
      const tv_node *root = fusion->roots.items[i];
      TV_PUSH(arena, &tiled->fusion.roots,
              root->op == TV_OP_MATMUL ? tile_matmul(&state, root)
                                       : tile_node(&state, root, tv_result(root, 0)->type));
    }
    tiled->node = fusion->roots.count ? tiled->fusion.roots.items[0] : item->node;
    tiled->fusion.element_outputs = tile_outputs(&state, &fusion->element_outputs);
    tiled->fusion.final_outputs = tile_outputs(&state, &fusion->final_outputs);
  }
  for (int i = 0; i < tv_output_count(fusion); i++)
    *tv_map_place(arena, &tiler->made, &tv_output(fusion, i)->id, sizeof(int)) = tv_output(&tiled->fusion, i);
  return tiled;
}
