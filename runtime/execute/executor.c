// A step costs one look-up for each place and one call. Only a condition or an offset makes the host wait for
// the device.
#include "runtime/execute/executor.h"

#include "base/os/clock.h"
#include "device/host_memory.h"
#include "program/plan/traffic.h"
#include "runtime/collective/collectives.h"
#include "runtime/collective/remote_collectives.h"
#include "runtime/execute/host_call.h"
#include "runtime/profiler/step_trace.h"

#include <string.h>

static tv_status *run_steps(const tv_frame *frame, const tv_steps *steps);

static tv_address *cursor_of(const tv_frame *frame, tv_place place) {
  return &frame->swapped[frame->plan->double_buffers.count + place.index];
}

static tv_address address_of(const tv_frame *frame, tv_place place) {
  if (place.space == TV_SPACE_CURSOR)
    return (tv_address){cursor_of(frame, place)->handle, cursor_of(frame, place)->offset + place.offset};
  if (place.space == TV_SPACE_DOUBLE_BUFFERED)
    return frame->swapped[place.index];
  return (tv_address){frame->handles[place.space][place.index], place.offset};
}

static void look_up_places(const tv_frame *frame, const tv_step *step, tv_address *addresses) {
  for (int i = 0; i < step->places.count; i++)
    addresses[i] = address_of(frame, step->places.items[i]);
}

static tv_status *run_launch(const tv_frame *frame, const tv_step *step) {
  look_up_places(frame, step, frame->addresses);
  return frame->device->functions->launch(frame->device, frame->program, step->kernel, frame->addresses);
}

static tv_status *run_concurrently(const tv_frame *frame, const tv_step *steps) {
  tv_launch launches[1 + TV_MOST_CONCURRENT_LAUNCHES];
  tv_address *next = frame->addresses;
  for (int i = 0; i <= steps->concurrent_count; next += steps[i++].places.count) {
    look_up_places(frame, &steps[i], next);
    launches[i] = (tv_launch){steps[i].kernel, next};
  }
  return frame->device->functions->launch_together(frame->device, frame->program, launches,
                                                   1 + steps->concurrent_count);
}

static void swap(const tv_frame *frame, const tv_step *step) {
  tv_address *a = &frame->swapped[step->places.items[0].index];
  tv_address *b = &frame->swapped[step->places.items[1].index];
  tv_address was_a = *a;
  *a = *b;
  *b = was_a;
}

static tv_status *restore(const tv_frame *frame, const tv_step *step) {
  int index = step->places.items[0].index;
  tv_address now = frame->swapped[index];
  tv_address assigned = address_of(frame, frame->plan->double_buffers.items[index]);
  if (now.handle == assigned.handle && now.offset == assigned.offset)
    return NULL;
  return frame->device->functions->copy(frame->device, assigned, now, step->bytes);
}

static tv_status *run_copy(const tv_frame *frame, const tv_step *step) {
  return frame->device->functions->copy(frame->device, address_of(frame, step->places.items[1]),
                                        address_of(frame, step->places.items[0]), step->bytes);
}

static tv_status *read_condition(const tv_frame *frame, const tv_step *step, void *value, int64_t bytes) {
  return frame->device->functions->read(frame->device, value, address_of(frame, step->places.items[0]),
                                        bytes);
}

static tv_status *move_bytes(const tv_frame *frame, const tv_step *step, tv_address to, tv_address from) {
  tv_device *device = frame->device;
  bool from_host = tv_is_on_host(frame->plan, step->places.items[0]);
  bool to_host = tv_is_on_host(frame->plan, step->places.items[1]);
  if (!from_host && !to_host)
    return device->functions->copy(device, to, from, step->bytes);
  if (!to_host)
    return device->functions->start_write(device, to, tv_host_pointer(from), step->bytes);
  if (!from_host)
    return device->functions->start_read(device, tv_host_pointer(to), from, step->bytes);
  TV_TRY(device->functions->finish(device));
  memcpy(tv_host_pointer(to), tv_host_pointer(from), (size_t)step->bytes);
  return NULL;
}

