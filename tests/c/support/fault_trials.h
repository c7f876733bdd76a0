// Runs a scenario again and again, failing each call that it makes in turn.
#ifndef TRIVET_TESTS_C_FAULT_TRIALS_H
#define TRIVET_TESTS_C_FAULT_TRIALS_H

#include "tests/c/support/pjrt_host.h"

enum { MOST_HANDLES = 32 };

// One client's life. Each step gives false after an error, and leaves its handles here.
typedef struct {
  PJRT_Client *client;
  PJRT_Buffer *buffers[MOST_HANDLES];
  PJRT_LoadedExecutable *executables[MOST_HANDLES];
  int buffer_count, executable_count;
  bool has_failed;
} session;

typedef struct {
  const char *devices, *option, *value;
  bool (*work)(session *own);
} scenario;

_Noreturn void give_up(const char *complaint);
// Consumes the error.
bool succeeds(session *own, PJRT_Error *error);

// A test, whose state is a scenario.
void every_fault_is_survived(void **state);

#endif
