// Thresholds of direct convolutions and of layouts. Those that become matmuls are in matmul.h. See model.h
// for the conventions.
#ifndef TRIVET_COMPILER_COST_CONVOLUTION_H
#define TRIVET_COMPILER_COST_CONVOLUTION_H

#include "base/integers.h"
#include "base/target.h"

// Which convolutions are direct. Rounding: all. Bench: mobilenet_inference, resnet_gradient.
enum {
  TV_MAX_DIRECT_GROUP_FEATURES = 16, // inputs or outputs of a group; with more of both, a matmul's tiles fill
  TV_MAX_DIRECT_DENSE_INPUTS = 4,    // of a sole group, as in a first layer; a matmul's K runs would be short
  TV_MAX_DIRECT_DENSE_WEIGHTS = 16384, // each block of positions reads them all, unpacked
  TV_MAX_SHUFFLED_GROUP_INPUTS = 8,    // where a vector spans groups, the code is copied for each input
  TV_MAX_DIRECT_BASE_DILATION = 4,     // a block of positions, and one of taps, holds whole periods of it
  TV_MAX_DIRECT_ROW_TERMS = 256, // along the last axis, and rows of those; each is a level of the cascade
};

// Their blocks. Rounding: the first and the last two, in kernel gradients. Bench: mobilenet_inference.
enum {
  TV_MAX_DIRECT_POSITIONS = 10,  // accumulators; enough to hide the latency of an FMA
  TV_MAX_DIRECT_TAPS = 7,        // in registers; more would leave too few for the positions
  TV_DIRECT_TAP_BLOCK = 4,       // so many at a time, where there are more
  TV_DIRECT_TASK_VECTORS = 64,   // of channels; their weights should stay in the L1 cache
  TV_MAX_DIRECT_PREFETCHES = 12, // cache lines of one row, for each vector of results; bounds code size
  TV_DIRECT_GRADIENT_TASKS_PER_WORKER = 2, // for load balance; more would read shorter runs of each pixel
  TV_MIN_GRADIENT_PART_POSITIONS = 512,    // keeps the partial results small beside the operands
  TV_GRADIENT_PART_POSITIONS_PER_TERM = 8, // likewise, for large kernels
};

// Layouts. Rounding. Bench: depthwise_convolution.
enum {
  TV_PACKED_TRANSPOSE_PERCENT = 50, // a transpose in a matmul's packing, beside one that is a kernel
  // A depthwise convolution with channels first has vectors along its rows, and loads one for each tap. That
  // is faster than transposing its arrays unless it has so many taps, or shorter rows than this.
  TV_MIN_TRANSPOSED_DEPTHWISE_TAPS = 25,
  TV_MIN_VECTORIZED_ROW_POSITIONS = 16,
  // Rows that are a multiple of this leave no narrower vectors at their ends, so it then takes more taps.
  TV_UNROLLED_ROW_POSITIONS = 32,
  TV_MIN_TRANSPOSED_WHOLE_ROW_TAPS = 49,
};

// How many groups share a vector of output features. Their inputs are one load, of at most two registers.
static inline int tv_groups_in_vector(const tv_target *target, tv_element element, int64_t groups,
                                      int64_t inputs, int64_t outputs) {
  int64_t lanes = tv_lanes_in_register(target, element);
  int64_t loaded = tv_min(2 * lanes, target->hardware.max_lanes);
  if (inputs > TV_MAX_SHUFFLED_GROUP_INPUTS)
    return 1;
  return (int)tv_max(tv_min(groups, tv_min(lanes / outputs, loaded / inputs)), 1);
}

// The lanes of such a vector.
static inline int tv_direct_convolution_lanes(const tv_target *target, tv_element element, int64_t groups,
                                              int64_t inputs, int64_t outputs) {
  return tv_groups_in_vector(target, element, groups, inputs, outputs) *
         (int)tv_largest_divisor(outputs, tv_lanes_in_register(target, element));
}

#endif
