// A forward walk from each dot follows its results through elementwise ops, transposes and reshapes. If only
// sums consume them, a backward walk from each sum turns its operand into a term. Scores that go anywhere
// else must be stored anyway, and are left alone.
#include "compiler/decompose/attention/scores.h"

#include "compiler/cost/attention.h"
#include "compiler/decompose/attention/profitability.h"
#include "compiler/decompose/attention/score_ops.h"
#include "compiler/decompose/contraction.h"
#include "compiler/rewrite/loop_dependence.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"

#include <stdlib.h>

enum { MOST_NUMBERED_DEPTH = 16 };

typedef TV_LIST(const tv_node *) node_list;

typedef struct {
  tv_arena *arena;
  const tv_target *target;
  const int *use_counts;        // by value id, as are the rest
  node_list *users;             // in the value's own block, once for each use
  bool *is_taken;               // by an attention that was found
  int *rounds;                  // see count_rounds
  const tv_steps_along **steps; // of the descendants of the dot whose search is under way
  tv_score_list found;
} finder;

typedef struct {
  const finder *all;
  const tv_node *dot;
  tv_scores *scores;
  tv_score_space *space;
  tv_values derived; // the dot's descendants
  node_list consumers;
  tv_map terms;         // by value and steps
  tv_map equals, forms; // the first value that is computed alike, by value id; and by op and operands
  bool shares_repeats;  // keys and values are read beneath the broadcasts that repeat them
  bool has_failed;
} search;

static const tv_steps_along *steps_of(const search *state, const tv_value *value) {
  return state->all->steps[value->id];
}

static bool move_steps(search *state, const tv_type *type, const tv_dims *strides, tv_steps_along *steps) {
  tv_placement placement;
  if (!tv_place_axes(state->space, type, steps, &placement))
    return false;
  *steps = tv_placed_steps(&placement, strides->items);
  return true;
}

// It keeps the pointer.
static bool add_derived(search *state, tv_value *value, const tv_steps_along *steps) {
  const tv_steps_along **place = &state->all->steps[value->id];
  if (*place)
    return memcmp(*place, steps, sizeof *steps) == 0;
  *place = steps;
  TV_PUSH(state->all->arena, &state->derived, value);
  return !state->all->is_taken[value->id] && state->derived.count <= TV_MAX_SCORE_OPS;
}

static bool follow_user(search *state, const tv_value *value, const tv_node *user) {
  const tv_steps_along *steps = steps_of(state, value);
  if ((user->op == TV_OP_REDUCE && !tv_acts_as_reshape(user)) || user->op == TV_OP_DOT_GENERAL) {
    TV_PUSH(state->all->arena, &state->consumers, user);
    return user->results.count == 1;
  }
  if (user->results.count != 1 || tv_result(user, 0)->type->count != value->type->count)
    return false;
  if (user->op == TV_OP_TRANSPOSE || user->op == TV_OP_BROADCAST_IN_DIM) {
    tv_dims strides = tv_strides_across(user, true);
    tv_steps_along *moved = TV_COPY_ARRAY(state->all->arena, tv_steps_along, steps, 1);
    if (!move_steps(state, value->type, &strides, moved))
      return false;
    steps = moved;
  } else if (!tv_acts_as_reshape(user) && !tv_is_score_op(user)) {
    return false;
  }
  return add_derived(state, tv_result(user, 0), steps);
}

static bool follow_scores(search *state) {
  tv_steps_along dense = tv_dense_steps(state->space, tv_all_axes(state->space), 1);
  bool has_exponential = false;
  if (!add_derived(state, tv_result(state->dot, 0),
                   TV_COPY_ARRAY(state->all->arena, tv_steps_along, &dense, 1)))
    return false;
  for (int i = 0; i < state->derived.count; i++) {
    const tv_value *value = state->derived.items[i];
    const node_list *users = &state->all->users[value->id];
    has_exponential |= value->node->op == TV_OP_EXPONENTIAL;
    if (users->count != state->all->use_counts[value->id])
      return false;
    for (int user = 0; user < users->count; user++)
      if (!follow_user(state, value, users->items[user]))
        return false;
  }
  return has_exponential;
}

