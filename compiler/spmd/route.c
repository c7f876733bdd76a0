// Two greedy walks compete. One only ever puts an axis where the goal has it. The other only gets the numbers
// of tiles right, and pays for one permutation.
#include "compiler/spmd/route.h"

#include "base/integers.h"
#include "compiler/cost/collectives.h"

typedef struct {
  tv_shardings *table;
  const tv_type *whole;
  const tv_order *order;
  const tv_sharding *now, *goal;
  tv_route route;
} walk;

bool tv_splits_nest(int64_t length, int coarse_count, int fine_count) {
  return coarse_count == 1 || tv_ceil_divide(length, coarse_count) ==
                                  fine_count / coarse_count * tv_ceil_divide(length, fine_count);
}

static double shard_bytes(const walk *w, const tv_sharding *sharding) {
  return (double)tv_type_bytes(tv_shard_type(w->table, w->whole, sharding));
}

static double cost_of(const walk *w, const tv_move *move) {
  if (move->kind == TV_MOVE_SLICE || move->kind == TV_MOVE_EMBED || move->kind == TV_MOVE_UNREDUCE)
    return 0;
  double bytes = shard_bytes(w, move->kind == TV_MOVE_ALL_GATHER ? move->after : move->before);
  if (move->kind != TV_MOVE_PERMUTE)
    bytes -= bytes / tv_axes_size(&move->axes);
  return TV_RENDEZVOUS_BYTES + (move->kind == TV_MOVE_ALL_REDUCE ? 2 * bytes : bytes);
}

static void record(walk *w, tv_move move, const tv_sharding *after) {
  move.order = w->order;
  move.before = w->now;
  move.after = w->now = after;
  w->route.cost += cost_of(w, &move);
  TV_PUSH(w->table->arena, &w->route.moves, move);
}

// Axes leave the minor end of a dimension, and come to the minor end of another. -1 stands for none.
static bool move_axes(walk *w, tv_move_kind kind, const tv_axes *axes, int from_dim, int to_dim) {
  const tv_sharding *after = w->now;
  if (from_dim >= 0) {
    tv_axes rest = tv_axes_without(&after->dims[from_dim], axes);
    after = tv_with_dim(w->table, w->order, after, from_dim, &rest);
  }
  tv_axes unreduced = kind == TV_MOVE_EMBED ? tv_axes_joined(&after->unreduced, axes)
                                            : tv_axes_without(&after->unreduced, axes);
  after = tv_with_unreduced(w->table, w->order, after, &unreduced);
  if (to_dim >= 0) {
    tv_axes finer = tv_axes_joined(&after->dims[to_dim], axes);
    after = tv_with_dim(w->table, w->order, after, to_dim, &finer);
  }
  record(w, (tv_move){.kind = kind, .axes = *axes, .from_dim = from_dim, .to_dim = to_dim}, after);
  return true;
}

static bool permute_to(walk *w, const tv_sharding *sharding) {
  for (int dim = 0; dim < w->whole->rank; dim++)
    if (tv_tile_count(w->now, dim) != tv_tile_count(sharding, dim))
      return false;
  if (sharding != w->now)
    record(w, (tv_move){.kind = TV_MOVE_PERMUTE, .from_dim = -1, .to_dim = -1}, sharding);
  return true;
}

static tv_axes axes_to_reduce(const walk *w) {
  return tv_axes_without(&w->now->unreduced, &w->goal->unreduced);
}

static bool all_reduce(walk *w) {
  tv_axes axes = axes_to_reduce(w);
  return axes.count && move_axes(w, TV_MOVE_ALL_REDUCE, &axes, -1, -1);
}

// The axes of a dimension that are where the goal has them, and can stay.
static tv_axes settled_axes(const walk *w, int dim) {
  tv_axes common = tv_axes_common_start(&w->now->dims[dim], &w->goal->dims[dim]);
  int64_t length = w->whole->dims[dim];
  bool can_stay = tv_splits_nest(length, tv_axes_size(&common), tv_tile_count(w->now, dim)) &&
                  tv_splits_nest(length, tv_axes_size(&common), tv_tile_count(w->goal, dim));
  return can_stay ? common : *TV_NO_AXES;
}

