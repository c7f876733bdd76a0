// One run of the compiler for one device, and its diagnostics: dumps, explanations and pictures. Any number
// of threads may compile at once.
#ifndef TRIVET_RUNTIME_EXECUTABLE_COMPILATION_H
#define TRIVET_RUNTIME_EXECUTABLE_COMPILATION_H

#include "base/protobuf.h"
#include "compiler/compile.h"
#include "runtime/client.h"

// StableHLO, as bytecode or text, and the devices that are to run it.
typedef struct {
  const void *bytes;
  size_t size;
  tv_grid grid;         // as in a tv_compile_request
  tv_bytes options;     // the host's, from which the grid comes
  tv_bytes stored_plan; // from a serialized executable, or empty
} tv_source;

static inline tv_compile_request tv_request_for(const tv_source *source, const tv_target *target) {
  return (tv_compile_request){
      .program = source->bytes, .program_size = source->size, .target = target, .grid = source->grid};
}

typedef struct {
  tv_arena plan_arena, kernel_arena;
  tv_plan *plan;
} tv_compilation;

// Takes the source's stored plan if that fits. But under the option `dump_dir` it always compiles, and writes
// the program, its stages and its code there. The caller clears the result, after a failure too.
TV_MUST_USE tv_status *tv_compile_for(const tv_client_device *device, const tv_target *target,
                                      tv_source source, tv_compilation *out_compilation);
void tv_compilation_clear(tv_compilation *compilation);

// The plan, if asked with the stages before it and the generated code after it. The caller frees the text.
TV_MUST_USE tv_status *tv_explain(const tv_client_device *device, tv_source source, bool with_stages,
                                  bool with_code, char **out_text);
// A picture of the plan, by a function of compiler/schedule/report/draw.h. The caller frees it.
TV_MUST_USE tv_status *tv_draw(const tv_client_device *device, tv_source source, tv_picture_kind kind,
                               char **out_picture);
// The text of tv_compile_partly. The caller frees it.
TV_MUST_USE tv_status *tv_dump_after_passes(const tv_client_device *device, tv_source source,
                                            const char *passes, char **out_text);

#endif
