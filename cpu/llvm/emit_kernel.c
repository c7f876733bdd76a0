// A kernel's function, memory accesses and control flow as LLVM IR. Variables become phis on the way, so
// no LLVM pass has to run before the code generator.
#include "cpu/llvm/emitter.h"

#include "device/device.h"

#include <string.h>

enum { PARAMETER_ARGUMENTS, PARAMETER_SCRATCH, PARAMETER_TASK, PARAMETER_COUNT };

typedef TV_LIST(const tv_inst *) variable_list;

// A block where paths meet, with a phi for each variable that may differ between them.
typedef struct {
  LLVMBasicBlockRef block;
  variable_list variables;
  LLVMValueRef *phis;
} junction;

static void emit_block(tv_llvm_emitter *emitter, const tv_inst_block *block, const junction *loop_exit);

static LLVMValueRef operand(const tv_llvm_emitter *emitter, const tv_inst *inst, int index) {
  return emitter->values[inst->operands[index]->id];
}

static LLVMValueRef integer(const tv_llvm_emitter *emitter, tv_element element, int64_t value) {
  return LLVMConstInt(tv_llvm_type(emitter, element, 1), (uint64_t)value, true);
}

static LLVMValueRef index_constant(const tv_llvm_emitter *emitter, uint64_t value) {
  return LLVMConstInt(LLVMInt64TypeInContext(emitter->context), value, false);
}

static LLVMValueRef add_bytes(tv_llvm_emitter *emitter, LLVMValueRef pointer, LLVMValueRef bytes) {
  return LLVMBuildGEP2(emitter->builder, LLVMInt8TypeInContext(emitter->context), pointer, &bytes, 1, "");
}

static LLVMValueRef add_offset(tv_llvm_emitter *emitter, LLVMValueRef pointer, uint64_t bytes) {
  return bytes ? add_bytes(emitter, pointer, index_constant(emitter, bytes)) : pointer;
}

static LLVMValueRef add_term(tv_llvm_emitter *emitter, const tv_inst *access, LLVMValueRef pointer,
                             tv_term added) {
  void **sum = tv_partial_address(&emitter->plan, pointer, added);
  if (*sum)
    return *sum;
  const tv_inst_block *definition = tv_defining_block(added);
  LLVMBasicBlockRef current = LLVMGetInsertBlock(emitter->builder);
  if (definition != access->block) {
    const tv_inst_block *inner = access->block;
    while (inner->parent != definition)
      inner = inner->parent;
    LLVMPositionBuilderBefore(emitter->builder,
                              LLVMGetBasicBlockTerminator(emitter->entries[inner->owner->id]));
  }
  void **product = tv_partial_address(&emitter->plan, NULL, added);
  if (!*product)
    *product = LLVMBuildMul(emitter->builder, emitter->values[added.value->id],
                            index_constant(emitter, added.factor), "");
  *sum = add_bytes(emitter, pointer, *product);
  LLVMPositionBuilderAtEnd(emitter->builder, current);
  return *sum;
}

static LLVMValueRef address_of(tv_llvm_emitter *emitter, const tv_inst *access) {
  const tv_kernel_buffer *buffer = access->buffer;
  LLVMValueRef pointer = buffer->is_scratch ? emitter->scratch : emitter->arguments[buffer->argument];
  tv_byte_offset offset = tv_offset_of_access(&emitter->plan, access);
  for (int i = 0; i < offset.count; i++)
    pointer = add_term(emitter, access, pointer, offset.terms[i]);
  return add_offset(emitter, pointer, offset.constant);
}

static LLVMValueRef emit_load(tv_llvm_emitter *emitter, const tv_inst *inst) {
  LLVMTypeRef type = tv_llvm_type(emitter, inst->type.element, inst->type.lanes);
  LLVMValueRef load = LLVMBuildLoad2(emitter->builder, type, address_of(emitter, inst), "");
  LLVMSetAlignment(load, tv_elements[inst->type.element].bytes);
  return tv_llvm_resize(emitter, load, tv_llvm_lanes(inst->type.lanes));
}

