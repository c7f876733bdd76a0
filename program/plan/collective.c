// The parameters are a few numbers, and then tables with an entry for each participant.
#include "program/plan/collective.h"

#include <string.h>

enum { KIND, REDUCER, CHANNEL, PARTICIPANT_COUNT, OPERAND_RUNS, RESULT_RUNS, FIRST_TABLE };
enum { PARTICIPANTS, GROUP_STARTS, GROUP_SIZES, RANKS, SOURCES, TABLE_COUNT };

static int count_tables(tv_collective_kind kind) {
  return kind == TV_PERMUTE || kind == TV_BROADCAST ? TABLE_COUNT : SOURCES;
}

tv_integers tv_encode_collective(tv_arena *arena, const tv_collective *collective) {
  const int64_t *tables[TABLE_COUNT] = {collective->participants, collective->group_starts,
                                        collective->group_sizes, collective->ranks, collective->sources};
  size_t length = (size_t)collective->participant_count;
  int count = FIRST_TABLE + count_tables(collective->kind) * collective->participant_count;
  int64_t *items = TV_NEW_ARRAY(arena, int64_t, count);
  items[KIND] = collective->kind;
  items[REDUCER] = collective->reducer;
  items[CHANNEL] = collective->channel;
  items[PARTICIPANT_COUNT] = collective->participant_count;
  items[OPERAND_RUNS] = collective->operand_runs;
  items[RESULT_RUNS] = collective->result_runs;
  for (int i = 0; i < count_tables(collective->kind); i++)
    memcpy(items + FIRST_TABLE + (size_t)i * length, tables[i], length * sizeof *items);
  return (tv_integers){items, count};
}

bool tv_is_encoded_collective(tv_integers parameters) {
  const int64_t *items = parameters.items;
  return parameters.count > FIRST_TABLE && (uint64_t)items[KIND] <= TV_RAGGED_ALL_TO_ALL &&
         (uint64_t)items[REDUCER] < TV_REDUCER_COUNT &&
         (uint64_t)items[PARTICIPANT_COUNT] < (uint64_t)parameters.count &&
         parameters.count ==
             FIRST_TABLE + count_tables((tv_collective_kind)items[KIND]) * items[PARTICIPANT_COUNT];
}

tv_collective tv_decode_collective(tv_integers parameters) {
  const int64_t *items = parameters.items, *tables = items + FIRST_TABLE;
  int64_t length = items[PARTICIPANT_COUNT];
  tv_collective_kind kind = (tv_collective_kind)items[KIND];
  return (tv_collective){.kind = kind,
                         .reducer = (tv_reducer)items[REDUCER],
                         .channel = (int)items[CHANNEL],
                         .participant_count = (int)length,
                         .operand_runs = items[OPERAND_RUNS],
                         .result_runs = items[RESULT_RUNS],
                         .participants = tables + PARTICIPANTS * length,
                         .group_starts = tables + GROUP_STARTS * length,
                         .group_sizes = tables + GROUP_SIZES * length,
                         .ranks = tables + RANKS * length,
                         .sources = count_tables(kind) > SOURCES ? tables + SOURCES * length : NULL};
}

tv_collective_group tv_group_of(const tv_collective *collective, int participant) {
  return (tv_collective_group){collective->participants + collective->group_starts[participant],
                               (int)collective->group_sizes[participant],
                               (int)collective->ranks[participant]};
}

const char *tv_collective_name(tv_collective_kind kind) {
  static const char *const names[] = {[TV_ALL_REDUCE] = "all_reduce",
                                      [TV_REDUCE_SCATTER] = "reduce_scatter",
                                      [TV_ALL_GATHER] = "all_gather",
                                      [TV_ALL_TO_ALL] = "all_to_all",
                                      [TV_PERMUTE] = "collective_permute",
                                      [TV_BROADCAST] = "collective_broadcast",
                                      [TV_RAGGED_ALL_TO_ALL] = "ragged_all_to_all"};
  return names[kind];
}

bool tv_can_reduce(tv_reducer reducer, tv_element element) {
  bool is_arithmetic = reducer == TV_REDUCER_ADD || reducer == TV_REDUCER_MULTIPLY ||
                       reducer == TV_REDUCER_MINIMUM || reducer == TV_REDUCER_MAXIMUM;
  if (tv_is_float(element))
    return is_arithmetic && tv_elements[element].bits >= 16;
  return (is_arithmetic || reducer == TV_REDUCER_AND || reducer == TV_REDUCER_OR ||
          reducer == TV_REDUCER_XOR) &&
         (element == TV_BOOL || (tv_is_integer(element) && tv_elements[element].bits >= 8));
}
