// Assertions around tools/pjrt_calls.h, on the library that the test links. Functions that return no error
// fail the test on one, so only the test's own thread may call those.
#ifndef TRIVET_TESTS_C_PJRT_HOST_H
#define TRIVET_TESTS_C_PJRT_HOST_H

#include "tests/c/support/opencl_driver.h"
#include "tools/pjrt_calls.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#define ARGS TV_PJRT_ARGS
#define CALL(...) TV_PJRT_CALL(GetPjrtApi(), __VA_ARGS__)
// Calls an entry that must succeed, and gives one field of its struct.
#define ASK(name, field, ...)                                                                                \
  __extension__({                                                                                            \
    PJRT_##name##_Args asked = ARGS(name, __VA_ARGS__);                                                      \
    expect_success(GetPjrtApi()->PJRT_##name(&asked));                                                       \
    asked.field;                                                                                             \
  })

#define expect_success(error) check_error(error, PJRT_Error_Code_OK, "", __FILE__, __LINE__)
#define expect_error(error, code, words) check_error(error, PJRT_Error_Code_##code, words, __FILE__, __LINE__)

static inline void check_error(PJRT_Error *error, PJRT_Error_Code code, const char *words, const char *file,
                               int line) {
  char message[1024];
  PJRT_Error_Code found = tv_pjrt_take_error(GetPjrtApi(), error, message, sizeof message);
  if (found != code || !strstr(message, words)) {
    print_error("expected code %d with \"%s\", but got %d with \"%s\"\n", code, words, found, message);
    _fail(file, line);
  }
}

static inline const PJRT_Trivet_Extension *extension(void) {
  return tv_pjrt_trivet_extension(GetPjrtApi());
}

// `name` and `value` are one more option, unless they are NULL.
static inline PJRT_Error *try_client(const char *devices, const char *name, const char *value,
                                     PJRT_Client **out_client) {
  PJRT_NamedValue options[2] = {tv_text_option("devices", devices)};
  if (name)
    options[1] = tv_text_option(name, value);
  return tv_pjrt_create_client(GetPjrtApi(), options, name ? 2 : 1, out_client);
}

typedef struct {
  PJRT_Client *client;
  PJRT_Device *device;
  int id;
} place;

static inline place place_of(PJRT_Client *client, int id) {
  return (place){client, ASK(Client_LookupDevice, device, .client = client, .id = id), id};
}

static inline place open_place(const char *devices, const char *name, const char *value) {
  need_driver_for(devices);
  PJRT_Client *client;
  expect_success(try_client(devices, name, value, &client));
  return place_of(client, 0);
}

static inline void close_place(place where) {
  expect_success(CALL(Client_Destroy, .client = where.client));
}

static inline PJRT_Memory *memory_of(place where, const char *kind) {
  PJRT_Memory *const *memory = ASK(Device_AddressableMemories, memories, .device = where.device);
  while (strcmp(ASK(Memory_Kind, kind, .memory = *memory), kind) != 0)
    memory++;
  return *memory;
}

static inline int64_t bytes_in_use(place where) {
  return ASK(Device_MemoryStats, bytes_in_use, .device = where.device);
}

static inline PJRT_Error *await_event(PJRT_Event *event) {
  return tv_pjrt_await(GetPjrtApi(), event);
}

static inline bool is_ready(PJRT_Event *event) {
  return ASK(Event_IsReady, is_ready, .event = event);
}

// The client, and a way to say where the buffer goes, are filled in here.
static inline PJRT_Error *try_upload(place where, PJRT_Client_BufferFromHostBuffer_Args args,
                                     PJRT_Buffer **out_buffer) {
  args.client = where.client;
  args.device = where.device;
  return tv_pjrt_upload(GetPjrtApi(), args, out_buffer);
}

static inline PJRT_Error *try_upload_floats(place where, const float *values, int64_t count,
                                            PJRT_Buffer **out_buffer) {
  return try_upload(where,
                    ARGS(Client_BufferFromHostBuffer, .data = values, .type = PJRT_Buffer_Type_F32,
                         .dims = &count, .num_dims = 1),
                    out_buffer);
}

static inline PJRT_Buffer *upload_floats(place where, const float *values, int64_t count) {
  PJRT_Buffer *buffer;
  expect_success(try_upload_floats(where, values, count, &buffer));
  return buffer;
}

static inline PJRT_Error *try_download(PJRT_Buffer *buffer, void *data, size_t size) {
  return tv_pjrt_download(GetPjrtApi(), buffer, data, size);
}

#define FOUR(a, b, c, d) ((const float[4]){a, b, c, d})
#define expect_four(buffer, expected)                                                                        \
  do {                                                                                                       \
    float downloaded[4];                                                                                     \
    expect_success(try_download(buffer, downloaded, sizeof downloaded));                                     \
    assert_memory_equal(downloaded, expected, sizeof downloaded);                                            \
  } while (0)

static inline bool is_deleted(PJRT_Buffer *buffer) {
  return ASK(Buffer_IsDeleted, is_deleted, .buffer = buffer);
}

static inline void destroy_buffer(PJRT_Buffer *buffer) {
  expect_success(CALL(Buffer_Destroy, .buffer = buffer));
}

static inline PJRT_Error *try_lock(PJRT_Buffer *buffer, PJRT_Trivet_LockMode mode, float **out_values) {
  PJRT_Trivet_Buffer_Lock_Args args = ARGS(Trivet_Buffer_Lock, .buffer = buffer, .mode = mode);
  PJRT_Error *error = extension()->PJRT_Trivet_Buffer_Lock(&args);
  *out_values = args.data;
  return error;
}

static inline float *lock(PJRT_Buffer *buffer, PJRT_Trivet_LockMode mode) {
  float *values;
  expect_success(try_lock(buffer, mode, &values));
  return values;
}

static inline PJRT_Error *unlock(PJRT_Buffer *buffer) {
  return extension()->PJRT_Trivet_Buffer_Unlock(&ARGS(Trivet_Buffer_Unlock, .buffer = buffer));
}

static inline PJRT_Program program_of(const char *text) {
  return (PJRT_Program){sizeof(PJRT_Program), NULL, (char *)text, strlen(text), "mlir", 4};
}

static inline PJRT_Error *try_compile(place where, PJRT_Program program, const char *options,
                                      size_t options_size, PJRT_LoadedExecutable **out_executable) {
  return tv_pjrt_compile(GetPjrtApi(), where.client, &program, options, options_size, out_executable);
}

static inline PJRT_LoadedExecutable *compile(place where, const char *text) {
  // Build options {device assignment {1 replica, 1 partition, partition {packed ids}}}
  const char options[] = {0x1a, 11, 0x4a, 9, 0x08, 1, 0x10, 1, 0x1a, 3, 0x0a, 1, (char)where.id};
  PJRT_LoadedExecutable *executable;
  expect_success(try_compile(where, program_of(text), options, sizeof options, &executable));
  return executable;
}

static inline void destroy_executable(PJRT_LoadedExecutable *executable) {
  expect_success(CALL(LoadedExecutable_Destroy, .executable = executable));
}

typedef struct {
  PJRT_LoadedExecutable *executable;
  PJRT_Buffer *arguments[2]; // the second may be NULL
  PJRT_ExecuteOptions options;
  PJRT_Device *device;
  PJRT_Trivet_OutputDevices *output_devices;
  PJRT_Buffer *outputs[2];
} call;

static inline PJRT_Error *try_execute(call *made) {
  return CALL(LoadedExecutable_Execute, .extension_start = (PJRT_Extension_Base *)made->output_devices,
              .executable = made->executable, .options = &made->options,
              .argument_lists = &(PJRT_Buffer *const *){made->arguments}, .num_devices = 1,
              .num_args = made->arguments[1] ? 2 : 1, .output_lists = &(PJRT_Buffer **){made->outputs},
              .execute_device = made->device);
}

// A test listed with this runs on both back ends. It finds the option `devices`, for two devices, in *state.
#define ON_BOTH(test)                                                                                        \
  {#test " on cpu", test, NULL, NULL, "cpu:2"}, {                                                            \
#test " on opencl", test, NULL, NULL, "opencl:0*2"                                                       \
  }

#endif
