// A large window at a place that is known before the run can stay split, like a slice or a pad. One whose
// place is not known has to be whole on every partition.
#ifndef TRIVET_COMPILER_SPMD_DIVIDE_FIXED_WINDOWS_H
#define TRIVET_COMPILER_SPMD_DIVIDE_FIXED_WINDOWS_H

#include "compiler/rewrite/rewrite.h"

// Turns such reads into slices and such updates into pads, joins slices with pads, and folds the constant
// scalars that give their places.
tv_rewrite_rule tv_expose_fixed_window;

#endif
