#include "compiler/schedule/report/largest_temporaries.h"

#include <inttypes.h>

enum { MOST_NAMED = 4, FEWEST_NAMED_BYTES = 4096 };

static bool is_worth_naming(const tv_slot *slot) {
  return slot->place.space == TV_SPACE_ARENA && !slot->is_on_host && !slot->merged_into && slot->last &&
         slot->value && slot->bytes >= FEWEST_NAMED_BYTES;
}

static void name_slot(tv_text *text, const tv_slot *slot) {
  const tv_type *type = slot->value->type;
  tv_print_shape(text, type->element, type->rank, type->dims);
  tv_text_printf(text, " (%" PRId64 " bytes", slot->bytes);
  const tv_node *producer = slot->value->node;
  if (producer && producer->position.file)
    tv_text_printf(text, ", from %s:%d", producer->position.file, producer->position.line);
  tv_text_printf(text, ")");
}

const char *tv_name_largest_temporaries(tv_arena *arena, const tv_slots *slots) {
  const tv_slot *largest[MOST_NAMED + 1];
  int count = 0;
  for (int i = 0; i < slots->count; i++) {
    if (!is_worth_naming(slots->items[i]))
      continue;
    int place = count;
    for (; place > 0 && largest[place - 1]->bytes < slots->items[i]->bytes; place--)
      largest[place] = largest[place - 1];
    largest[place] = slots->items[i];
    count += count < MOST_NAMED;
  }
  tv_text text = {.arena = arena};
  for (int i = 0; i < count; i++) {
    tv_text_printf(&text, "%s", i ? ", " : "");
    name_slot(&text, largest[i]);
  }
  return count ? tv_text_string(&text) : NULL;
}
