// The streaming matmul's loops for a matrix that is stored transposed, so that its columns lie along K.
//
//   copy the LHS to scratch, in the order of the vectors' lanes
//   for each tile of a few columns:           they lie far apart, so that each is a sequential stream
//     for each step of a few vectors along K, in cascade blocks:
//       accumulators += (sum of lhs[:, step] * codes[step, tile]) * scale[step, tile]
//     sums[tile] = the sum of each accumulator's lanes
#include "base/integers.h"
#include "compiler/codegen/common/cascade.h"
#include "compiler/codegen/matmul/matvec.h"
#include "compiler/codegen/matmul/micro_kernel.h"
#include "compiler/cost/matmul.h"

enum { MOST_ROWS = 4, MOST_COLUMNS = TV_MATVEC_STREAMS };

typedef struct {
  const tv_matvec *p;
  tv_emitter *emitter;
  tv_indexer *indexer;
  int rows, columns;
  tv_kernel_buffer *lhs;
  const tv_index *first_row, *column_indices[MOST_COLUMNS];
  tv_inst *accumulators[MOST_ROWS][MOST_COLUMNS];
} loops;

static int tile_rows(const tv_matvec *p) {
  return (int)tv_ceil_divide(p->m, tv_ceil_divide(p->m, MOST_ROWS));
}

// The registers hold the accumulators, a vector of each column, and one of the LHS.
int tv_matvec_tile_along_k(const tv_matvec *p) {
  return (int)tv_min((p->emitter->target->hardware.vector_registers - 1) / (tile_rows(p) + 1), MOST_COLUMNS);
}

// What is left of K beyond the last whole word has one field.
static tv_matvec with_one_field(const tv_matvec *p) {
  tv_matvec plain = *p;
  plain.order.fields = 1;
  return plain;
}

// A span is the consecutive elements of one vector for each field.
static void copy_span(const loops *l, const tv_index *row, const tv_index *k, int lanes) {
  tv_kernel_builder *builder = &l->emitter->builder;
  int fields = l->p->order.fields;
  const tv_index *sources = tv_index_add(l->indexer, k, tv_index_lane(l->indexer, lanes), fields);
  const tv_index *place = tv_index_add(l->indexer, k, row, l->p->k);
  for (int field = 0; field < fields; field++)
    tv_k_store(
        builder, l->lhs,
        tv_index_emit(l->indexer, tv_index_offset(l->indexer, place, (int64_t)field * lanes)),
        tv_k_splat(builder, tv_matvec_lhs(l->p, row, tv_index_offset(l->indexer, sources, field)), lanes));
}

static void copy_lhs(const loops *l) {
  tv_matvec_order order = l->p->order;
  int span = order.fields * order.lanes, left = (int)(l->p->k % span);
  const tv_index *row = tv_emit_count(l->emitter, l->p->m);
  copy_span(l, row, tv_index_scale(l->indexer, tv_emit_count(l->emitter, l->p->k / span), span), order.lanes);
  tv_emit_end(l->emitter);
  if (left >= order.fields)
    copy_span(l, row, tv_index_constant(l->indexer, l->p->k - left), left / order.fields);
  tv_matvec plain = with_one_field(l->p);
  loops rest = *l;
  rest.p = &plain;
  for (int64_t k = l->p->k - left % order.fields; k < l->p->k; k += order.lanes)
    copy_span(&rest, row, tv_index_constant(l->indexer, k), (int)tv_min(order.lanes, l->p->k - k));
  tv_emit_end(l->emitter);
}

static tv_matvec_place place_of(const loops *l, const tv_index *k, int column, int vector, int lanes) {
  int fields = l->p->order.fields;
  k = tv_index_offset(l->indexer, k, vector / fields * fields * lanes + vector % fields);
  return (tv_matvec_place){l->p->batch, k, l->column_indices[column], lanes};
}

static tv_inst *pad_with_zeros(tv_kernel_builder *builder, tv_inst *vector, int lanes) {
  int length = vector->type.lanes;
  uint8_t picks[TV_MAX_LANES];
  for (int lane = 0; lane < lanes; lane++)
    picks[lane] = (uint8_t)tv_min(lane, length);
  return tv_k_shuffle(builder, vector,
                      tv_k_splat(builder, tv_k_bits(builder, vector->type.element, 0), length), picks, lanes);
}

