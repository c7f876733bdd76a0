// Writes a graph as a dump, which compiler/read/dump.h reads back. It holds all but the source positions:
//
//   module @name {attributes} grid {replicas = 1, partitions = 4, ...}
//
//   function @main(%1: tensor<2xf32> {attributes}) {
//     %2: tensor<2xf32> = stablehlo.constant {value = dense<1, inf>}
//     %3: tensor<2xf32> = stablehlo.add %1, %2
//     return %3 {attributes}
//   }
//
// Equal graphs print alike, however they were built. These functions run under the caller's tv_arena_run.
#ifndef TRIVET_COMPILER_IR_PRINT_H
#define TRIVET_COMPILER_IR_PRINT_H

#include "compiler/ir/graph.h"

typedef struct {
  bool abbreviates;            // long constants and strings; such a dump cannot be read back
  const char *const *comments; // optional, by value id: for the line that defines the value, or NULL
  int *out_numbers;            // optional, by value id, zeroed: receives the number after each value's `%`
} tv_print_options;

void tv_print_module(tv_text *text, const tv_module *module);
void tv_print_module_with(tv_text *text, const tv_module *module, tv_print_options options);

// By tv_tiling_kind; ends in NULL.
extern const char *const tv_tiling_kind_names[];

#endif
