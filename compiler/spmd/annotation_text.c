// Reads the strings of `mhlo.sharding`:
//
//   {replicated}  {manual}  {unreduced}  {unknown}  {maximal device=1}  {{...}, {...}}
//   {devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}  {devices=[2,2,2]<=[4,2]T(1,0) last_tile_dims={manual}}
#include "compiler/rewrite/graph_builder.h"
#include "compiler/spmd/annotation.h"

#include <ctype.h>

typedef struct {
  tv_annotation_reader *reader;
  const char *text, *next;
} scanner;

// The tiles along an array's dimensions are followed by subgroups of these kinds, here in this order.
enum { MANUAL, UNREDUCED, REPLICATED, SUBGROUP_KINDS };
static const char *const subgroup_names[SUBGROUP_KINDS] = {"manual", "unreduced", "replicated"};

typedef struct {
  tv_dims tiles;
  tv_dims subgroups; // the kinds of the last of those
  int64_t *partitions;
} assignment;

_Noreturn static void refuse(const scanner *in, const char *reason) {
  tv_refuse_annotation(in->reader, "the sharding \"%.200s\" %s", in->text, reason);
}

static void skip_space(scanner *in) {
  for (;;) {
    in->next += strspn(in->next, " \t\n");
    const char *end = strncmp(in->next, "/*", 2) == 0 ? strstr(in->next, "*/") : NULL;
    if (!end)
      return;
    in->next = end + 2;
  }
}

static bool accept(scanner *in, const char *word) {
  skip_space(in);
  if (strncmp(in->next, word, strlen(word)) != 0)
    return false;
  in->next += strlen(word);
  return true;
}

static void expect(scanner *in, const char *word) {
  if (!accept(in, word))
    refuse(in, tv_arena_printf(in->reader->table->arena, "lacks a \"%s\" at offset %td", word,
                               in->next - in->text));
}

static int64_t read_number(scanner *in) {
  skip_space(in);
  const char *start = in->next;
  int64_t number = 0;
  for (; isdigit((unsigned char)*in->next) && number <= INT32_MAX; in->next++)
    number = number * 10 + (*in->next - '0');
  if (in->next == start || number > INT32_MAX)
    refuse(in, "has a number that is missing or too large");
  return number;
}

static tv_dims read_list(scanner *in, const char *open, const char *close) {
  tv_dims list = {0};
  expect(in, open);
  do
    tv_dims_add(&list, read_number(in));
  while (list.count < TV_MAX_RANK && accept(in, ","));
  expect(in, close);
  return list;
}

static tv_dims read_shape(scanner *in) {
  int partition_count = in->reader->table->partition_count;
  tv_dims shape = read_list(in, "[", "]");
  int64_t count = 1;
  for (int i = 0; i < shape.count && count <= partition_count; i++)
    count *= shape.items[i];
  if (count != partition_count)
    refuse(in, tv_arena_printf(in->reader->table->arena, "is not for the program's %d partitions",
                               partition_count));
  return shape;
}

// Where each element of an array's transpose comes from.
static int *transposed_places(const scanner *in, const tv_dims *shape, const tv_dims *permutation) {
  tv_axes axes = {0};
  for (int i = 0; i < shape->count; i++) {
    if (permutation->count != shape->count || !tv_dims_contain(permutation, i))
      refuse(in, "has a transposition that is no permutation");
  }
  for (int i = 0; i < shape->count; i++) {
    int stride = 1;
    for (int64_t minor = permutation->items[i] + 1; minor < shape->count; minor++)
      stride *= (int)shape->items[minor];
    tv_axes axis = tv_one_axis(stride, (int)shape->items[permutation->items[i]]);
    tv_axes_append(&axes, &axis);
  }
  int *places = TV_NEW_ARRAY(in->reader->table->arena, int, tv_axes_size(&axes));
  tv_axes_list_positions(&axes, places);
  return places;
}

static int64_t *read_partitions(scanner *in) {
  int count = in->reader->table->partition_count;
  int64_t *partitions = TV_NEW_ARRAY(in->reader->table->arena, int64_t, count);
  if (!accept(in, "<=")) {
    for (int i = 0; i < count; i++) {
      expect(in, i ? "," : "");
      partitions[i] = read_number(in);
    }
    return partitions;
  }
  tv_dims shape = read_shape(in);
  const int *places = NULL;
  if (accept(in, "T")) {
    tv_dims permutation = read_list(in, "(", ")");
    places = transposed_places(in, &shape, &permutation);
  }
  for (int i = 0; i < count; i++)
    partitions[i] = places ? places[i] : i;
  return partitions;
}

static tv_dims read_subgroups(scanner *in) {
  tv_dims kinds = {0};
  if (accept(in, "last_tile_dim_replicate"))
    tv_dims_add(&kinds, REPLICATED);
  else if (accept(in, "last_tile_dims={")) {
    do {
      int kind = 0;
      while (kind < SUBGROUP_KINDS && !accept(in, subgroup_names[kind]))
        kind++;
      if (kind == SUBGROUP_KINDS)
        refuse(in, "has an unknown kind of subgroup");
      tv_dims_add(&kinds, kind);
    } while (kinds.count < TV_MAX_RANK && accept(in, ","));
    expect(in, "}");
  }
  return kinds;
}

