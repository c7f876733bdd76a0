// The binary interface of XLA's foreign function interface, version 0.6: what a handler is given, and what it
// may ask for.
#ifndef TRIVET_FFI_ABI_H
#define TRIVET_FFI_ABI_H

#include "base/status.h"
#include "device/event.h"

#include <stddef.h>
#include <stdint.h>

enum { XLA_FFI_API_MAJOR = 0, XLA_FFI_API_MINOR = 6 };

// These are opaque to handlers.
typedef tv_status XLA_FFI_Error;
typedef tv_event XLA_FFI_Future;
typedef struct tv_ffi_context XLA_FFI_Context;

enum { XLA_FFI_Extension_Metadata = 1 };

typedef struct XLA_FFI_Extension {
  size_t struct_size;
  int type;
  struct XLA_FFI_Extension *next;
} XLA_FFI_Extension;

#define XLA_FFI_HEADER                                                                                       \
  size_t struct_size;                                                                                        \
  XLA_FFI_Extension *extension_start

typedef struct {
  XLA_FFI_HEADER;
  int major_version, minor_version;
} XLA_FFI_Api_Version;

typedef enum {
  XLA_FFI_Stage_INSTANTIATE,
  XLA_FFI_Stage_PREPARE,
  XLA_FFI_Stage_INITIALIZE,
  XLA_FFI_Stage_EXECUTE,
  XLA_FFI_Stage_COUNT
} XLA_FFI_Stage;

typedef struct {
  XLA_FFI_HEADER;
  int dtype;
  void *data;
  int64_t rank;
  const int64_t *dims;
} XLA_FFI_Buffer;

enum { XLA_FFI_ArgType_BUFFER = 1 };

// The arguments, or the results.
typedef struct {
  XLA_FFI_HEADER;
  int64_t size;
  const int *types;
  XLA_FFI_Buffer **buffers;
} XLA_FFI_Buffers;

typedef struct {
  const char *ptr;
  size_t len;
} XLA_FFI_ByteSpan;

typedef struct {
  int dtype;
  const void *value;
} XLA_FFI_Scalar;

typedef struct {
  int dtype;
  size_t size;
  const void *data;
} XLA_FFI_Array;

typedef enum {
  XLA_FFI_AttrType_ARRAY = 1,
  XLA_FFI_AttrType_DICTIONARY = 2, // another XLA_FFI_Attrs
  XLA_FFI_AttrType_SCALAR = 3,
  XLA_FFI_AttrType_STRING = 4, // an XLA_FFI_ByteSpan
} XLA_FFI_AttrType;

// Sorted by name.
typedef struct {
  XLA_FFI_HEADER;
  int64_t size;
  XLA_FFI_AttrType *types;
  XLA_FFI_ByteSpan **names;
  void **attrs;
} XLA_FFI_Attrs;

typedef struct XLA_FFI_Api XLA_FFI_Api;

// Handlers want `struct_size` to end before `future`.
typedef struct {
  XLA_FFI_HEADER;
  const XLA_FFI_Api *api;
  XLA_FFI_Context *ctx;
  XLA_FFI_Stage stage;
  XLA_FFI_Buffers args, rets;
  XLA_FFI_Attrs attrs;
  XLA_FFI_Future *future; // out: if set, the call lasts until it completes
} XLA_FFI_CallFrame;

typedef XLA_FFI_Error *XLA_FFI_Handler(XLA_FFI_CallFrame *frame);

// A handler that finds this extension on its frame only describes itself.
typedef struct {
  size_t struct_size;
  XLA_FFI_Api_Version api_version;
  uint32_t traits;
  int64_t state_type_id;
} XLA_FFI_Metadata;

typedef struct {
  XLA_FFI_Extension base;
  XLA_FFI_Metadata *metadata;
} XLA_FFI_Metadata_Extension;

typedef struct {
  XLA_FFI_HEADER;
  void (*deleter)(void *object);
} XLA_FFI_TypeInfo;

typedef struct {
  XLA_FFI_HEADER;
  const char *message;
  int code;
} XLA_FFI_Error_Create_Args;

typedef struct {
  XLA_FFI_HEADER;
  XLA_FFI_Error *error;
  const char *message; // out
  int code;            // out, since 0.4
} XLA_FFI_Error_Args;

typedef struct {
  XLA_FFI_HEADER;
  XLA_FFI_ByteSpan name, platform;
  XLA_FFI_Handler *stages[XLA_FFI_Stage_COUNT];
} XLA_FFI_Handler_Register_Args;

