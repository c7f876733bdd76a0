// An upload takes one of three paths: it borrows the host's array (zero-copy); or issues one `write` command,
// if the array is dense and either small or costly to map; or maps the buffer and copies on the host's
// threads.
#include "runtime/buffer/transfer.h"

#include "base/os/parallel_copy.h"
#include "runtime/buffer/borrowed_buffer.h"
#include "runtime/buffer/strided_copy.h"
#include "runtime/environment.h"
#include "runtime/profiler/trace.h"

#include <inttypes.h>
#include <stdlib.h>

int64_t tv_transfer_work(int64_t bytes) {
  enum { BYTES_PER_CYCLE = 4 };
  return bytes / BYTES_PER_CYCLE;
}

tv_status *tv_submit_or_free(tv_operation *operation) {
  tv_status *status = tv_operation_submit(operation);
  if (status)
    free(operation);
  return status;
}

tv_status *tv_check_range(const tv_shape *shape, int64_t offset, int64_t bytes) {
  if (offset >= 0 && bytes >= 0 && bytes <= shape->bytes - offset)
    return NULL;
  return tv_error(TV_INVALID_ARGUMENT,
                  "%s has %" PRId64 " bytes, so a transfer cannot take %" PRId64 " from offset %" PRId64,
                  tv_name_shape(shape).text, shape->bytes, bytes, offset);
}

tv_status *tv_check_host_bytes(const void *data, int64_t bytes) {
  return data || bytes == 0
             ? NULL
             : tv_error(TV_INVALID_ARGUMENT, "the host's address for %" PRId64 " bytes is NULL", bytes);
}

static tv_address start_of(const tv_buffer *buffer) {
  return (tv_address){buffer->allocation->handle, 0};
}

static bool has_spare_bits(const tv_shape *shape) {
  return tv_elements[shape->element].bits < 8 && !tv_is_packed(shape->element);
}

static inline void clear_bytes(bool is_bool, uint8_t mask, uint8_t *data, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    data[i] = (is_bool ? data[i] != 0 : data[i]) & mask;
}

// Blocks have a constant length, so that compilers vectorise them at -O2.
void tv_clear_spare_bits(tv_element element, uint8_t *data, int64_t count) {
  enum { BLOCK = 64 };
  int bits = tv_elements[element].bits;
  if (bits >= 8)
    return;
  uint8_t mask = (uint8_t)((1 << bits) - 1);
  for (; count >= BLOCK; count -= BLOCK, data += BLOCK) {
    if (element == TV_BOOL)
      clear_bytes(true, mask, data, BLOCK);
    else
      clear_bytes(false, mask, data, BLOCK);
  }
  clear_bytes(element == TV_BOOL, mask, data, count);
}

tv_status *tv_clear_spare_bits_of(tv_buffer *buffer) {
  if (!has_spare_bits(&buffer->shape))
    return NULL;
  tv_hold sole_user = {.buffer = buffer, .is_for_writing = true};
  TV_TRY(tv_hold_map(&sole_user));
  tv_clear_spare_bits(buffer->shape.element, sole_user.mapped, buffer->shape.bytes);
  return tv_hold_unmap(&sole_user);
}

tv_status *tv_write_bytes(tv_buffer *buffer, const void *data, int64_t offset, int64_t bytes) {
  tv_device *backend = tv_transfer_device(buffer->memory->backend);
  TV_TRY(tv_check_range(&buffer->shape, offset, bytes));
  TV_TRY(tv_check_host_bytes(data, bytes));
  if (bytes == 0)
    return NULL;
  return backend->functions->write(backend, (tv_address){buffer->allocation->handle, offset}, data, bytes);
}

static bool has_device_form(const tv_shape *shape, const int64_t *strides) {
  return shape->bytes == 0 || (tv_elements[shape->element].bits >= 8 && tv_strides_match(shape, strides));
}

typedef struct {
  tv_element element;
  uint8_t *data;
} narrow_array;

static void clear_range(void *context, int64_t begin, int64_t end) {
  const narrow_array *array = context;
  tv_clear_spare_bits(array->element, array->data + begin, end - begin);
}

