// A scatter of many updates that may collide, on threads and with no atomics. Tasks divide the array's rows
// into tiles (owner computes), the updates among private copies of the array (privatization), or both:
//
//   parallel for each span of blocks:   the range of its keys                             the inspector
//   parallel for each copy and tile:    fill the tile
//                                       for the copy's spans whose ranges meet the tile:  the executor
//                                         apply each block (scatter_block.c)
//   parallel for each tile:             join the copies, and apply the body and the epilogue
//
// Sorted and nearly sorted keys have short ranges, so they take one copy and many tiles. Others take as many
// copies as the shapes repay, and a tile for each thread beyond those. The number of tiles changes no bits,
// so it alone may follow the number of threads.
#include "compiler/codegen/cpu/scatter_block.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/codegen/math/formula.h"
#include "compiler/cost/launches.h"
#include "compiler/cost/loops.h"
#include "compiler/cost/scatters.h"
#include "compiler/decompose/scatter_rows.h"
#include "compiler/rewrite/reducer.h"

#include <math.h>

// Tiles and copies start at multiples of so many elements, so that tasks share no vector or cache line.
enum { UNIT = 16 };

typedef struct {
  tv_emitter *emitter;
  tv_scatter_blocks blocks;
  bool is_in_place;   // or else the array is a splat, which has no memory yet
  bool is_finished;   // the accumulators are the fusion's outputs
  int64_t copies;     // for keys that are not local
  int64_t streams;    // the arrays in each copy
  int64_t array_size; // in elements, with padding
  int64_t span_blocks, span_count;
  tv_kernel_buffer *ranges; // each span's first row and its end, or NULL
  double cycles;
  int64_t most_tiles;
} scatter;

static tv_inst *apply(const scatter *state, tv_kernel_op op, tv_inst *a, tv_inst *b) {
  return tv_k_binary(&state->emitter->builder, op, a, b);
}

static tv_inst *number(const scatter *state, int64_t value) {
  return tv_k_index(&state->emitter->builder, value);
}

// a * b / c
static tv_inst *scaled(const scatter *state, tv_inst *a, int64_t b, tv_inst *c) {
  return apply(state, TV_K_DIV, apply(state, TV_K_MUL, a, number(state, b)), c);
}

static const tv_index *open_loop(const scatter *state, tv_inst *begin, tv_inst *end, int64_t limit) {
  tv_indexer *indexer = &state->emitter->indexer;
  return tv_emit_for(state->emitter, tv_index_value(indexer, begin, 0, limit),
                     tv_index_value(indexer, end, 0, limit));
}

static const tv_index *open_span(const scatter *state, const tv_index *span) {
  tv_indexer *indexer = &state->emitter->indexer;
  const tv_index *begin = tv_index_scale(indexer, span, state->span_blocks);
  const tv_index *end = tv_index_offset(indexer, begin, state->span_blocks);
  return tv_emit_for(state->emitter, begin, tv_index_clamp(indexer, end, state->blocks.block_count));
}

static tv_inst *range_place(const scatter *state, tv_inst *span, bool is_end) {
  return apply(state, TV_K_ADD, apply(state, TV_K_MUL, span, number(state, 2)), number(state, is_end));
}

static tv_inst *load_range(const scatter *state, tv_inst *span, bool is_end) {
  return tv_k_load(&state->emitter->builder, state->ranges, range_place(state, span, is_end), 1);
}

// A dropped key is the greatest as unsigned and the least as signed, so it changes neither bound.
static void widen_range(const scatter *state, const tv_index *block, int64_t vectors,
                        tv_inst *const *bounds) {
  tv_emitter *emitter = state->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  int lanes = state->blocks.lanes;
  const tv_index *index = tv_index_add(indexer, tv_block_start(emitter, &state->blocks, block),
                                       tv_emit_count(emitter, vectors), lanes);
  tv_inst *keys = tv_emit_scatter_keys(emitter, &state->blocks,
                                       tv_index_add(indexer, index, tv_index_lane(indexer, lanes), 1));
  tv_k_set(builder, bounds[0], apply(state, TV_K_MIN, tv_k_get(builder, bounds[0]), keys));
  tv_k_set(builder, bounds[1],
           apply(state, TV_K_MAX, tv_k_get(builder, bounds[1]), tv_k_bitcast(builder, keys, TV_I32)));
  tv_emit_end(emitter);
}

