// Replaces the sums over an attention's scores by as few sweeps as it can, after FlashAttention:
//
//   s = f(dot(q, k)); m = max(s); e = exp(s - m); l = sum(e); dot(e / l, v)
//     =>   m, l, p = attention(q, k, v) {online}; p / l
//
// A maximum starts an online sweep, which also takes every sum that is linear in the exponential. A later row
// sum may follow from those results, as the one in a softmax's gradient does:
//
//   sum(e * dot(g, v))   =>   sum(g * p), along the features
//
// Any other sum starts a sweep that recomputes its weights, and takes all sums whose operands can be had by
// then. So the three products of a gradient share one.
#include "compiler/cost/attention.h"
#include "compiler/cost/model.h"
#include "compiler/decompose/attention/joined_scores.h"
#include "compiler/decompose/attention/masks.h"
#include "compiler/decompose/attention/scores.h"
#include "compiler/decompose/attention/sweep.h"
#include "compiler/decompose/attention/weights.h"
#include "compiler/decompose/passes.h"
#include "compiler/rewrite/graph_formula.h"
#include "compiler/rewrite/reducer.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/work.h"

enum { MOST_SHIFT_OPS = 64 }; // between a maximum and what is subtracted from the scores

// A monomial's share of a consumer's result: one of a sweep's sums, times terms of the row.
typedef struct {
  const tv_sweep *sweep;
  const tv_swept_sum *sum; // NULL for the maximum
  tv_monomial monomial;
  tv_operations shifts;
  const tv_score_term *dot;             // a factor that the sum lacks, whose keys' lines are the sum's matrix
  const tv_score_term *counted_maximum; // for the sum at the maximum: that of the whole row
  const tv_score_term *shift_of_maximum; // what is subtracted from the maximum, if anything
} share;

typedef TV_LIST(share) shares;

typedef struct attention attention;

typedef struct {
  attention *owner;
  const tv_score_consumer *described;
  shares shares; // none until it is known how to compute it
} consumer;

struct attention {
  tv_term_builder builder;
  TV_LIST(consumer *) consumers;
  TV_LIST(tv_sweep *) online_sweeps;
};

typedef struct {
  tv_arena *arena;
  tv_rewriter *rewriter;
  consumer **consumers; // by the id of the old result
} fuser;

// Whether old values can be built now, ahead of their place.
typedef struct {
  const fuser *all;
  tv_map values, terms; // that were visited
  int ops_left;
} readiness;

static bool is_sum_of(const tv_swept_sum *sum, const tv_score_term *weight, const tv_lines *matrix) {
  return sum->weight == weight && (matrix ? sum->matrix && tv_same_lines(sum->matrix, matrix) : !sum->matrix);
}

static const tv_swept_sum *find_sum(const tv_sweep *sweep, const tv_score_term *weight,
                                    const tv_lines *matrix) {
  for (int i = 0; i < sweep->sum_count; i++)
    if (is_sum_of(&sweep->sums[i], weight, matrix))
      return &sweep->sums[i];
  return NULL;
}

static const tv_lines *matrix_of(const consumer *own) {
  return own->described->kind == TV_ROW_SUM ? NULL : &own->described->matrix;
}

static bool is_maximum_of(const tv_score_consumer *described, const tv_score_term *score) {
  return described->is_maximum && tv_beneath_widenings(described->term) == score;
}

static bool follows_from_maximum(const attention *owner, const tv_score_term *score, const tv_value *value,
                                 int *ops_left) {
  const tv_node *node = value->node;
  if (!node || --*ops_left < 0)
    return false;
  for (int i = 0; i < owner->consumers.count; i++)
    if (owner->consumers.items[i]->described->node == node)
      return is_maximum_of(owner->consumers.items[i]->described, score);
  for (int i = 0; tv_ops[node->op].op_class <= TV_CLASS_VIEW && i < node->operands.count; i++)
    if (follows_from_maximum(owner, score, tv_operand(node, i), ops_left))
      return true;
  return false;
}

