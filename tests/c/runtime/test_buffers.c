// Transfers, locks and the memory behind buffers, through PJRT alone.
#include "tests/c/support/pjrt_host.h"

#include <pthread.h>
#include <stdlib.h>

enum { MAX_RANK = 4, POOL_BYTES = 1 << 20, MAX_ELEMENT_BYTES = 16 };

static int draw(unsigned *seed, int count) {
  return rand_r(seed) % count;
}

typedef struct {
  int rank, element_bytes;
  PJRT_Buffer_Type type;
  int64_t dims[MAX_RANK], strides[MAX_RANK], count;
} strided_array;

// Strides are small, of either sign or zero; some continue their neighbour's, so that axes merge.
static strided_array draw_array(unsigned *seed) {
  static const PJRT_Buffer_Type types[] = {PJRT_Buffer_Type_U8, PJRT_Buffer_Type_BF16, PJRT_Buffer_Type_F32,
                                           PJRT_Buffer_Type_S64, PJRT_Buffer_Type_C128};
  int type = draw(seed, 5);
  strided_array array = {
      .rank = draw(seed, MAX_RANK + 1), .element_bytes = 1 << type, .type = types[type], .count = 1};
  int64_t continued = array.element_bytes;
  for (int axis = array.rank - 1; axis >= 0; axis--) {
    array.dims[axis] = 1 + draw(seed, array.rank <= 2 ? 70 : 5);
    array.strides[axis] = draw(seed, 2) ? continued : (draw(seed, 9) - 4) * array.element_bytes;
    continued = array.strides[axis] * array.dims[axis];
    array.count *= array.dims[axis];
  }
  return array;
}

static int64_t offset_of_element(const strided_array *array, int64_t index) {
  int64_t offset = 0;
  for (int axis = array->rank - 1; axis >= 0; index /= array->dims[axis--])
    offset += index % array->dims[axis] * array->strides[axis];
  return offset;
}

static void uploads_follow_any_strides(void **state) {
  static unsigned char pool[POOL_BYTES], dense[70 * 70 * MAX_ELEMENT_BYTES];
  unsigned seed = 1;
  for (int i = 0; i < POOL_BYTES; i++)
    pool[i] = (unsigned char)draw(&seed, 256);
  const unsigned char *first = pool + POOL_BYTES / 2 + 1;
  place where = open_place(*state, NULL, NULL);
  for (int trial = 0; trial < 300; trial++) {
    strided_array array = draw_array(&seed);
    PJRT_Buffer *buffer;
    expect_success(try_upload(where,
                              ARGS(Client_BufferFromHostBuffer, .data = first, .type = array.type,
                                   .dims = array.dims, .num_dims = array.rank, .byte_strides = array.strides,
                                   .num_byte_strides = array.rank),
                              &buffer));
    expect_success(try_download(buffer, dense, sizeof dense));
    for (int64_t i = 0; i < array.count; i++)
      assert_memory_equal(dense + i * array.element_bytes, first + offset_of_element(&array, i),
                          array.element_bytes);
    destroy_buffer(buffer);
  }
  close_place(where);
}

static void downloads_follow_the_hosts_layout(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *buffer;
  expect_success(try_upload(where,
                            ARGS(Client_BufferFromHostBuffer, .data = "abcdef", .type = PJRT_Buffer_Type_U8,
                                 .dims = (int64_t[]){2, 3}, .num_dims = 2),
                            &buffer));
  char text[] = "........";
  PJRT_Buffer_MemoryLayout columns = {
      .tiled = {.minor_to_major = (int64_t[]){0, 1}, .minor_to_major_size = 2}};
  expect_success(await_event(
      ASK(Buffer_ToHostBuffer, event, .src = buffer, .host_layout = &columns, .dst = text, .dst_size = 6)));
  assert_string_equal(text, "adbecf..");

  PJRT_Buffer_MemoryLayout padded = {.type = PJRT_Buffer_MemoryLayout_Type_Strides,
                                     .strides = {.byte_strides = (int64_t[]){5, 1}, .num_byte_strides = 2}};
  assert_int_equal(ASK(Buffer_ToHostBuffer, dst_size, .src = buffer, .host_layout = &padded), 8);
  expect_success(await_event(
      ASK(Buffer_ToHostBuffer, event, .src = buffer, .host_layout = &padded, .dst = text, .dst_size = 8)));
  assert_string_equal(text, "abcecdef");

  expect_error(try_download(buffer, text, 5), INVALID_ARGUMENT, "takes 6 bytes");
  columns.tiled.minor_to_major = (int64_t[]){1, 1};
  expect_error(CALL(Buffer_ToHostBuffer, .src = buffer, .host_layout = &columns), INVALID_ARGUMENT,
               "each of its axes once");
  destroy_buffer(buffer);
  close_place(where);
}

