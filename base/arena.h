// Arena (bump) allocation: memory that is freed all at once. One thread uses an arena at a time.
//
// Allocation never returns NULL. Work on an arena runs under tv_arena_run, and running out of memory (or a
// failed TV_CHECK) escapes from that work by longjmp, with a status. So such work keeps everything that it
// owns in the arena, or where its caller can release it, and holds no lock while it allocates.
#ifndef TRIVET_BASE_ARENA_H
#define TRIVET_BASE_ARENA_H

#include "base/status.h"

#include <setjmp.h>
#include <stddef.h>
#include <stdint.h>

// A zeroed arena is an empty one.
typedef struct tv_arena {
  struct tv_arena_chunk *chunks;
  char *next;
  size_t available;
  size_t total_size;
  jmp_buf *escape;
  tv_status *escape_status;
} tv_arena;

// Calls may nest; an escape ends the innermost.
TV_MUST_USE tv_status *tv_arena_run(tv_arena *arena, tv_status *(*work)(void *context), void *context);
_Noreturn void tv_arena_escape(tv_arena *arena, tv_status *status);
// Frees every allocation. The arena is then empty and can be used again.
void tv_arena_clear(tv_arena *arena);

// Zeroed, and aligned to 16 bytes.
void *tv_arena_allocate(tv_arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
void *tv_arena_copy(tv_arena *arena, const void *items, size_t count, size_t size)
    __attribute__((returns_nonnull));
char *tv_arena_string(tv_arena *arena, const char *text, size_t length); // adds the terminator
char *tv_arena_printf(tv_arena *arena, const char *format, ...) TV_PRINTF(2, 3);

#define TV_NEW(arena, type) ((type *)tv_arena_allocate(arena, 1, sizeof(type)))
#define TV_NEW_ARRAY(arena, type, count) ((type *)tv_arena_allocate(arena, (size_t)(count), sizeof(type)))
#define TV_COPY_ARRAY(arena, type, items, count)                                                             \
  ((type *)tv_arena_copy(arena, items, (size_t)(count), sizeof(type)))

// A broken invariant of our own, never bad input. It becomes an INTERNAL error, since the process is
// the host's.
_Noreturn void tv_arena_check_failed(tv_arena *arena, const char *condition, const char *function);
#define TV_CHECK(arena, condition)                                                                           \
  ((condition) ? (void)0 : tv_arena_check_failed(arena, #condition, __func__))

// A growing array in an arena: `TV_LIST(int) list = {0}; TV_PUSH(arena, &list, 3);`.
#define TV_LIST(type)                                                                                        \
  struct {                                                                                                   \
    type *items;                                                                                             \
    int count, capacity;                                                                                     \
  }
void *tv_arena_grow(tv_arena *arena, void *items, int count, int *capacity, size_t size)
    __attribute__((returns_nonnull));
#define TV_PUSH(arena, list, ...)                                                                            \
  do {                                                                                                       \
    __typeof__(*(list)->items) pushed_item = __VA_ARGS__;                                                    \
    (list)->items = tv_arena_grow(arena, (list)->items, (list)->count, &(list)->capacity,                    \
                                  sizeof(__typeof__(pushed_item)));                                          \
    (list)->items[(list)->count++] = pushed_item;                                                            \
  } while (0)

#define TV_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

#endif
