// Attributes: the compile-time constants of a node, in one canonical form for bytecode and text.
//
// Names are VHLO's, which are flat ("lhs_contracting_dimensions"). Booleans are integers, enumerations are
// strings ("LT"), and lists of dimensions, paddings and flags are INTEGERS, row-major if they have two axes.
// Attributes are immutable once attached, so nodes share them.
#ifndef TRIVET_COMPILER_IR_ATTRIBUTE_H
#define TRIVET_COMPILER_IR_ATTRIBUTE_H

#include "base/integers.h"
#include "compiler/ir/type.h"

typedef struct tv_attribute tv_attribute;

typedef struct {
  const char *name;
  const tv_attribute *value;
} tv_named_attribute;

typedef TV_LIST(tv_named_attribute) tv_attributes;
typedef TV_LIST(const tv_attribute *) tv_attribute_list;

// Elements are encoded as in a buffer (see base/element.h). A splat stores one element for all.
typedef struct {
  const tv_type *type;
  const void *data;
  bool is_splat;
} tv_tensor;

typedef enum {
  TV_ATTRIBUTE_INTEGER,
  TV_ATTRIBUTE_REAL,
  TV_ATTRIBUTE_STRING,
  TV_ATTRIBUTE_INTEGERS,
  TV_ATTRIBUTE_TENSOR,
  TV_ATTRIBUTE_TYPE,
  TV_ATTRIBUTE_LIST,
  TV_ATTRIBUTE_DICTIONARY,
} tv_attribute_kind;

struct tv_attribute {
  tv_attribute_kind kind;
  tv_element element; // of an integer or a real number
  union {
    int64_t integer;
    double real;
    struct {
      const char *data; // terminated, and may hold zero bytes
      size_t length;
    } string;
    tv_integers integers;
    tv_tensor tensor;
    const tv_type *type;
    tv_attribute_list list;
    tv_attributes dictionary;
  };
};

// These copy strings and integers, but not a tensor's data.
const tv_attribute *tv_integer_attribute(tv_arena *arena, int64_t value);
const tv_attribute *tv_integers_attribute(tv_arena *arena, const int64_t *items, int count);
const tv_attribute *tv_string_attribute(tv_arena *arena, const char *data, size_t length);
const tv_attribute *tv_tensor_attribute(tv_arena *arena, tv_tensor tensor);
const tv_attribute *tv_real_attribute(tv_arena *arena, double value);
// An integer or a real number, from its stored bits.
const tv_attribute *tv_number_attribute(tv_arena *arena, tv_element element, uint64_t bits);
const tv_attribute *tv_type_attribute(tv_arena *arena, const tv_type *type);
// These keep the items without a copy, so those must be in the arena.
const tv_attribute *tv_list_attribute(tv_arena *arena, tv_attribute_list list);
const tv_attribute *tv_dictionary_attribute(tv_arena *arena, tv_attributes dictionary);

// For messages: "an integer".
const char *tv_attribute_kind_name(tv_attribute_kind kind);

// NULL when there is none.
const tv_attribute *tv_attributes_find(const tv_attributes *attributes, const char *name);
// Adds or replaces. `name` must last as long as the arena.
void tv_attributes_set(tv_arena *arena, tv_attributes *attributes, const char *name,
                       const tv_attribute *value);
// Appends a key for CSE: equal bytes imply equal attributes, provided that the types of tensors are equal.
void tv_attributes_append_key(tv_text *key, const tv_attributes *attributes);

// The stored bits of an element that is not complex.
uint64_t tv_tensor_bits(const tv_tensor *tensor, int64_t index);
// The position of `value` in the list, or -1.
int tv_integers_find(tv_integers list, int64_t value);

#endif
