// LU with partial pivoting, by strips of columns. In stage s, every strip takes the swaps of strip s - 1,
// those to its right are eliminated with it, and strip s is then factored. So a strip takes one launch, and
// all launches have the same code. A matrix of one strip takes one kernel.
//
// While a strip is factored, its rows stay with their members and only their positions are swapped.
#include "compiler/codegen/linalg/strips.h"
#include "compiler/codegen/lowerings.h"
#include "compiler/codegen/math/formula.h"

enum { FAN = 16 }; // how many candidates for a pivot one member compares

typedef struct {
  tv_emitter *emitter;
  const tv_node *node;
  const tv_type *type;
  tv_strip_shape shape;
  int64_t order, strip_count;
  tv_kernel_buffer *factors, *swaps, *permutation;
  tv_kernel_buffer *sources; // where each position's row was, for the last two strips that were factored
  tv_kernel_buffer *stages;  // each task counts them for itself
  tv_strip strip;
  tv_inst **positions; // variables, one for each of the member's rows
} factorisation;

// Addresses.

static tv_inst *entry_address(const factorisation *lu, const tv_index *row, const tv_index *column) {
  tv_indexer *indexer = &lu->emitter->indexer;
  column = tv_index_add(indexer, column, lu->strip.matrix, lu->strip_count * lu->shape.width);
  return tv_index_emit(indexer, tv_index_add(indexer, row, column, lu->order));
}

static const tv_index *own_column(const factorisation *lu, int column) {
  tv_indexer *indexer = &lu->emitter->indexer;
  return tv_index_offset(indexer, tv_index_scale(indexer, lu->strip.number, lu->shape.width), column);
}

static tv_inst *row_address(const factorisation *lu, const tv_index *row) {
  return tv_index_emit(&lu->emitter->indexer,
                       tv_index_add(&lu->emitter->indexer, row, lu->strip.matrix, lu->order));
}

// Of the sources that a stage reads.
static tv_inst *source_address(const factorisation *lu, const tv_index *stage, const tv_index *row) {
  tv_indexer *indexer = &lu->emitter->indexer;
  return row_address(
      lu, tv_index_add(indexer, row, tv_index_remainder(indexer, stage, 2), lu->type->dims[0] * lu->order));
}

static const tv_index *row_at(const factorisation *lu, tv_inst *position) {
  return tv_index_value(&lu->emitter->indexer, position, 0, lu->order - 1);
}

// The search for a pivot.

// The magnitude's bits, and below them what makes the first of equal ones the greatest. Its last bits, in
// f64, give way to that.
static tv_inst *candidate(tv_kernel_builder *builder, tv_inst *entry, tv_inst *position) {
  tv_inst *bits = tv_k_convert(builder, as_signed(builder, tv_k_unary(builder, TV_K_ABS, entry)), TV_I64);
  bits = with_integer(builder, TV_K_SHL, bits, (uint64_t)(64 - format_of(entry)->bits));
  bits = with_integer(builder, TV_K_OR, bits, TV_LARGEST_STRIP_ORDER - 1);
  return tv_k_binary(builder, TV_K_XOR, bits, tv_k_convert(builder, position, TV_I64));
}

static tv_inst *greatest(tv_kernel_builder *builder, tv_inst *const *values, int count) {
  if (count == 1)
    return values[0];
  tv_inst *first = greatest(builder, values, count / 2);
  return tv_k_binary(builder, TV_K_MAX, first, greatest(builder, values + count / 2, count - count / 2));
}

