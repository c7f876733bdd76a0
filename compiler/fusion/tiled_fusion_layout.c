// Assigns the tiles that stages pass to each other to tile buffers, by first fit. A buffer is reused once its
// tile is dead.
#include "compiler/fusion/tiled_fusion_layout.h"

#include "base/integers.h"

// Stages may declare workspaces of their own.
enum { SPARE_BUFFERS = 4 };

static int last_reader(const tv_schedule_nodes *nodes, const tv_value *value) {
  int reader = nodes->count - 1;
  while (reader >= 0 && !tv_find_read(nodes->items[reader], value))
    reader--;
  return reader;
}

static bool is_among(const tv_values *values, const tv_value *value) {
  for (int i = 0; i < values->count; i++)
    if (values->items[i] == value)
      return true;
  return false;
}

// Whether the tiled fusion's outputs may overwrite an input: none of its size is written while it is still
// live.
static bool stays_aligned(const tv_tiled_stages *parts, const tv_value *input) {
  int last = last_reader(&parts->whole, input);
  for (int g = 0; g <= last; g++) {
    const tv_schedule_node *item = parts->whole.items[g];
    const tv_read *read = tv_find_read(item, input);
    if (read && !read->is_aligned)
      return false;
    for (int i = 0; g < last && i < tv_output_count(&item->fusion); i++) {
      const tv_value *output = tv_output(&item->fusion, i);
      if (output->type->count == input->type->count && is_among(&parts->live_outs, output))
        return false;
    }
  }
  return true;
}

static void gather_inputs(tv_arena *arena, const tv_tiled_stages *parts, tv_schedule_node *fused) {
  for (int g = 0; g < parts->whole.count; g++) {
    const tv_schedule_node *item = parts->whole.items[g];
    fused->is_fenced |= item->is_fenced;
    for (int i = 0; i < item->reads.count; i++) {
      tv_value *value = item->reads.items[i].value;
      if (!tv_tile_of(&parts->tiler, value) && !tv_find_read(fused, value))
        tv_add_read(arena, fused, (tv_read){.value = value, .is_aligned = stays_aligned(parts, value)});
    }
  }
}

// Whether stage number `stage` may overwrite the tile `occupant`.
static bool is_dead_at(const tv_schedule_nodes *stages, int stage, const tv_value *occupant) {
  int last = last_reader(stages, occupant);
  return last < stage || (last == stage && tv_find_read(stages->items[stage], occupant)->is_aligned);
}

static int assign_tile_buffer(tv_arena *arena, tv_tiled_fusion *tiled_fusion, tv_values *occupants,
                              const tv_schedule_nodes *stages, int stage, tv_value *tile) {
  for (int buffer = 0; buffer < occupants->count; buffer++) {
    const tv_type *type = tiled_fusion->tile_buffers.items[buffer];
    if (type->element == tile->type->element && type->count == tile->type->count &&
        is_dead_at(stages, stage, occupants->items[buffer])) {
      occupants->items[buffer] = tile;
      return buffer;
    }
  }
  TV_PUSH(arena, occupants, tile);
  TV_PUSH(arena, &tiled_fusion->tile_buffers, tile->type);
  return occupants->count - 1;
}

static const tv_value *live_out_of(const tv_tiled_stages *parts, const tv_value *tile) {
  for (int i = 0; i < parts->live_outs.count; i++)
    if (tv_tile_of(&parts->tiler, parts->live_outs.items[i]) == tile)
      return parts->live_outs.items[i];
  return NULL;
}

static void place_tiles(tv_arena *arena, const tv_tiled_stages *parts, tv_tiled_fusion *tiled_fusion) {
  tv_values occupants = {0};
  for (int stage = 0; stage < parts->tiled.count; stage++) {
    const tv_fusion *fusion = &parts->tiled.items[stage]->fusion;
    TV_PUSH(arena, &tiled_fusion->stages, fusion);
    for (int i = 0; i < tv_output_count(fusion); i++) {
      tv_value *tile = tv_output(fusion, i);
      const tv_value *whole = live_out_of(parts, tile);
      int buffer =
          whole ? -1 : assign_tile_buffer(arena, tiled_fusion, &occupants, &parts->tiled, stage, tile);
      TV_PUSH(arena, &tiled_fusion->places, (tv_tile_place){tile, whole, buffer});
    }
  }
}

// Half of the scratch is for tile buffers. In a work-group each stage reuses the other half, and on a CPU the
// stages with roots divide it.
tv_target tv_stage_target(const tv_target *target, const tv_schedule_nodes *stages,
                          bool has_separate_launches) {
  tv_target narrowed = *target;
  if (has_separate_launches)
    return narrowed;
  int sharers = 0;
  for (int i = 0; !tv_has_work_groups(target) && i < stages->count; i++)
    sharers += stages->items[i]->fusion.roots.count > 0;
  narrowed.hardware.max_scratch_bytes = target->hardware.max_scratch_bytes / 2 / tv_max(sharers, 1);
  narrowed.hardware.worker_count = (int)tv_max(target->hardware.max_group_size, 1);
  return narrowed;
}

static bool has_room(const tv_schedule_node *fused, const tv_target *target) {
  const tv_tiled_fusion *tiled_fusion = fused->fusion.tiled;
  int64_t bytes = 0;
  for (int i = 0; i < tiled_fusion->tile_buffers.count; i++)
    bytes += tv_round_up(tv_type_bytes(tiled_fusion->tile_buffers.items[i]), 64);
  int buffers = fused->reads.count + tv_output_count(&fused->fusion);
  if (tiled_fusion->has_separate_launches)
    return buffers + tiled_fusion->tile_buffers.count + SPARE_BUFFERS <= target->hardware.max_kernel_buffers;
  return buffers < target->hardware.max_kernel_buffers && bytes <= target->hardware.max_scratch_bytes / 2;
}

tv_schedule_node *tv_build_tiled_fusion(tv_arena *arena, const tv_tiled_stages *parts,
                                        const tv_target *target) {
  tv_tiled_fusion *tiled_fusion = TV_NEW(arena, tv_tiled_fusion);
  *tiled_fusion =
      (tv_tiled_fusion){.has_separate_launches = parts->has_separate_launches,
                        .tile_count = parts->tiler.count,
                        .stage_target = tv_stage_target(target, &parts->whole, parts->has_separate_launches)};
  place_tiles(arena, parts, tiled_fusion);
  tv_schedule_node *fused = TV_NEW(arena, tv_schedule_node);
  *fused = (tv_schedule_node){.node = parts->whole.items[0]->node,
                              .is_kernel = true,
                              .fusion = {.element_outputs = parts->live_outs, .tiled = tiled_fusion}};
  gather_inputs(arena, parts, fused);
  return has_room(fused, target) ? fused : NULL;
}