static tv_inst *bound_of(const scatter *state, tv_inst *const *bounds, bool is_end) {
  tv_kernel_builder *builder = &state->emitter->builder;
  tv_inst *key = tv_k_fold_lanes(builder, is_end ? TV_K_MAX : TV_K_MIN, tv_k_get(builder, bounds[is_end]));
  return apply(state, TV_K_ADD, tv_k_convert(builder, key, TV_I64), number(state, is_end));
}

// A span whose first keys are already far apart gets all the rows as its range, and is read no further.
static void emit_inspector(scatter *state) {
  enum { PROBED_KEYS = 32 };
  tv_emitter *emitter = state->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  const tv_scatter_blocks *blocks = &state->blocks;
  state->ranges = tv_emit_workspace(emitter, TV_I64, 2 * state->span_count);
  const tv_index *span = tv_emit_task_loop(emitter, state->span_count, (double)blocks->key_count / 2);
  tv_inst *bounds[2];
  for (int i = 0; i < 2; i++)
    bounds[i] = tv_k_variable(
        builder, tv_k_splat(builder, tv_k_integer(builder, i ? TV_I32 : TV_U32, -1), blocks->lanes));
  widen_range(state, tv_index_scale(&emitter->indexer, span, state->span_blocks), PROBED_KEYS / blocks->lanes,
              bounds);
  tv_inst *spread = apply(state, TV_K_SUB, bound_of(state, bounds, true), bound_of(state, bounds, false));
  tv_inst *is_short = apply(state, TV_K_LE, spread, number(state, blocks->rows / 2));
  tv_emit_if(emitter, is_short);
  widen_range(state, open_span(state, span), blocks->block_keys / blocks->lanes, bounds);
  tv_emit_ends(emitter, 2);
  for (int i = 0; i < 2; i++)
    tv_k_store(builder, state->ranges, range_place(state, tv_index_emit(&emitter->indexer, span), i),
               tv_k_select(builder, is_short, bound_of(state, bounds, i), number(state, i * blocks->rows)));
  tv_emit_next_kernel(emitter);
}

static int64_t unit_rows(const scatter *state) {
  return UNIT / tv_gcd(UNIT, state->blocks.width);
}

// The tiles of each copy, where every one has to filter all the copy's keys.
static int64_t filtering_tiles(const scatter *state, int64_t copies) {
  const tv_scatter_blocks *blocks = &state->blocks;
  int64_t workers = state->emitter->target->hardware.worker_count;
  double divided = state->cycles / (double)blocks->key_count - blocks->key_cycles;
  int64_t tiles = tv_min(workers / copies, (int64_t)(divided * TV_MAX_FILTERS_PER_CYCLE));
  if (tiles < 2 || (blocks->unrolls && divided - divided / (double)tiles <= TV_SCATTER_FILTER_CYCLES))
    return 1;
  tiles *= tv_max((int64_t)(divided / TV_CHEAP_FILTER_CYCLES) / workers, 1);
  return tv_max(tv_min(tiles, state->most_tiles / copies), 1);
}

typedef struct {
  tv_inst *copies, *tiles;
} division;

