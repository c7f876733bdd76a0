// Static partitioning with work stealing. The machine is divided into worker positions, each with a pinned
// worker, and every loop into one share for each position, so that successive loops find their data in the
// same core's cache. A caller is the host's thread, so it is not pinned: it takes the share of the position
// that it is running in, and that position's worker stays out of every loop meanwhile.
//
// A loop is a job, and runs on a worker set: neighbouring positions, no more than its work repays.
//   1. The caller takes a free entry of the job list, writes the shares, and makes `generation` odd.
//   2. Wake-ups spread as a tree. Each worker sets `helped`, on a cache line of its own.
//   3. Each drains its own share, then steals within its NUMA node, then from any share.
//   4. The caller makes `generation` even, and waits until no worker is helping.
//
// Workers divide themselves evenly among the open jobs, and choose again between ranges if another opens.
// While the list is full, a caller works alone, and tries again between ranges.
#include "base/os/thread_pool.h"

#include "base/integers.h"
#include "base/os/simulated_loop.h"
#include "base/os/spin.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
  CACHE_LINE = 64,
  MAX_THREADS = 4096,
  MAX_JOBS = 16,
  // A thread takes this fraction of what is left of a share, so ranges shrink towards the loop's end.
  PARTS_OF_SHARE = 4,
  WAKES_PER_WORKER = 8,
};

// It has fewer than 2^32 grains.
typedef struct {
  tv_range_function *function;
  void *context;
  int64_t begin, end, grain;
} parallel_loop;

// Grains that nobody has begun: the first in the low half, the end in the high half. Each share has a cache
// line of its own.
typedef struct {
  _Alignas(CACHE_LINE) _Atomic uint64_t range;
} share;

static int64_t grain_count(const parallel_loop *loop) {
  return tv_ceil_divide(loop->end - loop->begin, loop->grain);
}

static uint64_t pack_range(int64_t first, int64_t end) {
  return (uint64_t)end << 32 | (uint64_t)first;
}

static void fill_shares(const parallel_loop *loop, share *shares, int count) {
  int64_t grains = grain_count(loop);
  for (int i = 0; i < count; i++)
    atomic_store_explicit(&shares[i].range, pack_range(grains * i / count, grains * (i + 1) / count),
                          memory_order_relaxed);
}

// Runs one range, or returns false if the share is empty. Its own thread works from the front, and others
// from the back.
static bool run_range(const parallel_loop *loop, share *from, bool is_own) {
  uint64_t range = atomic_load_explicit(&from->range, memory_order_relaxed);
  while (true) {
    int64_t first = (uint32_t)range;
    int64_t end = (int64_t)(range >> 32);
    if (first == end)
      return false;
    int64_t taken = tv_ceil_divide(end - first, PARTS_OF_SHARE);
    uint64_t rest = is_own ? pack_range(first + taken, end) : pack_range(first, end - taken);
    if (!atomic_compare_exchange_weak(&from->range, &range, rest))
      continue;
    int64_t begin = loop->begin + (is_own ? first : end - taken) * loop->grain;
    loop->function(loop->context, begin, begin + tv_min(taken * loop->grain, loop->end - begin));
    return true;
  }
}

// The positions that run a loop. It fits one atomic word.
typedef struct {
  _Alignas(uint64_t) int16_t first;
  int16_t count, caller_position, unused;
} worker_set;

// The padding here and below keeps fields that different threads write on different cache lines.
typedef struct {
  _Alignas(CACHE_LINE) atomic_bool is_asleep;
  pthread_mutex_t mutex;
  pthread_cond_t changed;
} sleeper;

typedef struct { // NOLINT(clang-analyzer-optin.performance.Padding)
  // Written by the caller that holds `is_taken`, while no worker is in the loop.
  _Alignas(CACHE_LINE) parallel_loop loop;
  _Atomic worker_set worker_set;
  atomic_uint generation; // odd while the loop is open to workers
  share *shares;          // by position

  _Alignas(CACHE_LINE) atomic_bool is_taken;
  int caller_processor, caller_position;
  sleeper caller;
} job;

