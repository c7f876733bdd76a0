// Sizes are rounded up to size classes, eight to each doubling. A cached block is on two lists: its class's,
// from which the most recently used is reused, and that of all blocks, from which the least recently used is
// evicted. A retired block is only on its class's list of those.
#include "device/allocator.h"

#include "base/integers.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

enum {
  GRAIN_BYTES = 64,
  CLASSES_PER_DOUBLING = 8,
  CLASS_COUNT = 64 * CLASSES_PER_DOUBLING,
  NO_CLASS = -1,                  // the block has the exact size asked for, and is not kept
  MIN_BORROWER_BYTES = 256 << 10, // a smaller request would tie up a large block to save little
  POOL_SLACK_BYTES = 16 << 20,
  PROBE_STEPS = 64, // a device's free memory is measured to one part in so many
  MOST_NAMED_AXES = 6,
  MOST_NAMED_BLOCKS = 5,
};

// What a block in use holds.
typedef struct {
  const char *use; // NULL for an array
  tv_element element;
  int rank;
  int64_t dims[MOST_NAMED_AXES];
} label;

typedef struct block {
  tv_allocation allocation;
  tv_allocator *allocator;
  int64_t capacity, used_bytes;
  int size_class, pin_count;
  bool is_borrowed, is_brief, is_retired;
  label label;
  LIST_ENTRY(block) in_list; // one of its class's, or that of the blocks in use
  TAILQ_ENTRY(block) in_cache;
} block;

struct tv_allocator {
  tv_device *device;
  pthread_mutex_t mutex;
  tv_allocator_statistics statistics;
  int64_t cached_bytes, retired_bytes;
  int64_t unretired_bytes; // of all blocks that have ever stopped being retired
  pthread_cond_t has_unretired;
  TAILQ_HEAD(, block) cache; // least recently used first
  LIST_HEAD(, block) classes[CLASS_COUNT], retired[CLASS_COUNT], in_use;
};

static _Thread_local bool never_waits;

tv_status *tv_allocator_create(tv_device *device, int64_t limit_bytes, tv_allocator **out_allocator) {
  tv_allocator *allocator = *out_allocator = calloc(1, sizeof *allocator);
  if (!allocator)
    return tv_out_of_memory();
  allocator->device = device;
  allocator->statistics.limit_bytes = tv_min(limit_bytes, INT64_MAX / 4); // so that sums cannot overflow
  pthread_mutex_init(&allocator->mutex, NULL);
  pthread_cond_init(&allocator->has_unretired, NULL);
  TAILQ_INIT(&allocator->cache);
  return NULL;
}

static int classify(int64_t bytes, int64_t *out_capacity) {
  int64_t steps = (bytes - 1) / GRAIN_BYTES;
  int doublings = 0;
  for (; steps >= INT64_C(2) * CLASSES_PER_DOUBLING; steps /= 2)
    doublings++;
  *out_capacity = ((steps + 1) * GRAIN_BYTES) << doublings;
  return doublings * CLASSES_PER_DOUBLING + (int)steps;
}

static void remove_from_cache(tv_allocator *allocator, block *cached) {
  LIST_REMOVE(cached, in_list);
  TAILQ_REMOVE(&allocator->cache, cached, in_cache);
  allocator->cached_bytes -= cached->capacity;
}

static void return_to_device(tv_allocator *allocator, block *unused) {
  if (!unused->is_borrowed)
    allocator->device->functions->release(allocator->device, unused->allocation.handle, unused->capacity);
  allocator->statistics.pool_bytes -= unused->capacity;
  free(unused);
}

// Stops early when the cache is empty.
static void shrink_pool_to(tv_allocator *allocator, int64_t bytes) {
  block *coldest = TAILQ_FIRST(&allocator->cache);
  while (coldest && allocator->statistics.pool_bytes > bytes) {
    block *next = TAILQ_NEXT(coldest, in_cache);
    remove_from_cache(allocator, coldest);
    return_to_device(allocator, coldest);
    coldest = next;
  }
}

