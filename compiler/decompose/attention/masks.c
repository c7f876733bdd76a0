#include "compiler/decompose/attention/masks.h"

#include "compiler/decompose/attention/weights.h"
#include "compiler/ir/attention.h"

#include <math.h>

// An added mask must be a quarter beyond the limit for the sum, and the other addend at most an eighth of its
// size. Of a dot, this is assumed beside a mask of at most -2^28, such as -1e9.
static const double added_mask_margin = 1.25, addend_share = -0.125, highest_mask_of_dots = -0x1p28;

enum { MOST_STEPS = 512 }; // terms are shared, so a walk of all paths needs a bound

typedef struct {
  tv_term_table *table;
  const tv_score_term *in_rows;
  int steps_left;
} walk;

static const tv_score_term *truth(const walk *state, bool holds) {
  return tv_constant_term(state->table, TV_BOOL, holds);
}

static const tv_score_term *number(const walk *state, double value) {
  return tv_real_term(state->table, state->table->element, value);
}

static const tv_score_term *widened(const walk *state, const tv_score_term *term) {
  return tv_converted_term(state->table, term, state->table->element);
}

static const tv_score_term *computed(const walk *state, tv_op op, const tv_score_term *a,
                                     const tv_score_term *b) {
  if (a->kind != TV_TERM_CONSTANT || b->kind != TV_TERM_CONSTANT)
    return tv_binary_term(state->table, op, a, b);
  double left = tv_decode_real(a->element, a->bits), right = tv_decode_real(b->element, b->bits);
  return number(state, op == TV_OP_MINIMUM    ? fmin(left, right)
                       : op == TV_OP_MULTIPLY ? left * right
                                              : left / right);
}

static const tv_score_term *is_below(walk *state, const tv_score_term *term, const tv_score_term *limit);

static const tv_score_term *negated(const walk *state, const tv_score_term *term) {
  return computed(state, TV_OP_MULTIPLY, widened(state, term), number(state, -1));
}

// The operand that a product or quotient scales by one number, or NULL. It is at most `*limit`, which this
// changes, where the term is at most the old one, provided that the number `*is_positive`.
static const tv_score_term *unscaled(const walk *state, const tv_score_term *term,
                                     const tv_score_term **limit, const tv_score_term **is_positive) {
  int scale = term->op == TV_OP_DIVIDE || term->operands[0]->has_dot;
  if (term->operands[scale]->axes)
    return NULL;
  const tv_score_term *factor = widened(state, term->operands[scale]);
  *limit = computed(state, term->op == TV_OP_DIVIDE ? TV_OP_MULTIPLY : TV_OP_DIVIDE, *limit, factor);
  *is_positive = tv_not_term(state->table, tv_at_most_term(state->table, factor, number(state, 0)));
  return term->operands[!scale];
}

// Where no bias or constant within the term exceeds `most`, which is positive. Its dots are not looked at.
static const tv_score_term *is_moderate(walk *state, const tv_score_term *term, const tv_score_term *most) {
  tv_term_table *table = state->table;
  const tv_score_term *const *operands = term->operands;
  if (!term->has_dot)
    return tv_at_most_term(table, widened(state, term), most);
  if (--state->steps_left < 0 || term->kind != TV_TERM_OP)
    return truth(state, term->kind != TV_TERM_OP);
  if (tv_is_float_conversion(term))
    return is_moderate(state, operands[0], most);
  switch (term->op) {
  case TV_OP_SELECT:
  case TV_OP_MAXIMUM:
  case TV_OP_ADD:
  case TV_OP_SUBTRACT: {
    const tv_score_term *first = operands[term->operand_count - 2],
                        *second = operands[term->operand_count - 1];
    if (term->op == TV_OP_SUBTRACT && !second->has_dot)
      second = negated(state, second);
    first = is_moderate(state, first, most);
    return tv_binary_term(table, TV_OP_AND, first, is_moderate(state, second, most));
  }
  case TV_OP_MULTIPLY:
  case TV_OP_DIVIDE: {
    const tv_score_term *is_positive, *inner = unscaled(state, term, &most, &is_positive);
    return inner ? tv_binary_term(table, TV_OP_OR, tv_not_term(table, is_positive),
                                  is_moderate(state, inner, most))
                 : truth(state, true);
  }
  default:
    return truth(state, true);
  }
}

// Where one addend is a mask that keeps the sum at most `limit`.
static const tv_score_term *outweighs(walk *state, const tv_score_term *mask, const tv_score_term *other,
                                      const tv_score_term *limit) {
  if (tv_is_row_term(state->table, mask))
    return truth(state, false);
  limit = computed(state, TV_OP_MULTIPLY, limit, number(state, added_mask_margin));
  if (other->has_dot)
    limit = computed(state, TV_OP_MINIMUM, limit, number(state, highest_mask_of_dots));
  const tv_score_term *hides = is_below(state, mask, limit);
  if (hides == truth(state, false))
    return hides;
  const tv_score_term *most = computed(state, TV_OP_MULTIPLY, limit, number(state, addend_share));
  return tv_binary_term(state->table, TV_OP_AND, hides, is_moderate(state, other, most));
}

