// Builds kernel IR. A pure instruction is hash-consed and placed in the outermost block that has its
// operands, so CSE and loop-invariant code motion need no pass. Scalars are splatted to match vector
// operands.
#ifndef TRIVET_PROGRAM_KERNEL_BUILDER_H
#define TRIVET_PROGRAM_KERNEL_BUILDER_H

#include "base/map.h"
#include "program/kernel/kernel.h"

typedef struct {
  tv_arena *arena;
  tv_kernel *kernel;
  tv_inst_block *block; // where effects go
  tv_map made;
  bool converts_f16;       // as the target says
  bool keeps_nan_payloads; // likewise
  bool has_fast_f64;       // so formulas for narrower types may use it
  bool emulates_fma;       // as the target says
  bool rounds_products;    // in tv_k_multiply_add
  bool assumes_finite;     // rounding to bf16 may turn a huge number into NaN or infinity, and -0 into 0
  tv_map exact_bf16;       // by instruction: values that bf16 is known to hold, in either form
} tv_kernel_builder;

void tv_kernel_begin(tv_kernel_builder *builder, tv_arena *arena, const char *name);
// Closes the open blocks, removes dead instructions and numbers the rest in order.
tv_kernel *tv_kernel_finish(tv_kernel_builder *builder);

tv_kernel_buffer *tv_k_argument(tv_kernel_builder *builder, tv_element element, bool is_written);
tv_kernel_buffer *tv_k_scratch(tv_kernel_builder *builder, tv_element element, int64_t count);

// Scalar constants.
tv_inst *tv_k_bits(tv_kernel_builder *builder, tv_element element, uint64_t bits);
tv_inst *tv_k_integer(tv_kernel_builder *builder, tv_element element, int64_t value);
tv_inst *tv_k_real(tv_kernel_builder *builder, tv_element element, double value);
tv_inst *tv_k_index(tv_kernel_builder *builder, int64_t value);
tv_inst *tv_k_task(tv_kernel_builder *builder);
tv_inst *tv_k_work_item(tv_kernel_builder *builder);

tv_inst *tv_k_unary(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *a);
tv_inst *tv_k_binary(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *a, tv_inst *b);
tv_inst *tv_k_fma(tv_kernel_builder *builder, tv_inst *a, tv_inst *b, tv_inst *c);
// An fma where one rounding is not needed, so it is a multiply and an add if the target emulates it.
tv_inst *tv_k_mad(tv_kernel_builder *builder, tv_inst *a, tv_inst *b, tv_inst *c);
// a * b + accumulator: a mad for floats, unless the builder rounds products.
tv_inst *tv_k_multiply_add(tv_kernel_builder *builder, tv_inst *a, tv_inst *b, tv_inst *accumulator);
// The same for lanes of i32 that each hold several terms.
tv_inst *tv_k_integer_dot(tv_kernel_builder *builder, tv_integer_dot dot, tv_inst *a, tv_inst *b,
                          tv_inst *accumulator);
tv_inst *tv_k_not(tv_kernel_builder *builder, tv_inst *a);
tv_inst *tv_k_select(tv_kernel_builder *builder, tv_inst *condition, tv_inst *if_true, tv_inst *if_false);
// Converting to bool compares with zero.
tv_inst *tv_k_convert(tv_kernel_builder *builder, tv_inst *a, tv_element element);
tv_inst *tv_k_bitcast(tv_kernel_builder *builder, tv_inst *a, tv_element element);

tv_inst *tv_k_permute(tv_kernel_builder *builder, tv_inst *table, tv_inst *indices);
// `a` is a scalar, or has that many lanes already.
tv_inst *tv_k_splat(tv_kernel_builder *builder, tv_inst *a, int lanes);
tv_inst *tv_k_vector(tv_kernel_builder *builder, tv_inst *const *scalars, int lanes);
// `b` may be NULL.
tv_inst *tv_k_shuffle(tv_kernel_builder *builder, tv_inst *a, tv_inst *b, const uint8_t *picks, int lanes);
// Lanes `first` to `first + lanes - 1`. A scalar is splatted.
tv_inst *tv_k_lanes(tv_kernel_builder *builder, tv_inst *a, int first, int lanes);
// A tree reduction to a scalar. Unless the lanes are a power of two, some count twice.
tv_inst *tv_k_fold_lanes(tv_kernel_builder *builder, tv_kernel_op op, tv_inst *vector);

// A load from a buffer that is not written is hoisted too, so its index must be valid wherever its
// operands exist.
tv_inst *tv_k_load(tv_kernel_builder *builder, tv_kernel_buffer *buffer, tv_inst *index, int lanes);
void tv_k_store(tv_kernel_builder *builder, tv_kernel_buffer *buffer, tv_inst *index, tv_inst *value);
void tv_k_prefetch(tv_kernel_builder *builder, tv_kernel_buffer *buffer, tv_inst *index);

// Work-group barriers. The first orders accesses to scratch, and the second those to arguments too.
void tv_k_barrier(tv_kernel_builder *builder);
void tv_k_full_barrier(tv_kernel_builder *builder);
// A sub-group shuffle: a scalar of any type, from the work-item whose number differs in the bits of `mask`.
tv_inst *tv_k_shuffle_xor(tv_kernel_builder *builder, tv_inst *value, int mask);
// The fragment `sums` plus the product of two others, across a sub-group.
tv_inst *tv_k_mma(tv_kernel_builder *builder, const tv_matrix_engine *engine, tv_inst *lhs, tv_inst *rhs,
                  tv_inst *sums);
tv_inst *tv_k_zero_sums(tv_kernel_builder *builder, const tv_matrix_engine *engine);
// Unsigned lanes of up to 32 bits, which must fill whole words, as u32.
tv_inst *tv_k_pack(tv_kernel_builder *builder, tv_inst *a);

tv_inst *tv_k_variable(tv_kernel_builder *builder, tv_inst *initial_value);
tv_inst *tv_k_get(tv_kernel_builder *builder, tv_inst *variable);
void tv_k_set(tv_kernel_builder *builder, tv_inst *variable, tv_inst *value);

// Each of these opens a block, which tv_k_end closes. tv_k_for returns the counter.
tv_inst *tv_k_for(tv_kernel_builder *builder, tv_inst *begin, tv_inst *end);
void tv_k_loop(tv_kernel_builder *builder);
void tv_k_if(tv_kernel_builder *builder, tv_inst *condition);
void tv_k_end(tv_kernel_builder *builder);
void tv_k_break_unless(tv_kernel_builder *builder, tv_inst *condition);

// An instruction of another kernel, on this one's operands and buffer. If it has a body, that is opened.
tv_inst *tv_k_copy(tv_kernel_builder *builder, const tv_inst *inst, tv_inst **operands,
                   tv_kernel_buffer *buffer);

#endif
