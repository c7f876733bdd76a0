// Prints kernels, and builds their cache keys.
#include "program/kernel/kernel.h"

#include "base/protobuf.h"

#include <inttypes.h>

const tv_kernel_op_info tv_kernel_ops[TV_K_COUNT] = {
#define TV_KERNEL_OP(id, name, op_class) {name, TV_K_CLASS_##op_class},
#include "program/kernel/kernel.def"
#undef TV_KERNEL_OP
};

bool tv_inst_has_value(const tv_inst *inst) {
  return tv_kernel_ops[inst->op].op_class != TV_K_CLASS_EFFECT || inst->op == TV_K_LOAD ||
         inst->op == TV_K_VARIABLE || inst->op == TV_K_GET || inst->op == TV_K_FOR ||
         inst->op == TV_K_SHUFFLE_XOR || inst->op == TV_K_MMA;
}

static void print_inst(tv_text *text, const tv_inst *inst) {
  tv_element element = inst->type.element;
  if (tv_inst_has_value(inst))
    tv_text_printf(text, "%%%d: %dx%s = ", inst->id, inst->type.lanes, tv_elements[element].name);
  tv_text_printf(text, "%s", tv_kernel_ops[inst->op].name);
  if (inst->buffer && inst->buffer->is_scratch)
    tv_text_printf(text, " scratch+%" PRId64, inst->buffer->scratch_offset);
  else if (inst->buffer)
    tv_text_printf(text, " argument%d", inst->buffer->argument);
  for (int i = 0; i < inst->operand_count; i++)
    tv_text_printf(text, " %%%d", inst->operands[i]->id);
  for (int lane = 0; inst->picks && lane < inst->type.lanes; lane++)
    tv_text_printf(text, " %d", inst->picks[lane]);
  if (inst->op == TV_K_DOT)
    tv_text_printf(text, " %s %s", tv_elements[tv_integer_dots[inst->immediate].elements[0]].name,
                   tv_elements[tv_integer_dots[inst->immediate].elements[1]].name);
  if (inst->op == TV_K_MMA)
    tv_text_printf(text, " %s %s", tv_matrix_engines[inst->immediate].family->name,
                   tv_engine_type_name(&tv_matrix_engines[inst->immediate]));
  if (inst->op == TV_K_CONSTANT && tv_is_float(element))
    tv_text_printf(text, " %.9g", tv_decode_real(element, inst->immediate));
  else if (inst->op == TV_K_CONSTANT)
    tv_text_printf(text, " %" PRId64, tv_decode_integer(element, inst->immediate));
  tv_text_printf(text, "\n");
}

static void print_block(tv_text *text, const tv_inst_block *block) {
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    tv_text_printf(text, "%*s", 2 * block->depth + 2, "");
    print_inst(text, inst);
    if (inst->body)
      print_block(text, inst->body);
  }
}

void tv_kernel_print(tv_text *text, const tv_kernel *kernel) {
  tv_text_printf(text, "kernel %s(", kernel->name);
  for (int i = 0; i < kernel->arguments.count; i++) {
    const tv_kernel_buffer *buffer = kernel->arguments.items[i];
    tv_text_printf(text, "%s%s%s", i ? ", " : "", buffer->is_written ? "out " : "",
                   tv_elements[buffer->element].name);
  }
  tv_text_printf(text, "), %" PRId64 " tasks", kernel->task_count);
  if (kernel->group_size)
    tv_text_printf(text, " of %d work-items", kernel->group_size);
  tv_text_printf(text, ", %" PRId64 " bytes of scratch\n", kernel->scratch_bytes);
  print_block(text, kernel->body);
}

static void append_block(tv_text *key, const tv_inst_block *block) {
  tv_append_varint(key, (uint64_t)block->insts.count);
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    const uint8_t head[] = {inst->op, inst->type.element, (uint8_t)inst->type.lanes,
                            (uint8_t)inst->operand_count};
    tv_text_append(key, head, sizeof head);
    for (int operand = 0; operand < inst->operand_count; operand++)
      tv_append_varint(key, (uint64_t)inst->operands[operand]->id);
    const tv_kernel_buffer *buffer = inst->buffer;
    if (buffer)
      tv_append_varint(key,
                       (uint64_t)(buffer->is_scratch ? buffer->scratch_offset + 1 : 2LL * buffer->argument));
    tv_append_varint(key, inst->immediate);
    if (inst->picks)
      tv_text_append(key, inst->picks, (size_t)inst->type.lanes);
    if (inst->body)
      append_block(key, inst->body);
  }
}

void tv_kernel_append_key(tv_text *key, const tv_kernel *kernel) {
  tv_append_varint(key, (uint64_t)kernel->scratch_bytes);
  tv_append_varint(key, (uint64_t)kernel->group_size);
  tv_append_varint(key, kernel->has_register_tile);
  tv_append_varint(key, (uint64_t)kernel->arguments.count);
  for (int i = 0; i < kernel->arguments.count; i++) {
    const tv_kernel_buffer *buffer = kernel->arguments.items[i];
    tv_append_varint(key,
                     4 * (uint64_t)buffer->element + 2 * (uint64_t)buffer->is_invariant + buffer->is_written);
  }
  append_block(key, kernel->body);
}
