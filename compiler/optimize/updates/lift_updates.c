// Lifts the updates of a row to the array that the row is taken from and written back to, as a layer's is in
// a KV cache. What reads the updated row then reads that array:
//
//   %r = scatter(c[l], i, v); dynamic_update_slice(c, %r, l)   =>   %c = scatter(c, (l, i), v); %r = %c[l]
//
// The rows may also be stacked again, by a concatenation or as a scan's outputs. The scan then carries the
// array, since each iteration finds its own row as it was.
#include "base/integers.h"
#include "compiler/optimize/passes.h"
#include "compiler/optimize/transposes.h"
#include "compiler/optimize/updates/chain.h"
#include "compiler/rewrite/induction.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/shape_arithmetic.h"
#include "compiler/rewrite/window_mapping.h"

enum { MOST_ROUNDS = 3 };

// Where a row lies along one axis: at an affine index, or else at `index`.
typedef struct {
  const tv_value *index;
  tv_affine_index affine;
} coordinate;

// A part of an array that has, along each axis, one element or all.
typedef struct {
  tv_dims dims;
  coordinate starts[TV_MAX_RANK / 4];
} box;

typedef struct {
  const tv_value *start; // the old array that the rows are taken from
  const tv_type *type;   // its shape, as the rows count
  tv_value *latest;      // the new one, with all updates so far
  TV_LIST(const box *) boxes;
} lifted_array;

typedef struct {
  lifted_array *array;
  const tv_node *slice;
  box place;
  tv_value *starts[TV_MAX_RANK / 4]; // in the new graph
  int moved_axis;                    // of the array, that the slice has first
  bool may_be_dropped;               // by the scatter that writes it back
} row;

typedef struct {
  tv_arena *arena;
  tv_types *types;
  const int *use_counts;
  // By value id.
  row **rows;         // of a slice and of its versions
  row **written_rows; // of a result that has a row written back
  row **carried_rows; // of a loop's result that now starts as the row's array
  bool has_row;
} lifter;

static coordinate coordinate_of(const tv_node *loop, const tv_value *index) {
  coordinate found = {0};
  if (tv_trace_affine_index(loop, index, &found.affine))
    return found;
  index = tv_beneath_reshapes(index);
  return (coordinate){.index = index};
}

static bool is_same_coordinate(coordinate a, coordinate b) {
  return a.index == b.index && a.affine.first == b.affine.first && a.affine.last == b.affine.last;
}

static bool is_constant(coordinate a) {
  return !a.index && a.affine.first == a.affine.last;
}

static bool is_row_of(const tv_dims *dims, const tv_type *array) {
  bool is_part = false;
  for (int axis = 0; axis < dims->count && dims->count == array->rank; axis++) {
    if (dims->items[axis] != 1 && dims->items[axis] != array->dims[axis])
      return false;
    is_part |= dims->items[axis] != array->dims[axis];
  }
  return is_part && array->rank <= TV_MAX_RANK / 4;
}

static bool find_scattered_start(const tv_node *loop, tv_value *starts, int component, coordinate *out) {
  int64_t known;
  const tv_node *parts = tv_defined_by(tv_beneath_reshapes(starts), TV_OP_CONCATENATE);
  if (tv_known_item(starts, component, &known))
    *out = (coordinate){.affine = {known, known}};
  else if (starts->type->count == 1)
    *out = coordinate_of(loop, starts);
  else if (parts && parts->operands.count == starts->type->count)
    *out = coordinate_of(loop, tv_operand(parts, component));
  else
    return false;
  return true;
}

// Of a dynamic_update_slice, or a scatter that replaces one window.
static bool find_written_box(const tv_node *loop, const tv_node *write, box *out) {
  const tv_type *array = tv_result(write, 0)->type;
  *out = (box){.dims = tv_dims_of(tv_operand(write, 1)->type)};
  if (write->op == TV_OP_DYNAMIC_UPDATE_SLICE) {
    for (int axis = 0; axis < array->rank; axis++)
      out->starts[axis] = coordinate_of(loop, tv_operand(write, 2 + axis));
    return true;
  }
  tv_window_mapping mapping = tv_window_mapping_of(write);
  const tv_block *body = write->regions.items[0];
  if (body->results.items[0] != body->parameters.items[1] || mapping.array_batch_axes.count ||
      mapping.window_axes.count != mapping.windows->rank)
    return false;
  out->dims = (tv_dims){0};
  for (int axis = 0, window = 0; axis < array->rank; axis++)
    tv_dims_add(&out->dims,
                tv_integers_find(mapping.collapsed_axes, axis) < 0 ? mapping.windows->dims[window++] : 1);
  for (int i = 0; i < mapping.indexed_axes.count; i++) {
    int64_t axis = mapping.indexed_axes.items[i];
    if (!find_scattered_start(loop, tv_operand(write, 1), i, &out->starts[axis]) ||
        (out->dims.items[axis] == array->dims[axis] &&
         !is_same_coordinate(out->starts[axis], (coordinate){0})))
      return false;
  }
  return true;
}

