// Lowers reduce, reduce_window and select_and_scatter. A window view has two axes for each of the operand's,
// the window's position and the offset within it, so every windowed op is a plain reduction of a view:
//
//   reduce_window(x: [8], size 2, stride 2)    =>   reduce(view(x): [4, 2], {1})
//   reduce_window(x: [8], size 8, padding 7)   =>   scan(x)
//
// Large windows that overlap are separable: they are reduced along one axis at a time.
#include "base/integers.h"
#include "compiler/cost/reductions.h"
#include "compiler/decompose/expand_to_core.h"
#include "compiler/rewrite/general_reduce.h"
#include "compiler/rewrite/reducer.h"

#include <string.h>

// A reduction's operands and region, brought to the types in which it accumulates.
typedef struct {
  int input_count;
  tv_value **operands; // inputs, then initial values
  tv_block *body;
} accumulation;

static accumulation prepare(tv_rewriter *rewriter, const tv_node *node, tv_value **operands) {
  tv_graph_builder *graph = &rewriter->graph;
  accumulation result = {node->results.count, operands, tv_rewrite_region(rewriter, node->regions.items[0])};
  for (int i = 0; i < node->operands.count; i++)
    operands[i] = tv_g_convert(graph, operands[i], result.body->parameters.items[i]->type->element);
  return result;
}

static bool finish(tv_graph_builder *graph, const tv_node *node, const tv_node *made, tv_value **results) {
  for (int i = 0; i < node->results.count; i++)
    results[i] = tv_g_convert(graph, tv_result(made, i), tv_result(node, i)->type->element);
  return true;
}

// Whether a reduction can go in stages that each start from the initial value.
static bool allows_stages(const tv_block *body, const tv_value *initial, tv_op *out_op) {
  return tv_match_reducer(body, out_op) &&
         (*out_op == TV_OP_MINIMUM || *out_op == TV_OP_MAXIMUM || tv_is_identity_of(*out_op, initial) ||
          (*out_op == TV_OP_ADD && tv_is_zero_splat(initial)));
}

// Short runs at the end of long rows, as GroupNorm's with the channels last, fill vectors badly. So the
// columns are reduced first, and this gives the axes that then remain to be reduced.
static tv_dims reduce_columns_first(tv_rewriter *rewriter, const accumulation *sum, const tv_dims *axes) {
  const tv_type *type = sum->operands[0]->type;
  int64_t run = 1, rows = 1;
  tv_dims first = {0}, rest = {0};
  int axis = type->rank - 1;
  for (; axis >= 0 && (type->dims[axis] == 1 || tv_dims_contain(axes, axis)); axis--)
    run *= type->dims[axis];
  for (int i = 0; i < axes->count; i++) {
    tv_dims_add(axes->items[i] < axis ? &first : &rest, axes->items[i]);
    rows *= axes->items[i] < axis ? type->dims[axes->items[i]] : 1;
  }
  int64_t row = run;
  for (; axis >= 0 && !tv_dims_contain(axes, axis); axis--)
    row *= type->dims[axis];
  tv_op op;
  if (!allows_stages(sum->body, sum->operands[1], &op) ||
      !tv_suits_whole_rows(tv_expansion_of(rewriter)->target, type, rows, row, run))
    return *axes;
  sum->operands[0] = tv_g_reduce(&rewriter->graph, op, sum->operands[0], sum->operands[1], &first);
  for (int i = 0; i < rest.count; i++)
    rest.items[i] -= first.count;
  return rest;
}

