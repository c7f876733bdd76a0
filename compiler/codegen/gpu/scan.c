// Scans on a GPU, with a row group (see row_group.h) for each line.
//
//   parallel for each line:                         one row group
//     for each chunk of the line:
//       partial = scan of this work-item's ITEM_ELEMENTS elements
//       partial = Sklansky scan of those across the group, by sub-group shuffles and local memory
//       store epilogue(body(carry, partial))
//       carry = body(carry, the chunk's last partial)
//
// Elements past the line's end come after every real one, so their values do not matter.
#include "base/integers.h"
#include "compiler/codegen/gpu/lowerings.h"
#include "compiler/codegen/gpu/row_group.h"
#include "compiler/cost/accesses.h"
#include "compiler/cost/reductions.h"

enum { ITEM_ELEMENTS = 4 };

typedef struct {
  tv_emitter *emitter;
  const tv_accumulator *accumulator;
  tv_around_axis shape;
  bool is_reverse;
  int lanes; // of a load or store: all of a work-item's elements, or one
  tv_row_group group;
  tv_cascade cascade;
  const tv_index *line;
} scanner;

static tv_inst **join(const scanner *scan, tv_inst *const *earlier, tv_inst *const *later) {
  return tv_continue_scan(scan->emitter, scan->accumulator, earlier, later);
}

static tv_inst **choose(const scanner *scan, tv_inst *condition, tv_inst *const *a, tv_inst *const *b) {
  tv_inst **chosen = TV_NEW_ARRAY(scan->emitter->arena, tv_inst *, scan->accumulator->count);
  for (int i = 0; i < scan->accumulator->count; i++)
    chosen[i] = tv_k_select(&scan->emitter->builder, condition, a[i], b[i]);
  return chosen;
}

// Sklansky's scan: in blocks of twice the ranks each round, every element of the upper half continues from
// the last of the lower. So adjacent prefixes round alike, and a sum of non-negative terms is monotonic.
// Each work-item keeps the total of its block. Returns the last, the reduction of the whole chunk.
static tv_inst **scan_across_items(const scanner *scan, tv_inst **partial[ITEM_ELEMENTS]) {
  tv_emitter *emitter = scan->emitter;
  tv_indexer *indexer = &emitter->indexer;
  tv_exchange exchange = tv_exchange_of(&scan->group, scan->accumulator);
  tv_inst **total = partial[ITEM_ELEMENTS - 1];
  for (int half = 1; half < scan->group.size; half *= 2) {
    tv_inst **other = tv_exchange_with_partner(emitter, &exchange, total, half);
    tv_inst *is_lower =
        tv_index_emit_less(indexer, tv_index_remainder(indexer, scan->group.rank, 2LL * half), half);
    for (int i = 0; i < ITEM_ELEMENTS; i++)
      partial[i] = choose(scan, is_lower, partial[i], join(scan, other, partial[i]));
    total = join(scan, choose(scan, is_lower, total, other), choose(scan, is_lower, other, total));
  }
  tv_finish_exchanges(emitter, &exchange);
  return total;
}

// `vector` counts along the line, in the scan's direction.
static const tv_index *element_index(const scanner *scan, const tv_index *line, const tv_index *vector) {
  tv_indexer *indexer = &scan->emitter->indexer;
  tv_around_axis shape = scan->shape;
  const tv_index *step = tv_index_add(indexer, tv_index_lane(indexer, scan->lanes), vector, scan->lanes);
  if (scan->is_reverse)
    step = tv_index_add(indexer, tv_index_constant(indexer, shape.length - 1), step, -1);
  step = tv_index_add(indexer, step, tv_index_coordinate(indexer, line, shape.after, shape.before),
                      shape.length);
  return tv_index_add(indexer, tv_index_coordinate(indexer, line, 1, shape.after), step, shape.after);
}

static tv_inst **read_terms(const scanner *scan, const tv_index *first_vector, int element) {
  tv_emitter *emitter = scan->emitter;
  tv_indexer *indexer = &emitter->indexer;
  const tv_index *vector = tv_index_offset(indexer, first_vector, element / scan->lanes);
  const tv_index *index =
      element_index(scan, tv_index_clamp(indexer, scan->line, scan->shape.before * scan->shape.after - 1),
                    tv_index_clamp(indexer, vector, scan->shape.length / scan->lanes - 1));
  tv_inst **terms = tv_read_terms(emitter, scan->accumulator, index);
  for (int i = 0; i < scan->accumulator->count; i++)
    terms[i] = tv_k_lanes(&emitter->builder, terms[i], element % scan->lanes, 1);
  return terms;
}

