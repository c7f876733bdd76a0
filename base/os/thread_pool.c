// The machine is divided into seats, one for each thread, and every loop into one share for each seat, so
// that successive loops find their data in the same core's cache. Workers are bound to seats. The caller is
// not ours to bind: it has the seat that it happens to be in, and that seat's worker moves to seat 0.
//
// A loop is served by a team of neighbouring seats, no larger than its work repays. Each member wakes a few
// others, and says on a cache line of its own that it is helping, so nothing is passed from core to core in
// turn.
//
// The workers serve one loop at a time. Another caller works alone, and asks again between ranges.
#include "base/os/thread_pool.h"

#include "base/integers.h"
#include "base/os/spin.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
  CACHE_LINE = 64,
  MAX_THREADS = 4096,
  // A thread takes this fraction of what is left of a share, so ranges shrink towards the loop's end.
  PARTS_OF_SHARE = 4,
  WAKES_PER_MEMBER = 8,
};

// Grains that nobody has begun: the first in the low half, the end in the high half.
typedef struct {
  _Alignas(CACHE_LINE) _Atomic uint64_t range;
} share;

typedef struct {
  tv_range_function *function;
  void *context;
  int64_t begin, end, grain;
} parallel_loop;

// Who serves a loop. It fits one atomic word.
typedef struct {
  _Alignas(uint64_t) int16_t first;
  int16_t count, caller_seat, unused;
} team;

// The padding here and below keeps fields that different threads write on different cache lines.
typedef struct { // NOLINT(clang-analyzer-optin.performance.Padding)
  _Alignas(CACHE_LINE) atomic_bool is_helping;
  _Alignas(CACHE_LINE) atomic_bool is_asleep;
  tv_thread_pool *pool;
  pthread_t thread;
  pthread_mutex_t mutex;
  pthread_cond_t changed;
} worker;

struct tv_thread_pool { // NOLINT(clang-analyzer-optin.performance.Padding)
  // Written by the caller that holds `is_taken`, while no helper is in the loop.
  _Alignas(CACHE_LINE) parallel_loop loop;
  _Atomic team team;
  atomic_uint generation; // odd while the loop is open to helpers
  atomic_bool is_stopping;

  _Alignas(CACHE_LINE) atomic_bool is_taken;
  int caller_processor, caller_seat;

  _Alignas(CACHE_LINE) const tv_topology *topology;
  int size;
  int started_count;
  tv_neighbourhood *seats;
  share *shares;
  worker *workers; // workers[0] stands for the caller, and has no thread
};

// Maps workers to seats, and seats to workers.
static int exchanged(team members, int number) {
  return number == members.caller_seat ? 0 : number == 0 ? members.caller_seat : number;
}

static int seat_of(const worker *self, team members) {
  return exchanged(members, (int)(self - self->pool->workers));
}

static bool is_member(const worker *self, team members) {
  int seat = seat_of(self, members);
  return seat >= members.first && seat < members.first + members.count;
}

// Members are ranked from the caller on, around the team.
static worker *member_at(const tv_thread_pool *pool, team members, int rank) {
  int seat = members.first + (members.caller_seat - members.first + rank) % members.count;
  return &pool->workers[exchanged(members, seat)];
}

typedef bool condition(const worker *subject, unsigned seen_generation);

static bool is_called(const worker *self, unsigned seen_generation) {
  tv_thread_pool *pool = self->pool;
  unsigned generation = atomic_load(&pool->generation);
  return (generation != seen_generation && is_member(self, atomic_load(&pool->team))) ||
         atomic_load(&pool->is_stopping);
}

static bool has_left(const worker *helper, unsigned seen_generation) {
  (void)seen_generation;
  return !atomic_load(&helper->is_helping);
}

typedef struct {
  condition *holds;
  const worker *subject;
  unsigned seen_generation;
} wish;

static bool is_granted(void *context) {
  const wish *awaited = context;
  return awaited->holds(awaited->subject, awaited->seen_generation);
}

static void wait_until(worker *self, condition *holds, const worker *subject, unsigned seen_generation) {
  if (tv_spin_until(is_granted, &(wish){holds, subject, seen_generation}))
    return;
  pthread_mutex_lock(&self->mutex);
  atomic_store(&self->is_asleep, true);
  while (!holds(subject, seen_generation))
    pthread_cond_wait(&self->changed, &self->mutex);
  atomic_store(&self->is_asleep, false);
  pthread_mutex_unlock(&self->mutex);
}

