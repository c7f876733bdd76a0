// Propagates shardings, and then partitions each op by its rule, in one walk. On a mesh axis "x" of size 2:
//
//   dot(a: [4, 8] {_, x}, b: [8, 4] {x, _}): {_, _}   =>   all_reduce(dot(a: [4, 4], b: [4, 4]), add)
//
// A value caches a version for each sharding in which it has been needed, so no resharding is repeated. A new
// version is built in the block that defines the value, which hoists resharding out of loops.
#include "compiler/spmd/partition.h"

#include "compiler/spmd/choose.h"
#include "compiler/spmd/propagate.h"
#include "compiler/spmd/rules/rules.h"

typedef struct {
  tv_shard_list versions;   // the first is its producer's
  tv_block *defining_block; // of the new module
  const tv_node *last_user;
} partitioned_value;

typedef struct {
  tv_rewriter rewriter;
  tv_spmd_builder spmd;
  tv_shardings *table;
  const tv_sharding_annotations *annotations;
  tv_propagation propagated;
  partitioned_value *values; // by the old value's id
  tv_text remarks;
  tv_map known_remarks;
} partitioner;

static void partition_node(partitioner *p, const tv_node *node, const tv_sharding *wanted);

static const tv_sharding *propagated_sharding(const partitioner *p, const tv_value *value) {
  const tv_sharding *sharding = p->propagated.shardings[value->id];
  return sharding ? sharding : tv_replicated(p->table, value->type->rank);
}

static void add_version(partitioner *p, const tv_value *value, tv_shard version) {
  TV_CHECK(p->table->arena, version.value->type == tv_shard_type(p->table, value->type, version.sharding));
  partitioned_value *known = &p->values[value->id];
  known->defining_block = known->defining_block ? known->defining_block : p->rewriter.graph.block;
  TV_PUSH(p->table->arena, &known->versions, version);
}

static tv_value *find_version(const partitioner *p, const tv_value *value, const tv_sharding *sharding) {
  const tv_shard_list *versions = &p->values[value->id].versions;
  for (int i = 0; i < versions->count; i++)
    if (versions->items[i].sharding == sharding)
      return versions->items[i].value;
  return NULL;
}

static tv_shard shard_in(partitioner *p, const tv_value *value, const tv_sharding *sharding) {
  tv_graph_builder *graph = &p->rewriter.graph;
  const tv_graph_builder here = *graph;
  graph->block = p->values[value->id].defining_block;
  const tv_sharding *reduced =
      tv_reduced(p->table, sharding->unreduced.count ? propagated_sharding(p, value) : sharding);
  if (p->propagated.is_rematerialized[value->id] && !find_version(p, value, reduced))
    partition_node(p, value->node, reduced);
  double cost;
  tv_shard shard = *tv_nearest_version(p->table, &p->values[value->id].versions, sharding, &cost);
  if (shard.sharding != sharding) {
    shard = tv_reshard(&p->spmd, shard, sharding);
    add_version(p, value, shard);
  }
  *graph = here;
  return shard;
}

static tv_value *whole_value(partitioner *p, const tv_value *value) {
  return shard_in(p, value, tv_replicated(p->table, value->type->rank)).value;
}

static tv_value *find_shard(const tv_partition_context *context, const tv_value *value,
                            const tv_sharding *sharding) {
  return find_version(context->rewriter->state, value, sharding);
}

static void provide_if_outer(partitioner *p, tv_values values) {
  for (int i = 0; i < values.count; i++)
    if (p->values[values.items[i]->id].defining_block)
      p->rewriter.new_values[values.items[i]->id] = whole_value(p, values.items[i]);
}

// Regions on scalars are copied as they are, and capture replicated values.
static void provide_for_regions(partitioner *p, const tv_node *node) {
  for (int r = 0; r < node->regions.count; r++) {
    const tv_block *region = node->regions.items[r];
    for (int i = 0; i < region->nodes.count; i++) {
      provide_if_outer(p, region->nodes.items[i]->operands);
      provide_for_regions(p, region->nodes.items[i]);
    }
    provide_if_outer(p, region->results);
  }
}

