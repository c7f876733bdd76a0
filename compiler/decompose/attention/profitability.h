// Decides whether the target gains from computing a dot's scores in sweeps.
#ifndef TRIVET_COMPILER_DECOMPOSE_ATTENTION_PROFITABILITY_H
#define TRIVET_COMPILER_DECOMPOSE_ATTENTION_PROFITABILITY_H

#include "compiler/decompose/attention/scores.h"

bool tv_is_worth_fusing(const tv_target *target, const tv_node *dot, tv_scores *scores);

#endif
