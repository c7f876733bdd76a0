// The kernel IR's pure instructions as LLVM IR. None carries a fast-math or no-wrap flag.
#include "cpu/llvm/emitter.h"

#include "base/integers.h"

#include <string.h>

int tv_llvm_lanes(int lanes) {
  return (int)tv_round_up_to_power_of_two(lanes);
}

LLVMTypeRef tv_llvm_type(const tv_llvm_emitter *emitter, tv_element element, int lanes) {
  LLVMContextRef context = emitter->context;
  LLVMTypeRef scalar = element == TV_F16   ? LLVMHalfTypeInContext(context)
                       : element == TV_F32 ? LLVMFloatTypeInContext(context)
                       : element == TV_F64 ? LLVMDoubleTypeInContext(context)
                                           : LLVMIntTypeInContext(context, tv_elements[element].bits);
  return lanes == 1 ? scalar : LLVMVectorType(scalar, lanes);
}

static LLVMTypeRef result_type(const tv_llvm_emitter *emitter, const tv_inst *inst) {
  return tv_llvm_type(emitter, inst->type.element, tv_llvm_lanes(inst->type.lanes));
}

static LLVMValueRef lane_number(const tv_llvm_emitter *emitter, int lane) {
  LLVMTypeRef type = LLVMInt32TypeInContext(emitter->context);
  return lane < 0 ? LLVMGetUndef(type) : LLVMConstInt(type, lane, false);
}

static bool is_vector(LLVMValueRef value) {
  return LLVMGetTypeKind(LLVMTypeOf(value)) == LLVMVectorTypeKind;
}

static int lane_count(LLVMValueRef value) {
  return is_vector(value) ? (int)LLVMGetVectorSize(LLVMTypeOf(value)) : 1;
}

static LLVMValueRef build_vector(tv_llvm_emitter *emitter, const LLVMValueRef *scalars, int count,
                                 int lanes) {
  LLVMValueRef vector = LLVMGetUndef(LLVMVectorType(LLVMTypeOf(scalars[0]), lanes));
  for (int lane = 0; lane < count; lane++)
    vector = LLVMBuildInsertElement(emitter->builder, vector, scalars[lane], lane_number(emitter, lane), "");
  return vector;
}

// Picks count through `a` and then `b`, which may be NULL. A negative pick means any value.
static LLVMValueRef shuffle(tv_llvm_emitter *emitter, LLVMValueRef a, LLVMValueRef b, const int *picks,
                            int lanes) {
  if (!is_vector(a)) {
    if (lanes == 1)
      return picks[0] ? b : a;
    a = build_vector(emitter, (LLVMValueRef[]){a, b}, b ? 2 : 1, lanes);
    b = NULL;
  }
  if (lanes == 1) {
    int width = lane_count(a);
    bool is_in_a = picks[0] < width;
    return LLVMBuildExtractElement(emitter->builder, is_in_a ? a : b,
                                   lane_number(emitter, is_in_a ? picks[0] : picks[0] - width), "");
  }
  LLVMValueRef mask[TV_MAX_LANES];
  for (int lane = 0; lane < lanes; lane++)
    mask[lane] = lane_number(emitter, picks[lane]);
  return LLVMBuildShuffleVector(emitter->builder, a, b ? b : LLVMGetUndef(LLVMTypeOf(a)),
                                LLVMConstVector(mask, lanes), "");
}

LLVMValueRef tv_llvm_resize(tv_llvm_emitter *emitter, LLVMValueRef value, int lanes) {
  int present = lane_count(value);
  if (present == lanes)
    return value;
  int picks[TV_MAX_LANES] = {0};
  for (int lane = 0; lane < lanes; lane++)
    picks[lane] = lane < present ? lane : -1;
  return shuffle(emitter, value, NULL, picks, lanes);
}

