// Reduces arrays in host memory, element by element, on the caller's thread.
#ifndef TRIVET_DEVICE_REDUCTION_H
#define TRIVET_DEVICE_REDUCTION_H

#include "program/plan/collective.h"

// A pair that tv_can_reduce allows, and at least one input.
typedef struct {
  tv_reducer reducer;
  tv_element element;
  const void *const *inputs;
  int input_count;
  void *const *outputs; // each gets the same bits, and may be one of the inputs
  int output_count;
} tv_reduction;

// Combines the inputs from left to right, as kernels would; 16-bit floats accumulate in f32. It takes `bytes`
// from `input_offset` in each input, and puts them at `output_offset` in each output.
void tv_reduce_arrays(const tv_reduction *reduction, int64_t input_offset, int64_t output_offset,
                      int64_t bytes);

#endif
