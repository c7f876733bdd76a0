// Tasks, scratch, loops and row swaps for a group of matrices.
#include "compiler/codegen/linalg/simd/shorthand.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/cost/numerics.h"

#include <string.h>

void tv_lower_matrix_routine(tv_emitter *emitter) {
  static const struct {
    const char *name;
    tv_group_routine *emit;
  } routines[] = {{"cholesky", tv_group_cholesky},
                  {"eigh", tv_group_eigh},
                  {"form_q", tv_group_form_q},
                  {"lu", tv_group_lu},
                  {"qr", tv_group_qr},
                  {"svd", tv_group_svd},
                  {"triangular_solve", tv_group_triangular_solve},
                  {"tridiagonal_solve", tv_group_tridiagonal_solve}};
  const tv_node *node = emitter->fusion->roots.items[0];
  const tv_type *first = tv_operand(node, 0)->type;
  int found = 0;
  while (found < TV_COUNT_OF(routines) &&
         strcmp(routines[found].name, tv_node_string(node, TV_ATTR_ROUTINE)) != 0)
    found++;
  TV_CHECK(emitter->arena, found < TV_COUNT_OF(routines));
  emitter->builder.kernel->name = routines[found].name;
  routines[found].emit(&(tv_group){.emitter = emitter,
                                   .builder = &emitter->builder,
                                   .indexer = &emitter->indexer,
                                   .node = node,
                                   .flags = tv_node_integers(node, TV_ATTR_FLAGS).items,
                                   .element = first->element,
                                   .lanes = (int)tv_node_integer(node, TV_ATTR_LANES),
                                   .rows = first->dims[1],
                                   .columns = first->dims[2]});
}

static int width_for(const tv_group *g, int64_t columns) {
  int64_t most = g->lanes > 1 ? 1 : tv_lanes_in_register(g->emitter->target, g->element);
  return (int)tv_min(most, tv_round_up_to_power_of_two(columns));
}

// The last group, and the last block of sides, overlap the ones before them, so none is partial.
void tv_begin_tasks(tv_group *g, int64_t sides, double cycles) {
  int64_t batch = tv_operand(g->node, 0)->type->dims[0], groups = tv_ceil_divide(batch, g->lanes);
  int64_t blocks = tv_ceil_divide(sides, tv_max_task_sides(g->rows));
  g->side_count = tv_min(tv_round_up(tv_ceil_divide(sides, blocks), width_for(g, sides)), sides);
  const tv_index *task = tv_emit_tasks(g->emitter, groups * blocks);
  g->first_matrix =
      tv_index_fitted_block(g->indexer, tv_index_quotient(g->indexer, task, blocks), g->lanes, batch);
  g->first_side =
      tv_index_fitted_block(g->indexer, tv_index_remainder(g->indexer, task, blocks), g->side_count, sides);
  int64_t vectors = tv_ceil_divide(sides, width_for(g, sides));
  g->builder->kernel->work = tv_work_of(cycles * (double)vectors * (double)groups);
}

// Scratch.

// A stride that is a large power of two would put a column in few of the cache's sets.
tv_view tv_new_matrix(const tv_group *g, int64_t rows, int64_t columns) {
  int width = width_for(g, columns);
  int64_t vectors = tv_ceil_divide(columns, width) + (width > 1 ? TV_MOST_STRIP_STEPS - 1 : 0);
  int64_t stride = (vectors + (vectors % 8 == 0)) * width;
  return (tv_view){
      tv_k_scratch(g->builder, g->element, rows * stride * g->lanes), rows, columns, 0, stride, 1, width};
}

tv_view tv_new_identity(const tv_group *g, int64_t rows, int64_t columns) {
  tv_view a = tv_new_matrix(g, rows, columns), diagonal = diagonal_of(a, 0, 0);
  TV_FOR_RANGE(i, g, at(g, 0), at(g, rows))
    TV_FOR_STRIPS(strip, g, at(g, 0), columns, a.width, 1)
      set_piece(g, a, i, strip, 0, real(g, 0));
  TV_FOR_RANGE(i, g, at(g, 0), at(g, diagonal.rows))
    set_item(g, diagonal, i, real(g, 1));
  return a;
}

static const tv_index *place_of(const tv_group *g, tv_view a, const tv_index *i, const tv_index *j) {
  return tv_index_add(g->indexer, tv_index_add(g->indexer, at(g, a.origin), i, a.row_step), j, a.column_step);
}

static tv_inst *address_of(const tv_group *g, tv_view a, const tv_index *i, const tv_index *j) {
  return tv_index_emit(g->indexer, tv_index_scale(g->indexer, place_of(g, a, i, j), g->lanes));
}

tv_inst *tv_get_entries(const tv_group *g, tv_view a, const tv_index *i, const tv_index *j, int count) {
  if (!a.scratch) {
    const tv_index *run = place_of(g, a, i, tv_index_add(g->indexer, j, tv_index_lane(g->indexer, count), 1));
    run = tv_index_add(g->indexer, run, g->first_matrix, a.rows * a.columns);
    return tv_k_splat(g->builder, tv_emit(g->emitter, tv_operand(g->node, 0), run), count);
  }
  if (count == 1 || a.column_step == 1)
    return tv_k_load(g->builder, a.scratch, address_of(g, a, i, j), count * g->lanes);
  tv_inst *entries[TV_MAX_LANES];
  for (int lane = 0; lane < count; lane++)
    entries[lane] = entry(g, a, i, past(g, j, lane));
  return tv_k_vector(g->builder, entries, count);
}