// The whole machine's threads take part, since a host fills its devices one after another.
tv_status *tv_write_array(tv_buffer *buffer, const void *data, const int64_t *strides) {
  enum { FEWEST_MAPPED_BYTES = 4 << 20 }; // mapping takes two driver commands in place of one
  const tv_shape *shape = &buffer->shape;
  const tv_device *backend = buffer->memory->backend;
  bool is_large =
      shape->bytes >= (backend->is_host_memory ? 2 * TV_COPY_BYTES_PER_THREAD : FEWEST_MAPPED_BYTES);
  if (has_device_form(shape, strides) && !(is_large && backend->shares_host_memory))
    return tv_write_bytes(buffer, data, 0, shape->bytes);
  TV_TRY(tv_check_host_bytes(data, shape->bytes));
  tv_thread_pool *pool = NULL;
  if (is_large)
    TV_TRY(tv_environment_copy_pool(&buffer->device->client->options, &pool));
  tv_hold sole_user = {.buffer = buffer, .is_for_writing = true};
  TV_TRY(tv_hold_map(&sole_user));
  tv_status *status = tv_copy_from_host(pool, shape, sole_user.mapped, data, strides);
  if (has_spare_bits(shape))
    tv_parallel_for_bytes(pool, shape->bytes, shape->bytes, clear_range,
                          &(narrow_array){shape->element, sole_user.mapped});
  return tv_status_first(status, tv_hold_unmap(&sole_user));
}

static tv_status *allocate_for_caller(tv_buffer *buffer) {
  if (buffer->memory->kind == TV_MEMORY_DEVICE)
    tv_wait_for_memory(buffer->device, buffer->shape.bytes);
  return tv_buffer_allocate(buffer, TV_USE_ANYWHERE);
}

tv_status *tv_create_uninitialized(tv_memory *memory, const tv_shape *shape, tv_buffer **out_buffer) {
  tv_buffer *buffer;
  TV_TRY(tv_buffer_create(memory, shape, tv_event_succeeded(), &buffer));
  tv_status *status = allocate_for_caller(buffer);
  if (status)
    tv_buffer_destroy(buffer);
  else
    *out_buffer = buffer;
  return status;
}

// A framework permits zero-copy for every upload, even where the user goes on writing to the array.
static bool allows_zero_copy(const tv_client *client) {
  int64_t choice = client->options.share_uploads;
  return choice == TV_SHARING_AUTO ? !client->serves_framework : choice == TV_SHARING_YES;
}

static bool can_share(const tv_memory *memory, const tv_shape *shape, tv_host_array array) {
  enum { FEWEST_SHARED_BYTES = 8 << 10 }; // copying fewer is as quick as tracking a borrowed buffer
  const tv_device *owner = memory->device->backend;
  // Donating a shared array takes a copy, and whether that fits must not depend on an address.
  bool is_limited = memory->kind == TV_MEMORY_DEVICE && owner->target.options.memory_bytes;
  bool is_wanted = array.mode == TV_UPLOAD_SHARE_WRITABLE ||
                   (array.mode == TV_UPLOAD_SHARE && shape->bytes >= FEWEST_SHARED_BYTES && !is_limited &&
                    allows_zero_copy(memory->device->client));
  bool needs_pinning = memory->kind == TV_MEMORY_PINNED_HOST && owner->functions->pin;
  return is_wanted && memory->backend->is_host_memory && !needs_pinning &&
         (uintptr_t)array.data % TV_MEMORY_ALIGNMENT == 0 && shape->bytes > 0 &&
         has_device_form(shape, array.strides);
}

static void announce_release(void *data, void *released) {
  (void)data;
  tv_event_complete(released, NULL);
  tv_event_release(released);
}

static tv_status *share(tv_memory *memory, const tv_shape *shape, tv_host_array array, tv_buffer **out_buffer,
                        tv_event **out_released) {
  tv_event *released;
  TV_TRY(tv_event_create(&released));
  tv_borrow_options options = {.handle = (void *)array.data,
                               .is_writable = array.mode == TV_UPLOAD_SHARE_WRITABLE,
                               .on_return = announce_release,
                               .context = released};
  tv_status *status = tv_borrow(memory, shape, options, out_buffer);
  if (status)
    tv_event_release(released);
  else
    *out_released = tv_event_retain(released);
  return status;
}

static tv_status *fill_from_array(tv_buffer *buffer, tv_host_array array) {
  TV_TRY(allocate_for_caller(buffer));
  int64_t start = tv_trace_begin_transfer();
  tv_status *status = tv_write_array(buffer, array.data, array.strides);
  tv_trace_end_transfer(buffer->device, "upload", buffer->shape.bytes, start);
  return status;
}

