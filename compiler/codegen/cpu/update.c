// dynamic_update_slice and scatter, in place. The loops run over the updates, not the array. A scatter is:
//
//   parallel for the axes along which updates cannot collide:
//     for the other axes, in order:
//       if the window is in bounds: array[place] = body(array[place], update)
//
// dynamic_update_slice is one parallel loop that stores each element at its clamped place.
#include "base/integers.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/codegen/common/views.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/cost/scatters.h"

static void emit_slice_element(tv_emitter *emitter, const tv_index *index, void *context) {
  (void)context;
  const tv_node *node = emitter->fusion->roots.items[0];
  const tv_value *result = tv_result(node, 0);
  const tv_value *update = tv_operand(node, 1);
  const tv_index *place =
      tv_dynamic_window_index(emitter, result->type, update->type, node->operands.items + 2, index);
  tv_emit_store(emitter, result, place, tv_emit(emitter, update, index));
}

void tv_lower_update_slice(tv_emitter *emitter) {
  const tv_value *update = tv_operand(emitter->fusion->roots.items[0], 1);
  tv_domain domain = {0};
  tv_domain_add_axis(emitter->arena, &domain, (tv_axis){.size = update->type->count, .stride = 1});
  tv_schedule schedule = tv_schedule_domain(emitter, &domain, emit_slice_element, NULL);
  tv_emit_parallel_loops(emitter, &schedule, emit_slice_element, NULL);
}

typedef struct {
  const tv_node *node;
  tv_window_mapping mapping;
  tv_schedule schedule;
  bool has_window_in_each_lane;
} scatter;

// A window that does not fit is dropped whole. `updates` are vectors, of which `place` takes those from
// `first`.
static void apply_updates(tv_emitter *emitter, const tv_node *node, const tv_index *place, tv_inst *fits,
                          tv_inst *const *updates, int first) {
  tv_kernel_builder *builder = &emitter->builder;
  int count = node->results.count;
  tv_emit_if(emitter, tv_k_lanes(builder, fits, first, 1));
  tv_inst **arguments = TV_NEW_ARRAY(emitter->arena, tv_inst *, 3 * count);
  tv_inst **results = arguments + 2 * (size_t)count;
  for (int i = 0; i < count; i++) {
    arguments[i] = tv_emit_load_output(emitter, tv_result(node, i), place);
    arguments[count + i] = tv_k_lanes(builder, updates[i], first, place->lanes);
  }
  tv_emit_region(emitter, node->regions.items[0], arguments, results);
  for (int i = 0; i < count; i++)
    tv_emit_store(emitter, tv_result(node, i), place, results[i]);
  tv_emit_end(emitter);
}

// Lanes in different windows may collide, so they are computed together and applied one by one.
static void emit_scatter_element(tv_emitter *emitter, const tv_index *index, void *context) {
  const scatter *state = context;
  const tv_node *node = state->node;
  int count = node->results.count;
  tv_inst *fits;
  const tv_index *place = tv_indexed_window_index(emitter, &state->mapping, index, &fits);
  tv_inst **updates = TV_NEW_ARRAY(emitter->arena, tv_inst *, count);
  for (int i = 0; i < count; i++)
    updates[i] = tv_emit(emitter, tv_operand(node, count + 1 + i), index);
  if (!state->has_window_in_each_lane) {
    apply_updates(emitter, node, place, fits, updates, 0);
    return;
  }
  place = tv_index_opaque(&emitter->indexer, place);
  for (int lane = 0; lane < index->lanes; lane++)
    apply_updates(emitter, node, tv_index_in_lane(&emitter->indexer, place, lane), fits, updates, lane);
}

static void emit_scatter_share(tv_emitter *emitter, const tv_index *index, void *context) {
  tv_emit_serial_loops(emitter, &((const scatter *)context)->schedule, index, &(tv_cascade){0},
                       emit_scatter_element, context);
}

// Only axes along which updates cannot collide are parallel. The others keep their order, so that sums of
// floats are deterministic.
static tv_domain scatter_domain(tv_arena *arena, const scatter *state) {
  const tv_window_mapping *mapping = &state->mapping;
  bool is_unique = tv_node_integer(state->node, TV_ATTR_UNIQUE_INDICES);
  tv_domain domain = {0};
  int64_t stride = mapping->windows->count;
  for (int axis = 0; axis < mapping->windows->rank; axis++) {
    stride /= mapping->windows->dims[axis];
    tv_axis loop = {.size = mapping->windows->dims[axis],
                    .stride = stride,
                    .is_serial = !is_unique && tv_windows_may_overlap(mapping, axis),
                    .origin = axis};
    tv_domain_add_axis(arena, &domain, loop);
  }
  return domain;
}

static bool runs_along_window(const scatter *state, const tv_axis *axis) {
  return tv_integers_find(state->mapping.window_axes, axis->origin) >= 0;
}

// Vectors across windows keep the updates' order only along the innermost ordered axis, and few updates would
// not repay their code.
static void limit_vector_axes(const scatter *state, tv_domain *domain) {
  bool has_order_within = false;
  for (int i = domain->axes.count - 1; i >= 0; i--) {
    tv_axis *axis = &domain->axes.items[i];
    if (!runs_along_window(state, axis)) {
      axis->is_scalar = (axis->is_serial && has_order_within) || axis->size < TV_MIN_VECTOR_SCATTER_WINDOWS;
      axis->is_narrow = true;
      // Along the last axis, the accesses to the arrays are scattered with or without vectors, so they are
      // not counted.
      if (i == domain->axes.count - 1)
        axis->scattered_accesses = (int)tv_max(axis->scattered_accesses - 2 * state->node->results.count, 0);
    }
    has_order_within |= axis->is_serial;
  }
}

void tv_lower_scatter(tv_emitter *emitter) {
  scatter state = {.node = emitter->fusion->roots.items[0]};
  if (tv_node_integer(state.node, TV_ATTR_IS_BLOCKED)) {
    tv_lower_blocked_scatter(emitter);
    return;
  }
  state.mapping = tv_window_mapping_of(state.node);
  tv_domain domain = scatter_domain(emitter->arena, &state);
  tv_domain_refine(&domain, emitter, emit_scatter_element, &state);
  limit_vector_axes(&state, &domain);
  state.schedule = tv_schedule_refined(emitter, &domain);
  int vector_axis = state.schedule.vector_axis;
  state.has_window_in_each_lane =
      vector_axis >= 0 && !runs_along_window(&state, &domain.axes.items[vector_axis]);
  tv_emit_parallel_loops(emitter, &state.schedule, emit_scatter_share, &state);
}
