// Checks what a pass has left.
#ifndef TRIVET_COMPILER_VERIFY_STAGE_H
#define TRIVET_COMPILER_VERIFY_STAGE_H

#include "compiler/pipeline.h"

// A graph is checked by tv_verify_module and, under the option verify_passes, for ops, types and attributes
// that its form excludes. Fusions, kernels and plans go to their own verifiers. Runs under tv_arena_run.
TV_MUST_USE tv_status *tv_verify_stage(const tv_planning *planning, tv_form form);

#endif
