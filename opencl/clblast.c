// One function of CLBlast's C interface, declared here so that building needs no header of its.
#include "opencl/clblast.h"

#include <dlfcn.h>

enum { ROW_MAJOR = 101, AS_STORED = 111, TRANSPOSED = 112, FIRST_OWN_ERROR = -1000 /* and below */ };

typedef int sgemm_function(int layout, int a_form, int b_form, size_t rows, size_t columns, size_t depth,
                           float alpha, cl_mem a, size_t a_offset, size_t a_stride, cl_mem b, size_t b_offset,
                           size_t b_stride, float beta, cl_mem c, size_t c_offset, size_t c_stride,
                           cl_command_queue *queue, cl_event *event);

static _Atomic(sgemm_function *) sgemm;

tv_status *tv_clblast_open(void) {
  if (sgemm)
    return NULL;
  void *library = dlopen("libclblast.so.1", RTLD_NOW | RTLD_LOCAL);
  void *function = library ? dlsym(library, "CLBlastSgemm") : NULL;
  if (!function)
    return tv_error(TV_UNAVAILABLE,
                    "CLBlast is not installed (%s); on Debian or Ubuntu: apt install libclblast1", dlerror());
  sgemm = (sgemm_function *)function;
  return NULL;
}

static size_t first_element(tv_address address, int64_t offset) {
  return (size_t)address.offset / sizeof(float) + (size_t)offset;
}

tv_status *tv_clblast_matmul(tv_opencl_queue *queue, const tv_library_matmul *matmul,
                             const tv_address *arrays) {
  TV_TRY(tv_opencl_check_health(queue));
  TV_TRY(tv_clblast_open());
  const tv_library_matrix *a = &matmul->operands[0], *b = &matmul->operands[1];
  int error =
      sgemm(ROW_MAJOR, a->is_transposed ? TRANSPOSED : AS_STORED, b->is_transposed ? TRANSPOSED : AS_STORED,
            (size_t)matmul->rows, (size_t)matmul->columns, (size_t)matmul->depth, 1, arrays[0].handle,
            first_element(arrays[0], a->offset), (size_t)a->stride, arrays[1].handle,
            first_element(arrays[1], b->offset), (size_t)b->stride, 0, arrays[2].handle,
            first_element(arrays[2], 0), (size_t)matmul->columns, &queue->handle, NULL);
  if (error <= FIRST_OWN_ERROR)
    return tv_error(TV_INTERNAL, "CLBlast fails on %s with status %d; set TRIVET_CLBLAST_FROM=never",
                    queue->hardware->info.name, error);
  return tv_opencl_check_queued(queue, error, "run CLBlast's matmul (TRIVET_CLBLAST_FROM=never avoids it)");
}
