// The entries that register handlers and types for XLA's FFI, and those of the contexts that carry users'
// data.
#include "plugin/plugin.h"

tv_status *tv_PJRT_FFI_Type_Register(PJRT_FFI_Type_Register_Args *args) {
  return tv_ffi_register_type((XLA_FFI_ByteSpan){args->type_name, args->type_name_size}, &args->type_id,
                              args->type_info ? args->type_info->deleter : NULL);
}

tv_status *tv_PJRT_FFI_Register_Handler(PJRT_FFI_Register_Handler_Args *args) {
  return tv_ffi_register_target(
      (XLA_FFI_ByteSpan){args->target_name, args->target_name_size},
      (tv_ffi_handlers){.stages[XLA_FFI_Stage_EXECUTE] = (XLA_FFI_Handler *)args->handler});
}

tv_status *tv_PJRT_Gpu_Register_Custom_Call(PJRT_Gpu_Register_Custom_Call_Args *args) {
  if (args->api_version != 1)
    return tv_error(
        TV_UNIMPLEMENTED,
        "Trivet calls handlers of XLA's typed FFI, whose api_version is 1, not %d; write the handler "
        "with xla/ffi/api/ffi.h",
        args->api_version);
  return tv_ffi_register_target((XLA_FFI_ByteSpan){args->function_name, args->function_name_size},
                                (tv_ffi_handlers){{(XLA_FFI_Handler *)args->handler_instantiate,
                                                   (XLA_FFI_Handler *)args->handler_prepare,
                                                   (XLA_FFI_Handler *)args->handler_initialize,
                                                   (XLA_FFI_Handler *)args->handler_execute}});
}

tv_status *tv_PJRT_ExecuteContext_Create(PJRT_ExecuteContext_Create_Args *args) {
  tv_ffi_user_data *user_data;
  TV_TRY(tv_ffi_user_data_create(&user_data));
  args->context = (PJRT_ExecuteContext *)user_data;
  return NULL;
}

tv_status *tv_PJRT_ExecuteContext_Destroy(PJRT_ExecuteContext_Destroy_Args *args) {
  tv_ffi_user_data_release(tv_user_data_of(args->context));
  return NULL;
}

tv_status *tv_PJRT_FFI_UserData_Add(PJRT_FFI_UserData_Add_Args *args) {
  return tv_ffi_user_data_add(tv_user_data_of(args->context), args->user_data.type_id, args->user_data.data);
}
