// PJRT_Error: a status wrapped with PJRT's table of error functions. Hosts call either that table or the main
// one.
#include "plugin/plugin.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  PJRT_Error base;
  tv_status *status; // NULL in the one error that needs no memory
} wrapped_status;

static const tv_status *status_of(const PJRT_Error *error) {
  const tv_status *status = ((const wrapped_status *)error)->status;
  return status ? status : tv_out_of_memory();
}

static void destroy(PJRT_Error *error) {
  wrapped_status *wrapped = (wrapped_status *)error;
  if (!wrapped || !wrapped->status)
    return;
  tv_status_free(wrapped->status);
  free(wrapped);
}

static void get_message(const PJRT_Error *error, const char **out_message, size_t *out_size) {
  *out_message = error ? tv_status_message(status_of(error)) : "";
  *out_size = strlen(*out_message);
}

static PJRT_Error_Code get_code(const PJRT_Error *error) {
  return (PJRT_Error_Code)tv_status_code(status_of(error));
}

// Our errors have no payloads.
static void for_each_payload(const PJRT_Error *error, PJRT_Error_PayloadVisitor visitor, void *user_arg) {
  (void)error;
  (void)visitor;
  (void)user_arg;
}

static const PJRT_Error_FunctionTable functions = {.struct_size = sizeof functions,
                                                   .instance_size = sizeof(wrapped_status),
                                                   .destroy = destroy,
                                                   .message = get_message,
                                                   .get_code = get_code,
                                                   .for_each_payload = for_each_payload};

PJRT_Error *tv_wrap_status(tv_status *status) {
  static wrapped_status out_of_memory = {{&functions}, NULL};
  if (!status)
    return NULL;
  wrapped_status *wrapped = malloc(sizeof *wrapped);
  if (!wrapped) {
    tv_status_free(status);
    return &out_of_memory.base;
  }
  *wrapped = (wrapped_status){{&functions}, status};
  return &wrapped->base;
}

tv_status *tv_unwrap_error(PJRT_Error *error) {
  tv_status *status = error ? tv_status_clone(status_of(error)) : NULL;
  destroy(error);
  return status;
}

tv_status *tv_host_status(PJRT_Error_Code code, const char *message, size_t message_size) {
  if (code == PJRT_Error_Code_OK)
    return NULL;
  bool is_known = (int)code >= TV_CANCELLED && (int)code <= TV_DATA_LOSS;
  int length = message_size < INT_MAX ? (int)message_size : INT_MAX;
  return tv_error(is_known ? (tv_code)code : TV_UNKNOWN, "%.*s", length, message ? message : "");
}

tv_status *tv_check_error_code(PJRT_Error_Code code) {
  return code == PJRT_Error_Code_OK ? tv_error(TV_INVALID_ARGUMENT, "an error needs a code other than OK")
                                    : NULL;
}

// These two cannot report a short struct, and a host that leaves struct_size at zero needs them most, to
// learn of its mistake. Every version of PJRT has all their fields.
void tv_PJRT_Error_Destroy(PJRT_Error_Destroy_Args *args) {
  if (args)
    destroy(args->error);
}

void tv_PJRT_Error_Message(PJRT_Error_Message_Args *args) {
  if (args)
    get_message(args->error, &args->message, &args->message_size);
}

tv_status *tv_PJRT_Error_GetCode(PJRT_Error_GetCode_Args *args) {
  args->code = get_code(args->error);
  return NULL;
}

tv_status *tv_PJRT_Error_ForEachPayload(PJRT_Error_ForEachPayload_Args *args) {
  for_each_payload(args->error, args->visitor, args->user_arg);
  return NULL;
}
