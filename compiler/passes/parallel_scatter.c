// A scatter whose updates may meet runs them in order, which leaves threads idle. Atomics would change a
// sum's bits from run to run. So such a scatter is first brought to rows: each row of updates has a key,
// which names a row of the array.
//
// On a GPU, each element of a small array then looks at every key. For a large one the keys are sorted and a
// scan totals each run of equal ones, after which no two updates meet. On a CPU, parts of the updates go into
// copies of a small array, which are then joined.
#include "base/integers.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/reducer.h"
#include "compiler/passes/rewrite.h"
#include "compiler/passes/sized.h"
#include "compiler/passes/window_mapping.h"

enum {
  LONGEST_ORDERED_RUN = 32,
  // Looking at every key pays for arrays of very few rows, and for a few more while the work is small.
  FEWEST_SORTED_ROWS = 64,
  MOST_SEARCHED_ROWS = 4096,
  MOST_SEARCH_WORK = 1 << 28,
  COPIES = 8,
  LEAST_COPIED_UPDATES = 1 << 16,
  UPDATES_PER_COPIED_ELEMENT = 4,
};

typedef struct {
  tv_graph_builder *graph;
  tv_window_mapping mapping;
  // The axes that keys stand for, and then those that every window covers whole.
  tv_dims array_order, update_order;
  tv_dims key_dims; // the updates' sizes along the first kind
  int64_t array_rows, update_rows, width;
} rows;

static bool is_whole_window_axis(const tv_window_mapping *mapping, int window_number) {
  int axis = tv_array_axis_of(mapping, window_number);
  return tv_integers_find(mapping->indexed_axes, axis) < 0 &&
         mapping->windows->dims[mapping->window_axes.items[window_number]] == mapping->array->dims[axis];
}

// Gives the product of the axes that are not `whole`.
static int64_t order_axes(const tv_type *type, const tv_dims *whole, tv_dims *order) {
  int64_t count = 1;
  for (int axis = 0; axis < type->rank; axis++) {
    if (!tv_dims_contain(whole, axis)) {
      tv_dims_add(order, axis);
      count *= type->dims[axis];
    }
  }
  for (int i = 0; i < whole->count; i++)
    tv_dims_add(order, whole->items[i]);
  return count;
}

static rows find_rows(tv_graph_builder *graph, const tv_node *node) {
  rows form = {.graph = graph, .mapping = tv_window_mapping_of(node)};
  const tv_window_mapping *mapping = &form.mapping;
  tv_dims in_array = {0};
  tv_dims in_updates = {0};
  for (int i = 0; i < mapping->window_axes.count; i++) {
    if (is_whole_window_axis(mapping, i)) {
      tv_dims_add(&in_array, tv_array_axis_of(mapping, i));
      tv_dims_add(&in_updates, mapping->window_axes.items[i]);
    }
  }
  form.array_rows = order_axes(mapping->array, &in_array, &form.array_order);
  form.update_rows = order_axes(mapping->windows, &in_updates, &form.update_order);
  form.width = mapping->array->count / form.array_rows;
  for (int i = 0; i < form.update_order.count - in_updates.count; i++)
    tv_dims_add(&form.key_dims, mapping->windows->dims[form.update_order.items[i]]);
  return form;
}

static int key_axis_of(const rows *form, int64_t update_axis) {
  return tv_integers_find((tv_integers){form->update_order.items, form->update_order.count}, update_axis);
}

// For each axis of the starts but the one that holds their components, the axis of the keys.
static tv_dims key_axes_of_starts(const rows *form) {
  tv_dims axes = {0};
  for (int axis = 0; axis < form->mapping.windows->rank; axis++)
    if (tv_integers_find(form->mapping.window_axes, axis) < 0)
      tv_dims_add(&axes, key_axis_of(form, axis));
  return axes;
}

static tv_value *start_component(const rows *form, tv_value *starts, int component) {
  int vector_axis = (int)form->mapping.start_vector_axis;
  tv_dims axes = key_axes_of_starts(form);
  tv_dims dims = {0};
  for (int i = 0; i < axes.count; i++)
    tv_dims_add(&dims, form->key_dims.items[axes.items[i]]);
  if (vector_axis < starts->type->rank)
    starts = tv_g_slice(form->graph, starts, vector_axis, component, 1, 1);
  return tv_g_broadcast(form->graph, tv_g_reshape(form->graph, starts, &dims), &form->key_dims, &axes);
}

