// Reductions by teams: each member adds up its share of a result's elements, and a tree joins the shares.
#include "base/integers.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/codegen/gpu/lowerings.h"
#include "compiler/codegen/gpu/row_group.h"
#include "compiler/cost/reductions.h"

// The kept axes of a domain or its reduced ones, innermost last.
typedef struct {
  TV_LIST(tv_axis) axes;
  int64_t count;
  int contiguous_accesses; // along the last
} axis_set;

// With `may_reorder`, the axis along which most accesses run goes last.
static axis_set select_axes(tv_arena *arena, const tv_domain *domain, bool is_serial, bool may_reorder) {
  axis_set set = {.count = 1};
  for (int i = 0; i < domain->axes.count; i++) {
    tv_axis axis = domain->axes.items[i];
    if (axis.is_serial != is_serial)
      continue;
    set.count *= axis.size;
    TV_PUSH(arena, &set.axes, axis);
    tv_axis *last = &set.axes.items[set.axes.count - 1];
    if (may_reorder && axis.contiguous_accesses < set.contiguous_accesses) {
      *last = last[-1];
      last[-1] = axis;
    }
    set.contiguous_accesses = last->contiguous_accesses;
  }
  return set;
}

static const tv_index *index_in(tv_emitter *emitter, const axis_set *set, const tv_index *number) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *index = tv_index_constant(indexer, 0);
  int64_t inner = 1;
  for (int i = set->axes.count - 1; i >= 0; i--) {
    const tv_axis *axis = &set->axes.items[i];
    index = tv_index_add(indexer, index, tv_index_digit(indexer, number, inner, axis->size), axis->stride);
    inner *= axis->size;
  }
  return index;
}

// Neighbours take neighbouring elements, unless the order matters.
static void add_share(tv_emitter *emitter, const tv_row_group *team, tv_accumulators *totals,
                      const axis_set *reduced, const tv_index *start) {
  tv_indexer *indexer = &emitter->indexer;
  int64_t steps = tv_ceil_divide(reduced->count, team->size);
  tv_cascade cascade = tv_cascade_of(emitter, totals);
  tv_cascade_loop loop = tv_open_cascade(emitter, &cascade, steps, 1);
  const tv_index *step = loop.step;
  const tv_index *number = totals->keeps_order ? tv_index_add(indexer, step, team->rank, steps)
                                               : tv_index_add(indexer, team->rank, step, team->size);
  number = tv_emit_if_below(emitter, number, reduced->count);
  tv_emit_reduction_step(emitter, tv_index_add(indexer, start, index_in(emitter, reduced, number), 1),
                         totals);
  tv_emit_end(emitter);
  tv_close_cascade(emitter, &cascade, loop);
}

void tv_lower_gpu_reduce(tv_emitter *emitter) {
  tv_accumulators totals = tv_accumulators_of(emitter);
  tv_domain domain = tv_reduction_domain(emitter->arena, &totals);
  tv_domain_refine(&domain, emitter, tv_try_reduction_step, &totals);
  axis_set kept = select_axes(emitter->arena, &domain, false, true);
  axis_set reduced = select_axes(emitter->arena, &domain, true, !totals.keeps_order && !totals.has_argminmax);
  bool is_adjacent = kept.contiguous_accesses <= reduced.contiguous_accesses;
  tv_row_group team = tv_choose_row_group(emitter, &totals, kept.count, reduced.count,
                                          TV_MIN_REDUCED_ELEMENTS_PER_ITEM, is_adjacent);
  if (team.size <= 2 || totals.lacks_identity) {
    tv_lower_reduce(emitter);
    return;
  }
  emitter->builder.kernel->work = tv_scalar_work(&domain);
  const tv_index *row = tv_emit_row_groups(emitter, &team, kept.count);
  tv_start_accumulators(emitter, &totals, 1, true);
  add_share(emitter, &team, &totals, &reduced,
            index_in(emitter, &kept, tv_emit_if_below(emitter, row, kept.count)));
  tv_emit_end(emitter);
  tv_join_row_group(emitter, &team, &totals);

  tv_emit_if(emitter, tv_index_emit_less(&emitter->indexer, team.rank, 1));
  tv_emit_reduced(emitter, &totals, index_in(emitter, &kept, tv_emit_if_below(emitter, row, kept.count)),
                  true);
  tv_emit_end(emitter);
  tv_emit_end(emitter);
}
