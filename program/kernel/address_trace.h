// Estimates how well a GPU kernel's accesses coalesce, and how much they conflict in local memory, from the
// addresses of a sample of its sub-groups. Caches are not modelled.
#ifndef TRIVET_PROGRAM_KERNEL_ADDRESS_TRACE_H
#define TRIVET_PROGRAM_KERNEL_ADDRESS_TRACE_H

#include "program/kernel/kernel.h"

enum { TV_SECTOR_BYTES = 32 };

// A request is one load or store of one sub-group. An aligned vector makes a request for every 16 bytes,
// and any other vector one for each element.
typedef struct {
  double sectors;       // of global memory, that the requests touch
  double ideal_sectors; // that would hold each request's distinct bytes
  // Local memory has 32 banks of 4 bytes. It serves a request in phases of 32 work-items, or of 16 or 8 if
  // each takes 8 or 16 bytes. A phase takes a cycle for each distinct word of its busiest bank.
  double bank_cycles;
  double ideal_bank_cycles; // one for each phase
  // Loads decide an address, a branch or a loop, so this is only indicative. They are taken to give zeros,
  // and indices from different elements to lie far apart.
  bool depends_on_data;
} tv_access_counts;

// For one launch, with sub-groups of `width` work-items, 64 at most.
tv_access_counts tv_trace_addresses(tv_arena *arena, const tv_kernel *kernel, int width);

#endif
