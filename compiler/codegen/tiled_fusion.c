#include "compiler/codegen/tiled_fusion.h"

#include "base/integers.h"
#include "compiler/codegen/common/emitter.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/cost/fusion.h"
#include "program/kernel/inlining.h"

#include <math.h>

// The buffer to which an argument of a stage is bound.
typedef struct {
  tv_kernel_buffer *buffer; // NULL for the tile's number
  int64_t stride;           // from one tile to the next
} binding;

typedef struct {
  tv_lowered_fusion lowered;
  TV_LIST(binding) arguments;
  bool writes_output;
} bound_stage;

// Software prefetch, to overlap memory traffic with computation: for each element that the costliest stage
// stores, it prefetches one element of each streamed array's next tile.
typedef struct {
  const bound_stage *stage;
  int argument;
  int64_t count; // of its elements in a tile
  TV_LIST(tv_kernel_buffer *) streams;
} prefetch_plan;

typedef struct {
  tv_emitter *emitter;
  tv_kernel_builder *builder;
  const tv_tiled_fusion *tiled;
  bound_stage *stages;
  const bound_stage *stage; // the one being inlined
  tv_inst *tile;
  prefetch_plan prefetch;
} tiler;

static tv_kernel_buffer *make_tile_buffer(const tiler *state, tv_element element, int64_t count) {
  return state->tiled->has_separate_launches ? tv_emit_workspace(state->emitter, element, count)
                                             : tv_k_scratch(state->builder, element, count);
}

static binding bind_value(const tiler *state, tv_kernel_buffer *const *tile_buffers, const tv_value *value) {
  const tv_tiled_fusion *tiled = state->tiled;
  for (int i = 0; i < tiled->places.count; i++) {
    const tv_tile_place *place = &tiled->places.items[i];
    if (place->tile == value && place->whole)
      return (binding){tv_map_find(&state->emitter->outputs, &place->whole->id, sizeof(int)),
                       value->type->count};
    if (place->tile == value)
      return (binding){tile_buffers[place->tile_buffer], 0};
  }
  return (binding){tv_map_find(&state->emitter->inputs, &value->id, sizeof(int)), 0};
}

// A stage that is inlined in a work-group must be one kernel that uses the whole group, or no group. Any
// other is lowered again without local memory, which gives independent work-items.
static tv_lowered_fusion lower_stage(const tiler *state, const tv_fusion *fusion) {
  tv_target target = state->tiled->stage_target;
  if (!tv_has_work_groups(&target) || state->tiled->has_separate_launches)
    return tv_lower_fusion(state->emitter->arena, fusion, &target);
  if (fusion->roots.count) {
    tv_lowered_fusion lowered = tv_lower_fusion(state->emitter->arena, fusion, &target);
    int items = lowered.kernels.items[0]->group_size;
    if (lowered.kernels.count == 1 && (!items || items == target.hardware.max_group_size))
      return lowered;
  }
  target.hardware.max_scratch_bytes = 0;
  return tv_lower_fusion(state->emitter->arena, fusion, &target);
}

static bound_stage bind_stage(const tiler *state, tv_kernel_buffer *const *tile_buffers,
                              const tv_fusion *fusion) {
  tv_arena *arena = state->emitter->arena;
  bound_stage stage = {.lowered = lower_stage(state, fusion)};
  for (int i = 0; i < fusion->inputs.count; i++)
    TV_PUSH(arena, &stage.arguments, bind_value(state, tile_buffers, fusion->inputs.items[i]));
  for (int i = 0; i < tv_output_count(fusion); i++) {
    binding output = bind_value(state, tile_buffers, tv_output(fusion, i));
    stage.writes_output |= !output.buffer->is_scratch;
    TV_PUSH(arena, &stage.arguments, output);
  }

  for (int i = 0; i < stage.lowered.workspace_bytes.count; i++) {
    tv_element element = tv_workspace_element(&stage.lowered, i);
    int64_t count = stage.lowered.workspace_bytes.items[i] / tv_elements[element].bytes;
    TV_PUSH(arena, &stage.arguments, (binding){make_tile_buffer(state, element, count), 0});
  }
  return stage;
}

