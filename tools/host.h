// The library that the command has loaded, with its client and devices.
#ifndef TRIVET_TOOLS_HOST_H
#define TRIVET_TOOLS_HOST_H

#include "tools/array.h"
#include "tools/pjrt_calls.h"

typedef struct {
  const PJRT_Api *api;
  PJRT_Client *client;
  PJRT_Device *const *devices; // at least one
  size_t device_count;
} tv_host;

// A NULL `library` means the one that was built or installed with the command. Close the host even if
// this fails.
TV_MUST_USE tv_status *tv_host_open(tv_host *host, tv_arena *arena, const char *library,
                                    const PJRT_NamedValue *options, int option_count);
void tv_host_close(tv_host *host);

// Of the first device: its model, and one of its attributes. Each is "" if there is no such text.
const char *tv_host_device_name(const tv_host *host, tv_arena *arena);
const char *tv_host_device_fact(const tv_host *host, tv_arena *arena, const char *name);

TV_MUST_USE static inline tv_status *tv_host_status(const tv_host *host, PJRT_Error *error) {
  return tv_pjrt_status(host->api, error);
}

// Calls PJRT_<function> with a pointer to its arguments, whose struct_size it sets.
#define TV_HOST_CALL(host, function, arguments)                                                              \
  ((arguments)->struct_size = sizeof *(arguments),                                                           \
   tv_host_status(host, (host)->api->PJRT_##function(arguments)))

// Copies the array to the device at that place. The caller destroys the buffer.
TV_MUST_USE tv_status *tv_host_upload(const tv_host *host, int device, const tv_array *array,
                                      PJRT_Buffer **buffer);
// Waits for the buffer and copies it into the arena.
TV_MUST_USE tv_status *tv_host_download(const tv_host *host, tv_arena *arena, PJRT_Buffer *buffer,
                                        tv_array *array);

#endif
