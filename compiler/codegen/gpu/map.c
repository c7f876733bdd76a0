// Maps on a GPU. Each work-item computes one element or one short vector, so that accesses coalesce.
// Transposed inputs go through a tile of local memory:
//
//   parallel for tile:                              one work-group
//     local[i, j] = input[j, i]                     adjacent work-items along i
//     barrier
//     output[i, j] = f(local[i, j], ...)            adjacent work-items along j
#include "base/integers.h"
#include "compiler/codegen/common/loops.h"
#include "compiler/codegen/common/views.h"
#include "compiler/codegen/gpu/item_lanes.h"
#include "compiler/codegen/gpu/lowerings.h"
#include "compiler/cost/loops.h"

#include <stdlib.h>

enum {
  TILE_SIDE = 32,
  TILE_ELEMENTS = TILE_SIDE * TILE_SIDE,
  LEAST_TILED_ELEMENTS = 2 * TILE_ELEMENTS,
};

// Side 0 of a tile is the axis along which the transposed loads run, and side 1 is the results' last.
typedef struct {
  tv_emitter *emitter;
  const tv_domain *domain;
  TV_LIST(const tv_regular_load *) transposed;
  int axes[2];
  int64_t sizes[2];
  const tv_index **corner; // the tile's first coordinates
  const tv_index *item;
} tile;

static bool find_transposed_loads(tile *part) {
  const tv_domain *domain = part->domain;
  int64_t room = part->emitter->target->hardware.max_scratch_bytes;
  for (int i = 0; i < domain->regular_loads.count; i++) {
    const tv_regular_load *load = &domain->regular_loads.items[i];
    if (load->is_padded || llabs(load->steps[part->axes[1]]) <= TV_LONGEST_NEAR_STEP)
      continue;
    for (int axis = 0; axis < part->axes[1] && !part->transposed.count; axis++)
      if (load->steps[axis] == 1)
        part->axes[0] = axis;
    // Rows of a tile are padded, which for the shortest is half as much again.
    int64_t bytes =
        3LL * TILE_ELEMENTS / 2 * tv_elements[tv_stored_element(load->value->type->element)].bytes;
    if (load->steps[part->axes[0]] == 1 && bytes <= room) {
      room -= bytes;
      TV_PUSH(part->emitter->arena, &part->transposed, load);
    }
  }
  return part->transposed.count > 0;
}

static int64_t side_length(const tile *part, int side) {
  return part->domain->axes.items[part->axes[side]].size;
}

static int64_t extent(const tile *part, int axis) {
  return axis == part->axes[0] ? part->sizes[0] : axis == part->axes[1] ? part->sizes[1] : 1;
}

static void place_tile(tile *part) {
  tv_emitter *emitter = part->emitter;
  tv_indexer *indexer = &emitter->indexer;
  const tv_axis *axes = part->domain->axes.items;
  int shorter = side_length(part, 1) < side_length(part, 0);
  part->sizes[shorter] = tv_min(tv_round_up_to_power_of_two(side_length(part, shorter)), TILE_SIDE);
  part->sizes[!shorter] =
      tv_min(tv_round_up_to_power_of_two(side_length(part, !shorter)), TILE_ELEMENTS / part->sizes[shorter]);
  part->item = tv_emit_work_items(
      emitter, (int)tv_min(emitter->target->hardware.max_group_size, part->sizes[0] * part->sizes[1]));

  int64_t stride = 1;
  for (int axis = 0; axis <= part->axes[1]; axis++)
    stride *= tv_ceil_divide(axes[axis].size, extent(part, axis));
  const tv_index *task = tv_emit_tasks(emitter, stride);
  part->corner = TV_NEW_ARRAY(emitter->arena, const tv_index *, part->axes[1] + 1);
  for (int axis = 0; axis <= part->axes[1]; axis++) {
    int64_t tiles = tv_ceil_divide(axes[axis].size, extent(part, axis));
    stride /= tiles;
    part->corner[axis] =
        tv_index_scale(indexer, tv_index_digit(indexer, task, stride, tiles), extent(part, axis));
  }
}

enum { TILE_SCOPES = 3 };

