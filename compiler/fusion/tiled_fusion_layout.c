#include "compiler/fusion/tiled_fusion_layout.h"

#include "base/integers.h"

// Links may declare workspaces of their own.
enum { SPARE_BUFFERS = 4 };

static int last_reader(const tv_schedule_nodes *groups, const tv_value *value) {
  int reader = groups->count - 1;
  while (reader >= 0 && !tv_find_read(groups->items[reader], value))
    reader--;
  return reader;
}

static bool is_among(const tv_values *values, const tv_value *value) {
  for (int i = 0; i < values->count; i++)
    if (values->items[i] == value)
      return true;
  return false;
}

// Whether the chain's outputs may overwrite an input: nothing that could is written while it is still needed.
static bool stays_aligned(const tv_cut_run *run, const tv_value *input) {
  int last = last_reader(&run->whole, input);
  for (int g = 0; g <= last; g++) {
    const tv_schedule_node *group = run->whole.items[g];
    const tv_read *read = tv_find_read(group, input);
    if (read && !read->is_aligned)
      return false;
    for (int i = 0; g < last && i < tv_output_count(&group->fusion); i++) {
      const tv_value *output = tv_output(&group->fusion, i);
      if (output->type->count == input->type->count && is_among(&run->needed, output))
        return false;
    }
  }
  return true;
}

static void gather_inputs(tv_arena *arena, const tv_cut_run *run, tv_schedule_node *chained) {
  for (int g = 0; g < run->whole.count; g++) {
    const tv_schedule_node *group = run->whole.items[g];
    chained->is_fenced |= group->is_fenced;
    for (int i = 0; i < group->reads.count; i++) {
      tv_value *value = group->reads.items[i].value;
      if (!tv_block_of(&run->cutter, value) && !tv_find_read(chained, value))
        tv_add_read(arena, chained, (tv_read){.value = value, .is_aligned = stays_aligned(run, value)});
    }
  }
}

// Whether link number `link` may write where `tenant` is.
static bool has_moved_out(const tv_schedule_nodes *links, int link, const tv_value *tenant) {
  int last = last_reader(links, tenant);
  return last < link || (last == link && tv_find_read(links->items[link], tenant)->is_aligned);
}

static int find_home(tv_arena *arena, tv_tiled_fusion *chain, tv_values *tenants,
                     const tv_schedule_nodes *links, int link, tv_value *block) {
  for (int home = 0; home < tenants->count; home++) {
    const tv_type *type = chain->tile_buffers.items[home];
    if (type->element == block->type->element && type->count == block->type->count &&
        has_moved_out(links, link, tenants->items[home])) {
      tenants->items[home] = block;
      return home;
    }
  }
  TV_PUSH(arena, tenants, block);
  TV_PUSH(arena, &chain->tile_buffers, block->type);
  return tenants->count - 1;
}

static const tv_value *needed_whole_of(const tv_cut_run *run, const tv_value *block) {
  for (int i = 0; i < run->needed.count; i++)
    if (tv_block_of(&run->cutter, run->needed.items[i]) == block)
      return run->needed.items[i];
  return NULL;
}

static void place_blocks(tv_arena *arena, const tv_cut_run *run, tv_tiled_fusion *chain) {
  tv_values tenants = {0};
  for (int link = 0; link < run->cut.count; link++) {
    const tv_fusion *fusion = &run->cut.items[link]->fusion;
    TV_PUSH(arena, &chain->stages, fusion);
    for (int i = 0; i < tv_output_count(fusion); i++) {
      tv_value *block = tv_output(fusion, i);
      const tv_value *whole = needed_whole_of(run, block);
      int home = whole ? -1 : find_home(arena, chain, &tenants, &run->cut, link, block);
      TV_PUSH(arena, &chain->places, (tv_tile_place){block, whole, home});
    }
  }
}

// Half of the scratch is for homes. A work-group's links take turns with the rest, and on a CPU those with
// anchors share it.
tv_target tv_link_target(const tv_target *target, const tv_schedule_nodes *links, bool is_staged) {
  tv_target narrowed = *target;
  if (is_staged)
    return narrowed;
  int sharers = 0;
  for (int i = 0; !tv_has_work_groups(target) && i < links->count; i++)
    sharers += links->items[i]->fusion.roots.count > 0;
  narrowed.hardware.max_scratch_bytes = target->hardware.max_scratch_bytes / 2 / tv_max(sharers, 1);
  narrowed.hardware.worker_count = (int)tv_max(target->hardware.max_group_size, 1);
  return narrowed;
}

static bool has_room(const tv_schedule_node *chained, const tv_target *target) {
  const tv_tiled_fusion *chain = chained->fusion.tiled;
  int64_t bytes = 0;
  for (int i = 0; i < chain->tile_buffers.count; i++)
    bytes += tv_round_up(tv_type_bytes(chain->tile_buffers.items[i]), 64);
  int buffers = chained->reads.count + tv_output_count(&chained->fusion);
  if (chain->has_separate_launches)
    return buffers + chain->tile_buffers.count + SPARE_BUFFERS <= target->hardware.max_kernel_buffers;
  return buffers < target->hardware.max_kernel_buffers && bytes <= target->hardware.max_scratch_bytes / 2;
}

tv_schedule_node *tv_lay_out_chain(tv_arena *arena, const tv_cut_run *run, const tv_target *target) {
  tv_tiled_fusion *chain = TV_NEW(arena, tv_tiled_fusion);
  *chain = (tv_tiled_fusion){.has_separate_launches = run->is_staged,
                             .tile_count = run->cutter.count,
                             .stage_target = tv_link_target(target, &run->whole, run->is_staged)};
  place_blocks(arena, run, chain);
  tv_schedule_node *chained = TV_NEW(arena, tv_schedule_node);
  *chained = (tv_schedule_node){.node = run->whole.items[0]->node,
                                .is_kernel = true,
                                .fusion = {.element_outputs = run->needed, .tiled = chain}};
  gather_inputs(arena, run, chained);
  return has_room(chained, target) ? chained : NULL;
}
