// The operands keep the engine's type in local memory, and each sub-group holds a rectangle of fragments of
// the sums. The K loop is software-pipelined:
//
//   fetch K block 0, and store it in local memory; barrier
//   for each K block but the last:
//     fetch the next block; multiply this one; store the next in the other buffer; barrier
//   multiply the last block
//   for each row of a sub-group's fragments:
//     local = those sums; barrier
//     store epilogue(local)
//
// Results go through local memory so that the epilogue is emitted once, and its accesses coalesce.
#include "compiler/codegen/gpu/engine_matmul.h"

#include "compiler/codegen/common/epilogue.h"
#include "compiler/cost/matrix_engines.h"

#include <math.h>

enum { LONGEST_SIDE = 256, ACCESS_WORDS = 4 };

static int fragment_side(const tv_engine_tile *tile, int side) {
  return tv_fragment_size(tile->engine, TV_SUM_FRAGMENT, side);
}

static int subgroup_side(const tv_engine_tile *tile, int side) {
  return tile->sizes[side] / tile->subgroups[side];
}

// Of one sub-group, along a side.
static int fragment_count(const tv_engine_tile *tile, int side) {
  return subgroup_side(tile, side) / fragment_side(tile, side);
}

static int buffer_words(const tv_engine_tile *tile) {
  return tile->blocks[0].words + tile->blocks[1].words;
}

// Padded so that the rows which a sub-group stores together fall in different banks.
static int result_pitch(const tv_engine_tile *tile) {
  int padding = fragment_side(tile, 1);
  for (const char *bit = tile->engine->layouts[TV_SUM_FRAGMENT][0]; *bit && !tv_is_item_bit(*bit); bit++)
    padding /= 2;
  return tile->sizes[1] + (int)tv_max(padding, ACCESS_WORDS);
}

static int rows_in_round(const tv_engine_tile *tile) {
  return tile->subgroups[0] * fragment_side(tile, 0);
}

static int scratch_words(const tv_engine_tile *tile) {
  return (int)tv_max((int64_t)tile->buffers * buffer_words(tile),
                     (int64_t)rows_in_round(tile) * result_pitch(tile));
}

typedef struct {
  const tv_target *target;
  const tv_matmul_shape *shape;
  tv_operand_layout layouts[2];
  tv_engine_tile best;
  double least_cycles;
} search;

static double estimate_cycles(const search *state, const tv_engine_tile *tile) {
  const tv_matmul_shape *shape = state->shape;
  double results = (double)tile->sizes[0] * tile->sizes[1];
  double line_bytes = (double)tile->k_block * tv_elements[tile->engine->operand].bytes;
  double fetched = (tile->sizes[0] + tile->sizes[1]) * line_bytes;
  double read = (tile->sizes[0] * tile->subgroups[1] + tile->sizes[1] * tile->subgroups[0]) * line_bytes;
  double block_cycles =
      fmax(results * line_bytes / TV_UNIT_ENGINE_BYTES_PER_CYCLE, fetched / TV_UNIT_CACHE_BYTES_PER_CYCLE) +
      (fetched + read) / TV_UNIT_FRAGMENT_BYTES_PER_CYCLE;
  int64_t groups =
      shape->batch * tv_ceil_divide(shape->m, tile->sizes[0]) * tv_ceil_divide(shape->n, tile->sizes[1]);
  int64_t per_unit =
      tv_ceil_divide(groups, tv_max(state->target->hardware.worker_count / TV_THREADS_PER_UNIT, 1));
  double waves = (double)tv_ceil_divide(per_unit, TV_RESIDENT_ENGINE_GROUPS);
  return (double)(tv_ceil_divide(shape->k, tile->k_block) + 1) *
             fmax((double)per_unit * block_cycles, waves * (TV_CACHE_LATENCY_CYCLES + block_cycles / 2)) +
         (double)per_unit * results * sizeof(float) / TV_UNIT_CACHE_BYTES_PER_CYCLE;
}

