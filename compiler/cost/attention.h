// Thresholds of attention. See model.h for the conventions.
#ifndef TRIVET_COMPILER_COST_ATTENTION_H
#define TRIVET_COMPILER_COST_ATTENTION_H

// Which softmaxes are fused. Rounding: all. Bench: attention.
enum {
  TV_MIN_ATTENTION_KEYS = 48,            // with fewer, the work for each row outweighs what a sweep saves
  TV_MAX_SMALL_ATTENTION_SCORES = 16384, // with so few, the launches that a sweep saves outweigh that work
  TV_MIN_SMALL_ATTENTION_KEYS = 16,      // fewer do not fill a micro-kernel
  TV_MIN_SHARING_ROWS = 16,              // of one matrix of values, where more share the keys; each packs it
  TV_MAX_ATTENTION_DEPTH = 1024,         // of a dot, and width of a product; a tile's lines must stay in L2
  TV_MAX_RECOMPUTED_DEPTH = 128,   // of a gradient's only dot, as in a classifier, which it adds a third to
  TV_MAX_CACHED_SCORES = 1 << 20,  // of one matrix; tiled fusion keeps so many in the cache without a sweep
  TV_MIN_WIDE_HEAD_FEATURES = 256, // a sweep's copies of such operands cost more than cached scores do
  TV_MAX_TILED_KEYS_PER_FEATURE = 16, // with more, passes over the scores outweigh a gradient's products
  TV_MAX_ATTENTION_ROUNDS = 2,        // of products that need the one before; each computes the scores again
  TV_MAX_SCORE_OPS = 256,             // on arrays of the scores' size; bounds code size and recursion
  TV_MAX_JOINED_SCORES = 4,           // parts of a concatenation under one softmax; each repeats its ops
  TV_MAX_MASK_OPS = 24,               // a mask or bias that takes more is stored
  TV_MAX_ATTENTION_SIDES = 20,        // each takes a kernel argument
  TV_MIN_SKIPPED_KEYS = 64,           // with fewer, finding the hidden ones costs more than it saves
  // That move up so that two sums can share a sweep; a dropout mask takes a few hundred. Bounds recursion.
  TV_MAX_HOISTED_OPERAND_OPS = 800,
  TV_MAX_UNROLLED_ATTENTION_PARTS = 2, // so few are joined as they are read; more take a reduction
  TV_MIN_ATTENTION_PART_KEYS = 256,    // fewer do not repay a task
  TV_MIN_ATTENTION_SHARE_KEYS = 64,    // of the visible ones, for a part whose task runs anyway
};

// The tiles of a CPU. Rounding: all but the last two. Bench: attention.
enum {
  TV_ATTENTION_TILE_ROWS = 48,          // they share a range of keys, so more rows skip less
  TV_ATTENTION_TILE_KEYS = 192,         // each tile ends with work on every row's accumulators
  TV_ATTENTION_BLOCK_BYTES = 192 << 10, // of the rows that share a packed tile of keys; they stay in L2
  TV_MIN_ATTENTION_BLOCK_TILES = 4, // of rows; with fewer, packing the keys again costs more than leaving L2
  TV_MAX_UNPACKED_ATTENTION_ROWS = 4,   // so few do not repay packing the keys and values
  TV_WANTED_ATTENTION_TASKS = 16,       // sums are split into parts until there are so many
  TV_MIN_ATTENTION_PART_ROWS = 96,      // fewer do not repay a copy of the columns' sums
  TV_MIN_ATTENTION_TASK_CYCLES = 20000, // shorter ones go several to a task
  TV_ATTENTION_EXP_CYCLES = 8,          // for a vector, in the estimate of the work
};

// Reading a KV cache in place. Bench: attention.
enum {
  TV_MIN_STREAMED_CACHE_KEYS = 256,   // fewer are cheap to store, often in the epilogue that computes them
  TV_MAX_CACHE_ACCESS_INSTS = 32,     // for each element
  TV_MAX_REPEATED_KEY_INSTS = 8,      // for each element; with more, the rows share decoded keys in scratch
  TV_MIN_STREAMED_RUN = 16,           // of adjacent elements; shorter runs are loaded lane by lane
  TV_PREFETCHED_KEYS_AHEAD = 8,       // covers the latency of memory
  TV_MAX_PREFETCHED_KEY_VECTORS = 32, // of one key; the hardware takes over on longer ones
};

// The tiles of a GPU. They follow the limits of local memory and registers, and have not been timed on one.
// Rounding: all.
enum {
  TV_GROUP_ATTENTION_SIDE = 64,           // the keys of a work-group's tile, and the most rows
  TV_ITEM_ATTENTION_SIDE = 4,             // the most rows and keys of a work-item
  TV_MIN_GROUP_ATTENTION_DEPTH = 16,      // of a dot, in local memory at a time; each block costs barriers
  TV_MAX_ITEM_ATTENTION_SUMS = 56,        // with its dots; more would spill
  TV_ITEM_ATTENTION_LOADS = 16,           // elements of the values that a work-item has in flight
  TV_MAX_GROUP_ATTENTION_FEATURES = 1536, // more would leave a work-item too many sums for its registers
  TV_WANTED_ATTENTION_GROUPS = 256,       // a single tile of rows splits its keys until there are so many
};

#endif
