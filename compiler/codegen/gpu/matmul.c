// Matmul on a GPU: tiled in local memory and registers, with the next K block prefetched into registers.
//
//   parallel for each tile of results:              one work-group
//     prefetch K block 0 of both operands
//     for each K block:
//       local[k][side] = the prefetched block; barrier
//       prefetch the next K block
//       unrolled for k in this work-item's slice of the block:
//         accumulators[item_rows][item_columns] += local_lhs[k] * local_rhs[k]
//     for each round of rows:
//       local = accumulators; barrier
//       store epilogue(sum of the slices in local)
//
// Results go through local memory so that slices of K can be summed (sliced-K), the epilogue is emitted once,
// and stores coalesce. Operands are read through the emitter, so transposes and a convolution's windows need
// no copy. A small matmul has a work-item for each result instead.
//
// A segment matmul sums over a range of K that is known only at run time. A grouped matmul repeats its tile
// for each run of equal ids among the tile's rows, and stores only the rows of that run.
#include "compiler/cost/matmul.h"
#include "base/integers.h"
#include "compiler/codegen/common/cascade.h"
#include "compiler/codegen/common/runs.h"
#include "compiler/codegen/gpu/engine_matmul.h"
#include "compiler/codegen/gpu/lowerings.h"
#include "compiler/codegen/gpu/matmul_tile.h"
#include "compiler/codegen/matmul/blocking.h"
#include "compiler/cost/accesses.h"

// The work-items of a sub-group cover this many columns and several rows, so they share reads of both
// operands.
enum { NEIGHBOURING_COLUMNS = 8 };

// One operand, and the side of the results that it runs along.
typedef struct {
  const tv_value *value;
  tv_operand_layout layout;
  int64_t size, free_stride, summed_stride;
  int tile_size, item_size;
  const tv_index *matrix;   // of its batch
  const tv_index *start;    // of the work-group's block
  const tv_index *position; // of this work-item, among those along this side
  int scratch_offset;       // within a buffer
  // The block is fetched in pieces, one for each work-item and iteration.
  bool is_fetched_along_k;
  int piece_lanes, piece_count, iterations;
  int run;           // so many adjacent work-items fetch adjacent pieces
  int skew;          // in local memory, after each `piece_lanes` lines of k
  tv_inst **fetched; // a variable for each iteration
} side;

typedef struct {
  tv_emitter *emitter;
  tv_kernel_builder *builder;
  tv_indexer *indexer;
  const tv_node *node;
  tv_matmul_shape shape;
  tv_matmul_layout layout;
  const tv_engine_tile *engine_tile; // if there is one, `layout` has only its sizes
  side sides[2];
  const tv_index *batch, *item, *slice;
  const tv_index *first_term, *term_count; // along K
  const tv_index *row_end;                 // of a grouped matmul's run
  tv_kernel_buffer *scratch;
  tv_inst *accumulators[TV_MOST_ITEM_SIDE][TV_MOST_ITEM_SIDE]; // variables, by row and vector of columns
} matmul;

// major * stride + minor.
static const tv_index *join(const matmul *p, const tv_index *major, int64_t stride, const tv_index *minor) {
  return tv_index_add(p->indexer, minor, major, stride);
}

static const tv_index *digit(const matmul *p, const tv_index *number, int64_t stride, int64_t size) {
  return tv_index_coordinate(p->indexer, number, stride, size);
}

static tv_inst *scratch_place(const matmul *p, const tv_index *index, int64_t offset) {
  return tv_index_emit(p->indexer, tv_index_offset(p->indexer, index, offset));
}

static tv_inst *zeros(const matmul *p, int lanes) {
  return tv_k_splat(p->builder, tv_k_bits(p->builder, tv_result(p->node, 0)->type->element, 0), lanes);
}

static tv_inst *read_operand(const matmul *p, const side *operand, const tv_index *free, const tv_index *k) {
  const tv_index *index = join(p, operand->matrix, operand->size * p->shape.k,
                               tv_index_scale(p->indexer, k, operand->summed_stride));
  return tv_emit(p->emitter, operand->value, join(p, free, operand->free_stride, index));
}

