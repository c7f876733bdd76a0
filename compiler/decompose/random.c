// Expands the random ops with the counter-based generators of Salmon et al., "Parallel random numbers: as
// easy as 1, 2, 3". The use of the state and the order of the words are XLA's, so equal states give equal
// arrays:
//
//   rng_bit_generator(key, counter): u32[n]   =>   (key, counter + n / 4), philox(key, counter + iota)
#include "compiler/decompose/numeric_expansions.h"
#include "compiler/rewrite/graph_formula.h"

#include "base/integers.h"

#include <math.h>
#include <string.h>

// All are u64 scalars. The counter has 128 bits, of which Threefry uses the low 64.
typedef struct {
  tv_value *key, *low, *high;
} generator;

static tv_value *low_word(tv_graph_builder *graph, tv_value *pair) {
  return tv_g_convert(graph, pair, TV_U32);
}

static tv_value *high_word(tv_graph_builder *graph, tv_value *pair) {
  return low_word(graph, with_bits(graph, TV_OP_SHIFT_RIGHT_LOGICAL, pair, 32));
}

static tv_value *join_words(tv_graph_builder *graph, tv_value *low, tv_value *high) {
  tv_value *shifted = with_bits(graph, TV_OP_SHIFT_LEFT, tv_g_convert(graph, high, TV_U64), 32);
  return tv_g_binary(graph, TV_OP_OR, tv_g_convert(graph, low, TV_U64), shifted);
}

static tv_value *exclusive_or(tv_graph_builder *graph, tv_value *a, tv_value *b) {
  return tv_g_binary(graph, TV_OP_XOR, a, b);
}

// The generator after each of `steps`, in their shape.
static generator advance(tv_graph_builder *graph, generator state, tv_value *steps) {
  tv_value *low = plus(graph, spread(graph, state.low, steps->type), steps);
  tv_value *carry = tv_g_convert(graph, tv_g_compare(graph, "LT", low, steps), TV_U64);
  return (generator){spread(graph, state.key, steps->type), low,
                     plus(graph, spread(graph, state.high, steps->type), carry)};
}

// The generator at its next `count` counters, which `state` moves past.
static generator take(tv_graph_builder *graph, generator *state, int64_t count) {
  generator taken = advance(graph, *state, tv_g_iota(graph, tv_g_type(graph, TV_U64, TV_DIMS(count)), 0));
  *state = advance(graph, *state, tv_g_splat_bits(graph, state->low->type, (uint64_t)count));
  return taken;
}

// Threefry-2x32 with 20 rounds.
static void threefry(tv_graph_builder *graph, generator at, tv_value *words[2]) {
  static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  tv_value *keys[3] = {low_word(graph, at.key), high_word(graph, at.key)};
  keys[2] = with_bits(graph, TV_OP_XOR, exclusive_or(graph, keys[0], keys[1]), 0x1BD11BDA);
  words[0] = plus(graph, low_word(graph, at.low), keys[0]);
  words[1] = plus(graph, high_word(graph, at.low), keys[1]);
  for (int round = 0; round < 20; round++) {
    int rotation = rotations[round % TV_COUNT_OF(rotations)];
    tv_value *rotated = tv_g_binary(graph, TV_OP_OR, with_bits(graph, TV_OP_SHIFT_LEFT, words[1], rotation),
                                    with_bits(graph, TV_OP_SHIFT_RIGHT_LOGICAL, words[1], 32 - rotation));
    words[0] = plus(graph, words[0], words[1]);
    words[1] = exclusive_or(graph, words[0], rotated);
    if (round % 4 == 3) {
      int injection = round / 4 + 1;
      words[0] = plus(graph, words[0], keys[injection % 3]);
      words[1] = plus(graph, words[1], with_bits(graph, TV_OP_ADD, keys[(injection + 1) % 3], injection));
    }
  }
}

// Philox-4x32 with 10 rounds.
static void philox(tv_graph_builder *graph, generator at, tv_value *words[4]) {
  tv_value *keys[2] = {low_word(graph, at.key), high_word(graph, at.key)};
  words[0] = low_word(graph, at.low);
  words[1] = high_word(graph, at.low);
  words[2] = low_word(graph, at.high);
  words[3] = high_word(graph, at.high);
  for (int round = 0; round < 10; round++) {
    tv_value *first = with_bits(graph, TV_OP_MULTIPLY, tv_g_convert(graph, words[0], TV_U64), 0xD2511F53);
    tv_value *second = with_bits(graph, TV_OP_MULTIPLY, tv_g_convert(graph, words[2], TV_U64), 0xCD9E8D57);
    words[0] = exclusive_or(graph, high_word(graph, second), exclusive_or(graph, words[1], keys[0]));
    words[1] = low_word(graph, second);
    words[2] = exclusive_or(graph, high_word(graph, first), exclusive_or(graph, words[3], keys[1]));
    words[3] = low_word(graph, first);
    keys[0] = with_bits(graph, TV_OP_ADD, keys[0], 0x9E3779B9);
    keys[1] = with_bits(graph, TV_OP_ADD, keys[1], 0xBB67AE85);
  }
}

