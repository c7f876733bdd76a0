// Reads the dumps that compiler/ir/print.h writes. They may hold Trivet's own ops, which hosts must not send,
// so only `trivet opt` comes here.
#ifndef TRIVET_COMPILER_READ_DUMP_H
#define TRIVET_COMPILER_READ_DUMP_H

#include "compiler/ir/graph.h"

// Whether the bytes are a dump rather than StableHLO.
bool tv_is_dump(const void *bytes, size_t size);

// The module lies in the arena of `types` and has its grid. It is not yet verified. Its nodes' positions are
// their lines in the dump. Runs under the caller's tv_arena_run.
TV_MUST_USE tv_status *tv_read_dump(tv_types *types, const void *bytes, size_t size, tv_module **out_module);

#endif
