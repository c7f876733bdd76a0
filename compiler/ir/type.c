#include "compiler/ir/type.h"

#include <inttypes.h>
#include <string.h>

// Empty axes count as one in the check, so that every stride fits too.
static int64_t count_elements(tv_arena *arena, tv_element element, int rank, const int64_t *dims) {
  int64_t span = tv_elements[element].bytes;
  int64_t count = span > 0;
  bool is_dynamic = false;
  for (int axis = 0; axis < rank; axis++) {
    if (dims[axis] == TV_DYNAMIC) {
      is_dynamic = true;
      continue;
    }
    if (dims[axis] < 0 || __builtin_mul_overflow(span, dims[axis] ? dims[axis] : 1, &span))
      tv_arena_escape(arena,
                      tv_error(TV_INVALID_ARGUMENT,
                               "an array with a dimension of %" PRId64 " has no size that fits 63 bits",
                               dims[axis]));
    count *= dims[axis];
  }
  return is_dynamic ? TV_DYNAMIC : count;
}

const tv_type *tv_bounded_type(tv_types *types, tv_element element, int rank, const int64_t *dims,
                               const int64_t *bounds) {
  TV_CHECK(types->arena, rank >= 0 && rank <= TV_MAX_RANK && element != TV_TUPLE);
  int64_t key[2 + 2 * TV_MAX_RANK];
  size_t length = 0;
  key[length++] = element;
  key[length++] = rank;
  bool is_bounded = false;
  for (int axis = 0; axis < rank; axis++) {
    key[length++] = dims[axis];
    is_bounded |= bounds && bounds[axis] != TV_DYNAMIC;
  }
  for (int axis = 0; is_bounded && axis < rank; axis++)
    key[length++] = bounds[axis];

  void **place = tv_map_place(types->arena, &types->interned, key, length * sizeof key[0]);
  if (!*place) {
    tv_type *type = TV_NEW(types->arena, tv_type);
    type->element = element;
    type->rank = rank;
    type->dims = TV_COPY_ARRAY(types->arena, int64_t, dims, rank);
    type->bounds = is_bounded ? TV_COPY_ARRAY(types->arena, int64_t, bounds, rank) : NULL;
    type->count = count_elements(types->arena, element, rank, dims);
    *place = type;
  }
  return *place;
}

const tv_type *tv_array_type(tv_types *types, tv_element element, int rank, const int64_t *dims) {
  return tv_bounded_type(types, element, rank, dims, NULL);
}

const tv_type *tv_scalar_type(tv_types *types, tv_element element) {
  return tv_array_type(types, element, 0, NULL);
}

const tv_type *tv_tuple_type(tv_types *types, int count, const tv_type *const *members) {
  int64_t *key = TV_NEW_ARRAY(types->arena, int64_t, count + 1);
  key[0] = TV_TUPLE;
  for (int i = 0; i < count; i++)
    key[i + 1] = (int64_t)(intptr_t)members[i];

  void **place = tv_map_place(types->arena, &types->interned, key, (size_t)(count + 1) * sizeof key[0]);
  if (!*place) {
    tv_type *type = TV_NEW(types->arena, tv_type);
    type->element = TV_TUPLE;
    type->member_count = count;
    type->members = TV_COPY_ARRAY(types->arena, const tv_type *, members, count);
    *place = type;
  }
  return *place;
}

const tv_type *tv_type_with_element(tv_types *types, const tv_type *type, tv_element element) {
  return tv_bounded_type(types, element, type->rank, type->dims, type->bounds);
}

int64_t tv_type_bytes(const tv_type *type) {
  return type->count * tv_elements[type->element].bytes;
}

void tv_type_strides(const tv_type *type, int64_t *out_strides) {
  int64_t stride = 1;
  for (int axis = type->rank - 1; axis >= 0; axis--) {
    out_strides[axis] = stride;
    stride *= type->dims[axis];
  }
}

static void print_size(tv_text *text, const char *before, int64_t size, const char *after) {
  if (size == TV_DYNAMIC)
    tv_text_printf(text, "%s?%s", before, after);
  else
    tv_text_printf(text, "%s%" PRId64 "%s", before, size, after);
}

const char *tv_type_name(tv_arena *arena, const tv_type *type) {
  if (type->element == TV_TOKEN)
    return "!stablehlo.token";
  tv_text text = {.arena = arena};
  if (type->element == TV_TUPLE) {
    tv_text_printf(&text, "tuple<");
    for (int i = 0; i < type->member_count; i++)
      tv_text_printf(&text, "%s%s", i ? ", " : "", tv_type_name(arena, type->members[i]));
  } else {
    tv_text_printf(&text, "tensor<");
    for (int axis = 0; axis < type->rank; axis++)
      print_size(&text, "", type->dims[axis], "x");
    tv_text_printf(&text, "%s", tv_elements[type->element].name);
    for (int axis = 0; type->bounds && axis < type->rank; axis++)
      print_size(&text, axis ? ", " : ", #stablehlo.bounds<", type->bounds[axis],
                 axis == type->rank - 1 ? ">" : "");
  }
  tv_text_printf(&text, ">");
  return text.data;
}

tv_around_axis tv_split_around(const tv_type *type, int64_t axis) {
  axis += axis < 0 ? type->rank : 0;
  tv_around_axis parts = {1, type->dims[axis], 1};
  for (int other = 0; other < type->rank; other++)
    if (other != axis)
      *(other < axis ? &parts.before : &parts.after) *= type->dims[other];
  return parts;
}
