// Finds annotations, and reads Shardy's. The verifier has not looked into these attributes.
#include "compiler/spmd/annotation.h"

#include "compiler/read/sharding.h"

#include <inttypes.h>

void tv_refuse_annotation(const tv_annotation_reader *reader, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  tv_status *status = tv_error_v(TV_INVALID_ARGUMENT, format, arguments);
  va_end(arguments);
  if (reader->position.file)
    status = tv_status_annotate(status, "%s:%d:%d", reader->position.file, reader->position.line,
                                reader->position.column);
  tv_arena_escape(reader->table->arena, status);
}

tv_annotation tv_plain_annotation(tv_shardings *table, int rank, bool is_open) {
  tv_annotation annotation = {.sharding = tv_replicated(table, rank),
                              .order = table->natural_order,
                              .is_open = TV_NEW_ARRAY(table->arena, bool, rank),
                              .only_partition = -1,
                              .group = -1};
  for (int dim = 0; dim < rank; dim++)
    annotation.is_open[dim] = is_open;
  return annotation;
}

static const tv_attribute *find_entry(const tv_attribute *dictionary, const char *name) {
  return dictionary && dictionary->kind == TV_ATTRIBUTE_DICTIONARY
             ? tv_attributes_find(&dictionary->dictionary, name)
             : NULL;
}

static const tv_attribute *entry(const tv_annotation_reader *reader, const tv_attribute *dictionary,
                                 const char *name, tv_attribute_kind kind) {
  const tv_attribute *found = find_entry(dictionary, name);
  if (!found || found->kind != kind)
    tv_refuse_annotation(reader, "a sharding or its mesh must have %s as its \"%s\"",
                         tv_attribute_kind_name(kind), name);
  return found;
}

static void read_mesh_axes(const tv_annotation_reader *reader, tv_mesh *mesh) {
  int count = mesh->axes->list.count, partition_count = reader->table->partition_count;
  mesh->strides = TV_NEW_ARRAY(reader->table->arena, int, count + 1);
  mesh->strides[count] = 1;
  for (int i = count - 1; i >= 0; i--) {
    int64_t size = entry(reader, mesh->axes->list.items[i], "size", TV_ATTRIBUTE_INTEGER)->integer;
    if (size < 1 || size > partition_count / mesh->strides[i + 1])
      tv_refuse_annotation(reader, "a mesh has more devices than the program's %d partitions",
                           partition_count);
    mesh->strides[i] = mesh->strides[i + 1] * (int)size;
  }
  if (mesh->strides[0] != 1 && mesh->strides[0] != partition_count)
    tv_refuse_annotation(reader, "a mesh has %d devices, but the program has %d partitions", mesh->strides[0],
                         partition_count);
}

static const tv_mesh *read_mesh(tv_annotation_reader *reader, const tv_attribute *sharding) {
  tv_shardings *table = reader->table;
  const tv_attribute *given = find_entry(sharding, "mesh");
  if (given && given->kind == TV_ATTRIBUTE_STRING) {
    const char *name = given->string.data;
    given = find_entry(tv_attributes_find(&reader->module->attributes, "sdy.meshes"), name);
    if (!given)
      tv_refuse_annotation(reader, "a sharding names the mesh @%s, which the module lacks", name);
  }
  void **known = tv_map_place(table->arena, &reader->known_meshes, &given, sizeof(tv_attribute *));
  if (*known)
    return *known;

  tv_mesh *mesh = TV_NEW(table->arena, tv_mesh);
  *mesh = (tv_mesh){table->natural_order, entry(reader, given, "axes", TV_ATTRIBUTE_LIST), NULL, -1};
  read_mesh_axes(reader, mesh);
  tv_integers ids = entry(reader, given, "device_ids", TV_ATTRIBUTE_INTEGERS)->integers;
  if (mesh->strides[0] == 1 && ids.count == 1 && ids.items[0] >= 0 && ids.items[0] < table->partition_count)
    mesh->only_partition = (int)ids.items[0];
  else if (ids.count && !(mesh->order = tv_order_of(table, ids)))
    tv_refuse_annotation(reader, "a mesh's device_ids must list each of the %d partitions once",
                         table->partition_count);
  if (mesh->strides[0] > 1)
    TV_PUSH(table->arena, &reader->meshes, mesh);
  return *known = mesh;
}

