// Blocked right-looking LU with partial pivoting, on panels of columns held in registers (see panels.h).
//
//   copy the operand into the factors
//   for s in 0 .. panel_count:                      inclusive; one launch each, all with the same code
//     parallel for each panel p:
//       apply the row swaps of panel s - 1
//       if p >= s > 0: eliminate with panel s - 1
//       if p == s: for each column: choose the pivot; broadcast its row; update the rows below
//
// A matrix of one panel takes one kernel. While a panel is factored, its rows stay in their work-items'
// registers and only their positions are swapped.
#include "compiler/codegen/linalg/panels.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/codegen/math/formula.h"

enum { FAN_IN = 16 }; // how many candidates for a pivot one work-item compares

typedef struct {
  tv_emitter *emitter;
  const tv_node *node;
  const tv_type *type;
  tv_panel_shape shape;
  int64_t order, panel_count;
  tv_kernel_buffer *factors, *swaps, *permutation;
  tv_kernel_buffer *sources;     // where each position's row was, for the last two panels that were factored
  tv_kernel_buffer *step_counts; // the number of the current step, which each task keeps for itself
  tv_panel panel;
  tv_inst **positions; // variables, one for each of the work-item's rows
} factorisation;

// Addresses.

static tv_inst *entry_address(const factorisation *lu, const tv_index *row, const tv_index *column) {
  tv_indexer *indexer = &lu->emitter->indexer;
  column = tv_index_add(indexer, column, lu->panel.matrix, lu->panel_count * lu->shape.width);
  return tv_index_emit(indexer, tv_index_add(indexer, row, column, lu->order));
}

static const tv_index *own_column(const factorisation *lu, int column) {
  tv_indexer *indexer = &lu->emitter->indexer;
  return tv_index_offset(indexer, tv_index_scale(indexer, lu->panel.number, lu->shape.width), column);
}

static tv_inst *row_address(const factorisation *lu, const tv_index *row) {
  return tv_index_emit(&lu->emitter->indexer,
                       tv_index_add(&lu->emitter->indexer, row, lu->panel.matrix, lu->order));
}

// Of the sources that a step reads.
static tv_inst *source_address(const factorisation *lu, const tv_index *step, const tv_index *row) {
  tv_indexer *indexer = &lu->emitter->indexer;
  return row_address(
      lu, tv_index_add(indexer, row, tv_index_remainder(indexer, step, 2), lu->type->dims[0] * lu->order));
}

static const tv_index *row_at(const factorisation *lu, tv_inst *position) {
  return tv_index_value(&lu->emitter->indexer, position, 0, lu->order - 1);
}

// The search for a pivot.

// Packs the magnitude above the inverted position, so that an integer maximum finds the first of the largest
// entries. In f64 the position replaces the magnitude's lowest bits.
static tv_inst *candidate(tv_kernel_builder *builder, tv_inst *entry, tv_inst *position) {
  tv_inst *bits = tv_k_convert(builder, as_signed(builder, tv_k_unary(builder, TV_K_ABS, entry)), TV_I64);
  bits = with_integer(builder, TV_K_SHL, bits, (uint64_t)(64 - format_of(entry)->bits));
  bits = with_integer(builder, TV_K_OR, bits, TV_LARGEST_PANEL_ORDER - 1);
  return tv_k_binary(builder, TV_K_XOR, bits, tv_k_convert(builder, position, TV_I64));
}

static tv_inst *greatest(tv_kernel_builder *builder, tv_inst *const *values, int count) {
  if (count == 1)
    return values[0];
  tv_inst *first = greatest(builder, values, count / 2);
  return tv_k_binary(builder, TV_K_MAX, first, greatest(builder, values + count / 2, count - count / 2));
}

