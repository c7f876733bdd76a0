// Thresholds of work on constants and on loop invariants. See model.h for the conventions.
#ifndef TRIVET_COMPILER_COST_CONSTANTS_H
#define TRIVET_COMPILER_COST_CONSTANTS_H

// Constant folding, in elements of any operand or result. The interpreter takes longer for more than a
// kernel's compilation does.
enum { TV_MAX_FOLDED_ELEMENTS = 64 };

// Precomputed constants. Work is in instructions on single elements. Bench: image_resize.
enum {
  TV_MAX_PRECOMPUTED_BYTES = 64 << 20,    // that one executable keeps
  TV_PRECOMPUTED_MEMORY_DIVISOR = 64,     // nor does it keep more than this fraction of the device's memory
  TV_SMALL_PRECOMPUTED_BYTES = 16 << 10,  // so little is kept whenever that saves a kernel
  TV_BYTE_ACCESS_WORK = 2,                // of loading or storing a byte
  TV_MIN_PRECOMPUTED_ELEMENT_WORK = 8,    // beyond its load; masks and other index patterns take less
  TV_MIN_PRECOMPUTED_VALUE_WORK = 256,    // less does not repay a further argument of a kernel
  TV_KERNEL_WORK = 4096,                  // of a launch; a program that would save less gets no setup
  TV_OPAQUE_ELEMENT_WORK = 32,            // assumed for each element of a sort, scan, FFT or factorisation
  TV_MAX_SPECULATED_SETUP_WORK = 1 << 26, // of one op in a branch, which may never run
};

// Hoisting out of a branch in a loop, in elements or multiply-adds of one op. The branch may never run, so
// the work must be small beside that of the loop.
enum {
  TV_MAX_SPECULATED_WORK = 1 << 20,
  TV_MAX_SPECULATED_ITERATION_WORK = 1 << 16, // more, for each iteration that is known to run
};

// A smaller constant of 4 or 2 bits keeps a byte for each element, so that simplification can read it.
enum { TV_MIN_PACKED_CONSTANT_ELEMENTS = 4096 };

#endif
