// LLVM's archives call arc4random to name temporary files. It is the only thing in the library that needs
// glibc 2.36, so with one of our own a wheel built on Debian 12 also runs on Ubuntu 22.04 and RHEL 9.
#include <stdint.h>
#include <sys/random.h>
#include <time.h>

uint32_t arc4random(void) {
  uint32_t value;
  return getrandom(&value, sizeof value, 0) == (ssize_t)sizeof value ? value : (uint32_t)clock();
}
