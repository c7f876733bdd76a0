// The layouts of arrays: on a device, an order of the axes; in a host's own copy, any strides.
#include "base/limits.h"
#include "plugin/plugin.h"

#include <stdio.h>
#include <stdlib.h>

struct PJRT_Layouts_MemoryLayout {
  char text[3 * TV_MAX_INPUT_RANK + sizeof "{:E(4)}"];
  size_t text_size;
  enum { OF_AN_EXECUTABLE, OF_THE_HOST, PERMANENT } owner;
};

// Made in advance, because JAX aborts if it cannot get a layout.
// There is a set for whole bytes, and one for each size of packed element.
static PJRT_Layouts_MemoryLayout row_major[3][TV_MAX_INPUT_RANK + 1];
static int64_t countdown[TV_MAX_INPUT_RANK]; // each suffix is a row-major minor-to-major order

static int packed_bits(tv_element element) {
  return tv_is_packed(element) ? tv_elements[element].bits : 0;
}

static void write_layout(PJRT_Layouts_MemoryLayout *layout, int bits, int rank,
                         const int64_t *minor_to_major) {
  size_t size = 0;
  layout->text[size++] = '{';
  for (int i = 0; i < rank; i++)
    size += (size_t)snprintf(layout->text + size, sizeof layout->text - size, "%s%d", i ? "," : "",
                             (int)minor_to_major[i]);
  if (bits)
    size += (size_t)snprintf(layout->text + size, sizeof layout->text - size, ":E(%d)", bits);
  layout->text[size++] = '}';
  layout->text_size = size;
}

static const int64_t *row_major_order(int rank) {
  return countdown + TV_MAX_INPUT_RANK - rank;
}

static void fill_layouts(void) {
  for (int i = 0; i < TV_MAX_INPUT_RANK; i++)
    countdown[i] = TV_MAX_INPUT_RANK - 1 - i;
  for (int rank = 0; rank <= TV_MAX_INPUT_RANK; rank++) {
    for (int set = 0; set < TV_COUNT_OF(row_major); set++) {
      write_layout(&row_major[set][rank], 2 * set, rank, row_major_order(rank));
      row_major[set][rank].owner = PERMANENT;
    }
  }
}

static void prepare_layouts(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fill_layouts);
}

static PJRT_Layouts_MemoryLayout *row_major_layout(const tv_shape *shape) {
  prepare_layouts();
  return &row_major[packed_bits(shape->element) / 2][shape->rank];
}

PJRT_Layouts_MemoryLayout *tv_describe_layout(tv_arena *arena, const tv_shape *shape) {
  if (!shape->minor_to_major)
    return row_major_layout(shape);
  PJRT_Layouts_MemoryLayout *layout = TV_NEW(arena, PJRT_Layouts_MemoryLayout);
  write_layout(layout, packed_bits(shape->element), shape->rank, shape->minor_to_major);
  return layout;
}

// Gives the shape that order, which it then points to.
static tv_status *take_order(const PJRT_Buffer_MemoryLayout_Tiled *order, tv_shape *shape) {
  if (order->num_tiles > 0)
    return tv_error(TV_UNIMPLEMENTED, "Trivet has no tiled layouts; give only an order of axes");
  bool is_placed[TV_MAX_INPUT_RANK] = {false};
  bool is_valid =
      order->minor_to_major_size == (size_t)shape->rank && (order->minor_to_major || !shape->rank);
  bool is_row_major = true;
  for (int i = 0; i < shape->rank && is_valid; i++) {
    int64_t axis = order->minor_to_major[i];
    is_valid = axis >= 0 && axis < shape->rank && !is_placed[axis];
    is_row_major &= axis == shape->rank - 1 - i;
    if (is_valid)
      is_placed[axis] = true;
  }
  if (!is_valid)
    return tv_error(TV_INVALID_ARGUMENT, "a layout of %s must name each of its axes once",
                    tv_name_shape(shape).text);
  shape->minor_to_major = is_row_major ? NULL : order->minor_to_major;
  return NULL;
}

static tv_status *given_strides(const PJRT_Buffer_MemoryLayout_Strides *given, const tv_shape *shape,
                                int64_t *out_strides, int64_t *out_span) {
  bool is_valid = given->num_byte_strides == (size_t)shape->rank && (given->byte_strides || !shape->rank);
  *out_span = tv_elements[shape->element].bytes;
  for (int axis = 0; axis < shape->rank && is_valid; axis++) {
    int64_t stride = out_strides[axis] = given->byte_strides[axis];
    int64_t reach;
    is_valid = stride >= 0 && !__builtin_mul_overflow(stride, shape->dims[axis] - 1, &reach) &&
               !__builtin_add_overflow(*out_span, reach, out_span);
  }
  return is_valid
             ? NULL
             : tv_error(TV_INVALID_ARGUMENT,
                        "a layout of %s needs one stride for each axis, neither negative nor past 2^63 bytes",
                        tv_name_shape(shape).text);
}

// JAX leaves the struct_size of a layout unset, so it is not looked at.
tv_status *tv_layout_strides(const PJRT_Buffer_MemoryLayout *layout, const tv_shape *shape,
                             int64_t *out_strides, int64_t *out_span) {
  if (layout && layout->type == PJRT_Buffer_MemoryLayout_Type_Strides)
    return given_strides(&layout->strides, shape, out_strides, out_span);
  tv_shape arranged = *shape;
  arranged.minor_to_major = NULL;
  if (layout)
    TV_TRY(take_order(&layout->tiled, &arranged));
  tv_shape_strides(&arranged, out_strides);
  *out_span = tv_host_bytes(shape);
  return NULL;
}

