// `trivet opt`: runs chosen passes of the compiler on a program, and prints what the last one leaves.
#include "tools/commands.h"
#include "tools/files.h"

#include <stdio.h>

tv_status *tv_command_opt(const tv_host *host, const tv_request *request) {
  const PJRT_Trivet_Extension *trivet = tv_pjrt_trivet_extension(host->api);
  if (!trivet || trivet->base.struct_size <= offsetof(PJRT_Trivet_Extension, PJRT_Trivet_Run_Passes))
    return tv_error(TV_UNIMPLEMENTED, "this library cannot run passes alone; leave out --library");
  PJRT_Program program;
  if (request->program)
    TV_TRY(tv_load_program(request->arena, request->program, &program));

  PJRT_Trivet_Run_Passes_Args run = {.struct_size = sizeof run,
                                     .device = host->devices[0],
                                     .program = request->program ? &program : NULL,
                                     .passes = request->passes};
  tv_status *status = tv_host_status(host, trivet->PJRT_Trivet_Run_Passes(&run));
  if (status)
    return request->program ? tv_status_annotate(status, "%s", request->program) : status;
  fwrite(run.text, 1, run.text_size, stdout);
  run.text_deleter(run.text);
  return NULL;
}
