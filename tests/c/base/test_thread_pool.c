// The pool's loops cover every item once, under any number of callers, and its workers keep out of the way.
#include "base/os/simulated_loop.h"
#include "tests/c/support/backend_fixture.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

static tv_topology *topology;

static tv_thread_pool *create_pool(int thread_count) {
  tv_thread_pool *pool;
  expect_success(tv_thread_pool_create(topology, thread_count, &pool));
  return pool;
}

// Not atomic, so that the thread sanitizer sees whether the pool orders one loop before the next.
static void count_visits(void *context, int64_t begin, int64_t end) {
  int *visits = context;
  for (int64_t i = begin; i < end; i++)
    visits[i]++;
}

static void every_item_is_visited_once(void **state) {
  (void)state;
  enum { ROOM = 1100 };
  static const int counts[] = {0, 1, 2, 3, 7, 64, 1000};
  static const int grains[] = {0, 1, 3, 999, 5000};
  for (int threads = 1; threads <= 5; threads++) {
    tv_thread_pool *pool = create_pool(threads);
    assert_int_equal(tv_thread_pool_size(pool), threads);
    for (int c = 0; c < TV_COUNT_OF(counts); c++) {
      int visits[ROOM] = {0};
      for (int g = 0; g < TV_COUNT_OF(grains); g++)
        tv_parallel_for(pool, counts[c], grains[g], count_visits, visits);
      for (int i = 0; i < ROOM; i++)
        assert_int_equal(visits[i], i < counts[c] ? TV_COUNT_OF(grains) : 0);
    }
    tv_thread_pool_destroy(pool);
  }
}

static void add_length(void *context, int64_t begin, int64_t end) {
  atomic_fetch_add((_Atomic int64_t *)context, end - begin);
}

static void counts_may_exceed_32_bits(void **state) {
  (void)state;
  tv_thread_pool *pool = create_pool(3);
  _Atomic int64_t total = 0;
  int64_t count = (INT64_C(1) << 45) + 11;
  tv_parallel_for(pool, count, 1, add_length, &total);
  assert_int_equal(total, count);
  tv_thread_pool_destroy(pool);
}

enum { CALLERS = 4, ROUNDS = 300, OUTER = 6, INNER = 40 };

typedef struct {
  tv_thread_pool *pool;
  pthread_t thread;
  int visits[OUTER][INNER];
} caller;

static void start_inner_loops(void *context, int64_t begin, int64_t end) {
  caller *self = context;
  for (int64_t i = begin; i < end; i++)
    tv_parallel_for(self->pool, INNER, 1, count_visits, self->visits[i]);
}

static void *call_repeatedly(void *argument) {
  caller *self = argument;
  for (int round = 0; round < ROUNDS; round++)
    tv_parallel_for(self->pool, OUTER, 1, start_inner_loops, self);
  return NULL;
}

static void callers_share_the_pool_and_loops_nest(void **state) {
  (void)state;
  tv_thread_pool *pool = create_pool(3);
  static caller callers[CALLERS];
  for (int c = 0; c < CALLERS; c++) {
    callers[c].pool = pool;
    assert_int_equal(pthread_create(&callers[c].thread, NULL, call_repeatedly, &callers[c]), 0);
  }
  for (int c = 0; c < CALLERS; c++) {
    pthread_join(callers[c].thread, NULL);
    for (int i = 0; i < OUTER * INNER; i++)
      assert_int_equal(callers[c].visits[i / INNER][i % INNER], ROUNDS);
  }
  tv_thread_pool_destroy(pool);
}

typedef struct {
  pthread_t caller;
  pthread_barrier_t barrier;
  sigset_t blocked;
  cpu_set_t affinity;
} rendezvous;

// The barrier holds the caller in one item, so the worker must take the other.
static void observe_worker(void *context, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  rendezvous *m = context;
  if (!pthread_equal(pthread_self(), m->caller)) {
    pthread_sigmask(SIG_SETMASK, NULL, &m->blocked);
    sched_getaffinity(0, sizeof m->affinity, &m->affinity);
  }
  pthread_barrier_wait(&m->barrier);
}

static void the_worker_blocks_signals_and_avoids_the_callers_core(void **state) {
  (void)state;
  if (topology->processor_count < 2)
    skip();
  tv_thread_pool *pool = create_pool(2);
  rendezvous m = {.caller = pthread_self()};
  pthread_barrier_init(&m.barrier, NULL, 2);
  cpu_set_t original, own;
  sched_getaffinity(0, sizeof original, &original);
  for (int turn = 0; turn < 2 * topology->processor_count; turn++) {
    size_t processor = (size_t)topology->processors[turn % topology->processor_count].id;
    CPU_ZERO(&own);
    CPU_SET(processor, &own);
    assert_int_equal(sched_setaffinity(0, sizeof own, &own), 0);
    tv_parallel_for(pool, 2, 1, observe_worker, &m);
    assert_true(CPU_COUNT(&m.affinity) > 0 && !CPU_ISSET(processor, &m.affinity));
    assert_true(sigismember(&m.blocked, SIGINT));
  }
  sched_setaffinity(0, sizeof original, &original);
  pthread_sigmask(SIG_SETMASK, NULL, &m.blocked);
  assert_false(sigismember(&m.blocked, SIGINT));
  pthread_barrier_destroy(&m.barrier);
  tv_thread_pool_destroy(pool);
}

enum { MANY_CORES = 96 };

typedef struct {
  pthread_barrier_t barrier;
  atomic_int thread_count;
  int number;
} roll_call;

static void answer_roll_call(void *context, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  static _Thread_local int last_answered;
  roll_call *call = context;
  if (last_answered == call->number)
    return;
  last_answered = call->number;
  atomic_fetch_add(&call->thread_count, 1);
  pthread_barrier_wait(&call->barrier);
}

