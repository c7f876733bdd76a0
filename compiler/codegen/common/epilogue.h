// What a lowering needs to know of its fusion's epilogue, the elementwise work on its root's one result.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_EPILOGUE_H
#define TRIVET_COMPILER_CODEGEN_COMMON_EPILOGUE_H

#include "compiler/codegen/common/emitter.h"

typedef struct {
  int inst_count; // for each element
  // The arrays that it reads or writes at the result's own index, if they exceed the L2 cache. They are worth
  // a prefetch while the result is computed.
  TV_LIST(tv_kernel_buffer *) streams;
  bool may_overwrite_input; // so it must run only once for each element
} tv_epilogue;

tv_epilogue tv_examine_epilogue(const tv_emitter *emitter);

// Stores the final outputs, given the root's result at `index`.
void tv_emit_epilogue(tv_emitter *emitter, const tv_index *index, tv_inst *result);

#endif
