// Loop tiling and interchange, for a loop over a batch of independent problems, as vmap makes of scan and
// while. Each tile of the batch runs the whole loop, on one thread and in its cache, and stops when its own
// elements have:
//
//   while { x: [1024, 3] = f(x) }   =>   for each of 32 tiles { while { t: [3, 32] = f(t) }; x[tile] = t }
//
// Where rows are short, as here, the batch becomes a tile's last axis, so that vectors run along it. The last
// tile is shifted inwards if it would not be full. Launch fusion makes tasks of the outer loop's iterations.
#include "compiler/cost/loops.h"
#include "compiler/cost/model.h"
#include "compiler/optimize/batch_tiles.h"
#include "compiler/optimize/passes.h"
#include "compiler/rewrite/loop_state.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/window_mapping.h"

enum { DEEPEST_VIEW = 16 }; // bounds the recursion

typedef struct {
  tv_rewriter *rewriter;
  tv_batch batch;
  tv_batch_tiles tiles;
  tv_graph_builder outer; // the body of the loop over tiles
  tv_value *number;       // of the tile
  int depth;              // of the views being followed
  tv_map sliced;          // tiles of values from outside, by id and stride
} tiler;

typedef struct {
  const tv_target *target;
  const tv_module *module;
  const bool *is_block_loop; // NULL until it is needed
  tv_map tilers;             // by loop
  tiler *open;               // that of the loop being rewritten, or NULL
} pass_state;

// Axes.

static int64_t count_before(const tiler *state, const tv_type *type, int64_t stride) {
  return type->count / stride / state->batch.size;
}

// The axis that moves to the end, or -1.
static int moving_axis(const tiler *state, const tv_type *type, int64_t stride) {
  return state->tiles.is_batch_minor && stride ? tv_batch_axis_of(&state->batch, type, stride) : -1;
}

static void move_to_end(void *items, size_t item_bytes, int count, int position) {
  char moved[sizeof(int64_t)];
  if (position < 0)
    return;
  char *place = (char *)items + (size_t)position * item_bytes;
  size_t rest = (size_t)(count - 1 - position) * item_bytes;
  memcpy(moved, place, item_bytes);
  memmove(place, place + item_bytes, rest);
  memcpy(place + rest, moved, item_bytes);
}

// For a list with an item for each axis.
static tv_dims with_moved_item(tv_dims list, int moving) {
  move_to_end(list.items, sizeof list.items[0], list.count, moving);
  return list;
}

static int64_t renumbered(int64_t axis, int moving, int rank) {
  return moving < 0 || axis < moving ? axis : axis == moving ? rank - 1 : axis - 1;
}

// For a list of axes, which stays sorted if it was.
static void renumber_axes(tv_graph_builder *graph, tv_node *node, tv_integers_key key, int moving, int rank) {
  tv_integers old = tv_node_integers(node, key);
  tv_dims axes = with_moved_item(tv_dims_from(old), tv_integers_find(old, moving));
  for (int i = 0; i < axes.count; i++)
    axes.items[i] = renumbered(axes.items[i], moving, rank);
  tv_g_set_integers(graph, node, key, &axes);
}

static tv_dims tile_dims(const tiler *state, const tv_type *type, int64_t stride) {
  tv_dims dims = tv_dims_of(type);
  if (!stride)
    return dims;
  int axis = tv_batch_axis_of(&state->batch, type, stride);
  if (axis < 0) {
    dims = *TV_DIMS(count_before(state, type, stride), 0, stride);
    axis = 1;
  }
  dims.items[axis] = state->tiles.size;
  return with_moved_item(dims, state->tiles.is_batch_minor ? axis : -1);
}

static const tv_type *tile_type(tiler *state, const tv_value *value) {
  tv_dims dims = tile_dims(state, value->type, tv_batch_stride(&state->batch, value));
  return tv_g_type(&state->outer, value->type->element, &dims);
}

// Views, and values from outside.

