// `trivet tune`: times a large matmul with each of some tiles, and stores the one that wins.
// Each candidate gets a client of its own, whose options force it.
#include "base/tuning.h"
#include "tools/trials.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_SIZE = 2048, BAR_WIDTH = 30 };

// A candidate must take less than this share of the time, so that noise decides nothing.
static const double winning_share = 0.97;

// The search takes the best of these shapes, and then tries it with each other K block.
static const tv_matmul_tile shapes[] = {
    {32, 32, 2, 2, 16, 1},   {32, 32, 4, 4, 16, 1},    {32, 64, 4, 4, 16, 1},    {64, 64, 4, 4, 16, 1},
    {64, 64, 8, 4, 16, 1},   {64, 64, 8, 8, 16, 1},    {64, 64, 8, 8, 16, 4},    {64, 128, 4, 8, 16, 1},
    {64, 128, 8, 8, 16, 1},  {128, 64, 8, 4, 16, 1},   {128, 64, 8, 8, 16, 1},   {128, 64, 8, 8, 16, 2},
    {128, 128, 8, 8, 16, 1}, {128, 128, 16, 8, 16, 1}, {128, 256, 8, 16, 16, 1}, {256, 128, 16, 8, 16, 1},
};
static const int other_depths[] = {4, 8, 32};
enum { STEP_COUNT = 1 + TV_COUNT_OF(shapes) + TV_COUNT_OF(other_depths) };

typedef struct {
  const tv_request *request;
  int size;
  int step;
  tv_tuning best;
  double best_seconds;
} search;

// A terminal gets one line that changes, and a log a line for each step.
static void show_progress(search *work, const char *label) {
  char bar[BAR_WIDTH + 1] = {0};
  memset(bar, '#', (size_t)(BAR_WIDTH * work->step / STEP_COUNT));
  work->step++;
  fprintf(stderr, "[%-*s] %d/%d %-32s%c", BAR_WIDTH, bar, work->step, STEP_COUNT, label,
          isatty(STDERR_FILENO) ? '\r' : '\n');
}

static void clear_progress(void) {
  if (isatty(STDERR_FILENO))
    fputs("\033[K", stderr);
}

static tv_status *time_matmul(const search *work, tv_matmul_tile tile, double *out_seconds) {
  tv_tuning_text name = tv_format_matmul_tile(tile);
  const PJRT_NamedValue forced[] = {tv_text_option("product_tile", name.text)};
  tv_host host;
  tv_timing timing = {.best = INFINITY};
  tv_status *status = tv_open_request(&host, work->request, forced, TV_COUNT_OF(forced));
  if (!status)
    status = tv_run_trial(&host, TV_TRIAL_MATMUL, work->size, &timing);
  tv_host_close(&host);
  *out_seconds = status ? INFINITY : timing.best;
  clear_progress();
  return status;
}

// A candidate that fails only loses.
static void try_tile(search *work, tv_matmul_tile tile) {
  tv_tuning_text name = tv_format_matmul_tile(tile);
  show_progress(work, name.text);
  double seconds;
  tv_status *status = time_matmul(work, tile, &seconds);
  if (status)
    printf("%-24s left out: %s\n", name.text, tv_status_message(status));
  else
    printf("%-24s %5d %10.1f GFLOP/s\n", name.text, work->size,
           tv_trial_rate(TV_TRIAL_MATMUL, work->size, seconds));
  fflush(stdout);
  tv_status_free(status);
  if (seconds < work->best_seconds) {
    work->best.matmul_tile = tile;
    work->best_seconds = seconds;
  }
}

static void search_tiles(search *work) {
  try_tile(work, (tv_matmul_tile){0});
  double default_seconds = work->best_seconds;
  work->best_seconds = INFINITY;
  for (int i = 0; i < TV_COUNT_OF(shapes); i++)
    try_tile(work, shapes[i]);
  tv_matmul_tile tile = work->best.matmul_tile.rows ? work->best.matmul_tile : shapes[0];
  for (int i = 0; i < TV_COUNT_OF(other_depths); i++) {
    tile.k_block = other_depths[i];
    try_tile(work, tile);
  }
  if (work->best_seconds >= default_seconds * winning_share)
    work->best.matmul_tile = (tv_matmul_tile){0};
}

tv_status *tv_command_tune(const tv_host *host, const tv_request *request) {
  tv_arena *arena = request->arena;
  const char *name = tv_host_device_name(host, arena);
  const char *schedule = tv_host_device_fact(host, arena, "schedule");
  const char *path = tv_host_device_fact(host, arena, "tuning_file");
  if (!*schedule)
    return tv_error(TV_FAILED_PRECONDITION,
                    "%s needs no tuning; choose an OpenCL device, as in `trivet tune --devices gpu`", name);
  if (!*path)
    return tv_error(TV_FAILED_PRECONDITION, "there is nowhere to keep the result; set the option cache_dir");

  if (strcmp(schedule, "cpu") == 0) {
    printf("%s has nothing to tune under the cpu schedule.\n", name);
    return NULL;
  }

  search work = {
      .request = request, .size = request->size ? request->size : DEFAULT_SIZE, .best_seconds = INFINITY};
  printf("Tuning f32 matmuls on %s\n", name);
  double seconds;
  TV_TRY(time_matmul(&work, work.best.matmul_tile, &seconds)); // it wakes the device too
  search_tiles(&work);

  const char *device = tv_arena_printf(arena, "%s; %s; %s schedule", name,
                                       tv_host_device_fact(host, arena, "driver"), schedule);
  printf("product_tile=%s\n", tv_format_matmul_tile(work.best.matmul_tile).text);
  TV_TRY(tv_tuning_write(path, device, work.best));
  printf("Saved in %s, for every later process on this device and driver.\n", path);
  return NULL;
}