// A weight with conditions or factors may leave out the key of the maximum, and the others' exponentials may
// underflow beside that one. So it is online only if the program subtracts that maximum too.
static bool may_be_online(const attention *owner, const share *own, const tv_score_term *weight) {
  if (weight == tv_exponential_term(owner->builder.table))
    return true;
  tv_arena *arena = owner->builder.table->arena;
  tv_score_terms arrays = {0};
  for (int i = 0; i < own->shifts.count; i++)
    tv_find_inputs(arena, own->shifts.items[i].term, &(tv_map){0}, &arrays);
  for (int i = 0; i < arrays.count; i++)
    if (follows_from_maximum(owner, own->sweep->score, arrays.items[i]->value, &(int){MOST_SHIFT_OPS}))
      return true;
  return false;
}

// It sets the share's sweep if the exponent is that sweep's, though no sum may be.
static bool find_share(const attention *owner, const tv_sweep *sweep, const tv_lines *matrix, share *found) {
  tv_term_table *table = owner->builder.table;
  const tv_monomial *monomial = &found->monomial;
  if (!tv_split_exponent(table, monomial, sweep->score, &found->shifts))
    return false;
  found->sweep = sweep;
  found->sum = find_sum(sweep, tv_online_weight(table, monomial, NULL), matrix);
  for (int i = 0; !found->sum && !matrix && i < monomial->factors.count; i++) {
    const tv_operation *factor = &monomial->factors.items[i];
    if (factor->term->kind != TV_TERM_DOT || factor->is_inverse)
      continue;
    found->sum = find_sum(sweep, tv_online_weight(table, monomial, factor), &factor->term->lines[1]);
    found->dot = factor->term;
  }
  return found->sum && may_be_online(owner, found, found->sum->weight);
}

// The gradient of a maximum counts the scores that equal it. For such a consumer, this gives the maximum.
static const tv_score_term *counted_maximum(const consumer *own, const tv_score_term *score) {
  const tv_term_table *table = own->owner->builder.table;
  const tv_score_term *ones = tv_beneath_widenings(own->described->term);
  int row = tv_is_op_term(ones, TV_OP_CONVERT) ? tv_equated_row_operand(table, ones->operands[0]) : -1;
  if (row < 0 || own->described->kind != TV_ROW_SUM || own->described->is_maximum ||
      tv_beneath_widenings(ones->operands[0]->operands[!row]) != score)
    return NULL;
  const tv_score_term *maximum = ones->operands[0]->operands[row];
  const tv_value *value = maximum->value;
  if (value && value->type->element == score->element && tv_defined_by(value, TV_OP_CONVERT))
    value = tv_operand(value->node, 0);
  for (int i = 0; i < own->owner->consumers.count; i++) {
    const tv_score_consumer *other = own->owner->consumers.items[i]->described;
    if (is_maximum_of(other, score) && tv_result(other->node, 0) == value &&
        memcmp(&other->steps, &maximum->steps, sizeof other->steps) == 0)
      return maximum;
  }
  return NULL;
}

// Some programs subtract the maximum before a softmax, which finds it again. Rounding is monotonic, so
// max(s - r) = max(s) - r. For such a consumer, this gives r.
static const tv_score_term *shift_of_maximum(const consumer *own, const tv_score_term *score) {
  const tv_term_table *table = own->owner->builder.table;
  const tv_score_term *term = own->described->term;
  if (!own->described->is_maximum || !tv_is_op_term(term, TV_OP_SUBTRACT) ||
      term->element != table->element || tv_beneath_widenings(term->operands[0]) != score)
    return NULL;
  const tv_score_term *shift = term->operands[1];
  return shift->kind == TV_TERM_ARRAY && tv_is_row_term(table, shift) &&
                 follows_from_maximum(own->owner, score, shift->value, &(int){MOST_SHIFT_OPS})
             ? shift
             : NULL;
}

