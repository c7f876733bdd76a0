// Shares memory with Trivet on an OpenCL device, with no copy: a cl_mem of the host's own becomes a program's
// argument, and the host reads the result's cl_mem through Trivet's queue.
//
//   cc -I. samples/share_opencl.c -ldl -o share_opencl
//   PJRT_LIBRARY_PATH=build/libtrivet.so ./share_opencl
#include "pjrt_c_api/trivet_extension.h"
#include "samples/host.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

enum { LENGTH = 4 };

static char program[] = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n"
                        "  %square = stablehlo.multiply %x, %x : tensor<4xf32>\n"
                        "  %cube = stablehlo.multiply %square, %x : tensor<4xf32>\n"
                        "  return %cube : tensor<4xf32>\n"
                        "}\n";

// So that the sample builds without the loader. A host that links with -lOpenCL just calls `function`.
#define OPENCL(function) ((__typeof__(function) *)find_in_opencl(#function))

static void *find_in_opencl(const char *name) {
  void *library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  void *function = library ? dlsym(library, name) : NULL;
  if (!function)
    fail(dlerror());
  return function;
}

static void check_opencl(cl_int error) {
  if (error != CL_SUCCESS)
    fail("An OpenCL call failed.");
}

// Trivet calls this once nothing needs the memory any more.
static void release_memory(void *memory, void *unused) {
  (void)unused;
  check_opencl(OPENCL(clReleaseMemObject)(memory));
  puts("Trivet has returned the host's cl_mem");
}

static PJRT_Buffer *wrap_own_memory(PJRT_Client *client, const PJRT_Trivet_Device_OpenCL_Args *opencl) {
  static const float values[LENGTH] = {1, 2, 3, 4};
  cl_int error;
  cl_mem memory = OPENCL(clCreateBuffer)(opencl->context, CL_MEM_READ_WRITE, sizeof values, NULL, &error);
  check_opencl(error);
  // The queue is in order, so Trivet's kernels come after this, and the host need not wait.
  check_opencl(
      OPENCL(clEnqueueWriteBuffer)(opencl->queue, memory, CL_FALSE, 0, sizeof values, values, 0, NULL, NULL));
  const int64_t shape[] = {LENGTH};
  CALL(view, Client_CreateViewOfDeviceBuffer, .client = client, .device = opencl->device,
       .device_buffer_ptr = memory, .element_type = PJRT_Buffer_Type_F32, .dims = shape, .num_dims = 1,
       .on_delete_callback = release_memory);
  return view.buffer;
}

// The external reference keeps the cl_mem from being freed or donated. Asking for it waits for the result.
static void print_result(PJRT_Buffer *result, cl_command_queue queue) {
  CALL(hold, Buffer_IncreaseExternalReferenceCount, .buffer = result);
  CALL(find, Buffer_OpaqueDeviceMemoryDataPointer, .buffer = result);
  float y[LENGTH];
  check_opencl(
      OPENCL(clEnqueueReadBuffer)(queue, find.device_memory_ptr, CL_TRUE, 0, sizeof y, y, 0, NULL, NULL));
  CALL(let_go, Buffer_DecreaseExternalReferenceCount, .buffer = result);
  printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
}

int main(void) {
  load_plugin();
  const PJRT_Trivet_Extension *trivet = find_trivet_extension();
  PJRT_Client *client = create_client("opencl:0");
  CALL(lookup, Client_LookupDevice, .client = client, .id = 0);
  PJRT_Trivet_Device_OpenCL_Args opencl = {.struct_size = sizeof opencl, .device = lookup.device};
  check(trivet->PJRT_Trivet_Device_OpenCL(&opencl));

  PJRT_Program source = mlir_program(program);
  CALL(compile, Client_Compile, .client = client, .program = &source);
  PJRT_Buffer *input = wrap_own_memory(client, &opencl), *output;
  PJRT_Buffer *const *inputs[] = {&input};
  PJRT_Buffer **outputs[] = {&output};
  CALL(run, LoadedExecutable_Execute, .executable = compile.executable, .argument_lists = inputs,
       .num_devices = 1, .num_args = 1, .output_lists = outputs);
  print_result(output, opencl.queue);

  CALL(free_output, Buffer_Destroy, .buffer = output);
  CALL(free_input, Buffer_Destroy, .buffer = input);
  CALL(free_executable, LoadedExecutable_Destroy, .executable = compile.executable);
  CALL(free_client, Client_Destroy, .client = client);
  return EXIT_SUCCESS;
}
