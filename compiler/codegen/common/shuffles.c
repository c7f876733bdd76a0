#include "compiler/codegen/common/shuffles.h"

#include "base/integers.h"

#include <string.h>

int tv_shuffle_group_lanes(tv_element element) {
  return 16 / tv_elements[element].bytes;
}

int tv_shuffled_lanes(const tv_target *target, int bytes) {
  return (int)tv_min((bytes < 4 ? 16 : target->hardware.vector_bytes) / bytes, target->hardware.max_lanes);
}

// Joins a power of two of vectors, and overwrites the list.
static tv_inst *concatenate(tv_kernel_builder *builder, tv_inst **parts, int count) {
  uint8_t in_order[TV_MAX_LANES];
  for (int lane = 0; lane < TV_MAX_LANES; lane++)
    in_order[lane] = (uint8_t)lane;
  for (; count > 1; count /= 2)
    for (int i = 0; i < count; i += 2)
      parts[i / 2] = tv_k_shuffle(builder, parts[i], parts[i + 1], in_order, 2 * parts[i]->type.lanes);
  return parts[0];
}

// Within each group of lanes, the lower or upper halves of `a` and `b` interleaved.
static tv_inst *zip(tv_kernel_builder *builder, tv_inst *a, tv_inst *b, int group, int half) {
  int lanes = a->type.lanes;
  uint8_t picks[TV_MAX_LANES];
  for (int lane = 0; lane < lanes; lane++) {
    int place = half * group + lane % group;
    picks[lane] = (uint8_t)(lane / group * group + place / 2 + place % 2 * lanes);
  }
  return tv_k_shuffle(builder, a, b, picks, lanes);
}

// Whole groups go to their places first, which costs little or nothing as they are loaded. Rounds of zips
// then transpose the square in each group.
void tv_k_transpose(tv_kernel_builder *builder, tv_inst *const *rows, int count, tv_inst **out_columns) {
  int width = rows[0]->type.lanes;
  int group = (int)tv_min(tv_shuffle_group_lanes(rows[0]->type.element), tv_min(width, count));
  for (int first = 0; first < width; first += group) {
    tv_inst **square = out_columns + first;
    tv_inst *parts[TV_MAX_LANES] = {0};
    for (int i = 0; i < group; i++) {
      for (int part = 0; part < count / group; part++)
        parts[part] = tv_k_lanes(builder, rows[part * group + i], first, group);
      square[i] = concatenate(builder, parts, count / group);
    }
    for (int round = 1; round < group; round *= 2) {
      memcpy(parts, square, (size_t)group * sizeof(tv_inst *));
      for (int i = 0; i < group; i++)
        square[i] = zip(builder, parts[i / 2], parts[i / 2 + group / 2], group, i % 2);
    }
  }
}

// Lane i is element places[i] of the vectors laid end to end. It is cheap where all stay in their lanes.
static tv_inst *pick(tv_kernel_builder *builder, tv_inst *const *vectors, int count, const int *places) {
  int lanes = vectors[0]->type.lanes;
  tv_inst *result = vectors[0];
  for (int i = 1; i < count; i++) {
    uint8_t picks[TV_MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) {
      int within = places[lane] % lanes;
      picks[lane] = (uint8_t)(places[lane] / lanes == i ? lanes + within : i == 1 ? within : lane);
    }
    result = tv_k_shuffle(builder, result, vectors[i], picks, lanes);
  }
  return result;
}

// Where the count and the lanes have no common factor, the elements that are wanted lie in different lanes.
// So blends collect them, and one permutation orders them.
tv_inst *tv_k_deinterleave(tv_kernel_builder *builder, tv_inst *const *vectors, int count, int first) {
  if (count == 1)
    return vectors[0];
  TV_CHECK(builder->arena, vectors[0]);
  int lanes = vectors[0]->type.lanes;
  if (count > 2 && count % 2 == 0) {
    tv_inst *halves[TV_MAX_LANES] = {0};
    for (int i = 0; i < count; i += 2)
      halves[i / 2] = tv_k_deinterleave(builder, vectors + i, 2, first % 2);
    return tv_k_deinterleave(builder, halves, count / 2, first / 2);
  }
  bool blends = tv_gcd(count, lanes) == 1;
  int places[TV_MAX_LANES] = {0};
  uint8_t order[TV_MAX_LANES] = {0};
  for (int lane = 0; lane < lanes; lane++) {
    int place = first + lane * count;
    order[lane] = (uint8_t)(blends ? place % lanes : lane);
    places[order[lane]] = place;
  }
  return tv_k_shuffle(builder, pick(builder, vectors, count, places), NULL, order, lanes);
}

static void interleave_by_halves(tv_kernel_builder *builder, tv_inst **vectors, int count, int lanes) {
  tv_inst *by_parity[2][TV_MAX_LANES] = {0};
  for (int i = 0; i < count; i++)
    by_parity[i % 2][i / 2] = vectors[i];
  for (int parity = 0; parity < 2; parity++)
    tv_k_interleave(builder, by_parity[parity], count / 2);
  for (int i = 0; i < count; i++)
    vectors[i] = zip(builder, by_parity[0][i / 2], by_parity[1][i / 2], lanes, i % 2);
}

void tv_k_interleave(tv_kernel_builder *builder, tv_inst **vectors, int count) {
  if (count == 1)
    return;
  TV_CHECK(builder->arena, vectors[0]);
  int lanes = vectors[0]->type.lanes;
  if (count % 2 == 0) {
    interleave_by_halves(builder, vectors, count, lanes);
    return;
  }
  bool blends = tv_gcd(count, lanes) == 1;
  tv_inst *sources[TV_MAX_LANES] = {0};
  for (int i = 0; i < count; i++) {
    uint8_t order[TV_MAX_LANES] = {0};
    for (int lane = 0; lane < lanes; lane++)
      order[blends ? (i + lane * count) % lanes : lane] = (uint8_t)lane;
    sources[i] = tv_k_shuffle(builder, vectors[i], NULL, order, lanes);
  }
  for (int i = 0; i < count; i++) {
    int places[TV_MAX_LANES] = {0};
    for (int lane = 0; lane < lanes; lane++) {
      int place = i * lanes + lane;
      places[lane] = place % count * lanes + (blends ? lane : place / count);
    }
    vectors[i] = pick(builder, sources, count, places);
  }
}