static void emit_results(const matmul *p, const tv_index *row, const tv_index *column, tv_inst *sums) {
  const tv_index *index = join(p, join(p, p->batch, p->shape.m, row), p->shape.n, column);
  tv_emit_bind(p->emitter, tv_result(p->node, 0), index, sums);
  tv_emit_outputs(p->emitter, &p->emitter->fusion->final_outputs, index);
}

// Chooses the operands' matrices and the terms to sum, for the results of a row.
static void find_terms(matmul *p, const tv_index *row) {
  tv_indexer *indexer = p->indexer;
  const tv_index *zero = tv_index_constant(indexer, 0);
  p->sides[0].matrix = p->sides[1].matrix = p->node->op == TV_OP_MATMUL ? p->batch : zero;
  p->first_term = zero;
  p->term_count = tv_index_constant(indexer, p->shape.k);
  if (p->node->op == TV_OP_SEGMENT_MATMUL) {
    const tv_value *offsets = tv_operand(p->node, 2);
    p->first_term = tv_emit_clamped(p->emitter, offsets, p->batch, p->shape.k);
    const tv_index *end =
        tv_emit_clamped(p->emitter, offsets, tv_index_offset(indexer, p->batch, 1), p->shape.k);
    p->term_count = tv_index_clamp(indexer, join(p, p->first_term, -1, end), p->shape.k);
  } else if (p->node->op == TV_OP_GROUPED_MATMUL) {
    const tv_value *ids = tv_operand(p->node, 2);
    int64_t last_id = p->sides[1].value->type->dims[0] - 1;
    p->sides[1].matrix = tv_emit_clamped(p->emitter, ids, row, last_id);
    tv_inst *has_matrix = tv_k_convert(p->builder, tv_emit_is_id(p->emitter, ids, row, last_id), TV_I32);
    p->term_count = tv_index_scale(indexer, tv_index_value(indexer, has_matrix, 0, 1), p->shape.k);
  }
}

// a < b.
static tv_inst *is_less(const matmul *p, const tv_index *a, const tv_index *b) {
  return b->term_count ? tv_index_emit_less(p->indexer, join(p, b, -1, a), 0)
                       : tv_index_emit_less(p->indexer, a, b->constant);
}

static tv_cascade_loop open_cascade(const matmul *p, tv_cascade *cascade, const tv_index *steps,
                                    int64_t terms) {
  return steps->term_count ? tv_open_dynamic_cascade(p->emitter, cascade, steps, terms)
                           : tv_open_cascade(p->emitter, cascade, steps->constant, terms);
}

// A piece along k is transposed as it is stored, so the pieces of one run would meet in one bank. The skew
// moves each to the banks after those of its predecessor's neighbours. It must keep vectors aligned, which
// limits the run, and fit the layout's padding.
static void spread_over_banks(const matmul *p, side *operand) {
  int banks = TV_LOCAL_BANK_ROW_BYTES / p->shape.element_bytes, lanes = p->layout.lanes;
  operand->run = (int)tv_min(p->layout.tile.k_block / operand->piece_lanes, banks / lanes);
  operand->skew = (int)tv_min(banks / operand->run, (int64_t)operand->piece_lanes * lanes);
}

static int aligned_lanes(const tv_axis_layout *axis, int64_t widest) {
  return axis->is_contiguous ? (int)tv_gcd(tv_gcd(axis->run, axis->alignment), widest) : 1;
}

