// A compiled program. One that is made for a single device is compiled again the first time that it is asked
// to run on another. It counts its references, and any thread that holds one may call these functions.
#ifndef TRIVET_RUNTIME_EXECUTABLE_EXECUTABLE_H
#define TRIVET_RUNTIME_EXECUTABLE_EXECUTABLE_H

#include "runtime/executable/loaded_plan.h"
#include "runtime/executable/source.h"
#include "runtime/placement.h"

typedef struct tv_executable tv_executable;

// The assignment has the counts of the source's grid, and ids that exist. Neither is used after the call. The
// caller releases the result.
TV_MUST_USE tv_status *tv_executable_create(tv_client *client, const tv_assignment *assignment,
                                            tv_source source, tv_executable **out_executable);
tv_executable *tv_executable_retain(tv_executable *executable);
void tv_executable_release(tv_executable *executable); // takes NULL too

const tv_placement *tv_executable_placement(const tv_executable *executable);
tv_executable_source *tv_executable_source_of(const tv_executable *executable);
// A hash of the program and its assignment. 0 unless it spans processes.
uint64_t tv_executable_hash(const tv_executable *executable);

// These plans belong to the executable. The primary plan is that of its first device in this process.
const tv_loaded_plan *tv_executable_primary_plan(const tv_executable *executable);
TV_MUST_USE tv_status *tv_executable_plan_for(tv_executable *executable, tv_client_device *device,
                                              tv_loaded_plan **out_loaded);

#endif
