// What `trivet doctor` says about machines that are only directories.
#include "tests/c/support/backend_files.h"

#include "base/os/files.h"
// The command's files are in no archive.
#include "tools/gpu_advice.c" // NOLINT(bugprone-suspicious-include)

static void add_file(tv_arena *arena, const char *root, const char *path, const char *text) {
  expect_success(
      tv_replace_file(tv_arena_printf(arena, "%s%s", root, path), &(tv_file_part){text, strlen(text)}, 1));
}

static const char *advice_for(tv_arena *arena, const tv_machine *machine) {
  tv_text text = {.arena = arena};
  tv_advise_on_gpus(&text, machine);
  return tv_text_string(&text);
}

static void only_unseen_gpus_get_advice(void **state) {
  (void)state;
  tv_arena arena = {0};
  tv_machine machine = {.root = create_directory(&arena), .seen_gpus = ""};
  add_file(&arena, machine.root, "/sys/bus/pci/devices/bridge/class", "0x060000\n");
  add_file(&arena, machine.root, "/sys/bus/pci/devices/bridge/vendor", "0x1002\n");
  assert_string_equal(advice_for(&arena, &machine), "");

  add_file(&arena, machine.root, "/sys/bus/pci/devices/display/class", "0x030000\n");
  add_file(&arena, machine.root, "/sys/bus/pci/devices/display/vendor", "0x8086\n");
  assert_non_null(strstr(advice_for(&arena, &machine), "intel-opencl-icd"));
  assert_non_null(strstr(advice_for(&arena, &machine), "There is no /dev/dri/renderD*"));
  add_file(&arena, machine.root, "/dev/dri/renderD128", "");
  assert_null(strstr(advice_for(&arena, &machine), "/dev/dri"));
  machine.seen_gpus = "Intel(R) UHD Graphics 620";
  assert_string_equal(advice_for(&arena, &machine), "");

  add_file(&arena, machine.root, "/dev/nvidiactl", "");
  assert_non_null(strstr(advice_for(&arena, &machine), "NVIDIA_DRIVER_CAPABILITIES"));
  machine.has_nvidia_library = true;
  assert_non_null(strstr(advice_for(&arena, &machine), "> /etc/OpenCL/vendors/nvidia.icd"));
  machine.is_nvidia_registered = true;
  assert_non_null(strstr(advice_for(&arena, &machine), "nvidia-smi"));
  remove_directory(machine.root);
  tv_arena_clear(&arena);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(only_unseen_gpus_get_advice)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