// How the consumer follows from the online sweeps so far; or none.
static shares derive(const consumer *own) {
  const attention *owner = own->owner;
  tv_term_table *table = owner->builder.table;
  shares found = {0};
  for (int s = 0; s < owner->online_sweeps.count && !found.count; s++) {
    const tv_sweep *sweep = owner->online_sweeps.items[s];
    const tv_score_term *maximum = sweep->sum_at_maximum ? counted_maximum(own, sweep->score) : NULL;
    if (maximum)
      TV_PUSH(table->arena, &found,
              (share){sweep, &sweep->sums[sweep->sum_at_maximum], .counted_maximum = maximum});
    const tv_score_term *shift = shift_of_maximum(own, sweep->score);
    if (shift || is_maximum_of(own->described, sweep->score))
      TV_PUSH(table->arena, &found, (share){.sweep = sweep, .shift_of_maximum = shift});
  }
  if (found.count || own->described->is_maximum || own->described->kind == TV_COLUMN_PRODUCT)
    return found;
  for (int distributes = 0; distributes < 2; distributes++) {
    tv_monomials sum = tv_expand_weights(table, own->described->term, distributes);
    found.count = 0;
    for (int i = 0; i < sum.count; i++) {
      for (int s = 0; s < owner->online_sweeps.count && found.count == i; s++) {
        share part = {.monomial = sum.items[i]};
        if (find_share(owner, owner->online_sweeps.items[s], matrix_of(own), &part))
          TV_PUSH(table->arena, &found, part);
      }
    }
    if (sum.count && found.count == sum.count)
      return found;
  }
  return (shares){0};
}

static bool is_ready(readiness *check, const tv_value *value);

static bool is_term_ready(readiness *check, const tv_score_term *term) {
  tv_score_terms inputs = {0};
  tv_find_inputs(check->all->arena, term, &check->terms, &inputs);
  for (int i = 0; i < inputs.count; i++) {
    const tv_score_term *input = inputs.items[i];
    if (input->lines ? !is_ready(check, input->lines[0].value) || !is_ready(check, input->lines[1].value)
                     : !is_ready(check, input->value))
      return false;
  }
  return true;
}

// A consumer that needs a sweep of its own is not ready, so no sweep can come to depend on itself.
static bool is_consumer_ready(readiness *check, const consumer *own) {
  const tv_node *node = own->described->node;
  readiness inner = {check->all, check->values, .ops_left = check->ops_left};
  bool is_known = (own->shares.count || derive(own).count) && is_term_ready(&inner, own->described->term) &&
                  (node->op != TV_OP_REDUCE || is_ready(&inner, tv_operand(node, 1)));
  check->values = inner.values;
  check->ops_left = inner.ops_left;
  return is_known;
}

// Appends the values of `block` that the node or its regions use. False if any of those has a side effect.
static bool find_needs(tv_arena *arena, const tv_node *node, const tv_block *block, tv_values *needs) {
  for (int i = 0; i < node->operands.count; i++)
    if (tv_operand(node, i)->block == block)
      TV_PUSH(arena, needs, tv_operand(node, i));
  for (int r = 0; r < node->regions.count; r++) {
    const tv_block *region = node->regions.items[r];
    for (int n = 0; n < region->nodes.count; n++)
      if (!find_needs(arena, region->nodes.items[n], block, needs))
        return false;
    for (int i = 0; i < region->results.count; i++)
      if (region->results.items[i]->block == block)
        TV_PUSH(arena, needs, region->results.items[i]);
  }
  return tv_is_movable(node);
}

static bool is_ready(readiness *check, const tv_value *value) {
  const fuser *all = check->all;
  if (tv_rewritten(all->rewriter, value) || tv_map_find(&check->values, &value->id, sizeof value->id))
    return true;
  *tv_map_place(all->arena, &check->values, &value->id, sizeof value->id) = check;
  if (--check->ops_left < 0)
    return false;
  if (all->consumers[value->id])
    return is_consumer_ready(check, all->consumers[value->id]);
  tv_values needs = {0};
  if (!find_needs(all->arena, value->node, value->block, &needs))
    return false;
  for (int i = 0; i < needs.count; i++)
    if (!is_ready(check, needs.items[i]))
      return false;
  return true;
}

