// Merges scalar loads of adjacent elements into one aligned vector load, as for the parts of a complex
// number. A GPU's compiler cannot, since it does not know how the buffers are aligned.
#ifndef TRIVET_PROGRAM_KERNEL_LOAD_MERGING_H
#define TRIVET_PROGRAM_KERNEL_LOAD_MERGING_H

#include "program/kernel/kernel.h"

// Gives a new kernel on the same arguments, or this one if no loads merge. It reads no further elements.
tv_kernel *tv_merge_adjacent_loads(tv_arena *arena, tv_kernel *kernel, int widest_bytes, int most_lanes);

#endif
