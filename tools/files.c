// Reads programs and inputs.
#include "tools/files.h"

#include "base/text.h"
#include "tools/literal.h"
#include "tools/npy.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

// Reads in pieces, since a pipe has no size to ask for.
static tv_status *read_file(const char *path, tv_text *contents) {
  FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
  if (!file)
    return tv_error(TV_NOT_FOUND, "%s", strerror(errno));
  char piece[1 << 16];
  while (!feof(file) && !ferror(file))
    tv_text_append(contents, piece, fread(piece, 1, sizeof piece, file));
  tv_status *status = ferror(file) ? tv_error(TV_UNAVAILABLE, "%s", strerror(errno)) : NULL;
  if (file != stdin)
    fclose(file);
  return status;
}

PJRT_Program tv_program_of(char *bytes, size_t size) {
  return (PJRT_Program){.struct_size = sizeof(PJRT_Program),
                        .code = bytes,
                        .code_size = size,
                        .format = "mlir",
                        .format_size = strlen("mlir")};
}

tv_status *tv_load_program(tv_arena *arena, const char *path, PJRT_Program *program) {
  tv_text contents = {.arena = arena};
  TV_TRY(tv_status_annotate(read_file(path, &contents), "cannot read %s", path));
  *program = tv_program_of(contents.data, contents.length);
  return NULL;
}

tv_status *tv_load_input(tv_arena *arena, const char *input, tv_array *array) {
  const char *extension = strrchr(input, '.');
  if (!extension || strcasecmp(extension, ".npy") != 0)
    return tv_literal_parse(arena, input, array);
  tv_text contents = {.arena = arena};
  TV_TRY(read_file(input, &contents));
  return tv_npy_parse(arena, contents.data, contents.length, array);
}
