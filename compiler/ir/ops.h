// The ops of the graph IR. Each is one row of ops.def.
#ifndef TRIVET_COMPILER_IR_OPS_H
#define TRIVET_COMPILER_IR_OPS_H

#include "compiler/ir/attribute.h"
#include "compiler/ir/attribute_keys.h"

typedef enum {
#define TV_OP(id, ...) TV_OP_##id,
#include "compiler/ir/ops.def"
#undef TV_OP
  TV_OP_COUNT
} tv_op;

typedef enum {
  TV_CLASS_ELEMENTWISE, // each result element depends on the operands' elements at the same index
  TV_CLASS_VIEW,        // each result element is a copy of one element, or needs no operand
  TV_CLASS_COMPUTE,     // any other op with no effect; its regions work on scalars
  TV_CLASS_CONTROL,     // runs regions or functions on whole arrays
  TV_CLASS_EFFECT,      // may have side effects, so it is never removed, merged or moved
} tv_op_class;

// What readers do about an attribute that a program leaves out.
typedef enum {
  TV_REQUIRED,
  TV_OPTIONAL,         // it stays absent
  TV_DEFAULT,          // `fill` (or the choice of that number), or the empty string, list or dictionary
  TV_FOR_EACH_AXIS,    // `fill` for each axis of the first operand
  TV_FOR_EACH_SPATIAL, // the same for all its axes but two
  TV_INTERNAL_ONLY,    // optional, and set by passes alone: programs never give it
  TV_DROPPED,          // a hint that changes no result, which readers discard even when it is given
} tv_presence;

typedef struct {
  const char *name;
  tv_attribute_kind kind;
  tv_presence presence;
  int64_t fill;
  bool is_paired;             // two items for each axis
  bool is_any_kind;           // `kind` is only that of the default
  bool is_greatest_of_list;   // programs give one choice for each operand
  const char *const *choices; // of an enumeration, in the order of their serialized numbers; ends in NULL
  const char *keyword;        // its name in the pretty text form, where that differs
  int since, until;           // the op's versions that serialize it; 0 for no limit
} tv_attribute_info;

enum { TV_ANY_COUNT = -1 };

typedef struct {
  const char *name;
  tv_op_class op_class;
  int operand_count, result_count, region_count;
  unsigned element_kinds;              // a bit for each tv_element_kind that operands may have
  const tv_attribute_info *attributes; // in serialized order, which is alphabetical
  int attribute_count;
  int version_count; // VHLO names "stablehlo.x" as "vhlo.x_v1" and on; 0 means 1
  bool is_core;      // may remain after expand-to-core
  bool is_call;      // runs as a step of its own, outside kernels
  bool is_pure;      // a call without side effects
  const char *alias; // another name that readers accept
} tv_op_info;

extern const tv_op_info tv_ops[TV_OP_COUNT];
extern const char *const tv_attribute_names[]; // by key

// NULL if the op declares none of that name.
const tv_attribute_info *tv_declared_attribute(tv_op op, const char *name);

// `direction` is as for tv_g_compare.
bool tv_comparison_holds(const char *direction, bool is_less, bool is_equal);

static inline bool tv_is_case(tv_op op) {
  return op == TV_OP_CASE || op == TV_OP_TIED_CASE;
}

// Whether its result has its operand's elements, in the same order.
static inline bool tv_is_reshape(tv_op op) {
  return op == TV_OP_RESHAPE || op == TV_OP_FENCE;
}

// Whether each result element is a constant or a copy of an operand's, except perhaps for the sign bit.
static inline bool tv_moves_elements(tv_op op) {
  return tv_ops[op].op_class == TV_CLASS_VIEW || op == TV_OP_DYNAMIC_UPDATE_SLICE || op == TV_OP_SELECT ||
         op == TV_OP_COPY || op == TV_OP_NEGATE || op == TV_OP_ABS;
}

// The lines of a trivet.banded_matmul that share a band.
enum { TV_BAND_LINES = 4 };

// Whether its first two operands and its result are batches of matrices, [m, k] times [k, n].
static inline bool tv_multiplies_matrices(tv_op op) {
  return op == TV_OP_MATMUL || op == TV_OP_BANDED_MATMUL || op == TV_OP_GROUPED_MATMUL ||
         op == TV_OP_SEGMENT_MATMUL;
}

// Whether it multiplies matrices in tiles, and so reads each element of its operands many times.
static inline bool tv_is_tiled_matmul(tv_op op) {
  return tv_multiplies_matrices(op) || op == TV_OP_WINOGRAD || op == TV_OP_WINOGRAD_GRADIENT ||
         op == TV_OP_DIRECT_CONVOLUTION || op == TV_OP_DIRECT_CONVOLUTION_GRADIENT;
}

#endif