// Adjacent work-items fetch along whichever axis is contiguous, in aligned vectors that stay within its
// runs.
static void plan_fetches(const matmul *p, side *operand) {
  int k_block = p->layout.tile.k_block;
  operand->is_fetched_along_k =
      operand->layout.summed.is_contiguous &&
      (!operand->layout.free.is_contiguous || operand->layout.free.run < operand->layout.summed.run);
  const tv_axis_layout *axis = operand->is_fetched_along_k ? &operand->layout.summed : &operand->layout.free;
  int elements = operand->tile_size * k_block;
  int most_lanes = operand->is_fetched_along_k
                       ? (int)tv_min(TV_ITEM_ACCESS_BYTES / p->shape.element_bytes, k_block)
                       : p->layout.lanes;
  int64_t widest = tv_min(most_lanes, tv_max(elements / p->layout.items, 1));
  operand->piece_lanes = aligned_lanes(axis, widest);
  operand->piece_count = elements / operand->piece_lanes;
  operand->run = (int)tv_min(operand->tile_size / operand->piece_lanes, TV_MOST_COALESCED_ITEMS);
  if (operand->is_fetched_along_k)
    spread_over_banks(p, operand);
  operand->iterations = (int)tv_ceil_divide(operand->piece_count, p->layout.items);
  operand->fetched = TV_NEW_ARRAY(p->builder->arena, tv_inst *, operand->iterations);
  for (int iteration = 0; iteration < operand->iterations; iteration++)
    operand->fetched[iteration] = tv_k_variable(p->builder, zeros(p, operand->piece_lanes));
}

// Where a piece starts within its block.
typedef struct {
  const tv_index *free, *k;
} piece;

// A digit of a piece's number. All sizes are powers of two, so the work-item's part never carries.
static const tv_index *piece_digit(const matmul *p, int first, int stride, int size) {
  return tv_index_offset(p->indexer, digit(p, p->item, stride, size), first / stride % size);
}

// Opens an `if`, since a small block has fewer pieces than the work-group has work-items.
static piece open_piece(const matmul *p, const side *operand, int iteration) {
  int first = iteration * p->layout.items, run = operand->run;
  tv_emit_if(p->emitter, tv_index_emit_less(p->indexer, p->item, operand->piece_count - first));
  int lines = operand->is_fetched_along_k ? operand->tile_size : p->layout.tile.k_block;
  const tv_index *line = piece_digit(p, first, run, lines);
  const tv_index *along = join(p, piece_digit(p, first, run * lines, operand->piece_count / (run * lines)),
                               run, piece_digit(p, first, 1, run));
  along = tv_index_scale(p->indexer, along, operand->piece_lanes);
  return operand->is_fetched_along_k ? (piece){line, along} : (piece){along, line};
}

// The lanes from `first`, clamped within an axis of `size`.
static const tv_index *lanes_within(const matmul *p, const tv_index *first, int lanes, int64_t size) {
  const tv_index *vector =
      tv_index_clamp(p->indexer, tv_index_quotient(p->indexer, first, lanes), size / lanes - 1);
  return join(p, vector, lanes, tv_index_lane(p->indexer, lanes));
}

// Rows and columns past the edge repeat the last, and their results are dropped. Past the end of k come
// zeros.
static void fetch(const matmul *p, const side *operand, const tv_index *block) {
  int lanes = operand->piece_lanes;
  for (int iteration = 0; iteration < operand->iterations; iteration++) {
    piece own = open_piece(p, operand, iteration);
    const tv_index *k = join(p, block, p->layout.tile.k_block, own.k);
    const tv_index *free = join(p, operand->start, 1, own.free);
    tv_inst *elements = read_operand(
        p, operand, lanes_within(p, free, operand->is_fetched_along_k ? 1 : lanes, operand->size),
        lanes_within(p, join(p, p->first_term, 1, k), operand->is_fetched_along_k ? lanes : 1, p->shape.k));
    tv_k_set(p->builder, operand->fetched[iteration],
             tv_k_select(p->builder, is_less(p, k, p->term_count), elements, zeros(p, lanes)));
    tv_emit_end(p->emitter);
  }
}

