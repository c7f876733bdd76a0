// Options of every kind, through a client and a compilation. The input's first byte says what the rest is:
// `s` for settings, as lines of name=value; `c` for the file that TRIVET_CONFIG names; `p` for compile
// options.
#include "base/arena.h"
#include "tests/fuzz/confined_client.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// A matmul, since most options that reach the compiler are about those.
static const char matmul[] = "func.func @main(%x: tensor<96x96xf32>) -> tensor<96x96xf32> {\n"
                             "  %0 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]"
                             " : (tensor<96x96xf32>, tensor<96x96xf32>) -> tensor<96x96xf32>\n"
                             "  return %0 : tensor<96x96xf32>\n}\n";

// Explaining compiles too, and spares an OpenCL driver its seconds.
static tv_status *explain_on_last_device(PJRT_Client *client) {
  PJRT_Client_Devices_Args devices = ARGS(Client_Devices, .client = client);
  TV_TRY(status_of(GetPjrtApi()->PJRT_Client_Devices(&devices)));
  PJRT_Program program = program_of(matmul);
  PJRT_Trivet_Explain_Args args =
      ARGS(Trivet_Explain, .device = devices.devices[devices.num_devices - 1], .program = &program);
  TV_TRY(status_of(extension()->PJRT_Trivet_Explain(&args)));
  args.text_deleter(args.text);
  return NULL;
}

// Takes lines of name=value, and cuts them up.
static tv_status *try_settings(char *lines) {
  PJRT_NamedValue options[MOST_OPTIONS];
  int count = 0;
  for (char *value; count < MOST_OPTIONS && (value = strsep(&lines, "\n")) && *value;) {
    const char *name = strsep(&value, "=");
    options[count++] = tv_text_option(name, value ? value : "");
  }
  PJRT_Client *client;
  TV_TRY(create_confined_client(options, count, &client));
  tv_status *status = explain_on_last_device(client);
  return tv_status_first(status, status_of(CALL(Client_Destroy, .client = client)));
}

static tv_status *try_config_file(const uint8_t *data, size_t size) {
  int file = memfd_create("config", MFD_CLOEXEC);
  if (file < 0 || write(file, data, size) != (ssize_t)size)
    return tv_error(TV_INTERNAL, "cannot make a file in memory");
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  setenv("TRIVET_CONFIG", path, true);
  tv_status *status = try_settings(NULL);
  unsetenv("TRIVET_CONFIG");
  close(file);
  return status;
}

static tv_status *try_compile_options(PJRT_Client *client, const uint8_t *data, size_t size) {
  PJRT_LoadedExecutable *executable;
  TV_TRY(status_of(
      try_compile((place){.client = client}, program_of(matmul), (const char *)data, size, &executable)));
  return status_of(CALL(LoadedExecutable_Destroy, .executable = executable));
}

tv_status *try_input(const uint8_t *data, size_t size) {
  PJRT_Client *client = lasting_client(); // comes first, so that no input decides the size of the pool
  if (size == 0)
    return NULL;
  if (data[0] == 'p')
    return try_compile_options(client, data + 1, size - 1);
  if (data[0] == 'c')
    return try_config_file(data + 1, size - 1);
  char *lines = strndup((const char *)data + 1, size - 1);
  tv_status *status = lines ? try_settings(lines) : tv_out_of_memory();
  free(lines);
  return status;
}
