// Clients for the targets that go through the PJRT table.
#ifndef TRIVET_TESTS_FUZZ_CONFINED_CLIENT_H
#define TRIVET_TESTS_FUZZ_CONFINED_CLIENT_H

#include "tests/c/support/pjrt_host.h"
#include "tests/fuzz/target.h"

enum { MOST_OPTIONS = 16 };

// Consumes the error.
static inline tv_status *status_of(PJRT_Error *error) {
  return tv_pjrt_status(GetPjrtApi(), error);
}

// Later options win, so no input can make this client write a file, load a library or join a job.
static inline tv_status *create_confined_client(const PJRT_NamedValue *given, int count,
                                                PJRT_Client **out_client) {
  PJRT_NamedValue options[MOST_OPTIONS + 4];
  memcpy(options, given, (size_t)count * sizeof *given);
  options[count++] = tv_text_option("dump_dir", "none");
  options[count++] = tv_text_option("cache_dir", "none");
  options[count++] = tv_text_option("num_nodes", "1");
  options[count++] = tv_text_option("mpi_module", "auto");
  return status_of(tv_pjrt_create_client(GetPjrtApi(), options, count, out_client));
}

static inline PJRT_Client *lasting_client(void) {
  static PJRT_Client *client;
  const PJRT_NamedValue options[] = {tv_text_option("devices", "cpu:4"), tv_text_option("threads", "2")};
  if (!client)
    abort_on_error(create_confined_client(options, 2, &client));
  return client;
}

#endif
