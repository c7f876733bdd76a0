// Finds attentions: a dot, the elementwise ops that follow it, and the sums that consume all of their
// results.
#ifndef TRIVET_COMPILER_DECOMPOSE_ATTENTION_SCORES_H
#define TRIVET_COMPILER_DECOMPOSE_ATTENTION_SCORES_H

#include "base/target.h"
#include "compiler/decompose/attention/terms.h"
#include "compiler/ir/attention.h"

// A reduce or a dot_general of the program that consumes scores.
typedef struct {
  const tv_node *node;
  tv_attention_sum_kind kind;
  bool is_maximum; // in place of a row sum
  const tv_score_term *term;
  tv_lines matrix; // of a product
  // How its result lies. It may also sum along the batch, or a row sum along the rows.
  tv_steps_along steps;
  int64_t feature_step;
} tv_score_consumer;

typedef struct {
  tv_term_table table;
  TV_LIST(tv_score_consumer) consumers; // in the program's order
} tv_scores;

typedef TV_LIST(tv_scores *) tv_score_list;

// Those that the target gains from fusing, in all blocks.
tv_score_list tv_find_scores(const tv_module *module, const tv_target *target);

#endif
