// It compares byte ranges after buffer assignment. A run's allocations overlap only where the plan names them
// alike, since steps refer to a donated parameter by its result.
#include "compiler/schedule/invariant_arguments.h"

#include "compiler/schedule/memory/buffer_assignment.h"

// Double-buffered places only exchange memory with each other, so those that start apart stay apart.
static bool overlap(const tv_plan *plan, const tv_slot *a, const tv_slot *b) {
  tv_place first = tv_initial_place(plan, a->place), second = tv_initial_place(plan, b->place);
  return first.space == second.space && first.index == second.index &&
         first.offset < second.offset + b->bytes && second.offset < first.offset + a->bytes;
}

static void clear_overwritten(const tv_plan *plan, const tv_steps *steps) {
  for (int s = 0; s < steps->count; s++) {
    const tv_step *step = &steps->items[s];
    for (int i = 0; i < step->bodies.count; i++)
      clear_overwritten(plan, &step->bodies.items[i]);
    if (step->kind != TV_STEP_LAUNCH)
      continue;
    tv_kernel_buffer *const *arguments = plan->kernels.items[step->kernel]->arguments.items;
    for (int written = 0; written < step->places.count; written++)
      for (int i = 0; arguments[written]->is_written && i < step->places.count; i++)
        arguments[i]->is_invariant &= !overlap(plan, step->slots[i], step->slots[written]);
  }
}

void tv_mark_invariant_arguments(tv_arena *arena, tv_plan *plan) {
  for (int k = 0; k < plan->kernels.count; k++) {
    // The original may serve other plans too.
    tv_kernel *kernel = tv_kernel_clone(arena, plan->kernels.items[k]);
    for (int i = 0; i < kernel->arguments.count; i++)
      kernel->arguments.items[i]->is_invariant = !kernel->arguments.items[i]->is_written;
    plan->kernels.items[k] = kernel;
  }
  clear_overwritten(plan, &plan->steps);
}
