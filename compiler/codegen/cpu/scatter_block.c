// A block's keys, and its updates if they are scalars, are computed in vectors. Then:
//
//   if its keys span a few rows:         a masked reduction for each row
//   else if the task owns all its keys:  accumulator[key] = body(accumulator[key], update), unrolled
//   else:                                branchless stream compaction of those that it owns, and the same
//
// A run of equal keys is a chain of store-to-load dependencies. So where updates may be reordered, several
// parts of the block are interleaved. Neither that order nor the first test depends on what the task owns.
#include "compiler/codegen/cpu/scatter_block.h"

#include "compiler/codegen/common/views.h"
#include "compiler/codegen/math/elementwise.h"
#include "compiler/codegen/math/formula.h"
#include "compiler/cost/scatters.h"
#include "compiler/decompose/scatter_rows.h"
#include "compiler/rewrite/reducer.h"

enum { MOST_LANES = 32 }; // a block is a multiple

static int result_count(const tv_scatter_blocks *blocks) {
  return blocks->node->results.count;
}

static tv_element element_of(const tv_scatter_blocks *blocks, int result) {
  return tv_result(blocks->node, result)->type->element;
}

// Integers in the floats' order take one instruction for each update, where NaNs and zeros would take
// several.
static bool orders_floats(const tv_scatter_blocks *blocks) {
  tv_element element = element_of(blocks, 0);
  return blocks->reducer && (element == TV_F32 || element == TV_F64) &&
         (blocks->reducer->op == TV_OP_MINIMUM || blocks->reducer->op == TV_OP_MAXIMUM);
}

static tv_inst *to_stored(tv_emitter *emitter, const tv_scatter_blocks *blocks, tv_inst *value) {
  tv_kernel_builder *builder = &emitter->builder;
  if (!orders_floats(blocks))
    return tv_k_convert(builder, value, tv_stored_element(value->type.element));
  tv_element integer = tv_integer_element(tv_elements[value->type.element].bits, true);
  tv_op opposite = blocks->reducer->op == TV_OP_MAXIMUM ? TV_OP_MINIMUM : TV_OP_MAXIMUM;
  return tv_k_select(builder, tv_k_binary(builder, TV_K_NE, value, value),
                     tv_k_bits(builder, integer, tv_reducer_identity(opposite, integer)),
                     total_order_key(builder, value));
}

tv_inst *tv_partial_value(tv_emitter *emitter, const tv_scatter_blocks *blocks, tv_inst *partial) {
  if (orders_floats(blocks)) // the key is its own inverse
    return tv_k_bitcast(&emitter->builder, total_order_key(&emitter->builder, partial),
                        element_of(blocks, 0));
  return tv_emit_from_stored(emitter, partial, element_of(blocks, 0));
}

tv_inst *tv_partial_identity(tv_emitter *emitter, const tv_scatter_blocks *blocks) {
  tv_element element = element_of(blocks, 0);
  tv_op op = blocks->reducer->op;
  // Only a negative zero leaves every float as it is.
  uint64_t bits = op == TV_OP_ADD ? tv_encode_real(element, -0.0) : tv_reducer_identity(op, element);
  return to_stored(emitter, blocks, tv_k_bits(&emitter->builder, tv_carrier_element(element), bits));
}

tv_inst *tv_join_partials(tv_emitter *emitter, const tv_scatter_blocks *blocks, tv_inst *a, tv_inst *b) {
  if (orders_floats(blocks))
    return tv_k_binary(&emitter->builder, blocks->reducer->op == TV_OP_MAXIMUM ? TV_K_MAX : TV_K_MIN, a, b);
  tv_inst *operands[] = {tv_partial_value(emitter, blocks, a), tv_partial_value(emitter, blocks, b)};
  return to_stored(emitter, blocks, tv_emit_elementwise(&emitter->builder, blocks->reducer, operands));
}

static tv_inst *load_at(tv_emitter *emitter, tv_kernel_buffer *buffer, const tv_index *index) {
  tv_indexer *indexer = &emitter->indexer;
  return tv_k_load(&emitter->builder, buffer, tv_index_emit(indexer, tv_index_in_lane(indexer, index, 0)),
                   index->lanes);
}

