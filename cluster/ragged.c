// A ragged all-to-all: each slice is a message of its own, from the sender's rows to its place in the result.
#include "cluster/algorithms.h"

tv_collective_instance tv_write_ragged_tables(const tv_exchange_writer *writer) {
  tv_exchange *exchange = writer->exchange;
  const tv_communicator *communicator = writer->communicator;
  const tv_numbers *own_ranks = &tv_own_party(communicator)->ranks;
  int64_t bytes = tv_bytes_of(writer, TV_RAGGED_TABLE);
  tv_collective_instance with_tables = *writer->instance;
  void *const **data =
      TV_COPY_ARRAY(&exchange->arena, void *const *, with_tables.data, with_tables.group.size);
  with_tables.data = data;
  tv_begin_piece(exchange);
  for (int distance = 1; distance < communicator->parties.count; distance++) {
    const tv_party *party = &communicator->parties.items[tv_party_after(communicator, distance)];
    for (int i = 0; i < own_ranks->count; i++)
      tv_add_send(exchange, party->process, (tv_label){{-1, own_ranks->items[i]}},
                  tv_operand_at(writer, own_ranks->items[i], TV_RAGGED_TABLE), bytes);
    for (int i = 0; i < party->ranks.count; i++) {
      void **arrays = TV_NEW_ARRAY(&exchange->arena, void *, TV_RAGGED_ARRAY_COUNT);
      arrays[TV_RAGGED_TABLE] = TV_NEW_ARRAY(&exchange->arena, char, bytes);
      data[party->ranks.items[i]] = arrays;
      tv_add_receive(exchange, party->process, (tv_label){{-1, party->ranks.items[i]}},
                     arrays[TV_RAGGED_TABLE], bytes);
    }
  }
  tv_add_wait(exchange);
  return with_tables;
}

static tv_status *move_slices(const tv_exchange_writer *writer, const tv_collective_instance *with_tables,
                              int from, int to) {
  for (int64_t i = 0; i < tv_ragged_slice_count(with_tables); i++) {
    tv_ragged_slice slice;
    TV_TRY(tv_find_ragged_slice(with_tables, from, to, i, &slice));
    tv_label label = {{i, from, to}};
    const char *rows =
        tv_is_here(writer, from) ? tv_operand_at(writer, from, TV_RAGGED_ROWS) + slice.operand_offset : NULL;
    char *result = tv_is_here(writer, to) ? tv_result_at(writer, to, 0) + slice.result_offset : NULL;
    if (rows && result)
      tv_add_copy(writer->exchange, result, rows, slice.bytes);
    else if (rows)
      tv_add_send(writer->exchange, tv_process_of_rank(writer, to), label, rows, slice.bytes);
    else
      tv_add_receive(writer->exchange, tv_process_of_rank(writer, from), label, result, slice.bytes);
  }
  return NULL;
}

tv_status *tv_write_ragged_rows(const tv_exchange_writer *writer, const tv_collective_instance *with_tables) {
  const tv_numbers *own_ranks = &tv_own_party(writer->communicator)->ranks;
  for (int i = 0; i < own_ranks->count; i++)
    tv_add_copy(writer->exchange, tv_result_at(writer, own_ranks->items[i], 0),
                tv_operand_at(writer, own_ranks->items[i], TV_RAGGED_START),
                tv_bytes_of(writer, TV_RAGGED_RESULT));
  for (int i = 0; i < own_ranks->count; i++) {
    for (int other = 0; other < with_tables->group.size; other++) {
      TV_TRY(move_slices(writer, with_tables, own_ranks->items[i], other));
      if (!tv_is_here(writer, other))
        TV_TRY(move_slices(writer, with_tables, other, own_ranks->items[i]));
    }
  }
  tv_add_wait(writer->exchange);
  return NULL;
}