// Maps a distance in an operand to one in its tile.
static int64_t step_in_tile(const tiler *state, int64_t step, int64_t source_stride) {
  if (!source_stride)
    return step;
  int64_t period = source_stride * state->batch.size, size = state->tiles.size;
  return step / period * source_stride * size + step % period * (state->tiles.is_batch_minor ? size : 1);
}

static tv_value *tile_view(const tiler *state, tv_graph_builder *graph, const tv_node *view, int64_t stride,
                           tv_value *source) {
  const tv_type *type = tv_result(view, 0)->type;
  int axis = tv_batch_axis_of(&state->batch, type, stride);
  tv_dims strides = tv_dims_from(tv_node_integers(view, TV_ATTR_STRIDES));
  int64_t source_stride = strides.items[axis];
  for (int i = 0; i < strides.count; i++)
    strides.items[i] = step_in_tile(state, strides.items[i], source_stride);
  strides.items[axis] = state->tiles.is_batch_minor ? source_stride != 0 : source_stride;
  strides = with_moved_item(strides, moving_axis(state, type, stride));
  tv_dims dims = tile_dims(state, type, stride);
  return tv_g_view(graph, source, &dims, &strides,
                   step_in_tile(state, tv_node_integer(view, TV_ATTR_OFFSET), source_stride));
}

static bool take_scratch(tiler *state, const tv_value *tile) {
  int64_t bytes = tv_type_bytes(tile->type);
  if (bytes > tv_min(state->tiles.spare_bytes, TV_MAX_TRANSPOSED_TILE_BYTES))
    return false;
  state->tiles.spare_bytes -= bytes;
  return true;
}

// The start is counted in the largest unit that divides it, so that index arithmetic can use that.
static tv_value *slice_tile(tiler *state, tv_graph_builder *graph, tv_value *whole, int64_t stride) {
  int64_t before = count_before(state, whole->type, stride), size = state->tiles.size;
  int64_t unit = tv_gcd(state->batch.size, size), units = size / unit;
  const tv_type *index = state->number->type;
  tv_value *zero = tv_g_splat(graph, index, 0);
  tv_value *start =
      tv_g_binary(graph, TV_OP_MULTIPLY, state->number, tv_g_splat(graph, index, (double)units));
  tv_value *tile = tv_g_dynamic_slice(
      graph, tv_g_reshape(graph, whole, TV_DIMS(before, state->batch.size / unit, unit * stride)),
      (tv_value *[]){zero, start, zero}, TV_DIMS(before, units, unit * stride));
  if (!state->tiles.is_batch_minor || stride == 1)
    return tile;
  tile = tv_g_view(graph, tile, TV_DIMS(before, stride, size), TV_DIMS(stride * size, 1, stride), 0);
  bool is_mostly_read = before * stride / TV_MAX_TRANSPOSED_ELEMENTS_PER_ITERATION <= state->tiles.iterations;
  return is_mostly_read && take_scratch(state, tile) ? tv_g_unary(graph, TV_OP_COPY, tile) : tile;
}

static tv_value *tile_of(tiler *state, const tv_value *value, int64_t stride);

static tv_value *make_free_tile(tiler *state, const tv_value *value, int64_t stride) {
  tv_graph_builder *graph = tv_is_within_loop(&state->batch, value) ? &state->rewriter->graph : &state->outer;
  tv_dims dims = tile_dims(state, value->type, stride);
  uint64_t bits;
  if (tv_is_splat(value, &bits))
    return tv_g_splat_bits(graph, tv_g_type(graph, value->type->element, &dims), bits);
  bool may_follow = state->depth < DEEPEST_VIEW;
  if (may_follow && tv_defined_by(value, TV_OP_RESHAPE))
    return tv_g_reshape(graph, tile_of(state, tv_operand(value->node, 0), stride), &dims);
  const tv_node *view = tv_defined_by(value, TV_OP_VIEW);
  const int64_t *strides = may_follow && view ? tv_operand_strides(&state->batch, view, stride) : NULL;
  if (strides)
    return tile_view(state, graph, view, stride, tile_of(state, tv_operand(view, 0), strides[0]));
  return tv_g_reshape(graph, slice_tile(state, graph, tv_rewritten(state->rewriter, value), stride), &dims);
}