static bool is_within(const box *place, const tv_type *array) {
  for (int axis = 0; axis < array->rank; axis++) {
    coordinate start = place->starts[axis];
    if (place->dims.items[axis] != array->dims[axis] &&
        (start.index || tv_min(start.affine.first, start.affine.last) < 0 ||
         tv_max(start.affine.first, start.affine.last) >= array->dims[axis]))
      return false;
  }
  return true;
}

// A view counts in flat indices, so its operand may have any shape.
static bool is_view_of_box(const tv_node *view, const box *place, const tv_type *array) {
  const tv_type *type = tv_result(view, 0)->type;
  int64_t strides[TV_MAX_RANK], offset = 0;
  tv_type_strides(array, strides);
  for (int axis = 0, own = 0; axis < array->rank; axis++) {
    if (place->dims.items[axis] != array->dims[axis] && !is_constant(place->starts[axis]))
      return false;
    if (place->dims.items[axis] == 1) {
      offset += array->dims[axis] > 1 ? place->starts[axis].affine.first * strides[axis] : 0;
      continue;
    }
    while (own < type->rank && type->dims[own] == 1)
      own++;
    if (own == type->rank || type->dims[own] != array->dims[axis] ||
        tv_node_integers(view, TV_ATTR_STRIDES).items[own++] != strides[axis])
      return false;
  }
  return tv_operand(view, 0)->type->count == array->count && offset == tv_node_integer(view, TV_ATTR_OFFSET);
}

static bool is_slice_of_box(const tv_node *loop, const tv_node *slice, const box *place,
                            const tv_type *array) {
  if (slice->op == TV_OP_VIEW)
    return is_within(place, array) && is_view_of_box(slice, place, array);
  if (slice->op != TV_OP_DYNAMIC_SLICE || tv_operand(slice, 0)->type != array)
    return false;
  for (int axis = 0; axis < array->rank; axis++)
    if (tv_result(slice, 0)->type->dims[axis] != place->dims.items[axis] ||
        (place->dims.items[axis] != array->dims[axis] &&
         !is_same_coordinate(coordinate_of(loop, tv_operand(slice, 1 + axis)), place->starts[axis])))
      return false;
  return true;
}

// The row that `version` is a few updates of, if it lies at `place` in an array of this type; or NULL.
static row *find_row(const lifter *state, const tv_node *loop, const tv_value *version, const box *place,
                     const tv_type *array, tv_chain_size *size) {
  const tv_block *block = version->block;
  for (const tv_value *previous; version->block == block && !state->rows[version->id] &&
                                 (previous = tv_previous_version(version, size));)
    version = previous;
  if (version->block != block || state->rows[version->id] || !version->node ||
      !is_row_of(&place->dims, array) || !is_slice_of_box(loop, version->node, place, array))
    return NULL;
  row *found = TV_NEW(state->arena, row);
  *found = (row){.slice = version->node, .place = *place};
  return found;
}

static void add_row(lifter *state, lifted_array *array, row *own, const tv_value *version) {
  own->array = array;
  TV_PUSH(state->arena, &array->boxes, &own->place);
  for (; version != tv_result(own->slice, 0); version = tv_previous_version(version, &(tv_chain_size){0}))
    state->rows[version->id] = own;
  state->rows[version->id] = own;
  state->has_row = true;
}

static lifted_array *new_array(const lifter *state, const tv_value *start, const tv_type *type) {
  lifted_array *array = TV_NEW(state->arena, lifted_array);
  *array = (lifted_array){.start = tv_beneath_reshapes(start), .type = type};
  return array;
}

static bool is_apart_from_all(const box *place, const lifted_array *array) {
  const tv_type *type = array->type;
  for (int i = 0; i < array->boxes.count; i++) {
    const box *other = array->boxes.items[i];
    bool is_apart = false;
    for (int axis = 0; axis < type->rank; axis++)
      is_apart |= place->dims.items[axis] + other->dims.items[axis] == 2 && type->dims[axis] > 1 &&
                  is_constant(place->starts[axis]) && is_constant(other->starts[axis]) &&
                  !is_same_coordinate(place->starts[axis], other->starts[axis]);
    if (!is_apart || !is_within(other, type))
      return false;
  }
  return is_within(place, type);
}