static LLVMValueRef call(tv_llvm_emitter *emitter, LLVMValueRef function, LLVMValueRef *operands, int count) {
  return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(function), function, operands, count, "");
}

LLVMValueRef tv_llvm_intrinsic(tv_llvm_emitter *emitter, const char *name, LLVMValueRef *operands,
                               int count) {
  LLVMTypeRef type = LLVMTypeOf(operands[0]);
  unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
  return call(emitter, LLVMGetIntrinsicDeclaration(emitter->module, id, &type, 1), operands, count);
}

static LLVMValueRef emit_constant(tv_llvm_emitter *emitter, const tv_inst *inst) {
  tv_element element = inst->type.element;
  LLVMTypeRef bits = LLVMIntTypeInContext(emitter->context, tv_elements[element].bits);
  LLVMValueRef scalar =
      LLVMConstBitCast(LLVMConstInt(bits, inst->immediate, false), tv_llvm_type(emitter, element, 1));
  int lanes = tv_llvm_lanes(inst->type.lanes);
  LLVMValueRef copies[TV_MAX_LANES];
  for (int lane = 0; lane < lanes; lane++)
    copies[lane] = scalar;
  return lanes == 1 ? scalar : LLVMConstVector(copies, lanes);
}

static LLVMValueRef emit_shuffle(tv_llvm_emitter *emitter, const tv_inst *inst,
                                 const LLVMValueRef *operands) {
  int width = inst->operands[0]->type.lanes;
  int lanes = tv_llvm_lanes(inst->type.lanes);
  int picks[TV_MAX_LANES] = {0};
  for (int lane = 0; lane < lanes; lane++) {
    int pick = lane < inst->type.lanes ? inst->picks[lane] : -1;
    picks[lane] = pick < width ? pick : pick - width + tv_llvm_lanes(width);
  }
  return shuffle(emitter, operands[0], inst->operand_count == 2 ? operands[1] : NULL, picks, lanes);
}

static LLVMValueRef declare_math(tv_llvm_emitter *emitter, const tv_inst *inst, int lanes) {
  const char *name = emitter->math->functions[inst->op][inst->type.element == TV_F64].name;
  TV_CHECK(emitter->arena, name);
  LLVMValueRef function = LLVMGetNamedFunction(emitter->module, name);
  if (function)
    return function;
  LLVMTypeRef type = tv_llvm_type(emitter, inst->type.element, lanes);
  return LLVMAddFunction(emitter->module, name,
                         LLVMFunctionType(type, (LLVMTypeRef[]){type, type}, inst->operand_count, false));
}

// Joins a power of two of equal vectors, pair by pair.
static LLVMValueRef concatenate(tv_llvm_emitter *emitter, LLVMValueRef *parts, int count) {
  int in_order[TV_MAX_LANES];
  for (int lane = 0; lane < TV_MAX_LANES; lane++)
    in_order[lane] = lane;
  for (; count > 1; count /= 2)
    for (int i = 0; i < count; i += 2)
      parts[i / 2] = shuffle(emitter, parts[i], parts[i + 1], in_order, 2 * lane_count(parts[i]));
  return parts[0];
}

// Every lane count goes through the one function of the library's width, so a value always gets the same
// bits. Spare lanes repeat a real one, as stray values could take the function's slow path.
static LLVMValueRef emit_math(tv_llvm_emitter *emitter, const tv_inst *inst, const LLVMValueRef *operands) {
  int width = emitter->math->vector_bytes / tv_elements[inst->type.element].bytes;
  LLVMValueRef function = declare_math(emitter, inst, width);
  int lanes = tv_llvm_lanes(inst->type.lanes);
  LLVMValueRef parts[TV_MAX_LANES] = {0};
  int count = 0;
  for (int first = 0; first < inst->type.lanes; first += width) {
    int picks[TV_MAX_LANES] = {0};
    for (int lane = 0; lane < width; lane++)
      picks[lane] = first + lane < inst->type.lanes ? first + lane : first;
    LLVMValueRef pieces[2];
    for (int i = 0; i < inst->operand_count; i++)
      pieces[i] = shuffle(emitter, operands[i], NULL, picks, width);
    parts[count++] = call(emitter, function, pieces, inst->operand_count);
  }
  while (count * width < lanes)
    parts[count++] = LLVMGetUndef(LLVMTypeOf(parts[0]));
  return tv_llvm_resize(emitter, concatenate(emitter, parts, count), lanes);
}

