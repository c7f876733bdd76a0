// The lowerings for targets with work-groups. Where a work-group would not help, they fall back to
// independent work-items, mostly through the default lowerings.
#ifndef TRIVET_COMPILER_CODEGEN_GPU_LOWERINGS_H
#define TRIVET_COMPILER_CODEGEN_GPU_LOWERINGS_H

#include "compiler/codegen/lowerings.h"

tv_lowering tv_lower_gpu_map;
tv_lowering tv_lower_gpu_reduce;
tv_lowering tv_lower_gpu_scan;
tv_lowering tv_lower_gpu_matmul;
tv_lowering tv_lower_gpu_attention;
tv_lowering tv_lower_gpu_fft;
tv_lowering tv_lower_gpu_sort;

#endif
