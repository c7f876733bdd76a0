// The constant pool, and instruction selection for moves between register classes and for shuffles.
#include "cpu/x86/values.h"

#include "base/integers.h"

enum {
  CMOV = X86_W | X86_0F | 0x40,
  VMOVQ = X86_VEX | X86_66 | X86_0F | X86_W | 0x6e,
  VPEXTRD = X86_VEX | X86_66 | X86_0F3A | X86_IMMEDIATE | 0x16,
  VUNPCKLPS = X86_YMM | X86_0F | 0x14,
  VUNPCKHPS = X86_YMM | X86_0F | 0x15,
  VSHUFPS = X86_YMM | X86_0F | X86_IMMEDIATE | 0xc6,
  VPERMILPS = X86_YMM | X86_66 | X86_0F38 | 0x0c,
  VPERM2F128 = X86_YMM | X86_66 | X86_0F3A | X86_IMMEDIATE | 0x06,
  VBLENDPS = X86_YMM | X86_66 | X86_0F3A | X86_IMMEDIATE | 0x0c,
};

enum { HALF_WORDS = TV_X86_WORDS / 2, ANY_WORD = -1, UPPER_HALF_TWICE = 0x11, LOWER_HALF_OF_EACH = 0x20 };

// Where one word of a shuffle's result comes from. With no part, anything will do.
typedef struct {
  tv_x86_register *part;
  int word; // ANY_WORD if the part has it at every place
} origin;

tv_x86_register *tv_x86_new_register(tv_x86_builder *builder, bool is_vector) {
  tv_x86_register *made = TV_NEW(builder->function.arena, tv_x86_register);
  made->is_vector = is_vector;
  TV_PUSH(builder->function.arena, &builder->function.registers, made);
  return made;
}

void tv_x86_append(tv_x86_builder *builder, tv_x86_inst inst) {
  TV_PUSH(builder->function.arena, builder->insts, inst);
}

tv_x86_register *tv_x86_general_op(tv_x86_builder *builder, tv_x86_form form, int opcode, tv_x86_register *a,
                                   tv_x86_register *b) {
  tv_x86_register *result = tv_x86_new_register(builder, false);
  tv_x86_append(builder, (tv_x86_inst){.form = form, .opcode = opcode, .result = result, .inputs = {a, b}});
  return result;
}

tv_x86_register *tv_x86_vector_inst(tv_x86_builder *builder, tv_x86_inst inst) {
  inst.result = tv_x86_new_register(builder, true);
  tv_x86_append(builder, inst);
  return inst.result;
}

static tv_x86_register *with_immediate(tv_x86_builder *builder, int opcode, tv_x86_register *a,
                                       tv_x86_register *b, int immediate) {
  return tv_x86_vector_inst(builder, (tv_x86_inst){.form = b ? X86_BINARY : X86_UNARY,
                                                   .opcode = opcode,
                                                   .number = immediate,
                                                   .inputs = {a, b}});
}

tv_x86_register *tv_x86_vector_op(tv_x86_builder *builder, int opcode, tv_x86_register *a,
                                  tv_x86_register *b) {
  return with_immediate(builder, opcode, a, b, 0);
}

tv_x86_register *tv_x86_choose(tv_x86_builder *builder, tv_x86_register *a, tv_x86_condition condition,
                               tv_x86_register *b, tv_x86_register *if_true, tv_x86_register *if_false) {
  tv_x86_append(builder, (tv_x86_inst){.form = X86_COMPARE, .opcode = X86_CMP, .inputs = {a, b}});
  return tv_x86_general_op(builder, X86_TIED, CMOV | condition, if_false, if_true);
}

static tv_x86_register *constant(tv_x86_builder *builder, const void *bytes, size_t size) {
  static const char padding[TV_X86_VECTOR_BYTES] = {0};
  tv_text *pool = &builder->function.constants;
  void **place = tv_map_place(pool->arena, &builder->constants, bytes, size);
  if (!*place) {
    tv_text_append(pool, padding, -pool->length % size);
    tv_x86_register *made = *place = TV_NEW(pool->arena, tv_x86_register);
    *made = (tv_x86_register){.is_vector = size == TV_X86_VECTOR_BYTES,
                              .is_constant = true,
                              .physical = X86_IN_MEMORY,
                              .offset = (int)pool->length};
    tv_text_append(pool, bytes, size);
  }
  return *place;
}

