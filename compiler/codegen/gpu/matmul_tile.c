// Takes the tuned tile if it fills the device. Otherwise an analytical model of one compute unit estimates
// every tile that fits local memory and registers, and the fastest wins.
#include "compiler/codegen/gpu/matmul_tile.h"

#include "base/arena.h"
#include "compiler/codegen/common/cascade.h"
#include "compiler/cost/accesses.h"
#include "compiler/cost/matmul.h"

#include <math.h>

enum {
  LONGEST_SIDE = 256,
};

static bool is_power_of_two(int value) {
  return value > 0 && (value & (value - 1)) == 0;
}

static bool is_well_formed(const tv_matmul_tile *tile) {
  const int sizes[] = {tile->rows,         tile->columns, tile->item_rows,
                       tile->item_columns, tile->k_block, tile->slices};
  for (int i = 0; i < TV_COUNT_OF(sizes); i++)
    if (!is_power_of_two(sizes[i]) || sizes[i] > LONGEST_SIDE)
      return false;
  return tile->item_rows <= tv_min(tile->rows, TV_MOST_ITEM_SIDE) &&
         tile->item_columns <= tv_min(tile->columns, TV_MOST_ITEM_SIDE) && tile->slices <= tile->k_block;
}

static int64_t local_bytes(const tv_target *target) {
  const tv_hardware *hardware = &target->hardware;
  bool has_small_units = hardware->maker == TV_AMD && hardware->subgroup_size == 64;
  return tv_min(hardware->max_scratch_bytes, has_small_units ? TV_WAVE64_GROUP_LOCAL_BYTES : INT64_MAX);
}

static bool lay_out(const tv_target *target, int bytes, tv_matmul_tile tile, tv_matmul_layout *layout) {
  if (!is_well_formed(&tile))
    return false;
  int down = tile.rows / tile.item_rows;
  int64_t room = local_bytes(target) / 64 * 64 / bytes;
  int lanes = (int)tv_min(tv_min(TV_ITEM_ACCESS_BYTES / bytes, target->hardware.max_lanes),
                          tv_min(tile.item_rows, tile.item_columns));
  int64_t buffer = (int64_t)tile.k_block * (tile.rows + tile.columns + 2 * lanes);
  int buffers = 2 * buffer <= room ? 2 : 1;
  int64_t one_round = (int64_t)tile.slices * down * tile.columns;
  int round_rows = tile.item_rows;
  while (round_rows > 1 && round_rows * one_round > buffers * buffer)
    round_rows /= 2;
  *layout = (tv_matmul_layout){.tile = tile,
                               .items = down * (tile.columns / tile.item_columns) * tile.slices,
                               .lanes = lanes,
                               .buffers = buffers,
                               .round_rows = round_rows,
                               .buffer_elements = buffer,
                               .scratch_elements = tv_max(buffers * buffer, round_rows * one_round)};
  return layout->items <= target->hardware.max_group_size && layout->scratch_elements <= room;
}

static int fetched_bytes(const tv_matmul_layout *layout, int bytes) {
  return (layout->tile.rows + layout->tile.columns) * layout->tile.k_block * bytes / layout->items;
}

// Each level of a cascade holds another copy of the accumulators.
static int accumulator_copies(const tv_matmul_shape *shape, const tv_matmul_tile *tile) {
  int64_t terms = tv_round_up(shape->cascaded_k, tile->k_block) / tile->slices;
  if (terms <= TV_MAX_UNCASCADED_TERMS)
    return 1;
  int copies = 2;
  for (int64_t blocks = tv_ceil_divide(terms, tv_matmul_blocks.terms); blocks > tv_matmul_blocks.fan_in;
       copies++)
    blocks = tv_ceil_divide(blocks, tv_matmul_blocks.fan_in);
  return copies;
}

// Of 32 bits, in the loop over K: the accumulators, one k of both operands, and the next blocks.
static int item_registers(const tv_matmul_shape *shape, const tv_matmul_layout *layout) {
  const tv_matmul_tile *tile = &layout->tile;
  int bytes = (int)tv_max(shape->element_bytes, 4);
  int elements = accumulator_copies(shape, tile) * tile->item_rows * tile->item_columns + tile->item_rows +
                 tile->item_columns;
  return (elements * bytes + fetched_bytes(layout, bytes)) / 4 + TV_ITEM_OVERHEAD_REGISTERS +
         (shape->repeats_tile ? TV_REPEATED_TILE_REGISTERS : 0);
}

static int available_registers(const tv_target *target) {
  return target->hardware.maker == TV_AMD ? TV_AMD_REGISTERS_PER_ITEM : TV_REGISTERS_PER_ITEM;
}

