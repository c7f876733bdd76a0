// `trivet doctor`: lists drivers and devices, tests each device, and says what is missing. Whatever touches
// a driver runs in a child process, so that one that crashes or hangs spoils only its own line.
#include "tools/gpu_advice.h"
#include "tools/trials.h"

#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SELF_TEST_SIZE = 100, PATIENCE_SECONDS = 120 };

// In memory that the children share.
typedef struct {
  int opencl_count, failure_count, gpu_count;
  bool has_nvidia_library, is_nvidia_registered;
  char seen_gpus[4096];
} findings;

typedef struct {
  const tv_request *request;
  findings *found;
  const char *subject; // of the current check: a library, or a value for the option devices
  tv_host host;
} examination;

typedef tv_status *check_function(void *context);

static _Noreturn void run_child(check_function *check, examination *exam) {
  alarm(PATIENCE_SECONDS);
  tv_status *status = tv_arena_run(exam->request->arena, check, exam);
  if (status)
    printf("  FAILED: %s\n", tv_status_message(status));
  fflush(stdout);
  _exit(status ? EXIT_FAILURE : EXIT_SUCCESS);
}

static bool passes(check_function *check, examination *exam, const char *subject) {
  exam->subject = subject;
  fflush(stdout);
  pid_t child = fork();
  if (child == 0)
    run_child(check, exam);
  int ending = -1;
  if (child < 0 || waitpid(child, &ending, 0) < 0)
    printf("  FAILED: cannot start a process: %s\n", strerror(errno));
  else if (WIFSIGNALED(ending) && WTERMSIG(ending) == SIGALRM)
    printf("  FAILED: %s gave no answer in %d s\n", subject, PATIENCE_SECONDS);
  else if (WIFSIGNALED(ending))
    printf("  FAILED: %s crashed (%s)\n", subject, strsignal(WTERMSIG(ending)));
  exam->found->failure_count += ending != 0;
  return ending == 0;
}

static tv_status *open_subject(examination *exam) {
  PJRT_NamedValue devices = tv_text_option("devices", exam->subject);
  return tv_open_request(&exam->host, exam->request, &devices, 1);
}

static void describe_opencl_device(const examination *exam, const char *name) {
  tv_arena *arena = exam->request->arena;
  const tv_host *host = &exam->host;
  const char *type = tv_host_device_fact(host, arena, "type"),
             *driver = tv_host_device_fact(host, arena, "driver");
  const char *tuning_file = tv_host_device_fact(host, arena, "tuning_file");
  printf("  type: %s\n  driver: %s\n  tuning: %s\n", type, driver,
         access(tuning_file, F_OK) == 0 ? tuning_file : "none");
  if (strcmp(type, "gpu") != 0)
    return;
  findings *found = exam->found;
  size_t length = strlen(found->seen_gpus);
  snprintf(found->seen_gpus + length, sizeof found->seen_gpus - length, "%s, %s\n", name, driver);
  found->gpu_count++;
}

static tv_status *test_device(void *context) {
  examination *exam = context;
  TV_TRY(open_subject(exam));
  const char *name = tv_host_device_name(&exam->host, exam->request->arena);
  printf("  name: %s\n", name);
  if (strcmp(exam->subject, "cpu") != 0)
    describe_opencl_device(exam, name);
  fflush(stdout);
  for (tv_trial trial = 0; trial < TV_TRIAL_COUNT; trial++)
    TV_TRY(tv_run_trial(&exam->host, trial, SELF_TEST_SIZE, NULL));
  puts("  self-test: passed");
  return NULL;
}

// A machine may well have none.
static tv_status *count_opencl_devices(void *context) {
  examination *exam = context;
  tv_status *status = open_subject(exam);
  if (status && tv_status_code(status) != TV_UNAVAILABLE)
    return status;
  const char *remark =
      status ? tv_status_message(status) : tv_host_device_fact(&exam->host, exam->request->arena, "left_out");
  if (*remark)
    printf("  %s\n", remark);
  tv_status_free(status);
  exam->found->opencl_count = (int)exam->host.device_count;
  return NULL;
}

