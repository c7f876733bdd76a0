// Ops that are only arithmetic, written in core ops. The rules are for tv_expand_numerics.
#ifndef TRIVET_COMPILER_DECOMPOSE_NUMERIC_EXPANSIONS_H
#define TRIVET_COMPILER_DECOMPOSE_NUMERIC_EXPANSIONS_H

#include "compiler/rewrite/rewrite.h"

tv_rewrite_rule tv_expand_rng_bit_generator, tv_expand_rng;
tv_rewrite_rule tv_expand_batch_norm_inference, tv_expand_batch_norm_training, tv_expand_batch_norm_grad;
tv_rewrite_rule tv_expand_bitcast;
// Leaves dots whose algorithm is only an accumulation type.
tv_rewrite_rule tv_expand_dot_algorithm;
// Takes any node, and expands those of CHLO but erf.
tv_rewrite_rule tv_expand_chlo;

// The bits of `value` as a real type with as many in all. The first of the narrower elements is the least
// significant, and one width must divide the other.
tv_value *tv_g_reinterpret(tv_graph_builder *graph, tv_value *value, const tv_type *type);

#endif
