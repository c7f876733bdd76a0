// A backward walk from each region's exits to its entries.
#include "compiler/spmd/manual_values.h"

#include "compiler/rewrite/pass.h"

static bool is_wholly_manual(tv_annotation_reader *reader, const tv_value *value) {
  tv_annotation annotation;
  return value->node && tv_find_annotation(reader, &value->node->attributes, 0, value->type, &annotation) &&
         tv_axes_size(&annotation.manual) == reader->table->partition_count;
}

static void visit_block(tv_annotation_reader *reader, const tv_block *block, bool is_within,
                        bool *is_manual) {
  for (int i = 0; i < block->results.count; i++)
    is_manual[block->results.items[i]->id] |= is_within;
  for (int n = block->nodes.count - 1; n >= 0; n--) {
    const tv_node *node = block->nodes.items[n];
    bool is_inside = is_within;
    for (int i = 0; i < node->results.count; i++)
      is_inside |= is_manual[tv_result(node, i)->id];
    if (tv_is_custom_call(node, "SPMDFullToShardShape"))
      is_inside = false;
    else if (tv_is_custom_call(node, "SPMDShardToFullShape") && node->operands.count == 1)
      is_inside = is_wholly_manual(reader, tv_operand(node, 0));
    for (int i = 0; i < node->operands.count; i++)
      is_manual[tv_operand(node, i)->id] |= is_inside;
    for (int r = 0; r < node->regions.count; r++)
      visit_block(reader, node->regions.items[r], is_inside, is_manual);
  }
}

const bool *tv_find_manual_values(tv_annotation_reader *reader) {
  bool *is_manual = TV_NEW_ARRAY(reader->table->arena, bool, reader->module->value_count);
  visit_block(reader, tv_module_entry(reader->module)->body, false, is_manual);
  return is_manual;
}
