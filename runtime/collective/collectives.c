// Shared-memory collectives. After the rendezvous, each participant reads what it needs directly from its
// peers' memory: with the host's threads, or with its device's copy commands. In an all-reduce, each reduces
// one slice and writes it to all results.
#include "runtime/collective/collectives.h"

#include "base/os/thread_pool.h"
#include "device/reduction.h"
#include "program/plan/traffic.h"
#include "runtime/collective/remote_collectives.h"
#include "runtime/collective/rendezvous.h"
#include "runtime/device_list.h"
#include "runtime/execute/host_call.h"

#include <stdlib.h>
#include <string.h>

enum {
  // Up to this many bytes over all participants, one thread is quicker than a second synchronization.
  MOST_UNSHARED_BYTES = 32 << 10,
  MOST_UNSHARED_BYTES_ON_FEW_CORES = 1 << 20,
  LINE = TV_CACHE_LINE_BYTES,
  BYTES_PER_THREAD = 128 << 10,
  GRAIN_LINES = 512,
};

typedef struct {
  tv_rendezvous_arrival arrival;
  tv_device *device;
  // If set, the instance's `data` point to tv_address values instead of host memory, except for a ragged
  // table.
  bool is_direct;
} exchange;

// A strided range of an array: runs of `run_bytes`, `stride` apart.
typedef struct {
  void *array;
  int64_t start, run_bytes, stride;
} part;

// One participant's work on one pair of arrays.
typedef struct {
  const exchange *owner;
  const tv_collective_instance *instance;
  int rank, operand;
  int64_t first_byte, end_byte;
} share;

static int64_t array_bytes(const tv_collective_instance *instance, int index) {
  return instance->call->arrays.items[index].bytes;
}

static part whole_array(const tv_collective_instance *instance, int rank, int index) {
  return (part){instance->data[rank][index], 0, array_bytes(instance, index), 0};
}

static part part_of_array(const tv_collective_instance *instance, int rank, int index, int number) {
  const tv_collective *collective = &instance->collective;
  int64_t stride =
      array_bytes(instance, index) / (index ? collective->result_runs : collective->operand_runs);
  // A gather's result has room for the largest group.
  int64_t run_bytes = collective->kind == TV_ALL_GATHER ? array_bytes(instance, 0) / collective->result_runs
                                                        : stride / instance->group.size;
  return (part){instance->data[rank][index], number * run_bytes, run_bytes, stride};
}

static int64_t offset_in(const part *bytes, int64_t place) {
  return bytes->start + place / bytes->run_bytes * bytes->stride + place % bytes->run_bytes;
}

static int64_t rest_of_run(const part *bytes, int64_t place) {
  return bytes->run_bytes - place % bytes->run_bytes;
}

static tv_address device_address(const void *array, int64_t offset) {
  const tv_address *start = array;
  return (tv_address){start->handle, start->offset + offset};
}

static tv_status *copy_bytes(const exchange *self, void *to, int64_t to_offset, const void *from,
                             int64_t from_offset, int64_t bytes) {
  if (self->is_direct)
    return self->device->functions->copy(self->device, device_address(to, to_offset),
                                         device_address(from, from_offset), bytes);
  memcpy((char *)to + to_offset, (const char *)from + from_offset, (size_t)bytes);
  return NULL;
}

static tv_status *copy_part(const exchange *self, part to, part from, int64_t begin, int64_t end) {
  for (int64_t length; begin < end; begin += length) {
    length = tv_min(end - begin, tv_min(rest_of_run(&to, begin), rest_of_run(&from, begin)));
    TV_TRY(copy_bytes(self, to.array, offset_in(&to, begin), from.array, offset_in(&from, begin), length));
  }
  return NULL;
}

static tv_status *clear_bytes(const exchange *self, void *array, int64_t begin, int64_t end) {
  if (!self->is_direct) {
    memset((char *)array + begin, 0, (size_t)(end - begin));
    return NULL;
  }
  void *zeros = calloc(1, (size_t)(end - begin));
  if (!zeros)
    return tv_out_of_memory();
  tv_status *status =
      self->device->functions->write(self->device, device_address(array, begin), zeros, end - begin);
  free(zeros);
  return status;
}

