// What a thread must do before it runs code that another thread may have just written.
#ifndef TRIVET_CPU_INSTRUCTION_FETCH_H
#define TRIVET_CPU_INSTRUCTION_FETCH_H

// The writer's cache maintenance reaches every core's instruction cache, but on AArch64 not what a core has
// already fetched from that address, where other code may have been.
static inline void tv_synchronise_instruction_fetch(void) {
#if defined(__aarch64__)
  __asm__ volatile("isb" : : : "memory");
#endif
}

#endif
