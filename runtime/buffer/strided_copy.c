// Axes that are contiguous on both sides are merged first, into longer axes or a larger element. The last two
// axes are tiled, so that a transpose uses all of each cache line that it touches. A row of tiles is the unit
// of parallel work.
#include "runtime/buffer/strided_copy.h"

#include "base/integers.h"
#include "base/limits.h"
#include "base/os/parallel_copy.h"

#include <stdlib.h>
#include <string.h>

// Columns that lie a power of two apart share one set of the cache, which holds about eight lines.
enum { TILE_ROWS = 64, TILE_COLUMNS = 8, BAND_COLUMNS = 512 * TILE_COLUMNS, LONG_PIECE_BYTES = 1024 };

typedef struct {
  int64_t size, to_stride, from_stride;
} axis;

typedef struct {
  int rank; // at least 2 once it is arranged
  axis axes[TV_MAX_INPUT_RANK];
  int64_t piece_bytes;
  char *to;
  const char *from;
} copy_plan;

static bool spans(int64_t outer_stride, int64_t inner_stride, int64_t inner_size) {
  int64_t span;
  return !__builtin_mul_overflow(inner_stride, inner_size, &span) && span == outer_stride;
}

static void append_axis(copy_plan *plan, axis inner) {
  if (plan->rank > 0) {
    axis outer = plan->axes[plan->rank - 1];
    if (spans(outer.to_stride, inner.to_stride, inner.size) &&
        spans(outer.from_stride, inner.from_stride, inner.size)) {
      inner.size *= outer.size;
      plan->rank--;
    }
  }
  plan->axes[plan->rank++] = inner;
}

static int64_t shortest_step(axis along) {
  return tv_min(llabs(along.to_stride), llabs(along.from_stride));
}

static void arrange(copy_plan *plan) {
  const axis *last = plan->rank > 0 ? &plan->axes[plan->rank - 1] : NULL;
  if (last && last->to_stride == plan->piece_bytes && last->from_stride == plan->piece_bytes) {
    plan->piece_bytes *= last->size;
    plan->rank--;
  }
  for (; plan->rank < 2; plan->rank++) {
    plan->axes[1] = plan->axes[0];
    plan->axes[0] = (axis){.size = 1};
  }
  // The tiles pair the last axis with the one along which the other side is densest.
  axis *partner = &plan->axes[plan->rank - 2];
  for (axis *other = plan->axes; other < partner; other++) {
    if (shortest_step(*other) < shortest_step(*partner)) {
      axis displaced = *partner;
      *partner = *other;
      *other = displaced;
    }
  }
}

// Inlined for each constant size, so that the copy becomes one load and one store.
static inline void copy_pieces(char *to, const char *from, axis along, size_t piece_bytes) {
  for (int64_t i = 0; i < along.size; i++)
    memcpy(to + i * along.to_stride, from + i * along.from_stride, piece_bytes);
}

static void copy_row(char *to, const char *from, axis along, int64_t piece_bytes) {
  switch (piece_bytes) {
  case 1:
    copy_pieces(to, from, along, 1);
    break;
  case 2:
    copy_pieces(to, from, along, 2);
    break;
  case 4:
    copy_pieces(to, from, along, 4);
    break;
  case 8:
    copy_pieces(to, from, along, 8);
    break;
  default:
    copy_pieces(to, from, along, (size_t)piece_bytes);
  }
}

static void copy_tiles(char *to, const char *from, axis rows, axis columns, int64_t piece_bytes) {
  for (int64_t top = 0; top < rows.size; top += TILE_ROWS) {
    for (int64_t left = 0; left < columns.size; left += TILE_COLUMNS) {
      axis part = {tv_min(TILE_COLUMNS, columns.size - left), columns.to_stride, columns.from_stride};
      for (int64_t row = top; row < tv_min(top + TILE_ROWS, rows.size); row++)
        copy_row(to + (row * rows.to_stride + left * columns.to_stride),
                 from + (row * rows.from_stride + left * columns.from_stride), part, piece_bytes);
    }
  }
}

// A band is a row of tiles, or a part of a long one. Long pieces need no tiles, so each is a band.
static int64_t band_length(const copy_plan *plan, int index) {
  if (index < plan->rank - 2 || plan->piece_bytes >= LONG_PIECE_BYTES)
    return 1;
  return index == plan->rank - 2 ? TILE_ROWS : BAND_COLUMNS;
}

