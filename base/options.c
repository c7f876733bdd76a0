// Reads the options. Each source is applied in turn, the weakest first, through one parser for each type.
#include "base/options.h"

#include "base/arena.h"
#include "base/files.h"

#include <cjson/cJSON.h>
#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_THREADS = 4096, MAX_PROCESSES = 1 << 20 };

typedef enum {
  TEXT,
  DIRECTORY,
  THREAD_COUNT,
  PROCESS_COUNT,
  ROOT_SHARE,
  BYTE_COUNT,
  SECONDS,
  CHOICE,
  PRODUCT_TILE,
  PRODUCT_SIZE
} option_type;

typedef struct {
  const char *name;
  size_t offset;
  option_type type;
  const char *default_value;
  const char *help; // what it takes; for a choice, exactly the words that it takes
} option;

#define FIELD(name) #name, offsetof(tv_options, name)
static const option table[] = {
    {FIELD(devices), TEXT, "cpu", "a comma list of devices"},
    {FIELD(threads), THREAD_COUNT, "0", "a number of threads up to 4096, or 0 for one on each core"},
    {FIELD(memory_limit), BYTE_COUNT, "0", "a size such as 1000000, 512M or 2GiB, or 0 for all the memory"},
    {FIELD(cache_dir), DIRECTORY, NULL, "a directory, or none"}, // the default is the user's cache
    {FIELD(dump_dir), DIRECTORY, "none", "a directory, or none"},
    {FIELD(cpu_target), CHOICE, "native", "native, avx512, avx2, avx, sse4, sse2, neon"},
    {FIELD(cpu_compiler), CHOICE, "auto", "auto, llvm, direct"},
    {FIELD(opencl_schedule), CHOICE, "auto", "auto, cpu, gpu"},
    {FIELD(isolate_arrays), CHOICE, "no", "no, yes"},
    {FIELD(winograd), CHOICE, "no", "no, yes"},
    {FIELD(product_tile), PRODUCT_TILE, "auto",
     "auto, default, or powers of two such as 128x64/8x4/16/1: a work-group's results, a work-item's, the "
     "depth and the slices"},
    {FIELD(clblast_from), PRODUCT_SIZE, "auto", "auto, never, or the least size of a product for CLBlast"},
    {FIELD(collective_timeout), SECONDS, "60", "seconds, such as 60 or 0.5, or 0 for no limit"},
    {FIELD(processes_per_root), ROOT_SHARE, "128", "a number of processes, at least 2"},
    {FIELD(mpi_module), TEXT, "auto", "a module that `python -m trivet.mpi` has built, or auto"},
    {FIELD(compare_programs), CHOICE, "yes", "no, yes"},
};

// JAX passes these to every plugin when it runs as several processes.
static const option host_options[] = {
    {FIELD(node_id), PROCESS_COUNT, NULL, "the number of this process, from 0"},
    {FIELD(num_nodes), PROCESS_COUNT, NULL, "a number of processes"},
};
static const char ignored_host_option[] = "partition_index";

static bool parse_count(const char *text, int64_t *out_count, const char **out_rest) {
  if (!isdigit((unsigned char)*text))
    return false;
  char *rest;
  errno = 0;
  *out_count = strtoll(text, &rest, 10);
  *out_rest = rest;
  return errno == 0;
}

static bool parse_count_within(const char *text, int least, int most, int64_t *out_count) {
  const char *rest;
  return parse_count(text, out_count, &rest) && !*rest && *out_count >= least && *out_count <= most;
}

static bool parse_byte_count(const char *text, int64_t *out_bytes) {
  static const char prefixes[] = "KMGT";
  const char *unit;
  if (!parse_count(text, out_bytes, &unit))
    return false;
  if (!*unit)
    return true;
  const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));
  if (!prefix || (unit[1] && strcasecmp(unit + 1, "B") != 0 && strcasecmp(unit + 1, "iB") != 0))
    return false;
  return !__builtin_mul_overflow(*out_bytes, INT64_C(1) << (10 * (prefix - prefixes + 1)), out_bytes);
}

static bool parse_seconds(const char *text, int64_t *out_milliseconds) {
  const char *rest;
  if (!parse_count(text, out_milliseconds, &rest) || *out_milliseconds > INT32_MAX)
    return false;
  *out_milliseconds *= 1000;
  if (*rest == '.')
    for (int64_t unit = 100; isdigit((unsigned char)*++rest) && unit; unit /= 10)
      *out_milliseconds += (*rest - '0') * unit;
  return !*rest;
}

static bool parse_choice(const char *text, const char *choices, int64_t *out_place) {
  for (int place = 0; *choices; place++) {
    size_t length = strcspn(choices, ",");
    if (strlen(text) == length && strncmp(text, choices, length) == 0) {
      *out_place = place;
      return true;
    }
    choices += length + strspn(choices + length, ", ");
  }
  return false;
}

static tv_status *replace_text(char **field, const char *text) {
  free(*field);
  *field = text ? strdup(text) : NULL;
  return text && !*field ? tv_out_of_memory() : NULL;
}

