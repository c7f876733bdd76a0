// Finds the dots in which each row meets only one of several matrices, and their gradients:
//
//   sum over g, k of select(ragged_mask[g, i], x[i, k], 0) * w[g, k, n]              lax.ragged_dot
//   sum over k of x[i, k] * gather(w, ids)[i, k, n]                                  experts as w[ids]
//     =>   grouped_matmul(x, w, ids)
//
//   sum over i of select(ragged_mask[g, i], x[i, m], 0) * select(ragged_mask[g, i], y[i, n], 0)
//   scatter_add(ids, x[i, m] * y[i, n])
//     =>   segment_matmul(x, y, offsets)
//
// Any of the axes may be several, in any order, and there may be batch axes.
#include "base/integers.h"
#include "compiler/cost/matmul.h"
#include "compiler/decompose/grouped/axis_map.h"
#include "compiler/decompose/grouped/grouped_contraction.h"
#include "compiler/decompose/passes.h"
#include "compiler/rewrite/graph_formula.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/window_mapping.h"

#include <math.h>

// A dot's outer axes are those of its result, and then the summed ones.
typedef struct {
  const tv_node *node;
  tv_dims sizes;
  int result_rank;
  tv_axis_map operands[2];
} dot_form;

static void add_outer_axis(dot_form *dot, int64_t left, int64_t right) {
  tv_dims_add(&dot->sizes, tv_operand(dot->node, left < 0)->type->dims[left < 0 ? right : left]);
  tv_dims_add(&dot->operands[TV_LHS].axes, left);
  tv_dims_add(&dot->operands[TV_RHS].axes, right);
}

static bool describe_dot(const tv_node *node, dot_form *dot) {
  if (!node || node->op != TV_OP_DOT_GENERAL)
    return false;
  const tv_type *types[2] = {tv_operand(node, TV_LHS)->type, tv_operand(node, TV_RHS)->type};
  if (!types[TV_LHS]->count || !types[TV_RHS]->count || tv_result(node, 0)->type->element == TV_BOOL ||
      types[TV_LHS]->rank + types[TV_RHS]->rank >= TV_MAX_MAPPED_AXES)
    return false;
  *dot = (dot_form){.node = node,
                    .result_rank = tv_result(node, 0)->type->rank,
                    .operands = {{.value = tv_operand(node, TV_LHS)}, {.value = tv_operand(node, TV_RHS)}}};
  tv_integers batch[2] = {tv_node_integers(node, TV_ATTR_LHS_BATCHING_DIMENSIONS),
                          tv_node_integers(node, TV_ATTR_RHS_BATCHING_DIMENSIONS)};
  tv_integers summed[2] = {tv_node_integers(node, TV_ATTR_LHS_CONTRACTING_DIMENSIONS),
                           tv_node_integers(node, TV_ATTR_RHS_CONTRACTING_DIMENSIONS)};
  for (int i = 0; i < batch[TV_LHS].count; i++)
    add_outer_axis(dot, batch[TV_LHS].items[i], batch[TV_RHS].items[i]);
  for (int side = TV_LHS; side <= TV_RHS; side++)
    for (int axis = 0; axis < types[side]->rank; axis++)
      if (tv_integers_find(batch[side], axis) < 0 && tv_integers_find(summed[side], axis) < 0)
        add_outer_axis(dot, side == TV_LHS ? axis : -1, side == TV_RHS ? axis : -1);
  for (int i = 0; i < summed[TV_LHS].count; i++)
    add_outer_axis(dot, summed[TV_LHS].items[i], summed[TV_RHS].items[i]);
  for (int side = TV_LHS; side <= TV_RHS; side++)
    dot->operands[side] = tv_follow_axes(dot->operands[side]);
  return true;
}

static bool has_axis(uint64_t axes, int axis) {
  return axes >> axis & 1;
}

