// Everything is a varint, and an instruction refers to another by the difference of their ids.
#include "program/kernel/stored.h"

#include <string.h>

enum { HAS_IMMEDIATE = 1, HAS_PICKS = 2, HAS_BUFFER = 4, HAS_BODY = 8, FLAG_BITS = 4 };

// Zigzag encoding.
static uint64_t zigzag_encode(int difference) {
  return difference < 0 ? 2 * (uint64_t)-difference - 1 : 2 * (uint64_t)difference;
}

static int64_t zigzag_decode(uint64_t number) {
  return number & 1 ? -(int64_t)(number / 2) - 1 : (int64_t)(number / 2);
}

static void store_buffers(tv_text *to, tv_kernel_buffer *const *buffers, int count) {
  tv_append_varint(to, (uint64_t)count);
  for (int i = 0; i < count; i++) {
    tv_append_varint(to, 4 * (uint64_t)buffers[i]->element + 2 * (uint64_t)buffers[i]->is_invariant +
                             buffers[i]->is_written);
    tv_append_varint(to, (uint64_t)buffers[i]->scratch_offset);
  }
}

// The arguments come first, then the scratch.
static int number_of_buffer(const tv_kernel *kernel, const tv_kernel_buffer *buffer) {
  if (!buffer->is_scratch)
    return buffer->argument;
  int place = 0;
  while (kernel->scratch.items[place] != buffer)
    place++;
  return kernel->arguments.count + place;
}

static void store_block(tv_text *to, const tv_kernel *kernel, const tv_inst_block *block) {
  tv_append_varint(to, (uint64_t)block->insts.count);
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    int flags = (inst->immediate ? HAS_IMMEDIATE : 0) | (inst->picks ? HAS_PICKS : 0) |
                (inst->buffer ? HAS_BUFFER : 0) | (inst->body ? HAS_BODY : 0);
    tv_append_varint(to, zigzag_encode(inst->id - (i ? block->insts.items[i - 1]->id : 0)));
    tv_append_varint(to, inst->op);
    tv_append_varint(to, inst->type.element);
    tv_append_varint(to, (uint64_t)inst->type.lanes);
    tv_append_varint(to, (uint64_t)(inst->operand_count << FLAG_BITS | flags));
    for (int operand = 0; operand < inst->operand_count; operand++)
      tv_append_varint(to, zigzag_encode(inst->operands[operand]->id - inst->id));
    if (inst->immediate)
      tv_append_varint(to, inst->immediate);
    if (inst->picks)
      tv_text_append(to, inst->picks, (size_t)inst->type.lanes);
    if (inst->buffer)
      tv_append_varint(to, (uint64_t)number_of_buffer(kernel, inst->buffer));
    if (inst->body)
      store_block(to, kernel, inst->body);
  }
}

void tv_kernel_store(tv_text *to, const tv_kernel *kernel) {
  tv_append_varint(to, strlen(kernel->name));
  tv_text_append(to, kernel->name, strlen(kernel->name));
  tv_append_varint(to, (uint64_t)kernel->scratch_bytes);
  tv_append_varint(to, (uint64_t)kernel->task_count);
  tv_append_varint(to, (uint64_t)kernel->group_size);
  tv_append_varint(to, kernel->has_register_tile);
  tv_append_varint(to, (uint64_t)kernel->work);
  tv_append_varint(to, (uint64_t)kernel->inst_count);
  tv_text_append(to, &kernel->launch_count, sizeof kernel->launch_count);
  store_buffers(to, kernel->arguments.items, kernel->arguments.count);
  store_buffers(to, kernel->scratch.items, kernel->scratch.count);
  store_block(to, kernel, kernel->body);
}

typedef struct {
  tv_arena *arena;
  tv_bytes *from;
  tv_kernel *kernel;
  tv_inst *insts; // by id
} restoring;

static uint64_t take_number(const restoring *work) {
  uint64_t number;
  TV_CHECK(work->arena, tv_take_varint(work->from, &number));
  return number;
}

static int take_below(const restoring *work, int64_t limit) {
  uint64_t number = take_number(work);
  TV_CHECK(work->arena, number < (uint64_t)limit);
  return (int)number;
}

static const void *take_bytes(const restoring *work, size_t size) {
  tv_bytes taken;
  TV_CHECK(work->arena, tv_take_bytes(work->from, size, &taken));
  return taken.data;
}