static const tv_index *block_index(const matmul *p, const side *operand, const tv_index *buffer,
                                   piece place) {
  const tv_index *index =
      join(p, buffer, p->layout.buffer_elements, join(p, place.k, operand->tile_size, place.free));
  index = join(p, tv_index_quotient(p->indexer, place.k, operand->piece_lanes), operand->skew, index);
  return tv_index_offset(p->indexer, index, operand->scratch_offset);
}

static void store_fetched(const matmul *p, const side *operand, const tv_index *buffer) {
  for (int iteration = 0; iteration < operand->iterations; iteration++) {
    const tv_index *index = block_index(p, operand, buffer, open_piece(p, operand, iteration));
    tv_inst *elements = tv_k_get(p->builder, operand->fetched[iteration]);
    if (operand->is_fetched_along_k)
      for (int lane = 0; lane < operand->piece_lanes; lane++)
        tv_k_store(p->builder, p->scratch, scratch_place(p, index, (int64_t)lane * operand->tile_size),
                   tv_k_lanes(p->builder, elements, lane, 1));
    else
      tv_k_store(p->builder, p->scratch, scratch_place(p, index, 0), elements);
    tv_emit_end(p->emitter);
  }
}

// A work-item's rows or columns are vectors this far apart, so that adjacent work-items read adjacent
// vectors.
static int vector_spacing(const matmul *p, const side *operand) {
  return operand->tile_size / operand->item_size * p->layout.lanes;
}

static void multiply_blocks(const matmul *p, const tv_index *buffer) {
  int lanes = p->layout.lanes;
  int slice_length = p->layout.tile.k_block / p->layout.tile.slices;
  // Slices are interleaved, so that those of one sub-group read different banks.
  const tv_index *k = join(p, tv_emit_unrolled(p->emitter, slice_length), p->layout.tile.slices, p->slice);
  tv_inst *vectors[2][TV_MOST_ITEM_SIDE] = {0};
  for (int s = 0; s < 2; s++) {
    const side *operand = &p->sides[s];
    const tv_index *first =
        block_index(p, operand, buffer, (piece){tv_index_scale(p->indexer, operand->position, lanes), k});
    for (int i = 0; i < operand->item_size / lanes; i++)
      vectors[s][i] = tv_k_load(p->builder, p->scratch,
                                scratch_place(p, first, (int64_t)i * vector_spacing(p, operand)), lanes);
  }
  for (int row = 0; row < p->layout.tile.item_rows; row++) {
    tv_inst *factor = tv_k_lanes(p->builder, vectors[0][row / lanes], row % lanes, 1);
    for (int i = 0; i < p->layout.tile.item_columns / lanes; i++) {
      tv_inst *accumulator = p->accumulators[row][i];
      tv_k_set(p->builder, accumulator,
               tv_k_multiply_add(p->builder, factor, vectors[1][i], tv_k_get(p->builder, accumulator)));
    }
  }
  tv_emit_end(p->emitter);
}

static void emit_k_loop(const matmul *p) {
  int64_t block_count = tv_ceil_divide(p->shape.k, p->layout.tile.k_block);
  for (int s = 0; s < 2; s++)
    fetch(p, &p->sides[s], tv_index_constant(p->indexer, 0));
  tv_cascade cascade = {.sizes = tv_matmul_blocks};
  int slice_length = p->layout.tile.k_block / p->layout.tile.slices;
  for (int row = 0; block_count * slice_length > TV_MAX_UNCASCADED_TERMS && row < p->layout.tile.item_rows;
       row++)
    for (int i = 0; i < p->layout.tile.item_columns / p->layout.lanes; i++)
      tv_cascade_add_sum(p->emitter, &cascade, p->accumulators[row][i]);
  // There is always a block, so that no barrier is conditional.
  const tv_index *last_term =
      tv_index_clamp(p->indexer, tv_index_offset(p->indexer, p->term_count, -1), p->shape.k);
  const tv_index *last_block = tv_index_quotient(p->indexer, last_term, p->layout.tile.k_block);
  tv_cascade_loop loop = open_cascade(p, &cascade, tv_index_offset(p->indexer, last_block, 1), slice_length);
  const tv_index *block = loop.step;
  const tv_index *buffer = tv_index_remainder(p->indexer, block, p->layout.buffers);
  for (int s = 0; s < 2; s++)
    store_fetched(p, &p->sides[s], buffer);
  tv_k_barrier(p->builder);
  if (block_count > 1) {
    const tv_index *next =
        tv_index_offset(p->indexer, tv_emit_if_below(p->emitter, block, block_count - 1), 1);
    for (int s = 0; s < 2; s++)
      fetch(p, &p->sides[s], next);
    tv_emit_end(p->emitter);
  }
  multiply_blocks(p, buffer);
  if (p->layout.buffers == 1)
    tv_k_barrier(p->builder);
  tv_close_cascade(p->emitter, &cascade, loop);
}

