// Matches a counted loop that overwrites each row of a splat exactly once, by an index that is affine in its
// counter:
//
//   y = zeros; for i: y[i] = f(i)   =>   y = uninitialized; for i: y[i] = f(i)
#include "compiler/schedule/memory/dead_initializers.h"

#include "compiler/rewrite/induction.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/trip_count.h"

static bool is_overwritten(const tv_node *loop, int state_index, const int *use_counts) {
  const tv_node *update = tv_stacking_update(loop, state_index);
  return update && use_counts[tv_operand(update, 0)->id] == 1 && use_counts[tv_result(update, 0)->id] == 1;
}

bool tv_only_collects_rows(const tv_node *loop, const int *use_counts) {
  tv_counted_loop counted = tv_count_loop(loop);
  for (int i = 0; counted.trip_count > 0 && i < loop->results.count; i++)
    if (i == counted.counter ? use_counts[tv_result(loop, i)->id] > 0 : !is_overwritten(loop, i, use_counts))
      return false;
  return counted.trip_count > 0 && counted.first == 0;
}

// Subtracts from `needs` the uses that never read the contents.
static void discount_uses(const tv_block *block, const int *use_counts, int *needs,
                          bool *is_dead_initializer) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    for (int i = 0; i < node->regions.count; i++)
      discount_uses(node->regions.items[i], use_counts, needs, is_dead_initializer);
    for (int i = 0; node->op == TV_OP_WHILE && i < node->operands.count; i++) {
      const tv_value *start = tv_operand(node, i);
      uint64_t bits;
      if (tv_is_splat(start, &bits) && is_overwritten(node, i, use_counts))
        is_dead_initializer[start->id] = --needs[start->id] == 0;
    }
  }
}

const bool *tv_find_dead_initializers(const tv_module *module) {
  tv_arena *arena = module->types->arena;
  const int *use_counts = tv_count_uses(module);
  bool *is_dead_initializer = TV_NEW_ARRAY(arena, bool, module->value_count);
  discount_uses(tv_module_entry(module)->body, use_counts,
                TV_COPY_ARRAY(arena, int, use_counts, module->value_count), is_dead_initializer);
  return is_dead_initializer;
}