// The sharding of a value that is to be used as a partial sum, or NULL.
static const tv_sharding *partial_sum_sharding(const partitioner *p, const tv_value *value) {
  const tv_shard_list *versions = &p->values[value->id].versions;
  bool is_meant = propagated_sharding(p, value)->unreduced.count > 0;
  return (versions->count == 1 || (is_meant && versions->count)) &&
                 versions->items[0].sharding->unreduced.count
             ? versions->items[0].sharding
             : NULL;
}

static tv_sharding_preference preference_of(const partitioner *p, const tv_value *value) {
  if (p->propagated.is_rematerialized[value->id])
    return (tv_sharding_preference){p->propagated.shardings[value->id], NULL};
  const tv_shard_list *versions = &p->values[value->id].versions;
  const tv_sharding *made = versions->items[0].sharding;
  return (tv_sharding_preference){made->unreduced.count ? propagated_sharding(p, value) : made, versions};
}

static bool is_index(const tv_node *node, int operand) {
  return (node->op == TV_OP_DYNAMIC_SLICE && operand > 0) ||
         (node->op == TV_OP_DYNAMIC_UPDATE_SLICE && operand > 1);
}

// Adding partial sums before reducing them needs one all-reduce, not one for each operand. Other linear ops
// work on partial sums only if the program asks for it, since they may round differently or leave more to
// reduce.
static const tv_factors *keep_partial_sums(const partitioner *p, const tv_node *node, const tv_factors *rule,
                                           tv_linearity linearity, const tv_sharding *wanted) {
  if (linearity == TV_NOT_LINEAR || (linearity != TV_LINEAR_IN_ALL && !wanted->unreduced.count))
    return rule;
  int first = 0;
  while (first < node->operands.count &&
         (is_index(node, first) || !partial_sum_sharding(p, tv_operand(node, first))))
    first++;
  if (first == node->operands.count)
    return rule;
  const tv_sharding *partial_sums = partial_sum_sharding(p, tv_operand(node, first));
  for (int i = 0; !wanted->unreduced.count && i < node->operands.count; i++) {
    const tv_sharding *other = partial_sum_sharding(p, tv_operand(node, i));
    if (!other || other->order != partial_sums->order ||
        !tv_axes_equal(&other->unreduced, &partial_sums->unreduced))
      return rule;
  }
  tv_factors *unreduced_rule = TV_COPY_ARRAY(rule->arena, tv_factors, rule, 1);
  unreduced_rule->arrays = TV_COPY_ARRAY(rule->arena, tv_factor_array, rule->arrays, rule->array_count);
  unreduced_rule->order = partial_sums->order;
  unreduced_rule->reserved = unreduced_rule->partial_axes = partial_sums->unreduced;
  for (int i = 0; i < rule->array_count; i++)
    unreduced_rule->arrays[i].is_partial =
        i == rule->operand_count || (linearity == TV_LINEAR_IN_EACH ? i == first : !is_index(node, i));
  return unreduced_rule;
}

static bool can_split(const tv_factors *rule, int array, int dim) {
  for (int use = 0; use < rule->arrays[array].uses.count; use++) {
    tv_factor_use at = rule->arrays[array].uses.items[use];
    if (at.dim == dim && rule->factors.items[at.factor].kind != TV_FACTOR_REPLICATED)
      return true;
  }
  return false;
}

