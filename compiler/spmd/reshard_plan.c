// Takes the cheaper of two greedy searches. One only moves an axis to where the goal has it. The other only
// matches the tile counts, and pays for one collective permute.
#include "compiler/spmd/reshard_plan.h"

#include "base/integers.h"
#include "compiler/cost/collectives.h"

typedef struct {
  tv_shardings *table;
  const tv_type *whole;
  const tv_device_order *order;
  const tv_sharding *now, *goal;
  tv_reshard_plan plan;
} walk;

bool tv_splits_nest(int64_t length, int coarse_count, int fine_count) {
  return coarse_count == 1 || tv_ceil_divide(length, coarse_count) ==
                                  fine_count / coarse_count * tv_ceil_divide(length, fine_count);
}

static double shard_bytes(const walk *w, const tv_sharding *sharding) {
  return (double)tv_type_bytes(tv_shard_type(w->table, w->whole, sharding));
}

static double cost_of(const walk *w, const tv_reshard_step *step) {
  if (step->kind == TV_RESHARD_SLICE || step->kind == TV_RESHARD_EMBED || step->kind == TV_RESHARD_UNREDUCE)
    return 0;
  double bytes = shard_bytes(w, step->kind == TV_RESHARD_ALL_GATHER ? step->after : step->before);
  if (step->kind != TV_RESHARD_PERMUTE)
    bytes -= bytes / tv_axes_size(&step->axes);
  return TV_RENDEZVOUS_BYTES + (step->kind == TV_RESHARD_ALL_REDUCE ? 2 * bytes : bytes);
}

static void record(walk *w, tv_reshard_step step, const tv_sharding *after) {
  step.order = w->order;
  step.before = w->now;
  step.after = w->now = after;
  w->plan.cost += cost_of(w, &step);
  TV_PUSH(w->table->arena, &w->plan.steps, step);
}

// Moves axes from the minor end of one dimension to the minor end of another. -1 stands for none.
static bool move_axes(walk *w, tv_reshard_kind kind, const tv_axes *axes, int from_dim, int to_dim) {
  const tv_sharding *after = w->now;
  if (from_dim >= 0) {
    tv_axes rest = tv_axes_without(&after->dims[from_dim], axes);
    after = tv_with_dim(w->table, w->order, after, from_dim, &rest);
  }
  tv_axes unreduced = kind == TV_RESHARD_EMBED ? tv_axes_joined(&after->unreduced, axes)
                                               : tv_axes_without(&after->unreduced, axes);
  after = tv_with_unreduced(w->table, w->order, after, &unreduced);
  if (to_dim >= 0) {
    tv_axes finer = tv_axes_joined(&after->dims[to_dim], axes);
    after = tv_with_dim(w->table, w->order, after, to_dim, &finer);
  }
  record(w, (tv_reshard_step){.kind = kind, .axes = *axes, .from_dim = from_dim, .to_dim = to_dim}, after);
  return true;
}

static bool permute_to(walk *w, const tv_sharding *sharding) {
  for (int dim = 0; dim < w->whole->rank; dim++)
    if (tv_tile_count(w->now, dim) != tv_tile_count(sharding, dim))
      return false;
  if (sharding != w->now)
    record(w, (tv_reshard_step){.kind = TV_RESHARD_PERMUTE, .from_dim = -1, .to_dim = -1}, sharding);
  return true;
}

static tv_axes axes_to_reduce(const walk *w) {
  return tv_axes_without(&w->now->unreduced, &w->goal->unreduced);
}

static bool all_reduce(walk *w) {
  tv_axes axes = axes_to_reduce(w);
  return axes.count && move_axes(w, TV_RESHARD_ALL_REDUCE, &axes, -1, -1);
}

// The axes of a dimension that are where the goal has them, and can stay.
static tv_axes placed_axes(const walk *w, int dim) {
  tv_axes common = tv_axes_common_prefix(&w->now->dims[dim], &w->goal->dims[dim]);
  int64_t length = w->whole->dims[dim];
  bool can_stay = tv_splits_nest(length, tv_axes_size(&common), tv_tile_count(w->now, dim)) &&
                  tv_splits_nest(length, tv_axes_size(&common), tv_tile_count(w->goal, dim));
  return can_stay ? common : *TV_NO_AXES;
}

static tv_axes misplaced_axes(const walk *w, int dim) {
  tv_axes placed = placed_axes(w, dim);
  return tv_axes_after(&w->now->dims[dim], &placed);
}

