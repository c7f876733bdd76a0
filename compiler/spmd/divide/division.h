// For each op, its factors and what one partition does once those are split.
#ifndef TRIVET_COMPILER_SPMD_DIVIDE_DIVISION_H
#define TRIVET_COMPILER_SPMD_DIVIDE_DIVISION_H

#include "compiler/rewrite/rewrite.h"
#include "compiler/spmd/collect_annotations.h"
#include "compiler/spmd/divide/factors.h"
#include "compiler/spmd/divide/halo.h"

typedef struct tv_division tv_division;

struct tv_division {
  tv_rewriter *rewriter; // copies regions of scalars
  tv_graph_builder *graph;
  tv_spmd_builder *spmd;
  const tv_node *node;
  const tv_factors *rule;
  const tv_order *order;
  tv_shard *operands; // split as the factors say
  tv_shard *results;  // likewise, but without values yet; a rule may leave them sharded otherwise
  // The shard of any earlier value, if it already has that sharding; otherwise NULL.
  tv_value *(*find_shard)(const tv_division *division, const tv_value *value, const tv_sharding *sharding);
};

typedef void tv_describer(tv_factors *rule, const tv_node *node);
typedef void tv_divider(tv_division *division);

typedef enum {
  TV_NOT_LINEAR,
  TV_LINEAR_IN_ALL,    // its operands together, as a sum is
  TV_LINEAR_IN_ARRAYS, // likewise but for its indices, and the result has another size
  TV_LINEAR_IN_EACH,   // any one operand, as a product is
} tv_linearity;

typedef struct {
  tv_describer *describe;
  tv_divider *divide;
  bool passes_through;    // it keeps its operands' elements in their order, or only rearranges them
  bool is_cheap;          // on operands that are made from nothing, it is made anew wherever it is needed
  tv_linearity linearity; // whether it can work on addends, before they are summed
  // Other factors, for when the first ones would cost more.
  tv_describer *describe_otherwise;
  tv_divider *divide_otherwise;
} tv_division_rule;

// An op without a rule of its own gets one without factors, so that all its arrays are whole.
tv_division_rule tv_division_rule_of(const tv_node *node);
tv_factors *tv_factors_of(const tv_sharding_annotations *marks, const tv_node *node);
tv_factors *tv_other_factors_of(tv_arena *arena, const tv_node *node);

// The same op on the shards. Returns the new node, so that attributes can be changed.
tv_node *tv_copy_for_shards(tv_division *division);
tv_divider tv_divide_plainly;
// Fills an operand's padding along the factors that are reduced. NULL stands for the reducer's identity.
void tv_fill_reduced_padding(tv_division *division, int operand, tv_value *filler);
// Those that hold the addends of a result.
tv_peers tv_reducing_peers(const tv_division *division);
tv_factor_kind tv_sliding_kind(tv_sliding sliding);
// Gives an operand the halo that the first result's split needs, and makes `sliding` suit that.
void tv_slide_operand(tv_division *division, int operand, int dim, int result_dim, tv_value *filler,
                      tv_sliding *sliding);

// divide_views.c
tv_describer tv_describe_elementwise, tv_describe_broadcast, tv_describe_transpose, tv_describe_reshape,
    tv_describe_flat_reshape;
tv_divider tv_divide_constant, tv_divide_iota, tv_divide_flat_reshape;
// divide_shifts.c
tv_describer tv_describe_slice, tv_describe_pad, tv_describe_concatenate, tv_describe_reverse,
    tv_describe_dynamic_slice, tv_describe_dynamic_update;
tv_divider tv_divide_slice, tv_divide_pad, tv_divide_concatenate, tv_divide_reverse, tv_divide_dynamic_slice,
    tv_divide_dynamic_update;
// divide_reductions.c
tv_describer tv_describe_dot, tv_describe_reduce;
tv_divider tv_divide_dot, tv_divide_reduce;
// divide_windows.c
tv_describer tv_describe_convolution, tv_describe_reduce_window, tv_describe_select_and_scatter;
tv_divider tv_divide_convolution, tv_divide_reduce_window;
// divide_indexing.c
tv_describer tv_describe_gather, tv_describe_scatter;
tv_divider tv_divide_gather, tv_divide_scatter;
// divide_fft.c
tv_describer tv_describe_fft;
tv_divider tv_divide_fft;

#endif
