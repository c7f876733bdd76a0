// The Profiler extension: a table of its own, through which a host's profiler collects the devices' events.
// Hosts do not set `struct_size` in its arguments.
#ifndef TRIVET_PJRT_C_API_PROFILER_EXTENSION_H
#define TRIVET_PJRT_C_API_PROFILER_EXTENSION_H

#include "pjrt_c_api/common.h"

typedef struct PLUGIN_Profiler PLUGIN_Profiler;
typedef struct PLUGIN_Profiler_Error PLUGIN_Profiler_Error;

typedef struct {
  size_t struct_size;
  void *priv;
  PLUGIN_Profiler_Error *error;
} PLUGIN_Profiler_Error_Destroy_Args;

typedef struct {
  size_t struct_size;
  void *priv;
  const PLUGIN_Profiler_Error *error;
  const char *message; // out
  size_t message_size; // out
} PLUGIN_Profiler_Error_Message_Args;

typedef struct {
  size_t struct_size;
  void *priv;
  const PLUGIN_Profiler_Error *error;
  int code; // out
} PLUGIN_Profiler_Error_GetCode_Args;

typedef struct {
  size_t struct_size;
  const char *options;
  size_t options_size;
  PLUGIN_Profiler *profiler; // out
} PLUGIN_Profiler_Create_Args;

typedef struct {
  size_t struct_size;
  PLUGIN_Profiler *profiler;
} PLUGIN_Profiler_Args;

// The data is a serialized XSpace.
typedef struct {
  size_t struct_size;
  PLUGIN_Profiler *profiler;
  uint8_t *buffer;             // if NULL, it is set to the profiler's own; otherwise it is filled with a copy
  size_t buffer_size_in_bytes; // out
} PLUGIN_Profiler_CollectData_Args;

typedef struct {
  size_t struct_size;
  void *priv;
  void (*error_destroy)(PLUGIN_Profiler_Error_Destroy_Args *args);
  void (*error_message)(PLUGIN_Profiler_Error_Message_Args *args);
  PLUGIN_Profiler_Error *(*error_get_code)(PLUGIN_Profiler_Error_GetCode_Args *args);
  PLUGIN_Profiler_Error *(*create)(PLUGIN_Profiler_Create_Args *args);
  PLUGIN_Profiler_Error *(*destroy)(PLUGIN_Profiler_Args *args);
  PLUGIN_Profiler_Error *(*start)(PLUGIN_Profiler_Args *args);
  PLUGIN_Profiler_Error *(*stop)(PLUGIN_Profiler_Args *args);
  PLUGIN_Profiler_Error *(*collect_data)(PLUGIN_Profiler_CollectData_Args *args);
} PLUGIN_Profiler_Api;

typedef struct {
  PJRT_Extension_Base base;
  const PLUGIN_Profiler_Api *profiler_api;
  int64_t traceme_context_id;
} PJRT_Profiler_Extension;

#endif