// Opens TILE_SCOPES scopes around this work-item's elements of the tile, with adjacent work-items along one
// side. Gives an element's coordinates, and its place in local memory, where an odd pitch avoids bank
// conflicts.
static const tv_index **open_tile(const tile *part, int along, tv_inst **out_place) {
  tv_emitter *emitter = part->emitter;
  tv_indexer *indexer = &emitter->indexer;
  int items = emitter->builder.kernel->group_size;
  const tv_index *iteration = tv_emit_unrolled(emitter, part->sizes[0] * part->sizes[1] / items);
  const tv_index *number = tv_index_add(indexer, part->item, iteration, items);
  const tv_index *within[2];
  within[along] = tv_index_remainder(indexer, number, part->sizes[along]);
  within[!along] = tv_index_quotient(indexer, number, part->sizes[along]);
  *out_place = tv_index_emit(indexer, tv_index_add(indexer, within[0], within[1], part->sizes[0] + 1));

  const tv_index **coordinates =
      TV_COPY_ARRAY(emitter->arena, const tv_index *, part->corner, part->axes[1] + 1);
  for (int side = 0; side < 2; side++) {
    const tv_index **coordinate = &coordinates[part->axes[side]];
    *coordinate = tv_emit_if_below(emitter, tv_index_add(indexer, *coordinate, within[side], 1),
                                   side_length(part, side));
  }
  for (int axis = 0; axis <= part->axes[1]; axis++)
    coordinates[axis] = tv_index_opaque(indexer, coordinates[axis]);
  return coordinates;
}

static const tv_index *index_of_load(const tile *part, const tv_regular_load *load,
                                     const tv_index *const *coordinates) {
  tv_indexer *indexer = &part->emitter->indexer;
  return tv_index_offset(indexer, tv_weighted_sum(part->emitter, coordinates, load->steps, part->axes[1] + 1),
                         load->offset);
}

static void emit_tile(tile *part) {
  tv_emitter *emitter = part->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  place_tile(part);
  tv_kernel_buffer **buffers = TV_NEW_ARRAY(emitter->arena, tv_kernel_buffer *, part->transposed.count);
  tv_inst *place;
  const tv_index **coordinates = open_tile(part, 0, &place);
  for (int i = 0; i < part->transposed.count; i++) {
    const tv_regular_load *load = part->transposed.items[i];
    tv_element element = tv_stored_element(load->value->type->element);
    buffers[i] = tv_k_scratch(builder, element, (part->sizes[0] + 1) * part->sizes[1]);
    tv_inst *loaded = tv_emit(emitter, load->value, index_of_load(part, load, coordinates));
    tv_k_store(builder, buffers[i], place, tv_k_convert(builder, loaded, element));
  }
  tv_emit_ends(emitter, TILE_SCOPES);
  tv_k_barrier(builder);

  coordinates = open_tile(part, 1, &place);
  for (int i = 0; i < part->transposed.count; i++) {
    const tv_regular_load *load = part->transposed.items[i];
    tv_emit_bind(
        emitter, load->value, index_of_load(part, load, coordinates),
        tv_emit_from_stored(emitter, tv_k_load(builder, buffers[i], place, 1), load->value->type->element));
  }
  const tv_index *index = tv_index_constant(&emitter->indexer, 0);
  for (int axis = 0; axis <= part->axes[1]; axis++)
    index = tv_index_add(&emitter->indexer, index, coordinates[axis], part->domain->axes.items[axis].stride);
  tv_emit_map_element(emitter, index, NULL);
  tv_emit_ends(emitter, TILE_SCOPES);
}

// Vectors count only once the device is full.
static int choose_lanes(const tv_target *target, const tv_domain *domain, int64_t count) {
  if (!domain->axes.count || domain->inst_count > TV_LIGHT_ITEM_BODY_INSTS)
    return 1;
  int lanes = tv_item_lanes(target, &domain->axes.items[domain->axes.count - 1]);
  while (lanes > 1 && count / lanes < target->hardware.worker_count)
    lanes /= 2;
  return lanes;
}

void tv_lower_gpu_map(tv_emitter *emitter) {
  int64_t count = emitter->fusion->element_outputs.items[0]->type->count;
  tv_domain domain = tv_map_domain(emitter);
  emitter->builder.kernel->work = tv_scalar_work(&domain);

  tile part = {.emitter = emitter, .domain = &domain, .axes = {0, domain.axes.count - 1}};
  bool has_borders = false;
  for (int i = 0; i < domain.axes.count; i++)
    has_borders |= domain.axes.items[i].borders.count > 0;

  if (count >= LEAST_TILED_ELEMENTS && find_transposed_loads(&part)) {
    emit_tile(&part);
  } else if (has_borders && domain.inst_count > TV_LIGHT_ITEM_BODY_INSTS) {
    tv_schedule schedule = tv_schedule_refined(emitter, &domain);
    tv_emit_parallel_loops(emitter, &schedule, tv_emit_map_element, NULL);
  } else {
    tv_indexer *indexer = &emitter->indexer;
    int lanes = choose_lanes(emitter->target, &domain, count);
    const tv_index *task = tv_emit_tasks(emitter, count / lanes);
    tv_emit_map_element(emitter, tv_index_add(indexer, tv_index_lane(indexer, lanes), task, lanes), NULL);
  }
}