static bool has_plain_floats(const search *state, const tv_node *node) {
  const tv_attribute *accumulation = tv_node_attribute(node, TV_ATTR_ACCUMULATION_TYPE);
  tv_element element = tv_result(node, 0)->type->element;
  bool needs_f64 = element == TV_F64 || (accumulation && accumulation->type->element == TV_F64);
  for (int i = 0; i < node->operands.count; i++) {
    needs_f64 |= tv_operand(node, i)->type->element == TV_F64;
    if (tv_operand(node, i)->type->count == 0)
      return false;
  }
  return tv_is_float(element) && (!needs_f64 || state->scores->table.element == TV_F64);
}

static bool describe_reduce(search *state, tv_score_consumer *consumer) {
  const tv_node *node = consumer->node;
  const tv_type *type = tv_operand(node, 0)->type;
  tv_op op;
  if (!tv_match_reducer(node->regions.items[0], &op) || (op != TV_OP_ADD && op != TV_OP_MAXIMUM))
    return false;
  consumer->is_maximum = op == TV_OP_MAXIMUM;
  tv_dims strides = {0};
  int64_t stride = 1;
  for (int axis = type->rank - 1; axis >= 0; axis--) {
    if (tv_integers_find(tv_node_integers(node, TV_ATTR_DIMENSIONS), axis) < 0) {
      strides.items[axis] = stride;
      stride *= type->dims[axis];
    }
  }
  consumer->steps = *steps_of(state, tv_operand(node, 0));
  return move_steps(state, type, &strides, &consumer->steps);
}

static tv_integers dot_axes(const tv_node *dot, int side, bool are_summed) {
  if (are_summed)
    return tv_node_integers(dot,
                            side ? TV_ATTR_RHS_CONTRACTING_DIMENSIONS : TV_ATTR_LHS_CONTRACTING_DIMENSIONS);
  return tv_node_integers(dot, side ? TV_ATTR_RHS_BATCHING_DIMENSIONS : TV_ATTR_LHS_BATCHING_DIMENSIONS);
}

static void add_feature_axis(tv_lines *lines, int64_t axis) {
  int64_t strides[TV_MAX_RANK];
  tv_type_strides(lines->value->type, strides);
  if (lines->value->type->dims[axis] > 1) {
    tv_dims_add(&lines->sizes, lines->value->type->dims[axis]);
    tv_dims_add(&lines->strides, strides[axis]);
  }
}

// Whether a broadcast repeats it, beneath any reshapes and transposes.
static bool is_repeated(const tv_value *value) {
  const tv_value *source = value;
  while (tv_defined_by(source, TV_OP_RESHAPE) || tv_defined_by(source, TV_OP_TRANSPOSE) ||
         tv_defined_by(source, TV_OP_BROADCAST_IN_DIM))
    source = tv_operand(source->node, 0);
  return source->type->count < value->type->count;
}

// Gives the lines their steps in the operand of a transpose or broadcast. False if it repeats keys or
// features.
static bool move_lines(search *state, tv_lines *lines) {
  const tv_type *type = lines->value->type;
  tv_dims across = tv_strides_across(lines->value->node, false);
  int64_t strides[TV_MAX_RANK];
  tv_type_strides(type, strides);
  for (int i = 0; i < lines->sizes.count; i++) {
    int axis = 0;
    while (strides[axis] > lines->strides.items[i])
      axis++;
    if (strides[axis] != lines->strides.items[i] || type->dims[axis] != lines->sizes.items[i] ||
        !across.items[axis])
      return false;
    lines->strides.items[i] = across.items[axis];
  }
  return move_steps(state, type, &across, &lines->steps) &&
         !(state->space->keys & ~tv_moving_axes(&lines->steps));
}

// Heads that `jnp.repeat` gives the same keys or values then take no step in them, and so become rows.
static void share_repeats(search *state, tv_lines *lines) {
  for (tv_lines inner = *lines; state->shares_repeats && is_repeated(inner.value); *lines = inner) {
    if (inner.value->node->op != TV_OP_RESHAPE && !move_lines(state, &inner))
      return;
    inner.value = tv_operand(inner.value->node, 0);
  }
}

static int side_of_scores(const search *state, const tv_node *consumer) {
  return !steps_of(state, tv_operand(consumer, 0));
}

