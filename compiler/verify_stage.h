// Checks what a pass has left.
#ifndef TRIVET_COMPILER_VERIFY_STAGE_H
#define TRIVET_COMPILER_VERIFY_STAGE_H

#include "compiler/pipeline.h"

TV_MUST_USE tv_status *tv_verify_stage(const tv_planning *planning, tv_form form);

#endif
