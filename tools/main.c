// The `trivet` command: reads the command line, opens the library and hands over to a subcommand.
#include "tools/commands.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { EXIT_USAGE = 2, MAX_SIZE = 16384 };

// getopt's codes for the flags. Only -h and -o also have a short form.
enum {
  HELP = 'h',
  OUTPUT = 'o',
  VERSION = 256,
  DEVICES,
  OPTION,
  LIBRARY,
  STAGES,
  CODE,
  GRAPH,
  MEMORY,
  SIZE,
  PASSES,
  LIST
};

static const struct option flags[] = {
    {"help", no_argument, NULL, HELP},
    {"version", no_argument, NULL, VERSION},
    {"devices", required_argument, NULL, DEVICES},
    {"option", required_argument, NULL, OPTION},
    {"library", required_argument, NULL, LIBRARY},
    {"output", required_argument, NULL, OUTPUT},
    {"stages", no_argument, NULL, STAGES},
    {"code", no_argument, NULL, CODE},
    {"graph", no_argument, NULL, GRAPH},
    {"memory", no_argument, NULL, MEMORY},
    {"size", required_argument, NULL, SIZE},
    {"passes", required_argument, NULL, PASSES},
    {"list", no_argument, NULL, LIST},
    {0},
};

typedef struct {
  const char *name, *operands, *summary, *details;
  tv_status *(*run)(const tv_host *host, const tv_request *request);
  bool takes_program, takes_arrays, takes_outputs, takes_detail, takes_passes;
  bool takes_size; // and then needs no program
  bool makes_own_clients;
} command_info;

#define PROGRAM_HELP "PROGRAM is a file of StableHLO text or bytecode, or - for standard input.\n"
#define SIZE_HELP "  --size N              work on matrices of N by N, instead of 2048\n"

static const command_info commands[] = {
    {.name = "devices",
     .operands = "",
     .summary = "List the devices that Trivet would use",
     .details = "To see everything on this machine: trivet devices --devices cpu,opencl\n",
     .run = tv_command_devices},
    {.name = "run",
     .operands = " PROGRAM [INPUT...]",
     .summary = "Run a program on the first device and print its results",
     .details = PROGRAM_HELP "Each INPUT is a .npy file or a literal:\n"
                             "  f32=1.5    2x2xi32=1,2,3,4    100x100xf32=0 (one value fills the array)\n\n"
                             "  -o, --output FILE     save the next result as .npy instead of printing it\n",
     .run = tv_command_run,
     .takes_program = true,
     .takes_arrays = true,
     .takes_outputs = true},
    {.name = "explain",
     .operands = " PROGRAM",
     .summary = "Show a program's kernels and planned memory on the first device",
     .details = PROGRAM_HELP
     "\n"
     "  --code                add each kernel's generated code\n"
     "  --stages              add the program as each compiler stage leaves it\n"
     "  --graph               draw the fused graph instead, for Graphviz: | dot -Tsvg > graph.svg\n"
     "  --memory              draw the memory plan instead, as SVG: > memory.svg\n",
     .run = tv_command_explain,
     .takes_program = true,
     .takes_detail = true},
    {.name = "opt",
     .operands = " PROGRAM",
     .summary = "Run chosen compiler passes for the first device, and print the last one's dump",
     .details = PROGRAM_HELP
     "It may also be a graph's dump, from this command or from dump_dir.\n\n"
     "  --passes A,B          run these, in order; one on plans first runs those that it cannot do without\n"
     "  --list                list the passes instead, with no PROGRAM\n",
     .run = tv_command_opt,
     .takes_program = true,
     .takes_passes = true},
    {.name = "bench",
     .operands = " [PROGRAM [INPUT...]]",
     .summary = "Time a program on the first device, or else a few basic operations",
     .details = "PROGRAM and each INPUT are as for `trivet run`.\n\n" SIZE_HELP,
     .run = tv_command_bench,
     .takes_program = true,
     .takes_arrays = true,
     .takes_size = true},
    {.name = "tune",
     .operands = "",
     .summary = "Find the fastest matrix product for an OpenCL device, and keep it for later processes",
     .details = "It works on the first device, as in: trivet tune --devices gpu\n\n" SIZE_HELP,
     .run = tv_command_tune,
     .takes_size = true},
    {.name = "doctor",
     .operands = "",
     .summary = "Test every device of this machine, and say what a GPU still needs",
     .details = "It looks at all drivers and devices, whatever --devices says.\n",
     .run = tv_command_doctor,
     .makes_own_clients = true},
};