// Takes the longest K block that fits.
static void try_tile(search *state, tv_engine_tile tile) {
  const tv_matrix_engine *engine = tile.engine;
  int sums = tile.sizes[0] * tile.sizes[1] / tile.items,
      step = tv_fragment_size(engine, TV_LHS_FRAGMENT, TV_K_AXIS);
  if (!fragment_count(&tile, 0) || !fragment_count(&tile, 1) ||
      sums * TV_REGISTERS_PER_ENGINE_SUM > engine->family->registers + 1)
    return;
  int64_t longest = (int64_t)TV_MAX_ITEM_BLOCK_BYTES * tile.items /
                    ((int64_t)(tile.sizes[0] + tile.sizes[1]) * tv_elements[engine->operand].bytes);
  longest = tv_min(longest, tv_round_up_to_power_of_two(tv_max(state->shape->k, step)));
  for (tile.k_block = (int)tv_round_down_to_power_of_two(tv_max(longest, 1)); tile.k_block >= step;
       tile.k_block /= 2) {
    for (int side = 0; side < 2; side++)
      tile.blocks[side] = tv_plan_staged_block(&(tv_block_request){engine,
                                                                   side,
                                                                   {tile.sizes[side], tile.k_block},
                                                                   subgroup_side(&tile, side),
                                                                   tile.items,
                                                                   NULL,
                                                                   state->layouts[side]});
    int64_t room = state->target->hardware.max_scratch_bytes / 64 * 64 / 4;
    int64_t share = engine->family->unit_local_kib * 1024LL / 4 / TV_RESIDENT_ENGINE_GROUPS;
    tile.buffers = state->shape->k > tile.k_block && 2LL * buffer_words(&tile) <= tv_min(room, share) ? 2 : 1;
    if (scratch_words(&tile) > room)
      continue;
    double cycles = estimate_cycles(state, &tile);
    if (cycles < state->least_cycles) {
      state->least_cycles = cycles;
      state->best = tile;
    }
    return;
  }
}

bool tv_choose_engine_tile(const tv_emitter *emitter, const tv_matmul_shape *shape,
                           tv_engine_tile *out_tile) {
  const tv_node *node = emitter->fusion->roots.items[0];
  bool allows_tf32 = node->op == TV_OP_MATMUL && tv_node_integer(node, TV_ATTR_ALLOWS_TF32);
  const tv_matrix_engine *engine =
      tv_choose_engine(emitter, tv_operand(node, 0), tv_operand(node, 1), allows_tf32);
  if (!engine || tv_min(tv_min(shape->m, shape->n), shape->k) < TV_MIN_ENGINE_SIDE)
    return false;
  search state = {.target = emitter->target, .shape = shape, .least_cycles = INFINITY};
  for (int side = 0; side < 2; side++)
    state.layouts[side] = tv_examine_block_source(emitter, tv_operand(node, side), 2 - side);
  tv_forbid_ragged_vectors(node, &state.layouts[0], &state.layouts[1]);
  int items = emitter->target->hardware.max_group_size, subgroups = items / engine->family->subgroup_size;
  for (int rows = TV_MIN_ENGINE_SIDE; rows <= LONGEST_SIDE; rows *= 2)
    for (int columns = TV_MIN_ENGINE_SIDE; columns <= LONGEST_SIDE; columns *= 2)
      for (int down = 1; down <= subgroups; down *= 2)
        try_tile(&state, (tv_engine_tile){.engine = engine,
                                          .items = items,
                                          .sizes = {rows, columns},
                                          .subgroups = {down, subgroups / down}});
  *out_tile = state.best;
  return state.best.engine != NULL;
}

typedef struct {
  tv_emitter *emitter;
  tv_kernel_builder *builder;
  tv_indexer *indexer;
  const tv_node *node;
  const tv_engine_tile *tile;
  const tv_engine_tile_place *place;
  const tv_index *positions[2]; // of the sub-group, among those along each side
  tv_kernel_buffer *scratch;
  tv_inst **sums; // variables, by row and column of fragments
} tile_emitter;

static const tv_index *join(const tile_emitter *p, const tv_index *major, int64_t stride,
                            const tv_index *minor) {
  return tv_index_add(p->indexer, minor, major, stride);
}

static tv_block_place place_of(const tile_emitter *p, const tv_index *block, int side) {
  const tv_index *buffer = tv_index_remainder(p->indexer, block, p->tile->buffers);
  return (tv_block_place){p->scratch,
                          join(p, buffer, buffer_words(p->tile),
                               tv_index_constant(p->indexer, side ? p->tile->blocks[0].words : 0))};
}

