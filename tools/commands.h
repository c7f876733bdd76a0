// The subcommands. Each runs under tv_arena_run on the request's arena, and prints to standard output.
#ifndef TRIVET_TOOLS_COMMANDS_H
#define TRIVET_TOOLS_COMMANDS_H

#include "pjrt_c_api/trivet_extension.h"
#include "tools/host.h"

// What the command line asks for.
typedef struct {
  tv_arena *arena;
  const char *library;
  TV_LIST(PJRT_NamedValue) options;
  const char *program; // a path, or "-" for standard input
  TV_LIST(const char *) inputs, outputs;
  bool with_stages, with_code;
  const char *passes; // a comma list, or NULL
  bool lists_passes;
  PJRT_Trivet_Picture picture;
  int size; // of the built-in trials; 0 if it is not given
} tv_request;

// Makes a client with the request's options, and then the stronger `forced` ones. As for tv_host_open.
TV_MUST_USE tv_status *tv_open_request(tv_host *host, const tv_request *request,
                                       const PJRT_NamedValue *forced, int forced_count);

TV_MUST_USE tv_status *tv_command_devices(const tv_host *host, const tv_request *request);
TV_MUST_USE tv_status *tv_command_run(const tv_host *host, const tv_request *request);
TV_MUST_USE tv_status *tv_command_explain(const tv_host *host, const tv_request *request);
TV_MUST_USE tv_status *tv_command_opt(const tv_host *host, const tv_request *request);
TV_MUST_USE tv_status *tv_command_bench(const tv_host *host, const tv_request *request);
TV_MUST_USE tv_status *tv_command_tune(const tv_host *host, const tv_request *request);
// It is given no client, since no driver may have started when it forks.
TV_MUST_USE tv_status *tv_command_doctor(const tv_host *host, const tv_request *request);

#endif
