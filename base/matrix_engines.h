// The matrix engines of GPUs. Each is an instruction by which the work-items of a sub-group together multiply
// two small matrices and add the product to a third. Each work-item holds a *fragment* of each matrix.
#ifndef TRIVET_BASE_MATRIX_ENGINES_H
#define TRIVET_BASE_MATRIX_ENGINES_H

#include "base/element.h"

#include <string.h>

// clang-format off
typedef enum {
  TV_MMA_BF16, TV_MMA_F16, TV_MMA_I8, TV_MMA_TF32,                          // NVIDIA, from Ampere on
  TV_WMMA_BF16, TV_WMMA_F16, TV_WMMA_I8,                                    // AMD gfx11
  TV_WMMA12_BF16, TV_WMMA12_F16, TV_WMMA12_I8,                              // gfx12
  TV_MFMA_BF16, TV_MFMA_F16, TV_MFMA_I8_K16, TV_MFMA_I8_K32, TV_MFMA_TF32,  // gfx90a and later
  TV_DPAS8_BF16, TV_DPAS8_F16, TV_DPAS8_I8,                                 // Intel Arc A
  TV_DPAS16_BF16, TV_DPAS16_F16, TV_DPAS16_I8,                              // Ponte Vecchio and later
  TV_MATRIX_ENGINE_COUNT
} tv_matrix_engine_id;

// Sets of engines, with a bit for each.
enum {
  TV_AMPERE_ENGINES = 1 << TV_MMA_BF16 | 1 << TV_MMA_F16 | 1 << TV_MMA_I8 | 1 << TV_MMA_TF32,
  TV_GFX11_ENGINES = 1 << TV_WMMA_BF16 | 1 << TV_WMMA_F16 | 1 << TV_WMMA_I8,
  TV_GFX12_ENGINES = 1 << TV_WMMA12_BF16 | 1 << TV_WMMA12_F16 | 1 << TV_WMMA12_I8,
  TV_GFX90A_ENGINES = 1 << TV_MFMA_BF16 | 1 << TV_MFMA_I8_K16, // its f16 instruction flushes subnormals
  TV_GFX950_ENGINES = 1 << TV_MFMA_BF16 | 1 << TV_MFMA_F16 | 1 << TV_MFMA_I8_K32,
  TV_GFX942_ENGINES = TV_GFX950_ENGINES | 1 << TV_MFMA_TF32,
  TV_DPAS8_ENGINES = 1 << TV_DPAS8_BF16 | 1 << TV_DPAS8_F16 | 1 << TV_DPAS8_I8,
  TV_DPAS16_ENGINES = 1 << TV_DPAS16_BF16 | 1 << TV_DPAS16_F16 | 1 << TV_DPAS16_I8,
};
// clang-format on

typedef enum { TV_LHS_FRAGMENT, TV_RHS_FRAGMENT, TV_SUM_FRAGMENT, TV_FRAGMENT_COUNT } tv_fragment;

// An operand's axes. Its lines are the rows of the LHS, or the columns of the RHS.
enum { TV_LINE_AXIS, TV_K_AXIS };

typedef struct {
  const char *name;
  int subgroup_size;
  int registers;      // of 32 bits, that one work-item can have
  int unit_local_kib; // the least local memory that a compute unit's work-groups share
} tv_engine_family;

typedef struct {
  const tv_engine_family *family;
  tv_element operand; // f32 stands for tf32, whose low 13 bits must be zero
  // Each fragment's layout along two axes: an operand's lines and K, and the sums' rows and columns. There is
  // a character for each bit of the coordinate, lowest first. A digit is that bit of the work-item's number,
  // and a letter, from `a`, that bit of the element's place in the fragment. Work-items that differ only in
  // other bits hold copies.
  const char *layouts[TV_FRAGMENT_COUNT][2];
  // OpenCL C that updates the sums `c`. The operands `a` and `b` are packed in uints, first element lowest.
  const char *spelling;
  const char *declaration; // that the spelling needs, or NULL
} tv_matrix_engine;

extern const tv_matrix_engine tv_matrix_engines[TV_MATRIX_ENGINE_COUNT];

// The one of a set that takes this type, or NULL.
const tv_matrix_engine *tv_find_matrix_engine(unsigned engines, tv_element operand);

static inline tv_element tv_engine_sum_element(const tv_matrix_engine *engine) {
  return tv_is_float(engine->operand) ? TV_F32 : TV_I32;
}

static inline const char *tv_engine_type_name(const tv_matrix_engine *engine) {
  return engine->operand == TV_F32 ? "tf32" : tv_elements[engine->operand].name;
}

static inline bool tv_is_item_bit(char bit) {
  return bit >= '0' && bit <= '9';
}

static inline int tv_fragment_size(const tv_matrix_engine *engine, int fragment, int axis) {
  return 1 << strlen(engine->layouts[fragment][axis]);
}

// What one work-item holds: elements, and words of 32 bits.
int tv_fragment_elements(const tv_matrix_engine *engine, int fragment);
int tv_fragment_words(const tv_matrix_engine *engine, int fragment);
// Where a work-item's element lies along the axis that has this layout.
int tv_fragment_coordinate(const char *layout, int item, int element);
// How many consecutive elements of a work-item, up to four, are neighbours along that axis.
int tv_adjacent_sums(const char *layout);

#endif