static void store_at(tv_emitter *emitter, tv_kernel_buffer *buffer, const tv_index *index, tv_inst *value) {
  tv_indexer *indexer = &emitter->indexer;
  int64_t step;
  int lanes = tv_index_lane_step(index, &step) && step == 1 ? index->lanes : 1;
  value = tv_k_convert(&emitter->builder, value, buffer->element);
  for (int lane = 0; lane < index->lanes; lane += lanes)
    tv_k_store(&emitter->builder, buffer, tv_index_emit(indexer, tv_index_in_lane(indexer, index, lane)),
               tv_k_lanes(&emitter->builder, value, lane, lanes));
}

tv_inst *tv_emit_scatter_keys(tv_emitter *emitter, const tv_scatter_blocks *blocks, const tv_index *index) {
  if (blocks->stored_keys)
    return load_at(emitter, blocks->stored_keys, index);
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  tv_inst *fits;
  const tv_index *place = tv_indexed_window_index(emitter, &blocks->mapping,
                                                  tv_index_scale(indexer, index, blocks->width), &fits);
  tv_inst *keys = tv_k_convert(
      builder, tv_emit_number(emitter, tv_index_quotient(indexer, place, blocks->width)), TV_U32);
  return tv_k_splat(builder, tv_k_select(builder, fits, keys, tv_k_integer(builder, TV_U32, -1)),
                    index->lanes);
}

static tv_inst *emit_update(tv_emitter *emitter, const tv_scatter_blocks *blocks, int result,
                            const tv_index *index) {
  if (blocks->stored_updates)
    return tv_emit_from_stored(emitter, load_at(emitter, blocks->stored_updates[result], index),
                               element_of(blocks, result));
  return tv_emit(emitter, tv_operand(blocks->node, result_count(blocks) + 1 + result), index);
}

// The stores are left out of a trial.
typedef struct {
  const tv_scatter_blocks *blocks;
  tv_kernel_buffer *keys, **updates;
} storing;

static void store_keys_and_updates(tv_emitter *emitter, const tv_index *index, void *context) {
  const storing *to = context;
  tv_inst *keys = tv_emit_scatter_keys(emitter, to->blocks, index);
  if (to->keys)
    store_at(emitter, to->keys, index, keys);
  for (int i = 0; to->blocks->width == 1 && i < result_count(to->blocks); i++) {
    tv_inst *update = emit_update(emitter, to->blocks, i, index);
    if (to->keys)
      store_at(emitter, to->updates[i], index, update);
  }
}

static void store_whole(tv_emitter *emitter, tv_scatter_blocks *blocks, tv_domain *domain) {
  storing to = {blocks, tv_emit_workspace(emitter, TV_U32, blocks->key_count), NULL};
  if (blocks->width == 1)
    to.updates = TV_NEW_ARRAY(emitter->arena, tv_kernel_buffer *, result_count(blocks));
  for (int i = 0; to.updates && i < result_count(blocks); i++)
    to.updates[i] = tv_emit_workspace(emitter, tv_stored_element(element_of(blocks, i)), blocks->key_count);
  tv_schedule schedule = tv_schedule_refined(emitter, domain);
  tv_emit_parallel_loops(emitter, &schedule, store_keys_and_updates, &to);
  tv_emit_next_kernel(emitter);
  blocks->stored_keys = to.keys;
  blocks->stored_updates = to.updates;
}

// The task's number stands for that of a key.
static void try_row(tv_emitter *emitter, const tv_index *index, void *context) {
  const tv_scatter_blocks *blocks = context;
  index = tv_index_add(&emitter->indexer, index, tv_emit_tasks(emitter, blocks->key_count), blocks->width);
  for (int i = 0; i < result_count(blocks); i++)
    emit_update(emitter, blocks, i, index);
}

