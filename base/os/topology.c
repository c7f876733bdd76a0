// Asks hwloc once, and keeps the few facts that the pool and the CPU back end need.
#include "base/os/topology.h"

#include "base/integers.h"
#include "base/os/cgroup.h"

#include <errno.h>
#include <hwloc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// For machines that do not tell.
enum { USUAL_L1_BYTES = 32 << 10, USUAL_L2_BYTES = 512 << 10 };

// hwloc's plugins would load GPU drivers into the process, and only this variable keeps them out.
static int init_without_plugins(hwloc_topology_t *out_machine) {
  static const char variable[] = "HWLOC_PLUGINS_PATH";
  bool is_ours = !getenv(variable) && setenv(variable, "", 0) == 0;
  int result = hwloc_topology_init(out_machine);
  if (is_ours)
    unsetenv(variable);
  return result;
}

static int load(hwloc_topology_t machine, const char *description) {
  if (description)
    return hwloc_topology_set_synthetic(machine, description) ? -1 : hwloc_topology_load(machine);
  // The x86 component moves the calling thread from core to core, for facts that Linux has too.
  hwloc_topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  hwloc_topology_set_io_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_NONE);
  if (hwloc_topology_load(machine))
    return -1;
  hwloc_bitmap_t mask = hwloc_bitmap_alloc();
  if (!mask)
    return -1;
  bool has_mask = hwloc_get_cpubind(machine, mask, HWLOC_CPUBIND_THREAD) == 0 &&
                  hwloc_bitmap_intersects(mask, hwloc_topology_get_topology_cpuset(machine));
  int result = has_mask ? hwloc_topology_restrict(machine, mask, 0) : 0;
  hwloc_bitmap_free(mask);
  return result;
}

// -1 on a machine that has no such level. Memory nodes have the system's numbers.
static int domain_of(hwloc_topology_t machine, hwloc_obj_type_t type, hwloc_obj_t processor) {
  hwloc_obj_t domain = hwloc_get_next_obj_covering_cpuset_by_type(machine, processor->cpuset, type, NULL);
  if (!domain)
    return -1;
  return (int)(type == HWLOC_OBJ_NUMANODE ? domain->os_index : domain->logical_index);
}

static void list_processors(tv_topology *topology, hwloc_topology_t machine, int core_depth) {
  int listed = 0;
  for (unsigned sibling = 0; sibling < (unsigned)topology->processor_count; sibling++) {
    for (int core = 0; core < topology->core_count && listed < topology->processor_count; core++) {
      hwloc_const_cpuset_t set = hwloc_get_obj_by_depth(machine, core_depth, (unsigned)core)->cpuset;
      hwloc_obj_t processor = hwloc_get_obj_inside_cpuset_by_type(machine, set, HWLOC_OBJ_PU, sibling);
      if (processor)
        topology->processors[listed++] =
            (tv_processor){(int)processor->os_index,
                           core,
                           {[TV_DOMAIN_LAST_CACHE] = domain_of(machine, HWLOC_OBJ_L3CACHE, processor),
                            [TV_DOMAIN_MEMORY] = domain_of(machine, HWLOC_OBJ_NUMANODE, processor),
                            [TV_DOMAIN_PACKAGE] = domain_of(machine, HWLOC_OBJ_PACKAGE, processor)}};
    }
  }
  topology->processor_count = listed;
}

// The smallest share that any core has, since a kernel may run on any.
static int64_t cache_bytes(hwloc_topology_t machine, hwloc_obj_type_t type, int core_depth, int64_t usual) {
  int64_t smallest = INT64_MAX;
  for (hwloc_obj_t cache = NULL; (cache = hwloc_get_next_obj_by_type(machine, type, cache));) {
    int64_t cores = hwloc_get_nbobjs_inside_cpuset_by_depth(machine, cache->cpuset, core_depth);
    if (cache->attr->cache.size)
      smallest = tv_min(smallest, (int64_t)cache->attr->cache.size / tv_max(cores, 1));
  }
  return smallest == INT64_MAX ? usual : smallest;
}

static const char *model_name(hwloc_topology_t machine) {
  hwloc_obj_t package = hwloc_get_obj_by_type(machine, HWLOC_OBJ_PACKAGE, 0);
  const char *name = hwloc_obj_get_info_by_name(package ? package : hwloc_get_root_obj(machine), "CPUModel");
  return name ? name : "CPU";
}

