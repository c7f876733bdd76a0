// The kernel IR's values as OpenCL C expressions. Instruction N's value is the variable vN.
//
// Integers are held in unsigned types, whose arithmetic wraps; f16 as its bits; and bools as uints of all
// ones or zero. Lanes are rounded up to a power of two, and the added ones hold anything.
#ifndef TRIVET_OPENCL_EXPRESSION_H
#define TRIVET_OPENCL_EXPRESSION_H

#include "base/target.h"
#include "program/kernel/kernel.h"

typedef struct {
  char text[48];
} tv_opencl_word;

// The type that holds such a value.
tv_opencl_word tv_opencl_type(tv_element element, int lanes);
// The instruction's variable, seen as signed if its element is.
tv_opencl_word tv_opencl_number(const tv_inst *inst);
// `count` lanes from `first`; `count` is a power of two.
tv_opencl_word tv_opencl_lanes(const tv_inst *inst, int first, int count);

// For a PURE or MATH instruction.
void tv_opencl_print_expression(tv_text *text, const tv_target *target, const tv_inst *inst);

#endif
