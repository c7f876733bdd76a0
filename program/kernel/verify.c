// One walk in program order: dominance by a table of the values in scope, and types by a table of signatures.
#include "program/kernel/verify.h"

#include "base/integers.h"

#include <string.h>

enum {
  BOOLS = 1 << TV_KIND_BOOL,
  INTEGERS = 1 << TV_KIND_SIGNED | 1 << TV_KIND_UNSIGNED,
  FLOATS = 1 << TV_KIND_FLOAT,
  NUMBERS = INTEGERS | FLOATS,
  ANY = BOOLS | NUMBERS,
};

// `operands` has a letter for each operand: `=` the instruction's type, `i` an index, `b` a scalar bool, `m`
// a bool for each lane, `l` any element for each lane, `v` a variable, `*` what the instruction's own rule
// allows. It is NULL where their number varies. `kinds` are those that the instruction's element may have.
static const struct {
  const char *operands;
  unsigned kinds;
} signatures[TV_K_COUNT] = {
    [TV_K_CONSTANT] = {"", ANY},
    [TV_K_TASK] = {"", INTEGERS},
    [TV_K_WORK_ITEM] = {"", INTEGERS},
    [TV_K_ADD] = {"==", NUMBERS},
    [TV_K_SUB] = {"==", NUMBERS},
    [TV_K_MUL] = {"==", NUMBERS},
    [TV_K_DIV] = {"==", NUMBERS},
    [TV_K_REM] = {"==", INTEGERS},
    [TV_K_MIN] = {"==", NUMBERS},
    [TV_K_MAX] = {"==", NUMBERS},
    [TV_K_AND] = {"==", BOOLS | INTEGERS},
    [TV_K_OR] = {"==", BOOLS | INTEGERS},
    [TV_K_XOR] = {"==", BOOLS | INTEGERS},
    [TV_K_SHL] = {"==", INTEGERS},
    [TV_K_SHR] = {"==", INTEGERS},
    [TV_K_POPCOUNT] = {"=", INTEGERS},
    [TV_K_CLZ] = {"=", INTEGERS},
    [TV_K_NEG] = {"=", FLOATS},
    [TV_K_ABS] = {"=", FLOATS},
    [TV_K_SQRT] = {"=", FLOATS},
    [TV_K_FLOOR] = {"=", FLOATS},
    [TV_K_CEIL] = {"=", FLOATS},
    [TV_K_TRUNC] = {"=", FLOATS},
    [TV_K_RINT] = {"=", FLOATS},
    [TV_K_FMA] = {"===", FLOATS},
    [TV_K_EQ] = {"ll", BOOLS},
    [TV_K_NE] = {"ll", BOOLS},
    [TV_K_LT] = {"ll", BOOLS},
    [TV_K_LE] = {"ll", BOOLS},
    [TV_K_SELECT] = {"m==", ANY},
    [TV_K_CONVERT] = {"l", NUMBERS},
    [TV_K_BITCAST] = {"l", NUMBERS},
    [TV_K_VECTOR] = {NULL, ANY},
    [TV_K_SHUFFLE] = {NULL, ANY},
    [TV_K_SIN] = {"=", FLOATS},
    [TV_K_COS] = {"=", FLOATS},
    [TV_K_TAN] = {"=", FLOATS},
    [TV_K_POW] = {"==", FLOATS},
    [TV_K_MUL_PAIRS] = {"==", INTEGERS},
    [TV_K_DOT] = {"===", INTEGERS},
    [TV_K_PERMUTE] = {"=*", FLOATS},
    [TV_K_LOAD] = {"i", NUMBERS},
    [TV_K_SHUFFLE_XOR] = {"=", INTEGERS},
    [TV_K_VARIABLE] = {"=", ANY},
    [TV_K_GET] = {"v", ANY},
    [TV_K_FOR] = {"==", INTEGERS},
    [TV_K_STORE] = {"i=", NUMBERS},
    [TV_K_PREFETCH] = {"i", ANY},
    [TV_K_BARRIER] = {"", ANY},
    [TV_K_SET] = {"v=", ANY},
    [TV_K_LOOP] = {"", ANY},
    [TV_K_BREAK_UNLESS] = {"b", ANY},
    [TV_K_IF] = {"b", ANY},
    [TV_K_PACK] = {"*", INTEGERS},
    [TV_K_MMA] = {"**=", NUMBERS},
};

typedef struct {
  const tv_kernel *kernel;
  const tv_inst **in_scope; // by id
  bool *is_defined;
} verifier;

static bool has_type(const tv_inst *inst, tv_element element, int lanes) {
  return inst->type.element == element && inst->type.lanes == lanes;
}

