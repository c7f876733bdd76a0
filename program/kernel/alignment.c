#include "program/kernel/alignment.h"

// Whether an integer is surely a multiple of a power of two.
static bool is_multiple(const tv_inst *inst, int power, int depth) {
  if (inst->op == TV_K_CONSTANT)
    return inst->immediate % (uint64_t)power == 0;
  if (depth == 0)
    return false;
  tv_inst *const *operands = inst->operands;
  if (inst->op == TV_K_CONVERT)
    return !tv_is_float(operands[0]->type.element) && is_multiple(operands[0], power, depth - 1);
  if (inst->op == TV_K_MUL)
    return is_multiple(operands[1], power, depth - 1) || is_multiple(operands[0], power, depth - 1);
  return (inst->op == TV_K_ADD || inst->op == TV_K_MIN || inst->op == TV_K_MAX) &&
         is_multiple(operands[1], power, depth - 1) && is_multiple(operands[0], power, depth - 1);
}

// Buffers start on multiples of 64 bytes.
bool tv_is_aligned_access(const tv_inst *access, int lanes) {
  enum { DEEPEST_SEARCH = 12 };
  return lanes * tv_elements[access->type.element].bytes <= 64 &&
         is_multiple(access->operands[0], lanes, DEEPEST_SEARCH);
}
