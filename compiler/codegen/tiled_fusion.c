#include "compiler/codegen/tiled_fusion.h"

#include "base/integers.h"
#include "compiler/codegen/common/emitter.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/cost/fusion.h"
#include "program/kernel/inlining.h"

#include <math.h>

// What an argument of a link stands for.
typedef struct {
  tv_kernel_buffer *buffer; // NULL for the block's number
  int64_t stride;           // from one block to the next
} binding;

typedef struct {
  tv_lowered_fusion lowered;
  TV_LIST(binding) arguments;
  bool writes_output;
} bound_link;

// The busiest link prefetches an element of each stream's next block for each element that it stores, so that
// memory works while it computes.
typedef struct {
  const bound_link *link;
  int argument;
  int64_t count; // of its elements in a block
  TV_LIST(tv_kernel_buffer *) streams;
} pacing;

typedef struct {
  tv_emitter *emitter;
  tv_kernel_builder *builder;
  const tv_tiled_fusion *tiled;
  bound_link *links;
  const bound_link *link; // the one being copied
  tv_inst *block;
  pacing pace;
} chainer;

static tv_kernel_buffer *make_home(const chainer *state, tv_element element, int64_t count) {
  return state->tiled->has_separate_launches ? tv_emit_workspace(state->emitter, element, count)
                                             : tv_k_scratch(state->builder, element, count);
}

static binding bind_value(const chainer *state, tv_kernel_buffer *const *homes, const tv_value *value) {
  const tv_tiled_fusion *chain = state->tiled;
  for (int i = 0; i < chain->places.count; i++) {
    const tv_tile_place *place = &chain->places.items[i];
    if (place->tile == value && place->whole)
      return (binding){tv_map_find(&state->emitter->outputs, &place->whole->id, sizeof(int)),
                       value->type->count};
    if (place->tile == value)
      return (binding){homes[place->tile_buffer], 0};
  }
  return (binding){tv_map_find(&state->emitter->inputs, &value->id, sizeof(int)), 0};
}

// Within a work-group, a link that finds too little scratch for all members does without any.
static tv_lowered_fusion lower_link(const chainer *state, const tv_fusion *fusion) {
  tv_target target = state->tiled->stage_target;
  if (!tv_has_work_groups(&target) || state->tiled->has_separate_launches)
    return tv_lower_fusion(state->emitter->arena, fusion, &target);
  if (fusion->roots.count) {
    tv_lowered_fusion lowered = tv_lower_fusion(state->emitter->arena, fusion, &target);
    int members = lowered.kernels.items[0]->group_size;
    if (lowered.kernels.count == 1 && (!members || members == target.hardware.max_group_size))
      return lowered;
  }
  target.hardware.max_scratch_bytes = 0;
  return tv_lower_fusion(state->emitter->arena, fusion, &target);
}

static bound_link bind_link(const chainer *state, tv_kernel_buffer *const *homes, const tv_fusion *fusion) {
  tv_arena *arena = state->emitter->arena;
  bound_link link = {.lowered = lower_link(state, fusion)};
  for (int i = 0; i < fusion->inputs.count; i++)
    TV_PUSH(arena, &link.arguments, bind_value(state, homes, fusion->inputs.items[i]));
  for (int i = 0; i < tv_output_count(fusion); i++) {
    binding output = bind_value(state, homes, tv_output(fusion, i));
    link.writes_output |= !output.buffer->is_scratch;
    TV_PUSH(arena, &link.arguments, output);
  }

  for (int i = 0; i < link.lowered.workspace_bytes.count; i++) {
    tv_element element = tv_workspace_element(&link.lowered, i);
    int64_t count = link.lowered.workspace_bytes.items[i] / tv_elements[element].bytes;
    TV_PUSH(arena, &link.arguments, (binding){make_home(state, element, count), 0});
  }
  return link;
}