// Interleaves runs of `run` elements from the streams, and keeps the first `kept` runs of each of `rows`.
static tv_value *interleave(tv_graph_builder *graph, tv_value **streams, int count, int64_t rows,
                            int64_t kept, int64_t run) {
  int64_t runs_per_stream = tv_ceil_divide(kept, count);
  for (int i = 0; i < count; i++)
    streams[i] = tv_g_reshape(graph, streams[i], TV_DIMS(rows * runs_per_stream, 1, run));
  tv_value *interleaved = tv_g_concatenate(graph, streams, count, 1);
  return tv_g_slice(graph, tv_g_reshape(graph, interleaved, TV_DIMS(rows, runs_per_stream * count, run)), 1,
                    0, kept, 1);
}

// The axis along which Threefry's two words alternate: the first even one, or else the first longest.
static int paired_axis(const tv_type *shape) {
  int longest = 0;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (shape->dims[axis] % 2 == 0)
      return axis;
    if (shape->dims[axis] > shape->dims[longest])
      longest = axis;
  }
  return longest;
}

// This and philox_bits give as many u32 or u64 as `type` has elements.
static tv_value *threefry_bits(tv_graph_builder *graph, generator *state, const tv_type *type) {
  tv_value *words[2];
  if (tv_elements[type->element].bits == 64) {
    threefry(graph, take(graph, state, type->count), words);
    return join_words(graph, words[0], words[1]);
  }
  int axis = paired_axis(type);
  int64_t rows = 1, length = type->rank ? type->dims[axis] : 1;
  for (int before = 0; before < axis; before++)
    rows *= type->dims[before];
  int64_t run = type->count / rows / length;
  threefry(graph, take(graph, state, rows * tv_ceil_divide(length, 2) * run), words);
  return interleave(graph, words, 2, rows, length, run);
}

static tv_value *philox_bits(tv_graph_builder *graph, generator *state, const tv_type *type) {
  int per_counter = tv_elements[type->element].bits == 64 ? 2 : 4;
  tv_value *words[4];
  philox(graph, take(graph, state, tv_ceil_divide(type->count, per_counter)), words);
  if (per_counter == 2) {
    words[0] = join_words(graph, words[0], words[1]);
    words[1] = join_words(graph, words[2], words[3]);
  }
  return interleave(graph, words, per_counter, 1, type->count, 1);
}

static tv_value *state_word(tv_graph_builder *graph, tv_value *words, int index) {
  return tv_g_view(graph, words, &(tv_dims){0}, &(tv_dims){0}, index);
}

bool tv_expand_rng_bit_generator(tv_rewriter *rewriter, const tv_node *node, tv_value **operands,
                                 tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  const tv_type *state_type = operands[0]->type, *type = tv_result(node, 1)->type;
  int64_t state_bits = tv_is_integer(state_type->element) ? 8 * tv_type_bytes(state_type) : 0;
  tv_element bits_element = tv_integer_element(tv_elements[type->element].bits, false);
  if ((state_bits != 128 && state_bits != 192) || tv_elements[state_type->element].bits < 8)
    tv_refuse_node(graph->arena, node, "the state is %s; pass two or three ui64",
                   tv_type_name(graph->arena, state_type));
  if (bits_element == TV_ELEMENT_COUNT || tv_is_complex(type->element))
    tv_refuse_node(graph->arena, node, "cannot fill %s; ask for integers", tv_elements[type->element].name);
  if (type->count == 0) {
    results[0] = operands[0];
    results[1] = tv_g_splat_bits(graph, type, 0);
    return true;
  }

  // With a state of two words, the key is also the counter's high half.
  int word_count = (int)(state_bits / 64);
  tv_value *words = tv_g_reinterpret(graph, operands[0], tv_g_type(graph, TV_U64, TV_DIMS(word_count)));
  generator state = {state_word(graph, words, 0), state_word(graph, words, 1),
                     state_word(graph, words, 2 % word_count)};
  bool is_threefry = strcmp(tv_node_string(node, TV_ATTR_RNG_ALGORITHM), "THREE_FRY") == 0;
  tv_value *bits = (is_threefry ? threefry_bits : philox_bits)(graph, &state, type);
  results[1] = tv_g_reinterpret(graph, tv_g_convert(graph, bits, bits_element), type);

  tv_value *next[] = {state.key, state.low, state.high};
  for (int i = 0; i < word_count; i++)
    next[i] = tv_g_reshape(graph, next[i], TV_DIMS(1));
  results[0] = tv_g_reinterpret(graph, tv_g_concatenate(graph, next, word_count, 0), state_type);
  return true;
}