static bool describe_product(search *state, tv_score_consumer *consumer) {
  const tv_node *node = consumer->node;
  state->scores->table.allows_tf32 &= tv_allows_tf32(state->all->target, node);
  int side = side_of_scores(state, node);
  const tv_value *weights = tv_operand(node, side);
  tv_lines *matrix = &consumer->matrix;
  matrix->value = tv_operand(node, !side);
  int64_t matrix_strides[TV_MAX_RANK];
  tv_type_strides(matrix->value->type, matrix_strides);
  tv_dims paired = {0}, in_result = tv_result_strides_of_dot(node, side);
  for (int are_summed = 0; are_summed < 2; are_summed++)
    for (int i = 0; i < dot_axes(node, side, are_summed).count; i++)
      paired.items[dot_axes(node, side, are_summed).items[i]] =
          matrix_strides[dot_axes(node, !side, are_summed).items[i]];
  for (int axis = 0; axis < matrix->value->type->rank; axis++) {
    if (tv_integers_find(dot_axes(node, !side, false), axis) < 0 &&
        tv_integers_find(dot_axes(node, !side, true), axis) < 0) {
      add_feature_axis(matrix, axis);
      consumer->feature_step = tv_result_strides_of_dot(node, !side).items[axis];
    }
  }
  matrix->steps = consumer->steps = *steps_of(state, weights);
  return !steps_of(state, matrix->value) && move_steps(state, weights->type, &paired, &matrix->steps) &&
         move_steps(state, weights->type, &in_result, &consumer->steps);
}

// The lines of the rows and of the keys, if one operand has all key axes and the other none.
static bool describe_dot(search *state, const tv_node *dot, const tv_steps_along *steps,
                         tv_lines *out_lines) {
  state->scores->table.allows_tf32 &= tv_allows_tf32(state->all->target, dot);
  tv_lines sides[2];
  for (int side = 0; side < 2; side++) {
    tv_dims strides = tv_operand_strides_of_dot(dot, side);
    sides[side] = (tv_lines){.value = tv_operand(dot, side), .steps = *steps};
    if (!move_steps(state, tv_result(dot, 0)->type, &strides, &sides[side].steps))
      return false;
  }
  int keys = !(tv_moving_axes(&sides[0].steps) & state->space->keys);
  for (int axis = 0; axis < sides[keys].value->type->rank; axis++) {
    int place = tv_integers_find(dot_axes(dot, keys, true), axis);
    for (int side = 0; place >= 0 && side < 2; side++)
      add_feature_axis(&sides[side], dot_axes(dot, side, true).items[place]);
  }
  out_lines[0] = sides[!keys];
  out_lines[1] = sides[keys];
  share_repeats(state, &out_lines[1]);
  return has_plain_floats(state, dot) && !(tv_moving_axes(&out_lines[0].steps) & state->space->keys) &&
         !steps_of(state, sides[0].value) && !steps_of(state, sides[1].value);
}

static int compare_positions(const void *a, const void *b) {
  return tv_result(*(const tv_node *const *)a, 0)->id - tv_result(*(const tv_node *const *)b, 0)->id;
}

// The keys are what the first consumer sums along. The rows are the axes that share all keys and values.
static bool describe_consumers(search *state) {
  tv_score_space *space = state->space;
  qsort(state->consumers.items, (size_t)state->consumers.count, sizeof(tv_node *), compare_positions);
  for (int i = 0; i < state->consumers.count; i++) {
    tv_score_consumer consumer = {.node = state->consumers.items[i]};
    if (!has_plain_floats(state, consumer.node) ||
        !(consumer.node->op == TV_OP_REDUCE ? describe_reduce : describe_product)(state, &consumer))
      return false;
    TV_PUSH(state->all->arena, &state->scores->consumers, consumer);
  }
  tv_score_consumer *consumers = state->scores->consumers.items;
  tv_lines lines[2];
  space->keys = tv_all_axes(space) & ~tv_moving_axes(&consumers[0].steps);
  if (!describe_dot(state, state->dot, steps_of(state, tv_result(state->dot, 0)), lines))
    return false;
  tv_axes sharing_keys = space->rows = tv_all_axes(space) & ~tv_moving_axes(&lines[1].steps);
  for (tv_score_consumer *own = consumers; own < consumers + state->consumers.count; own++) {
    tv_axes kept = tv_moving_axes(&own->steps);
    if (own->node->op == TV_OP_DOT_GENERAL)
      own->kind = kept & space->keys ? TV_COLUMN_PRODUCT : TV_ROW_PRODUCT;
    if (own->kind == TV_ROW_PRODUCT)
      share_repeats(state, &own->matrix);
    tv_axes in_matrix = tv_moving_axes(&own->matrix.steps);
    if (own->kind == TV_COLUMN_PRODUCT ? in_matrix & space->keys : kept & space->keys)
      return false;
    space->rows &= ~(own->kind == TV_COLUMN_PRODUCT ? kept : in_matrix);
  }
  // More rows than a tile's repay their own reading of the keys, and would straddle heads in a causal mask.
  if (state->shares_repeats && tv_size_along(space, space->rows) > TV_ATTENTION_TILE_ROWS)
    return false;
  return space->rows == sharing_keys || tv_size_along(space, space->rows) >= TV_MIN_SHARING_ROWS;
}