void tv_allocator_destroy(tv_allocator *allocator) {
  if (!allocator)
    return;
  shrink_pool_to(allocator, 0);
  pthread_cond_destroy(&allocator->has_unretired);
  pthread_mutex_destroy(&allocator->mutex);
  free(allocator);
}

static void retire(tv_allocator *allocator, block *pinned) {
  pinned->is_retired = true;
  allocator->retired_bytes += pinned->capacity;
  if (pinned->size_class != NO_CLASS)
    LIST_INSERT_HEAD(&allocator->retired[pinned->size_class], pinned, in_list);
}

static void unretire(tv_allocator *allocator, block *retired) {
  retired->is_retired = false;
  allocator->retired_bytes -= retired->capacity;
  allocator->unretired_bytes += retired->capacity;
  if (retired->size_class != NO_CLASS)
    LIST_REMOVE(retired, in_list);
  pthread_cond_broadcast(&allocator->has_unretired);
}

// Retired blocks come first, which leaves the idle ones for transfers.
static block *take_cached(tv_allocator *allocator, int first_class, int last_class, tv_first_use first_use) {
  for (int size_class = first_class; size_class <= last_class; size_class++) {
    block *retired = first_use == TV_USE_IN_ORDER ? LIST_FIRST(&allocator->retired[size_class]) : NULL;
    if (retired) {
      unretire(allocator, retired);
      return retired;
    }
    block *cached = LIST_FIRST(&allocator->classes[size_class]);
    if (cached) {
      remove_from_cache(allocator, cached);
      return cached;
    }
  }
  return NULL;
}

static int64_t room_left(const tv_allocator *allocator) {
  return allocator->statistics.limit_bytes - (allocator->statistics.pool_bytes - allocator->cached_bytes);
}

// Largest first. Returns how many there are.
static int find_largest(const tv_allocator *allocator, const block *out_largest[MOST_NAMED_BLOCKS + 1]) {
  int count = 0;
  for (const block *used = LIST_FIRST(&allocator->in_use); used; used = LIST_NEXT(used, in_list)) {
    int place = count;
    for (; place > 0 && out_largest[place - 1]->used_bytes < used->used_bytes; place--)
      out_largest[place] = out_largest[place - 1];
    out_largest[place] = used;
    count += count < MOST_NAMED_BLOCKS;
  }
  return count;
}

// Consumes the error, and gives it again with a list of what holds the most memory.
static tv_status *name_largest(const tv_allocator *allocator, tv_status *error) {
  const block *largest[MOST_NAMED_BLOCKS + 1];
  int count = find_largest(allocator, largest);
  for (int i = 0; i < count; i++) {
    const label *held = &largest[i]->label;
    tv_shape shape = {.element = held->element, .rank = held->rank, .dims = held->dims};
    tv_status *longer = tv_error(TV_RESOURCE_EXHAUSTED, "%s%s %s (%" PRId64 " bytes)",
                                 tv_status_message(error), i ? "," : ". The largest buffers in use are",
                                 held->use ? held->use : tv_name_shape(&shape).text, largest[i]->used_bytes);
    tv_status_free(error);
    error = longer;
  }
  return error;
}

static tv_status *over_budget(const tv_allocator *allocator, int64_t bytes) {
  return name_largest(allocator, tv_error(TV_RESOURCE_EXHAUSTED,
                                          "out of memory on %s: cannot add %" PRId64 " bytes to the %" PRId64
                                          " in use, as the limit is %" PRId64
                                          "; delete arrays, use smaller ones or raise memory_limit",
                                          allocator->device->name, bytes, allocator->statistics.bytes_in_use,
                                          allocator->statistics.limit_bytes));
}

