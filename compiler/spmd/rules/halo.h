// Halo exchange: gives each partition a window of a split dimension, which may reach into other shards.
#ifndef TRIVET_COMPILER_SPMD_RULES_HALO_H
#define TRIVET_COMPILER_SPMD_RULES_HALO_H

#include "compiler/spmd/shard.h"

// A local array, seen along one dimension.
typedef struct {
  tv_value *value;
  int dim;
  int64_t length; // of the whole dimension
  bool is_split;  // among the peers; otherwise each has it whole
} tv_line;

// Peer i gets `length` elements from start + i * step.
typedef struct {
  int64_t start, step, length;
  int64_t first_needed, end_needed; // elements of the line outside these are never read
  tv_value *filler;                 // the value beyond the line's ends; NULL if none is read
} tv_windows;

tv_line tv_line_of(const tv_shard *shard, int dim);
tv_value *tv_g_fetch_windows(tv_spmd_builder *spmd, const tv_peers *peers, tv_line line,
                             const tv_windows *windows);
// The line's shards after a left rotation by `shift` elements. The split must be even.
tv_value *tv_g_rotate(tv_spmd_builder *spmd, const tv_peers *peers, tv_line line, int64_t shift);

// A sliding window along one dimension: the input is dilated and padded, and each result reads `reach`
// elements, `stride` after the previous one. Pads and slices are special cases.
typedef struct {
  int64_t dilation, low, high, reach, stride;
} tv_sliding;

// Fetches what a partition needs for its shard of `result_length` results, and adjusts `sliding` to the local
// array.
tv_value *tv_g_fetch_for_sliding(tv_spmd_builder *spmd, const tv_peers *peers, tv_line line,
                                 int64_t result_length, tv_value *filler, tv_sliding *sliding);

#endif
