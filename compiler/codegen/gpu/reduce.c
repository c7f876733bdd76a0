// Reductions on a GPU, with a row group (see row_group.h) for each result.
//
//   parallel for each result:                       one row group
//     for i = rank; i < length; i += group size:    a contiguous range instead, if the body may not commute
//       accumulator = body(accumulator, input[i])
//     tree reduction of the accumulators            by sub-group shuffles, then through local memory
//     if rank == 0: store epilogue(accumulator)
//
// Adjacent work-items lie along the reduced axes or along the kept ones, whichever coalesces more accesses,
// and each takes a vector in that direction. So in a vector times a matrix, a row group has several results.
#include "base/integers.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/codegen/gpu/item_lanes.h"
#include "compiler/codegen/gpu/lowerings.h"
#include "compiler/codegen/gpu/row_group.h"
#include "compiler/cost/reductions.h"

// The kept axes of a domain or its reduced ones, innermost last.
typedef struct {
  TV_LIST(tv_axis) axes;
  tv_axis last;  // all zeros if there is none
  int lanes;     // of a vector along that
  int64_t count; // of vectors
} axis_set;

typedef struct {
  tv_accumulators accumulators;
  axis_set kept, reduced;
  tv_row_group group;
  bool is_memory_bound;
} reduction;

// With `may_reorder`, the axis along which most accesses run goes last.
static axis_set select_axes(tv_arena *arena, const tv_domain *domain, bool is_serial, bool may_reorder) {
  axis_set set = {.count = 1, .lanes = 1};
  for (int i = 0; i < domain->axes.count; i++) {
    tv_axis axis = domain->axes.items[i];
    if (axis.is_serial != is_serial)
      continue;
    set.count *= axis.size;
    TV_PUSH(arena, &set.axes, axis);
    tv_axis *last = &set.axes.items[set.axes.count - 1];
    if (may_reorder && axis.contiguous_accesses < set.last.contiguous_accesses) {
      *last = last[-1];
      last[-1] = axis;
    }
    set.last = *last;
  }
  return set;
}

static const tv_index *index_in(tv_emitter *emitter, const axis_set *set, const tv_index *number) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *index = tv_index_scale(indexer, tv_index_lane(indexer, set->lanes), set->last.stride);
  int64_t inner = 1;
  for (int i = set->axes.count - 1, lanes = set->lanes; i >= 0; i--, lanes = 1) {
    const tv_axis *axis = &set->axes.items[i];
    index = tv_index_add(indexer, index, tv_index_coordinate(indexer, number, inner, axis->size / lanes),
                         axis->stride * lanes);
    inner *= axis->size / lanes;
  }
  return index;
}

// A scattered access costs a sector for each work-item, so those count first. Where both directions have as
// many, a sub-group across a few rows also covers a few elements of each.
static bool runs_along_rows(const tv_axis *kept, const tv_axis *reduced) {
  if (kept->contiguous_accesses && reduced->contiguous_accesses &&
      (kept->scattered_accesses || reduced->scattered_accesses))
    return reduced->scattered_accesses < kept->scattered_accesses;
  return kept->contiguous_accesses <= reduced->contiguous_accesses;
}

static int choose_lanes(const tv_emitter *emitter, const reduction *state, bool is_adjacent) {
  int64_t length = state->reduced.count;
  // A small array's short sums add in order, as they do on a CPU.
  bool is_tiny =
      length <= TV_MAX_ORDERED_SUM_TERMS && length * state->kept.count < TV_MIN_SHORT_ROWS_ELEMENTS;
  if (!state->is_memory_bound || is_tiny || (is_adjacent && state->accumulators.keeps_order))
    return 1;
  int lanes = tv_item_lanes(emitter->target, is_adjacent ? &state->reduced.last : &state->kept.last);
  while (lanes > 1 && !tv_can_exchange_lanes(emitter, &state->accumulators, is_adjacent ? 1 : lanes))
    lanes /= 2;
  return lanes;
}

// Adjacent work-items cover a cache line of the results' axis; or less, down to a sector, to give every
// compute unit a work-group.
static int count_neighbours(const tv_target *target, const axis_set *kept) {
  int64_t item_bits = (int64_t)kept->last.narrowest_bits * kept->lanes;
  int64_t units = target->hardware.worker_count / TV_THREADS_PER_UNIT;
  int bytes = kept->last.scattered_accesses ? TV_SECTOR_BYTES : TV_WHOLE_LINE_BYTES;
  while (bytes > TV_SECTOR_BYTES && kept->count * item_bits < 8 * bytes * units)
    bytes /= 2;
  return (int)tv_min(8 * bytes / item_bits, TV_MOST_COALESCED_ITEMS);
}

