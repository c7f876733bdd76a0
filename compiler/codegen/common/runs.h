// Finds runs of equal elements in a vector of ids, at run time.
#ifndef TRIVET_COMPILER_CODEGEN_COMMON_RUNS_H
#define TRIVET_COMPILER_CODEGEN_COMMON_RUNS_H

#include "compiler/codegen/common/emitter.h"

// The first place of the run that holds `place`.
const tv_index *tv_emit_run_start(tv_emitter *emitter, const tv_value *ids, const tv_index *place);
// The place after that run, or `limit` if that is less. `limit` lies after `place`, and not beyond the end.
const tv_index *tv_emit_run_end(tv_emitter *emitter, const tv_value *ids, const tv_index *place,
                                const tv_index *limit);
// An element of a vector of i32, clamped to [0, last].
const tv_index *tv_emit_clamped(tv_emitter *emitter, const tv_value *vector, const tv_index *place,
                                int64_t last);
// Whether the id at `place` is a number from 0 to `last`.
tv_inst *tv_emit_is_id(tv_emitter *emitter, const tv_value *ids, const tv_index *place, int64_t last);

#endif
