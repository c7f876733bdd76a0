#include "compiler/decompose/attention/sweep.h"

#include "compiler/cost/attention.h"
#include "compiler/cost/model.h"
#include "compiler/decompose/attention/masks.h"
#include "compiler/rewrite/graph_formula.h"

// A term without dots, on an array with those axes of `space`.
static tv_value *build_along(const tv_term_builder *builder, const tv_score_space *space,
                             const tv_score_term *term, tv_axes axes, const tv_dims *dims) {
  tv_graph_builder *graph = builder->graph;
  tv_map visited = {0}, made = {0};
  tv_score_terms arrays = {0};
  tv_find_inputs(graph->arena, term, &visited, &arrays);
  for (int i = 0; i < arrays.count; i++) {
    const tv_score_term *array = arrays.items[i];
    tv_value *value = builder->fetch(builder->context, array->value);
    *tv_term_place(graph->arena, &made, array) = tv_g_along(graph, space, value, &array->steps, axes, dims);
  }
  return tv_g_term(graph, term, dims, &made);
}

tv_value *tv_g_row_term(const tv_term_builder *builder, const tv_score_term *term, int64_t parts) {
  const tv_score_space *space = &builder->table->space;
  int64_t batch = tv_size_along(space, tv_batch_axes(space)), rows = tv_size_along(space, space->rows);
  tv_value *value =
      build_along(builder, space, term, tv_all_axes(space) & ~space->keys, TV_DIMS(batch, rows));
  return tv_g_broadcast(builder->graph, value, TV_DIMS(parts, batch, rows), TV_DIMS(1, 2));
}

tv_value *tv_g_matrix(const tv_term_builder *builder, const tv_lines *lines, tv_axes axes) {
  tv_value *value =
      tv_g_convert(builder->graph, builder->fetch(builder->context, lines->value), builder->table->element);
  return tv_g_lines(builder->graph, &builder->table->space, lines, value, axes);
}

// The first key that each row sees, and the end of those. They are found along the axes of the mask alone, so
// heads and layers share the work.
static void add_ranges(const tv_term_builder *builder, const tv_score_space *space,
                       const tv_score_term *hidden, const tv_score_term *in_rows, tv_values *operands) {
  tv_graph_builder *graph = builder->graph;
  int64_t keys = tv_size_along(space, space->keys);
  tv_axes all_rows = tv_all_axes(space) & ~space->keys, own_rows = hidden->axes & all_rows;
  const tv_dims *dims =
      TV_DIMS(tv_size_along(space, tv_batch_axes(space)), tv_size_along(space, space->rows));
  tv_value *whole[2];
  for (int side = 0; side < 2; side++)
    whole[side] = tv_g_splat(graph, tv_g_type(graph, TV_I32, dims), side ? (double)keys : 0);
  if (!(hidden->axes & space->keys) || keys < TV_MIN_SKIPPED_KEYS) {
    tv_append_values(graph->arena, operands, &(tv_values){whole, 2, 2});
    return;
  }
  const tv_dims *mask_dims = TV_DIMS(tv_size_along(space, own_rows), keys);
  tv_value *is_hidden = build_along(builder, space, hidden, own_rows | space->keys, mask_dims);
  tv_value *applies = build_along(builder, space, in_rows, all_rows, dims);
  tv_value *key = tv_g_iota(graph, tv_g_type(graph, TV_I32, mask_dims), 1);
  tv_steps_along steps = tv_dense_steps(space, own_rows, 1);
  for (int side = 0; side < 2; side++) {
    tv_value *edge = override(graph, is_hidden, side ? -1 : (double)keys, key);
    edge = tv_g_reduce(graph, side ? TV_OP_MAXIMUM : TV_OP_MINIMUM, edge, NULL, TV_DIMS(1));
    edge = tv_g_along(graph, space, side ? with_number(graph, TV_OP_ADD, edge, 1) : edge, &steps, all_rows,
                      dims);
    TV_PUSH(graph->arena, operands, tv_g_select(graph, applies, edge, whole[side]));
  }
}

static void add_ranges_of_sweep(const tv_term_builder *builder, const tv_score_space *space,
                                const tv_sweep *sweep, tv_values *operands) {
  tv_term_table *table = builder->table;
  const tv_score_term *always = tv_constant_term(table, TV_BOOL, true), *in_rows = always;
  const tv_score_term *hidden = sweep->score ? tv_hidden_scores(table, sweep->score) : always;
  for (int i = 0; !sweep->score && i < sweep->sum_count; i++)
    hidden =
        tv_binary_term(table, TV_OP_AND, hidden, tv_zero_weights(table, sweep->sums[i].weight, &in_rows));
  if (in_rows->axes & space->keys && hidden->axes & space->keys) {
    hidden = tv_binary_term(table, TV_OP_AND, hidden, in_rows);
    in_rows = always;
  }
  add_ranges(builder, space, hidden, in_rows, operands);
}

// `inputs` are in the order of the parameters.
static tv_block *build_region(const tv_term_builder *builder, const tv_score_terms *inputs,
                              const tv_score_terms *results) {
  tv_graph_builder region = tv_g_region(builder->graph);
  tv_map made = {0};
  tv_values values = {0};
  for (int i = 0; i < inputs->count; i++)
    *tv_term_place(region.arena, &made, inputs->items[i]) =
        tv_g_parameter(&region, tv_scalar_type(region.types, inputs->items[i]->element));
  for (int i = 0; i < results->count; i++) {
    const tv_score_term *term = tv_converted_term(builder->table, results->items[i], builder->table->element);
    TV_PUSH(region.arena, &values, tv_g_term(&region, term, &(tv_dims){0}, &made));
  }
  return tv_g_return(&region, values.items, values.count);
}