// The 16-bit type in which the program gives its weights to every product that might share this one's sum; or
// the table's. An online weight lacks the row's factors, so only a bare exponential is sure to fit f16.
static tv_element weight_element(const consumer *own, const tv_sweep *sweep, const tv_score_term *weight) {
  tv_term_table *table = own->owner->builder.table;
  tv_element element = tv_beneath_widenings(own->described->term)->element;
  for (int i = 0; i < own->owner->consumers.count; i++) {
    const tv_score_consumer *other = own->owner->consumers.items[i]->described;
    if (other->kind == own->described->kind && tv_same_lines(&other->matrix, &own->described->matrix) &&
        tv_beneath_widenings(other->term)->element != element)
      return table->element;
  }
  while (sweep->score && tv_is_op_term(weight, TV_OP_SELECT))
    weight = weight->operands[tv_is_zero_term(weight->operands[1]) ? 2 : 1];
  bool fits_f16 = !sweep->score || weight == tv_exponential_term(table);
  return element == TV_BF16 || (element == TV_F16 && fits_f16) ? element : table->element;
}

static const tv_swept_sum *try_to_add_sum(const fuser *all, tv_sweep *sweep, const consumer *own,
                                          const tv_score_term *weight) {
  const tv_lines *matrix = matrix_of(own);
  readiness check = {all, .ops_left = TV_MAX_HOISTED_OPERAND_OPS};
  if (sweep->sum_count == TV_MOST_ATTENTION_SUMS || !is_term_ready(&check, weight) ||
      (matrix && !is_ready(&check, matrix->value)))
    return NULL;
  sweep->sums[sweep->sum_count] =
      (tv_swept_sum){own->described->kind, weight, matrix, NULL, weight_element(own, sweep, weight)};
  return &sweep->sums[sweep->sum_count++];
}

// Whether a factor may hold the mask's value, as the score does in an entropy. That would overflow a sum in a
// tile of hidden keys, whose exponentials are 1 until a visible key comes.
static bool has_masked_factor(tv_term_table *table, const tv_monomial *monomial, const tv_score_term *score) {
  for (int i = 0; i < monomial->factors.count; i++) {
    const tv_score_term *factor = monomial->factors.items[i].term;
    bool is_flag = tv_is_op_term(factor, TV_OP_CONVERT) && factor->operands[0]->element == TV_BOOL;
    if (!is_flag && !tv_is_row_term(table, tv_hidden_scores(table, factor)))
      return !tv_is_row_term(table, tv_hidden_scores(table, score));
  }
  return false;
}

// A product whose weights have a dot for a factor is part of a gradient, and waits for the gradient's sweep.
static void offer_online_sum(const fuser *all, tv_sweep *sweep, const consumer *own) {
  tv_term_table *table = own->owner->builder.table;
  tv_monomials sum = tv_expand_weights(table, own->described->term, false);
  if (!sum.count)
    return;
  share part = {.monomial = sum.items[0]};
  if (find_share(own->owner, sweep, matrix_of(own), &part) || !part.sweep)
    return;
  bool waits = own->described->kind == TV_ROW_PRODUCT
                   ? tv_has_dot_factor(&part.monomial)
                   : has_masked_factor(table, &part.monomial, sweep->score);
  const tv_score_term *weight = tv_online_weight(table, &part.monomial, NULL);
  if (!waits && may_be_online(own->owner, &part, weight))
    try_to_add_sum(all, sweep, own, weight);
}

