// Parses a StableHLO program, in MLIR bytecode or text, into the graph IR.
#ifndef TRIVET_COMPILER_READ_READ_H
#define TRIVET_COMPILER_READ_READ_H

#include "compiler/ir/graph.h"

// The `file` of an op in MLIR text that names no source: its position is then the one in that text.
#define TV_PROGRAM_TEXT "<program>"

// The module lies in the arena of `types`, but its tensors may point into `bytes`, at any alignment. It is
// not yet verified. Runs under the caller's tv_arena_run.
TV_MUST_USE tv_status *tv_read_program(tv_types *types, const void *bytes, size_t size,
                                       tv_module **out_module);

#endif