// The contraction of two old values along the dot's axes but for `group_axis`. The ids lie in row-major order
// along `id_axes`, and are left to the caller.
static tv_grouped_contraction begin_contraction(tv_rewriter *rewriter, const dot_form *dot,
                                                const tv_axis_map *const *operands, uint64_t id_axes,
                                                int group_axis) {
  tv_grouped_contraction sum = {.target = rewriter->state};
  int64_t id_strides[TV_MAX_MAPPED_AXES] = {0}, stride = 1;
  for (int axis = dot->sizes.count - 1; axis >= 0; axis--) {
    if (has_axis(id_axes, axis) && axis != group_axis) {
      id_strides[axis] = stride;
      stride *= dot->sizes.items[axis];
    }
  }
  for (int axis = 0; axis < dot->sizes.count; axis++)
    if (axis != group_axis && dot->sizes.items[axis] > 1)
      TV_PUSH(rewriter->graph.arena, &sum.axes,
              (tv_grouped_axis){dot->sizes.items[axis],
                                axis >= dot->result_rank,
                                {tv_mapped_stride(operands[TV_LHS], axis),
                                 tv_mapped_stride(operands[TV_RHS], axis), id_strides[axis]}});
  tv_contraction types = {.operands = {tv_operand(dot->node, TV_LHS), tv_operand(dot->node, TV_RHS)}};
  const tv_attribute *accumulation = tv_node_attribute(dot->node, TV_ATTR_ACCUMULATION_TYPE);
  types.wants_f64 = accumulation && accumulation->type->element == TV_F64;
  tv_element element = tv_accumulator_element(&types, tv_result(dot->node, 0)->type->element);
  for (int side = TV_LHS; side <= TV_RHS; side++)
    sum.arrays[side] = tv_g_convert(&rewriter->graph, tv_rewritten(rewriter, operands[side]->value), element);
  return sum;
}

// The new value of an old one, along some of the outer axes, and at the start of the others.
static tv_value *view_along(tv_rewriter *rewriter, const dot_form *dot, const tv_axis_map *map,
                            uint64_t axes) {
  tv_dims dims = {0}, strides = {0};
  for (int axis = 0; axis < dot->sizes.count; axis++) {
    if (has_axis(axes, axis)) {
      tv_dims_add(&dims, dot->sizes.items[axis]);
      tv_dims_add(&strides, tv_mapped_stride(map, axis));
    }
  }
  return tv_g_view(&rewriter->graph, tv_rewritten(rewriter, map->value), &dims, &strides, 0);
}

static tv_value *as_result(tv_graph_builder *graph, tv_value *sums, const tv_node *node) {
  const tv_type *type = tv_result(node, 0)->type;
  return tv_g_convert(graph, reshape_as(graph, sums, type), type->element);
}

// The constant of a select that has one where its condition fails, or else 1.
static double filler_of(const tv_axis_map *map) {
  if (!tv_defined_by(map->value, TV_OP_SELECT))
    return 1;
  const tv_value *filler = tv_follow_operand(map, 2).value;
  uint64_t bits;
  return tv_is_splat(filler, &bits) ? tv_decode_real(filler->type->element, bits) : 1;
}

// Ragged masks.

// The conditions outside which a dot's terms are zero. The partitioner adds some, for its padding.
typedef struct {
  TV_LIST(tv_axis_map) conditions;
  uint64_t axes; // along which they vary, with that of the groups
  int group_axis;
} mask;

// Takes the selects off an operand. Returns whether one of them has a ragged mask.
static bool take_masks(tv_arena *arena, tv_axis_map *operand, mask *found) {
  bool is_ragged = false;
  while (!is_ragged && filler_of(operand) == 0) {
    tv_axis_map condition = tv_follow_operand(operand, 0);
    const tv_node *ragged = tv_defined_by(condition.value, TV_OP_RAGGED_MASK);
    int axis = ragged ? tv_outer_axis(&condition, tv_node_integer(ragged, TV_ATTR_DIMENSION)) : -1;
    is_ragged = axis >= 0 && (found->group_axis < 0 || found->group_axis == axis);
    if (is_ragged) {
      found->group_axis = axis;
      found->axes |= UINT64_C(1) << axis;
    }
    found->axes |= tv_varying_axes(&condition);
    TV_PUSH(arena, &found->conditions, condition);
    *operand = tv_follow_operand(operand, 1);
  }
  return is_ragged;
}

static void set_ids_from_mask(tv_rewriter *rewriter, const dot_form *dot, const mask *found,
                              tv_grouped_contraction *sum) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_value *holds = view_along(rewriter, dot, &found->conditions.items[0], found->axes);
  for (int i = 1; i < found->conditions.count; i++)
    holds = both(graph, holds, view_along(rewriter, dot, &found->conditions.items[i], found->axes));
  int axis = __builtin_popcountll(found->axes & tv_low_bits(found->group_axis));
  tv_value *numbers = tv_g_iota(graph, tv_type_with_element(graph->types, holds->type, TV_I32), axis);
  sum->group_count = dot->sizes.items[found->group_axis];
  // The first group wins, since a shard's last groups may be padding, whose mask is arbitrary.
  numbers = tv_g_select(graph, holds, numbers, like(graph, numbers, (double)sum->group_count));
  tv_value *first = tv_g_reduce(graph, TV_OP_MINIMUM, numbers, NULL, TV_DIMS(axis));
  sum->arrays[TV_IDS] = override(graph, is(graph, first, "EQ", (double)sum->group_count), -1, first);
  sum->has_sorted_ids = true;
}

