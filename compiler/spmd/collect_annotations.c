#include "compiler/spmd/collect_annotations.h"

#include "compiler/rewrite/general_reduce.h"
#include "compiler/rewrite/pass.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/spmd/collectives/passes.h"
#include "compiler/spmd/manual_values.h"
#include "compiler/spmd/rules/fixed_windows.h"
#include "compiler/spmd/shard.h"

#include <stdlib.h>

typedef struct {
  tv_sharding_annotations *annotations;
  tv_axes manual;           // of the regions around the present node
  const bool *is_manual;    // by old value id, for the text form
  bool is_in_scalar_region; // in a reducer or the like, where annotations are ignored
} collector;

const tv_annotation *tv_annotation_of(const tv_sharding_annotations *annotations, const tv_value *value) {
  return tv_map_find(&annotations->by_value, &value->id, sizeof value->id);
}

const tv_border *tv_border_of(const tv_sharding_annotations *annotations, const tv_node *node) {
  return tv_map_find(&annotations->borders, &node, sizeof(tv_node *));
}

int tv_single_partition_of(const tv_sharding_annotations *annotations, const tv_node *node) {
  const int *partition = tv_map_find(&annotations->single_partitions, &node, sizeof(tv_node *));
  return partition ? *partition : -1;
}

static void keep_annotation(tv_sharding_annotations *annotations, tv_value *value,
                            const tv_annotation *annotation) {
  tv_arena *arena = annotations->reader.table->arena;
  *tv_map_place(arena, &annotations->by_value, &value->id, sizeof value->id) =
      TV_COPY_ARRAY(arena, tv_annotation, annotation, 1);
  if (annotation->group >= 0)
    TV_PUSH(arena, &annotations->group_members, (tv_group_member){value, annotation->group});
}

// Leaves out the axes that are manual here, and those of a dimension of size 1.
static void annotate(const collector *state, tv_value *value, tv_annotation annotation) {
  tv_shardings *table = state->annotations->reader.table;
  const tv_sharding *given = annotation.sharding;
  for (int dim = 0; dim < given->rank; dim++)
    table->scratch[dim] =
        value->type->dims[dim] == 1 ? *TV_NO_AXES : tv_axes_without(&given->dims[dim], &state->manual);
  tv_axes unreduced = tv_axes_without(&given->unreduced, &state->manual);
  annotation.sharding = tv_sharding_of(table, given->order, given->rank, table->scratch, &unreduced);
  keep_annotation(state->annotations, value, &annotation);
}

static tv_value *constrain(tv_rewriter *rewriter, tv_value *value, tv_annotation annotation) {
  tv_value *constrained = tv_g_unary(&rewriter->graph, TV_OP_SHARDING_CONSTRAINT, value);
  annotate(rewriter->state, constrained, annotation);
  return constrained;
}

// The manual axes come first along each dimension.
static const tv_sharding *manual_part(const tv_annotation_reader *reader, const tv_sharding *sharding,
                                      const tv_axes *manual, const tv_type *whole, const tv_type *own) {
  tv_shardings *table = reader->table;
  bool fits = whole->rank == own->rank && whole->element == own->element && sharding->rank == whole->rank;
  for (int dim = 0; fits && dim < whole->rank; dim++) {
    table->scratch[dim] = tv_axes_prefix_within(&sharding->dims[dim], manual);
    int count = tv_axes_size(&table->scratch[dim]);
    fits = whole->dims[dim] % count == 0 && whole->dims[dim] / count == own->dims[dim];
  }
  if (!fits)
    tv_refuse_annotation(
        reader, "at the border of a manual region, %s is not the shard of %s that its sharding gives",
        tv_type_name(table->arena, own), tv_type_name(table->arena, whole));
  tv_axes unreduced = tv_axes_prefix_within(&sharding->unreduced, manual);
  return tv_sharding_of(table, sharding->order, whole->rank, table->scratch, &unreduced);
}

