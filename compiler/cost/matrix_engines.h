// Thresholds of matmuls and attention on matrix engines. They follow the limits of registers and local
// memory, and have not been timed on a GPU. See model.h for the conventions.
#ifndef TRIVET_COMPILER_COST_MATRIX_ENGINES_H
#define TRIVET_COMPILER_COST_MATRIX_ENGINES_H

// Rounding: all. Bench: product_odd on a GPU.
enum {
  TV_MIN_ENGINE_SIDE = 16,         // of a matmul, in elements; a shorter one would not fill a fragment
  TV_REGISTERS_PER_ENGINE_SUM = 4, // the others hold fragments, fetched blocks and a second work-group
  TV_MAX_ITEM_BLOCK_BYTES = 64,    // of the next blocks, in one work-item's registers
  TV_RESIDENT_ENGINE_GROUPS = 2,   // on a unit, so that one multiplies while another waits
};

// Rounding: all. Bench: attention on a GPU.
enum {
  TV_MAX_ENGINE_SPILLED_REGISTERS = 48,        // by the estimate, where no tile fits
  TV_ENGINE_ATTENTION_OVERHEAD_REGISTERS = 56, // for fragments, addresses and the rows' maxima
  TV_MAX_ATTENTION_SLICES = 4,                 // of the products' columns; each computes the scores again
};

// A compute unit in round numbers, to rank tiles. Rounding: all. Bench: product_odd on a GPU.
enum {
  TV_UNIT_ENGINE_BYTES_PER_CYCLE = 2048,  // multiply-adds, times the bytes of an operand's element
  TV_UNIT_FRAGMENT_BYTES_PER_CYCLE = 256, // of local memory, counting what overlaps the multiplies
  TV_UNIT_CACHE_BYTES_PER_CYCLE = 32,     // its share of the L2 cache's bandwidth
  TV_CACHE_LATENCY_CYCLES = 400,          // which resident work-groups hide
};

#endif
