// Thresholds of materialization and of vertical, horizontal and tiled fusion. See model.h for the
// conventions.
#ifndef TRIVET_COMPILER_COST_FUSION_H
#define TRIVET_COMPILER_COST_FUSION_H

// Materialization. Rounding: only a multiply that is not stored contracts with a sum. Bench: llama_gradient.
enum {
  TV_MAX_INLINED_INSTS = 300,       // of one inlined expression; bounds compile time
  TV_MAX_INLINED_DEPTH = 100,       // in ops; bounds the emitter's recursion
  TV_MAX_INLINED_LOADS = 16,        // arrays that one expression reads; each takes a kernel argument
  TV_ASSUMED_REUSE_ITERATIONS = 16, // of a loop that would recompute a value from outside
  TV_MAX_DUPLICATED_INSTS = 64,     // over all readers, where each reads other elements; bounds code size
  TV_MAX_RECOMPUTATIONS = 6,        // of each element; past this only one instruction on one load is repeated
  TV_MAX_RECOMPUTED_INSTS = 8,      // about the cost of a store and a load
  TV_MAX_RECOMPUTED_UNCACHED_INSTS = 16, // in all further evaluations, of an array that leaves the cache
  TV_MIN_UNCACHED_BYTES = 1 << 20,       // of such an array
  TV_MAX_RECOMPUTED_SCALAR_INSTS = 12,   // a stored scalar costs a launch as well
  TV_TINY_ELEMENTS = 16,                 // so few cheap elements are recomputed rather than stored
  TV_MIN_STORED_GATHER_ELEMENTS = 4096,  // fewer do not repay a kernel that saves gathering them twice
  TV_MAX_INDEX_PATTERN_INSTS = 10,       // a value computed from indices alone is cheaper than its load
  TV_MAX_DECODING_INSTS = 96,            // of a streaming matmul's matrix, which is read only once
  TV_MAX_DEQUANTIZING_MATMULS = 3, // of one matrix: the forward pass, its recomputation and the gradient
  TV_MAX_QUANTIZED_ARRAYS = 3,     // of such a matrix: its codes, scales and zero points
  TV_MAX_DEQUANTIZE_INSTS = 8,     // so few hide in a matmul's packing, which then reads fewer bytes
  // A matrix that a loop multiplies by is widened once, before it, if it then still fits the cache.
  TV_MAX_HOISTED_WIDENING_BYTES = 512 << 10,
};

// Dynamic windows across a padding or a concatenation. Bench: board_views.
enum {
  TV_MIN_STORED_BORDERED_ELEMENTS = 4096, // fewer do not repay a kernel
  TV_MAX_STORED_PER_READ_ELEMENT = 4,     // storing more costs more than it saves
  TV_MIN_BORDERED_ROW_ELEMENTS = 128,     // in a longer last axis, few vectors straddle a border
  TV_MIN_BORDERED_RUN_ELEMENTS = 8,       // so many after the axis fill a vector
};

// Vertical fusion. Rounding: a body's size selects its number of accumulators. Bench: layer_norm_odd.
enum {
  TV_MAX_FUSION_INSTS = 600,          // longer bodies spill registers and compile slowly
  TV_MAX_EPILOGUE_INSTS = 160,        // an epilogue is copied for each vector of a tile
  TV_MAX_MATMUL_EPILOGUE_INSTS = 400, // a matmul runs a long one in a loop; enough for an exact GELU
  TV_MAX_SCAN_EPILOGUE_INSTS = 12,    // a scan may run it without vectors
  TV_MAX_FFT_EPILOGUE_INSTS = 12,     // it is copied for each signal of a vector
  TV_MAX_FUSION_BUFFERS = 48,         // each takes an address register and a prefetch stream
  TV_SMALL_MAP_ELEMENTS = 64,         // unrelated maps this small share a kernel, since launches dominate
  TV_SHORT_REDUCED_ROW_ELEMENTS = 16, // rows up to this are vectorized across rows, epilogue included
  TV_MAX_SHARED_COLUMNS = 16,         // maps that read columns of rows so short share their loads
  TV_MAX_CONCATENATED_OPERANDS = 24,  // a kernel takes only so many arrays, so more are joined in a tree
};

// Horizontal fusion. Bench: flax_optax_step on a GPU.
enum {
  TV_MAX_HORIZONTAL_KERNELS = 8, // in one launch; bounds code size
  TV_MAX_HORIZONTAL_MATMULS = 4, // their code is long
  // For each work-item: all get the registers and local memory of the greediest kernel, which slows a longer
  // one.
  TV_MAX_HORIZONTAL_ITERATIONS = 4,
  // In all, times K for a matmul: smaller kernels do better in one work-group, where they may also depend on
  // each other.
  TV_MIN_HORIZONTAL_ITERATIONS = 16384,
};

// Tiled fusion; each model's table sizes the tiles. Bench: attention.
enum {
  TV_MAX_TILED_STAGES = 20,        // bounds code size and the search
  TV_TILE_VECTOR_ROWS = 8,         // short rows and scans are vectorized across so many rows
  TV_WASTED_FFT_LANES_DIVISOR = 8, // a tile may leave this fraction of an FFT's lanes without new signals
  // In elements, of the least of M, N and K: each tile reads the other operand again.
  TV_MAX_TILED_MATMUL_SIDE = 128,
  TV_MIN_TILED_MATMUL_BYTES = 512 << 10, // smaller intermediates stay in the cache without tiling
  TV_MIN_PREFETCHED_BYTES = 8 << 20,     // smaller arrays are likely to be in the last-level cache
};

// Tiled fusion in separate launches ("staged"), which only saves memory. Bench: llama_prefill_bf16's peak
// memory.
enum {
  TV_MIN_STAGED_TILE_BYTES = 32 << 20,  // each tile must still keep the whole device busy
  TV_MAX_STAGED_TILE_BYTES = 256 << 20, // larger tiles save too little
  TV_WANTED_STAGED_TILES = 8,           // enough to save most of the memory
  TV_MAX_STAGED_TILES = 4096,           // bounds the launches
};

#endif