// The indices ascend, so a tie goes to the left without comparing them.
static tv_block *build_argminmax(const tv_graph_builder *graph, tv_value *const *initial,
                                 const char *direction) {
  tv_graph_builder region = tv_g_region(graph);
  tv_value *parameters[4];
  for (int i = 0; i < TV_COUNT_OF(parameters); i++)
    parameters[i] = tv_g_parameter(&region, initial[i % 2]->type);
  tv_value *left_wins =
      tv_g_compare(&region, direction[0] == 'G' ? "GE" : "LE", parameters[0], parameters[2]);
  if (tv_is_float(parameters[0]->type->element))
    left_wins =
        tv_g_binary(&region, TV_OP_OR, left_wins, tv_g_compare(&region, "NE", parameters[0], parameters[0]));
  tv_value *results[2];
  for (int i = 0; i < TV_COUNT_OF(results); i++)
    results[i] = tv_g_select(&region, left_wins, parameters[i], parameters[2 + i]);
  return tv_g_return(&region, results, TV_COUNT_OF(results));
}

bool tv_expand_reduce(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  const char *direction = tv_match_argminmax(node, operands);
  accumulation sum = prepare(rewriter, node, operands);
  tv_dims axes = tv_dims_from(tv_node_integers(node, TV_ATTR_DIMENSIONS));
  if (!direction) {
    axes = reduce_columns_first(rewriter, &sum, &axes);
    return finish(graph, node, tv_g_splittable_reduce(rewriter, node, sum.operands, &axes, sum.body),
                  results);
  }
  // Only where the value is unused, since an argmin or argmax might return the zero of the other sign.
  bool is_argminmax = !rewriter->use_counts[tv_result(node, 0)->id];
  // Narrower indices fit more lanes.
  const tv_type *indices = sum.operands[1]->type;
  if (is_argminmax && tv_elements[indices->element].bits == 64 && indices->dims[axes.items[0]] <= INT32_MAX &&
      tv_elements[sum.operands[0]->type->element].bits < 64) {
    sum.operands[1] =
        tv_g_iota(graph, tv_type_with_element(graph->types, indices, TV_I32), (int)axes.items[0]);
    sum.operands[3] = tv_g_splat(graph, tv_scalar_type(graph->types, TV_I32), 0);
  }
  tv_node *made =
      tv_g_reduce_with(graph, sum.operands, node->operands.count, &axes,
                       is_argminmax ? build_argminmax(graph, sum.operands + 2, direction) : sum.body);
  tv_g_set_integer(graph, made, TV_ATTR_IS_ARGMINMAX, is_argminmax);
  tv_g_set_integer(graph, made, TV_ATTR_HAS_IDENTITY, true);
  return finish(graph, node, made, results);
}

typedef struct {
  tv_dims sizes, strides, dilations; // of the window
  tv_dims low, high, interior;       // the operand's padding
} window;

static window window_of(const tv_node *node) {
  window w = {.sizes = tv_dims_from(tv_node_integers(node, TV_ATTR_WINDOW_DIMENSIONS)),
              .strides = tv_dims_from(tv_node_integers(node, TV_ATTR_WINDOW_STRIDES))};
  tv_integers padding = tv_node_integers(node, TV_ATTR_PADDING);
  tv_integers window_dilations = tv_node_integers(node, TV_ATTR_WINDOW_DILATIONS);
  tv_integers base_dilations = tv_node_integers(node, TV_ATTR_BASE_DILATIONS);
  for (int64_t axis = 0; axis < w.sizes.count; axis++) {
    tv_dims_add(&w.low, padding.items[2 * axis]);
    tv_dims_add(&w.high, padding.items[2 * axis + 1]);
    tv_dims_add(&w.dilations, window_dilations.count ? window_dilations.items[axis] : 1);
    tv_dims_add(&w.interior, base_dilations.count ? base_dilations.items[axis] - 1 : 0);
  }
  return w;
}

// The axes of a windowed view that lie within the window.
static tv_dims inner_axes(int rank) {
  tv_dims axes = {0};
  for (int axis = 0; axis < rank; axis++)
    tv_dims_add(&axes, 2 * axis + 1);
  return axes;
}

