// The file of a serialized executable: see docs/reference/serialized-executables.md. Any thread may call.
#ifndef TRIVET_RUNTIME_EXECUTABLE_SERIALIZED_H
#define TRIVET_RUNTIME_EXECUTABLE_SERIALIZED_H

#include "base/protobuf.h"

typedef struct {
  tv_bytes program; // StableHLO
  tv_bytes options; // the host's compile options
  tv_bytes plan;    // may be empty; only the build that wrote it can use it
} tv_serialized;

// Runs under the text's tv_arena_run. `to` starts out empty.
void tv_serialized_write(tv_text *to, const tv_serialized *parts);
// The parts point into the file.
TV_MUST_USE tv_status *tv_serialized_read(tv_bytes file, tv_serialized *out_parts);

#endif