typedef struct { // NOLINT(clang-analyzer-optin.performance.Padding)
  _Alignas(CACHE_LINE) _Atomic(job *) helped;
  sleeper sleeper;
  _Alignas(CACHE_LINE) tv_thread_pool *pool;
  pthread_t thread;
  int position;
  // For each job: its generation and worker set when the worker last looked, and whether it may still help.
  struct {
    unsigned generation;
    bool is_pending;
    worker_set set;
  } seen[MAX_JOBS];
} worker;

struct tv_thread_pool {
  job jobs[MAX_JOBS];
  atomic_int
      job_count; // the entries that have ever been taken, so that a sole caller's workers poll just one
  atomic_bool is_stopping;
  bool is_simulated;
  int size, started_count;
  const tv_topology *topology;
  tv_neighbourhood *positions;
  share *shares;
  worker *workers; // by position
};

static void wait_until(sleeper *self, bool (*holds)(void *context), void *context) {
  if (tv_spin_until(holds, context))
    return;
  pthread_mutex_lock(&self->mutex);
  atomic_store(&self->is_asleep, true);
  while (!holds(context))
    pthread_cond_wait(&self->changed, &self->mutex);
  atomic_store(&self->is_asleep, false);
  pthread_mutex_unlock(&self->mutex);
}

static void wake(sleeper *other) {
  if (!atomic_load(&other->is_asleep))
    return;
  // Once the mutex has been free, it is truly asleep or has seen the change.
  pthread_mutex_lock(&other->mutex);
  pthread_mutex_unlock(&other->mutex);
  pthread_cond_signal(&other->changed);
}

// Workers are ranked from the caller on, cyclically within the set.
static worker *worker_at(const tv_thread_pool *pool, worker_set set, int rank) {
  return &pool->workers[set.first + (set.caller_position - set.first + rank) % set.count];
}

// A worker that is busy with another job would pass the wake-up on too late, so that is done for it.
static void wake_next_workers(tv_thread_pool *pool, worker_set set, int position) {
  int first = (position - set.caller_position + set.count) % set.count * WAKES_PER_WORKER + 1;
  for (int rank = first; rank < tv_min(first + WAKES_PER_WORKER, set.count); rank++) {
    worker *next = worker_at(pool, set, rank);
    wake(&next->sleeper);
    if (rank * WAKES_PER_WORKER + 1 < set.count && atomic_load(&pool->job_count) > 1 &&
        atomic_load(&next->helped))
      wake_next_workers(pool, set, next->position);
  }
}

// Looks for jobs that have opened or closed. Returns whether the worker is wanted in one that is new. It
// skips the job that it is helping, since a cache miss on its closing would delay the join.
static bool poll_jobs(worker *self) {
  tv_thread_pool *pool = self->pool;
  const job *helped = atomic_load_explicit(&self->helped, memory_order_relaxed);
  bool has_new_job = false;
  for (int i = 0, count = atomic_load(&pool->job_count); i < count; i++) {
    if (&pool->jobs[i] == helped)
      continue;
    unsigned generation = atomic_load(&pool->jobs[i].generation);
    if (generation == self->seen[i].generation)
      continue;
    worker_set set = self->seen[i].set = atomic_load(&pool->jobs[i].worker_set);
    self->seen[i].generation = generation;
    self->seen[i].is_pending = generation % 2 && self->position >= set.first &&
                               self->position < set.first + set.count &&
                               self->position != set.caller_position;
    has_new_job |= self->seen[i].is_pending;
  }
  return has_new_job;
}

static bool has_work(void *context) {
  worker *self = context;
  return poll_jobs(self) || atomic_load(&self->pool->is_stopping);
}

// The number of the job to help, or -1.
static int choose_job(worker *self) {
  int pending[MAX_JOBS], pending_count = 0;
  bool has_caller = false;
  for (int i = 0, count = atomic_load(&self->pool->job_count); i < count; i++) {
    has_caller |= self->seen[i].generation % 2 && self->seen[i].set.caller_position == self->position;
    if (self->seen[i].is_pending) {
      pending[pending_count++] = i;
      wake_next_workers(self->pool, self->seen[i].set, self->position);
    }
  }
  return pending_count && !has_caller ? pending[self->position % pending_count] : -1;
}

// `helper` is NULL for the caller. Returns false if it stopped for a new job.
static bool drain_share(const parallel_loop *loop, share *from, bool is_own, worker *helper) {
  while (run_range(loop, from, is_own))
    if (helper && poll_jobs(helper))
      return false;
  return true;
}