static void narrow_elements_lose_their_spare_bits(void **state) {
  place where = open_place(*state, NULL, NULL);
  const int8_t given[] = {-1, 0, 2, -8};
  const PJRT_Buffer_Type types[] = {PJRT_Buffer_Type_S4, PJRT_Buffer_Type_PRED};
  const uint8_t expected[][4] = {{15, 0, 2, 8}, {1, 0, 1, 1}};
  for (int i = 0; i < 2; i++) {
    PJRT_Buffer *buffer;
    uint8_t stored[4];
    expect_success(try_upload(where,
                              ARGS(Client_BufferFromHostBuffer, .data = given, .type = types[i],
                                   .dims = (int64_t[]){4}, .num_dims = 1),
                              &buffer));
    expect_success(try_download(buffer, stored, sizeof stored));
    assert_memory_equal(stored, expected[i], sizeof stored);
    destroy_buffer(buffer);
  }
  close_place(where);
}

static void elements_of_four_and_two_bits_share_bytes(void **state) {
  place where = open_place(*state, NULL, NULL);
  const int8_t given[] = {-1, 0, 1, -2, 1};
  const struct {
    PJRT_Buffer_Type type;
    size_t size;
    uint8_t packed[3], unpacked[5];
  } cases[] = {{PJRT_Buffer_Type_S4, 3, {0x0f, 0xe1, 0x01}, {15, 0, 1, 14, 1}},
               {PJRT_Buffer_Type_S2, 2, {0x93, 0x01}, {3, 0, 1, 2, 1}}};
  for (int i = 0; i < 2; i++) {
    PJRT_Buffer *buffer;
    uint8_t found[5];
    expect_success(try_upload(where,
                              ARGS(Client_BufferFromHostBuffer, .data = given, .type = cases[i].type,
                                   .dims = (int64_t[]){5}, .num_dims = 1),
                              &buffer));
    assert_int_equal(ASK(Buffer_OnDeviceSizeInBytes, on_device_size_in_bytes, .buffer = buffer),
                     cases[i].size);
    expect_success(await_event(ASK(Buffer_CopyRawToHost, event, .buffer = buffer, .dst = found,
                                   .transfer_size = (int64_t)cases[i].size)));
    assert_memory_equal(found, cases[i].packed, cases[i].size);
    expect_success(try_download(buffer, found, sizeof found));
    assert_memory_equal(found, cases[i].unpacked, sizeof found);
    destroy_buffer(buffer);
  }
  close_place(where);
}

static void bad_uploads_are_refused(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *buffer;
  const float *values = FOUR(1, 2, 3, 4);
  expect_error(try_upload_floats(where, values, -1, &buffer), INVALID_ARGUMENT, "f32[-1]");
  expect_error(try_upload_floats(where, values, INT64_MAX / 2, &buffer), INVALID_ARGUMENT, "2^63");
  expect_error(try_upload_floats(where, values, INT64_MAX / 8, &buffer), RESOURCE_EXHAUSTED, "memory_limit");
  expect_error(try_upload_floats(where, NULL, 4, &buffer), INVALID_ARGUMENT, "NULL");
  expect_error(try_upload_floats((place){.client = where.client}, values, 4, &buffer), INVALID_ARGUMENT,
               "`device`");
  expect_error(try_upload(where, ARGS(Client_BufferFromHostBuffer, .data = values), &buffer),
               INVALID_ARGUMENT, "element type");
  assert_int_equal(bytes_in_use(where), 0);
  close_place(where);
}

static void empty_arrays_need_no_memory(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *buffer = upload_floats(where, NULL, 0);
  PJRT_Buffer *copy =
      ASK(Buffer_CopyToDevice, dst_buffer, .buffer = buffer, .dst_device = place_of(where.client, 1).device);
  expect_success(try_download(copy, NULL, 0));
  assert_null(lock(copy, PJRT_Trivet_LockMode_Write));
  expect_success(unlock(copy));
  assert_int_equal(ASK(Device_MemoryStats, num_allocs, .device = where.device), 0);
  destroy_buffer(copy);
  destroy_buffer(buffer);
  close_place(where);
}

