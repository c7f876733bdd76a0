// Constant folding for floats, which flushes subnormals as the processor does. LLVM would fold without
// flushing, and so give other bits than the baseline JIT.
#ifndef TRIVET_PROGRAM_KERNEL_FLOAT_FOLDING_H
#define TRIVET_PROGRAM_KERNEL_FLOAT_FOLDING_H

#include "program/kernel/builder.h"

// The scalar constant that `op` gives as an `element`, or NULL.
tv_inst *tv_fold_floats(tv_kernel_builder *builder, tv_kernel_op op, tv_element element,
                        tv_inst *const *operands, int count);

#endif
