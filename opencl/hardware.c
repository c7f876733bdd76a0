// Turns what a device reports into the compiler's targets, and starts it.
#include "opencl/hardware.h"

#include "base/integers.h"
#include "base/map.h"
#include "opencl/compiler.h"
#include "opencl/matrix_engines.h"
#include "opencl/source.h"
#include "opencl/subgroups.h"

#include <CL/cl_ext.h>
#include <inttypes.h>
#include <sched.h>
#include <string.h>

// Of cl_intel_device_attribute_query, which older headers lack.
#ifndef CL_DEVICE_NUM_EUS_PER_SUB_SLICE_INTEL
#define CL_DEVICE_NUM_EUS_PER_SUB_SLICE_INTEL 0x4254
#endif

enum {
  MAX_UNUSED_CODE_BYTES = 32 << 20,
  // Left to the driver, which may align local memory or keep things of its own there.
  LOCAL_MEMORY_MARGIN = 1024,
  MIN_LOCAL_MEMORY_BYTES = 4 << 10,
  // OpenCL reports none of these, though PoCL gives the size of the L2 cache as that of local memory.
  ASSUMED_L1_BYTES = 32 << 10,
  MIN_L2_BYTES = 256 << 10,
  LAUNCH_CYCLES = 8000,
  // Larger groups would leave a compute unit too few to switch between.
  GPU_GROUP_SIZE = 256,
  GPU_SCRATCH_BYTES = 47 << 10,
};

// A driver may not know a name, but one that runs short of resources has not described its device.
static bool note_answer(tv_opencl_hardware *hardware, cl_int error) {
  hardware->has_failed_query |= error == CL_OUT_OF_HOST_MEMORY || error == CL_OUT_OF_RESOURCES;
  return error == CL_SUCCESS;
}

static bool query(tv_opencl_hardware *hardware, cl_device_info name, size_t bytes, void *out_value,
                  size_t *out_bytes) {
  return note_answer(hardware, hardware->cl->GetDeviceInfo(hardware->id, name, bytes, out_value, out_bytes));
}

// For every unsigned type of a little-endian host; 0 if the driver does not say.
static int64_t device_number(tv_opencl_hardware *hardware, cl_device_info name) {
  uint64_t value = 0;
  size_t bytes = 0;
  if (!query(hardware, name, 0, NULL, &bytes) || bytes > sizeof value)
    return 0;
  return query(hardware, name, bytes, &value, NULL) ? (int64_t)value : 0;
}

static const char *device_text(tv_arena *arena, tv_opencl_hardware *hardware, cl_device_info name) {
  size_t bytes = 0;
  query(hardware, name, 0, NULL, &bytes);
  char *text = TV_NEW_ARRAY(arena, char, bytes + 1);
  query(hardware, name, bytes, text, NULL);
  return text;
}

const char *tv_opencl_platform_name(tv_arena *arena, tv_opencl_hardware *hardware) {
  const tv_opencl_api *cl = hardware->cl;
  size_t bytes = 0;
  note_answer(hardware, cl->GetPlatformInfo(hardware->platform, CL_PLATFORM_NAME, 0, NULL, &bytes));
  char *text = TV_NEW_ARRAY(arena, char, bytes + 1);
  note_answer(hardware, cl->GetPlatformInfo(hardware->platform, CL_PLATFORM_NAME, bytes, text, NULL));
  return text;
}

static size_t max_group_size(tv_arena *arena, tv_opencl_hardware *hardware) {
  size_t dimensions = (size_t)tv_max(1, device_number(hardware, CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS));
  size_t *sizes = TV_NEW_ARRAY(arena, size_t, dimensions);
  query(hardware, CL_DEVICE_MAX_WORK_ITEM_SIZES, dimensions * sizeof *sizes, sizes, NULL);
  return (size_t)tv_max(1, tv_min((int64_t)sizes[0], device_number(hardware, CL_DEVICE_MAX_WORK_GROUP_SIZE)));
}

