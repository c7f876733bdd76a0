// The table, clients and their options, through PJRT alone.
#include "tests/c/support/pjrt_host.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREAD_COUNT = 8 };

// PoCL replaces the signal stack of the thread that starts it. When that thread ends, AddressSanitizer would
// take the new stack for its own and fail to unmap it.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer chose the name
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
  return "use_sigaltstack=0";
}

typedef struct {
  pthread_t thread;
  pthread_barrier_t *start;
  const char *devices;
  PJRT_Client *client;
  PJRT_Error *error;
} creator;

static void *create_client(void *context) {
  creator *self = context;
  pthread_barrier_wait(self->start);
  self->error = try_client(self->devices, NULL, NULL, &self->client);
  return NULL;
}

// It is listed first, so that the threads race to make the environment.
static void threads_create_clients_at_once(void **state) {
  (void)state;
  pthread_barrier_t start;
  pthread_barrier_init(&start, NULL, THREAD_COUNT);
  creator creators[THREAD_COUNT];
  for (int i = 0; i < THREAD_COUNT; i++) {
    creators[i] =
        (creator){.start = &start, .devices = i % 2 || !TRIVET_TEST_OPENCL ? "cpu" : "opencl:0,cpu"};
    assert_int_equal(pthread_create(&creators[i].thread, NULL, create_client, &creators[i]), 0);
  }
  for (int i = 0; i < THREAD_COUNT; i++) {
    pthread_join(creators[i].thread, NULL);
    expect_success(creators[i].error);
    place where = place_of(creators[i].client, 0);
    PJRT_Buffer *buffer = upload_floats(where, FOUR(i, 1, 2, 3), 4);
    expect_four(buffer, FOUR(i, 1, 2, 3));
    destroy_buffer(buffer);
    close_place(where);
  }
  pthread_barrier_destroy(&start);
}

