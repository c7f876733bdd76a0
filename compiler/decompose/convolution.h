// A convolution, described independently of its dimension numbers, for the direct and Winograd lowerings.
#ifndef TRIVET_COMPILER_DECOMPOSE_CONVOLUTION_H
#define TRIVET_COMPILER_DECOMPOSE_CONVOLUTION_H

#include "compiler/decompose/expand_to_core.h"

// Along a spatial axis, each of `positions` windows gives `phases` neighbouring results. The first takes the
// taps from `first_tap` on, `tap_step` apart, and each further one starts a tap earlier.
typedef struct {
  int64_t input_axis, kernel_axis;
  int64_t positions, stride, dilation;
  int64_t low, high, base_dilation; // the input's padding, and its lhs_dilation
  int64_t phases, first_tap, tap_step, taps;
} tv_window_axis;

// The axes of an operand, whatever its layout.
typedef struct {
  tv_value *value;
  int64_t free_axis, summed_axis; // the input's batch and features, or the kernel's outputs and inputs
} tv_convolution_operand;

typedef struct {
  tv_rewriter *rewriter;
  const tv_target *target;
  const tv_node *node;
  tv_convolution_operand input, kernel;
  int rank; // of the windows
  tv_window_axis *windows;
  int64_t groups;
} tv_convolution;

// The axes that a convolution would like to be last in its arrays, or -1 where it does not care.
typedef struct {
  int64_t input_axis, kernel_axis, result_axis;
  bool is_kernel_gradient; // so its second operand is an activation too
  bool is_direct;          // with those axes last
  bool repays_transposes;  // of its operands, even if no other op shares them
  bool has_few_windows;    // so they are copied instead of a kernel that has its outputs first
  bool sums_along_inputs;  // with too few outputs for a matmul, so both operands want one order
} tv_convolution_layout;

tv_convolution_layout tv_wanted_convolution_layout(tv_arena *arena, const tv_node *node,
                                                   const tv_target *target);

// Whether it is best read as the gradient of a kernel, in which the input's batch axis holds the channels.
bool tv_is_kernel_gradient(const tv_convolution *c);
// In memory, through the value's views.
bool tv_is_contiguous_along(const tv_value *value, int64_t axis);
// The convolution's result, from a value whose elements run through these axes of it.
tv_value *tv_in_result_order(const tv_convolution *c, tv_value *value, const tv_dims *axes);

// With the windows' padding.
tv_value *tv_pad_input(const tv_convolution *c);
// With `high` zeros after each axis; that may be NULL.
tv_value *tv_pad_kernel(const tv_convolution *c, const tv_dims *high);

// Whether trivet.direct_convolution or its gradient applies, and beats a contraction if the channels are
// last.
bool tv_suits_direct_convolution(const tv_convolution *c);
// Whether it still does if its arrays must be transposed for that.
bool tv_direct_convolution_repays_transposes(const tv_convolution *c);
tv_value *tv_convolve_directly(const tv_convolution *c);

// The result by Winograd's method, or NULL where that does not apply or would not pay.
tv_value *tv_convolve_by_winograd(tv_convolution *c);

#endif