// vmap moves the scanned axis to the front, and back again afterwards. The loop then carries the array as it
// was, and its rows lie along that axis.
static void find_moved_axis(const lifter *state, row *own, lifted_array *array, const tv_value *input) {
  const tv_node *view = tv_defined_by(input, TV_OP_VIEW);
  if (!view || state->rows[input->id] || state->carried_rows[tv_operand(view, 0)->id] ||
      tv_node_integer(view, TV_ATTR_OFFSET) || tv_operand(view, 0)->type->count != input->type->count)
    return;
  tv_integers strides = tv_node_integers(view, TV_ATTR_STRIDES);
  tv_dims dims = tv_dims_of(input->type);
  for (int moved = 1; moved < dims.count; moved++) {
    dims.items[moved - 1] = dims.items[moved];
    dims.items[moved] = input->type->dims[0];
    const tv_type *type = tv_array_type(state->types, input->type->element, dims.count, dims.items);
    int64_t dense[TV_MAX_RANK];
    tv_type_strides(type, dense);
    bool agrees = true;
    for (int axis = 0; axis < dims.count; axis++)
      agrees &=
          input->type->dims[axis] == 1 || strides.items[axis] == dense[axis ? axis - (axis <= moved) : moved];
    if (agrees) {
      array->type = type;
      own->moved_axis = moved;
      own->place.dims = dims;
      own->place.dims.items[moved] = 1;
      return;
    }
  }
}

static void analyze_write(lifter *state, const tv_node *loop, const tv_node *write) {
  const tv_value *target = tv_operand(write, 0), *result = tv_result(write, 0);
  const tv_value *version = tv_operand(write, write->op == TV_OP_SCATTER ? 2 : 1);
  tv_chain_size size = {0};
  box place;
  row *own = version->block == result->block && find_written_box(loop, write, &place)
                 ? find_row(state, loop, version, &place, result->type, &size)
                 : NULL;
  if (!own || !size.updates || size.elements > (double)version->type->count / 2)
    return;
  const tv_value *source = tv_operand(own->slice, 0);
  const row *earlier = state->written_rows[target->id];
  bool is_private = state->use_counts[target->id] == 1 && target->block == result->block;
  lifted_array *array = NULL;
  if (tv_is_same_array(source, target)) {
    array = new_array(state, source, result->type);
  } else if (is_private && earlier && tv_is_same_array(earlier->array->start, source) &&
             earlier->array->type == result->type && is_apart_from_all(&place, earlier->array)) {
    array = earlier->array;
  } else if (is_private && loop && !target->node && target->block == loop->regions.items[1] &&
             source->block != target->block && tv_stacking_update(loop, target->index) == write &&
             state->use_counts[result->id] ==
                 1) { // another use would see the rows that are yet to be written
    state->carried_rows[tv_result(loop, target->index)->id] = own;
    array = new_array(state, target, result->type);
    find_moved_axis(state, own, array, source);
  } else {
    return;
  }
  own->may_be_dropped = write->op == TV_OP_SCATTER && !is_within(&place, result->type);
  add_row(state, array, own, version);
  state->written_rows[result->id] = own;
}

static void analyze_concatenation(lifter *state, const tv_node *node) {
  const tv_value *result = tv_result(node, 0);
  int64_t axis = tv_node_integer(node, TV_ATTR_DIMENSION);
  if (node->operands.count != result->type->dims[axis] || result->type->rank > TV_MAX_RANK / 4)
    return;
  row **rows = TV_NEW_ARRAY(state->arena, row *, node->operands.count);
  double elements = 0;
  for (int i = 0; i < node->operands.count; i++) {
    const tv_value *part = tv_operand(node, i);
    box place = {.dims = tv_dims_of(part->type)};
    place.starts[axis].affine = (tv_affine_index){i, i};
    tv_chain_size size = {0};
    rows[i] = part->block == result->block ? find_row(state, NULL, part, &place, result->type, &size) : NULL;
    if (!rows[i] || tv_operand(rows[i]->slice, 0) != tv_operand(rows[0]->slice, 0))
      return;
    elements += size.elements;
  }
  if (elements == 0 || elements > (double)result->type->count / 2)
    return;
  lifted_array *array = new_array(state, tv_operand(rows[0]->slice, 0), result->type);
  for (int i = 0; i < node->operands.count; i++)
    add_row(state, array, rows[i], tv_operand(node, i));
  state->written_rows[result->id] = rows[0];
}

