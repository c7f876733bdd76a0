// A routine works on the device's own memory where the host shares it. Elsewhere, arrays are copied out
// before the call and back after it.
#include "runtime/execute/host_call.h"

#include "base/integers.h"
#include "lapack/lapack.h"
#include "runtime/environment.h"
#include "runtime/execute/foreign_calls.h"
#include "runtime/execute/host_channels.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static tv_status *run_lapack(const tv_frame *frame, const tv_host_call *call, void *const *data) {
  return tv_lapack_run(frame->device->pool ? frame->device->pool : tv_environment_pool(), call, data);
}

// No two draws share a key: the counter makes keys unique in a process, and the device's id across processes.
static tv_status *draw_rng_key(const tv_frame *frame, const tv_host_call *call, void *const *data) {
  enum { COUNT_BITS = 44 };
  static atomic_uint_fast64_t draw_count;
  (void)call;
  uint64_t key = atomic_fetch_add(&draw_count, 1) + ((uint64_t)frame->device_id << COUNT_BITS);
  memcpy(data[0], &key, sizeof key);
  return NULL;
}

static tv_host_routine *const routines[] = {
    [TV_ROUTINE_FFI] = tv_run_foreign_call,      [TV_ROUTINE_LAPACK] = run_lapack,
    [TV_ROUTINE_RNG_KEY] = draw_rng_key,         [TV_ROUTINE_SEND] = tv_send_to_host,
    [TV_ROUTINE_RECEIVE] = tv_receive_from_host,
};

typedef struct {
  tv_address address;
  int64_t bytes;
  bool is_result;
  void *mapped; // the start of its allocation, if it is the first array there
} call_array;

typedef struct {
  tv_device *device;
  int count;
  call_array *arrays;
  void **data; // NULL for an empty array
} call_memory;

// Mappings for writing must not overlap, so one serves all the arrays in an allocation.
static tv_status *map_allocation(const call_memory *memory, call_array *first) {
  int64_t extent = 0;
  bool is_written = false;
  for (int i = 0; i < memory->count; i++) {
    const call_array *array = &memory->arrays[i];
    if (array->address.handle == first->address.handle) {
      extent = tv_max(extent, array->address.offset + array->bytes);
      is_written |= array->is_result;
    }
  }
  TV_TRY(memory->device->functions->map(memory->device, first->address.handle, extent, is_written,
                                        &first->mapped));
  for (int i = 0; i < memory->count; i++)
    if (memory->arrays[i].address.handle == first->address.handle)
      memory->data[i] = (char *)first->mapped + memory->arrays[i].address.offset;
  return NULL;
}

static tv_status *fetch_array(const call_memory *memory, int index) {
  tv_device *device = memory->device;
  call_array *array = &memory->arrays[index];
  if (array->bytes == 0 || memory->data[index])
    return NULL;
  if (device->shares_host_memory)
    return map_allocation(memory, array);
  memory->data[index] = malloc((size_t)array->bytes);
  if (!memory->data[index])
    return tv_out_of_memory();
  return array->is_result
             ? NULL
             : device->functions->read(device, memory->data[index], array->address, array->bytes);
}

static tv_status *return_array(const call_memory *memory, int index, bool has_succeeded) {
  tv_device *device = memory->device;
  const call_array *array = &memory->arrays[index];
  if (device->shares_host_memory)
    return array->mapped ? device->functions->unmap(device, array->address.handle, array->mapped) : NULL;
  tv_status *status =
      has_succeeded && array->is_result
          ? device->functions->write(device, array->address, memory->data[index], array->bytes)
          : NULL;
  free(memory->data[index]);
  return status;
}

static tv_status *run_routine(const tv_frame *frame, const void *context, void *const *data) {
  const tv_host_call *call = context;
  return routines[call->routine](frame, call, data);
}

static tv_status *fetch_arrays(const call_memory *memory) {
  for (int i = 0; i < memory->count; i++)
    TV_TRY(fetch_array(memory, i));
  return memory->device->functions->finish(memory->device);
}

tv_status *tv_with_host_arrays(const tv_frame *frame, const tv_host_call *call, tv_host_work *work,
                               const void *context) {
  int count = call->arrays.count;
  call_array *arrays = calloc((size_t)count + 1, sizeof(call_array) + sizeof(void *));
  if (!arrays)
    return tv_out_of_memory();
  const tv_address *address = frame->addresses;
  for (int i = 0; i < count; i++)
    if (call->arrays.items[i].bytes)
      arrays[i] = (call_array){*address++, call->arrays.items[i].bytes, i >= call->operand_count, NULL};
  call_memory memory = {frame->device, count, arrays, (void **)(arrays + count)};
  tv_status *status = fetch_arrays(&memory);
  if (!status)
    status = work(frame, context, memory.data);
  for (int i = 0; i < count; i++)
    status = tv_status_first(status, return_array(&memory, i, !status));
  free(arrays);
  return status;
}

tv_status *tv_run_host_call(const tv_frame *frame, const tv_host_call *call) {
  return tv_with_host_arrays(frame, call, run_routine, call);
}