// Only the real lanes are divided: a spare one could hold zero.
static LLVMValueRef emit_integer_division(tv_llvm_emitter *emitter, const tv_inst *inst, LLVMValueRef a,
                                          LLVMValueRef b) {
  bool is_signed = tv_is_signed(inst->type.element);
  LLVMOpcode opcode =
      inst->op == TV_K_DIV ? (is_signed ? LLVMSDiv : LLVMUDiv) : (is_signed ? LLVMSRem : LLVMURem);
  if (inst->operands[1]->op == TV_K_CONSTANT)
    return LLVMBuildBinOp(emitter->builder, opcode, a, b, "");
  a = tv_llvm_resize(emitter, a, inst->type.lanes);
  b = tv_llvm_resize(emitter, b, inst->type.lanes);
  return tv_llvm_resize(emitter, LLVMBuildBinOp(emitter->builder, opcode, a, b, ""),
                        tv_llvm_lanes(inst->type.lanes));
}

// LLVM makes poison of a count that is too large; freezing leaves some value instead.
static LLVMValueRef emit_shift(tv_llvm_emitter *emitter, const tv_inst *inst, LLVMValueRef a,
                               LLVMValueRef b) {
  tv_element element = inst->type.element;
  LLVMOpcode opcode = inst->op == TV_K_SHL ? LLVMShl : tv_is_signed(element) ? LLVMAShr : LLVMLShr;
  LLVMValueRef shifted = LLVMBuildBinOp(emitter->builder, opcode, a, b, "");
  const tv_inst *count = inst->operands[1];
  bool is_in_range = count->op == TV_K_CONSTANT && count->immediate < (uint64_t)tv_elements[element].bits;
  return is_in_range ? shifted : LLVMBuildFreeze(emitter->builder, shifted, "");
}

static LLVMValueRef compare(tv_llvm_emitter *emitter, tv_kernel_op op, tv_element element, LLVMValueRef a,
                            LLVMValueRef b) {
  static const struct {
    LLVMRealPredicate on_floats;
    LLVMIntPredicate on_signed, on_unsigned;
  } predicates[TV_K_COUNT] = {
      [TV_K_EQ] = {LLVMRealOEQ, LLVMIntEQ, LLVMIntEQ},    [TV_K_NE] = {LLVMRealUNE, LLVMIntNE, LLVMIntNE},
      [TV_K_LT] = {LLVMRealOLT, LLVMIntSLT, LLVMIntULT},  [TV_K_LE] = {LLVMRealOLE, LLVMIntSLE, LLVMIntULE},
      [TV_K_MIN] = {LLVMRealOLT, LLVMIntSLT, LLVMIntULT}, [TV_K_MAX] = {LLVMRealOGT, LLVMIntSGT, LLVMIntUGT},
  };
  if (tv_is_float(element))
    return LLVMBuildFCmp(emitter->builder, predicates[op].on_floats, a, b, "");
  return LLVMBuildICmp(emitter->builder,
                       tv_is_signed(element) ? predicates[op].on_signed : predicates[op].on_unsigned, a, b,
                       "");
}

