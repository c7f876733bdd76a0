// A fusion's cache key holds all that a lowering can see of it, with values numbered in visiting order.
#include "compiler/schedule/lowering_cache.h"

#include "compiler/codegen/tiled_fusion.h"

typedef struct {
  tv_arena *arena;
  tv_text key;
  tv_map values; // by id
  int fusion_count;
} describer;

typedef struct {
  int number;
  int known_in; // the last fusion in which it was an input or had its node described
} numbered_value;

static void add_number(describer *state, int64_t number) {
  tv_text_append(&state->key, &number, sizeof number);
}

static numbered_value *number_value(describer *state, const tv_value *value) {
  void **place = tv_map_place(state->arena, &state->values, &value->id, sizeof value->id);
  if (!*place) {
    *place =
        TV_COPY_ARRAY(state->arena, numbered_value, &(numbered_value){.number = (int)state->values.count}, 1);
    add_number(state, (intptr_t)value->type);
  }
  numbered_value *numbered = *place;
  add_number(state, numbered->number);
  return numbered;
}

static void add_leaves(describer *state, const tv_values *values) {
  add_number(state, values->count);
  for (int i = 0; i < values->count; i++)
    number_value(state, values->items[i])->known_in = state->fusion_count;
}

static void add_node(describer *state, const tv_node *node);

static void add_values(describer *state, tv_value *const *values, int count) {
  add_number(state, count);
  for (int i = 0; i < count; i++)
    if (number_value(state, values[i])->known_in != state->fusion_count && values[i]->type->count)
      add_node(state, values[i]->node);
}

static void add_node(describer *state, const tv_node *node) {
  add_number(state, node->op);
  add_leaves(state, &node->results);
  tv_attributes_append_key(&state->key, &node->attributes);
  int updated = tv_updated_operand_count(node);
  add_values(state, node->operands.items + updated, node->operands.count - updated);
  for (int r = 0; r < node->regions.count; r++) {
    const tv_block *region = node->regions.items[r];
    add_leaves(state, &region->parameters);
    add_number(state, region->nodes.count);
    for (int n = 0; n < region->nodes.count; n++)
      add_node(state, region->nodes.items[n]);
    add_values(state, region->results.items, region->results.count);
  }
}

static void add_fusion(describer *state, const tv_fusion *fusion);

static void add_tiled_fusion(describer *state, const tv_tiled_fusion *tiled_fusion) {
  add_number(state, tiled_fusion->has_separate_launches);
  add_number(state, tiled_fusion->tile_count);
  add_number(state, tiled_fusion->stage_target.hardware.max_scratch_bytes);
  for (int i = 0; i < tiled_fusion->stages.count; i++)
    add_fusion(state, tiled_fusion->stages.items[i]);
  for (int i = 0; i < tiled_fusion->places.count; i++) {
    add_number(state, tiled_fusion->places.items[i].tile_buffer);
    if (tiled_fusion->places.items[i].whole)
      number_value(state, tiled_fusion->places.items[i].whole);
  }
}

static void add_fusion(describer *state, const tv_fusion *fusion) {
  state->fusion_count++;
  add_number(state, fusion->roots.count);
  add_number(state, fusion->tiled ? fusion->tiled->stages.count : 0);
  add_number(state, fusion->horizontal.count);
  add_leaves(state, &fusion->inputs);
  if (fusion->tiled || fusion->horizontal.count)
    add_leaves(state, &fusion->element_outputs);
  for (int i = 0; i < fusion->roots.count; i++)
    add_node(state, fusion->roots.items[i]);
  add_values(state, fusion->element_outputs.items, fusion->element_outputs.count);
  add_values(state, fusion->final_outputs.items, fusion->final_outputs.count);
  if (fusion->tiled)
    add_tiled_fusion(state, fusion->tiled);
  for (int i = 0; i < fusion->horizontal.count; i++)
    add_fusion(state, fusion->horizontal.items[i]);
}

tv_lowered_fusion tv_lower_fusion_cached(tv_arena *arena, tv_map *earlier, const tv_fusion *fusion,
                                         const tv_target *target) {
  describer state = {.arena = arena, .key = {.arena = arena}};
  add_fusion(&state, fusion);
  void **place = tv_map_place(arena, earlier, state.key.data, state.key.length);
  if (!*place) {
    tv_lowered_fusion lowered = tv_lower_fusion(arena, fusion, target);
    *place = TV_COPY_ARRAY(arena, tv_lowered_fusion, &lowered, 1);
  }
  return *(const tv_lowered_fusion *)*place;
}
