// Software prefetch of large operands, such as a layer's weights, so that memory is read while the
// micro-kernels compute. Each tile fetches an equal share of the blocks that come after its own:
//
//   for each K block, and each of its tiles:
//     prefetch the next part of the RHS's next K block, in the order of memory
//     likewise for a transposed LHS's next panels
//     the micro-kernel
#include "base/integers.h"
#include "compiler/codegen/matmul/matmul.h"
#include "compiler/cost/matmul.h"

typedef struct {
  tv_kernel_buffer *buffer; // NULL if the element is computed from nothing
  const tv_index *index;
} location;

// Where an element of an operand is stored: in the largest of the arrays that it is computed from. The loads
// themselves are dead.
static location locate(const tv_matmul *p, int side, const tv_index *free, const tv_index *k) {
  int first = p->emitter->notes.count;
  tv_read_operand(p, side, side ? k : free, side ? free : k, 1);
  const tv_note *largest = NULL;
  for (int i = first; i < p->emitter->notes.count; i++) {
    const tv_note *note = &p->emitter->notes.items[i];
    if (note->kind == TV_NOTE_LOAD &&
        (!largest || tv_type_bytes(note->value->type) > tv_type_bytes(largest->value->type)))
      largest = note;
  }
  return largest ? (location){largest->buffer, largest->index} : (location){0};
}

// One of the parts of `count` elements that follow `start`.
static void prefetch(const tv_matmul *p, location start, const tv_index *part, int64_t count) {
  if (!start.buffer)
    return;
  int64_t line = TV_CACHE_LINE_BYTES / tv_elements[start.buffer->element].bytes;
  for (int64_t offset = 0; offset < count; offset += line)
    tv_k_prefetch(p->builder, start.buffer, address(p, join(p, part, count, plus(p, start.index, offset))));
}

static const tv_index *choose(const tv_matmul *p, tv_inst *condition, const tv_index *a, const tv_index *b) {
  return tv_index_value(p->indexer, tv_k_select(p->builder, condition, address(p, a), address(p, b)),
                        tv_min(a->min, b->min), tv_max(a->max, b->max));
}

// Tasks follow each other along the columns, and then along the batch. The very last block stays where it is.
static tv_matmul next_block(const tv_matmul *p) {
  tv_kernel_builder *builder = p->builder;
  tv_inst *has_blocks = tv_index_emit_less(p->indexer, since(p, p->k_block, p->k_blocks.end), -1);
  tv_inst *has_columns = tv_index_emit_less(p->indexer, p->column_tiles.end, p->blocking.column_tiles);
  int64_t last_matrix = tv_operand(p->node, 1)->type->dims[0] - 1;
  tv_inst *has_matrices = tv_index_emit_less(p->indexer, p->matrices[1], last_matrix);
  tv_inst *stays = tv_k_binary(builder, TV_K_OR, has_blocks,
                               tv_k_not(builder, tv_k_binary(builder, TV_K_OR, has_columns, has_matrices)));
  tv_matmul next = *p;
  next.k_block = choose(p, stays, plus(p, p->k_block, 1), p->k_blocks.begin);
  next.column_tiles.begin =
      choose(p, stays, p->column_tiles.begin, choose(p, has_columns, p->column_tiles.end, constant(p, 0)));
  next.matrices[1] = choose(p, tv_k_binary(builder, TV_K_OR, stays, has_columns), p->matrices[1],
                            tv_index_clamp(p->indexer, plus(p, p->matrices[1], 1), last_matrix));
  return next;
}