// Each task finds the same division, from the mean length of a sample of the ranges.
static division divide(const scatter *state) {
  tv_kernel_builder *builder = &state->emitter->builder;
  division other = {number(state, state->copies), number(state, filtering_tiles(state, state->copies))};
  if (!state->ranges)
    return other;
  tv_inst *samples = number(state, tv_min(state->span_count, TV_SAMPLED_SCATTER_SPANS));
  tv_inst *total = tv_k_variable(builder, samples);
  tv_inst *span = scaled(state, tv_k_for(builder, number(state, 0), samples), state->span_count, samples);
  tv_inst *length = apply(state, TV_K_SUB, load_range(state, span, true), load_range(state, span, false));
  tv_k_set(
      builder, total,
      apply(state, TV_K_ADD, tv_k_get(builder, total), apply(state, TV_K_MAX, length, number(state, 0))));
  tv_k_end(builder);
  tv_inst *parts = scaled(state, samples, state->blocks.rows, tv_k_get(builder, total));

  // Whole rounds of the threads, once the ranges are short enough for one.
  int64_t round = tv_min(state->emitter->target->hardware.worker_count, state->most_tiles);
  tv_inst *rounds = apply(state, TV_K_DIV, parts, number(state, TV_MIN_TILE_SPANS * round));
  rounds = apply(state, TV_K_MIN, rounds, number(state, state->most_tiles / round));
  tv_inst *tiles = apply(state, TV_K_MAX, apply(state, TV_K_MUL, rounds, number(state, round)),
                         apply(state, TV_K_MIN, parts, number(state, round)));
  tiles = apply(state, TV_K_MAX, tiles, number(state, filtering_tiles(state, 1)));
  tv_inst *is_local = state->copies == 1
                          ? tv_k_bits(builder, TV_BOOL, true)
                          : apply(state, TV_K_LE, number(state, TV_MIN_LOCAL_SCATTER_PARTS), parts);
  return (division){tv_k_select(builder, is_local, number(state, 1), other.copies),
                    tv_k_select(builder, is_local, tiles, other.tiles)};
}

typedef struct {
  tv_inst *first_row, *end_row;
} tile;

static tile tile_of(const scatter *state, tv_inst *tile_number, tv_inst *tiles) {
  int64_t unit = unit_rows(state), units = tv_ceil_divide(state->blocks.rows, unit);
  tv_inst *next = apply(state, TV_K_ADD, tile_number, number(state, 1));
  tv_inst *end = apply(state, TV_K_MUL, scaled(state, next, units, tiles), number(state, unit));
  return (tile){apply(state, TV_K_MUL, scaled(state, tile_number, units, tiles), number(state, unit)),
                apply(state, TV_K_MIN, end, number(state, state->blocks.rows))};
}

// `place` is the index of the first lane.
typedef void tile_body(const scatter *state, const tv_index *index, tv_inst *place, tv_inst *argument);

static void emit_tile_loop(const scatter *state, tile own, tile_body *body, tv_inst *argument) {
  tv_emitter *emitter = state->emitter;
  tv_indexer *indexer = &emitter->indexer;
  const tv_scatter_blocks *blocks = &state->blocks;
  int64_t count = blocks->mapping.array->count;
  int lanes = (int)tv_min(tv_min(2LL * blocks->lanes, UNIT), emitter->target->hardware.max_lanes);
  if (count >= lanes) {
    const tv_index *first = tv_index_scale(
        indexer,
        open_loop(state, scaled(state, own.first_row, blocks->width, number(state, lanes)),
                  scaled(state, own.end_row, blocks->width, number(state, lanes)), count / lanes),
        lanes);
    body(state, tv_index_add(indexer, first, tv_index_lane(indexer, lanes), 1), tv_index_emit(indexer, first),
         argument);
    tv_emit_end(emitter);
  }
  int left = (int)(count % lanes);
  if (left) {
    tv_emit_if(emitter, apply(state, TV_K_EQ, own.end_row, number(state, blocks->rows)));
    body(state, tv_index_offset(indexer, tv_index_lane(indexer, left), count - left),
         number(state, count - left), argument);
    tv_emit_end(emitter);
  }
}

static void fill(const scatter *state, const tv_index *index, tv_inst *place, tv_inst *offset) {
  tv_emitter *emitter = state->emitter;
  const tv_scatter_blocks *blocks = &state->blocks;
  tv_kernel_buffer *accumulators = blocks->accumulators[0];
  tv_inst *value = blocks->reducer ? tv_partial_identity(emitter, blocks)
                                   : tv_emit(emitter, tv_operand(blocks->node, 0), index);
  value = tv_k_convert(&emitter->builder, value, accumulators->element);
  const tv_index *stream =
      tv_index_scale(&emitter->indexer, tv_emit_count(emitter, state->streams), state->array_size);
  offset = apply(state, TV_K_ADD, offset, tv_index_emit(&emitter->indexer, stream));
  tv_k_store(&emitter->builder, accumulators, apply(state, TV_K_ADD, offset, place),
             tv_k_splat(&emitter->builder, value, index->lanes));
  tv_emit_end(emitter);
}

