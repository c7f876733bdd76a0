// Inlines a finished kernel into one that is being built, so that several kernels can run as one.
#ifndef TRIVET_PROGRAM_KERNEL_INLINING_H
#define TRIVET_PROGRAM_KERNEL_INLINING_H

#include "program/kernel/builder.h"

// Emits what a load, store or prefetch of one of the old kernel's arguments becomes, and returns a load's
// value. `operands` are the new kernel's.
typedef tv_inst *tv_argument_access(void *context, const tv_inst *access, tv_inst **operands);

// Emits the work of the old kernel's task number `task`. Its scratch becomes part of the new kernel's.
void tv_inline_task(tv_kernel_builder *builder, const tv_kernel *kernel, tv_inst *task,
                    tv_argument_access *access, void *context);
// Emits a loop over all of its tasks. In a work-group, plain tasks are distributed among the work-items, and
// the old kernel's work-groups must have the same size.
void tv_inline_kernel(tv_kernel_builder *builder, const tv_kernel *kernel, bool is_reversed,
                      tv_argument_access *access, void *context);
// Gives `inner` the next range of the new kernel's tasks, and the same scratch as the earlier ranges. If only
// the new kernel has work-groups, each task of `inner` becomes a work-item.
void tv_inline_as_further_tasks(tv_kernel_builder *builder, const tv_kernel *inner,
                                tv_argument_access *access, void *context);

#endif
