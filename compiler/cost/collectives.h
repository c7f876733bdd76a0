// Thresholds of partitioning and collectives. Bench names programs of bench/sharded.py. See model.h for the
// conventions.
#ifndef TRIVET_COMPILER_COST_COLLECTIVES_H
#define TRIVET_COMPILER_COST_COLLECTIVES_H

#include "base/target.h"

// Choosing shardings. Rounding: all, since a sharding sets the order of partial sums. Bench: transformer.
enum {
  // Of an op's innermost loop, in the time that a byte takes between partitions.
  TV_ITERATIONS_PER_BYTE_SENT = 32,
  TV_RENDEZVOUS_BYTES = 256, // a collective's latency, as the bytes that take as long
};

// Halos, windows and FFTs. Rounding: the last. Bench: stencil, fft.
enum {
  TV_MAX_HALO_MESSAGES = 12,       // beyond so many, an all-gather is cheaper
  TV_SELECTED_UPDATE_DIVISOR = 8,  // an update below this fraction of its array is cheaper in place
  TV_AMPLE_FFT_SHARD_ELEMENTS = 4, // with so many for each partition, padding costs little
};

// Lowering, combining and overlapping collectives. Rounding: the first. Bench: transformer.
enum {
  TV_MAX_FOLDED_OPERANDS = 16, // that are combined one by one; bounds code size
  // Shorter runs are faster to transpose first than to copy singly.
  TV_MIN_EXCHANGED_RUN_BYTES = TV_CACHE_LINE_BYTES,
  // Up to this, reducing everything on each participant beats a second rendezvous.
  TV_MAX_GATHERED_REDUCTION_BYTES = 64 << 10,
  TV_MAX_COMBINED_COLLECTIVE_BYTES = 128 << 10, // a larger one is bound by bandwidth, not latency
  TV_MAX_COMBINING_HELD_BYTES = 512 << 10,      // that live longer because work is put off
  TV_MAX_COMBINED_OPERANDS = 64,                // bounds the kernels that join and part them
  TV_OVERLAP_LOOKBACK_STEPS = 64,               // bounds how far a collective's start moves up
  TV_MAX_OVERLAP_DEFERRED_STEPS = 64,           // bounds how many of its users move down
  TV_OVERLAP_HELD_BYTES = 64 << 20,             // that may always live longer for an overlap
  TV_OVERLAP_HELD_BYTES_PER_BYTE_SENT = 4,      // a large collective repays more
};

#endif
