// Thresholds of matmuls and convolutions. See model.h for the conventions.
#ifndef TRIVET_COMPILER_COST_MATMUL_H
#define TRIVET_COMPILER_COST_MATMUL_H

// Matmul or reduction, and operand order. Rounding: all. Bench: matrix_vector_bf16, product_odd,
// product_int8.
enum {
  TV_MIN_MATRIX_ROWS = 3,                  // with fewer, too little is reused: it is a matrix-vector product
  TV_MIN_MATMUL_FMAS = 512,                // fewer do not repay a micro-kernel's set-up
  TV_MIN_MATVEC_ELEMENTS = 32768,          // of the matrix; a reduction reads a smaller one as fast
  TV_MIN_SHARED_MATVEC_ELEMENTS = 1 << 21, // on a GPU; a smaller one is read twice in less than a launch
  TV_MIN_K_LANES_ELEMENTS = 32,            // adjacent along K; fewer do not repay the sum across lanes
  TV_TRANSPOSE_KERNEL_CYCLES = 30000,      // charged for a separate kernel that transposes an operand
  // Where the operands order their summed axes differently, so few rows are copied to the other's order.
  TV_MIN_COLUMNS_PER_REORDERED_ROW = 2,
  // Bounds the copy of an operand that is transposed before a loop.
  TV_MAX_HOISTED_TRANSPOSE_ELEMENTS = 1 << 20,
  // From here, split-K is worth a further kernel for the terms that equal parts leave over.
  TV_MIN_PEELED_SPLIT_K_FMAS = 1 << 21,
  TV_MIN_PEELED_PART_STEPS = 64, // of the split axis; keeps those terms few, since a reduction adds them
  TV_MIN_UNBATCHED_COLUMNS = 96, // that must remain when leading columns become batches, to fill tiles
  TV_MIN_INTEGER_DOT_SIDE = 16,  // in elements; shorter sides do not repay packing for dot instructions
  TV_MIN_COMPLEX_MATVEC_ELEMENTS = 16384, // from here, reading the matrix four times dominates a complex dot
  TV_COMPLEX_MATVEC_SIZE_RATIO = 16,      // of that matrix to the other operand and the result
};

// The streaming matmul, which decodes narrow and quantized matrices in registers. Rounding: all but the last
// five. Bench: matrix_vector_bf16.
enum {
  TV_MAX_DECODED_ROWS = 24,                  // with more, decoding once into a packed copy is cheaper
  TV_MIN_TERMS_PER_TRANSPOSED_ROW = 8,       // shorter sums do not repay transposing the result
  TV_MIN_STREAMED_CACHED_ELEMENTS = 1 << 18, // of 32 bits; fewer stay in L2 if they are reread
  TV_MIN_STREAMED_WIDE_SIDE = 128,      // with nothing to decode, a shorter side does not repay the loops
  TV_MAX_DECODING_STEPS = 48,           // ops between the stored arrays and the matmul; bounds the search
  TV_MIN_SCALE_GROUP_ELEMENTS = 8,      // fewer do not repay scaling their sum
  TV_MAX_MATVEC_PANEL_ROWS = 32,        // read side by side; enough to repay scaling and adding their sums
  TV_MIN_MATVEC_PART_BYTES = 64 << 10,  // of a split-K part; enough to repay a task
  TV_MATVEC_BYTES_PER_PARTIAL_SUM = 96, // at least so many of the matrix, since such sums move between cores
  TV_MAX_MATVEC_PARTS = 16,             // columns are divided for further threads
  TV_MATVEC_UNROLLED_ROWS = 2,          // of a panel; they share the loop's scalar instructions
  TV_MATVEC_STREAMS = 4,                // sequential ones; one core reads fewer or more of them slower
  TV_MAX_STREAMS_LHS_ROWS = 2, // with more, sums must stay in registers for longer than so few streams allow
  TV_STREAM_PREFETCH_BYTES = 512,     // ahead of each stream; covers the latency of memory
  TV_MIN_STREAM_BYTES = 32 << 10,     // a shorter one loses more at its start than load balance gains
  TV_MIN_MATVEC_TASK_ROW_BYTES = 128, // of each row; tasks with less would share most cache lines
  TV_MATVEC_PREFETCH_BYTES = 4096, // the least ahead of a panel: a page, so that its translation is ready too
  TV_MAX_MATVEC_TASK_SUMS = 2048,  // they stay in L1, and a panel of their columns in L2
  TV_MATVEC_TASKS_PER_WORKER = 4,  // for load balance
};

// Unrolling complex dots. Rounding: both. Bench: quantum_circuit.
enum {
  TV_MAX_UNROLLED_DOT_TERMS = 4, // more operands do not fit the registers
  TV_MAX_UNROLLED_DOT_REUSE = 4, // of each element of the larger operand, which is read again for each use
};