static void emit_store(tv_llvm_emitter *emitter, const tv_inst *inst) {
  LLVMValueRef value = tv_llvm_resize(emitter, operand(emitter, inst, 1), inst->type.lanes);
  LLVMValueRef store = LLVMBuildStore(emitter->builder, value, address_of(emitter, inst));
  LLVMSetAlignment(store, tv_elements[inst->type.element].bytes);
}

static void emit_prefetch(tv_llvm_emitter *emitter, const tv_inst *inst) {
  enum { FOR_READING = 0, INTO_EVERY_CACHE = 3, OF_DATA = 1 };
  LLVMValueRef operands[] = {address_of(emitter, inst), integer(emitter, TV_I32, FOR_READING),
                             integer(emitter, TV_I32, INTO_EVERY_CACHE), integer(emitter, TV_I32, OF_DATA)};
  tv_llvm_intrinsic(emitter, "llvm.prefetch", operands, TV_COUNT_OF(operands));
}

// Lists the variables from outside `owner` that are set in `block`. Instructions are numbered in order.
static void list_set_variables(tv_llvm_emitter *emitter, const tv_inst *owner, const tv_inst_block *block,
                               variable_list *variables) {
  TV_CHECK(emitter->arena, block);
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    if (inst->body)
      list_set_variables(emitter, owner, inst->body, variables);
    if (inst->op != TV_K_SET || inst->operands[0]->id > owner->id)
      continue;
    int place = 0;
    while (place < variables->count && variables->items[place] != inst->operands[0])
      place++;
    if (place == variables->count)
      TV_PUSH(emitter->arena, variables, inst->operands[0]);
  }
}

static variable_list set_variables(tv_llvm_emitter *emitter, const tv_inst *owner) {
  variable_list variables = {0};
  list_set_variables(emitter, owner, owner->body, &variables);
  return variables;
}

static junction create_junction(tv_llvm_emitter *emitter, variable_list variables) {
  junction result = {LLVMAppendBasicBlockInContext(emitter->context, emitter->function, ""), variables,
                     TV_NEW_ARRAY(emitter->arena, LLVMValueRef, variables.count)};
  LLVMBasicBlockRef current = LLVMGetInsertBlock(emitter->builder);
  LLVMPositionBuilderAtEnd(emitter->builder, result.block);
  for (int i = 0; i < variables.count; i++)
    result.phis[i] = LLVMBuildPhi(emitter->builder, LLVMTypeOf(emitter->values[variables.items[i]->id]), "");
  LLVMPositionBuilderAtEnd(emitter->builder, current);
  return result;
}

// Records that the current block branches to the junction, and gives the block to branch to.
static LLVMBasicBlockRef edge_to(tv_llvm_emitter *emitter, const junction *target) {
  LLVMBasicBlockRef current = LLVMGetInsertBlock(emitter->builder);
  for (int i = 0; i < target->variables.count; i++)
    LLVMAddIncoming(target->phis[i], &emitter->values[target->variables.items[i]->id], &current, 1);
  return target->block;
}

static void continue_at(tv_llvm_emitter *emitter, const junction *target) {
  LLVMMoveBasicBlockAfter(target->block, LLVMGetInsertBlock(emitter->builder));
  LLVMPositionBuilderAtEnd(emitter->builder, target->block);
  for (int i = 0; i < target->variables.count; i++)
    emitter->values[target->variables.items[i]->id] = target->phis[i];
}

static void leave_unless(tv_llvm_emitter *emitter, LLVMValueRef condition, const junction *exit) {
  junction next = create_junction(emitter, (variable_list){0});
  LLVMBuildCondBr(emitter->builder, condition, next.block, edge_to(emitter, exit));
  continue_at(emitter, &next);
}

static void emit_if(tv_llvm_emitter *emitter, const tv_inst *inst) {
  junction after = create_junction(emitter, set_variables(emitter, inst));
  leave_unless(emitter, operand(emitter, inst, 0), &after);
  emit_block(emitter, inst->body, NULL);
  LLVMBuildBr(emitter->builder, edge_to(emitter, &after));
  continue_at(emitter, &after);
}