static tv_status *run_transfer(const tv_frame *frame, const tv_step *step) {
  tv_address *addresses = frame->addresses;
  int64_t more = 0;
  look_up_places(frame, step, addresses);
  if (step->places.count > 2)
    TV_TRY(frame->device->functions->read(frame->device, &more, addresses[2], sizeof more));
  addresses[step->offsets_destination].offset += step->offset + more;
  return move_bytes(frame, step, addresses[1], addresses[0]);
}

static tv_status *run_iteration(const tv_frame *frame, const tv_step *step) {
  if (atomic_load_explicit(&frame->placement->client->is_abandoned, memory_order_relaxed))
    return tv_error(TV_CANCELLED, "the client has been destroyed");
  return run_steps(frame, &step->bodies.items[1]);
}

static tv_address rewind_cursor(const tv_frame *frame, tv_place place) {
  return *cursor_of(frame, place) = address_of(frame, frame->plan->cursors.items[place.index]);
}

static tv_status *run_counted_loop(const tv_frame *frame, const tv_step *step) {
  for (int i = 0; i < step->places.count; i++)
    rewind_cursor(frame, step->places.items[i]);
  for (int64_t iteration = 0; iteration < step->trip_count; iteration++) {
    TV_TRY(run_iteration(frame, step));
    for (int i = 0; i < step->places.count; i++)
      cursor_of(frame, step->places.items[i])->offset += TV_TABLE_ENTRY_BYTES;
  }
  return NULL;
}

// For steps whose kernels did nothing. Their loops are all counted.
static void undo_swaps(const tv_frame *frame, const tv_steps *steps) {
  for (int i = steps->count - 1; i >= 0; i--) {
    const tv_step *step = &steps->items[i];
    if (step->kind == TV_STEP_SWAP)
      swap(frame, step);
    for (int64_t left = step->kind == TV_STEP_WHILE ? step->trip_count : 0; left > 0; left--)
      undo_swaps(frame, &step->bodies.items[1]);
  }
}

// A trace should show only launches that work, so there the host waits for every test.
static tv_status *run_predicated_loop(const tv_frame *frame, const tv_step *step) {
  const tv_device_functions *functions = frame->device->functions;
  const tv_place *places = step->places.items;
  for (int count = 0;;) {
    bool has_started = count > 0;
    count = frame->is_traced ? 1 : tv_next_test_count(step, count);
    int64_t bytes = (count + 1LL) * TV_TABLE_ENTRY_BYTES;
    tv_address table = rewind_cursor(frame, places[0]);
    TV_TRY(functions->copy(frame->device, table, address_of(frame, places[1]), bytes));
    for (int test = 0; test < count; test++) {
      if (has_started || test > 0)
        TV_TRY(run_iteration(frame, step));
      TV_TRY(run_steps(frame, &step->bodies.items[0]));
      cursor_of(frame, places[0])->offset += TV_TABLE_ENTRY_BYTES;
    }
    uint8_t flags[1 + TV_MOST_TESTS_PER_WAIT][TV_TABLE_ENTRY_BYTES];
    TV_TRY(functions->read(frame->device, flags, table, bytes));
    if (flags[count][0])
      continue;
    for (int test = count - 1; !flags[test][0] && test > 0; test--) {
      undo_swaps(frame, &step->bodies.items[0]);
      undo_swaps(frame, &step->bodies.items[1]);
    }
    return NULL;
  }
}

static tv_status *run_open_loop(const tv_frame *frame, const tv_step *step) {
  for (;;) {
    uint8_t goes_on;
    TV_TRY(run_steps(frame, &step->bodies.items[0]));
    TV_TRY(read_condition(frame, step, &goes_on, sizeof goes_on));
    if (!goes_on)
      return NULL;
    TV_TRY(run_iteration(frame, step));
  }
}