static void reduce(const share *work, int64_t begin, int64_t end) {
  const tv_collective_instance *instance = work->instance;
  bool is_for_all = instance->collective.kind == TV_ALL_REDUCE;
  int size = instance->group.size, result = instance->call->operand_count + work->operand;
  const void *inputs[TV_MAX_DEVICES];
  void *outputs[TV_MAX_DEVICES];
  for (int rank = 0; rank < size; rank++) {
    inputs[rank] = instance->data[rank][work->operand];
    outputs[rank] = instance->data[is_for_all ? rank : work->rank][result];
  }
  tv_reduction reduction = {
      instance->collective.reducer, instance->call->arrays.items[result].element, inputs, size, outputs,
      is_for_all ? size : 1};
  part from =
      is_for_all ? whole_array(instance, 0, work->operand) : part_of_array(instance, 0, 0, work->rank);
  for (int64_t length; begin < end; begin += length) {
    length = tv_min(end - begin, rest_of_run(&from, begin));
    tv_reduce_arrays(&reduction, offset_in(&from, begin), begin, length);
  }
}

// Participants start with different peers, so that they do not all read the same memory at once.
static tv_status *collect(const share *work, int64_t begin, int64_t end) {
  const tv_collective_instance *instance = work->instance;
  for (int i = 0; i < instance->group.size; i++) {
    int peer = (work->rank + i) % instance->group.size;
    part from = instance->collective.kind == TV_ALL_GATHER ? whole_array(instance, peer, 0)
                                                           : part_of_array(instance, peer, 0, work->rank);
    TV_TRY(copy_part(work->owner, part_of_array(instance, work->rank, 1, peer), from, begin, end));
  }
  return NULL;
}

static tv_status *receive(const share *work, int64_t begin, int64_t end) {
  const tv_collective_instance *instance = work->instance;
  int64_t source = instance->collective.sources[instance->group.participants[work->rank]];
  void *result = instance->data[work->rank][1];
  return source < 0 ? clear_bytes(work->owner, result, begin, end)
                    : copy_bytes(work->owner, result, begin, instance->data[source][0], begin, end - begin);
}

static tv_status *do_bytes(const share *work, int64_t begin, int64_t end) {
  switch (work->instance->collective.kind) {
  case TV_ALL_REDUCE:
  case TV_REDUCE_SCATTER:
    reduce(work, begin, end);
    return NULL;
  case TV_ALL_GATHER:
  case TV_ALL_TO_ALL:
    return collect(work, begin, end);
  default:
    return receive(work, begin, end);
  }
}

// Only a device's commands can fail.
static void do_lines(void *context, int64_t begin, int64_t end) {
  const share *work = context;
  tv_status_free(
      do_bytes(work, work->first_byte + begin * LINE, tv_min(work->first_byte + end * LINE, work->end_byte)));
}

static tv_status *do_share(share work) {
  int64_t bytes = work.end_byte - work.first_byte;
  int64_t threads = bytes / (BYTES_PER_THREAD / work.instance->group.size);
  tv_thread_pool *pool = work.owner->device->pool;
  if (!pool || threads < 2)
    return do_bytes(&work, work.first_byte, work.end_byte);
  tv_parallel_for_workers(pool, threads, tv_ceil_divide(bytes, LINE), GRAIN_LINES, do_lines, &work);
  return NULL;
}

static tv_status *all_reduce(const exchange *self, int rank) {
  const tv_collective_instance *instance = &self->arrival.instance;
  for (int i = 0; i < instance->call->operand_count; i++) {
    int64_t bytes = array_bytes(instance, i);
    int64_t slice =
        rank == TV_ALL_RANKS ? bytes : tv_round_up(tv_ceil_divide(bytes, instance->group.size), LINE);
    int64_t first = tv_min(tv_max(rank, 0) * slice, bytes);
    TV_TRY(do_share((share){self, instance, rank, i, first, tv_min(first + slice, bytes)}));
  }
  return NULL;
}