static void bind_links(chainer *state) {
  const tv_tiled_fusion *chain = state->tiled;
  tv_arena *arena = state->emitter->arena;
  tv_kernel_buffer **homes = TV_NEW_ARRAY(arena, tv_kernel_buffer *, chain->tile_buffers.count);
  for (int i = 0; i < chain->tile_buffers.count; i++)
    homes[i] = make_home(state, tv_stored_element(chain->tile_buffers.items[i]->element),
                         chain->tile_buffers.items[i]->count);
  state->links = TV_NEW_ARRAY(arena, bound_link, chain->stages.count);
  for (int i = 0; i < chain->stages.count; i++)
    state->links[i] = bind_link(state, homes, chain->stages.items[i]);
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

static void prefetch_streams(const chainer *state, tv_inst *index, int lanes) {
  tv_kernel_builder *builder = state->builder;
  const pacing *pace = &state->pace;
  index = shift_index(builder, index, with_index(builder, TV_K_MUL, state->block, pace->count));
  for (int i = 0; i < pace->streams.count; i++) {
    tv_kernel_buffer *stream = pace->streams.items[i];
    for (int lane = 0; lane < lanes; lane += TV_CACHE_LINE_BYTES / tv_elements[stream->element].bytes)
      tv_k_prefetch(builder, stream, with_index(builder, TV_K_ADD, index, pace->count + lane));
  }
}

static tv_inst *access_block(void *context, const tv_inst *access, tv_inst **operands) {
  const chainer *state = context;
  tv_kernel_builder *builder = state->builder;
  binding bound = state->link->arguments.items[access->buffer->argument];
  if (!bound.buffer)
    return tv_k_convert(builder, state->block, access->type.element);
  if (state->link == state->pace.link && access->buffer->argument == state->pace.argument &&
      access->type.lanes > 1)
    prefetch_streams(state, operands[0], access->type.lanes);
  operands[0] = shift_index(builder, operands[0], with_index(builder, TV_K_MUL, state->block, bound.stride));
  return tv_k_copy(builder, access, operands, bound.buffer);
}

static double work_of(const bound_link *link) {
  double work = 0;
  for (int i = 0; i < link->lowered.kernels.count; i++)
    work += (double)link->lowered.kernels.items[i]->work;
  return work;
}

static double total_work(const chainer *state) {
  double work = 0;
  for (int i = 0; i < state->tiled->stages.count; i++)
    work += work_of(&state->links[i]);
  return fmin(work * (double)state->tiled->tile_count, 1e18);
}

static void add_stream(chainer *state, const tv_map *buffers, const tv_value *array) {
  const tv_target *target = state->emitter->target;
  int64_t bytes = tv_type_bytes(array->type);
  int64_t blocks = state->tiled->tile_count;
  if (array->type->count == state->pace.count * blocks && bytes >= TV_MIN_PREFETCHED_BYTES &&
      bytes / blocks <= target->hardware.l2_bytes / 8)
    TV_PUSH(state->emitter->arena, &state->pace.streams, tv_map_find(buffers, &array->id, sizeof array->id));
}

static void choose_pacing(chainer *state) {
  int busiest = 0;
  for (int i = 1; i < state->tiled->stages.count; i++)
    if (work_of(&state->links[i]) > work_of(&state->links[busiest]))
      busiest = i;
  const tv_fusion *link = state->tiled->stages.items[busiest];
  state->pace = (pacing){.link = &state->links[busiest],
                         .argument = link->inputs.count,
                         .count = tv_output(link, 0)->type->count};
  const tv_fusion *fusion = state->emitter->fusion;
  for (int i = 0; i < fusion->inputs.count; i++)
    add_stream(state, &state->emitter->inputs, fusion->inputs.items[i]);
  for (int i = 0; i < fusion->element_outputs.count; i++)
    add_stream(state, &state->emitter->outputs, fusion->element_outputs.items[i]);
}

static void emit_in_tasks(chainer *state) {
  tv_kernel_builder *builder = state->builder;
  choose_pacing(state);
  const tv_index *block = tv_emit_shared_loop(state->emitter, state->tiled->tile_count, total_work(state));
  state->block = tv_index_emit(&state->emitter->indexer, block);
  for (int i = 0; i < state->tiled->stages.count; i++) {
    state->link = &state->links[i];
    for (int s = 0; s < state->link->lowered.kernels.count; s++)
      tv_inline_kernel(builder, state->link->lowered.kernels.items[s], access_block, state);
  }
}

static void emit_in_groups(chainer *state) {
  tv_kernel_builder *builder = state->builder;
  builder->kernel->work = (int64_t)total_work(state);
  builder->kernel->task_count = state->tiled->tile_count;
  builder->kernel->group_size = state->tiled->stage_target.hardware.max_group_size;
  state->block = tv_k_task(builder);
  int64_t home_bytes = builder->kernel->scratch_bytes;
  int64_t most_bytes = home_bytes;
  for (int i = 0; i < state->tiled->stages.count; i++) {
    state->link = &state->links[i];
    const tv_kernels *stages = &state->link->lowered.kernels;
    for (int s = 0; s < stages->count; s++) {
      builder->kernel->scratch_bytes = home_bytes;
      tv_inline_kernel(builder, stages->items[s], access_block, state);
      most_bytes = tv_max(most_bytes, builder->kernel->scratch_bytes);
      if (i + 1 < state->tiled->stages.count || s + 1 < stages->count)
        (state->link->writes_output ? tv_k_full_barrier : tv_k_barrier)(builder);
    }
  }
  builder->kernel->scratch_bytes = most_bytes;
}

// The stages are made once and listed for each block, with one between blocks that counts them.
static void emit_in_stages(chainer *state) {
  tv_emitter *emitter = state->emitter;
  tv_kernel_builder *builder = state->builder;
  tv_kernel_buffer *counter = tv_emit_workspace(emitter, TV_I64, 1);
  tv_k_store(builder, counter, tv_k_index(builder, 0), tv_k_index(builder, 0));
  tv_emit_next_kernel(emitter);
  for (int i = 0; i < state->tiled->stages.count; i++) {
    state->link = &state->links[i];
    for (int s = 0; s < state->link->lowered.kernels.count; s++) {
      const tv_kernel *stage = state->link->lowered.kernels.items[s];
      builder->kernel->name = stage->name;
      builder->kernel->task_count = stage->task_count;
      builder->kernel->group_size = stage->group_size;
      builder->kernel->work = stage->work;
      state->block = tv_k_load(builder, counter, tv_k_index(builder, 0), 1);
      tv_inline_task(builder, stage, tv_k_task(builder), access_block, state);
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
  chainer state = {.emitter = emitter, .builder = &emitter->builder, .tiled = fusion->tiled};
  bind_links(&state);
  if (fusion->tiled->has_separate_launches) {
    emit_in_stages(&state);
  } else {
    (tv_has_work_groups(target) ? emit_in_groups : emit_in_tasks)(&state);
    tv_emit_next_kernel(emitter);
  }
  return (tv_lowered_fusion){emitter->kernels,
                             {emitter->workspace_bytes.items, emitter->workspace_bytes.count}};
}
