// Judges a target's answers. Crashes, leaks and undefined behaviour are for the sanitizers to see.
#include "tests/fuzz/target.h"

#include <stdio.h>
#include <stdlib.h>

void abort_on_error(tv_status *status) {
  if (!status)
    return;
  fprintf(stderr, "Finding: %s\n", tv_status_message(status));
  abort();
}

void judge(tv_status *answer) {
  if (answer && tv_status_code(answer) == TV_INTERNAL)
    abort_on_error(answer);
  tv_status_free(answer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  judge(try_input(data, size));
  return 0;
}