static tv_value *view_windows(tv_graph_builder *graph, tv_value *input, tv_value *filler, const window *w,
                              const tv_type *positions) {
  tv_value *padded = tv_g_pad(graph, input, filler, &w->low, &w->high, &w->interior);
  int64_t dense[TV_MAX_RANK];
  tv_type_strides(padded->type, dense);
  tv_dims dims = {0};
  tv_dims strides = {0};
  for (int axis = 0; axis < positions->rank; axis++) {
    tv_dims_add(&dims, positions->dims[axis]);
    tv_dims_add(&strides, positions->dims[axis] > 1 ? dense[axis] * w->strides.items[axis] : 0);
    tv_dims_add(&dims, w->sizes.items[axis]);
    tv_dims_add(&strides, w->sizes.items[axis] > 1 ? dense[axis] * w->dilations.items[axis] : 0);
  }
  return tv_g_view(graph, padded, &dims, &strides, 0);
}

// A window's part along one axis, which is reduced first, and the rest.
typedef struct {
  window first, rest;
  const tv_type *between; // the first's positions
} separated_window;

static void clear_axis(window *w, int axis) {
  w->sizes.items[axis] = w->strides.items[axis] = w->dilations.items[axis] = 1;
  w->low.items[axis] = w->high.items[axis] = w->interior.items[axis] = 0;
}

// Splits off the last axis along which the window extends, if that saves enough terms.
static bool separate(tv_graph_builder *graph, const window *w, const tv_type *input, const tv_type *positions,
                     separated_window *out) {
  int last = -1;
  double terms = (double)positions->count;
  for (int axis = 0; axis < input->rank; axis++) {
    terms *= (double)w->sizes.items[axis];
    last = w->sizes.items[axis] > 1 ? axis : last;
  }
  if (last < 0 || terms < TV_MIN_SEPARATED_WINDOW_TERMS || !input->count)
    return false;
  tv_dims dims = tv_dims_of(input);
  dims.items[last] = positions->dims[last];
  double size = (double)w->sizes.items[last];
  double lines = (double)input->count / (double)input->dims[last] * (double)dims.items[last];
  if ((lines * size + terms / size) * TV_MIN_SEPARATED_WINDOW_GAIN > terms)
    return false;
  *out = (separated_window){*w, *w, tv_g_type(graph, input->element, &dims)};
  for (int axis = 0; axis < input->rank; axis++)
    clear_axis(axis == last ? &out->rest : &out->first, axis);
  return true;
}

int tv_scan_axis_of(const tv_node *node) {
  const window windows = window_of(node), *w = &windows;
  const tv_type *input = tv_operand(node, 0)->type;
  int found = -1;
  for (int axis = 0; axis < input->rank; axis++) {
    int64_t reach = w->sizes.items[axis] - 1;
    int64_t low = w->low.items[axis];
    int64_t high = w->high.items[axis];
    if (w->strides.items[axis] != 1 || w->dilations.items[axis] != 1 || w->interior.items[axis] != 0)
      return -1;
    if (reach == 0 && low == 0 && high == 0)
      continue;
    bool is_one_sided = (low == reach && high == 0) || (low == 0 && high == reach);
    if (found >= 0 || !is_one_sided || reach < input->dims[axis] - 1)
      return -1;
    found = axis;
  }
  return found;
}

tv_phase_cells tv_phase_cells_of(int64_t low, int64_t base_dilation, int64_t positions) {
  int64_t first = tv_ceil_divide(-low, base_dilation);
  int64_t last = tv_ceil_divide(positions - 1 - low, base_dilation);
  return (tv_phase_cells){first, last - first + 1, base_dilation - 1 - low - base_dilation * first};
}