static const char common_help[] =
    "Options of every command:\n"
    "  --devices LIST        as TRIVET_DEVICES: a comma list of cpu, cpu:N, gpu, opencl, opencl:I, "
    "opencl:I*N\n"
    "  --option NAME=VALUE   set one of Trivet's options, such as threads=4\n"
    "  --library PATH        load this PJRT plugin instead of the installed libtrivet.so\n"
    "  -h, --help            show help\n"
    "  --version             show the version\n";

typedef struct {
  int argc;
  char **argv;
  const command_info *command;
  tv_request request;
  bool wants_help, wants_version;
  tv_host host;
} invocation;

static void print_help(const command_info *command) {
  if (command) {
    printf("Usage: trivet %s [OPTION...]%s\n\n%s.\n%s\n%s", command->name, command->operands,
           command->summary, command->details, common_help);
    return;
  }
  puts("Usage: trivet COMMAND [OPTION...]\n\nRuns StableHLO programs on the CPU or on an OpenCL device.\n");
  puts("Commands (each has its own --help):");
  for (int index = 0; index < TV_COUNT_OF(commands); index++)
    printf("  %-22s%s\n", commands[index].name, commands[index].summary);
  printf("\n%s", common_help);
}

static void add_option(tv_request *request, const char *name, const char *value) {
  TV_PUSH(request->arena, &request->options, tv_text_option(name, value));
}

static tv_status *add_assignment(tv_request *request, const char *assignment) {
  const char *equals = strchr(assignment, '=');
  if (!equals)
    return tv_error(TV_INVALID_ARGUMENT, "--option takes NAME=VALUE, not `%s`", assignment);
  add_option(request, tv_arena_string(request->arena, assignment, (size_t)(equals - assignment)), equals + 1);
  return NULL;
}

static tv_status *set_size(tv_request *request, const char *text) {
  char *end;
  long size = strtol(text, &end, 10);
  if (*end || size < 1 || size > MAX_SIZE)
    return tv_error(TV_INVALID_ARGUMENT, "--size takes a number from 1 to %d, not `%s`", MAX_SIZE, text);
  request->size = (int)size;
  return NULL;
}

static tv_status *set_picture(tv_request *request, PJRT_Trivet_Picture picture) {
  if (request->picture && request->picture != picture)
    return tv_error(TV_INVALID_ARGUMENT, "--graph and --memory each fill the output; ask for one at a time");
  request->picture = picture;
  return NULL;
}

static tv_status *take_flag(invocation *call, int flag) {
  tv_request *request = &call->request;
  switch (flag) {
  case HELP:
    call->wants_help = true;
    return NULL;
  case VERSION:
    call->wants_version = true;
    return NULL;
  case DEVICES:
    add_option(request, "devices", optarg);
    return NULL;
  case OPTION:
    return add_assignment(request, optarg);
  case LIBRARY:
    request->library = optarg;
    return NULL;
  case OUTPUT:
    TV_PUSH(request->arena, &request->outputs, optarg);
    return NULL;
  case STAGES:
    request->with_stages = true;
    return NULL;
  case CODE:
    request->with_code = true;
    return NULL;
  case GRAPH:
  case MEMORY:
    return set_picture(request, flag == GRAPH ? PJRT_Trivet_Picture_Graph : PJRT_Trivet_Picture_Memory);
  case SIZE:
    return set_size(request, optarg);
  case PASSES:
    request->passes =
        request->passes ? tv_arena_printf(request->arena, "%s,%s", request->passes, optarg) : optarg;
    return NULL;
  case LIST:
    request->lists_passes = true;
    return NULL;
  case ':':
    return tv_error(TV_INVALID_ARGUMENT, "%s needs a value", call->argv[optind - 1]);
  default:
    if (optopt > 0 && optopt < VERSION)
      return tv_error(TV_INVALID_ARGUMENT, "there is no option -%c", optopt);
    return tv_error(TV_INVALID_ARGUMENT, "there is no option %s", call->argv[optind - 1]);
  }
}

