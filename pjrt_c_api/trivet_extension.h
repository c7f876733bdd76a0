// Trivet's own PJRT extension: locks on buffers, outputs on another device, OpenCL's objects, `explain` and
// `opt`. Any thread may call its functions.
//
//   const PJRT_Trivet_Extension *trivet =
//       (const PJRT_Trivet_Extension *)PJRT_FindExtension(api->extension_start, PJRT_Extension_Type_Trivet);
#ifndef TRIVET_PJRT_C_API_TRIVET_EXTENSION_H
#define TRIVET_PJRT_C_API_TRIVET_EXTENSION_H

#include "pjrt_c_api/pjrt.h"

// Far from the numbers that PJRT gives out: the letters "TRV", then a count.
#define PJRT_Extension_Type_Trivet ((PJRT_Extension_Type)0x54525600)
#define PJRT_Extension_Type_Trivet_OutputDevices ((PJRT_Extension_Type)0x54525601)

typedef enum {
  PJRT_Trivet_LockMode_Read = 0,  // shares the buffer with other readers, executions among them
  PJRT_Trivet_LockMode_Write = 1, // excludes every other use; the bytes may be read too
} PJRT_Trivet_LockMode;

// Waits for the work that makes the buffer and for earlier uses that conflict, then shows its bytes, dense
// and row-major, with no copy where the device shares memory with the host. Later uses that conflict start
// after the unlock. A locked buffer cannot be donated.
typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  PJRT_Trivet_LockMode mode;
  void *data;  // out: valid until the unlock; NULL for an empty array
  size_t size; // out: in bytes
} PJRT_Trivet_Buffer_Lock_Args;

// Ends one lock. It is an error if the buffer has none.
typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
} PJRT_Trivet_Buffer_Unlock_Args;

typedef enum {
  PJRT_Trivet_Picture_None = 0,
  PJRT_Trivet_Picture_Graph = 1,  // the fused graph, in Graphviz's language
  PJRT_Trivet_Picture_Memory = 2, // the memory plan, as SVG
} PJRT_Trivet_Picture;

// Compiles a program for a device and describes the result: its kernels, planned memory and steps.
typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Device *device;
  const PJRT_Program *program;
  bool with_stages;                       // adds the program as each stage of the compiler leaves it
  bool with_code;                         // adds each kernel's generated code
  const char *text;                       // out: terminated
  size_t text_size;                       // out
  void (*text_deleter)(const char *text); // out
  PJRT_Trivet_Picture picture;            // if there is one, the text is that alone
} PJRT_Trivet_Explain_Args;

// Gives the driver's objects behind an OpenCL device, which last as long as its client. A cl_mem of this
// context becomes a buffer through PJRT_Client_CreateViewOfDeviceBuffer, and
// PJRT_Buffer_OpaqueDeviceMemoryDataPointer gives a buffer's. The queue is in order, so what the host puts in
// it precedes the work of later PJRT calls.
typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Device *device;
  void *context;   // out: a cl_context
  void *device_id; // out: a cl_device_id
  void *queue;     // out: a cl_command_queue
} PJRT_Trivet_Device_OpenCL_Args;

// Gives the error that has ended this process's job of several processes, if one has. It does not wait.
typedef struct {
  PJRT_STRUCT_HEADER;
  bool uses_mpi; // out: whether this process is in such a job
} PJRT_Trivet_Job_Check_Args;

// Waits until every process of the job has made this call and finished its programs, for as long as the
// others answer. A host calls it before a closing barrier of its own. Outside a job it does nothing.
typedef struct {
  PJRT_STRUCT_HEADER;
} PJRT_Trivet_Job_Barrier_Args;

// From now on, PJRT_Buffer_OpaqueDeviceMemoryDataPointer fails with CANCELLED if its thread handles a signal
// while it waits and a long loop is under way. For an interpreter, which runs its own handlers only between
// calls.
typedef struct {
  PJRT_STRUCT_HEADER;
} PJRT_Trivet_Interrupt_Waits_Args;

// From now on, a program that would call a send or receive callback fails with CANCELLED. It waits up to a
// second for callbacks that are running. For a host that exits without waiting for its programs.
typedef struct {
  PJRT_STRUCT_HEADER;
} PJRT_Trivet_Stop_Callbacks_Args;

// Tells for how many devices a program was written, by its mhlo.num_replicas and mhlo.num_partitions.
typedef struct {
  PJRT_STRUCT_HEADER;
  const PJRT_Program *program;
  int num_replicas, num_partitions; // out
} PJRT_Trivet_Program_Devices_Args;

// Runs only some of the compiler's passes for a device, and gives the dump of what the last one leaves. It is
// for work on Trivet itself: the passes and their dumps change between versions.
typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Device *device;
  const PJRT_Program *program; // StableHLO or a graph's dump; NULL gives the list of passes instead
  const char *passes;          // their names, with commas, terminated; NULL for none
  const char *text;            // out: terminated
  size_t text_size;            // out
  void (*text_deleter)(const char *text); // out
} PJRT_Trivet_Run_Passes_Args;

// Propagates a program's shardings without compiling it. The text has a line for each custom call
// trivet.sharding_query: its backend_config, then after a tab each the HloSharding texts of its operands and
// results.
typedef struct {
  PJRT_STRUCT_HEADER;
  const PJRT_Program *program;
  const char *compile_options; // as for PJRT_Client_Compile
  size_t compile_options_size;
  const char *text;                       // out: terminated
  size_t text_size;                       // out
  void (*text_deleter)(const char *text); // out
} PJRT_Trivet_Query_Shardings_Args;

// An executable that runs on the CPU takes arguments from any device of its client. To have its outputs on
// other devices too, put this in the `extension_start` chain of PJRT_LoadedExecutable_Execute_Args.
typedef struct {
  PJRT_Extension_Base base;    // of type PJRT_Extension_Type_Trivet_OutputDevices
  PJRT_Device *const *devices; // one for each output; NULL leaves that output on the CPU
  size_t num_devices;
} PJRT_Trivet_OutputDevices;

typedef struct {
  PJRT_Extension_Base base;
  PJRT_Error *(*PJRT_Trivet_Buffer_Lock)(PJRT_Trivet_Buffer_Lock_Args *args);
  PJRT_Error *(*PJRT_Trivet_Buffer_Unlock)(PJRT_Trivet_Buffer_Unlock_Args *args);
  PJRT_Error *(*PJRT_Trivet_Explain)(PJRT_Trivet_Explain_Args *args);
  PJRT_Error *(*PJRT_Trivet_Device_OpenCL)(PJRT_Trivet_Device_OpenCL_Args *args);
  PJRT_Error *(*PJRT_Trivet_Job_Check)(PJRT_Trivet_Job_Check_Args *args);
  PJRT_Error *(*PJRT_Trivet_Program_Devices)(PJRT_Trivet_Program_Devices_Args *args);
  PJRT_Error *(*PJRT_Trivet_Job_Barrier)(PJRT_Trivet_Job_Barrier_Args *args);
  PJRT_Error *(*PJRT_Trivet_Interrupt_Waits)(PJRT_Trivet_Interrupt_Waits_Args *args);
  PJRT_Error *(*PJRT_Trivet_Stop_Callbacks)(PJRT_Trivet_Stop_Callbacks_Args *args);
  PJRT_Error *(*PJRT_Trivet_Run_Passes)(PJRT_Trivet_Run_Passes_Args *args);
  PJRT_Error *(*PJRT_Trivet_Query_Shardings)(PJRT_Trivet_Query_Shardings_Args *args);
} PJRT_Trivet_Extension;

#endif