// `outside` is the annotation of the whole array.
static tv_value *cross_border(tv_rewriter *rewriter, tv_value *value, const tv_type *type, bool is_entry,
                              tv_annotation outside, const tv_axes *manual) {
  collector *state = rewriter->state;
  tv_graph_builder *graph = &rewriter->graph;
  const tv_type *whole = is_entry ? value->type : type, *own = is_entry ? type : value->type;
  tv_border *border = TV_NEW(graph->arena, tv_border);
  *border =
      (tv_border){outside.order, *manual,
                  manual_part(&state->annotations->reader, outside.sharding, manual, whole, own), is_entry};
  tv_axes others = tv_axes_without(&outside.forbidden, manual);
  outside.forbidden = tv_axes_joined(&others, manual);
  if (is_entry)
    value = constrain(rewriter, value, outside);
  tv_peers partial = {outside.order, tv_axes_prefix_within(&outside.extremum_axes, manual)};
  if (!is_entry && partial.axes.count)
    value = tv_g_all_reduce(&(tv_spmd_builder){.graph = graph, .table = state->annotations->reader.table},
                            &partial, value, outside.extremum);
  tv_node *node = tv_g_node(graph, TV_OP_MANUAL_BORDER, &value, 1);
  *tv_map_place(graph->arena, &state->annotations->borders, &node, sizeof(tv_node *)) = border;
  value = tv_g_result(graph, node, type);
  if (!is_entry)
    annotate(state, value, outside);
  return value;
}

static tv_axes manual_axes_of(tv_annotation_reader *reader, const tv_node *node) {
  static const tv_list_key sides[] = {TV_ATTR_IN_SHARDINGS, TV_ATTR_OUT_SHARDINGS};
  const tv_attribute *names = tv_node_attribute(node, TV_ATTR_MANUAL_AXES);
  tv_axes manual = {0};
  for (int side = 0; side < TV_COUNT_OF(sides); side++) {
    const tv_attribute_list *shardings = &tv_node_attribute(node, sides[side])->list;
    for (int i = 0; !manual.count && i < shardings->count; i++)
      manual = shardings->items[i]->kind == TV_ATTRIBUTE_STRING
                   ? reader->table->all_axes
                   : tv_read_manual_axes(reader, shardings->items[i], names);
  }
  return manual;
}

// A sharding is Shardy's, or in a region from trivet.on_shards an HloSharding's text.
static tv_annotation read_sharding(tv_annotation_reader *reader, const tv_attribute *sharding,
                                   const tv_type *type) {
  return sharding->kind == TV_ATTRIBUTE_STRING
             ? tv_read_text_annotation(reader, sharding->string.data, 0, type)
             : tv_read_shardy_annotation(reader, sharding, type);
}

// `index` counts a manual region's operands and then its results.
static tv_value *constrain_outside(tv_rewriter *rewriter, const tv_node *node, int index, tv_value *value) {
  tv_annotation_reader *reader = &((collector *)rewriter->state)->annotations->reader;
  const tv_attribute *given = tv_attributes_find(&node->attributes, "trivet.outer_shardings");
  if (!given)
    return value;
  if (given->kind != TV_ATTRIBUTE_LIST || given->list.count != node->operands.count + node->results.count)
    tv_refuse_annotation(reader, "trivet.outer_shardings must have an item for each operand and result");
  return constrain(rewriter, value, read_sharding(reader, given->list.items[index], value->type));
}

static void inline_manual_region(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                                 tv_value **results) {
  collector *state = rewriter->state;
  tv_annotation_reader *reader = &state->annotations->reader;
  const tv_block *body = node->regions.items[0];
  const tv_attribute_list *ins = tv_node_list(node, TV_ATTR_IN_SHARDINGS);
  const tv_attribute_list *outs = tv_node_list(node, TV_ATTR_OUT_SHARDINGS);
  tv_axes around = state->manual, manual = manual_axes_of(reader, node);
  manual = tv_axes_without(&manual, &around);
  for (int i = 0; i < node->operands.count; i++) {
    operands[i] = constrain_outside(rewriter, node, i, operands[i]);
    operands[i] = cross_border(rewriter, operands[i], body->parameters.items[i]->type, true,
                               read_sharding(reader, ins->items[i], operands[i]->type), &manual);
  }
  tv_axes_append(&state->manual, &manual);
  tv_rewrite_inline(rewriter, body, operands, results);
  state->manual = around;
  reader->position = node->position;
  for (int i = 0; i < node->results.count; i++) {
    const tv_type *type = tv_result(node, i)->type;
    results[i] =
        cross_border(rewriter, results[i], type, false, read_sharding(reader, outs->items[i], type), &manual);
    results[i] = constrain_outside(rewriter, node, node->operands.count + i, results[i]);
  }
}

