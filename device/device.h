// The device interface that each back end implements: memory, loaded kernels, and commands. Shared code never
// asks which back end it has. Every function may be called from any thread.
//
// A device executes commands in the order of the calls, like an in-order queue. A command may still be
// running when its call returns; its error may then come from `finish` or `await_marker`.
#ifndef TRIVET_DEVICE_DEVICE_H
#define TRIVET_DEVICE_DEVICE_H

#include "base/os/thread_pool.h"
#include "base/target.h"
#include "program/kernel/kernel.h"

typedef struct tv_device tv_device;
typedef struct tv_program tv_program; // the loaded kernels of one executable
typedef struct tv_marker tv_marker;   // a point among a device's commands

// Where `is_host_memory` is set, a memory's handle is its address, and any host address may serve as one.
typedef struct {
  void *handle;
  int64_t offset;
} tv_address;

typedef struct {
  int kernel;
  const tv_address *arguments;
} tv_launch;

// A driver's own objects, for hosts that submit work of their own to the same device.
typedef struct {
  void *context, *device, *queue;
} tv_native_handles;

enum { TV_MEMORY_ALIGNMENT = 64 };

typedef struct {
  void (*destroy)(tv_device *device);
  // Optional. The handles live as long as the device.
  tv_native_handles (*native_handles)(tv_device *device);

  // `bytes` is positive. The memory starts on a multiple of TV_MEMORY_ALIGNMENT. It may be released while
  // earlier commands on it are in progress.
  tv_status *(*allocate)(tv_device *device, int64_t bytes, void **out_handle);
  void (*release)(tv_device *device, void *handle, int64_t bytes);
  // Waits for earlier commands and maps the memory into the host, with no copy where the two share it.
  // Commands may write it again after `unmap`, and read it meanwhile unless it is mapped for writing.
  tv_status *(*map)(tv_device *device, void *handle, int64_t bytes, bool for_writing, void **out_host);
  tv_status *(*unmap)(tv_device *device, void *handle, void *host);
  // Accepts memory that the host made, once the commands in the host's `queue`, unless that is NULL, are
  // done.
  tv_status *(*borrow)(tv_device *device, void *handle, int64_t bytes, void *queue);
  void (*give_back)(tv_device *device, void *handle); // optional
  // Optional: host memory that the device can reach by DMA, and a handle by which to free it.
  tv_status *(*pin)(tv_device *device, int64_t bytes, void **out_handle, void **out_host);
  void (*unpin)(tv_device *device, void *handle, void *host);

  // The kernels are not used after the call. OUT_OF_RANGE says that one has too large a work-group.
  tv_status *(*load)(tv_device *device, const tv_kernel *const *kernels, int count, tv_program **out_program);
  void (*unload)(tv_device *device, tv_program *program);
  int64_t (*code_bytes)(const tv_program *program);
  // Appends the code that `load` makes of a kernel, for people. Runs under the text's tv_arena_run.
  tv_status *(*print_code)(tv_device *device, const tv_kernel *kernel, tv_text *text);

  // Commands. `write` and `read` are done with the host's bytes when they return.
  tv_status *(*write)(tv_device *device, tv_address to, const void *host, int64_t bytes);
  tv_status *(*read)(tv_device *device, void *host, tv_address from, int64_t bytes);
  // These two need not wait, so the host must leave its bytes alone until `finish`.
  tv_status *(*start_write)(tv_device *device, tv_address to, const void *host, int64_t bytes);
  tv_status *(*start_read)(tv_device *device, void *host, tv_address from, int64_t bytes);
  tv_status *(*copy)(tv_device *device, tv_address to, tv_address from, int64_t bytes);
  tv_status *(*launch)(tv_device *device, tv_program *program, int kernel, const tv_address *arguments);
  // In any order, or all at once. Only where the target has `worker_cycles`.
  tv_status *(*launch_together)(tv_device *device, tv_program *program, const tv_launch *launches, int count);
  // Waits for all earlier commands.
  tv_status *(*finish)(tv_device *device);

  // The rest is for a device that works while its host goes on; it has all three or none.
  // Starts all earlier commands, and gives a marker behind them. The caller awaits it, once.
  tv_status *(*mark)(tv_device *device, tv_marker **out_marker);
  tv_status *(*await_marker)(tv_device *device, tv_marker *marker);
  // The same memory with a second queue, for `map`, `unmap`, `write`, `read`, `copy` and `finish`. Its
  // commands need not wait for the device's earlier ones, but the device's later ones wait for them.
  tv_device *(*transfer_device)(tv_device *device);
} tv_device_functions;

enum { TV_MAX_DEVICE_FACTS = 12 };

typedef struct {
  const char *name, *text;
} tv_device_fact;

// The first field of each back end's own struct. Constant once its client is made.
struct tv_device {
  const tv_device_functions *functions;
  const char *kind; // the back end's name, as the option `devices` spells it
  const char *name; // the processor's or the driver's own name for it
  bool is_host_memory;
  bool shares_host_memory;  // mapping copies nothing
  tv_thread_pool *pool;     // the threads that do its work, if those are the host's
  const tv_topology *cores; // where those belong, if it has only a part of the machine
  bool has_own_cores;       // which no other device of its client uses
  int64_t memory_bytes;
  tv_target target;
  // Opaque. Devices with the same domain can `copy` from each other's memory; NULL if it has no such peers.
  const void *peer_copy_domain;
  tv_device_fact facts[TV_MAX_DEVICE_FACTS]; // further attributes for hosts, up to the first without a text
};

// For memory on which the device has no conflicting command in progress.
static inline tv_device *tv_transfer_device(tv_device *device) {
  return device->functions->transfer_device ? device->functions->transfer_device(device) : device;
}

#endif
