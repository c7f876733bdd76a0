// Runs a CPU executable on OpenCL buffers, which the host writes and reads in place through locks.
//
//   cc -I. samples/lock_buffers.c -ldl -o lock_buffers
//   PJRT_LIBRARY_PATH=build/libtrivet.so ./lock_buffers
#include "pjrt_c_api/trivet_extension.h"
#include "samples/host.h"

enum { LENGTH = 4 };

static char program[] = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n"
                        "  %square = stablehlo.multiply %x, %x : tensor<4xf32>\n"
                        "  return %square : tensor<4xf32>\n"
                        "}\n";

static const PJRT_Trivet_Extension *trivet;

// Waits for the work on the buffer, and gives its elements until the unlock.
static float *lock(PJRT_Buffer *buffer, PJRT_Trivet_LockMode mode) {
  PJRT_Trivet_Buffer_Lock_Args arguments = {.struct_size = sizeof arguments, .buffer = buffer, .mode = mode};
  check(trivet->PJRT_Trivet_Buffer_Lock(&arguments));
  return arguments.data;
}

static void unlock(PJRT_Buffer *buffer) {
  PJRT_Trivet_Buffer_Unlock_Args arguments = {.struct_size = sizeof arguments, .buffer = buffer};
  check(trivet->PJRT_Trivet_Buffer_Unlock(&arguments));
}

static PJRT_Buffer *create_zeros(PJRT_Client *client, PJRT_Device *device) {
  const float zeros[LENGTH] = {0};
  const int64_t shape[] = {LENGTH};
  CALL(upload, Client_BufferFromHostBuffer, .client = client, .device = device, .data = zeros,
       .type = PJRT_Buffer_Type_F32, .dims = shape, .num_dims = 1);
  await(upload.done_with_host_buffer);
  return upload.buffer;
}

static PJRT_Buffer *execute(PJRT_LoadedExecutable *executable, PJRT_Buffer *input,
                            PJRT_Device *output_device) {
  PJRT_Trivet_OutputDevices placement = {
      .base = {.struct_size = sizeof placement, .type = PJRT_Extension_Type_Trivet_OutputDevices},
      .devices = &output_device,
      .num_devices = 1};
  PJRT_Buffer *output;
  PJRT_Buffer *const *inputs[] = {&input};
  PJRT_Buffer **outputs[] = {&output};
  PJRT_ExecuteOptions defaults = {.struct_size = sizeof defaults};
  CALL(run, LoadedExecutable_Execute, .extension_start = &placement.base, .executable = executable,
       .options = &defaults, .argument_lists = inputs, .num_devices = 1, .num_args = 1,
       .output_lists = outputs);
  return output;
}

int main(void) {
  load_plugin();
  trivet = find_trivet_extension();
  PJRT_Client *client = create_client("cpu,opencl:0");
  CALL(devices, Client_AddressableDevices, .client = client);
  PJRT_Device *opencl = devices.addressable_devices[1];

  // With no compile options, the executable is for the first device: the CPU.
  PJRT_Program source = mlir_program(program);
  CALL(compile, Client_Compile, .client = client, .program = &source);

  PJRT_Buffer *input = create_zeros(client, opencl);
  float *x = lock(input, PJRT_Trivet_LockMode_Write);
  for (int index = 0; index < LENGTH; index++)
    x[index] = (float)(index + 1);
  unlock(input);

  PJRT_Buffer *output = execute(compile.executable, input, opencl);

  CALL(where, Buffer_Device, .buffer = output);
  const float *y = lock(output, PJRT_Trivet_LockMode_Read);
  printf("%g %g %g %g on the %s\n", y[0], y[1], y[2], y[3], where.device == opencl ? "OpenCL device" : "CPU");
  unlock(output);

  CALL(free_output, Buffer_Destroy, .buffer = output);
  CALL(free_input, Buffer_Destroy, .buffer = input);
  CALL(free_executable, LoadedExecutable_Destroy, .executable = compile.executable);
  CALL(free_client, Client_Destroy, .client = client);
  return EXIT_SUCCESS;
}