static void bind_stages(tiler *state) {
  const tv_tiled_fusion *tiled = state->tiled;
  tv_arena *arena = state->emitter->arena;
  tv_kernel_buffer **tile_buffers = TV_NEW_ARRAY(arena, tv_kernel_buffer *, tiled->tile_buffers.count);
  for (int i = 0; i < tiled->tile_buffers.count; i++)
    tile_buffers[i] = make_tile_buffer(state, tv_stored_element(tiled->tile_buffers.items[i]->element),
                                       tiled->tile_buffers.items[i]->count);
  state->stages = TV_NEW_ARRAY(arena, bound_stage, tiled->stages.count);
  for (int i = 0; i < tiled->stages.count; i++)
    state->stages[i] = bind_stage(state, tile_buffers, tiled->stages.items[i]);
}

static tv_inst *with_index(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *a, int64_t b) {
  return tv_k_binary(builder, op, a, tv_k_index(builder, b));
}

// A constant stays last in an index, where it can become a part of an address.
static tv_inst *shift_index(tv_kernel_builder *builder, tv_inst *index, tv_inst *shift) {
  if (index->op == TV_K_ADD && index->operands[1]->op == TV_K_CONSTANT)
    return tv_k_binary(builder, TV_K_ADD, shift_index(builder, index->operands[0], shift),
                       index->operands[1]);
  return tv_k_binary(builder, TV_K_ADD, shift, index);
}

static void prefetch_streams(const tiler *state, tv_inst *index, int lanes) {
  tv_kernel_builder *builder = state->builder;
  const prefetch_plan *prefetch = &state->prefetch;
  index = shift_index(builder, index, with_index(builder, TV_K_MUL, state->tile, prefetch->count));
  for (int i = 0; i < prefetch->streams.count; i++) {
    tv_kernel_buffer *stream = prefetch->streams.items[i];
    for (int lane = 0; lane < lanes; lane += TV_CACHE_LINE_BYTES / tv_elements[stream->element].bytes)
      tv_k_prefetch(builder, stream, with_index(builder, TV_K_ADD, index, prefetch->count + lane));
  }
}

static tv_inst *access_tile(void *context, const tv_inst *access, tv_inst **operands) {
  const tiler *state = context;
  tv_kernel_builder *builder = state->builder;
  binding bound = state->stage->arguments.items[access->buffer->argument];
  if (!bound.buffer)
    return tv_k_convert(builder, state->tile, access->type.element);
  if (state->stage == state->prefetch.stage && access->buffer->argument == state->prefetch.argument &&
      access->type.lanes > 1)
    prefetch_streams(state, operands[0], access->type.lanes);
  operands[0] = shift_index(builder, operands[0], with_index(builder, TV_K_MUL, state->tile, bound.stride));
  return tv_k_copy(builder, access, operands, bound.buffer);
}

static double work_of(const bound_stage *stage) {
  double work = 0;
  for (int i = 0; i < stage->lowered.kernels.count; i++)
    work += (double)stage->lowered.kernels.items[i]->work;
  return work;
}

static double total_work(const tiler *state) {
  double work = 0;
  for (int i = 0; i < state->tiled->stages.count; i++)
    work += work_of(&state->stages[i]);
  return fmin(work * (double)state->tiled->tile_count, 1e18);
}

static void add_stream(tiler *state, const tv_map *buffers, const tv_value *array) {
  const tv_target *target = state->emitter->target;
  int64_t bytes = tv_type_bytes(array->type);
  int64_t tiles = state->tiled->tile_count;
  if (array->type->count == state->prefetch.count * tiles && bytes >= TV_MIN_PREFETCHED_BYTES &&
      bytes / tiles <= target->hardware.l2_bytes / 8)
    TV_PUSH(state->emitter->arena, &state->prefetch.streams,
            tv_map_find(buffers, &array->id, sizeof array->id));
}

static void plan_prefetches(tiler *state) {
  int busiest = 0;
  for (int i = 1; i < state->tiled->stages.count; i++)
    if (work_of(&state->stages[i]) > work_of(&state->stages[busiest]))
      busiest = i;
  const tv_fusion *stage = state->tiled->stages.items[busiest];
  state->prefetch = (prefetch_plan){.stage = &state->stages[busiest],
                                    .argument = stage->inputs.count,
                                    .count = tv_output(stage, 0)->type->count};
  const tv_fusion *fusion = state->emitter->fusion;
  for (int i = 0; i < fusion->inputs.count; i++)
    add_stream(state, &state->emitter->inputs, fusion->inputs.items[i]);
  for (int i = 0; i < fusion->element_outputs.count; i++)
    add_stream(state, &state->emitter->outputs, fusion->element_outputs.items[i]);
}

