// Maps whose last axes are short, and are not traversed in order.
#ifndef TRIVET_COMPILER_CODEGEN_CPU_BLOCK_MAP_H
#define TRIVET_COMPILER_CODEGEN_CPU_BLOCK_MAP_H

#include "compiler/codegen/common/domain.h"

// Emits nothing and gives false, unless it clearly beats `rival_cycles` for each element.
bool tv_try_block_map(tv_emitter *emitter, const tv_domain *whole, double rival_cycles);

#endif
