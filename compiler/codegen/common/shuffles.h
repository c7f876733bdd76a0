// Transposes, interleaves and deinterleaves vectors in registers, using shuffles that map to single
// instructions.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_SHUFFLES_H
#define TRIVET_COMPILER_CODEGEN_COMMON_SHUFFLES_H

#include "base/target.h"
#include "program/kernel/builder.h"

// How many elements fill the 16 bytes within which shuffles are cheapest.
int tv_shuffle_group_lanes(tv_element element);

// The most lanes of so many bytes that one instruction permutes at will.
int tv_shuffled_lanes(const tv_target *target, int bytes);

// Gives a vector of `count` lanes for each lane of the rows. Both numbers are powers of two.
void tv_k_transpose(tv_kernel_builder *builder, tv_inst *const *rows, int count, tv_inst **out_columns);

// Takes `count` vectors laid end to end, and gives the elements `first`, `first + count` and so on.
tv_inst *tv_k_deinterleave(tv_kernel_builder *builder, tv_inst *const *vectors, int count, int first);
// The inverse, in place: the first element of each vector, then the second of each, and so on.
void tv_k_interleave(tv_kernel_builder *builder, tv_inst **vectors, int count);

#endif
