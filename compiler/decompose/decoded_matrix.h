// Prepares a contraction for the streaming matmul, which reads a large matrix once and decodes it in
// registers.
#ifndef TRIVET_COMPILER_DECOMPOSE_DECODED_MATRIX_H
#define TRIVET_COMPILER_DECOMPOSE_DECODED_MATRIX_H

#include "compiler/decompose/contraction.h"

// The side of a matrix that is large enough, and meets few enough rows; or -1.
int tv_streamable_side(const tv_contraction *sum, tv_element accumulator);

// A *plane* is the elements that come from the same bits of their words, as all the low nibbles do. Where an
// axis has its planes one after another, the first function splits an axis for them off it. The second moves
// such axes to the end of a list of axes, so that the elements of one word become neighbours.
void tv_split_planes(tv_arena *arena, tv_contraction *sum, int side);
void tv_put_planes_last(const tv_contraction *sum, int side, tv_dims *order);

// The parts of its split-K.
int64_t tv_decoded_parts(const tv_contraction *sum, int side);

#endif