static void plan_row_loops(tv_emitter *emitter, tv_scatter_blocks *blocks) {
  tv_domain *domain = TV_NEW(emitter->arena, tv_domain);
  tv_domain_add_axis(emitter->arena, domain,
                     (tv_axis){.size = blocks->width, .stride = 1, .is_serial = true});
  tv_domain_refine(domain, emitter, try_row, blocks);
  for (int i = 0; i < domain->axes.count - 1; i++)
    domain->axes.items[i].is_scalar = true;
  domain->widest_element_bytes = tv_elements[element_of(blocks, 0)].bytes;
  domain->access_count += 2 * result_count(blocks);
  blocks->row_loops = tv_schedule_refined(emitter, domain);
  blocks->row_cycles += (double)emitter->builder.kernel->work;
  blocks->unrolls =
      blocks->width <= 2LL * blocks->lanes && domain->inner_inst_count <= TV_MAX_UNROLLED_SCATTER_INSTS;
}

tv_scatter_blocks tv_plan_scatter_blocks(tv_emitter *emitter) {
  const tv_hardware *hardware = &emitter->target->hardware;
  const tv_node *node = emitter->fusion->roots.items[0];
  tv_scatter_blocks blocks = {.node = node, .mapping = tv_window_mapping_of(node), .unrolls = true};
  blocks.width = tv_scatter_shape_of(node).width;
  blocks.rows = blocks.mapping.array->count / blocks.width;
  blocks.line = blocks.key_count = blocks.mapping.windows->count / blocks.width;
  blocks.row_cycles = tv_scatter_access_cycles(emitter->target, tv_type_bytes(blocks.mapping.array));
  blocks.lanes = (int)tv_min(hardware->vector_bytes / 4, hardware->max_lanes);

  tv_domain domain = {0};
  tv_domain_add_axis(emitter->arena, &domain, (tv_axis){.size = blocks.key_count, .stride = 1});
  tv_domain_refine(&domain, emitter, store_keys_and_updates, &(storing){.blocks = &blocks});
  const tv_axis *inner = &domain.axes.items[domain.axes.count - 1];
  bool is_aligned = inner->size % blocks.lanes == 0;
  if (inner->borders.count || (!is_aligned && inner->size < TV_MIN_SCATTER_LINE_KEYS)) {
    store_whole(emitter, &blocks, &domain);
  } else {
    blocks.line = is_aligned ? blocks.key_count : inner->size;
    blocks.key_cycles = inner->scattered_accesses + domain.inner_inst_count / (3.0 * blocks.lanes);
  }
  int64_t parts =
      tv_max(tv_ceil_divide(blocks.line, TV_SCATTER_BLOCK_KEYS), blocks.line % MOST_LANES ? 2 : 1);
  blocks.block_keys = tv_round_up(tv_ceil_divide(blocks.line, parts), MOST_LANES);
  blocks.block_count = blocks.key_count / blocks.line * tv_ceil_divide(blocks.line, blocks.block_keys);
  if (blocks.width > 1)
    plan_row_loops(emitter, &blocks);
  return blocks;
}

static const tv_index *number_in_line(tv_indexer *indexer, const tv_scatter_blocks *blocks,
                                      const tv_index *block) {
  return tv_index_opaque(
      indexer, tv_index_remainder(indexer, block, tv_ceil_divide(blocks->line, blocks->block_keys)));
}

static const tv_index *start_in_line(tv_indexer *indexer, const tv_scatter_blocks *blocks,
                                     const tv_index *block) {
  return tv_index_fitted_block(indexer, number_in_line(indexer, blocks, block), blocks->block_keys,
                               blocks->line);
}

const tv_index *tv_block_start(tv_emitter *emitter, const tv_scatter_blocks *blocks, const tv_index *block) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *line = tv_index_quotient(indexer, block, tv_ceil_divide(blocks->line, blocks->block_keys));
  return tv_index_add(indexer, start_in_line(indexer, blocks, block), tv_index_opaque(indexer, line),
                      blocks->line);
}

// A block in scratch, and the task's part of the accumulators.
typedef struct {
  const tv_scatter_blocks *blocks;
  const tv_index *start;
  tv_kernel_buffer *keys, **updates;
  tv_inst *least_key, *greatest_key;
  tv_inst *first_row, *end_row, *offset;
  tv_inst *row_shift; // from an index of the updates to one of the accumulators, within the current row
} staged_block;

static tv_inst *as_index(tv_emitter *emitter, tv_inst *number) {
  return tv_k_convert(&emitter->builder, number, TV_I64);
}