static tv_axes misplaced_axes(const walk *w, int dim) {
  tv_axes settled = settled_axes(w, dim);
  return tv_axes_after(&w->now->dims[dim], &settled);
}

static tv_axes awaited_axes(const walk *w, int dim) {
  return misplaced_axes(w, dim).count ? *TV_NO_AXES : tv_axes_after(&w->goal->dims[dim], &w->now->dims[dim]);
}

static bool can_come(const walk *w, int dim, const tv_axes *axes) {
  int count = tv_tile_count(w->now, dim) * tv_axes_size(axes);
  return axes->count && tv_splits_nest(w->whole->dims[dim], count, tv_tile_count(w->goal, dim));
}

static bool can_leave(const walk *w, int dim, const tv_axes *axes) {
  int count = tv_tile_count(w->now, dim);
  return axes->count && tv_splits_nest(w->whole->dims[dim], count / tv_axes_size(axes), count);
}

static bool slice_awaited(walk *w) {
  for (int dim = 0; dim < w->whole->rank; dim++) {
    tv_axes awaited = awaited_axes(w, dim), unused = tv_axes_start_apart(&awaited, &w->now->used);
    if (can_come(w, dim, &unused))
      return move_axes(w, TV_MOVE_SLICE, &unused, -1, dim);
  }
  return false;
}

static bool scatter_awaited(walk *w) {
  tv_axes to_reduce = axes_to_reduce(w);
  for (int dim = 0; to_reduce.count && dim < w->whole->rank; dim++) {
    tv_axes awaited = awaited_axes(w, dim), unreduced = tv_axes_start_within(&awaited, &to_reduce);
    if (can_come(w, dim, &unreduced))
      return move_axes(w, TV_MOVE_REDUCE_SCATTER, &unreduced, -1, dim);
  }
  return false;
}

static bool find_end(const tv_axes *axes, int64_t size, tv_axes *out_end) {
  tv_axes major;
  return size > 1 && tv_axes_size(axes) % size == 0 &&
         tv_axes_split(axes, tv_axes_size(axes) / size, &major, out_end);
}

static bool exchange_awaited(walk *w) {
  for (int from = 0; from < w->whole->rank; from++) {
    tv_axes misplaced = misplaced_axes(w, from), end;
    for (int to = 0; misplaced.count && to < w->whole->rank; to++) {
      tv_axes awaited = awaited_axes(w, to);
      for (int64_t size = tv_gcd(tv_axes_size(&misplaced), tv_axes_size(&awaited)); size > 1; size--)
        if (find_end(&misplaced, size, &end) && tv_axes_start_with(&awaited, &end) &&
            can_leave(w, from, &end) && can_come(w, to, &end))
          return move_axes(w, TV_MOVE_ALL_TO_ALL, &end, from, to);
    }
  }
  return false;
}

// Axes that the goal lacks go first, since the others may then move more cheaply.
static bool gather_misplaced(walk *w) {
  for (int dim = 0; dim < w->whole->rank; dim++) {
    tv_axes misplaced = misplaced_axes(w, dim), unwanted = tv_axes_without(&misplaced, &w->goal->used), end;
    if (find_end(&misplaced, tv_axes_size(&unwanted), &end) && tv_axes_equal(&end, &unwanted) &&
        can_leave(w, dim, &end))
      return move_axes(w, TV_MOVE_ALL_GATHER, &end, dim, -1);
  }
  for (int dim = 0; dim < w->whole->rank; dim++) {
    tv_axes misplaced = misplaced_axes(w, dim);
    if (misplaced.count)
      return move_axes(w, TV_MOVE_ALL_GATHER, &misplaced, dim, -1);
  }
  return false;
}

static void walk_by_axes(walk *w) {
  while (w->now != w->goal)
    TV_CHECK(w->table->arena, slice_awaited(w) || scatter_awaited(w) || exchange_awaited(w) ||
                                  all_reduce(w) || permute_to(w, w->goal) || gather_misplaced(w));
}

