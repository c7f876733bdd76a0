// An object holds only code and constants, so one mapping takes it all, followed by a jump for each
// library function, which may be out of a call's reach. The mapping is never both writable and executable.
#include "cpu/llvm/loader.h"

#include "base/integers.h"

#include <elf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef struct {
  uint8_t code[8];
  uint64_t target;
} far_jump;

typedef struct {
  tv_arena *arena;
  const char *object;
  const Elf64_Shdr *sections;
  int section_count;
  const Elf64_Sym *symbols;
  int symbol_count;
  const char *names;
  int64_t *section_offsets, *symbol_offsets; // in the image
  char *memory;
} loader;

#if defined(__x86_64__)
// jmp *2(%rip); ud2
static const far_jump jump_pattern = {{0xff, 0x25, 0x02, 0x00, 0x00, 0x00, 0x0f, 0x0b}, 0};

static bool relocate(uint32_t type, char *place, const char *target) {
  int32_t distance = (int32_t)(target - place);
  memcpy(place, &distance, sizeof distance);
  return type == R_X86_64_PC32 || type == R_X86_64_PLT32;
}
#elif defined(__aarch64__)
// ldr x16, 8; br x16
static const far_jump jump_pattern = {{0x50, 0x00, 0x00, 0x58, 0x00, 0x02, 0x1f, 0xd6}, 0};

static bool set_field(char *place, int first_bit, int bits, int64_t value) {
  uint32_t instruction;
  memcpy(&instruction, place, sizeof instruction);
  uint32_t mask = ((UINT32_C(1) << bits) - 1) << first_bit;
  instruction = (instruction & ~mask) | ((uint32_t)value << first_bit & mask);
  memcpy(place, &instruction, sizeof instruction);
  return true;
}

static bool relocate(uint32_t type, char *place, const char *target) {
  int64_t pages = ((intptr_t)target >> 12) - ((intptr_t)place >> 12);
  int64_t in_page = (intptr_t)target & 0xfff;
  switch (type) {
  case R_AARCH64_CALL26:
  case R_AARCH64_JUMP26:
    return set_field(place, 0, 26, (target - place) >> 2);
  case R_AARCH64_ADR_PREL_PG_HI21:
    return set_field(place, 29, 2, pages) && set_field(place, 5, 19, pages >> 2);
  case R_AARCH64_ADD_ABS_LO12_NC:
  case R_AARCH64_LDST8_ABS_LO12_NC:
    return set_field(place, 10, 12, in_page);
  case R_AARCH64_LDST16_ABS_LO12_NC:
    return set_field(place, 10, 12, in_page >> 1);
  case R_AARCH64_LDST32_ABS_LO12_NC:
    return set_field(place, 10, 12, in_page >> 2);
  case R_AARCH64_LDST64_ABS_LO12_NC:
    return set_field(place, 10, 12, in_page >> 3);
  case R_AARCH64_LDST128_ABS_LO12_NC:
    return set_field(place, 10, 12, in_page >> 4);
  default:
    return false;
  }
}
#endif

static void read_tables(loader *load) {
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)load->object;
  load->sections = (const Elf64_Shdr *)(load->object + header->e_shoff);
  load->section_count = header->e_shnum;
  for (int i = 0; i < load->section_count; i++) {
    const Elf64_Shdr *section = &load->sections[i];
    if (section->sh_type != SHT_SYMTAB)
      continue;
    load->symbols = (const Elf64_Sym *)(load->object + section->sh_offset);
    load->symbol_count = (int)(section->sh_size / sizeof(Elf64_Sym));
    load->names = load->object + load->sections[section->sh_link].sh_offset;
  }
  TV_CHECK(load->arena, load->symbols);
}

static bool is_loaded(const Elf64_Shdr *section) {
  return section->sh_flags & SHF_ALLOC;
}

static bool is_imported(const Elf64_Sym *symbol) {
  return symbol->st_shndx == SHN_UNDEF && symbol->st_name;
}

// Returns the image's size.
static int64_t lay_out(loader *load) {
  load->section_offsets = TV_NEW_ARRAY(load->arena, int64_t, load->section_count);
  load->symbol_offsets = TV_NEW_ARRAY(load->arena, int64_t, load->symbol_count);
  int64_t end = 0;
  for (int i = 0; i < load->section_count; i++) {
    const Elf64_Shdr *section = &load->sections[i];
    if (!is_loaded(section))
      continue;
    TV_CHECK(load->arena, section->sh_type != SHT_NOBITS && !(section->sh_flags & SHF_WRITE));
    load->section_offsets[i] = tv_round_up(end, tv_max((int64_t)section->sh_addralign, 1));
    end = load->section_offsets[i] + (int64_t)section->sh_size;
  }
  for (int i = 0; i < load->symbol_count; i++) {
    const Elf64_Sym *symbol = &load->symbols[i];
    if (is_imported(symbol)) {
      load->symbol_offsets[i] = tv_round_up(end, sizeof(far_jump));
      end = load->symbol_offsets[i] + (int64_t)sizeof(far_jump);
    } else if (symbol->st_shndx < load->section_count) {
      load->symbol_offsets[i] = load->section_offsets[symbol->st_shndx] + (int64_t)symbol->st_value;
    }
  }
  return end;
}

