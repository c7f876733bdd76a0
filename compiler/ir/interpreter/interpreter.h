// The reference interpreter, which defines the core ops. It works element by element, and is slow.
//
// It also runs the plain StableHLO ops that expand-to-core removes. It has no complex, tuple or dynamic
// types, and no ops with effects. Compiled code may differ from it only in the order and rounding of float
// arithmetic, in the accuracy of math functions, in the bits of NaNs, and by flushing subnormals.
#ifndef TRIVET_COMPILER_IR_INTERPRETER_INTERPRETER_H
#define TRIVET_COMPILER_IR_INTERPRETER_INTERPRETER_H

#include "compiler/ir/graph.h"

// Both take verified IR, and put one tensor for each result, never a splat, in `out_results`. Those and all
// working memory lie in `arena`. An op or a type that the interpreter lacks gives UNIMPLEMENTED.

// Runs the entry function.
TV_MUST_USE tv_status *tv_interpret_module(tv_arena *arena, const tv_module *module,
                                           const tv_tensor *arguments, tv_tensor *out_results);
// Runs one node, whose regions may take only constants from outside, and may call no function.
TV_MUST_USE tv_status *tv_interpret_node(tv_arena *arena, const tv_node *node, const tv_tensor *operands,
                                         tv_tensor *out_results);

#endif
