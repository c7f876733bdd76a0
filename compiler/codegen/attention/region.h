// Evaluates an attention's region for some scores, for the lowerings of every execution model.
#ifndef TRIVET_COMPILER_CODEGEN_ATTENTION_REGION_H
#define TRIVET_COMPILER_CODEGEN_ATTENTION_REGION_H

#include "compiler/codegen/common/emitter.h"
#include "compiler/ir/attention.h"

// Binds the region's parameters for the scores at `index`, which is flat in [batch, rows, keys].
// `exponential` may be NULL, for the score alone. What no result needs is dead code.
void tv_enter_attention_region(tv_emitter *emitter, const tv_attention *op, const tv_index *index,
                               tv_inst *const *dots, tv_inst *exponential);
// A result of the region that was entered last.
tv_inst *tv_emit_region_result(tv_emitter *emitter, const tv_value *result, int lanes);

// Whether an online op's weights read a dot, other than through the exponential.
bool tv_weights_read_dots(tv_arena *arena, const tv_attention *op);
// The running maximum passes over a NaN, which shows in the sum of the exponentials.
tv_inst *tv_emit_true_maximum(tv_kernel_builder *builder, tv_inst *maximum, tv_inst *exponentials);
// `value` where a and b are equal, and zero elsewhere.
tv_inst *tv_emit_if_equal(tv_kernel_builder *builder, tv_inst *a, tv_inst *b, tv_inst *value);
// The running maximum as it is subtracted from the scores.
tv_inst *tv_emit_finite_maximum(tv_kernel_builder *builder, tv_inst *maximum);

#endif
