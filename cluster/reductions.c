// All-reduce and reduce-scatter between processes. Local participants are reduced first, so each process
// sends one partial result.
//
// All-reduce is mixed-radix recursive halving and doubling (Rabenseifner's algorithm). It has a level for
// each factor of the process count, on which subgroups of that size exchange data. A subgroup reduce-scatters
// its range, recurses and all-gathers; or, if the range is short, each process reduces all of it in the same
// order. Either way every process ends with the same bits.
#include "cluster/algorithms.h"

#include "base/integers.h"

enum {
  PART_ALIGNMENT = 64,
  LARGEST_UNSPLIT_BYTES = 32 << 10,
  LARGEST_PACKED_BYTES = 128 << 10, // copying more costs more than messages of its own would
  PIECE_BYTES_PER_PARTY = 512 << 10,
  SMALLEST_PIECE_BYTES = 32 << 10,
};

static tv_reduction new_reduction(const tv_exchange_writer *writer, int array, const void **inputs,
                                  int input_count, void *output) {
  return (tv_reduction){.reducer = writer->instance->collective.reducer,
                        .element = writer->instance->call->arrays.items[array].element,
                        .inputs = inputs,
                        .input_count = input_count,
                        .outputs = TV_COPY_ARRAY(&writer->exchange->arena, void *, &output, 1),
                        .output_count = 1};
}

// Gives the reduction of this process's operands: in `room`, or the operand itself if there is only one.
static const char *reduce_here(const tv_exchange_writer *writer, int array, int64_t offset, int64_t bytes,
                               char *room) {
  const tv_numbers *ranks = &tv_own_party(writer->communicator)->ranks;
  if (ranks->count == 1)
    return tv_operand_at(writer, ranks->items[0], array) + offset;
  const void **inputs = TV_NEW_ARRAY(&writer->exchange->arena, const void *, ranks->count);
  for (int i = 0; i < ranks->count; i++)
    inputs[i] = tv_operand_at(writer, ranks->items[i], array) + offset;
  tv_reduction reduction = new_reduction(writer, array, inputs, ranks->count, room);
  tv_add_reduction(writer->exchange, &reduction, bytes);
  return room;
}

static void copy_to_results(const tv_exchange_writer *writer, int array, int64_t offset, int64_t bytes,
                            const char *total) {
  const tv_numbers *ranks = &tv_own_party(writer->communicator)->ranks;
  for (int i = 0; i < ranks->count; i++)
    tv_add_copy(writer->exchange, tv_result_at(writer, ranks->items[i], array) + offset, total, bytes);
}

// This process's range of one piece of an all-reduce, on one level.
typedef struct {
  const tv_exchange_writer *writer;
  int array;      // the piece's first, which has its type
  int64_t origin; // the piece's offset in that
  int level;
  int stride; // between the parties of a subgroup
  const char *share;
  char *total; // may be `share`
  int64_t bytes;
} reduced_range;

typedef struct {
  int size, own_place;
  int64_t part_bytes; // 0 if the range is not split
} subgroup;

static subgroup subgroup_for(const reduced_range *range) {
  const tv_communicator *communicator = range->writer->communicator;
  int size = communicator->factors.items[range->level];
  // On the last level, a pair sends the same bytes whether it splits or not.
  bool is_whole = range->bytes * (size - 1) <= LARGEST_UNSPLIT_BYTES ||
                  (size == 2 && range->level == communicator->factors.count - 1);
  return (subgroup){size, communicator->own_party / range->stride % size,
                    is_whole ? 0 : tv_round_up(tv_ceil_divide(range->bytes, size), PART_ALIGNMENT)};
}

static int process_at(const reduced_range *range, const subgroup *peers, int place) {
  const tv_communicator *communicator = range->writer->communicator;
  return communicator->parties.items[communicator->own_party + (place - peers->own_place) * range->stride]
      .process;
}