// Reads a custom call that annotates a sharding. It lists its open dimensions as "unspecified_dims=[0,2]".
static tv_annotation read_annotating_call(tv_annotation_reader *reader, const tv_node *node) {
  tv_annotation annotation;
  if (node->operands.count != 1 || node->results.count != 1 ||
      !tv_find_annotation(reader, &node->attributes, 0, tv_result(node, 0)->type, &annotation))
    tv_refuse_annotation(reader, "the custom call %s needs one operand, one result and a sharding",
                         tv_node_string(node, TV_ATTR_CALL_TARGET_NAME));
  const tv_attribute *config = tv_node_attribute(node, TV_ATTR_BACKEND_CONFIG);
  const char *next = config && config->kind == TV_ATTRIBUTE_STRING ? strchr(config->string.data, '[') : NULL;
  for (char *end; next; next = strchr(end, ',')) {
    long dim = strtol(next + 1, &end, 10);
    if (end > next + 1 && dim >= 0 && dim < annotation.sharding->rank)
      annotation.is_open[dim] = true;
  }
  return annotation;
}

// One side of the call has the whole array's sharding, and the other says which axes are manual.
static tv_value *cross_annotated_border(tv_rewriter *rewriter, const tv_node *node, tv_value *operand,
                                        bool is_entry) {
  tv_sharding_annotations *annotations = ((collector *)rewriter->state)->annotations;
  tv_annotation after = read_annotating_call(&annotations->reader, node);
  const tv_annotation *before = tv_annotation_of(annotations, operand);
  if (!before)
    tv_refuse_annotation(&annotations->reader, "the operand of %s needs a sharding",
                         tv_node_string(node, TV_ATTR_CALL_TARGET_NAME));
  const tv_annotation *inside = is_entry ? &after : before, *outside = is_entry ? before : &after;
  tv_axes manual = tv_axes_without(&inside->manual, &outside->manual);
  return cross_border(rewriter, operand, tv_result(node, 0)->type, is_entry, *outside, &manual);
}

static bool take_annotation(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                            tv_value **results) {
  tv_sharding_annotations *annotations = ((collector *)rewriter->state)->annotations;
  tv_annotation_reader *reader = &annotations->reader;
  if (node->op == TV_OP_MANUAL_COMPUTATION) {
    inline_manual_region(rewriter, node, operands, results);
  } else if (node->op == TV_OP_SHARDING_CONSTRAINT) {
    const tv_attribute *sharding = tv_node_attribute(node, TV_ATTR_SHARDING);
    results[0] =
        constrain(rewriter, operands[0], tv_read_shardy_annotation(reader, sharding, operands[0]->type));
  } else if (node->op == TV_OP_SHARDING_GROUP) {
    TV_PUSH(rewriter->graph.arena, &annotations->group_members,
            (tv_group_member){operands[0], tv_node_integer(node, TV_ATTR_GROUP_ID)});
  } else if (tv_is_custom_call(node, "Sharding")) {
    tv_annotation annotation = read_annotating_call(reader, node);
    if (operands[0]->type != tv_result(node, 0)->type)
      tv_refuse_annotation(reader, "the custom call Sharding must keep its operand's type");
    // The sharding group applies even if nothing uses this result.
    if (annotation.group >= 0)
      TV_PUSH(rewriter->graph.arena, &annotations->group_members,
              (tv_group_member){operands[0], annotation.group});
    results[0] = constrain(rewriter, operands[0], annotation);
  } else if (tv_is_custom_call(node, "SPMDFullToShardShape") ||
             tv_is_custom_call(node, "SPMDShardToFullShape")) {
    results[0] =
        cross_annotated_border(rewriter, node, operands[0], tv_is_custom_call(node, "SPMDFullToShardShape"));
  } else {
    return false;
  }
  return true;
}