static const tv_index *vector_at(tv_emitter *emitter, const tv_index *number, int lanes) {
  return tv_index_add(&emitter->indexer, tv_index_lane(&emitter->indexer, lanes), number, lanes);
}

static void stage(tv_emitter *emitter, staged_block *staged) {
  tv_kernel_builder *builder = &emitter->builder;
  const tv_scatter_blocks *blocks = staged->blocks;
  int lanes = blocks->lanes;
  staged->keys = tv_k_scratch(builder, TV_U32, blocks->block_keys);
  staged->updates = TV_NEW_ARRAY(emitter->arena, tv_kernel_buffer *, result_count(blocks));
  tv_inst *least = tv_k_variable(builder, tv_k_splat(builder, tv_k_integer(builder, TV_U32, -1), lanes));
  tv_inst *greatest = tv_k_variable(builder, tv_k_splat(builder, tv_k_integer(builder, TV_U32, 0), lanes));
  const tv_index *place = vector_at(emitter, tv_emit_count(emitter, blocks->block_keys / lanes), lanes);
  const tv_index *index = tv_index_add(&emitter->indexer, staged->start, place, 1);
  tv_inst *keys = tv_emit_scatter_keys(emitter, blocks, index);
  store_at(emitter, staged->keys, place, keys);
  tv_k_set(builder, least, tv_k_binary(builder, TV_K_MIN, tv_k_get(builder, least), keys));
  tv_k_set(builder, greatest, tv_k_binary(builder, TV_K_MAX, tv_k_get(builder, greatest), keys));
  for (int i = 0; blocks->width == 1 && i < result_count(blocks); i++) {
    staged->updates[i] = tv_k_scratch(builder, blocks->accumulators[i]->element, blocks->block_keys);
    store_at(emitter, staged->updates[i], place,
             to_stored(emitter, blocks, emit_update(emitter, blocks, i, index)));
  }
  tv_emit_end(emitter);
  staged->least_key = as_index(emitter, tv_k_fold_lanes(builder, TV_K_MIN, tv_k_get(builder, least)));
  staged->greatest_key = as_index(emitter, tv_k_fold_lanes(builder, TV_K_MAX, tv_k_get(builder, greatest)));
}

// `updates` are in their stored form, and are overwritten.
static void accumulate(tv_emitter *emitter, const tv_scatter_blocks *blocks, tv_inst *place, int lanes,
                       tv_inst **updates) {
  tv_kernel_builder *builder = &emitter->builder;
  int count = result_count(blocks);
  if (blocks->reducer) {
    tv_inst *old = tv_k_load(builder, blocks->accumulators[0], place, lanes);
    updates[0] = tv_join_partials(emitter, blocks, old, updates[0]);
  } else {
    tv_inst **arguments = TV_NEW_ARRAY(emitter->arena, tv_inst *, 2 * count);
    for (int i = 0; i < count; i++) {
      tv_inst *old = tv_k_load(builder, blocks->accumulators[i], place, lanes);
      arguments[i] = tv_emit_from_stored(emitter, old, element_of(blocks, i));
      arguments[count + i] = tv_emit_from_stored(emitter, updates[i], element_of(blocks, i));
    }
    tv_emit_region(emitter, blocks->node->regions.items[0], arguments, updates);
  }
  for (int i = 0; i < count; i++)
    tv_k_store(
        builder, blocks->accumulators[i], place,
        tv_k_splat(builder, tv_k_convert(builder, updates[i], blocks->accumulators[i]->element), lanes));
}

static void apply_row_vector(tv_emitter *emitter, const tv_index *index, void *context) {
  const staged_block *staged = context;
  const tv_scatter_blocks *blocks = staged->blocks;
  tv_inst **updates = TV_NEW_ARRAY(emitter->arena, tv_inst *, result_count(blocks));
  for (int i = 0; i < result_count(blocks); i++)
    updates[i] = to_stored(emitter, blocks, emit_update(emitter, blocks, i, index));
  tv_inst *first = tv_index_emit(&emitter->indexer, tv_index_in_lane(&emitter->indexer, index, 0));
  accumulate(emitter, blocks, tv_k_binary(&emitter->builder, TV_K_ADD, staged->row_shift, first),
             index->lanes, updates);
}

