// Looks up a small table, such as the codebook of quantized weights, in registers.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_TABLE_LOOKUP_H
#define TRIVET_COMPILER_CODEGEN_COMMON_TABLE_LOOKUP_H

#include "compiler/codegen/common/emitter.h"

// The elements of an input at a vector of indices, in their carrier. NULL where loads serve better.
tv_inst *tv_emit_table_lookup(tv_emitter *emitter, const tv_value *table, tv_kernel_buffer *buffer,
                              const tv_index *index);

#endif
