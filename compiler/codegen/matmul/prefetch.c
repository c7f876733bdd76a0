// Software prefetch of a large RHS, such as a layer's weights, so that memory is read while the micro-kernels
// compute. Each tile fetches an equal share of the block that comes after its own:
//
//   for each K block, row of tiles r and column of tiles c:
//     prefetch the next part of the next K block, in the order of memory
//     the micro-kernel
#include "base/integers.h"
#include "compiler/codegen/matmul/matmul.h"
#include "compiler/cost/matmul.h"

typedef struct {
  tv_kernel_buffer *buffer; // NULL if the element is computed from nothing
  const tv_index *index;
} location;

// Where an element of the RHS is stored: in the largest of the arrays that it is computed from. The loads
// themselves are dead.
static location locate(const tv_matmul *p, const tv_index *k, const tv_index *column) {
  int first = p->emitter->notes.count;
  tv_read_operand(p, 1, k, column, 1);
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

void tv_prefetch_next_block(const tv_matmul *p, const tv_index *row_tile, const tv_index *column_tile) {
  const tv_blocking *blocking = &p->blocking;
  tv_matmul next = next_block(p);
  const tv_index *k = tv_index_fitted_block(p->indexer, next.k_block, blocking->kc, blocking->k);
  const tv_index *column = first_column(p, next.column_tiles.begin);
  // A block is strips that are contiguous in memory: its rows, or else its columns. A tile takes several
  // strips, or a part of one.
  bool has_rows = blocking->rhs.free.is_contiguous;
  int64_t width = tv_min(blocking->task_column_tiles * blocking->tile.nr, blocking->n);
  int64_t strips = has_rows ? blocking->kc : width, length = has_rows ? width : blocking->kc;
  int64_t tiles = blocking->prefetching_row_tiles * blocking->task_column_tiles;
  int64_t share = tv_ceil_divide(strips, tiles), parts = tv_max(tiles / strips, 1);
  int64_t part_length = tv_ceil_divide(length, parts);

  const tv_index *tile = join(p, since(p, row_tile, p->row_tiles.begin), blocking->task_column_tiles,
                              since(p, column_tile, p->column_tiles.begin));
  tile = tv_index_value(p->indexer, address(p, tile), 0,
                        blocking->task_row_tiles * blocking->task_column_tiles - 1);
  tile = tv_emit_if_below(p->emitter, tile, tv_ceil_divide(strips, share) * parts);
  const tv_index *first = join(p, tv_index_quotient(p->indexer, tile, parts), share, has_rows ? k : column);
  first = tv_index_clamp(p->indexer, first, (has_rows ? blocking->k : blocking->n) - share);
  for (int64_t i = 0; i < share; i++) {
    location start =
        has_rows ? locate(&next, plus(p, first, i), column) : locate(&next, k, plus(p, first, i));
    prefetch(p, start, tv_index_remainder(p->indexer, tile, parts), part_length);
  }
  tv_emit_end(p->emitter);
}

void tv_prefetch_later_columns(const tv_matmul *p, const tv_index *column, const tv_index *pass,
                               const tv_index *step) {
  const tv_blocking *blocking = &p->blocking;
  location start = locate(p, constant(p, 0), column);
  if (!start.buffer)
    return;
  int64_t share = tv_ceil_divide((int64_t)blocking->tile.nr * blocking->k_lanes,
                                 tv_ceil_divide(blocking->tile.mr, blocking->pass_rows));
  int64_t distance = tv_max(blocking->tile.nr * blocking->k,
                            TV_MIN_PREFETCH_DISTANCE_BYTES / tv_elements[start.buffer->element].bytes);
  start.index = plus(p, start.index, distance);
  prefetch(p, start, join(p, pass, blocking->k / blocking->k_lanes, step), share);
}