static tv_status *receive_ragged(const exchange *self, int rank) {
  const tv_collective_instance *instance = &self->arrival.instance;
  void *result = instance->data[rank][TV_RAGGED_RESULT];
  TV_TRY(copy_bytes(self, result, 0, instance->data[rank][TV_RAGGED_START], 0,
                    array_bytes(instance, TV_RAGGED_RESULT)));
  for (int peer = 0; peer < instance->group.size; peer++) {
    for (int64_t i = 0; i < tv_ragged_slice_count(instance); i++) {
      tv_ragged_slice slice;
      TV_TRY(tv_find_ragged_slice(instance, peer, rank, i, &slice));
      TV_TRY(copy_bytes(self, result, slice.result_offset, instance->data[peer][TV_RAGGED_ROWS],
                        slice.operand_offset, slice.bytes));
    }
  }
  return NULL;
}

static tv_status *fill_result(const exchange *self, int rank) {
  const tv_collective_instance *instance = &self->arrival.instance;
  tv_collective_kind kind = instance->collective.kind;
  if (kind == TV_RAGGED_ALL_TO_ALL)
    return receive_ragged(self, rank);
  bool is_split = kind == TV_REDUCE_SCATTER || kind == TV_ALL_TO_ALL;
  return do_share(
      (share){self, instance, rank, 0, 0, array_bytes(instance, 0) / (is_split ? instance->group.size : 1)});
}

static tv_status *work_for(const tv_rendezvous_arrival *arrival, int rank) {
  const exchange *self = (const exchange *)arrival;
  if (arrival->instance.collective.kind == TV_ALL_REDUCE)
    return all_reduce(self, rank);
  tv_status *status = NULL;
  for (int each = 0; each < arrival->instance.group.size && !status; each++)
    if (rank == each || rank == TV_ALL_RANKS)
      status = fill_result(self, each);
  return self->is_direct ? tv_status_first(status, self->device->functions->finish(self->device)) : status;
}

static tv_status *arrive(const tv_frame *frame, const void *context, void *const *data) {
  const tv_step *step = context;
  const tv_placement *placement = frame->placement;
  tv_collective collective = tv_decode_collective(step->call->parameters);
  tv_collective_group group = tv_group_of(&collective, frame->participant_id);
  int64_t bytes =
      tv_max(tv_operand_bytes(step->call), step->call->arrays.items[step->call->operand_count].bytes);
  int64_t most_unshared = placement->has_own_cores ? MOST_UNSHARED_BYTES : MOST_UNSHARED_BYTES_ON_FEW_CORES;
  exchange self = {.arrival = {.instance = {step->call, step->position, collective, group, NULL},
                               .own_data = data,
                               .is_shared = bytes > most_unshared / group.size,
                               .work = work_for},
                   .device = frame->device,
                   .is_direct = placement->copies_directly};
  return tv_rendezvous_wait(frame->participant, &self.arrival);
}

// With peer copies, reductions run as kernels, so only a ragged all-to-all has more than two arrays.
static tv_status *arrive_with_device_addresses(const tv_frame *frame, const tv_step *step) {
  tv_device *device = frame->device;
  void *data[TV_RAGGED_ARRAY_COUNT] = {0};
  for (int i = 0; i < step->places.count; i++)
    data[i] = &frame->addresses[i];
  TV_TRY(device->functions->finish(device));
  if (step->places.count < TV_RAGGED_ARRAY_COUNT)
    return arrive(frame, step, data);
  int64_t bytes = step->call->arrays.items[TV_RAGGED_TABLE].bytes;
  void *table = data[TV_RAGGED_TABLE] = malloc((size_t)bytes);
  if (!table)
    return tv_out_of_memory();
  tv_status *status = device->functions->read(device, table, frame->addresses[TV_RAGGED_TABLE], bytes);
  if (!status)
    status = arrive(frame, step, data);
  free(table);
  return status;
}

tv_status *tv_run_collective(const tv_frame *frame, const tv_step *step) {
  if (tv_spans_processes(frame->placement))
    return tv_start_remote_collective(frame, step, arrive);
  return frame->placement->copies_directly ? arrive_with_device_addresses(frame, step)
                                           : tv_with_host_arrays(frame, step->call, arrive, step);
}
