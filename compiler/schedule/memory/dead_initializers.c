// Matches a loop that overwrites all of a splat:
//
//   y = zeros; for i: y[i] = f(i)   =>   y = uninitialized; for i: y[i] = f(i)
#include "compiler/schedule/memory/dead_initializers.h"

#include "compiler/rewrite/graph_builder.h"

// Subtracts from `needs` the uses that never read the contents.
static void discount_uses(const tv_block *block, const tv_state_kind *kinds, int *needs,
                          bool *is_dead_initializer) {
  for (int n = 0; n < block->nodes.count; n++) {
    const tv_node *node = block->nodes.items[n];
    for (int i = 0; i < node->regions.count; i++)
      discount_uses(node->regions.items[i], kinds, needs, is_dead_initializer);
    for (int i = 0; node->op == TV_OP_WHILE && i < node->operands.count; i++) {
      const tv_value *start = tv_operand(node, i);
      uint64_t bits;
      if (tv_is_splat(start, &bits) && kinds[tv_result(node, i)->id] == TV_STATE_OVERWRITTEN)
        is_dead_initializer[start->id] = --needs[start->id] == 0;
    }
  }
}

const bool *tv_find_dead_initializers(const tv_module *module, const tv_state_kind *kinds,
                                      const int *use_counts) {
  tv_arena *arena = module->types->arena;
  bool *is_dead_initializer = TV_NEW_ARRAY(arena, bool, module->value_count);
  discount_uses(tv_module_entry(module)->body, kinds,
                TV_COPY_ARRAY(arena, int, use_counts, module->value_count), is_dead_initializer);
  return is_dead_initializer;
}
