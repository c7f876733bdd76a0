#include "compiler/codegen/attention/ranges.h"

#include "compiler/codegen/math/formula.h"
#include "compiler/cost/attention.h"
#include "compiler/rewrite/graph_builder.h"

enum { VISIBLE_SWEEP, EARLIER_SWEEP, LATER_SWEEP, SWEEP_COUNT };

bool tv_may_skip_keys(const tv_attention *op) {
  uint64_t first, end;
  return !tv_is_splat(tv_operand(op->node, TV_ATTENTION_FIRST), &first) || first != 0 ||
         !tv_is_splat(tv_operand(op->node, TV_ATTENTION_END), &end) || end != (uint64_t)op->keys;
}

int tv_sweep_count(const tv_attention *op) {
  return op->is_online && tv_may_skip_keys(op) ? SWEEP_COUNT : 1;
}

tv_key_range tv_intersect_ranges(tv_kernel_builder *builder, tv_key_range a, tv_key_range b) {
  return (tv_key_range){tv_k_binary(builder, TV_K_MAX, a.begin, b.begin),
                        tv_k_binary(builder, TV_K_MIN, a.end, b.end)};
}

tv_key_range tv_select_range(tv_kernel_builder *builder, tv_inst *condition, tv_key_range a, tv_key_range b) {
  return (tv_key_range){tv_k_select(builder, condition, a.begin, b.begin),
                        tv_k_select(builder, condition, a.end, b.end)};
}

// (count + added) / unit, for a count of keys or of their units.
static tv_inst *divide(tv_emitter *emitter, const tv_attention *op, tv_inst *count, int64_t added,
                       int64_t unit) {
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *sum = tv_index_offset(indexer, tv_index_value(indexer, count, 0, op->keys), added);
  return tv_index_emit(indexer, tv_index_quotient(indexer, sum, unit));
}

// What some row of the tile sees. It also finds the lowest of their maxima.
static tv_key_range find_visible_keys(tv_emitter *emitter, const tv_attention *op,
                                      const tv_row_tile_place *tile, tv_inst **lowest) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  tv_inst *edges[2] = {tv_k_variable(builder, tv_k_index(builder, op->keys)),
                       tv_k_variable(builder, tv_k_index(builder, 0))};
  tv_inst *least = tv_k_variable(builder, *lowest);
  const tv_index *row = tv_emit_for(emitter, tv_index_constant(indexer, 0), tile->row_count);
  const tv_index *own = tv_index_clamp(indexer, tv_index_add(indexer, tile->first_row, row, 1), op->rows - 1);
  for (int side = 0; side < 2; side++) {
    tv_inst *edge = tv_emit(emitter, tv_operand(op->node, TV_ATTENTION_FIRST + side),
                            tv_index_add(indexer, own, tile->batch, op->rows));
    tv_k_set(builder, edges[side],
             tv_k_binary(builder, side ? TV_K_MAX : TV_K_MIN, tv_k_convert(builder, edge, TV_I64),
                         tv_k_get(builder, edges[side])));
  }
  if (op->is_online) {
    tv_inst *maximum = tv_k_load(
        builder, tile->maxima, tv_index_emit(indexer, tv_index_add(indexer, tile->first_maximum, row, 1)), 1);
    tv_k_set(builder, least, tv_k_binary(builder, TV_K_MIN, maximum, tv_k_get(builder, least)));
  }
  tv_emit_end(emitter);
  *lowest = tv_k_get(builder, least);
  tv_inst *begin = divide(emitter, op, tv_k_get(builder, edges[0]), 0, tile->unit);
  tv_inst *end = divide(emitter, op, tv_k_get(builder, edges[1]), tile->unit - 1, tile->unit);
  return (tv_key_range){tv_k_binary(builder, TV_K_MIN, begin, end), end};
}

// The first part has the first visible keys, and its maxima are at most the rows' own. So it takes the hidden
// keys.
tv_key_range tv_emit_key_range(tv_emitter *emitter, const tv_attention *op, const tv_row_tile_place *tile) {
  tv_kernel_builder *builder = &emitter->builder;
  tv_indexer *indexer = &emitter->indexer;
  tv_key_range all = {tv_k_index(builder, 0), tv_k_index(builder, tv_ceil_divide(op->keys, tile->unit))};
  tv_inst *lowest = tv_k_real(builder, op->element, INFINITY);
  tv_key_range visible = tv_may_skip_keys(op) ? find_visible_keys(emitter, op, tile, &lowest) : all,
               own = visible;
  if (op->is_online && op->parts > 1) {
    tv_inst *share = divide(emitter, op, tv_k_binary(builder, TV_K_SUB, visible.end, visible.begin),
                            op->parts - 1, op->parts);
    share = with_integer(builder, TV_K_MAX, share,
                         (uint64_t)tv_ceil_divide(TV_MIN_ATTENTION_SHARE_KEYS, tile->unit));
    tv_inst *begin = tv_k_multiply_add(builder, share, tv_index_emit(indexer, tile->part), visible.begin);
    own = tv_intersect_ranges(builder, visible,
                              (tv_key_range){begin, tv_k_binary(builder, TV_K_ADD, begin, share)});
  }
  if (tv_sweep_count(op) == 1)
    return own;
  tv_key_range hidden =
      tv_select_range(builder, tv_index_emit_less(indexer, tile->sweep, LATER_SWEEP),
                      (tv_key_range){all.begin, visible.begin}, (tv_key_range){visible.end, all.end});
  tv_inst *needs_hidden =
      tv_k_binary(builder, TV_K_AND, with_real(builder, TV_K_LE, lowest, TV_VISIBLE_SCORE),
                  tv_index_emit_less(indexer, tile->part, 1));
  return tv_select_range(
      builder, tv_index_emit_less(indexer, tile->sweep, EARLIER_SWEEP), own,
      tv_select_range(builder, needs_hidden, hidden, (tv_key_range){all.begin, all.begin}));
}
