// Shorthand for writing the algorithms of a group of matrices.
#ifndef TRIVET_COMPILER_CODEGEN_LINALG_SIMD_SHORTHAND_H
#define TRIVET_COMPILER_CODEGEN_LINALG_SIMD_SHORTHAND_H

#include "compiler/codegen/linalg/simd/group.h"
#include "compiler/codegen/math/formula.h"

#include <math.h>

// Indices.

static inline const tv_index *at(const tv_group *g, int64_t constant) {
  return tv_index_constant(g->indexer, constant);
}

static inline const tv_index *past(const tv_group *g, const tv_index *i, int64_t offset) {
  return tv_index_offset(g->indexer, i, offset);
}

static inline const tv_index *back_from(const tv_group *g, int64_t last, const tv_index *i) {
  return tv_index_add(g->indexer, at(g, last), i, -1);
}

// Views.

static inline tv_view transposed(tv_view a) {
  return (tv_view){a.scratch, a.columns, a.rows, a.origin, a.column_step, a.row_step, 1};
}

// As a vector. It starts at entry (row, column).
static inline tv_view diagonal_of(tv_view a, int row, int column) {
  tv_view diagonal = {a.scratch, tv_min(a.rows - row, a.columns - column), 1, .width = 1};
  diagonal.origin = a.origin + row * a.row_step + column * a.column_step;
  diagonal.row_step = a.row_step + a.column_step;
  return diagonal;
}

// Entries of matrices, of vectors, and the vector of entries at a step of a strip.

static inline tv_inst *entry(const tv_group *g, tv_view a, const tv_index *i, const tv_index *j) {
  return tv_get_entries(g, a, i, j, 1);
}

static inline void set_entry(const tv_group *g, tv_view a, const tv_index *i, const tv_index *j, tv_inst *x) {
  tv_put_entries(g, a, i, j, 1, x);
}

static inline tv_inst *item(const tv_group *g, tv_view vector, const tv_index *i) {
  return entry(g, vector, i, at(g, 0));
}

static inline void set_item(const tv_group *g, tv_view vector, const tv_index *i, tv_inst *x) {
  set_entry(g, vector, i, at(g, 0), x);
}

static inline tv_inst *piece(const tv_group *g, tv_view a, const tv_index *i, tv_strip strip, int step) {
  return tv_get_entries(g, a, i, past(g, strip.start, (int64_t)step * a.width), a.width);
}

static inline void set_piece(const tv_group *g, tv_view a, const tv_index *i, tv_strip strip, int step,
                             tv_inst *x) {
  tv_put_entries(g, a, i, past(g, strip.start, (int64_t)step * a.width), a.width, x);
}

// Variables.

static inline tv_inst *variable(const tv_group *g, tv_inst *initial) {
  return tv_k_variable(g->builder,
                       tv_k_splat(g->builder, initial, (int)tv_max(initial->type.lanes, g->lanes)));
}

static inline tv_inst *get(const tv_group *g, tv_inst *place) {
  return tv_k_get(g->builder, place);
}

static inline void set(const tv_group *g, tv_inst *place, tv_inst *x) {
  tv_k_set(g->builder, place, x);
}

// Arithmetic.

static inline tv_inst *real(const tv_group *g, double value) {
  return tv_k_real(g->builder, g->element, value);
}

#define TV_BINARY(name, op)                                                                                  \
  static inline tv_inst *name(const tv_group *g, tv_inst *a, tv_inst *b) {                                   \
    return tv_k_binary(g->builder, op, a, b);                                                                \
  }
TV_BINARY(plus, TV_K_ADD)
TV_BINARY(minus, TV_K_SUB)
TV_BINARY(times, TV_K_MUL)
TV_BINARY(over, TV_K_DIV)
TV_BINARY(lesser, TV_K_MIN) // this and the next give `b` if either is NaN
TV_BINARY(greater, TV_K_MAX)
TV_BINARY(is_equal, TV_K_EQ)
TV_BINARY(is_below, TV_K_LT)
TV_BINARY(is_at_most, TV_K_LE)
TV_BINARY(both, TV_K_AND)
TV_BINARY(either, TV_K_OR)
#undef TV_BINARY

static inline tv_inst *negated(const tv_group *g, tv_inst *x) {
  return tv_k_unary(g->builder, TV_K_NEG, x);
}

static inline tv_inst *absolute(const tv_group *g, tv_inst *x) {
  return tv_k_unary(g->builder, TV_K_ABS, x);
}

static inline tv_inst *root(const tv_group *g, tv_inst *x) {
  return tv_k_unary(g->builder, TV_K_SQRT, x);
}

static inline tv_inst *plus_product(const tv_group *g, tv_inst *x, tv_inst *a, tv_inst *b) {
  return tv_k_fma(g->builder, a, b, x);
}

// It negates `b`, so that should be the factor that changes less often.
static inline tv_inst *minus_product(const tv_group *g, tv_inst *x, tv_inst *a, tv_inst *b) {
  return plus_product(g, x, a, negated(g, b));
}

static inline tv_inst *choose(const tv_group *g, tv_inst *condition, tv_inst *if_true, tv_inst *if_false) {
  return tv_k_select(g->builder, condition, if_true, if_false);
}

static inline void set_where(const tv_group *g, tv_inst *condition, tv_inst *place, tv_inst *x) {
  set(g, place, choose(g, condition, x, get(g, place)));
}

static inline void set_item_where(const tv_group *g, tv_inst *condition, tv_view vector, const tv_index *i,
                                  tv_inst *x) {
  set_item(g, vector, i, choose(g, condition, x, item(g, vector, i)));
}

static inline tv_inst *is_zero(const tv_group *g, tv_inst *x) {
  return is_equal(g, x, real(g, 0));
}

static inline double unit_roundoff(const tv_group *g) {
  return ldexp(1, -1 - tv_elements[g->element].mantissa_bits);
}

// The power of two that brings a magnitude to between 1 and 2, as far as normal numbers allow.
static inline tv_inst *unit_scale(const tv_group *g, tv_inst *magnitude) {
  int bias = tv_elements[g->element].exponent_bias;
  tv_inst *bounded =
      lesser(g, greater(g, magnitude, real(g, ldexp(1, 1 - bias))), real(g, ldexp(1, bias - 1)));
  tv_inst *exponent = as_unsigned(g->builder, bitwise(g->builder, TV_K_AND, bounded, real(g, INFINITY)));
  return tv_k_bitcast(g->builder, minus(g, as_unsigned(g->builder, real(g, ldexp(1, bias))), exponent),
                      g->element);
}

#endif
