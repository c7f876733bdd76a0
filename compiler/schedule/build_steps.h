// From a graph of core ops to a plan.
#ifndef TRIVET_COMPILER_SCHEDULE_BUILD_STEPS_H
#define TRIVET_COMPILER_SCHEDULE_BUILD_STEPS_H

#include "base/target.h"
#include "compiler/ir/graph.h"
#include "program/plan/plan.h"

// `signature` is the entry function as the host knows it; passes may change the types of its parameters and
// results, but not their bytes. The plan lies in the module's arena, and may point into the program.
tv_plan *tv_build_plan(const tv_function *signature, const tv_module *module, const tv_target *target);

#endif
