// One type for all of OpenCL's functions, for code that intercepts them. Every argument and result there is
// an integer or a pointer, and a function ignores arguments beyond its own.
#ifndef TRIVET_TESTS_C_OPENCL_FUNCTION_H
#define TRIVET_TESTS_C_OPENCL_FUNCTION_H

#include <stdint.h>

#define WORDS void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i, void *j
#define WORD_ARRAY ((void *[]){a, b, c, d, e, f, g, h, i, j})
typedef intptr_t opencl_function(WORDS);

static inline intptr_t call_with_words(opencl_function *function, void *const *words) {
  return function(words[0], words[1], words[2], words[3], words[4], words[5], words[6], words[7], words[8],
                  words[9]);
}

#endif
