// The axes of an attention's scores, and how other arrays lie along them. A program may transpose, split and
// merge these axes, so an array is described by its step along each, in its own row-major order.
#ifndef TRIVET_COMPILER_DECOMPOSE_ATTENTION_SPACE_H
#define TRIVET_COMPILER_DECOMPOSE_ATTENTION_SPACE_H

#include "compiler/rewrite/graph_builder.h"

enum { TV_MOST_SCORE_AXES = 12 };

typedef unsigned tv_axes; // a bit for each

typedef struct {
  int64_t along[TV_MOST_SCORE_AXES];
} tv_steps_along;

typedef struct {
  int rank;
  int64_t sizes[TV_MOST_SCORE_AXES]; // none is 1
  tv_axes rows, keys;                // the others are the batch
  // An axis that a reshape cuts in two, with the size of the inner piece. The search then starts again.
  int cut_axis;
  int64_t cut_size;
} tv_score_space;

// An operand of a dot: a line of features for each point of some axes.
typedef struct {
  tv_value *value;
  tv_steps_along steps;
  tv_dims sizes, strides; // of the features
} tv_lines;

// For each axis, the axis of an array in which it lies, or -1; and its step in that coordinate.
typedef struct {
  int axis[TV_MOST_SCORE_AXES];
  tv_steps_along steps;
} tv_placement;

tv_axes tv_all_axes(const tv_score_space *space);
tv_axes tv_batch_axes(const tv_score_space *space);
tv_axes tv_moving_axes(const tv_steps_along *steps);
int64_t tv_size_along(const tv_score_space *space, tv_axes axes);
int64_t tv_feature_count(const tv_lines *lines);

// False if an axis lies across several of the type's. That notes a cut, if one would help.
bool tv_place_axes(tv_score_space *space, const tv_type *type, const tv_steps_along *steps,
                   tv_placement *out);
// The steps in another array, where the placement's axis i has `strides[i]`.
tv_steps_along tv_placed_steps(const tv_placement *placement, const int64_t *strides);
// For each axis of a dot_general's result, its stride in one operand; and the reverse, with 0 for summed
// axes.
tv_dims tv_operand_strides_of_dot(const tv_node *dot, int side);
tv_dims tv_result_strides_of_dot(const tv_node *dot, int side);

// New arrays have their axes in the order batch, rows, keys. These describe one that has `axes`.
tv_dims tv_axes_in_order(const tv_score_space *space, tv_axes axes);
tv_steps_along tv_dense_steps(const tv_score_space *space, tv_axes axes, int64_t unit);
tv_dims tv_dims_along(const tv_score_space *space, tv_axes axes);
// A view with those axes, reshaped to `dims` unless that is NULL.
tv_value *tv_g_along(tv_graph_builder *graph, const tv_score_space *space, tv_value *value,
                     const tv_steps_along *steps, tv_axes axes, const tv_dims *dims);
// [batch, `axes`, features], from `value`, which is the new form of the lines' own.
tv_value *tv_g_lines(tv_graph_builder *graph, const tv_score_space *space, const tv_lines *lines,
                     tv_value *value, tv_axes axes);
// From an array with `axes` and then `width` features, the one of `type` in which those have these steps.
tv_value *tv_g_arranged(tv_graph_builder *graph, const tv_score_space *space, tv_value *value, tv_axes axes,
                        const tv_steps_along *steps, int64_t feature_step, const tv_type *type);

#endif