// The share of `tile`, one of `tiles`, in the current K block of `width` rows or columns from `free` on. A
// block is strips that are contiguous in memory. A tile takes several strips, or a part of one.
static void prefetch_share(const tv_matmul *p, int side, const tv_index *free, int64_t width,
                           const tv_index *tile, int64_t tiles) {
  const tv_blocking *blocking = &p->blocking;
  const tv_index *k = tv_index_fitted_block(p->indexer, p->k_block, blocking->kc, blocking->k);
  bool is_along_k = !(side ? blocking->rhs : blocking->lhs).free.is_contiguous;
  int64_t strips = is_along_k ? width : blocking->kc, length = is_along_k ? blocking->kc : width;
  int64_t share = tv_ceil_divide(strips, tiles);
  int64_t line = TV_CACHE_LINE_BYTES / tv_elements[blocking->element].bytes;
  int64_t parts = tv_min(tv_max(tiles / strips, 1), tv_ceil_divide(length, line));
  tile = tv_emit_if_below(p->emitter, tile, tv_ceil_divide(strips, share) * parts);
  const tv_index *first = join(p, tv_index_quotient(p->indexer, tile, parts), share, is_along_k ? free : k);
  int64_t all_strips = is_along_k ? (side ? blocking->n : blocking->m) : blocking->k;
  first = tv_index_clamp(p->indexer, first, all_strips - share);
  for (int64_t i = 0; i < share; i++) {
    const tv_index *strip = plus(p, first, i);
    prefetch(p, locate(p, side, is_along_k ? strip : free, is_along_k ? k : strip),
             tv_index_remainder(p->indexer, tile, parts), tv_ceil_divide(length, parts));
  }
  tv_emit_end(p->emitter);
}

// Its number among the tiles from a row of them on.
static const tv_index *tile_number(const tv_matmul *p, const tv_index *rows_before,
                                   const tv_index *column_tile) {
  const tv_blocking *blocking = &p->blocking;
  const tv_index *number =
      join(p, rows_before, blocking->task_column_tiles, since(p, column_tile, p->column_tiles.begin));
  return tv_index_value(p->indexer, address(p, number), 0,
                        blocking->task_row_tiles * blocking->task_column_tiles - 1);
}

void tv_prefetch_next_blocks(const tv_matmul *p, const tv_index *row_tile, const tv_index *panel,
                             const tv_index *column_tile) {
  const tv_blocking *blocking = &p->blocking;
  if (blocking->prefetching_row_tiles) {
    tv_matmul next = next_block(p);
    prefetch_share(&next, 1, first_column(p, next.column_tiles.begin),
                   tv_min(blocking->task_column_tiles * blocking->tile.nr, blocking->n),
                   tile_number(p, since(p, row_tile, p->row_tiles.begin), column_tile),
                   blocking->prefetching_row_tiles * blocking->task_column_tiles);
  }
  if (blocking->prefetches_lhs) {
    int64_t panels = blocking->packed_row_tiles;
    const tv_index *next_tile = plus(p, since(p, row_tile, panel), panels);
    tv_inst *has_rows = tv_index_emit_less(p->indexer, since(p, next_tile, p->row_tiles.end), 0);
    tv_matmul next = *p;
    next.k_block = choose(p, has_rows, p->k_block, plus(p, p->k_block, 1));
    prefetch_share(&next, 0, first_row(p, choose(p, has_rows, next_tile, p->row_tiles.begin)),
                   tv_min(panels * blocking->tile.mr, blocking->m), tile_number(p, panel, column_tile),
                   panels * blocking->task_column_tiles);
  }
}

void tv_prefetch_later_columns(const tv_matmul *p, const tv_index *column, const tv_index *pass,
                               const tv_index *step) {
  const tv_blocking *blocking = &p->blocking;
  location start = locate(p, 1, column, constant(p, 0));
  if (!start.buffer)
    return;
  int64_t share = tv_ceil_divide((int64_t)blocking->tile.nr * blocking->k_lanes,
                                 tv_ceil_divide(blocking->tile.mr, blocking->pass_rows));
  int64_t distance = tv_max(blocking->tile.nr * blocking->k,
                            TV_MIN_PREFETCH_DISTANCE_BYTES / tv_elements[start.buffer->element].bytes);
  start.index = plus(p, start.index, distance);
  prefetch(p, start, join(p, pass, blocking->k / blocking->k_lanes, step), share);
}