static int slice_items(const matmul *p) {
  return p->layout.items / p->layout.tile.slices;
}

// Where a work-item lies along one side of the tile.
static const tv_index *position_of(const matmul *p, const tv_index *item, int s) {
  int64_t down = p->layout.tile.rows / p->layout.tile.item_rows;
  int64_t across = p->layout.tile.columns / p->layout.tile.item_columns;
  int64_t near = tv_min(across, NEIGHBOURING_COLUMNS);
  return s ? join(p, digit(p, item, near * down, across / near), near, digit(p, item, 1, near))
           : digit(p, item, near, down);
}

// A round's results lie in local memory as [row of the round][vector of columns][work-item][lane]. Where a
// slice does not fill the banks, each accumulator's work-items are rotated by one more slice, so that reading
// has no bank conflicts either.
static tv_inst *result_place(const matmul *p, const tv_index *accumulator, const tv_index *item,
                             const tv_index *lane) {
  const tv_matmul_layout *layout = &p->layout;
  if (slice_items(p) * layout->lanes * p->shape.element_bytes < TV_LOCAL_BANK_ROW_BYTES)
    item = digit(p, join(p, accumulator, slice_items(p), item), 1, layout->items);
  return scratch_place(p, join(p, join(p, accumulator, layout->items, item), layout->lanes, lane), 0);
}

static void store_accumulators(const matmul *p, const tv_index *round) {
  const tv_matmul_layout *layout = &p->layout;
  int vectors = layout->tile.item_columns / layout->lanes;
  const tv_index *zero = tv_index_constant(p->indexer, 0);
  for (int start = 0; start < layout->tile.item_rows; start += layout->round_rows) {
    tv_emit_if(p->emitter, tv_k_binary(p->builder, TV_K_EQ, tv_index_emit(p->indexer, round),
                                       tv_k_index(p->builder, start / layout->round_rows)));
    for (int i = 0; i < layout->round_rows * vectors; i++)
      tv_k_store(p->builder, p->scratch, result_place(p, tv_index_constant(p->indexer, i), p->item, zero),
                 tv_k_get(p->builder, p->accumulators[start + i / vectors][i % vectors]));
    tv_emit_end(p->emitter);
  }
}

static tv_inst *sum_slices(const matmul *p, const tv_index *accumulator, const tv_index *owner,
                           const tv_index *lane, int lanes) {
  tv_inst *sums = tv_k_variable(p->builder, zeros(p, lanes));
  const tv_index *slice = tv_emit_count(p->emitter, p->layout.tile.slices);
  tv_inst *place = result_place(p, accumulator, join(p, slice, slice_items(p), owner), lane);
  tv_inst *part = tv_k_load(p->builder, p->scratch, place, lanes);
  tv_k_set(p->builder, sums, tv_k_binary(p->builder, TV_K_ADD, tv_k_get(p->builder, sums), part));
  tv_emit_end(p->emitter);
  return tv_k_get(p->builder, sums);
}