static tv_axis named_axis(const tv_annotation_reader *reader, const tv_mesh *mesh, const char *name) {
  for (int i = 0; i < mesh->axes->list.count; i++)
    if (strcmp(entry(reader, mesh->axes->list.items[i], "name", TV_ATTRIBUTE_STRING)->string.data, name) == 0)
      return (tv_axis){mesh->strides[i + 1], mesh->strides[i] / mesh->strides[i + 1]};
  tv_refuse_annotation(reader, "a sharding names the axis \"%s\", which its mesh lacks", name);
}

// An item is a name, or a dictionary that may pick a part of an axis.
static tv_axes read_axis(const tv_annotation_reader *reader, const tv_mesh *mesh, const tv_attribute *item) {
  bool is_name = item && item->kind == TV_ATTRIBUTE_STRING;
  const char *name = (is_name ? item : entry(reader, item, "name", TV_ATTRIBUTE_STRING))->string.data;
  tv_axis axis = named_axis(reader, mesh, name);
  if (!find_entry(item, "size"))
    return tv_one_axis(axis.stride, axis.size);
  int64_t before = entry(reader, item, "pre_size", TV_ATTRIBUTE_INTEGER)->integer;
  int64_t size = entry(reader, item, "size", TV_ATTRIBUTE_INTEGER)->integer;
  if (before < 1 || size < 1 || axis.size % before || axis.size / before % size)
    tv_refuse_annotation(reader, "\"%s\":(%" PRId64 ")%" PRId64 " is no part of an axis of size %d", name,
                         before, size, axis.size);
  return tv_one_axis(tv_axis_top(axis) / (int)(before * size), (int)size);
}

static tv_axes read_axes(const tv_annotation_reader *reader, const tv_mesh *mesh, const tv_attribute *list,
                         tv_axes *used) {
  tv_axes axes = {0};
  for (int i = 0; i < list->list.count; i++) {
    tv_axes axis = read_axis(reader, mesh, list->list.items[i]);
    if (!tv_axes_are_disjoint(&axis, used))
      tv_refuse_annotation(reader, "a sharding uses an axis of its mesh twice");
    tv_axes_append(used, &axis);
    tv_axes_append(&axes, &axis);
  }
  return axes;
}

tv_annotation tv_read_shardy_annotation(tv_annotation_reader *reader, const tv_attribute *sharding,
                                        const tv_type *type) {
  tv_shardings *table = reader->table;
  const tv_mesh *mesh = read_mesh(reader, sharding);
  tv_annotation annotation = tv_plain_annotation(table, type->rank, false);
  annotation.order = mesh->order;
  annotation.mesh = mesh->strides[0] > 1 ? mesh : NULL;
  annotation.only_partition = mesh->only_partition;
  if (mesh->only_partition >= 0 || type->element == TV_TOKEN)
    return annotation;

  const tv_attribute_list *dimensions = &entry(reader, sharding, "dimensions", TV_ATTRIBUTE_LIST)->list;
  if (dimensions->count != type->rank)
    tv_refuse_annotation(reader, "a sharding of %d dimensions does not fit %s", dimensions->count,
                         tv_type_name(table->arena, type));
  tv_axes used = {0};
  for (int dim = 0; dim < type->rank; dim++) {
    const tv_attribute *dimension = dimensions->items[dim];
    table->scratch[dim] = read_axes(reader, mesh, entry(reader, dimension, "axes", TV_ATTRIBUTE_LIST), &used);
    annotation.is_open[dim] = !entry(reader, dimension, "is_closed", TV_ATTRIBUTE_INTEGER)->integer;
  }
  annotation.forbidden =
      read_axes(reader, mesh, entry(reader, sharding, "replicated", TV_ATTRIBUTE_LIST), &used);
  tv_axes unreduced = read_axes(reader, mesh, entry(reader, sharding, "unreduced", TV_ATTRIBUTE_LIST), &used);
  if (tv_attributes_find(&sharding->dictionary, "reduction")) {
    bool is_max = entry(reader, sharding, "reduction", TV_ATTRIBUTE_INTEGER)->integer == TV_UNREDUCED_MAX;
    annotation.extremum = is_max ? TV_OP_MAXIMUM : TV_OP_MINIMUM;
    annotation.extremum_axes = unreduced;
    tv_axes_append(&annotation.forbidden, &unreduced);
    unreduced = *TV_NO_AXES;
  }
  annotation.sharding = tv_sharding_of(table, mesh->order, type->rank, table->scratch, &unreduced);
  return annotation;
}