static tv_inst *join_copies(const scatter *state, tv_inst *place, int lanes, tv_inst *copies) {
  tv_kernel_builder *builder = &state->emitter->builder;
  tv_kernel_buffer *accumulators = state->blocks.accumulators[0];
  tv_inst *first = tv_k_load(builder, accumulators, place, lanes);
  if (state->copies * state->streams == 1)
    return first;
  tv_inst *total = tv_k_variable(builder, first);
  tv_inst *arrays = apply(state, TV_K_MUL, copies, number(state, state->streams));
  tv_inst *offset =
      apply(state, TV_K_MUL, tv_k_for(builder, number(state, 1), arrays), number(state, state->array_size));
  tv_inst *next = tv_k_load(builder, accumulators, apply(state, TV_K_ADD, place, offset), lanes);
  tv_k_set(builder, total, tv_join_partials(state->emitter, &state->blocks, tv_k_get(builder, total), next));
  tv_k_end(builder);
  return tv_k_get(builder, total);
}

// An element with no update keeps its bits.
static void finish(const scatter *state, const tv_index *index, tv_inst *place, tv_inst *copies) {
  tv_emitter *emitter = state->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  const tv_scatter_blocks *blocks = &state->blocks;
  const tv_value *result = tv_result(blocks->node, 0);
  tv_inst *total = join_copies(state, place, index->lanes, copies);
  tv_inst *value = tv_partial_value(emitter, blocks, total);
  if (blocks->reducer) {
    tv_inst *old = state->is_in_place ? tv_emit_load_output(emitter, result, index)
                                      : tv_emit(emitter, tv_operand(blocks->node, 0), index);
    tv_emit_region(emitter, blocks->node->regions.items[0], (tv_inst *[]){old, value}, &value);
    tv_inst *is_kept = apply(state, TV_K_EQ, as_signed(builder, total),
                             as_signed(builder, tv_partial_identity(emitter, blocks)));
    value = state->is_in_place ? tv_k_select(builder, is_kept, old, value) : value;
  }
  tv_emit_bind(emitter, result, index, value);
  tv_emit_outputs(emitter, &emitter->fusion->final_outputs, index);
}

static tv_inst *meets(const scatter *state, tv_inst *span, tile own) {
  if (!state->ranges)
    return tv_k_bits(&state->emitter->builder, TV_BOOL, true);
  return apply(state, TV_K_AND, apply(state, TV_K_LT, load_range(state, span, false), own.end_row),
               apply(state, TV_K_LT, own.first_row, load_range(state, span, true)));
}

// Tries the kernel for sorted keys, if the ranges that meet the tile ascend. Gives whether the tile is done.
static tv_inst *try_sorted_rows(const scatter *state, tile own) {
  tv_emitter *emitter = state->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  const tv_scatter_blocks *blocks = &state->blocks;
  if (!state->ranges || state->is_in_place || blocks->reducer || blocks->unrolls)
    return tv_k_bits(builder, TV_BOOL, false);
  tv_inst *first_key = tv_k_variable(builder, number(state, blocks->key_count));
  tv_inst *end_key = tv_k_variable(builder, number(state, 0)),
          *last_row = tv_k_variable(builder, number(state, 0));
  tv_inst *is_sorted = tv_k_variable(builder, tv_k_bits(builder, TV_BOOL, true));
  const tv_index *span = tv_emit_count(emitter, state->span_count);
  tv_inst *at = tv_index_emit(&emitter->indexer, span);
  tv_emit_if(emitter, meets(state, at, own));
  tv_inst *ascends = apply(state, TV_K_LE, tv_k_get(builder, last_row), load_range(state, at, false));
  tv_k_set(builder, is_sorted, apply(state, TV_K_AND, tv_k_get(builder, is_sorted), ascends));
  tv_k_set(builder, last_row, apply(state, TV_K_SUB, load_range(state, at, true), number(state, 1)));
  tv_inst *start = tv_index_emit(&emitter->indexer, tv_block_start(emitter, blocks, open_span(state, span)));
  tv_k_set(builder, first_key, apply(state, TV_K_MIN, tv_k_get(builder, first_key), start));
  tv_k_set(builder, end_key, apply(state, TV_K_ADD, start, number(state, blocks->block_keys)));
  tv_emit_ends(emitter, 3);
  tv_emit_if(emitter, tv_k_get(builder, is_sorted));
  tv_k_set(builder, is_sorted,
           tv_emit_sorted_rows(emitter, blocks, tv_k_get(builder, first_key), tv_k_get(builder, end_key),
                               own.first_row, own.end_row));
  tv_emit_end(emitter);
  return tv_k_get(builder, is_sorted);
}