// After its own share, a thread steals from the positions in its NUMA node, and then from any.
static bool drain_shares(const tv_thread_pool *pool, const job *from, worker_set set, worker *helper) {
  parallel_loop loop = from->loop;
  int position = helper ? helper->position : set.caller_position;
  tv_worker_range near = pool->positions[position].domains[TV_DOMAIN_MEMORY];
  for (int i = 0; near.count < set.count && i < near.count; i++)
    if (!drain_share(&loop, &from->shares[near.first + (position - near.first + i) % near.count], i == 0,
                     helper))
      return false;
  for (int i = 0; i < set.count; i++)
    if (!drain_share(&loop, &from->shares[set.first + (position - set.first + i) % set.count], i == 0,
                     helper))
      return false;
  return true;
}

// The caller cannot close the job unseen between the store to `helped` and the load of `generation`.
static void help(worker *self, int number) {
  job *chosen = &self->pool->jobs[number];
  atomic_store(&self->helped, chosen);
  if (atomic_load(&chosen->generation) != self->seen[number].generation ||
      drain_shares(self->pool, chosen, self->seen[number].set, self))
    self->seen[number].is_pending = false;
  atomic_store(&self->helped, NULL);
  wake(&chosen->caller);
}

static void *run_worker(void *argument) {
  worker *self = argument;
  while (!atomic_load(&self->pool->is_stopping)) {
    int number = choose_job(self);
    if (number >= 0)
      help(self, number);
    else
      wait_until(&self->sleeper, has_work, self);
  }
  return NULL;
}

// With more threads than processors, the system places them.
static bool binds_workers(const tv_thread_pool *pool) {
  return pool->size <= pool->topology->processor_count;
}

static int locate_caller(const tv_thread_pool *pool, job *own) {
  int processor = sched_getcpu();
  if (processor == own->caller_processor || !binds_workers(pool))
    return own->caller_position;
  own->caller_processor = processor;
  for (int i = 0; i < pool->topology->processor_count; i++)
    if (pool->topology->processors[i].id == processor)
      own->caller_position = tv_topology_worker_position(pool->topology, i, pool->size);
  return own->caller_position;
}

typedef struct {
  const worker *helper;
  const job *job;
} departure;

static bool has_left(void *context) {
  const departure *awaited = context;
  return atomic_load(&awaited->helper->helped) != awaited->job;
}

static void run_job(tv_thread_pool *pool, job *own, const parallel_loop *loop, int threads) {
  int position = locate_caller(pool, own);
  tv_worker_range positions = tv_nearest_worker_positions(pool->positions, pool->size, position, threads);
  worker_set set = {(int16_t)positions.first, (int16_t)positions.count, (int16_t)position, 0};
  fill_shares(loop, &own->shares[set.first], set.count);
  own->loop = *loop;
  atomic_store_explicit(&own->worker_set, set, memory_order_release);
  atomic_fetch_add(&own->generation, 1);
  wake_next_workers(pool, set, position);
  drain_shares(pool, own, set, NULL);
  atomic_fetch_add(&own->generation, 1);
  for (int rank = 1; rank < set.count; rank++)
    wait_until(&own->caller, has_left, &(departure){worker_at(pool, set, rank), own});
}

// More jobs than threads would leave none for workers.
static int most_jobs(const tv_thread_pool *pool) {
  return (int)tv_min(pool->size, MAX_JOBS);
}

// NULL if the list is full.
static job *take_job(tv_thread_pool *pool) {
  for (int i = 0; i < most_jobs(pool); i++) {
    if (atomic_exchange_explicit(&pool->jobs[i].is_taken, true, memory_order_acquire))
      continue;
    int count = atomic_load(&pool->job_count);
    while (count <= i && !atomic_compare_exchange_weak(&pool->job_count, &count, i + 1))
      continue;
    return &pool->jobs[i];
  }
  return NULL;
}