static tv_gpu_maker maker(tv_opencl_hardware *hardware) {
  if (!hardware->info.is_gpu)
    return TV_OTHER_MAKER;
  int64_t pci_id = device_number(hardware, CL_DEVICE_VENDOR_ID);
  return pci_id == 0x10de   ? TV_NVIDIA
         : pci_id == 0x1002 ? TV_AMD
         : pci_id == 0x8086 ? TV_INTEL
                            : TV_OTHER_MAKER;
}

static tv_gpu_profile own_profile(tv_arena *arena, tv_opencl_hardware *hardware) {
  const char *extensions = device_text(arena, hardware, CL_DEVICE_EXTENSIONS);
  int64_t floats = device_number(hardware, CL_DEVICE_SINGLE_FP_CONFIG);
  int subgroup_size = tv_opencl_examine_subgroups(hardware, extensions);
  return (tv_gpu_profile){.maker = maker(hardware),
                          .compute_units = hardware->info.compute_units,
                          .subgroup_size = subgroup_size,
                          .matrix_engines = tv_opencl_expected_engines(hardware, extensions, subgroup_size),
                          .local_memory_bytes = device_number(hardware, CL_DEVICE_LOCAL_MEM_SIZE),
                          .max_parameter_bytes = device_number(hardware, CL_DEVICE_MAX_PARAMETER_SIZE),
                          .max_group_size = (int64_t)hardware->max_group_size,
                          .has_f64 = device_number(hardware, CL_DEVICE_DOUBLE_FP_CONFIG) != 0,
                          .rounds_correctly = floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT,
                          .emulates_fma = !(floats & CL_FP_FMA) && !hardware->quirks.has_unreported_fma,
                          .takes_nvidia_options = strstr(extensions, "cl_nv_compiler_options") != NULL};
}

static tv_target common_target(tv_opencl_hardware *hardware, const tv_gpu_profile *profile) {
  // An argument takes two parameters of eight bytes.
  int64_t parameters = tv_min(profile->max_parameter_bytes / 8, TV_OPENCL_MAX_PARAMETERS);
  tv_hardware facts = {.has_f64 = profile->has_f64,
                       .emulates_fma = profile->emulates_fma,
                       .max_kernel_buffers = (int)(parameters - TV_OPENCL_FIRST_ARGUMENT) / 2,
                       .launch_cycles = LAUNCH_CYCLES,
                       .l1_bytes = ASSUMED_L1_BYTES,
                       .l2_bytes = tv_max(profile->local_memory_bytes, MIN_L2_BYTES),
                       .max_scratch_bytes = tv_max(0, profile->local_memory_bytes - LOCAL_MEMORY_MARGIN),
                       .max_allocation_bytes = device_number(hardware, CL_DEVICE_MAX_MEM_ALLOC_SIZE)};
  return (tv_target){.hardware = facts};
}

static tv_target cpu_target(tv_opencl_hardware *hardware, const tv_gpu_profile *profile) {
  tv_target target = common_target(hardware, profile);
  int64_t floats = device_number(hardware, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT);
  target.hardware.vector_bytes = floats >= 16 ? 64 : floats >= 8 ? 32 : 16;
  target.hardware.vector_registers = floats >= 16 ? 32 : 16;
  target.hardware.max_lanes = TV_OPENCL_MAX_LANES;
  target.hardware.worker_count = profile->compute_units;
  return target;
}

static tv_target gpu_target(tv_opencl_hardware *hardware, const tv_gpu_profile *profile) {
  tv_target target = common_target(hardware, profile);
  target.hardware.execution_model = TV_SIMT_GROUPS;
  target.hardware.maker = profile->maker;
  target.hardware.converts_f16 = profile->maker != TV_OTHER_MAKER;
  target.hardware.vector_bytes = 4;
  target.hardware.vector_registers = 64;
  target.hardware.max_lanes = 8;
  target.hardware.worker_count = profile->compute_units * TV_THREADS_PER_UNIT;
  target.hardware.max_group_size =
      (int)tv_round_down_to_power_of_two(tv_min(profile->max_group_size, GPU_GROUP_SIZE));
  target.hardware.subgroup_size = profile->subgroup_size;
  target.hardware.matrix_engines = profile->matrix_engines;
  target.hardware.max_scratch_bytes = tv_min(target.hardware.max_scratch_bytes, GPU_SCRATCH_BYTES);
  return target;
}

