// Encodes instructions as bytes. A spilled operand whose instruction needs a register passes through a
// reserved scratch register, called a spare.
#include "cpu/x86/machine.h"

#include "base/integers.h"

#include <string.h>

enum { LAST_VECTOR = 15, LONGEST_INSTRUCTION = 15, RIP = -1 };

// An r/m operand: a register, or memory at a displacement from one.
typedef struct {
  bool is_memory;
  int base;
  int64_t displacement; // with RIP as its base: from the start of the text
  bool has_index;
  int index, scale;
} operand;

typedef struct {
  size_t end; // of the instruction
  int label;
} jump;

typedef struct {
  tv_text *code;
  const char *constants;
  size_t constants_offset;
  size_t *labels;
  TV_LIST(jump) jumps;
  int spares_in_use[2]; // by the current instruction: general ones, and vectors
  int most_spare_vectors;
} encoder;

static operand in_register(int physical) {
  return (operand){.base = physical};
}

static operand place_of(const encoder *out, const tv_x86_register *value) {
  if (value->is_constant)
    return (operand){true, RIP, .displacement = (int64_t)out->constants_offset + value->offset};
  return value->physical == X86_IN_MEMORY ? (operand){true, X86_RSP, .displacement = value->offset}
                                          : in_register(value->physical);
}

static uint8_t *put_opcode(uint8_t *next, int opcode, int reg, int vvvv, operand rm) {
  static const uint8_t prefixes[] = {0, 0x66, 0xf3, 0xf2};
  static const uint8_t escapes[] = {0, 0, 0x38, 0x3a};
  int prefix = opcode >> 8 & 3;
  int map = opcode >> 10 & 3;
  int extensions = (reg >= 8) << 2 | (rm.index >= 8) << 1 | (rm.base >= 8);
  if (opcode & X86_VEX) {
    *next++ = 0xc4;
    *next++ = (uint8_t)((extensions ^ 7) << 5 | map);
    *next++ = (uint8_t)((opcode & X86_W ? 0x80 : 0) | (~vvvv & 15) << 3 | (opcode & X86_L ? 4 : 0) | prefix);
  } else {
    if (prefix)
      *next++ = prefixes[prefix];
    // With a REX prefix, a byte operand is always the low byte of its register.
    *next++ = (uint8_t)(0x40 | (opcode & X86_W ? 8 : 0) | extensions);
    if (map)
      *next++ = 0x0f;
    if (escapes[map])
      *next++ = escapes[map];
  }
  *next++ = (uint8_t)opcode;
  return next;
}

static void put(encoder *out, int opcode, int reg, int vvvv, operand rm, int immediate) {
  enum { NO_DISPLACEMENT = 0, SHORT_DISPLACEMENT = 0x40, LONG_DISPLACEMENT = 0x80, DIRECT = 0xc0 };
  uint8_t bytes[LONGEST_INSTRUCTION];
  uint8_t *next = put_opcode(bytes, opcode, reg, vvvv, rm);
  bool has_immediate = opcode & X86_IMMEDIATE;
  bool is_short = rm.base != RIP && rm.displacement == (int8_t)rm.displacement;
  int mode = !rm.is_memory    ? DIRECT
             : rm.base == RIP ? NO_DISPLACEMENT
             : is_short       ? SHORT_DISPLACEMENT
                              : LONG_DISPLACEMENT;
  *next++ = (uint8_t)(mode | (reg & 7) << 3 |
                      (rm.has_index     ? X86_RSP
                       : rm.base == RIP ? X86_RBP
                                        : rm.base & 7));
  if (rm.is_memory) {
    if (rm.has_index || (rm.base & 7) == X86_RSP) // a SIB byte, in which rsp stands for no index
      *next++ = (uint8_t)(rm.scale << 6 | (rm.has_index ? rm.index & 7 : X86_RSP) << 3 | (rm.base & 7));
    size_t length = is_short ? sizeof(int8_t) : sizeof(int32_t);
    size_t end = out->code->length + (size_t)(next - bytes) + length + has_immediate;
    int32_t displacement = (int32_t)(rm.displacement - (rm.base == RIP ? (int64_t)end : 0));
    memcpy(next, &displacement, length);
    next += length;
  }
  if (has_immediate)
    *next++ = (uint8_t)immediate;
  tv_text_append(out->code, bytes, (size_t)(next - bytes));
}

