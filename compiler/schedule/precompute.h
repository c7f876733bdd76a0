// Splits the work on constants off a program, into a setup that runs once.
#ifndef TRIVET_COMPILER_SCHEDULE_PRECOMPUTE_H
#define TRIVET_COMPILER_SCHEDULE_PRECOMPUTE_H

#include "compiler/fusion/materialization.h"

// The setup has no parameters. The rest of the program takes its results as further ones.
typedef struct {
  const tv_module *setup, *rest;
} tv_precomputation;

// Both are NULL if nothing is worth keeping.
tv_precomputation tv_split_off_setup(const tv_module *module, const tv_materialization *materialization,
                                     const tv_target *target);

#endif
