// What an executable was made from, so that it can be made again: on another device, or from a file in
// another process. A recipe is constant and counts its references. Any thread that holds one may call these
// functions.
#ifndef TRIVET_RUNTIME_EXECUTABLE_SOURCE_H
#define TRIVET_RUNTIME_EXECUTABLE_SOURCE_H

#include "runtime/executable/compilation.h"

typedef struct {
  tv_source source; // without a stored plan
  tv_target target;
  atomic_int references;
} tv_recipe;

// Copies what it needs. The caller releases the result.
TV_MUST_USE tv_status *tv_recipe_create(tv_source source, const tv_target *target, tv_recipe **out_recipe);
tv_recipe *tv_recipe_retain(tv_recipe *recipe);
void tv_recipe_release(tv_recipe *recipe); // takes NULL too

// Gives the file of a serialized executable, which the caller frees.
TV_MUST_USE tv_status *tv_recipe_serialize(const tv_recipe *recipe, char **out_file, size_t *out_size);

// Whether the source's stored plan is what this build would compile for the target. If so, gives its bytes
// for tv_plan_restore.
bool tv_unseal_stored_plan(const tv_source *source, const tv_target *target, tv_bytes *out_plan);

#endif