static reduced_range part_at(const reduced_range *range, const subgroup *peers, int place) {
  reduced_range part = *range;
  int64_t offset = tv_min(place * peers->part_bytes, range->bytes);
  part.share += offset;
  part.total += offset;
  part.bytes = peers->part_bytes ? tv_min(peers->part_bytes, range->bytes - offset) : range->bytes;
  return part;
}

static void reduce_own_part(const reduced_range *range, const subgroup *peers) {
  tv_exchange *exchange = range->writer->exchange;
  tv_label label = {{range->array, range->origin, range->level}};
  reduced_range own = part_at(range, peers, peers->own_place);
  const void **inputs = TV_NEW_ARRAY(&exchange->arena, const void *, peers->size);
  inputs[peers->own_place] = own.share;
  for (int distance = 1; distance < peers->size; distance++) {
    int place = (peers->own_place + distance) % peers->size;
    reduced_range theirs = part_at(range, peers, place);
    char *room = tv_piece_scratch(exchange, own.bytes);
    inputs[place] = room;
    tv_add_send(exchange, process_at(range, peers, place), label, theirs.share, theirs.bytes);
    tv_add_receive(exchange, process_at(range, peers, place), label, room, own.bytes);
  }
  tv_add_wait(exchange);
  tv_reduction reduction = new_reduction(range->writer, range->array, inputs, peers->size, own.total);
  tv_add_reduction(exchange, &reduction, own.bytes);
}

static void gather_parts(const reduced_range *range, const subgroup *peers) {
  tv_exchange *exchange = range->writer->exchange;
  tv_label label = {{range->array, range->origin, -1 - range->level}};
  reduced_range own = part_at(range, peers, peers->own_place);
  for (int distance = 1; distance < peers->size; distance++) {
    int place = (peers->own_place + distance) % peers->size;
    reduced_range theirs = part_at(range, peers, place);
    tv_add_send(exchange, process_at(range, peers, place), label, own.total, own.bytes);
    tv_add_receive(exchange, process_at(range, peers, place), label, theirs.total, theirs.bytes);
  }
  tv_add_wait(exchange);
}

static void reduce_across(const reduced_range *range) {
  if (range->level == range->writer->communicator->factors.count || !range->bytes)
    return;
  subgroup peers = subgroup_for(range);
  reduce_own_part(range, &peers);
  reduced_range rest = part_at(range, &peers, peers.own_place);
  rest.share = rest.total;
  rest.level++;
  rest.stride *= peers.size;
  reduce_across(&rest);
  if (peers.part_bytes)
    gather_parts(range, &peers);
}

static void all_reduce_in_pieces(const tv_exchange_writer *writer, int array) {
  char *result = tv_result_at(writer, tv_own_party(writer->communicator)->ranks.items[0], array);
  int64_t step = tv_min(TV_PIECE_BYTES, (int64_t)writer->communicator->parties.count * PIECE_BYTES_PER_PARTY);
  for (int64_t offset = 0; offset < tv_bytes_of(writer, array); offset += step) {
    int64_t bytes = tv_min(step, tv_bytes_of(writer, array) - offset);
    tv_begin_piece(writer->exchange);
    const char *share = reduce_here(writer, array, offset, bytes, result + offset);
    reduce_across(&(reduced_range){writer, array, offset, 0, 1, share, result + offset, bytes});
    copy_to_results(writer, array, offset, bytes, result + offset);
  }
}

static void all_reduce_packed(const tv_exchange_writer *writer, int first, int end, int64_t pack_bytes) {
  tv_begin_piece(writer->exchange);
  char *pack = tv_piece_scratch(writer->exchange, pack_bytes), *room = pack;
  for (int array = first; array < end; room += tv_bytes_of(writer, array++)) {
    int64_t bytes = tv_bytes_of(writer, array);
    tv_add_copy(writer->exchange, room, reduce_here(writer, array, 0, bytes, room), bytes);
  }
  reduce_across(&(reduced_range){writer, first, 0, 0, 1, pack, pack, pack_bytes});
  for (int array = first; array < end; pack += tv_bytes_of(writer, array++))
    copy_to_results(writer, array, 0, tv_bytes_of(writer, array), pack);
}

