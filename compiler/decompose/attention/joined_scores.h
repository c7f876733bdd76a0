// Splits a softmax over concatenated scores, as with attention sinks, into work on each part.
#ifndef TRIVET_COMPILER_DECOMPOSE_ATTENTION_JOINED_SCORES_H
#define TRIVET_COMPILER_DECOMPOSE_ATTENTION_JOINED_SCORES_H

#include "compiler/ir/graph.h"

// A module with no dead code, or NULL if there is no such softmax.
tv_module *tv_split_joined_scores(const tv_module *module);

#endif
