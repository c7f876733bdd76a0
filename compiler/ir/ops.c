// Expands the op table, and defines the macros and constants that its rows use.
#include "compiler/ir/ops.h"

#include <string.h>

static const char *const directions[] = {"EQ", "NE", "GE", "GT", "LE", "LT", NULL};
static const char *const orders[] = {"NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED", NULL};
static const char *const transforms[] = {"FFT", "IFFT", "RFFT", "IRFFT", NULL};
static const char *const generators[] = {"DEFAULT", "THREE_FRY", "PHILOX", NULL};
static const char *const distributions[] = {"INVALID", "UNIFORM", "NORMAL", NULL};
static const char *const precisions[] = {"DEFAULT", "HIGH", "HIGHEST", NULL};
static const char *const transpositions[] = {"TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT",
                                             NULL};
static const char *const conventions[] = {
    "API_VERSION_UNSPECIFIED",      "API_VERSION_ORIGINAL",
    "API_VERSION_STATUS_RETURNING", "API_VERSION_STATUS_RETURNING_UNIFIED",
    "API_VERSION_TYPED_FFI",        NULL};

enum {
  MANY = TV_ANY_COUNT,
  BOOLS = 1 << TV_KIND_BOOL,
  SIGNEDS = 1 << TV_KIND_SIGNED,
  WHOLES = SIGNEDS | 1 << TV_KIND_UNSIGNED,
  FLOATS = 1 << TV_KIND_FLOAT,
  INEXACTS = FLOATS | 1 << TV_KIND_COMPLEX,
  NUMBERS = WHOLES | INEXACTS,
  ARRAYS = BOOLS | NUMBERS,
  VALUES = ARRAYS | 1 << TV_KIND_OPAQUE,
};

// clang-format off
#define ATTRIBUTES(...) .attributes = (const tv_attribute_info[]){__VA_ARGS__}, \
                        .attribute_count = TV_COUNT_OF(((const tv_attribute_info[]){__VA_ARGS__}))
#define INTEGER(...)    {.kind = TV_ATTRIBUTE_INTEGER, .name = __VA_ARGS__}
#define REAL(...)       {.kind = TV_ATTRIBUTE_REAL, .name = __VA_ARGS__}
#define STRING(...)     {.kind = TV_ATTRIBUTE_STRING, .name = __VA_ARGS__}
#define INTEGERS(...)   {.kind = TV_ATTRIBUTE_INTEGERS, .name = __VA_ARGS__}
#define TENSOR(...)     {.kind = TV_ATTRIBUTE_TENSOR, .name = __VA_ARGS__}
#define TYPE(...)       {.kind = TV_ATTRIBUTE_TYPE, .name = __VA_ARGS__}
#define LIST(...)       {.kind = TV_ATTRIBUTE_LIST, .name = __VA_ARGS__}
#define DICTIONARY(...) {.kind = TV_ATTRIBUTE_DICTIONARY, .name = __VA_ARGS__}
#define HINT(...)       {.presence = TV_DROPPED, .name = __VA_ARGS__}

#define CORE                .is_core = true
#define OPTIONAL            .presence = TV_OPTIONAL
#define INTERNAL            .presence = TV_INTERNAL_ONLY
#define EMPTY               .presence = TV_DEFAULT
#define DEFAULT(value)      .presence = TV_DEFAULT, .fill = (value)
#define EACH_AXIS(value)    .presence = TV_FOR_EACH_AXIS, .fill = (value)
#define EACH_SPATIAL(value) .presence = TV_FOR_EACH_SPATIAL, .fill = (value)
// clang-format on

const tv_op_info tv_ops[TV_OP_COUNT] = {
#define TV_OP(id, op_name, class_name, rule, operands, results, regions, ...)                                \
  {.name = (op_name),                                                                                        \
   .op_class = TV_CLASS_##class_name,                                                                        \
   .operand_count = (operands),                                                                              \
   .result_count = (results),                                                                                \
   .region_count = (regions),                                                                                \
   .element_kinds = __VA_ARGS__},
#include "compiler/ir/ops.def"
#undef TV_OP
};

bool tv_comparison_holds(const char *direction, bool is_less, bool is_equal) {
  if (is_equal)
    return direction[1] == 'E' ? direction[0] != 'N' : direction[0] == 'E';
  return direction[0] == 'N' || direction[0] == (is_less ? 'L' : 'G');
}

const char *const tv_attribute_names[] = {TV_ATTRIBUTE_NAMES};

const tv_attribute_info *tv_declared_attribute(tv_op op, const char *name) {
  const tv_op_info *row = &tv_ops[op];
  for (int i = 0; i < row->attribute_count; i++)
    if (strcmp(row->attributes[i].name, name) == 0)
      return &row->attributes[i];
  return NULL;
}