void tv_write_all_reduce(const tv_exchange_writer *writer) {
  const tv_host_call *call = writer->instance->call;
  const tv_plan_array *arrays = call->arrays.items;
  for (int first = 0, end; first < call->operand_count; first = (int)tv_max(end, first + 1)) {
    int64_t pack_bytes = 0;
    for (end = first; end < call->operand_count && arrays[end].element == arrays[first].element &&
                      arrays[end].bytes <= tv_min(LARGEST_PACKED_BYTES, TV_PIECE_BYTES - pack_bytes);
         end++)
      pack_bytes += arrays[end].bytes;
    if (end - first > 1)
      all_reduce_packed(writer, first, end, pack_bytes);
    else
      all_reduce_in_pieces(writer, first);
  }
}

// The same stretch of every rank's part of one array.
typedef struct {
  int array;
  int64_t part_bytes, offset, bytes;
} scattered_piece;

static const char *share_for(const tv_exchange_writer *writer, const scattered_piece *piece, int rank) {
  bool is_alone = tv_own_party(writer->communicator)->ranks.count == 1;
  return reduce_here(writer, piece->array, rank * piece->part_bytes + piece->offset, piece->bytes,
                     is_alone ? NULL : tv_piece_scratch(writer->exchange, piece->bytes));
}

static tv_reduction collect_shares(const tv_exchange_writer *writer, const scattered_piece *piece, int rank) {
  const tv_communicator *communicator = writer->communicator;
  const void **inputs = TV_NEW_ARRAY(&writer->exchange->arena, const void *, communicator->parties.count);
  inputs[communicator->own_party] = share_for(writer, piece, rank);
  for (int distance = 1; distance < communicator->parties.count; distance++) {
    int party = tv_party_after(communicator, distance);
    char *room = tv_piece_scratch(writer->exchange, piece->bytes);
    inputs[party] = room;
    tv_add_receive(writer->exchange, communicator->parties.items[party].process,
                   (tv_label){{piece->array, piece->offset, rank}}, room, piece->bytes);
  }
  return new_reduction(writer, piece->array, inputs, communicator->parties.count,
                       tv_result_at(writer, rank, piece->array) + piece->offset);
}

static void reduce_scatter_piece(const tv_exchange_writer *writer, const scattered_piece *piece) {
  const tv_communicator *communicator = writer->communicator;
  tv_begin_piece(writer->exchange);
  for (int distance = 1; distance < communicator->parties.count; distance++) {
    const tv_party *party = &communicator->parties.items[tv_party_after(communicator, distance)];
    for (int i = 0; i < party->ranks.count; i++)
      tv_add_send(writer->exchange, party->process,
                  (tv_label){{piece->array, piece->offset, party->ranks.items[i]}},
                  share_for(writer, piece, party->ranks.items[i]), piece->bytes);
  }
  const tv_numbers *ranks = &tv_own_party(communicator)->ranks;
  tv_reduction *reductions = TV_NEW_ARRAY(&writer->exchange->arena, tv_reduction, ranks->count);
  for (int i = 0; i < ranks->count; i++)
    reductions[i] = collect_shares(writer, piece, ranks->items[i]);
  tv_add_wait(writer->exchange);
  for (int i = 0; i < ranks->count; i++)
    tv_add_reduction(writer->exchange, &reductions[i], piece->bytes);
}

void tv_write_reduce_scatter(const tv_exchange_writer *writer) {
  int size = writer->instance->group.size;
  int64_t step =
      tv_max(tv_round_down_to_power_of_two(tv_max(TV_PIECE_BYTES / (size - 1), 1)), SMALLEST_PIECE_BYTES);
  for (int array = 0; array < writer->instance->call->operand_count; array++) {
    int64_t part_bytes = tv_bytes_of(writer, array) / size;
    for (int64_t offset = 0; offset < part_bytes; offset += step)
      reduce_scatter_piece(writer,
                           &(scattered_piece){array, part_bytes, offset, tv_min(step, part_bytes - offset)});
  }
}
