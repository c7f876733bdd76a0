// Goes down from packages to cores. At each level, parts are dealt out to the domains in proportion to their
// cores; or, once there are fewer parts than domains, domains to the parts.
#include "base/os/topology_parts.h"

#include "base/integers.h"

#include <stdbool.h>
#include <stdlib.h>

enum { CORE_LEVEL = -1 };

// The first processors of a topology are one of each core.
typedef struct {
  int first, end;
} core_range;

static int end_of_domain(const tv_topology *whole, core_range cores, int level, int core) {
  int end = core + 1;
  while (level != CORE_LEVEL && end < cores.end &&
         whole->processors[end].domains[level] == whole->processors[core].domains[level])
    end++;
  return end;
}

static int count_domains(const tv_topology *whole, core_range cores, int level) {
  int count = 0;
  for (int core = cores.first; core < cores.end; core = end_of_domain(whole, cores, level, core))
    count++;
  return count;
}

static int start_of_domain(const tv_topology *whole, core_range cores, int level, int number) {
  int core = cores.first;
  while (number-- > 0)
    core = end_of_domain(whole, cores, level, core);
  return core;
}

// `may_share` stops at the memory nodes.
static core_range find_cores(const tv_topology *whole, core_range cores, int level, int index, int count,
                             bool may_share) {
  if (count <= 1 || level < (may_share ? TV_DOMAIN_MEMORY : CORE_LEVEL))
    return cores;
  int domains_left = count_domains(whole, cores, level);
  if (count <= domains_left)
    return (core_range){start_of_domain(whole, cores, level, index * domains_left / count),
                        start_of_domain(whole, cores, level, (index + 1) * domains_left / count)};
  for (;; domains_left--) {
    core_range domain = {cores.first, end_of_domain(whole, cores, level, cores.first)};
    int64_t fair =
        tv_ceil_divide((int64_t)count * (domain.end - domain.first), tv_max(cores.end - cores.first, 1));
    int share = (int)tv_min(fair, count - (domains_left - 1));
    if (index < share)
      return find_cores(whole, domain, level - 1, index, share, may_share);
    index -= share;
    count -= share;
    cores.first = domain.end;
  }
}

tv_status *tv_topology_create_part(const tv_topology *whole, int index, int count, tv_topology **out_part) {
  tv_topology *part = *out_part =
      malloc(sizeof *part + (size_t)whole->processor_count * sizeof(tv_processor));
  if (!part)
    return tv_out_of_memory();
  core_range cores = find_cores(whole, (core_range){0, whole->core_count}, TV_DOMAIN_PACKAGE, index, count,
                                count > whole->core_count);
  *part = *whole;
  part->processors = (tv_processor *)(part + 1);
  part->processor_count = 0;
  part->default_thread_count = part->core_count = cores.end - cores.first;
  for (int i = 0; i < whole->processor_count; i++) {
    tv_processor processor = whole->processors[i];
    processor.core -= cores.first;
    if (processor.core >= 0 && processor.core < part->core_count)
      part->processors[part->processor_count++] = processor;
  }
  return NULL;
}

int tv_topology_memory_node(const tv_topology *topology) {
  int node = topology->processors[0].domains[TV_DOMAIN_MEMORY];
  for (int i = 1; i < topology->processor_count; i++)
    if (topology->processors[i].domains[TV_DOMAIN_MEMORY] != node)
      return -1;
  return node;
}
