// A family of programs whose answers are known, for tests that need very many. Any thread may call these.
#ifndef TRIVET_TESTS_C_AFFINE_PROGRAM_H
#define TRIVET_TESTS_C_AFFINE_PROGRAM_H

#include "tests/c/support/pjrt_host.h"

// Gives factor * x + the sum of x, for `count` floats.
typedef struct {
  int count, factor;
  bool donates;
} affine;

static inline float affine_answer(affine form, float x) {
  return x * (float)(form.factor + form.count);
}

static inline PJRT_Error *try_compile_affine(PJRT_Client *client, affine form,
                                             PJRT_LoadedExecutable **out_executable) {
  char text[1024];
  snprintf(text, sizeof text,
           "!t = tensor<%dxf32>\n!s = tensor<f32>\n"
           "func.func @main(%%x: !t %s) -> !t {\n"
           "  %%factor = stablehlo.constant dense<%d.0> : !t\n"
           "  %%zero = stablehlo.constant dense<0.0> : !s\n"
           "  %%sum = stablehlo.reduce(%%x init: %%zero) applies stablehlo.add across dimensions = [0]"
           " : (!t, !s) -> !s\n"
           "  %%spread = stablehlo.broadcast_in_dim %%sum, dims = [] : (!s) -> !t\n"
           "  %%scaled = stablehlo.multiply %%x, %%factor : !t\n"
           "  %%y = stablehlo.add %%scaled, %%spread : !t\n"
           "  return %%y : !t\n}\n",
           form.count, form.donates ? "{tf.aliasing_output = 0 : i32}" : "", form.factor);
  return try_compile((place){.client = client}, program_of(text), NULL, 0, out_executable);
}

#endif