// The gradient of average pooling sums windows over an array that is dilated with zeros. Where a window holds
// a whole number of cells, all results of a cell are equal, and need no zeros. Gives NULL for other sums.
static tv_value *sum_cells(tv_graph_builder *graph, const accumulation *sum, window w, const tv_type *type) {
  const tv_node *pad = tv_defined_by(sum->operands[0], TV_OP_PAD);
  tv_op op;
  if (!pad || !tv_match_reducer(sum->body, &op) || op != TV_OP_ADD || !tv_is_zero_splat(sum->operands[1]) ||
      !tv_is_zero_splat(tv_operand(pad, 1)))
    return NULL;
  tv_value *input = tv_operand(pad, 0);
  tv_dims counts = {0}, repeated = {0}, cell_axes = {0}, covered = {0}, surplus = {0};
  for (int axis = 0; axis < type->rank; axis++) {
    int64_t base_dilation = tv_node_integers(pad, TV_ATTR_INTERIOR_PADDING).items[axis] + 1;
    if (w.low.items[axis] || w.high.items[axis] || w.interior.items[axis] || w.strides.items[axis] != 1 ||
        w.dilations.items[axis] != 1 || w.sizes.items[axis] % base_dilation || !input->type->count)
      return NULL;
    tv_phase_cells cells = tv_phase_cells_of(tv_node_integers(pad, TV_ATTR_EDGE_PADDING_LOW).items[axis],
                                             base_dilation, type->dims[axis]);
    w.sizes.items[axis] /= base_dilation;
    w.low.items[axis] = -cells.first;
    w.high.items[axis] = cells.first + cells.count - 1 + w.sizes.items[axis] - input->type->dims[axis];
    tv_dims_add(&counts, cells.count);
    tv_dims_add(&cell_axes, repeated.count);
    tv_dims_add(&repeated, cells.count);
    tv_dims_add(&repeated, base_dilation);
    tv_dims_add(&covered, cells.count * base_dilation);
    tv_dims_add(&surplus, cells.surplus);
  }
  tv_dims axes = inner_axes(type->rank);
  tv_value *windows =
      view_windows(graph, input, sum->operands[1], &w, tv_g_type(graph, type->element, &counts));
  tv_value *result = tv_g_reduce(graph, TV_OP_ADD, windows, sum->operands[1], &axes);
  result = tv_g_reshape(graph, tv_g_broadcast(graph, result, &repeated, &cell_axes), &covered);
  for (int axis = 0; axis < type->rank; axis++)
    result = tv_g_slice(graph, result, axis, surplus.items[axis], type->dims[axis], 1);
  return tv_g_convert(graph, result, type->element);
}

bool tv_expand_reduce_window(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                             tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  accumulation sum = prepare(rewriter, node, operands);
  window w = window_of(node);
  const tv_type *type = tv_result(node, 0)->type;

  int scan_axis = tv_scan_axis_of(node);
  if (scan_axis >= 0) {
    const tv_node *scan = tv_g_scan(graph, sum.operands, node->operands.count, scan_axis,
                                    w.high.items[scan_axis] > 0, sum.body);
    return finish(graph, node, scan, results);
  }

  results[0] = sum_cells(graph, &sum, w, type);
  if (results[0])
    return true;
  tv_dims axes = inner_axes(type->rank);
  tv_op op;
  bool is_separable = allows_stages(sum.body, sum.operands[1], &op);
  for (separated_window parts; is_separable && separate(graph, &w, sum.operands[0]->type, type, &parts);
       w = parts.rest) {
    tv_value *lines = view_windows(graph, sum.operands[0], sum.operands[1], &parts.first, parts.between);
    sum.operands[0] = tv_g_reduce(graph, op, lines, sum.operands[1], &axes);
  }
  for (int i = 0; i < sum.input_count; i++)
    sum.operands[i] = view_windows(graph, sum.operands[i], sum.operands[sum.input_count + i], &w, type);
  return finish(graph, node, tv_g_splittable_reduce(rewriter, node, sum.operands, &axes, sum.body), results);
}

// total + iota(axis) * factor.
static tv_value *add_coordinate(tv_graph_builder *graph, tv_value *total, int axis, int64_t factor) {
  if (total->type->dims[axis] == 1)
    return total;
  tv_value *scaled = tv_g_binary(graph, TV_OP_MULTIPLY, tv_g_iota(graph, total->type, axis),
                                 tv_g_splat(graph, total->type, (double)factor));
  return tv_g_binary(graph, TV_OP_ADD, total, scaled);
}