static void copies_go_between_any_two_devices(void **state) {
  (void)state;
  place first = open_place("cpu:2,opencl:0*2", NULL, NULL);
  for (int pair = 0; pair < 16; pair++) {
    PJRT_Buffer *source = upload_floats(place_of(first.client, pair / 4), FOUR(pair, 1, 2, 3), 4);
    PJRT_Device *target = place_of(first.client, pair % 4).device;
    PJRT_Buffer *copy = ASK(Buffer_CopyToDevice, dst_buffer, .buffer = source, .dst_device = target);
    destroy_buffer(source);
    assert_ptr_equal(ASK(Buffer_Device, device, .buffer = copy), target);
    expect_four(copy, FOUR(pair, 1, 2, 3));
    destroy_buffer(copy);
  }
  close_place(first);
}

static void a_write_lock_holds_off_reading(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *buffer = upload_floats(where, FOUR(1, 2, 3, 4), 4);
  float *values = lock(buffer, PJRT_Trivet_LockMode_Write);
  float read[4];
  PJRT_Event *reading = ASK(Buffer_ToHostBuffer, event, .src = buffer, .dst = read, .dst_size = sizeof read);
  assert_false(is_ready(reading));
  expect_error(CALL(Event_Error, .event = reading), FAILED_PRECONDITION, "not ready");
  values[0] += 10;
  expect_success(unlock(buffer));
  expect_success(await_event(reading));
  assert_memory_equal(read, FOUR(11, 2, 3, 4), sizeof read);
  expect_error(unlock(buffer), FAILED_PRECONDITION, "not locked");
  destroy_buffer(buffer);
  close_place(where);
}

static void read_locks_share_the_buffer(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *buffer = upload_floats(where, FOUR(1, 2, 3, 4), 4);
  for (int i = 0; i < 2; i++)
    assert_memory_equal(lock(buffer, PJRT_Trivet_LockMode_Read), FOUR(1, 2, 3, 4), 4 * sizeof(float));
  expect_four(buffer, FOUR(1, 2, 3, 4));
  float *values;
  expect_error(try_lock(buffer, PJRT_Trivet_LockMode_Write, &values), FAILED_PRECONDITION, "wait for itself");
  expect_success(unlock(buffer));
  expect_success(unlock(buffer));
  expect_error(unlock(buffer), FAILED_PRECONDITION, "not locked");
  destroy_buffer(buffer);
  close_place(where);
}

enum { LOCKER_COUNT = 4, LOCKS_EACH = 100 };

static void *count_under_locks(void *buffer) {
  PJRT_Error *error = NULL;
  for (int i = 0; i < LOCKS_EACH && !error; i++) {
    float *values;
    if ((error = try_lock(buffer, PJRT_Trivet_LockMode_Write, &values)))
      break;
    float seen = values[0];
    sched_yield();
    values[0] = seen + 1;
    error = unlock(buffer);
  }
  return error;
}

static void write_locks_exclude_each_other(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *buffer = upload_floats(where, FOUR(0, 0, 0, 0), 4);
  pthread_t threads[LOCKER_COUNT];
  for (int i = 0; i < LOCKER_COUNT; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, count_under_locks, buffer), 0);
  for (int i = 0; i < LOCKER_COUNT; i++) {
    void *error;
    pthread_join(threads[i], &error);
    expect_success(error);
  }
  expect_four(buffer, FOUR(LOCKER_COUNT * LOCKS_EACH, 0, 0, 0));
  destroy_buffer(buffer);
  close_place(where);
}

static void locks_and_external_references_outlast_deletion(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *buffer = upload_floats(where, FOUR(1, 2, 3, 4), 4);
  expect_success(CALL(Buffer_IncreaseExternalReferenceCount, .buffer = buffer));
  float *values = lock(buffer, PJRT_Trivet_LockMode_Read);
  if (ASK(Buffer_IsOnCpu, is_on_cpu, .buffer = buffer))
    assert_ptr_equal(values, ASK(Buffer_OpaqueDeviceMemoryDataPointer, device_memory_ptr, .buffer = buffer));

  expect_success(CALL(Buffer_Delete, .buffer = buffer));
  assert_true(is_deleted(buffer));
  float read[4];
  expect_error(try_download(buffer, read, sizeof read), INVALID_ARGUMENT, "deleted");
  expect_error(await_event(ASK(Buffer_ReadyEvent, event, .buffer = buffer)), INVALID_ARGUMENT, "deleted");
  assert_memory_equal(values, FOUR(1, 2, 3, 4), sizeof read);
  expect_success(unlock(buffer));
  assert_int_equal(bytes_in_use(where), sizeof read);
  expect_success(CALL(Buffer_DecreaseExternalReferenceCount, .buffer = buffer));
  assert_int_equal(bytes_in_use(where), 0);
  expect_error(CALL(Buffer_DecreaseExternalReferenceCount, .buffer = buffer), INVALID_ARGUMENT,
               "no external");
  destroy_buffer(buffer);
  close_place(where);
}

