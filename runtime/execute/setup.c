#include "runtime/execute/setup.h"

#include "runtime/execute/arenas.h"

static tv_status *set_up(tv_loaded_plan *loaded, tv_frame frame) {
  frame.handles[TV_SPACE_RESULT] = loaded->constant_handles;
  TV_TRY(tv_status_annotate(tv_run_in_own_arenas(loaded->setup, frame), "precomputing constants"));
  tv_loaded_plan_destroy(loaded->setup);
  loaded->setup = NULL;
  atomic_store_explicit(&loaded->awaits_setup, false, memory_order_release);
  return NULL;
}

tv_status *tv_ensure_set_up(tv_loaded_plan *loaded, const tv_frame *frame) {
  if (!atomic_load_explicit(&loaded->awaits_setup, memory_order_acquire))
    return NULL;
  pthread_mutex_lock(&loaded->setup_mutex);
  tv_status *status = loaded->setup ? set_up(loaded, *frame) : NULL;
  pthread_mutex_unlock(&loaded->setup_mutex);
  return status;
}