static tv_value *tile_of(tiler *state, const tv_value *value, int64_t stride) {
  if (!stride || !tv_has_free_stride(&state->batch, value))
    return tv_rewritten(state->rewriter, value);
  if (tv_is_within_loop(&state->batch, value))
    return make_free_tile(state, value, stride);
  const int64_t key[] = {value->id, stride};
  void **place = tv_map_place(state->batch.arena, &state->sliced, key, sizeof key);
  state->depth++;
  if (!*place)
    *place = make_free_tile(state, value, stride);
  state->depth--;
  return *place;
}

// Ops.

static tv_value *tile_matmul(tiler *state, const tv_node *node, const int64_t *strides, tv_value **operands) {
  tv_graph_builder *graph = &state->rewriter->graph;
  const int64_t *dims = tv_result(node, 0)->type->dims;
  int64_t b = dims[0], m = dims[1], n = dims[2], k = tv_operand(node, 0)->type->dims[2];
  int64_t size = state->tiles.size;
  int64_t *batched = !strides[0] ? &n : strides[1] ? &b : &m;
  *batched /= state->batch.size;
  if (!state->tiles.is_batch_minor || batched == &n) {
    *batched *= size;
    tv_value *product = tv_g_matmul(graph, tv_g_reshape(graph, operands[0], TV_DIMS(b, m, k)),
                                    tv_g_reshape(graph, operands[1], TV_DIMS(b, k, n)));
    if (!state->tiles.is_batch_minor)
      tv_g_set_integer(graph, product->node, TV_ATTR_K_LANES, tv_node_integer(node, TV_ATTR_K_LANES));
    return product;
  }
  if (batched == &m) {
    tv_value *shared = tv_g_view(graph, operands[1], TV_DIMS(b, m, n, k), TV_DIMS(k * n, 0, 1, n), 0);
    return tv_g_matmul(graph, tv_g_reshape(graph, shared, TV_DIMS(b * m, n, k)),
                       tv_g_reshape(graph, operands[0], TV_DIMS(b * m, k, size)));
  }
  const tv_dims *terms = TV_DIMS(b, m, n, k, size);
  tv_value *lhs = tv_g_view(graph, operands[0], terms, TV_DIMS(m * k * size, k * size, 0, size, 1), 0);
  tv_value *rhs = tv_g_view(graph, operands[1], terms, TV_DIMS(k * n * size, 0, size, n * size, 1), 0);
  return tv_g_reduce(graph, TV_OP_ADD, tv_g_binary(graph, TV_OP_MULTIPLY, lhs, rhs), NULL, TV_DIMS(3));
}

static void adapt_windows(tiler *state, const tv_node *old, tv_node *node, const int64_t *strides) {
  tv_graph_builder *graph = &state->rewriter->graph;
  bool is_gather = old->op == TV_OP_GATHER;
  tv_window_mapping mapping = tv_window_mapping_of(old);
  int array = moving_axis(state, mapping.array, strides[0]), rank = mapping.array->rank;
  int starts = moving_axis(state, mapping.starts->type, strides[1]), starts_rank = mapping.starts->type->rank;
  int windows = moving_axis(state, mapping.windows,
                            is_gather ? tv_batch_stride(&state->batch, tv_result(old, 0)) : strides[2]);
  renumber_axes(graph, node, is_gather ? TV_ATTR_OFFSET_DIMS : TV_ATTR_UPDATE_WINDOW_DIMS, windows,
                mapping.windows->rank);
  renumber_axes(graph, node, is_gather ? TV_ATTR_COLLAPSED_SLICE_DIMS : TV_ATTR_INSERTED_WINDOW_DIMS, array,
                rank);
  renumber_axes(graph, node, is_gather ? TV_ATTR_START_INDEX_MAP : TV_ATTR_SCATTER_DIMS_TO_OPERAND_DIMS,
                array, rank);
  renumber_axes(graph, node, is_gather ? TV_ATTR_OPERAND_BATCHING_DIMS : TV_ATTR_INPUT_BATCHING_DIMS, array,
                rank);
  renumber_axes(graph, node,
                is_gather ? TV_ATTR_START_INDICES_BATCHING_DIMS : TV_ATTR_SCATTER_INDICES_BATCHING_DIMS,
                starts, starts_rank);
  if (mapping.start_vector_axis < starts_rank)
    tv_g_set_integer(graph, node, TV_ATTR_INDEX_VECTOR_DIM,
                     renumbered(mapping.start_vector_axis, starts, starts_rank));
  tv_g_set_integer(graph, node, TV_ATTR_INDICES_ARE_SORTED, false);
}

