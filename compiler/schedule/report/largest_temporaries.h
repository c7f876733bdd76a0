// Names a plan's largest temporaries, for out-of-memory errors.
#ifndef TRIVET_COMPILER_SCHEDULE_REPORT_LARGEST_TEMPORARIES_H
#define TRIVET_COMPILER_SCHEDULE_REPORT_LARGEST_TEMPORARIES_H

#include "compiler/schedule/memory/buffer_assignment.h"

// For a plan's `largest_temporaries`.
const char *tv_name_largest_temporaries(tv_arena *arena, const tv_slots *slots);

#endif