void tv_parallel_for_workers(tv_thread_pool *pool, int64_t threads, int64_t count, int64_t grain,
                             tv_range_function *function, void *context) {
  threads = tv_min(threads, pool->size);
  parallel_loop loop = {function, context, 0, count, tv_max(grain, count / INT32_MAX + 1)};
  while (threads > 1 && count - loop.begin > loop.grain) {
    int set_size = (int)tv_min(threads, grain_count(&loop));
    if (pool->is_simulated) {
      tv_simulate_loop(set_size, count, loop.grain, function, context);
      return;
    }
    job *own = take_job(pool);
    if (own) {
      run_job(pool, own, &loop, set_size);
      atomic_store_explicit(&own->is_taken, false, memory_order_release);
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
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = 0;
  for (int i = 0; i < pool->size; i++) {
    error = pthread_create(&pool->workers[i].thread, NULL, run_worker, &pool->workers[i]);
    if (error)
      break;
    pool->started_count++;
    pthread_setname_np(pool->workers[i].thread, "trivet-worker");
    if (binds_workers(pool))
      tv_topology_bind(pool->topology, pool->workers[i].thread, i, pool->size);
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error)
    return tv_error(TV_RESOURCE_EXHAUSTED, "cannot start %d threads (%s); ask for fewer with TRIVET_THREADS",
                    pool->size, strerror(error));
  return NULL;
}

static tv_status *set_up_workers(tv_thread_pool *pool) {
  size_t size = (size_t)pool->size, share_count = size * (size_t)most_jobs(pool);
  pool->shares = aligned_alloc(CACHE_LINE, share_count * sizeof(share));
  pool->workers = aligned_alloc(CACHE_LINE, size * sizeof(worker));
  pool->positions = calloc(size, sizeof(tv_neighbourhood));
  if (!pool->shares || !pool->workers || !pool->positions)
    return tv_out_of_memory();
  tv_topology_neighbourhoods(pool->topology, pool->size, pool->positions);
  const sleeper awake = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
  for (size_t i = 0; i < share_count; i++)
    atomic_init(&pool->shares[i].range, 0);
  for (int i = 0; i < most_jobs(pool); i++)
    pool->jobs[i] = (job){.shares = &pool->shares[(size_t)i * size],
                          .caller_processor = -1,
                          .caller_position = i,
                          .caller = awake};
  for (int i = 0; i < pool->size; i++)
    pool->workers[i] = (worker){.sleeper = awake, .pool = pool, .position = i};
  return start_workers(pool);
}

static tv_status *create(const tv_topology *topology, int size, bool is_simulated,
                         tv_thread_pool **out_pool) {
  tv_thread_pool *pool = aligned_alloc(CACHE_LINE, sizeof *pool);
  if (!pool)
    return tv_out_of_memory();
  *pool = (tv_thread_pool){.job_count = 1, .is_simulated = is_simulated, .size = size, .topology = topology};
  tv_status *status = size > 1 && !is_simulated ? set_up_workers(pool) : NULL;
  if (status)
    tv_thread_pool_destroy(pool);
  else
    *out_pool = pool;
  return status;
}

tv_status *tv_thread_pool_create(const tv_topology *topology, int thread_count, tv_thread_pool **out_pool) {
  *out_pool = NULL;
  if (thread_count < 0 || thread_count > MAX_THREADS)
    return tv_error(TV_INVALID_ARGUMENT, "cannot use %d threads; ask for 1 to %d, or 0 for one on each core",
                    thread_count, MAX_THREADS);
  return create(topology, thread_count ? thread_count : topology->default_thread_count, false, out_pool);
}

tv_status *tv_thread_pool_create_simulated(int thread_count, tv_thread_pool **out_pool) {
  *out_pool = NULL;
  if (thread_count < 1 || thread_count > TV_MAX_SIMULATED_THREADS)
    return tv_error(TV_INVALID_ARGUMENT, "cannot simulate %d threads; ask for 1 to %d", thread_count,
                    TV_MAX_SIMULATED_THREADS);
  return create(NULL, thread_count, true, out_pool);
}

void tv_thread_pool_destroy(tv_thread_pool *pool) {
  if (!pool)
    return;
  atomic_store(&pool->is_stopping, true);
  for (int i = 0; i < pool->started_count; i++) {
    wake(&pool->workers[i].sleeper);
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

bool tv_thread_pool_is_simulated(const tv_thread_pool *pool) {
  return pool && pool->is_simulated;
}