static void remark_on_gathering(partitioner *p, const tv_partition_context *context, int operand,
                                const tv_sharding_preference *preference) {
  const tv_sharding *before = preference->preferred, *after = context->operands[operand].sharding;
  if (!preference->available || tv_axes_size(&after->used) >= tv_axes_size(&before->used))
    return;
  for (int dim = 0; dim < before->rank; dim++) {
    if (!before->dims[dim].count || can_split(context->rule, operand, dim))
      continue;
    tv_position at = context->graph->position;
    const char *name = tv_node_string(context->node, TV_ATTR_CALL_TARGET_NAME);
    const char *remark = tv_arena_printf(
        p->table->arena,
        "  %s:%d: %s%s%s has no rule to split dimension %d of %s: it gathers, computes and slices\n",
        at.file ? at.file : "?", at.line, tv_ops[context->node->op].name, *name ? " " : "", name, dim,
        tv_type_name(p->table->arena, context->operands[operand].whole));
    void **known = tv_map_place(p->table->arena, &p->known_remarks, remark, strlen(remark));
    if (!*known)
      tv_text_append(&p->remarks, remark, strlen(remark));
    *known = known;
  }
}

static tv_value *is_partition(partitioner *p, int partition) {
  tv_graph_builder *graph = &p->rewriter.graph;
  tv_value *id = tv_g_offset(&p->spmd, &(tv_peers){p->table->natural_order, p->table->all_axes}, 0, 1);
  return tv_g_compare(graph, "EQ", id, tv_g_index(graph, partition));
}

static const tv_sharding *held_by_one(const partitioner *p, const tv_type *type) {
  const tv_axes *axes = type->count ? &p->table->all_axes : TV_NO_AXES;
  return tv_with_unreduced(p->table, p->table->natural_order, tv_replicated(p->table, type->rank), axes);
}

// The results are partial sums, to which the other partitions contribute zeros.
static void run_on_one_partition(partitioner *p, tv_partition_context *context, int partition) {
  tv_graph_builder *graph = context->graph;
  tv_value *branch = tv_g_convert(graph, is_partition(p, partition), TV_I32);
  const tv_graph_builder outer = *graph;
  *graph = tv_g_region(&outer);
  tv_values made = tv_copy_for_shards(context)->results;
  tv_block *runs = tv_g_return(graph, made.items, made.count);
  *graph = tv_g_region(&outer);
  for (int i = 0; i < made.count; i++)
    tv_g_return(graph, (tv_value *[]){tv_g_identity(graph, TV_OP_ADD, made.items[i]->type)}, 1);
  tv_block *waits = graph->block;
  *graph = outer;

  tv_node *choice = tv_g_node(graph, TV_OP_CASE, &branch, 1);
  TV_PUSH(graph->arena, &choice->regions, waits);
  TV_PUSH(graph->arena, &choice->regions, runs);
  for (int i = 0; i < made.count; i++) {
    const tv_type *type = made.items[i]->type;
    context->results[i] = (tv_shard){tv_g_result(graph, choice, type), type, held_by_one(p, type)};
  }
}

// A partial sum stays unreduced if its only user is linear, unless a reduce-scatter now would leave a smaller
// shard.
static bool may_stay_unreduced(const partitioner *p, const tv_value *value, const tv_shard *made,
                               const tv_sharding *wanted) {
  const tv_node *user = p->values[value->id].last_user;
  return p->rewriter.use_counts[value->id] == 1 && user &&
         tv_partition_rule_of(user).linearity == TV_LINEAR_IN_ALL &&
         tv_shard_type(p->table, value->type, wanted)->count >= made->value->type->count;
}

static void keep_result(partitioner *p, const tv_value *value, tv_shard made, const tv_sharding *wanted,
                        tv_op reducer) {
  if (made.sharding->unreduced.count && reducer != TV_OP_ADD)
    made = tv_reshard_with(&p->spmd, made, tv_reduced(p->table, wanted), reducer);
  else if (made.sharding->unreduced.count && !may_stay_unreduced(p, value, &made, wanted))
    made = tv_reshard(&p->spmd, made, wanted);
  add_version(p, value, made);
}

static bool has_nothing_to_compute(const tv_node *node) {
  for (int i = 0; i < node->results.count; i++)
    if (tv_result(node, i)->type->count || tv_result(node, i)->type->element == TV_TOKEN)
      return false;
  return tv_ops[node->op].op_class != TV_CLASS_EFFECT;
}

