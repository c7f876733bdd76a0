// Conversions between a vector's usual form and its twin, and shuffles of packed bytes and shorts.
#include "cpu/x86/values.h"

#include <string.h>

enum {
  VPBROADCASTB = X86_YMM | X86_66 | X86_0F38 | 0x78, // one more for shorts
  VPUNPCKLDQ = X86_YMM | X86_66 | X86_0F | 0x62,
  ZERO_BYTE = 0x80, // as a pick
};

int tv_x86_lane_extension(int bytes, bool is_signed) {
  static const int opcodes[][2] = {[1] = {0x31, 0x21}, [2] = {0x33, 0x23}};
  return X86_YMM | X86_66 | X86_0F38 | opcodes[bytes][is_signed];
}

// First within each half, by bytes, and then across the halves, by words. With bytes, `next` may have eight
// more.
static tv_x86_register *pack(tv_x86_builder *builder, int bytes, tv_x86_register *part,
                             tv_x86_register *next) {
  static const uint32_t picks[][2][TV_X86_WORDS] = {
      [1] = {{0x0c080400, 0, 0, 0, 0x0c080400}, {0, 4, 1, 5}},
      [2] = {{0x05040100, 0x0d0c0908, 0, 0, 0x05040100, 0x0d0c0908}, {0, 1, 4, 5}}};
  tv_x86_register *low_bytes = tv_x86_vector_constant(builder, picks[bytes][0]);
  tv_x86_register *halves = tv_x86_vector_op(builder, X86_VPSHUFB, part, low_bytes);
  if (next)
    halves = tv_x86_vector_op(builder, VPUNPCKLDQ, halves,
                              tv_x86_vector_op(builder, X86_VPSHUFB, next, low_bytes));
  return tv_x86_vector_op(builder, X86_VPERMPS, tv_x86_vector_constant(builder, picks[bytes][1]), halves);
}

tv_x86_register *tv_x86_pack_shorts(tv_x86_builder *builder, tv_x86_register *part) {
  return pack(builder, 2, part, NULL);
}

tv_x86_value tv_x86_from_twin(tv_x86_builder *builder, tv_vector_type type, tv_x86_twin twin) {
  tv_x86_value result = {.type = type};
  if (twin.lane_bytes == 8) {
    tv_x86_value wide = {.type = {TV_I64, type.lanes}};
    memcpy(wide.parts, twin.parts, sizeof wide.parts);
    result = tv_x86_low_words(builder, &wide, type.element);
  }
  for (int i = 0; twin.lane_bytes < 8 && i < tv_x86_part_count(type); i++) {
    int offset = i * TV_X86_WORDS * twin.lane_bytes;
    tv_x86_register *packed = tv_x86_words_from(builder, twin.parts[offset / TV_X86_PACKED_BYTES],
                                                offset % TV_X86_PACKED_BYTES / 4, 2 * twin.lane_bytes);
    int opcode =
        tv_x86_lane_extension(twin.lane_bytes, type.element == TV_BOOL || tv_is_signed(type.element));
    result.parts[i] = tv_x86_vector_op(builder, opcode, packed, NULL);
  }
  result.twin = TV_COPY_ARRAY(builder->function.arena, tv_x86_twin, &twin, 1);
  return result;
}

bool tv_x86_has_twin(const tv_x86_value *value, int lane_bytes) {
  return !value->parts[0] || value->is_splat || (value->twin && value->twin->lane_bytes == lane_bytes);
}

static tv_x86_register *uniform_part(tv_x86_builder *builder, const tv_x86_value *value, int lane_bytes) {
  bool is_mask = value->type.element == TV_BOOL;
  if (!value->parts[0])
    return tv_x86_repeated(builder, lane_bytes, is_mask ? -value->bits : value->bits);
  return is_mask ? value->parts[0]
                 : tv_x86_vector_op(builder, VPBROADCASTB + lane_bytes - 1, value->parts[0], NULL);
}

