#include "compiler/decompose/attention/weights.h"

#include <stdlib.h>

enum { MOST_MONOMIALS = 4, MOST_STEPS = 256 };

typedef struct {
  tv_term_table *table;
  bool distributes;
  int steps_left;
} expansion;

// Monomials share their lists, so this copies.
static tv_operations extended(tv_arena *arena, const tv_operations *list, tv_operation added) {
  tv_operations longer = {0};
  for (int i = 0; i < list->count; i++)
    TV_PUSH(arena, &longer, list->items[i]);
  TV_PUSH(arena, &longer, added);
  return longer;
}

static tv_monomials with_factor(const expansion *state, tv_monomials sum, const tv_score_term *term,
                                bool is_divisor) {
  tv_arena *arena = state->table->arena;
  tv_monomials products = {0};
  for (int i = 0; i < sum.count; i++) {
    tv_monomial own = sum.items[i];
    if (!own.exponent && !is_divisor && term->has_dot && tv_is_op_term(term, TV_OP_EXPONENTIAL))
      own.exponent = term->operands[0];
    else
      own.factors = extended(arena, &own.factors, (tv_operation){term, is_divisor});
    TV_PUSH(arena, &products, own);
  }
  return products;
}

static tv_monomials negated(const expansion *state, tv_monomials sum) {
  return with_factor(state, sum, tv_real_term(state->table, state->table->element, -1), false);
}

// Each monomial of the sum times the term, in a new list.
static tv_monomials multiply(expansion *state, tv_monomials sum, const tv_score_term *term) {
  const tv_score_term *const *operands = term->operands;
  if (--state->steps_left < 0 || term->kind != TV_TERM_OP || tv_is_row_term(state->table, term))
    return with_factor(state, sum, term, false);
  if (tv_is_float_conversion(term))
    return multiply(state, sum, operands[0]);
  if (term->op == TV_OP_MULTIPLY)
    return multiply(state, multiply(state, sum, operands[0]), operands[1]);
  if (term->op == TV_OP_DIVIDE)
    return with_factor(state, multiply(state, sum, operands[0]), operands[1], true);
  if (term->op == TV_OP_NEGATE)
    return negated(state, multiply(state, sum, operands[0]));
  if (term->op == TV_OP_SELECT && (tv_is_zero_term(operands[1]) || tv_is_zero_term(operands[2]))) {
    bool is_inverse = tv_is_zero_term(operands[1]);
    tv_monomials selected = multiply(state, sum, operands[1 + is_inverse]);
    for (int i = 0; i < selected.count; i++)
      selected.items[i].conditions = extended(state->table->arena, &selected.items[i].conditions,
                                              (tv_operation){operands[0], is_inverse});
    return selected;
  }
  if (!state->distributes || (term->op != TV_OP_ADD && term->op != TV_OP_SUBTRACT) ||
      2 * sum.count > MOST_MONOMIALS)
    return with_factor(state, sum, term, false);
  tv_monomials first = multiply(state, sum, operands[0]);
  tv_monomials second = multiply(state, term->op == TV_OP_ADD ? sum : negated(state, sum), operands[1]);
  for (int i = 0; i < second.count; i++)
    TV_PUSH(state->table->arena, &first, second.items[i]);
  return first;
}

tv_monomials tv_expand_weights(tv_term_table *table, const tv_score_term *term, bool distributes) {
  tv_monomials sum = {0};
  TV_PUSH(table->arena, &sum, (tv_monomial){0});
  sum = multiply(&(expansion){table, distributes, MOST_STEPS}, sum, term);
  for (int i = 0; i < sum.count; i++)
    if (!sum.items[i].exponent || i >= MOST_MONOMIALS)
      return (tv_monomials){0};
  return sum;
}

bool tv_has_dot_factor(const tv_monomial *monomial) {
  for (int i = 0; i < monomial->factors.count; i++)
    if (monomial->factors.items[i].term->has_dot)
      return true;
  return false;
}

const tv_score_term *tv_beneath_widenings(const tv_score_term *term) {
  while (tv_is_float_conversion(term) &&
         tv_elements[term->operands[0]->element].bits < tv_elements[term->element].bits)
    term = term->operands[0];
  return term;
}

// The same value wherever the conditions hold, without the selects that they decide.
static const tv_score_term *assuming(const tv_operations *conditions, const tv_score_term *term) {
  term = tv_beneath_widenings(term);
  for (int i = 0; i < conditions->count; i++)
    if (tv_is_op_term(term, TV_OP_SELECT) && term->operands[0] == conditions->items[i].term)
      return assuming(conditions, term->operands[1 + conditions->items[i].is_inverse]);
  return term;
}

const tv_score_term *tv_split_exponent(const tv_term_table *table, const tv_monomial *monomial,
                                       const tv_score_term *score, tv_operations *out_shifts) {
  const tv_score_term *wanted = score ? assuming(&monomial->conditions, score) : NULL,
                      *rest = monomial->exponent;
  *out_shifts = (tv_operations){0};
  while ((rest = assuming(&monomial->conditions, rest)) != wanted) {
    const tv_score_term *const *operands = rest->operands;
    bool is_sum = tv_is_op_term(rest, TV_OP_ADD);
    if (tv_is_float_conversion(rest)) {
      rest = operands[0];
    } else if ((is_sum || tv_is_op_term(rest, TV_OP_SUBTRACT)) && tv_is_row_term(table, operands[1])) {
      *out_shifts = extended(table->arena, out_shifts, (tv_operation){operands[1], !is_sum});
      rest = operands[0];
    } else if (is_sum && tv_is_row_term(table, operands[0])) {
      *out_shifts = extended(table->arena, out_shifts, (tv_operation){operands[0], false});
      rest = operands[1];
    } else {
      return score ? NULL : rest;
    }
  }
  return rest;
}

static int compare_operations(const void *a, const void *b) {
  const tv_operation *left = a, *right = b;
  return 2 * (left->term->id - right->term->id) + left->is_inverse - right->is_inverse;
}

// Those that vary along the keys, in a canonical order.
static tv_operations inner_operations(const tv_term_table *table, const tv_operations *all,
                                      const tv_operation *omitted) {
  tv_operations inner = {0};
  for (const tv_operation *own = all->items; all->count && own < all->items + all->count; own++)
    if (own != omitted && !tv_is_row_term(table, own->term))
      TV_PUSH(table->arena, &inner, *own);
  if (inner.count)
    qsort(inner.items, (size_t)inner.count, sizeof(tv_operation), compare_operations);
  return inner;
}

const tv_score_term *tv_online_weight(tv_term_table *table, const tv_monomial *monomial,
                                      const tv_operation *omitted) {
  const tv_score_term *weight = tv_exponential_term(table), *zero = tv_real_term(table, table->element, 0);
  tv_operations factors = inner_operations(table, &monomial->factors, omitted);
  tv_operations conditions = inner_operations(table, &monomial->conditions, NULL);
  for (int i = 0; i < factors.count; i++)
    weight = tv_binary_term(table, factors.items[i].is_inverse ? TV_OP_DIVIDE : TV_OP_MULTIPLY, weight,
                            tv_converted_term(table, factors.items[i].term, table->element));
  for (int i = 0; i < conditions.count; i++) {
    const tv_operation *own = &conditions.items[i];
    if (i == 0 || compare_operations(own - 1, own) != 0)
      weight =
          tv_select_term(table, own->term, own->is_inverse ? zero : weight, own->is_inverse ? weight : zero);
  }
  return weight;
}