static void adapt_slice_sizes(tiler *state, const tv_node *old, tv_node *node, int64_t stride) {
  const tv_type *array = tv_operand(old, 0)->type;
  tv_dims sizes = tv_dims_from(tv_node_integers(old, TV_ATTR_SLICE_SIZES));
  if (stride) {
    int64_t *size = &sizes.items[tv_batch_axis_of(&state->batch, array, stride)];
    *size = tv_min(*size, state->tiles.size);
  }
  sizes = with_moved_item(sizes, moving_axis(state, array, stride));
  tv_g_set_integers(&state->rewriter->graph, node, TV_ATTR_SLICE_SIZES, &sizes);
}

// Brings the attributes and starts of a copied op into line with its operands' tiles.
static void adapt_op(tiler *state, const tv_node *old, tv_node *node, const int64_t *strides) {
  static const tv_integers_key paddings[] = {TV_ATTR_EDGE_PADDING_LOW, TV_ATTR_EDGE_PADDING_HIGH,
                                             TV_ATTR_INTERIOR_PADDING};
  tv_graph_builder *graph = &state->rewriter->graph;
  tv_op op = old->op;
  int rank = tv_operand(old, 0)->type->rank,
      moving = moving_axis(state, tv_operand(old, 0)->type, strides[0]);
  if (op == TV_OP_GATHER || op == TV_OP_SCATTER)
    adapt_windows(state, old, node, strides);
  if (op == TV_OP_GATHER || op == TV_OP_DYNAMIC_SLICE)
    adapt_slice_sizes(state, old, node, strides[0]);
  if (op == TV_OP_DYNAMIC_SLICE || op == TV_OP_DYNAMIC_UPDATE_SLICE)
    move_to_end((void *)(node->operands.items + node->operands.count - rank), sizeof(tv_value *), rank,
                moving);
  if (op == TV_OP_REDUCE)
    renumber_axes(graph, node, TV_ATTR_DIMENSIONS, moving, rank);
  if (op == TV_OP_CONCATENATE || op == TV_OP_SORT || op == TV_OP_SCAN)
    tv_g_set_integer(graph, node, TV_ATTR_DIMENSION,
                     renumbered((tv_node_integer(old, TV_ATTR_DIMENSION) + rank) % rank, moving, rank));
  for (int i = 0; op == TV_OP_PAD && i < TV_COUNT_OF(paddings); i++) {
    tv_dims padding = with_moved_item(tv_dims_from(tv_node_integers(old, paddings[i])), moving);
    tv_g_set_integers(graph, node, paddings[i], &padding);
  }
}

// Whether it is a vmapped while whose tiles have one predicate, which then holds throughout the body.
static bool needs_no_mask(const tiler *state, const tv_node *node) {
  const tv_node *any = node->op == TV_OP_WHILE && state->tiles.size == 1 ? tv_batched_condition(node) : NULL;
  const tv_value *predicate = any ? tv_operand(any, 0) : NULL;
  return any && predicate->type->count == state->batch.size &&
         !tv_has_free_stride(&state->batch, predicate) && tv_batch_stride(&state->batch, predicate);
}

