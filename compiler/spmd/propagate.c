// A worklist algorithm. Shardings only get finer, so revisiting each op whenever one of its arrays changes
// reaches a fixed point. Of two that conflict, the first stays. So, as with Shardy's op priorities, it runs
// in stages, and the ops at which resharding costs most come first.
#include "compiler/spmd/propagate.h"

#include "base/integers.h"
#include "compiler/spmd/queries.h"
#include "compiler/spmd/rules/rules.h"

enum { DEEPEST_REMATERIALIZATION = 8 };

typedef enum {
  STAGE_ANNOTATIONS,
  STAGE_PASSING, // also through ops that keep their elements
  STAGE_ALL_OPS, // also through the others, but not along what they reduce, nor forwards through a broadcast
  STAGE_REDUCTIONS, // also along what they reduce
  STAGE_BROADCASTS, // also forwards through a broadcast, and through reshapes that move elements
  STAGE_CONFLICTS,  // where two arrays split a factor differently, the larger one wins
  STAGE_COUNT
} stage;

typedef struct site site;

// The sharding of one value, or of several that must agree.
typedef struct variable {
  struct variable *merged_into;
  const tv_type *type;
  const tv_sharding *sharding;
  const tv_annotation *annotation; // or NULL
  TV_LIST(site *) sites;
} variable;

// An op, or an edge of control flow.
struct site {
  const tv_factors *rule;
  variable **variables; // for each array; NULL for one that takes no part
  stage first_stage;
  bool is_broadcast, is_identity, is_queued;
  const tv_node *query; // if it is one
  site *next;
};

// What the arrays of a site say about one factor.
typedef struct {
  tv_axes axes;
  int64_t source_size;
  bool is_contested;
} proposal;

typedef struct {
  const tv_sharding_annotations *annotations;
  tv_shardings *table;
  tv_arena *arena;
  variable **variables; // by value id; NULL if rematerialized and free of annotations
  int *remat_depths;
  bool *is_grouped;
  tv_propagation found;
  TV_LIST(site *) sites;
  site *queue, **queue_end;
  stage stage;
  TV_LIST(proposal) proposals;
  tv_axes by_use[2 * TV_MAX_RANK];
} propagator;

static variable *root_of(variable *v) {
  while (v && v->merged_into)
    v = v->merged_into;
  return v;
}

static variable *create_variable(propagator *p, const tv_type *type, const tv_annotation *annotation) {
  variable *v = TV_NEW(p->arena, variable);
  *v = (variable){.type = type,
                  .sharding = annotation ? annotation->sharding : tv_replicated(p->table, type->rank),
                  .annotation = annotation};
  return v;
}

static void define(propagator *p, const tv_value *value) {
  p->variables[value->id] = create_variable(p, value->type, tv_annotation_of(p->annotations, value));
}

static site *add_site(propagator *p, const tv_factors *rule, stage first_stage) {
  site *added = TV_NEW(p->arena, site);
  *added = (site){rule, TV_NEW_ARRAY(p->arena, variable *, rule->array_count), .first_stage = first_stage};
  TV_PUSH(p->arena, &p->sites, added);
  return added;
}

static void add_edge(propagator *p, tv_value *from, variable *to, stage first_stage) {
  tv_values one = {&from, 1, 1};
  site *edge = add_site(p, tv_factors_of_equals(p->arena, one, one), first_stage);
  edge->variables[0] = p->variables[from->id];
  edge->variables[1] = to;
  edge->is_identity = true;
}

static void add_edges(propagator *p, tv_values from, tv_values to) {
  for (int i = 0; i < from.count; i++)
    add_edge(p, from.items[i], p->variables[to.items[i]->id], STAGE_PASSING);
}

