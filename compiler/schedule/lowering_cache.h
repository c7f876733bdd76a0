// Lowers structurally equal fusions only once, since the layers of a network repeat the same few.
#ifndef TRIVET_COMPILER_SCHEDULE_LOWERING_CACHE_H
#define TRIVET_COMPILER_SCHEDULE_LOWERING_CACHE_H

#include "compiler/codegen/lower_fusion.h"

// As tv_lower_fusion. `earlier` starts empty, and serves one target.
tv_lowered_fusion tv_lower_fusion_cached(tv_arena *arena, tv_map *earlier, const tv_fusion *fusion,
                                         const tv_target *target);

#endif
