// The limits on a program, which docs/reference/stablehlo.md explains. They bound the compiler's stack, time
// and arithmetic.
#ifndef TRIVET_BASE_LIMITS_H
#define TRIVET_BASE_LIMITS_H

#include <stdint.h>

#define TV_MAX_PROGRAM_BYTES (INT64_C(16) << 30)
// Of one array. An estimate of work may take thousands of cycles for each, and must still fit 63 bits.
#define TV_MAX_ELEMENTS (INT64_C(1) << 48)

enum {
  TV_MAX_INPUT_RANK = 64,
  TV_MAX_RANK = 2 * TV_MAX_INPUT_RANK + 8, // leaves passes room to add axes
  // So that passes may recurse.
  TV_MAX_NESTING = 128,    // of regions, of types and of attributes
  TV_MAX_CALL_DEPTH = 512, // of calls and regions together
  // Calls, tuples and shared attributes can each double a program at every level.
  TV_MAX_OPS = 10 * 1000 * 1000,     // once calls are inlined; an op counts once for each of its results
  TV_MAX_TUPLE_MEMBERS = 1 << 20,    // of all tuples together
  TV_MAX_EXPANSION = 64,             // how many times the program's size a type or attribute may stand for
  TV_MAX_TRANSFORM_LENGTH = 1 << 30, // keeps the squares of indices within 63 bits
};

#endif