// Constants are shared among unrelated users, so shardings must not propagate through them.
static void define_results(propagator *p, const tv_node *node, bool is_cheap) {
  const tv_annotation *annotation = is_cheap ? tv_annotation_of(p->annotations, tv_result(node, 0)) : NULL;
  bool is_rematerialized = is_cheap && tv_result(node, 0)->type->rank > 0 &&
                           !(annotation && annotation->sharding->unreduced.count);
  bool is_annotated = annotation != NULL;
  int depth = 0;
  for (int i = 0; is_rematerialized && i < node->operands.count; i++) {
    const tv_value *operand = tv_operand(node, i);
    if (operand->type->rank == 0)
      continue;
    is_rematerialized = p->found.is_rematerialized[operand->id];
    is_annotated |= p->variables[operand->id] != NULL;
    depth = (int)tv_max(depth, p->remat_depths[operand->id] + 1);
  }
  for (int i = 0; i < node->results.count; i++) {
    const tv_value *result = tv_result(node, i);
    p->found.is_rematerialized[result->id] = is_rematerialized && depth <= DEEPEST_REMATERIALIZATION;
    p->remat_depths[result->id] = depth;
    if (!p->found.is_rematerialized[result->id] || is_annotated || p->is_grouped[result->id])
      define(p, result);
  }
}

static const tv_value *array_of(const tv_node *node, int index) {
  return index < node->operands.count ? tv_operand(node, index)
                                      : tv_result(node, index - node->operands.count);
}

// A rematerialized operand can be had in any sharding, so it is reported in the one that the rule suggests.
static void mark_as_query(propagator *p, site *op, const tv_node *node) {
  op->query = node;
  for (int i = 0; i < node->operands.count; i++)
    if (!op->variables[i])
      op->variables[i] = create_variable(p, tv_operand(node, i)->type, NULL);
}

static void add_op(propagator *p, const tv_node *node) {
  tv_partition_rule how = tv_partition_rule_of(node);
  const tv_factors *rule = tv_factors_of(p->annotations, node);
  define_results(p, node, how.is_cheap);
  if (node->results.count)
    p->found.factors[tv_result(node, 0)->id] = rule;
  bool is_constraint = node->op == TV_OP_SHARDING_CONSTRAINT;
  if (!rule->factors.count && !is_constraint && !how.describe_otherwise && !tv_is_sharding_query(node))
    return;
  site *op = add_site(p, rule,
                      is_constraint        ? STAGE_ANNOTATIONS
                      : how.passes_through ? STAGE_PASSING
                                           : STAGE_ALL_OPS);
  op->is_broadcast = node->op == TV_OP_BROADCAST || node->op == TV_OP_BROADCAST_IN_DIM;
  op->is_identity = is_constraint;
  for (int i = 0; i < rule->array_count; i++)
    op->variables[i] = p->variables[array_of(node, i)->id];
  if (tv_is_sharding_query(node))
    mark_as_query(p, op, node);
  if (how.describe_otherwise)
    add_site(p, tv_other_factors_of(p->arena, node), STAGE_BROADCASTS)->variables = op->variables;
}

static void add_block(propagator *p, const tv_block *block);

// A loop's state has one sharding throughout.
static void add_control_flow(propagator *p, const tv_node *node) {
  define_results(p, node, false);
  if (node->op == TV_OP_WHILE || node->op == TV_OP_OPTIMIZATION_BARRIER)
    add_edges(p, node->operands, node->results);
  for (int i = 0; i < node->regions.count; i++) {
    const tv_block *region = node->regions.items[i];
    for (int state = 0; state < region->parameters.count; state++)
      p->variables[region->parameters.items[state]->id] = p->variables[tv_result(node, state)->id];
    add_block(p, region);
    if (node->op != TV_OP_WHILE || i == 1)
      add_edges(p, region->results, node->results);
  }
}

static void add_block(propagator *p, const tv_block *block) {
  for (int i = 0; i < block->nodes.count; i++) {
    const tv_node *node = block->nodes.items[i];
    if (tv_forwards_values(node))
      add_control_flow(p, node);
    else
      add_op(p, node);
  }
}