static bool has_legal_type(const tv_inst *inst) {
  tv_element element = inst->type.element;
  if (inst->type.lanes < 1 || inst->type.lanes > TV_MAX_LANES ||
      !(signatures[inst->op].kinds >> tv_elements[element].kind & 1))
    return false;
  if (element == TV_F16)
    return inst->op == TV_K_BITCAST || inst->op == TV_K_CONVERT || inst->op == TV_K_CONSTANT;
  return element == TV_BOOL || tv_elements[element].bits >= (tv_is_float(element) ? 32 : 8);
}

static bool operand_fits(const tv_inst *inst, const tv_inst *operand, char letter) {
  if ((letter == 'v') != (operand->op == TV_K_VARIABLE))
    return false;
  switch (letter) {
  case '*':
    return true;
  case 'i':
    return has_type(operand, TV_I64, 1);
  case 'b':
    return has_type(operand, TV_BOOL, 1);
  case 'm':
    return has_type(operand, TV_BOOL, inst->type.lanes);
  case 'l':
    return has_type(operand, inst->operands[0]->type.element, inst->type.lanes);
  default:
    return has_type(operand, inst->type.element, inst->type.lanes);
  }
}

// Each of these gives the rule that an instruction breaks, or NULL.

static const char *check_operands(const verifier *check, const tv_inst *inst) {
  const char *letters = signatures[inst->op].operands;
  bool is_vector = inst->op == TV_K_VECTOR;
  int count = inst->operand_count;
  if (letters     ? count != (int)strlen(letters)
      : is_vector ? count != inst->type.lanes
                  : count < 1 || count > 2)
    return "it has the wrong number of operands";
  for (int i = 0; i < count; i++) {
    const tv_inst *operand = inst->operands[i];
    if (operand->id < 0 || operand->id >= check->kernel->inst_count ||
        check->in_scope[operand->id] != operand)
      return "an operand's definition does not dominate it";
    if (letters ? !operand_fits(inst, operand, letters[i])
                : !has_type(operand, inst->type.element, is_vector ? 1 : inst->operands[0]->type.lanes))
      return "an operand has the wrong type";
  }
  return NULL;
}

static bool is_declared(const tv_kernel *kernel, const tv_kernel_buffer *buffer) {
  if (!buffer->is_scratch)
    return buffer->argument >= 0 && buffer->argument < kernel->arguments.count &&
           kernel->arguments.items[buffer->argument] == buffer;
  for (int i = 0; i < kernel->scratch.count; i++)
    if (kernel->scratch.items[i] == buffer)
      return true;
  return false;
}

static const char *check_access(const tv_kernel *kernel, const tv_inst *inst) {
  const tv_kernel_buffer *buffer = inst->buffer;
  if (!buffer || !is_declared(kernel, buffer))
    return "its buffer is not one of the kernel's";
  if (inst->op == TV_K_PREFETCH)
    return NULL;
  if (buffer->element != inst->type.element)
    return "its buffer has another element type";
  if (inst->op == TV_K_STORE && !buffer->is_written)
    return "its buffer is read-only";
  if (!buffer->is_scratch)
    return NULL;
  int64_t index = inst->operands[0]->op == TV_K_CONSTANT ? (int64_t)inst->operands[0]->immediate : 0;
  int64_t room = (kernel->scratch_bytes - buffer->scratch_offset) / tv_elements[buffer->element].bytes;
  if (buffer->scratch_offset < 0 || buffer->scratch_offset % 64)
    return "its scratch buffer is misaligned";
  return index < 0 || index > room - inst->type.lanes ? "it reaches outside the scratch" : NULL;
}

static const char *check_picks(const tv_inst *inst) {
  for (int lane = 0; lane < inst->type.lanes; lane++)
    if (!inst->picks || inst->picks[lane] >= inst->operand_count * inst->operands[0]->type.lanes)
      return "it picks a lane that its operands lack";
  return NULL;
}

static const char *check_pack(const tv_inst *inst) {
  tv_vector_type from = inst->operands[0]->type;
  return inst->type.element == TV_U32 && (from.element == TV_U8 || from.element == TV_U16) &&
                 from.lanes * tv_elements[from.element].bits == 32 * inst->type.lanes
             ? NULL
             : "it must fill u32 with u8 or u16";
}

static const char *check_mma(const tv_kernel *kernel, const tv_inst *inst) {
  if (inst->immediate >= TV_MATRIX_ENGINE_COUNT)
    return "there is no such matrix engine";
  const tv_matrix_engine *engine = &tv_matrix_engines[inst->immediate];
  if (!kernel->group_size || kernel->group_size % engine->family->subgroup_size)
    return "the tasks are not work-groups of whole sub-groups";
  for (int i = 0; i < TV_FRAGMENT_COUNT; i++)
    if (!has_type(inst->operands[i], i == TV_SUM_FRAGMENT ? tv_engine_sum_element(engine) : TV_U32,
                  tv_fragment_words(engine, i)))
      return "an operand is not the engine's fragment";
  return NULL;
}

