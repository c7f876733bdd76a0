// A lock waits on the host's thread, so it blocks no device queue.
#include "runtime/buffer/lock.h"

#include "runtime/buffer/borrowed_buffer.h"
#include "runtime/buffer/hold.h"

#include <stdlib.h>

typedef struct tv_lock {
  tv_claim claim;
  tv_hold hold;
  pthread_t thread;
  bool is_held; // the host has its address, and no unlock has begun
  LIST_ENTRY(tv_lock) in_buffer;
} tv_lock;

static void wake_locker(tv_claim *claim) {
  pthread_cond_broadcast(&claim->holds->buffer->device->client->progress);
}

static tv_lock *find_held(tv_buffer *buffer, bool of_this_thread) {
  for (tv_lock *lock = LIST_FIRST(&buffer->locks); lock; lock = LIST_NEXT(lock, in_buffer))
    if (lock->is_held && (!of_this_thread || pthread_equal(lock->thread, pthread_self())))
      return lock;
  return NULL;
}

// The caller holds the client's mutex.
static tv_status *wait_for_grant(tv_client *client, tv_lock *lock) {
  tv_buffer *buffer = lock->hold.buffer;
  if (tv_hold_would_wait(&lock->hold, &lock->claim) && find_held(buffer, true))
    return tv_error(TV_FAILED_PRECONDITION,
                    "this thread has already locked the buffer, and would wait for itself; unlock it first");
  TV_TRY(tv_claim_take(&lock->claim));
  LIST_INSERT_HEAD(&buffer->locks, lock, in_buffer);
  while (lock->claim.waiting_count > 0)
    pthread_cond_wait(&client->progress, &client->mutex);
  return NULL;
}

static void end_lock(tv_client *client, tv_lock *lock) {
  pthread_mutex_lock(&client->mutex);
  LIST_REMOVE(lock, in_buffer);
  tv_claim_release(&lock->claim);
  tv_unlock_and_return_borrowed(client);
  free(lock);
}

static tv_status *show_contents(tv_hold *hold) {
  if (hold->buffer->failure)
    return tv_status_clone(hold->buffer->failure);
  if (hold->is_for_writing)
    TV_TRY(tv_make_writable(hold->buffer));
  return tv_hold_map(hold);
}

tv_status *tv_buffer_lock(tv_buffer *buffer, bool for_writing, void **out_data) {
  tv_client *client = buffer->device->client;
  tv_lock *lock = malloc(sizeof *lock);
  if (!lock)
    return tv_out_of_memory();
  *lock = (tv_lock){.claim = {.holds = &lock->hold, .hold_count = 1, .on_granted = wake_locker},
                    .hold = {.buffer = buffer, .is_for_writing = for_writing},
                    .thread = pthread_self()};

  pthread_mutex_lock(&client->mutex);
  tv_status *status = wait_for_grant(client, lock);
  pthread_mutex_unlock(&client->mutex);
  if (status) {
    free(lock);
    return status;
  }

  status = show_contents(&lock->hold);
  if (status) {
    end_lock(client, lock);
    return status;
  }
  *out_data = lock->hold.mapped;
  pthread_mutex_lock(&client->mutex);
  lock->is_held = true;
  pthread_mutex_unlock(&client->mutex);
  return NULL;
}

tv_status *tv_buffer_unlock(tv_buffer *buffer) {
  tv_client *client = buffer->device->client;
  pthread_mutex_lock(&client->mutex);
  tv_lock *lock = find_held(buffer, true);
  if (!lock)
    lock = find_held(buffer, false);
  if (lock)
    lock->is_held = false;
  pthread_mutex_unlock(&client->mutex);
  if (!lock)
    return tv_error(TV_FAILED_PRECONDITION, "the buffer is not locked; unlock it once for each lock");

  tv_status *status = tv_hold_unmap(&lock->hold);
  end_lock(client, lock);
  return status;
}