static LLVMValueRef emit_integer_to_float(tv_llvm_emitter *emitter, const tv_inst *inst, LLVMValueRef value) {
  tv_element from = inst->operands[0]->type.element;
  LLVMOpcode opcode = tv_is_signed(from) ? LLVMSIToFP : LLVMUIToFP;
  // For NEON, LLVM takes a vector of 64-bit integers to f32 through f64, which rounds twice.
  bool rounds_twice =
      emitter->is_arm && is_vector(value) && tv_elements[from].bits == 64 && inst->type.element == TV_F32;
  if (!rounds_twice)
    return LLVMBuildCast(emitter->builder, opcode, value, result_type(emitter, inst), "");
  LLVMValueRef scalars[TV_MAX_LANES] = {0};
  for (int lane = 0; lane < inst->type.lanes; lane++)
    scalars[lane] = LLVMBuildCast(emitter->builder, opcode, shuffle(emitter, value, NULL, &lane, 1),
                                  tv_llvm_type(emitter, TV_F32, 1), "");
  return build_vector(emitter, scalars, inst->type.lanes, lane_count(value));
}

static LLVMValueRef emit_convert(tv_llvm_emitter *emitter, const tv_inst *inst, LLVMValueRef value) {
  LLVMBuilderRef builder = emitter->builder;
  tv_element from = inst->operands[0]->type.element;
  tv_element to = inst->type.element;
  LLVMTypeRef type = result_type(emitter, inst);
  // LLVM would fold a round trip from f16 away, and so leave a signalling NaN that the baseline JIT quiets.
  if (tv_is_float(from) && to == TV_F16)
    value = tv_llvm_intrinsic(emitter, "llvm.arithmetic.fence", &value, 1);
  if (tv_is_float(from) && tv_is_float(to))
    return LLVMBuildFPCast(builder, value, type, "");
  if (tv_is_float(to))
    return emit_integer_to_float(emitter, inst, value);
  if (!tv_is_float(from))
    return LLVMBuildIntCast2(builder, value, type, tv_is_signed(from), "");
  LLVMValueRef maybe_poison =
      LLVMBuildCast(builder, tv_is_signed(to) ? LLVMFPToSI : LLVMFPToUI, value, type, "");
  return LLVMBuildFreeze(builder, maybe_poison, "");
}

// The code generator knows this pattern as one instruction.
static LLVMValueRef emit_mul_pairs(tv_llvm_emitter *emitter, LLVMValueRef *operands) {
  int lanes = lane_count(operands[0]);
  for (int i = 0; i < 2; i++) {
    LLVMValueRef halves =
        LLVMBuildBitCast(emitter->builder, operands[i], tv_llvm_type(emitter, TV_I16, 2 * lanes), "");
    operands[i] = LLVMBuildSExt(emitter->builder, halves, tv_llvm_type(emitter, TV_I32, 2 * lanes), "");
  }
  LLVMValueRef products = LLVMBuildMul(emitter->builder, operands[0], operands[1], "");
  for (int i = 0; i < 2; i++) {
    int picks[TV_MAX_LANES] = {0};
    for (int lane = 0; lane < lanes; lane++)
      picks[lane] = 2 * lane + i;
    operands[i] = shuffle(emitter, products, NULL, picks, lanes);
  }
  return LLVMBuildAdd(emitter->builder, operands[0], operands[1], "");
}

static LLVMValueRef emit_permute(tv_llvm_emitter *emitter, LLVMValueRef *operands) {
  static const char name[] = "llvm.x86.avx2.permps";
  unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
  return call(emitter, LLVMGetIntrinsicDeclaration(emitter->module, id, NULL, 0), operands, 2);
}