static void emit_epilogue(const matmul *p, const tv_index *round) {
  const tv_matmul_layout *layout = &p->layout;
  tv_indexer *indexer = p->indexer;
  int vectors = layout->tile.item_columns / layout->lanes;
  int elements = layout->round_rows * layout->tile.item_columns * slice_items(p);
  int lanes = (int)tv_gcd(p->shape.n, tv_min(layout->lanes, tv_max(elements / layout->items, 1)));
  const tv_index *iteration = tv_emit_count(p->emitter, tv_ceil_divide(elements / lanes, layout->items));
  const tv_index *number =
      tv_emit_if_below(p->emitter, join(p, iteration, layout->items, p->item), elements / lanes);
  int parts = layout->lanes / lanes; // of an accumulator
  const tv_index *lane = tv_index_scale(indexer, digit(p, number, 1, parts), lanes);
  const tv_index *owner = digit(p, number, parts, slice_items(p));
  const tv_index *accumulator =
      digit(p, number, (int64_t)parts * slice_items(p), (int64_t)layout->round_rows * vectors);
  tv_inst *sums = sum_slices(p, accumulator, owner, lane, lanes);

  const tv_index *item_row =
      join(p, round, layout->round_rows, digit(p, accumulator, vectors, layout->round_rows));
  const tv_index *row = join(p, position_of(p, owner, 0), layout->lanes, p->sides[0].start);
  row = join(p, tv_index_quotient(indexer, item_row, layout->lanes), vector_spacing(p, &p->sides[0]), row);
  row = tv_index_opaque(indexer, join(p, row, 1, tv_index_remainder(indexer, item_row, layout->lanes)));
  row = tv_emit_if_below(p->emitter, row, p->shape.m);
  const tv_index *column =
      join(p, position_of(p, owner, 1), layout->lanes, join(p, p->sides[1].start, 1, lane));
  column = join(p, digit(p, accumulator, 1, vectors), vector_spacing(p, &p->sides[1]), column);
  const tv_index *vector =
      tv_emit_if_below(p->emitter, tv_index_quotient(indexer, column, lanes), p->shape.n / lanes);
  tv_emit_if(p->emitter, p->row_end ? is_less(p, row, p->row_end) : tv_k_bits(p->builder, TV_BOOL, true));
  emit_results(p, row, join(p, vector, lanes, tv_index_lane(indexer, lanes)), sums);
  tv_emit_ends(p->emitter, 5);
}

// Runs that are expected to be shorter than a tile get more work-groups, so that they run in parallel.
static int64_t group_rows(const matmul *p) {
  if (p->node->op != TV_OP_GROUPED_MATMUL)
    return p->layout.tile.rows;
  return tv_min(tv_round_up_to_power_of_two(tv_node_integer(p->node, TV_ATTR_EXPECTED_RUN)),
                p->layout.tile.rows);
}

static void place_tile(matmul *p) {
  const tv_matmul_tile *tile = &p->layout.tile;
  tv_indexer *indexer = p->indexer;
  int64_t down = tv_ceil_divide(p->shape.m, group_rows(p));
  int64_t across = tv_ceil_divide(p->shape.n, tile->columns);
  const tv_index *task = tv_emit_tasks(p->emitter, p->shape.batch * down * across);
  p->batch = digit(p, task, down * across, p->shape.batch);
  p->item = tv_emit_work_items(p->emitter, p->layout.items);
  p->sides[0].start = tv_index_scale(indexer, digit(p, task, across, down), group_rows(p));
  p->sides[1].start = tv_index_scale(indexer, digit(p, task, 1, across), tile->columns);
}

static void place_items(matmul *p) {
  const tv_matmul_tile *tile = &p->layout.tile;
  place_tile(p);
  side *lhs = &p->sides[0];
  side *rhs = &p->sides[1];
  lhs->tile_size = tile->rows;
  lhs->item_size = tile->item_rows;
  rhs->tile_size = tile->columns;
  rhs->item_size = tile->item_columns;
  rhs->scratch_offset = tile->k_block * (tile->rows + p->layout.lanes);
  for (int s = 0; s < 2; s++)
    p->sides[s].position = position_of(p, p->item, s);
  p->slice = digit(p, p->item, slice_items(p), tile->slices);
}

