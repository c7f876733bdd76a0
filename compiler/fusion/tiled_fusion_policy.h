// Which groups are worth chaining, and into how many blocks. It goes by shapes and the kind of device, never
// by the number of threads, because a block's shape can change the order of a sum.
#ifndef TRIVET_COMPILER_FUSION_TILED_FUSION_POLICY_H
#define TRIVET_COMPILER_FUSION_TILED_FUSION_POLICY_H

#include "compiler/cost/model.h"
#include "compiler/fusion/schedule_node.h"

typedef enum {
  TV_CHAIN_STAGES, // with products, as one kernel or as stages
  TV_CHAIN_TILES,  // with products, as one kernel
  TV_CHAIN_ROWS,   // without products
} tv_chain_level;

typedef struct {
  int64_t count; // of blocks; 0 if no count will do
  bool is_staged;
} tv_cut;

bool tv_can_be_link(const tv_schedule_node *group, tv_chain_level level);
// A quick look, which spares most programs the search.
bool tv_has_links_for(const tv_schedule_nodes *groups, tv_chain_level level, const tv_target *target);
// Whether `value` is a reason to chain the two.
bool tv_may_hand_on(const tv_schedule_node *maker, const tv_schedule_node *reader, const tv_value *value);

// These leave `blocks` to the caller.
tv_run_size tv_size_of_link(const tv_schedule_node *group);
tv_run_size tv_add_run_sizes(tv_run_size a, tv_run_size b);
bool tv_is_worth_chaining(const tv_run_size *size, tv_chain_level level, const tv_target *target);

// That scratch can keep.
static inline int64_t tv_largest_block_bytes(const tv_target *target) {
  return target->hardware.max_scratch_bytes / 4;
}

tv_cut tv_choose_cut(const tv_run_size *size, tv_chain_level level, const tv_target *target);
// `saved_bytes` is the size of the largest array that would never be whole.
bool tv_saves_enough(const tv_run_size *size, int64_t saved_bytes, tv_chain_level level);

#endif