// `loop` is the innermost around the block.
static void analyze_block(lifter *state, const tv_node *loop, const tv_block *block) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    if (tv_is_update(node))
      analyze_write(state, loop, node);
    else if (node->op == TV_OP_CONCATENATE)
      analyze_concatenation(state, node);
    for (int r = 0; r < node->regions.count; r++)
      analyze_block(state, node->op == TV_OP_WHILE ? node : loop, node->regions.items[r]);
  }
}

// Inserts `axis` in its order, if `is_added`, and moves the later ones up.
static void insert_axis(tv_dims *axes, int axis, bool is_added) {
  tv_dims old = *axes;
  axes->count = 0;
  for (int i = 0; i <= old.count; i++) {
    if (is_added && (i == old.count || old.items[i] >= axis)) {
      tv_dims_add(axes, axis);
      is_added = false;
    }
    if (i < old.count)
      tv_dims_add(axes, old.items[i] + (old.items[i] >= axis));
  }
}

// Gives the update's array an axis of `whole`, along which it applies at `start`. False if the row was
// reshaped across that axis.
static bool lift_along(tv_graph_builder *graph, tv_update *update, const tv_type *whole, int axis,
                       tv_value *start) {
  int64_t before = tv_split_around(whole, axis).before, product = 1;
  const tv_type *inner = update->array;
  int place = 0;
  while (place < inner->rank && (product < before || (place < axis && inner->dims[place] == 1)))
    product *= inner->dims[place++];
  if (product != before)
    return false;
  tv_dims dims = {0};
  for (int i = 0; i <= inner->rank; i++)
    tv_dims_add(&dims, i == place ? whole->dims[axis] : inner->dims[i - (i > place)]);
  update->array = tv_g_type(graph, inner->element, &dims);
  insert_axis(&update->collapsed_axes, place, true);
  insert_axis(&update->array_batch_axes, place, false);
  insert_axis(&update->indexed_axes, place, false);
  tv_dims_add(&update->indexed_axes, place);

  bool is_wide = update->starts->type->element != TV_I32 || whole->dims[axis] > INT32_MAX;
  dims = tv_dims_of(update->starts->type);
  if (update->start_vector_axis == dims.count)
    tv_dims_add(&dims, 1);
  tv_value *parts[2] = {
      tv_g_reshape(graph, tv_g_convert(graph, update->starts, is_wide ? TV_I64 : TV_I32), &dims)};
  dims.items[update->start_vector_axis] = 1;
  parts[1] =
      tv_g_broadcast(graph, tv_g_clamped_start(graph, start, whole->dims[axis] - 1, is_wide), &dims, NULL);
  update->starts = tv_g_concatenate(graph, parts, 2, (int)update->start_vector_axis);
  return true;
}

static tv_value *read_row(tv_graph_builder *graph, const row *own, const tv_type *type) {
  return tv_g_shaped_as(graph, tv_g_dynamic_slice(graph, own->array->latest, own->starts, &own->place.dims),
                        type);
}

// `version` is in the new graph, one step from the row as it was last read.
static void lift_step(tv_graph_builder *graph, const row *own, tv_value *version) {
  tv_value *array = own->array->latest;
  const tv_type *whole = array->type;
  const tv_value *previous = tv_previous_version(version, &(tv_chain_size){0});
  tv_updates updates = {0};
  bool is_lifted = previous != NULL;
  if (previous)
    tv_list_updates(graph, previous, version, false, &updates);
  for (int i = 0; i < updates.count && is_lifted; i++) {
    for (int axis = 0; axis < whole->rank && is_lifted; axis++)
      if (own->place.dims.items[axis] != whole->dims[axis])
        is_lifted = lift_along(graph, &updates.items[i], whole, axis, own->starts[axis]);
    array = is_lifted ? tv_g_update(graph, array, &updates.items[i]) : NULL;
  }
  if (!is_lifted) {
    tv_update write =
        tv_window_update(graph, whole, tv_g_reshape(graph, version, &own->place.dims), own->starts);
    array = tv_g_update(graph, own->array->latest, &write);
  }
  own->array->latest = array;
}