static tv_inst *place_of(tv_emitter *emitter, const staged_block *staged, tv_inst *key) {
  tv_kernel_builder *builder = &emitter->builder;
  return tv_k_binary(
      builder, TV_K_ADD, staged->offset,
      tv_k_binary(builder, TV_K_MUL, as_index(emitter, key), tv_k_index(builder, staged->blocks->width)));
}

static void apply_key(tv_emitter *emitter, staged_block *staged, const tv_index *position, tv_inst *key) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  const tv_scatter_blocks *blocks = staged->blocks;
  tv_inst *place = place_of(emitter, staged, key);
  const tv_index *stream = tv_index_quotient(indexer, position, blocks->block_keys / TV_SCATTER_STREAMS);
  place = tv_k_binary(builder, TV_K_ADD, place,
                      tv_index_emit(indexer, tv_index_scale(indexer, stream, blocks->stream_stride)));
  if (blocks->width > 1) {
    const tv_index *row =
        tv_index_scale(indexer, tv_index_add(indexer, staged->start, position, 1), blocks->width);
    staged->row_shift = tv_k_binary(builder, TV_K_SUB, place, tv_index_emit(indexer, row));
    tv_emit_serial_loops(emitter, &blocks->row_loops, row, &(tv_cascade){0}, apply_row_vector, staged);
    return;
  }
  tv_inst **updates = TV_NEW_ARRAY(emitter->arena, tv_inst *, result_count(blocks));
  for (int i = 0; i < result_count(blocks); i++)
    updates[i] = load_at(emitter, staged->updates[i], position);
  accumulate(emitter, blocks, place, 1, updates);
}

static void prefetch_row(tv_emitter *emitter, tv_kernel_buffer *buffer, tv_inst *first, int64_t width) {
  int bytes = tv_elements[buffer->element].bytes;
  for (int64_t i = 0; i < tv_min(width, TV_MAX_PREFETCHED_ROW_BYTES / bytes);
       i += TV_CACHE_LINE_BYTES / bytes)
    tv_k_prefetch(&emitter->builder, buffer,
                  tv_k_binary(&emitter->builder, TV_K_ADD, first, tv_k_index(&emitter->builder, i)));
}

// The loads of the row's first two elements show which arrays are read along it, and are themselves dead.
void tv_prefetch_updates(tv_emitter *emitter, const tv_scatter_blocks *blocks, const tv_index *key_number,
                         int64_t cached_bytes) {
  tv_indexer *indexer = &emitter->indexer;
  int first_note = emitter->notes.count;
  for (int i = 0; i < result_count(blocks); i++)
    emit_update(emitter, blocks, i,
                tv_index_add(indexer, tv_index_lane(indexer, 2), key_number, blocks->width));
  for (int i = first_note; i < emitter->notes.count; i++) {
    const tv_note *note = &emitter->notes.items[i];
    int64_t step;
    if (note->kind == TV_NOTE_LOAD && tv_type_bytes(note->value->type) > cached_bytes &&
        tv_index_lane_step(note->index, &step) && step == 1)
      prefetch_row(emitter, note->buffer, tv_index_emit(indexer, tv_index_in_lane(indexer, note->index, 0)),
                   blocks->width);
  }
}

static void prefetch_key(tv_emitter *emitter, const staged_block *staged, const tv_index *position) {
  const tv_scatter_blocks *blocks = staged->blocks;
  tv_inst *place = place_of(emitter, staged, load_at(emitter, staged->keys, position));
  int64_t cached_bytes = emitter->target->hardware.l2_bytes;
  for (int i = 0; tv_type_bytes(blocks->mapping.array) > cached_bytes && i < result_count(blocks); i++)
    prefetch_row(emitter, blocks->accumulators[i], place, blocks->width);
  tv_prefetch_updates(emitter, blocks, tv_index_add(&emitter->indexer, staged->start, position, 1),
                      cached_bytes);
}

// The position of a stream's key in one step through the block.
static const tv_index *position_of(tv_emitter *emitter, const tv_scatter_blocks *blocks, const tv_index *step,
                                   int stream) {
  if (blocks->reducer && blocks->unrolls)
    return tv_index_offset(&emitter->indexer, step, stream * blocks->block_keys / TV_SCATTER_STREAMS);
  return tv_index_offset(&emitter->indexer, tv_index_scale(&emitter->indexer, step, TV_SCATTER_STREAMS),
                         stream);
}

