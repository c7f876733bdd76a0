// The algorithms of collectives between processes. Each writes this process's sends, receives, copies and
// reductions into an exchange (exchange.h). All run under the exchange's tv_arena_run.
#ifndef TRIVET_CLUSTER_ALGORITHMS_H
#define TRIVET_CLUSTER_ALGORITHMS_H

#include "cluster/communicator.h"
#include "cluster/exchange.h"
#include "device/transport.h"

typedef struct {
  tv_exchange *exchange;
  const tv_communicator *communicator;
  const tv_collective_instance *instance;
} tv_exchange_writer;

// reductions.c
void tv_write_all_reduce(const tv_exchange_writer *writer);
void tv_write_reduce_scatter(const tv_exchange_writer *writer);

// moves.c
void tv_write_all_gather(const tv_exchange_writer *writer);
void tv_write_all_to_all(const tv_exchange_writer *writer);
void tv_write_permute(const tv_exchange_writer *writer); // or a broadcast

// ragged.c. Only senders know the slices, so their tables travel first. The instance that the first function
// gives has every rank's table, once its actions are done.
tv_collective_instance tv_write_ragged_tables(const tv_exchange_writer *writer);
TV_MUST_USE tv_status *tv_write_ragged_rows(const tv_exchange_writer *writer,
                                            const tv_collective_instance *with_tables);

// These two are for ranks in this process.
static inline char *tv_operand_at(const tv_exchange_writer *writer, int rank, int array) {
  return writer->instance->data[rank][array];
}

static inline char *tv_result_at(const tv_exchange_writer *writer, int rank, int array) {
  return writer->instance->data[rank][writer->instance->call->operand_count + array];
}

static inline int64_t tv_bytes_of(const tv_exchange_writer *writer, int array) {
  return writer->instance->call->arrays.items[array].bytes;
}

static inline int tv_process_of_rank(const tv_exchange_writer *writer, int rank) {
  return writer->communicator->parties.items[writer->communicator->party_of_rank[rank]].process;
}

static inline bool tv_is_here(const tv_exchange_writer *writer, int rank) {
  return writer->instance->data[rank] != NULL;
}

#endif