static void fetch(const tile_emitter *p, const tv_index *block, tv_fetched_block *out_fetched) {
  const tv_engine_tile_place *place = p->place;
  for (int side = 0; side < 2; side++) {
    const tv_value *operand = tv_operand(p->node, side);
    const int64_t *dims = operand->type->dims;
    tv_block_source source = {
        .value = operand,
        .first = tv_index_scale(p->indexer, place->matrices[side], dims[1] * dims[2]),
        .sizes = {dims[1 + side], dims[2 - side]},
        .strides = {side ? 1 : dims[2], side ? dims[2] : 1},
        .starts = {place->starts[side], join(p, block, p->tile->k_block, place->first_term)},
        .k_end = join(p, place->first_term, 1, place->term_count)};
    out_fetched[side] = tv_fetch_block(p->emitter, &p->tile->blocks[side], place->item, &source);
  }
}

static void store(const tile_emitter *p, const tv_index *block, const tv_fetched_block *fetched) {
  for (int side = 0; side < 2; side++)
    tv_store_block(p->emitter, &p->tile->blocks[side], p->place->item, &fetched[side],
                   place_of(p, block, side));
  tv_k_barrier(p->builder);
}

// The side with fewer registers stays in them, while the other's fragments come one at a time.
static void multiply(const tile_emitter *p, const tv_index *block) {
  const tv_engine_tile *tile = p->tile;
  tv_fragment_reader readers[2];
  int counts[2], at[2];
  for (int side = 0; side < 2; side++) {
    readers[side] = tv_begin_fragments(p->emitter, &tile->blocks[side], p->place->item, p->positions[side],
                                       place_of(p, block, side));
    counts[side] = fragment_count(tile, side);
  }
  int kept = counts[1] * tv_fragment_words(tile->engine, 1) <= counts[0] * tv_fragment_words(tile->engine, 0);
  for (int step = 0; step < tile->k_block / tv_fragment_size(tile->engine, TV_LHS_FRAGMENT, TV_K_AXIS);
       step++) {
    for (at[!kept] = 0; at[!kept] < counts[!kept]; at[!kept]++) {
      for (at[kept] = 0; at[kept] < counts[kept]; at[kept]++) {
        tv_inst *lhs = tv_read_fragment(&readers[0], at[0], step);
        tv_inst *rhs = tv_read_fragment(&readers[1], at[1], step);
        tv_inst *sum = p->sums[at[0] * counts[1] + at[1]];
        tv_k_set(p->builder, sum, tv_k_mma(p->builder, tile->engine, lhs, rhs, tv_k_get(p->builder, sum)));
      }
    }
  }
}

static void emit_k_loop(const tile_emitter *p) {
  const tv_index *zero = tv_index_constant(p->indexer, 0), *terms = p->place->term_count;
  const tv_index *last = tv_index_quotient(
      p->indexer, tv_index_clamp(p->indexer, tv_index_offset(p->indexer, terms, -1), terms->max),
      p->tile->k_block);
  tv_fetched_block fetched[2];
  fetch(p, zero, fetched);
  store(p, zero, fetched);
  if (last != zero) {
    const tv_index *block = tv_emit_for(p->emitter, zero, last),
                   *next = tv_index_offset(p->indexer, block, 1);
    fetch(p, next, fetched);
    multiply(p, block);
    if (p->tile->buffers == 1)
      tv_k_barrier(p->builder);
    store(p, next, fetched);
    tv_emit_end(p->emitter);
  }
  multiply(p, last);
}

// A round's results lie in local memory as [row of sub-groups][row of a fragment][column].
static void store_sums(const tile_emitter *p, int fragment_row) {
  const tv_engine_tile *tile = p->tile;
  const char *const *layouts = tile->engine->layouts[TV_SUM_FRAGMENT];
  const tv_index *row = join(p, p->positions[0], fragment_side(tile, 0),
                             tv_item_coordinate(p->indexer, layouts[0], p->place->item));
  const tv_index *column = join(p, p->positions[1], subgroup_side(tile, 1),
                                tv_item_coordinate(p->indexer, layouts[1], p->place->item));
  const tv_index *first = join(p, row, result_pitch(tile), column);
  int lanes = tv_adjacent_sums(layouts[1]);
  for (int i = 0; i < fragment_count(tile, 1); i++) {
    tv_inst *sums = tv_k_get(p->builder, p->sums[fragment_row * fragment_count(tile, 1) + i]);
    sums = tv_k_bitcast(p->builder, sums, TV_U32);
    for (int element = 0; element < sums->type.lanes; element += lanes) {
      int offset = tv_fragment_coordinate(layouts[0], 0, element) * result_pitch(tile) +
                   i * fragment_side(tile, 1) + tv_fragment_coordinate(layouts[1], 0, element);
      tv_k_store(p->builder, p->scratch,
                 tv_index_emit(p->indexer, tv_index_offset(p->indexer, first, offset)),
                 tv_k_lanes(p->builder, sums, element, lanes));
    }
  }
}

