// Buffers: arrays in the memory of a device.
#ifndef TRIVET_PJRT_C_API_BUFFER_H
#define TRIVET_PJRT_C_API_BUFFER_H

#include "pjrt_c_api/error.h"

typedef enum {
  PJRT_Buffer_Type_INVALID = 0,
  PJRT_Buffer_Type_PRED = 1,
  PJRT_Buffer_Type_S8 = 2,
  PJRT_Buffer_Type_S16 = 3,
  PJRT_Buffer_Type_S32 = 4,
  PJRT_Buffer_Type_S64 = 5,
  PJRT_Buffer_Type_U8 = 6,
  PJRT_Buffer_Type_U16 = 7,
  PJRT_Buffer_Type_U32 = 8,
  PJRT_Buffer_Type_U64 = 9,
  PJRT_Buffer_Type_F16 = 10,
  PJRT_Buffer_Type_F32 = 11,
  PJRT_Buffer_Type_F64 = 12,
  PJRT_Buffer_Type_BF16 = 13,
  PJRT_Buffer_Type_C64 = 14,
  PJRT_Buffer_Type_C128 = 15,
  PJRT_Buffer_Type_F8E5M2 = 16,
  PJRT_Buffer_Type_F8E4M3FN = 17,
  PJRT_Buffer_Type_F8E4M3B11FNUZ = 18,
  PJRT_Buffer_Type_F8E5M2FNUZ = 19,
  PJRT_Buffer_Type_F8E4M3FNUZ = 20,
  PJRT_Buffer_Type_S4 = 21,
  PJRT_Buffer_Type_U4 = 22,
  PJRT_Buffer_Type_TOKEN = 23,
  PJRT_Buffer_Type_S2 = 24,
  PJRT_Buffer_Type_U2 = 25,
  PJRT_Buffer_Type_F8E4M3 = 26,
  PJRT_Buffer_Type_F8E3M4 = 27,
  PJRT_Buffer_Type_F8E8M0FNU = 28,
  PJRT_Buffer_Type_F4E2M1FN = 29,
  PJRT_Buffer_Type_S1 = 30,
  PJRT_Buffer_Type_U1 = 31,
  PJRT_Buffer_Type_F6E2M3FN = 32,
  PJRT_Buffer_Type_F6E3M2FN = 33,
  PJRT_Buffer_Type_F8E5M3FNU = 34,
} PJRT_Buffer_Type;

typedef enum {
  PJRT_Buffer_MemoryLayout_Type_Tiled = 0,
  PJRT_Buffer_MemoryLayout_Type_Strides = 1,
} PJRT_Buffer_MemoryLayout_Type;

typedef struct {
  PJRT_STRUCT_HEADER;
  const int64_t *minor_to_major;
  size_t minor_to_major_size;
  const int64_t *tile_dims;
  const size_t *tile_dim_sizes;
  size_t num_tiles;
} PJRT_Buffer_MemoryLayout_Tiled;

typedef struct {
  PJRT_STRUCT_HEADER;
  const int64_t *byte_strides;
  size_t num_byte_strides;
} PJRT_Buffer_MemoryLayout_Strides;

typedef struct {
  PJRT_STRUCT_HEADER;
  union {
    PJRT_Buffer_MemoryLayout_Tiled tiled;
    PJRT_Buffer_MemoryLayout_Strides strides;
  };
  PJRT_Buffer_MemoryLayout_Type type;
} PJRT_Buffer_MemoryLayout;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
} PJRT_Buffer_Destroy_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  PJRT_Buffer_Type type; // out
} PJRT_Buffer_ElementType_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  const int64_t *dims; // out
  size_t num_dims;     // out
} PJRT_Buffer_Dimensions_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  const int64_t *unpadded_dims; // out
  size_t num_dims;              // out
} PJRT_Buffer_UnpaddedDimensions_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  const size_t *dynamic_dim_indices; // out
  size_t num_dynamic_dims;           // out
} PJRT_Buffer_DynamicDimensionIndices_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  PJRT_Buffer_MemoryLayout layout; // out
} PJRT_Buffer_GetMemoryLayout_Args;

// With `dst` NULL, this only sets `dst_size`. No layout means the buffer's own.
typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *src;
  PJRT_Buffer_MemoryLayout *host_layout;
  void *dst;
  size_t dst_size;
  PJRT_Event *event; // out
} PJRT_Buffer_ToHostBuffer_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  size_t on_device_size_in_bytes; // out
} PJRT_Buffer_OnDeviceSizeInBytes_Args;

// Gives up the buffer's memory. The handle remains until it is destroyed.
typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
} PJRT_Buffer_Delete_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  bool is_deleted; // out
} PJRT_Buffer_IsDeleted_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  void *dst;
  int64_t offset;
  int64_t transfer_size;
  PJRT_Event *event; // out
} PJRT_Buffer_CopyRawToHost_Args;

typedef struct {
  size_t struct_size;
  void *callback_data;
  PJRT_Error_Code error_code;
  const char *error_message;
  size_t error_message_size;
  void *dst;
} PJRT_Buffer_CopyRawToHostFuture_Callback_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  int64_t offset;
  int64_t transfer_size;
  PJRT_Event *event;                                                              // out
  void *callback_data;                                                            // out
  void (*future_ready_callback)(PJRT_Buffer_CopyRawToHostFuture_Callback_Args *); // out
} PJRT_Buffer_CopyRawToHostFuture_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  PJRT_Device *dst_device;
  PJRT_Buffer *dst_buffer; // out
} PJRT_Buffer_CopyToDevice_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  PJRT_Memory *dst_memory;
  PJRT_Buffer *dst_buffer; // out
} PJRT_Buffer_CopyToMemory_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  PJRT_Buffer_Type element_type;
  const int64_t *dims;
  size_t num_dims;
  PJRT_Buffer_MemoryLayout *device_layout;
  PJRT_Buffer *out_buffer; // out
} PJRT_Buffer_Bitcast_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  bool is_on_cpu; // out
} PJRT_Buffer_IsOnCpu_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  PJRT_Device *device; // out
} PJRT_Buffer_Device_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  PJRT_Memory *memory; // out
} PJRT_Buffer_Memory_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  PJRT_Event *event; // out
} PJRT_Buffer_ReadyEvent_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  uintptr_t buffer_pointer; // out
} PJRT_Buffer_UnsafePointer_Args;

// An external reference keeps the memory alive and rules out donation.
typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
} PJRT_Buffer_IncreaseExternalReferenceCount_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
} PJRT_Buffer_DecreaseExternalReferenceCount_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  void *device_memory_ptr; // out
} PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args;

typedef struct {
  size_t struct_size;
  void *callback_data;
  PJRT_Error_Code error_code;
  const char *error_message;
  size_t error_message_size;
} PJRT_Buffer_DonateWithControlDependency_Callback_Args;

typedef struct {
  PJRT_STRUCT_HEADER;
  PJRT_Buffer *buffer;
  void *callback_data;                                                                        // out
  void (*dependency_ready_callback)(PJRT_Buffer_DonateWithControlDependency_Callback_Args *); // out
  PJRT_Buffer *out_buffer;                                                                    // out
} PJRT_Buffer_DonateWithControlDependency_Args;

#endif
