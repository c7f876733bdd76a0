// Lets the last launch of each iteration share the first launch of the next.
#ifndef TRIVET_COMPILER_SCHEDULE_LOOP_ROTATION_H
#define TRIVET_COMPILER_SCHEDULE_LOOP_ROTATION_H

#include "compiler/schedule/plan_builder.h"

// If it can, gives the launch that must then follow the loop.
bool tv_rotate_loop(tv_plan_builder *builder, tv_step *loop, tv_step *out_epilogue);

#endif
