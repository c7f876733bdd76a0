// An executable's source: the program, options and target that it was compiled from, kept so that it can be
// compiled again for another device, or serialized. It is constant and reference-counted. Any thread that
// holds a reference may call these functions.
#ifndef TRIVET_RUNTIME_EXECUTABLE_SOURCE_H
#define TRIVET_RUNTIME_EXECUTABLE_SOURCE_H

#include "runtime/executable/compilation.h"

typedef struct {
  tv_source input; // without a stored plan
  tv_target target;
  atomic_int references;
} tv_executable_source;

// Copies what it needs. The caller releases the result.
TV_MUST_USE tv_status *tv_executable_source_create(tv_source source, const tv_target *target,
                                                   tv_executable_source **out_retained);
tv_executable_source *tv_executable_source_retain(tv_executable_source *retained);
void tv_executable_source_release(tv_executable_source *retained); // takes NULL too

// Gives the file of a serialized executable, which the caller frees.
TV_MUST_USE tv_status *tv_executable_source_serialize(const tv_executable_source *retained, char **out_file,
                                                      size_t *out_size);

// Whether the source's stored plan is what this build would compile for the target. If so, gives its bytes
// for tv_plan_restore.
bool tv_find_valid_stored_plan(const tv_source *source, const tv_target *target, tv_bytes *out_plan);

#endif
