// A greedy search. Each candidate visits the operands and results in some order, and takes from each the axes
// that do not conflict with those it has.
#include "compiler/spmd/choose.h"

#include "base/integers.h"
#include "compiler/cost/collectives.h"
#include "compiler/spmd/reshard_plan.h"

#include <math.h>

enum { MOST_LEADERS = 4 };

typedef struct {
  tv_shardings *table;
  const tv_factors *rule;
  const tv_sharding_preference *preferences;
  const tv_device_order *order; // NULL while the candidate has no axes
  tv_axes *splits;              // by factor
  tv_axes used;
  tv_axes *by_use;
  const tv_sharding **shardings;
  tv_choice best;

} search;

const tv_shard *tv_nearest_version(tv_shardings *table, const tv_shard_list *versions, const tv_sharding *to,
                                   double *out_cost) {
  const tv_shard *nearest = NULL;
  *out_cost = INFINITY;
  for (const tv_shard *version = versions->items; version < versions->items + versions->count; version++) {
    double cost = tv_plan_reshard(table, version->whole, version->sharding, to)->cost;
    if (cost < *out_cost || version->sharding == to) {
      nearest = version;
      *out_cost = cost;
    }
  }
  return nearest;
}

static void begin_candidate(search *s) {
  s->order = s->rule->order;
  s->used = s->rule->reserved;
  for (int i = 0; i < s->rule->factors.count; i++)
    s->splits[i] = s->rule->factors.items[i].fixed ? *s->rule->factors.items[i].fixed : *TV_NO_AXES;
}

static void extend(search *s, int factor, const tv_axes *axes) {
  tv_axes extra = tv_axes_prefix_disjoint(axes, &s->used);
  tv_axes_append(&s->splits[factor], &extra);
  tv_axes_append(&s->used, &extra);
}

// Axes on a factor that needs replication can move to another, at the cost of an all-to-all.
static void divert(search *s, const tv_axes *axes) {
  for (int i = 0; i < s->rule->factors.count; i++) {
    const tv_factor *factor = &s->rule->factors.items[i];
    if (factor->kind == TV_FACTOR_PARALLEL &&
        factor->size % ((int64_t)tv_axes_size(&s->splits[i]) * tv_axes_size(axes)) == 0)
      extend(s, i, axes);
  }
}

static void take_axes_of(search *s, int array, bool may_divert) {
  const tv_sharding *sharding = s->preferences[array].preferred;
  if (!sharding || !sharding->used.count)
    return;
  s->order = s->order ? s->order : sharding->order;
  if (!(sharding = tv_in_order(s->table, sharding, s->order)))
    return;
  tv_project_sharding(s->rule, array, sharding, s->by_use);
  const tv_factor_use *uses = s->rule->arrays[array].uses.items;
  for (int use = 0; use < s->rule->arrays[array].uses.count; use++) {
    const tv_factor *factor = &s->rule->factors.items[uses[use].factor];
    const tv_axes *split = &s->splits[uses[use].factor];
    if (factor->kind != TV_FACTOR_REPLICATED && !factor->fixed &&
        tv_axes_start_with(&s->by_use[use], split)) {
      tv_axes extra = tv_axes_after(&s->by_use[use], split);
      extend(s, uses[use].factor, &extra);
    }
  }
  for (int use = 0; may_divert && use < s->rule->arrays[array].uses.count; use++)
    if (s->rule->factors.items[uses[use].factor].kind == TV_FACTOR_REPLICATED)
      divert(s, &s->by_use[use]);
}

// Removes minor axes from the splits until they fit every array. Returns whether it changed any.
static bool trim_splits(search *s) {
  bool has_changed = false;
  for (int array = 0; array < s->rule->array_count; array++) {
    for (int use = 0; use < s->rule->arrays[array].uses.count; use++) {
      tv_axes *split = &s->splits[s->rule->arrays[array].uses.items[use].factor];
      s->by_use[use] = tv_fit_to_use(s->rule, array, use, s->by_use, split);
      has_changed |= !tv_axes_equal(split, &s->by_use[use]);
      *split = s->by_use[use];
    }
  }
  return has_changed;
}