// The intrinsics take whole registers, of 16 bytes or more.
static LLVMValueRef emit_dot(tv_llvm_emitter *emitter, const tv_inst *inst, const LLVMValueRef *operands) {
  int lanes = lane_count(operands[0]), width = (int)tv_min(tv_max(lanes, 4), emitter->math->vector_bytes / 4);
  bool is_arm = inst->immediate != TV_DOT_U8_I8;
  const char *name = is_arm ? tv_arena_printf(emitter->arena, "llvm.aarch64.neon.%cdot.v4i32.v16i8",
                                              inst->immediate == TV_DOT_I8 ? 's' : 'u')
                            : tv_arena_printf(emitter->arena, "llvm.x86.avx512.vpdpbusd.%d", 32 * width);
  LLVMTypeRef sums = tv_llvm_type(emitter, TV_I32, width),
              factors = is_arm ? tv_llvm_type(emitter, TV_I8, 4 * width) : sums;
  LLVMValueRef function = LLVMGetNamedFunction(emitter->module, name);
  if (!function)
    function = LLVMAddFunction(emitter->module, name,
                               LLVMFunctionType(sums, (LLVMTypeRef[]){sums, factors, factors}, 3, false));
  LLVMValueRef parts[TV_MAX_LANES] = {0};
  int count = 0;
  for (int first = 0; first < lanes; first += width) {
    int picks[TV_MAX_LANES] = {0};
    for (int lane = 0; lane < width; lane++)
      picks[lane] = first + lane < lanes ? first + lane : -1;
    LLVMValueRef pieces[3];
    for (int i = 0; i < 3; i++)
      pieces[i] =
          LLVMBuildBitCast(emitter->builder, shuffle(emitter, operands[(i + 2) % 3], NULL, picks, width),
                           i ? factors : sums, "");
    parts[count++] = call(emitter, function, pieces, 3);
  }
  return tv_llvm_resize(emitter, concatenate(emitter, parts, count), lanes);
}

static const tv_inst *without_sign(const tv_inst *value) {
  while (value->op == TV_K_NEG)
    value = value->operands[0];
  return value;
}

static bool is_compared(const tv_inst *value, const tv_inst *test) {
  value = without_sign(value);
  return value->op == TV_K_CONSTANT || value == without_sign(test->operands[0]) ||
         value == without_sign(test->operands[1]);
}

static LLVMValueRef select_as_integers(tv_llvm_emitter *emitter, const tv_inst *inst, LLVMValueRef condition,
                                       LLVMValueRef a, LLVMValueRef b) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMTypeRef bits =
      tv_llvm_type(emitter, tv_integer_element(tv_elements[inst->type.element].bits, false), lane_count(a));
  LLVMValueRef chosen = LLVMBuildSelect(builder, condition, LLVMBuildBitCast(builder, a, bits, ""),
                                        LLVMBuildBitCast(builder, b, bits, ""), "");
  return LLVMBuildBitCast(builder, chosen, result_type(emitter, inst), "");
}

// With a constant for `b`, LLVM would choose AArch64's fminnm or fmaxnm, which pass a signalling NaN on.
static LLVMValueRef emit_extreme(tv_llvm_emitter *emitter, const tv_inst *inst, LLVMValueRef a,
                                 LLVMValueRef b) {
  LLVMValueRef is_a = compare(emitter, inst->op, inst->type.element, a, b);
  if (emitter->is_arm && tv_is_float(inst->type.element) && LLVMIsConstant(b))
    return select_as_integers(emitter, inst, is_a, a, b);
  return LLVMBuildSelect(emitter->builder, is_a, a, b, "");
}

// LLVM turns a select between the floats that were compared, or their negatives, into a minimum or a maximum,
// which flushes subnormals. As integers they keep their bits.
static LLVMValueRef emit_select(tv_llvm_emitter *emitter, const tv_inst *inst, LLVMValueRef *operands) {
  LLVMBuilderRef builder = emitter->builder;
  const tv_inst *test = inst->operands[0];
  while (test->op == TV_K_XOR) // a negation
    test = test->operands[test->operands[0]->op == TV_K_CONSTANT];
  bool picks_extreme = tv_is_float(inst->type.element) && (test->op == TV_K_LT || test->op == TV_K_LE) &&
                       tv_is_float(test->operands[0]->type.element) && is_compared(inst->operands[1], test) &&
                       is_compared(inst->operands[2], test) &&
                       (inst->operands[1]->op != TV_K_CONSTANT || inst->operands[2]->op != TV_K_CONSTANT);
  if (!picks_extreme)
    return LLVMBuildSelect(builder, operands[0], operands[1], operands[2], "");
  return select_as_integers(emitter, inst, operands[0], operands[1], operands[2]);
}