static void emit_epilogue(const tile_emitter *p, const tv_index *round) {
  const tv_engine_tile *tile = p->tile;
  const tv_engine_tile_place *place = p->place;
  tv_indexer *indexer = p->indexer;
  const tv_type *type = tv_result(p->node, 0)->type;
  int elements = rows_in_round(tile) * tile->sizes[1], height = fragment_side(tile, 0);
  int lanes = (int)tv_gcd(type->dims[2], tv_min(ACCESS_WORDS, elements / tile->items));
  const tv_index *number =
      join(p, tv_emit_count(p->emitter, elements / lanes / tile->items), tile->items, place->item);
  const tv_index *line = tv_index_quotient(indexer, number, tile->sizes[1] / lanes);
  const tv_index *column =
      tv_index_scale(indexer, tv_index_remainder(indexer, number, tile->sizes[1] / lanes), lanes);
  tv_inst *sums = tv_k_load(p->builder, p->scratch,
                            tv_index_emit(indexer, join(p, line, result_pitch(tile), column)), lanes);

  const tv_index *row =
      join(p, tv_index_quotient(indexer, line, height), subgroup_side(tile, 0), place->starts[0]);
  row = join(p, round, height, join(p, row, 1, tv_index_remainder(indexer, line, height)));
  row = tv_emit_if_below(p->emitter, row, type->dims[1]);
  const tv_index *vector = tv_index_quotient(indexer, join(p, place->starts[1], 1, column), lanes);
  vector = tv_emit_if_below(p->emitter, vector, type->dims[2] / lanes);
  tv_emit_if(p->emitter, place->row_end ? tv_index_emit_less(indexer, join(p, place->row_end, -1, row), 0)
                                        : tv_k_bits(p->builder, TV_BOOL, true));
  const tv_index *index = join(p, join(p, place->batch, type->dims[1], row), type->dims[2],
                               join(p, vector, lanes, tv_index_lane(indexer, lanes)));
  tv_emit_epilogue(p->emitter, index, tv_k_bitcast(p->builder, sums, type->element));
  tv_emit_ends(p->emitter, 4);
}

void tv_emit_engine_tile(tv_emitter *emitter, const tv_engine_tile *tile, const tv_engine_tile_place *place) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *subgroup = tv_index_quotient(indexer, place->item, tile->engine->family->subgroup_size);
  int rounds = fragment_count(tile, 0), count = rounds * fragment_count(tile, 1);
  tile_emitter p = {.emitter = emitter,
                    .builder = builder,
                    .indexer = indexer,
                    .node = emitter->fusion->roots.items[0],
                    .tile = tile,
                    .place = place,
                    .positions = {tv_index_quotient(indexer, subgroup, tile->subgroups[1]),
                                  tv_index_remainder(indexer, subgroup, tile->subgroups[1])},
                    .scratch = tv_k_scratch(builder, TV_U32, scratch_words(tile)),
                    .sums = TV_NEW_ARRAY(emitter->arena, tv_inst *, count)};
  for (int i = 0; i < count; i++)
    p.sums[i] = tv_k_variable(builder, tv_k_zero_sums(builder, tile->engine));
  emit_k_loop(&p);

  const tv_index *round = tv_emit_count(emitter, rounds);
  tv_k_barrier(builder);
  for (int i = 0; i < rounds; i++) {
    tv_emit_if(emitter, tv_k_binary(builder, TV_K_EQ, tv_index_emit(indexer, round), tv_k_index(builder, i)));
    store_sums(&p, i);
    tv_emit_end(emitter);
  }
  tv_k_barrier(builder);
  emit_epilogue(&p, round);
  tv_emit_end(emitter);
}
