// Lowers nests of one form only once. The layers of a network repeat the same few.
#ifndef TRIVET_COMPILER_SCHEDULE_LOWERING_CACHE_H
#define TRIVET_COMPILER_SCHEDULE_LOWERING_CACHE_H

#include "compiler/codegen/lower_fusion.h"

// As tv_lower_nest. `earlier` starts empty, and serves one target.
tv_lowered_nest tv_lower_nest_once(tv_arena *arena, tv_map *earlier, const tv_nest *nest,
                                   const tv_target *target);

#endif
