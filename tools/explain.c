// `trivet explain`: prints what the compiler makes of a program.
#include "tools/commands.h"
#include "tools/files.h"

#include <stdio.h>

tv_status *tv_command_explain(const tv_host *host, const tv_request *request) {
  const PJRT_Trivet_Extension *trivet = tv_pjrt_trivet_extension(host->api);
  if (!trivet)
    return tv_error(TV_UNIMPLEMENTED, "only Trivet can explain a program; leave out --library");
  PJRT_Program program;
  TV_TRY(tv_load_program(request->arena, request->program, &program));

  PJRT_Trivet_Explain_Args explain = {.struct_size = sizeof explain,
                                      .device = host->devices[0],
                                      .program = &program,
                                      .with_stages = request->with_stages,
                                      .with_code = request->with_code,
                                      .picture = request->picture};
  tv_status *status = tv_host_status(host, trivet->PJRT_Trivet_Explain(&explain));
  if (status)
    return tv_status_annotate(status, "%s", request->program);
  fwrite(explain.text, 1, explain.text_size, stdout);
  explain.text_deleter(explain.text);
  return NULL;
}