static void emit_tile(matmul *p) {
  const tv_matmul_layout *layout = &p->layout;
  find_terms(p, p->sides[0].start);
  for (int s = 0; s < 2; s++)
    plan_fetches(p, &p->sides[s]);
  for (int row = 0; row < layout->tile.item_rows; row++)
    for (int i = 0; i < layout->tile.item_columns / layout->lanes; i++)
      p->accumulators[row][i] = tv_k_variable(p->builder, zeros(p, layout->lanes));
  emit_k_loop(p);

  const tv_index *round = tv_emit_count(p->emitter, layout->tile.item_rows / layout->round_rows);
  tv_k_barrier(p->builder);
  store_accumulators(p, round);
  tv_k_barrier(p->builder);
  emit_epilogue(p, round);
  tv_emit_end(p->emitter);
}

static void emit_engine_tile(matmul *p) {
  const side *lhs = &p->sides[0], *rhs = &p->sides[1];
  find_terms(p, lhs->start);
  tv_emit_engine_tile(p->emitter, p->engine_tile,
                      &(tv_engine_tile_place){.item = p->item,
                                              .batch = p->batch,
                                              .matrices = {lhs->matrix, rhs->matrix},
                                              .starts = {lhs->start, rhs->start},
                                              .first_term = p->first_term,
                                              .term_count = p->term_count,
                                              .row_end = p->row_end});
}

static void emit_tile_for_each_run(matmul *p) {
  const tv_index **start = &p->sides[0].start;
  const tv_index *end =
      tv_index_clamp(p->indexer, tv_index_offset(p->indexer, *start, group_rows(p)), p->shape.m);
  tv_inst *cursor = tv_k_variable(p->builder, tv_index_emit(p->indexer, *start));
  tv_k_loop(p->builder);
  *start = tv_index_value(p->indexer, tv_k_get(p->builder, cursor), 0, p->shape.m - 1);
  p->row_end = tv_emit_run_end(p->emitter, tv_operand(p->node, 2), *start, end);
  (p->engine_tile ? emit_engine_tile : emit_tile)(p);
  tv_k_barrier(p->builder);
  tv_k_break_unless(p->builder, is_less(p, p->row_end, end));
  tv_k_set(p->builder, cursor, tv_index_emit(p->indexer, p->row_end));
  tv_k_end(p->builder);
}

static void emit_tiled(matmul *p) {
  place_items(p);
  p->builder->kernel->has_register_tile = true;
  p->scratch = tv_k_scratch(p->builder, tv_result(p->node, 0)->type->element, p->layout.scratch_elements);
  (p->node->op == TV_OP_GROUPED_MATMUL ? emit_tile_for_each_run : emit_tile)(p);
}

static void emit_on_engine(matmul *p, const tv_engine_tile *tile) {
  p->engine_tile = tile;
  p->layout =
      (tv_matmul_layout){.tile = {.rows = tile->sizes[0], .columns = tile->sizes[1]}, .items = tile->items};
  place_tile(p);
  p->builder->kernel->has_register_tile = true;
  (p->node->op == TV_OP_GROUPED_MATMUL ? emit_tile_for_each_run : emit_engine_tile)(p);
}

