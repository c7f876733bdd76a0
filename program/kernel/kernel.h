// The kernel IR: what one task of a kernel does, already scheduled, vectorised and hoisted, so that a
// back end only prints it. Tasks are independent of each other and run in any order.
//
// On a GPU, a task may be a work-group: `group_size` work-items that run the body concurrently, each with its
// own values and variables. They share the task's scratch, which is local memory, so other GPU tasks have
// none.
//
// An instruction's value can be used later in its own block and in the blocks nested there; values leave
// a block through variables. Elements are bool, the 8- to 64-bit integers, f32 and f64; and f16, only between
// a bitcast and a conversion, where the target converts it. Indices are scalar i64 and count elements. Bools
// are never loaded or stored: memory holds them as u8.
#ifndef TRIVET_PROGRAM_KERNEL_KERNEL_H
#define TRIVET_PROGRAM_KERNEL_KERNEL_H

#include "base/element.h"
#include "base/integer_dots.h"
#include "base/matrix_engines.h"
#include "base/text.h"

enum { TV_MAX_LANES = 64, TV_PERMUTED_LANES = 8 };

typedef enum {
#define TV_KERNEL_OP(id, ...) TV_K_##id,
#include "program/kernel/kernel.def"
#undef TV_KERNEL_OP
  TV_K_COUNT
} tv_kernel_op;

// MATH is pure too, but comes from a library.
typedef enum { TV_K_CLASS_PURE, TV_K_CLASS_MATH, TV_K_CLASS_EFFECT } tv_kernel_op_class;

typedef struct {
  const char *name;
  tv_kernel_op_class op_class;
} tv_kernel_op_info;

extern const tv_kernel_op_info tv_kernel_ops[TV_K_COUNT];

// Any number of lanes from 1 (a scalar) to the target's max_lanes, not only powers of two.
typedef struct {
  tv_element element;
  int lanes;
} tv_vector_type;

// An argument of the kernel, or a part of the task's scratch memory. Arguments may alias, but only element
// for element, as when an output overwrites an input. On a GPU, each is aligned to 64 bytes.
typedef struct {
  tv_element element;
  bool is_written;
  bool is_scratch;
  int argument;           // its place among the arguments
  int64_t scratch_offset; // in bytes, a multiple of 64
  bool is_invariant;      // an argument whose memory the launch writes through no argument
} tv_kernel_buffer;

typedef struct tv_inst tv_inst;

typedef struct tv_inst_block {
  TV_LIST(tv_inst *) insts;
  struct tv_inst_block *parent;
  tv_inst *owner; // NULL for the kernel's body
  int depth;
} tv_inst_block;

struct tv_inst {
  tv_kernel_op op;
  tv_vector_type type; // of its value; of the stored value for store and set
  int id;              // below the kernel's inst_count
  int operand_count;
  tv_inst **operands;
  uint64_t immediate;
  const uint8_t *picks;
  tv_kernel_buffer *buffer;
  tv_inst_block *block; // that contains it
  tv_inst_block *body;
};

typedef struct {
  const char *name; // a C identifier that says what it does; not unique
  TV_LIST(tv_kernel_buffer *) arguments;
  TV_LIST(tv_kernel_buffer *) scratch;
  int64_t scratch_bytes;
  int64_t task_count;     // at least 1
  int group_size;         // 0 unless tasks are work-groups
  bool has_register_tile; // sized for a work-item's share of registers, which the back end must then give it
  int64_t work;           // a rough count of cycles on one core, for all tasks together
  double launch_count;    // roughly, in one run of the program
  tv_inst_block *body;
  int inst_count;
} tv_kernel;

typedef TV_LIST(tv_kernel *) tv_kernels;

// A kernel's `work`, from a count that may be too large for it.
static inline int64_t tv_work_of(double cycles) {
  return cycles < 1e18 ? (int64_t)cycles + 1 : (int64_t)1e18;
}

bool tv_inst_has_value(const tv_inst *inst);

// A copy that shares no memory with the kernel.
tv_kernel *tv_kernel_clone(tv_arena *arena, const tv_kernel *kernel);
void tv_kernel_print(tv_text *text, const tv_kernel *kernel);
// Appends bytes that two kernels share exactly when the same code serves both. The name, the number of
// tasks and the work are no part of it.
void tv_kernel_append_key(tv_text *key, const tv_kernel *kernel);

#endif
