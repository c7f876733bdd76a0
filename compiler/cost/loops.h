// Thresholds of loop nests: vectorization, unrolling, layout and division into tasks. See model.h for the
// conventions.
#ifndef TRIVET_COMPILER_COST_LOOPS_H
#define TRIVET_COMPILER_COST_LOOPS_H

// Unrolling and interleaving. Rounding: the last five, which set a reduction's accumulators. Bench:
// wave_3d_f64.
enum {
  TV_MAX_UNROLLED_ITEM_ITERATIONS = 16,  // of a work-item's share; bounds code size
  TV_LOOP_TASKS_PER_WORKER = 8,          // for load balance
  TV_MAX_BODY_COPIES = 18,               // for borders and unrolling; bounds compile time
  TV_MAX_COPIED_BODY_INSTS = 1500,       // in all of those together
  TV_MAX_UNROLLED_SERIAL_ITERATIONS = 3, // so short a loop costs more than its copies
  TV_LIGHT_BODY_INSTS = 24,           // up to this, a reduction takes four vectors at a time, to hide latency
  TV_MEDIUM_BODY_INSTS = 80,          // up to this, two vectors at a time fit the registers
  TV_HEAVY_BODY_INSTS = 400,          // beyond this, even a latency-bound body is not interleaved
  TV_LATENCY_BOUND_PATH_INSTS = 12,   // a dependency chain this long gains from interleaving
  TV_MIN_INTERLEAVED_ELEMENTS = 1024, // fewer do not repay the longer code
};

// Maps that transpose or interleave. Bench: langevin_particles, spectrogram.
enum {
  TV_LONGEST_NEAR_STEP = 4, // in elements; lanes up to this far apart come from whole vectors and shuffles
  TV_MAX_INTERLEAVED_INSTS = 600,   // the body is copied for each element of a short last axis
  TV_HEAVY_MAP_INSTS = 32,          // beyond this, arithmetic matters more than the order of accesses
  TV_MIN_REARRANGED_ELEMENTS = 256, // fewer do not repay the longer code
  // In a larger body, a work-item takes no vector, and the loops are split at their borders, so that none
  // computes every part of a concatenation.
  TV_LIGHT_ITEM_BODY_INSTS = 200,
};

// Transposing the points of a sum over pairs. Rounding: all. Bench: lennard_jones_forces.
enum {
  TV_MAX_POINT_COORDINATES = 32,        // a longer last axis fills vectors itself
  TV_MIN_TRANSPOSED_POINTS = 8,         // fewer do not fill a vector
  TV_MIN_POINT_REUSE = 32,              // reads of each element, to repay the copy
  TV_MIN_POINT_PAIR_ELEMENTS = 1 << 15, // fewer do not repay a kernel
};

// Sinking transposes, and joining a stencil to its borders. Bench: resnet_gradient, wave_3d_f64.
enum {
  TV_MIN_SUNK_TRANSPOSE_ROW_ELEMENTS = 128, // shorter rows vectorize badly
  TV_MIN_SUNK_TRANSPOSE_ELEMENTS = 1 << 17, // a smaller transpose is cheap, within the cache
  TV_MIN_SUNK_TRANSPOSE_RANK = 4,           // that of images, whose layout convolutions change
  TV_MIN_STENCIL_ELEMENTS = 2048,           // for fewer, a second pass costs less than code for the borders
};

#endif