static tv_status *set_value(tv_options *options, const option *row, const char *value) {
  void *field = (char *)options + row->offset;
  bool is_valid = false;
  switch (row->type) {
  case TEXT:
    return replace_text(field, value);
  case DIRECTORY:
    return replace_text(field, !*value || strcmp(value, "none") == 0 ? NULL : value);
  case THREAD_COUNT:
    is_valid = parse_count_within(value, 0, MAX_THREADS, field);
    break;
  case PROCESS_COUNT:
  case ROOT_SHARE:
    is_valid = parse_count_within(value, row->type == ROOT_SHARE ? 2 : 0, MAX_PROCESSES, field);
    break;
  case BYTE_COUNT:
    is_valid = parse_byte_count(value, field);
    break;
  case SECONDS:
    is_valid = parse_seconds(value, field);
    break;
  case PRODUCT_TILE:
    is_valid = tv_parse_product_tile(value, field);
    break;
  case PRODUCT_SIZE:
    is_valid = tv_parse_clblast_from(value, field);
    break;
  case CHOICE:
    is_valid = parse_choice(value, row->help, field);
    break;
  }
  return is_valid ? NULL
                  : tv_error(TV_INVALID_ARGUMENT, "the option %s cannot be \"%s\"; it takes %s%s", row->name,
                             value, row->type == CHOICE ? "one of " : "", row->help);
}

static tv_status *unknown_option(const char *name) {
  char names[512] = "";
  for (int i = 0; i < TV_COUNT_OF(table); i++) {
    size_t length = strlen(names);
    snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "", table[i].name);
  }
  return tv_error(TV_INVALID_ARGUMENT, "there is no option \"%s\"; the options are %s", name, names);
}

static tv_status *set_by_name(tv_options *options, const char *name, const char *value) {
  for (int i = 0; i < TV_COUNT_OF(table); i++)
    if (strcmp(name, table[i].name) == 0)
      return set_value(options, &table[i], value);
  for (int i = 0; i < TV_COUNT_OF(host_options); i++)
    if (strcmp(name, host_options[i].name) == 0)
      return set_value(options, &host_options[i], value);
  return strcmp(name, ignored_host_option) == 0 ? NULL : unknown_option(name);
}

// An empty variable counts as unset.
static const char *variable(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

static tv_status *apply_defaults(tv_options *options) {
  for (int i = 0; i < TV_COUNT_OF(table); i++)
    if (table[i].default_value)
      TV_TRY(set_value(options, &table[i], table[i].default_value));

  const char *cache_home = variable("XDG_CACHE_HOME");
  const char *root = cache_home ? cache_home : variable("HOME");
  char *directory = NULL;
  if (root && asprintf(&directory, "%s%s/trivet", root, cache_home ? "" : "/.cache") < 0)
    return tv_out_of_memory();
  options->cache_dir = directory;
  return NULL;
}

static tv_status *apply_json_member(tv_options *options, const cJSON *member) {
  if (cJSON_IsString(member))
    return set_by_name(options, member->string, member->valuestring);
  if (!cJSON_IsNumber(member))
    return tv_error(TV_INVALID_ARGUMENT, "\"%s\" must be a string or a number", member->string);
  char digits[32];
  snprintf(digits, sizeof digits, "%.17g", member->valuedouble);
  return set_by_name(options, member->string, digits);
}

static tv_status *apply_file(tv_options *options, const char *path) {
  cJSON *root;
  TV_TRY(tv_read_json_file(path, &root));
  tv_status *status = NULL;
  if (!cJSON_IsObject(root))
    status = tv_error(TV_INVALID_ARGUMENT, "the file must hold one object, such as {\"devices\": \"cpu\"}");
  for (const cJSON *member = root->child; member && !status; member = member->next)
    status = apply_json_member(options, member);
  cJSON_Delete(root);
  return status;
}

static tv_status *apply_variable(tv_options *options, const option *row) {
  char name[64];
  snprintf(name, sizeof name, "TRIVET_%s", row->name);
  for (char *letter = name; *letter; letter++)
    if (*letter >= 'a' && *letter <= 'z') // toupper would depend on the host's locale
      *letter = (char)(*letter - 'a' + 'A');
  const char *value = variable(name);
  return value ? tv_status_annotate(set_value(options, row, value), "%s", name) : NULL;
}

tv_status *tv_options_read(const tv_option_setting *settings, int count, tv_options *out_options) {
  *out_options = (tv_options){0};
  TV_TRY(apply_defaults(out_options));
  const char *path = variable("TRIVET_CONFIG");
  if (path)
    TV_TRY(tv_status_annotate(apply_file(out_options, path), "TRIVET_CONFIG=%s", path));
  for (int i = 0; i < TV_COUNT_OF(table); i++)
    TV_TRY(apply_variable(out_options, &table[i]));
  for (int i = 0; i < count; i++)
    TV_TRY(set_by_name(out_options, settings[i].name, settings[i].value));
  return NULL;
}

void tv_options_clear(tv_options *options) {
  for (int i = 0; i < TV_COUNT_OF(table); i++)
    if (table[i].type == TEXT || table[i].type == DIRECTORY)
      free(*(char **)((char *)options + table[i].offset));
  *options = (tv_options){0};
}