tv_x86_register *tv_x86_integer(tv_x86_builder *builder, uint64_t bits) {
  return constant(builder, &bits, sizeof bits);
}

tv_x86_register *tv_x86_vector_constant(tv_x86_builder *builder, const void *bytes) {
  return constant(builder, bytes, TV_X86_VECTOR_BYTES);
}

tv_x86_register *tv_x86_repeated(tv_x86_builder *builder, int lane_bytes, uint64_t bits) {
  uint64_t lane = tv_low_bits(8 * lane_bytes), eight_bytes = (bits & lane) * (UINT64_MAX / lane);
  return tv_x86_vector_constant(builder, (uint64_t[]){eight_bytes, eight_bytes, eight_bytes, eight_bytes});
}

int tv_x86_extension(tv_element element) {
  static const int by_bytes[][2] = {[1] = {X86_0F | 0xb6, X86_W | X86_0F | 0xbe},
                                    [2] = {X86_0F | 0xb7, X86_W | X86_0F | 0xbf},
                                    [4] = {X86_MOV & ~X86_W, X86_W | 0x63},
                                    [8] = {X86_MOV, X86_MOV}};
  return by_bytes[tv_elements[element].bytes][tv_is_signed(element)];
}

tv_x86_register *tv_x86_extend(tv_x86_builder *builder, tv_element element, tv_x86_register *general) {
  if (element == TV_BOOL)
    return tv_x86_general_op(builder, X86_TIED, X86_AND, general, tv_x86_integer(builder, 1));
  if (tv_elements[element].bytes == 8)
    return general;
  return tv_x86_general_op(builder, X86_UNARY, tv_x86_extension(element), general, NULL);
}

tv_x86_register *tv_x86_extend_lanes(tv_x86_builder *builder, tv_element element, tv_x86_register *part) {
  int bits = tv_elements[element].bits;
  if (bits >= 32 || element == TV_BOOL)
    return part;
  if (!tv_is_signed(element))
    return tv_x86_vector_op(builder, X86_VPAND, part, tv_x86_repeated(builder, 4, tv_low_bits(bits)));
  tv_x86_register *spare_bits = tv_x86_repeated(builder, 4, 32 - (uint64_t)bits);
  return tv_x86_vector_op(builder, X86_VPSRAVD, tv_x86_vector_op(builder, X86_VPSLLVD, part, spare_bits),
                          spare_bits);
}

tv_x86_register *tv_x86_insert(tv_x86_builder *builder, tv_x86_register *part, int lane_bytes, int lane,
                               tv_x86_register *general) {
  static const int opcodes[] = {
      [1] = X86_0F3A | 0x20, [2] = X86_0F | 0xc4, [4] = X86_0F3A | 0x22, [8] = X86_0F3A | X86_W | 0x22};
  if (!part)
    return tv_x86_vector_op(builder, VMOVQ, general, NULL);
  return with_immediate(builder, X86_VEX | X86_66 | X86_IMMEDIATE | opcodes[lane_bytes], part, general, lane);
}

static tv_x86_register *upper_half(tv_x86_builder *builder, tv_x86_register *part) {
  if (builder->last_halved != part)
    builder->upper_half = with_immediate(builder, VPERM2F128, part, part, UPPER_HALF_TWICE);
  builder->last_halved = part;
  return builder->upper_half;
}

int tv_x86_broadcast(tv_element element) {
  return X86_YMM | X86_66 | X86_0F38 | (tv_x86_lane_words(element) == 2 ? 0x19 : 0x18);
}

static uint64_t extended_bits(const tv_x86_value *constant_value) {
  tv_element element = constant_value->type.element;
  return tv_is_signed(element) ? (uint64_t)tv_decode_integer(element, constant_value->bits)
                               : constant_value->bits;
}

tv_x86_register *tv_x86_in_general(tv_x86_builder *builder, const tv_x86_value *scalar) {
  if (!scalar->parts[0])
    return tv_x86_integer(builder, extended_bits(scalar));
  if (!scalar->parts[0]->is_vector)
    return scalar->parts[0];
  return tv_x86_extend(builder, scalar->type.element,
                       tv_x86_general_op(builder, X86_EXPORT, X86_VMOVQ_OUT, scalar->parts[0], NULL));
}

static tv_x86_value filled_with(tv_vector_type type, tv_x86_register *part) {
  tv_x86_value result = {.type = type};
  for (int i = 0; i < tv_x86_part_count(type); i++)
    result.parts[i] = part;
  return result;
}