// A tree reduction through local memory. All work-items read its last level.
static tv_inst *greatest_in_group(const tv_panel *panel, tv_inst *own) {
  tv_emitter *emitter = panel->emitter;
  tv_indexer *indexer = &emitter->indexer;
  for (int count = panel->shape.group_size; count > 1;) {
    int fan = (int)tv_min(FAN_IN, count), left = count / fan;
    tv_kernel_buffer *candidates =
        tv_k_scratch(&emitter->builder, TV_I64, (int64_t)panel->group_count * count);
    const tv_index *start = tv_index_scale(indexer, panel->group, count);
    const tv_index *rank = tv_emit_if_below(emitter, panel->rank, count);
    tv_k_store(&emitter->builder, candidates, tv_index_emit(indexer, tv_index_add(indexer, start, rank, 1)),
               own);
    tv_emit_end(emitter);
    tv_wait_for_row_group(panel);

    tv_inst *best = tv_k_variable(&emitter->builder, own), *values[FAN_IN];
    rank = left > 1 ? tv_emit_if_below(emitter, panel->rank, left) : tv_index_constant(indexer, 0);
    start = tv_index_add(indexer, start, rank, 1);
    for (int i = 0; i < fan; i++)
      values[i] = tv_k_load(&emitter->builder, candidates,
                            tv_index_emit(indexer, tv_index_offset(indexer, start, (int64_t)i * left)), 1);
    tv_k_set(&emitter->builder, best, greatest(&emitter->builder, values, fan));
    tv_emit_ends(emitter, left > 1);
    own = tv_k_get(&emitter->builder, best);
    count = left;
  }
  return own;
}

static tv_inst *is_unfinished(const factorisation *lu, tv_inst *position, tv_inst *column) {
  tv_kernel_builder *builder = &lu->emitter->builder;
  tv_inst *is_inside = with_integer(builder, TV_K_LT, position, (uint64_t)lu->order);
  return tv_k_binary(builder, TV_K_AND, is_inside, tv_k_binary(builder, TV_K_LE, column, position));
}

// Swaps the pivot's position with `column`. Past the matrix's last column, nothing changes.
static void choose_pivot(const factorisation *lu, const tv_index *column, tv_inst **positions) {
  tv_kernel_builder *builder = &lu->emitter->builder;
  tv_inst *current = tv_row_number(lu->emitter, column), *none = tv_k_index(builder, -1), *best = none;
  for (int item_row = 0; item_row < lu->shape.item_rows; item_row++) {
    tv_inst *own =
        candidate(builder, tv_k_get(builder, lu->panel.rows[item_row].entries[0]), positions[item_row]);
    best = tv_k_binary(builder, TV_K_MAX, best,
                       tv_k_select(builder, is_unfinished(lu, positions[item_row], current), own, none));
  }
  best = tv_k_convert(builder, tv_k_not(builder, greatest_in_group(&lu->panel, best)), TV_I32);
  tv_inst *pivot = tv_k_binary(builder, TV_K_MAX,
                               with_integer(builder, TV_K_AND, best, TV_LARGEST_PANEL_ORDER - 1), current);
  for (int item_row = 0; item_row < lu->shape.item_rows; item_row++) {
    tv_inst *moved = tv_k_select(builder, tv_k_binary(builder, TV_K_EQ, positions[item_row], current), pivot,
                                 positions[item_row]);
    positions[item_row] =
        tv_k_select(builder, tv_k_binary(builder, TV_K_EQ, positions[item_row], pivot), current, moved);
    tv_k_set(builder, lu->positions[item_row], positions[item_row]);
  }
  tv_emit_if(lu->emitter, lu->panel.is_leader);
  tv_k_store(builder, lu->swaps, row_address(lu, tv_emit_if_below(lu->emitter, column, lu->order)), pivot);
  tv_emit_ends(lu->emitter, 2);
}

// Factoring a panel.

static void rotate_entries(const factorisation *lu, const tv_panel_row *row) {
  tv_kernel_builder *builder = &lu->emitter->builder;
  tv_inst *first = tv_k_get(builder, row->entries[0]);
  for (int column = 1; column < lu->shape.width; column++)
    tv_k_set(builder, row->entries[column - 1], tv_k_get(builder, row->entries[column]));
  tv_k_set(builder, row->entries[lu->shape.width - 1], first);
}