static tv_value *match_ragged_rows(tv_rewriter *rewriter, const dot_form *dot, int side) {
  mask found = {.group_axis = -1};
  tv_axis_map rows = dot->operands[side];
  const tv_axis_map *matrices = &dot->operands[1 - side];
  if (!take_masks(rewriter->graph.arena, &rows, &found) || tv_mapped_stride(&rows, found.group_axis) ||
      (found.axes & ~tv_low_bits(dot->result_rank)) != UINT64_C(1) << found.group_axis)
    return NULL;
  tv_grouped_contraction sum = begin_contraction(rewriter, dot, (const tv_axis_map *[]){&rows, matrices},
                                                 found.axes, found.group_axis);
  set_ids_from_mask(rewriter, dot, &found, &sum);
  sum.group_stride = tv_mapped_stride(matrices, found.group_axis);
  return as_result(&rewriter->graph, tv_g_grouped_rows(&rewriter->graph, &sum), dot->node);
}

// Moves the first axis to `place`.
static tv_value *move_first_axis(tv_graph_builder *graph, tv_value *array, int place) {
  tv_dims order = {0};
  for (int axis = 0; axis < array->type->rank; axis++)
    tv_dims_add(&order, axis == place ? 0 : axis + (axis < place));
  return tv_g_transpose(graph, array, &order);
}

static tv_value *match_ragged_terms(tv_rewriter *rewriter, const dot_form *dot) {
  mask found = {.group_axis = -1};
  tv_axis_map lhs = dot->operands[TV_LHS], rhs = dot->operands[TV_RHS];
  if (!take_masks(rewriter->graph.arena, &lhs, &found) || !take_masks(rewriter->graph.arena, &rhs, &found) ||
      found.group_axis >= dot->result_rank || tv_mapped_stride(&lhs, found.group_axis) ||
      tv_mapped_stride(&rhs, found.group_axis))
    return NULL;
  tv_grouped_contraction sum =
      begin_contraction(rewriter, dot, (const tv_axis_map *[]){&lhs, &rhs}, found.axes, found.group_axis);
  set_ids_from_mask(rewriter, dot, &found, &sum);
  int place = 0;
  for (int axis = 0; axis < found.group_axis; axis++)
    place += dot->sizes.items[axis] > 1;
  tv_graph_builder *graph = &rewriter->graph;
  return as_result(graph, move_first_axis(graph, tv_g_grouped_terms(graph, &sum), place), dot->node);
}

// Gathers and scatters of whole matrices.

typedef struct {
  tv_axis_map array, starts; // the latter along all but the axis of the index vector
  int group_axis;            // of the array
  int64_t id_offset;         // in the starts
  uint64_t id_axes;
} indexing;

// `windows` is a gather's result or a scatter's updates. Each must take one place along one of the array's
// axes, and all of the others.
static bool describe_indexing(const tv_node *node, const tv_axis_map *windows, indexing *out) {
  tv_window_mapping mapping = tv_window_mapping_of(node);
  *out = (indexing){.array = {tv_operand(node, 0), windows->axes},
                    .starts = {mapping.starts, windows->axes},
                    .group_axis = -1};
  tv_dims window = {.count = mapping.array->rank};
  for (int i = 0; i < mapping.window_axes.count; i++)
    window.items[tv_array_axis_of(&mapping, i)] = mapping.windows->dims[mapping.window_axes.items[i]];
  for (int axis = 0; axis < window.count; axis++) {
    if (tv_max(window.items[axis], 1) == mapping.array->dims[axis] ||
        tv_integers_find(mapping.array_batch_axes, axis) >= 0)
      continue;
    if (out->group_axis >= 0 || window.items[axis] > 1)
      return false;
    out->group_axis = axis;
  }
  int component = tv_integers_find(mapping.indexed_axes, out->group_axis);
  if (component < 0 || !mapping.array->count || (node->op == TV_OP_SCATTER && mapping.indexed_axes.count > 1))
    return false;
  if (component)
    out->id_offset = component * tv_split_around(mapping.starts->type, (int)mapping.start_vector_axis).after;

  for (int i = 0; i < windows->axes.count; i++) {
    int64_t axis = windows->axes.items[i];
    int number = tv_integers_find(mapping.window_axes, axis);
    out->array.axes.items[i] = number < 0 ? -1 : tv_array_axis_of(&mapping, number);
    out->starts.axes.items[i] = -1;
    if (axis < 0 || number >= 0)
      continue;
    int64_t start_axis = axis;
    for (int j = 0; j < mapping.window_axes.count; j++)
      start_axis -= mapping.window_axes.items[j] < axis;
    out->starts.axes.items[i] = start_axis += start_axis >= mapping.start_vector_axis;
    int batch = tv_integers_find(mapping.start_batch_axes, start_axis);
    out->array.axes.items[i] = batch < 0 ? -1 : mapping.array_batch_axes.items[batch];
    out->id_axes |= UINT64_C(1) << i;
  }
  return true;
}

