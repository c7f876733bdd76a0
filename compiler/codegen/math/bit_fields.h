// Converts integers of a few bits to f32 without leaving the 32-bit lanes of the words that hold them.
#ifndef TRIVET_COMPILER_CODEGEN_MATH_BIT_FIELDS_H
#define TRIVET_COMPILER_CODEGEN_MATH_BIT_FIELDS_H

#include "program/kernel/builder.h"

// The f32 or i32 of a vector of integers that masks and shifts take from under 8 bits of a word, however they
// are written. NULL for any other value.
tv_inst *tv_emit_widen_bit_field(tv_kernel_builder *builder, tv_inst *value, tv_element to);

// A bound on the magnitude of an integer, from the masks, shifts and sums that it is made of; or infinity.
double tv_integer_magnitude(tv_inst *value);

#endif
