// Evaluates pure instructions for all the work-items of a sub-group at once.
#ifndef TRIVET_PROGRAM_KERNEL_LOCKSTEP_H
#define TRIVET_PROGRAM_KERNEL_LOCKSTEP_H

#include "program/kernel/kernel.h"

// `values` has an array for each instruction, by its id. Lane l of work-item w is at l * width + w, as
// zero-extended bits. Returns false, and leaves the value as it was, for an op that index arithmetic has no
// use for, such as the sine.
bool tv_evaluate_in_lockstep(const tv_inst *inst, int width, uint64_t *const *values);

#endif