// The axis of the keys that runs along an axis of the array, or -1.
static int key_axis_along(const rows *form, int64_t array_axis) {
  const tv_window_mapping *mapping = &form->mapping;
  for (int i = 0; i < mapping->window_axes.count; i++)
    if (tv_array_axis_of(mapping, i) == array_axis)
      return key_axis_of(form, mapping->window_axes.items[i]);
  int batch = tv_integers_find(mapping->array_batch_axes, array_axis);
  if (batch < 0)
    return -1;
  int64_t start_axis = mapping->start_batch_axes.items[batch];
  return (int)key_axes_of_starts(form).items[start_axis - (start_axis > mapping->start_vector_axis)];
}

static tv_value *number_like(tv_graph_builder *graph, const tv_value *like, int64_t number) {
  return tv_g_full_bits(graph, like->type, (uint64_t)number);
}

// A window that does not fit has the key `array_rows`.
static tv_value *compute_keys(const rows *form, tv_value *starts) {
  tv_graph_builder *graph = form->graph;
  const tv_window_mapping *mapping = &form->mapping;
  // A negative start becomes a large one, so one comparison checks both ends.
  bool is_wide = tv_elements[starts->type->element].bits > 32 || form->array_rows > INT32_MAX;
  starts = tv_g_bitcast(
      graph,
      tv_g_convert(graph, starts, tv_integer_element(is_wide ? 64 : 32, tv_is_signed(starts->type->element))),
      is_wide ? TV_U64 : TV_U32);
  const tv_type *type = tv_g_type(graph, starts->type->element, &form->key_dims);
  tv_value *keys = tv_g_full_bits(graph, type, 0);
  tv_value *fits = tv_g_full_bits(graph, tv_g_type(graph, TV_BOOL, &form->key_dims), true);
  int whole_axes = form->update_order.count - form->key_dims.count;
  for (int i = 0; i < form->array_order.count - whole_axes; i++) {
    int64_t axis = form->array_order.items[i];
    int64_t size = mapping->array->dims[axis];
    keys = tv_g_binary(graph, TV_OP_MULTIPLY, keys, number_like(graph, keys, size));
    int along = key_axis_along(form, axis);
    if (along >= 0)
      keys = tv_g_binary(graph, TV_OP_ADD, keys, tv_g_iota(graph, type, along));
    int component = tv_integers_find(mapping->indexed_axes, axis);
    if (component < 0)
      continue;
    tv_value *start = start_component(form, starts, component);
    tv_value *last = number_like(graph, start, size - (along >= 0 ? form->key_dims.items[along] : 1));
    fits = tv_g_binary(graph, TV_OP_AND, fits, tv_g_compare(graph, "LE", start, last));
    keys = tv_g_binary(graph, TV_OP_ADD, keys, start);
  }
  keys = tv_g_select(graph, fits, keys, number_like(graph, keys, form->array_rows));
  return tv_g_reshape(graph, tv_g_convert(graph, keys, form->array_rows > INT32_MAX ? TV_U64 : TV_U32),
                      TV_DIMS(form->update_rows));
}

static tv_value *to_rows(const rows *form, tv_value *array, const tv_dims *order) {
  return tv_g_reshape(form->graph, tv_g_transpose(form->graph, array, order),
                      TV_DIMS(array->type->count / form->width, form->width));
}

static tv_value *from_rows(const rows *form, tv_value *array) {
  tv_dims dims = {0};
  tv_dims inverse = form->array_order;
  for (int i = 0; i < inverse.count; i++) {
    tv_dims_add(&dims, form->mapping.array->dims[form->array_order.items[i]]);
    inverse.items[form->array_order.items[i]] = i;
  }
  return tv_g_transpose(form->graph, tv_g_reshape(form->graph, array, &dims), &inverse);
}

// Reduces over [array rows, update rows, width]. Rows that no key names keep their bits.
static tv_value *search_keys(const rows *form, tv_op op, tv_value *array, tv_value *keys, tv_value *updates) {
  tv_graph_builder *graph = form->graph;
  const tv_dims *pairs = TV_DIMS(form->array_rows, form->update_rows);
  const tv_dims *all = TV_DIMS(form->array_rows, form->update_rows, form->width);
  tv_value *row = tv_g_iota(graph, tv_g_type(graph, keys->type->element, all), 0);
  tv_value *is_named = tv_g_compare(graph, "EQ", tv_g_broadcast(graph, keys, all, TV_DIMS(1)), row);
  tv_value *terms = tv_g_broadcast(graph, updates, all, TV_DIMS(1, 2));
  uint64_t identity = tv_reducer_identity(op, array->type->element);
  terms = tv_g_select(graph, is_named, terms, tv_g_full_bits(graph, terms->type, identity));
  tv_value *totals = tv_g_reduce(graph, op, terms, NULL, TV_DIMS(1));
  uint64_t filler;
  if (tv_is_full(array, &filler) && filler == identity)
    return totals;

  row = tv_g_iota(graph, tv_g_type(graph, keys->type->element, pairs), 0);
  is_named = tv_g_compare(graph, "EQ", tv_g_broadcast(graph, keys, pairs, TV_DIMS(1)), row);
  tv_value *is_changed = tv_g_reduce(graph, TV_OP_OR, is_named, NULL, TV_DIMS(1));
  is_changed = tv_g_broadcast(graph, is_changed, TV_DIMS(form->array_rows, form->width), TV_DIMS(0));
  return tv_g_select(graph, is_changed, tv_g_binary(graph, op, array, totals), array);
}

