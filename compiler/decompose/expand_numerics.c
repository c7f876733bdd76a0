// Expands ops that are only arithmetic, by the rules of numeric_expansions.h: CHLO, random numbers, batch
// normalization, dot algorithms and bitcasts between widths.
//
//   chlo.square(x)   =>   multiply(x, x)
//   chlo.atan(x)     =>   atan2(x, 1)
#include "compiler/decompose/numeric_expansions.h"
#include "compiler/decompose/passes.h"

static tv_rewrite_rule *const rules[TV_OP_COUNT] = {
    [TV_OP_BATCH_NORM_GRAD] = tv_expand_batch_norm_grad,
    [TV_OP_BATCH_NORM_INFERENCE] = tv_expand_batch_norm_inference,
    [TV_OP_BATCH_NORM_TRAINING] = tv_expand_batch_norm_training,
    [TV_OP_BITCAST_CONVERT] = tv_expand_bitcast,
    [TV_OP_DOT_GENERAL] = tv_expand_dot_algorithm,
    [TV_OP_RNG] = tv_expand_rng,
    [TV_OP_RNG_BIT_GENERATOR] = tv_expand_rng_bit_generator,
};

static bool expand(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  return (rules[node->op] ? rules[node->op] : tv_expand_chlo)(rewriter, node, operands, results);
}

tv_module *tv_expand_numerics(const tv_module *module, const tv_target *target) {
  (void)target;
  return tv_rewrite(module, expand, NULL);
}