static tv_status *ask_device(tv_allocator *allocator, block *fresh) {
  tv_device *device = allocator->device;
  tv_status *status = device->functions->allocate(device, fresh->capacity, &fresh->allocation.handle);
  if (status && allocator->cached_bytes > 0) {
    tv_status_free(status);
    shrink_pool_to(allocator, 0);
    status = device->functions->allocate(device, fresh->capacity, &fresh->allocation.handle);
  }
  // Others hold some of a GPU's memory, so the limit does not tell whether the size class fits.
  if (!status || device->shares_host_memory || fresh->capacity == fresh->used_bytes)
    return status;
  tv_status_free(status);
  fresh->capacity = fresh->used_bytes;
  fresh->size_class = NO_CLASS;
  return device->functions->allocate(device, fresh->capacity, &fresh->allocation.handle);
}

static tv_allocation *hand_out(block *given, int64_t bytes) {
  tv_allocator_statistics *statistics = &given->allocator->statistics;
  given->used_bytes = bytes;
  LIST_INSERT_HEAD(&given->allocator->in_use, given, in_list);
  statistics->bytes_in_use += bytes;
  statistics->peak_bytes_in_use = tv_max(statistics->peak_bytes_in_use, statistics->bytes_in_use);
  statistics->allocation_count++;
  statistics->largest_allocation_bytes = tv_max(statistics->largest_allocation_bytes, bytes);
  return &given->allocation;
}

static tv_status *allocate_fresh(tv_allocator *allocator, block wanted, tv_allocation **out_allocation) {
  tv_allocator_statistics *statistics = &allocator->statistics;
  int64_t room = room_left(allocator);
  if (wanted.used_bytes > room)
    return over_budget(allocator, wanted.used_bytes);
  const tv_target *target = &allocator->device->target;
  if (wanted.is_borrowed || target->options.isolates_arrays ||
      wanted.capacity > tv_min(room, target->hardware.max_allocation_bytes)) {
    wanted.capacity = wanted.used_bytes;
    wanted.size_class = NO_CLASS;
  }

  // The cache may raise the process's peak by half of what the host itself has needed.
  int64_t needed = tv_max(statistics->peak_bytes_in_use, statistics->bytes_in_use + wanted.used_bytes);
  int64_t allowed =
      tv_min(needed + needed / 2 + POOL_SLACK_BYTES + allocator->retired_bytes, statistics->limit_bytes);
  shrink_pool_to(allocator, allowed - wanted.capacity);

  block *fresh = malloc(sizeof *fresh);
  if (!fresh)
    return tv_out_of_memory();
  *fresh = wanted;
  tv_status *status = fresh->is_borrowed ? NULL : ask_device(allocator, fresh);
  if (status) {
    free(fresh);
    return tv_status_code(status) == TV_RESOURCE_EXHAUSTED ? name_largest(allocator, status) : status;
  }
  statistics->pool_bytes += fresh->capacity;
  statistics->peak_pool_bytes = tv_max(statistics->peak_pool_bytes, statistics->pool_bytes);
  *out_allocation = hand_out(fresh, fresh->used_bytes);
  return NULL;
}

typedef struct {
  int64_t bytes;
  tv_lifetime lifetime;
  tv_first_use first_use;
  void *borrowed; // the handle of memory that is someone else's, or NULL
} request;

static tv_status *allocate_locked(tv_allocator *allocator, request asked, tv_allocation **out_allocation) {
  int64_t bytes = asked.bytes;
  void *borrowed = asked.borrowed;
  if (bytes > allocator->statistics.limit_bytes)
    return over_budget(allocator, bytes);
  int64_t capacity;
  int size_class = classify(bytes, &capacity);
  bool may_borrow = asked.lifetime == TV_LIFETIME_BRIEF && bytes >= MIN_BORROWER_BYTES;
  block *cached = borrowed ? NULL
                           : take_cached(allocator, size_class, may_borrow ? CLASS_COUNT - 1 : size_class,
                                         asked.first_use);
  if (cached) {
    *out_allocation = hand_out(cached, bytes);
    return NULL;
  }
  block wanted = {.allocation = {borrowed},
                  .allocator = allocator,
                  .capacity = capacity,
                  .used_bytes = bytes,
                  .size_class = size_class,
                  .is_borrowed = borrowed != NULL};
  return allocate_fresh(allocator, wanted, out_allocation);
}