// A gather clamps its indices, and a scatter drops those that are out of range.
static void set_ids_from_starts(tv_rewriter *rewriter, const dot_form *dot, const indexing *found,
                                bool clamps, tv_grouped_contraction *sum) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_dims dims = {0}, strides = {0};
  for (int axis = 0; axis < dot->sizes.count; axis++) {
    if (has_axis(found->id_axes, axis)) {
      tv_dims_add(&dims, dot->sizes.items[axis]);
      tv_dims_add(&strides, tv_mapped_stride(&found->starts, axis));
    }
  }
  tv_value *starts =
      tv_g_view(graph, tv_rewritten(rewriter, found->starts.value), &dims, &strides, found->id_offset);
  if (tv_elements[starts->type->element].bits < 32)
    starts = tv_g_convert(graph, starts, TV_I32);
  sum->group_count = found->array.value->type->dims[found->group_axis];
  tv_value *clamped = with_number(graph, TV_OP_MINIMUM, with_number(graph, TV_OP_MAXIMUM, starts, 0),
                                  (double)(sum->group_count - 1));
  tv_value *ids = tv_g_convert(graph, clamped, TV_I32);
  sum->arrays[TV_IDS] = clamps ? ids : override(graph, tv_g_compare(graph, "NE", clamped, starts), -1, ids);
}

// Grouping saves a copy of the matrix for each id, but moves the vectors on both sides of it. Those are the
// larger where the gathered array is not weights but data, such as a minibatch.
static bool suits_grouping(tv_group_size size, int64_t least_elements) {
  int64_t elements = size.height * size.width;
  return tv_min(size.height, size.width) >= TV_MIN_GATHERED_MATRIX_SIDE && elements >= least_elements &&
         TV_GROUPED_VECTOR_COPIES * size.vectors * (size.height + size.width) < elements;
}

// A result is NaN if any of its terms was filled with one, as jnp.take does for an index that is out of
// range.
static tv_value *fill_with_nans(tv_rewriter *rewriter, const dot_form *dot, const tv_axis_map *is_valid,
                                tv_value *result) {
  tv_graph_builder *graph = &rewriter->graph;
  uint64_t axes = tv_varying_axes(is_valid);
  tv_dims kept = {0}, reduced = {0}, dims = tv_dims_of(result->type);
  for (int axis = 0; axis < dot->sizes.count; axis++) {
    if (has_axis(axes, axis) && axis < dot->result_rank)
      tv_dims_add(&kept, axis);
    else if (has_axis(axes, axis))
      tv_dims_add(&reduced, kept.count + reduced.count);
  }
  tv_value *all = tv_g_reduce(graph, TV_OP_AND, view_along(rewriter, dot, is_valid, axes), NULL, &reduced);
  return tv_g_select(graph, tv_g_broadcast(graph, all, &dims, &kept), result, like(graph, result, NAN));
}

static tv_value *match_gathered_rows(tv_rewriter *rewriter, const dot_form *dot, int side) {
  const tv_axis_map *operand = &dot->operands[side];
  bool is_filled = isnan(filler_of(operand)) && tv_is_float(tv_result(dot->node, 0)->type->element);
  tv_axis_map windows = is_filled ? tv_follow_operand(operand, 1) : *operand;
  indexing found;
  if (!tv_defined_by(windows.value, TV_OP_GATHER) ||
      !describe_indexing(windows.value->node, &windows, &found))
    return NULL;
  tv_grouped_contraction sum = begin_contraction(
      rewriter, dot, (const tv_axis_map *[]){&dot->operands[1 - side], &found.array}, found.id_axes, -1);
  if (!suits_grouping(tv_measure_grouped_rows(&sum), TV_MIN_GATHERED_MATRIX_ELEMENTS))
    return NULL;
  set_ids_from_starts(rewriter, dot, &found, true, &sum);
  sum.group_stride = tv_split_around(found.array.value->type, found.group_axis).after;
  tv_value *result = as_result(&rewriter->graph, tv_g_grouped_rows(&rewriter->graph, &sum), dot->node);
  if (!is_filled)
    return result;
  tv_axis_map is_valid = tv_follow_operand(operand, 0);
  return fill_with_nans(rewriter, dot, &is_valid, result);
}