static tv_status *try_driver(void *context) {
  const examination *exam = context;
  if (!dlopen(exam->subject, RTLD_NOW | RTLD_LOCAL))
    printf("    It cannot be loaded: %s\n", dlerror());
  return NULL;
}

static tv_status *look_for_nvidia(void *context) {
  const examination *exam = context;
  exam->found->has_nvidia_library = dlopen(exam->subject, RTLD_LAZY | RTLD_LOCAL) != NULL;
  return NULL;
}

static void list_driver(examination *exam, const char *source, const char *library) {
  printf("  %s: %s\n", source, library);
  exam->found->is_nvidia_registered |= strstr(library, "nvidia-opencl") != NULL;
  passes(try_driver, exam, library);
}

static void list_driver_file(examination *exam, const char *path) {
  char library[1024] = "";
  FILE *file = fopen(path, "re");
  bool is_read = file && fgets(library, sizeof library, file);
  if (file)
    fclose(file);
  library[strcspn(library, "\r\n")] = '\0';
  if (is_read && *library)
    list_driver(exam, path, library);
  else
    printf("  %s: empty or unreadable\n", path);
}

// OCL_ICD_VENDORS may name a directory, one of its files, or a library.
static void list_drivers(examination *exam) {
  const char *chosen = getenv("OCL_ICD_VENDORS");
  const char *place = chosen && *chosen ? chosen : "/etc/OpenCL/vendors";
  const char *ending = strrchr(place, '.');
  glob_t files;
  if (glob(tv_arena_printf(exam->request->arena, "%s/*.icd", place), 0, NULL, &files) == 0) {
    for (size_t i = 0; i < files.gl_pathc; i++)
      list_driver_file(exam, files.gl_pathv[i]);
    globfree(&files);
  } else if (ending && strcmp(ending, ".icd") == 0) {
    list_driver_file(exam, place);
  } else if (strstr(place, ".so")) {
    list_driver(exam, "OCL_ICD_VENDORS", place);
  } else {
    printf("  none in %s\n", place);
  }
}

// Says whether a GPU was found, and all of them work.
static bool test_devices(examination *exam) {
  findings *found = exam->found;
  puts("\nDevice cpu");
  passes(test_device, exam, "cpu");
  bool do_gpus_work = true;
  for (int i = 0; i < found->opencl_count; i++) {
    const char *device = tv_arena_printf(exam->request->arena, "opencl:%d", i);
    int earlier_gpus = found->gpu_count;
    printf("\nDevice %s\n", device);
    do_gpus_work &= passes(test_device, exam, device) || found->gpu_count == earlier_gpus;
  }
  return found->gpu_count > 0 && do_gpus_work;
}

static tv_status *examine(void *context) {
  examination *exam = context;
  findings *found = exam->found;
  puts("Trivet " TRIVET_VERSION "\n\nOpenCL drivers");
  list_drivers(exam);
  passes(count_opencl_devices, exam, "opencl");
  passes(look_for_nvidia, exam, TV_NVIDIA_LIBRARY);
  bool has_working_gpu = test_devices(exam);

  tv_text advice = {.arena = exam->request->arena};
  tv_advise_on_gpus(
      &advice, &(tv_machine){"", found->seen_gpus, found->has_nvidia_library, found->is_nvidia_registered});
  fputs(tv_text_string(&advice), stdout);
  if (has_working_gpu)
    puts("\nSet TRIVET_DEVICES=gpu to compute on the GPU. `trivet tune --devices gpu` may speed up its "
         "matrix products.");
  else if (!found->gpu_count && !advice.length)
    puts("\nNo GPU was found. Trivet computes on the CPU unless TRIVET_DEVICES says otherwise.");
  fflush(stdout);
  return found->failure_count
             ? tv_error(TV_FAILED_PRECONDITION, "%d of the checks failed", found->failure_count)
             : NULL;
}

tv_status *tv_command_doctor(const tv_host *host, const tv_request *request) {
  (void)host;
  findings *found = mmap(NULL, sizeof *found, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (found == MAP_FAILED)
    return tv_out_of_memory();
  tv_status *status =
      tv_arena_run(request->arena, examine, &(examination){.request = request, .found = found});
  munmap(found, sizeof *found);
  return status;
}
