#include "compiler/fusion/schedule_node.h"

int tv_taken_operand_count(const tv_schedule_node *group) {
  return group->is_kernel ? tv_updated_operand_count(group->node) : group->node->operands.count;
}

int64_t tv_schedule_node_bytes(const tv_schedule_node *group, const tv_target *target) {
  int64_t bytes = 0;
  for (int i = 0; target->options.kernel_bytes && i < group->reads.count + tv_output_count(&group->fusion);
       i++) {
    const tv_value *array = i < group->reads.count ? group->reads.items[i].value
                                                   : tv_output(&group->fusion, i - group->reads.count);
    bytes += tv_counted_bytes(target, tv_type_bytes(array->type));
  }
  return bytes;
}

tv_read *tv_find_read(const tv_schedule_node *group, const tv_value *value) {
  for (int i = 0; i < group->reads.count; i++)
    if (group->reads.items[i].value == value)
      return &group->reads.items[i];
  return NULL;
}

void tv_add_read(tv_arena *arena, tv_schedule_node *group, tv_read read) {
  TV_PUSH(arena, &group->reads, read);
  TV_PUSH(arena, &group->fusion.inputs, read.value);
}

bool tv_may_overwrite(const tv_read *read, const tv_value *output) {
  return read->is_aligned && read->value->type->count == output->type->count &&
         (!read->strand || tv_is_output(read->strand, output));
}