static void emit_loop(tv_llvm_emitter *emitter, const tv_inst *inst) {
  junction top = create_junction(emitter, set_variables(emitter, inst));
  junction after = create_junction(emitter, top.variables);
  LLVMBuildBr(emitter->builder, edge_to(emitter, &top));
  continue_at(emitter, &top);
  emit_block(emitter, inst->body, &after);
  LLVMBuildBr(emitter->builder, edge_to(emitter, &top));
  continue_at(emitter, &after);
}

// LLVM takes every loop for some 32 iterations, and spills what that makes look least used. So it would spill
// a micro-kernel's accumulator to keep a constant of a deeper loop nest, such as the packing. Branch weights
// make an innermost loop with many accumulators outweigh those.
static void weigh_micro_kernel(tv_llvm_emitter *emitter, const tv_inst *loop, variable_list variables,
                               LLVMValueRef back_edge) {
  enum { LEAST_ACCUMULATORS = 9, ITERATIONS = 1 << 16 };
  int accumulators = 0;
  for (int i = 0; i < variables.count; i++)
    accumulators += variables.items[i]->type.lanes > 1;
  if (accumulators < LEAST_ACCUMULATORS)
    return;
  for (int i = 0; i < loop->body->insts.count; i++)
    if (loop->body->insts.items[i]->body)
      return;
  LLVMContextRef context = emitter->context;
  static const char name[] = "branch_weights", kind[] = "prof";
  LLVMMetadataRef weights[] = {LLVMMDStringInContext2(context, name, strlen(name)),
                               LLVMValueAsMetadata(integer(emitter, TV_I32, ITERATIONS)),
                               LLVMValueAsMetadata(integer(emitter, TV_I32, 1))};
  LLVMSetMetadata(back_edge, LLVMGetMDKindIDInContext(context, kind, strlen(kind)),
                  LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, weights, TV_COUNT_OF(weights))));
}

// A rotated loop: the test is at the bottom, with a guard on entry unless the trip count is known.
static void emit_for(tv_llvm_emitter *emitter, const tv_inst *inst) {
  LLVMBuilderRef builder = emitter->builder;
  tv_element element = inst->type.element;
  LLVMValueRef begin = operand(emitter, inst, 0);
  LLVMValueRef end = operand(emitter, inst, 1);
  junction top = create_junction(emitter, set_variables(emitter, inst));
  junction after = create_junction(emitter, top.variables);
  LLVMBasicBlockRef entry = LLVMGetInsertBlock(builder);
  if (tv_known_trip_count(&emitter->plan, inst) > 0) {
    LLVMBuildBr(builder, edge_to(emitter, &top));
  } else {
    LLVMValueRef runs =
        LLVMBuildICmp(builder, tv_is_signed(element) ? LLVMIntSLT : LLVMIntULT, begin, end, "");
    LLVMBuildCondBr(builder, runs, edge_to(emitter, &top), edge_to(emitter, &after));
  }
  continue_at(emitter, &top);
  LLVMValueRef counter = emitter->values[inst->id] = LLVMBuildPhi(builder, LLVMTypeOf(begin), "");
  emit_block(emitter, inst->body, NULL);

  LLVMValueRef next = LLVMBuildAdd(builder, counter, integer(emitter, element, 1), "");
  LLVMAddIncoming(counter, (LLVMValueRef[]){begin, next},
                  (LLVMBasicBlockRef[]){entry, LLVMGetInsertBlock(builder)}, 2);
  weigh_micro_kernel(emitter, inst, top.variables,
                     LLVMBuildCondBr(builder, LLVMBuildICmp(builder, LLVMIntNE, next, end, ""),
                                     edge_to(emitter, &top), edge_to(emitter, &after)));
  continue_at(emitter, &after);
}