// A zeroed struct is too short for an entry that works, and the others refuse anything.
static void every_entry_names_itself_in_an_error(void **state) {
  (void)state;
  const PJRT_Api *api = GetPjrtApi();
#define PJRT_FUNCTION(name)                                                                                  \
  {                                                                                                          \
    assert_non_null(api->name);                                                                              \
    PJRT_Error *error = api->name(&(name##_Args){0});                                                        \
    assert_non_null(error);                                                                                  \
    check_error(error, error->vtable->get_code(error), #name, __FILE__, __LINE__);                           \
  }
#include "pjrt_c_api/functions.def"
#undef PJRT_FUNCTION
  expect_error(CALL(Client_DmaMap, .size = 1), UNIMPLEMENTED, "PJRT_Client_DmaMap");
  expect_error(CALL(Buffer_Delete, .buffer = NULL), INVALID_ARGUMENT, "`buffer`");
  expect_error(api->PJRT_Client_Create(NULL), INVALID_ARGUMENT, "NULL");
}

static void the_plugin_announces_its_versions(void **state) {
  (void)state;
  assert_int_equal(GetPjrtApi()->pjrt_api_version.minor_version, 112);
  const PJRT_NamedValue *attribute = ASK(Plugin_Attributes, attributes, .extension_start = NULL);
  assert_string_equal(attribute->name, "stablehlo_current_version");
  assert_memory_equal(attribute->int64_array_value, ((int64_t[]){1, 27, 0}), 3 * sizeof(int64_t));
}

static void older_and_newer_hosts_keep_their_other_bytes(void **state) {
  (void)state;
  place where = open_place("cpu", NULL, NULL);
  struct {
    PJRT_Device_MemoryStats_Args args;
    unsigned char later_fields[32];
  } host;
  const size_t sizes[] = {PJRT_STRUCT_SIZE(PJRT_Device_MemoryStats_Args, bytes_in_use), sizeof host};
  for (int i = 0; i < 2; i++) {
    memset(&host, 0xAB, sizeof host);
    host.args.struct_size = sizes[i];
    host.args.extension_start = NULL;
    host.args.device = where.device;
    expect_success(GetPjrtApi()->PJRT_Device_MemoryStats(&host.args));
    assert_int_equal(host.args.bytes_in_use, 0);
    for (size_t byte = i == 0 ? sizes[0] : sizeof host.args; byte < sizeof host; byte++)
      assert_int_equal(((unsigned char *)&host)[byte], 0xAB);
  }
  assert_false(host.args.bytes_reserved_is_set);
  host.args.struct_size = sizes[0] - 1;
  expect_error(GetPjrtApi()->PJRT_Device_MemoryStats(&host.args), INVALID_ARGUMENT, "struct_size");
  close_place(where);
}

// One letter for each device's back end.
static void expect_backends(const char *devices, const char *letters) {
  place first = open_place(devices, NULL, NULL);
  assert_int_equal(ASK(Client_Devices, num_devices, .client = first.client), strlen(letters));
  for (int id = 0; letters[id]; id++) {
    PJRT_Device *device = place_of(first.client, id).device;
    assert_int_equal(ASK(Device_LocalHardwareId, local_hardware_id, .device = device), id);
    assert_int_equal(ASK(Device_GetAttributes, attributes, .device = device)->string_value[0], letters[id]);
  }
  expect_error(CALL(Client_LookupDevice, .client = first.client, .id = (int)strlen(letters)),
               INVALID_ARGUMENT, "there is no device");
  close_place(first);
}

static void the_device_list_is_followed(void **state) {
  (void)state;
  expect_backends("cpu", "c");
  expect_backends("cpu:3", "ccc");
  expect_backends(" opencl:0*2 , cpu,opencl:0", "ooco");
}

static void bad_device_lists_are_refused(void **state) {
  (void)state;
  const char *lists[] = {"",     "tpu",   "cpu:",    "cpu:0",    "cpu:-1",    "cpu,",
                         "cpux", "gpu:1", "opencl:", "opencl*2", "opencl:0*0"};
  PJRT_Client *client;
  for (size_t i = 0; i < sizeof lists / sizeof lists[0]; i++)
    expect_error(try_client(lists[i], NULL, NULL, &client), INVALID_ARGUMENT, "opencl:I*N");
  expect_error(try_client("cpu,cpu:99999999999999999999", NULL, NULL, &client), INVALID_ARGUMENT, "at most");
  need_driver_for("opencl");
  expect_error(try_client("cpu,opencl:999", NULL, NULL, &client), NOT_FOUND, "no OpenCL device 999");
}

static void bad_options_are_refused(void **state) {
  (void)state;
  PJRT_Client *client;
  expect_error(try_client("cpu", "treads", "2", &client), INVALID_ARGUMENT, "devices, threads, memory_limit");
  expect_error(try_client("cpu", "opencl_schedule", "gp", &client), INVALID_ARGUMENT,
               "one of auto, cpu, gpu");
  expect_error(try_client("cpu", "threads", "-1", &client), INVALID_ARGUMENT, "number of threads");
  const char *sizes[] = {"", "1.5", "12X", "3GiBs", "99999999999T", "99999999999999999999"};
  for (size_t i = 0; i < sizeof sizes / sizeof sizes[0]; i++)
    expect_error(try_client("cpu", "memory_limit", sizes[i], &client), INVALID_ARGUMENT, "512M");
  close_place(open_place("cpu", "node_id", "0"));
  expect_error(try_client("cpu", "threads", "4001", &client), FAILED_PRECONDITION, "already has a pool");
}

static int64_t limit_with(const char *name, const char *value) {
  place where = open_place("cpu", name, value);
  int64_t limit = ASK(Device_MemoryStats, bytes_limit, .device = where.device);
  close_place(where);
  return limit;
}

static char config_path[64];

static int name_config(void **state) {
  (void)state;
  snprintf(config_path, sizeof config_path, "%s/trivet-config-XXXXXX", P_tmpdir);
  return close(mkstemp(config_path)) || setenv("TRIVET_CONFIG", config_path, 1);
}

static int remove_config(void **state) {
  (void)state;
  remove(config_path);
  return unsetenv("TRIVET_CONFIG") || unsetenv("TRIVET_MEMORY_LIMIT");
}

static void write_config(const char *text) {
  FILE *file = fopen(config_path, "wb");
  assert_non_null(file);
  fputs(text, file);
  fclose(file);
}

static void stronger_sources_of_options_win(void **state) {
  (void)state;
  write_config("\xEF\xBB\xBF{\r\n\t\"memory_limit\": 3000000000\r\n}\r\n");
  assert_int_equal(limit_with(NULL, NULL), 3000000000);
  setenv("TRIVET_MEMORY_LIMIT", "2MiB", 1);
  assert_int_equal(limit_with(NULL, NULL), 2 << 20);
  assert_int_equal(limit_with("memory_limit", "5k"), 5 << 10);
}

static void errors_in_options_name_their_source(void **state) {
  (void)state;
  PJRT_Client *client;
  write_config("{\n\"threads\": 0,\n\"dump_dir\" \"x\"}");
  expect_error(try_client("cpu", NULL, NULL, &client), INVALID_ARGUMENT, "line 3");
  write_config("{\"memory_limt\": 1}");
  expect_error(try_client("cpu", NULL, NULL, &client), INVALID_ARGUMENT, config_path);
  expect_error(try_client("cpu", NULL, NULL, &client), INVALID_ARGUMENT,
               "no option \"memory_limt\"; the options are devices, threads, memory_limit");
  write_config("{\"threads\": [1]}");
  expect_error(try_client("cpu", NULL, NULL, &client), INVALID_ARGUMENT, "must be a string or a number");
  write_config("[1]");
  expect_error(try_client("cpu", NULL, NULL, &client), INVALID_ARGUMENT, "one object");
  write_config("{}");
  setenv("TRIVET_MEMORY_LIMIT", "lots", 1);
  expect_error(try_client("cpu", NULL, NULL, &client), INVALID_ARGUMENT, "TRIVET_MEMORY_LIMIT");
  remove(config_path);
  expect_error(try_client("cpu", NULL, NULL, &client), NOT_FOUND, "TRIVET_CONFIG");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(threads_create_clients_at_once),
      cmocka_unit_test(every_entry_names_itself_in_an_error),
      cmocka_unit_test(the_plugin_announces_its_versions),
      cmocka_unit_test(older_and_newer_hosts_keep_their_other_bytes),
      cmocka_unit_test(the_device_list_is_followed),
      cmocka_unit_test(bad_device_lists_are_refused),
      cmocka_unit_test(bad_options_are_refused),
      cmocka_unit_test_setup_teardown(stronger_sources_of_options_win, name_config, remove_config),
      cmocka_unit_test_setup_teardown(errors_in_options_name_their_source, name_config, remove_config),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
