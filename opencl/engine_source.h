// Prints the matrix engines that kernels use, each as a function of OpenCL C.
#ifndef TRIVET_OPENCL_ENGINE_SOURCE_H
#define TRIVET_OPENCL_ENGINE_SOURCE_H

#include "program/kernel/kernel.h"

// An engine's function is named with this, and then its number.
#define TV_OPENCL_ENGINE_PREFIX "engine"

// Before a program, this makes a driver that has Intel's shuffles imitate the engines with them. That is
// slow, and serves only to test another GPU's kernels.
#define TV_OPENCL_IMITATE_ENGINES "#define IMITATE_ENGINES\n"

void tv_opencl_print_engines(tv_text *text, const tv_kernel *const *kernels, int count);

#endif
