// Finds where a mask hides the scores, as a condition that needs no dot. It may depend on any run-time value.
#ifndef TRIVET_COMPILER_DECOMPOSE_ATTENTION_MASKS_H
#define TRIVET_COMPILER_DECOMPOSE_ATTENTION_MASKS_H

#include "compiler/decompose/attention/terms.h"

// Where the score is at most TV_HIDDEN_SCORE. An added mask must be far below that, and is taken to outweigh
// a dot that it is added to.
const tv_score_term *tv_hidden_scores(tv_term_table *table, const tv_score_term *score);

// Where a weight is zero, in the rows that satisfy `*in_rows`. That is narrowed to the rows whose maximum is
// far above the hidden scores. A product with zero counts as zero, though the other factor may not be finite.
const tv_score_term *tv_zero_weights(tv_term_table *table, const tv_score_term *weight,
                                     const tv_score_term **in_rows);

#endif
