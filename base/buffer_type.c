// One table, read in both directions.
#include "base/buffer_type.h"

static const PJRT_Buffer_Type buffer_types[TV_ELEMENT_COUNT] = {
    [TV_BOOL] = PJRT_Buffer_Type_PRED,
    [TV_I2] = PJRT_Buffer_Type_S2,
    [TV_I4] = PJRT_Buffer_Type_S4,
    [TV_I8] = PJRT_Buffer_Type_S8,
    [TV_I16] = PJRT_Buffer_Type_S16,
    [TV_I32] = PJRT_Buffer_Type_S32,
    [TV_I64] = PJRT_Buffer_Type_S64,
    [TV_U2] = PJRT_Buffer_Type_U2,
    [TV_U4] = PJRT_Buffer_Type_U4,
    [TV_U8] = PJRT_Buffer_Type_U8,
    [TV_U16] = PJRT_Buffer_Type_U16,
    [TV_U32] = PJRT_Buffer_Type_U32,
    [TV_U64] = PJRT_Buffer_Type_U64,
    [TV_F4E2M1FN] = PJRT_Buffer_Type_F4E2M1FN,
    [TV_F6E2M3FN] = PJRT_Buffer_Type_F6E2M3FN,
    [TV_F6E3M2FN] = PJRT_Buffer_Type_F6E3M2FN,
    [TV_F8E3M4] = PJRT_Buffer_Type_F8E3M4,
    [TV_F8E4M3] = PJRT_Buffer_Type_F8E4M3,
    [TV_F8E4M3FN] = PJRT_Buffer_Type_F8E4M3FN,
    [TV_F8E4M3FNUZ] = PJRT_Buffer_Type_F8E4M3FNUZ,
    [TV_F8E4M3B11FNUZ] = PJRT_Buffer_Type_F8E4M3B11FNUZ,
    [TV_F8E5M2] = PJRT_Buffer_Type_F8E5M2,
    [TV_F8E5M2FNUZ] = PJRT_Buffer_Type_F8E5M2FNUZ,
    [TV_F8E5M3FNU] = PJRT_Buffer_Type_F8E5M3FNU,
    [TV_F8E8M0FNU] = PJRT_Buffer_Type_F8E8M0FNU,
    [TV_BF16] = PJRT_Buffer_Type_BF16,
    [TV_F16] = PJRT_Buffer_Type_F16,
    [TV_F32] = PJRT_Buffer_Type_F32,
    [TV_F64] = PJRT_Buffer_Type_F64,
    [TV_C64] = PJRT_Buffer_Type_C64,
    [TV_C128] = PJRT_Buffer_Type_C128,
    [TV_TOKEN] = PJRT_Buffer_Type_TOKEN,
};

PJRT_Buffer_Type tv_buffer_type_of(tv_element element) {
  return buffer_types[element];
}

tv_status *tv_element_of(PJRT_Buffer_Type type, tv_element *out_element) {
  for (int element = 0; element < TV_ELEMENT_COUNT && type != PJRT_Buffer_Type_INVALID; element++) {
    if (buffer_types[element] == type) {
      *out_element = (tv_element)element;
      return NULL;
    }
  }
  if (type == PJRT_Buffer_Type_S1 || type == PJRT_Buffer_Type_U1)
    return tv_error(TV_UNIMPLEMENTED, "Trivet has no 1-bit integers; use bool or a wider integer");
  return tv_error(TV_INVALID_ARGUMENT, "%d is not an element type; use a PJRT_Buffer_Type", (int)type);
}

int tv_xla_type_of(tv_element element) {
  static const uint8_t numbers[TV_ELEMENT_COUNT] = {
      [TV_BOOL] = 1,
      [TV_I8] = 2,
      [TV_I16] = 3,
      [TV_I32] = 4,
      [TV_I64] = 5,
      [TV_U8] = 6,
      [TV_U16] = 7,
      [TV_U32] = 8,
      [TV_U64] = 9,
      [TV_F16] = 10,
      [TV_F32] = 11,
      [TV_F64] = 12,
      [TV_C64] = 15,
      [TV_BF16] = 16,
      [TV_TOKEN] = 17,
      [TV_C128] = 18,
      [TV_F8E5M2] = 19,
      [TV_F8E4M3FN] = 20,
      [TV_F8E4M3B11FNUZ] = 23,
      [TV_F8E5M2FNUZ] = 24,
      [TV_F8E4M3FNUZ] = 25,
      [TV_F8E4M3] = 28,
      [TV_F8E3M4] = 29,
      [TV_F8E8M0FNU] = 33,
      [TV_I4] = 21,
      [TV_U4] = 22,
      [TV_I2] = 26,
      [TV_U2] = 27,
      [TV_F4E2M1FN] = 32,
      [TV_F6E3M2FN] = 35,
      [TV_F6E2M3FN] = 36,
      [TV_F8E5M3FNU] = 37,
  };
  return numbers[element];
}
