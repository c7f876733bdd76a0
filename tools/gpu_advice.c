// A GPU shows on the PCI bus, or as a device file, which is all that a container may have of it.
#include "tools/gpu_advice.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PCI_DISPLAY_CLASS = 3, PCI_CLASS_SHIFT = 16, NVIDIA = 0x10de };

typedef struct {
  const char *name;
  const char *brand; // a device's or a driver's name has this, or the maker's
  long pci_vendor;
  const char *own_file; // that only its kernel driver makes
  const char *needed_file;
  const char *remedy;
} gpu_maker;

#define RUSTICL(driver) "mesa-opencl-icd, with RUSTICL_ENABLE=" driver " set"

static const gpu_maker makers[] = {
    {"NVIDIA", "GeForce", NVIDIA, "/dev/nvidiactl", "/dev/nvidiactl",
     "Install NVIDIA's driver with its OpenCL library (Debian: nvidia-opencl-icd; Ubuntu: "
     "libnvidia-compute-VERSION).\n"
     "  Start a container with --gpus all and NVIDIA_DRIVER_CAPABILITIES=compute,utility."},
    {"AMD", "Radeon", 0x1002, "/dev/kfd", "/dev/dri/renderD*",
     "Install ROCm's OpenCL runtime (rocm-opencl-icd or rocm-opencl-runtime), which needs /dev/kfd too,\n"
     "  or " RUSTICL("radeonsi") "."},
    {"Intel", "Iris", 0x8086, NULL, "/dev/dri/renderD*",
     "Install intel-opencl-icd, in a version that is newer than the GPU,\n  or " RUSTICL("iris") "."},
    {"Arm", "Mali", 0, "/dev/mali0", "/dev/mali0",
     "Install your board maker's libmali, and put its path in /etc/OpenCL/vendors/mali.icd."},
    {"Qualcomm", "Adreno", 0, "/dev/kgsl-3d0", "/dev/kgsl-3d0",
     "Install Qualcomm's Adreno OpenCL driver, and put its library's path in "
     "/etc/OpenCL/vendors/adreno.icd."},
};

static const char unregistered_nvidia[] =
    "Its driver is installed but not registered, as is usual in containers. As root, run:\n"
    "    mkdir -p /etc/OpenCL/vendors && echo " TV_NVIDIA_LIBRARY " > /etc/OpenCL/vendors/nvidia.icd\n"
    "  Without root, or if OCL_ICD_VENDORS is set:\n"
    "    mkdir -p ~/.opencl && echo " TV_NVIDIA_LIBRARY
    " > ~/.opencl/nvidia.icd && export OCL_ICD_VENDORS=~/.opencl";

static const char idle_nvidia[] =
    "Its driver is registered, but lists no GPU. Check that nvidia-smi works, that CUDA_VISIBLE_DEVICES\n"
    "  does not hide the GPU, and that the machine was restarted after the driver's last update.";

// 0 if it cannot be read.
static long read_number(tv_arena *arena, const char *directory, const char *name) {
  char line[32] = "";
  FILE *file = fopen(tv_arena_printf(arena, "%s/%s", directory, name), "re");
  if (!file)
    return 0;
  long number = fgets(line, sizeof line, file) ? strtol(line, NULL, 16) : 0;
  fclose(file);
  return number;
}

typedef TV_LIST(const char *) path_list;

static path_list find_paths(tv_arena *arena, const tv_machine *machine, const char *pattern) {
  path_list paths = {0};
  glob_t found;
  if (!pattern || glob(tv_arena_printf(arena, "%s%s", machine->root, pattern), 0, NULL, &found) != 0)
    return paths;
  for (size_t i = 0; i < found.gl_pathc; i++)
    TV_PUSH(arena, &paths, tv_arena_printf(arena, "%s", found.gl_pathv[i]));
  globfree(&found);
  return paths;
}

static bool is_present(tv_arena *arena, const tv_machine *machine, const gpu_maker *maker) {
  path_list devices = find_paths(arena, machine, "/sys/bus/pci/devices/*");
  for (int i = 0; i < devices.count; i++)
    if (read_number(arena, devices.items[i], "class") >> PCI_CLASS_SHIFT == PCI_DISPLAY_CLASS &&
        read_number(arena, devices.items[i], "vendor") == maker->pci_vendor)
      return true;
  return find_paths(arena, machine, maker->own_file).count > 0;
}

static void advise_on_access(tv_text *text, const tv_machine *machine, const gpu_maker *maker) {
  path_list files = find_paths(text->arena, machine, maker->needed_file);
  if (!files.count)
    tv_text_printf(text,
                   "  There is no %s: load the GPU's kernel driver, or pass the device to the container.\n",
                   maker->needed_file);
  for (int i = 0; i < files.count; i++)
    if (access(files.items[i], R_OK | W_OK) != 0)
      tv_text_printf(
          text, "  This user may not open %s: join its group (usually render or video), and log in again.\n",
          files.items[i]);
}

void tv_advise_on_gpus(tv_text *text, const tv_machine *machine) {
  for (int i = 0; i < TV_COUNT_OF(makers); i++) {
    const gpu_maker *maker = &makers[i];
    bool has_library = maker->pci_vendor == NVIDIA && machine->has_nvidia_library;
    if (strcasestr(machine->seen_gpus, maker->name) || strcasestr(machine->seen_gpus, maker->brand) ||
        !(has_library || is_present(text->arena, machine, maker)))
      continue;
    const char *remedy = !has_library                    ? maker->remedy
                         : machine->is_nvidia_registered ? idle_nvidia
                                                         : unregistered_nvidia;
    tv_text_printf(text, "\nThis machine seems to have a GPU from %s, but OpenCL does not see it.\n  %s\n",
                   maker->name, remedy);
    advise_on_access(text, machine, maker);
  }
}
