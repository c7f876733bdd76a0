// Recognises comparators that order elements by keys: each key is one function of either side, and a later
// key decides only where the earlier ones are equal.
#ifndef TRIVET_COMPILER_CODEGEN_SORT_KEYS_H
#define TRIVET_COMPILER_CODEGEN_SORT_KEYS_H

#include "compiler/ir/graph.h"

typedef struct {
  tv_value *value; // in the comparator, for one of its sides
  bool is_descending;
  bool is_total; // for floats: -0 is below +0
} tv_sort_key;

typedef TV_LIST(tv_sort_key) tv_sort_keys;

// None for any other comparator.
tv_sort_keys tv_match_sort_keys(tv_arena *arena, const tv_block *comparator);

#endif
