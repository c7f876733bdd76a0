// The interface of a graph pass. It takes a verified module, runs under its arena's tv_arena_run, and escapes
// with a status for what it cannot do. One that finds nothing to do may return NULL. compiler/pipeline.c
// lists the passes.
#ifndef TRIVET_COMPILER_REWRITE_PASS_H
#define TRIVET_COMPILER_REWRITE_PASS_H

#include "base/target.h"
#include "compiler/ir/graph.h"

typedef tv_module *tv_pass(const tv_module *module, const tv_target *target);

// Removes, in place, the nodes, loop state and branch results that nothing needs.
void tv_eliminate_dead_code(tv_module *module);

#endif
