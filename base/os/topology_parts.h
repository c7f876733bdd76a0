// Divides a machine's cores among several devices.
#ifndef TRIVET_BASE_OS_TOPOLOGY_PARTS_H
#define TRIVET_BASE_OS_TOPOLOGY_PARTS_H

#include "base/os/topology.h"

// Part `index` of `count`. A part is whole packages, memory nodes or caches, or else lies within one. With
// more parts than cores, those that would share a core share its whole memory node instead. The caller
// destroys the result.
TV_MUST_USE tv_status *tv_topology_create_part(const tv_topology *whole, int index, int count,
                                               tv_topology **out_part);
// The system's number for the node that is local to all its processors, or -1 if there are several.
int tv_topology_memory_node(const tv_topology *topology);

#endif