// The entries rotate, so that the current column is always the first and this needs no unrolling. The
// finished ones are at the end. As in LAPACK, a column of zeros is left as it is.
static void factor_panel(const factorisation *lu, const tv_index *column_count) {
  tv_emitter *emitter = lu->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  const tv_index *done = tv_emit_for(emitter, tv_index_constant(&emitter->indexer, 0), column_count);
  const tv_index *column = tv_index_add(&emitter->indexer, own_column(lu, 0), done, 1);
  tv_inst **positions = TV_NEW_ARRAY(emitter->arena, tv_inst *, lu->shape.item_rows);
  for (int item_row = 0; item_row < lu->shape.item_rows; item_row++)
    positions[item_row] = tv_k_get(builder, lu->positions[item_row]);
  if (tv_node_integer(lu->node, TV_ATTR_PIVOTS))
    choose_pivot(lu, column, positions);
  else
    tv_wait_for_row_group(&lu->panel);

  tv_inst **shared = tv_broadcast_row(&lu->panel, positions, tv_row_number(lu->emitter, column), 0);
  tv_inst *divisor = tv_k_select(builder, with_real(builder, TV_K_EQ, shared[0], 0),
                                 real_like(builder, shared[0], 1), shared[0]);
  for (int i = 1; i < lu->shape.width; i++) {
    tv_inst *is_open = tv_index_emit_less(&emitter->indexer, done, lu->shape.width - i);
    shared[i] = tv_k_select(builder, is_open, shared[i], real_like(builder, divisor, 0));
  }
  for (int item_row = 0; item_row < lu->shape.item_rows; item_row++) {
    const tv_panel_row *row = &lu->panel.rows[item_row];
    tv_k_if(builder, is_unfinished(lu, positions[item_row],
                                   with_integer(builder, TV_K_ADD, tv_row_number(lu->emitter, column), 1)));
    tv_inst *multiplier = tv_k_binary(builder, TV_K_DIV, tv_k_get(builder, row->entries[0]), divisor);
    tv_k_set(builder, row->entries[0], multiplier);
    tv_subtract_row(&lu->panel, row, multiplier, shared, 1);
    tv_k_end(builder);
    rotate_entries(lu, row);
  }
  tv_emit_end(emitter);
}

// Steps.

static void begin_step(factorisation *lu) {
  lu->panel = tv_begin_panels(lu->emitter, lu->type, lu->shape, lu->panel_count);
  lu->positions = TV_NEW_ARRAY(lu->emitter->arena, tv_inst *, lu->shape.item_rows);
  for (int item_row = 0; item_row < lu->shape.item_rows; item_row++)
    lu->positions[item_row] = tv_k_variable(&lu->emitter->builder, lu->panel.rows[item_row].number);
  lu->emitter->builder.kernel->work = tv_min(lu->type->count, INT64_MAX >> 10) * lu->shape.width * 4;
}

// Columns beyond the matrix repeat its last one.
static void read_operand(const factorisation *lu) {
  tv_indexer *indexer = &lu->emitter->indexer;
  for (int item_row = 0; item_row < lu->shape.item_rows; item_row++) {
    const tv_index *row = tv_index_add(indexer, lu->panel.rows[item_row].index, lu->panel.matrix, lu->order);
    for (int i = 0; i < lu->shape.width; i++) {
      const tv_index *index =
          tv_index_add(indexer, tv_index_clamp(indexer, own_column(lu, i), lu->order - 1), row, lu->order);
      tv_k_set(&lu->emitter->builder, lu->panel.rows[item_row].entries[i],
               tv_emit(lu->emitter, tv_operand(lu->node, 0), index));
    }
  }
}

// Returns the position.
static const tv_index *store_row(const factorisation *lu, int item_row) {
  tv_kernel_builder *builder = &lu->emitter->builder;
  const tv_index *position = row_at(lu, tv_k_get(builder, lu->positions[item_row]));
  for (int i = 0; i < lu->shape.width; i++)
    tv_k_store(builder, lu->factors, entry_address(lu, position, own_column(lu, i)),
               tv_k_get(builder, lu->panel.rows[item_row].entries[i]));
  return position;
}

