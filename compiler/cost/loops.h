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
  TV_MAX_UNROLLED_HOT_ITERATIONS = 8,    // likewise, within a long loop
  TV_MAX_UNROLLED_ROW_VECTORS = 3,       // likewise, for a row of vectors with a light body
  TV_MIN_HOT_ELEMENTS = 1 << 15,         // of a long loop
  TV_LIGHT_BODY_INSTS = 24,           // up to this, a reduction takes four vectors at a time, to hide latency
  TV_MEDIUM_BODY_INSTS = 80,          // up to this, two vectors at a time fit the registers
  TV_HEAVY_BODY_INSTS = 400,          // beyond this, even a latency-bound body is not interleaved
  TV_LATENCY_BOUND_PATH_INSTS = 12,   // a dependency chain this long gains from interleaving
  TV_MIN_INTERLEAVED_ELEMENTS = 1024, // fewer do not repay the longer code
};

// Maps that transpose or interleave. Bench: langevin_particles, spectrogram.
enum {
  TV_LONGEST_NEAR_STEP = 4, // in elements; lanes up to this far apart come from whole vectors and shuffles
  TV_LONGEST_NEAR_BYTE_STEP = 7,        // likewise, for bytes
  TV_MAX_INTERLEAVED_INSTS = 600,       // the body is copied for each element of a short last axis
  TV_HEAVY_MAP_INSTS = 32,              // beyond this, arithmetic matters more than the order of accesses
  TV_MIN_REARRANGED_ELEMENTS = 256,     // fewer do not repay the longer code
  TV_MIN_BRANCHING_CLAMP_ELEMENTS = 63, // in shorter rows, too many vectors straddle a border
  TV_MIN_BRANCHING_CLAMP_LANES = 4,     // fewer are loaded faster than they are tested
  // In a larger body, a work-item takes no vector, and the loops are split at their borders, so that none
  // computes every part of a concatenation.
  TV_LIGHT_ITEM_BODY_INSTS = 200,
};

// Maps that unroll a block of short axes. Bench: board_views.
enum {
  TV_MAX_BLOCK_VECTORS = 16,      // bounds code size
  TV_MAX_BLOCK_INSTS = 1200,      // likewise
  TV_MAX_BLOCK_COST_PERCENT = 60, // of another schedule's estimate, which counts its addresses too
};

// Broadcasting and reducing whole rows that consist of short runs. Rounding: all. Bench: resnet_gradient.
enum {
  TV_MIN_SHORT_RUN_ELEMENTS = 4, // with fewer, as of points in space, vectors run across the runs
  TV_MIN_LONG_RUN_ELEMENTS = 32, // a shorter run does not fill the vectors that a loop interleaves
  TV_MIN_WHOLE_ROWS = 64,        // fewer do not repay storing one more
};

// Transposing the points of a sum over pairs. Rounding: all. Bench: lennard_jones_forces.
enum {
  TV_MAX_POINT_COORDINATES = 32,        // a longer last axis fills vectors itself
  TV_MIN_TRANSPOSED_POINTS = 8,         // fewer do not fill a vector
  TV_MIN_POINT_REUSE = 6,               // reads of each element, to repay the copy
  TV_POINT_BYTES_PER_REUSE = 4,         // and more for longer points, which gain less
  TV_MIN_POINT_PAIR_ELEMENTS = 1 << 15, // fewer do not repay a kernel
};

// Tiling a loop along its batch. Work is in ops on elements. Rounding: all. Bench: lorenz_ensemble.
enum {
  TV_MIN_TILED_LOOP_WORK = 1 << 18,   // less does not repay the code or the threads
  TV_MAX_TILED_LOOP_BYTES = 64 << 20, // of its results, which the tiles may collect in a temporary
  TV_MAX_TILED_LOOP_OPS = 3000,       // the loop becomes one kernel
  TV_MIN_WORK_PER_STREAMED_ELEMENT =
      8,                              // less does not repay reading and writing a scan's arrays out of order
  TV_ASSUMED_BATCHED_TRIP_COUNT = 16, // where it is not known
  TV_SHORT_BATCHED_ROW_ELEMENTS = 16, // shorter rows fill vectors badly
  TV_SHORT_BATCHED_SUM_ELEMENTS = 64, // and so do these if they are reduced
  TV_WORK_PER_SHORT_ROW_WORK = 4,     // with no more, the batch becomes the last axis
  TV_MIN_MINOR_BATCH = 4,             // a smaller one does not fill half a vector
  TV_MIN_BATCH_TILE_ELEMENTS = 64,    // of an average op, to hide its latency
  TV_WANTED_BATCH_TILE_ELEMENTS = 1024, // more would leave the L1 cache
  TV_WANTED_BATCH_TILES = 32,           // each is a task
  TV_MAX_BATCH_TILE_BYTES = 32 << 10,   // of one temporary
  TV_OPS_PER_MATERIALIZED_VALUE = 2,    // at least, for the estimate of a tile's scratch
  TV_BATCHED_WORK_PER_UNIFORM = 8,      // each tile repeats the uniform work
  TV_MIN_BATCH_TILE_MATMUL_ROWS = 16,   // each tile reads a shared matrix again
  TV_MIN_WORK_PER_UPDATED_BYTE = 4, // less does not repay the copies of an array that was updated in place
  TV_MAX_SHARED_MATRIX_BYTES = 64 << 10,         // so those must stay near the core
  TV_MAX_TRANSPOSED_TILE_BYTES = 512 << 10,      // a larger copy would leave the cache before it is read
  TV_MAX_TRANSPOSED_ELEMENTS_PER_ITERATION = 64, // of a larger table, most may never be read
};

// Sinking transposes, and joining a stencil to its borders. Bench: wave_3d_f64.
enum {
  TV_MIN_SUNK_TRANSPOSE_ROW_ELEMENTS = 128, // shorter rows vectorize badly
  TV_MIN_SUNK_TRANSPOSE_ELEMENTS = 1 << 17, // a smaller transpose is cheap, within the cache
  TV_MIN_SUNK_TRANSPOSE_RANK = 4,           // that of the scores of grouped heads
  TV_MIN_STENCIL_ELEMENTS = 2048,           // for fewer, a second pass costs less than code for the borders
};

// Vectorizing the work on a loop's inputs, which counts in instructions. Rounding: all, since a stored
// product is not contracted. Bench: ising_sweep.
enum {
  TV_MIN_SPLIT_ITERATIONS = 128, // fewer do not repay a kernel's compile time
  TV_MAX_EARLY_ELEMENTS = 4,     // of a value; each gets its own code, and more fill vectors within the loop
  TV_EARLY_FUNCTION_WORK = 12,   // of a division or a math function
  TV_MIN_STORED_EARLY_WORK = 4,  // of an element; less is as quickly done as loaded
  TV_MIN_EARLY_WORK = 24,        // in an iteration; less hides in the latency of the rest
  TV_MAX_LATE_WORK_RATIO = 3,    // beside more work that stays in the loop, too little is gained
  TV_MAX_EARLY_BYTES = 32 << 20, // of the arrays for one loop
};

#endif
