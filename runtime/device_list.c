// The grammar:  list = item {"," item};  item = "cpu" [":" count] | "gpu" | "opencl" [":" index ["*" count]]
#include "runtime/device_list.h"

#include "runtime/environment.h"

#include <ctype.h>
#include <string.h>

typedef struct {
  enum { CPU, BEST_GPUS, ALL_OPENCL, ONE_OPENCL } kind;
  int index;
  int count;
} list_item;

static bool accept(const char **text, const char *word) {
  size_t length = strlen(word), indent = strspn(*text, " \t");
  if (strncmp(*text + indent, word, length) != 0)
    return false;
  *text += indent + length;
  *text += strspn(*text, " \t");
  return true;
}

// Stops growing once it is out of any valid range.
static bool parse_number(const char **text, int *out_number) {
  const char *start = *text;
  for (*out_number = 0; isdigit((unsigned char)**text); ++*text)
    if (*out_number <= TV_MAX_DEVICES)
      *out_number = *out_number * 10 + (**text - '0');
  return *text != start;
}

static bool parse_count_after(const char **text, const char *sign, int *out_count) {
  return !accept(text, sign) || (parse_number(text, out_count) && *out_count > 0);
}

static bool parse_name(const char **text, list_item *item) {
  if (accept(text, "cpu")) {
    item->kind = CPU;
    return parse_count_after(text, ":", &item->count);
  }
  if (accept(text, "gpu")) {
    item->kind = BEST_GPUS;
    return true;
  }
  if (!accept(text, "opencl"))
    return false;
  item->kind = accept(text, ":") ? ONE_OPENCL : ALL_OPENCL;
  return item->kind == ALL_OPENCL ||
         (parse_number(text, &item->index) && parse_count_after(text, "*", &item->count));
}

// Leaves the text at the comma or the end.
static tv_status *parse_item(const char **text, list_item *out_item) {
  const char *start = *text;
  *out_item = (list_item){.count = 1};
  bool is_valid = parse_name(text, out_item);
  *text += strspn(*text, " \t");
  if (is_valid && (**text == ',' || !**text))
    return NULL;
  return tv_error(TV_INVALID_ARGUMENT,
                  "\"%.*s\" is not a device; the option devices (TRIVET_DEVICES) takes a comma list of cpu, "
                  "cpu:N, gpu, opencl, opencl:I and opencl:I*N, with I from 0 and N from 1",
                  (int)strcspn(start, ","), start);
}

static tv_status *check_room(const tv_device_list *list, int count) {
  return list->count + count <= TV_MAX_DEVICES
             ? NULL
             : tv_error(TV_INVALID_ARGUMENT, "a client has at most %d devices; ask for fewer",
                        TV_MAX_DEVICES);
}

// The list's CPU devices divide the machine among them, whichever items name them.
static tv_status *count_cpus(const char *text, int *out_count) {
  *out_count = 0;
  do {
    list_item item;
    TV_TRY(parse_item(&text, &item));
    *out_count = (int)tv_min(*out_count + (item.kind == CPU ? item.count : 0), TV_MAX_DEVICES);
  } while (accept(&text, ","));
  return NULL;
}

static tv_status *add_cpus(const tv_options *options, int count, tv_device_list *list) {
  TV_TRY(check_room(list, count));
  int index = 0, total;
  TV_TRY(count_cpus(options->devices, &total));
  for (int i = 0; i < list->count; i++)
    index += list->devices[i]->is_host_memory;
  tv_cpu_context *context;
  TV_TRY(tv_environment_cpu(options, &context));
  for (int i = 0; i < count; i++) {
    TV_TRY(tv_cpu_device_create_part(context, index + i, total, &list->devices[list->count]));
    tv_device *device = list->devices[list->count++];
    if (options->simulated_threads)
      TV_TRY(tv_cpu_device_simulate_threads(device, (int)options->simulated_threads));
  }
  return NULL;
}

static tv_status *add_opencl(const tv_options *options, tv_opencl_context *context, int index, int count,
                             tv_device_list *list) {
  int available = tv_opencl_device_count(context);
  const char *left_out = tv_opencl_left_out(context);
  if (index >= available)
    return tv_error(TV_NOT_FOUND, "there is no OpenCL device %d; the last one is opencl:%d (%s)%s%s", index,
                    available - 1, tv_opencl_device_info_at(context, available - 1)->name,
                    *left_out ? ". " : "", left_out);
  TV_TRY(check_room(list, count));
  for (int i = 0; i < count; i++) {
    TV_TRY(tv_opencl_device_create(context, index, (tv_opencl_schedule)options->opencl_schedule,
                                   &list->devices[list->count]));
    tv_device *device = list->devices[list->count++];
    TV_TRY(tv_opencl_device_apply_tuning(device, (tv_tuning){options->matmul_tile}));
  }
  return NULL;
}