static int build_thread_count(const tv_opencl_hardware *hardware) {
  cpu_set_t allowed;
  if (hardware->quirks.builds_serially || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return 1;
  return (int)tv_min(CPU_COUNT(&allowed), TV_OPENCL_MAX_BUILD_THREADS);
}

// What keeps the device from running our kernels, or NULL.
static const char *shortcoming(tv_arena *arena, tv_opencl_hardware *hardware) {
  if (!device_number(hardware, CL_DEVICE_AVAILABLE))
    return "is not available";
  if (!device_number(hardware, CL_DEVICE_COMPILER_AVAILABLE))
    return "has no compiler";
  if (strverscmp(device_text(arena, hardware, CL_DEVICE_OPENCL_C_VERSION), "OpenCL C 1.2") < 0)
    return "lacks OpenCL C 1.2";
  if (!device_number(hardware, CL_DEVICE_ENDIAN_LITTLE))
    return "is big-endian";
  if (device_number(hardware, CL_DEVICE_LOCAL_MEM_SIZE) < MIN_LOCAL_MEMORY_BYTES)
    return "has under 4 KiB of local memory";
  if (strcmp(device_text(arena, hardware, CL_DEVICE_PROFILE), "FULL_PROFILE") != 0 &&
      !strstr(device_text(arena, hardware, CL_DEVICE_EXTENSIONS), "cles_khr_int64"))
    return "lacks 64-bit integers";
  return NULL;
}

static void describe_compilers(tv_arena *arena, tv_opencl_hardware *hardware, const char *cache_directory) {
  const tv_gpu_profile own = own_profile(arena, hardware);
  const char *names = TV_OPENCL_SCHEDULE_NAMES;
  for (tv_opencl_schedule schedule = TV_OPENCL_SCHEDULE_CPU; schedule < TV_OPENCL_SCHEDULE_COUNT;
       schedule++) {
    names = strchr(names, ' ') + 1;
    const tv_gpu_profile profile = schedule < TV_OPENCL_FIRST_PROFILE ? own : tv_known_gpu_profile(schedule);
    tv_opencl_compiler *compiler = &hardware->compilers[schedule];
    *compiler = (tv_opencl_compiler){
        .hardware = hardware,
        .profile = profile,
        .target = (schedule == TV_OPENCL_SCHEDULE_CPU ? cpu_target : gpu_target)(hardware, &profile),
        .schedule = tv_arena_printf(arena, "%.*s", (int)strcspn(names, ","), names)};
    const char *key =
        tv_arena_printf(arena, "%s\n%s\n%s", hardware->info.name, hardware->driver, compiler->schedule);
    if (cache_directory)
      compiler->tuning_path = tv_arena_printf(arena, "%s/tuning/%016" PRIx64 ".json", cache_directory,
                                              tv_hash_bytes(key, strlen(key)));
  }
  hardware->compilers[TV_OPENCL_SCHEDULE_GPU].target.hardware.forbids_guarded_barriers =
      hardware->quirks.forbids_guarded_barriers;
}

static void identify(tv_arena *arena, tv_opencl_hardware *hardware) {
  int64_t type = device_number(hardware, CL_DEVICE_TYPE);
  hardware->info = (tv_opencl_device_info){.name = device_text(arena, hardware, CL_DEVICE_NAME),
                                           .platform = tv_opencl_platform_name(arena, hardware),
                                           .driver_version = device_text(arena, hardware, CL_DRIVER_VERSION),
                                           .is_gpu = type & CL_DEVICE_TYPE_GPU};
  hardware->is_cpu = type & CL_DEVICE_TYPE_CPU;
  hardware->driver =
      tv_arena_printf(arena, "%s, version %s", hardware->info.platform, hardware->info.driver_version);
  hardware->quirks = tv_opencl_quirks_of(&hardware->info);
}

// Intel's drivers count vector engines, of which several share one local memory.
static int compute_units(tv_opencl_hardware *hardware) {
  int64_t engines =
      maker(hardware) == TV_INTEL ? device_number(hardware, CL_DEVICE_NUM_EUS_PER_SUB_SLICE_INTEL) : 0;
  engines = engines ? engines : tv_max(hardware->quirks.engines_per_unit, 1);
  return (int)tv_max(1, tv_ceil_divide(device_number(hardware, CL_DEVICE_MAX_COMPUTE_UNITS), engines));
}

// Only NVIDIA's driver says whether there is one.
static bool may_have_watchdog(tv_opencl_hardware *hardware) {
  cl_bool has_one = hardware->info.is_gpu;
  if (maker(hardware) == TV_NVIDIA)
    query(hardware, CL_DEVICE_KERNEL_EXEC_TIMEOUT_NV, sizeof has_one, &has_one, NULL);
  return has_one;
}

static void describe_device(tv_arena *arena, tv_opencl_hardware *hardware, const char *cache_directory) {
  hardware->info.compute_units = compute_units(hardware);
  hardware->info.clock_megahertz = (int)device_number(hardware, CL_DEVICE_MAX_CLOCK_FREQUENCY);
  hardware->info.memory_bytes = device_number(hardware, CL_DEVICE_GLOBAL_MEM_SIZE);
  hardware->may_have_watchdog = may_have_watchdog(hardware);
  hardware->memory_epoch = 1;
  hardware->build_thread_count = build_thread_count(hardware);
  hardware->shares_host_memory = device_number(hardware, CL_DEVICE_HOST_UNIFIED_MEMORY);
  hardware->info.is_discrete = hardware->info.is_gpu && !hardware->shares_host_memory;
  hardware->max_group_size = max_group_size(arena, hardware);
  if (cache_directory && !hardware->quirks.caches_binaries)
    hardware->cache_directory = tv_arena_printf(arena, "%s/opencl", cache_directory);
  describe_compilers(arena, hardware, cache_directory);
}

const char *tv_opencl_describe(tv_arena *arena, tv_opencl_hardware *hardware, const char *cache_directory) {
  identify(arena, hardware);
  const char *reason = hardware->quirks.refusal ? hardware->quirks.refusal : shortcoming(arena, hardware);
  if (!reason)
    describe_device(arena, hardware, cache_directory);
  return hardware->has_failed_query ? "has a driver that is out of memory" : reason;
}

static tv_status *create_context(tv_opencl_hardware *hardware) {
  const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)hardware->platform,
                                              0};
  cl_int error;
  hardware->context = hardware->cl->CreateContext(properties, 1, &hardware->id, NULL, NULL, &error);
  return tv_opencl_status(error, hardware->info.name, "create a context");
}

static bool can_run_profile(tv_opencl_hardware *hardware, const tv_target *profile) {
  const tv_hardware *own = &hardware->compilers[TV_OPENCL_SCHEDULE_GPU].target.hardware;
  return own->subgroup_size && !own->forbids_guarded_barriers &&
         own->max_group_size >= profile->hardware.max_group_size &&
         own->max_scratch_bytes >= profile->hardware.max_scratch_bytes &&
         tv_opencl_subgroups_work(hardware, profile);
}

tv_status *tv_opencl_start_hardware(tv_opencl_hardware *hardware, tv_opencl_schedule schedule) {
  tv_opencl_compiler *compiler = &hardware->compilers[schedule];
  if (compiler->cache)
    return NULL;
  if (!hardware->context)
    TV_TRY(create_context(hardware));
  tv_target *target = &compiler->target;
  compiler->can_run = schedule < TV_OPENCL_FIRST_PROFILE || can_run_profile(hardware, target);
  tv_opencl_settle_subgroups(compiler, schedule);
  tv_opencl_settle_engines(compiler, schedule);
  return tv_code_cache_create(tv_opencl_kernel_compiler(compiler), MAX_UNUSED_CODE_BYTES, &compiler->cache);
}
