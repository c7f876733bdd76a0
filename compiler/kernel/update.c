// Ops that change part of an array in place. The loops run over the updates.
#include "compiler/kernel/loops.h"
#include "compiler/kernel/lowerings.h"
#include "compiler/kernel/views.h"

static void emit_slice_element(tv_emitter *emitter, const tv_index *index, void *context) {
  (void)context;
  const tv_node *node = emitter->nest->anchors.items[0];
  const tv_value *result = tv_result(node, 0);
  const tv_value *update = tv_operand(node, 1);
  const tv_index *place =
      tv_dynamic_window_index(emitter, result->type, update->type, node->operands.items + 2, index);
  tv_emit_store(emitter, result, place, tv_emit(emitter, update, index));
}

void tv_lower_update_slice(tv_emitter *emitter) {
  const tv_value *update = tv_operand(emitter->nest->anchors.items[0], 1);
  tv_domain domain = {0};
  tv_domain_add_axis(emitter->arena, &domain, (tv_axis){.size = update->type->count, .stride = 1});
  tv_schedule schedule = tv_schedule_domain(emitter, &domain, emit_slice_element, NULL);
  tv_emit_parallel_loops(emitter, &schedule, emit_slice_element, NULL);
}

typedef struct {
  const tv_node *node;
  tv_window_mapping mapping;
  tv_schedule schedule;
} scatter;

// A window that does not fit is dropped whole. All lanes lie in one window.
static void emit_scatter_element(tv_emitter *emitter, const tv_index *index, void *context) {
  const scatter *state = context;
  tv_kernel_builder *builder = &emitter->builder;
  const tv_node *node = state->node;
  const tv_block *body = node->regions.items[0];
  int count = node->results.count;
  tv_inst *fits;
  const tv_index *place = tv_indexed_window_index(emitter, &state->mapping, index, &fits);

  tv_emit_if(emitter, tv_k_lanes(builder, fits, 0, 1));
  tv_inst **arguments = TV_NEW_ARRAY(emitter->arena, tv_inst *, 3 * count);
  tv_inst **results = arguments + 2 * (size_t)count;
  for (int i = 0; i < count; i++) {
    const tv_value *update = tv_operand(node, count + 1 + i);
    arguments[i] = tv_emit_load_output(emitter, tv_result(node, i), place);
    arguments[count + i] = tv_emit(emitter, update, index);
  }
  tv_emit_region(emitter, body, arguments, results);
  for (int i = 0; i < count; i++)
    tv_emit_store(emitter, tv_result(node, i), place, results[i]);
  tv_emit_end(emitter);
}

static void emit_scatter_share(tv_emitter *emitter, const tv_index *index, void *context) {
  tv_emit_serial_loops(emitter, &((const scatter *)context)->schedule, index, emit_scatter_element, context);
}

// Updates may run side by side only along axes on which no two of them can meet. Along the others they keep
// their order, so that sums of floats come out the same on every run.
static tv_domain scatter_domain(tv_arena *arena, const scatter *state) {
  const tv_window_mapping *mapping = &state->mapping;
  bool is_unique = tv_node_integer(state->node, "unique_indices");
  tv_domain domain = {0};
  int64_t stride = mapping->windows->count;
  for (int axis = 0; axis < mapping->windows->rank; axis++) {
    stride /= mapping->windows->dims[axis];
    tv_axis loop = {.size = mapping->windows->dims[axis],
                    .stride = stride,
                    .is_serial = !is_unique && tv_windows_may_meet(mapping, axis),
                    .is_scalar = tv_integers_find(mapping->window_axes, axis) < 0};
    tv_domain_add_axis(arena, &domain, loop);
  }
  return domain;
}

void tv_lower_scatter(tv_emitter *emitter) {
  scatter state = {.node = emitter->nest->anchors.items[0]};
  state.mapping = tv_window_mapping_of(state.node);
  tv_domain domain = scatter_domain(emitter->arena, &state);
  state.schedule = tv_schedule_domain(emitter, &domain, emit_scatter_element, &state);
  tv_emit_parallel_loops(emitter, &state.schedule, emit_scatter_share, &state);
}