// Products come first, since row sums may follow from them.
static void start_online_sweep(const fuser *all, attention *owner, const tv_score_term *score) {
  tv_term_table *table = owner->builder.table;
  tv_sweep *sweep = TV_NEW(all->arena, tv_sweep);
  *sweep = (tv_sweep){.score = score, .sum_count = 1, .sums = {{TV_ROW_SUM, tv_exponential_term(table)}}};
  for (int i = 0; i < owner->consumers.count && !sweep->sum_at_maximum; i++) {
    if (counted_maximum(owner->consumers.items[i], score)) {
      sweep->sum_at_maximum = sweep->sum_count++;
      sweep->sums[sweep->sum_at_maximum] =
          (tv_swept_sum){.kind = TV_ROW_SUM, .weight = tv_real_term(table, table->element, 1)};
    }
  }
  for (int kind = TV_ROW_PRODUCT; kind >= TV_ROW_SUM; kind--) {
    for (int i = 0; i < owner->consumers.count; i++) {
      const consumer *own = owner->consumers.items[i];
      if ((int)own->described->kind == kind && !own->described->is_maximum && !own->shares.count)
        offer_online_sum(all, sweep, own);
    }
  }
  tv_g_sweep(&owner->builder, sweep);
  TV_PUSH(all->arena, &owner->online_sweeps, sweep);
}

static void start_recomputing_sweep(const fuser *all, consumer *first) {
  attention *owner = first->owner;
  tv_sweep *sweep = TV_NEW(all->arena, tv_sweep);
  bool mixes_kinds = tv_model_of(owner->builder.target)->has_column_products;
  const tv_swept_sum **sums = TV_NEW_ARRAY(all->arena, const tv_swept_sum *, owner->consumers.count);
  for (int i = 0; i < owner->consumers.count; i++) {
    const consumer *own = owner->consumers.items[i];
    bool is_alike =
        (own->described->kind == TV_COLUMN_PRODUCT) == (first->described->kind == TV_COLUMN_PRODUCT);
    if (!own->shares.count && !own->described->is_maximum && (mixes_kinds || is_alike) && !derive(own).count)
      sums[i] = try_to_add_sum(all, sweep, own, own->described->term);
  }
  tv_g_sweep(&owner->builder, sweep);
  for (int i = 0; i < owner->consumers.count; i++)
    if (sums[i])
      TV_PUSH(all->arena, &owner->consumers.items[i]->shares, (share){.sweep = sweep, .sum = sums[i]});
}

// The score of the online sweep that the consumer should start, or NULL. A sum with no maximum before it
// starts one only if its weights are the exponentials, since the largest of those is then sure to count.
static const tv_score_term *score_to_start(const consumer *own) {
  tv_term_table *table = own->owner->builder.table;
  if (own->described->is_maximum)
    return tv_beneath_widenings(own->described->term);
  tv_monomials sum = tv_expand_weights(table, own->described->term, false);
  if (own->described->kind == TV_COLUMN_PRODUCT || !sum.count ||
      tv_online_weight(table, &sum.items[0], NULL) != tv_exponential_term(table))
    return NULL;
  return tv_beneath_widenings(sum.items[0].exponent);
}

static void choose_shares(const fuser *all, consumer *own) {
  if (!own->shares.count)
    own->shares = derive(own);
  const tv_score_term *score = own->shares.count ? NULL : score_to_start(own);
  if (score) {
    start_online_sweep(all, own->owner, score);
    own->shares = derive(own);
  }
  if (!own->shares.count)
    start_recomputing_sweep(all, own);
  TV_CHECK(all->arena, own->shares.count);
}

static tv_value *across_features(tv_graph_builder *graph, tv_value *rows, const tv_value *like) {
  tv_dims dims = tv_dims_of(like->type);
  return tv_g_broadcast(graph, rows, &dims, TV_DIMS(0, 1, 2));
}

static tv_value *build_row_number(const tv_term_builder *builder, const tv_score_term *term, int64_t parts) {
  return tv_g_row_term(builder, tv_converted_term(builder->table, term, builder->table->element), parts);
}