// In [0, 1), with `digits` binary digits, from u64.
static tv_value *unit_interval(tv_graph_builder *graph, tv_value *bits, tv_element element, int digits) {
  tv_value *whole =
      tv_g_convert(graph, with_bits(graph, TV_OP_SHIFT_RIGHT_LOGICAL, bits, 64 - digits), element);
  return with_number(graph, TV_OP_MULTIPLY, whole, ldexp(1, -digits));
}

static tv_value *uniform_integers(tv_graph_builder *graph, tv_value *bits, tv_value *low, tv_value *high) {
  tv_value *start = tv_g_convert(graph, low, TV_U64);
  tv_value *range = minus(graph, tv_g_convert(graph, high, TV_U64), start);
  tv_value *step = tv_g_binary(graph, TV_OP_REMAINDER, bits, with_bits(graph, TV_OP_MAXIMUM, range, 1));
  return tv_g_convert(graph, plus(graph, start, step), low->type->element);
}

static tv_element working_element(tv_element element) {
  return element == TV_F64 ? TV_F64 : TV_F32;
}

static tv_value *uniform_floats(tv_graph_builder *graph, tv_value *bits, tv_value *low, tv_value *high) {
  tv_element element = low->type->element, working = working_element(element);
  tv_value *unit = unit_interval(graph, bits, working, tv_elements[working].mantissa_bits + 1);
  tv_value *start = tv_g_convert(graph, low, working);
  tv_value *range = minus(graph, tv_g_convert(graph, high, working), start);
  tv_value *sample = tv_g_convert(graph, plus(graph, start, times(graph, unit, range)), element);
  // Rounding can reach the upper end, which is excluded.
  return tv_g_select(graph, tv_g_compare(graph, "LT", sample, high), sample, low);
}

// The Box-Muller transform.
static tv_value *normal_floats(tv_graph_builder *graph, tv_value *const bits[2], tv_value *mean,
                               tv_value *deviation) {
  tv_element working = working_element(mean->type->element);
  int digits = tv_elements[working].mantissa_bits + 1;
  tv_value *tail = tv_g_unary(graph, TV_OP_NEGATE, unit_interval(graph, bits[0], working, digits));
  tv_value *square = with_number(graph, TV_OP_MULTIPLY, tv_g_unary(graph, TV_OP_LOG_PLUS_ONE, tail), -2);
  tv_value *angle =
      with_number(graph, TV_OP_MULTIPLY, unit_interval(graph, bits[1], working, digits), 2 * M_PI);
  tv_value *standard =
      times(graph, tv_g_unary(graph, TV_OP_SQRT, square), tv_g_unary(graph, TV_OP_COSINE, angle));
  tv_value *scaled = times(graph, standard, tv_g_convert(graph, deviation, working));
  return tv_g_convert(graph, plus(graph, scaled, tv_g_convert(graph, mean, working)), mean->type->element);
}

// The hidden state is the runtime's, which gives a new key whenever the op runs.
bool tv_expand_rng(tv_rewriter *rewriter, const tv_node *node, tv_value **operands, tv_value **results) {
  tv_graph_builder *graph = &rewriter->graph;
  const tv_type *type = tv_result(node, 0)->type;
  bool is_normal = strcmp(tv_node_string(node, TV_ATTR_RNG_DISTRIBUTION), "NORMAL") == 0;
  if (tv_is_complex(type->element) || (is_normal && !tv_is_float(type->element)))
    tv_refuse_node(graph->arena, node, "cannot draw %s; ask for floats", tv_elements[type->element].name);

  const tv_type *word = tv_scalar_type(graph->types, TV_U64);
  tv_value *zero = tv_g_splat_bits(graph, word, 0);
  tv_node *key = tv_g_node(graph, TV_OP_RNG_KEY, NULL, 0);
  generator state = {tv_g_result(graph, key, word), zero, zero};
  tv_value *words[4];
  philox(graph, take(graph, &state, type->count), words);
  tv_value *bits[] = {reshape_as(graph, join_words(graph, words[0], words[1]), type),
                      reshape_as(graph, join_words(graph, words[2], words[3]), type)};
  tv_value *a = spread(graph, operands[0], type), *b = spread(graph, operands[1], type);
  if (is_normal)
    results[0] = normal_floats(graph, bits, a, b);
  else
    results[0] = (tv_is_float(type->element) ? uniform_floats : uniform_integers)(graph, bits[0], a, b);
  return true;
}