// Value numbering, since no CSE has run yet and a program may build its mask twice.
static tv_value *first_equal(search *state, tv_value *value, int depth) {
  tv_arena *arena = state->all->arena;
  const tv_node *node = value->node;
  tv_value *known = tv_map_find(&state->equals, &value->id, sizeof value->id);
  if (known || !node || depth == MOST_NUMBERED_DEPTH ||
      (!tv_is_score_op(node) && tv_ops[node->op].op_class != TV_CLASS_VIEW))
    return known ? known : value;
  tv_text key = {.arena = arena};
  tv_text_append(&key, (intptr_t[]){node->op, (intptr_t)value->type}, 2 * sizeof(intptr_t));
  for (int i = 0; i < node->operands.count; i++)
    tv_text_append(&key, &first_equal(state, tv_operand(node, i), depth + 1)->id, sizeof value->id);
  tv_attributes_append_key(&key, &node->attributes);
  void **form = tv_map_place(arena, &state->forms, key.data, key.length);
  known = *form = *form ? *form : value;
  return *tv_map_place(arena, &state->equals, &value->id, sizeof value->id) = known;
}

static const tv_score_term *term_of(search *state, tv_value *value, const tv_steps_along *steps, int depth);

static const tv_score_term *term_of_dot(search *state, const tv_node *dot, const tv_steps_along *steps) {
  tv_term_table *table = &state->scores->table;
  tv_lines lines[2];
  if (tv_moving_axes(steps) != tv_all_axes(state->space) || !describe_dot(state, dot, steps, lines) ||
      tv_moving_axes(&lines[1].steps) & state->space->rows)
    return NULL;
  return tv_converted_term(table, tv_dot_term(table, &lines[0], &lines[1]), tv_result(dot, 0)->type->element);
}

static bool is_cheap(const tv_node *node) {
  static const tv_op cheap[] = {TV_OP_ABS,      TV_OP_ADD,      TV_OP_AND,       TV_OP_COMPARE,
                                TV_OP_CONVERT,  TV_OP_DIVIDE,   TV_OP_MAXIMUM,   TV_OP_MINIMUM,
                                TV_OP_MULTIPLY, TV_OP_NEGATE,   TV_OP_NOT,       TV_OP_OR,
                                TV_OP_SELECT,   TV_OP_SUBTRACT, TV_OP_REMAINDER, TV_OP_SIGN};
  for (int i = 0; i < TV_COUNT_OF(cheap); i++)
    if (node->op == cheap[i])
      return true;
  return false;
}

// A gradient subtracts from its dot a sum that comes from the forward results, where that dot is not rounded.
// The two must agree, so a dot of narrow floats that is widened at once keeps its precision.
static bool is_rounded_gradient(const search *state, const tv_value *value, const tv_score_term *term) {
  while (value->node && (value->node->op == TV_OP_TRANSPOSE || tv_acts_as_reshape(value->node)))
    value = tv_operand(value->node, 0);
  return tv_defined_by(value, TV_OP_DOT_GENERAL) && value->node != state->dot &&
         tv_is_float_conversion(term) && term->operands[0]->kind == TV_TERM_DOT;
}