// By what factor `a` has more tiles than `b` along a dimension.
static int64_t surplus(const tv_sharding *a, const tv_sharding *b, int dim) {
  return tv_tile_count(a, dim) / tv_gcd(tv_tile_count(a, dim), tv_tile_count(b, dim));
}

static bool split_with(walk *w, tv_move_kind kind, const tv_axes *spare) {
  for (int dim = 0; dim < w->whole->rank; dim++) {
    tv_axes axes = tv_axes_start_dividing(spare, surplus(w->goal, w->now, dim));
    if (axes.count)
      return move_axes(w, kind, &axes, -1, dim);
  }
  return false;
}

static bool split_further(walk *w) {
  tv_axes unused = tv_axes_without(&w->goal->used, &w->now->used), to_reduce = axes_to_reduce(w);
  return split_with(w, TV_MOVE_SLICE, &unused) || split_with(w, TV_MOVE_REDUCE_SCATTER, &to_reduce);
}

static bool exchange_surplus(walk *w) {
  tv_axes end;
  for (int from = 0; from < w->whole->rank; from++)
    for (int to = 0; to < w->whole->rank; to++)
      if (find_end(&w->now->dims[from], tv_gcd(surplus(w->now, w->goal, from), surplus(w->goal, w->now, to)),
                   &end))
        return move_axes(w, TV_MOVE_ALL_TO_ALL, &end, from, to);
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
  while (slice_awaited(w) || scatter_awaited(w) || split_further(w) || all_reduce(w) || exchange_surplus(w))
    continue;
  if (!permute_to_finer_goal(w))
    return false;
  walk_by_axes(w);
  return true;
}

static void embed_shards(walk *w, const tv_sharding *to) {
  for (int dim = 0; to->order == w->order && dim < w->whole->rank; dim++) {
    tv_axes staying = tv_axes_start_apart(&w->now->dims[dim], &to->unreduced);
    tv_axes end = tv_axes_after(&w->now->dims[dim], &staying),
            leaving = tv_axes_start_within(&end, &to->unreduced);
    if (tv_axes_equal(&leaving, &end) && can_leave(w, dim, &end))
      move_axes(w, TV_MOVE_EMBED, &end, dim, -1);
  }
}

// The sharding's unreduced axes that are already so.
static tv_axes still_unreduced(const tv_sharding *from, const tv_sharding *to) {
  tv_axes kept = tv_axes_start_within(&to->unreduced, &from->unreduced);
  return from->order == to->order ? kept : *TV_NO_AXES;
}

static tv_route plan_route(tv_shardings *table, const tv_type *whole, const tv_sharding *from,
                           const tv_sharding *to) {
  const tv_order *order = tv_common_order(table, from->used.count ? from : to, to);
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
  walk rival = best;
  rival.route.moves.items =
      TV_COPY_ARRAY(table->arena, tv_move, best.route.moves.items, best.route.moves.capacity);
  walk_by_axes(&best);
  if (best.route.cost > 0 && walk_by_counts(&rival) && rival.route.cost < best.route.cost)
    best = rival;

  best.order = to->order;
  permute_to(&best, tv_with_unreduced(table, to->order, to, &kept));
  tv_axes missing = tv_axes_without(&to->unreduced, &kept);
  if (missing.count)
    record(&best, (tv_move){.kind = TV_MOVE_UNREDUCE, .axes = missing, .from_dim = -1, .to_dim = -1}, to);
  return best.route;
}

const tv_route *tv_find_route(tv_shardings *table, const tv_type *whole, const tv_sharding *from,
                              const tv_sharding *to) {
  static const tv_route no_moves;
  if (from == to || whole->count == 0)
    return &no_moves;
  const void *key[] = {whole, from, to};
  void **known = tv_map_place(table->arena, &table->routes, key, sizeof key);
  if (!*known) {
    tv_route route = plan_route(table, whole, from, to);
    *known = TV_COPY_ARRAY(table->arena, tv_route, &route, 1);
  }
  return *known;
}
