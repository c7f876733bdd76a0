// MLIR bytecode, through compilation.
#include "compiler/read/bytecode/bytecode.h"
#include "tests/fuzz/target.h"

#include <string.h>

tv_status *try_input(const uint8_t *data, size_t size) {
  size_t magic_size = strlen(TV_BYTECODE_MAGIC);
  if (size <= magic_size || memcmp(data, TV_BYTECODE_MAGIC, magic_size) != 0)
    return tv_error(TV_INVALID_ARGUMENT, "the input is not bytecode");
  return try_program(data, size);
}