// A cheap mask or bias is computed for each score, since storing it would take memory of rows times keys.
static const tv_score_term *term_of_op(search *state, const tv_node *node, const tv_steps_along *steps,
                                       int depth) {
  const tv_score_term *operands[3] = {0};
  for (int i = 0; i < node->operands.count; i++) {
    tv_value *operand = tv_operand(node, i);
    operands[i] = term_of(state, operand, operand->type->rank ? steps : &(tv_steps_along){0}, depth + 1);
  }
  if (node->op == TV_OP_CONVERT && operands[0] &&
      tv_result(node, 0)->type->element == state->scores->table.element &&
      is_rounded_gradient(state, tv_operand(node, 0), operands[0]))
    return operands[0]->operands[0];
  const tv_score_term *term = tv_term_like(&state->scores->table, node, operands);
  bool is_matrix = term->axes & state->space->keys && term->axes & state->space->rows;
  bool is_broadcast = term->axes != tv_moving_axes(steps) || term->kind == TV_TERM_CONSTANT;
  return term->has_dot || ((is_matrix || is_broadcast) && is_cheap(node) && term->op_count <= TV_MAX_MASK_OPS)
             ? term
             : NULL;
}

// NULL where the value is best read as an array.
static const tv_score_term *look_through(search *state, tv_value *value, const tv_steps_along *steps,
                                         int depth) {
  const tv_node *node = value->node;
  tv_steps_along inner = *steps;
  tv_placement placement;
  uint64_t bits;
  if (tv_is_splat(value, &bits))
    return tv_constant_term(&state->scores->table, value->type->element, bits);
  if (!node || depth > TV_MAX_SCORE_OPS)
    return NULL;
  if (tv_acts_as_reshape(node))
    return term_of(state, tv_operand(node, 0), steps, depth + 1);
  if (node->op == TV_OP_TRANSPOSE || node->op == TV_OP_BROADCAST_IN_DIM) {
    tv_dims strides = tv_strides_across(node, false);
    return move_steps(state, value->type, &strides, &inner)
               ? term_of(state, tv_operand(node, 0), &inner, depth + 1)
               : NULL;
  }
  if (node->op == TV_OP_IOTA && tv_place_axes(state->space, value->type, steps, &placement)) {
    for (int axis = 0; axis < state->space->rank; axis++)
      inner.along[axis] *= placement.axis[axis] == tv_node_integer(node, TV_ATTR_IOTA_DIMENSION);
    return tv_array_term(&state->scores->table, first_equal(state, value, 0), &inner);
  }
  if (node->op == TV_OP_DOT_GENERAL)
    return term_of_dot(state, node, steps);
  bool is_worth_a_look =
      tv_moving_axes(steps) & state->space->keys || (value->type->count == 1 && node->op == TV_OP_CONVERT);
  return tv_is_score_op(node) && is_worth_a_look ? term_of_op(state, node, steps, depth) : NULL;
}

static const tv_score_term *term_of(search *state, tv_value *value, const tv_steps_along *steps, int depth) {
  int64_t key[1 + TV_MOST_SCORE_AXES] = {value->id};
  memcpy(key + 1, steps->along, sizeof steps->along);
  const tv_score_term *term = tv_map_find(&state->terms, key, sizeof key);
  if (term)
    return term;
  const tv_steps_along *own = steps_of(state, value);
  term = look_through(state, value, steps, depth);
  state->has_failed |= own && (!term || memcmp(own, steps, sizeof *own) != 0);
  term = term ? term : tv_array_term(&state->scores->table, first_equal(state, value, 0), steps);
  *tv_map_place(state->all->arena, &state->terms, key, sizeof key) = (void *)term;
  return term;
}

// The longest chain of products in which each needs the one before, and so takes a sweep of its own.
static int count_rounds(const search *state) {
  const tv_block *block = tv_result(state->dot, 0)->block;
  const node_list *consumers = &state->consumers;
  int *rounds = state->all->rounds, most = 0;
  for (int n = 0, next = 0; n < block->nodes.count && next < consumers->count; n++) {
    const tv_node *node = block->nodes.items[n];
    int own = 0;
    for (int i = 0; i < node->operands.count; i++)
      if (tv_operand(node, i)->block == block)
        own = (int)tv_max(own, rounds[tv_operand(node, i)->id]);
    if (node == consumers->items[next]) {
      own += node->op == TV_OP_DOT_GENERAL;
      next++;
    }
    for (int i = 0; i < node->results.count; i++)
      rounds[tv_result(node, i)->id] = own;
    most = (int)tv_max(most, own);
  }
  return most;
}

