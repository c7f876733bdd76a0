// Types of values. They are interned, so compare their pointers.
#ifndef TRIVET_COMPILER_IR_TYPE_H
#define TRIVET_COMPILER_IR_TYPE_H

#include "base/element.h"
#include "base/limits.h"
#include "base/map.h"
#include "base/text.h"

#define TV_DYNAMIC INT64_MIN

// A dense row-major array, a token (TV_TOKEN, rank 0) or a tuple (TV_TUPLE).
typedef struct tv_type {
  tv_element element;
  int rank;
  const int64_t *dims;   // TV_DYNAMIC where unknown
  const int64_t *bounds; // NULL, or for each axis an upper bound or TV_DYNAMIC
  int64_t count;         // of elements; 0 for tokens and tuples; TV_DYNAMIC if any dimension is
  int member_count;
  const struct tv_type *const *members;
} tv_type;

typedef TV_LIST(const tv_type *) tv_type_list;

typedef struct {
  tv_arena *arena;
  tv_map interned;
} tv_types;

// A size that is negative or does not fit 63 bits escapes from the arena with INVALID_ARGUMENT.
const tv_type *tv_array_type(tv_types *types, tv_element element, int rank, const int64_t *dims);
const tv_type *tv_bounded_type(tv_types *types, tv_element element, int rank, const int64_t *dims,
                               const int64_t *bounds);
const tv_type *tv_scalar_type(tv_types *types, tv_element element);
const tv_type *tv_tuple_type(tv_types *types, int count, const tv_type *const *members);
const tv_type *tv_type_with_element(tv_types *types, const tv_type *type, tv_element element);

int64_t tv_type_bytes(const tv_type *type);
// In elements, for each axis.
void tv_type_strides(const tv_type *type, int64_t *out_strides);
// As MLIR writes it: "tensor<2x3xf32>".
const char *tv_type_name(tv_arena *arena, const tv_type *type);

// An array as [before, length, after] around one of its axes.
typedef struct {
  int64_t before, length, after;
} tv_around_axis;

// A negative axis counts from the end.
tv_around_axis tv_split_around(const tv_type *type, int64_t axis);

#endif
