// The streaming matmul's loops for a matrix whose rows lie along N.
//
//   for each panel of a few rows of the matrix:          they share their scales
//     for each tile of columns:
//       for k in the panel:
//         prefetch the next piece of a later panel
//         accumulators += broadcast(lhs[:, k]) * codes[k, tile]
//       totals[tile] += accumulators * scale[panel, tile]
//
// Without groups, a panel is instead a few rows that lie far apart. Each is then a sequential stream, and
// the hardware fetches a few of those faster than one.
//
// Totals keep the order of the vectors' lanes, and are put in the order of the columns once, at the end.
#include "base/integers.h"
#include "compiler/codegen/common/cascade.h"
#include "compiler/codegen/common/shuffles.h"
#include "compiler/codegen/matmul/matvec.h"
#include "compiler/cost/matmul.h"

enum { MOST_VECTORS = TV_MAX_MATVEC_FIELDS, MOST_ROWS = 8 };

typedef struct {
  const tv_matvec *p;
  tv_emitter *emitter;
  tv_indexer *indexer;
  bool has_streams;       // a panel's rows are `panel_count` apart
  int vectors;            // of a tile
  int rows, pass_vectors; // of the accumulators that the registers hold
  int unroll;             // of the loop over a panel's rows
  int64_t row_blocks, panel_rows, panel_count, task_tiles;
  const tv_index *first_tile, *end_tile;
  tv_kernel_buffer *lhs;       // [row][k in the panel]
  tv_kernel_buffer *totals[2]; // [row][tile][vector], for each level of the cascade
} loops;

static int tile_vectors(const tv_matvec *p) {
  return (int)tv_round_down_to_power_of_two(tv_min(MOST_VECTORS, p->n / p->order.lanes));
}

int tv_matvec_tile_along_n(const tv_matvec *p) {
  return tile_vectors(p) * p->order.lanes;
}

static const tv_index *first_column(const loops *l, const tv_index *tile) {
  return tv_index_fitted_block(l->indexer, tile, tv_matvec_tile_along_n(l->p), l->p->n);
}

static tv_matvec_place place_of(const loops *l, const tv_index *batch, const tv_index *k,
                                const tv_index *column, int vector) {
  tv_matvec_order order = l->p->order;
  int offset = vector / order.fields * order.fields * order.lanes + vector % order.fields;
  return (tv_matvec_place){batch, k, tv_index_offset(l->indexer, column, offset), order.lanes};
}

static tv_inst *total_address(const loops *l, const tv_index *row, const tv_index *tile, int vector) {
  const tv_index *number =
      tv_index_add(l->indexer, tv_index_add(l->indexer, tile, l->first_tile, -1), row, l->task_tiles);
  number = tv_index_offset(l->indexer, tv_index_scale(l->indexer, number, l->vectors), vector);
  return tv_index_emit(l->indexer, tv_index_scale(l->indexer, number, l->p->order.lanes));
}

static tv_inst *zeros(const loops *l) {
  tv_kernel_builder *builder = &l->emitter->builder;
  return tv_k_splat(builder, tv_k_bits(builder, l->p->element, 0), l->p->order.lanes);
}

// Clears the totals of one level. Those of level 0 may first be carried into level 1.
static void clear_totals(const loops *l, int level, bool carries) {
  tv_kernel_builder *builder = &l->emitter->builder;
  int lanes = l->p->order.lanes;
  const tv_index *vector = tv_emit_count(l->emitter, l->row_blocks * l->rows * l->task_tiles * l->vectors);
  tv_inst *address = tv_index_emit(l->indexer, tv_index_scale(l->indexer, vector, lanes));
  if (carries)
    tv_k_store(builder, l->totals[1], address,
               tv_k_binary(builder, TV_K_ADD, tv_k_load(builder, l->totals[1], address, lanes),
                           tv_k_load(builder, l->totals[0], address, lanes)));
  tv_k_store(builder, l->totals[level], address, zeros(l));
  tv_emit_end(l->emitter);
}