static tv_status *take_operand(invocation *call, const char *word) {
  tv_request *request = &call->request;
  if (!call->command) {
    for (int index = 0; index < TV_COUNT_OF(commands); index++)
      if (strcasecmp(word, commands[index].name) == 0)
        call->command = &commands[index];
    return call->command ? NULL : tv_error(TV_INVALID_ARGUMENT, "there is no command `%s`", word);
  }
  if (call->command->takes_program && !request->program)
    request->program = word;
  else if (call->command->takes_arrays)
    TV_PUSH(request->arena, &request->inputs, word);
  else
    return tv_error(TV_INVALID_ARGUMENT, "`%s` is one argument too many", word);
  return NULL;
}

static tv_status *check_request(const command_info *command, const tv_request *request) {
  if (!command->takes_passes && (request->passes || request->lists_passes))
    return tv_error(TV_INVALID_ARGUMENT, "--passes and --list are only for `opt`");
  if (request->lists_passes && (request->passes || request->program))
    return tv_error(TV_INVALID_ARGUMENT, "--list takes no passes and no program");
  if (command->takes_program && !command->takes_size && !request->lists_passes && !request->program)
    return tv_error(TV_INVALID_ARGUMENT, "`%s` needs a program", command->name);
  if (request->size && (!command->takes_size || request->program))
    return tv_error(TV_INVALID_ARGUMENT, "--size is only for `tune`, and for `bench` without a program");
  if (!command->takes_outputs && request->outputs.count)
    return tv_error(TV_INVALID_ARGUMENT, "`%s` has no option --output", command->name);
  if (!command->takes_detail && (request->with_code || request->with_stages))
    return tv_error(TV_INVALID_ARGUMENT, "`%s` has no options --code and --stages", command->name);
  if (request->picture && (!command->takes_detail || request->with_code || request->with_stages))
    return tv_error(TV_INVALID_ARGUMENT,
                    "--graph and --memory are only for `explain`, without --code and --stages");
  return NULL;
}

static tv_status *parse_command_line(void *context) {
  invocation *call = context;
  // The leading colon has getopt leave the complaining to us.
  for (int flag; (flag = getopt_long(call->argc, call->argv, ":ho:", flags, NULL)) != -1;)
    TV_TRY(take_flag(call, flag));
  for (int index = optind; index < call->argc; index++)
    TV_TRY(take_operand(call, call->argv[index]));
  if (call->wants_help || call->wants_version)
    return NULL;
  if (!call->command)
    return tv_error(TV_INVALID_ARGUMENT, "a command is needed, such as `trivet devices`");
  return check_request(call->command, &call->request);
}

static tv_status *carry_out(void *context) {
  invocation *call = context;
  const tv_request *request = &call->request;
  if (call->wants_help) {
    print_help(call->command);
  } else if (call->wants_version) {
    puts("trivet " TRIVET_VERSION);
  } else {
    if (!call->command->makes_own_clients)
      TV_TRY(tv_open_request(&call->host, request, NULL, 0));
    TV_TRY(call->command->run(&call->host, request));
  }
  if (fflush(stdout) != 0 || ferror(stdout))
    return tv_error(TV_UNAVAILABLE, "cannot write the output: %s", strerror(errno));
  return NULL;
}

int main(int argc, char **argv) {
  tv_arena arena = {0};
  invocation call = {.argc = argc, .argv = argv, .request = {.arena = &arena}};
  int exit_code = EXIT_SUCCESS;
  tv_status *status = tv_arena_run(&arena, parse_command_line, &call);
  if (status) {
    fprintf(stderr, "trivet: %s\nSee `trivet --help`.\n", tv_status_message(status));
    exit_code = EXIT_USAGE;
  } else if ((status = tv_arena_run(&arena, carry_out, &call))) {
    fprintf(stderr, "trivet: %s\n", tv_status_message(status));
    exit_code = EXIT_FAILURE;
  }
  tv_status_free(status);
  tv_host_close(&call.host);
  tv_arena_clear(&arena);
  return exit_code;
}