static void wake(worker *sleeper) {
  if (!atomic_load(&sleeper->is_asleep))
    return;
  // Once the mutex has been free, it is truly asleep or has seen the change.
  pthread_mutex_lock(&sleeper->mutex);
  pthread_mutex_unlock(&sleeper->mutex);
  pthread_cond_signal(&sleeper->changed);
}

static uint64_t pack_range(int64_t first, int64_t end) {
  return (uint64_t)end << 32 | (uint64_t)first;
}

// A share's own thread works from the front, and others from the back.
static void drain_share(const parallel_loop *loop, share *from, bool is_own) {
  uint64_t range = atomic_load_explicit(&from->range, memory_order_relaxed);
  while (true) {
    int64_t first = (uint32_t)range;
    int64_t end = (int64_t)(range >> 32);
    if (first == end)
      return;
    int64_t taken = tv_ceil_divide(end - first, PARTS_OF_SHARE);
    uint64_t rest = is_own ? pack_range(first + taken, end) : pack_range(first, end - taken);
    if (!atomic_compare_exchange_weak(&from->range, &range, rest))
      continue;
    int64_t begin = loop->begin + (is_own ? first : end - taken) * loop->grain;
    loop->function(loop->context, begin, begin + tv_min(taken * loop->grain, loop->end - begin));
    range = rest;
  }
}

static void wake_next_members(const tv_thread_pool *pool, team members, int seat) {
  int first = (seat - members.caller_seat + members.count) % members.count * WAKES_PER_MEMBER + 1;
  for (int rank = first; rank < tv_min(first + WAKES_PER_MEMBER, members.count); rank++)
    wake(member_at(pool, members, rank));
}

// After its own share, a thread helps the seats that share its memory, and then any.
static void take_part(const tv_thread_pool *pool, team members, int seat) {
  parallel_loop loop = pool->loop;
  tv_seat_range near = pool->seats[seat].domains[TV_DOMAIN_MEMORY];
  for (int i = 0; near.count < members.count && i < near.count; i++)
    drain_share(&loop, &pool->shares[near.first + (seat - near.first + i) % near.count], i == 0);
  for (int i = 0; i < members.count; i++)
    drain_share(&loop, &pool->shares[members.first + (seat - members.first + i) % members.count], i == 0);
}

static void *run_worker(void *argument) {
  worker *self = argument;
  tv_thread_pool *pool = self->pool;
  unsigned seen = 0;
  while (true) {
    wait_until(self, is_called, self, seen);
    seen = atomic_load(&pool->generation);
    team members = atomic_load(&pool->team);
    if (atomic_load(&pool->is_stopping))
      return NULL;
    if (seen % 2 == 0 || !is_member(self, members))
      continue;
    wake_next_members(pool, members, seat_of(self, members));
    atomic_store(&self->is_helping, true);
    if (atomic_load(&pool->generation) == seen)
      take_part(pool, members, seat_of(self, members));
    atomic_store(&self->is_helping, false);
    wake(&pool->workers[0]);
  }
}

// With more threads than processors, the system places them.
static bool has_seats(const tv_thread_pool *pool) {
  return pool->size <= pool->topology->processor_count;
}

static void bind_worker(const tv_thread_pool *pool, int index, int seat) {
  tv_topology_bind(pool->topology, pool->workers[index].thread, seat, pool->size);
}

static void seat_caller(tv_thread_pool *pool) {
  int processor = sched_getcpu();
  if (processor == pool->caller_processor || !has_seats(pool))
    return;
  pool->caller_processor = processor;
  int seat = pool->caller_seat;
  for (int i = 0; i < pool->topology->processor_count; i++)
    if (pool->topology->processors[i].id == processor)
      seat = tv_topology_seat(pool->topology, i, pool->size);
  if (seat == pool->caller_seat)
    return;
  if (pool->caller_seat)
    bind_worker(pool, pool->caller_seat, pool->caller_seat);
  if (seat)
    bind_worker(pool, seat, 0);
  pool->caller_seat = seat;
}