// A branch's results and a body's have the strides of the node's.
static tv_block *tile_region(tiler *state, const tv_node *node, const tv_block *block) {
  tv_rewriter *rewriter = state->rewriter;
  tv_graph_builder outside = rewriter->graph;
  rewriter->graph = tv_g_region(&outside);
  for (int i = 0; i < block->parameters.count; i++)
    tv_g_parameter(&rewriter->graph, tile_type(state, block->parameters.items[i]));
  tv_value **results = TV_NEW_ARRAY(outside.arena, tv_value *, block->results.count);
  tv_rewrite_inline(rewriter, block, rewriter->graph.block->parameters.items, results);
  bool is_condition = node->op == TV_OP_WHILE && block == node->regions.items[0];
  for (int i = 0; tv_ops[node->op].op_class == TV_CLASS_CONTROL && !is_condition && i < block->results.count;
       i++) {
    const tv_value *result = block->results.items[i];
    results[i] = tile_of(state, needs_no_mask(state, node) ? tv_operand(result->node, 1) : result,
                         tv_batch_stride(&state->batch, tv_result(node, i)));
  }
  tv_block *tiled = tv_g_return(&rewriter->graph, results, block->results.count);
  rewriter->graph = outside;
  return tiled;
}

static tv_node *copy_for_tile(tiler *state, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_block **regions = TV_NEW_ARRAY(state->batch.arena, tv_block *, node->regions.count);
  for (int r = 0; r < node->regions.count; r++)
    regions[r] = tile_region(state, node, node->regions.items[r]);
  tv_node *copy = tv_g_node_like(&state->rewriter->graph, node, operands, regions);
  for (int i = 0; i < node->results.count; i++)
    results[i] = tv_g_result(&state->rewriter->graph, copy, tile_type(state, tv_result(node, i)));
  return copy;
}

static void tile_node(tiler *state, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_graph_builder *graph = &state->rewriter->graph;
  for (int i = 0; node->op == TV_OP_WHILE && i < node->operands.count; i++)
    operands[i] = tile_of(state, tv_operand(node, i), tv_batch_stride(&state->batch, tv_result(node, i)));
  int64_t stride = tv_batch_stride(&state->batch, tv_result(node, 0));
  if (!stride || tv_ops[node->op].op_class == TV_CLASS_CONTROL) {
    copy_for_tile(state, node, operands, results);
    return;
  }
  const int64_t *strides = tv_operand_strides(&state->batch, node, stride);
  for (int i = 0; i < node->operands.count; i++)
    operands[i] = tile_of(state, tv_operand(node, i), strides[i]);
  tv_dims dims = tile_dims(state, tv_result(node, 0)->type, stride);
  if (node->op == TV_OP_VIEW)
    results[0] = tile_view(state, graph, node, stride, operands[0]);
  else if (node->op == TV_OP_MATMUL)
    results[0] = tv_g_reshape(graph, tile_matmul(state, node, strides, operands), &dims);
  else
    adapt_op(state, node, copy_for_tile(state, node, operands, results), strides);
}

// Results.

// Whether the result is wanted with the batch first, so that a tile is best transposed while it is in cache.
static bool is_wanted_batch_first(const tiler *state, const tv_value *result, int64_t stride) {
  for (int n = 0; n < result->block->nodes.count; n++) {
    const tv_node *view = result->block->nodes.items[n];
    if (view->op == TV_OP_VIEW && tv_operand(view, 0) == result && tv_result(view, 0)->type->rank &&
        tv_result(view, 0)->type->dims[0] == state->batch.size &&
        tv_node_integers(view, TV_ATTR_STRIDES).items[0] == stride)
      return true;
  }
  return count_before(state, result->type, stride) == 1;
}

// Some tiles, laid end to end, with the batch first.
static tv_value *with_batch_first(const tiler *state, tv_graph_builder *graph, tv_value *tiles,
                                  const tv_type *whole, int64_t stride) {
  int64_t size = state->tiles.size, before = count_before(state, whole, stride),
          each = size * before * stride;
  bool is_minor = state->tiles.is_batch_minor;
  return tv_g_view(graph, tiles, TV_DIMS(tiles->type->count / each, size, before, stride),
                   TV_DIMS(each, is_minor ? 1 : stride, size * stride, is_minor ? size : 1), 0);
}

