// Static partitioning with work stealing. The machine is divided into worker positions, one for each thread,
// and every loop into one share for each position, so that successive loops find their data in the same
// core's cache. Workers are pinned to positions. The caller is the host's thread, so it is not pinned: it
// takes the position that it is running in, and that position's worker moves to position 0.
//
// A loop runs on a worker set: neighbouring positions, no more than its work repays.
//   1. The caller takes the pool, writes the shares, and makes `generation` odd.
//   2. Wake-ups spread as a tree. Each worker sets `is_helping`, on a cache line of its own.
//   3. Each drains its own share, then steals within its NUMA node, then from any share.
//   4. The caller makes `generation` even, and waits until no worker is helping.
//
// The pool runs one loop at a time. Another caller works alone, and tries again between ranges.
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
  WAKES_PER_WORKER = 8,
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

// The positions that run a loop. It fits one atomic word.
typedef struct {
  _Alignas(uint64_t) int16_t first;
  int16_t count, caller_position, unused;
} worker_set;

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
  _Atomic worker_set worker_set;
  atomic_uint generation; // odd while the loop is open to helpers
  atomic_bool is_stopping;

  _Alignas(CACHE_LINE) atomic_bool is_taken;
  int caller_processor, caller_position;

  _Alignas(CACHE_LINE) const tv_topology *topology;
  int size;
  int started_count;
  tv_neighbourhood *positions;
  share *shares;
  worker *workers; // workers[0] stands for the caller, and has no thread
};

// Maps workers to positions, and positions to workers.
static int exchanged(worker_set set, int number) {
  return number == set.caller_position ? 0 : number == 0 ? set.caller_position : number;
}

static int position_of(const worker *self, worker_set set) {
  return exchanged(set, (int)(self - self->pool->workers));
}

static bool is_in_set(const worker *self, worker_set set) {
  int position = position_of(self, set);
  return position >= set.first && position < set.first + set.count;
}

// Workers are ranked from the caller on, cyclically within the set.
static worker *worker_at(const tv_thread_pool *pool, worker_set set, int rank) {
  int position = set.first + (set.caller_position - set.first + rank) % set.count;
  return &pool->workers[exchanged(set, position)];
}

typedef bool condition(const worker *subject, unsigned seen_generation);

static bool has_work(const worker *self, unsigned seen_generation) {
  tv_thread_pool *pool = self->pool;
  unsigned generation = atomic_load(&pool->generation);
  return (generation != seen_generation && is_in_set(self, atomic_load(&pool->worker_set))) ||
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
} wait_condition;

static bool condition_holds(void *context) {
  const wait_condition *awaited = context;
  return awaited->holds(awaited->subject, awaited->seen_generation);
}

static void wait_until(worker *self, condition *holds, const worker *subject, unsigned seen_generation) {
  if (tv_spin_until(condition_holds, &(wait_condition){holds, subject, seen_generation}))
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

static void wake_next_workers(const tv_thread_pool *pool, worker_set set, int position) {
  int first = (position - set.caller_position + set.count) % set.count * WAKES_PER_WORKER + 1;
  for (int rank = first; rank < tv_min(first + WAKES_PER_WORKER, set.count); rank++)
    wake(worker_at(pool, set, rank));
}

// After its own share, a thread steals from the positions in its NUMA node, and then from any.
static void run_shares(const tv_thread_pool *pool, worker_set set, int position) {
  parallel_loop loop = pool->loop;
  tv_worker_range near = pool->positions[position].domains[TV_DOMAIN_MEMORY];
  for (int i = 0; near.count < set.count && i < near.count; i++)
    drain_share(&loop, &pool->shares[near.first + (position - near.first + i) % near.count], i == 0);
  for (int i = 0; i < set.count; i++)
    drain_share(&loop, &pool->shares[set.first + (position - set.first + i) % set.count], i == 0);
}

static void *run_worker(void *argument) {
  worker *self = argument;
  tv_thread_pool *pool = self->pool;
  unsigned seen = 0;
  while (true) {
    wait_until(self, has_work, self, seen);
    seen = atomic_load(&pool->generation);
    worker_set set = atomic_load(&pool->worker_set);
    if (atomic_load(&pool->is_stopping))
      return NULL;
    if (seen % 2 == 0 || !is_in_set(self, set))
      continue;
    wake_next_workers(pool, set, position_of(self, set));
    atomic_store(&self->is_helping, true);
    if (atomic_load(&pool->generation) == seen)
      run_shares(pool, set, position_of(self, set));
    atomic_store(&self->is_helping, false);
    wake(&pool->workers[0]);
  }
}

// With more threads than processors, the system places them.
static bool binds_workers(const tv_thread_pool *pool) {
  return pool->size <= pool->topology->processor_count;
}

static void bind_worker(const tv_thread_pool *pool, int index, int position) {
  tv_topology_bind(pool->topology, pool->workers[index].thread, position, pool->size);
}

static void locate_caller(tv_thread_pool *pool) {
  int processor = sched_getcpu();
  if (processor == pool->caller_processor || !binds_workers(pool))
    return;
  pool->caller_processor = processor;
  int position = pool->caller_position;
  for (int i = 0; i < pool->topology->processor_count; i++)
    if (pool->topology->processors[i].id == processor)
      position = tv_topology_worker_position(pool->topology, i, pool->size);
  if (position == pool->caller_position)
    return;
  if (pool->caller_position)
    bind_worker(pool, pool->caller_position, pool->caller_position);
  if (position)
    bind_worker(pool, position, 0);
  pool->caller_position = position;
}

static void run_with_workers(tv_thread_pool *pool, const parallel_loop *loop, int64_t threads) {
  locate_caller(pool);
  int64_t grains = tv_ceil_divide(loop->end - loop->begin, loop->grain);
  tv_worker_range positions = tv_nearest_worker_positions(pool->positions, pool->size, pool->caller_position,
                                                          (int)tv_min(threads, grains));
  for (int i = 0; i < positions.count; i++) {
    uint64_t range = pack_range(grains * i / positions.count, grains * (i + 1) / positions.count);
    atomic_store_explicit(&pool->shares[positions.first + i].range, range, memory_order_relaxed);
  }
  worker_set set = {(int16_t)positions.first, (int16_t)positions.count, (int16_t)pool->caller_position, 0};
  pool->loop = *loop;
  atomic_store_explicit(&pool->worker_set, set, memory_order_relaxed);
  atomic_fetch_add(&pool->generation, 1);
  wake_next_workers(pool, set, set.caller_position);
  run_shares(pool, set, set.caller_position);
  atomic_fetch_add(&pool->generation, 1);
  for (int rank = 1; rank < set.count; rank++)
    wait_until(&pool->workers[0], has_left, worker_at(pool, set, rank), 0);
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
  tv_topology_neighbourhoods(pool->topology, pool->size, pool->positions);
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
    if (binds_workers(pool))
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
                           .positions = calloc((size_t)size, sizeof(tv_neighbourhood))};
  tv_status *status =
      pool->shares && pool->workers && pool->positions ? start_workers(pool) : tv_out_of_memory();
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
  free(pool->positions);
  free(pool->shares);
  free(pool->workers);
  free(pool);
}

int tv_thread_pool_size(const tv_thread_pool *pool) {
  return pool->size;
}