static tv_status *take_device_layout(const PJRT_Buffer_MemoryLayout *layout, tv_shape *shape) {
  if (!layout || shape->bytes == 0)
    return NULL;
  if (layout->type != PJRT_Buffer_MemoryLayout_Type_Strides)
    return take_order(&layout->tiled, shape);
  int64_t strides[TV_MAX_INPUT_RANK], span;
  TV_TRY(tv_layout_strides(layout, shape, strides, &span));
  return tv_strides_match(shape, strides)
             ? NULL
             : tv_error(TV_UNIMPLEMENTED,
                        "on a device, give a layout other than row-major as an order of axes");
}

tv_status *tv_read_shape(PJRT_Buffer_Type type, size_t rank, const int64_t *dims,
                         const PJRT_Buffer_MemoryLayout *layout, tv_shape *out_shape) {
  tv_element element;
  TV_TRY(tv_element_of(type, &element));
  if (element == TV_TOKEN)
    *out_shape = tv_token_shape();
  else
    TV_TRY(tv_shape_make(element, rank, dims, out_shape));
  return take_device_layout(layout, out_shape);
}

tv_status *tv_PJRT_Buffer_GetMemoryLayout(PJRT_Buffer_GetMemoryLayout_Args *args) {
  const tv_shape *shape = &tv_buffer_of(args->buffer)->shape;
  const int64_t *order = shape->minor_to_major ? shape->minor_to_major : row_major_order(shape->rank);
  prepare_layouts();
  args->layout = (PJRT_Buffer_MemoryLayout){.struct_size = PJRT_STRUCT_SIZE(PJRT_Buffer_MemoryLayout, type),
                                            .type = PJRT_Buffer_MemoryLayout_Type_Tiled,
                                            .tiled = {.struct_size = sizeof args->layout.tiled,
                                                      .minor_to_major = order,
                                                      .minor_to_major_size = (size_t)shape->rank}};
  return NULL;
}

tv_status *tv_PJRT_Layouts_MemoryLayout_Destroy(PJRT_Layouts_MemoryLayout_Destroy_Args *args) {
  if (args->layout && args->layout->owner == OF_THE_HOST)
    free(args->layout);
  return NULL;
}

static void free_text(PJRT_Layouts_SerializedLayout *text) {
  free(text);
}

// The text may outlast the layout, unless that is row-major and so lasts for ever.
tv_status *tv_PJRT_Layouts_MemoryLayout_Serialize(PJRT_Layouts_MemoryLayout_Serialize_Args *args) {
  const PJRT_Layouts_MemoryLayout *layout = args->layout;
  char *copy = layout->owner == PERMANENT ? NULL : strndup(layout->text, layout->text_size);
  if (!copy && layout->owner != PERMANENT)
    return tv_out_of_memory();
  args->serialized_bytes = copy ? copy : layout->text;
  args->serialized_bytes_size = layout->text_size;
  args->serialized_layout = (PJRT_Layouts_SerializedLayout *)copy;
  args->serialized_layout_deleter = free_text;
  return NULL;
}

static tv_status *default_layout(PJRT_Buffer_Type type, size_t rank, const int64_t *dims,
                                 PJRT_Layouts_MemoryLayout **out_layout) {
  tv_element element = TV_U8;
  tv_status_free(tv_element_of(type, &element)); // any type has a default layout
  tv_shape shape;
  TV_TRY(tv_shape_make(tv_is_packed(element) ? element : TV_U8, rank, dims, &shape));
  *out_layout = row_major_layout(&shape);
  return NULL;
}

tv_status *
tv_PJRT_Layouts_PJRT_Client_GetDefaultLayout(PJRT_Layouts_PJRT_Client_GetDefaultLayout_Args *args) {
  return default_layout(args->type, args->num_dims, args->dims, &args->layout);
}

tv_status *
tv_PJRT_Layouts_PJRT_Topology_GetDefaultLayout(PJRT_Layouts_PJRT_Topology_GetDefaultLayout_Args *args) {
  return default_layout(args->type, args->num_dims, args->dims, &args->layout);
}

tv_status *tv_PJRT_Layouts_PJRT_Buffer_MemoryLayout(PJRT_Layouts_PJRT_Buffer_MemoryLayout_Args *args) {
  const tv_shape *shape = &tv_buffer_of(args->buffer)->shape;
  args->layout = shape->minor_to_major ? malloc(sizeof *args->layout) : row_major_layout(shape);
  if (!args->layout)
    return tv_out_of_memory();
  if (shape->minor_to_major) {
    write_layout(args->layout, packed_bits(shape->element), shape->rank, shape->minor_to_major);
    args->layout->owner = OF_THE_HOST;
  }
  return NULL;
}

tv_status *
tv_PJRT_Layouts_PJRT_Executable_GetOutputLayouts(PJRT_Layouts_PJRT_Executable_GetOutputLayouts_Args *args) {
  args->num_outputs = args->executable->output_count;
  args->layouts = args->executable->output_layouts;
  return NULL;
}

tv_status *tv_PJRT_Layouts_PJRT_Executable_GetParameterLayouts(
    PJRT_Layouts_PJRT_Executable_GetParameterLayouts_Args *args) {
  args->num_parameters = args->executable->parameter_count;
  args->layouts = args->executable->parameter_layouts;
  return NULL;
}