// Two values of a sharding group that both have annotations keep them, and propagate only along open
// dimensions.
static void merge_groups(propagator *p) {
  tv_map first_members = {0};
  for (int i = 0; i < p->annotations->group_members.count; i++) {
    const tv_group_member *member = &p->annotations->group_members.items[i];
    void **first = tv_map_place(p->arena, &first_members, &member->group, sizeof member->group);
    variable *own = root_of(p->variables[member->value->id]), *other = root_of(*first);
    if (!other)
      *first = own;
    if (!own || !other || own == other ||
        tv_type_with_element(p->table->types, own->type, other->type->element) != other->type)
      continue;
    if (!own->annotation)
      own->merged_into = other;
    else if (!other->annotation)
      other->merged_into = own;
    else
      add_edge(p, member->value, other, STAGE_ANNOTATIONS);
  }
}

static void enqueue(propagator *p, site *s) {
  if (s->is_queued || s->first_stage > p->stage)
    return;
  s->is_queued = true;
  s->next = NULL;
  *p->queue_end = s;
  p->queue_end = &s->next;
}

static void refine(propagator *p, variable *v, const tv_sharding *sharding) {
  v->sharding = sharding;
  for (int i = 0; i < v->sites.count; i++)
    enqueue(p, v->sites.items[i]);
}

// NULL if none of its arrays is split yet.
static const tv_device_order *order_for(propagator *p, const site *s) {
  const tv_sharding *first = NULL;
  for (int i = 0; i < s->rule->array_count; i++) {
    const tv_sharding *sharding = s->variables[i] ? s->variables[i]->sharding : NULL;
    if (!sharding || !sharding->used.count)
      continue;
    if (s->rule->order)
      return s->rule->order;
    const tv_device_order *common =
        first && first->order != sharding->order ? tv_common_order(p->table, first, sharding) : NULL;
    if (common)
      return common;
    first = first ? first : sharding;
  }
  return first ? first->order : NULL;
}

static void merge_proposal(const propagator *p, proposal *best, const tv_axes *axes, int64_t source_size) {
  if (tv_axes_start_with(&best->axes, axes)) {
    if (tv_axes_equal(&best->axes, axes))
      best->source_size = tv_max(best->source_size, source_size);
    return;
  }
  if (tv_axes_start_with(axes, &best->axes)
          ? !best->is_contested
          : p->stage == STAGE_CONFLICTS && source_size > best->source_size) {
    best->axes = *axes;
    best->source_size = source_size;
  } else if (p->stage != STAGE_CONFLICTS) {
    best->axes = tv_axes_common_prefix(&best->axes, axes);
    best->is_contested = true;
  }
}

static void collect_proposals(propagator *p, const site *s, const tv_device_order *order) {
  const tv_factors *rule = s->rule;
  p->proposals.count = 0;
  for (int factor = 0; factor < rule->factors.count; factor++)
    TV_PUSH(p->arena, &p->proposals, (proposal){.source_size = 0});
  for (int i = 0; i < rule->array_count; i++) {
    const tv_sharding *sharding =
        s->variables[i] ? tv_in_order(p->table, s->variables[i]->sharding, order) : NULL;
    if (!sharding || !sharding->used.count)
      continue;
    tv_project_sharding(rule, i, sharding, p->by_use);
    for (int use = 0; use < rule->arrays[i].uses.count; use++) {
      int factor = rule->arrays[i].uses.items[use].factor;
      if (p->stage >= STAGE_REDUCTIONS || rule->factors.items[factor].kind != TV_FACTOR_REDUCTION) {
        tv_axes axes = rule->factors.items[factor].fixed
                           ? p->by_use[use]
                           : tv_axes_prefix_disjoint(&p->by_use[use], &rule->reserved);
        merge_proposal(p, &p->proposals.items[factor], &axes, rule->arrays[i].type->count);
      }
    }
  }
}

