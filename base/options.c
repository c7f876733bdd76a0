// Reads the options. Each source is applied in turn, the weakest first, through one parser for each type.
#include "base/options.h"

#include "base/arena.h"
#include "base/opencl_schedule.h"
#include "base/os/files.h"
#include "base/quantity.h"
#include "base/spelling.h"

#include <cjson/cJSON.h>
#include <float.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define PREFIX "TRIVET_"
#define TIME_HELP "a time such as 60, 0.5 or 10min, or 0 for no limit"

enum { MAX_THREADS = 4096, MAX_PROCESSES = 1 << 20, MINUTE = 60 * 1000 };

static const int64_t max_milliseconds = INT32_MAX * INT64_C(1000);

typedef enum {
  WORDS,
  MODULE,
  DIRECTORY,
  THREAD_COUNT,
  PROCESS_COUNT,
  ROOT_SHARE,
  BYTE_COUNT,
  SECONDS,
  SECONDS_OR_AUTO,
  CHOICE,
  MATMUL_TILE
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
    {FIELD(devices), WORDS, "cpu", "a comma list of devices"},
    {FIELD(threads), THREAD_COUNT, "0", "a number of threads up to 4096, or 0 for one on each core"},
    {FIELD(memory_limit), BYTE_COUNT, "0", "a size such as 1000000, 512M or 1.5GiB, or 0 for all the memory"},
    {FIELD(cache_dir), DIRECTORY, NULL, "a directory, or none"}, // the default is the user's cache
    {FIELD(dump_dir), DIRECTORY, "none", "a directory, or none"},
    {FIELD(cpu_target), CHOICE, "native",
     "native, avx512, avx2, avx, sse4, sse2, neon, avx512_vnni, avx2_vnni, neon_dot"},
    {FIELD(cpu_compiler), CHOICE, "auto", "auto, llvm, direct"},
    {FIELD(opencl_schedule), CHOICE, "auto", TV_OPENCL_SCHEDULE_NAMES},
    {FIELD(isolate_arrays), CHOICE, "no", "no, yes"},
    {FIELD(winograd), CHOICE, "no", "no, yes"},
    {FIELD(verify_passes), CHOICE, "no", "no, yes"},
    {FIELD(simulated_threads), THREAD_COUNT, "0", "a number of threads up to 256, or 0 for real ones"},
    {FIELD(share_uploads), CHOICE, "auto", "auto, no, yes"},
    {"product_tile", offsetof(tv_options, matmul_tile), MATMUL_TILE, "auto",
     "auto, default, or powers of two such as 128x64/8x4/16/1: a work-group's results, a work-item's, the "
     "depth and the slices"},
    {FIELD(collective_timeout), SECONDS_OR_AUTO, "auto", "auto, " TIME_HELP},
    {FIELD(straggler_timeout), SECONDS, "0", TIME_HELP},
    {FIELD(processes_per_root), ROOT_SHARE, "128", "a number of processes, at least 2"},
    {FIELD(mpi_module), MODULE, "auto", "a module that `python -m trivet.mpi` has built, or auto"},
    {FIELD(compare_programs), CHOICE, "yes", "no, yes"},
};

// Only hosts set these. JAX passes the first two to every plugin when it runs as several processes.
static const option host_options[] = {
    {FIELD(node_id), PROCESS_COUNT, NULL, "the number of this process, from 0"},
    {FIELD(num_nodes), PROCESS_COUNT, NULL, "a number of processes"},
    {FIELD(cpu_device_count), PROCESS_COUNT, NULL, "a number of devices"},
    {FIELD(local_device_ids), WORDS, NULL, "a comma list of numbers"},
    {FIELD(platform_name), CHOICE, NULL, "trivet, cpu"},
};
// JAX sends the first to every plugin, and GoMLX the second. Stored config files may have the third.
static const char *const ignored_options[] = {"partition_index", "preallocate", "clblast_from"};
static const char config_name[] = "config"; // only a variable

// Gives "yes" or "no" for a word that means one of them, and any other word as it is.
static const char *plain_answer(const char *word) {
  static const char *const synonyms[][2] = {
      {"no", "yes"}, {"false", "true"}, {"off", "on"}, {"0", "1"}, {"n", "y"}};
  for (int i = 0; i < TV_COUNT_OF(synonyms); i++)
    for (int answer = 0; answer < 2; answer++)
      if (strcmp(word, synonyms[i][answer]) == 0)
        return synonyms[0][answer];
  return word;
}