tv_x86_value tv_x86_in_vectors(tv_x86_builder *builder, const tv_x86_value *value) {
  if (tv_x86_is_in_vectors(value))
    return *value;
  tv_element element = value->type.element;
  tv_x86_register *general = value->parts[0];
  if (!general) {
    uint64_t bits = element == TV_BOOL ? -value->bits : extended_bits(value);
    return filled_with(value->type, tv_x86_repeated(builder, 4 * tv_x86_lane_words(element), bits));
  }
  if (element == TV_BOOL)
    general = tv_x86_general_op(builder, X86_TIED, X86_IMUL, general, tv_x86_integer(builder, UINT64_MAX));
  tv_x86_register *first_lane = tv_x86_vector_op(builder, VMOVQ, general, NULL);
  return filled_with(value->type, tv_x86_vector_op(builder, tv_x86_broadcast(element), first_lane, NULL));
}

// A register that has, at their places, the words that come from `part`.
static tv_x86_register *permute(tv_x86_builder *builder, tv_x86_register *part, const origin *origins) {
  uint32_t picks[TV_X86_WORDS] = {0};
  bool stays = true;
  bool stays_in_half = true;
  bool moves_halves = true;
  int halves[2] = {ANY_WORD, ANY_WORD}; // which one each half of the result comes from
  for (int i = 0; i < TV_X86_WORDS; i++) {
    int word = origins[i].word;
    if (origins[i].part != part || word == ANY_WORD)
      continue;
    picks[i] = (uint32_t)word;
    int *half = &halves[i / HALF_WORDS];
    stays &= word == i;
    stays_in_half &= word / HALF_WORDS == i / HALF_WORDS;
    moves_halves &= word % HALF_WORDS == i % HALF_WORDS && (*half == ANY_WORD || *half == word / HALF_WORDS);
    *half = word / HALF_WORDS;
  }
  if (stays)
    return part;
  if (stays_in_half)
    return tv_x86_vector_op(builder, VPERMILPS, part, tv_x86_vector_constant(builder, picks));
  if (moves_halves)
    return with_immediate(builder, VPERM2F128, part, part, (halves[1] & 1) << 4 | (halves[0] & 1));
  return tv_x86_vector_op(builder, X86_VPERMPS, tv_x86_vector_constant(builder, picks), part);
}

tv_x86_register *tv_x86_words_from(tv_x86_builder *builder, tv_x86_register *part, int first, int count) {
  origin origins[TV_X86_WORDS] = {0};
  for (int i = 0; i < count; i++)
    origins[i] = (origin){part, first + i};
  return permute(builder, part, origins);
}

tv_x86_register *tv_x86_blend_words(tv_x86_builder *builder, tv_x86_register *a, tv_x86_register *b,
                                    int places_of_b) {
  return with_immediate(builder, VBLENDPS, a, b, places_of_b);
}

static bool is_origin(origin found, tv_x86_register *part, int word) {
  return !found.part || (found.part == part && found.word == word);
}

// One instruction on two registers, as the steps of a transpose are; or NULL.
static tv_x86_register *shuffle_two_parts(tv_x86_builder *builder, const origin *origins) {
  tv_x86_register *a = origins[0].part, *b = NULL;
  for (int i = TV_X86_WORDS - 1; i > 0; i--)
    b = origins[i].part && origins[i].part != a ? origins[i].part : b;
  if (!b)
    return NULL;
  int first = origins[0].word, second = origins[HALF_WORDS].word, picks = 0;
  bool takes_halves = first % HALF_WORDS == 0 && second % HALF_WORDS == 0;
  bool interleaves = first == 0 || first == 2, takes_pairs = true;
  for (int i = 0; i < TV_X86_WORDS; i++) {
    int place = i % HALF_WORDS, half = i - place, word = origins[place].word;
    takes_halves &= is_origin(origins[i], half ? b : a, (half ? second : first) + place);
    interleaves &= is_origin(origins[i], i % 2 ? b : a, half + first + place / 2);
    takes_pairs &= word >= 0 && word < HALF_WORDS && is_origin(origins[i], place < 2 ? a : b, half + word);
    picks |= (word & 3) << 2 * place;
  }
  if (takes_halves)
    return with_immediate(builder, VPERM2F128, a, b, (2 + second / HALF_WORDS) << 4 | first / HALF_WORDS);
  if (interleaves)
    return tv_x86_vector_op(builder, first ? VUNPCKHPS : VUNPCKLPS, a, b);
  return takes_pairs ? with_immediate(builder, VSHUFPS, a, b, picks) : NULL;
}