// Only matrix engines gain from rounding.
static void allow_rounding(const tv_term_builder *builder, const tv_sweep *sweep, tv_node *node) {
  if (!builder->target->hardware.matrix_engines)
    return;
  tv_dims elements = {0};
  for (int i = 0; i < sweep->sum_count; i++)
    tv_dims_add(&elements, sweep->sums[i].matrix ? sweep->sums[i].weight_element : builder->table->element);
  tv_g_set_integers(builder->graph, node, TV_ATTR_WEIGHT_ELEMENTS, &elements);
  tv_g_set_integer(builder->graph, node, TV_ATTR_ALLOWS_TF32, builder->table->allows_tf32);
}

void tv_g_sweep(const tv_term_builder *builder, tv_sweep *sweep) {
  tv_graph_builder *graph = builder->graph;
  tv_arena *arena = graph->arena;
  const tv_cost_model *model = tv_model_of(builder->target);
  // A column product is a row product of the transposed scores.
  bool is_transposed = !model->has_column_products && sweep->sums[0].kind == TV_COLUMN_PRODUCT;
  tv_score_space space = builder->table->space;
  if (is_transposed) {
    space.rows = builder->table->space.keys;
    space.keys = builder->table->space.rows;
  }
  tv_attention_size size = {tv_size_along(&space, tv_batch_axes(&space)), tv_size_along(&space, space.rows),
                            tv_size_along(&space, space.keys), .is_online = sweep->score != NULL};
  tv_score_terms results = {0}, found = {0}, inputs = {0};
  tv_map visited = {0};
  if (sweep->score)
    TV_PUSH(arena, &results, sweep->score);
  for (int i = 0; i < sweep->sum_count; i++)
    TV_PUSH(arena, &results, sweep->sums[i].weight);
  for (int i = 0; i < results.count; i++)
    tv_find_inputs(arena, results.items[i], &visited, &found);

  tv_values operands = {0};
  add_ranges_of_sweep(builder, &space, sweep, &operands);
  for (int i = 0; i < found.count; i++) {
    if (!found.items[i]->lines)
      continue;
    TV_PUSH(arena, &inputs, found.items[i]);
    for (int side = 0; side < 2; side++)
      TV_PUSH(arena, &operands,
              tv_g_matrix(builder, &found.items[i]->lines[side != is_transposed],
                          side ? space.keys : space.rows));
  }
  int dot_count = inputs.count;
  tv_dims kinds = {0};
  for (int i = 0; i < sweep->sum_count; i++) {
    tv_dims_add(&kinds, is_transposed ? TV_ROW_PRODUCT : sweep->sums[i].kind);
    bool is_column = kinds.items[i] == TV_COLUMN_PRODUCT;
    size.has_column_products |= is_column;
    if (kinds.items[i] != TV_ROW_SUM)
      TV_PUSH(arena, &operands,
              tv_g_matrix(builder, sweep->sums[i].matrix, is_column ? space.rows : space.keys));
  }
  for (int i = 0; i < found.count; i++) {
    if (found.items[i]->lines)
      continue;
    TV_PUSH(arena, &inputs, found.items[i]);
    TV_PUSH(arena, &operands,
            build_along(builder, &space, found.items[i], tv_all_axes(&space),
                        TV_DIMS(size.batch, size.rows, size.keys)));
  }
  if (sweep->score)
    TV_PUSH(arena, &inputs, tv_exponential_term(builder->table));

  tv_block *region = build_region(builder, &inputs, &results);
  tv_node *node = tv_g_node(graph, TV_OP_ATTENTION, operands.items, operands.count);
  TV_PUSH(arena, &node->regions, region);
  tv_g_set_integer(graph, node, TV_ATTR_DOT_COUNT, dot_count);
  tv_g_set_integer(graph, node, TV_ATTR_IS_ONLINE, size.is_online);
  if (sweep->sum_at_maximum)
    tv_g_set_integer(graph, node, TV_ATTR_SUM_AT_MAXIMUM, sweep->sum_at_maximum);
  tv_g_set_integers(graph, node, TV_ATTR_SUMS, &kinds);
  allow_rounding(builder, sweep, node);
  int64_t parts = model->attention_parts(size);
  tv_element element = builder->table->element;
  if (sweep->score)
    sweep->maximum =
        tv_g_result(graph, node, tv_g_type(graph, element, TV_DIMS(parts, size.batch, size.rows)));
  for (int i = 0; i < sweep->sum_count; i++) {
    bool is_column = kinds.items[i] == TV_COLUMN_PRODUCT;
    tv_dims dims = {3,
                    {size.is_online || is_column ? parts : 1, size.batch, is_column ? size.keys : size.rows}};
    if (kinds.items[i] != TV_ROW_SUM)
      tv_dims_add(&dims, tv_feature_count(sweep->sums[i].matrix));
    sweep->sums[i].result = tv_g_result(graph, node, tv_g_type(graph, element, &dims));
  }
}
