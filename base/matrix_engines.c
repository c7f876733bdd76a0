#include "base/matrix_engines.h"

static const tv_engine_family mma = {"mma.sync", 32, 255, 100}, wmma = {"WMMA", 32, 256, 128},
                              mfma = {"MFMA", 64, 256, 64}, dpas8 = {"DPAS", 8, 128, 128},
                              dpas16 = {"DPAS", 16, 128, 128};

// clang-format off
#define PTX(form, type, constraint) \
  type " w = c.s0, x = c.s1, y = c.s2, z = c.s3;\n" \
  "  asm volatile(\"mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};\"\n" \
  "      : \"+" constraint "\"(w), \"+" constraint "\"(x), \"+" constraint "\"(y), \"+" constraint "\"(z)\n" \
  "      : \"r\"(a.s0), \"r\"(a.s1), \"r\"(a.s2), \"r\"(a.s3), \"r\"(b.s0), \"r\"(b.s1));\n" \
  "  c = (" type "4)(w, x, y, z);", NULL
#define HALF "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"
#define WMMA(form, type) "c = __builtin_amdgcn_wmma_f32_16x16x16_" form "(as_" type "(a), as_" type "(b), c);"
#define WMMA_I8(form, type) "c = as_uint8(__builtin_amdgcn_wmma_i32_16x16x16_" form \
  "(true, as_" type "(a), true, as_" type "(b), as_int8(c), false));"
#define MFMA(form, type) "c = __builtin_amdgcn_mfma_f32_" form "(as_" type "(a), as_" type "(b), c, 0, 0, 0);"
#define MFMA_I8(form, type) \
  "c = as_uint4(__builtin_amdgcn_mfma_i32_" form "(as_" type "(a), as_" type "(b), as_int4(c), 0, 0, 0));"
// Older compilers know these functions, but do not declare them.
#define DPAS(form, lhs, sum, held) \
  "c = as_" held "(intel_sub_group_" form "(as_" lhs "(a), as_int8(b), as_" sum "(c)));", \
  "#ifndef cl_intel_subgroup_matrix_multiply_accumulate\n" \
  sum " __attribute__((overloadable)) intel_sub_group_" form "(" lhs ", int8, " sum ");\n#endif\n"

