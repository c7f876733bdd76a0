// Identifies this build of the library, for cache keys. Any thread may call.
#ifndef TRIVET_BASE_OS_BUILD_ID_H
#define TRIVET_BASE_OS_BUILD_ID_H

// The linker's hash of the whole binary, in hexadecimal; "" if a tool has stripped it.
const char *tv_build_id(void);
// The name, the version and the build id. Hosts key their caches by it.
const char *tv_platform_version(void);

#endif
