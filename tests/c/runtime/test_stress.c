// Sixteen threads compile, run, donate, copy and delete on one client, and share their buffers and
// executables. Every answer must be right, and the only error is that another thread took the thing away
// first. `test_stress SECONDS` goes on for that long.
#include "base/os/clock.h"
#include "tests/c/support/affine_program.h"
#include "tests/c/support/grid_host.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
  THREADS = 16,
  LEAST_STEPS = 150,
  CPUS = 2,
  DEVICES = PARTICIPANTS,
  SLOTS = 3,
  SIZES = 2,
  LARGE = 1 << 17
};
static const char *const device_list = TRIVET_TEST_OPENCL ? "cpu:2,opencl:0*2" : "cpu:4";
static const int counts[SIZES] = {16, LARGE}; // work for the caller's thread, and for the pool

// The locks keep only a handle from being destroyed while it is used. Deletions and donations race freely.
typedef struct {
  pthread_rwlock_t lock;
  PJRT_Buffer *handle;
  float value; // of every element
} shared_buffer;

typedef struct {
  pthread_rwlock_t lock;
  PJRT_LoadedExecutable *handle;
  affine form;
} shared_executable;

static struct {
  PJRT_Client *client;
  PJRT_LoadedExecutable *sum_over_devices;
  int64_t deadline;
  shared_buffer buffers[DEVICES][SIZES][SLOTS];
  shared_executable executables[2][SIZES][SLOTS]; // for the CPU, and for OpenCL
  atomic_long compilations, answers, lost_races;
} all;

typedef struct {
  pthread_t thread;
  unsigned seed;
  int device, size; // of its present step
  float values[LARGE];
} worker;

static int below(worker *self, int limit) {
  return rand_r(&self->seed) % limit;
}

static bool wins_race(PJRT_Error *error) {
  if (!error)
    return true;
  char message[1024];
  tv_pjrt_take_error(GetPjrtApi(), error, message, sizeof message);
  if (!strstr(message, "deleted") && !strstr(message, "locked"))
    fail_msg("%s", message);
  all.lost_races++;
  return false;
}

static void expect_filled(const worker *self, const float *values, float expected) {
  for (int i = 0; i < counts[self->size]; i++)
    if (values[i] != expected)
      fail_msg("element %d on device %d is %g, not %g", i, self->device, values[i], expected);
  all.answers++;
}

// Sometimes lets go of the buffer while it is still being made.
static void check_and_destroy(worker *self, PJRT_Buffer *buffer, float expected) {
  if (below(self, 4)) {
    expect_success(try_download(buffer, self->values, (size_t)counts[self->size] * sizeof(float)));
    expect_filled(self, self->values, expected);
  }
  destroy_buffer(buffer);
}

// Its multiples are exact in f32.
static float fill_at_random(worker *self) {
  float value = (float)(1 + below(self, 32));
  for (int i = 0; i < counts[self->size]; i++)
    self->values[i] = value;
  return value;
}

static void replace_buffer(worker *self, shared_buffer *shared) {
  float value = fill_at_random(self);
  PJRT_Buffer *made = upload_floats(place_of(all.client, self->device), self->values, counts[self->size]);
  pthread_rwlock_wrlock(&shared->lock);
  PJRT_Buffer *old = shared->handle;
  shared->handle = made;
  shared->value = value;
  pthread_rwlock_unlock(&shared->lock);
  if (old)
    destroy_buffer(old);
}

// OpenCL gets few distinct programs, since a driver needs a good part of a second for each.
static void replace_executable(worker *self, shared_executable *shared) {
  affine form = {counts[self->size], self->device < CPUS ? 2 + below(self, 100000) : 2, below(self, 3) == 0};
  PJRT_LoadedExecutable *made;
  expect_success(try_compile_affine(all.client, form, &made));
  all.compilations++;
  pthread_rwlock_wrlock(&shared->lock);
  PJRT_LoadedExecutable *old = shared->handle;
  shared->handle = made;
  shared->form = form;
  pthread_rwlock_unlock(&shared->lock);
  if (old)
    destroy_executable(old);
}

static void execute(worker *self, const shared_buffer *argument, shared_executable *shared) {
  pthread_rwlock_rdlock(&shared->lock);
  call made = {.executable = shared->handle,
               .arguments = {argument->handle},
               .device = place_of(all.client, self->device).device};
  float expected = affine_answer(shared->form, argument->value);
  bool has_started = wins_race(try_execute(&made));
  if (below(self, 64) == 0)
    expect_success(CALL(LoadedExecutable_Delete, .executable = shared->handle));
  pthread_rwlock_unlock(&shared->lock);
  if (has_started)
    check_and_destroy(self, made.outputs[0], expected);
}

