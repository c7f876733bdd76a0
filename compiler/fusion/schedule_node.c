#include "compiler/fusion/schedule_node.h"

int tv_taken_operand_count(const tv_schedule_node *item) {
  return item->is_kernel ? tv_updated_operand_count(item->node) : item->node->operands.count;
}

int64_t tv_schedule_node_bytes(const tv_schedule_node *item, const tv_target *target) {
  int64_t bytes = 0;
  for (int i = 0; target->options.kernel_bytes && i < item->reads.count + tv_output_count(&item->fusion);
       i++) {
    const tv_value *array =
        i < item->reads.count ? item->reads.items[i].value : tv_output(&item->fusion, i - item->reads.count);
    bytes += tv_counted_bytes(target, tv_type_bytes(array->type));
  }
  return bytes;
}

tv_read *tv_find_read(const tv_schedule_node *item, const tv_value *value) {
  for (int i = 0; i < item->reads.count; i++)
    if (item->reads.items[i].value == value)
      return &item->reads.items[i];
  return NULL;
}

void tv_add_read(tv_arena *arena, tv_schedule_node *item, tv_read read) {
  TV_PUSH(arena, &item->reads, read);
  TV_PUSH(arena, &item->fusion.inputs, read.value);
}

bool tv_may_overwrite(const tv_read *read, const tv_value *output) {
  return read->is_aligned && read->value->type->count == output->type->count &&
         (!read->sibling || tv_is_output(read->sibling, output));
}
