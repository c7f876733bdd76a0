// XLA's text form annotates only the borders of a manual region, so a data-flow analysis finds the values
// inside.
#ifndef TRIVET_COMPILER_SPMD_MANUAL_VALUES_H
#define TRIVET_COMPILER_SPMD_MANUAL_VALUES_H

#include "compiler/spmd/annotation.h"

// By value id: whether it is computed in such a region that is manual along all axes.
const bool *tv_find_manual_values(tv_annotation_reader *reader);

#endif
