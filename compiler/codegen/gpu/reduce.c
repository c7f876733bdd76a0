// Reductions on a GPU, with a row group (see row_group.h) for each result.
//
//   parallel for each result:                       one row group
//     for i = rank; i < length; i += group size:    a contiguous range instead, if the body may not commute
//       accumulator = body(accumulator, input[i])
//     tree reduction of the accumulators            by sub-group shuffles, then through local memory
//     if rank == 0: store epilogue(accumulator)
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

// Adjacent work-items take adjacent elements, so that loads coalesce, unless the order matters.
static void accumulate_item_elements(tv_emitter *emitter, const tv_row_group *group,
                                     tv_accumulators *accumulators, const axis_set *reduced,
                                     const tv_index *start) {
  tv_indexer *indexer = &emitter->indexer;
  int64_t steps = tv_ceil_divide(reduced->count, group->size);
  tv_cascade cascade = tv_cascade_of(emitter, accumulators);
  tv_cascade_loop loop = tv_open_cascade(emitter, &cascade, steps, 1);
  const tv_index *step = loop.step;
  const tv_index *number = accumulators->keeps_order ? tv_index_add(indexer, step, group->rank, steps)
                                                     : tv_index_add(indexer, group->rank, step, group->size);
  number = tv_emit_if_below(emitter, number, reduced->count);
  tv_emit_reduction_step(emitter, tv_index_add(indexer, start, index_in(emitter, reduced, number), 1),
                         accumulators);
  tv_emit_end(emitter);
  tv_close_cascade(emitter, &cascade, loop);
}

void tv_lower_gpu_reduce(tv_emitter *emitter) {
  tv_accumulators accumulators = tv_accumulators_of(emitter);
  tv_domain domain = tv_reduction_domain(emitter->arena, &accumulators);
  tv_domain_refine(&domain, emitter, tv_try_reduction_step, &accumulators);
  axis_set kept = select_axes(emitter->arena, &domain, false, true);
  axis_set reduced =
      select_axes(emitter->arena, &domain, true, !accumulators.keeps_order && !accumulators.has_argminmax);
  bool is_adjacent = kept.contiguous_accesses <= reduced.contiguous_accesses;
  tv_row_group group = tv_choose_row_group(emitter, &accumulators, kept.count, reduced.count,
                                           TV_MIN_REDUCED_ELEMENTS_PER_ITEM, is_adjacent);
  if (group.size <= 2 || accumulators.lacks_identity) {
    tv_lower_reduce(emitter);
    return;
  }
  emitter->builder.kernel->work = tv_scalar_work(&domain);
  const tv_index *row = tv_emit_row_groups(emitter, &group, kept.count);
  tv_start_accumulators(emitter, &accumulators, 1, true);
  accumulate_item_elements(emitter, &group, &accumulators, &reduced,
                           index_in(emitter, &kept, tv_emit_if_below(emitter, row, kept.count)));
  tv_emit_end(emitter);
  tv_join_row_group(emitter, &group, &accumulators);

  tv_emit_if(emitter, tv_index_emit_less(&emitter->indexer, group.rank, 1));
  tv_emit_reduced(emitter, &accumulators,
                  index_in(emitter, &kept, tv_emit_if_below(emitter, row, kept.count)), true);
  tv_emit_end(emitter);
  tv_emit_end(emitter);
}
