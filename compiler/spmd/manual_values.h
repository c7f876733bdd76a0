// XLA's text form marks only the borders of a manual region, so what lies within is found by data flow.
#ifndef TRIVET_COMPILER_SPMD_MANUAL_VALUES_H
#define TRIVET_COMPILER_SPMD_MANUAL_VALUES_H

#include "compiler/spmd/annotation.h"

// By value id: whether it is computed in such a region that is manual along all axes.
const bool *tv_find_manual_values(tv_annotation_reader *reader);

#endif