// It waits only for as many bytes as are retired at first, so that other threads cannot keep it waiting.
static tv_status *allocate_or_wait(tv_allocator *allocator, request asked, tv_allocation **out_allocation) {
  int64_t end = allocator->unretired_bytes + allocator->retired_bytes;
  for (;;) {
    tv_status *status = allocate_locked(allocator, asked, out_allocation);
    if (!status || status == tv_out_of_memory() || allocator->unretired_bytes >= end || never_waits)
      return status;
    tv_status_free(status);
    pthread_cond_wait(&allocator->has_unretired, &allocator->mutex);
  }
}

static tv_status *allocate_labelled(tv_allocator *allocator, request asked, const label *contents,
                                    tv_allocation **out_allocation) {
  *out_allocation = NULL;
  if (asked.bytes == 0)
    return NULL;
  pthread_mutex_lock(&allocator->mutex);
  tv_status *status = allocate_or_wait(allocator, asked, out_allocation);
  block *given = (block *)*out_allocation;
  if (given) {
    given->label = *contents;
    given->is_brief = asked.lifetime == TV_LIFETIME_BRIEF;
    allocator->statistics.brief_bytes += given->is_brief ? given->capacity : 0;
  }
  pthread_mutex_unlock(&allocator->mutex);
  return status;
}

tv_status *tv_allocate(tv_allocator *allocator, int64_t bytes, tv_lifetime lifetime, tv_first_use first_use,
                       tv_allocation **out_allocation) {
  label contents = {.use = lifetime == TV_LIFETIME_BRIEF ? "a run's temporaries" : "a program's constants"};
  return allocate_labelled(allocator, (request){bytes, lifetime, first_use, NULL}, &contents, out_allocation);
}

// Axes that the label has no room for count as part of its last.
static tv_status *allocate_array(tv_allocator *allocator, const tv_shape *shape, tv_first_use first_use,
                                 void *borrowed, tv_allocation **out_allocation) {
  label contents = {.element = shape->element, .rank = (int)tv_min(shape->rank, MOST_NAMED_AXES)};
  for (int axis = 0; shape->bytes > 0 && axis < shape->rank; axis++) {
    int64_t *size = &contents.dims[tv_min(axis, MOST_NAMED_AXES - 1)];
    *size = tv_max(*size, 1) * shape->dims[axis];
  }
  tv_status *status = allocate_labelled(
      allocator, (request){shape->bytes, TV_LIFETIME_OPEN, first_use, borrowed}, &contents, out_allocation);
  return status ? tv_status_annotate(status, "allocating %s", tv_name_shape(shape).text) : NULL;
}

tv_status *tv_allocate_array(tv_allocator *allocator, const tv_shape *shape, tv_first_use first_use,
                             tv_allocation **out_allocation) {
  return allocate_array(allocator, shape, first_use, NULL, out_allocation);
}

tv_status *tv_count_borrowed_array(tv_allocator *allocator, const tv_shape *shape, void *handle,
                                   tv_allocation **out_allocation) {
  return allocate_array(allocator, shape, TV_USE_ANYWHERE, handle, out_allocation);
}

static void cache_or_return(tv_allocator *allocator, block *idle) {
  // Other processes need the device's memory too.
  int64_t max_cached_bytes = allocator->device->memory_bytes / 4;
  if (idle->size_class == NO_CLASS || idle->capacity > max_cached_bytes) {
    return_to_device(allocator, idle);
    return;
  }
  LIST_INSERT_HEAD(&allocator->classes[idle->size_class], idle, in_list);
  TAILQ_INSERT_TAIL(&allocator->cache, idle, in_cache);
  allocator->cached_bytes += idle->capacity;
  shrink_pool_to(allocator, allocator->statistics.pool_bytes - allocator->cached_bytes + max_cached_bytes);
}

