// Reads the digits as an integer and a power of ten, so that the host's locale has no say.
#include "base/quantity.h"

#include "base/arena.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_EXPONENT = 400 };

static const char digits[] = "0123456789";

typedef struct {
  tv_quantity quantity;
  const char *spellings; // each between spaces
  int64_t factor;
} unit;

static const unit units[] = {
    {TV_QUANTITY_BYTES, " b byte bytes ", 1},
    {TV_QUANTITY_BYTES, " k kb ki kib ", INT64_C(1) << 10},
    {TV_QUANTITY_BYTES, " m mb mi mib ", INT64_C(1) << 20},
    {TV_QUANTITY_BYTES, " g gb gi gib ", INT64_C(1) << 30},
    {TV_QUANTITY_BYTES, " t tb ti tib ", INT64_C(1) << 40},
    {TV_QUANTITY_MILLISECONDS, " ms ", 1},
    {TV_QUANTITY_MILLISECONDS, " s sec secs second seconds ", 1000},
    {TV_QUANTITY_MILLISECONDS, " m min mins minute minutes ", 60000},
    {TV_QUANTITY_MILLISECONDS, " h hr hour hours ", 3600000},
};

// 0 for an unknown unit.
static int64_t factor_of(const char *word, tv_quantity quantity) {
  size_t length = strlen(word);
  if (length == 0)
    return quantity == TV_QUANTITY_MILLISECONDS ? 1000 : 1;
  for (int i = 0; i < TV_COUNT_OF(units) && !strchr(word, ' '); i++)
    for (const char *found = units[i].spellings; (found = strstr(found + 1, word));)
      if (units[i].quantity == quantity && found[-1] == ' ' && found[length] == ' ')
        return units[i].factor;
  return 0;
}

// Returns the number of digits.
static int append_digits(const char **text, long double *mantissa) {
  int count = 0;
  for (; **text >= '0' && **text <= '9'; ++*text, count++)
    *mantissa = *mantissa * 10 + (**text - '0');
  return count;
}

static bool parse_decimal(const char **text, long double *out_mantissa, long *out_exponent) {
  *out_mantissa = 0;
  *text += **text == '+';
  int whole_digits = append_digits(text, out_mantissa), fraction_digits = 0;
  if (**text == ',' && *out_mantissa > 0 && strspn(*text + 1, digits) == 3)
    return false;
  if (**text == '.' || **text == ',') {
    ++*text;
    fraction_digits = append_digits(text, out_mantissa);
  }
  long exponent = 0;
  if (**text == 'e') {
    char *end;
    exponent = strtol(*text + 1, &end, 10);
    if (end == *text + 1 || exponent < -MAX_EXPONENT || exponent > MAX_EXPONENT)
      return false;
    *text = end;
  }
  *out_exponent = exponent - fraction_digits;
  return whole_digits + fraction_digits > 0;
}

bool tv_parse_quantity(const char *text, tv_quantity quantity, int64_t *out_value) {
  long double value;
  long exponent;
  if (!parse_decimal(&text, &value, &exponent))
    return false;
  int64_t factor = factor_of(text + strspn(text, " \t"), quantity);
  long double scale = powl(10, (long double)labs(exponent));
  value = exponent < 0 ? value * factor / scale : value * factor * scale;
  bool is_whole = value == ceill(value);
  // "0.5" as a size is more likely a share of the memory than a byte.
  bool may_round = factor > 1 || quantity == TV_QUANTITY_MILLISECONDS;
  if (!factor || !(value <= (long double)INT64_MAX) || !(is_whole || may_round))
    return false;
  *out_value = (int64_t)ceill(value);
  return true;
}