static bool means_none(const char *word) {
  return strcmp(word, "none") == 0 || strcmp(word, "null") == 0 || strcmp(plain_answer(word), "no") == 0;
}

static bool parse_count_within(const char *word, int least, int most, int64_t *out_count) {
  return tv_parse_quantity(word, TV_QUANTITY_COUNT, out_count) && *out_count >= least && *out_count <= most;
}

static bool parse_time(const char *word, int64_t *out_milliseconds) {
  return tv_parse_quantity(means_none(word) ? "0" : word, TV_QUANTITY_MILLISECONDS, out_milliseconds) &&
         *out_milliseconds <= max_milliseconds;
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

static tv_status *replace_path(char **field, const char *path) {
  free(*field);
  return tv_expand_home(path, field);
}

static tv_status *bad_value(const option *row, const char *value) {
  return tv_error(TV_INVALID_ARGUMENT, "the option %s cannot be \"%s\"; it takes %s%s", row->name, value,
                  row->type == CHOICE ? "one of " : "", row->help);
}

// `word` is the value in lower case, with no space around it.
static tv_status *store_value(void *field, const option *row, const char *value, const char *word) {
  bool is_valid = false;
  switch (row->type) {
  case WORDS:
    return replace_text(field, word);
  case MODULE:
    return strcmp(word, "auto") == 0 ? replace_text(field, word) : replace_path(field, value);
  case DIRECTORY:
    if (!*word || means_none(word))
      return replace_text(field, NULL);
    return strcmp(word, "true") == 0 ? bad_value(row, value) : replace_path(field, value);
  case THREAD_COUNT:
    is_valid = parse_count_within(strcmp(word, "auto") == 0 ? "0" : word, 0, MAX_THREADS, field);
    break;
  case PROCESS_COUNT:
  case ROOT_SHARE:
    is_valid = parse_count_within(word, row->type == ROOT_SHARE ? 2 : 0, MAX_PROCESSES, field);
    break;
  case BYTE_COUNT:
    is_valid = tv_parse_quantity(means_none(word) ? "0" : word, TV_QUANTITY_BYTES, field);
    break;
  case SECONDS:
    is_valid = parse_time(word, field);
    break;
  case SECONDS_OR_AUTO:
    *(int64_t *)field = TV_TIMEOUT_AUTO;
    is_valid = strcmp(word, "auto") == 0 || parse_time(word, field);
    break;
  case MATMUL_TILE:
    is_valid = tv_parse_matmul_tile(word, field);
    break;
  case CHOICE:
    is_valid = parse_choice(plain_answer(word), row->help, field);
    break;
  }
  return is_valid ? NULL : bad_value(row, value);
}

// A NULL value leaves the option as it is.
static tv_status *set_value(tv_options *options, const option *row, const char *value) {
  static const char spaces[] = " \t\r\n";
  if (!value)
    return NULL;
  char *word = strdup(value + strspn(value, spaces));
  if (!word)
    return tv_out_of_memory();
  for (size_t length = strlen(word); length > 0 && strchr(spaces, word[length - 1]);)
    word[--length] = '\0';
  tv_make_lower_case(word);
  tv_status *status = store_value((char *)options + row->offset, row, value, word);
  free(word);
  return status;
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
    if (tv_is_same_name(name, table[i].name))
      return set_value(options, &table[i], value);
  for (int i = 0; i < TV_COUNT_OF(host_options); i++)
    if (strcmp(name, host_options[i].name) == 0)
      return set_value(options, &host_options[i], value);
  for (int i = 0; i < TV_COUNT_OF(ignored_options); i++)
    if (tv_is_same_name(name, ignored_options[i]))
      return NULL;
  return unknown_option(name);
}

// An empty variable counts as unset.
static const char *variable(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

static tv_status *apply_defaults(tv_options *options) {
  for (int i = 0; i < TV_COUNT_OF(table); i++)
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
  if (cJSON_IsNull(member))
    return set_by_name(options, member->string, NULL);
  if (cJSON_IsBool(member))
    return set_by_name(options, member->string, cJSON_IsTrue(member) ? "true" : "false");
  if (!cJSON_IsNumber(member))
    return tv_error(TV_INVALID_ARGUMENT, "\"%s\" must be a string or a number, or true, false or null",
                    member->string);
  char digits[32];
  snprintf(digits, sizeof digits, "%.*g", DBL_DIG, member->valuedouble);
  return set_by_name(options, member->string, digits);
}

static tv_status *apply_file(tv_options *options, const char *typed_path) {
  char *path;
  cJSON *root;
  TV_TRY(tv_expand_home(typed_path, &path));
  tv_status *failure = tv_read_json_file(path, &root);
  free(path);
  TV_TRY(failure);
  tv_status *status = NULL;
  if (!cJSON_IsObject(root))
    status = tv_error(TV_INVALID_ARGUMENT, "the file must hold one object, such as {\"devices\": \"cpu\"}");
  for (const cJSON *member = root->child; member && !status; member = member->next)
    status = apply_json_member(options, member);
  cJSON_Delete(root);
  return status;
}

typedef struct {
  char text[64];
} variable_name;

static variable_name variable_for(const char *option_name) {
  variable_name name;
  snprintf(name.text, sizeof name.text, PREFIX "%s", option_name);
  tv_make_upper_case(name.text);
  return name;
}

static tv_status *apply_variable(tv_options *options, const option *row) {
  variable_name name = variable_for(row->name);
  return tv_status_annotate(set_value(options, row, variable(name.text)), "%s", name.text);
}

// Variables that resemble no option may be another program's, or a script's.
static tv_status *check_spelling(const char *typed) {
  const char *meant = NULL;
  for (int i = 0; i <= TV_COUNT_OF(table); i++) {
    const char *name = i < TV_COUNT_OF(table) ? table[i].name : config_name;
    if (strcmp(typed, variable_for(name).text) == 0)
      return NULL;
    if (!meant && tv_is_near_miss(typed + strlen(PREFIX), name))
      meant = name;
  }
  return meant ? tv_error(TV_INVALID_ARGUMENT, "the variable %s sets no option; rename it to %s, or unset it",
                          typed, variable_for(meant).text)
               : NULL;
}

static tv_status *check_variables(void) {
  for (char **entry = environ; entry && *entry; entry++) {
    const char *equals = strchr(*entry, '=');
    if (strncasecmp(*entry, PREFIX, strlen(PREFIX)) != 0 || !equals || !equals[1])
      continue;
    variable_name typed;
    snprintf(typed.text, sizeof typed.text, "%.*s", (int)(equals - *entry), *entry);
    TV_TRY(check_spelling(typed.text));
  }
  return NULL;
}

static tv_status *apply_sources(tv_options *options, const tv_option_setting *settings, int count) {
  TV_TRY(apply_defaults(options));
  TV_TRY(check_variables());
  variable_name config = variable_for(config_name);
  const char *path = variable(config.text);
  if (path)
    TV_TRY(tv_status_annotate(apply_file(options, path), "%s=%s", config.text, path));
  for (int i = 0; i < TV_COUNT_OF(table); i++)
    TV_TRY(apply_variable(options, &table[i]));
  for (int i = 0; i < count; i++)
    TV_TRY(set_by_name(options, settings[i].name, settings[i].value));
  if (options->cpu_device_count <= 1 || strcmp(options->devices, "cpu") != 0)
    return NULL;
  char devices[32];
  snprintf(devices, sizeof devices, "cpu:%d", (int)options->cpu_device_count);
  return replace_text(&options->devices, devices);
}

// The thread takes the C locale meanwhile, since cJSON and printf follow the host's decimal point.
tv_status *tv_options_read(const tv_option_setting *settings, int count, tv_options *out_options) {
  *out_options = (tv_options){0};
  locale_t c_locale = newlocale(LC_ALL_MASK, "C", NULL);
  if (!c_locale)
    return tv_out_of_memory();
  locale_t host_locale = uselocale(c_locale);
  tv_status *status = apply_sources(out_options, settings, count);
  uselocale(host_locale);
  freelocale(c_locale);
  return status;
}

int64_t tv_silence_timeout(const tv_options *options) {
  return options->collective_timeout == TV_TIMEOUT_AUTO ? MINUTE : options->collective_timeout;
}

int64_t tv_start_timeout(const tv_options *options) {
  return options->collective_timeout == TV_TIMEOUT_AUTO ? INT64_C(30) * MINUTE : options->collective_timeout;
}

void tv_options_clear(tv_options *options) {
  for (int i = 0; i < TV_COUNT_OF(table); i++)
    if (table[i].type == WORDS || table[i].type == MODULE || table[i].type == DIRECTORY)
      free(*(char **)((char *)options + table[i].offset));
  free(options->local_device_ids);
  *options = (tv_options){0};
}