tv_axes tv_read_manual_axes(tv_annotation_reader *reader, const tv_attribute *sharding,
                            const tv_attribute *names) {
  const tv_mesh *mesh = read_mesh(reader, sharding);
  return mesh->strides[0] == 1 ? *TV_NO_AXES : read_axes(reader, mesh, names, TV_NO_AXES);
}

tv_peers tv_read_mesh_groups(tv_annotation_reader *reader, const tv_attribute *groups) {
  tv_axes axes = tv_read_manual_axes(reader, groups, entry(reader, groups, "axes", TV_ATTRIBUTE_LIST));
  return (tv_peers){read_mesh(reader, groups)->order, axes};
}

bool tv_find_annotation(tv_annotation_reader *reader, const tv_attributes *attributes, int index,
                        const tv_type *type, tv_annotation *out_annotation) {
  const tv_attribute *shardy = tv_attributes_find(attributes, "sdy.sharding");
  const tv_attribute *text = tv_attributes_find(attributes, "mhlo.sharding");
  const tv_attribute *leaf = tv_attributes_find(attributes, "trivet.leaf");
  if (shardy && shardy->kind == TV_ATTRIBUTE_LIST)
    shardy = index < shardy->list.count ? shardy->list.items[index] : NULL;
  if (leaf && leaf->kind == TV_ATTRIBUTE_INTEGER)
    index = (int)leaf->integer;
  if (text && text->kind != TV_ATTRIBUTE_STRING)
    tv_refuse_annotation(reader, "mhlo.sharding must be a string");
  if (shardy)
    *out_annotation = tv_read_shardy_annotation(reader, shardy, type);
  else if (text)
    *out_annotation = tv_read_text_annotation(reader, text->string.data, index, type);
  return shardy || text;
}

// The longest prefix that consists of the mesh's whole axes.
static tv_axes prefix_in_mesh(const tv_mesh *mesh, const tv_axes *axes) {
  tv_axes start = {0};
  for (int i = 0; i < mesh->axes->list.count; i++) {
    tv_axes axis = tv_one_axis(mesh->strides[i + 1], mesh->strides[i] / mesh->strides[i + 1]);
    tv_axes rest = tv_axes_after(axes, &start);
    if (axis.count && tv_axes_start_with(&rest, &axis)) {
      tv_axes_append(&start, &axis);
      i = -1;
    }
  }
  return start;
}

// Without a mesh, any axes will do.
static const tv_sharding *fit_to_mesh(tv_shardings *table, const tv_mesh *mesh, const tv_type *type,
                                      const tv_sharding *sharding, const tv_sharding *least) {
  sharding = mesh ? tv_in_order(table, sharding, mesh->order) : sharding;
  const tv_device_order *order = sharding ? sharding->order : NULL;
  const tv_sharding *given = order ? tv_in_order(table, least, order) : NULL;
  if (!given)
    return least;
  for (int dim = 0; dim < type->rank; dim++) {
    tv_axes axes = tv_axes_prefix_dividing(&sharding->dims[dim], type->dims[dim]);
    if (mesh)
      axes = prefix_in_mesh(mesh, &axes);
    sharding = tv_with_dim(table, order, sharding, dim,
                           tv_axes_start_with(&axes, &given->dims[dim]) ? &axes : &given->dims[dim]);
  }
  return sharding;
}

const tv_sharding *tv_sharding_for_host(const tv_annotation_reader *reader, const tv_mesh *mesh,
                                        const tv_type *type, const tv_sharding *sharding,
                                        const tv_sharding *least) {
  for (const tv_sharding *before = NULL; sharding != before && sharding != least;) {
    before = sharding;
    sharding = fit_to_mesh(reader->table, mesh, type, sharding, least);
    for (int i = 0; !mesh && i < reader->meshes.count; i++)
      sharding = fit_to_mesh(reader->table, reader->meshes.items[i], type, sharding, least);
  }
  return sharding;
}