static tv_status *run_case(const tv_frame *frame, const tv_step *step) {
  int32_t branch;
  TV_TRY(read_condition(frame, step, &branch, sizeof branch));
  if (branch < 0 || branch >= step->bodies.count)
    branch = step->bodies.count - 1;
  return run_steps(frame, &step->bodies.items[branch]);
}

static tv_status *run_call(const tv_frame *frame, const tv_step *step) {
  look_up_places(frame, step, frame->addresses);
  if (step->kind == TV_STEP_COLLECTIVE)
    return tv_run_collective(frame, step);
  if (step->kind == TV_STEP_HOST_CALL)
    return tv_run_host_call(frame, step->call);
  uint32_t number = (uint32_t)frame->participant_id;
  return frame->device->functions->write(frame->device, frame->addresses[0], &number, sizeof number);
}

static tv_status *run_step(const tv_frame *frame, const tv_step *step) {
  switch (step->kind) {
  case TV_STEP_LAUNCH:
    return step->concurrent_count ? run_concurrently(frame, step) : run_launch(frame, step);
  case TV_STEP_SWAP:
    swap(frame, step);
    return NULL;
  case TV_STEP_RESTORE:
    return restore(frame, step);
  case TV_STEP_COPY:
    return run_copy(frame, step);
  case TV_STEP_TRANSFER:
    return run_transfer(frame, step);
  case TV_STEP_WHILE:
    if (step->tests_per_wait)
      return run_predicated_loop(frame, step);
    return step->trip_count >= 0 ? run_counted_loop(frame, step) : run_open_loop(frame, step);
  case TV_STEP_HOST_CALL:
  case TV_STEP_COLLECTIVE:
  case TV_STEP_PARTICIPANT_ID:
    return run_call(frame, step);
  case TV_STEP_WAIT:
    return tv_finish_remote_collectives(frame, NULL);
  case TV_STEP_CASE:
    return run_case(frame, step);
  }
  return tv_error(TV_INTERNAL, "the plan has a step of the unknown kind %d", (int)step->kind);
}

// Each step runs alone and is waited for, so that the time that it takes is its own. Simulated threads
// must see the loops of an untraced run, so there concurrent launches stay together, under the first's name.
static tv_status *run_traced_steps(const tv_frame *frame, const tv_steps *steps) {
  bool separates = !tv_thread_pool_is_simulated(frame->device->pool);
  for (int i = 0; i < steps->count; i += separates ? 1 : 1 + steps->items[i].concurrent_count) {
    const tv_step *step = &steps->items[i];
    int64_t start = tv_trace_begin_step();
    TV_TRY(separates && step->kind == TV_STEP_LAUNCH ? run_launch(frame, step) : run_step(frame, step));
    TV_TRY(frame->device->functions->finish(frame->device));
    if (step->kind != TV_STEP_SWAP)
      tv_trace_step(frame, step, start);
  }
  return NULL;
}

static tv_status *run_steps(const tv_frame *frame, const tv_steps *steps) {
  if (frame->is_traced)
    return run_traced_steps(frame, steps);
  for (int i = 0; i < steps->count; i += 1 + steps->items[i].concurrent_count)
    TV_TRY(run_step(frame, &steps->items[i]));
  return NULL;
}

tv_status *tv_run_plan(const tv_frame *frame) {
  for (int i = 0; i < frame->plan->double_buffers.count; i++)
    frame->swapped[i] = address_of(frame, frame->plan->double_buffers.items[i]);
  for (int i = 0; i < frame->plan->cursors.count; i++)
    rewind_cursor(frame, (tv_place){TV_SPACE_CURSOR, i, 0});
  return run_steps(frame, &frame->plan->steps);
}

tv_status *tv_finish_run(const tv_frame *frame, tv_status *status) {
  if (*frame->started)
    status = tv_finish_remote_collectives(frame, status);
  return tv_status_first(status, frame->device->functions->finish(frame->device));
}