// The ops that are one LLVM instruction or intrinsic.
static const struct {
  LLVMOpcode on_integers, on_floats;
  const char *intrinsic;
} plain_ops[TV_K_COUNT] = {
    [TV_K_ADD] = {LLVMAdd, LLVMFAdd, NULL},     [TV_K_SUB] = {LLVMSub, LLVMFSub, NULL},
    [TV_K_MUL] = {LLVMMul, LLVMFMul, NULL},     [TV_K_DIV] = {.on_floats = LLVMFDiv},
    [TV_K_AND] = {.on_integers = LLVMAnd},      [TV_K_OR] = {.on_integers = LLVMOr},
    [TV_K_XOR] = {.on_integers = LLVMXor},      [TV_K_POPCOUNT] = {.intrinsic = "llvm.ctpop"},
    [TV_K_ABS] = {.intrinsic = "llvm.fabs"},    [TV_K_SQRT] = {.intrinsic = "llvm.sqrt"},
    [TV_K_FLOOR] = {.intrinsic = "llvm.floor"}, [TV_K_CEIL] = {.intrinsic = "llvm.ceil"},
    [TV_K_TRUNC] = {.intrinsic = "llvm.trunc"}, [TV_K_RINT] = {.intrinsic = "llvm.rint"},
    [TV_K_FMA] = {.intrinsic = "llvm.fma"},
};

static LLVMValueRef emit_plain(tv_llvm_emitter *emitter, const tv_inst *inst, LLVMValueRef *operands) {
  if (plain_ops[inst->op].intrinsic)
    return tv_llvm_intrinsic(emitter, plain_ops[inst->op].intrinsic, operands, inst->operand_count);
  LLVMOpcode opcode =
      tv_is_float(inst->type.element) ? plain_ops[inst->op].on_floats : plain_ops[inst->op].on_integers;
  TV_CHECK(emitter->arena, opcode);
  return LLVMBuildBinOp(emitter->builder, opcode, operands[0], operands[1], "");
}

// Whether an integer comes from the bits of floats and from constants, by ops that vector registers have too.
static bool is_from_float_bits(const tv_inst *value, int depth) {
  if (value->op == TV_K_CONSTANT ||
      (value->op == TV_K_BITCAST && tv_is_float(value->operands[0]->type.element)))
    return true;
  bool is_shift = (value->op == TV_K_SHL || (value->op == TV_K_SHR && !tv_is_signed(value->type.element))) &&
                  value->operands[1]->op == TV_K_CONSTANT &&
                  value->operands[1]->immediate < (uint64_t)tv_elements[value->type.element].bits;
  bool is_plain =
      value->op == TV_K_ADD || value->op == TV_K_SUB || (value->op >= TV_K_AND && value->op <= TV_K_XOR);
  return depth > 0 && (is_shift || is_plain) && is_from_float_bits(value->operands[0], depth - 1) &&
         is_from_float_bits(value->operands[1], depth - 1);
}

static LLVMValueRef emit_in_first_lane(tv_llvm_emitter *emitter, const tv_inst *value, int lanes) {
  if (value->op == TV_K_CONSTANT) {
    tv_inst splat = *value;
    splat.type.lanes = lanes;
    return emit_constant(emitter, &splat);
  }
  if (value->op == TV_K_BITCAST)
    return LLVMBuildBitCast(emitter->builder,
                            build_vector(emitter, &emitter->values[value->operands[0]->id], 1, lanes),
                            tv_llvm_type(emitter, value->type.element, lanes), "");
  LLVMOpcode opcode = value->op == TV_K_SHL   ? LLVMShl
                      : value->op == TV_K_SHR ? LLVMLShr
                                              : plain_ops[value->op].on_integers;
  LLVMValueRef a = emit_in_first_lane(emitter, value->operands[0], lanes);
  return LLVMBuildBinOp(emitter->builder, opcode, a, emit_in_first_lane(emitter, value->operands[1], lanes),
                        "");
}

