// A position in the user's source, for error messages and profiles.
#ifndef TRIVET_BASE_POSITION_H
#define TRIVET_BASE_POSITION_H

// The innermost frame of the user's source. `file` is NULL when the program does not say.
typedef struct {
  const char *file;
  int line, column;
  const char *name; // the host's name for the op, such as "jit(f)/add", or NULL
} tv_position;

#endif