static void emit_inst(tv_llvm_emitter *emitter, const tv_inst *inst, const junction *loop_exit) {
  LLVMValueRef *value = &emitter->values[inst->id];
  emitter->entries[inst->id] = LLVMGetInsertBlock(emitter->builder);
  switch (inst->op) {
  case TV_K_TASK:
    *value = LLVMGetParam(emitter->function, PARAMETER_TASK);
    break;
  case TV_K_LOAD:
    *value = emit_load(emitter, inst);
    break;
  case TV_K_STORE:
    emit_store(emitter, inst);
    break;
  case TV_K_PREFETCH:
    emit_prefetch(emitter, inst);
    break;
  case TV_K_BARRIER: // a compiler fence, which takes no instruction
    LLVMBuildFence(emitter->builder, LLVMAtomicOrderingSequentiallyConsistent, true, "");
    break;
  case TV_K_VARIABLE:
  case TV_K_GET:
    *value = operand(emitter, inst, 0);
    break;
  case TV_K_SET:
    emitter->values[inst->operands[0]->id] = operand(emitter, inst, 1);
    break;
  case TV_K_FOR:
    emit_for(emitter, inst);
    break;
  case TV_K_LOOP:
    emit_loop(emitter, inst);
    break;
  case TV_K_BREAK_UNLESS:
    TV_CHECK(emitter->arena, loop_exit);
    leave_unless(emitter, operand(emitter, inst, 0), loop_exit);
    break;
  case TV_K_IF:
    emit_if(emitter, inst);
    break;
  default:
    *value = tv_llvm_arithmetic(emitter, inst);
  }
}

static void emit_block(tv_llvm_emitter *emitter, const tv_inst_block *block, const junction *loop_exit) {
  TV_CHECK(emitter->arena, block);
  for (int i = 0; i < block->insts.count; i++)
    if (emitter->plan.is_needed[block->insts.items[i]->id])
      emit_inst(emitter, block->insts.items[i], loop_exit);
}

// Kernels read the caller's tv_address array themselves, so a launch copies nothing.
static LLVMValueRef emit_argument(tv_llvm_emitter *emitter, int index) {
  LLVMValueRef addresses = LLVMGetParam(emitter->function, PARAMETER_ARGUMENTS);
  size_t start = (size_t)index * sizeof(tv_address);
  LLVMValueRef handle_place = add_offset(emitter, addresses, start + offsetof(tv_address, handle));
  LLVMValueRef offset_place = add_offset(emitter, addresses, start + offsetof(tv_address, offset));
  LLVMValueRef handle = LLVMBuildLoad2(emitter->builder, LLVMTypeOf(addresses), handle_place, "");
  LLVMValueRef offset = LLVMBuildLoad2(emitter->builder, tv_llvm_type(emitter, TV_I64, 1), offset_place, "");
  return LLVMBuildGEP2(emitter->builder, tv_llvm_type(emitter, TV_U8, 1), handle, &offset, 1, "");
}

static void add_attribute(tv_llvm_emitter *emitter, const char *name) {
  unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
  LLVMAddAttributeAtIndex(emitter->function, LLVMAttributeFunctionIndex,
                          LLVMCreateEnumAttribute(emitter->context, kind, 0));
}

void tv_llvm_kernel(tv_llvm_emitter *emitter, const tv_kernel *kernel, const char *name) {
  LLVMContextRef context = emitter->context;
  LLVMTypeRef parameters[PARAMETER_COUNT] = {[PARAMETER_ARGUMENTS] = LLVMPointerTypeInContext(context, 0),
                                             [PARAMETER_SCRATCH] = LLVMPointerTypeInContext(context, 0),
                                             [PARAMETER_TASK] = LLVMInt64TypeInContext(context)};
  LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(context), parameters, PARAMETER_COUNT, false);
  emitter->function = LLVMAddFunction(emitter->module, name, type);
  add_attribute(emitter, "nounwind");
  LLVMPositionBuilderAtEnd(emitter->builder, LLVMAppendBasicBlockInContext(context, emitter->function, ""));

  emitter->values = TV_NEW_ARRAY(emitter->arena, LLVMValueRef, kernel->inst_count);
  emitter->entries = TV_NEW_ARRAY(emitter->arena, LLVMBasicBlockRef, kernel->inst_count);
  emitter->scratch = LLVMGetParam(emitter->function, PARAMETER_SCRATCH);
  emitter->arguments = TV_NEW_ARRAY(emitter->arena, LLVMValueRef, kernel->arguments.count);
  for (int i = 0; i < kernel->arguments.count; i++)
    emitter->arguments[i] = emit_argument(emitter, i);
  emitter->plan = tv_plan_addresses(emitter->arena, kernel);
  emit_block(emitter, kernel->body, NULL);
  LLVMBuildRetVoid(emitter->builder);
}
