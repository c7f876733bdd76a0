// What a fuzz target is. libFuzzer calls it with inputs of its own making, and replay.c with stored ones.
#ifndef TRIVET_TESTS_FUZZ_TARGET_H
#define TRIVET_TESTS_FUZZ_TARGET_H

#include "base/status.h"

#include <stddef.h>
#include <stdint.h>

// Each target defines this. It gives the library's answer to the input; a refusal is a good answer.
TV_MUST_USE tv_status *try_input(const uint8_t *data, size_t size);

// Consumes the answer, and aborts if it is a fault of Trivet's own.
void judge(tv_status *answer);

// For a step that does not depend on the input.
void abort_on_error(tv_status *status);

// The input is a program and then one byte, which chooses the back end and the number of devices.
TV_MUST_USE tv_status *try_program(const uint8_t *data, size_t size);

#endif
