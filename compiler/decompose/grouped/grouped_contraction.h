// The common form of contractions in which each row, or each term, belongs to one group, as each token of a
// mixture of experts does to an expert. The groups are given by an array of ids.
#ifndef TRIVET_COMPILER_DECOMPOSE_GROUPED_GROUPED_CONTRACTION_H
#define TRIVET_COMPILER_DECOMPOSE_GROUPED_GROUPED_CONTRACTION_H

#include "compiler/decompose/contraction.h"

enum { TV_IDS = TV_RHS + 1, TV_GROUPED_ARRAYS };

typedef struct {
  int64_t size;
  bool is_summed;
  int64_t strides[TV_GROUPED_ARRAYS];
} tv_grouped_axis;

typedef struct {
  const tv_target *target;
  // The operands have the type of the sums. The ids are i32: a group's number, or -1 for none.
  tv_value *arrays[TV_GROUPED_ARRAYS];
  TV_LIST(tv_grouped_axis) axes; // those of the result, in its order, and then the summed ones
  int64_t group_count;
  int64_t group_stride; // of the RHS
  bool has_sorted_ids;  // along the last axis on which they depend
} tv_grouped_contraction;

// The matmul that one id stands for.
typedef struct {
  int64_t height, width; // of the group's matrix
  int64_t vectors;       // the rows that are multiplied by it, or the terms that add to it
} tv_group_size;

tv_group_size tv_measure_grouped_rows(const tv_grouped_contraction *sum);
// The sum of lhs * rhs[id], or of zeros where there is no id.
tv_value *tv_g_grouped_rows(tv_graph_builder *graph, const tv_grouped_contraction *sum);

tv_group_size tv_measure_grouped_terms(const tv_grouped_contraction *sum);
// For each group, along a new first axis, the sum of those terms lhs * rhs that have its id.
tv_value *tv_g_grouped_terms(tv_graph_builder *graph, const tv_grouped_contraction *sum);

#endif
