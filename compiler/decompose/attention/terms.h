// Elementwise formulas over an attention's scores, with the program's transposes and broadcasts removed.
// Terms are hash-consed, so equal formulas are one object.
#ifndef TRIVET_COMPILER_DECOMPOSE_ATTENTION_TERMS_H
#define TRIVET_COMPILER_DECOMPOSE_ATTENTION_TERMS_H

#include "compiler/decompose/attention/space.h"

typedef enum {
  TV_TERM_CONSTANT,
  TV_TERM_ARRAY,       // an element of `value`
  TV_TERM_DOT,         // of a row's line and a key's
  TV_TERM_EXPONENTIAL, // exp(score - maximum), in an online op
  TV_TERM_OP,
} tv_term_kind;

typedef struct tv_score_term {
  tv_term_kind kind;
  tv_element element;
  int id;
  tv_axes axes;    // along which it varies
  bool has_dot;    // so it cannot be computed outside the attention
  int op_count;    // saturating, with shared terms counted each time
  uint64_t bits;   // of a constant
  tv_value *value; // of an array, in the old graph
  tv_steps_along steps;
  const tv_lines *lines; // of a dot: the rows' and the keys'
  tv_op op;
  tv_attributes attributes;
  int operand_count;
  const struct tv_score_term *operands[3];
} tv_score_term;

typedef TV_LIST(const tv_score_term *) tv_score_terms;

typedef struct {
  tv_arena *arena;
  tv_score_space space;
  tv_element element; // in which dots and sums are computed
  bool allows_tf32;   // as all of the dots do
  tv_map interned;
  tv_text key;
} tv_term_table;

const tv_score_term *tv_constant_term(tv_term_table *table, tv_element element, uint64_t bits);
const tv_score_term *tv_real_term(tv_term_table *table, tv_element element, double value);
const tv_score_term *tv_array_term(tv_term_table *table, tv_value *value, const tv_steps_along *steps);
const tv_score_term *tv_dot_term(tv_term_table *table, const tv_lines *rows, const tv_lines *keys);
const tv_score_term *tv_exponential_term(tv_term_table *table);
// The node's op on these operands.
const tv_score_term *tv_term_like(tv_term_table *table, const tv_node *node,
                                  const tv_score_term *const *operands);
// These fold what is constant in conversions and logic.
const tv_score_term *tv_converted_term(tv_term_table *table, const tv_score_term *a, tv_element element);
const tv_score_term *tv_binary_term(tv_term_table *table, tv_op op, const tv_score_term *a,
                                    const tv_score_term *b);
const tv_score_term *tv_not_term(tv_term_table *table, const tv_score_term *a);
const tv_score_term *tv_select_term(tv_term_table *table, const tv_score_term *condition,
                                    const tv_score_term *if_true, const tv_score_term *if_false);
const tv_score_term *tv_at_most_term(tv_term_table *table, const tv_score_term *a, const tv_score_term *b);

static inline bool tv_is_op_term(const tv_score_term *term, tv_op op) {
  return term->kind == TV_TERM_OP && term->op == op;
}

static inline bool tv_is_zero_term(const tv_score_term *term) {
  return term->kind == TV_TERM_CONSTANT && tv_decode_real(term->element, term->bits) == 0;
}

// Whether it is the same for all keys of a row.
static inline bool tv_is_row_term(const tv_term_table *table, const tv_score_term *term) {
  return !(term->axes & table->space.keys);
}

// Whether it converts between floats of 16 bits or more. Leaving such a rounding out only adds precision.
bool tv_is_float_conversion(const tv_score_term *term);
// For an equality of floats with a term of the row, which operand that is; otherwise -1.
int tv_equated_row_operand(const tv_term_table *table, const tv_score_term *term);
bool tv_same_lines(const tv_lines *a, const tv_lines *b);

// Appends the arrays and dots that the term reads, unless `found` has them. `visited` is a set of terms.
void tv_find_inputs(tv_arena *arena, const tv_score_term *term, tv_map *visited, tv_score_terms *found);
// Builds a term's ops on arrays of shape `dims`. `made` holds values by term, and must have all its inputs.
tv_value *tv_g_term(tv_graph_builder *graph, const tv_score_term *term, const tv_dims *dims, tv_map *made);

static inline void **tv_term_place(tv_arena *arena, tv_map *map, const tv_score_term *term) {
  return tv_map_place(arena, map, &term->id, sizeof term->id);
}

#endif