static void begin_row(tv_rewriter *rewriter, row *own, tv_value *const *operands) {
  tv_graph_builder *graph = &rewriter->graph;
  if (!own->array->latest)
    own->array->latest = tv_g_shaped_as(graph, tv_rewritten(rewriter, own->array->start), own->array->type);
  for (int axis = 0; axis < own->place.dims.count; axis++)
    own->starts[axis] = own->slice->op == TV_OP_DYNAMIC_SLICE
                            ? operands[1 + axis]
                            : tv_g_splat_bits(graph, tv_scalar_type(graph->types, TV_I64),
                                              (uint64_t)own->place.starts[axis].affine.first);
  own->starts[own->moved_axis] = own->starts[0];
}

// A slice clamps the start at which a scatter drops its window.
static tv_value *write_back(tv_graph_builder *graph, const row *own, tv_value *unchanged) {
  tv_value *array = own->array->latest;
  if (!own->may_be_dropped)
    return array;
  tv_value *fits = tv_g_splat_bits(graph, tv_scalar_type(graph->types, TV_BOOL), true);
  tv_dims dims = tv_dims_of(array->type);
  for (int axis = 0; axis < dims.count; axis++) {
    if (own->place.dims.items[axis] == dims.items[axis])
      continue;
    tv_value *clamped = tv_g_clamped_start(graph, own->starts[axis], dims.items[axis] - 1, true);
    fits = tv_g_binary(graph, TV_OP_AND, fits,
                       tv_g_compare(graph, "EQ", clamped, tv_g_convert(graph, own->starts[axis], TV_I64)));
  }
  fits = tv_g_broadcast(graph, fits, &dims, NULL);
  return tv_g_select_version(graph, fits, array, unchanged);
}

static tv_value *input_of(const tv_rewriter *rewriter, const row *carried) {
  return tv_rewritten(rewriter, tv_operand(carried->slice, 0));
}

static bool lift(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  const lifter *state = rewriter->state;
  tv_graph_builder *graph = &rewriter->graph;
  for (int i = 0; i < node->results.count; i++) {
    const row *carried = state->carried_rows[tv_result(node, i)->id];
    tv_value *input = carried ? input_of(rewriter, carried) : NULL;
    if (input)
      operands[i] =
          tv_g_shaped_as(graph, carried->moved_axis ? tv_operand(input->node, 0) : input, input->type);
  }
  if (node->op == TV_OP_VIEW && state->carried_rows[tv_operand(node, 0)->id] &&
      !state->rows[tv_result(node, 0)->id] &&
      (results[0] = tv_view_through_transpose(graph, node, operands[0]))) {
    results[0] = tv_g_shaped_as(graph, results[0], results[0]->type);
    return true;
  }
  const row *written = node->results.count ? state->written_rows[tv_result(node, 0)->id] : NULL;
  if (written) {
    results[0] = tv_g_shaped_as(graph, write_back(graph, written, operands[0]), tv_result(node, 0)->type);
    return true;
  }
  tv_rewrite_copy(rewriter, node, operands, results);
  for (int i = 0; i < node->results.count && node->op != TV_OP_RESHAPE; i++) {
    const row *carried = state->carried_rows[tv_result(node, i)->id];
    if (carried && carried->moved_axis)
      results[i] = tv_g_view_again(graph, input_of(rewriter, carried), results[i]);
    row *own = state->rows[tv_result(node, i)->id];
    if (own && node == own->slice)
      begin_row(rewriter, own, operands);
    else if (own)
      lift_step(graph, own, results[i]);
    if (own)
      results[i] = read_row(graph, own, results[i]->type);
  }
  return true;
}

static bool is_any_update(const tv_node *node) {
  return node->op == TV_OP_SCATTER || node->op == TV_OP_DYNAMIC_UPDATE_SLICE;
}

// A row of a row is lifted in a further round. A plan that saves memory streams whole rows instead.
tv_module *tv_lift_updates(const tv_module *module, const tv_target *target) {
  tv_arena *arena = module->types->arena;
  if (target->options.saves_memory || !tv_any_node(tv_module_entry(module)->body, is_any_update))
    return NULL;
  tv_module *lifted = NULL;
  for (int round = 0; round < MOST_ROUNDS; round++, module = lifted) {
    lifter state = {.arena = arena,
                    .types = module->types,
                    .use_counts = tv_count_uses(module),
                    .rows = TV_NEW_ARRAY(arena, row *, module->value_count),
                    .written_rows = TV_NEW_ARRAY(arena, row *, module->value_count),
                    .carried_rows = TV_NEW_ARRAY(arena, row *, module->value_count)};
    analyze_block(&state, NULL, tv_module_entry(module)->body);
    if (!state.has_row)
      break;
    lifted = tv_rewrite(module, lift, &state);
    tv_eliminate_dead_code(lifted);
  }
  return lifted;
}
