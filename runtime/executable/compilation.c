// A dump and an explanation are the same sections, sent to files or joined into one text.
#include "runtime/executable/compilation.h"

#include "program/plan/costliest.h"
#include "program/plan/launch_report.h"
#include "program/plan/stored.h"
#include "runtime/executable/source.h"
#include "runtime/placement.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct report {
  tv_status *(*add_section)(struct report *self, const char *title, const char *text);
  bool with_stages, with_plan, with_code;
  tv_status *stage_failure; // the compiler's observer cannot fail, so its first error waits here

  FILE *stream;          // of an explanation
  const char *directory; // of a dump
  int serial, file_count;
} report;

typedef struct {
  report *destination;
  tv_device *device;
  tv_compilation *compilation;
} report_job;

static void add_stage(void *observer, const char *stage, const char *text) {
  report *destination = observer;
  if (!destination->stage_failure)
    destination->stage_failure = destination->add_section(destination, stage, text);
}

static tv_status *add_summaries(const report_job *job) {
  const tv_plan *plan = job->compilation->plan;
  const tv_target *target = &job->device->target;
  report *destination = job->destination;
  tv_text costliest = {.arena = &job->compilation->kernel_arena}, launches = costliest;
  tv_print_costliest_kernels(&costliest, plan);
  TV_TRY(destination->add_section(destination, "costliest kernels", tv_text_string(&costliest)));
  if (!tv_has_work_groups(target))
    return NULL;
  tv_print_launch_report(&launches, plan, target->hardware.subgroup_size);
  return destination->add_section(destination, "launches and accesses", tv_text_string(&launches));
}

static tv_status *add_plan_and_code(void *context) {
  const report_job *job = context;
  const tv_plan *plan = job->compilation->plan;
  report *destination = job->destination;
  if (destination->with_plan) {
    tv_text text = {.arena = &job->compilation->kernel_arena};
    if (destination->stream)
      TV_TRY(add_summaries(job));
    tv_plan_print(&text, plan);
    TV_TRY(destination->add_section(destination, "plan", tv_text_string(&text)));
  }
  if (!destination->with_code)
    return NULL;
  tv_text code = {.arena = &job->compilation->kernel_arena};
  for (int i = 0; i < plan->kernels.count; i++) {
    tv_text_printf(&code, "%s-- kernel %d: %s\n", i ? "\n" : "", i, plan->kernels.items[i]->name);
    TV_TRY(job->device->functions->print_code(job->device, plan->kernels.items[i], &code));
  }
  return destination->add_section(destination, "code", tv_text_string(&code));
}

static tv_status *compile_with_report(tv_device *device, const tv_target *target, tv_source source,
                                      report *destination, tv_compilation *compilation) {
  tv_compile_request request = tv_request_for(&source, target);
  request.observe = destination->with_stages ? add_stage : NULL;
  request.observer = destination;
  request.abbreviates = !destination->directory;
  tv_status *status =
      tv_compile(&request, &compilation->plan_arena, &compilation->kernel_arena, &compilation->plan);
  TV_TRY(tv_status_first(status, destination->stage_failure));
  report_job job = {destination, device, compilation};
  return tv_arena_run(&compilation->kernel_arena, add_plan_and_code, &job);
}

// A failure here shows when the first file cannot be opened.
static tv_status *make_directories(const char *directory) {
  char *path = strdup(directory);
  if (!path)
    return tv_out_of_memory();
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = 0;
    mkdir(path, 0777);
    *slash = '/';
  }
  mkdir(path, 0777);
  free(path);
  return NULL;
}

static tv_status *dump_file(report *dump, const char *title, const char *ending, const void *bytes,
                            size_t size) {
  char *path;
  if (asprintf(&path, "%s/%d-%04d-%02d-%s.%s", dump->directory, (int)getpid(), dump->serial,
               dump->file_count++, title, ending) < 0)
    return tv_out_of_memory();
  FILE *file = fopen(path, "wbe");
  bool is_written = file && fwrite(bytes, 1, size, file) == size;
  if (file && fclose(file) != 0)
    is_written = false;
  tv_status *status = is_written
                          ? NULL
                          : tv_error(TV_FAILED_PRECONDITION, "cannot write %s: %s; choose another dump_dir",
                                     path, strerror(errno));
  free(path);
  return status;
}