typedef struct {
  const tv_index *first_k, *length;
  const tv_index *later_batch, *later_k; // where the panel starts that is prefetched
} panel;

static int64_t panels_ahead(const loops *l) {
  int64_t panel_bytes = (int64_t)((double)(l->panel_rows * l->p->task_columns) * l->p->stored_bytes) + 1;
  return tv_ceil_divide(TV_MATVEC_PREFETCH_BYTES, panel_bytes);
}

// The later panel may belong to the next matrix of the batch, which is this thread's next task.
static panel locate_panel(const loops *l, const tv_index *number, int64_t ahead) {
  const tv_matvec *p = l->p;
  tv_indexer *indexer = l->indexer;
  panel own = {.first_k = tv_index_scale(indexer, number, l->panel_rows),
               .length = tv_index_constant(indexer, l->panel_rows)};
  if (p->k % l->panel_rows)
    own.length = tv_index_clamp(
        indexer, tv_index_add(indexer, tv_index_constant(indexer, p->k), own.first_k, -1), l->panel_rows);
  const tv_index *later =
      tv_index_offset(indexer, tv_index_add(indexer, number, p->batch, l->panel_count), ahead);
  later = tv_index_opaque(indexer, tv_index_clamp(indexer, later, p->batch_count * l->panel_count - 1));
  own.later_batch = tv_index_opaque(indexer, tv_index_quotient(indexer, later, l->panel_count));
  later = tv_index_opaque(indexer, tv_index_remainder(indexer, later, l->panel_count));
  own.later_k = tv_index_fitted_block(indexer, later, l->panel_rows, p->k);
  return own;
}

// Rows beyond the last repeat it.
static void copy_lhs(const loops *l, const panel *own) {
  tv_indexer *indexer = l->indexer;
  int lanes = (int)tv_gcd(tv_gcd(l->p->k, l->panel_rows), l->p->order.lanes);
  const tv_index *row = tv_emit_count(l->emitter, l->row_blocks * l->rows);
  const tv_index *k = tv_index_scale(
      indexer,
      tv_emit_for(l->emitter, tv_index_constant(indexer, 0), tv_index_quotient(indexer, own->length, lanes)),
      lanes);
  const tv_index *source =
      tv_index_add(indexer, tv_index_add(indexer, own->first_k, k, 1), tv_index_lane(indexer, lanes), 1);
  tv_inst *vector = tv_matvec_lhs(l->p, tv_index_clamp(indexer, row, l->p->m - 1), source);
  tv_k_store(&l->emitter->builder, l->lhs,
             tv_index_emit(indexer, tv_index_add(indexer, k, row, l->panel_rows)),
             tv_k_splat(&l->emitter->builder, vector, lanes));
  tv_emit_ends(l->emitter, 2);
}

// The loops go down the rows of each tile, but memory is far faster along the rows. So each step prefetches
// the piece of the later panel that has the step's number in that order.
static void prefetch_codes(const loops *l, const panel *own, const tv_index *tile, const tv_index *step,
                           tv_inst *like) {
  tv_indexer *indexer = l->indexer;
  tv_inst *values[TV_MAX_MATVEC_PANEL_ROWS * MOST_VECTORS];
  int count = 0, unroll = l->unroll;
  tile = tv_index_value(indexer, tv_index_emit(indexer, tv_index_add(indexer, tile, l->first_tile, -1)), 0,
                        l->task_tiles - 1);
  const tv_index *number = tv_index_add(indexer, step, tile, l->panel_rows / unroll);
  // With whole rows, columns past the last are those of the next rows, which takes no division.
  bool is_one_run = l->p->order.k_unroll == 1 && l->p->task_columns == l->p->n;
  const tv_index *k = own->later_k;
  if (!is_one_run) {
    k = tv_index_add(indexer, k, tv_index_opaque(indexer, tv_index_quotient(indexer, number, l->task_tiles)),
                     unroll);
    tile = tv_index_opaque(indexer, tv_index_remainder(indexer, number, l->task_tiles));
    tile = tv_index_add(indexer, l->first_tile, tile, 1);
  }
  for (int row = 0; row < unroll; row++) {
    const tv_index *piece = tv_index_offset(indexer, tv_index_scale(indexer, number, unroll), row);
    const tv_index *column =
        is_one_run ? tv_index_scale(indexer, piece, tv_matvec_tile_along_n(l->p)) : first_column(l, tile);
    for (int vector = 0; vector < l->vectors; vector++)
      values[count++] =
          tv_matvec_codes(l->p, place_of(l, own->later_batch,
                                         tv_index_offset(indexer, k, is_one_run ? 0 : row), column, vector));
  }
  tv_prefetch_loads(l->emitter, values, count, 0, like);
}

