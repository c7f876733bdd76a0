// Converts the custom calls that XLA's exporters write for ops that StableHLO lacks:
//
//   custom_call @mhlo.erf(x)   =>   chlo.erf(x)
#ifndef TRIVET_COMPILER_NORMALIZE_MHLO_CALLS_H
#define TRIVET_COMPILER_NORMALIZE_MHLO_CALLS_H

#include "compiler/rewrite/rewrite.h"

// For a custom call: gives the CHLO op that it stands for, if there is one.
tv_rewrite_rule tv_convert_mhlo_call;

#endif
