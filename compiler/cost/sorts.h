// Thresholds of sorts, and the estimates that choose a method. None changes a result. See model.h for the
// conventions.
#ifndef TRIVET_COMPILER_COST_SORTS_H
#define TRIVET_COMPILER_COST_SORTS_H

// Division into tasks and tiles. Bench: sort_rows.
enum {
  TV_MAX_SORTED_OPERANDS = 8,          // more are cheaper to gather by a sorted index
  TV_SORT_TASKS_PER_WORKER = 2,        // for load balance
  TV_MIN_SORT_OUTPUT_VECTORS = 8,      // a shorter row is written without vectors
  TV_MAX_SORT_SCRATCH_BYTES = 2 << 20, // longer rows leave the cache anyway, and go to a workspace
  TV_MIN_FILTER_TASK_ELEMENTS = 32768, // fewer do not repay a task
  TV_MIN_FILTER_RATIO = 8, // of a row's length to its wanted elements; below it, too many pass the filter
  TV_MIN_RADIX_TASK_ELEMENTS = 16384, // fewer do not repay a task's own histogram
  TV_MERGE_SORT_TASKS = 32,           // over all rows; enough to occupy the cores
  TV_MIN_MERGE_RUN_ELEMENTS = 4096,   // fewer do not repay a task
  TV_MAX_GROUP_SORT_ELEMENTS = 4096,  // that one work-group sorts in local memory; longer rows are merged
  TV_MAX_GROUP_TOP_K_ELEMENTS = 2048, // likewise, where only the first few are kept
  TV_MERGED_ELEMENTS_PER_ITEM = 8,    // enough to repay a work-item's binary search
};

// What each method costs on SIMD cores; only the ratios matter. Bench: sort_rows.
enum {
  TV_FILTER_ROW_CYCLES = 500,          // to find a row's threshold
  TV_FILTER_BLOCK_CYCLES = 8,          // to test a block against it
  TV_FILTER_HIT_CYCLES = 60,           // for each element that passes
  TV_FILTER_MERGE_CYCLES = 14,         // for each of those, at each level of their sort
  TV_MERGE_STEP_CYCLES = 10,           // for each element at each level
  TV_NETWORK_ITERATION_CYCLES = 4,     // the loop's overhead for four records
  TV_NETWORK_KEY_CYCLES = 4,           // for each register of a record, with known keys
  TV_NETWORK_COMPARATOR_CYCLES = 12,   // likewise, with a general comparator
  TV_NETWORK_COPY_CYCLES = 4,          // for each element, in and out
  TV_RADIX_COPY_CYCLES = 2,            // for each element, in and out
  TV_RADIX_COUNT_CYCLES = 2,           // for each element and digit
  TV_RADIX_FIELD_CYCLES = 3,           // to move each field, for each digit
  TV_MIN_WIDE_DIGIT_RECORDS = 1 << 13, // in a row; fewer do not repay the buckets of an 11-bit digit
  TV_MAX_WIDE_DIGIT_BYTES = 16 << 20,  // of a row; in a larger one, so many buckets miss the cache
  TV_RADIX_BUCKET_CYCLES = 3,          // for each bucket of each digit
};

#endif