// Epilogues on the accumulators. Bench: mobilenet_inference.
enum {
  TV_MAX_UNROLLED_EPILOGUE_INSTS = 24, // a longer one is a loop over stored sums
  TV_MAX_SHORT_SUM_TERMS = 128,        // after more, storing and loading the sums costs too little to notice
};

// Skipping the zeros of a constant matrix. Bench: image_resize.
enum {
  TV_BANDED_ZEROS_DIVISOR = 3,           // at least this fraction of a sample must be zeros
  TV_MIN_BANDED_SIDE = 32,               // of that matrix; the other operand is read once more, for NaNs
  TV_MIN_BANDED_REUSE = 16,              // of each of its elements; with less, reading it takes the time
  TV_MIN_BANDED_FMAS = 1 << 20,          // fewer do not repay two more kernels
  TV_MAX_COPIED_BANDED_BYTES = 16 << 20, // the executable keeps the copy
};

// Dots with gathered matrices as grouped matmuls. Rounding: all. Bench: experts_256_tokens.
enum {
  TV_MIN_GATHERED_MATRIX_SIDE = 16,        // in elements; a shorter one fills no micro-kernel
  TV_MIN_SCATTERED_MATRIX_ELEMENTS = 1024, // a smaller outer product is as soon added where it belongs
  TV_MIN_GATHERED_MATRIX_ELEMENTS = 4096,  // a smaller matrix does not repay sorting and moving its row
  TV_GROUPED_VECTOR_COPIES = 2,  // of each vector, by sorting, transposing or summing partial results
  TV_MIN_UNSORTED_RUN_ROWS = 64, // so many with one id reuse their matrix enough
  TV_GROUPS_PER_SORTED_ROW = 2,  // with more, too few rows share a matrix to repay sorting them
};

// The rows that a grouped matmul's task can take at a time. Bench: experts_256_tokens.
enum {
  TV_MIN_PIECE_ROWS = 16,     // a run that is cut reads its matrix once for each piece
  TV_PIECE_EXPECTED_RUNS = 2, // so that runs somewhat longer than expected stay whole
};

// Batching a loop's matmuls into one outside it. Rounding: all. Bench: gru_gradient.
enum {
  TV_MIN_BATCHED_ITERATIONS = 4,         // fewer give too little reuse
  TV_MIN_BATCHED_MATRIX_ELEMENTS = 4096, // a smaller matrix is cheap to read in each iteration
  TV_MAX_BATCHED_ROWS = 32,              // with more, each iteration reuses the matrix enough
  TV_MAX_BATCHED_BYTES = 32 << 20,       // bounds the stacked operands of one loop
};

// Convolutions. Rounding: all. Bench: resnet_gradient, mobilenet_inference.
enum {
  TV_MIN_REARRANGED_CONVOLUTION_FMAS = 1 << 16, // fewer do not repay a change of layout
  TV_MIN_CHANNELS_LAST = 16,                    // fewer channels do not fill vectors
  TV_MAX_SPLIT_CONVOLUTION_AXES = 3,            // spatial ones; each multiplies the index arithmetic
  TV_MIN_WINOGRAD_CHANNELS = 16,                // with fewer, the transforms cost more than they save
  TV_MIN_WINOGRAD_PATCHES = 64,                 // fewer do not repay transforming the filter
  TV_MIN_WINOGRAD_SCRATCH_BYTES = 400 << 10,    // for blocks of a useful size
  TV_WINOGRAD_SPLIT_PATCHES = 256, // in one split-K part of a gradient; fewer do not repay its partial result
  TV_MAX_WINOGRAD_GRADIENT_TASKS = 64, // bounds those partial results
};

// Blocks of Winograd patches. Bench: resnet_gradient.
enum {
  TV_MAX_WINOGRAD_ROW_TILES = 8,      // in a block, which should stay in the cache
  TV_MIN_WINOGRAD_BLOCK_PATCHES = 12, // each block reads the whole filter
  TV_WINOGRAD_TASKS_PER_WORKER = 4,   // for load balance
};

// Micro-kernels, packing and cache blocking on SIMD cores. Rounding: all but TV_PACKED_LHS_TILES and the
// last two, since they decide the K block, as the cache sizes also do. Bench: product_odd, product_f64,
// llama_gradient.
enum {
  TV_MICRO_KERNEL_ACCUMULATORS = 9,  // fewer independent FMAs wait for each other
  TV_MAX_WIDE_MICRO_KERNEL_ROWS = 8, // each may need an address register
  TV_MAX_ALIASED_ROWS = 6,           // in one set of L1, which leaves ways for the RHS
  TV_FMAS_IN_FLIGHT = 8,             // latency times ports; a K step takes no less than so many would
  TV_MIN_UNPACKED_K_ELEMENTS = 8,    // evenly spaced along K; shorter runs make the inner loop too short
  TV_MAX_UNPACKED_ROW_BYTES = 256,   // rows this short are near enough to read in place
  TV_MAX_UNPACKED_REUSE_TILES = 4,   // so few uses do not repay packing
  TV_PACKED_LHS_TILES = 8,           // packed at a time, so that a transposed LHS uses whole cache lines
  TV_L1_BYTES_PER_K_STEP = 128,      // the K block is the L1 size over this
  TV_DEEP_K_BLOCK_ROW_TILES = 32,    // from so many, a K block twice as long saves accumulator traffic
  TV_STREAMED_RHS_ROWS = 8, // the K block of a streamed RHS; the L1 associativity, to avoid conflict misses
  TV_MATMUL_TASK_CYCLES = 100, // the fixed cost of a task
  TV_FETCHED_BYTES_PER_CYCLE =
      12, // by one core from beyond its L2: between the last cache's speed and memory's
};