// If two factors want an axis, the one whose proposal comes from the larger array gets it.
static bool comes_before(const proposal *a, const proposal *b) {
  return a->source_size != b->source_size ? a->source_size > b->source_size
                                          : tv_axes_size(&a->axes) > tv_axes_size(&b->axes);
}

// The use of the array that has the strongest proposal among those not yet applied, or -1.
static int next_use(const propagator *p, const tv_factor_array *array, const bool *is_dim_done) {
  int best = -1;
  for (int use = 0; use < array->uses.count; use++) {
    const proposal *offer = &p->proposals.items[array->uses.items[use].factor];
    if (offer->axes.count && !is_dim_done[array->uses.items[use].dim] &&
        (best < 0 || comes_before(offer, &p->proposals.items[array->uses.items[best].factor])))
      best = use;
  }
  return best;
}

static tv_axes proposed_axes(propagator *p, const tv_factors *rule, int array, int dim) {
  tv_axes axes = {0};
  for (int use = 0; use < rule->arrays[array].uses.count; use++) {
    const tv_factor_use *at = &rule->arrays[array].uses.items[use];
    if (at->dim != dim)
      continue;
    tv_axes unused = tv_axes_prefix_disjoint(&p->proposals.items[at->factor].axes, &axes);
    p->by_use[use] = tv_fit_to_use(rule, array, use, p->by_use, &unused);
    tv_axes_append(&axes, &p->by_use[use]);
  }
  return axes;
}

static void apply_proposals(propagator *p, const site *s, int array, const tv_device_order *order) {
  variable *v = s->variables[array];
  const tv_sharding *before = v ? tv_in_order(p->table, v->sharding, order) : NULL, *sharding = before;
  bool is_dim_done[TV_MAX_RANK] = {0};
  for (int use; before && (use = next_use(p, &s->rule->arrays[array], is_dim_done)) >= 0;) {
    int dim = s->rule->arrays[array].uses.items[use].dim;
    is_dim_done[dim] = true;
    tv_axes axes = proposed_axes(p, s->rule, array, dim);
    if ((v->annotation && !v->annotation->is_open[dim]) || !tv_axes_start_with(&axes, &sharding->dims[dim]))
      continue;
    tv_axes extra = tv_axes_after(&axes, &sharding->dims[dim]);
    extra = tv_axes_prefix_disjoint(&extra, &sharding->used);
    if (v->annotation && v->annotation->forbidden.count)
      extra = v->annotation->order == order ? tv_axes_prefix_disjoint(&extra, &v->annotation->forbidden)
                                            : *TV_NO_AXES;
    if (extra.count) {
      axes = tv_axes_joined(&sharding->dims[dim], &extra);
      sharding = tv_with_dim(p->table, order, sharding, dim, &axes);
    }
  }
  if (sharding != before)
    refine(p, v, sharding);
}

// Unreduced axes propagate through loops and constraints, back to the value's producer.
static void pass_on_unreduced(propagator *p, const variable *from, variable *to) {
  if (!from || !to || to->annotation || !from->sharding->unreduced.count || to->sharding->unreduced.count)
    return;
  const tv_device_order *order = from->sharding->order;
  const tv_sharding *sharding = tv_in_order(p->table, to->sharding, order);
  if (sharding && tv_axes_are_disjoint(&from->sharding->unreduced, &sharding->used))
    refine(p, to, tv_with_unreduced(p->table, order, sharding, &from->sharding->unreduced));
}

static void visit(propagator *p, const site *s) {
  const tv_device_order *order = order_for(p, s);
  if (!order)
    return;
  for (int i = 0; s->is_identity && i < 2; i++)
    pass_on_unreduced(p, s->variables[i], s->variables[1 - i]);
  collect_proposals(p, s, order);
  int end = s->is_broadcast && p->stage < STAGE_BROADCASTS ? s->rule->operand_count : s->rule->array_count;
  for (int array = 0; array < end; array++)
    apply_proposals(p, s, array, order);
}