static void choose_row_group(const tv_emitter *emitter, reduction *state) {
  bool is_adjacent = runs_along_rows(&state->kept.last, &state->reduced.last);
  axis_set *vectorized = is_adjacent ? &state->reduced : &state->kept;
  vectorized->lanes = choose_lanes(emitter, state, is_adjacent);
  vectorized->count /= vectorized->lanes;
  tv_row_work work = {.rows = state->kept.count,
                      .length = state->reduced.count,
                      .min_item_steps =
                          (int)tv_ceil_divide(TV_MIN_REDUCED_ELEMENTS_PER_ITEM, state->reduced.lanes),
                      .is_adjacent = is_adjacent,
                      .lanes = state->kept.lanes,
                      .least_neighbours = is_adjacent ? 1 : count_neighbours(emitter->target, &state->kept)};
  state->group = tv_choose_row_group(emitter, &state->accumulators, work);
  // A pair does not repay its exchange, unless that makes its vectors adjacent.
  if (state->group.size == 2 && state->reduced.lanes == 1)
    state->group.size = 1;
}

// Adjacent work-items take adjacent elements, so that loads coalesce, unless the order matters.
static void accumulate_item_elements(tv_emitter *emitter, reduction *state, const tv_index *row) {
  tv_indexer *indexer = &emitter->indexer;
  tv_accumulators *accumulators = &state->accumulators;
  const tv_row_group *group = &state->group;
  const tv_index *start = index_in(emitter, &state->kept, row);
  int64_t steps = tv_ceil_divide(state->reduced.count, group->size);
  int64_t unrolled = state->is_memory_bound ? tv_largest_divisor(steps, TV_MAX_UNROLLED_ITEM_STEPS) : 1;
  tv_cascade cascade = tv_cascade_of(emitter, accumulators);
  tv_cascade_loop loop = tv_open_cascade(emitter, &cascade, steps / unrolled, unrolled);
  const tv_index *step = tv_index_add(indexer, tv_emit_unrolled(emitter, unrolled), loop.step, unrolled);
  const tv_index *number = accumulators->keeps_order ? tv_index_add(indexer, step, group->rank, steps)
                                                     : tv_index_add(indexer, group->rank, step, group->size);
  number = tv_emit_if_below(emitter, number, state->reduced.count);
  tv_emit_reduction_step(emitter, tv_index_add(indexer, start, index_in(emitter, &state->reduced, number), 1),
                         accumulators);
  tv_emit_ends(emitter, 2);
  tv_close_cascade(emitter, &cascade, loop);
}

static void fold_lanes(tv_emitter *emitter, const tv_accumulators *all) {
  for (const tv_accumulator *accumulator = all->items; accumulator < all->items + all->count; accumulator++) {
    tv_inst **folded = tv_fold_accumulators(emitter, accumulator, 1);
    for (int i = 0; i < accumulator->count; i++)
      accumulator->variables[i] = tv_k_variable(&emitter->builder, folded[i]);
  }
}

static void store_results(tv_emitter *emitter, const reduction *state, const tv_index *row) {
  const tv_accumulators *all = &state->accumulators;
  for (const tv_accumulator *accumulator = all->items; accumulator < all->items + all->count; accumulator++)
    tv_set_accumulators(
        emitter, accumulator,
        tv_add_initial_value(emitter, accumulator, tv_get_accumulators(emitter, accumulator)));
  tv_emit_reduced(emitter, all, index_in(emitter, &state->kept, row), false);
}

void tv_lower_gpu_reduce(tv_emitter *emitter) {
  reduction state = {.accumulators = tv_accumulators_of(emitter)};
  tv_accumulators *accumulators = &state.accumulators;
  tv_domain domain = tv_reduction_domain(emitter->arena, accumulators);
  tv_domain_refine(&domain, emitter, tv_try_reduction_step, accumulators);
  state.kept = select_axes(emitter->arena, &domain, false, true);
  state.reduced =
      select_axes(emitter->arena, &domain, true, !accumulators->keeps_order && !accumulators->has_argminmax);
  state.is_memory_bound = domain.inner_inst_count <= TV_MAX_MEMORY_BOUND_ITEM_INSTS;
  choose_row_group(emitter, &state);
  int lanes = state.kept.lanes * state.reduced.lanes;
  if ((state.group.size == 1 && lanes == 1) || accumulators->lacks_identity) {
    tv_lower_reduce(emitter);
    return;
  }
  emitter->builder.kernel->work = tv_scalar_work(&domain);
  const tv_index *row = tv_emit_row_groups(emitter, &state.group, state.kept.count);
  tv_start_accumulators(emitter, accumulators, lanes, true);
  accumulate_item_elements(emitter, &state, tv_emit_if_below(emitter, row, state.kept.count));
  tv_emit_end(emitter);
  if (state.reduced.lanes > 1)
    fold_lanes(emitter, accumulators);
  tv_join_row_group(emitter, &state.group, accumulators);

  tv_emit_if(emitter, tv_index_emit_less(&emitter->indexer, state.group.rank, 1));
  store_results(emitter, &state, tv_emit_if_below(emitter, row, state.kept.count));
  tv_emit_ends(emitter, 2);
}
