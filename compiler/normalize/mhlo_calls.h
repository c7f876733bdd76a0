// XLA's exporters write the ops that StableHLO lacks as custom calls, such as "mhlo.erf".
#ifndef TRIVET_COMPILER_NORMALIZE_MHLO_CALLS_H
#define TRIVET_COMPILER_NORMALIZE_MHLO_CALLS_H

#include "compiler/rewrite/rewrite.h"

// For a custom call: gives the CHLO op that it stands for, if there is one.
tv_rewrite_rule tv_adopt_mhlo_call;

#endif
