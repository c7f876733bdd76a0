// Scans on a GPU, with a row group (see row_group.h) for each line.
//
//   parallel for each line:                         one row group
//     for each chunk of the line:
//       partial = scan of this work-item's ITEM_ELEMENTS elements
//       partial = Sklansky scan of those across the group, through local memory
//       store epilogue(body(carry, partial))
//       carry = body(carry, the chunk's last partial)
//
// Elements past the line's end come after every real one, so their values do not matter.
#include "base/integers.h"
#include "compiler/codegen/gpu/lowerings.h"
#include "compiler/codegen/gpu/row_group.h"
#include "compiler/cost/reductions.h"

enum { ITEM_ELEMENTS = 4 };

typedef struct {
  tv_emitter *emitter;
  const tv_accumulator *accumulator;
  tv_around_axis shape;
  bool is_reverse;
  tv_row_group group;
  tv_exchange exchange;
  tv_cascade cascade;
  const tv_index *line;
} scanner;

static tv_inst **join(const scanner *scan, tv_inst *const *earlier, tv_inst *const *later) {
  return tv_continue_scan(scan->emitter, scan->accumulator, earlier, later);
}

// Sklansky's scan: in blocks of twice the ranks each round, every element of the upper half continues from
// the last of the lower. So adjacent prefixes round alike, and a sum of non-negative terms is monotonic.
// Returns the reduction of the whole chunk.
static tv_inst **scan_across_items(const scanner *scan, tv_inst **partial[ITEM_ELEMENTS]) {
  tv_emitter *emitter = scan->emitter;
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *rank = scan->group.rank;
  for (int half = 1, round = 0;; half *= 2, round++) {
    tv_exchange_store(emitter, &scan->exchange, round, partial[ITEM_ELEMENTS - 1]);
    tv_k_barrier(&emitter->builder);
    const tv_index *block = tv_index_scale(indexer, tv_index_quotient(indexer, rank, 2LL * half), 2LL * half);
    tv_inst **lower =
        tv_exchange_load(emitter, &scan->exchange, round, tv_index_offset(indexer, block, half - 1));
    if (half == scan->group.size) {
      tv_k_barrier(&emitter->builder);
      return lower;
    }
    tv_inst *is_lower = tv_index_emit_less(indexer, tv_index_remainder(indexer, rank, 2LL * half), half);
    for (int element = 0; element < ITEM_ELEMENTS; element++) {
      tv_inst **joined = join(scan, lower, partial[element]);
      for (int i = 0; i < scan->accumulator->count; i++)
        partial[element][i] = tv_k_select(&emitter->builder, is_lower, partial[element][i], joined[i]);
    }
  }
}

static const tv_index *element_index(const scanner *scan, const tv_index *line, const tv_index *step) {
  tv_indexer *indexer = &scan->emitter->indexer;
  tv_around_axis shape = scan->shape;
  if (scan->is_reverse)
    step = tv_index_add(indexer, tv_index_constant(indexer, shape.length - 1), step, -1);
  step = tv_index_add(indexer, step, tv_index_quotient(indexer, line, shape.after), shape.length);
  return tv_index_add(indexer, tv_index_remainder(indexer, line, shape.after), step, shape.after);
}

static tv_inst **read_terms(const scanner *scan, const tv_index *step) {
  tv_emitter *emitter = scan->emitter;
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *index =
      element_index(scan, tv_index_clamp(indexer, scan->line, scan->shape.before * scan->shape.after - 1),
                    tv_index_clamp(indexer, step, scan->shape.length - 1));
  return tv_read_terms(emitter, scan->accumulator, index);
}

static void scan_chunk(const scanner *scan, const tv_index *first_step) {
  tv_emitter *emitter = scan->emitter;
  tv_indexer *indexer = &emitter->indexer;
  tv_inst **partial[ITEM_ELEMENTS];
  for (int i = 0; i < ITEM_ELEMENTS; i++) {
    tv_inst **terms = read_terms(scan, tv_index_offset(indexer, first_step, i));
    partial[i] = i ? join(scan, partial[i - 1], terms) : terms;
  }
  tv_inst **sum = scan_across_items(scan, partial);
  tv_inst **before = tv_get_accumulators(emitter, scan->accumulator);
  tv_set_accumulators(emitter, scan->accumulator, join(scan, before, sum));
  const tv_index *line = tv_emit_if_below(emitter, scan->line, scan->shape.before * scan->shape.after);
  for (int i = 0; i < ITEM_ELEMENTS; i++) {
    const tv_index *step =
        tv_emit_if_below(emitter, tv_index_offset(indexer, first_step, i), scan->shape.length);
    tv_emit_scanned(emitter, scan->accumulator, element_index(scan, line, step),
                    tv_cascade_prefix(emitter, &scan->cascade, join(scan, before, partial[i])));
    tv_emit_end(emitter);
  }
  tv_emit_end(emitter);
}

void tv_lower_gpu_scan(tv_emitter *emitter) {
  tv_accumulators accumulators = tv_accumulators_of(emitter);
  const tv_node *node = accumulators.items[0].node;
  tv_around_axis shape = tv_split_around(tv_result(node, 0)->type, tv_node_integer(node, TV_ATTR_DIMENSION));
  int64_t lines = shape.before * shape.after;
  scanner scan = {.emitter = emitter,
                  .accumulator = accumulators.items,
                  .shape = shape,
                  .is_reverse = tv_node_integer(node, TV_ATTR_IS_REVERSE),
                  .group = tv_choose_row_group(emitter, &accumulators, lines, shape.length, ITEM_ELEMENTS,
                                               shape.after == 1)};
  if (scan.group.size <= 2 || tv_node_integer(node, TV_ATTR_IS_SEQUENTIAL)) {
    tv_lower_scan(emitter);
    return;
  }
  emitter->builder.kernel->work = tv_min(lines * shape.length, INT64_MAX / TV_GROUP_SCAN_CYCLES_PER_ELEMENT) *
                                  TV_GROUP_SCAN_CYCLES_PER_ELEMENT;
  scan.line = tv_emit_row_groups(emitter, &scan.group, lines);
  scan.exchange = tv_open_exchange(emitter, &scan.group, scan.accumulator);
  tv_start_accumulators(emitter, &accumulators, 1, false);
  tv_indexer *indexer = &emitter->indexer;
  scan.cascade = tv_cascade_of(emitter, &accumulators);
  tv_cascade_loop chunks = tv_open_cascade(
      emitter, &scan.cascade, tv_ceil_divide(shape.length, (int64_t)ITEM_ELEMENTS * scan.group.size), 1);
  scan_chunk(&scan,
             tv_index_scale(indexer, tv_index_add(indexer, scan.group.rank, chunks.step, scan.group.size),
                            ITEM_ELEMENTS));
  tv_close_cascade(emitter, &scan.cascade, chunks);
}
