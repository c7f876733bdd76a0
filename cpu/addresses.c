#include "cpu/addresses.h"

typedef struct tv_linear_index {
  uint64_t constant;
  int count;
  tv_term terms[]; // in the order of their values' ids, which puts outer blocks first
} linear_index;

static linear_index *create_index(const tv_address_plan *plan, uint64_t constant, int capacity) {
  linear_index *index = tv_arena_allocate(plan->arena, 1, sizeof *index + (size_t)capacity * sizeof(tv_term));
  index->constant = constant;
  return index;
}

// a + factor * b
static linear_index *combine(const tv_address_plan *plan, const linear_index *a, uint64_t factor,
                             const linear_index *b) {
  linear_index *sum = create_index(plan, a->constant + factor * b->constant, a->count + b->count);
  for (int i = 0, j = 0; i < a->count || j < b->count;) {
    bool is_a_first = j == b->count || (i < a->count && a->terms[i].value->id <= b->terms[j].value->id);
    tv_term next = is_a_first ? a->terms[i++] : (tv_term){b->terms[j].value, 0};
    if (j < b->count && b->terms[j].value == next.value)
      next.factor += factor * b->terms[j++].factor;
    if (next.factor)
      sum->terms[sum->count++] = next;
  }
  return sum;
}

// NULL unless the instruction is linear in its operands.
static const linear_index *combine_operands(const tv_address_plan *plan, const tv_inst *inst) {
  static const linear_index zero = {0};
  if (inst->op == TV_K_CONSTANT)
    return create_index(plan, inst->immediate, 0);
  if (inst->op != TV_K_ADD && inst->op != TV_K_SUB && inst->op != TV_K_MUL)
    return NULL;
  const linear_index *a = plan->indices[inst->operands[0]->id];
  const linear_index *b = plan->indices[inst->operands[1]->id];
  if (inst->op != TV_K_MUL)
    return combine(plan, a, inst->op == TV_K_ADD ? 1 : UINT64_MAX, b);
  if (a->count && b->count)
    return NULL;
  return a->count ? combine(plan, &zero, b->constant, a) : combine(plan, &zero, a->constant, b);
}

static const linear_index *linearize(const tv_address_plan *plan, const tv_inst *inst) {
  const linear_index *combined = combine_operands(plan, inst);
  if (combined && combined->count <= TV_MAX_TERMS)
    return combined;
  linear_index *itself = create_index(plan, 0, 1);
  itself->terms[itself->count++] = (tv_term){inst, 1};
  return itself;
}

static void linearize_block(const tv_address_plan *plan, const tv_inst_block *block) {
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    if (inst->type.element == TV_I64 && inst->type.lanes == 1)
      plan->indices[inst->id] = linearize(plan, inst);
    if (inst->body)
      linearize_block(plan, inst->body);
  }
}

// Users come after what they use, so one walk backwards finds all.
static void find_needed(const tv_address_plan *plan, const tv_inst_block *block) {
  for (int i = block->insts.count - 1; i >= 0; i--) {
    const tv_inst *inst = block->insts.items[i];
    plan->is_needed[inst->id] |= tv_kernel_ops[inst->op].op_class == TV_K_CLASS_EFFECT;
    if (!plan->is_needed[inst->id])
      continue;
    if (inst->body)
      find_needed(plan, inst->body);
    for (int operand = inst->buffer ? 1 : 0; operand < inst->operand_count; operand++)
      plan->is_needed[inst->operands[operand]->id] = true;
    if (!inst->buffer)
      continue;
    const linear_index *index = plan->indices[inst->operands[0]->id];
    TV_CHECK(plan->arena, index);
    for (int t = 0; t < index->count; t++)
      plan->is_needed[index->terms[t].value->id] = true;
  }
}

tv_address_plan tv_plan_addresses(tv_arena *arena, const tv_kernel *kernel) {
  tv_address_plan plan = {.arena = arena,
                          .indices = TV_NEW_ARRAY(arena, const linear_index *, kernel->inst_count),
                          .is_needed = TV_NEW_ARRAY(arena, bool, kernel->inst_count)};
  linearize_block(&plan, kernel->body);
  find_needed(&plan, kernel->body);
  return plan;
}

int64_t tv_known_trip_count(const tv_address_plan *plan, const tv_inst *loop) {
  const linear_index *begin = plan->indices[loop->operands[0]->id];
  const linear_index *end = plan->indices[loop->operands[1]->id];
  const linear_index *trip_count = begin ? combine(plan, end, UINT64_MAX, begin) : NULL;
  return trip_count && !trip_count->count && trip_count->constant <= INT64_MAX ? (int64_t)trip_count->constant
                                                                               : 0;
}

tv_byte_offset tv_offset_of_access(const tv_address_plan *plan, const tv_inst *access) {
  const linear_index *index = plan->indices[access->operands[0]->id];
  uint64_t element_bytes = (uint64_t)tv_elements[access->buffer->element].bytes;
  tv_byte_offset offset = {.constant =
                               (uint64_t)access->buffer->scratch_offset + index->constant * element_bytes,
                           .count = index->count};
  for (int i = 0; i < index->count; i++)
    offset.terms[i] = (tv_term){index->terms[i].value, index->terms[i].factor * element_bytes};
  return offset;
}

const tv_inst_block *tv_defining_block(tv_term term) {
  return term.value->op == TV_K_FOR ? term.value->body : term.value->block;
}

void **tv_partial_address(tv_address_plan *plan, const void *pointer, tv_term term) {
  const uint64_t key[] = {(uintptr_t)pointer, (uintptr_t)term.value, term.factor};
  return tv_map_place(plan->arena, &plan->partial_addresses, key, sizeof key);
}
