#include "compiler/read/read.h"

#include "compiler/read/async_calls.h"
#include "compiler/read/bytecode/bytecode.h"
#include "compiler/read/text/parser.h"

#include <string.h>

tv_status *tv_read_program(tv_types *types, const void *bytes, size_t size, tv_module **out_module) {
  *out_module = NULL;
  tv_module *module = tv_module_create(types, "main");
  size_t magic_size = strlen(TV_BYTECODE_MAGIC);
  bool is_bytecode = size >= magic_size && memcmp(bytes, TV_BYTECODE_MAGIC, magic_size) == 0;
  TV_TRY(is_bytecode ? tv_read_bytecode(module, bytes, size) : tv_read_text(module, bytes, size));
  TV_TRY(tv_convert_async_calls(module));
  *out_module = module;
  return NULL;
}