// Each round leaves fewer members with candidates, until all can read those that are left.
static tv_inst *greatest_in_team(const tv_strip *strip, tv_inst *own) {
  tv_emitter *emitter = strip->emitter;
  tv_indexer *indexer = &emitter->indexer;
  for (int count = strip->shape.group_size; count > 1;) {
    int fan = (int)tv_min(FAN, count), left = count / fan;
    tv_kernel_buffer *offers = tv_k_scratch(&emitter->builder, TV_I64, (int64_t)strip->team_count * count);
    const tv_index *start = tv_index_scale(indexer, strip->team, count);
    const tv_index *rank = tv_emit_if_below(emitter, strip->rank, count);
    tv_k_store(&emitter->builder, offers, tv_index_emit(indexer, tv_index_add(indexer, start, rank, 1)), own);
    tv_emit_end(emitter);
    tv_wait_for_row_group(strip);

    tv_inst *best = tv_k_variable(&emitter->builder, own), *values[FAN];
    rank = left > 1 ? tv_emit_if_below(emitter, strip->rank, left) : tv_index_constant(indexer, 0);
    start = tv_index_add(indexer, start, rank, 1);
    for (int i = 0; i < fan; i++)
      values[i] = tv_k_load(&emitter->builder, offers,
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
  for (int turn = 0; turn < lu->shape.item_rows; turn++) {
    tv_inst *own = candidate(builder, tv_k_get(builder, lu->strip.rows[turn].entries[0]), positions[turn]);
    best = tv_k_binary(builder, TV_K_MAX, best,
                       tv_k_select(builder, is_unfinished(lu, positions[turn], current), own, none));
  }
  best = tv_k_convert(builder, tv_k_not(builder, greatest_in_team(&lu->strip, best)), TV_I32);
  tv_inst *pivot = tv_k_binary(builder, TV_K_MAX,
                               with_integer(builder, TV_K_AND, best, TV_LARGEST_STRIP_ORDER - 1), current);
  for (int turn = 0; turn < lu->shape.item_rows; turn++) {
    tv_inst *moved =
        tv_k_select(builder, tv_k_binary(builder, TV_K_EQ, positions[turn], current), pivot, positions[turn]);
    positions[turn] =
        tv_k_select(builder, tv_k_binary(builder, TV_K_EQ, positions[turn], pivot), current, moved);
    tv_k_set(builder, lu->positions[turn], positions[turn]);
  }
  tv_emit_if(lu->emitter, lu->strip.is_leader);
  tv_k_store(builder, lu->swaps, row_address(lu, tv_emit_if_below(lu->emitter, column, lu->order)), pivot);
  tv_emit_ends(lu->emitter, 2);
}

// Factoring a strip.

static void rotate_entries(const factorisation *lu, const tv_strip_row *row) {
  tv_kernel_builder *builder = &lu->emitter->builder;
  tv_inst *first = tv_k_get(builder, row->entries[0]);
  for (int column = 1; column < lu->shape.width; column++)
    tv_k_set(builder, row->entries[column - 1], tv_k_get(builder, row->entries[column]));
  tv_k_set(builder, row->entries[lu->shape.width - 1], first);
}

// The entries rotate, so that the current column is always the first and this needs no unrolling. The
// finished ones are at the end. As in LAPACK, a column of zeros is left as it is.
static void factor_strip(const factorisation *lu, const tv_index *column_count) {
  tv_emitter *emitter = lu->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  const tv_index *done = tv_emit_for(emitter, tv_index_constant(&emitter->indexer, 0), column_count);
  const tv_index *column = tv_index_add(&emitter->indexer, own_column(lu, 0), done, 1);
  tv_inst **positions = TV_NEW_ARRAY(emitter->arena, tv_inst *, lu->shape.item_rows);
  for (int turn = 0; turn < lu->shape.item_rows; turn++)
    positions[turn] = tv_k_get(builder, lu->positions[turn]);
  if (tv_node_integer(lu->node, TV_ATTR_PIVOTS))
    choose_pivot(lu, column, positions);
  else
    tv_wait_for_row_group(&lu->strip);

  tv_inst **shared = tv_share_row(&lu->strip, positions, tv_row_number(lu->emitter, column), 0);
  tv_inst *divisor = tv_k_select(builder, with_real(builder, TV_K_EQ, shared[0], 0),
                                 real_like(builder, shared[0], 1), shared[0]);
  for (int i = 1; i < lu->shape.width; i++) {
    tv_inst *is_open = tv_index_emit_less(&emitter->indexer, done, lu->shape.width - i);
    shared[i] = tv_k_select(builder, is_open, shared[i], real_like(builder, divisor, 0));
  }
  for (int turn = 0; turn < lu->shape.item_rows; turn++) {
    const tv_strip_row *row = &lu->strip.rows[turn];
    tv_k_if(builder, is_unfinished(lu, positions[turn],
                                   with_integer(builder, TV_K_ADD, tv_row_number(lu->emitter, column), 1)));
    tv_inst *multiplier = tv_k_binary(builder, TV_K_DIV, tv_k_get(builder, row->entries[0]), divisor);
    tv_k_set(builder, row->entries[0], multiplier);
    tv_subtract_row(&lu->strip, row, multiplier, shared, 1);
    tv_k_end(builder);
    rotate_entries(lu, row);
  }
  tv_emit_end(emitter);
}

// Stages.

static void begin_stage(factorisation *lu) {
  lu->strip = tv_begin_strips(lu->emitter, lu->type, lu->shape, lu->strip_count);
  lu->positions = TV_NEW_ARRAY(lu->emitter->arena, tv_inst *, lu->shape.item_rows);
  for (int turn = 0; turn < lu->shape.item_rows; turn++)
    lu->positions[turn] = tv_k_variable(&lu->emitter->builder, lu->strip.rows[turn].number);
  lu->emitter->builder.kernel->work = tv_min(lu->type->count, INT64_MAX >> 10) * lu->shape.width * 4;
}

// Columns beyond the matrix repeat its last one.
static void read_operand(const factorisation *lu) {
  tv_indexer *indexer = &lu->emitter->indexer;
  for (int turn = 0; turn < lu->shape.item_rows; turn++) {
    const tv_index *row = tv_index_add(indexer, lu->strip.rows[turn].index, lu->strip.matrix, lu->order);
    for (int i = 0; i < lu->shape.width; i++) {
      const tv_index *index =
          tv_index_add(indexer, tv_index_clamp(indexer, own_column(lu, i), lu->order - 1), row, lu->order);
      tv_k_set(&lu->emitter->builder, lu->strip.rows[turn].entries[i],
               tv_emit(lu->emitter, tv_operand(lu->node, 0), index));
    }
  }
}

// Returns the position.
static const tv_index *store_row(const factorisation *lu, int turn) {
  tv_kernel_builder *builder = &lu->emitter->builder;
  const tv_index *position = row_at(lu, tv_k_get(builder, lu->positions[turn]));
  for (int i = 0; i < lu->shape.width; i++)
    tv_k_store(builder, lu->factors, entry_address(lu, position, own_column(lu, i)),
               tv_k_get(builder, lu->strip.rows[turn].entries[i]));
  return position;
}

static void store_first_state(const factorisation *lu) {
  tv_emitter *emitter = lu->emitter;
  for (int turn = 0; turn < lu->shape.item_rows; turn++) {
    const tv_strip_row *row = &lu->strip.rows[turn];
    tv_emit_if(emitter, row->exists);
    const tv_index *position = store_row(lu, turn);
    tv_emit_if(emitter, tv_index_emit_less(&emitter->indexer, lu->strip.number, 1));
    tv_k_store(&emitter->builder, lu->permutation, row_address(lu, position), row->number);
    if (lu->sources)
      tv_k_store(&emitter->builder, lu->sources,
                 source_address(lu, tv_index_constant(&emitter->indexer, 0), position), row->number);
    tv_emit_ends(emitter, 2);
  }
}

static void store_stage_count(const factorisation *lu, tv_inst *count) {
  tv_kernel_builder *builder = &lu->emitter->builder;
  tv_k_if(builder, with_integer(builder, TV_K_EQ, tv_k_work_item(builder), 0));
  tv_k_store(builder, lu->stages, tv_k_task(builder), count);
  tv_k_end(builder);
}

// What a stage means for this member.
typedef struct {
  const tv_index *number;
  tv_inst *is_ahead, *is_factored; // its strip
  tv_inst **is_loaded;             // for each of its rows
  tv_inst **origins;               // variables: the permutation, for a strip that is factored
} stage;

// Rows above the last strip that was factored are finished, and the strips behind it need only those that
// moved.
static void load_row(const factorisation *lu, const stage *now, int turn) {
  tv_emitter *emitter = lu->emitter;
  tv_kernel_builder *builder = &emitter->builder;
  const tv_strip_row *row = &lu->strip.rows[turn];
  tv_inst *source = tv_k_load(builder, lu->sources, source_address(lu, now->number, row->index), 1);
  const tv_index *last_factored = tv_index_offset(&emitter->indexer, now->number, -1);
  tv_inst *is_behind = tv_k_binary(builder, TV_K_LT, tv_row_number(lu->emitter, lu->strip.number),
                                   tv_row_number(lu->emitter, last_factored));
  tv_inst *has_moved =
      tv_k_binary(builder, TV_K_AND, is_behind, tv_k_binary(builder, TV_K_NE, source, row->number));
  tv_inst *top =
      tv_row_number(lu->emitter, tv_index_scale(&emitter->indexer, last_factored, lu->shape.width));
  tv_inst *is_needed =
      tv_k_select(builder, now->is_ahead, tv_k_binary(builder, TV_K_LE, top, row->number), has_moved);
  now->is_loaded[turn] = tv_k_binary(builder, TV_K_AND, row->exists, is_needed);
  tv_k_if(builder, now->is_loaded[turn]);
  for (int i = 0; i < lu->shape.width; i++)
    tv_k_set(builder, row->entries[i],
             tv_k_load(builder, lu->factors, entry_address(lu, row_at(lu, source), own_column(lu, i)), 1));
  tv_k_end(builder);

  now->origins[turn] = tv_k_variable(builder, row->number);
  tv_k_if(builder, tv_k_binary(builder, TV_K_AND, row->exists, now->is_factored));
  tv_k_set(builder, now->origins[turn], tv_k_load(builder, lu->permutation, row_address(lu, row->index), 1));
  tv_k_end(builder);
}

static void store_results_of_row(const factorisation *lu, const stage *now, int turn) {
  tv_kernel_builder *builder = &lu->emitter->builder;
  const tv_strip_row *row = &lu->strip.rows[turn];
  tv_k_if(builder, now->is_loaded[turn]);
  store_row(lu, turn);
  tv_k_end(builder);
  tv_k_if(builder, tv_k_binary(builder, TV_K_AND, row->exists, now->is_factored));
  const tv_index *position = row_at(lu, tv_k_get(builder, lu->positions[turn]));
  tv_k_store(builder, lu->permutation, row_address(lu, position), tv_k_get(builder, now->origins[turn]));
  const tv_index *next = tv_index_offset(&lu->emitter->indexer, now->number, 1);
  tv_k_store(builder, lu->sources, source_address(lu, next, position), row->number);
  tv_k_end(builder);
}

static void read_factors(const tv_strip *strip, const void *context, const tv_index *row,
                         const tv_index *column, tv_inst **out_multipliers) {
  const factorisation *lu = context;
  for (int i = 0; i < TV_STRIP_UNIT; i++)
    out_multipliers[i] =
        tv_k_load(&strip->emitter->builder, lu->factors,
                  entry_address(lu, row, tv_index_offset(&strip->emitter->indexer, column, i)), 1);
}

static const tv_index *count_if(const factorisation *lu, tv_inst *condition, int count) {
  tv_indexer *indexer = &lu->emitter->indexer;
  return tv_index_scale(
      indexer, tv_index_value(indexer, tv_k_convert(indexer->builder, condition, TV_I32), 0, 1), count);
}

static void emit_stage(factorisation *lu) {
  tv_kernel_builder *builder = &lu->emitter->builder;
  tv_indexer *indexer = &lu->emitter->indexer;
  begin_stage(lu);
  tv_inst *number = tv_k_load(builder, lu->stages, tv_k_task(builder), 1);
  stage now = {
      .number = tv_index_value(indexer, number, 0, lu->strip_count),
      .is_ahead = tv_k_binary(builder, TV_K_LE, number, tv_row_number(lu->emitter, lu->strip.number)),
      .is_factored = tv_k_binary(builder, TV_K_EQ, number, tv_row_number(lu->emitter, lu->strip.number)),
      .is_loaded = TV_NEW_ARRAY(builder->arena, tv_inst *, lu->shape.item_rows),
      .origins = TV_NEW_ARRAY(builder->arena, tv_inst *, lu->shape.item_rows)};
  for (int turn = 0; turn < lu->shape.item_rows; turn++)
    load_row(lu, &now, turn);
  tv_k_full_barrier(builder);
  tv_inst *eliminates =
      tv_k_binary(builder, TV_K_AND, now.is_ahead, with_integer(builder, TV_K_NE, number, 0));
  tv_eliminate(&lu->strip, tv_index_scale(indexer, tv_index_offset(indexer, now.number, -1), lu->shape.width),
               count_if(lu, eliminates, lu->shape.width / TV_STRIP_UNIT), read_factors, lu);
  factor_strip(lu, count_if(lu, now.is_factored, lu->shape.width));
  for (int turn = 0; turn < lu->shape.item_rows; turn++)
    store_results_of_row(lu, &now, turn);
  store_stage_count(lu, with_integer(builder, TV_K_ADD, number, 1));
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
                      .shape = tv_strip_shape_for(emitter->target, type),
                      .order = type->dims[1]};
  lu.strip_count = tv_ceil_divide(lu.order, lu.shape.width);
  lu.factors = buffer_for(emitter, tv_result(node, 0));
  lu.swaps = buffer_for(emitter, tv_result(node, 1));
  lu.permutation = buffer_for(emitter, tv_result(node, 2));
  begin_stage(&lu);
  read_operand(&lu);
  if (lu.strip_count == 1) {
    factor_strip(&lu, tv_index_constant(&emitter->indexer, lu.order));
    store_first_state(&lu);
    return;
  }
  lu.sources = tv_emit_workspace(emitter, TV_I32, 2 * type->dims[0] * lu.order);
  lu.stages = tv_emit_workspace(emitter, TV_I32, emitter->builder.kernel->task_count);
  store_first_state(&lu);
  store_stage_count(&lu, tv_k_integer(&emitter->builder, TV_I32, 0));
  tv_emit_next_kernel(emitter);
  emit_stage(&lu);
  tv_emit_next_kernel(emitter);
  for (int64_t more = 1; more < lu.strip_count; more++)
    TV_PUSH(emitter->arena, &emitter->kernels, emitter->kernels.items[emitter->kernels.count - 1]);
  emit_stage(&lu);
}