static void emit_share(const scatter *state, division chosen, tv_inst *share) {
  tv_emitter *emitter = state->emitter;
  tv_inst *copy = state->copies > 1 ? apply(state, TV_K_DIV, share, chosen.tiles) : number(state, 0);
  tv_inst *offset = apply(state, TV_K_MUL, copy, number(state, state->streams * state->array_size));
  tile own =
      tile_of(state, apply(state, TV_K_SUB, share, apply(state, TV_K_MUL, copy, chosen.tiles)), chosen.tiles);
  tv_emit_if(emitter, tv_k_not(&emitter->builder, try_sorted_rows(state, own)));
  if (state->blocks.reducer || !state->is_in_place)
    emit_tile_loop(state, own, fill, offset);
  tv_inst *next_copy = apply(state, TV_K_ADD, copy, number(state, 1));
  const tv_index *span =
      open_loop(state, scaled(state, copy, state->span_count, chosen.copies),
                scaled(state, next_copy, state->span_count, chosen.copies), state->span_count);
  tv_emit_if(emitter, meets(state, tv_index_emit(&emitter->indexer, span), own));
  tv_emit_scatter_block(emitter, &state->blocks, open_span(state, span), own.first_row, own.end_row, offset);
  tv_emit_ends(emitter, 3);
  if (state->copies == 1 && !state->is_finished)
    emit_tile_loop(state, own, finish, chosen.copies);
  tv_emit_end(emitter);
}

// There may be fewer shares than tasks. They are spread evenly, since a thread takes neighbouring tasks.
static void emit_executor(const scatter *state) {
  tv_emitter *emitter = state->emitter;
  int64_t tasks = state->copies * filtering_tiles(state, state->copies);
  tasks = state->ranges ? tv_max(tasks, state->most_tiles) : tasks;
  tv_inst *task = tv_index_emit(&emitter->indexer, tv_emit_tasks(emitter, tasks));
  emitter->builder.kernel->work = tv_work_of(state->cycles);
  division chosen = divide(state);
  if (!state->ranges) {
    emit_share(state, chosen, task);
    return;
  }
  tv_inst *shares = apply(state, TV_K_MUL, chosen.copies, chosen.tiles);
  tv_inst *begin = apply(state, TV_K_ADD, apply(state, TV_K_MUL, task, shares), number(state, tasks - 1));
  tv_inst *share = apply(state, TV_K_DIV, begin, number(state, tasks));
  tv_inst *end = apply(state, TV_K_DIV, apply(state, TV_K_ADD, begin, shares), number(state, tasks));
  tv_emit_if(emitter, apply(state, TV_K_LT, share, end));
  emit_share(state, chosen, share);
  tv_emit_end(emitter);
}

// Of a pass over the array.
static double pass_cycles(const scatter *state) {
  return (double)tv_type_bytes(state->blocks.mapping.array) / 16;
}

static int64_t count_tiles(const scatter *state, double cycles) {
  const tv_target *target = state->emitter->target;
  int64_t tiles = tv_min(tv_work_of(cycles) / tv_dispatch_cycles(target),
                         (int64_t)TV_LOOP_TASKS_PER_WORKER * target->hardware.worker_count);
  return tv_max(tv_min(tiles, tv_ceil_divide(state->blocks.rows, unit_rows(state))), 1);
}

static void emit_join(const scatter *state) {
  tv_emitter *emitter = state->emitter;
  double cycles = pass_cycles(state) * (double)(state->copies + 1);
  int64_t tiles = count_tiles(state, cycles);
  tv_inst *task = tv_index_emit(&emitter->indexer, tv_emit_tasks(emitter, tiles));
  emitter->builder.kernel->work = tv_work_of(cycles);
  emit_tile_loop(state, tile_of(state, task, number(state, tiles)), finish, divide(state).copies);
}