// Takes (value, index) pairs and keeps the one that `select` prefers. A negative index is padding.
// A comparison with a NaN is false, so a NaN discards every element before it. A pair that stands for several
// elements therefore needs a third part, which says whether a NaN was among those discarded.
static tv_block *build_chooser(tv_rewriter *rewriter, const tv_block *select, const tv_type *index_type,
                               bool tracks_nans) {
  tv_graph_builder outer = rewriter->graph;
  tv_graph_builder *region = &rewriter->graph;
  *region = tv_g_region(&outer);
  tv_value *values[2];
  tv_value *indices[2];
  tv_value *has_nan[2];
  for (int i = 0; i < 2; i++) {
    values[i] = tv_g_parameter(region, select->parameters.items[0]->type);
    indices[i] = tv_g_parameter(region, index_type);
    has_nan[i] = tracks_nans ? tv_g_parameter(region, tv_scalar_type(region->types, TV_BOOL)) : NULL;
  }
  tv_value *keeps_first;
  tv_rewrite_inline(rewriter, select, values, &keeps_first);
  tv_value *chosen[3];
  if (tracks_nans) {
    keeps_first = tv_g_binary(region, TV_OP_AND, keeps_first, tv_g_unary(region, TV_OP_NOT, has_nan[1]));
    // A NaN in the second place is selected, and so discarded only later, from the first.
    chosen[2] = tv_g_binary(region, TV_OP_OR, tv_g_binary(region, TV_OP_OR, has_nan[0], has_nan[1]),
                            tv_g_compare(region, "NE", values[0], values[0]));
  }
  tv_value *zero = tv_g_splat(region, index_type, 0);
  keeps_first = tv_g_binary(region, TV_OP_AND, keeps_first, tv_g_compare(region, "GE", indices[0], zero));
  keeps_first = tv_g_binary(region, TV_OP_OR, keeps_first, tv_g_compare(region, "LT", indices[1], zero));
  chosen[0] = tv_g_select(region, keeps_first, values[0], values[1]);
  chosen[1] = tv_g_select(region, keeps_first, indices[0], indices[1]);
  tv_block *chooser = tv_g_return(region, chosen, 2 + tracks_nans);
  rewriter->graph = outer;
  return chooser;
}

// For each window, the selected element and its index: the sum of its coordinates within the window times
// `weights`. Given `has_nan` for each element, the third result is the window's.
static tv_node *select_elements(tv_rewriter *rewriter, const tv_node *node, tv_value *input,
                                tv_value *has_nan, const window *w, const tv_type *positions,
                                const tv_dims *weights) {
  tv_graph_builder *graph = &rewriter->graph;
  tv_value *filler = tv_g_splat_bits(graph, tv_scalar_type(graph->types, input->type->element), 0);
  tv_value *values = view_windows(graph, input, filler, w, positions);

  const tv_type *index_type = tv_scalar_type(graph->types, TV_I32);
  tv_value *no_index = tv_g_splat(graph, index_type, INT32_MIN);
  tv_value *zeros = tv_g_splat(graph, tv_type_with_element(graph->types, input->type, TV_I32), 0);
  tv_value *indices = view_windows(graph, zeros, no_index, w, positions);
  for (int axis = 0; axis < positions->rank; axis++)
    indices = add_coordinate(graph, indices, 2 * axis + 1, weights->items[axis]);

  int count = has_nan ? 3 : 2;
  tv_value *operands[6] = {values, indices};
  operands[count] = filler;
  operands[count + 1] = no_index;
  if (has_nan) {
    operands[5] = tv_g_splat(graph, tv_scalar_type(graph->types, TV_BOOL), 0);
    operands[2] = view_windows(graph, has_nan, operands[5], w, positions);
  }
  tv_block *chooser = build_chooser(rewriter, node->regions.items[0], index_type, has_nan != NULL);
  tv_dims axes = inner_axes(positions->rank);
  tv_node *choice = tv_g_reduce_with(graph, operands, 2 * count, &axes, chooser);
  tv_g_set_integer(graph, choice, TV_ATTR_HAS_IDENTITY, true);
  return choice;
}

