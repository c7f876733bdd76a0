#include "base/spelling.h"

#include "base/arena.h"
#include "base/integers.h"

#include <stdio.h>
#include <string.h>

enum {
  NAME_SIZE = 64, // no longer text is near a name
  MOST_WORDS = NAME_SIZE / 2,
  SHORTEST_ABBREVIATION = 3,
  SHORTEST_NAME_FOR_TWO_SLIPS = 8,
};

void tv_make_lower_case(char *text) {
  for (; *text; text++)
    if (*text >= 'A' && *text <= 'Z')
      *text = (char)(*text - 'A' + 'a');
}

void tv_make_upper_case(char *text) {
  for (; *text; text++)
    if (*text >= 'a' && *text <= 'z')
      *text = (char)(*text - 'a' + 'A');
}

typedef struct {
  char text[NAME_SIZE], joined[NAME_SIZE];
  const char *words[MOST_WORDS]; // in `text`
  int word_count;
} split_name;

static void split(const char *name, split_name *out) {
  *out = (split_name){0};
  snprintf(out->text, sizeof out->text, "%s", name);
  tv_make_lower_case(out->text);
  char *end = out->joined;
  for (char *rest = out->text, *word; (word = strsep(&rest, "_- "));) {
    if (*word)
      out->words[out->word_count++] = word;
    end = stpcpy(end, word);
  }
}

bool tv_is_same_name(const char *typed, const char *name) {
  split_name a, b;
  split(typed, &a);
  split(name, &b);
  return strcmp(a.joined, b.joined) == 0;
}

// Damerau-Levenshtein distance, by a search that the small budget bounds.
static bool is_within_edits(const char *a, const char *b, int budget) {
  for (; *a && *a == *b; a++)
    b++;
  if (!*a || !*b)
    return (int)(strlen(a) + strlen(b)) <= budget;
  return budget > 0 && (is_within_edits(a + 1, b, budget - 1) || is_within_edits(a, b + 1, budget - 1) ||
                        is_within_edits(a + 1, b + 1, budget - 1) ||
                        (a[0] == b[1] && a[1] == b[0] && is_within_edits(a + 2, b + 2, budget - 1)));
}

static bool has_word_like(const char *const *words, int count, const char *word) {
  for (int i = 0; i < count; i++) {
    size_t shared = (size_t)tv_min((int64_t)strlen(word), (int64_t)strlen(words[i]));
    if (strcmp(word, words[i]) == 0 ||
        (shared >= SHORTEST_ABBREVIATION && strncmp(word, words[i], shared) == 0))
      return true;
  }
  return false;
}

static bool is_filler(const char *word) {
  static const char *const fillers[] = {"n",    "num", "max",   "count",  "list",    "file", "path",
                                        "json", "dir", "limit", "folder", "seconds", "cpu",  "opencl"};
  for (int i = 0; i < TV_COUNT_OF(fillers); i++)
    if (strcmp(word, fillers[i]) == 0)
      return true;
  return false;
}

static bool covers(const split_name *a, const split_name *b) {
  for (int i = 0; i < b->word_count; i++)
    if (!is_filler(b->words[i]) && !has_word_like(a->words, a->word_count, b->words[i]))
      return false;
  return true;
}

bool tv_is_near_miss(const char *typed, const char *name) {
  split_name a, b;
  split(typed, &a);
  split(name, &b);
  return is_within_edits(a.joined, b.joined, strlen(b.joined) < SHORTEST_NAME_FOR_TWO_SLIPS ? 1 : 2) ||
         (covers(&a, &b) && covers(&b, &a));
}
