// The PJRT C interface, version 0.112: the table of functions that a plugin gives its host.
//
// A function takes one struct, with its results in the fields marked "out". Strings come with their size
// and need no terminator. Unless a struct has a deleter, what it gives belongs to the object that was asked.
#ifndef TRIVET_PJRT_C_API_PJRT_H
#define TRIVET_PJRT_C_API_PJRT_H

#include "pjrt_c_api/buffer.h"
#include "pjrt_c_api/client.h"
#include "pjrt_c_api/device.h"
#include "pjrt_c_api/error.h"
#include "pjrt_c_api/event.h"
#include "pjrt_c_api/executable.h"
#include "pjrt_c_api/ffi_extension.h"
#include "pjrt_c_api/layouts_extension.h"
#include "pjrt_c_api/profiler_extension.h"
#include "pjrt_c_api/shardings_extension.h"
#include "pjrt_c_api/topology.h"
#include "pjrt_c_api/transfer.h"

#define PJRT_API_MAJOR 0
#define PJRT_API_MINOR 112

typedef struct {
  PJRT_STRUCT_HEADER;
  int major_version;
  int minor_version;
} PJRT_Api_Version;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Api_Version pjrt_api_version;
  void (*PJRT_Error_Destroy)(PJRT_Error_Destroy_Args *args);
  void (*PJRT_Error_Message)(PJRT_Error_Message_Args *args);
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is the name of a field
#define PJRT_FUNCTION(name) PJRT_Error *(*name)(name##_Args * args);
#include "pjrt_c_api/functions.def"
#undef PJRT_FUNCTION
} PJRT_Api;

// The one symbol that a plugin exports.
const PJRT_Api *GetPjrtApi(void);

#endif