static void copy_bands(void *context, int64_t begin, int64_t end) {
  const copy_plan *plan = context;
  for (int64_t band = begin; band < end; band++) {
    axis last_two[2] = {0};
    int64_t to_offset = 0, from_offset = 0, rest = band;
    for (int i = plan->rank - 1; i >= 0; i--) {
      axis along = plan->axes[i];
      int64_t length = band_length(plan, i), count = tv_ceil_divide(along.size, length);
      int64_t first = rest % count * length;
      rest /= count;
      to_offset += first * along.to_stride;
      from_offset += first * along.from_stride;
      along.size = tv_min(length, along.size - first);
      if (i >= plan->rank - 2)
        last_two[i - (plan->rank - 2)] = along;
    }
    copy_tiles(plan->to + to_offset, plan->from + from_offset, last_two[0], last_two[1], plan->piece_bytes);
  }
}

// NULL strides are the shape's own.
static void copy_strided(tv_thread_pool *pool, const tv_shape *shape, void *to, const int64_t *to_strides,
                         const void *from, const int64_t *from_strides) {
  int64_t dense[TV_MAX_INPUT_RANK];
  tv_shape_strides(shape, dense);
  to_strides = to_strides ? to_strides : dense;
  from_strides = from_strides ? from_strides : dense;

  copy_plan plan = {.piece_bytes = tv_elements[shape->element].bytes, .to = to, .from = from};
  for (int i = 0; i < shape->rank; i++)
    if (shape->dims[i] != 1)
      append_axis(&plan, (axis){shape->dims[i], to_strides[i], from_strides[i]});
  arrange(&plan);
  int64_t band_count = 1;
  for (int i = 0; i < plan.rank; i++)
    band_count *= tv_ceil_divide(plan.axes[i].size, band_length(&plan, i));
  int64_t bytes = tv_host_bytes(shape);
  if (plan.piece_bytes == bytes)
    tv_parallel_copy(pool, to, from, bytes);
  else
    tv_parallel_for_bytes(pool, bytes, band_count, copy_bands, &plan);
}

typedef struct {
  tv_element element;
  int64_t count;
  bool packs;
  uint8_t *to;
  const uint8_t *from;
} repacking;

// The range counts packed bytes.
static void repack_range(void *context, int64_t begin, int64_t end) {
  const repacking *job = context;
  int fields = 8 / tv_elements[job->element].bits;
  int64_t first = begin * fields, count = tv_min(end * fields, job->count) - first;
  if (job->packs)
    tv_pack_elements(job->element, job->to + begin, job->from + first, count);
  else
    tv_unpack_elements(job->element, job->to + first, job->from + begin, count);
}

// Other strides than the shape's own go through a dense copy.
static tv_status *repack(tv_thread_pool *pool, const tv_shape *shape, repacking job, const int64_t *strides) {
  uint8_t *dense = NULL, *host = job.to;
  if (!tv_strides_match(shape, strides) && !(dense = malloc((size_t)job.count)))
    return tv_out_of_memory();
  if (dense && job.packs) {
    copy_strided(pool, shape, dense, NULL, job.from, strides);
    job.from = dense;
  } else if (dense) {
    job.to = dense;
  }
  tv_parallel_for_bytes(pool, job.count, shape->bytes, repack_range, &job);
  if (dense && !job.packs)
    copy_strided(pool, shape, host, strides, dense, NULL);
  free(dense);
  return NULL;
}

tv_status *tv_copy_from_host(tv_thread_pool *pool, const tv_shape *shape, void *buffer, const void *host,
                             const int64_t *strides) {
  if (tv_is_packed(shape->element))
    return repack(pool, shape, (repacking){shape->element, tv_host_bytes(shape), true, buffer, host},
                  strides);
  copy_strided(pool, shape, buffer, NULL, host, strides);
  return NULL;
}

tv_status *tv_copy_to_host(tv_thread_pool *pool, const tv_shape *shape, void *host, const int64_t *strides,
                           const void *buffer) {
  if (tv_is_packed(shape->element))
    return repack(pool, shape, (repacking){shape->element, tv_host_bytes(shape), false, host, buffer},
                  strides);
  copy_strided(pool, shape, host, strides, buffer, NULL);
  return NULL;
}