static void drop_sharding_attributes(tv_node *node) {
  int kept = 0;
  for (int i = 0; i < node->attributes.count; i++)
    if (!tv_is_sharding_attribute(node->attributes.items[i].name))
      node->attributes.items[kept++] = node->attributes.items[i];
  node->attributes.count = kept;
}

static bool has_free_axes(const collector *state) {
  return tv_axes_size(&state->manual) < state->annotations->reader.table->partition_count;
}

static void run_on_one_partition(collector *state, const tv_node *node, int partition) {
  tv_arena *arena = state->annotations->reader.table->arena;
  *tv_map_place(arena, &state->annotations->single_partitions, &node, sizeof(tv_node *)) =
      TV_COPY_ARRAY(arena, int, &partition, 1);
}

static void copy_with_annotations(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                                  tv_value **results) {
  collector *state = rewriter->state;
  tv_graph_builder *graph = &rewriter->graph;
  tv_annotation_reader *reader = &state->annotations->reader;
  state->is_in_scalar_region = tv_ops[node->op].op_class != TV_CLASS_CONTROL;
  tv_node *copy = tv_rewrite_copy(rewriter, node, operands, results);
  state->is_in_scalar_region = false;
  drop_sharding_attributes(copy);
  // Every device draws other random numbers, and copies of one value must agree.
  if (node->op == TV_OP_RNG && has_free_axes(state) && !state->is_manual[tv_result(node, 0)->id])
    run_on_one_partition(state, copy, 0);
  if (copy->attributes.count == node->attributes.count)
    return;
  // A host transfer's sharding was written for the results of the send or receive, and only says which
  // partitions take part.
  tv_annotation annotation = {.only_partition = -1};
  if (tv_ops[node->op].is_call || node->results.count == 0)
    tv_find_annotation(reader, &node->attributes, 0, tv_scalar_type(graph->types, TV_TOKEN), &annotation);
  for (int i = 0; !tv_ops[node->op].is_call && i < node->results.count; i++)
    if (tv_find_annotation(reader, &node->attributes, i, results[i]->type, &annotation))
      annotate(state, results[i], annotation);
  if (tv_node_has_effect(node) && annotation.only_partition >= 0)
    run_on_one_partition(state, copy, annotation.only_partition);
}

static bool is_invariant(const tv_node *loop, int index) {
  const tv_block *body = loop->regions.items[1];
  return body->results.items[index] == body->parameters.items[index];
}

static tv_block *rewrite_loop_region(tv_rewriter *rewriter, const tv_node *loop, int region,
                                     tv_value **operands) {
  const tv_block *block = loop->regions.items[region];
  tv_graph_builder outer = rewriter->graph;
  rewriter->graph = tv_g_region(&outer);
  tv_value **arguments = TV_NEW_ARRAY(outer.arena, tv_value *, block->parameters.count);
  tv_value **results = TV_NEW_ARRAY(outer.arena, tv_value *, block->results.count);
  for (int i = 0; i < block->parameters.count; i++) {
    tv_value *parameter = tv_g_parameter(&rewriter->graph, operands[i]->type);
    arguments[i] = is_invariant(loop, i) ? operands[i] : parameter;
  }
  tv_rewrite_inline(rewriter, block, arguments, results);
  tv_block *rewritten = tv_g_return(&rewriter->graph, results, block->results.count);
  rewriter->graph = outer;
  return rewritten;
}

// The loop captures its invariants instead of carrying them, so that they are resharded once, before it.
static void hoist_loop_invariants(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                                  tv_value **results) {
  collector *state = rewriter->state;
  tv_block *condition = rewrite_loop_region(rewriter, node, 0, operands);
  tv_block *body = rewrite_loop_region(rewriter, node, 1, operands);
  const tv_node *loop = tv_g_while(&rewriter->graph, operands, node->operands.count, condition, body);
  for (int i = 0; i < node->results.count; i++) {
    tv_annotation annotation;
    results[i] = is_invariant(node, i) ? operands[i] : tv_result(loop, i);
    if (tv_find_annotation(&state->annotations->reader, &node->attributes, i, results[i]->type, &annotation))
      annotate(state, tv_result(loop, i), annotation);
  }
}

