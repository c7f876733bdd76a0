// Steps count as often as the compiler expects them to run, and the setup does not count.
#include "program/plan/launch_report.h"

#include "program/kernel/address_trace.h"

#include <inttypes.h>

enum { USUAL_SUBGROUP_SIZE = 32 };

typedef struct {
  double launches, copies, waits;
  double open_trips;    // that a loop of unknown length is taken to make, if there is one
  double idle_launches; // of predicated loops, beyond their ends
  int tests_per_wait;   // the least of any such loop
  bool has_branches;
} step_counts;

// The host waits once for each batch of tests of a loop's condition.
static double count_batches(const tv_step *loop, double trips, double *out_tests) {
  if (!loop->tests_per_wait)
    return *out_tests = trips + 1;
  double batches = 0;
  *out_tests = 0;
  for (int tests = 0; *out_tests < trips + 1; batches++)
    *out_tests += tests = tv_next_test_count(loop, tests);
  return batches;
}

// How often one step waits for the device, as runtime/execute/executor.c runs it.
static double host_waits(const tv_plan *plan, const tv_step *step, double trips) {
  double tests;
  switch (step->kind) {
  case TV_STEP_WHILE:
    return step->trip_count < 0 ? count_batches(step, trips, &tests) : 0;
  case TV_STEP_TRANSFER:
    return (step->places.count > 2) +
           (tv_is_on_host(plan, step->places.items[0]) && tv_is_on_host(plan, step->places.items[1]));
  case TV_STEP_CASE:
  case TV_STEP_HOST_CALL:
  case TV_STEP_COLLECTIVE:
  case TV_STEP_PARTICIPANT_ID:
    return 1;
  default:
    return 0;
  }
}

static double expected_trips(const tv_step *loop) {
  for (int i = loop->bodies.count - 1; i >= 0 && loop->cost.runs > 0; i--)
    if (loop->bodies.items[i].count)
      return loop->bodies.items[i].items[0].cost.runs / loop->cost.runs;
  return 0;
}

static void count_steps(step_counts *counts, const tv_plan *plan, const tv_steps *steps) {
  for (int s = 0; s < steps->count; s++) {
    const tv_step *step = &steps->items[s];
    double runs = step->cost.runs, trips = expected_trips(step);
    if (step->kind == TV_STEP_LAUNCH)
      counts->launches += runs;
    if (step->kind == TV_STEP_COPY || step->kind == TV_STEP_TRANSFER || step->kind == TV_STEP_RESTORE)
      counts->copies += runs;
    if (step->kind == TV_STEP_WHILE && step->trip_count < 0 && trips > 0)
      counts->open_trips = trips;
    counts->has_branches |= step->kind == TV_STEP_CASE;
    counts->waits += runs * host_waits(plan, step, trips);
    double launches_before = counts->launches, tests;
    for (int i = 0; i < step->bodies.count; i++)
      count_steps(counts, plan, &step->bodies.items[i]);
    if (!step->tests_per_wait || trips <= 0)
      continue;
    counts->copies += runs * count_batches(step, trips, &tests);
    counts->idle_launches += (counts->launches - launches_before) / trips * (tests - trips - 1);
    if (!counts->tests_per_wait || step->tests_per_wait < counts->tests_per_wait)
      counts->tests_per_wait = step->tests_per_wait;
  }
}

static void print_ratio(tv_text *text, double amount, double bytes_each, double ideal) {
  if (ideal > 0)
    tv_text_printf(text, " %11.3f %7.2f", amount * bytes_each * 1e-6, amount / ideal);
  else
    tv_text_printf(text, " %11s %7s", "-", "-");
}

static void print_accesses(tv_text *text, tv_access_counts counts, double launches) {
  print_ratio(text, counts.sectors, launches * TV_SECTOR_BYTES, counts.ideal_sectors);
  print_ratio(text, counts.bank_cycles, launches, counts.ideal_bank_cycles);
}

void tv_print_launch_report(tv_text *text, const tv_plan *plan, int subgroup_size) {
  step_counts steps = {0};
  count_steps(&steps, plan, &plan->steps);
  tv_text_printf(text, "One run: %.0f launches, %.0f copies, %.0f host waits before its end.\n",
                 steps.launches, steps.copies, steps.waits);
  if (steps.open_trips)
    tv_text_printf(text, "A loop of unknown length counts for %.0f trips.\n", steps.open_trips);
  if (steps.tests_per_wait)
    tv_text_printf(text,
                   "After its first trips, a predicated loop waits once in %d. Beyond its end, %.0f more "
                   "launches do nothing.\n",
                   steps.tests_per_wait, steps.idle_launches);
  if (steps.has_branches)
    tv_text_printf(text, "Every branch of a case counts.\n");
  int width = subgroup_size ? subgroup_size : USUAL_SUBGROUP_SIZE;
  tv_text_printf(
      text,
      "Sectors and banks are multiples of the ideal, for sub-groups of %d. Those of a kernel with a * "
      "depend on its data.\n",
      width);
  tv_text_printf(text, "%-10s %8s %9s %5s %6s %11s %7s %11s %7s\n", "", "launches", "tasks", "group", "local",
                 "global MB", "sectors", "bank Mcycle", "banks");
  tv_access_counts total = {0};
  for (int i = 0; i < plan->kernels.count; i++) {
    const tv_kernel *kernel = plan->kernels.items[i];
    tv_access_counts counts = tv_trace_addresses(text->arena, kernel, width);
    tv_text_printf(text, "kernel%-4d %8.0f %9" PRId64 " %5d %6" PRId64, i, kernel->launch_count,
                   kernel->task_count, kernel->group_size, kernel->scratch_bytes);
    print_accesses(text, counts, kernel->launch_count);
    tv_text_printf(text, "  %s%s\n", kernel->name, counts.depends_on_data ? " *" : "");
    total.sectors += kernel->launch_count * counts.sectors;
    total.ideal_sectors += kernel->launch_count * counts.ideal_sectors;
    total.bank_cycles += kernel->launch_count * counts.bank_cycles;
    total.ideal_bank_cycles += kernel->launch_count * counts.ideal_bank_cycles;
  }
  tv_text_printf(text, "%-42s", "total");
  print_accesses(text, total, 1);
  tv_text_printf(text, "\n");
}