static tv_axes missing_axes(const walk *w, int dim) {
  return misplaced_axes(w, dim).count ? *TV_NO_AXES : tv_axes_after(&w->goal->dims[dim], &w->now->dims[dim]);
}

static bool can_add(const walk *w, int dim, const tv_axes *axes) {
  int count = tv_tile_count(w->now, dim) * tv_axes_size(axes);
  return axes->count && tv_splits_nest(w->whole->dims[dim], count, tv_tile_count(w->goal, dim));
}

static bool can_remove(const walk *w, int dim, const tv_axes *axes) {
  int count = tv_tile_count(w->now, dim);
  return axes->count && tv_splits_nest(w->whole->dims[dim], count / tv_axes_size(axes), count);
}

static bool slice_missing(walk *w) {
  for (int dim = 0; dim < w->whole->rank; dim++) {
    tv_axes missing = missing_axes(w, dim), unused = tv_axes_prefix_disjoint(&missing, &w->now->used);
    if (can_add(w, dim, &unused))
      return move_axes(w, TV_RESHARD_SLICE, &unused, -1, dim);
  }
  return false;
}

static bool scatter_missing(walk *w) {
  tv_axes to_reduce = axes_to_reduce(w);
  for (int dim = 0; to_reduce.count && dim < w->whole->rank; dim++) {
    tv_axes missing = missing_axes(w, dim), unreduced = tv_axes_prefix_within(&missing, &to_reduce);
    if (can_add(w, dim, &unreduced))
      return move_axes(w, TV_RESHARD_REDUCE_SCATTER, &unreduced, -1, dim);
  }
  return false;
}

static bool find_end(const tv_axes *axes, int64_t size, tv_axes *out_end) {
  tv_axes major;
  return size > 1 && tv_axes_size(axes) % size == 0 &&
         tv_axes_split(axes, tv_axes_size(axes) / size, &major, out_end);
}

static bool exchange_missing(walk *w) {
  for (int from = 0; from < w->whole->rank; from++) {
    tv_axes misplaced = misplaced_axes(w, from), end;
    for (int to = 0; misplaced.count && to < w->whole->rank; to++) {
      tv_axes missing = missing_axes(w, to);
      for (int64_t size = tv_gcd(tv_axes_size(&misplaced), tv_axes_size(&missing)); size > 1; size--)
        if (find_end(&misplaced, size, &end) && tv_axes_start_with(&missing, &end) &&
            can_remove(w, from, &end) && can_add(w, to, &end))
          return move_axes(w, TV_RESHARD_ALL_TO_ALL, &end, from, to);
    }
  }
  return false;
}

// Axes that the goal lacks go first, since the others may then move more cheaply.
static bool gather_misplaced(walk *w) {
  for (int dim = 0; dim < w->whole->rank; dim++) {
    tv_axes misplaced = misplaced_axes(w, dim), unwanted = tv_axes_without(&misplaced, &w->goal->used), end;
    if (find_end(&misplaced, tv_axes_size(&unwanted), &end) && tv_axes_equal(&end, &unwanted) &&
        can_remove(w, dim, &end))
      return move_axes(w, TV_RESHARD_ALL_GATHER, &end, dim, -1);
  }
  for (int dim = 0; dim < w->whole->rank; dim++) {
    tv_axes misplaced = misplaced_axes(w, dim);
    if (misplaced.count)
      return move_axes(w, TV_RESHARD_ALL_GATHER, &misplaced, dim, -1);
  }
  return false;
}

static void walk_by_axes(walk *w) {
  while (w->now != w->goal)
    TV_CHECK(w->table->arena, slice_missing(w) || scatter_missing(w) || exchange_missing(w) ||
                                  all_reduce(w) || permute_to(w, w->goal) || gather_misplaced(w));
}

// By what factor `a` has more tiles than `b` along a dimension.
static int64_t surplus(const tv_sharding *a, const tv_sharding *b, int dim) {
  return tv_tile_count(a, dim) / tv_gcd(tv_tile_count(a, dim), tv_tile_count(b, dim));
}

static bool split_with(walk *w, tv_reshard_kind kind, const tv_axes *spare) {
  for (int dim = 0; dim < w->whole->rank; dim++) {
    tv_axes axes = tv_axes_prefix_dividing(spare, surplus(w->goal, w->now, dim));
    if (axes.count)
      return move_axes(w, kind, &axes, -1, dim);
  }
  return false;
}

static bool split_further(walk *w) {
  tv_axes unused = tv_axes_without(&w->goal->used, &w->now->used), to_reduce = axes_to_reduce(w);
  return split_with(w, TV_RESHARD_SLICE, &unused) || split_with(w, TV_RESHARD_REDUCE_SCATTER, &to_reduce);
}

