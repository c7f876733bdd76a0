// Arrays on a device are always row-major, so a rank says all about a layout. A host's own copy may have any.
#include "compiler/ir/type.h"
#include "plugin/plugin.h"
#include "runtime/strided_copy.h"

#include <stdio.h>

struct PJRT_Layouts_MemoryLayout {
  char text[3 * TV_MAX_INPUT_RANK + 3];
  size_t text_size;
};

// Made in advance, because JAX aborts if it cannot get a layout.
static PJRT_Layouts_MemoryLayout row_major[TV_MAX_INPUT_RANK + 1];
static int64_t countdown[TV_MAX_INPUT_RANK]; // each of its tails lists the axes from minor to major

static void fill_layouts(void) {
  for (int i = 0; i < TV_MAX_INPUT_RANK; i++)
    countdown[i] = TV_MAX_INPUT_RANK - 1 - i;
  for (int rank = 0; rank <= TV_MAX_INPUT_RANK; rank++) {
    char *text = row_major[rank].text;
    size_t size = 0;
    text[size++] = '{';
    for (int axis = rank - 1; axis >= 0; axis--)
      size +=
          (size_t)snprintf(text + size, sizeof row_major[rank].text - size, "%d%s", axis, axis ? "," : "");
    text[size++] = '}';
    row_major[rank].text_size = size;
  }
}

static void prepare_layouts(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fill_layouts);
}

PJRT_Layouts_MemoryLayout *tv_row_major_layout(int rank) {
  prepare_layouts();
  return &row_major[rank];
}

static tv_status *permuted_strides(const PJRT_Buffer_MemoryLayout_Tiled *order, const tv_shape *shape,
                                   int64_t *out_strides) {
  if (order->num_tiles > 0)
    return tv_error(TV_UNIMPLEMENTED, "Trivet has no tiled layouts; give only an order of axes");
  bool is_placed[TV_MAX_INPUT_RANK] = {false};
  bool is_valid =
      order->minor_to_major_size == (size_t)shape->rank && (order->minor_to_major || !shape->rank);
  int64_t stride = tv_elements[shape->element].bytes;
  for (int i = 0; i < shape->rank && is_valid; i++) {
    int64_t axis = order->minor_to_major[i];
    is_valid = axis >= 0 && axis < shape->rank && !is_placed[axis];
    if (is_valid) {
      is_placed[axis] = true;
      out_strides[axis] = stride;
      stride *= shape->dims[axis];
    }
  }
  return is_valid ? NULL
                  : tv_error(TV_INVALID_ARGUMENT, "a layout of %s must name each of its axes once",
                             tv_name_shape(shape).text);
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
  if (layout->type == PJRT_Buffer_MemoryLayout_Type_Strides)
    return given_strides(&layout->strides, shape, out_strides, out_span);
  *out_span = shape->bytes;
  return permuted_strides(&layout->tiled, shape, out_strides);
}

static tv_status *check_device_layout(const PJRT_Buffer_MemoryLayout *layout, const tv_shape *shape) {
  if (!layout || shape->bytes == 0)
    return NULL;
  int64_t strides[TV_MAX_INPUT_RANK], span;
  TV_TRY(tv_layout_strides(layout, shape, strides, &span));
  return tv_strides_are_dense(shape, strides)
             ? NULL
             : tv_error(TV_UNIMPLEMENTED, "arrays on a Trivet device are row-major; ask for no other layout");
}

tv_status *tv_read_shape(PJRT_Buffer_Type type, size_t rank, const int64_t *dims,
                         const PJRT_Buffer_MemoryLayout *layout, tv_shape *out_shape) {
  tv_element element;
  TV_TRY(tv_element_of(type, &element));
  if (element == TV_TOKEN)
    *out_shape = tv_token_shape();
  else
    TV_TRY(tv_shape_make(element, rank, dims, out_shape));
  return check_device_layout(layout, out_shape);
}

tv_status *tv_PJRT_Buffer_GetMemoryLayout(PJRT_Buffer_GetMemoryLayout_Args *args) {
  int rank = tv_buffer_of(args->buffer)->shape.rank;
  prepare_layouts();
  args->layout = (PJRT_Buffer_MemoryLayout){.struct_size = PJRT_STRUCT_SIZE(PJRT_Buffer_MemoryLayout, type),
                                            .type = PJRT_Buffer_MemoryLayout_Type_Tiled,
                                            .tiled = {.struct_size = sizeof args->layout.tiled,
                                                      .minor_to_major = countdown + TV_MAX_INPUT_RANK - rank,
                                                      .minor_to_major_size = (size_t)rank}};
  return NULL;
}

tv_status *tv_PJRT_Layouts_MemoryLayout_Destroy(PJRT_Layouts_MemoryLayout_Destroy_Args *args) {
  (void)args;
  return NULL;
}

static void keep_text(PJRT_Layouts_SerializedLayout *text) {
  (void)text;
}

tv_status *tv_PJRT_Layouts_MemoryLayout_Serialize(PJRT_Layouts_MemoryLayout_Serialize_Args *args) {
  args->serialized_bytes = args->layout->text;
  args->serialized_bytes_size = args->layout->text_size;
  args->serialized_layout = NULL;
  args->serialized_layout_deleter = keep_text;
  return NULL;
}

static tv_status *default_layout(size_t rank, const int64_t *dims, PJRT_Layouts_MemoryLayout **out_layout) {
  tv_shape shape;
  TV_TRY(tv_shape_make(TV_U8, rank, dims, &shape));
  *out_layout = tv_row_major_layout(shape.rank);
  return NULL;
}

tv_status *
tv_PJRT_Layouts_PJRT_Client_GetDefaultLayout(PJRT_Layouts_PJRT_Client_GetDefaultLayout_Args *args) {
  return default_layout(args->num_dims, args->dims, &args->layout);
}

tv_status *
tv_PJRT_Layouts_PJRT_Topology_GetDefaultLayout(PJRT_Layouts_PJRT_Topology_GetDefaultLayout_Args *args) {
  return default_layout(args->num_dims, args->dims, &args->layout);
}

tv_status *tv_PJRT_Layouts_PJRT_Buffer_MemoryLayout(PJRT_Layouts_PJRT_Buffer_MemoryLayout_Args *args) {
  args->layout = tv_row_major_layout(tv_buffer_of(args->buffer)->shape.rank);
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
