// Edits a clone in place. Building it anew would hoist its instructions out of a predicate.
#include "program/kernel/editing.h"

#include "program/kernel/builder.h"

static bool is_on_argument(const tv_inst *inst, int argument) {
  return inst->buffer && !inst->buffer->is_scratch && (argument < 0 || inst->buffer->argument == argument);
}

static bool block_has(const tv_inst_block *block, tv_kernel_op op, int argument) {
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    if ((inst->op == op && (op == TV_K_BARRIER || is_on_argument(inst, argument))) ||
        (inst->body && block_has(inst->body, op, argument)))
      return true;
  }
  return false;
}

bool tv_kernel_accesses(const tv_kernel *kernel, tv_kernel_op op, int argument) {
  return block_has(kernel->body, op, argument);
}

static void remove_stores(tv_inst_block *block, int argument) {
  int kept = 0;
  for (int i = 0; i < block->insts.count; i++) {
    tv_inst *inst = block->insts.items[i];
    if (inst->body)
      remove_stores(inst->body, argument);
    if (inst->op == TV_K_LOAD || !is_on_argument(inst, argument))
      block->insts.items[kept++] = inst;
  }
  block->insts.count = kept;
}

tv_kernel *tv_kernel_without_stores(tv_arena *arena, const tv_kernel *kernel, int argument) {
  tv_kernel *copy = tv_kernel_clone(arena, kernel);
  remove_stores(copy->body, argument);
  tv_kernel_finish(&(tv_kernel_builder){.arena = arena, .kernel = copy, .block = copy->body});
  tv_kernel_buffer **arguments = copy->arguments.items;
  arguments[argument]->is_written = false;
  if (tv_kernel_accesses(copy, TV_K_LOAD, argument))
    return copy;
  copy->arguments.count--;
  for (int i = argument; i < copy->arguments.count; i++) {
    arguments[i] = arguments[i + 1];
    arguments[i]->argument = i;
  }
  return copy;
}

static void attach(tv_inst *inst, tv_inst_block *block) {
  inst->block = block;
  if (!inst->body)
    return;
  inst->body->parent = block;
  inst->body->depth = block->depth + 1;
  for (int i = 0; i < inst->body->insts.count; i++)
    attach(inst->body->insts.items[i], inst->body);
}

static void append(tv_kernel_builder *builder, tv_inst *inst) {
  attach(inst, builder->block);
  TV_PUSH(builder->arena, &builder->block->insts, inst);
}

// Predicates what lies between the barriers, and leaves those under no new branch. Values then come from
// skipped work, so they must decide no address and no trip count.
static void append_around_barriers(tv_kernel_builder *builder, tv_inst_block from, tv_inst *runs) {
  for (int i = 0; i < from.insts.count; i++) {
    tv_inst *inst = from.insts.items[i], **operands = inst->operands;
    bool has_barrier = inst->body && block_has(inst->body, TV_K_BARRIER, -1);
    bool is_skipped = inst->body ? !has_barrier : inst->op == TV_K_STORE;
    if (inst->op == TV_K_LOAD)
      operands[0] = tv_k_select(builder, runs, operands[0], tv_k_index(builder, 0));
    else if (inst->op == TV_K_BREAK_UNLESS)
      operands[0] = tv_k_binary(builder, TV_K_AND, runs, operands[0]);
    else if (inst->op == TV_K_FOR && has_barrier &&
             (operands[0]->op != TV_K_CONSTANT || operands[1]->op != TV_K_CONSTANT))
      operands[1] = tv_k_select(builder, runs, operands[1], operands[0]);
    if (has_barrier) {
      tv_inst_block *outer = builder->block, body = *inst->body;
      *inst->body = (tv_inst_block){.parent = outer, .owner = inst, .depth = body.depth};
      inst->block = outer;
      builder->block = inst->body;
      append_around_barriers(builder, body, runs);
      builder->block = outer;
    }
    if (is_skipped)
      tv_k_if(builder, runs);
    append(builder, inst);
    if (is_skipped)
      tv_k_end(builder);
  }
}

tv_kernel *tv_kernel_predicated(tv_arena *arena, const tv_kernel *kernel, bool forbids_guarded_barriers) {
  tv_kernel *copy = tv_kernel_clone(arena, kernel);
  const tv_inst_block *work = copy->body;
  tv_kernel_builder builder = {.arena = arena, .kernel = copy};
  copy->body = builder.block = TV_NEW(arena, tv_inst_block);
  tv_inst *flag = tv_k_load(&builder, tv_k_argument(&builder, TV_U8, false), tv_k_index(&builder, 0), 1);
  tv_inst *runs = tv_k_convert(&builder, flag, TV_BOOL);
  if (forbids_guarded_barriers && block_has(work, TV_K_BARRIER, -1)) {
    append_around_barriers(&builder, *work, runs);
  } else {
    tv_k_if(&builder, runs);
    for (int i = 0; i < work->insts.count; i++)
      append(&builder, work->insts.items[i]);
  }
  return tv_kernel_finish(&builder);
}