// The keys are loaded first, so that the stores' addresses are known before the next loads.
static void apply_all(tv_emitter *emitter, staged_block *staged) {
  const tv_index *step = tv_emit_count(emitter, staged->blocks->block_keys / TV_SCATTER_STREAMS);
  tv_inst *keys[TV_SCATTER_STREAMS];
  for (int stream = 0; stream < TV_SCATTER_STREAMS; stream++)
    keys[stream] = load_at(emitter, staged->keys, position_of(emitter, staged->blocks, step, stream));
  for (int stream = 0; stream < TV_SCATTER_STREAMS; stream++)
    apply_key(emitter, staged, position_of(emitter, staged->blocks, step, stream), keys[stream]);
  tv_emit_end(emitter);
}

static const tv_index *load_position(tv_emitter *emitter, tv_kernel_buffer *positions, tv_inst *number,
                                     int64_t limit) {
  return tv_index_value(&emitter->indexer,
                        as_index(emitter, tv_k_load(&emitter->builder, positions, number, 1)), 0, limit - 1);
}

static void apply_owned(tv_emitter *emitter, staged_block *staged) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  int64_t block_keys = staged->blocks->block_keys;
  tv_kernel_buffer *positions = tv_k_scratch(builder, TV_U32, block_keys);
  tv_inst *first = tv_k_convert(builder, staged->first_row, TV_U32);
  tv_inst *rows = tv_k_binary(builder, TV_K_SUB, tv_k_convert(builder, staged->end_row, TV_U32), first);
  tv_inst *kept = tv_k_variable(builder, tv_k_index(builder, 0));
  const tv_index *step = tv_emit_count(emitter, block_keys / TV_SCATTER_STREAMS);
  tv_inst *count = tv_k_get(builder, kept);
  for (int stream = 0; stream < TV_SCATTER_STREAMS; stream++) {
    const tv_index *position = position_of(emitter, staged->blocks, step, stream);
    tv_inst *row = tv_k_binary(builder, TV_K_SUB, load_at(emitter, staged->keys, position), first);
    tv_k_store(builder, positions, count, tv_k_convert(builder, tv_index_emit(indexer, position), TV_U32));
    count =
        tv_k_binary(builder, TV_K_ADD, count, as_index(emitter, tv_k_binary(builder, TV_K_LT, row, rows)));
  }
  tv_k_set(builder, kept, count);
  tv_emit_end(emitter);

  count = tv_k_get(builder, kept);
  const tv_index *number =
      tv_emit_for(emitter, tv_index_constant(indexer, 0), tv_index_value(indexer, count, 0, block_keys));
  if (!staged->blocks->unrolls) {
    tv_inst *later = tv_index_emit(indexer, tv_index_offset(indexer, number, TV_SCATTER_PREFETCH_KEYS));
    later =
        tv_k_binary(builder, TV_K_MIN, later, tv_k_binary(builder, TV_K_SUB, count, tv_k_index(builder, 1)));
    prefetch_key(emitter, staged, load_position(emitter, positions, later, block_keys));
  }
  const tv_index *position = load_position(emitter, positions, tv_index_emit(indexer, number), block_keys);
  apply_key(emitter, staged, position, load_at(emitter, staged->keys, position));
  tv_emit_end(emitter);
}