// The barrier holds each thread in its first item, so the loop ends only if the whole worker set is woken.
static void a_large_machine_wakes_just_the_worker_set(void **state) {
  (void)state;
  static const int set_sizes[] = {2, MANY_CORES, 5, 10, 80, 24, 25, 1};
  tv_topology *machine;
  tv_thread_pool *pool;
  expect_success(tv_topology_create_synthetic("package:2 numa:2 l3:3 core:8 pu:2", &machine));
  expect_success(tv_thread_pool_create(machine, 0, &pool));
  assert_int_equal(tv_thread_pool_size(pool), MANY_CORES);
  for (int i = 0; i < TV_COUNT_OF(set_sizes); i++) {
    roll_call call = {.number = i + 1};
    pthread_barrier_init(&call.barrier, NULL, (unsigned)set_sizes[i]);
    tv_parallel_for_workers(pool, set_sizes[i], 1000, 1, answer_roll_call, &call);
    assert_int_equal(call.thread_count, set_sizes[i]);
    pthread_barrier_destroy(&call.barrier);

    int visits[1000] = {0};
    for (int threads = 1; threads <= MANY_CORES; threads++)
      tv_parallel_for_workers(pool, threads, TV_COUNT_OF(visits), 1, count_visits, visits);
    for (int item = 0; item < TV_COUNT_OF(visits); item++)
      assert_int_equal(visits[item], MANY_CORES);
  }
  tv_thread_pool_destroy(pool);
  tv_topology_destroy(machine);
}

enum { HELD_CALLERS = 3 };

typedef struct {
  tv_thread_pool *pool;
  pthread_t thread;
  atomic_bool has_worker;
  atomic_int *served_count;
  int visits[1 << 12];
} held_caller;

// A caller stays in its first range until every loop has had a worker, so all the loops are open at once.
// Workers only pause, so that they are still busy with one loop when the next opens.
static void wait_for_all_to_be_served(void *context, int64_t begin, int64_t end) {
  held_caller *self = context;
  bool is_caller = pthread_equal(pthread_self(), self->thread);
  if (!is_caller && !atomic_exchange(&self->has_worker, true))
    ++*self->served_count;
  for (int wait = 0; *self->served_count < HELD_CALLERS && (is_caller || wait < 1); wait++)
    nanosleep(&(struct timespec){.tv_nsec = 1000 * 1000}, NULL);
  count_visits(self->visits, begin, end);
}

static void *call_once(void *argument) {
  held_caller *self = argument;
  self->thread = pthread_self();
  tv_parallel_for(self->pool, TV_COUNT_OF(self->visits), 1, wait_for_all_to_be_served, self);
  return NULL;
}

static void concurrent_callers_all_get_workers(void **state) {
  (void)state;
  tv_thread_pool *pool = create_pool(20);
  for (int round = 0; round < 10; round++) {
    static held_caller callers[HELD_CALLERS];
    pthread_t threads[HELD_CALLERS];
    atomic_int served_count = 0;
    for (int c = 0; c < HELD_CALLERS; c++) {
      callers[c] = (held_caller){.pool = pool, .served_count = &served_count};
      assert_int_equal(pthread_create(&threads[c], NULL, call_once, &callers[c]), 0);
    }
    for (int c = 0; c < HELD_CALLERS; c++) {
      pthread_join(threads[c], NULL);
      assert_true(callers[c].has_worker);
      for (int i = 0; i < TV_COUNT_OF(callers[c].visits); i++)
        assert_int_equal(callers[c].visits[i], 1);
    }
  }
  tv_thread_pool_destroy(pool);
}

static void a_simulated_pool_tallies_its_outermost_loops(void **state) {
  (void)state;
  static caller self;
  expect_success(tv_thread_pool_create_simulated(4, &self.pool));
  tv_parallel_for(self.pool, OUTER, 1, start_inner_loops, &self);
  for (int i = 0; i < OUTER * INNER; i++)
    assert_int_equal(self.visits[i / INNER][i % INNER], 1);
  tv_loop_tally tally = tv_take_loop_tally();
  assert_true(tally.loops == 1 && tally.threads == 4 && tally.grains == OUTER);
  assert_true(tally.longest_thread_nanoseconds <= tally.nanoseconds);
  assert_int_equal(tv_take_loop_tally().loops, 0);
  tv_thread_pool_destroy(self.pool);
}

static void a_senseless_thread_count_is_refused(void **state) {
  (void)state;
  tv_thread_pool *pool;
  expect_error(tv_thread_pool_create(topology, -1, &pool), TV_INVALID_ARGUMENT, "-1 threads");
  expect_error(tv_thread_pool_create(topology, 1 << 20, &pool), TV_INVALID_ARGUMENT, "ask for 1 to");
  expect_error(tv_thread_pool_create_simulated(257, &pool), TV_INVALID_ARGUMENT, "ask for 1 to 256");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_item_is_visited_once),
      cmocka_unit_test(counts_may_exceed_32_bits),
      cmocka_unit_test(callers_share_the_pool_and_loops_nest),
      cmocka_unit_test(the_worker_blocks_signals_and_avoids_the_callers_core),
      cmocka_unit_test(a_large_machine_wakes_just_the_worker_set),
      cmocka_unit_test(concurrent_callers_all_get_workers),
      cmocka_unit_test(a_simulated_pool_tallies_its_outermost_loops),
      cmocka_unit_test(a_senseless_thread_count_is_refused),
  };
  expect_success(tv_topology_create(&topology));
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  tv_topology_destroy(topology);
  return failures;
}
