// Fills in PJRT's argument structs, and waits for the events of transfers.
#include "tools/pjrt_calls.h"

#include <stdio.h>
#include <string.h>

// `out_text` is valid until the error is destroyed.
static PJRT_Error_Code read_error(const PJRT_Api *api, PJRT_Error *error, PJRT_Error_Message_Args *out_text) {
  *out_text = TV_PJRT_ARGS(Error_Message, .error = error);
  api->PJRT_Error_Message(out_text);
  PJRT_Error_GetCode_Args get = TV_PJRT_ARGS(Error_GetCode, .error = error);
  PJRT_Error *failure = api->PJRT_Error_GetCode(&get);
  if (!failure)
    return get.code;
  TV_PJRT_CALL(api, Error_Destroy, .error = failure);
  return PJRT_Error_Code_UNKNOWN;
}

tv_status *tv_pjrt_status(const PJRT_Api *api, PJRT_Error *error) {
  if (!error)
    return NULL;
  PJRT_Error_Message_Args text;
  tv_code code = (tv_code)read_error(api, error, &text);
  tv_status *status = tv_error(code, "%.*s", (int)text.message_size, text.message);
  TV_PJRT_CALL(api, Error_Destroy, .error = error);
  return status;
}

PJRT_Error_Code tv_pjrt_take_error(const PJRT_Api *api, PJRT_Error *error, char *out_message, size_t size) {
  out_message[0] = '\0';
  if (!error)
    return PJRT_Error_Code_OK;
  PJRT_Error_Message_Args text;
  PJRT_Error_Code code = read_error(api, error, &text);
  snprintf(out_message, size, "%.*s", (int)text.message_size, text.message);
  TV_PJRT_CALL(api, Error_Destroy, .error = error);
  return code;
}

const PJRT_Trivet_Extension *tv_pjrt_trivet_extension(const PJRT_Api *api) {
  return (const PJRT_Trivet_Extension *)PJRT_FindExtension(api->extension_start, PJRT_Extension_Type_Trivet);
}

PJRT_NamedValue tv_text_option(const char *name, const char *value) {
  return (PJRT_NamedValue){.struct_size = sizeof(PJRT_NamedValue),
                           .name = name,
                           .name_size = strlen(name),
                           .type = PJRT_NamedValue_kString,
                           .string_value = value,
                           .value_size = strlen(value)};
}

PJRT_Error *tv_pjrt_create_client(const PJRT_Api *api, const PJRT_NamedValue *options, int count,
                                  PJRT_Client **out_client) {
  PJRT_Client_Create_Args args =
      TV_PJRT_ARGS(Client_Create, .create_options = options, .num_options = (size_t)count);
  PJRT_Error *error = api->PJRT_Client_Create(&args);
  *out_client = args.client;
  return error;
}

PJRT_Error *tv_pjrt_compile(const PJRT_Api *api, PJRT_Client *client, const PJRT_Program *program,
                            const char *options, size_t options_size,
                            PJRT_LoadedExecutable **out_executable) {
  PJRT_Client_Compile_Args args =
      TV_PJRT_ARGS(Client_Compile, .client = client, .program = program, .compile_options = options,
                   .compile_options_size = options_size);
  PJRT_Error *error = api->PJRT_Client_Compile(&args);
  *out_executable = args.executable;
  return error;
}

PJRT_Error *tv_pjrt_await(const PJRT_Api *api, PJRT_Event *event) {
  PJRT_Error *error = TV_PJRT_CALL(api, Event_Await, .event = event);
  PJRT_Error *destroy_error = TV_PJRT_CALL(api, Event_Destroy, .event = event);
  if (error && destroy_error)
    TV_PJRT_CALL(api, Error_Destroy, .error = destroy_error);
  return error ? error : destroy_error;
}

PJRT_Error *tv_pjrt_upload(const PJRT_Api *api, PJRT_Client_BufferFromHostBuffer_Args args,
                           PJRT_Buffer **out_buffer) {
  PJRT_Error *error = api->PJRT_Client_BufferFromHostBuffer(&args);
  *out_buffer = args.buffer;
  return error ? error : tv_pjrt_await(api, args.done_with_host_buffer);
}

PJRT_Error *tv_pjrt_download(const PJRT_Api *api, PJRT_Buffer *buffer, void *out_data, size_t size) {
  PJRT_Buffer_ToHostBuffer_Args args =
      TV_PJRT_ARGS(Buffer_ToHostBuffer, .src = buffer, .dst = out_data, .dst_size = size);
  PJRT_Error *error = api->PJRT_Buffer_ToHostBuffer(&args);
  return error ? error : tv_pjrt_await(api, args.event);
}
