// A collective's encoding in a plan: a call whose integer parameters say who exchanges what with whom.
//
// The devices of a program are its participants, numbered replica * partition_count + partition. The call's
// operands and results pair up in order. None is empty, and complex numbers have become pairs of floats. In a
// group of n, the larger array of a gather or a scatter, and both of an all-to-all, have n parts.
#ifndef TRIVET_PROGRAM_PLAN_COLLECTIVE_H
#define TRIVET_PROGRAM_PLAN_COLLECTIVE_H

#include "base/arena.h"
#include "base/element.h"
#include "base/integers.h"

// In a group of n, the larger array of a gather or a scatter, and both of an all-to-all, have n parts.
typedef enum {
  TV_ALL_REDUCE,     // each result is the reduction of all operands; it may lie in its operand's memory
  TV_REDUCE_SCATTER, // the result at rank r is the reduction of part r of all operands
  TV_ALL_GATHER,     // part r of each result is the operand at rank r; a small group leaves the last parts
  TV_ALL_TO_ALL,     // part r of the result at rank s is part s of the operand at rank r
  TV_PERMUTE,        // each result is the operand of the participant's source, or zeros if it has none
  TV_BROADCAST,      // likewise
  // Three operands: rows to send, what the result starts as, and an i64 table [3, n, slices]. Its planes say
  // for each rank where each slice for it starts, how many rows that has, and where it goes in that result.
  TV_RAGGED_ALL_TO_ALL,
} tv_collective_kind;

typedef enum {
  TV_REDUCER_OTHER, // or none
  TV_REDUCER_ADD,
  TV_REDUCER_MULTIPLY,
  TV_REDUCER_MINIMUM,
  TV_REDUCER_MAXIMUM,
  TV_REDUCER_AND,
  TV_REDUCER_OR,
  TV_REDUCER_XOR,
  TV_REDUCER_COUNT
} tv_reducer;

typedef struct {
  tv_collective_kind kind;
  tv_reducer reducer;
  int channel; // counts the program's collectives from 0, alike on every kind of device
  int participant_count;
  // The parts of an array are interleaved: each has this many runs, in the operand and in the result. Both
  // are 1, so that each part is in one piece, unless the devices can stride and there is one operand.
  int64_t operand_runs, result_runs;
  const int64_t *participants; // all of them, group after group, each group in the order of its ranks
  // By participant: where its group starts in `participants`, its size, and the participant's rank in it.
  const int64_t *group_starts, *group_sizes, *ranks;
  // By participant, for a permute or a broadcast: the rank that it receives from, or -1. A permute's groups
  // are its chains and rings, in which each rank receives from the one before.
  const int64_t *sources;
} tv_collective;

typedef struct {
  const int64_t *participants; // by rank
  int size;
  int rank; // of the participant that asked
} tv_collective_group;

tv_integers tv_encode_collective(tv_arena *arena, const tv_collective *collective);
// Whether decoding them stays within bounds. The tables' entries are not checked.
bool tv_is_encoded_collective(tv_integers parameters);
// The result points into the parameters. It takes constant time.
tv_collective tv_decode_collective(tv_integers parameters);

tv_collective_group tv_group_of(const tv_collective *collective, int participant);
// "all_reduce", and so on.
const char *tv_collective_name(tv_collective_kind kind);
// Sum, product, minimum and maximum of 16, 32 and 64-bit floats; those, and, or and xor of booleans and of
// integers of 8 bits or more.
bool tv_can_reduce(tv_reducer reducer, tv_element element);

#endif