static void apply_process_limits(tv_topology *topology) {
  // hwloc finds no memory where /proc and /sys are not mounted.
  if (topology && !topology->memory_bytes)
    topology->memory_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  tv_cgroup_limits limits = tv_cgroup_read_limits("/proc/self/cgroup", "/sys/fs/cgroup");
  topology->default_thread_count = (int)tv_min(topology->core_count, limits.processors);
  topology->memory_bytes = tv_min(topology->memory_bytes, limits.memory_bytes);
}

static tv_status *describe(hwloc_topology_t machine, bool is_this_machine, tv_topology **out_topology) {
  int processor_count = hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_PU);
  tv_topology *topology = calloc(1, sizeof *topology + (size_t)processor_count * sizeof(tv_processor));
  if (!topology)
    return tv_out_of_memory();
  int core_depth = hwloc_get_type_or_below_depth(machine, HWLOC_OBJ_CORE);
  snprintf(topology->name, sizeof topology->name, "%s", model_name(machine));
  topology->processors = (tv_processor *)(topology + 1);
  topology->processor_count = processor_count;
  topology->core_count = (int)hwloc_get_nbobjs_by_depth(machine, core_depth);
  topology->default_thread_count = topology->core_count;
  topology->l1_bytes = cache_bytes(machine, HWLOC_OBJ_L1CACHE, core_depth, USUAL_L1_BYTES);
  topology->l2_bytes = cache_bytes(machine, HWLOC_OBJ_L2CACHE, core_depth, USUAL_L2_BYTES);
  topology->memory_bytes = (int64_t)hwloc_get_root_obj(machine)->total_memory;
  list_processors(topology, machine, core_depth);
  if (is_this_machine)
    apply_process_limits(topology);
  *out_topology = topology;
  return NULL;
}

static tv_status *discover(const char *description, tv_topology **out_topology) {
  *out_topology = NULL;
  hwloc_topology_t machine;
  if (init_without_plugins(&machine))
    return tv_out_of_memory();
  tv_status *status;
  if (load(machine, description) == 0)
    status = describe(machine, !description, out_topology);
  else if (description)
    status = tv_error(TV_INVALID_ARGUMENT, "\"%s\" is not one of hwloc's synthetic topologies", description);
  else
    status = tv_error(TV_UNAVAILABLE, "hwloc cannot read this machine's topology (%s); is /sys mounted?",
                      strerror(errno));
  hwloc_topology_destroy(machine);
  return status;
}

tv_status *tv_topology_create(tv_topology **out_topology) {
  return discover(NULL, out_topology);
}

tv_status *tv_topology_create_synthetic(const char *description, tv_topology **out_topology) {
  return discover(description, out_topology);
}

void tv_topology_destroy(tv_topology *topology) {
  free(topology);
}

int tv_topology_worker_position(const tv_topology *topology, int processor, int position_count) {
  if (position_count > topology->core_count)
    return processor % position_count;
  return topology->processors[processor].core * position_count / topology->core_count;
}

void tv_topology_bind(const tv_topology *topology, pthread_t thread, int position, int position_count) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (int i = 0; i < topology->processor_count; i++)
    if (tv_topology_worker_position(topology, i, position_count) == position)
      CPU_SET((size_t)topology->processors[i].id, &set);
  pthread_setaffinity_np(thread, sizeof set, &set);
}

// That of a position's first processor.
static int domain_of_position(const tv_topology *topology, int position, int position_count, int level) {
  int64_t processor = position_count > topology->core_count
                          ? position % topology->processor_count
                          : tv_ceil_divide((int64_t)position * topology->core_count, position_count);
  return topology->processors[processor].domains[level];
}

void tv_topology_neighbourhoods(const tv_topology *topology, int position_count,
                                tv_neighbourhood *out_positions) {
  for (int level = 0; level < TV_DOMAIN_COUNT; level++) {
    for (int first = 0, end = 0; first < position_count; first = end) {
      int domain = domain_of_position(topology, first, position_count, level);
      while (end < position_count && domain_of_position(topology, end, position_count, level) == domain)
        end++;
      for (int position = first; position < end; position++)
        out_positions[position].domains[level] = (tv_worker_range){first, end - first};
    }
  }
}

tv_worker_range tv_nearest_worker_positions(const tv_neighbourhood *positions, int position_count,
                                            int position, int wanted) {
  tv_worker_range room = {0, position_count};
  for (int level = 0; level < TV_DOMAIN_COUNT; level++)
    if (positions[position].domains[level].count >= wanted &&
        positions[position].domains[level].count < room.count)
      room = positions[position].domains[level];
  int aligned = (position - room.first) / wanted * wanted;
  return (tv_worker_range){room.first + (int)tv_min(aligned, room.count - wanted), wanted};
}
