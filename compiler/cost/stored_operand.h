// Describes a matmul's operand as a decoding of arrays that are in memory: a chain of views and cheap
// elementwise ops, such as (convert(codes) - zero_point) * scale, or the masks and shifts of packed nibbles.
#ifndef TRIVET_COMPILER_COST_STORED_OPERAND_H
#define TRIVET_COMPILER_COST_STORED_OPERAND_H

#include "compiler/ir/graph.h"

// A table of so many fits a few registers.
enum { TV_MAX_CODEBOOK_ENTRIES = 32 };

// Whether a node may be a step of such a chain. Its addresses do not depend on the elements, but for those in
// a codebook.
bool tv_is_decoding_step(const tv_node *node);
// Whether the chain goes on through this operand of a step, as it does not through a codebook or a slice's
// starts.
bool tv_is_decoded_operand(const tv_node *node, int operand);

// How many bytes of memory the chain reads for each element. Infinite if it has too many steps.
double tv_stored_bytes(const tv_value *value);

// Whether decoding saves a good part of the traffic: 16 bits for 32, with room for scales.
static inline bool tv_is_narrow_operand(double stored_bytes, tv_element decoded) {
  return stored_bytes > 0 && stored_bytes <= 0.625 * tv_elements[decoded].bytes;
}

// Where the element at a flat index comes from, in the array that supplies the most bytes. Dynamic slices
// count as starting at zero.
int64_t tv_stored_position(const tv_value *value, int64_t index);

#endif