// Gives the keys in order, and where each came from.
static const tv_node *sort_keys(tv_graph_builder *graph, tv_value *keys) {
  tv_element place = keys->type->count > INT32_MAX ? TV_I64 : TV_I32;
  return tv_g_sort_by_first(graph, keys,
                            tv_g_iota(graph, tv_type_with_element(graph->types, keys->type, place), 0), "LT");
}

// Whether each sorted key differs from the one `shift` places on. The ends differ from everything.
static tv_value *differs_from_neighbour(tv_graph_builder *graph, tv_value *keys, int shift) {
  tv_value *no_key = tv_g_full_bits(graph, tv_scalar_type(graph->types, keys->type->element),
                                    tv_encode_integer(keys->type->element, -1));
  return tv_g_compare(graph, "NE", keys,
                      tv_g_pad(graph, keys, no_key, TV_DIMS(-shift), TV_DIMS(shift), NULL));
}

// A scan that starts afresh wherever the key changes.
static tv_value *total_runs(tv_graph_builder *graph, tv_op op, tv_value *keys, tv_value *updates) {
  const tv_type *types[2] = {tv_scalar_type(graph->types, TV_BOOL),
                             tv_scalar_type(graph->types, updates->type->element)};
  tv_graph_builder region = tv_g_region(graph);
  tv_value *sides[4];
  for (int i = 0; i < TV_COUNT_OF(sides); i++)
    sides[i] = tv_g_parameter(&region, types[i % 2]);
  tv_value *joined[2] = {tv_g_binary(&region, TV_OP_OR, sides[0], sides[2]),
                         tv_g_binary(&region, op, sides[1], sides[3])};
  joined[1] = tv_g_select(&region, sides[2], sides[3], joined[1]);

  tv_dims dims = tv_dims_of(updates->type);
  tv_value *operands[4] = {tv_g_broadcast(graph, differs_from_neighbour(graph, keys, -1), &dims, TV_DIMS(0)),
                           updates};
  operands[2] = tv_g_full_bits(graph, types[0], false);
  operands[3] = tv_g_full_bits(graph, types[1], tv_reducer_identity(op, types[1]->element));
  return tv_result(
      tv_g_scan(graph, operands, TV_COUNT_OF(operands), 0, false, tv_g_return(&region, joined, 2)), 1);
}

// The three may have a first axis of batches.
static tv_value *scatter_rows(tv_graph_builder *graph, tv_block *body, tv_value *array, tv_value *keys,
                              tv_value *updates) {
  int rank = keys->type->rank;
  const tv_dims batches = {.count = rank - 1};
  tv_node *scatter = tv_g_node(graph, TV_OP_SCATTER, (tv_value *[]){array, keys, updates}, 3);
  tv_g_set_integer(graph, scatter, "index_vector_dim", rank);
  tv_g_set_integers(graph, scatter, "input_batching_dims", &batches);
  tv_g_set_integers(graph, scatter, "scatter_indices_batching_dims", &batches);
  tv_g_set_integers(graph, scatter, "inserted_window_dims", TV_DIMS(rank - 1));
  tv_g_set_integers(graph, scatter, "scatter_dims_to_operand_dims", TV_DIMS(rank - 1));
  tv_g_set_integers(graph, scatter, "update_window_dims", TV_DIMS(rank));
  TV_PUSH(graph->arena, &scatter->regions, body);
  return tv_g_result(graph, scatter, array->type);
}

// Only the last row of each run is scattered. `op` is NULL if updates replace what is there.
static tv_value *scatter_sorted(const rows *form, const tv_op *op, tv_block *body, tv_value *array,
                                tv_value *keys, tv_value *updates) {
  tv_graph_builder *graph = form->graph;
  const tv_node *sort = sort_keys(graph, keys);
  keys = tv_result(sort, 0);
  updates = tv_g_take(graph, updates, 0, tv_result(sort, 1));
  if (op)
    updates = total_runs(graph, *op, keys, updates);
  keys = tv_g_select(graph, differs_from_neighbour(graph, keys, 1), keys,
                     number_like(graph, keys, form->array_rows));

  array = scatter_rows(graph, body, array, keys, updates);
  tv_g_set_integer(graph, array->node, "unique_indices", true);
  return array;
}