void tv_allocation_release(tv_allocation *allocation) {
  if (!allocation)
    return;
  block *released = (block *)allocation;
  tv_allocator *allocator = released->allocator;
  pthread_mutex_lock(&allocator->mutex);
  allocator->statistics.bytes_in_use -= released->used_bytes;
  allocator->statistics.brief_bytes -= released->is_brief ? released->capacity : 0;
  LIST_REMOVE(released, in_list);
  if (released->pin_count > 0)
    retire(allocator, released);
  else
    cache_or_return(allocator, released);
  pthread_mutex_unlock(&allocator->mutex);
}

void tv_allocation_pin(tv_allocation *allocation) {
  if (!allocation)
    return;
  block *pinned = (block *)allocation;
  pthread_mutex_lock(&pinned->allocator->mutex);
  pinned->pin_count++;
  pthread_mutex_unlock(&pinned->allocator->mutex);
}

void tv_allocation_unpin(tv_allocation *allocation) {
  if (!allocation)
    return;
  block *pinned = (block *)allocation;
  tv_allocator *allocator = pinned->allocator;
  pthread_mutex_lock(&allocator->mutex);
  if (--pinned->pin_count == 0 && pinned->is_retired) {
    unretire(allocator, pinned);
    cache_or_return(allocator, pinned);
  }
  pthread_mutex_unlock(&allocator->mutex);
}

void tv_never_wait_for_pins(void) {
  never_waits = true;
}

tv_allocator_statistics tv_allocator_read_statistics(tv_allocator *allocator) {
  pthread_mutex_lock(&allocator->mutex);
  tv_allocator_statistics statistics = allocator->statistics;
  statistics.room_bytes = room_left(allocator) + allocator->retired_bytes;
  pthread_mutex_unlock(&allocator->mutex);
  return statistics;
}

// Takes the largest blocks that the device gives, and returns them all.
static int64_t probe_device(tv_device *device, int64_t most_bytes) {
  struct {
    void *handle;
    int64_t bytes;
  } taken[PROBE_STEPS];
  int count = 0;
  int64_t total = 0, bytes = tv_min(most_bytes, device->target.hardware.max_allocation_bytes);
  while (count < PROBE_STEPS && bytes > 0) {
    tv_status *status = device->functions->allocate(device, bytes, &taken[count].handle);
    if (!status)
      total += taken[count++].bytes = bytes;
    else
      bytes = bytes > most_bytes / PROBE_STEPS ? bytes / 2 : 0;
    bytes = tv_min(bytes, most_bytes - total);
    tv_status_free(status);
  }
  while (count-- > 0)
    device->functions->release(device, taken[count].handle, taken[count].bytes);
  return total;
}

int64_t tv_allocator_measure_room(tv_allocator *allocator, int64_t most_bytes) {
  pthread_mutex_lock(&allocator->mutex);
  int64_t room = tv_min(room_left(allocator), most_bytes);
  if (!allocator->device->shares_host_memory) {
    shrink_pool_to(allocator, 0);
    room = probe_device(allocator->device, room);
  }
  pthread_mutex_unlock(&allocator->mutex);
  return room;
}

void tv_allocator_reset_peaks(tv_allocator *allocator) {
  tv_allocator_statistics *statistics = &allocator->statistics;
  pthread_mutex_lock(&allocator->mutex);
  statistics->peak_bytes_in_use = statistics->bytes_in_use;
  statistics->peak_pool_bytes = statistics->pool_bytes;
  statistics->allocation_count = statistics->largest_allocation_bytes = 0;
  pthread_mutex_unlock(&allocator->mutex);
}