typedef struct {
  const tv_factors *rule;
  tv_partition_handler *partition;
  tv_choice choice;
} approach;

static approach choose_approach(partitioner *p, const tv_node *node,
                                const tv_sharding_preference *preferences) {
  tv_partition_rule how = tv_partition_rule_of(node);
  const tv_factors *rule = node->results.count ? p->propagated.factors[tv_result(node, 0)->id]
                                               : tv_factors_of(p->annotations, node);
  if (tv_single_partition_of(p->annotations, node) >= 0)
    rule = tv_factors_create(rule->arena, node->operands, node->results);
  rule = keep_partial_sums(p, node, rule, how.linearity, preferences[node->operands.count].preferred);
  approach first = {rule, how.partition, tv_choose_split(p->table, rule, preferences)};
  if (!how.describe_otherwise || first.choice.traffic == 0)
    return first;
  const tv_factors *other_rule = tv_other_factors_of(rule->arena, node);
  approach other = {other_rule, how.partition_otherwise, tv_choose_split(p->table, other_rule, preferences)};
  return other.choice.traffic < first.choice.traffic ? other : first;
}

// `wanted` replaces the propagated sharding of a value that is rematerialized; otherwise it is NULL.
static void partition_node(partitioner *p, const tv_node *node, const tv_sharding *wanted) {
  tv_graph_builder *graph = &p->rewriter.graph;
  graph->position = node->position;
  if (node->op == TV_OP_SHARDING_CONSTRAINT) {
    const tv_value *result = tv_result(node, 0);
    add_version(p, result,
                shard_in(p, tv_operand(node, 0), wanted ? wanted : propagated_sharding(p, result)));
    return;
  }
  int operand_count = node->operands.count, array_count = operand_count + node->results.count;
  tv_sharding_preference *preferences = TV_NEW_ARRAY(graph->arena, tv_sharding_preference, array_count + 1);
  tv_shard *shards = TV_NEW_ARRAY(graph->arena, tv_shard, array_count), *results = shards + operand_count;
  for (int i = 0; i < operand_count; i++)
    preferences[i] = preference_of(p, tv_operand(node, i));
  for (int i = 0; i < node->results.count; i++)
    preferences[operand_count + i].preferred = wanted ? wanted : propagated_sharding(p, tv_result(node, i));
  if (has_nothing_to_compute(node)) {
    for (int i = 0; i < node->results.count; i++) {
      const tv_type *type = tv_result(node, i)->type;
      add_version(p, tv_result(node, i),
                  (tv_shard){tv_g_splat_bits(graph, type, 0), type, tv_replicated(p->table, type->rank)});
    }
    return;
  }

  approach chosen = choose_approach(p, node, preferences);
  tv_partition_context context = {&p->rewriter,        graph,  &p->spmd, node,      chosen.rule,
                                  chosen.choice.order, shards, results,  find_shard};
  for (int i = 0; i < array_count; i++)
    shards[i] = i < operand_count ? shard_in(p, tv_operand(node, i), chosen.choice.shardings[i])
                                  : (tv_shard){NULL, chosen.rule->arrays[i].type, chosen.choice.shardings[i]};
  for (int i = 0; i < operand_count; i++)
    remark_on_gathering(p, &context, i, &preferences[i]);
  provide_for_regions(p, node);
  if (tv_single_partition_of(p->annotations, node) >= 0)
    run_on_one_partition(p, &context, tv_single_partition_of(p->annotations, node));
  else
    chosen.partition(&context);
  for (int i = 0; i < node->results.count; i++)
    keep_result(p, tv_result(node, i), results[i], preferences[operand_count + i].preferred,
                chosen.rule->reducer);
}

static void partition_nodes(partitioner *p, const tv_block *block);

