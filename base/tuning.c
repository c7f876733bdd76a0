// The file is a JSON object that holds its version, and each choice as its option would.
#include "base/tuning.h"

#include "base/arena.h"
#include "base/os/files.h"

#include <cjson/cJSON.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Raise it when a tile comes to mean other code.
enum { FILE_VERSION = 1 };
enum { MAX_TILE_SIZE = 512, MAX_MEMBER_RESULTS = 256 };

// A number from 1 to `limit`, and then the character `end`.
static bool parse_size(const char **text, int64_t limit, char end, int64_t *out_size) {
  char *rest;
  *out_size = strtoll(*text, &rest, 10);
  bool is_valid = isdigit((unsigned char)**text) && *rest == end && *out_size >= 1 && *out_size <= limit;
  *text = rest + 1;
  return is_valid;
}

bool tv_parse_matmul_tile(const char *text, tv_matmul_tile *out_tile) {
  *out_tile = (tv_matmul_tile){.rows = strcmp(text, "auto") == 0 ? TV_AS_TUNED : 0};
  if (out_tile->rows || strcmp(text, "default") == 0)
    return true;
  static const char ends[] = "x/x//";
  int *fields[] = {&out_tile->rows,         &out_tile->columns, &out_tile->item_rows,
                   &out_tile->item_columns, &out_tile->k_block, &out_tile->slices};
  for (int i = 0; i < TV_COUNT_OF(fields); i++) {
    int64_t size;
    if (!parse_size(&text, MAX_TILE_SIZE, ends[i], &size) || (size & (size - 1)))
      return false;
    *fields[i] = (int)size;
  }
  return out_tile->item_rows <= out_tile->rows && out_tile->item_columns <= out_tile->columns &&
         out_tile->item_rows * out_tile->item_columns <= MAX_MEMBER_RESULTS &&
         out_tile->slices <= out_tile->k_block;
}

tv_tuning_text tv_format_matmul_tile(tv_matmul_tile tile) {
  tv_tuning_text result = {"default"};
  if (tile.rows)
    snprintf(result.text, sizeof result.text, "%dx%d/%dx%d/%d/%d", tile.rows, tile.columns, tile.item_rows,
             tile.item_columns, tile.k_block, tile.slices);
  return result;
}

static const char *member_text(const cJSON *root, const char *name) {
  const char *text = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(root, name));
  return text && strcmp(text, "auto") != 0 ? text : "";
}

tv_status *tv_tuning_read(const char *path, tv_tuning *out_tuning) {
  cJSON *root;
  tv_status *status = tv_read_json_file(path, &root);
  if (status == tv_out_of_memory())
    return status;
  tv_status_free(status);
  tv_tuning tuning;
  bool is_sound = cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(root, "version")) == FILE_VERSION &&
                  tv_parse_matmul_tile(member_text(root, "product_tile"), &tuning.matmul_tile);
  cJSON_Delete(root);
  *out_tuning = is_sound ? tuning : (tv_tuning){0};
  return NULL;
}

tv_status *tv_tuning_write(const char *path, const char *device, tv_tuning tuning) {
  cJSON *root = cJSON_CreateObject();
  bool is_whole =
      cJSON_AddNumberToObject(root, "version", FILE_VERSION) &&
      cJSON_AddStringToObject(root, "device", device) &&
      cJSON_AddStringToObject(root, "product_tile", tv_format_matmul_tile(tuning.matmul_tile).text);
  char *text = is_whole ? cJSON_Print(root) : NULL;
  cJSON_Delete(root);
  if (!text)
    return tv_out_of_memory();
  tv_status *status = tv_replace_file(path, (tv_file_part[]){{text, strlen(text)}, {"\n", 1}}, 2);
  cJSON_free(text);
  return status;
}