static tv_inst *load_lhs(const loops *l, const tv_index *k, int row, int vector, int lanes) {
  const tv_index *place = tv_index_add(l->indexer, tv_index_offset(l->indexer, k, (int64_t)vector * lanes),
                                       tv_index_offset(l->indexer, l->first_row, row), l->p->k);
  return tv_k_load(&l->emitter->builder, l->lhs, tv_index_emit(l->indexer, place), lanes);
}

// With one row, a column's products are summed first, and share the multiply by their scale.
static void add_sums(const loops *l, const tv_index *k, int vectors) {
  const tv_matvec *p = l->p;
  tv_kernel_builder *builder = &l->emitter->builder;
  for (int column = 0; column < l->columns; column++) {
    tv_inst *sum = NULL, *accumulator = l->accumulators[0][column];
    for (int vector = 0; vector < vectors; vector++) {
      tv_inst *codes = tv_matvec_codes(p, place_of(l, k, column, vector, p->order.lanes));
      tv_inst *factors = load_lhs(l, k, 0, vector, p->order.lanes);
      sum = sum ? tv_k_multiply_add(builder, factors, codes, sum)
                : tv_k_binary(builder, TV_K_MUL, factors, codes);
    }
    tv_inst *scale = tv_matvec_group_scale(p, place_of(l, k, column, 0, p->order.lanes));
    tv_k_set(builder, accumulator, tv_matvec_add_scaled(p, tv_k_get(builder, accumulator), sum, scale));
  }
}

// With more, such sums would not fit the registers, so the rows share scaled codes. Only the end of K has
// fewer lanes than the accumulators.
static void add_products(const loops *l, const tv_index *k, int vectors, int lanes) {
  const tv_matvec *p = l->p;
  tv_kernel_builder *builder = &l->emitter->builder;
  for (int vector = 0; vector < vectors; vector++) {
    tv_inst *weights[MOST_COLUMNS] = {0};
    for (int column = 0; column < l->columns; column++) {
      tv_inst *codes = tv_matvec_codes(p, place_of(l, k, column, vector, lanes));
      codes = tv_matvec_scaled(p, codes, tv_matvec_group_scale(p, place_of(l, k, column, 0, lanes)));
      weights[column] = pad_with_zeros(builder, codes, p->order.lanes);
    }
    for (int row = 0; row < l->rows; row++) {
      tv_inst *factors = pad_with_zeros(builder, load_lhs(l, k, row, vector, lanes), p->order.lanes);
      for (int column = 0; column < l->columns; column++) {
        tv_inst *accumulator = l->accumulators[row][column];
        tv_k_set(builder, accumulator,
                 tv_k_multiply_add(builder, factors, weights[column], tv_k_get(builder, accumulator)));
      }
    }
  }
}

static void add_end_of_k(const loops *l, int64_t done) {
  tv_matvec_order order = l->p->order;
  for (int lanes; (lanes = (int)tv_min(order.lanes, (l->p->k - done) / order.fields));
       done += (int64_t)order.fields * lanes)
    add_products(l, tv_index_constant(l->indexer, done), order.fields, lanes);
  if (done == l->p->k)
    return;
  tv_matvec plain = with_one_field(l->p);
  loops rest = *l;
  rest.p = &plain;
  add_end_of_k(&rest, done);
}

static void prefetch(const loops *l, const tv_index *k, int vectors, int ahead_bytes) {
  tv_inst *values[MOST_COLUMNS * (TV_MAX_MATVEC_PANEL_ROWS + 1)];
  int count = 0, lanes = l->p->order.lanes;
  for (int column = 0; column < l->columns; column++) {
    values[count++] = tv_matvec_group_scale(l->p, place_of(l, k, column, 0, lanes));
    for (int vector = 0; vector < vectors; vector++)
      values[count++] = tv_matvec_codes(l->p, place_of(l, k, column, vector, lanes));
  }
  tv_prefetch_loads(l->emitter, values, count, ahead_bytes, NULL);
}

// As many spans as a group has, so that each lane of a step has one scale.
static int spans_of_step(const tv_matvec *p) {
  int span = p->order.fields * p->order.lanes;
  int64_t length = tv_matvec_has_groups(p) ? p->group : TV_MAX_MATVEC_PANEL_ROWS;
  return length % span ? 1 : (int)(length / span);
}

