// Reads integers that are computed from iotas and constants as symbolic indices, so that a gather at such
// places, as in x[i + 1] or x[i ^ 4], can load whole vectors.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_INDEX_PATTERNS_H
#define TRIVET_COMPILER_CODEGEN_COMMON_INDEX_PATTERNS_H

#include "compiler/codegen/common/emitter.h"

// The element of `value` at `index`, or NULL if it is no such pattern.
const tv_index *tv_index_pattern(tv_emitter *emitter, const tv_value *value, const tv_index *index);

#endif
