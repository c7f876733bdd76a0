#include "base/arena.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Under AddressSanitizer, each allocation ends in bytes that nothing may touch.
#ifdef TRIVET_GUARD_ARENAS
#include <sanitizer/asan_interface.h>
enum { GUARD_BYTES = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
enum { GUARD_BYTES = 0 };
#endif

enum { ALIGNMENT = 16, SMALLEST_CHUNK = 16 << 10, LARGEST_CHUNK = 1 << 20 };

struct tv_arena_chunk {
  struct tv_arena_chunk *previous;
  _Alignas(ALIGNMENT) char bytes[];
};

tv_status *tv_arena_run(tv_arena *arena, tv_status *(*work)(void *context), void *context) {
  jmp_buf escape;
  jmp_buf *outer = arena->escape;
  arena->escape = &escape;
  tv_status *status;
  if (setjmp(escape) == 0)
    status = work(context);
  else
    status = arena->escape_status;
  arena->escape = outer;
  return status;
}

void tv_arena_escape(tv_arena *arena, tv_status *status) {
  arena->escape_status = status;
  longjmp(*arena->escape, 1);
}

void tv_arena_check_failed(tv_arena *arena, const char *condition, const char *function) {
  tv_arena_escape(arena, tv_error(TV_INTERNAL, "a fault in Trivet, please report it: `%s` is false in %s",
                                  condition, function));
}

void tv_arena_clear(tv_arena *arena) {
  while (arena->chunks) {
    struct tv_arena_chunk *previous = arena->chunks->previous;
    free(arena->chunks);
    arena->chunks = previous;
  }
  *arena = (tv_arena){.escape = arena->escape};
}

static char *add_chunk(tv_arena *arena, size_t size) {
  struct tv_arena_chunk *chunk = calloc(1, sizeof *chunk + size);
  if (!chunk)
    tv_arena_escape(arena, tv_out_of_memory());
  chunk->previous = arena->chunks;
  arena->chunks = chunk;
  arena->total_size += size;
  return chunk->bytes;
}

static char *take_bytes(tv_arena *arena, size_t bytes) {
  if (bytes > arena->available) {
    size_t chunk_size = arena->total_size + SMALLEST_CHUNK;
    if (chunk_size > LARGEST_CHUNK)
      chunk_size = LARGEST_CHUNK;
    if (bytes > chunk_size / 4)
      return add_chunk(arena, bytes);
    arena->next = add_chunk(arena, chunk_size);
    arena->available = chunk_size;
  }
  char *result = arena->next;
  arena->next += bytes;
  arena->available -= bytes;
  return result;
}

void *tv_arena_allocate(tv_arena *arena, size_t count, size_t size) {
  size_t wanted;
  if (__builtin_mul_overflow(count, size, &wanted) || wanted > SIZE_MAX / 2)
    tv_arena_escape(arena, tv_out_of_memory());
  size_t bytes = wanted ? (wanted + GUARD_BYTES + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT : ALIGNMENT;
  char *result = take_bytes(arena, bytes);
  ASAN_POISON_MEMORY_REGION(result + wanted, bytes - wanted);
  return result;
}

void *tv_arena_copy(tv_arena *arena, const void *items, size_t count, size_t size) {
  void *copy = tv_arena_allocate(arena, count, size);
  if (count)
    memcpy(copy, items, count * size);
  return copy;
}

char *tv_arena_string(tv_arena *arena, const char *text, size_t length) {
  char *copy = tv_arena_allocate(arena, length + 1, 1);
  if (length)
    memcpy(copy, text, length);
  return copy;
}

char *tv_arena_printf(tv_arena *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  TV_CHECK(arena, length >= 0);

  char *text = tv_arena_allocate(arena, (size_t)length + 1, 1);
  va_start(arguments, format);
  vsnprintf(text, (size_t)length + 1, format, arguments);
  va_end(arguments);
  return text;
}

void *tv_arena_grow(tv_arena *arena, void *items, int count, int *capacity, size_t size) {
  if (count < *capacity)
    return items;
  if (count > INT_MAX / 2)
    tv_arena_escape(arena, tv_out_of_memory());
  *capacity = count ? 2 * count : 4;
  void *grown = tv_arena_allocate(arena, (size_t)*capacity, size);
  if (count)
    memcpy(grown, items, (size_t)count * size);
  return grown;
}