static tv_inst **as_vectors(const scanner *scan, tv_inst **const *elements) {
  tv_inst **vectors = TV_NEW_ARRAY(scan->emitter->arena, tv_inst *, scan->accumulator->count);
  for (int i = 0; i < scan->accumulator->count; i++) {
    tv_inst *scalars[ITEM_ELEMENTS] = {0};
    for (int lane = 0; lane < scan->lanes; lane++)
      scalars[lane] = elements[lane][i];
    vectors[i] = tv_k_vector(&scan->emitter->builder, scalars, scan->lanes);
  }
  return vectors;
}

static void scan_chunk(const scanner *scan, const tv_index *first_vector) {
  tv_emitter *emitter = scan->emitter;
  tv_inst **partial[ITEM_ELEMENTS];
  for (int i = 0; i < ITEM_ELEMENTS; i++) {
    tv_inst **terms = read_terms(scan, first_vector, i);
    partial[i] = i ? join(scan, partial[i - 1], terms) : terms;
  }
  tv_inst **sum = scan_across_items(scan, partial);
  tv_inst **before = tv_get_accumulators(emitter, scan->accumulator);
  tv_set_accumulators(emitter, scan->accumulator, join(scan, before, sum));
  const tv_index *line = tv_emit_if_below(emitter, scan->line, scan->shape.before * scan->shape.after);
  for (int i = 0; i < ITEM_ELEMENTS; i += scan->lanes) {
    const tv_index *vector = tv_index_offset(&emitter->indexer, first_vector, i / scan->lanes);
    vector = tv_emit_if_below(emitter, vector, scan->shape.length / scan->lanes);
    tv_emit_scanned(
        emitter, scan->accumulator, element_index(scan, line, vector),
        tv_cascade_prefix(emitter, &scan->cascade, join(scan, before, as_vectors(scan, partial + i))));
    tv_emit_end(emitter);
  }
  tv_emit_end(emitter);
}

void tv_lower_gpu_scan(tv_emitter *emitter) {
  tv_accumulators accumulators = tv_accumulators_of(emitter);
  const tv_node *node = accumulators.items[0].node;
  tv_around_axis shape = tv_split_around(tv_result(node, 0)->type, tv_node_integer(node, TV_ATTR_DIMENSION));
  int64_t lines = shape.before * shape.after;
  tv_row_work work = {.rows = lines,
                      .length = shape.length,
                      .min_item_steps = ITEM_ELEMENTS,
                      .is_adjacent = shape.after == 1,
                      .lanes = 1,
                      .least_neighbours = shape.after == 1 ? 1 : TV_NEIGHBOURING_ROWS};
  scanner scan = {.emitter = emitter,
                  .accumulator = accumulators.items,
                  .shape = shape,
                  .is_reverse = tv_node_integer(node, TV_ATTR_IS_REVERSE),
                  .lanes = work.is_adjacent && shape.length % ITEM_ELEMENTS == 0 ? ITEM_ELEMENTS : 1,
                  .group = tv_choose_row_group(emitter, &accumulators, work)};
  bool gains_from_vectors = scan.lanes > 1 && lines * shape.length >= TV_MIN_SHORT_ROWS_ELEMENTS;
  if ((scan.group.size <= 2 && !gains_from_vectors) || tv_node_integer(node, TV_ATTR_IS_SEQUENTIAL)) {
    tv_lower_scan(emitter);
    return;
  }
  emitter->builder.kernel->work = tv_min(lines * shape.length, INT64_MAX / TV_GROUP_SCAN_CYCLES_PER_ELEMENT) *
                                  TV_GROUP_SCAN_CYCLES_PER_ELEMENT;
  scan.line = tv_emit_row_groups(emitter, &scan.group, lines);
  tv_start_accumulators(emitter, &accumulators, 1, false);
  tv_indexer *indexer = &emitter->indexer;
  scan.cascade = tv_cascade_of(emitter, &accumulators);
  tv_cascade_loop chunks = tv_open_cascade(
      emitter, &scan.cascade, tv_ceil_divide(shape.length, (int64_t)ITEM_ELEMENTS * scan.group.size), 1);
  scan_chunk(&scan,
             tv_index_scale(indexer, tv_index_add(indexer, scan.group.rank, chunks.step, scan.group.size),
                            ITEM_ELEMENTS / scan.lanes));
  tv_close_cascade(emitter, &scan.cascade, chunks);
}