static void add_propagated_version(partitioner *p, const tv_value *old, tv_value *shard) {
  add_version(p, old, (tv_shard){shard, old->type, propagated_sharding(p, old)});
}

static const tv_type *propagated_type(const partitioner *p, const tv_value *value) {
  return tv_shard_type(p->table, value->type, propagated_sharding(p, value));
}

// The region's results get the shardings of `models`, or are replicated if that is NULL.
static tv_block *partition_region(partitioner *p, const tv_block *block, const tv_values *models) {
  tv_graph_builder *graph = &p->rewriter.graph;
  const tv_graph_builder outer = *graph;
  *graph = tv_g_region(&outer);
  for (int i = 0; i < block->parameters.count; i++)
    add_propagated_version(p, block->parameters.items[i],
                           tv_g_parameter(graph, propagated_type(p, block->parameters.items[i])));
  partition_nodes(p, block);
  tv_value **results = TV_NEW_ARRAY(graph->arena, tv_value *, block->results.count);
  for (int i = 0; i < block->results.count; i++)
    results[i] = models ? shard_in(p, block->results.items[i], propagated_sharding(p, models->items[i])).value
                        : whole_value(p, block->results.items[i]);
  tv_block *region = tv_g_return(graph, results, block->results.count);
  *graph = outer;
  return region;
}

static void partition_control_flow(partitioner *p, const tv_node *node) {
  tv_graph_builder *graph = &p->rewriter.graph;
  graph->position = node->position;
  bool passes_operands_on = node->op == TV_OP_WHILE || node->op == TV_OP_OPTIMIZATION_BARRIER;
  tv_value **operands = TV_NEW_ARRAY(graph->arena, tv_value *, node->operands.count);
  for (int i = 0; i < node->operands.count; i++)
    operands[i] = passes_operands_on
                      ? shard_in(p, tv_operand(node, i), propagated_sharding(p, tv_result(node, i))).value
                      : whole_value(p, tv_operand(node, i));
  tv_block **regions = TV_NEW_ARRAY(graph->arena, tv_block *, node->regions.count);
  for (int i = 0; i < node->regions.count; i++)
    regions[i] = partition_region(p, node->regions.items[i],
                                  node->op == TV_OP_WHILE && i == 0 ? NULL : &node->results);
  tv_node *copy = tv_g_node(graph, node->op, operands, node->operands.count);
  copy->attributes = node->attributes;
  for (int i = 0; i < node->regions.count; i++)
    TV_PUSH(graph->arena, &copy->regions, regions[i]);
  for (int i = 0; i < node->results.count; i++)
    add_propagated_version(p, tv_result(node, i),
                           tv_g_result(graph, copy, propagated_type(p, tv_result(node, i))));
}

static void partition_nodes(partitioner *p, const tv_block *block) {
  for (int i = 0; i < block->nodes.count; i++)
    for (int operand = 0; operand < block->nodes.items[i]->operands.count; operand++)
      p->values[tv_operand(block->nodes.items[i], operand)->id].last_user = block->nodes.items[i];
  for (int i = 0; i < block->nodes.count; i++) {
    const tv_node *node = block->nodes.items[i];
    if (tv_forwards_values(node))
      partition_control_flow(p, node);
    else if (node->results.count && p->propagated.is_rematerialized[tv_result(node, 0)->id])
      p->values[tv_result(node, 0)->id].defining_block = p->rewriter.graph.block;
    else
      partition_node(p, node, NULL);
  }
}