static tv_inst *take_inst_near(const restoring *work, int id) {
  int64_t found = id + zigzag_decode(take_number(work) & UINT32_MAX);
  TV_CHECK(work->arena, found >= 0 && found < work->kernel->inst_count);
  work->insts[found].id = (int)found;
  return &work->insts[found];
}

static void restore_buffers(const restoring *work, bool are_scratch) {
  int count = take_below(work, INT32_MAX);
  for (int i = 0; i < count; i++) {
    tv_kernel_buffer *buffer = TV_NEW(work->arena, tv_kernel_buffer);
    int kind = take_below(work, 4 * TV_ELEMENT_COUNT);
    *buffer = (tv_kernel_buffer){(tv_element)(kind / 4),     kind & 1, are_scratch, are_scratch ? 0 : i,
                                 (int64_t)take_number(work), kind & 2};
    if (are_scratch)
      TV_PUSH(work->arena, &work->kernel->scratch, buffer);
    else
      TV_PUSH(work->arena, &work->kernel->arguments, buffer);
  }
}

static tv_kernel_buffer *take_buffer(const restoring *work) {
  const tv_kernel *kernel = work->kernel;
  int number = take_below(work, (int64_t)kernel->arguments.count + kernel->scratch.count);
  return number < kernel->arguments.count ? kernel->arguments.items[number]
                                          : kernel->scratch.items[number - kernel->arguments.count];
}

static tv_inst_block *restore_block(const restoring *work, tv_inst *owner) {
  tv_inst_block *block = TV_NEW(work->arena, tv_inst_block);
  if (owner)
    *block = (tv_inst_block){.parent = owner->block, .owner = owner, .depth = owner->block->depth + 1};
  block->insts.count = block->insts.capacity = take_below(work, work->kernel->inst_count + 1LL);
  block->insts.items = TV_NEW_ARRAY(work->arena, tv_inst *, block->insts.count);
  for (int i = 0; i < block->insts.count; i++) {
    tv_inst *inst = block->insts.items[i] = take_inst_near(work, i ? block->insts.items[i - 1]->id : 0);
    inst->block = block;
    inst->op = (tv_kernel_op)take_below(work, TV_K_COUNT);
    inst->type.element = (tv_element)take_below(work, TV_ELEMENT_COUNT);
    inst->type.lanes = take_below(work, TV_MAX_LANES + 1);
    int flags = take_below(work, (TV_MAX_LANES + 1) << FLAG_BITS);
    inst->operand_count = flags >> FLAG_BITS;
    inst->operands = TV_NEW_ARRAY(work->arena, tv_inst *, inst->operand_count);
    for (int operand = 0; operand < inst->operand_count; operand++)
      inst->operands[operand] = take_inst_near(work, inst->id);
    if (flags & HAS_IMMEDIATE)
      inst->immediate = take_number(work);
    if (flags & HAS_PICKS)
      inst->picks = take_bytes(work, (size_t)inst->type.lanes);
    if (flags & HAS_BUFFER)
      inst->buffer = take_buffer(work);
    if (flags & HAS_BODY)
      inst->body = restore_block(work, inst);
  }
  return block;
}

tv_kernel *tv_kernel_restore(tv_arena *arena, tv_bytes *from) {
  tv_kernel *kernel = TV_NEW(arena, tv_kernel);
  restoring work = {arena, from, kernel, NULL};
  size_t name_length = take_number(&work);
  kernel->name = tv_arena_string(arena, take_bytes(&work, name_length), name_length);
  kernel->scratch_bytes = (int64_t)take_number(&work);
  kernel->task_count = (int64_t)take_number(&work);
  kernel->group_size = take_below(&work, INT32_MAX);
  kernel->has_register_tile = take_below(&work, 2);
  kernel->work = (int64_t)take_number(&work);
  kernel->inst_count = take_below(&work, INT32_MAX);
  memcpy(&kernel->launch_count, take_bytes(&work, sizeof(double)), sizeof(double));
  restore_buffers(&work, false);
  restore_buffers(&work, true);
  work.insts = TV_NEW_ARRAY(arena, tv_inst, kernel->inst_count);
  kernel->body = restore_block(&work, NULL);
  return kernel;
}