static void store_first_state(const factorisation *lu) {
  tv_emitter *emitter = lu->emitter;
  for (int item_row = 0; item_row < lu->shape.item_rows; item_row++) {
    const tv_panel_row *row = &lu->panel.rows[item_row];
    tv_emit_if(emitter, row->exists);
    const tv_index *position = store_row(lu, item_row);
    tv_emit_if(emitter, tv_index_emit_less(&emitter->indexer, lu->panel.number, 1));
    tv_k_store(&emitter->builder, lu->permutation, row_address(lu, position), row->number);
    if (lu->sources)
      tv_k_store(&emitter->builder, lu->sources,
                 source_address(lu, tv_index_constant(&emitter->indexer, 0), position), row->number);
    tv_emit_ends(emitter, 2);
  }
}

static void store_step_count(const factorisation *lu, tv_inst *count) {
  tv_kernel_builder *builder = &lu->emitter->builder;
  tv_k_if(builder, with_integer(builder, TV_K_EQ, tv_k_work_item(builder), 0));
  tv_k_store(builder, lu->step_counts, tv_k_task(builder), count);
  tv_k_end(builder);
}

// This work-item's state in one step.
typedef struct {
  const tv_index *number;
  tv_inst *is_ahead, *is_factored; // its panel
  tv_inst **is_loaded;             // for each of its rows
  tv_inst **origins;               // variables: the permutation, for a panel that is factored
} step;

// Rows above the last panel that was factored are finished, and the panels to its left need only those that
// moved.
static void load_row(const factorisation *lu, const step *now, int item_row) {
  tv_emitter *emitter = lu->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  const tv_panel_row *row = &lu->panel.rows[item_row];
  tv_inst *source = tv_k_load(builder, lu->sources, source_address(lu, now->number, row->index), 1);
  const tv_index *last_factored = tv_index_offset(&emitter->indexer, now->number, -1);
  tv_inst *is_behind = tv_k_binary(builder, TV_K_LT, tv_row_number(lu->emitter, lu->panel.number),
                                   tv_row_number(lu->emitter, last_factored));
  tv_inst *has_moved =
      tv_k_binary(builder, TV_K_AND, is_behind, tv_k_binary(builder, TV_K_NE, source, row->number));
  tv_inst *top =
      tv_row_number(lu->emitter, tv_index_scale(&emitter->indexer, last_factored, lu->shape.width));
  tv_inst *is_needed =
      tv_k_select(builder, now->is_ahead, tv_k_binary(builder, TV_K_LE, top, row->number), has_moved);
  now->is_loaded[item_row] = tv_k_binary(builder, TV_K_AND, row->exists, is_needed);
  tv_k_if(builder, now->is_loaded[item_row]);
  for (int i = 0; i < lu->shape.width; i++)
    tv_k_set(builder, row->entries[i],
             tv_k_load(builder, lu->factors, entry_address(lu, row_at(lu, source), own_column(lu, i)), 1));
  tv_k_end(builder);

  now->origins[item_row] = tv_k_variable(builder, row->number);
  tv_k_if(builder, tv_k_binary(builder, TV_K_AND, row->exists, now->is_factored));
  tv_k_set(builder, now->origins[item_row],
           tv_k_load(builder, lu->permutation, row_address(lu, row->index), 1));
  tv_k_end(builder);
}

static void store_results_of_row(const factorisation *lu, const step *now, int item_row) {
  tv_kernel_builder *builder = &lu->emitter->builder;
  const tv_panel_row *row = &lu->panel.rows[item_row];
  tv_k_if(builder, now->is_loaded[item_row]);
  store_row(lu, item_row);
  tv_k_end(builder);
  tv_k_if(builder, tv_k_binary(builder, TV_K_AND, row->exists, now->is_factored));
  const tv_index *position = row_at(lu, tv_k_get(builder, lu->positions[item_row]));
  tv_k_store(builder, lu->permutation, row_address(lu, position), tv_k_get(builder, now->origins[item_row]));
  const tv_index *next = tv_index_offset(&lu->emitter->indexer, now->number, 1);
  tv_k_store(builder, lu->sources, source_address(lu, next, position), row->number);
  tv_k_end(builder);
}

static void read_factors(const tv_panel *panel, const void *context, const tv_index *row,
                         const tv_index *column, tv_inst **out_multipliers) {
  const factorisation *lu = context;
  for (int i = 0; i < TV_PANEL_UNIT; i++)
    out_multipliers[i] =
        tv_k_load(&panel->emitter->builder, lu->factors,
                  entry_address(lu, row, tv_index_offset(&panel->emitter->indexer, column, i)), 1);
}