static int64_t count_groups(const tv_matmul_shape *shape, const tv_matmul_tile *tile) {
  return shape->batch * tv_ceil_divide(shape->m, tile->rows) * tv_ceil_divide(shape->n, tile->columns);
}

static int64_t count_units(const tv_target *target) {
  return tv_max(target->hardware.worker_count / TV_THREADS_PER_UNIT, 1);
}

static double estimate_cycles(const tv_target *target, const tv_matmul_shape *shape,
                              const tv_matmul_layout *layout) {
  const tv_matmul_tile *tile = &layout->tile;
  int bytes = shape->element_bytes;
  double results = (double)tile->rows * tile->columns;
  double fetched = (double)(tile->rows + tile->columns) * tile->k_block;
  double read = (double)layout->items * tile->k_block / tile->slices * (tile->item_rows + tile->item_columns);
  double instructions = results * tile->k_block + read / layout->lanes + fetched * TV_FETCH_INSTS_PER_ELEMENT;
  double local_cycles = read * bytes / TV_UNIT_LOCAL_BYTES_PER_CYCLE;
  double global_cycles = fetched * bytes / TV_UNIT_GLOBAL_BYTES_PER_CYCLE;
  // Arithmetic hides most of the traffic, but not all.
  double block_cycles = fmax(instructions / TV_UNIT_INSTS_PER_CYCLE + (local_cycles + global_cycles) / 4,
                             fmax(local_cycles, global_cycles));

  int item_bytes = 4 * item_registers(shape, layout);
  int64_t resident = tv_max(TV_UNIT_REGISTER_BYTES / (item_bytes * layout->items), 1);
  int64_t per_unit = tv_ceil_divide(count_groups(shape, tile), count_units(target));
  double waves = (double)tv_ceil_divide(per_unit, resident);
  double k_loop =
      (double)tv_ceil_divide(shape->k, tile->k_block) *
      fmax((double)per_unit * block_cycles, waves * (TV_GLOBAL_LATENCY_CYCLES + block_cycles / 2));
  double epilogue =
      (double)per_unit * results * (tile->slices + 1) * bytes * 4 / TV_UNIT_LOCAL_BYTES_PER_CYCLE;
  return k_loop + epilogue + waves * TV_GLOBAL_LATENCY_CYCLES;
}

typedef struct {
  const tv_target *target;
  const tv_matmul_shape *shape;
  tv_matmul_layout best;
  double least_cycles;
} search;

// Slices fill the work-group, so that all matmuls have groups of one size.
static void try_block(search *state, int rows, int columns, int item_rows, int item_columns) {
  int bytes = state->shape->element_bytes;
  if (item_rows > rows || item_columns > columns)
    return;
  // Each work-group would read and write only a part of every sector.
  if (columns * bytes < TV_SECTOR_BYTES && columns < state->shape->n)
    return;
  int slices = state->target->hardware.max_group_size / (rows / item_rows * (columns / item_columns));
  for (int k_block = TV_MIN_GROUP_K_BLOCK; k_block <= TV_MAX_GROUP_K_BLOCK; k_block *= 2) {
    tv_matmul_layout layout;
    tv_matmul_tile tile = {rows, columns, item_rows, item_columns, k_block, slices};
    if (!lay_out(state->target, bytes, tile, &layout) ||
        fetched_bytes(&layout, bytes) > TV_MAX_ITEM_PREFETCH_BYTES ||
        item_registers(state->shape, &layout) > available_registers(state->target))
      continue;
    double cycles = estimate_cycles(state->target, state->shape, &layout);
    if (cycles < state->least_cycles) {
      state->least_cycles = cycles;
      state->best = layout;
    }
  }
}

bool tv_choose_matmul_layout(const tv_target *target, const tv_matmul_shape *shape,
                             tv_matmul_layout *out_layout) {
  const tv_matmul_tile *tuned = &target->tuning.matmul_tile;
  // It was tuned on a matmul that kept the whole device busy.
  if (lay_out(target, shape->element_bytes, *tuned, out_layout) && shape->m >= tuned->rows &&
      shape->n >= tuned->columns && count_groups(shape, tuned) >= count_units(target))
    return true;
  static const int item_sides[][2] = {{8, 8}, {8, 4}, {4, 8}, {4, 4}, {2, 2}};
  search state = {.target = target, .shape = shape, .least_cycles = INFINITY};
  for (int rows = 4; rows <= LONGEST_SIDE; rows *= 2)
    for (int columns = 4; columns <= LONGEST_SIDE; columns *= 2)
      for (int i = 0; i < TV_COUNT_OF(item_sides); i++)
        try_block(&state, rows, columns, item_sides[i][0], item_sides[i][1]);
  *out_layout = state.best;
  return state.best.items > 0;
}