// A condition under which the term is at most `limit`, which is negative.
static const tv_score_term *is_below(walk *state, const tv_score_term *term, const tv_score_term *limit) {
  tv_term_table *table = state->table;
  const tv_score_term *const *operands = term->operands;
  if (!term->has_dot)
    return tv_at_most_term(table, widened(state, term), limit);
  if (--state->steps_left < 0 || term->kind != TV_TERM_OP)
    return truth(state, false);
  if (tv_is_float_conversion(term))
    return is_below(state, operands[0], limit);
  switch (term->op) {
  case TV_OP_SELECT:
    if (operands[0]->has_dot)
      return truth(state, false);
    return tv_select_term(table, operands[0], is_below(state, operands[1], limit),
                          is_below(state, operands[2], limit));
  case TV_OP_MAXIMUM:
  case TV_OP_MINIMUM:
    return tv_binary_term(table, term->op == TV_OP_MAXIMUM ? TV_OP_AND : TV_OP_OR,
                          is_below(state, operands[0], limit), is_below(state, operands[1], limit));
  case TV_OP_ADD:
  case TV_OP_SUBTRACT: {
    const tv_score_term *second = operands[1];
    if (term->op == TV_OP_SUBTRACT && second->has_dot)
      return outweighs(state, operands[0], second, limit);
    if (term->op == TV_OP_SUBTRACT)
      second = negated(state, second);
    return tv_binary_term(table, TV_OP_OR, outweighs(state, operands[0], second, limit),
                          outweighs(state, second, operands[0], limit));
  }
  case TV_OP_MULTIPLY:
  case TV_OP_DIVIDE: {
    const tv_score_term *is_positive, *inner = unscaled(state, term, &limit, &is_positive);
    return inner ? tv_binary_term(table, TV_OP_AND, is_positive, is_below(state, inner, limit))
                 : truth(state, false);
  }
  default:
    return truth(state, false);
  }
}

const tv_score_term *tv_hidden_scores(tv_term_table *table, const tv_score_term *score) {
  walk state = {.table = table, .steps_left = MOST_STEPS};
  return is_below(&state, score, number(&state, TV_HIDDEN_SCORE));
}

// Where `score` is hidden, given that the highest hidden score stays very low under the shifts.
static const tv_score_term *is_negligible(walk *state, const tv_score_term *score,
                                          const tv_operations *shifts) {
  tv_term_table *table = state->table;
  const tv_score_term *hidden = tv_hidden_scores(table, score), *highest = number(state, TV_HIDDEN_SCORE);
  if (tv_is_row_term(table, hidden))
    return truth(state, false);
  for (int i = shifts->count - 1; i >= 0; i--) {
    const tv_operation *shift = &shifts->items[i];
    highest = tv_binary_term(table, shift->is_inverse ? TV_OP_SUBTRACT : TV_OP_ADD, highest,
                             widened(state, shift->term));
  }
  const tv_score_term *is_safe =
      tv_at_most_term(table, highest, number(state, TV_HIDDEN_SCORE - TV_VISIBLE_SCORE));
  state->in_rows = tv_binary_term(table, TV_OP_AND, state->in_rows, is_safe);
  return hidden;
}

// The gradient of a maximum compares each score with it.
static const tv_score_term *is_unequal(walk *state, const tv_score_term *term) {
  int row = tv_equated_row_operand(state->table, term);
  if (row < 0)
    return truth(state, false);
  tv_operations shifts = {0};
  TV_PUSH(state->table->arena, &shifts, (tv_operation){term->operands[row], true});
  return is_negligible(state, term->operands[!row], &shifts);
}

static const tv_score_term *is_zero(walk *state, const tv_score_term *term) {
  tv_term_table *table = state->table;
  const tv_score_term *const *operands = term->operands;
  if (--state->steps_left < 0 || term->kind != TV_TERM_OP || !term->has_dot)
    return truth(state, tv_is_zero_term(term));
  switch (term->op) {
  case TV_OP_CONVERT:
  case TV_OP_DIVIDE:
  case TV_OP_NEGATE:
    return is_zero(state, operands[0]);
  case TV_OP_ADD:
  case TV_OP_SUBTRACT:
  case TV_OP_MULTIPLY:
    return tv_binary_term(table, term->op == TV_OP_MULTIPLY ? TV_OP_OR : TV_OP_AND,
                          is_zero(state, operands[0]), is_zero(state, operands[1]));
  case TV_OP_SELECT: {
    const tv_score_term *first = is_zero(state, operands[1]), *second = is_zero(state, operands[2]);
    return operands[0]->has_dot ? tv_binary_term(table, TV_OP_AND, first, second)
                                : tv_select_term(table, operands[0], first, second);
  }
  case TV_OP_COMPARE:
    return is_unequal(state, term);
  case TV_OP_EXPONENTIAL: {
    tv_operations shifts;
    const tv_score_term *score =
        tv_split_exponent(table, &(tv_monomial){.exponent = operands[0]}, NULL, &shifts);
    return is_negligible(state, score, &shifts);
  }
  default:
    return truth(state, false);
  }
}

const tv_score_term *tv_zero_weights(tv_term_table *table, const tv_score_term *weight,
                                     const tv_score_term **in_rows) {
  walk state = {table, *in_rows, MOST_STEPS};
  const tv_score_term *zero = is_zero(&state, weight);
  *in_rows = state.in_rows;
  return zero;
}