static const char *check_own_rules(const tv_kernel *kernel, const tv_inst *inst) {
  int bits = tv_elements[inst->type.element].bits;
  switch (inst->op) {
  case TV_K_CONSTANT:
    return inst->immediate & ~tv_low_bits(bits) ? "it has more bits than its type" : NULL;
  case TV_K_TASK:
  case TV_K_WORK_ITEM:
    return has_type(inst, TV_I64, 1) ? NULL : "it must be a scalar i64";
  case TV_K_FOR:
    return inst->type.lanes == 1 ? NULL : "its counter must be a scalar";
  case TV_K_BITCAST:
    return tv_elements[inst->operands[0]->type.element].bits == bits ? NULL : "it changes the width";
  case TV_K_SHUFFLE:
    return check_picks(inst);
  case TV_K_DOT:
    return inst->type.element == TV_I32 && inst->immediate >= TV_DOT_I8 && inst->immediate <= TV_DOT_U8_I8
               ? NULL
               : "it must be a dot of bytes, on i32";
  case TV_K_PERMUTE:
    return has_type(inst, TV_F32, TV_PERMUTED_LANES) && has_type(inst->operands[1], TV_I32, TV_PERMUTED_LANES)
               ? NULL
               : "it must pick from 8 f32, by i32";
  case TV_K_MUL_PAIRS:
    return inst->type.element == TV_I32 ? NULL : "it must work on i32";
  case TV_K_LOAD:
  case TV_K_STORE:
  case TV_K_PREFETCH:
    return check_access(kernel, inst);
  case TV_K_BARRIER:
    return kernel->group_size ? NULL : "the tasks are not work-groups";
  case TV_K_SHUFFLE_XOR:
    return has_type(inst, TV_U32, 1) && inst->immediate < (uint64_t)kernel->group_size
               ? NULL
               : "it must exchange a scalar u32 within a work-group";
  case TV_K_PACK:
    return check_pack(inst);
  case TV_K_MMA:
    return check_mma(kernel, inst);
  case TV_K_BREAK_UNLESS:
    return inst->block->owner && inst->block->owner->op == TV_K_LOOP ? NULL : "it is not directly in a loop";
  default:
    return NULL;
  }
}

static const char *check_inst(const verifier *check, const tv_inst_block *block, const tv_inst *inst) {
  if (inst->id < 0 || inst->id >= check->kernel->inst_count || check->is_defined[inst->id])
    return "its id is out of range, or taken";
  const tv_inst_block *body = inst->body;
  if (!body == (inst->op == TV_K_FOR || inst->op == TV_K_LOOP || inst->op == TV_K_IF))
    return "exactly for, loop and if have a body";
  if (inst->block != block || (body && (body->owner != inst || body->parent != block)))
    return "it and its blocks do not point to each other";
  if (!has_legal_type(inst))
    return "it cannot have this type";
  const char *broken = check_operands(check, inst);
  return broken ? broken : check_own_rules(check->kernel, inst);
}

static tv_status *verify_block(const verifier *check, const tv_inst_block *block) {
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    const char *broken = check_inst(check, block, inst);
    if (broken)
      return tv_error(TV_INTERNAL, "kernel %s: %%%d: %dx%s = %s: %s", check->kernel->name, inst->id,
                      inst->type.lanes, tv_elements[inst->type.element].name, tv_kernel_ops[inst->op].name,
                      broken);
    check->is_defined[inst->id] = true;
    check->in_scope[inst->id] = tv_inst_has_value(inst) ? inst : NULL;
    if (inst->body) {
      TV_TRY(verify_block(check, inst->body));
      check->in_scope[inst->id] = NULL; // a counter exists only in its loop
    }
  }
  for (int i = 0; i < block->insts.count; i++)
    check->in_scope[block->insts.items[i]->id] = NULL;
  return NULL;
}

tv_status *tv_verify_kernel(tv_arena *arena, const tv_kernel *kernel) {
  if (kernel->task_count < 1)
    return tv_error(TV_INTERNAL, "kernel %s has no tasks", kernel->name);
  verifier check = {kernel, TV_NEW_ARRAY(arena, const tv_inst *, kernel->inst_count),
                    TV_NEW_ARRAY(arena, bool, kernel->inst_count)};
  return verify_block(&check, kernel->body);
}