static bool describe_scores(search *state) {
  if (!follow_scores(state) || !state->consumers.count || !describe_consumers(state))
    return false;
  // Before any term is built, since those of an unrolled recurrence reach far back.
  if (state->consumers.count > TV_MAX_ATTENTION_ROUNDS && count_rounds(state) > TV_MAX_ATTENTION_ROUNDS)
    return false;
  for (int i = 0; i < state->scores->consumers.count; i++) {
    tv_score_consumer *own = &state->scores->consumers.items[i];
    tv_value *operand = tv_operand(own->node, side_of_scores(state, own->node));
    own->term = term_of(state, operand, steps_of(state, operand), 0);
  }
  return !state->has_failed && tv_is_worth_fusing(state->all->target, state->dot, state->scores);
}

static void cut_axis(tv_score_space *space, int axis, int64_t inner_size) {
  memmove(&space->sizes[axis + 1], &space->sizes[axis], (size_t)(space->rank++ - axis) * sizeof(int64_t));
  space->sizes[axis] /= inner_size;
  space->sizes[axis + 1] = inner_size;
}

static bool search_from(finder *all, const tv_node *dot, bool shares_repeats) {
  const tv_type *type = tv_result(dot, 0)->type;
  tv_score_space space = {0};
  for (int axis = 0; axis < type->rank; axis++) {
    if (type->dims[axis] == 0 || space.rank == TV_MOST_SCORE_AXES)
      return false;
    if (type->dims[axis] > 1)
      space.sizes[space.rank++] = type->dims[axis];
  }
  for (;;) {
    tv_scores scores = {.table = {all->arena, space, type->element == TV_F64 ? TV_F64 : TV_F32, true}};
    search state = {.all = all,
                    .dot = dot,
                    .scores = &scores,
                    .space = &scores.table.space,
                    .shares_repeats = shares_repeats};
    bool is_found = describe_scores(&state);
    for (int i = 0; i < state.derived.count; i++)
      all->steps[state.derived.items[i]->id] = NULL;
    if (state.space->cut_size && space.rank < TV_MOST_SCORE_AXES) {
      cut_axis(&space, state.space->cut_axis, state.space->cut_size);
      continue;
    }
    for (int i = 0; is_found && i < state.derived.count; i++)
      all->is_taken[state.derived.items[i]->id] = true;
    if (is_found)
      TV_PUSH(all->arena, &all->found, TV_COPY_ARRAY(all->arena, tv_scores, &scores, 1));
    return is_found;
  }
}

// A loop would sweep over such scores in each iteration, where hoisting computes them once.
static bool is_hoisted(const finder *all, const tv_block *body, const tv_node *dot) {
  return !all->target->options.saves_memory && tv_is_invariant(body, tv_operand(dot, 0)) &&
         tv_is_invariant(body, tv_operand(dot, 1));
}

static void search_block(finder *all, const tv_block *block, bool is_loop_body) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    for (int i = 0; i < node->operands.count; i++)
      if (tv_operand(node, i)->block == block)
        TV_PUSH(all->arena, &all->users[tv_operand(node, i)->id], node);
  }
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    if (node->op == TV_OP_DOT_GENERAL && tv_is_float(tv_result(node, 0)->type->element) &&
        !(is_loop_body && is_hoisted(all, block, node))) {
      bool has_repeats = is_repeated(tv_operand(node, 0)) || is_repeated(tv_operand(node, 1));
      if (!has_repeats || !search_from(all, node, true))
        search_from(all, node, false);
    }
    for (int r = 0; tv_ops[node->op].op_class == TV_CLASS_CONTROL && r < node->regions.count; r++)
      search_block(all, node->regions.items[r], node->op == TV_OP_WHILE && r == 1);
  }
}

static bool is_exponential(const tv_node *node) {
  return node->op == TV_OP_EXPONENTIAL;
}

tv_score_list tv_find_scores(const tv_module *module, const tv_target *target) {
  tv_arena *arena = module->types->arena;
  const tv_block *body = tv_module_entry(module)->body;
  if (!tv_any_node(body, is_exponential))
    return (tv_score_list){0};
  finder all = {.arena = arena,
                .target = target,
                .use_counts = tv_count_uses(module),
                .users = TV_NEW_ARRAY(arena, node_list, module->value_count),
                .is_taken = TV_NEW_ARRAY(arena, bool, module->value_count),
                .rounds = TV_NEW_ARRAY(arena, int, module->value_count),
                .steps = TV_NEW_ARRAY(arena, const tv_steps_along *, module->value_count)};
  search_block(&all, body, false);
  return all.found;
}
