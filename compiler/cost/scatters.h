// Thresholds of scatters whose updates may collide. See model.h for the conventions.
#ifndef TRIVET_COMPILER_COST_SCATTERS_H
#define TRIVET_COMPILER_COST_SCATTERS_H

#include "base/integers.h"
#include "base/target.h"

// The choice of method. Rounding: all but the last. Bench: histogram.
enum {
  TV_MAX_ORDERED_UPDATES = 32,                  // so few are applied in order faster than they are sorted
  TV_SORTED_SCATTER_PASSES = 8,                 // over the updates, about; a search makes one for each row
  TV_SORTED_KEY_COMPARISONS = 56,               // a sort never costs less for each key
  TV_MAX_SEARCHED_SCATTER_ELEMENTS = 4096,      // so few that look at a key cost less than sorting it
  TV_MAX_SCATTER_SEARCH_COMPARISONS = 1 << 28,  // unless all of them together make more
  TV_FREE_SCATTER_SEARCH_COMPARISONS = 1 << 24, // so few take less than a sort's further launches
  TV_MIN_SCATTER_LINE_KEYS = 256,               // fewer do not repay blocks
  TV_ENOUGH_SCATTER_LINES = 8,                  // so many short independent lines are tasks enough
  TV_MAX_SCATTER_WIDTH_PER_ROW = 16,            // in elements; a wider array is better divided by columns
  TV_MIN_OVERWRITTEN_SCATTER_KEYS = 1 << 15,    // fewer do not repay a gather of the last updates
  TV_MIN_OVERWRITES = 4,                        // nor do fewer for each element
  TV_MIN_VECTOR_SCATTER_WINDOWS = 64,           // fewer do not repay vector code
};

// Blocked scatters: the order of updates. Rounding: all. Bench: histogram.
enum {
  TV_SCATTER_BLOCK_KEYS = 512,          // a block's keys and updates stay in the L1 cache
  TV_SCATTER_STREAMS = 8,               // parts of a block, interleaved to hide store-to-load latency
  TV_MAX_MASKED_SCATTER_BYTES = 32,     // of the rows that a block spans, to reduce it once for each
  TV_MAX_STREAM_COPY_BYTES = 2 << 10,   // in so small an array the streams would collide, so each has a copy
  TV_MIN_KEYS_PER_STREAM_ROW = 8,       // to repay those
  TV_MAX_PARTIAL_ROWS_PER_KEY = 2,      // with more, partial results do not repay their passes
  TV_MAX_NARROW_ROW_BYTES = 64,         // a wider row hides its own latency, and repays filtering the keys
  TV_MIN_LOCAL_SCATTER_PARTS = 8,       // keys are local if a span covers at most one such part of the rows
  TV_SAMPLED_SCATTER_SPANS = 64,        // decide that
  TV_MAX_SCATTER_COPY_BYTES = 64 << 20, // of all private copies
  TV_MAX_UNROLLED_SCATTER_INSTS = 12,   // of a short row's updates; bounds code size
};

// Their tiles and prefetches, which change no bits.
enum {
  TV_MIN_TILE_SPANS = 16,            // in a tile's rows, since a span at a border is staged twice
  TV_SCATTER_PREFETCH_KEYS = 8,      // ahead, where rows are wide
  TV_MAX_PREFETCHED_ROW_BYTES = 512, // the hardware follows the rest of a row
  TV_MIN_SCATTER_TILES = 6,          // of a dispatch's work each; less does not repay the inspector's launch
  TV_SCATTER_FILTER_CYCLES = 3,      // for each key, to keep those of one tile
  TV_CHEAP_FILTER_CYCLES = 32,       // of work for each key, beside which one more tile costs little
  TV_MAX_FILTERS_PER_CYCLE = 2,      // tiles for each such cycle; more would hardly shorten a task
};

// To update one cache line of an array, in any order.
static inline double tv_scatter_access_cycles(const tv_target *target, int64_t bytes) {
  return bytes <= target->hardware.l2_bytes ? 2.5 : bytes <= 8 * target->hardware.l2_bytes ? 4 : 12;
}

// How many private copies of the array the updates repay, as a power of two. Each is filled and then read
// once. Rounding.
static inline int64_t tv_scatter_copies(int64_t keys, int64_t rows, int64_t row_bytes) {
  enum { MIN_KEYS_PER_COPY = 4096, MIN_WIDE_COPIES = 8, MIN_WIDE_REUSE = 16 };
  int64_t weight = tv_min(tv_max(row_bytes / 16, 1), 8); // a wider row costs more to copy than to update
  int64_t reuse = keys / rows / weight;
  int64_t copies =
      tv_max(tv_max(tv_min(2 * keys / rows / weight, 2), tv_min(3 * keys / 2 / rows / weight, 8)),
             tv_max(tv_min(reuse / 2, 16), tv_min(reuse / 16, 64)));
  copies =
      tv_min(copies, tv_min(keys * weight / MIN_KEYS_PER_COPY, TV_MAX_SCATTER_COPY_BYTES / rows / row_bytes));
  if (row_bytes > TV_MAX_NARROW_ROW_BYTES && (reuse < MIN_WIDE_REUSE || copies < MIN_WIDE_COPIES))
    return 1;
  return tv_round_down_to_power_of_two(tv_max(copies, 1));
}

// Whether the copies cost so little that the keys need not be inspected for a better method. Rounding.
static inline bool tv_are_copies_cheap(int64_t copies, int64_t keys, int64_t rows) {
  return copies > 1 && keys / rows >= 8 * copies;
}

#endif