#define PUT_BYTES(out, ...)                                                                                  \
  tv_text_append((out)->code, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

// False unless it is a general constant that an instruction's 32 bits can hold.
static bool fits_immediate(const encoder *out, const tv_x86_register *value, int32_t *out_immediate) {
  if (!value->is_constant || value->is_vector)
    return false;
  int64_t constant;
  memcpy(&constant, out->constants + value->offset, sizeof constant);
  *out_immediate = (int32_t)constant;
  return constant == *out_immediate;
}

static void put_with_immediate(encoder *out, int opcode, int reg, int physical, int32_t immediate) {
  put(out, opcode, reg, 0, in_register(physical), 0);
  tv_text_append(out->code, &immediate, sizeof immediate);
}

// For an opcode of the form reg, r/m.
static void put_on(encoder *out, int opcode, int physical, const tv_x86_register *input) {
  enum { MOV = X86_W | 0xc7, ARITHMETIC = X86_W | 0x81, ARITHMETIC_KIND = 0x38 };
  int32_t immediate;
  bool fits = fits_immediate(out, input, &immediate);
  if (fits && opcode == X86_MOV)
    put_with_immediate(out, MOV, 0, physical, immediate);
  else if (fits && (opcode & ~ARITHMETIC_KIND) == X86_ADD)
    put_with_immediate(out, ARITHMETIC, (opcode & ARITHMETIC_KIND) >> 3, physical, immediate);
  else
    put(out, opcode, physical, 0, place_of(out, input), 0);
}

static void copy_to(encoder *out, int physical, const tv_x86_register *value) {
  if (value->physical != physical)
    put_on(out, value->is_vector ? X86_VMOVUPS : X86_MOV, physical, value);
}

static void copy_from(encoder *out, int physical, const tv_x86_register *value) {
  if (value->physical != physical)
    put(out, value->is_vector ? X86_VMOVUPS_OUT : X86_MOV_OUT, physical, 0, place_of(out, value), 0);
}

static int take_spare(encoder *out, bool is_vector) {
  int taken = out->spares_in_use[is_vector]++;
  if (!is_vector)
    return taken ? X86_RDX : X86_RAX;
  out->most_spare_vectors = (int)tv_max(out->most_spare_vectors, taken + 1);
  return LAST_VECTOR - taken;
}

static int fetch(encoder *out, const tv_x86_register *input) {
  if (input->physical != X86_IN_MEMORY)
    return input->physical;
  int spare = take_spare(out, input->is_vector);
  copy_to(out, spare, input);
  return spare;
}

// For an instruction that reads all its inputs before it writes, so that they can share a spare register.
static void put_with_result(encoder *out, const tv_x86_inst *inst, int vvvv, operand rm, int immediate) {
  const tv_x86_register *result = inst->result;
  out->spares_in_use[result->is_vector] = 0;
  int physical = result->physical == X86_IN_MEMORY ? take_spare(out, result->is_vector) : result->physical;
  put(out, inst->opcode, physical, vvvv, rm, immediate);
  copy_from(out, physical, result);
}

static void encode_move(encoder *out, const tv_x86_register *to, const tv_x86_register *from) {
  if (to->physical != X86_IN_MEMORY)
    copy_to(out, to->physical, from);
  else if (to != from)
    copy_from(out, fetch(out, from), to);
}

static void encode_binary(encoder *out, const tv_x86_inst *inst) {
  int vvvv = fetch(out, inst->inputs[0]);
  int immediate = inst->inputs[2] ? fetch(out, inst->inputs[2]) * 16 : inst->number;
  put_with_result(out, inst, vvvv, place_of(out, inst->inputs[1]), immediate);
}

static void encode_tied(encoder *out, const tv_x86_inst *inst) {
  enum { IMUL_BY_IMMEDIATE = X86_W | 0x69 };
  int physical = inst->result->physical;
  bool swaps = inst->opcode == X86_ADD && physical == inst->inputs[1]->physical;
  const tv_x86_register *a = inst->inputs[swaps];
  const tv_x86_register *b = inst->inputs[!swaps];
  if (physical == X86_IN_MEMORY || physical == b->physical)
    physical = take_spare(out, false);
  int32_t factor;
  if (inst->opcode == X86_IMUL && fits_immediate(out, b, &factor)) {
    put_with_immediate(out, IMUL_BY_IMMEDIATE, physical, fetch(out, a), factor);
  } else {
    copy_to(out, physical, a);
    put_on(out, inst->opcode, physical, b);
  }
  copy_from(out, physical, inst->result);
}

static void encode_fma(encoder *out, const tv_x86_inst *inst) {
  enum { OVER_FACTOR = X86_YMM | X86_66 | X86_0F38 | 0xa8, OVER_ADDEND = X86_YMM | X86_66 | X86_0F38 | 0xb8 };
  int physical = inst->result->physical == X86_IN_MEMORY ? take_spare(out, true) : inst->result->physical;
  bool swaps = inst->inputs[1]->physical == physical || inst->inputs[0]->physical == X86_IN_MEMORY;
  const tv_x86_register *a = inst->inputs[swaps];
  const tv_x86_register *b = inst->inputs[!swaps];
  const tv_x86_register *c = inst->inputs[2];
  if (a->physical == physical) {
    put(out, OVER_FACTOR | inst->opcode, physical, fetch(out, b), place_of(out, c), 0);
  } else {
    copy_to(out, physical, c);
    put(out, OVER_ADDEND | inst->opcode, physical, fetch(out, a), place_of(out, b), 0);
  }
  copy_from(out, physical, inst->result);
}

static void encode_division(encoder *out, const tv_x86_inst *inst) {
  enum { DIVISION = X86_W | 0xf7, MUL = 4, DIV = 6 }; // one more if signed
  bool is_signed = inst->opcode & X86_SIGNED_DIVISION;
  copy_to(out, X86_RAX, inst->inputs[0]);
  bool multiplies = inst->opcode & X86_HIGH_PRODUCT;
  if (!multiplies && is_signed)
    PUT_BYTES(out, 0x48, 0x99); // cqo
  else if (!multiplies)
    PUT_BYTES(out, 0x31, 0xd2); // xor edx, edx
  put(out, DIVISION, (multiplies ? MUL : DIV) + is_signed, 0, place_of(out, inst->inputs[1]), 0);
  copy_from(out, inst->opcode & (X86_REMAINDER | X86_HIGH_PRODUCT) ? X86_RDX : X86_RAX, inst->result);
}

static void encode_access(encoder *out, const tv_x86_inst *inst) {
  operand memory = {true, fetch(out, inst->inputs[0]), inst->number, .scale = inst->scale};
  memory.has_index = inst->form == X86_LOAD && inst->inputs[1];
  memory.index = memory.has_index ? fetch(out, inst->inputs[1]) : 0;
  if (inst->form == X86_LOAD)
    put_with_result(out, inst, 0, memory, 0);
  else
    put(out, inst->opcode, fetch(out, inst->inputs[1]), 0, memory, 0);
}

static void encode_call(encoder *out, const tv_x86_inst *inst) {
  enum { INDIRECT = 0xff, CALL = 2 };
  int spare = take_spare(out, true);
  copy_to(out, spare, inst->inputs[0]);
  if (inst->inputs[1])
    copy_to(out, 1, inst->inputs[1]);
  put(out, X86_VMOVUPS, 0, 0, in_register(spare), 0);
  put(out, INDIRECT, CALL, 0, place_of(out, inst->inputs[2]), 0);
  copy_from(out, 0, inst->result);
}

static void encode_jump(encoder *out, const tv_x86_inst *inst) {
  if (inst->opcode == X86_ALWAYS)
    PUT_BYTES(out, 0xe9, 0, 0, 0, 0);
  else
    PUT_BYTES(out, 0x0f, (uint8_t)(0x80 | inst->opcode), 0, 0, 0, 0);
  TV_PUSH(out->code->arena, &out->jumps, (jump){out->code->length, inst->number});
}

static void encode(encoder *out, const tv_x86_inst *inst) {
  out->spares_in_use[0] = out->spares_in_use[1] = 0;
  switch (inst->form) {
  case X86_MOVE:
    encode_move(out, inst->result, inst->inputs[0]);
    break;
  case X86_PARAMETER:
    copy_from(out, inst->number, inst->result);
    break;
  case X86_UNARY:
    put_with_result(out, inst, 0, place_of(out, inst->inputs[0]), inst->number);
    break;
  case X86_EXPORT:
    put(out, inst->opcode, fetch(out, inst->inputs[0]), 0, place_of(out, inst->result), inst->number);
    break;
  case X86_BINARY:
    encode_binary(out, inst);
    break;
  case X86_TIED:
    encode_tied(out, inst);
    break;
  case X86_FMA:
    encode_fma(out, inst);
    break;
  case X86_DIVIDE:
    encode_division(out, inst);
    break;
  case X86_COMPARE:
    put_on(out, inst->opcode, fetch(out, inst->inputs[0]), inst->inputs[1]);
    break;
  case X86_LOAD:
  case X86_STORE:
    encode_access(out, inst);
    break;
  case X86_CALL:
    encode_call(out, inst);
    break;
  case X86_LABEL:
    out->labels[inst->number] = out->code->length;
    break;
  case X86_JUMP:
    encode_jump(out, inst);
    break;
  }
}

static void enter(encoder *out, int stack_bytes) {
  enum { LEA = X86_W | 0x8d };
  PUT_BYTES(out, 0x55, 0x48, 0x89, 0xe5);                               // push rbp; mov rbp, rsp
  PUT_BYTES(out, 0x53, 0x41, 0x54, 0x41, 0x55, 0x41, 0x56, 0x41, 0x57); // push rbx, and r12 to r15
  put(out, LEA, X86_RSP, 0, (operand){true, X86_RSP, .displacement = -stack_bytes}, 0);
  PUT_BYTES(out, 0x48, 0x83, 0xe4, 0xe0); // and rsp, -32
}

static void leave(encoder *out) {
  PUT_BYTES(out, 0x48, 0x8d, 0x65, 0xd8);                               // lea rsp, [rbp - 40]
  PUT_BYTES(out, 0x41, 0x5f, 0x41, 0x5e, 0x41, 0x5d, 0x41, 0x5c, 0x5b); // pop r15 to r12, and rbx
  PUT_BYTES(out, 0x5d, 0xc5, 0xf8, 0x77, 0xc3);                         // pop rbp; vzeroupper; ret
}

int tv_x86_encode(const tv_x86_function *function, tv_text *code, size_t constants_offset) {
  encoder out = {.code = code,
                 .constants = function->constants.data,
                 .constants_offset = constants_offset,
                 .labels = TV_NEW_ARRAY(code->arena, size_t, function->label_count)};
  enter(&out, function->stack_bytes);
  for (int i = 0; i < function->insts.count; i++)
    encode(&out, &function->insts.items[i]);
  leave(&out);
  for (int i = 0; i < out.jumps.count; i++) {
    const jump *each = &out.jumps.items[i];
    int32_t distance = (int32_t)((int64_t)out.labels[each->label] - (int64_t)each->end);
    memcpy(code->data + each->end - sizeof distance, &distance, sizeof distance);
  }
  return out.most_spare_vectors;
}