tv_x86_twin tv_x86_twin_of(tv_x86_builder *builder, const tv_x86_value *value, int lane_bytes) {
  if (value->twin && value->twin->lane_bytes == lane_bytes)
    return *value->twin;
  tv_x86_twin twin = {.lane_bytes = lane_bytes};
  if (tv_x86_has_twin(value, lane_bytes)) {
    tv_x86_register *part = uniform_part(builder, value, lane_bytes);
    for (int i = 0; i < TV_X86_MOST_PARTS; i++)
      twin.parts[i] = part;
  } else if (lane_bytes == 8) {
    tv_x86_value wide = tv_x86_widen(builder, value, X86_VPMOVSXDQ, TV_I64);
    memcpy(twin.parts, wide.parts, sizeof twin.parts);
  } else {
    for (int i = 0, step = 2 / lane_bytes; i < tv_x86_part_count(value->type); i += step)
      twin.parts[i / step] =
          pack(builder, lane_bytes, value->parts[i], step == 2 ? value->parts[i + 1] : NULL);
  }
  return twin;
}

tv_x86_value tv_x86_packed(tv_x86_builder *builder, tv_x86_value value) {
  tv_x86_twin twin = tv_x86_twin_of(builder, &value, tv_elements[value.type.element].bytes);
  value.twin = TV_COPY_ARRAY(builder->function.arena, tv_x86_twin, &twin, 1);
  return value;
}

// Where one byte of a shuffle's result comes from.
typedef struct {
  tv_x86_register *part;
  int byte;
} origin;

// The instruction that interleaves the low or the high runs of 1, 2, 4 or 8 bytes of two parts; or NULL.
static tv_x86_register *interleave(tv_x86_builder *builder, const origin *origins, int count) {
  static const int opcodes[][2] = {
      [1] = {0x60, 0x68}, [2] = {0x61, 0x69}, [4] = {0x62, 0x6a}, [8] = {0x6c, 0x6d}};
  int first = origins[0].byte;
  for (int run = 1; run < count && first % (TV_X86_PACKED_BYTES / 2) == 0; run *= 2) {
    bool fits = true;
    for (int i = 0; i < count; i++)
      fits &= origins[i].part == origins[i & run].part &&
              origins[i].byte == first + i / (2 * run) * run + i % run;
    if (fits)
      return tv_x86_vector_op(builder, X86_YMM | X86_66 | X86_0F | opcodes[run][first > 0], origins[0].part,
                              origins[run].part);
  }
  return NULL;
}

static tv_x86_register *gather_bytes(tv_x86_builder *builder, const origin *origins, int count) {
  tv_x86_register *result = interleave(builder, origins, count);
  for (int first = result ? count : 0, done = 0; first < count; first++) {
    if (done >> first & 1)
      continue;
    tv_x86_register *part = origins[first].part;
    uint8_t picks[TV_X86_VECTOR_BYTES];
    memset(picks, ZERO_BYTE, sizeof picks);
    bool stays = true;
    for (int i = 0; i < count; i++) {
      bool is_from_part = origins[i].part == part;
      picks[i] = is_from_part ? (uint8_t)origins[i].byte : ZERO_BYTE;
      done |= is_from_part << i;
      stays &= picks[i] == i;
    }
    part =
        stays ? part : tv_x86_vector_op(builder, X86_VPSHUFB, part, tv_x86_vector_constant(builder, picks));
    result = result ? tv_x86_vector_op(builder, X86_VPOR, result, part) : part;
  }
  return result;
}

tv_x86_value tv_x86_shuffle_twins(tv_x86_builder *builder, const tv_x86_value *a, const tv_x86_value *b,
                                  const uint8_t *picks, int lanes) {
  int bytes = a->twin->lane_bytes, width = a->type.lanes;
  const tv_x86_twin sources[] = {*a->twin, tv_x86_twin_of(builder, b ? b : a, bytes)};
  tv_x86_twin twin = {.lane_bytes = bytes};
  for (int start = 0; start < lanes * bytes; start += TV_X86_PACKED_BYTES) {
    origin origins[TV_X86_PACKED_BYTES] = {0};
    int count = 0;
    for (; count < TV_X86_PACKED_BYTES && start + count < lanes * bytes; count++) {
      int pick = picks[(start + count) / bytes], byte = pick % width * bytes + count % bytes;
      origins[count] =
          (origin){sources[pick >= width].parts[byte / TV_X86_PACKED_BYTES], byte % TV_X86_PACKED_BYTES};
    }
    twin.parts[start / TV_X86_PACKED_BYTES] = gather_bytes(builder, origins, count);
  }
  return tv_x86_from_twin(builder, (tv_vector_type){a->type.element, lanes}, twin);
}