const tv_matrix_engine tv_matrix_engines[TV_MATRIX_ENGINE_COUNT] = {
  //                                      LHS: row, K        RHS: column, K     sums: row, column
  [TV_MMA_BF16]    = {&mma,    TV_BF16, {{"234b", "a01c"},  {"234", "a01b"},   {"234b", "a01"}},  PTX("m16n8k16.row.col.f32.bf16.bf16.f32", "float", "f")},
  [TV_MMA_F16]     = {&mma,    TV_F16,  {{"234b", "a01c"},  {"234", "a01b"},   {"234b", "a01"}},  PTX("m16n8k16.row.col.f32.f16.f16.f32", "float", "f")},
  [TV_MMA_I8]      = {&mma,    TV_I8,   {{"234c", "ab01d"}, {"234", "ab01c"},  {"234b", "a01"}},  PTX("m16n8k32.row.col.s32.s8.s8.s32", "uint", "r")},
  [TV_MMA_TF32]    = {&mma,    TV_F32,  {{"234a", "01b"},   {"234", "01a"},    {"234b", "a01"}},  PTX("m16n8k8.row.col.f32.tf32.tf32.f32", "float", "f")},
  [TV_WMMA_BF16]   = {&wmma,   TV_BF16, {{"0123", "abcd"},  {"0123", "abcd"},  {"4abc", "0123"}}, WMMA("bf16_w32", "short16"), NULL},
  [TV_WMMA_F16]    = {&wmma,   TV_F16,  {{"0123", "abcd"},  {"0123", "abcd"},  {"4abc", "0123"}}, WMMA("f16_w32", "half16"), HALF},
  [TV_WMMA_I8]     = {&wmma,   TV_I8,   {{"0123", "abcd"},  {"0123", "abcd"},  {"4abc", "0123"}}, WMMA_I8("iu8_w32", "int4"), NULL},
  [TV_WMMA12_BF16] = {&wmma,   TV_BF16, {{"0123", "ab4c"},  {"0123", "ab4c"},  {"abc4", "0123"}}, WMMA("bf16_w32_gfx12", "short8"), NULL},
  [TV_WMMA12_F16]  = {&wmma,   TV_F16,  {{"0123", "ab4c"},  {"0123", "ab4c"},  {"abc4", "0123"}}, WMMA("f16_w32_gfx12", "half8"), HALF},
  [TV_WMMA12_I8]   = {&wmma,   TV_I8,   {{"0123", "abc4"},  {"0123", "abc4"},  {"abc4", "0123"}}, WMMA_I8("iu8_w32_gfx12", "int2"), NULL},
  [TV_MFMA_BF16]   = {&mfma,   TV_BF16, {{"0123", "ab45"},  {"0123", "ab45"},  {"ab45", "0123"}}, MFMA("16x16x16bf16_1k", "short4"), NULL},
  [TV_MFMA_F16]    = {&mfma,   TV_F16,  {{"0123", "ab45"},  {"0123", "ab45"},  {"ab45", "0123"}}, MFMA("16x16x16f16", "half4"), HALF},
  [TV_MFMA_I8_K16] = {&mfma,   TV_I8,   {{"0123", "ab45"},  {"0123", "ab45"},  {"ab45", "0123"}}, MFMA_I8("16x16x16i8", "int"), NULL},
  [TV_MFMA_I8_K32] = {&mfma,   TV_I8,   {{"0123", "abc45"}, {"0123", "abc45"}, {"ab45", "0123"}}, MFMA_I8("16x16x32_i8", "long"), NULL},
  [TV_MFMA_TF32]   = {&mfma,   TV_F32,  {{"0123", "a45"},   {"0123", "a45"},   {"ab45", "0123"}}, MFMA("16x16x8_xf32", "float2"), NULL},
  [TV_DPAS8_BF16]  = {&dpas8,  TV_BF16, {{"bcd", "a012"},   {"012", "abcd"},   {"abc", "012"}},   DPAS("bf16_bf16_matrix_mad_k16", "int8", "float8", "float8")},
  [TV_DPAS8_F16]   = {&dpas8,  TV_F16,  {{"bcd", "a012"},   {"012", "abcd"},   {"abc", "012"}},   DPAS("f16_f16_matrix_mad_k16", "int8", "float8", "float8")},
  [TV_DPAS8_I8]    = {&dpas8,  TV_I8,   {{"cde", "ab012"},  {"012", "abcde"},  {"abc", "012"}},   DPAS("i8_i8_matrix_mad_k32", "int8", "int8", "uint8")},
  [TV_DPAS16_BF16] = {&dpas16, TV_BF16, {{"abc", "0123"},   {"0123", "abcd"},  {"abc", "0123"}},  DPAS("bf16_bf16_matrix_mad_k16", "short8", "float8", "float8")},
  [TV_DPAS16_F16]  = {&dpas16, TV_F16,  {{"abc", "0123"},   {"0123", "abcd"},  {"abc", "0123"}},  DPAS("f16_f16_matrix_mad_k16", "short8", "float8", "float8")},
  [TV_DPAS16_I8]   = {&dpas16, TV_I8,   {{"bcd", "a0123"},  {"0123", "abcde"}, {"abc", "0123"}},  DPAS("i8_i8_matrix_mad_k32", "short8", "int8", "uint8")},
};
// clang-format on

const tv_matrix_engine *tv_find_matrix_engine(unsigned engines, tv_element operand) {
  for (int id = 0; id < TV_MATRIX_ENGINE_COUNT; id++)
    if (engines >> id & 1 && tv_matrix_engines[id].operand == operand)
      return &tv_matrix_engines[id];
  return NULL;
}

int tv_fragment_elements(const tv_matrix_engine *engine, int fragment) {
  int elements = 1;
  for (int axis = 0; axis < 2; axis++)
    for (const char *bit = engine->layouts[fragment][axis]; *bit; bit++)
      elements *= tv_is_item_bit(*bit) ? 1 : 2;
  return elements;
}

int tv_fragment_words(const tv_matrix_engine *engine, int fragment) {
  tv_element element = fragment == TV_SUM_FRAGMENT ? tv_engine_sum_element(engine) : engine->operand;
  return tv_fragment_elements(engine, fragment) * tv_elements[element].bytes / 4;
}

int tv_fragment_coordinate(const char *layout, int item, int element) {
  int coordinate = 0;
  for (int i = 0; layout[i]; i++)
    coordinate |= ((tv_is_item_bit(layout[i]) ? item >> (layout[i] - '0') : element >> (layout[i] - 'a')) & 1)
                  << i;
  return coordinate;
}

int tv_adjacent_sums(const char *layout) {
  return layout[0] != 'a' ? 1 : layout[1] != 'b' ? 2 : 4;
}