// And zero points, which the codes' first row loads.
static void prefetch_scales(const loops *l, const panel *own, const tv_index *tile) {
  tv_inst *values[2 * MOST_VECTORS];
  int count = 0;
  for (int vector = 0; vector < l->vectors; vector++) {
    tv_matvec_place at = place_of(l, own->later_batch, own->later_k, first_column(l, tile), vector);
    values[count++] = tv_matvec_group_scale(l->p, at);
    values[count++] = tv_matvec_codes(l->p, at);
  }
  tv_prefetch_loads(l->emitter, values, count, 0, NULL);
}

// The micro-kernel, for `pass_vectors` of a tile's vectors.
static void emit_pass(const loops *l, const panel *own, const tv_index *tile, const tv_index *first_row,
                      int first_vector) {
  const tv_matvec *p = l->p;
  tv_kernel_builder *builder = &l->emitter->builder;
  tv_indexer *indexer = l->indexer;
  tv_inst *sums[MOST_ROWS][MOST_VECTORS];
  for (int row = 0; row < l->rows; row++)
    for (int vector = 0; vector < l->pass_vectors; vector++)
      sums[row][vector] = tv_k_variable(builder, zeros(l));
  int unroll = l->unroll;
  const tv_index *step =
      tv_emit_for(l->emitter, tv_index_constant(indexer, 0), tv_index_quotient(indexer, own->length, unroll));
  tv_inst *codes[MOST_VECTORS] = {0};
  for (int i = 0; i < unroll; i++) {
    const tv_index *k = tv_index_offset(indexer, tv_index_scale(indexer, step, unroll), i);
    for (int row = 0; row < l->rows; row++) {
      const tv_index *place =
          tv_index_add(indexer, k, tv_index_offset(indexer, first_row, row), l->panel_rows);
      tv_inst *factor = tv_k_load(builder, l->lhs, tv_index_emit(indexer, place), 1);
      for (int vector = 0; vector < l->pass_vectors; vector++) {
        if (!row)
          codes[vector] = tv_matvec_codes(p, place_of(l, p->batch, tv_index_add(indexer, own->first_k, k, 1),
                                                      first_column(l, tile), first_vector + vector));
        tv_inst *sum = sums[row][vector];
        tv_k_set(builder, sum, tv_k_multiply_add(builder, factor, codes[vector], tv_k_get(builder, sum)));
      }
    }
  }
  if (!first_vector)
    prefetch_codes(l, own, tile, step, codes[0]);
  tv_emit_end(l->emitter);
  for (int vector = 0; vector < l->pass_vectors; vector++) {
    tv_inst *scale = tv_matvec_group_scale(
        p, place_of(l, p->batch, own->first_k, first_column(l, tile), first_vector + vector));
    for (int row = 0; row < l->rows; row++) {
      tv_inst *address =
          total_address(l, tv_index_offset(indexer, first_row, row), tile, first_vector + vector);
      tv_inst *total = tv_k_load(builder, l->totals[0], address, p->order.lanes);
      tv_k_store(builder, l->totals[0], address,
                 tv_matvec_add_scaled(p, total, tv_k_get(builder, sums[row][vector]), scale));
    }
  }
}