// Each partition starts from the initial values, so those must be an identity of the body.
static bool flag_general_reduce(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                                tv_value **results) {
  collector *state = rewriter->state;
  tv_op op;
  if (node->op != TV_OP_REDUCE || tv_match_collective_reducer(node, &op) ||
      tv_match_argminmax(node, operands))
    return false;
  state->is_in_scalar_region = true;
  tv_block *body = tv_rewrite_region(rewriter, node->regions.items[0]);
  for (int i = 0; i < node->operands.count; i++)
    operands[i] = tv_g_convert(&rewriter->graph, operands[i], body->parameters.items[i]->type->element);
  tv_dims axes = tv_dims_from(tv_node_integers(node, TV_ATTR_DIMENSIONS));
  const tv_node *made = tv_g_flagged_reduce(rewriter, node, operands, &axes, body);
  state->is_in_scalar_region = false;
  for (int i = 0; i < node->results.count; i++) {
    tv_annotation annotation;
    results[i] = tv_result(made, i);
    if (tv_find_annotation(&state->annotations->reader, &node->attributes, i, results[i]->type, &annotation))
      annotate(state, results[i], annotation);
  }
  return true;
}

static bool collect(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  collector *state = rewriter->state;
  tv_annotation_reader *reader = &state->annotations->reader;
  if (state->is_in_scalar_region) {
    bool is_constraint = node->op == TV_OP_SHARDING_CONSTRAINT || tv_is_custom_call(node, "Sharding");
    if (!is_constraint || node->operands.count != 1 || node->results.count != 1 ||
        operands[0]->type != tv_result(node, 0)->type)
      return false;
    results[0] = operands[0];
    return true;
  }
  reader->position = rewriter->graph.position;
  if (take_annotation(rewriter, node, operands, results) ||
      (has_free_axes(state) && (tv_expose_fixed_window(rewriter, node, operands, results) ||
                                flag_general_reduce(rewriter, node, operands, results))))
    return true;
  if (node->op == TV_OP_WHILE)
    hoist_loop_invariants(rewriter, node, operands, results);
  else
    copy_with_annotations(rewriter, node, operands, results);
  return true;
}

static tv_annotation *read_signature(tv_annotation_reader *reader, tv_values values,
                                     const tv_attributes *attributes, tv_flags may_choose) {
  tv_annotation *annotations = TV_NEW_ARRAY(reader->table->arena, tv_annotation, values.count);
  for (int i = 0; i < values.count; i++) {
    const tv_type *type = values.items[i]->type;
    if (!attributes || !tv_find_annotation(reader, &attributes[i], 0, type, &annotations[i]))
      annotations[i] = tv_plain_annotation(reader->table, type->rank, true);
    for (int dim = 0; dim < type->rank; dim++)
      annotations[i].is_open[dim] &= tv_flag(may_choose, i);
  }
  return annotations;
}

tv_sharding_annotations *tv_collect_annotations(tv_shardings *table, const tv_module *module) {
  const tv_function *entry = tv_module_entry(module);
  tv_sharding_annotations *annotations = TV_NEW(table->arena, tv_sharding_annotations);
  annotations->reader = (tv_annotation_reader){.table = table, .module = module, .position = entry->position};
  annotations->parameters = read_signature(&annotations->reader, entry->body->parameters,
                                           entry->parameter_attributes, module->grid->free_parameters);
  annotations->results = read_signature(&annotations->reader, entry->body->results, entry->result_attributes,
                                        module->grid->free_results);
  for (int i = 0; entry->has_bounded_results && i < entry->body->results.count; i++) {
    if (annotations->results[i].sharding->used.count)
      tv_refuse_annotation(&annotations->reader,
                           "a program with results of a bounded size must replicate all its results");
    annotations->results[i] = tv_plain_annotation(table, annotations->results[i].sharding->rank, false);
  }
  annotations->module = tv_rewrite(
      module, collect,
      &(collector){.annotations = annotations, .is_manual = tv_find_manual_values(&annotations->reader)});
  tv_eliminate_dead_code(annotations->module);
  const tv_values *parameters = &tv_module_entry(annotations->module)->body->parameters;
  for (int i = 0; i < parameters->count; i++)
    keep_annotation(annotations, parameters->items[i], &annotations->parameters[i]);
  return annotations;
}
