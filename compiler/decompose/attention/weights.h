// The algebra that lets one pass over the scores serve several sums. A weight is expanded into monomials,
// each an exponential times other factors. What is the same for all keys of a row then moves outside the sum:
//
//   sum(g * exp(s - r) / l)   =>   sum(g * exp(s - m)) * exp(m - r) / l,   where m is the maximum of s
#ifndef TRIVET_COMPILER_DECOMPOSE_ATTENTION_WEIGHTS_H
#define TRIVET_COMPILER_DECOMPOSE_ATTENTION_WEIGHTS_H

#include "compiler/decompose/attention/terms.h"

typedef struct {
  const tv_score_term *term;
  bool is_inverse; // a divisor, a subtrahend, or a condition that must be false
} tv_operation;

typedef TV_LIST(tv_operation) tv_operations;

// exp(exponent) times the factors where all conditions hold, and zero elsewhere.
typedef struct {
  const tv_score_term *exponent;
  tv_operations factors, conditions;
} tv_monomial;

typedef TV_LIST(tv_monomial) tv_monomials;

// Monomials whose sum is the term; or none, if one would lack an exponential or they would be many. Unless it
// `distributes`, a sum is a factor like any other.
tv_monomials tv_expand_weights(tv_term_table *table, const tv_score_term *term, bool distributes);

// Whether the monomial's exponent is `score` plus terms of the row, wherever its conditions hold. With a NULL
// score, it removes as many as it can.
const tv_score_term *tv_split_exponent(const tv_term_table *table, const tv_monomial *monomial,
                                       const tv_score_term *score, tv_operations *out_shifts);

// What stays inside the sum, as a function of the online op's exponential. It leaves out `omitted`, a factor.
const tv_score_term *tv_online_weight(tv_term_table *table, const tv_monomial *monomial,
                                      const tv_operation *omitted);

bool tv_has_dot_factor(const tv_monomial *monomial);

const tv_score_term *tv_beneath_widenings(const tv_score_term *term);

#endif
