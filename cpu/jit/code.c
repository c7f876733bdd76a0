#include "cpu/jit/code.h"

#include <stdlib.h>

tv_shared_image *tv_shared_image_create(void) {
  tv_shared_image *shared = calloc(1, sizeof *shared);
  if (shared)
    atomic_init(&shared->references, 1);
  return shared;
}

static tv_shared_image *retain(tv_shared_image *shared) {
  atomic_fetch_add(&shared->references, 1);
  return shared;
}

void tv_shared_image_release(tv_shared_image *shared) {
  if (!shared || atomic_fetch_sub(&shared->references, 1) > 1)
    return;
  tv_image_unload(&shared->image);
  tv_arena_clear(&shared->arena);
  free(shared);
}

tv_cpu_code *tv_cpu_code_create(tv_shared_image *image, tv_image_function function) {
  tv_cpu_code *code = malloc(sizeof *code);
  if (code)
    *code = (tv_cpu_code){.base.bytes = function.bytes,
                          .function = (tv_task_function *)function.address,
                          .image = retain(image),
                          .references = 1};
  return code;
}

void tv_cpu_code_release(tv_cpu_code *code) {
  if (atomic_fetch_sub(&code->references, 1) > 1)
    return;
  tv_shared_image_release(code->image);
  tv_shared_image_release(code->replacement);
  free(code);
}

void tv_cpu_code_replace(tv_cpu_code *code, tv_shared_image *image, tv_image_function function) {
  code->replacement = retain(image);
  atomic_store(&code->function, (tv_task_function *)function.address);
}