// From all tiles with the batch first, to the loop's own result.
static tv_value *join_tiles(const tiler *state, tv_graph_builder *graph, tv_value *tiles,
                            const tv_type *whole, int64_t stride) {
  int axis = tv_batch_axis_of(&state->batch, whole, stride);
  int64_t batch = state->batch.size, rows = tv_round_up(batch, state->tiles.size);
  int64_t left = batch % state->tiles.size;
  tv_dims dims = *TV_DIMS(rows), order = {0};
  for (int i = 0; i < whole->rank; i++) {
    if (i != axis)
      tv_dims_add(&dims, whole->dims[i]);
    tv_dims_add(&order, i == axis ? 0 : i + (i < axis));
  }
  tv_value *joined = tv_g_reshape(graph, tiles, &dims);
  if (left) {
    tv_value *parts[] = {tv_g_slice(graph, joined, 0, 0, batch - left, 1),
                         tv_g_slice(graph, joined, 0, rows - left, left, 1)};
    joined = tv_g_concatenate(graph, parts, 2, 0);
  }
  return tv_g_transpose(graph, joined, &order);
}

// Adds state to the loop over tiles that collects a row from each. Gives its next value.
static tv_value *collect(tiler *state, tv_value *tile, int64_t tile_count) {
  tv_graph_builder *body = &state->outer;
  tv_value *row = tv_g_reshape(body, tile, TV_DIMS(1, tile->type->count));
  tv_value *rows =
      tv_g_parameter(body, tv_g_type(body, row->type->element, TV_DIMS(tile_count, row->type->count)));
  tv_value *operands[] = {rows, row, state->number, tv_g_splat(body, state->number->type, 0)};
  return tv_g_result(body, tv_g_node(body, TV_OP_DYNAMIC_UPDATE_SLICE, operands, TV_COUNT_OF(operands)),
                     rows->type);
}

static const tv_node *close_loop(tiler *state, tv_value **next, int count, int64_t tile_count) {
  tv_graph_builder *graph = &state->rewriter->graph, test = tv_g_region(graph);
  const tv_type *index = state->number->type;
  next[0] = tv_g_binary(&state->outer, TV_OP_ADD, state->number, tv_g_splat(&state->outer, index, 1));
  tv_value **first = TV_NEW_ARRAY(graph->arena, tv_value *, count);
  for (int i = 0; i < count; i++) {
    first[i] = tv_g_splat_bits(graph, next[i]->type, 0);
    tv_g_parameter(&test, next[i]->type);
  }
  tv_value *goes_on = tv_g_compare(&test, "LT", test.block->parameters.items[0],
                                   tv_g_splat(&test, index, (double)tile_count));
  return tv_g_while(graph, first, count, tv_g_return(&test, &goes_on, 1),
                    tv_g_return(&state->outer, next, count));
}

static void tile_loop(tiler *state, const tv_node *loop, tv_value **operands, tv_value **results) {
  tv_graph_builder *graph = &state->rewriter->graph, outside = *graph;
  int count = loop->results.count;
  int64_t tile_count = tv_ceil_divide(state->batch.size, state->tiles.size);
  *graph = state->outer = tv_g_region(&outside);
  state->number = tv_g_parameter(graph, tv_scalar_type(graph->types, TV_I32));
  tile_node(state, loop, operands, results);
  *graph = outside;

  tv_value **next = TV_NEW_ARRAY(graph->arena, tv_value *, 1 + count);
  bool *is_batch_first = TV_NEW_ARRAY(graph->arena, bool, count);
  for (int i = 0; i < count; i++) {
    const tv_value *old = tv_result(loop, i);
    int64_t stride = tv_batch_stride(&state->batch, old);
    is_batch_first[i] = stride && is_wanted_batch_first(state, old, stride);
    tv_value *tile = results[i];
    if (is_batch_first[i])
      tile = with_batch_first(state, &state->outer, tile, old->type, stride);
    // A map transposes in registers, and an update does not.
    if (state->tiles.is_batch_minor && tv_defined_by(tile, TV_OP_VIEW) && take_scratch(state, tile))
      tile = tv_g_unary(&state->outer, TV_OP_COPY, tile);
    next[1 + i] = collect(state, tile, tile_count);
  }
  const tv_node *tiled = close_loop(state, next, 1 + count, tile_count);
  for (int i = 0; i < count; i++) {
    const tv_type *type = tv_result(loop, i)->type;
    int64_t stride = tv_batch_stride(&state->batch, tv_result(loop, i));
    tv_value *tiles = tv_result(tiled, 1 + i);
    tv_dims dims = tv_dims_of(type);
    if (stride && !is_batch_first[i])
      tiles = with_batch_first(state, graph, tiles, type, stride);
    results[i] = stride ? join_tiles(state, graph, tiles, type, stride)
                        : tv_g_reshape(graph, tv_g_slice(graph, tiles, 0, 0, 1, 1), &dims);
  }
}