void tv_put_entries(const tv_group *g, tv_view a, const tv_index *i, const tv_index *j, int count,
                    tv_inst *value) {
  tv_k_store(g->builder, a.scratch, address_of(g, a, i, j), tv_k_splat(g->builder, value, count * g->lanes));
}

// Loops.

const tv_index *tv_open_range(const tv_group *g, const tv_index *begin, const tv_index *end) {
  return begin->min < end->max ? tv_emit_for(g->emitter, begin, end) : NULL;
}

static void open_remainder(const tv_group *g, tv_strip *strip) {
  const tv_index *step = tv_open_range(g, at(g, 0), strip->remainder_steps);
  strip->start = step ? tv_index_add(g->indexer, strip->remainder_start, step, strip->width) : NULL;
  strip->count = 1;
  strip->remainder_steps = at(g, 0);
}

tv_strip tv_first_strip(const tv_group *g, const tv_index *begin, int64_t end, int width, int count) {
  tv_indexer *indexer = g->indexer;
  const tv_index *steps = tv_index_quotient(indexer, back_from(g, end + width - 1, begin), width);
  const tv_index *strips = tv_index_quotient(indexer, steps, count);
  tv_strip strip = {.count = count,
                    .width = width,
                    .remainder_start = tv_index_add(indexer, begin, strips, (int64_t)count * width),
                    .remainder_steps = tv_index_remainder(indexer, steps, count)};
  const tv_index *number = tv_open_range(g, at(g, 0), strips);
  if (number)
    strip.start = tv_index_add(indexer, begin, number, (int64_t)count * width);
  else
    open_remainder(g, &strip);
  return strip;
}

void tv_next_strip(const tv_group *g, tv_strip *strip) {
  tv_emit_end(g->emitter);
  open_remainder(g, strip);
}

// Row numbers.

tv_inst *tv_number_of(const tv_group *g, const tv_index *index) {
  return tv_k_convert(g->builder, tv_k_convert(g->builder, tv_index_emit(g->indexer, index), TV_I32),
                      g->element);
}

const tv_index *tv_extreme_index(const tv_group *g, tv_kernel_op min_or_max, tv_inst *numbers, int64_t last) {
  return tv_index_value(g->indexer,
                        tv_k_convert(g->builder, tv_k_fold_lanes(g->builder, min_or_max, numbers), TV_I64), 0,
                        last);
}

tv_inst *tv_any(const tv_group *g, tv_inst *condition) {
  if (condition->type.lanes == 1)
    return condition;
  return is_below(g, real(g, 0),
                  tv_k_fold_lanes(g->builder, TV_K_MAX, choose(g, condition, real(g, 1), real(g, 0))));
}

tv_search tv_begin_search(const tv_group *g, const tv_index *first_row) {
  return (tv_search){variable(g, real(g, -INFINITY)), variable(g, tv_number_of(g, first_row))};
}

void tv_consider(const tv_group *g, tv_search search, const tv_index *row, tv_inst *key) {
  tv_inst *best = get(g, search.key);
  set_where(g, is_below(g, best, key), search.row, tv_number_of(g, row));
  set(g, search.key, greater(g, key, best));
}

// Row swaps.

void tv_swap_rows_where(const tv_group *g, const tv_view *matrices, int count, const tv_index *i,
                        const tv_index *j, tv_inst *condition) {
  tv_inst *always = tv_k_bits(g->builder, TV_BOOL, true), *mask = g->lanes > 1 ? condition : always;
  tv_emit_if(g->emitter, g->lanes > 1 ? always : condition);
  for (const tv_view *a = matrices; a < matrices + count; a++) {
    if (!a->scratch)
      continue;
    TV_FOR_STRIPS(strip, g, at(g, 0), a->columns, a->width, 1) {
      tv_inst *x = piece(g, *a, i, strip, 0), *y = piece(g, *a, j, strip, 0);
      set_piece(g, *a, i, strip, 0, choose(g, mask, y, x));
      set_piece(g, *a, j, strip, 0, choose(g, mask, x, y));
    }
  }
  tv_emit_end(g->emitter);
}

// One masked swap for each distinct partner; or for each row, where those are few.
void tv_swap_rows(const tv_group *g, const tv_view *matrices, int count, const tv_index *i,
                  tv_inst *partners) {
  int64_t rows = matrices->rows;
  tv_inst *own = tv_number_of(g, i);
  if (g->lanes == 1) {
    tv_swap_rows_where(g, matrices, count, i, tv_extreme_index(g, TV_K_MAX, partners, rows - 1),
                       is_below(g, own, partners));
  } else if (rows <= g->lanes) {
    TV_FOR_RANGE(j, g, past(g, i, 1), at(g, rows))
      tv_swap_rows_where(g, matrices, count, i, j, is_equal(g, partners, tv_number_of(g, j)));
  } else {
    tv_inst *waiting = variable(g, partners);
    tv_k_loop(g->builder);
    tv_inst *left = get(g, waiting), *last = tv_k_fold_lanes(g->builder, TV_K_MAX, left);
    tv_k_break_unless(g->builder, is_below(g, own, last));
    tv_inst *is_served = is_equal(g, left, last);
    set_where(g, is_served, waiting, own);
    tv_swap_rows_where(g, matrices, count, i, tv_extreme_index(g, TV_K_MAX, last, rows - 1), is_served);
    tv_k_end(g->builder);
  }
}