// A work-item for each result, straight from the operands; or for a few columns, once the device is full.
static void emit_direct(matmul *p) {
  const tv_matmul_shape *shape = &p->shape;
  int widest = TV_ITEM_ACCESS_BYTES / shape->element_bytes;
  int64_t count = shape->batch * shape->m * shape->n;
  int lanes = aligned_lanes(&p->sides[1].layout.free, widest);
  while (lanes > 1 && count / lanes < p->emitter->target->hardware.worker_count)
    lanes /= 2;
  const tv_index *task = tv_emit_tasks(p->emitter, count / lanes);
  p->batch = digit(p, task, shape->m * shape->n / lanes, shape->batch);
  const tv_index *row = digit(p, task, shape->n / lanes, shape->m);
  const tv_index *column =
      join(p, digit(p, task, 1, shape->n / lanes), lanes, tv_index_lane(p->indexer, lanes));
  tv_inst *accumulator = tv_k_variable(p->builder, zeros(p, lanes));
  tv_cascade cascade = {.sizes = tv_matmul_blocks};
  tv_cascade_add_sum(p->emitter, &cascade, accumulator);
  find_terms(p, row);
  // Rows of the LHS are far apart, so each load takes several terms.
  int terms = aligned_lanes(&p->sides[0].layout.summed, widest);
  tv_cascade_loop k = open_cascade(p, &cascade, tv_index_quotient(p->indexer, p->term_count, terms), terms);
  const tv_index *term = lanes_within(p, join(p, k.step, terms, p->first_term), terms, shape->k);
  tv_inst *a = read_operand(p, &p->sides[0], row, term);
  for (int i = 0; i < terms; i++) {
    tv_inst *b = read_operand(p, &p->sides[1], column, tv_index_in_lane(p->indexer, term, i));
    tv_k_set(
        p->builder, accumulator,
        tv_k_multiply_add(p->builder, tv_k_lanes(p->builder, a, i, 1), b, tv_k_get(p->builder, accumulator)));
  }
  tv_close_cascade(p->emitter, &cascade, k);
  emit_results(p, row, column, tv_k_get(p->builder, accumulator));
}

// Small operands stay in the cache, so tiling would not repay its barriers.
static bool is_small(const tv_matmul_shape *shape) {
  return shape->k <= TV_MAX_UNTILED_K || (shape->k <= TV_MAX_UNTILED_SIDE &&
                                          shape->m <= TV_MAX_UNTILED_SIDE && shape->n <= TV_MAX_UNTILED_SIDE);
}

void tv_lower_gpu_matmul(tv_emitter *emitter) {
  const tv_node *node = emitter->fusion->roots.items[0];
  const tv_type *type = tv_result(node, 0)->type;
  int64_t k = tv_operand(node, 0)->type->dims[2];
  tv_matmul_shape shape = {.batch = type->dims[0],
                           .m = type->dims[1],
                           .k = k,
                           .n = type->dims[2],
                           .element_bytes = tv_elements[type->element].bytes,
                           .cascaded_k = tv_is_float(type->element) ? k : 0,
                           .repeats_tile = node->op == TV_OP_GROUPED_MATMUL};
  matmul p = {
      .emitter = emitter,
      .builder = &emitter->builder,
      .indexer = &emitter->indexer,
      .node = node,
      .shape = shape,
      .sides = {{.value = tv_operand(node, 0), .size = shape.m, .free_stride = shape.k, .summed_stride = 1},
                {.value = tv_operand(node, 1), .size = shape.n, .free_stride = 1, .summed_stride = shape.n}}};
  // The tile is chosen for the size of one group.
  if (node->op == TV_OP_SEGMENT_MATMUL)
    shape.k = tv_ceil_divide(shape.k, shape.batch);
  if (node->op == TV_OP_GROUPED_MATMUL) {
    shape.m = tv_min(tv_node_integer(node, TV_ATTR_EXPECTED_RUN), shape.m);
    shape.batch = p.shape.m / shape.m;
  }
  p.builder->kernel->work = tv_work_of((double)type->count * (double)(shape.k + 8));
  tv_engine_tile engine_tile;
  if (!is_small(&shape) && tv_choose_engine_tile(emitter, &shape, &engine_tile)) {
    emit_on_engine(&p, &engine_tile);
    return;
  }
  tv_examine_operands(emitter, node, &p.sides[0].layout, &p.sides[1].layout);
  tv_forbid_ragged_vectors(node, &p.sides[0].layout, &p.sides[1].layout);
  if (is_small(&shape) || !tv_choose_matmul_layout(emitter->target, &shape, &p.layout))
    emit_direct(&p);
  else
    emit_tiled(&p);
}
