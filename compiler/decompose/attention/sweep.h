// Builds one trivet.attention: a sweep over the scores that computes several sums.
#ifndef TRIVET_COMPILER_DECOMPOSE_ATTENTION_SWEEP_H
#define TRIVET_COMPILER_DECOMPOSE_ATTENTION_SWEEP_H

#include "base/target.h"
#include "compiler/decompose/attention/terms.h"
#include "compiler/ir/attention.h"

typedef struct {
  tv_attention_sum_kind kind;
  const tv_score_term *weight;
  const tv_lines *matrix;    // of a product
  tv_value *result;          // once it is built
  tv_element weight_element; // to which a product may round its weights
} tv_swept_sum;

typedef struct {
  const tv_score_term *score; // NULL unless it is online
  int sum_count;
  int sum_at_maximum; // 0 for none
  tv_swept_sum sums[TV_MOST_ATTENTION_SUMS];
  tv_value *maximum;
} tv_sweep;

// Where terms become nodes. `fetch` gives the new form of an old value, and builds that if need be.
typedef struct {
  tv_graph_builder *graph;
  const tv_target *target;
  tv_term_table *table;
  tv_value *(*fetch)(void *context, tv_value *old);
  void *context;
} tv_term_builder;

// Sets the sweep's maximum and results. If the target has no column products, either all sums are such or
// none is.
void tv_g_sweep(const tv_term_builder *builder, tv_sweep *sweep);
// A term of the rows, as [parts, batch, rows].
tv_value *tv_g_row_term(const tv_term_builder *builder, const tv_score_term *term, int64_t parts);
// [batch, `axes`, features], in the table's element.
tv_value *tv_g_matrix(const tv_term_builder *builder, const tv_lines *lines, tv_axes axes);

#endif