static tv_status *link_library(const loader *load, const tv_math_library *math) {
  for (int i = 0; i < load->symbol_count; i++) {
    if (!is_imported(&load->symbols[i]))
      continue;
    const char *name = load->names + load->symbols[i].st_name;
    far_jump jump = jump_pattern;
    jump.target = tv_library_address(math, name);
    if (!jump.target)
      return tv_error(TV_INTERNAL, "a fault in Trivet, please report it: a kernel calls %s", name);
    memcpy(load->memory + load->symbol_offsets[i], &jump, sizeof jump);
  }
  return NULL;
}

static void apply_relocations(const loader *load, const Elf64_Shdr *table) {
  const Elf64_Rela *relocations = (const Elf64_Rela *)(load->object + table->sh_offset);
  char *section = load->memory + load->section_offsets[table->sh_info];
  for (size_t i = 0; i < table->sh_size / sizeof *relocations; i++) {
    const Elf64_Rela *entry = &relocations[i];
    const char *target = load->memory + load->symbol_offsets[ELF64_R_SYM(entry->r_info)] + entry->r_addend;
    bool is_known_relocation = relocate(ELF64_R_TYPE(entry->r_info), section + entry->r_offset, target);
    TV_CHECK(load->arena, is_known_relocation);
  }
}

static void copy_sections(const loader *load) {
  const Elf64_Shdr *sections = load->sections;
  for (int i = 0; i < load->section_count; i++)
    if (is_loaded(&sections[i]))
      memcpy(load->memory + load->section_offsets[i], load->object + sections[i].sh_offset,
             sections[i].sh_size);
  for (int i = 0; i < load->section_count; i++)
    if (sections[i].sh_type == SHT_RELA && is_loaded(&sections[sections[i].sh_info]))
      apply_relocations(load, &sections[i]);
}

static void find_functions(const loader *load, tv_image_function *functions, int function_count) {
  int found = 0;
  for (int i = 0; i < load->symbol_count; i++) {
    const Elf64_Sym *symbol = &load->symbols[i];
    if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || ELF64_ST_BIND(symbol->st_info) != STB_GLOBAL ||
        is_imported(symbol))
      continue;
    long number = strtol(load->names + symbol->st_name + strlen(TV_FUNCTION_PREFIX), NULL, 10);
    TV_CHECK(load->arena, number >= 0 && number < function_count);
    functions[number] = (tv_image_function){load->memory + load->symbol_offsets[i], (int64_t)symbol->st_size};
    found++;
  }
  TV_CHECK(load->arena, found == function_count);
}

static tv_status *map_image(size_t bytes, tv_image *image) {
  char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (memory == MAP_FAILED)
    return tv_out_of_memory();
  *image = (tv_image){memory, bytes};
  return NULL;
}

static tv_status *make_executable(const tv_image *image) {
  bool has_failed = mprotect(image->memory, image->bytes, PROT_READ | PROT_EXEC) != 0;
  if (has_failed && errno == ENOMEM) // the process has too many mappings
    return tv_out_of_memory();
  if (has_failed)
    return tv_error(TV_PERMISSION_DENIED,
                    "cannot make generated code executable (%s); the CPU back end needs a security policy "
                    "that lets this process do so",
                    strerror(errno));
  __builtin___clear_cache(image->memory, image->memory + image->bytes);
  return NULL;
}

tv_status *tv_image_load(tv_arena *arena, const void *object, size_t object_bytes,
                         const tv_math_library *math, tv_image *image, tv_image_function *out_functions,
                         int function_count) {
  // The copy is aligned for the tables.
  loader load = {.arena = arena, .object = tv_arena_copy(arena, object, object_bytes, 1)};
  read_tables(&load);
  TV_TRY(map_image((size_t)lay_out(&load), image));
  load.memory = image->memory;
  copy_sections(&load);
  TV_TRY(link_library(&load, math));
  find_functions(&load, out_functions, function_count);
  return make_executable(image);
}

tv_status *tv_image_from_code(const void *code, size_t bytes, tv_image *image) {
  TV_TRY(map_image(bytes, image));
  memcpy(image->memory, code, bytes);
  return make_executable(image);
}

void tv_image_unload(tv_image *image) {
  if (image->memory)
    munmap(image->memory, image->bytes);
  *image = (tv_image){0};
}
