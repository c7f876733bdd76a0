// Finds the GNU build id among the notes of the loaded object that holds this code.
#include "base/os/build_id.h"

#include <link.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { MOST_BYTES = 16 };

#define VERSION_START "trivet " TRIVET_VERSION " build "

static char version[sizeof VERSION_START + 2 * MOST_BYTES] = VERSION_START;
static char *const build_id = version + sizeof VERSION_START - 1;

static bool holds_this_code(const struct dl_phdr_info *object) {
  for (int i = 0; i < object->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    if (segment->p_type == PT_LOAD &&
        (uintptr_t)build_id - (object->dlpi_addr + segment->p_vaddr) < segment->p_memsz)
      return true;
  }
  return false;
}

static void read_notes(const unsigned char *notes, size_t size, size_t alignment) {
  ElfW(Nhdr) note;
  for (size_t at = 0; at + sizeof note <= size;) {
    memcpy(&note, notes + at, sizeof note);
    const unsigned char *name = notes + at + sizeof note;
    size_t value = (at + sizeof note + note.n_namesz + alignment - 1) / alignment * alignment;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof "GNU" && !memcmp(name, "GNU", sizeof "GNU"))
      for (size_t i = 0; i < note.n_descsz && i < MOST_BYTES; i++)
        snprintf(build_id + 2 * i, 3, "%02x", notes[value + i]);
    at = (value + note.n_descsz + alignment - 1) / alignment * alignment;
  }
}

static int search_object(struct dl_phdr_info *object, size_t size, void *context) {
  (void)size, (void)context;
  if (!holds_this_code(object))
    return 0;
  for (int i = 0; i < object->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    if (segment->p_type == PT_NOTE)
      read_notes((const unsigned char *)(object->dlpi_addr + segment->p_vaddr), segment->p_memsz,
                 segment->p_align == 8 ? 8 : 4);
  }
  return 1;
}

static void find_build_id(void) {
  dl_iterate_phdr(search_object, NULL);
}

const char *tv_platform_version(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_build_id);
  return version;
}

const char *tv_build_id(void) {
  return tv_platform_version() + (build_id - version);
}