// Along each axis, the element at cell * stride + phase of the padded operand lies in the windows cell -
// reach + 1 + overlap, for overlap below reach = ceil(size / stride). The view has the axes [cell, phase] for
// each axis, and then [overlap] for each axis along which windows overlap.
typedef struct {
  tv_dims reaches, cells;
  tv_dims dims;
  tv_dims overlap_axes;
} covering;

static covering covering_of(const window *w, const tv_type *positions) {
  covering cover = {0};
  for (int axis = 0; axis < positions->rank; axis++) {
    int64_t reach = tv_ceil_divide(w->sizes.items[axis], w->strides.items[axis]);
    tv_dims_add(&cover.reaches, reach);
    tv_dims_add(&cover.cells, positions->dims[axis] + reach - 1);
    tv_dims_add(&cover.dims, cover.cells.items[axis]);
    tv_dims_add(&cover.dims, w->strides.items[axis]);
  }
  for (int axis = 0; axis < positions->rank; axis++) {
    if (cover.reaches.items[axis] > 1) {
      tv_dims_add(&cover.overlap_axes, cover.dims.count);
      tv_dims_add(&cover.dims, cover.reaches.items[axis]);
    }
  }
  return cover;
}

static tv_value *view_covering(tv_graph_builder *graph, tv_value *per_window, double filler,
                               const covering *cover) {
  tv_dims margin = cover->reaches;
  for (int axis = 0; axis < margin.count; axis++)
    margin.items[axis]--;
  tv_value *outside = tv_g_splat(graph, tv_scalar_type(graph->types, per_window->type->element), filler);
  tv_value *padded = tv_g_pad(graph, per_window, outside, &margin, &margin, NULL);
  int64_t dense[TV_MAX_RANK];
  tv_type_strides(padded->type, dense);
  tv_dims strides = {0};
  for (int axis = 0; axis < margin.count; axis++) {
    tv_dims_add(&strides, dense[axis]);
    tv_dims_add(&strides, 0);
  }
  for (int axis = 0; axis < margin.count; axis++)
    if (margin.items[axis])
      tv_dims_add(&strides, dense[axis]);
  return tv_g_view(graph, padded, &cover->dims, &strides, 0);
}

// An element's index in each window that covers it.
static tv_value *own_indices(tv_graph_builder *graph, const window *w, const covering *cover,
                             const tv_dims *weights) {
  int64_t first = 0;
  for (int axis = 0; axis < weights->count; axis++)
    first += (cover->reaches.items[axis] - 1) * w->strides.items[axis] * weights->items[axis];
  tv_value *indices = tv_g_splat(graph, tv_g_type(graph, TV_I32, &cover->dims), (double)first);
  int overlap_axis = 2 * weights->count;
  for (int axis = 0; axis < weights->count; axis++) {
    indices = add_coordinate(graph, indices, 2 * axis + 1, weights->items[axis]);
    if (cover->reaches.items[axis] > 1)
      indices =
          add_coordinate(graph, indices, overlap_axis++, -w->strides.items[axis] * weights->items[axis]);
  }
  return indices;
}

static tv_dims index_weights(tv_arena *arena, const tv_node *node, const window *w, const covering *cover) {
  tv_dims weights = {.count = w->sizes.count};
  int64_t weight = 1;
  for (int axis = weights.count - 1; axis >= 0; axis--) {
    weights.items[axis] = weight;
    if ((double)weight * (double)cover->reaches.items[axis] * (double)w->strides.items[axis] > INT32_MAX)
      tv_refuse_node(arena, node, "windows or strides of over 2^31 elements are not supported");
    weight *= cover->reaches.items[axis] * w->strides.items[axis];
  }
  return weights;
}

