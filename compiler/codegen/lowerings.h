// The default lowerings, which suit CPUs: one for each kind of root. Each emits a fusion's loop nest into the
// emitter's kernel, and may add further kernels.
#ifndef TRIVET_COMPILER_CODEGEN_LOWERINGS_H
#define TRIVET_COMPILER_CODEGEN_LOWERINGS_H

#include "compiler/codegen/common/emitter.h"

typedef void tv_lowering(tv_emitter *emitter);

tv_lowering tv_lower_reduce;
tv_lowering tv_lower_scan;
tv_lowering tv_lower_map;
tv_lowering tv_lower_matmul;
tv_lowering tv_lower_grouped_matmul;
tv_lowering tv_lower_winograd;
tv_lowering tv_lower_winograd_gradient;
tv_lowering tv_lower_direct_convolution;
tv_lowering tv_lower_direct_convolution_gradient;
tv_lowering tv_lower_attention;
tv_lowering tv_lower_fft;
tv_lowering tv_lower_lu;
tv_lowering tv_lower_substitute;
tv_lowering tv_lower_matrix_routine;
tv_lowering tv_lower_sort;
tv_lowering tv_lower_scatter;
tv_lowering tv_lower_blocked_scatter;
tv_lowering tv_lower_update_slice;

#endif
