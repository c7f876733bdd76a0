// All-gather, all-to-all and permute between processes. Data goes directly from operand to result, and what
// several participants of a process need crosses the network once. Local copies come after the sends and
// receives are posted, and overlap with them.
#include "cluster/algorithms.h"

static tv_label label_of(int array, int from, int to) {
  return (tv_label){{array, from, to}};
}

// `visit` gets the parties in ring order, this process's own last.
static void visit_parties(const tv_exchange_writer *writer,
                          void (*visit)(const tv_exchange_writer *writer, const tv_party *party, int array)) {
  const tv_communicator *communicator = writer->communicator;
  tv_begin_piece(writer->exchange);
  for (int distance = 1; distance <= communicator->parties.count; distance++)
    for (int array = 0; array < writer->instance->call->operand_count; array++)
      visit(writer, &communicator->parties.items[tv_party_after(communicator, distance)], array);
  tv_add_wait(writer->exchange);
}

// Fills the result of this process's first participant.
static void gather_with(const tv_exchange_writer *writer, const tv_party *party, int array) {
  const tv_party *own = tv_own_party(writer->communicator);
  int64_t bytes = tv_bytes_of(writer, array);
  char *result = tv_result_at(writer, own->ranks.items[0], array);
  for (int i = 0; i < own->ranks.count; i++) {
    int rank = own->ranks.items[i];
    const char *operand = tv_operand_at(writer, rank, array);
    if (party == own)
      tv_add_copy(writer->exchange, result + rank * bytes, operand, bytes);
    else
      tv_add_send(writer->exchange, party->process, label_of(array, rank, 0), operand, bytes);
  }
  for (int i = 0; party != own && i < party->ranks.count; i++) {
    int rank = party->ranks.items[i];
    tv_add_receive(writer->exchange, party->process, label_of(array, rank, 0), result + rank * bytes, bytes);
  }
}

void tv_write_all_gather(const tv_exchange_writer *writer) {
  const tv_numbers *ranks = &tv_own_party(writer->communicator)->ranks;
  visit_parties(writer, gather_with);
  for (int array = 0; array < writer->instance->call->operand_count; array++)
    for (int i = 1; i < ranks->count; i++)
      tv_add_copy(writer->exchange, tv_result_at(writer, ranks->items[i], array),
                  tv_result_at(writer, ranks->items[0], array),
                  tv_bytes_of(writer, array) * writer->instance->group.size);
}

static void trade_with(const tv_exchange_writer *writer, const tv_party *party, int array) {
  const tv_party *own = tv_own_party(writer->communicator);
  int64_t bytes = tv_bytes_of(writer, array) / writer->instance->group.size;
  for (int i = 0; i < own->ranks.count; i++) {
    for (int j = 0; j < party->ranks.count; j++) {
      int rank = own->ranks.items[i], other = party->ranks.items[j];
      const char *outgoing = tv_operand_at(writer, rank, array) + other * bytes;
      if (party == own) {
        tv_add_copy(writer->exchange, tv_result_at(writer, other, array) + rank * bytes, outgoing, bytes);
        continue;
      }
      tv_add_send(writer->exchange, party->process, label_of(array, rank, other), outgoing, bytes);
      tv_add_receive(writer->exchange, party->process, label_of(array, other, rank),
                     tv_result_at(writer, rank, array) + other * bytes, bytes);
    }
  }
}

void tv_write_all_to_all(const tv_exchange_writer *writer) {
  visit_parties(writer, trade_with);
}

static int source_of(const tv_exchange_writer *writer, int rank) {
  return (int)writer->instance->collective.sources[writer->instance->group.participants[rank]];
}

// The first rank of the party that has the same source, and so receives for this one.
static int receiver_for(const tv_exchange_writer *writer, const tv_party *party, int rank) {
  const int *first = party->ranks.items;
  while (source_of(writer, *first) != source_of(writer, rank))
    first++;
  return *first;
}

static void pass_to(const tv_exchange_writer *writer, const tv_party *party, int array) {
  int64_t bytes = tv_bytes_of(writer, array);
  for (int i = 0; i < party->ranks.count; i++) {
    int rank = party->ranks.items[i], source = source_of(writer, rank);
    const char *operand =
        source >= 0 && tv_is_here(writer, source) ? tv_operand_at(writer, source, array) : NULL;
    tv_label label = label_of(array, source, rank);
    if (tv_is_here(writer, rank) && (operand || source < 0))
      tv_add_copy(writer->exchange, tv_result_at(writer, rank, array), operand, bytes);
    else if (receiver_for(writer, party, rank) != rank)
      continue;
    else if (operand)
      tv_add_send(writer->exchange, party->process, label, operand, bytes);
    else if (tv_is_here(writer, rank))
      tv_add_receive(writer->exchange, tv_process_of_rank(writer, source), label,
                     tv_result_at(writer, rank, array), bytes);
  }
}

void tv_write_permute(const tv_exchange_writer *writer) {
  const tv_party *own = tv_own_party(writer->communicator);
  visit_parties(writer, pass_to);
  for (int array = 0; array < writer->instance->call->operand_count; array++) {
    for (int i = 0; i < own->ranks.count; i++) {
      int rank = own->ranks.items[i], source = source_of(writer, rank);
      if (source >= 0 && !tv_is_here(writer, source))
        tv_add_copy(writer->exchange, tv_result_at(writer, rank, array),
                    tv_result_at(writer, receiver_for(writer, own, rank), array), tv_bytes_of(writer, array));
    }
  }
}