// The op of a body that is one reducer, whose result may be canonicalized.
static const tv_node *find_reducer(const tv_block *body) {
  tv_block bare = *body;
  const tv_node *last = tv_defined_by(body->results.items[0], TV_OP_CANONICALIZE);
  bare.results = last ? last->operands : body->results;
  tv_op op;
  return tv_match_reducer(&bare, &op) ? bare.results.items[0]->node : NULL;
}

static void choose_accumulators(scatter *state) {
  tv_emitter *emitter = state->emitter;
  tv_scatter_blocks *blocks = &state->blocks;
  const tv_values *outputs = &emitter->fusion->final_outputs;
  const tv_value *result = tv_result(blocks->node, 0);
  int64_t row_bytes = blocks->width * tv_elements[result->type->element].bytes;
  int64_t copies = tv_scatter_copies(blocks->key_count, blocks->rows, row_bytes);
  copies = tv_min(copies / tv_scatter_shape_of(blocks->node).lines, blocks->block_count);
  if (blocks->rows / TV_MAX_PARTIAL_ROWS_PER_KEY <= blocks->key_count &&
      (row_bytes <= TV_MAX_NARROW_ROW_BYTES || copies > 1))
    blocks->reducer = find_reducer(blocks->node->regions.items[0]);
  state->copies = blocks->reducer ? tv_max(copies, 1) : 1;
  // The extra unit keeps the copies out of each other's cache sets.
  state->array_size = tv_round_up(result->type->count, UNIT) + UNIT;
  if (blocks->reducer && blocks->rows * row_bytes <= TV_MAX_STREAM_COPY_BYTES &&
      blocks->key_count / state->copies / TV_SCATTER_STREAMS >= TV_MIN_KEYS_PER_STREAM_ROW * blocks->rows)
    blocks->stream_stride = state->array_size;
  state->streams = blocks->stream_stride ? TV_SCATTER_STREAMS : 1;
  state->is_finished =
      !blocks->reducer && (state->is_in_place || (outputs->count == 1 && outputs->items[0] == result));
  blocks->accumulators = TV_NEW_ARRAY(emitter->arena, tv_kernel_buffer *, outputs->count);
  for (int i = 0; i < outputs->count; i++)
    blocks->accumulators[i] = emitter->builder.kernel->arguments.items[emitter->fusion->inputs.count + i];
  tv_element element = blocks->reducer ? tv_partial_identity(emitter, blocks)->type.element
                                       : tv_stored_element(result->type->element);
  if (blocks->reducer || blocks->accumulators[0]->element != element)
    blocks->accumulators[0] =
        tv_emit_workspace(emitter, element, state->copies * state->streams * state->array_size);
}

void tv_lower_blocked_scatter(tv_emitter *emitter) {
  scatter state = {.emitter = emitter, .blocks = tv_plan_scatter_blocks(emitter)};
  const tv_scatter_blocks *blocks = &state.blocks;
  state.is_in_place = tv_updated_operand_count(blocks->node) > 0;
  choose_accumulators(&state);
  state.cycles = (blocks->key_cycles + blocks->row_cycles) * (double)blocks->key_count;
  if (blocks->reducer || !state.is_in_place)
    state.cycles += pass_cycles(&state) * (double)(state.copies + 1);
  bool is_small = state.copies == 1 &&
                  state.cycles < (double)(TV_MIN_SCATTER_TILES * tv_dispatch_cycles(emitter->target));
  state.most_tiles = is_small ? 1 : count_tiles(&state, state.cycles);

  bool inspects = state.copies > 1
                      ? !tv_are_copies_cheap(state.copies, blocks->key_count, blocks->rows)
                      : state.most_tiles > 1 && blocks->block_count >= TV_MIN_LOCAL_SCATTER_PARTS;
  // Each tile tests every span's range, and stages a span at each border twice. A square root balances those.
  state.span_blocks =
      inspects ? (int64_t)ceil(sqrt((double)blocks->block_count / TV_SCATTER_BLOCK_KEYS / 2)) : 1;
  state.span_count = tv_ceil_divide(blocks->block_count, state.span_blocks);
  if (inspects)
    emit_inspector(&state);
  emit_executor(&state);
  if (state.copies > 1) {
    tv_emit_next_kernel(emitter);
    emit_join(&state);
  }
}
