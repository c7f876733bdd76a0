// Decodes VHLO and builtin types. An element type becomes the type of a scalar.
#include "compiler/read/bytecode/bytecode.h"

#include <inttypes.h>
#include <string.h>

typedef enum {
  UNKNOWN,
  ELEMENT,
  INTEGER,
  COMPLEX,
  ARRAY,
  BOUNDED_ARRAY,
  TUPLE,
  FUNCTION,
  FUTURE,
  TF32,
  NOTHING,
  QUANTIZED,
  UNRANKED,
} type_form;

typedef struct {
  type_form form;
  tv_element element;
} type_code;

// clang-format off
#define SCALAR(name) {ELEMENT, TV_##name}
#define FORM(name) {.form = (name)}

static const type_code vhlo_codes[] = {
    [0] = SCALAR(BOOL),           [1] = FORM(COMPLEX),        [2] = SCALAR(BF16),
    [3] = SCALAR(F16),            [4] = SCALAR(F32),          [5] = SCALAR(F64),
    [6] = SCALAR(F8E4M3FN),       [7] = SCALAR(F8E5M2),       [8] = FORM(FUNCTION),
    [9] = SCALAR(I64),            [10] = SCALAR(I4),          [11] = SCALAR(I8),
    [12] = SCALAR(I16),           [13] = SCALAR(I32),         [14] = SCALAR(I64),
    [15] = SCALAR(U4),            [16] = SCALAR(U8),          [17] = SCALAR(U16),
    [18] = SCALAR(U32),           [19] = SCALAR(U64),         [20] = FORM(ARRAY),
    [21] = FORM(BOUNDED_ARRAY),   [22] = SCALAR(TOKEN),       [23] = FORM(TUPLE),
    [24] = FORM(QUANTIZED),       [25] = FORM(UNRANKED),      [27] = SCALAR(F8E4M3FNUZ),
    [28] = SCALAR(F8E5M2FNUZ),    [29] = SCALAR(F8E4M3B11FNUZ), [30] = FORM(QUANTIZED),
    [31] = SCALAR(I2),            [32] = SCALAR(U2),          [33] = FORM(NOTHING),
    [35] = SCALAR(F8E4M3),        [36] = SCALAR(F8E3M4),      [37] = SCALAR(F4E2M1FN),
    [38] = SCALAR(F6E2M3FN),      [39] = SCALAR(F6E3M2FN),    [40] = SCALAR(F8E8M0FNU),
    [34] = FORM(TF32),            [42] = FORM(FUTURE),        [43] = SCALAR(F8E5M3FNU),
    [41] = FORM(ARRAY), // a buffer
};

static const type_code builtin_codes[] = {
    [0] = FORM(INTEGER),          [1] = SCALAR(I64),          [2] = FORM(FUNCTION),
    [3] = SCALAR(BF16),           [4] = SCALAR(F16),          [5] = SCALAR(F32),
    [6] = SCALAR(F64),            [9] = FORM(COMPLEX),        [12] = FORM(NOTHING),
    [13] = FORM(ARRAY),           [14] = FORM(BOUNDED_ARRAY), [15] = FORM(TUPLE),
    [18] = FORM(UNRANKED),        [22] = SCALAR(F8E5M2),      [23] = SCALAR(F8E4M3),
    [24] = SCALAR(F8E4M3FN),      [25] = SCALAR(F8E5M2FNUZ),  [26] = SCALAR(F8E4M3FNUZ),
    [27] = SCALAR(F8E4M3B11FNUZ), [28] = SCALAR(F8E3M4),      [29] = SCALAR(F4E2M1FN),
    [30] = SCALAR(F6E2M3FN),      [31] = SCALAR(F6E3M2FN),    [32] = SCALAR(F8E8M0FNU),
};
// clang-format on

