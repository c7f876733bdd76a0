// How the kernel IR's values are held in registers, for the files that pick instructions.
//
// In a general register, a scalar integer is extended to 64 bits by its own signedness, and a bool is 0 or 1.
// In vector registers, lanes have 64 bits or else 32: narrower elements are extended likewise, and a bool is
// a mask. A scalar there fills every lane, and the lanes past a vector's last hold anything.
#ifndef TRIVET_CPU_X86_VALUES_H
#define TRIVET_CPU_X86_VALUES_H

#include "base/map.h"
#include "cpu/x86/machine.h"
#include "program/kernel/kernel.h"

// Shuffles move words of 32 bits.
enum { TV_X86_WORDS = 8, TV_X86_MOST_PARTS = 2 * TV_MAX_LANES / TV_X86_WORDS };

typedef struct {
  tv_vector_type type;
  uint64_t bits;                             // of a constant, which has no parts
  tv_x86_register *parts[TV_X86_MOST_PARTS]; // one general register, or the vector registers in order
} tv_x86_value;

typedef struct {
  tv_x86_function function;
  tv_x86_insts *insts; // where new ones go
  tv_map constants;
} tv_x86_builder;

static inline int tv_x86_lane_words(tv_element element) {
  return tv_elements[element].bytes == 8 ? 2 : 1;
}

static inline int tv_x86_part_count(tv_vector_type type) {
  return (type.lanes * tv_x86_lane_words(type.element) + TV_X86_WORDS - 1) / TV_X86_WORDS;
}

static inline bool tv_x86_is_in_vectors(const tv_x86_value *value) {
  return value->parts[0] && value->parts[0]->is_vector;
}

tv_x86_register *tv_x86_new_register(tv_x86_builder *builder, bool is_vector);
void tv_x86_append(tv_x86_builder *builder, tv_x86_inst inst);
// These append an instruction, and give it a new register for its result.
tv_x86_register *tv_x86_general_op(tv_x86_builder *builder, tv_x86_form form, int opcode, tv_x86_register *a,
                                   tv_x86_register *b);
tv_x86_register *tv_x86_vector_inst(tv_x86_builder *builder, tv_x86_inst inst);
// Unary if `b` is NULL.
tv_x86_register *tv_x86_vector_op(tv_x86_builder *builder, int opcode, tv_x86_register *a,
                                  tv_x86_register *b);
// `if_true` where `a` and `b` meet the condition.
tv_x86_register *tv_x86_choose(tv_x86_builder *builder, tv_x86_register *a, tv_x86_condition condition,
                               tv_x86_register *b, tv_x86_register *if_true, tv_x86_register *if_false);

tv_x86_register *tv_x86_integer(tv_x86_builder *builder, uint64_t bits);
// The bits in every lane of that many words.
tv_x86_register *tv_x86_repeated(tv_x86_builder *builder, int lane_words, uint64_t bits);

// Loads an integer from memory or from the low bits of a register, and extends it.
int tv_x86_extension(tv_element element);
// These restore the extension after arithmetic.
tv_x86_register *tv_x86_extend(tv_x86_builder *builder, tv_element element, tv_x86_register *general);
tv_x86_register *tv_x86_extend_lanes(tv_x86_builder *builder, tv_element element, tv_x86_register *part);
// Packs eight lanes of 1 or 2 bytes into the start of a register.
tv_x86_register *tv_x86_pack(tv_x86_builder *builder, int bytes, tv_x86_register *part);
// Brings some of a register's words to its start.
tv_x86_register *tv_x86_words_from(tv_x86_builder *builder, tv_x86_register *part, int first, int count);
tv_x86_register *tv_x86_blend_words(tv_x86_builder *builder, tv_x86_register *a, tv_x86_register *b,
                                    int places_of_b);
// Copies the first lane, of a register or of memory, to every lane.
int tv_x86_broadcast(tv_element element);

tv_x86_register *tv_x86_in_general(tv_x86_builder *builder, const tv_x86_value *scalar);
tv_x86_value tv_x86_in_vectors(tv_x86_builder *builder, const tv_x86_value *value);

// As the kernel IR's instructions. `b` may be NULL.
tv_x86_value tv_x86_shuffle(tv_x86_builder *builder, const tv_x86_value *a, const tv_x86_value *b,
                            const uint8_t *picks, int lanes);
tv_x86_value tv_x86_lane(tv_x86_builder *builder, const tv_x86_value *value, int lane);
tv_x86_value tv_x86_vector(tv_x86_builder *builder, const tv_x86_value *scalars, int lanes);

// Between lanes of one word and of two, for values in vectors. The opcodes read or write half a register.
tv_x86_value tv_x86_widen(tv_x86_builder *builder, const tv_x86_value *value, int opcode, tv_element element);
tv_x86_value tv_x86_narrow(tv_x86_builder *builder, const tv_x86_value *value, int opcode,
                           tv_element element);
tv_x86_value tv_x86_low_words(tv_x86_builder *builder, const tv_x86_value *value, tv_element element);

// In convert.c.
tv_x86_value tv_x86_convert(tv_x86_builder *builder, const tv_x86_value *value, tv_element element);
tv_x86_value tv_x86_bitcast(tv_x86_builder *builder, const tv_x86_value *value, tv_element element);
// In arithmetic.c: the other PURE and MATH instructions that work lane by lane.
tv_x86_value tv_x86_arithmetic(tv_x86_builder *builder, const tv_inst *inst, const tv_x86_value *operands);
// As the IR's comparison of that op, on general registers.
tv_x86_condition tv_x86_condition_for(tv_kernel_op op, tv_element element);

#endif
