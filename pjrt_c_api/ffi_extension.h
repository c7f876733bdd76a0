// The two extensions through which a host registers handlers for XLA's foreign function interface.
#ifndef TRIVET_PJRT_C_API_FFI_EXTENSION_H
#define TRIVET_PJRT_C_API_FFI_EXTENSION_H

#include "pjrt_c_api/executable.h"

typedef struct {
  void (*deleter)(void *object); // may be NULL
  void (*serialize)(void);       // unused, as is the next
  void (*deserialize)(void);
} PJRT_FFI_Type_Info;

typedef struct {
  PJRT_STRUCT_HEADER;
  const char *type_name;
  size_t type_name_size;
  int64_t type_id; // in and out: 0 asks for one
  PJRT_FFI_Type_Info *type_info;
} PJRT_FFI_Type_Register_Args;

// The context takes over the data, and deletes it as its type says.
typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_ExecuteContext *context;
  struct {
    int64_t type_id;
    void *data;
  } user_data;
} PJRT_FFI_UserData_Add_Args;

typedef struct {
  size_t struct_size;
  const char *target_name;
  size_t target_name_size;
  void *handler;
  const char *platform_name;
  size_t platform_name_size;
  uint32_t traits;
} PJRT_FFI_Register_Handler_Args;

typedef struct {
  PJRT_Extension_Base base;
  PJRT_Error *(*PJRT_FFI_Type_Register)(PJRT_FFI_Type_Register_Args *args);
  PJRT_Error *(*PJRT_FFI_UserData_Add)(PJRT_FFI_UserData_Add_Args *args);
  PJRT_Error *(*PJRT_FFI_Register_Handler)(PJRT_FFI_Register_Handler_Args *args);
} PJRT_FFI_Extension;

// In spite of its name, this is the one way to register a handler for each stage, on any platform.
typedef struct {
  size_t struct_size;
  const char *function_name;
  size_t function_name_size;
  int api_version; // 1 for the FFI, 0 for the untyped calls that came before it
  void *handler_instantiate;
  void *handler_prepare;
  void *handler_initialize;
  void *handler_execute;
} PJRT_Gpu_Register_Custom_Call_Args;

typedef struct {
  PJRT_Extension_Base base;
  PJRT_Error *(*PJRT_Gpu_Register_Custom_Call)(PJRT_Gpu_Register_Custom_Call_Args *args);
} PJRT_Gpu_Custom_Call;

#endif