// An integrated GPU has only the host's memory bandwidth, whatever its units.
static bool is_better(const tv_opencl_device_info *a, const tv_opencl_device_info *b) {
  if (a->is_discrete != b->is_discrete)
    return a->is_discrete;
  return (int64_t)a->compute_units * a->clock_megahertz > (int64_t)b->compute_units * b->clock_megahertz;
}

static const tv_opencl_device_info *best_gpu(const tv_opencl_context *context) {
  const tv_opencl_device_info *best = NULL;
  for (int i = 0; i < tv_opencl_device_count(context); i++) {
    const tv_opencl_device_info *info = tv_opencl_device_info_at(context, i);
    if (info->is_gpu && (!best || is_better(info, best)))
      best = info;
  }
  return best;
}

// Two drivers may offer the same card, so the platform must match too.
static bool is_same_model(const tv_opencl_device_info *info, const tv_opencl_device_info *gpu) {
  return info->is_gpu && strcmp(info->name, gpu->name) == 0 && strcmp(info->platform, gpu->platform) == 0;
}

// Marks those of `count` GPUs that this process takes. Only `gpu` reads the ids, as JAX gives one to each
// rank of a job on CPUs too.
static tv_status *choose_local_gpus(const char *ids, const char *model, int count, bool *out_is_taken) {
  for (int i = 0; i < count; i++)
    out_is_taken[i] = !ids;
  if (!ids)
    return NULL;
  // A launcher may hide the other ranks' GPUs, and this one's is then the first whatever its rank.
  bool is_alone = count == 1 && !strchr(ids, ',');
  const char *text = ids;
  do {
    int id;
    if (!parse_number(&text, &id) || (*text && *text != ','))
      return tv_error(TV_INVALID_ARGUMENT,
                      "the option local_device_ids cannot be \"%s\"; it takes a comma list of numbers", ids);
    if (id >= count && !is_alone)
      return tv_error(
          TV_NOT_FOUND,
          "local_device_ids is %s, and this process sees only %d of the model %s, counted from 0; start "
          "fewer processes on this machine, or pass other local_device_ids to jax.distributed.initialize",
          ids, count, model);
    out_is_taken[is_alone ? 0 : id] = true;
  } while (accept(&text, ","));
  return NULL;
}

static tv_status *add_best_gpus(const tv_options *options, tv_opencl_context *context, tv_device_list *list) {
  const tv_opencl_device_info *best = best_gpu(context);
  const char *left_out = tv_opencl_left_out(context);
  if (!best)
    return tv_error(TV_NOT_FOUND,
                    "OpenCL sees no GPU; install the GPU's OpenCL driver, or choose the devices cpu, or "
                    "opencl:0 for %s%s%s",
                    tv_opencl_device_info_at(context, 0)->name, *left_out ? ". " : "", left_out);
  int count = 0;
  for (int i = 0; i < tv_opencl_device_count(context); i++)
    count += is_same_model(tv_opencl_device_info_at(context, i), best);
  TV_TRY(check_room(list, count));
  bool is_taken[TV_MAX_DEVICES];
  TV_TRY(choose_local_gpus(options->local_device_ids, best->name, count, is_taken));
  for (int i = 0, gpu = 0; gpu < count; i++)
    if (is_same_model(tv_opencl_device_info_at(context, i), best) && is_taken[gpu++])
      TV_TRY(add_opencl(options, context, i, 1, list));
  return NULL;
}

static tv_status *add_item(const tv_options *options, list_item item, tv_device_list *list) {
  if (item.kind == CPU)
    return add_cpus(options, item.count, list);
  tv_opencl_context *context;
  TV_TRY(tv_environment_opencl(options, &context));
  if (item.kind == BEST_GPUS)
    return add_best_gpus(options, context, list);
  if (item.kind == ONE_OPENCL)
    return add_opencl(options, context, item.index, item.count, list);
  for (int i = 0; i < tv_opencl_device_count(context); i++)
    TV_TRY(add_opencl(options, context, i, 1, list));
  return NULL;
}

static tv_status *add_items(const tv_options *options, tv_device_list *list) {
  const char *text = options->devices;
  do {
    list_item item;
    TV_TRY(parse_item(&text, &item));
    TV_TRY(add_item(options, item, list));
  } while (accept(&text, ","));
  return NULL;
}

tv_status *tv_device_list_create(const tv_options *options, tv_device_list *out_list) {
  out_list->count = 0;
  tv_status *status = add_items(options, out_list);
  while (status && out_list->count > 0) {
    tv_device *device = out_list->devices[--out_list->count];
    device->functions->destroy(device);
  }
  return status;
}