static void run_stage(propagator *p) {
  p->queue_end = &p->queue;
  for (int i = 0; i < p->sites.count; i++)
    enqueue(p, p->sites.items[i]);
  while (p->queue) {
    site *s = p->queue;
    p->queue = s->next;
    if (!p->queue)
      p->queue_end = &p->queue;
    s->is_queued = false;
    visit(p, s);
  }
}

static void attach_sites(propagator *p) {
  for (int i = 0; i < p->sites.count; i++) {
    site *s = p->sites.items[i];
    for (int array = 0; array < s->rule->array_count; array++)
      if ((s->variables[array] = root_of(s->variables[array])))
        TV_PUSH(p->arena, &s->variables[array]->sites, s);
  }
}

static const tv_sharding *for_host(const propagator *p, const tv_value *value, const variable *v) {
  const tv_annotation *own = tv_annotation_of(p->annotations, value);
  return tv_sharding_for_host(&p->annotations->reader, own ? own->mesh : NULL, v->type, v->sharding,
                              v->annotation ? v->annotation->sharding
                                            : tv_replicated(p->table, v->type->rank));
}

static void answer_query(propagator *p, const site *s) {
  tv_query_answer answer = {s->query, TV_NEW_ARRAY(p->arena, const tv_sharding *, s->rule->array_count)};
  for (int i = 0; i < s->rule->array_count; i++)
    answer.shardings[i] = for_host(p, array_of(s->query, i), s->variables[i]);
  TV_PUSH(p->arena, &p->found.answers, answer);
}

tv_propagation tv_propagate(const tv_sharding_annotations *annotations) {
  tv_arena *arena = annotations->reader.table->arena;
  int count = annotations->module->value_count;
  const tv_block *body = tv_module_entry(annotations->module)->body;
  propagator *p = TV_NEW(arena, propagator);
  p->annotations = annotations;
  p->table = annotations->reader.table;
  p->arena = arena;
  p->variables = TV_NEW_ARRAY(arena, variable *, count);
  p->remat_depths = TV_NEW_ARRAY(arena, int, count);
  p->is_grouped = TV_NEW_ARRAY(arena, bool, count);
  for (int i = 0; i < annotations->group_members.count; i++)
    p->is_grouped[annotations->group_members.items[i].value->id] = true;
  p->found =
      (tv_propagation){TV_NEW_ARRAY(arena, const tv_sharding *, count),
                       TV_NEW_ARRAY(arena, const tv_factors *, count), TV_NEW_ARRAY(arena, bool, count),
                       .results = TV_NEW_ARRAY(arena, const tv_sharding *, body->results.count)};
  for (int i = 0; i < body->parameters.count; i++)
    define(p, body->parameters.items[i]);
  add_block(p, body);
  variable **results = TV_NEW_ARRAY(arena, variable *, body->results.count);
  for (int i = 0; i < body->results.count; i++) {
    results[i] = create_variable(p, body->results.items[i]->type, &annotations->results[i]);
    add_edge(p, body->results.items[i], results[i], STAGE_ANNOTATIONS);
  }
  merge_groups(p);
  attach_sites(p);
  for (p->stage = 0; p->stage < STAGE_COUNT; p->stage++)
    run_stage(p);

  for (int id = 0; id < count; id++)
    if (p->variables[id])
      p->found.shardings[id] = root_of(p->variables[id])->sharding;
  for (int i = 0; i < body->parameters.count; i++)
    p->found.shardings[body->parameters.items[i]->id] =
        for_host(p, body->parameters.items[i], p->variables[body->parameters.items[i]->id]);
  for (int i = 0; i < body->results.count; i++)
    p->found.results[i] = for_host(p, body->results.items[i], results[i]);
  for (int i = 0; i < p->sites.count; i++)
    if (p->sites.items[i]->query)
      answer_query(p, p->sites.items[i]);
  return p->found;
}
