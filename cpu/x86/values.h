// How the kernel IR's values are held in registers, for the files that pick instructions.
//
// In a general register, a scalar integer is extended to 64 bits by its own signedness, and a bool is 0 or 1.
// In vector registers, lanes have 64 bits or else 32: narrower elements are extended likewise, and a bool is
// a mask. A scalar there fills every lane, and the lanes past a vector's last hold anything.
//
// A vector may also have a *twin*, with lanes of their natural width: packed bytes or shorts, or the mask of
// a comparison of those or of 64-bit lanes. An instruction on twins gives a twin, and derives the usual form
// from it. DCE then removes whichever forms nothing reads.
#ifndef TRIVET_CPU_X86_VALUES_H
#define TRIVET_CPU_X86_VALUES_H

#include "base/map.h"
#include "cpu/x86/machine.h"
#include "program/kernel/kernel.h"

// Shuffles move words of 32 bits.
enum { TV_X86_WORDS = 8, TV_X86_MOST_PARTS = 2 * TV_MAX_LANES / TV_X86_WORDS };

// Bytes and shorts fill only the lower half of each part, since few shuffles cross the halves.
enum { TV_X86_PACKED_BYTES = 16 };

typedef struct {
  int lane_bytes; // 1, 2 or 8
  tv_x86_register *parts[TV_X86_MOST_PARTS];
} tv_x86_twin;

// The comparison of general registers that gave a scalar bool. A branch or a select repeats it, in place of
// testing the bool.
typedef struct {
  tv_x86_register *a, *b;
  tv_x86_condition condition;
} tv_x86_test;

typedef struct {
  tv_vector_type type;
  uint64_t bits;                             // of a constant, which has no parts
  tv_x86_register *parts[TV_X86_MOST_PARTS]; // one general register, or the vector registers in order
  const tv_x86_twin *twin;                   // or NULL
  const tv_x86_test *test;                   // or NULL
  bool fits_word;                            // it has 64 bits, of which the upper 32 are zero
  bool is_splat;                             // so its mask suits lanes of any width
} tv_x86_value;

typedef struct {
  tv_x86_function function;
  tv_x86_insts *insts; // where new ones go
  tv_map constants;
  tv_x86_register *last_halved, *upper_half; // CSE of the last upper half that was taken, within a block
} tv_x86_builder;

static inline int tv_x86_lane_words(tv_element element) {
  return tv_elements[element].bytes == 8 ? 2 : 1;
}

static inline int tv_x86_part_count(tv_vector_type type) {
  return (type.lanes * tv_x86_lane_words(type.element) + TV_X86_WORDS - 1) / TV_X86_WORDS;
}

static inline int tv_x86_twin_part_count(int lane_bytes, int lanes) {
  int part_bytes = lane_bytes == 8 ? TV_X86_VECTOR_BYTES : TV_X86_PACKED_BYTES;
  return (lanes * lane_bytes + part_bytes - 1) / part_bytes;
}

static inline bool tv_x86_is_in_vectors(const tv_x86_value *value) {
  return value->parts[0] && value->parts[0]->is_vector;
}

static inline bool tv_x86_is_comparison(tv_kernel_op op) {
  return op >= TV_K_EQ && op <= TV_K_LE;
}

static inline bool tv_x86_can_overflow(tv_kernel_op op) {
  return op == TV_K_ADD || op == TV_K_SUB || op == TV_K_MUL || op == TV_K_SHL;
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
// The bytes of a whole register.
tv_x86_register *tv_x86_vector_constant(tv_x86_builder *builder, const void *bytes);
// The bits in every lane.
tv_x86_register *tv_x86_repeated(tv_x86_builder *builder, int lane_bytes, uint64_t bits);

// Loads an integer from memory or from the low bits of a register, and extends it.
int tv_x86_extension(tv_element element);
// These restore the extension after arithmetic.
tv_x86_register *tv_x86_extend(tv_x86_builder *builder, tv_element element, tv_x86_register *general);
tv_x86_register *tv_x86_extend_lanes(tv_x86_builder *builder, tv_element element, tv_x86_register *part);
// Replaces one lane in the lower half by a general register's low bytes. The first lane needs no `part`.
tv_x86_register *tv_x86_insert(tv_x86_builder *builder, tv_x86_register *part, int lane_bytes, int lane,
                               tv_x86_register *general);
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

// In twins.c.
tv_x86_value tv_x86_from_twin(tv_x86_builder *builder, tv_vector_type type, tv_x86_twin twin);
// Whether the value has such a twin, or gets one at no cost.
bool tv_x86_has_twin(const tv_x86_value *value, int lane_bytes);
// Converts the usual form if it must. That works for masks of 8 bytes, and for bytes and shorts.
tv_x86_twin tv_x86_twin_of(tv_x86_builder *builder, const tv_x86_value *value, int lane_bytes);
// A vector of bytes or shorts, with its twin.
tv_x86_value tv_x86_packed(tv_x86_builder *builder, tv_x86_value value);
// Loads eight bytes or shorts, from memory or from the start of a register, and extends them.
int tv_x86_lane_extension(int bytes, bool is_signed);
// Packs eight lanes into the start of a register.
tv_x86_register *tv_x86_pack_shorts(tv_x86_builder *builder, tv_x86_register *part);
// As tv_x86_shuffle, for sources with equal twins of bytes or shorts.
tv_x86_value tv_x86_shuffle_twins(tv_x86_builder *builder, const tv_x86_value *a, const tv_x86_value *b,
                                  const uint8_t *picks, int lanes);

// In convert.c.
tv_x86_value tv_x86_convert(tv_x86_builder *builder, const tv_x86_value *value, tv_element element);
tv_x86_value tv_x86_bitcast(tv_x86_builder *builder, const tv_x86_value *value, tv_element element);

// In arithmetic.c: the other PURE and MATH instructions that work lane by lane.
tv_x86_value tv_x86_arithmetic(tv_x86_builder *builder, tv_kernel_op op, const tv_x86_value *operands,
                               int count);
tv_x86_value tv_x86_binary(tv_x86_builder *builder, tv_kernel_op op, tv_x86_value a, tv_x86_value b);
// `b` is the bits of a constant of a's type.
tv_x86_value tv_x86_with_constant(tv_x86_builder *builder, tv_kernel_op op, tv_x86_value a, uint64_t b);

// In expansions.c: an instruction as a formula of others. False if it needs none.
bool tv_x86_expand(tv_x86_builder *builder, tv_kernel_op op, const tv_x86_value *operands, tv_x86_value *out);

// In general.c: as tv_x86_arithmetic, on one lane of integers.
tv_x86_value tv_x86_on_general(tv_x86_builder *builder, tv_kernel_op op, const tv_x86_value *scalars,
                               int count);
tv_x86_test tv_x86_test_of(tv_x86_builder *builder, const tv_x86_value *condition);
// As the IR's comparison of that op, on general registers.
tv_x86_condition tv_x86_condition_for(tv_kernel_op op, tv_element element);

#endif
