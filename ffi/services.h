// The XLA_FFI_Api that handlers call back into: errors, state, user data, memory, threads and futures.
#ifndef TRIVET_FFI_SERVICES_H
#define TRIVET_FFI_SERVICES_H

#include "ffi/registry.h"

#include <stdatomic.h>

// A user's object, of a registered type. A zeroed one is none.
typedef struct {
  int64_t type_id;
  void *data;
  tv_ffi_deleter *deleter;
} tv_ffi_object;

// What a host adds to an execution for its handlers. It counts its references.
typedef struct {
  atomic_int references;
  tv_ffi_object *items;
  int count;
} tv_ffi_user_data;

// The execution that a call is part of.
typedef struct {
  int64_t run_id;
  int device_ordinal;
  int participant_id;                 // replica * partition_count + partition
  int replica_count, partition_count; // 0 while a program is being loaded
  int thread_count;
  const tv_ffi_user_data *user_data; // may be NULL
} tv_ffi_run;

struct tv_ffi_context {
  tv_ffi_run run;
  XLA_FFI_Stage stage;
  tv_ffi_object states[XLA_FFI_Stage_COUNT]; // each is set by its own stage
};

extern const XLA_FFI_Api tv_ffi_api;

void tv_ffi_object_delete(const tv_ffi_object *object);

// The caller releases the result. The last release deletes the objects. The other two take NULL too.
TV_MUST_USE tv_status *tv_ffi_user_data_create(tv_ffi_user_data **out_user_data);
tv_ffi_user_data *tv_ffi_user_data_retain(tv_ffi_user_data *user_data);
void tv_ffi_user_data_release(tv_ffi_user_data *user_data);
// Not while a run has it. Takes over the object, unless it fails.
TV_MUST_USE tv_status *tv_ffi_user_data_add(tv_ffi_user_data *user_data, int64_t type_id, void *data);

#endif