static const tv_index *count_if(const factorisation *lu, tv_inst *condition, int count) {
  tv_indexer *indexer = &lu->emitter->indexer;
  return tv_index_scale(
      indexer, tv_index_value(indexer, tv_k_convert(indexer->builder, condition, TV_I32), 0, 1), count);
}

static void emit_step(factorisation *lu) {
  tv_kernel_builder *builder = &lu->emitter->builder;
  tv_indexer *indexer = &lu->emitter->indexer;
  begin_step(lu);
  tv_inst *number = tv_k_load(builder, lu->step_counts, tv_k_task(builder), 1);
  step now = {.number = tv_index_value(indexer, number, 0, lu->panel_count),
              .is_ahead = tv_k_binary(builder, TV_K_LE, number, tv_row_number(lu->emitter, lu->panel.number)),
              .is_factored =
                  tv_k_binary(builder, TV_K_EQ, number, tv_row_number(lu->emitter, lu->panel.number)),
              .is_loaded = TV_NEW_ARRAY(builder->arena, tv_inst *, lu->shape.item_rows),
              .origins = TV_NEW_ARRAY(builder->arena, tv_inst *, lu->shape.item_rows)};
  for (int item_row = 0; item_row < lu->shape.item_rows; item_row++)
    load_row(lu, &now, item_row);
  tv_k_full_barrier(builder);
  tv_inst *eliminates =
      tv_k_binary(builder, TV_K_AND, now.is_ahead, with_integer(builder, TV_K_NE, number, 0));
  tv_eliminate(&lu->panel, tv_index_scale(indexer, tv_index_offset(indexer, now.number, -1), lu->shape.width),
               count_if(lu, eliminates, lu->shape.width / TV_PANEL_UNIT), read_factors, lu);
  factor_panel(lu, count_if(lu, now.is_factored, lu->shape.width));
  for (int item_row = 0; item_row < lu->shape.item_rows; item_row++)
    store_results_of_row(lu, &now, item_row);
  store_step_count(lu, with_integer(builder, TV_K_ADD, number, 1));
}

// A result that nothing reads still needs memory here.
static tv_kernel_buffer *buffer_for(tv_emitter *emitter, const tv_value *result) {
  tv_kernel_buffer *output = tv_map_find(&emitter->outputs, &result->id, sizeof result->id);
  return output ? output : tv_emit_workspace(emitter, result->type->element, result->type->count);
}

void tv_lower_lu(tv_emitter *emitter) {
  const tv_node *node = emitter->fusion->roots.items[0];
  const tv_type *type = tv_operand(node, 0)->type;
  factorisation lu = {.emitter = emitter,
                      .node = node,
                      .type = type,
                      .shape = tv_panel_shape_for(emitter->target, type),
                      .order = type->dims[1]};
  lu.panel_count = tv_ceil_divide(lu.order, lu.shape.width);
  lu.factors = buffer_for(emitter, tv_result(node, 0));
  lu.swaps = buffer_for(emitter, tv_result(node, 1));
  lu.permutation = buffer_for(emitter, tv_result(node, 2));
  begin_step(&lu);
  read_operand(&lu);
  if (lu.panel_count == 1) {
    factor_panel(&lu, tv_index_constant(&emitter->indexer, lu.order));
    store_first_state(&lu);
    return;
  }
  lu.sources = tv_emit_workspace(emitter, TV_I32, 2 * type->dims[0] * lu.order);
  lu.step_counts = tv_emit_workspace(emitter, TV_I32, emitter->builder.kernel->task_count);
  store_first_state(&lu);
  store_step_count(&lu, tv_k_integer(&emitter->builder, TV_I32, 0));
  tv_emit_next_kernel(emitter);
  emit_step(&lu);
  tv_emit_next_kernel(emitter);
  for (int64_t more = 1; more < lu.panel_count; more++)
    TV_PUSH(emitter->arena, &emitter->kernels, emitter->kernels.items[emitter->kernels.count - 1]);
  emit_step(&lu);
}