static void destroy_own_event(PJRT_Error *error, void *event) {
  CALL(Error_Destroy, .error = error);
  CALL(Error_Destroy, .error = CALL(Event_Destroy, .event = event));
}

// The download then holds the last reference to the client, and ends it on the client's own thread.
static void handles_may_be_destroyed_in_any_order(void **state) {
  place where = open_place(*state, NULL, NULL);
  PJRT_Buffer *buffer = upload_floats(where, FOUR(1, 2, 3, 4), 4);
  lock(buffer, PJRT_Trivet_LockMode_Write)[3] = 5;
  float read[2][4];
  PJRT_Event *first =
      ASK(Buffer_ToHostBuffer, event, .src = buffer, .dst = read[0], .dst_size = sizeof read[0]);
  expect_success(CALL(Event_OnReady, .event = first, .callback = destroy_own_event, .user_arg = first));
  PJRT_Event *second =
      ASK(Buffer_ToHostBuffer, event, .src = buffer, .dst = read[1], .dst_size = sizeof read[1]);
  close_place(where);
  destroy_buffer(buffer);
  expect_success(await_event(second));
  assert_memory_equal(read[1], FOUR(1, 2, 3, 5), sizeof read[1]);
}

static int64_t pool_bytes(place where) {
  return ASK(Device_MemoryStats, pool_bytes, .device = where.device);
}

static void memory_is_reused_and_stays_under_the_limit(void **state) {
  enum { COUNT = 250000 };
  static float zeros[COUNT];
  place where = open_place(*state, "memory_limit", "1000000");
  PJRT_Buffer *buffer = upload_floats(where, zeros, 1000);
  uintptr_t address = ASK(Buffer_UnsafePointer, buffer_pointer, .buffer = buffer);
  destroy_buffer(buffer);
  assert_in_range(pool_bytes(where), 4000, 4500);
  buffer = upload_floats(where, zeros, 999);
  assert_int_equal(ASK(Buffer_UnsafePointer, buffer_pointer, .buffer = buffer), address);

  PJRT_Buffer *whole;
  expect_error(try_upload_floats(where, zeros, COUNT, &whole), RESOURCE_EXHAUSTED, "3996 in use");
  destroy_buffer(buffer);
  destroy_buffer(upload_floats(where, zeros, COUNT));
  assert_int_equal(ASK(Device_MemoryStats, peak_pool_bytes, .device = where.device), sizeof zeros);
  close_place(where);
}

static void the_cache_stays_near_the_peak(void **state) {
  enum { MEBIBYTE = 1 << 20, LARGEST = 8 * MEBIBYTE };
  static float zeros[LARGEST / sizeof(float)];
  place where = open_place(*state, NULL, NULL);
  for (int64_t bytes = MEBIBYTE; bytes <= LARGEST; bytes += MEBIBYTE / 4)
    destroy_buffer(upload_floats(where, zeros, bytes / (int64_t)sizeof(float)));
  assert_in_range(pool_bytes(where), LARGEST, 4 * LARGEST);
  close_place(where);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_BOTH(handles_may_be_destroyed_in_any_order),
      ON_BOTH(uploads_follow_any_strides),
      ON_BOTH(downloads_follow_the_hosts_layout),
      ON_BOTH(narrow_elements_lose_their_spare_bits),
      ON_BOTH(elements_of_four_and_two_bits_share_bytes),
      ON_BOTH(bad_uploads_are_refused),
      ON_BOTH(empty_arrays_need_no_memory),
      cmocka_unit_test(copies_go_between_any_two_devices),
      ON_BOTH(a_write_lock_holds_off_reading),
      ON_BOTH(read_locks_share_the_buffer),
      ON_BOTH(write_locks_exclude_each_other),
      ON_BOTH(locks_and_external_references_outlast_deletion),
      ON_BOTH(memory_is_reused_and_stays_under_the_limit),
      ON_BOTH(the_cache_stays_near_the_peak),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