// Matmuls whose RHS comes from memory. Rounding: all. Bench: minilm_query, bert_base.
enum {
  TV_MIN_FETCHED_ELEMENTS = 1 << 16,    // of the matrix; a smaller one is soon read, wherever it is
  TV_MAX_CACHED_INPUT_BYTES = 12 << 20, // of a program or a loop; more leave the last cache between uses
  TV_MAX_UNPACKED_ROWS = 16,            // more repay packing the matrix
  TV_MAX_STREAMING_ROWS = 48,           // more repay transposing it, and not the partial results of split-K
  TV_MAX_FIRST_USE_PACKING_ROWS = 192,  // with more, a separate pass to pack it hardly counts
  TV_MIN_STREAMED_K_LANES_TERMS = 256,  // fewer do not repay the sum across lanes, beyond a few rows
  TV_STREAMED_PART_TERMS_PER_ROW = 24,  // of a split-K part; keeps its results small beside the matrix
  TV_LONG_ROW_ELEMENTS = 2048,  // two threads can share such rows, and the hardware still streams them
  TV_K_BLOCK_TERMS_PER_ROW = 2, // a longer block is narrower, which costs more than it saves
  TV_L1_WAY_BYTES = 4096,       // rows this far apart compete for one set
};

// Reading such a matrix. Bench: minilm_query.
enum {
  TV_MAX_PREFETCHED_LINES = 48,          // before one tile; more stall it, as few misses can be outstanding
  TV_MIN_PREFETCH_DISTANCE_BYTES = 4096, // covers the latency of memory
  TV_MIN_HARDWARE_PREFETCH_BYTES = 4096, // of a row; the hardware takes time to start on each
  TV_PARTIAL_ROW_CYCLES = 100,           // it also runs on past the end of a task's part of a row
};

// Matmuls in work-groups. Rounding: all, since the tile sets the order of the sum. Bench: product_odd on a
// GPU.
enum {
  // Each level of a cascade takes as many registers as the tile, which a few blocks would not repay.
  TV_MAX_UNCASCADED_TERMS = 512,
  TV_MAX_UNTILED_K = 4,            // so few terms do not repay staging in local memory
  TV_MAX_UNTILED_SIDE = 24,        // nor do matrices with no longer side, in elements
  TV_MIN_GROUP_K_BLOCK = 8,        // in elements; each block costs barriers
  TV_MAX_GROUP_K_BLOCK = 128,      // in elements; bounds the search
  TV_MAX_ITEM_PREFETCH_BYTES = 96, // of one work-item's registers, for the operands' next blocks
};

// A compute unit in round numbers, to rank tiles. Rounding: all. Bench: product_odd on a GPU.
enum {
  TV_UNIT_INSTS_PER_CYCLE = 128,       // scalar ones, over all its lanes
  TV_UNIT_LOCAL_BYTES_PER_CYCLE = 256, // the bandwidth of local memory
  TV_UNIT_GLOBAL_BYTES_PER_CYCLE = 32, // its share of the bandwidth of global memory
  TV_UNIT_REGISTER_BYTES = 256 << 10,  // limits how many work-groups are resident
  TV_GLOBAL_LATENCY_CYCLES = 700,      // which resident work-groups hide
  TV_FETCH_INSTS_PER_ELEMENT = 4,      // to copy it from global to local memory
};

// What a tile must fit, so that it spills nothing and two work-groups share a unit. Rounding: all. Bench:
// bench.gpu.compilers, which shows what the makers' compilers need.
enum {
  TV_ITEM_OVERHEAD_REGISTERS = 36, // for addresses, counters and the loads that a compiler moves ahead
  TV_REPEATED_TILE_REGISTERS = 24, // for the indices of its first fetch and its epilogue, which stay live
  TV_AMD_REGISTERS_PER_ITEM = 256, // others have TV_REGISTERS_PER_ITEM
  TV_WAVE64_GROUP_LOCAL_BYTES = 32 << 10, // half of a unit of AMD's GCN and CDNA, the smallest
};

#endif