static bool exchange_surplus(walk *w) {
  tv_axes end;
  for (int from = 0; from < w->whole->rank; from++)
    for (int to = 0; to < w->whole->rank; to++)
      if (find_end(&w->now->dims[from], tv_gcd(surplus(w->now, w->goal, from), surplus(w->goal, w->now, to)),
                   &end))
        return move_axes(w, TV_RESHARD_ALL_TO_ALL, &end, from, to);
  return false;
}

// Permutes while the shards are small, so that only gathering is left.
static bool permute_to_finer_goal(walk *w) {
  tv_axes spare = tv_axes_without(&w->now->used, &w->goal->used), extra;
  const tv_sharding *finer = w->goal;
  for (int dim = 0; dim < w->whole->rank; dim++) {
    if (!tv_axes_split(&spare, surplus(w->now, w->goal, dim), &extra, &spare))
      return false;
    tv_axes axes = tv_axes_joined(&finer->dims[dim], &extra);
    finer = tv_with_dim(w->table, w->order, finer, dim, &axes);
  }
  return permute_to(w, finer);
}

static bool walk_by_counts(walk *w) {
  for (int dim = 0; dim < w->whole->rank; dim++)
    if (w->whole->dims[dim] % tv_tile_count(w->now, dim) || w->whole->dims[dim] % tv_tile_count(w->goal, dim))
      return false;
  while (slice_missing(w) || scatter_missing(w) || split_further(w) || all_reduce(w) || exchange_surplus(w))
    continue;
  if (!permute_to_finer_goal(w))
    return false;
  walk_by_axes(w);
  return true;
}

static void embed_shards(walk *w, const tv_sharding *to) {
  for (int dim = 0; to->order == w->order && dim < w->whole->rank; dim++) {
    tv_axes staying = tv_axes_prefix_disjoint(&w->now->dims[dim], &to->unreduced);
    tv_axes end = tv_axes_after(&w->now->dims[dim], &staying),
            leaving = tv_axes_prefix_within(&end, &to->unreduced);
    if (tv_axes_equal(&leaving, &end) && can_remove(w, dim, &end))
      move_axes(w, TV_RESHARD_EMBED, &end, dim, -1);
  }
}

// The sharding's unreduced axes that are already so.
static tv_axes still_unreduced(const tv_sharding *from, const tv_sharding *to) {
  tv_axes kept = tv_axes_prefix_within(&to->unreduced, &from->unreduced);
  return from->order == to->order ? kept : *TV_NO_AXES;
}

static tv_reshard_plan search_plan(tv_shardings *table, const tv_type *whole, const tv_sharding *from,
                                   const tv_sharding *to) {
  const tv_device_order *order = tv_common_order(table, from->used.count ? from : to, to);
  if (order) {
    from = tv_in_order(table, from, order);
    to = tv_in_order(table, to, order);
  } else {
    order = from->order;
  }
  walk best = {.table = table, .whole = whole, .order = order, .now = from};
  embed_shards(&best, to);
  tv_axes kept = still_unreduced(best.now, to);
  best.goal = tv_sharding_of(table, order, to->rank, to->dims, &kept);
  walk alternative = best;
  alternative.plan.steps.items =
      TV_COPY_ARRAY(table->arena, tv_reshard_step, best.plan.steps.items, best.plan.steps.capacity);
  walk_by_axes(&best);
  if (best.plan.cost > 0 && walk_by_counts(&alternative) && alternative.plan.cost < best.plan.cost)
    best = alternative;

  best.order = to->order;
  permute_to(&best, tv_with_unreduced(table, to->order, to, &kept));
  tv_axes missing = tv_axes_without(&to->unreduced, &kept);
  if (missing.count)
    record(&best,
           (tv_reshard_step){.kind = TV_RESHARD_UNREDUCE, .axes = missing, .from_dim = -1, .to_dim = -1}, to);
  return best.plan;
}

const tv_reshard_plan *tv_plan_reshard(tv_shardings *table, const tv_type *whole, const tv_sharding *from,
                                       const tv_sharding *to) {
  static const tv_reshard_plan no_steps;
  if (from == to || whole->count == 0)
    return &no_steps;
  const void *key[] = {whole, from, to};
  void **known = tv_map_place(table->arena, &table->reshard_plans, key, sizeof key);
  if (!*known) {
    tv_reshard_plan plan = search_plan(table, whole, from, to);
    *known = TV_COPY_ARRAY(table->arena, tv_reshard_plan, &plan, 1);
  }
  return *known;
}