static void reduce_each_row(tv_emitter *emitter, const staged_block *staged) {
  tv_kernel_builder *builder = &emitter->builder;
  const tv_scatter_blocks *blocks = staged->blocks;
  int lanes = (int)tv_min(tv_min(4LL * blocks->lanes, MOST_LANES), emitter->target->hardware.max_lanes);
  lanes /= tv_elements[blocks->accumulators[0]->element].bytes > 4 ? 2 : 1;
  tv_inst *end = tv_k_binary(builder, TV_K_ADD, staged->greatest_key, tv_k_index(builder, 1));
  tv_inst *row = tv_k_for(builder, tv_k_binary(builder, TV_K_MAX, staged->least_key, staged->first_row),
                          tv_k_binary(builder, TV_K_MIN, end, staged->end_row));
  tv_inst *identity = tv_k_splat(builder, tv_partial_identity(emitter, blocks), lanes);
  tv_inst *partial = tv_k_variable(builder, identity);
  const tv_index *place = vector_at(emitter, tv_emit_count(emitter, blocks->block_keys / lanes), lanes);
  tv_inst *is_hit = tv_k_binary(builder, TV_K_EQ, load_at(emitter, staged->keys, place),
                                tv_k_convert(builder, row, TV_U32));
  tv_inst *terms = tv_k_select(builder, is_hit, load_at(emitter, staged->updates[0], place), identity);
  tv_k_set(builder, partial, tv_join_partials(emitter, blocks, tv_k_get(builder, partial), terms));
  tv_emit_end(emitter);
  tv_inst *total = tv_k_get(builder, partial);
  for (int half = lanes / 2; half > 0; half /= 2)
    total = tv_join_partials(emitter, blocks, tv_k_lanes(builder, total, 0, half),
                             tv_k_lanes(builder, total, half, half));
  accumulate(emitter, blocks, tv_k_binary(builder, TV_K_ADD, staged->offset, row), 1, &total);
  tv_k_end(builder);
}

// Drops the keys that the block before has too, and gives their number.
static tv_inst *drop_overlap(tv_emitter *emitter, const staged_block *staged, const tv_index *block) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_scatter_blocks *blocks = staged->blocks;
  if (blocks->line % blocks->block_keys == 0)
    return tv_k_index(&emitter->builder, 0);
  const tv_index *unshifted =
      tv_index_scale(indexer, number_in_line(indexer, blocks, block), blocks->block_keys);
  tv_inst *overlap =
      tv_index_emit(indexer, tv_index_add(indexer, unshifted, start_in_line(indexer, blocks, block), -1));
  const tv_index *position = tv_emit_for(emitter, tv_index_constant(indexer, 0),
                                         tv_index_value(indexer, overlap, 0, blocks->block_keys));
  store_at(emitter, staged->keys, position, tv_k_integer(&emitter->builder, TV_U32, -1));
  tv_emit_end(emitter);
  return overlap;
}

void tv_emit_scatter_block(tv_emitter *emitter, const tv_scatter_blocks *blocks, const tv_index *block,
                           tv_inst *first_row, tv_inst *end_row, tv_inst *offset) {
  tv_kernel_builder *builder = &emitter->builder;
  staged_block staged = {.blocks = blocks,
                         .start = tv_block_start(emitter, blocks, block),
                         .first_row = first_row,
                         .end_row = end_row,
                         .offset = offset};
  stage(emitter, &staged);
  tv_inst *overlap = drop_overlap(emitter, &staged, block);
  if (!blocks->unrolls) {
    apply_owned(emitter, &staged);
    return;
  }
  tv_inst *is_left = tv_k_bits(builder, TV_BOOL, true);
  if (blocks->reducer && blocks->width == 1) {
    int64_t few =
        TV_MAX_MASKED_SCATTER_BYTES / tv_max(tv_elements[blocks->accumulators[0]->element].bytes, 4);
    is_left = tv_k_binary(builder, TV_K_LE, tv_k_index(builder, few),
                          tv_k_binary(builder, TV_K_SUB, staged.greatest_key, staged.least_key));
    tv_emit_if(emitter, tv_k_not(builder, is_left));
    reduce_each_row(emitter, &staged);
    tv_emit_end(emitter);
  }
  tv_inst *owns_all =
      tv_k_binary(builder, TV_K_AND, tv_k_binary(builder, TV_K_LE, first_row, staged.least_key),
                  tv_k_binary(builder, TV_K_LT, staged.greatest_key, end_row));
  owns_all = tv_k_binary(builder, TV_K_AND, owns_all,
                         tv_k_binary(builder, TV_K_EQ, overlap, tv_k_index(builder, 0)));
  tv_emit_if(emitter, is_left);
  tv_emit_if(emitter, owns_all);
  apply_all(emitter, &staged);
  tv_emit_end(emitter);
  tv_emit_if(emitter, tv_k_not(builder, owns_all));
  apply_owned(emitter, &staged);
  tv_emit_ends(emitter, 2);
}