static tv_value *cut_into_copies(tv_graph_builder *graph, tv_value *array, tv_value *filler) {
  tv_dims dims = tv_dims_of(array->type);
  int64_t part = tv_ceil_divide(dims.items[0], COPIES);
  tv_dims none = {.count = dims.count};
  tv_dims more = {dims.count, {part * COPIES - dims.items[0]}};
  tv_dims cut = *TV_DIMS(COPIES, part, dims.items[1]);
  cut.count = dims.count + 1;
  return tv_g_reshape(graph, tv_g_pad(graph, array, filler, &none, &more, NULL), &cut);
}

static tv_value *scatter_into_copies(const rows *form, tv_op op, tv_value *array, tv_value *keys,
                                     tv_value *updates) {
  tv_graph_builder *graph = form->graph;
  tv_element element = array->type->element;
  // Only a negative zero leaves every float as it is.
  uint64_t identity = op == TV_OP_ADD ? tv_encode_real(element, -0.0) : tv_reducer_identity(op, element);
  tv_value *no_key =
      tv_g_full_bits(graph, tv_scalar_type(graph->types, keys->type->element), (uint64_t)form->array_rows);
  keys = cut_into_copies(graph, keys, no_key);
  updates =
      cut_into_copies(graph, updates, tv_g_full_bits(graph, tv_scalar_type(graph->types, element), identity));
  tv_value *copies = tv_g_full_bits(
      graph, tv_g_type(graph, element, TV_DIMS(COPIES, form->array_rows, form->width)), identity);
  copies = scatter_rows(graph, tv_g_reducer(graph, op, element), copies, keys, updates);
  for (int i = 0; i < COPIES; i++)
    array = tv_g_binary(
        graph, op, array,
        tv_g_reshape(graph, tv_g_slice(graph, copies, 0, i, 1, 1), TV_DIMS(form->array_rows, form->width)));
  return array;
}

static bool has_long_order(const tv_node *node) {
  if (node->op != TV_OP_SCATTER || node->results.count > 1 || tv_node_integer(node, "unique_indices") ||
      !tv_result(node, 0)->type->count)
    return false;
  tv_window_mapping mapping = tv_window_mapping_of(node);
  int64_t run = 1;
  for (int axis = 0; axis < mapping.windows->rank; axis++)
    run *= tv_windows_may_meet(&mapping, axis) ? mapping.windows->dims[axis] : 1;
  return run > LONGEST_ORDERED_RUN && mapping.windows->count > 0;
}

static bool is_worth_copies(const tv_node *node) {
  tv_op op;
  if (!has_long_order(node) || !tv_match_reducer(node->regions.items[0], &op) ||
      tv_node_integers(node, "input_batching_dims").count)
    return false;
  const tv_type *updates = tv_operand(node, 2)->type;
  return !tv_is_narrow_float(updates->element) && updates->count >= LEAST_COPIED_UPDATES &&
         tv_result(node, 0)->type->count <= updates->count / COPIES / UPDATES_PER_COPIED_ELEMENT;
}

static bool rewrite_scatter(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                            tv_value **results) {
  const tv_target *target = rewriter->state;
  if (!(target->has_many_threads ? has_long_order : is_worth_copies)(node))
    return false;
  const tv_block *body = node->regions.items[0];
  tv_op op;
  bool is_known = tv_match_reducer(body, &op);
  if (!is_known && body->results.items[0] != body->parameters.items[1])
    return false;

  rows form = find_rows(&rewriter->graph, node);
  tv_value *array = to_rows(&form, operands[0], &form.array_order);
  tv_value *keys = compute_keys(&form, operands[1]);
  tv_value *updates = to_rows(&form, operands[2], &form.update_order);
  bool is_small =
      form.array_rows <= MOST_SEARCHED_ROWS && updates->type->count <= MOST_SEARCH_WORK / form.array_rows;
  if (!target->has_many_threads)
    array = scatter_into_copies(&form, op, array, keys, updates);
  else if (is_known && (is_small || form.array_rows < FEWEST_SORTED_ROWS))
    array = search_keys(&form, op, array, keys, updates);
  else
    array =
        scatter_sorted(&form, is_known ? &op : NULL, tv_rewrite_region(rewriter, body), array, keys, updates);
  results[0] = from_rows(&form, array);
  return true;
}

tv_module *tv_make_scatters_parallel(const tv_module *module, const tv_target *target) {
  if (!tv_any_node(tv_module_entry(module)->body,
                   target->has_many_threads ? has_long_order : is_worth_copies))
    return NULL;
  tv_target facts = *target;
  return tv_rewrite(module, rewrite_scatter, &facts);
}