tv_status *tv_upload(tv_memory *memory, const tv_shape *shape, tv_host_array array, tv_buffer **out_buffer,
                     tv_event **out_released) {
  TV_TRY(tv_check_host_bytes(array.data, shape->bytes));
  if (can_share(memory, shape, array))
    return share(memory, shape, array, out_buffer, out_released);
  // A staging copy in host memory lets the device's queue do the waiting, in place of the caller.
  bool is_staged = memory->kind == TV_MEMORY_DEVICE && tv_commands_may_block(memory->device);
  tv_buffer *buffer;
  TV_TRY(tv_buffer_create(is_staged ? &memory->device->memories[TV_MEMORY_UNPINNED_HOST] : memory, shape,
                          tv_event_succeeded(), &buffer));
  tv_status *status = fill_from_array(buffer, array);
  if (!status && is_staged)
    status = tv_copy_to_memory(buffer, memory, out_buffer);
  if (status || is_staged)
    tv_buffer_destroy(buffer);
  else
    *out_buffer = buffer;
  *out_released = tv_event_succeeded();
  return status;
}

tv_status *tv_fill_with_copy(tv_buffer *to, const tv_hold *original) {
  const tv_buffer *from = original->buffer;
  int64_t bytes = to->shape.bytes;
  if (bytes == 0)
    return NULL;
  TV_TRY(tv_buffer_allocate(to, tv_first_use_by(original->claim)));
  tv_device *target = to->memory->backend;
  if (original->claim->is_pipelined)
    return target->functions->copy(target, start_of(to), start_of(from), bytes);
  target = tv_transfer_device(target);
  tv_device *source = tv_transfer_device(from->memory->backend);
  bool are_peers =
      target != source && target->peer_copy_domain && target->peer_copy_domain == source->peer_copy_domain;
  if (are_peers) // an upload or an unmapping may still be in its queue
    TV_TRY(source->functions->finish(source));
  if (target == source || are_peers)
    return target->functions->copy(target, start_of(to), start_of(from), bytes);
  if (target->is_host_memory)
    return source->functions->read(source, to->allocation->handle, start_of(from), bytes);

  void *mapped;
  TV_TRY(source->functions->map(source, from->allocation->handle, bytes, false, &mapped));
  tv_status *status = target->functions->write(target, start_of(to), mapped, bytes);
  return tv_status_first(status, source->functions->unmap(source, from->allocation->handle, mapped));
}

tv_status *tv_fill_from_donor(tv_buffer *to, const tv_hold *donor) {
  if (!donor->is_for_writing)
    return tv_fill_with_copy(to, donor);
  to->allocation = donor->buffer->allocation;
  donor->buffer->allocation = NULL;
  return NULL;
}

typedef struct {
  tv_operation operation;
  tv_hold holds[2]; // the source and the destination
} buffer_copy;

static tv_status *perform_copy(tv_operation *operation) {
  const tv_hold *holds = operation->claim.holds;
  tv_status *status = tv_fill_with_copy(holds[1].buffer, &holds[0]);
  // A write is done with the host's bytes when it returns, as in an upload.
  if (operation->claim.is_pipelined || holds[0].buffer->memory->backend->is_host_memory)
    return status;
  tv_device *device = tv_transfer_device(operation->device->backend);
  return tv_status_first(status, device->functions->finish(device));
}

static tv_status *submit_copy(tv_buffer *source, tv_buffer *destination) {
  buffer_copy *copy = malloc(sizeof *copy);
  if (!copy)
    return tv_out_of_memory();
  bool is_within_device = source->memory == destination->memory && source->memory->kind == TV_MEMORY_DEVICE;
  *copy = (buffer_copy){
      .operation = {.claim = {.holds = copy->holds,
                              .hold_count = 2,
                              .is_pipelined = is_within_device && !tv_is_tracing()},
                    .input_count = 1,
                    .device = destination->device,
                    .work = tv_transfer_work(source->shape.bytes),
                    .result_bytes = destination->memory->kind == TV_MEMORY_DEVICE ? source->shape.bytes : 0,
                    .done = destination->ready,
                    .perform = perform_copy,
                    .transfer_name = "copy between memories"},
      .holds = {{.buffer = source}, {.buffer = destination, .is_for_writing = true}}};
  return tv_submit_or_free(&copy->operation);
}

tv_status *tv_copy_to_memory(tv_buffer *buffer, tv_memory *memory, tv_buffer **out_copy) {
  if (memory->device->client != buffer->device->client)
    return tv_error(TV_INVALID_ARGUMENT, "the destination belongs to another client; copy through the host");
  tv_buffer *copy;
  TV_TRY(tv_buffer_create_unready(memory, &buffer->shape, &copy));
  tv_status *status = submit_copy(buffer, copy);
  if (status)
    tv_buffer_destroy(copy);
  else
    *out_copy = copy;
  return status;
}
