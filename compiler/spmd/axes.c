#include "compiler/spmd/axes.h"

#include "base/integers.h"

#include <string.h>

static void add_axis(tv_axes *axes, int stride, int size) {
  if (size == 1)
    return;
  if (axes->count && axes->items[axes->count - 1].stride == stride * size)
    size *= axes->items[--axes->count].size;
  axes->items[axes->count++] = (tv_axis){stride, size};
}

// Returns whether that was the whole axis.
static bool add_major_part(tv_axes *axes, tv_axis axis, int64_t size) {
  add_axis(axes, tv_axis_top(axis) / (int)size, (int)size);
  return size == axis.size;
}

tv_axes tv_one_axis(int stride, int size) {
  tv_axes axes = {0};
  add_axis(&axes, stride, size);
  return axes;
}

int tv_axes_size(const tv_axes *axes) {
  int size = 1;
  for (int i = 0; i < axes->count; i++)
    size *= axes->items[i].size;
  return size;
}

bool tv_axes_equal(const tv_axes *a, const tv_axes *b) {
  return a->count == b->count && memcmp(a->items, b->items, (size_t)a->count * sizeof(tv_axis)) == 0;
}

void tv_axes_append(tv_axes *axes, const tv_axes *minor) {
  for (int i = 0; i < minor->count; i++)
    add_axis(axes, minor->items[i].stride, minor->items[i].size);
}

tv_axes tv_axes_joined(const tv_axes *major, const tv_axes *minor) {
  tv_axes joined = *major;
  tv_axes_append(&joined, minor);
  return joined;
}

tv_axes tv_axes_sorted(const tv_axes *axes) {
  tv_axes sorted = {.count = axes->count};
  for (int i = 0; i < axes->count; i++) {
    int place = 0;
    for (int other = 0; other < axes->count; other++)
      place += axes->items[other].stride > axes->items[i].stride;
    sorted.items[place] = axes->items[i];
  }
  return tv_axes_joined(TV_NO_AXES, &sorted);
}

tv_axes tv_axes_prefix_dividing(const tv_axes *axes, int64_t number) {
  tv_axes prefix = {0};
  for (int i = 0; i < axes->count; number /= axes->items[i++].size)
    if (!add_major_part(&prefix, axes->items[i], tv_gcd(axes->items[i].size, number)))
      break;
  return prefix;
}

tv_axes tv_axes_common_prefix(const tv_axes *axes, const tv_axes *other) {
  tv_axes prefix = {0};
  for (int i = 0; i < axes->count && i < other->count; i++) {
    tv_axis a = axes->items[i], b = other->items[i];
    if (tv_axis_top(a) != tv_axis_top(b) || !add_major_part(&prefix, a, tv_gcd(a.size, b.size)) ||
        a.size != b.size)
      break;
  }
  return prefix;
}

static int size_above(tv_axis axis, int level) {
  return tv_axis_top(axis) % level ? 1 : (int)tv_gcd(axis.size, tv_axis_top(axis) / level);
}

static int size_below(tv_axis axis, int level) {
  return level % axis.stride ? 1 : (int)tv_gcd(axis.size, level / axis.stride);
}

tv_axes tv_axes_prefix_disjoint(const tv_axes *axes, const tv_axes *other) {
  tv_axes prefix = {0};
  for (int i = 0; i < axes->count; i++) {
    tv_axis axis = axes->items[i];
    int64_t size = axis.size;
    for (int j = 0; j < other->count; j++)
      if (other->items[j].stride % tv_axis_top(axis))
        size = tv_gcd(size, size_above(axis, tv_axis_top(other->items[j])));
    if (!add_major_part(&prefix, axis, size))
      break;
  }
  return prefix;
}

tv_axes tv_axes_prefix_within(const tv_axes *axes, const tv_axes *other) {
  tv_axes set = tv_axes_sorted(other), prefix = {0};
  for (int i = 0; i < axes->count; i++) {
    tv_axis axis = axes->items[i];
    int64_t size = 1;
    for (int j = 0; j < set.count; j++)
      if (tv_axis_top(set.items[j]) % tv_axis_top(axis) == 0)
        size = tv_max(size, size_above(axis, set.items[j].stride));
    if (!add_major_part(&prefix, axis, size))
      break;
  }
  return prefix;
}

bool tv_axes_start_with(const tv_axes *axes, const tv_axes *prefix) {
  tv_axes common = tv_axes_common_prefix(axes, prefix);
  return tv_axes_equal(&common, prefix);
}

bool tv_axes_are_disjoint(const tv_axes *a, const tv_axes *b) {
  tv_axes disjoint = tv_axes_prefix_disjoint(a, b);
  return tv_axes_equal(&disjoint, a);
}

tv_axes tv_axes_after(const tv_axes *axes, const tv_axes *prefix) {
  tv_axes rest = {0};
  for (int i = 0; i < axes->count; i++)
    add_axis(&rest, axes->items[i].stride,
             axes->items[i].size / (i < prefix->count ? prefix->items[i].size : 1));
  return rest;
}

bool tv_axes_split(const tv_axes *axes, int64_t major_size, tv_axes *out_major, tv_axes *out_minor) {
  tv_axes major = tv_axes_prefix_dividing(axes, major_size);
  *out_minor = tv_axes_after(axes, &major);
  *out_major = major;
  return tv_axes_size(&major) == major_size;
}

tv_axes tv_axes_without(const tv_axes *axes, const tv_axes *other) {
  tv_axes rest = *axes;
  for (int j = 0; j < other->count; j++) {
    tv_axes before = rest;
    rest.count = 0;
    for (int i = 0; i < before.count; i++) {
      tv_axis axis = before.items[i];
      add_major_part(&rest, axis, size_above(axis, tv_axis_top(other->items[j])));
      add_axis(&rest, axis.stride, size_below(axis, other->items[j].stride));
    }
  }
  return rest;
}

int tv_axes_coordinate(const tv_axes *axes, int position) {
  int coordinate = 0;
  for (int i = 0; i < axes->count; i++)
    coordinate = coordinate * axes->items[i].size + position / axes->items[i].stride % axes->items[i].size;
  return coordinate;
}

void tv_axes_list_positions(const tv_axes *axes, int *out_positions) {
  out_positions[0] = 0;
  for (int i = axes->count - 1, listed = 1; i >= 0; listed *= axes->items[i--].size)
    for (int next = listed; next < listed * axes->items[i].size; next++)
      out_positions[next] = out_positions[next - listed] + axes->items[i].stride;
}

bool tv_axes_from_positions(const int *positions, int count, tv_axes *out_axes) {
  *out_axes = (tv_axes){0};
  if (positions[0] != 0)
    return false;
  for (int listed = 1; listed < count;) {
    int stride = positions[listed], end = listed;
    while (end < count && positions[end] == positions[end - listed] + stride)
      end++;
    tv_axes major = tv_one_axis(stride, end / listed);
    if (end % listed || count % end || count % ((int64_t)stride * (end / listed)) ||
        !tv_axes_are_disjoint(&major, out_axes))
      return false;
    *out_axes = tv_axes_joined(&major, out_axes);
    listed = end;
  }
  return true;
}
