// The sorting algorithms (bitonic network, radix sort, merge sort and top-k filter) and the loops that they
// share. All are stable, so all give the same results.
#ifndef TRIVET_COMPILER_CODEGEN_SORT_METHODS_H
#define TRIVET_COMPILER_CODEGEN_SORT_METHODS_H

#include "compiler/codegen/sort/records.h"

// A method for CPUs. Its cost is the cycles that one row takes, or INFINITY if it does not apply.
typedef struct {
  double (*cost)(const tv_sorter *sort);
  void (*emit)(tv_sorter *sort);
} tv_sort_method;

extern const tv_sort_method tv_network_sort, tv_radix_sort, tv_merge_sort, tv_filter_sort;

// Into how many parts, of at least `least` elements, to cut each row so that all threads have work.
int64_t tv_parts_of_row(const tv_sorter *sort, int64_t least);
// The lanes of a vector of keys.
int tv_sort_lanes(const tv_sorter *sort);

// Emits `body` for the places from `begin` to `end`: `size` at a time, and then the rest one by one.
typedef void tv_batch_body(const tv_sorter *sort, const void *context, tv_inst *first, int size);
void tv_emit_batches(const tv_sorter *sort, tv_inst *begin, tv_inst *end, int size, tv_batch_body *body,
                     const void *context);

// A row among records: its element at place p is at `origin + p`.
typedef struct {
  const tv_index *row;
  tv_records records;
  tv_inst *origin;
} tv_row_records;

// These fill it from the operands, and write the results from it, between two places.
void tv_read_row(const tv_sorter *sort, tv_row_records to, tv_inst *begin, tv_inst *end);
void tv_write_row(const tv_sorter *sort, tv_row_records from, tv_inst *begin, tv_inst *end);

// A bitonic network, on records in scratch.
typedef struct {
  tv_records records;
  int lanes;            // separate problems, side by side
  int64_t run;          // each run of this many records is sorted; a power of two, and at least 4
  int64_t kept;         // only so many of a run's first records matter; a power of two, and at least 2
  int64_t used;         // any further records are sentinels, up to the end of a run
  const tv_index *item; // NULL unless a work-group shares the work
} tv_network;

tv_inst *tv_network_address(const tv_sorter *sort, const tv_network *network, tv_inst *place);
void tv_emit_network(const tv_sorter *sort, const tv_network *network);

// Sorts the `count` records at `first`, using as much room at `second`. Returns whichever holds the result.
tv_inst *tv_emit_merge_passes(const tv_sorter *sort, tv_records records, tv_inst *first, tv_inst *second,
                              tv_inst *count);

// Rows that are sorted in runs, with as much room again after the last row.
typedef struct {
  tv_records records;
  int64_t pitch; // from one row to the next
  int64_t run;   // a power of two
  int64_t piece; // how many results one task gives; it divides `run`
  int items;     // of a work-group that merges consecutive pieces in local memory, at least 2; or 0
} tv_sorted_runs;

// In a work-group's merge, a free place after every 16 records keeps the pieces in different banks.
enum { TV_MERGE_PADDING_BITS = 4 };

static inline int64_t tv_padded_records(int64_t count) {
  return count + (count >> TV_MERGE_PADDING_BITS);
}

// Adds kernels that merge the runs and write the results.
void tv_emit_merge_kernels(const tv_sorter *sort, tv_sorted_runs runs);

#endif