// The accumulators start from the totals, since so few rows would not repay adding them.
static void emit_streams(const loops *l, const tv_index *number) {
  const tv_matvec *p = l->p;
  tv_kernel_builder *builder = &l->emitter->builder;
  const tv_index *tile = tv_emit_for(l->emitter, l->first_tile, l->end_tile);
  tv_inst *codes[TV_MATVEC_STREAMS * MOST_VECTORS];
  int count = 0;
  for (int vector = 0; vector < l->vectors; vector++) {
    const tv_index *ks[TV_MATVEC_STREAMS];
    for (int i = 0; i < TV_MATVEC_STREAMS; i++) {
      ks[i] = tv_index_offset(l->indexer, number, i * l->panel_count);
      codes[count++] = tv_matvec_codes(p, place_of(l, p->batch, ks[i], first_column(l, tile), vector));
    }
    for (int64_t i = 0; i < p->m; i++) {
      const tv_index *row = tv_index_constant(l->indexer, i);
      tv_inst *address = total_address(l, row, tile, vector);
      tv_inst *total = tv_k_load(builder, l->totals[0], address, p->order.lanes);
      for (int stream = 0; stream < TV_MATVEC_STREAMS; stream++)
        total = tv_k_multiply_add(builder, tv_matvec_lhs(p, row, ks[stream]),
                                  codes[count - TV_MATVEC_STREAMS + stream], total);
      tv_k_store(builder, l->totals[0], address, total);
    }
  }
  tv_prefetch_loads(l->emitter, codes, count, TV_STREAM_PREFETCH_BYTES, NULL);
  tv_emit_end(l->emitter);
}

static void emit_panel(const loops *l, const tv_index *number) {
  panel own = locate_panel(l, number, panels_ahead(l));
  copy_lhs(l, &own);
  const tv_index *tile = tv_emit_for(l->emitter, l->first_tile, l->end_tile);
  if (l->p->stored_bytes < 2)
    prefetch_scales(l, &own, tile);
  const tv_index *first_row = tv_index_scale(l->indexer, tv_emit_count(l->emitter, l->row_blocks), l->rows);
  for (int vector = 0; vector < l->vectors; vector += l->pass_vectors)
    emit_pass(l, &own, tile, first_row, vector);
  tv_emit_ends(l->emitter, 2);
}

// No earlier panel prefetches the first ones, and the loops would wait for each of their rows.
static void prefetch_first_panels(const loops *l) {
  panel own = locate_panel(l, tv_emit_count(l->emitter, tv_min(panels_ahead(l), l->panel_count)), 0);
  const tv_index *tile = tv_emit_for(l->emitter, l->first_tile, l->end_tile);
  if (l->p->stored_bytes < 2)
    prefetch_scales(l, &own, tile);
  const tv_index *step = tv_emit_count(l->emitter, l->panel_rows / l->unroll);
  const tv_index *k = tv_index_add(l->indexer, own.later_k, step, l->unroll);
  prefetch_codes(l, &own, tile, step,
                 tv_matvec_codes(l->p, place_of(l, own.later_batch, k, first_column(l, tile), 0)));
  tv_emit_ends(l->emitter, 3);
}

static void store_sums(const loops *l, tv_kernel_buffer *totals) {
  tv_kernel_builder *builder = &l->emitter->builder;
  tv_matvec_order order = l->p->order;
  const tv_index *row = tv_emit_count(l->emitter, l->p->m);
  const tv_index *tile = tv_emit_for(l->emitter, l->first_tile, l->end_tile);
  for (int first = 0; first < l->vectors; first += order.fields) {
    tv_inst *vectors[MOST_VECTORS] = {0};
    for (int i = 0; i < order.fields; i++)
      vectors[i] = tv_k_load(builder, totals, total_address(l, row, tile, first + i), order.lanes);
    if (order.lanes > 1)
      tv_k_interleave(builder, vectors, order.fields);
    for (int i = 0; i < order.fields; i++) {
      const tv_index *column =
          tv_index_offset(l->indexer, first_column(l, tile), (int64_t)(first + i) * order.lanes);
      tv_k_store(builder, l->p->sums, tv_matvec_sum_address(l->p, row, column), vectors[i]);
    }
  }
  tv_emit_ends(l->emitter, 2);
}

