// For targets that go through the PJRT table.
#ifndef TRIVET_TESTS_FUZZ_HOST_H
#define TRIVET_TESTS_FUZZ_HOST_H

#include "tests/c/support/pjrt_host.h"
#include "tests/fuzz/target.h"

enum { MOST_OPTIONS = 16 };

// Consumes the error.
static inline tv_status *status_of(PJRT_Error *error) {
  if (!error)
    return NULL;
  PJRT_Error_Message_Args text = ARGS(Error_Message, .error = error);
  GetPjrtApi()->PJRT_Error_Message(&text);
  tv_status *status = tv_error((tv_code)ASK(Error_GetCode, code, .error = error), "%.*s",
                               (int)text.message_size, text.message);
  CALL(Error_Destroy, .error = error);
  return status;
}

// Later options win, so no input can make this client write a file, load a library or join a job.
static inline tv_status *create_confined_client(const PJRT_NamedValue *given, int count,
                                                PJRT_Client **out_client) {
  PJRT_NamedValue options[MOST_OPTIONS + 4];
  memcpy(options, given, (size_t)count * sizeof *given);
  options[count++] = text_option("dump_dir", "none");
  options[count++] = text_option("cache_dir", "none");
  options[count++] = text_option("num_nodes", "1");
  options[count++] = text_option("mpi_module", "auto");
  PJRT_Client_Create_Args args = ARGS(Client_Create, .create_options = options, .num_options = (size_t)count);
  TV_TRY(status_of(GetPjrtApi()->PJRT_Client_Create(&args)));
  *out_client = args.client;
  return NULL;
}

static inline PJRT_Client *lasting_client(void) {
  static PJRT_Client *client;
  const PJRT_NamedValue options[] = {text_option("devices", "cpu:4"), text_option("threads", "2")};
  if (!client)
    abort_on_error(create_confined_client(options, 2, &client));
  return client;
}

#endif