static tv_x86_register *gather_part(tv_x86_builder *builder, const origin *origins) {
  tv_x86_register *result = shuffle_two_parts(builder, origins);
  if (result)
    return result;
  for (int first = 0, done = 0; first < TV_X86_WORDS; first++) {
    tv_x86_register *part = origins[first].part;
    if (!part || done >> first & 1)
      continue;
    int places = 0;
    for (int i = first; i < TV_X86_WORDS; i++)
      places |= (origins[i].part == part) << i;
    done |= places;
    tv_x86_register *permuted = permute(builder, part, origins);
    result = result ? tv_x86_blend_words(builder, result, permuted, places) : permuted;
  }
  return result;
}

// `origins` has an entry for each word of each part, and those of the lanes are filled in.
static tv_x86_value gather(tv_x86_builder *builder, tv_vector_type type, origin *origins) {
  int lane_words = tv_x86_lane_words(type.element);
  for (int i = lane_words; type.lanes == 1 && i < TV_X86_WORDS; i++)
    origins[i] = origins[i % lane_words];
  tv_x86_value result = {.type = type};
  for (int i = 0; i < tv_x86_part_count(type); i++)
    result.parts[i] = gather_part(builder, &origins[(ptrdiff_t)i * TV_X86_WORDS]);
  return result;
}

static origin origin_of(const tv_x86_value *value, int lane, int word_of_lane) {
  int word = lane * tv_x86_lane_words(value->type.element) + word_of_lane;
  return (origin){value->parts[word / TV_X86_WORDS], value->type.lanes == 1 ? ANY_WORD : word % TV_X86_WORDS};
}

// An integer that leaves a vector is most often an index, so it goes to a general register.
static tv_x86_value extract_integer(tv_x86_builder *builder, tv_element element, origin from) {
  int word = from.word == ANY_WORD ? 0 : from.word, lane_words = tv_x86_lane_words(element);
  tv_x86_inst extraction = {X86_EXPORT, lane_words == 2 ? VPEXTRD | X86_W : VPEXTRD,
                            word % HALF_WORDS / lane_words, tv_x86_new_register(builder, false),
                            .inputs = {word < HALF_WORDS ? from.part : upper_half(builder, from.part)}};
  if (!extraction.number)
    extraction.opcode = X86_VMOVQ_OUT;
  tv_x86_append(builder, extraction);
  return (tv_x86_value){{element, 1}, .parts = {tv_x86_extend(builder, element, extraction.result)}};
}

static tv_x86_value splat(tv_x86_builder *builder, const tv_x86_value *scalar, int lanes) {
  tv_element element = scalar->type.element;
  tv_x86_value result = filled_with((tv_vector_type){element, lanes}, scalar->parts[0]);
  result.is_splat = true;
  return element != TV_BOOL && tv_elements[element].bytes < 4 ? tv_x86_packed(builder, result) : result;
}

tv_x86_value tv_x86_shuffle(tv_x86_builder *builder, const tv_x86_value *a, const tv_x86_value *b,
                            const uint8_t *picks, int lanes) {
  const tv_x86_value sources[] = {tv_x86_in_vectors(builder, a), b ? tv_x86_in_vectors(builder, b) : *a};
  int width = a->type.lanes;
  if (width == 1 && !b && lanes > 1)
    return splat(builder, sources, lanes);
  int lane_words = tv_x86_lane_words(a->type.element);
  origin origins[TV_X86_MOST_PARTS * TV_X86_WORDS] = {0};
  for (int word = 0; word < lanes * lane_words; word++) {
    int pick = picks[word / lane_words];
    origins[word] = origin_of(&sources[pick >= width], pick % width, word % lane_words);
  }
  tv_vector_type type = {a->type.element, lanes};
  if (lanes == 1 && !tv_is_float(type.element))
    return extract_integer(builder, type.element, origins[0]);
  if (lanes > 1 && a->twin && a->twin->lane_bytes < 4 && (!b || tv_x86_has_twin(b, a->twin->lane_bytes)))
    return tv_x86_shuffle_twins(builder, a, b, picks, lanes);
  return gather(builder, type, origins);
}