static bool rewrite_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                         tv_value **results) {
  pass_state *pass = rewriter->state;
  if (pass->open) {
    tile_node(pass->open, node, operands, results);
    return true;
  }
  pass->open = node->op == TV_OP_WHILE ? tv_map_find(&pass->tilers, &node, sizeof(tv_node *)) : NULL;
  if (!pass->open)
    return false;
  pass->open->rewriter = rewriter;
  tile_loop(pass->open, node, operands, results);
  pass->open = NULL;
  return true;
}

// Tries the axes of the largest state.
static tiler *plan_loop(tv_arena *arena, const tv_node *loop, const tv_target *target) {
  int largest = 0;
  int64_t bytes = 0;
  for (int i = 0; i < loop->results.count; i++) {
    bytes += tv_type_bytes(tv_result(loop, i)->type);
    if (!tv_result(loop, i)->type->count || bytes > TV_MAX_TILED_LOOP_BYTES)
      return NULL;
    if (tv_result(loop, i)->type->count > tv_result(loop, largest)->type->count)
      largest = i;
  }
  const tv_type *type = loop->results.count ? tv_result(loop, largest)->type : NULL;
  for (int axis = type && tv_is_stacked_state(loop, largest); type && axis < type->rank; axis++) {
    tiler plan = {.batch = {.arena = arena, .size = type->dims[axis]}};
    if (plan.batch.size > 1 && plan.batch.size <= INT32_MAX && tv_find_batch_axis(&plan.batch, loop))
      plan.tiles = tv_choose_batch_tiles(&plan.batch, loop, target);
    if (plan.tiles.size)
      return TV_COPY_ARRAY(arena, tiler, &plan, 1);
  }
  return NULL;
}

static bool plan_block(tv_arena *arena, pass_state *pass, const tv_block *block) {
  bool has_found = false;
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    tiler *plan = node->op == TV_OP_WHILE ? plan_loop(arena, node, pass->target) : NULL;
    if (plan && !pass->is_block_loop)
      pass->is_block_loop = tv_find_block_loops(pass->module);
    if (plan && pass->is_block_loop[tv_result(node, 0)->id])
      plan = NULL;
    if (plan)
      *tv_map_place(arena, &pass->tilers, &node, sizeof(tv_node *)) = plan;
    has_found |= plan != NULL;
    for (int r = 0; !plan && r < node->regions.count; r++)
      has_found |= plan_block(arena, pass, node->regions.items[r]);
  }
  return has_found;
}

tv_module *tv_tile_loops(const tv_module *module, const tv_target *target) {
  pass_state pass = {.target = target, .module = module};
  // A tile needs all of a scan's inputs and outputs at once, so they could not be streamed.
  if (!tv_model_of(target)->has_parallel_loops || target->options.saves_memory ||
      !plan_block(module->types->arena, &pass, tv_module_entry(module)->body))
    return NULL;
  return tv_simplify(tv_rewrite(module, rewrite_node, &pass), target);
}