static tv_array_tiling tiling_for_host(const partitioner *p, const tv_annotation *annotation,
                                       const tv_sharding *sharding) {
  if (annotation->extremum_axes.count) {
    const tv_sharding *ordered = tv_in_order(p->table, sharding, annotation->order);
    TV_CHECK(p->table->arena, ordered);
    tv_array_tiling tiling = *tv_tiling_of(
        p->table, tv_with_unreduced(p->table, annotation->order, ordered, &annotation->extremum_axes));
    tiling.kind = annotation->extremum == TV_OP_MAXIMUM ? TV_TILING_UNREDUCED_MAX : TV_TILING_UNREDUCED_MIN;
    return tiling;
  }
  if (annotation->only_partition < 0)
    return *tv_tiling_of(p->table, sharding);
  int64_t partition = annotation->only_partition;
  return (tv_array_tiling){TV_TILING_ONE_PARTITION,
                           .partitions = {TV_COPY_ARRAY(p->table->arena, int64_t, &partition, 1), 1}};
}

static const tv_array_tiling *receive_parameters(partitioner *p, tv_values parameters) {
  tv_graph_builder *graph = &p->rewriter.graph;
  tv_array_tiling *tilings = TV_NEW_ARRAY(graph->arena, tv_array_tiling, parameters.count);
  for (int i = 0; i < parameters.count; i++) {
    const tv_value *old = parameters.items[i];
    const tv_annotation *annotation = &p->annotations->parameters[i];
    tv_shard shard = {tv_g_parameter(graph, propagated_type(p, old)), old->type, propagated_sharding(p, old)};
    tilings[i] = tiling_for_host(p, annotation, shard.sharding);
    if (annotation->extremum_axes.count)
      shard.value = tv_g_all_reduce(&p->spmd, &(tv_peers){annotation->order, annotation->extremum_axes},
                                    shard.value, annotation->extremum);
    if (annotation->only_partition >= 0 && old->type->count) {
      shard.value = tv_g_select(graph, is_partition(p, annotation->only_partition), shard.value,
                                tv_g_identity(graph, TV_OP_ADD, old->type));
      shard.sharding = held_by_one(p, old->type);
    }
    add_version(p, old, shard);
  }
  return tilings;
}

static const tv_array_tiling *deliver_results(partitioner *p, tv_values results) {
  tv_array_tiling *tilings = TV_NEW_ARRAY(p->table->arena, tv_array_tiling, results.count);
  for (int i = 0; i < results.count; i++) {
    tv_shard shard = shard_in(p, results.items[i], p->propagated.results[i]);
    tv_g_return(&p->rewriter.graph, &shard.value, 1);
    tilings[i] = tiling_for_host(p, &p->annotations->results[i], shard.sharding);
  }
  return tilings;
}

static bool copy_as_it_is(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                          tv_value **results) {
  (void)rewriter, (void)node, (void)operands, (void)results;
  return false;
}

tv_module *tv_partition(const tv_module *module, const tv_target *target) {
  (void)target;
  if (!tv_needs_partitioning(module->grid))
    return NULL;
  tv_arena *arena = module->types->arena;
  partitioner *p = TV_NEW(arena, partitioner);
  p->table = tv_shardings_create(module->types, module->grid->partition_count);
  p->annotations = tv_collect_annotations(p->table, module);
  p->propagated = tv_propagate(p->annotations);
  p->values = TV_NEW_ARRAY(arena, partitioned_value, p->annotations->module->value_count);
  p->remarks.arena = arena;
  p->rewriter = tv_rewrite_begin(p->annotations->module, copy_as_it_is, p);
  p->rewriter.graph = tv_g_region(&p->rewriter.graph);
  p->spmd =
      (tv_spmd_builder){.graph = &p->rewriter.graph, .table = p->table, .entry = p->rewriter.graph.block};

  const tv_block *body = tv_module_entry(p->annotations->module)->body;
  const tv_array_tiling *parameter_tilings = receive_parameters(p, body->parameters);
  partition_nodes(p, body);
  const tv_array_tiling *result_tilings = deliver_results(p, body->results);
  tv_module *partitioned = tv_rewrite_end(&p->rewriter, p->spmd.entry);
  tv_function *entry = tv_module_entry(partitioned);
  entry->parameter_tilings = parameter_tilings;
  entry->result_tilings = result_tilings;
  entry->remarks = p->remarks.data;
  return partitioned;
}