static void emit_tile(loops *l) {
  const tv_matvec *p = l->p;
  tv_kernel_builder *builder = &l->emitter->builder;
  tv_matvec_order order = p->order;
  tv_cascade cascade = {.sizes = tv_matmul_blocks};
  for (int row = 0; row < l->rows; row++) {
    for (int column = 0; column < l->columns; column++) {
      l->accumulators[row][column] =
          tv_k_variable(builder, tv_k_splat(builder, tv_k_bits(builder, p->element, 0), order.lanes));
      tv_cascade_add_sum(l->emitter, &cascade, l->accumulators[row][column]);
    }
  }
  int vectors = spans_of_step(p) * order.fields, length = vectors * order.lanes;
  tv_cascade_loop steps = tv_open_cascade(l->emitter, &cascade, p->k / length, l->rows > 1 ? vectors : 1);
  const tv_index *k = tv_index_scale(l->indexer, steps.step, length);
  if (l->rows > 1)
    add_products(l, k, vectors, order.lanes);
  else
    add_sums(l, k, vectors);
  prefetch(l, k, vectors, TV_STREAM_PREFETCH_BYTES);
  tv_close_cascade(l->emitter, &cascade, steps);
  add_end_of_k(l, p->k - p->k % length);

  for (int row = 0; row < l->rows; row++) {
    for (int first = 0; first < l->columns; first += order.lanes) {
      int count = (int)tv_min(order.lanes, l->columns - first);
      tv_inst *sums[MOST_COLUMNS] = {0};
      for (int i = 0; i < count; i++)
        sums[i] = tv_k_get(builder, l->accumulators[row][first + i]);
      tv_inst *totals = tv_k_add_lanes(builder, sums, count);
      for (int i = 0; i < count; i++)
        tv_k_store(builder, p->sums,
                   tv_matvec_sum_address(p, tv_index_offset(l->indexer, l->first_row, row),
                                         l->column_indices[first + i]),
                   tv_k_lanes(builder, totals, i, 1));
    }
  }
}

static void locate_tile(loops *l, const tv_index *tile, const tv_index *tile_count) {
  const tv_index *first = tv_index_add(l->indexer, l->p->first_column, tile, 1);
  for (int i = 0; i < l->columns; i++)
    l->column_indices[i] = tv_index_opaque(
        l->indexer, tv_index_clamp(l->indexer, tv_index_add(l->indexer, first, tile_count, i), l->p->n - 1));
}

// No earlier step prefetches the start of a stream. It arrives while the LHS is copied.
static void prefetch_starts(loops *l, const tv_index *tile_count) {
  const tv_matvec *p = l->p;
  int vectors = spans_of_step(p) * p->order.fields, length = vectors * p->order.lanes;
  int64_t elements = (int64_t)(TV_STREAM_PREFETCH_BYTES / p->stored_bytes);
  locate_tile(l, tv_emit_count(l->emitter, tv_ceil_divide(elements, p->k)), tile_count);
  const tv_index *step = tv_emit_count(l->emitter, tv_min(elements, p->k) / length);
  prefetch(l, tv_index_scale(l->indexer, step, length), vectors, 0);
  tv_emit_ends(l->emitter, 2);
}

void tv_emit_matvec_along_k(const tv_matvec *p) {
  tv_emitter *emitter = p->emitter;
  tv_indexer *indexer = &emitter->indexer;
  loops l = {.p = p,
             .emitter = emitter,
             .indexer = indexer,
             .rows = tile_rows(p),
             .columns = tv_matvec_tile_along_k(p),
             .lhs = tv_k_scratch(&emitter->builder, p->element, p->m * p->k)};
  const tv_index *length = tv_index_add(indexer, p->end_column, p->first_column, -1);
  length = tv_index_value(indexer, tv_index_emit(indexer, length), 1, p->task_columns);
  length = tv_index_opaque(
      indexer, tv_index_quotient(indexer, tv_index_offset(indexer, length, l.columns - 1), l.columns));
  prefetch_starts(&l, length);
  copy_lhs(&l);
  locate_tile(&l, tv_emit_for(emitter, tv_index_constant(indexer, 0), length), length);
  l.first_row =
      tv_index_fitted_block(indexer, tv_emit_count(emitter, tv_ceil_divide(p->m, l.rows)), l.rows, p->m);
  emit_tile(&l);
  tv_emit_ends(emitter, 2);
}