typedef struct {
  XLA_FFI_HEADER;
  XLA_FFI_ByteSpan name;
  int64_t *type_id; // in and out
  const XLA_FFI_TypeInfo *type_info;
} XLA_FFI_Type_Register_Args;

typedef struct {
  XLA_FFI_HEADER;
  XLA_FFI_Context *ctx;
  const int64_t *type_id;
  void *data; // out
} XLA_FFI_UserData_Args;

typedef struct {
  XLA_FFI_HEADER;
  XLA_FFI_Context *ctx;
  XLA_FFI_Stage stage;
  const int64_t *type_id;
  void *state; // in or out
} XLA_FFI_State_Args;

typedef struct {
  XLA_FFI_HEADER;
  XLA_FFI_Context *ctx;
  size_t size, alignment;
  void *data; // out
} XLA_FFI_Allocate_Args;

typedef struct {
  XLA_FFI_HEADER;
  XLA_FFI_Context *ctx;
  size_t size;
  void *data;
} XLA_FFI_Free_Args;

typedef struct {
  XLA_FFI_HEADER;
  XLA_FFI_Context *ctx;
  void (*task)(void *data);
  void *data;
} XLA_FFI_Schedule_Args;

typedef struct {
  XLA_FFI_HEADER;
  XLA_FFI_Future *future; // in or out
  XLA_FFI_Error *error;   // only of Future_SetError, which takes it over
} XLA_FFI_Future_Args;

// For the questions that have one answer.
typedef struct {
  XLA_FFI_HEADER;
  XLA_FFI_Context *ctx;
  union {
    int64_t *thread_count;
    int64_t run_id;
    int32_t device_ordinal;
    const XLA_FFI_Attrs *options;
  };
} XLA_FFI_Question_Args;

typedef struct {
  XLA_FFI_HEADER;
  XLA_FFI_Context *ctx;
  int64_t extension_type;
  const void *extension; // out
} XLA_FFI_FindExtension_Args;

typedef struct {
  XLA_FFI_HEADER;
  XLA_FFI_Context *ctx;
  int32_t replica_id, partition_id, replica_count, partition_count; // out
} XLA_FFI_LogicalDeviceInfo_Args;

struct XLA_FFI_Api {
  XLA_FFI_HEADER;
  XLA_FFI_Api_Version api_version;
  const void *internal_api; // for handlers that are part of XLA
  XLA_FFI_Error *(*Error_Create)(XLA_FFI_Error_Create_Args *args);
  void (*Error_GetDetails)(XLA_FFI_Error_Args *args);
  void (*Error_Destroy)(XLA_FFI_Error_Args *args);
  XLA_FFI_Error *(*Handler_Register)(XLA_FFI_Handler_Register_Args *args);
  XLA_FFI_Error *(*Stream_Get)(XLA_FFI_Question_Args *args);
  XLA_FFI_Error *(*Type_Register)(XLA_FFI_Type_Register_Args *args);
  XLA_FFI_Error *(*UserData_Get)(XLA_FFI_UserData_Args *args);
  XLA_FFI_Error *(*State_Set)(XLA_FFI_State_Args *args);
  XLA_FFI_Error *(*State_Get)(XLA_FFI_State_Args *args);
  XLA_FFI_Error *(*DeviceMemory_Allocate)(XLA_FFI_Allocate_Args *args);
  XLA_FFI_Error *(*DeviceMemory_Free)(XLA_FFI_Free_Args *args);
  XLA_FFI_Error *(*ThreadPool_Schedule)(XLA_FFI_Schedule_Args *args);
  XLA_FFI_Error *(*ThreadPool_NumThreads)(XLA_FFI_Question_Args *args);
  XLA_FFI_Error *(*Future_Create)(XLA_FFI_Future_Args *args);
  XLA_FFI_Error *(*Future_SetAvailable)(XLA_FFI_Future_Args *args);
  XLA_FFI_Error *(*Future_SetError)(XLA_FFI_Future_Args *args);
  XLA_FFI_Error *(*RunId_Get)(XLA_FFI_Question_Args *args);
  XLA_FFI_Error *(*DeviceOrdinal_Get)(XLA_FFI_Question_Args *args);
  XLA_FFI_Error *(*FindExtension)(XLA_FFI_FindExtension_Args *args);
  XLA_FFI_Error *(*CustomOptions_Get)(XLA_FFI_Question_Args *args);
  XLA_FFI_Error *(*LogicalDeviceInfo_Get)(XLA_FFI_LogicalDeviceInfo_Args *args);
};

#endif