static void emit_in_tasks(tiler *state) {
  tv_kernel_builder *builder = state->builder;
  plan_prefetches(state);
  const tv_index *tile = tv_emit_task_loop(state->emitter, state->tiled->tile_count, total_work(state));
  state->tile = tv_index_emit(&state->emitter->indexer, tile);
  for (int i = 0; i < state->tiled->stages.count; i++) {
    state->stage = &state->stages[i];
    for (int s = 0; s < state->stage->lowered.kernels.count; s++)
      tv_inline_kernel(builder, state->stage->lowered.kernels.items[s], false, access_tile, state);
  }
}

static void emit_in_groups(tiler *state) {
  tv_kernel_builder *builder = state->builder;
  builder->kernel->work = (int64_t)total_work(state);
  builder->kernel->task_count = state->tiled->tile_count;
  builder->kernel->group_size = state->tiled->stage_target.hardware.max_group_size;
  state->tile = tv_k_task(builder);
  int64_t buffer_bytes = builder->kernel->scratch_bytes;
  int64_t most_bytes = buffer_bytes;
  for (int i = 0; i < state->tiled->stages.count; i++) {
    state->stage = &state->stages[i];
    const tv_kernels *kernels = &state->stage->lowered.kernels;
    for (int s = 0; s < kernels->count; s++) {
      builder->kernel->scratch_bytes = buffer_bytes;
      tv_inline_kernel(builder, kernels->items[s], false, access_tile, state);
      most_bytes = tv_max(most_bytes, builder->kernel->scratch_bytes);
      if (i + 1 < state->tiled->stages.count || s + 1 < kernels->count)
        (state->stage->writes_output ? tv_k_full_barrier : tv_k_barrier)(builder);
    }
  }
  builder->kernel->scratch_bytes = most_bytes;
}

// The kernels are emitted once and listed for each tile. A small kernel between tiles increments the tile
// number.
static void emit_in_launches(tiler *state) {
  tv_emitter *emitter = state->emitter;
  tv_kernel_builder *builder = state->builder;
  tv_kernel_buffer *counter = tv_emit_workspace(emitter, TV_I64, 1);
  tv_k_store(builder, counter, tv_k_index(builder, 0), tv_k_index(builder, 0));
  tv_emit_next_kernel(emitter);
  for (int i = 0; i < state->tiled->stages.count; i++) {
    state->stage = &state->stages[i];
    for (int s = 0; s < state->stage->lowered.kernels.count; s++) {
      const tv_kernel *kernel = state->stage->lowered.kernels.items[s];
      builder->kernel->name = kernel->name;
      builder->kernel->task_count = kernel->task_count;
      builder->kernel->group_size = kernel->group_size;
      builder->kernel->work = kernel->work;
      state->tile = tv_k_load(builder, counter, tv_k_index(builder, 0), 1);
      tv_inline_task(builder, kernel, tv_k_task(builder), access_tile, state);
      tv_emit_next_kernel(emitter);
    }
  }
  builder->kernel->name = "next_block";
  tv_inst *first = tv_k_index(builder, 0);
  tv_k_store(builder, counter, first,
             with_index(builder, TV_K_ADD, tv_k_load(builder, counter, first, 1), 1));
  tv_emit_next_kernel(emitter);

  int64_t period = emitter->kernels.count - 1;
  while (emitter->kernels.count < period * state->tiled->tile_count) {
    tv_kernel *again = emitter->kernels.items[emitter->kernels.count - period];
    TV_PUSH(emitter->arena, &emitter->kernels, again);
  }
}

tv_lowered_fusion tv_lower_tiled_fusion(tv_arena *arena, const tv_fusion *fusion, const tv_target *target) {
  tv_emitter *emitter = tv_emitter_create(arena, fusion, target);
  tiler state = {.emitter = emitter, .builder = &emitter->builder, .tiled = fusion->tiled};
  bind_stages(&state);
  if (fusion->tiled->has_separate_launches) {
    emit_in_launches(&state);
  } else {
    (tv_has_work_groups(target) ? emit_in_groups : emit_in_tasks)(&state);
    tv_emit_next_kernel(emitter);
  }
  return (tv_lowered_fusion){emitter->kernels,
                             {emitter->workspace_bytes.items, emitter->workspace_bytes.count}};
}