// Integer ops between two scalar floats are done in a vector register, since the moves to a general one and
// back would take longer than they do.
static LLVMValueRef emit_bitcast(tv_llvm_emitter *emitter, const tv_inst *inst, LLVMValueRef value) {
  enum { SEARCH_DEPTH = 5, VECTOR_BITS = 128 };
  tv_element element = inst->type.element;
  if (inst->type.lanes > 1 || (element != TV_F32 && element != TV_F64) ||
      !is_from_float_bits(inst->operands[0], SEARCH_DEPTH))
    return LLVMBuildBitCast(emitter->builder, value, result_type(emitter, inst), "");
  int lanes = VECTOR_BITS / tv_elements[element].bits;
  value = LLVMBuildBitCast(emitter->builder, emit_in_first_lane(emitter, inst->operands[0], lanes),
                           tv_llvm_type(emitter, element, lanes), "");
  return tv_llvm_resize(emitter, value, 1);
}

LLVMValueRef tv_llvm_arithmetic(tv_llvm_emitter *emitter, const tv_inst *inst) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef operands[TV_MAX_LANES] = {0};
  for (int i = 0; i < inst->operand_count; i++)
    operands[i] = emitter->values[inst->operands[i]->id];
  LLVMValueRef a = operands[0];
  LLVMValueRef b = operands[1];
  if (tv_kernel_ops[inst->op].op_class == TV_K_CLASS_MATH)
    return emit_math(emitter, inst, operands);

  switch (inst->op) {
  case TV_K_CONSTANT:
    return emit_constant(emitter, inst);
  case TV_K_DIV:
  case TV_K_REM:
    if (!tv_is_float(inst->type.element))
      return emit_integer_division(emitter, inst, a, b);
    return emit_plain(emitter, inst, operands);
  case TV_K_MIN:
  case TV_K_MAX:
    return emit_extreme(emitter, inst, a, b);
  case TV_K_SHL:
  case TV_K_SHR:
    return emit_shift(emitter, inst, a, b);
  case TV_K_CLZ: {
    LLVMValueRef is_poison_for_zero = LLVMConstNull(tv_llvm_type(emitter, TV_BOOL, 1));
    return tv_llvm_intrinsic(emitter, "llvm.ctlz", (LLVMValueRef[]){a, is_poison_for_zero}, 2);
  }
  case TV_K_DOT:
    return emit_dot(emitter, inst, operands);
  case TV_K_PERMUTE:
    return emit_permute(emitter, operands);
  case TV_K_MUL_PAIRS:
    return emit_mul_pairs(emitter, operands);
  case TV_K_NEG:
    return LLVMBuildFNeg(builder, a, "");
  case TV_K_EQ:
  case TV_K_NE:
  case TV_K_LT:
  case TV_K_LE:
    return compare(emitter, inst->op, inst->operands[0]->type.element, a, b);
  case TV_K_SELECT:
    return emit_select(emitter, inst, operands);
  case TV_K_CONVERT:
    return emit_convert(emitter, inst, a);
  case TV_K_BITCAST:
    return emit_bitcast(emitter, inst, a);
  case TV_K_VECTOR:
    return build_vector(emitter, operands, inst->type.lanes, tv_llvm_lanes(inst->type.lanes));
  case TV_K_SHUFFLE:
    return emit_shuffle(emitter, inst, operands);
  default:
    return emit_plain(emitter, inst, operands);
  }
}
