// Walks the schedule in order, with the set of arrays that are in memory.
#include "compiler/fusion/verify.h"

static bool is_missing(const bool *is_stored, const tv_value *value) {
  return !is_stored[value->id] && tv_type_bytes(value->type) > 0;
}

static int stored_count(const tv_schedule_node *item) {
  return item->is_kernel ? tv_output_count(&item->fusion) : item->node->results.count;
}

static int stored_id(const tv_schedule_node *item, int i) {
  return (item->is_kernel ? tv_output(&item->fusion, i) : tv_result(item->node, i))->id;
}

static tv_status *verify_reads(const bool *is_stored, const tv_schedule_node *item) {
  for (int i = 0; i < item->reads.count; i++)
    if (is_missing(is_stored, item->reads.items[i].value))
      return tv_node_error(item->node, TV_INTERNAL, "read %d is not stored earlier", i);
  for (int i = 0; i < tv_taken_operand_count(item); i++)
    if (is_missing(is_stored, tv_operand(item->node, i)))
      return tv_node_error(item->node, TV_INTERNAL, "operand %d is not stored earlier", i);
  for (int i = 0; item->is_kernel && i < item->fusion.inputs.count; i++)
    if (!tv_find_read(item, item->fusion.inputs.items[i]))
      return tv_node_error(item->node, TV_INTERNAL, "input %d of the fusion is not among its reads", i);
  return NULL;
}

static tv_status *verify_block(bool *is_stored, const tv_fused_block *fused) {
  const tv_block *block = fused->block;
  for (int i = 0; i < block->parameters.count; i++)
    is_stored[block->parameters.items[i]->id] = true;
  for (int n = 0; n < fused->nodes.count; n++) {
    const tv_schedule_node *item = fused->nodes.items[n];
    TV_TRY(verify_reads(is_stored, item));
    for (int i = 0; item->regions && i < item->node->regions.count; i++)
      TV_TRY(verify_block(is_stored, &item->regions[i]));
    for (int i = 0; i < stored_count(item); i++) {
      if (is_stored[stored_id(item, i)])
        return tv_node_error(item->node, TV_INTERNAL, "output %d is stored twice", i);
      is_stored[stored_id(item, i)] = true;
    }
  }
  for (int i = 0; i < block->results.count; i++)
    if (is_missing(is_stored, block->results.items[i]))
      return tv_error(TV_INTERNAL, "result %d of a block is never stored", i);
  for (int i = 0; i < block->parameters.count; i++)
    is_stored[block->parameters.items[i]->id] = false;
  for (int n = 0; n < fused->nodes.count; n++)
    for (int i = 0; i < stored_count(fused->nodes.items[n]); i++)
      is_stored[stored_id(fused->nodes.items[n], i)] = false;
  return NULL;
}

tv_status *tv_verify_fusions(const tv_module *module, const tv_fused_block *fused) {
  return verify_block(TV_NEW_ARRAY(module->types->arena, bool, module->value_count), fused);
}
