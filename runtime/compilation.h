// One run of the compiler for one device, and the texts that show its work to people. Any number of threads
// may compile at once.
#ifndef TRIVET_RUNTIME_COMPILATION_H
#define TRIVET_RUNTIME_COMPILATION_H

#include "compiler/plan/plan.h"
#include "runtime/client.h"

// StableHLO, as bytecode or text, and the devices that are to run it.
typedef struct {
  const void *bytes;
  size_t size;
  tv_grid grid; // as in a tv_compile_request
} tv_source;

typedef struct {
  tv_arena plan_arena, kernel_arena;
  tv_plan *plan;
} tv_compilation;

// Also writes the program, its stages and its code under the option `dump_dir`. The caller clears the
// result, after a failure too.
TV_MUST_USE tv_status *tv_compile_for(const tv_client_device *device, const tv_target *target,
                                      tv_source source, tv_compilation *out_compilation);
void tv_compilation_clear(tv_compilation *compilation);

// The plan, if asked with the stages before it and the generated code after it. The caller frees the text.
TV_MUST_USE tv_status *tv_explain(const tv_client_device *device, tv_source source, bool with_stages,
                                  bool with_code, char **out_text);

#endif
