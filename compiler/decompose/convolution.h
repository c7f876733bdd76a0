// A convolution, described apart from its layout.
#ifndef TRIVET_COMPILER_DECOMPOSE_CONVOLUTION_H
#define TRIVET_COMPILER_DECOMPOSE_CONVOLUTION_H

#include "compiler/decompose/expand_to_core.h"

// Along a spatial axis, each of `positions` windows gives `phases` neighbouring results. The first takes the
// taps from `first_tap` on, `tap_step` apart, and each further one starts a tap earlier.
typedef struct {
  int64_t input_axis, kernel_axis;
  int64_t positions, stride, dilation;
  int64_t low, high, spread; // the input's padding, and how far apart its elements are put
  int64_t phases, first_tap, tap_step, taps;
} tv_window_axis;

// The axes of an operand, whatever its layout.
typedef struct {
  tv_value *value;
  int64_t free_axis, summed_axis; // the input's batch and features, or the kernel's outputs and inputs
  bool must_be_stored;            // it is a view in a better order than the one that memory holds
} tv_convolution_operand;

typedef struct {
  tv_rewriter *rewriter;
  const tv_node *node;
  tv_convolution_operand input, kernel;
  int rank; // of the windows
  tv_window_axis *windows;
  int64_t groups;
} tv_convolution;

// Stores the input or the kernel, when it is next padded, with one axis last; unless that runs through memory
// already.
void tv_move_axis_last(tv_convolution *c, tv_convolution_operand *moved, int64_t axis);
// With the windows' padding.
tv_value *tv_pad_input(const tv_convolution *c);
// With `high` zeros after each axis; that may be NULL.
tv_value *tv_pad_kernel(const tv_convolution *c, const tv_dims *high);

// The result by Winograd's method, or NULL where that does not apply or would not pay.
tv_value *tv_convolve_by_winograd(tv_convolution *c);

#endif