static tv_status *dump_section(report *dump, const char *title, const char *text) {
  return dump_file(dump, title, "txt", text, strlen(text));
}

tv_status *tv_compile_for(const tv_client_device *device, const tv_target *target, tv_source source,
                          tv_compilation *out_compilation) {
  static atomic_int dump_count;
  *out_compilation = (tv_compilation){0};
  report dump = {.add_section = dump_section, .directory = device->client->options.dump_dir};
  tv_bytes stored;
  if (!dump.directory && tv_find_valid_stored_plan(&source, target, &stored))
    return tv_plan_restore(stored, &out_compilation->plan_arena, &out_compilation->kernel_arena,
                           &out_compilation->plan);
  if (dump.directory) {
    dump.with_stages = dump.with_code = true; // the plan is the compiler's last stage
    dump.serial = atomic_fetch_add(&dump_count, 1);
    TV_TRY(make_directories(dump.directory));
    TV_TRY(dump_file(&dump, "input", "mlir", source.bytes, source.size));
  }
  return compile_with_report(device->backend, target, source, &dump, out_compilation);
}

void tv_compilation_clear(tv_compilation *compilation) {
  tv_arena_clear(&compilation->plan_arena);
  tv_arena_clear(&compilation->kernel_arena);
  compilation->plan = NULL;
}

static tv_status *explain_section(report *explanation, const char *title, const char *text) {
  const char *gap = ftell(explanation->stream) > 0 ? "\n" : "";
  return fprintf(explanation->stream, "%s== %s\n%s", gap, title, text) < 0 ? tv_out_of_memory() : NULL;
}

// An explanation of a program for several devices takes them all to be like this one.
static tv_collective_support support_like(const tv_client_device *device) {
  return tv_support_among(device->backend->peer_copy_domain != NULL, false);
}

tv_status *tv_explain(const tv_client_device *device, tv_source source, bool with_stages, bool with_code,
                      char **out_text) {
  char *text = NULL;
  size_t size;
  report explanation = {.add_section = explain_section,
                        .with_stages = with_stages,
                        .with_plan = !with_stages,
                        .with_code = with_code,
                        .stream = open_memstream(&text, &size)};
  if (!explanation.stream)
    return tv_out_of_memory();
  source.grid.support = support_like(device);
  tv_compilation compilation = {0};
  tv_status *status =
      compile_with_report(device->backend, &device->backend->target, source, &explanation, &compilation);
  tv_compilation_clear(&compilation);
  if (fclose(explanation.stream) != 0 || !text)
    status = tv_status_first(status, tv_out_of_memory());
  if (status)
    free(text);
  else
    *out_text = text;
  return status;
}

tv_status *tv_draw(const tv_client_device *device, tv_source source, tv_picture_kind kind,
                   char **out_picture) {
  tv_compilation compilation = {0};
  tv_text picture = {.arena = &compilation.kernel_arena};
  source.grid.support = support_like(device);
  tv_compile_request request = tv_request_for(&source, &device->backend->target);
  request.picture_kind = kind;
  request.picture = &picture;
  tv_status *status =
      tv_compile(&request, &compilation.plan_arena, &compilation.kernel_arena, &compilation.plan);
  if (!status && !(*out_picture = strdup(tv_text_string(&picture))))
    status = tv_out_of_memory();
  tv_compilation_clear(&compilation);
  return status;
}

tv_status *tv_dump_after_passes(const tv_client_device *device, tv_source source, const char *passes,
                                char **out_text) {
  tv_arena arena = {0};
  tv_text text = {.arena = &arena};
  source.grid.support = support_like(device);
  tv_compile_request request = tv_request_for(&source, &device->backend->target);
  tv_status *status = tv_compile_partly(&request, passes, &text);
  if (!status && !(*out_text = strdup(tv_text_string(&text))))
    status = tv_out_of_memory();
  tv_arena_clear(&arena);
  return status;
}