static type_code find_code(const char *dialect, uint64_t code) {
  if (strcmp(dialect, "vhlo") == 0 && code < TV_COUNT_OF(vhlo_codes))
    return vhlo_codes[code];
  if (strcmp(dialect, "builtin") == 0 && code < TV_COUNT_OF(builtin_codes))
    return builtin_codes[code];
  // Shardy's ops carry tokens in StableHLO's own type.
  if (strcmp(dialect, "stablehlo") == 0 && code == 0)
    return (type_code){ELEMENT, TV_TOKEN};
  return (type_code)FORM(UNKNOWN);
}

static tv_type_list take_types(tv_cursor *cursor) {
  tv_type_list types = {0};
  for (int left = tv_take_count(cursor); left > 0; left--)
    TV_PUSH(cursor->file->arena, &types, tv_take_type(cursor));
  return types;
}

static const tv_type *decode_integer_type(tv_cursor *cursor) {
  enum { SIGNEDNESS_BITS = 2, SIGNEDNESS_MASK = 3, UNSIGNED = 2 };
  uint64_t encoded = tv_take_number(cursor);
  uint64_t bits = encoded >> SIGNEDNESS_BITS;
  tv_element element = TV_BOOL;
  if (bits != 1)
    element = tv_integer_element(bits > 64 ? 0 : (int)bits, (encoded & SIGNEDNESS_MASK) != UNSIGNED);
  if (element == TV_ELEMENT_COUNT)
    tv_refuse(cursor->file->arena, TV_UNIMPLEMENTED,
              "integers of %" PRIu64 " bits are not supported; use 2, 4, 8, 16, 32 or 64", bits);
  return tv_scalar_type(cursor->file->types, element);
}

static const tv_type *decode_array_type(tv_cursor *cursor, bool has_encoding) {
  const tv_attribute *encoding = has_encoding ? tv_take_attribute(cursor) : NULL;
  if (has_encoding && !(encoding && encoding->kind == TV_ATTRIBUTE_INTEGERS))
    tv_refuse(cursor->file->arena, TV_UNIMPLEMENTED,
              "a tensor has an encoding other than bounds; use dense tensors");
  tv_integers dims = tv_take_integers(cursor);
  return tv_assemble_array_type(cursor->file->types, tv_take_type(cursor), dims,
                                encoding ? encoding->integers : (tv_integers){0});
}

const tv_attribute *tv_decode_type(tv_cursor *cursor, const char *dialect) {
  tv_types *types = cursor->file->types;
  tv_arena *arena = types->arena;
  uint64_t number = tv_take_number(cursor);
  type_code code = find_code(dialect, number);
  switch (code.form) {
  case ELEMENT:
    return tv_type_attribute(arena, tv_scalar_type(types, code.element));
  case INTEGER:
    return tv_type_attribute(arena, decode_integer_type(cursor));
  case COMPLEX:
    return tv_type_attribute(arena, tv_assemble_complex_type(types, tv_take_type(cursor)));
  case ARRAY:
  case BOUNDED_ARRAY:
    return tv_type_attribute(arena, decode_array_type(cursor, code.form == BOUNDED_ARRAY));
  case TUPLE: {
    tv_type_list members = take_types(cursor);
    return tv_type_attribute(arena, tv_tuple_type(types, members.count, members.items));
  }
  case FUNCTION: {
    tv_type_list parameters = take_types(cursor);
    return tv_assemble_signature(types, parameters, take_types(cursor));
  }
  case FUTURE:
    return tv_type_attribute(arena, tv_assemble_future_type(arena, take_types(cursor)));
  case TF32: // only a dot's algorithm names it
    return tv_string_attribute(arena, "tf32", strlen("tf32"));
  case NOTHING:
    return NULL;
  case QUANTIZED:
    tv_refuse_quantized(arena);
  case UNRANKED:
    tv_refuse_unranked(arena);
  case UNKNOWN:
    break;
  }
  tv_refuse(arena, TV_UNIMPLEMENTED,
            "Trivet does not know type number %" PRIu64 " of the dialect `%.40s`; use tensors of booleans or "
            "numbers, tokens and tuples",
            number, dialect);
}