// Wide elements take few rows, so that their cache lines do not compete for a set. Narrow ones need more, to
// repay adding the totals.
static int64_t choose_panel_rows(const tv_matvec *p) {
  if (tv_matvec_has_groups(p))
    return p->group;
  int64_t rows = TV_STREAMED_RHS_ROWS * (p->stored_bytes > 2 ? 1 : p->stored_bytes > 1 ? 2 : 4);
  return tv_max(tv_min(rows, TV_MAX_MATVEC_PANEL_ROWS), p->order.k_unroll);
}

void tv_emit_matvec_along_n(const tv_matvec *p) {
  tv_emitter *emitter = p->emitter;
  tv_indexer *indexer = &emitter->indexer;
  int width = tv_matvec_tile_along_n(p), accumulators = emitter->target->hardware.vector_registers * 3 / 4;
  loops l = {.p = p,
             .emitter = emitter,
             .indexer = indexer,
             .vectors = tile_vectors(p),
             .row_blocks = tv_ceil_divide(p->m, tv_min(accumulators / 2, MOST_ROWS)),
             .panel_rows = choose_panel_rows(p),
             .task_tiles = p->task_columns / width,
             .first_tile = tv_index_quotient(indexer, p->first_column, width),
             .end_tile =
                 tv_index_quotient(indexer, tv_index_offset(indexer, p->end_column, width - 1), width)};
  l.rows = (int)tv_ceil_divide(p->m, l.row_blocks);
  l.pass_vectors = (int)tv_round_down_to_power_of_two(tv_min(accumulators / l.rows, l.vectors));
  l.has_streams = !tv_matvec_has_groups(p) && p->order.k_unroll == 1 && p->m <= TV_MAX_STREAMS_LHS_ROWS &&
                  p->k % TV_MATVEC_STREAMS == 0;
  if (l.has_streams)
    l.panel_rows = TV_MATVEC_STREAMS;
  l.unroll = (int)tv_max(p->order.k_unroll,
                         tv_gcd(tv_gcd(l.panel_rows, p->k), p->m > 2 ? 1 : TV_MATVEC_UNROLLED_ROWS));
  l.panel_count = tv_ceil_divide(p->k, l.panel_rows);
  l.lhs = tv_k_scratch(&emitter->builder, p->element, l.row_blocks * l.rows * l.panel_rows);
  int64_t fan_in = tv_is_float(p->element) ? tv_matmul_blocks.fan_in : p->k;
  TV_CHECK(emitter->arena, fan_in > 0);
  if (!l.has_streams)
    prefetch_first_panels(&l);
  int top = l.panel_count > fan_in;
  for (int level = 0; level <= top; level++) {
    l.totals[level] = tv_k_scratch(&emitter->builder, p->element, l.row_blocks * l.rows * p->task_columns);
    clear_totals(&l, level, false);
  }
  const tv_index *first =
      tv_index_scale(indexer, tv_emit_count(emitter, tv_ceil_divide(l.panel_count, fan_in)), fan_in);
  (l.has_streams ? emit_streams : emit_panel)(
      &l, tv_emit_for(emitter, first,
                      tv_index_clamp(indexer, tv_index_offset(indexer, first, fan_in), l.panel_count)));
  tv_emit_end(emitter);
  if (top)
    clear_totals(&l, 0, true);
  tv_emit_end(emitter);
  store_sums(&l, l.totals[top]);
}