static tv_value *build_share(const tv_term_builder *builder, const share *own) {
  tv_graph_builder *graph = builder->graph;
  if (own->shift_of_maximum)
    return tv_g_binary(graph, TV_OP_SUBTRACT, own->sweep->maximum,
                       build_row_number(builder, own->shift_of_maximum, own->sweep->maximum->type->dims[0]));
  if (!own->sum || !own->sweep->score)
    return own->sum ? own->sum->result : own->sweep->maximum;
  tv_value *sum = own->sum->result, *scale = own->sweep->maximum;
  int64_t parts = sum->type->dims[0];
  if (own->counted_maximum)
    return override(graph,
                    tv_g_compare(graph, "NE", scale, build_row_number(builder, own->counted_maximum, parts)),
                    0, sum);
  if (own->dot) {
    tv_dims dims = tv_dims_of(sum->type);
    tv_value *lines = tv_g_matrix(builder, &own->dot->lines[0], builder->table->space.rows);
    sum = times(graph, tv_g_broadcast(graph, lines, &dims, TV_DIMS(1, 2, 3)), sum);
    sum = tv_g_reduce(graph, TV_OP_ADD, sum, NULL, TV_DIMS(3));
  }
  for (int i = own->shifts.count - 1; i >= 0; i--)
    scale = tv_g_binary(graph, own->shifts.items[i].is_inverse ? TV_OP_SUBTRACT : TV_OP_ADD, scale,
                        build_row_number(builder, own->shifts.items[i].term, parts));
  scale = tv_g_unary(graph, TV_OP_EXPONENTIAL, scale);
  for (int i = 0; i < own->monomial.factors.count; i++) {
    const tv_operation *factor = &own->monomial.factors.items[i];
    if (tv_is_row_term(builder->table, factor->term))
      scale = tv_g_binary(graph, factor->is_inverse ? TV_OP_DIVIDE : TV_OP_MULTIPLY, scale,
                          build_row_number(builder, factor->term, parts));
  }
  tv_value *scaled = times(graph, sum, across_features(graph, scale, sum));
  for (int i = 0; i < own->monomial.conditions.count; i++) {
    const tv_operation *condition = &own->monomial.conditions.items[i];
    // Where a row has no term that is selected, the scale must not matter, though it be 1 / 0.
    tv_value *is_zero = is(graph, sum, "EQ", 0);
    if (tv_is_row_term(builder->table, condition->term)) {
      const tv_score_term *fails =
          condition->is_inverse ? condition->term : tv_not_term(builder->table, condition->term);
      is_zero = across_features(graph, tv_g_row_term(builder, fails, parts), sum);
    }
    scaled = override(graph, is_zero, 0, scaled);
  }
  return scaled;
}

// The result is flat.
static tv_value *join_parts(tv_graph_builder *graph, tv_op op, tv_value *parts) {
  int64_t count = parts->type->dims[0], size = parts->type->count / count;
  if (count > TV_MAX_UNROLLED_ATTENTION_PARTS)
    return tv_g_reduce(graph, op, tv_g_reshape(graph, parts, TV_DIMS(count, size)), NULL, TV_DIMS(0));
  tv_value *joined = tv_g_view(graph, parts, TV_DIMS(size), TV_DIMS(1), 0);
  for (int64_t part = 1; part < count; part++)
    joined = tv_g_binary(graph, op, joined, tv_g_view(graph, parts, TV_DIMS(size), TV_DIMS(1), part * size));
  return joined;
}

static tv_value *fetch(void *context, tv_value *old);

// Joins the parts and the shares, sums along any further axes, and arranges the rest as the program had it.
static tv_value *build_consumer(fuser *all, consumer *own) {
  const tv_score_consumer *described = own->described;
  const tv_term_builder *builder = &own->owner->builder;
  tv_graph_builder *graph = builder->graph;
  const tv_score_space *space = &builder->table->space;
  choose_shares(all, own);
  tv_op op = described->is_maximum ? TV_OP_MAXIMUM : TV_OP_ADD;
  tv_axes axes = tv_all_axes(space) & ~(described->kind == TV_COLUMN_PRODUCT ? space->rows : space->keys);
  tv_axes kept = tv_moving_axes(&described->steps);
  tv_value *total = join_parts(graph, op, build_share(builder, &own->shares.items[0]));
  for (int i = 1; i < own->shares.count; i++)
    total = plus(graph, total, join_parts(graph, op, build_share(builder, &own->shares.items[i])));
  if (kept != axes) {
    int64_t width = total->type->count / tv_size_along(space, axes);
    tv_dims dims = tv_dims_along(space, axes), summed = {0};
    tv_dims order = tv_axes_in_order(space, axes);
    for (int i = 0; i < order.count; i++)
      if (!(kept >> order.items[i] & 1))
        tv_dims_add(&summed, i);
    tv_dims_add(&dims, width);
    total = tv_g_reduce(graph, op, tv_g_reshape(graph, total, &dims), NULL, &summed);
  }
  const tv_type *type = tv_result(described->node, 0)->type;
  total = tv_g_arranged(graph, space, total, kept, &described->steps, described->feature_step, type);
  if (described->node->op == TV_OP_REDUCE && !tv_is_identity_of(op, tv_operand(described->node, 1))) {
    tv_value *initial = tv_g_convert(graph, fetch(all, tv_operand(described->node, 1)), total->type->element);
    total = tv_g_binary(graph, op, spread(graph, initial, total->type), total);
  }
  return tv_g_convert(graph, total, type->element);
}

