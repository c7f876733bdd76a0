// The programs and inputs that a command line names. What is read stays in the arena.
#ifndef TRIVET_TOOLS_FILES_H
#define TRIVET_TOOLS_FILES_H

#include "pjrt_c_api/pjrt.h"
#include "tools/array.h"

// The bytes are not copied.
PJRT_Program tv_program_of(char *bytes, size_t size);
// The path "-" is standard input.
TV_MUST_USE tv_status *tv_load_program(tv_arena *arena, const char *path, PJRT_Program *program);
// `input` is the path of a .npy file, or a literal.
TV_MUST_USE tv_status *tv_load_input(tv_arena *arena, const char *input, tv_array *array);

#endif
