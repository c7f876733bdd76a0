// Scalar replacement of a small array that is accessed only at constant places. It has a variable for each
// piece that is stored whole, and a load across pieces is a shuffle. From memory, such a load would wait for
// the stores to leave the store buffer.
#ifndef TRIVET_COMPILER_SCHEDULE_SPLIT_VARIABLE_H
#define TRIVET_COMPILER_SCHEDULE_SPLIT_VARIABLE_H

#include "program/kernel/builder.h"

typedef struct {
  TV_LIST(tv_inst *) pieces; // in order
} tv_split_variable;

// Bit i of `cuts` says that a piece starts at element i. The elements start as zeros.
tv_split_variable *tv_k_split_variable(tv_kernel_builder *builder, tv_element element, int count,
                                       uint64_t cuts);
tv_inst *tv_k_get_lanes(tv_kernel_builder *builder, const tv_split_variable *variable, int first, int lanes);
// The value must cover whole pieces.
void tv_k_set_lanes(tv_kernel_builder *builder, const tv_split_variable *variable, int first, tv_inst *value);

#endif