// Nodes that a sweep needed have been built ahead of their place.
static bool rewrite_node(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                         tv_value **results) {
  (void)operands;
  fuser *all = rewriter->state;
  const tv_value *first = node->results.count ? tv_result(node, 0) : NULL;
  if (!first || (!tv_rewritten(rewriter, first) && !all->consumers[first->id]))
    return false;
  for (int i = 0; i < node->results.count; i++)
    results[i] = fetch(all, tv_result(node, i));
  return true;
}

static tv_value *fetch(void *context, tv_value *old) {
  fuser *all = context;
  tv_rewriter *rewriter = all->rewriter;
  if (tv_rewritten(rewriter, old))
    return tv_rewritten(rewriter, old);
  const tv_node *node = old->node;
  tv_position position = rewriter->graph.position;
  rewriter->graph.position = node->position.file ? node->position : position;
  tv_value **operands = TV_NEW_ARRAY(all->arena, tv_value *, node->operands.count + node->results.count);
  tv_value **results = operands + node->operands.count;
  if (all->consumers[old->id]) {
    results[0] = build_consumer(all, all->consumers[old->id]);
  } else {
    tv_values needs = {0};
    find_needs(all->arena, node, old->block, &needs);
    for (int i = 0; i < needs.count; i++)
      fetch(all, needs.items[i]);
    for (int i = 0; i < node->operands.count; i++)
      operands[i] = tv_rewritten(rewriter, tv_operand(node, i));
    tv_rewrite_copy(rewriter, node, operands, results);
  }
  for (int i = 0; i < node->results.count; i++)
    rewriter->new_values[tv_result(node, i)->id] = results[i];
  rewriter->graph.position = position;
  return results[old->index];
}

tv_module *tv_fuse_attention(const tv_module *module, const tv_target *target) {
  tv_score_list found = tv_find_scores(module, target);
  // The parts take more kernels than the whole, unless one of them is an attention.
  const tv_module *split = tv_split_joined_scores(module);
  tv_score_list found_in_parts = split ? tv_find_scores(split, target) : found;
  if (found_in_parts.count > found.count) {
    module = split;
    found = found_in_parts;
  }
  if (!found.count)
    return NULL;
  tv_arena *arena = module->types->arena;
  fuser all = {.arena = arena, .consumers = TV_NEW_ARRAY(arena, consumer *, module->value_count)};
  tv_rewriter rewriter = tv_rewrite_begin(module, rewrite_node, &all);
  all.rewriter = &rewriter;
  for (int i = 0; i < found.count; i++) {
    attention *owner = TV_NEW(arena, attention);
    owner->builder = (tv_term_builder){&rewriter.graph, target, &found.items[i]->table, fetch, &all};
    for (int c = 0; c < found.items[i]->consumers.count; c++) {
      consumer *own = TV_NEW(arena, consumer);
      *own = (consumer){.owner = owner, .described = &found.items[i]->consumers.items[c]};
      all.consumers[tv_result(own->described->node, 0)->id] = own;
      TV_PUSH(arena, &owner->consumers, own);
    }
  }
  return tv_rewrite_end(&rewriter, tv_rewrite_region(&rewriter, tv_module_entry(module)->body));
}