static void run_with_workers(tv_thread_pool *pool, const parallel_loop *loop, int64_t threads) {
  seat_caller(pool);
  int64_t grains = tv_ceil_divide(loop->end - loop->begin, loop->grain);
  tv_seat_range seats =
      tv_nearest_seats(pool->seats, pool->size, pool->caller_seat, (int)tv_min(threads, grains));
  for (int i = 0; i < seats.count; i++) {
    uint64_t range = pack_range(grains * i / seats.count, grains * (i + 1) / seats.count);
    atomic_store_explicit(&pool->shares[seats.first + i].range, range, memory_order_relaxed);
  }
  team members = {(int16_t)seats.first, (int16_t)seats.count, (int16_t)pool->caller_seat, 0};
  pool->loop = *loop;
  atomic_store_explicit(&pool->team, members, memory_order_relaxed);
  atomic_fetch_add(&pool->generation, 1);
  wake_next_members(pool, members, members.caller_seat);
  take_part(pool, members, members.caller_seat);
  atomic_fetch_add(&pool->generation, 1);
  for (int rank = 1; rank < members.count; rank++)
    wait_until(&pool->workers[0], has_left, member_at(pool, members, rank), 0);
}

void tv_parallel_for_workers(tv_thread_pool *pool, int64_t threads, int64_t count, int64_t grain,
                             tv_range_function *function, void *context) {
  threads = tv_min(threads, pool->size);
  // The number of grains must fit half a word.
  parallel_loop loop = {function, context, 0, count, tv_max(grain, count / INT32_MAX + 1)};
  while (threads > 1 && count - loop.begin > loop.grain) {
    if (!atomic_exchange_explicit(&pool->is_taken, true, memory_order_acquire)) {
      run_with_workers(pool, &loop, threads);
      atomic_store_explicit(&pool->is_taken, false, memory_order_release);
      return;
    }
    int64_t length = tv_max(loop.grain, (count - loop.begin) / (PARTS_OF_SHARE * threads));
    function(context, loop.begin, loop.begin + length);
    loop.begin += length;
  }
  if (loop.begin < count)
    function(context, loop.begin, count);
}

void tv_parallel_for(tv_thread_pool *pool, int64_t count, int64_t grain, tv_range_function *function,
                     void *context) {
  tv_parallel_for_workers(pool, pool->size, count, grain, function, context);
}

// Workers inherit a mask that blocks every signal, since signals are the host's business.
static tv_status *start_workers(tv_thread_pool *pool) {
  tv_topology_neighbourhoods(pool->topology, pool->size, pool->seats);
  for (int i = 0; i < pool->size; i++) {
    atomic_init(&pool->shares[i].range, 0);
    pool->workers[i] =
        (worker){.pool = pool, .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
  }
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = 0;
  for (int i = 1; i < pool->size; i++) {
    error = pthread_create(&pool->workers[i].thread, NULL, run_worker, &pool->workers[i]);
    if (error)
      break;
    pool->started_count++;
    pthread_setname_np(pool->workers[i].thread, "trivet-worker");
    if (has_seats(pool))
      bind_worker(pool, i, i);
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error)
    return tv_error(TV_RESOURCE_EXHAUSTED, "cannot start %d threads (%s); ask for fewer with TRIVET_THREADS",
                    pool->size, strerror(error));
  return NULL;
}

tv_status *tv_thread_pool_create(const tv_topology *topology, int thread_count, tv_thread_pool **out_pool) {
  *out_pool = NULL;
  if (thread_count < 0 || thread_count > MAX_THREADS)
    return tv_error(TV_INVALID_ARGUMENT, "cannot use %d threads; ask for 1 to %d, or 0 for one on each core",
                    thread_count, MAX_THREADS);
  int size = thread_count ? thread_count : topology->default_thread_count;
  tv_thread_pool *pool = aligned_alloc(CACHE_LINE, sizeof *pool);
  if (!pool)
    return tv_out_of_memory();
  *pool = (tv_thread_pool){.caller_processor = -1,
                           .topology = topology,
                           .size = size,
                           .shares = aligned_alloc(CACHE_LINE, (size_t)size * sizeof(share)),
                           .workers = aligned_alloc(CACHE_LINE, (size_t)size * sizeof(worker)),
                           .seats = calloc((size_t)size, sizeof(tv_neighbourhood))};
  tv_status *status = pool->shares && pool->workers && pool->seats ? start_workers(pool) : tv_out_of_memory();
  if (status)
    tv_thread_pool_destroy(pool);
  else
    *out_pool = pool;
  return status;
}

void tv_thread_pool_destroy(tv_thread_pool *pool) {
  if (!pool)
    return;
  atomic_store(&pool->is_stopping, true);
  for (int i = 1; i <= pool->started_count; i++) {
    wake(&pool->workers[i]);
    pthread_join(pool->workers[i].thread, NULL);
  }
  free(pool->seats);
  free(pool->shares);
  free(pool->workers);
  free(pool);
}

int tv_thread_pool_size(const tv_thread_pool *pool) {
  return pool->size;
}