// The manual subgroups become one more dimension.
static tv_array_tiling tiling_of(const scanner *in, const assignment *given, int rank) {
  tv_shardings *table = in->reader->table;
  tv_dims permutation = {0};
  int64_t sizes[SUBGROUP_KINDS];
  for (int dim = 0; dim < rank; dim++)
    tv_dims_add(&permutation, dim);
  for (int kind = 0; kind < SUBGROUP_KINDS; kind++) {
    sizes[kind] = 1;
    for (int i = 0; i < given->subgroups.count; i++) {
      if (given->subgroups.items[i] != kind)
        continue;
      tv_dims_add(&permutation, rank + i);
      sizes[kind] *= given->tiles.items[rank + i];
    }
  }
  const int *places = transposed_places(in, &given->tiles, &permutation);
  int64_t *partitions = TV_NEW_ARRAY(table->arena, int64_t, table->partition_count);
  for (int i = 0; i < table->partition_count; i++)
    partitions[i] = given->partitions[places[i]];
  int64_t *tiles = TV_COPY_ARRAY(table->arena, int64_t, given->tiles.items, rank + 1);
  tiles[rank] = sizes[MANUAL];
  return (tv_array_tiling){TV_TILING_TILED,
                           {tiles, rank + 1},
                           sizes[UNREDUCED],
                           sizes[REPLICATED],
                           {partitions, table->partition_count}};
}

// Takes the first known device order that fits, so that resharding needs no collective permute.
static void read_tiled(scanner *in, int rank, tv_annotation *annotation) {
  tv_shardings *table = in->reader->table;
  assignment given = {.tiles = read_shape(in)};
  given.partitions = read_partitions(in);
  given.subgroups = read_subgroups(in);
  if (given.tiles.count != rank + given.subgroups.count || rank == TV_MAX_RANK)
    refuse(in, tv_arena_printf(table->arena, "does not fit an array of rank %d", rank));
  tv_array_tiling tiling = tiling_of(in, &given, rank);
  if (!tv_order_of(table, tiling.partitions))
    refuse(in, "must list each partition once");

  const tv_sharding *found = NULL;
  for (int i = 0; !found && i < table->orders.count; i++)
    found = tv_sharding_from_tiling(table, &tiling, table->orders.items[i]);
  TV_CHECK(table->arena, found);
  annotation->order = found->order;
  annotation->forbidden = annotation->manual = found->dims[rank];
  annotation->sharding = tv_sharding_of(table, found->order, rank, found->dims, &found->unreduced);
}

static tv_annotation read_leaf(scanner *in, int rank) {
  tv_shardings *table = in->reader->table;
  bool is_unknown = accept(in, "unknown");
  tv_annotation annotation = tv_plain_annotation(table, rank, is_unknown);
  if (accept(in, "devices=")) {
    read_tiled(in, rank, &annotation);
  } else if (accept(in, "maximal")) {
    expect(in, "device=");
    annotation.only_partition = (int)read_number(in);
    if (annotation.only_partition >= table->partition_count)
      refuse(in, "names a partition that the program lacks");
  } else if (accept(in, subgroup_names[MANUAL])) {
    annotation.forbidden = annotation.manual = table->all_axes;
  } else if (accept(in, subgroup_names[UNREDUCED])) {
    annotation.sharding = tv_with_unreduced(table, annotation.order, annotation.sharding, &table->all_axes);
  } else if (!is_unknown && !accept(in, subgroup_names[REPLICATED])) {
    refuse(in, "is of no known kind; give it as text, such as {devices=[2,1]<=[2]}");
  }
  if (accept(in, "shard_as") || accept(in, "shard_like"))
    annotation.group = read_number(in);
  if (!accept(in, "metadata="))
    expect(in, "}");
  return annotation;
}

// From just after a leaf's opening brace to just after the next leaf's.
static void skip_leaf(scanner *in) {
  for (int depth = 1; depth > 0; in->next++) {
    if (!*in->next)
      refuse(in, "has a brace that is not closed");
    depth += (*in->next == '{') - (*in->next == '}');
  }
  if (!accept(in, ","))
    refuse(in, "has fewer members than its tuple");
  expect(in, "{");
}

tv_annotation tv_read_text_annotation(tv_annotation_reader *reader, const char *text, int leaf,
                                      const tv_type *type) {
  tv_arena *arena = reader->table->arena;
  const char *key = tv_arena_printf(arena, "%d %d %s", leaf, type->rank, text);
  void **known = tv_map_place(arena, &reader->known_texts, key, strlen(key));
  if (!*known) {
    scanner in = {reader, text, text};
    expect(&in, *text ? "{" : "");
    if (accept(&in, "{"))
      for (int i = 0; i < leaf; i++)
        skip_leaf(&in);
    bool is_empty = !*text || accept(&in, "}");
    tv_annotation annotation =
        is_empty ? tv_plain_annotation(reader->table, type->rank, false) : read_leaf(&in, type->rank);
    *known = TV_COPY_ARRAY(arena, tv_annotation, &annotation, 1);
  }
  tv_annotation annotation = *(tv_annotation *)*known;
  annotation.is_open = TV_COPY_ARRAY(arena, bool, annotation.is_open, type->rank);
  return annotation;
}
