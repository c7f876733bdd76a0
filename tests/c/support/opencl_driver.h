// A build with the CMake option TRIVET_TEST_OPENCL off skips the tests that need an OpenCL driver. In any
// other build they fail without one.
#ifndef TRIVET_TESTS_C_OPENCL_DRIVER_H
#define TRIVET_TESTS_C_OPENCL_DRIVER_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

// `devices` is a list, as in the option of that name.
static inline void need_driver_for(const char *devices) {
  if (!TRIVET_TEST_OPENCL && strstr(devices, "opencl"))
    skip();
}

#endif
