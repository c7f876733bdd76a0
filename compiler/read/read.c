#include "compiler/read/read.h"

#include "compiler/read/async_calls.h"
#include "compiler/read/bytecode.h"
#include "compiler/read/parser.h"

#include <inttypes.h>
#include <string.h>

tv_status *tv_check_program_size(size_t size) {
  if (size <= (size_t)TV_MAX_PROGRAM_BYTES)
    return NULL;
  return tv_error(TV_RESOURCE_EXHAUSTED,
                  "the program has %zu bytes, and the limit is %" PRId64
                  " GiB; pass large constants as arguments",
                  size, TV_MAX_PROGRAM_BYTES >> 30);
}

tv_status *tv_read_program(tv_types *types, const void *bytes, size_t size, tv_module **out_module) {
  *out_module = NULL;
  TV_TRY(tv_check_program_size(size));
  tv_module *module = tv_module_create(types, "main");
  size_t magic_size = strlen(TV_BYTECODE_MAGIC);
  bool is_bytecode = size >= magic_size && memcmp(bytes, TV_BYTECODE_MAGIC, magic_size) == 0;
  TV_TRY(is_bytecode ? tv_read_bytecode(module, bytes, size) : tv_read_text(module, bytes, size));
  TV_TRY(tv_adopt_async_calls(module));
  *out_module = module;
  return NULL;
}
