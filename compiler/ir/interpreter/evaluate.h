// What the interpreter's files share: arrays, and the function that evaluates each op.
#ifndef TRIVET_COMPILER_IR_INTERPRETER_EVALUATE_H
#define TRIVET_COMPILER_IR_INTERPRETER_EVALUATE_H

#include "compiler/ir/graph.h"

typedef struct {
  const tv_type *type;
  uint64_t *bits; // the stored bits of each element, row-major
} tv_array;

typedef struct tv_interpreter tv_interpreter;

// A node with its arrays. Results have their own memory, which holds the results of any earlier evaluation.
typedef struct {
  tv_interpreter *interpreter;
  tv_arena *arena;
  const tv_node *node;
  const tv_array *operands, *results;
} tv_evaluation;

typedef void tv_evaluator(const tv_evaluation *op);

tv_evaluator tv_evaluate_elementwise;
// indexing.c
tv_evaluator tv_evaluate_constant, tv_evaluate_iota, tv_evaluate_view, tv_evaluate_unpack,
    tv_evaluate_broadcast_in_dim, tv_evaluate_transpose, tv_evaluate_slice, tv_evaluate_reverse,
    tv_evaluate_pad, tv_evaluate_concatenate, tv_evaluate_dynamic_slice, tv_evaluate_dynamic_update_slice,
    tv_evaluate_gather, tv_evaluate_scatter;
// reductions.c
tv_evaluator tv_evaluate_reduce, tv_evaluate_reduce_window, tv_evaluate_scan, tv_evaluate_sort;
// linear_algebra.c
tv_evaluator tv_evaluate_matmul, tv_evaluate_dot_general, tv_evaluate_convolution, tv_evaluate_winograd,
    tv_evaluate_winograd_gradient, tv_evaluate_short_fft, tv_evaluate_lu, tv_evaluate_substitute;
tv_evaluator tv_evaluate_direct_convolution;
tv_evaluator tv_evaluate_grouped_matmul, tv_evaluate_segment_matmul;
// attention.c
tv_evaluator tv_evaluate_attention;
// matrix_routines.c
tv_evaluator tv_evaluate_matrix_routine;

_Noreturn void tv_cannot_evaluate(const tv_evaluation *op, const char *what);

// For the node's first region, which works on scalars: sets a parameter to an element of an array, converted
// to the parameter's type; runs the region; and reads a result.
void tv_set_scalar_parameter(const tv_evaluation *op, int parameter, const tv_array *array, int64_t element);
void tv_run_scalar_region(const tv_evaluation *op);
uint64_t tv_scalar_result(const tv_evaluation *op, int result);
// Replaces element `to` of each of the node's results by the region's result for it and for element `from` of
// the `inputs`. The results' elements are the first parameters, unless `is_reversed`.
void tv_combine_into_results(const tv_evaluation *op, int64_t to, const tv_array *inputs, int64_t from,
                             bool is_reversed);

// As stablehlo.convert.
uint64_t tv_convert_bits(tv_element from, tv_element to, uint64_t bits);

static inline double tv_real_at(const tv_array *array, int64_t element) {
  return tv_decode_real(array->type->element, array->bits[element]);
}

static inline void tv_copy_elements(const tv_array *to, const tv_array *from) {
  memcpy(to->bits, from->bits, (size_t)to->type->count * sizeof *to->bits);
}

typedef struct {
  int64_t at[TV_MAX_RANK];
} tv_coordinates;

static inline tv_coordinates tv_unflatten(int rank, const int64_t *dims, int64_t element) {
  tv_coordinates index = {{0}};
  for (int axis = rank - 1; axis >= 0; element /= dims[axis--])
    index.at[axis] = element % dims[axis];
  return index;
}

static inline tv_coordinates tv_coordinates_of(const tv_array *array, int64_t element) {
  return tv_unflatten(array->type->rank, array->type->dims, element);
}

// -1 outside the array.
static inline int64_t tv_flatten(const tv_array *array, const tv_coordinates *index) {
  int64_t element = 0;
  for (int axis = 0; axis < array->type->rank; axis++) {
    if (index->at[axis] < 0 || index->at[axis] >= array->type->dims[axis])
      return -1;
    element = element * array->type->dims[axis] + index->at[axis];
  }
  return element;
}

// The coordinate before dilation; -1, which is outside any array, for a hole.
static inline int64_t tv_undilate(int64_t coordinate, int64_t dilation) {
  return coordinate % dilation ? -1 : coordinate / dilation;
}

#endif
