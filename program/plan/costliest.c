// Launches of one kernel for one line of source, such as those of a model's layers, make one entry.
#include "program/plan/costliest.h"

#include "base/map.h"

#include <stdlib.h>

enum { MOST_ENTRIES = 10 };

typedef struct {
  const tv_step *first;
  const char *title;
  int number; // in the order of the steps
  tv_step_cost total;
} entry;

typedef struct {
  tv_arena *arena;
  const tv_plan *plan;
  tv_map by_key;
  TV_LIST(entry *) entries;
  double cycles;
  int call_count;
  bool has_open_loop;
} ranking;

static void add_step(ranking *all, const tv_step *step) {
  const char *title = tv_step_title(all->arena, all->plan, step), *file = step->position.file;
  tv_text key = {.arena = all->arena};
  tv_text_printf(&key, "%s %s:%d", title, file ? file : "", step->position.line);
  void **place = tv_map_place(all->arena, &all->by_key, key.data, key.length);
  if (!*place) {
    entry *added = *place = TV_NEW(all->arena, entry);
    *added = (entry){.first = step, .title = title, .number = all->entries.count};
    TV_PUSH(all->arena, &all->entries, added);
  }
  tv_step_cost *total = &((entry *)*place)->total;
  total->runs += step->cost.runs;
  total->cycles += step->cost.cycles;
  total->flops += step->cost.runs * step->cost.flops;
  total->accessed_bytes += step->cost.runs * (step->cost.accessed_bytes + 2 * (double)step->bytes);
  all->cycles += step->cost.cycles;
}

static void add_steps(ranking *all, const tv_steps *steps) {
  for (int s = 0; s < steps->count; s++) {
    const tv_step *step = &steps->items[s];
    all->call_count += step->call && step->kind != TV_STEP_PARTICIPANT_ID;
    all->has_open_loop |= step->kind == TV_STEP_WHILE && step->trip_count < 0;
    if (step->cost.cycles > 0)
      add_step(all, step);
    for (int i = 0; i < step->bodies.count; i++)
      add_steps(all, &step->bodies.items[i]);
  }
}

static int compare_entries(const void *left, const void *right) {
  const entry *a = *(entry *const *)left, *b = *(entry *const *)right;
  if (a->total.cycles != b->total.cycles)
    return a->total.cycles > b->total.cycles ? -1 : 1;
  return a->number - b->number;
}

// As in ", 1.25 GFLOP".
static void print_amount(tv_text *text, double amount, const char *unit) {
  static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
  int power = 0;
  for (; amount >= 999.5 && power + 1 < TV_COUNT_OF(prefixes); power++)
    amount /= 1000;
  if (amount > 0)
    tv_text_printf(text, ", %.3g %s%s", amount, prefixes[power], unit);
}

static void print_entry(tv_text *text, const entry *item, double all_cycles) {
  const tv_step *step = item->first;
  tv_text_printf(text, "%3.0f%%  %s\n      ", 100 * item->total.cycles / all_cycles,
                 step->cost.main_op ? step->cost.main_op : item->title);
  if (step->cost.main_op)
    tv_text_printf(text, "%s, ", item->title);
  tv_text_printf(text, "%.0f time%s", item->total.runs, item->total.runs == 1 ? "" : "s");
  print_amount(text, item->total.flops, "FLOP");
  print_amount(text, item->total.accessed_bytes, "B");
  if (step->position.name || step->position.file)
    tv_text_printf(text, "  #");
  if (step->position.name)
    tv_text_append_printable(text, tv_arena_printf(text->arena, " %s", step->position.name), NULL);
  if (step->position.file)
    tv_text_append_printable(
        text, tv_arena_printf(text->arena, " %s:%d", step->position.file, step->position.line), NULL);
  tv_text_printf(text, "\n");
}

void tv_print_costliest_kernels(tv_text *text, const tv_plan *plan) {
  ranking all = {.arena = text->arena, .plan = plan};
  add_steps(&all, &plan->steps);
  if (all.entries.count)
    qsort((void *)all.entries.items, (size_t)all.entries.count, sizeof(entry *), compare_entries);
  tv_text_printf(text, "Shares of the estimated time, and totals for one run.\n");
  if (all.has_open_loop)
    tv_text_printf(text, "The trip count of a loop is unknown, so its share is a guess.\n");
  if (all.call_count)
    tv_text_printf(text, "Host calls, library calls and collectives have no estimate; the plan has %d.\n",
                   all.call_count);
  double rest = 0;
  for (int i = 0; i < all.entries.count; i++)
    if (i < MOST_ENTRIES)
      print_entry(text, all.entries.items[i], all.cycles);
    else
      rest += all.entries.items[i]->total.cycles;
  if (rest > 0)
    tv_text_printf(text, "%3.0f%%  %d more\n", 100 * rest / all.cycles, all.entries.count - MOST_ENTRIES);
}