// Whether it selects a greatest or a least element, so that lines can be compared by theirs.
static bool selects_by_order(const tv_node *node) {
  const tv_node *select = tv_combiner_node(node->regions.items[0]);
  if (!select || select->op != TV_OP_COMPARE)
    return false;
  char direction = tv_node_string(select, TV_ATTR_COMPARISON_DIRECTION)[0];
  return direction == 'G' || direction == 'L';
}

// Whether the selector is a comparison that is false of a NaN.
static bool is_reset_by_nans(const tv_node *node) {
  return tv_is_float(tv_operand(node, 0)->type->element) && selects_by_order(node) &&
         strcmp(tv_node_string(tv_combiner_node(node->regions.items[0]), TV_ATTR_COMPARE_TYPE),
                "TOTALORDER") != 0;
}

// Each element gathers from the windows that chose it, so nothing is scattered and the order is fixed.
// Where windows are separable, each line of one selects an element, and the window selects among those.
static tv_value *scatter_to_selected(tv_rewriter *rewriter, const tv_node *node, tv_value *input,
                                     tv_value *has_nan, window w, tv_value *source, tv_value *initial) {
  tv_graph_builder *graph = &rewriter->graph;
  const tv_type *type = input->type;
  tv_op op;
  separated_window parts;
  bool separates = allows_stages(node->regions.items[1], initial, &op) && selects_by_order(node) &&
                   separate(graph, &w, type, source->type, &parts);
  const tv_type *positions = separates ? parts.between : source->type;
  w = separates ? parts.first : w;
  covering cover = covering_of(&w, positions);
  tv_dims weights = index_weights(graph->arena, node, &w, &cover);
  const tv_node *selected = select_elements(rewriter, node, input, has_nan, &w, positions, &weights);
  if (separates)
    source = scatter_to_selected(rewriter, node, tv_result(selected, 0),
                                 has_nan ? tv_result(selected, 2) : NULL, parts.rest, source, initial);
  tv_value *chosen = view_covering(graph, tv_result(selected, 1), -1, &cover);
  tv_value *is_chosen = tv_g_compare(graph, "EQ", chosen, own_indices(graph, &w, &cover, &weights));

  tv_value *nothing = initial;
  if (tv_match_reducer(node->regions.items[1], &op))
    nothing = tv_g_splat_bits(graph, initial->type, tv_reducer_identity(op, initial->type->element));
  tv_value *contributions = tv_g_select(graph, is_chosen, view_covering(graph, source, 0, &cover),
                                        tv_g_broadcast(graph, nothing, &cover.dims, NULL));
  tv_block *combiner = tv_rewrite_region(rewriter, node->regions.items[1]);
  tv_node *total =
      tv_g_reduce_with(graph, (tv_value *[]){contributions, initial}, 2, &cover.overlap_axes, combiner);

  tv_dims covered = {0};
  tv_dims low = {0};
  tv_dims high = {0};
  for (int axis = 0; axis < type->rank; axis++) {
    tv_dims_add(&covered, cover.cells.items[axis] * w.strides.items[axis]);
    tv_dims_add(&low, -w.low.items[axis]);
    tv_dims_add(&high, type->dims[axis] + w.low.items[axis] - covered.items[axis]);
  }
  return tv_g_pad(graph, tv_g_reshape(graph, tv_result(total, 0), &covered), initial, &low, &high, NULL);
}

bool tv_expand_select_and_scatter(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                                  tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  const tv_type *type = tv_result(node, 0)->type;
  tv_dims dims = tv_dims_of(type);
  tv_value *source = tv_g_convert(graph, operands[1], type->element);
  tv_value *initial = tv_g_convert(graph, operands[2], type->element);
  tv_value *has_nan = is_reset_by_nans(node) ? tv_g_splat(graph, tv_g_type(graph, TV_BOOL, &dims), 0) : NULL;
  results[0] = source->type->count ? scatter_to_selected(rewriter, node, operands[0], has_nan,
                                                         window_of(node), source, initial)
                                   : tv_g_broadcast(graph, initial, &dims, NULL);
  return true;
}
