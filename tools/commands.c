// What the subcommands share.
#include "tools/commands.h"

tv_status *tv_open_request(tv_host *host, const tv_request *request, const PJRT_NamedValue *forced,
                           int forced_count) {
  int count = request->options.count + forced_count;
  PJRT_NamedValue *options = TV_NEW_ARRAY(request->arena, PJRT_NamedValue, count);
  for (int i = 0; i < count; i++)
    options[i] = i < request->options.count ? request->options.items[i] : forced[i - request->options.count];
  return tv_host_open(host, request->arena, request->library, options, count);
}
