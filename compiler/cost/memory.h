// Thresholds of buffer assignment, constants, spilling and streaming. See model.h for the conventions.
#ifndef TRIVET_COMPILER_COST_MEMORY_H
#define TRIVET_COMPILER_COST_MEMORY_H

#include "base/target.h"

// Placement. Bench: wave_3d_f64, keras_gradient.
enum {
  TV_MIN_SKEWED_SLOT_BYTES = 16 << 10, // larger arrays that a kernel streams together would share cache sets
  TV_SLOT_SKEW_BYTES = 5 * TV_CACHE_LINE_BYTES, // so they are set off by an odd number of lines
  TV_MAX_POOLED_CONSTANT_BYTES = 64 << 10, // smaller constants share an allocation, which saves transfers
  TV_CONSTANT_POOL_BYTES = 16 << 20,       // bounds that allocation
};

// Programs that do not fit the device. Bench: llama_gradient with a `memory_limit`.
enum {
  TV_MIN_SPILLED_BYTES = 1024,      // a smaller slot frees too little to repay a transfer
  TV_STREAMED_MEMORY_DIVISOR = 256, // an array is streamed from this fraction of the device's memory
  TV_STREAMED_FILL_PARTS = 16,      // a host array is filled from one part, which takes little device memory
};

#endif