static const tv_sharding *sharding_of_array(const search *s, int index) {
  const tv_factors *rule = s->rule;
  const tv_factor_array *array = &rule->arrays[index];
  tv_axes *dims = s->table->scratch, unreduced = array->is_partial ? rule->partial_axes : *TV_NO_AXES;
  for (int dim = 0; dim < array->type->rank; dim++)
    dims[dim].count = 0;
  for (int use = 0; use < array->uses.count; use++)
    tv_axes_append(&dims[array->uses.items[use].dim], &s->splits[array->uses.items[use].factor]);
  for (int factor = 0; index >= rule->operand_count && factor < rule->factors.count; factor++)
    if (rule->factors.items[factor].kind == TV_FACTOR_REDUCTION)
      tv_axes_append(&unreduced, &s->splits[factor]);
  return tv_sharding_of(s->table, s->order, array->type->rank, dims, &unreduced);
}

static double traffic_of_array(const search *s, int array) {
  const tv_sharding_preference *preference = &s->preferences[array];
  if (array >= s->rule->operand_count)
    return tv_plan_reshard(s->table, s->rule->arrays[array].type, s->shardings[array], preference->preferred)
        ->cost;
  double cost = 0;
  if (preference->available)
    tv_nearest_version(s->table, preference->available, s->shardings[array], &cost);
  return cost;
}

static void cost_candidate(search *s) {
  const tv_factors *rule = s->rule;
  s->order = s->order ? s->order : s->table->natural_order;
  while (trim_splits(s))
    continue;
  double traffic = 0, iterations = 1;
  for (int array = 0; array < rule->array_count; array++) {
    s->shardings[array] = sharding_of_array(s, array);
    traffic += traffic_of_array(s, array);
  }
  for (int i = 0; i < rule->factors.count; i++)
    iterations *= (double)tv_ceil_divide(rule->factors.items[i].size, tv_axes_size(&s->splits[i]));
  double cost = traffic + iterations / TV_ITERATIONS_PER_BYTE_SENT;
  if (s->best.order && cost >= s->best.cost)
    return;
  const tv_sharding **spare = s->best.shardings;
  s->best = (tv_choice){s->order, s->shardings, traffic, cost};
  s->shardings = spare;
}

// The results come before the operands.
static int array_by_rank(const search *s, int rank) {
  return (s->rule->operand_count + rank) % s->rule->array_count;
}

// Tries the axes of two arrays alone, and then followed by those of all the others.
static void try_leaders(search *s, int first, int second) {
  for (int with_others = 0; with_others < 2; with_others++) {
    begin_candidate(s);
    take_axes_of(s, first, with_others);
    take_axes_of(s, second, with_others);
    for (int rank = 0; with_others && rank < s->rule->array_count; rank++)
      take_axes_of(s, array_by_rank(s, rank), false);
    cost_candidate(s);
  }
}

tv_choice tv_choose_split(tv_shardings *table, const tv_factors *rule,
                          const tv_sharding_preference *preferences) {
  tv_arena *arena = table->arena;
  search s = {table, rule, preferences, .splits = TV_NEW_ARRAY(arena, tv_axes, 2 * rule->factors.count)};
  s.by_use = s.splits + rule->factors.count;
  s.shardings = TV_NEW_ARRAY(arena, const tv_sharding *, rule->array_count);
  s.best.shardings = TV_NEW_ARRAY(arena, const tv_sharding *, rule->array_count);
  begin_candidate(&s);
  for (int rank = 0; rank < rule->array_count; rank++)
    take_axes_of(&s, array_by_rank(&s, rank), false);
  cost_candidate(&s);
  if (s.best.traffic == 0)
    return s.best;

  int leaders[MOST_LEADERS], count = 0;
  for (int rank = 0; rank < rule->array_count && count < MOST_LEADERS; rank++) {
    const tv_sharding *preferred = preferences[array_by_rank(&s, rank)].preferred;
    if (preferred && preferred->used.count)
      leaders[count++] = array_by_rank(&s, rank);
  }
  for (int first = 0; first < count; first++)
    for (int second = 0; second < count; second++)
      try_leaders(&s, leaders[first], leaders[second]);
  begin_candidate(&s);
  cost_candidate(&s);
  return s.best;
}
