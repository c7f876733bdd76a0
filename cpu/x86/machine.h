// The baseline JIT's machine IR: a function as a list of x86-64 instructions on any number of virtual
// registers.
#ifndef TRIVET_CPU_X86_MACHINE_H
#define TRIVET_CPU_X86_MACHINE_H

#include "base/text.h"

#include <stdbool.h>

enum { TV_X86_VECTOR_BYTES = 32 };

// An opcode is its last byte and these flags, as the processor's manual spells it.
enum {
  X86_66 = 1 << 8,
  X86_F3 = 2 << 8,
  X86_F2 = 3 << 8,
  X86_0F = 1 << 10,
  X86_0F38 = 2 << 10,
  X86_0F3A = 3 << 10,
  X86_W = 1 << 12,
  X86_VEX = 1 << 13,
  X86_L = 1 << 14,
  X86_IMMEDIATE = 1 << 15, // one byte
  X86_YMM = X86_VEX | X86_L,
};

// Those that more than one file uses.
enum {
  X86_ADD = X86_W | 0x03,
  X86_AND = X86_W | 0x23,
  X86_OR = X86_W | 0x0b,
  X86_IMUL = X86_W | X86_0F | 0xaf,
  X86_CMP = X86_W | 0x3b,
  X86_MOV = X86_W | 0x8b,
  X86_MOV_OUT = X86_W | 0x89,
  X86_SHRX = X86_VEX | X86_F2 | X86_0F38 | X86_W | 0xf7,
  X86_SARX = X86_VEX | X86_F3 | X86_0F38 | X86_W | 0xf7,
  X86_VMOVUPS = X86_YMM | X86_0F | 0x10,
  X86_VMOVUPS_OUT = X86_YMM | X86_0F | 0x11,
  X86_VMOVQ_OUT = X86_VEX | X86_66 | X86_0F | X86_W | 0x7e,
  X86_VADDPS = X86_YMM | X86_0F | 0x58,
  X86_VSUBPS = X86_YMM | X86_0F | 0x5c,
  X86_VPAND = X86_YMM | X86_66 | X86_0F | 0xdb,
  X86_VPOR = X86_YMM | X86_66 | X86_0F | 0xeb,
  X86_VPSHUFB = X86_YMM | X86_66 | X86_0F38 | 0x00,
  X86_VPERMPS = X86_YMM | X86_66 | X86_0F38 | 0x16,
  X86_VPSLLVD = X86_YMM | X86_66 | X86_0F38 | 0x47,
  X86_VPSRAVD = X86_YMM | X86_66 | X86_0F38 | 0x46,
  X86_VPMOVSXDQ = X86_YMM | X86_66 | X86_0F38 | 0x25,
};

// The lowest bit negates a condition.
typedef enum {
  X86_BELOW = 0x2,
  X86_EQUAL = 0x4,
  X86_NOT_EQUAL = 0x5,
  X86_BELOW_OR_EQUAL = 0x6,
  X86_LESS = 0xc,
  X86_LESS_OR_EQUAL = 0xe,
  X86_ALWAYS = 0x10,
} tv_x86_condition;

// Where the result r and the inputs a, b and c go in the encoding. Any of them may turn out to be in
// memory, or to share a register.
typedef enum {
  X86_MOVE,      // r = a
  X86_PARAMETER, // r = the register numbered `number`, at the function's start
  X86_UNARY,     // reg r, r/m a
  X86_EXPORT,    // r/m r, reg a
  X86_BINARY,    // reg r, vvvv a, r/m b; and c, if there is one, in the immediate byte
  X86_TIED,      // r = a, and then reg r, r/m b
  X86_FMA,       // r = a * b + c; the opcode has only its W
  X86_DIVIDE,    // r = a / b, or the remainder; see tv_x86_division
  X86_COMPARE,   // reg a, r/m b; the flags last until the next instruction that is no move
  X86_LOAD,      // reg r, memory at a + `number`; and if there is a b, plus b << `scale`
  X86_STORE,     // reg b, memory at a + `number`
  X86_CALL,      // r = the function at c, of the vectors a and perhaps b
  X86_LABEL,     // `number`
  X86_JUMP,      // to label `number`; the opcode is a tv_x86_condition. Loops nest, and jump back once
} tv_x86_form;

// Flags. X86_HIGH_PRODUCT gives the upper half of a * b, which uses the same registers as a division.
typedef enum { X86_SIGNED_DIVISION = 1, X86_REMAINDER = 2, X86_HIGH_PRODUCT = 4 } tv_x86_division;

enum { X86_RAX, X86_RCX, X86_RDX, X86_RBX, X86_RSP, X86_RBP, X86_RSI, X86_RDI, X86_IN_MEMORY = -1 };

typedef struct tv_x86_register {
  bool is_vector;
  bool is_variable; // it may be written more than once
  bool is_constant; // then it is always in memory, among the function's constants
  int physical;     // or X86_IN_MEMORY
  int offset;       // in memory: among the constants, or on the stack

  // The allocator's own.
  int start, end, use_count, depth, next_write, last_use;
  struct tv_x86_register *merged_into, *hint;
} tv_x86_register;

typedef struct {
  tv_x86_form form;
  int opcode;
  int32_t number; // an immediate, a displacement or a label
  tv_x86_register *result, *inputs[3];
  int scale;
} tv_x86_inst;

typedef TV_LIST(tv_x86_inst) tv_x86_insts;

typedef struct {
  tv_arena *arena;
  tv_x86_insts insts;
  TV_LIST(tv_x86_register *) registers; // all but the constants
  tv_text constants;
  int label_count;
  int stack_bytes;
} tv_x86_function;

// Removes dead instructions, coalesces registers that moves join, and computes their live ranges.
void tv_x86_find_live_ranges(tv_x86_function *function);
// Assigns each a physical register or a stack slot. Leaves rax, rdx and the last `spare_vectors` vector
// registers to the encoder.
void tv_x86_allocate_registers(tv_x86_function *function, int spare_vectors);
// Appends the code, whose constants are at that offset. Returns how many spare vector registers it used.
int tv_x86_encode(const tv_x86_function *function, tv_text *code, size_t constants_offset);

#endif