tv_x86_value tv_x86_lane(tv_x86_builder *builder, const tv_x86_value *value, int lane) {
  if (value->type.lanes > 1 && value->parts[0])
    return tv_x86_shuffle(builder, value, NULL, &(uint8_t){(uint8_t)lane}, 1);
  tv_x86_value scalar = *value;
  scalar.type.lanes = 1;
  return scalar;
}

// Fills the lower half of a register for each so many integers.
static void insert_all(tv_x86_builder *builder, const tv_x86_value *scalars, int lanes, int lane_bytes,
                       tv_x86_register **halves) {
  int half_lanes = TV_X86_PACKED_BYTES / lane_bytes;
  for (int lane = 0; lane < lanes; lane++) {
    tv_x86_register **half = &halves[lane / half_lanes];
    *half = tv_x86_insert(builder, *half, lane_bytes, lane % half_lanes,
                          tv_x86_in_general(builder, &scalars[lane]));
  }
}

static tv_x86_value vector_of_integers(tv_x86_builder *builder, const tv_x86_value *scalars, int lanes) {
  tv_x86_value result = {.type = {scalars[0].type.element, lanes}};
  int bytes = tv_elements[result.type.element].bytes;
  if (bytes < 4) {
    tv_x86_twin twin = {.lane_bytes = bytes};
    insert_all(builder, scalars, lanes, bytes, twin.parts);
    return tv_x86_from_twin(builder, result.type, twin);
  }
  tv_x86_register *halves[2 * TV_X86_MOST_PARTS] = {0}, **next = halves;
  insert_all(builder, scalars, lanes, bytes, halves);
  for (int i = 0; i < tv_x86_part_count(result.type); i++, next += 2)
    result.parts[i] =
        next[1] ? with_immediate(builder, VPERM2F128, next[0], next[1], LOWER_HALF_OF_EACH) : next[0];
  return result;
}

tv_x86_value tv_x86_vector(tv_x86_builder *builder, const tv_x86_value *scalars, int lanes) {
  if (lanes == 1)
    return scalars[0];
  if (tv_is_integer(scalars[0].type.element))
    return vector_of_integers(builder, scalars, lanes);
  int lane_words = tv_x86_lane_words(scalars[0].type.element);
  origin origins[TV_X86_MOST_PARTS * TV_X86_WORDS] = {0};
  for (int lane = 0; lane < lanes; lane++) {
    tv_x86_register *part = tv_x86_in_vectors(builder, &scalars[lane]).parts[0];
    for (int word = 0; word < lane_words; word++)
      origins[lane * lane_words + word] = (origin){part, ANY_WORD};
  }
  return gather(builder, (tv_vector_type){scalars[0].type.element, lanes}, origins);
}

tv_x86_value tv_x86_widen(tv_x86_builder *builder, const tv_x86_value *value, int opcode,
                          tv_element element) {
  tv_x86_value result = {.type = {element, value->type.lanes}};
  for (int i = 0; i < tv_x86_part_count(result.type); i++) {
    tv_x86_register *part = i % 2 ? upper_half(builder, value->parts[i / 2]) : value->parts[i / 2];
    result.parts[i] = tv_x86_vector_op(builder, opcode, part, NULL);
  }
  return result;
}

tv_x86_value tv_x86_narrow(tv_x86_builder *builder, const tv_x86_value *value, int opcode,
                           tv_element element) {
  tv_x86_value result = {.type = {element, value->type.lanes}};
  int count = tv_x86_part_count(value->type);
  for (int i = 0; i < count; i += 2) {
    tv_x86_register *lower = tv_x86_vector_op(builder, opcode, value->parts[i], NULL);
    tv_x86_register *upper =
        i + 1 < count ? tv_x86_vector_op(builder, opcode, value->parts[i + 1], NULL) : lower;
    result.parts[i / 2] = with_immediate(builder, VPERM2F128, lower, upper, LOWER_HALF_OF_EACH);
  }
  return result;
}

tv_x86_value tv_x86_low_words(tv_x86_builder *builder, const tv_x86_value *value, tv_element element) {
  tv_vector_type type = {element, value->type.lanes};
  if (type.lanes == 1)
    return filled_with(type, tv_x86_vector_op(builder, tv_x86_broadcast(element), value->parts[0], NULL));
  origin origins[TV_X86_MOST_PARTS * TV_X86_WORDS] = {0};
  for (int lane = 0; lane < type.lanes; lane++)
    origins[lane] = origin_of(value, lane, 0);
  return gather(builder, type, origins);
}