static void copy_elsewhere(worker *self, const shared_buffer *shared) {
  place other = place_of(all.client, (self->device + 1 + below(self, DEVICES - 1)) % DEVICES);
  PJRT_Buffer_CopyToDevice_Args args =
      ARGS(Buffer_CopyToDevice, .buffer = shared->handle, .dst_device = other.device);
  if (wins_race(GetPjrtApi()->PJRT_Buffer_CopyToDevice(&args)))
    check_and_destroy(self, args.dst_buffer, shared->value);
}

static void read_under_lock(worker *self, const shared_buffer *shared) {
  float *values;
  if (!wins_race(try_lock(shared->handle, PJRT_Trivet_LockMode_Read, &values)))
    return;
  expect_filled(self, values, shared->value);
  expect_success(unlock(shared->handle));
}

static void use_buffer(worker *self, shared_buffer *shared, shared_executable *executable) {
  int choice = below(self, 12);
  pthread_rwlock_rdlock(&shared->lock);
  if (choice == 0)
    expect_success(CALL(Buffer_Delete, .buffer = shared->handle));
  else if (choice == 1)
    read_under_lock(self, shared);
  else if (choice == 2)
    copy_elsewhere(self, shared);
  else
    execute(self, shared, executable);
  pthread_rwlock_unlock(&shared->lock);
}

// Calls from several threads must not rendezvous with each other's participants, in whichever order the
// devices get them.
static void run_on_all_devices(void) {
  grid_call made = prepare_call(all.client, 2);
  start_all(&made, all.sum_over_devices);
  for (int participant = 0; participant < PARTICIPANTS; participant++)
    expect_output(&made, participant, (float[]){100, 104}, 2);
  end_call(&made);
  all.answers++;
}

static shared_buffer *buffer_in(const worker *self, int slot) {
  return &all.buffers[self->device][self->size][slot];
}

static shared_executable *executable_in(const worker *self, int slot) {
  return &all.executables[self->device >= CPUS][self->size][slot];
}

static void *work(void *context) {
  worker *self = context;
  for (int64_t step = 0; step < LEAST_STEPS || tv_nanoseconds() < all.deadline; step++) {
    self->device = below(self, DEVICES);
    self->size = below(self, 8) == 0;
    shared_buffer *buffer = buffer_in(self, below(self, SLOTS));
    shared_executable *executable = executable_in(self, below(self, SLOTS));
    int choice = below(self, 12);
    if (choice == 0)
      replace_executable(self, executable);
    else if (choice == 1)
      run_on_all_devices();
    else if (choice <= 4)
      replace_buffer(self, buffer);
    else
      use_buffer(self, buffer, executable);
  }
  return NULL;
}

static void open_slot(worker *self, int slot) {
  pthread_rwlock_init(&buffer_in(self, slot)->lock, NULL);
  replace_buffer(self, buffer_in(self, slot));
  if (self->device % CPUS == 0) {
    pthread_rwlock_init(&executable_in(self, slot)->lock, NULL);
    replace_executable(self, executable_in(self, slot));
  }
}

static void close_slot(worker *self, int slot) {
  destroy_buffer(buffer_in(self, slot)->handle);
  if (self->device % CPUS == 0)
    destroy_executable(executable_in(self, slot)->handle);
}

static void visit_slots(worker *self, void (*visit)(worker *self, int slot)) {
  for (self->device = 0; self->device < DEVICES; self->device++)
    for (self->size = 0; self->size < SIZES; self->size++)
      for (int slot = 0; slot < SLOTS; slot++)
        visit(self, slot);
}

static void racing_threads_get_right_answers(void **state) {
  static worker workers[THREADS];
  place first = open_place(device_list, NULL, NULL);
  all.client = first.client;
  visit_slots(&workers[0], open_slot);
  all.sum_over_devices = compile_grid(all.client, SUM_OF_ALL(2));
  all.deadline = tv_nanoseconds() + *(int64_t *)*state * 1000 * 1000 * 1000;
  for (int i = 0; i < THREADS; i++) {
    workers[i].seed = (unsigned)i + 1;
    assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
  }
  for (int i = 0; i < THREADS; i++)
    pthread_join(workers[i].thread, NULL);
  visit_slots(&workers[0], close_slot);
  destroy_executable(all.sum_over_devices);
  close_place(first);
  print_message("%ld compilations, %ld answers, %ld lost races\n", (long)all.compilations, (long)all.answers,
                (long)all.lost_races);
  assert_true(all.answers > LEAST_STEPS && all.lost_races > 0);
}

int main(int count, char **words) {
  setenv("CMOCKA_TEST_ABORT", "1", true); // so that any thread may fail the test
  int64_t seconds = count > 1 ? strtol(words[1], NULL, 10) : 0;
  const struct CMUnitTest tests[] = {cmocka_unit_test_prestate(racing_threads_get_right_answers, &seconds)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
