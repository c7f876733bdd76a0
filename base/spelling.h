// Fuzzy matching of typed names, to catch misspelt options. Only ASCII letters have a case here, whatever the
// host's locale. Any thread may call these functions.
#ifndef TRIVET_BASE_SPELLING_H
#define TRIVET_BASE_SPELLING_H

#include <stdbool.h>

void tv_make_lower_case(char *text);
void tv_make_upper_case(char *text);

// Whether the two differ only in case, and in the hyphens, underscores or spaces between their words.
bool tv_is_same_name(const char *typed, const char *name);
// Whether `typed` is that, or has a typo or two ("devcies"), a word cut short or spelt out ("mem_limit"), its
// words in another order, or a word that adds nothing ("num_threads", "config_file").
bool tv_is_near_miss(const char *typed, const char *name);

#endif
