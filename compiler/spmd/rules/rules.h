// Partitioning rules. For each op, one function describes its factors (see factors.h), and another builds
// what one partition computes once those are split.
#ifndef TRIVET_COMPILER_SPMD_RULES_RULES_H
#define TRIVET_COMPILER_SPMD_RULES_RULES_H

#include "compiler/rewrite/rewrite.h"
#include "compiler/spmd/collect_annotations.h"
#include "compiler/spmd/rules/factors.h"
#include "compiler/spmd/rules/halo.h"

typedef struct tv_partition_context tv_partition_context;

struct tv_partition_context {
  tv_rewriter *rewriter; // copies regions of scalars
  tv_graph_builder *graph;
  tv_spmd_builder *spmd;
  const tv_node *node;
  const tv_factors *rule;
  const tv_device_order *order;
  tv_shard *operands; // split as the factors say
  tv_shard *results;  // likewise, but without values yet; a rule may leave them sharded otherwise
  // The shard of any earlier value, if it already has that sharding; otherwise NULL.
  tv_value *(*find_shard)(const tv_partition_context *context, const tv_value *value,
                          const tv_sharding *sharding);
};

typedef void tv_describer(tv_factors *rule, const tv_node *node);
typedef void tv_partition_handler(tv_partition_context *context);

typedef enum {
  TV_NOT_LINEAR,
  TV_LINEAR_IN_ALL,    // its operands together, as a sum is
  TV_LINEAR_IN_ARRAYS, // likewise but for its indices, and the result has another size
  TV_LINEAR_IN_EACH,   // any one operand, as a multiply is
} tv_linearity;

typedef struct {
  tv_describer *describe;
  tv_partition_handler *partition;
  bool passes_through;    // shardings propagate through it early, since it keeps or only permutes elements
  bool is_cheap;          // on operands built from constants, it is rematerialized in each sharding needed
  tv_linearity linearity; // whether it can work on partial sums, before they are reduced
  // Other factors, for when the first ones would cost more.
  tv_describer *describe_otherwise;
  tv_partition_handler *partition_otherwise;
} tv_partition_rule;

// An op without its own rule gets one without factors, so that all its arrays are replicated.
tv_partition_rule tv_partition_rule_of(const tv_node *node);
tv_factors *tv_factors_of(const tv_sharding_annotations *annotations, const tv_node *node);
tv_factors *tv_other_factors_of(tv_arena *arena, const tv_node *node);

// The same op on the shards. Returns the new node, so that attributes can be changed.
tv_node *tv_copy_for_shards(tv_partition_context *context);
tv_partition_handler tv_partition_locally;
// Fills an operand's padding along the factors that are reduced. NULL stands for the reducer's identity.
void tv_fill_reduced_padding(tv_partition_context *context, int operand, tv_value *filler);
// The partitions that hold the partial sums of a result.
tv_peers tv_reducing_peers(const tv_partition_context *context);
tv_factor_kind tv_sliding_kind(tv_sliding sliding);
// Exchanges the halo that the first result's split needs, and adjusts `sliding` to the local array.
void tv_slide_operand(tv_partition_context *context, int operand, int dim, int result_dim, tv_value *filler,
                      tv_sliding *sliding);

// views.c
tv_describer tv_describe_elementwise, tv_describe_broadcast, tv_describe_transpose, tv_describe_reshape,
    tv_describe_flat_reshape;
tv_partition_handler tv_partition_constant, tv_partition_iota, tv_partition_flat_reshape;
// shifts.c
tv_describer tv_describe_slice, tv_describe_pad, tv_describe_concatenate, tv_describe_reverse,
    tv_describe_dynamic_slice, tv_describe_dynamic_update;
tv_partition_handler tv_partition_slice, tv_partition_pad, tv_partition_concatenate, tv_partition_reverse,
    tv_partition_dynamic_slice, tv_partition_dynamic_update;
// reductions.c
tv_describer tv_describe_dot, tv_describe_reduce;
tv_partition_handler tv_partition_dot, tv_partition_reduce;
// windows.c
tv_describer tv_describe_convolution, tv_describe_reduce_window, tv_describe_select_and_scatter;
tv_partition_handler tv_partition_convolution, tv_partition_reduce_window;
// indexing.c
tv_describer tv_describe_gather, tv_describe_scatter;
tv_partition_handler tv_partition_gather, tv_partition_scatter;
// fft.c
tv_describer tv_describe_fft;
tv_partition_handler tv_partition_fft;

#endif