// The dot that only the scatter's updates use, and those as seen from its axes.
static bool find_scattered_dot(const tv_rewriter *rewriter, const tv_node *scatter, dot_form *dot,
                               tv_axis_map *out_updates) {
  tv_op op;
  if (scatter->results.count != 1 || !tv_match_reducer(scatter->regions.items[0], &op) || op != TV_OP_ADD)
    return false;
  const tv_value *updates = tv_operand(scatter, 2);
  tv_axis_map source = tv_follow_axes(tv_own_axes(updates));
  if (source.value->type->count != updates->type->count || rewriter->use_counts[updates->id] != 1 ||
      rewriter->use_counts[source.value->id] != 1 || !describe_dot(source.value->node, dot))
    return false;
  // The scatter's sums become the dot's, so they must not be wider.
  tv_element own = source.value->type->element, wanted = updates->type->element;
  if (tv_result(scatter, 0)->type->element != wanted ||
      (own != wanted && !(tv_is_float(own) && wanted == TV_F32)))
    return false;
  *out_updates = (tv_axis_map){.value = updates};
  for (int axis = 0; axis < dot->sizes.count; axis++)
    tv_dims_add(&out_updates->axes, axis < dot->result_rank ? tv_outer_axis(&source, axis) : -1);
  return true;
}

static tv_value *match_scattered_terms(tv_rewriter *rewriter, const tv_node *scatter, tv_value *array) {
  dot_form dot;
  tv_axis_map updates;
  indexing found;
  if (!find_scattered_dot(rewriter, scatter, &dot, &updates) || !describe_indexing(scatter, &updates, &found))
    return NULL;
  tv_grouped_contraction sum =
      begin_contraction(rewriter, &dot, (const tv_axis_map *[]){&dot.operands[TV_LHS], &dot.operands[TV_RHS]},
                        found.id_axes, -1);
  // The sums have an axis for the groups, and one for each that also runs through the array.
  tv_dims places = {1, {found.group_axis}};
  tv_grouped_axis *next = sum.axes.items;
  int64_t terms = 1;
  for (int axis = 0; axis < dot.sizes.count; axis++) {
    if (dot.sizes.items[axis] == 1)
      continue;
    next->is_summed = found.array.axes.items[axis] < 0;
    if (next++->is_summed)
      terms *= dot.sizes.items[axis];
    else
      tv_dims_add(&places, found.array.axes.items[axis]);
  }
  // With fewer terms than groups, the scatter touches less memory.
  if (!suits_grouping(tv_measure_grouped_terms(&sum), TV_MIN_SCATTERED_MATRIX_ELEMENTS) ||
      terms < array->type->dims[found.group_axis])
    return NULL;
  set_ids_from_starts(rewriter, &dot, &found, false, &sum);
  tv_graph_builder *graph = &rewriter->graph;
  tv_dims dims = tv_dims_of(array->type);
  tv_value *sums = tv_g_broadcast(graph, tv_g_grouped_terms(graph, &sum), &dims, &places);
  return as_result(graph, plus(graph, tv_g_convert(graph, array, sums->type->element), sums), scatter);
}

static bool group(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_value *result = node->op == TV_OP_SCATTER ? match_scattered_terms(rewriter, node, operands[0]) : NULL;
  dot_form dot;
  if (describe_dot(node, &dot)) {
    result = match_ragged_terms(rewriter, &dot);
    for (int side = TV_LHS; !result && side <= TV_RHS; side++)
      result = match_ragged_rows(rewriter, &dot, side);
    for (int side = TV_RHS; !result && side >= TV_LHS; side--)
      result = match_gathered_rows(rewriter, &dot, side);
  }
  if (result)
    results[0] = result;
  return result;
}

static bool may_make_groups(const tv_node *node) {
  if (node->op != TV_OP_GATHER && node->op != TV_OP_SCATTER)
    return node->op == TV_OP_RAGGED_MASK;
  tv_window_mapping mapping = tv_window_mapping_of(node);
  return mapping.window_axes.count >= 2 && mapping.windows->count >= TV_MIN_SCATTERED_MATRIX_ELEMENTS;
}

tv_module *tv_group_matmuls(const tv_module *module, const tv_target *target) {
  return tv_any_node(tv_module_entry(module)->body, may_make_groups)
             ? tv_rewrite(module, group, (void *)target)
             : NULL;
}
