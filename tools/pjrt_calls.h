// The host's side of PJRT, shared by the command, the C tests and the fuzzers. Calls return the plugin's own
// error and allocate nothing, so that a test can fail the plugin's allocations around them.
#ifndef TRIVET_TOOLS_PJRT_CALLS_H
#define TRIVET_TOOLS_PJRT_CALLS_H

#include "base/status.h"
#include "pjrt_c_api/trivet_extension.h"

// `TV_PJRT_ARGS(Buffer_Delete, .buffer = b)` is that entry's struct, and TV_PJRT_CALL calls the entry with
// one.
#define TV_PJRT_ARGS(name, ...) ((PJRT_##name##_Args){.struct_size = sizeof(PJRT_##name##_Args), __VA_ARGS__})
#define TV_PJRT_CALL(api, name, ...) (api)->PJRT_##name(&TV_PJRT_ARGS(name, __VA_ARGS__))

// Destroys `error`, and gives its code and message as a status. Only this function allocates.
TV_MUST_USE tv_status *tv_pjrt_status(const PJRT_Api *api, PJRT_Error *error);
// Destroys `error`, and gives its code and as much of its message as fits. No error gives OK and "".
PJRT_Error_Code tv_pjrt_take_error(const PJRT_Api *api, PJRT_Error *error, char *out_message, size_t size);

// NULL for another plugin.
const PJRT_Trivet_Extension *tv_pjrt_trivet_extension(const PJRT_Api *api);

// The texts are not copied.
PJRT_NamedValue tv_text_option(const char *name, const char *value);

TV_MUST_USE PJRT_Error *tv_pjrt_create_client(const PJRT_Api *api, const PJRT_NamedValue *options, int count,
                                              PJRT_Client **out_client);
// `options` is a serialized CompileOptionsProto, and may be empty.
TV_MUST_USE PJRT_Error *tv_pjrt_compile(const PJRT_Api *api, PJRT_Client *client, const PJRT_Program *program,
                                        const char *options, size_t options_size,
                                        PJRT_LoadedExecutable **out_executable);

// Destroys the event too.
TV_MUST_USE PJRT_Error *tv_pjrt_await(const PJRT_Api *api, PJRT_Event *event);
// Waits until the host's data is no longer needed. The caller destroys the buffer.
TV_MUST_USE PJRT_Error *tv_pjrt_upload(const PJRT_Api *api, PJRT_Client_BufferFromHostBuffer_Args args,
                                       PJRT_Buffer **out_buffer);
// Waits for the copy.
TV_MUST_USE PJRT_Error *tv_pjrt_download(const PJRT_Api *api, PJRT_Buffer *buffer, void *out_data,
                                         size_t size);

#endif
