// A program's prelude, entries, task functions and statements: one line of OpenCL C for each instruction.
#include "opencl/source.h"

#include "base/integers.h"
#include "opencl/engine_source.h"
#include "opencl/expression.h"
#include "program/kernel/alignment.h"

#include <inttypes.h>

enum { MIN_SHARED_ARGUMENTS = 4 };

static const char pragmas[] = "#pragma OPENCL FP_CONTRACT OFF\n"
                              "#ifdef cl_khr_fp64\n"
                              "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
                              "#endif\n";

// PoCL 3.1 crashes on a large function with local memory that is left out of line.
static const char standard_macros[] =
    "#define ADDRESS(space, element, p, index) (p + (index))\n"
    "#define ALIGNED(space, type, p) *(space type *)(p)\n"
    "#define LOAD(space, element, lanes, p) vload##lanes(0, p)\n"
    "#define STORE(space, element, lanes, p, x) vstore##lanes(x, 0, p)\n"
    "#define CONVERT(type, x) convert_##type(x)\n"
    "#define PREFETCH(p)\n"
    "#define TASK_FUNCTION static inline __attribute__((always_inline)) void\n";

// CPU drivers build the standard functions from scalars, and are slow to put the vectors together again.
// Addresses are sums of integers, or LLVM would compute indices in the vector registers that tiles need.
static const char clang_macros[] =
    "#define ADDRESS(space, element, p, index) ((space element *)((size_t)p + (index) * sizeof(element)))\n"
    "#define AT(space, type, p) ((space struct __attribute__((packed)) { type all; } *)(p))->all\n"
    "#define ALIGNED(space, type, p) AT(space, type, p)\n"
    "#define LOAD(space, element, lanes, p) AT(space, element##lanes, p)\n"
    "#define STORE(space, element, lanes, p, x) AT(space, element##lanes, p) = x\n"
    "#define CONVERT(type, x) __builtin_convertvector(x, type)\n"
    "#define PREFETCH(p) __builtin_prefetch((const void *)(size_t)(p))\n"
    "#define TASK_FUNCTION __attribute__((noinline)) void\n";

// As subgroups.c expects them: Intel's, AMD's under ROCm, NVIDIA's, or else Khronos's. The driver's compiler
// chooses, so one that has Intel's runs every profile. ds_swizzle reaches only within 32 lanes.
static const char subgroup_macros[] =
    "#if defined(cl_intel_subgroups)\n"
    "#define SUBGROUPS(size) __attribute__((intel_reqd_sub_group_size(size)))\n"
    "#define SWAP(to, from, mask) to = intel_sub_group_shuffle_xor(from, mask)\n"
    "#elif defined(__AMDGCN__)\n"
    "#define SUBGROUPS(size)\n"
    "#define SWAP(to, from, mask) \\\n"
    "  to = mask < 32 ? __builtin_amdgcn_ds_swizzle(from, mask % 32 << 10 | 31) \\\n"
    "                 : __builtin_amdgcn_ds_bpermute(((uint)get_local_id(0) ^ mask) % 64 * 4, from)\n"
    "#elif defined(__NV_CL_C_VERSION) || defined(__NVPTX__)\n"
    "#define SUBGROUPS(size)\n"
    "#define SWAP(to, from, mask) \\\n"
    "  asm volatile(\"shfl.sync.bfly.b32 %0, %1, %2, 31, -1;\" : \"=r\"(to) : \"r\"(from), \"r\"(mask))\n"
    "#else\n"
    "#define SUBGROUPS(size)\n"
    "#define SWAP(to, from, mask) to = sub_group_shuffle_xor(from, mask)\n"
    "#endif\n";

// Intel's CPU driver, which alone has this extension, vectorizes across work-items. That takes minutes for
// unrolled loops of vectors, and 2026.2 crashes on a gather under a constant mask. Given a type hint it loops
// over work-items instead, and emulates sub-groups, so only small kernels that shuffle go without.
static const char vectorizer_macros[] = "#ifdef cl_intel_vec_len_hint\n"
                                        "#define NOT_VECTORIZED __attribute__((vec_type_hint(float4)))\n"
                                        "#else\n"
                                        "#define NOT_VECTORIZED\n"
                                        "#endif\n";

// These functions need no extension, and keep subnormals. They take private copies, since NVIDIA's compiler
// would split a vector in global memory; unions, since the driver's library accesses them as `half`.
static const char half_macros[] =
    "#define FROM_HALF(lanes, to, from) \\\n"
    "  { union { ushort##lanes bits; } u; u.bits = from; to = vload_half##lanes(0, (const half *)&u); }\n"
    "#define TO_HALF(lanes, to, from) \\\n"
    "  { union { ushort##lanes bits; } u; vstore_half##lanes##_rte(from, 0, (half *)&u); to = u.bits; }\n";

typedef struct {
  tv_text *text;
  const tv_target *target;
  bool uses_f64;
  bool unrolls_by_two; // Intel's compiler would move all iterations' loads ahead, and spill the register tile
  bool swaps, unrolls; // in the task that was printed last
} printer;

static void print_block(printer *out, const tv_inst_block *block);

static const char *address_space(const tv_kernel_buffer *buffer) {
  return buffer->is_scratch ? "__local" : "__global";
}

static void print_buffer_name(tv_text *text, const tv_kernel_buffer *buffer) {
  if (buffer->is_scratch)
    tv_text_printf(text, "((__local %s *)(scratch + %" PRId64 "))", tv_opencl_type(buffer->element, 1).text,
                   buffer->scratch_offset);
  else
    tv_text_printf(text, "argument%d", buffer->argument);
}

static void print_pointer(tv_text *text, const tv_inst *access, int first_lane) {
  const tv_kernel_buffer *buffer = access->buffer;
  tv_text_printf(text, "ADDRESS(%s, %s, ", address_space(buffer), tv_opencl_type(buffer->element, 1).text);
  print_buffer_name(text, buffer);
  tv_text_printf(text, ", %s", tv_opencl_number(access->operands[0]).text);
  if (first_lane)
    tv_text_printf(text, " + %d", first_lane);
  tv_text_printf(text, ")");
}

// Loads or stores a power of two of lanes.
static void print_piece(tv_text *text, const tv_inst *access, int first, int lanes) {
  bool is_store = access->op == TV_K_STORE;
  bool is_plain = lanes == 1 || tv_is_aligned_access(access, lanes);
  if (lanes == 1)
    tv_text_printf(text, "*(");
  else if (is_plain)
    tv_text_printf(text, "ALIGNED(%s, %s, ", address_space(access->buffer),
                   tv_opencl_type(access->type.element, lanes).text);
  else
    tv_text_printf(text, "%s(%s, %s, %d, ", is_store ? "STORE" : "LOAD", address_space(access->buffer),
                   tv_opencl_type(access->type.element, 1).text, lanes);
  print_pointer(text, access, first);
  if (is_store)
    tv_text_printf(text, is_plain ? ") = %s;" : ", %s);",
                   tv_opencl_lanes(access->operands[1], first, lanes).text);
  else
    tv_text_printf(text, ")");
}

// An access is made of pieces, largest first, so that it touches only its own elements.
static void print_pieces(tv_text *text, const tv_inst *access, const char *separator) {
  for (int first = 0, piece = TV_OPENCL_MAX_LANES; piece; piece /= 2) {
    if (!(access->type.lanes & piece))
      continue;
    tv_text_printf(text, "%s", first ? separator : "");
    print_piece(text, access, first, piece);
    first += piece;
  }
}

static void print_load(tv_text *text, const tv_inst *inst) {
  tv_text_printf(text, "(%s)(", tv_opencl_type(inst->type.element, inst->type.lanes).text);
  print_pieces(text, inst, ", ");
  for (int lane = inst->type.lanes; lane < tv_round_up_to_power_of_two(inst->type.lanes); lane++)
    tv_text_printf(text, ", (%s)0", tv_opencl_type(inst->type.element, 1).text);
  tv_text_printf(text, ")");
}

static void print_half_conversion(tv_text *text, const tv_inst *inst) {
  tv_text_printf(text, "%s v%d; %s(", tv_opencl_type(inst->type.element, inst->type.lanes).text, inst->id,
                 inst->type.element == TV_F16 ? "TO_HALF" : "FROM_HALF");
  if (inst->type.lanes > 1)
    tv_text_printf(text, "%d", (int)tv_round_up_to_power_of_two(inst->type.lanes));
  tv_text_printf(text, ", v%d, v%d)", inst->id, inst->operands[0]->id);
}

static void print_definition(printer *out, const tv_inst *inst) {
  tv_text *text = out->text;
  if (inst->op == TV_K_CONVERT &&
      (inst->type.element == TV_F16 || inst->operands[0]->type.element == TV_F16)) {
    print_half_conversion(text, inst);
    return;
  }
  tv_text_printf(text, "%s v%d = ", tv_opencl_type(inst->type.element, inst->type.lanes).text, inst->id);
  if (inst->op == TV_K_LOAD)
    print_load(text, inst);
  else if (inst->op == TV_K_VARIABLE || inst->op == TV_K_GET)
    tv_text_printf(text, "v%d", inst->operands[0]->id);
  else
    tv_opencl_print_expression(text, out->target, inst);
  tv_text_printf(text, ";");
}

static bool is_guarded(const tv_inst *inst) {
  for (const tv_inst_block *block = inst->block; block->owner; block = block->parent)
    if (block->owner->op == TV_K_IF)
      return true;
  return false;
}

static void print_statement(printer *out, const tv_inst *inst) {
  tv_text *text = out->text;
  switch (inst->op) {
  case TV_K_STORE:
    print_pieces(text, inst, " ");
    break;
  case TV_K_PREFETCH:
    tv_text_printf(text, "PREFETCH(");
    print_pointer(text, inst, 0);
    tv_text_printf(text, ");");
    break;
  case TV_K_BARRIER:
    TV_CHECK(text->arena, !out->target->hardware.forbids_guarded_barriers || !is_guarded(inst));
    tv_text_printf(text, "barrier(CLK_LOCAL_MEM_FENCE%s);", inst->immediate ? " | CLK_GLOBAL_MEM_FENCE" : "");
    break;
  case TV_K_SHUFFLE_XOR:
    out->swaps = true;
    tv_text_printf(text, "uint v%d; SWAP(v%d, v%d, %du);", inst->id, inst->id, inst->operands[0]->id,
                   (int)inst->immediate);
    break;
  case TV_K_MMA:
    out->swaps = out->unrolls = true; // lowerings unroll the loops over fragments
    tv_text_printf(text, "%s v%d = " TV_OPENCL_ENGINE_PREFIX "%d(v%d, v%d, v%d);",
                   tv_opencl_type(inst->type.element, inst->type.lanes).text, inst->id, (int)inst->immediate,
                   inst->operands[0]->id, inst->operands[1]->id, inst->operands[2]->id);
    break;
  case TV_K_SET:
    tv_text_printf(text, "v%d = v%d;", inst->operands[0]->id, inst->operands[1]->id);
    break;
  case TV_K_FOR:
    out->unrolls |= inst->immediate != 0;
    if (inst->immediate)
      tv_text_printf(text, "#pragma unroll%s\n%*s", out->unrolls_by_two ? " 2" : "",
                     2 * inst->block->depth + 2, "");
    tv_text_printf(text, "for (%s v%d = v%d; %s < %s; v%d++)", tv_opencl_type(inst->type.element, 1).text,
                   inst->id, inst->operands[0]->id, tv_opencl_number(inst).text,
                   tv_opencl_number(inst->operands[1]).text, inst->id);
    break;
  case TV_K_LOOP:
    tv_text_printf(text, "for (;;)");
    break;
  case TV_K_BREAK_UNLESS:
    tv_text_printf(text, "if (!v%d) break;", inst->operands[0]->id);
    break;
  case TV_K_IF:
    tv_text_printf(text, "if (v%d)", inst->operands[0]->id);
    break;
  default:
    print_definition(out, inst);
  }
}

static void print_block(printer *out, const tv_inst_block *block) {
  tv_text *text = out->text;
  int indent = 2 * block->depth + 2;
  for (int i = 0; i < block->insts.count; i++) {
    const tv_inst *inst = block->insts.items[i];
    TV_CHECK(text->arena, inst->type.lanes <= TV_OPENCL_MAX_LANES);
    out->uses_f64 |= inst->type.element == TV_F64;
    tv_text_printf(text, "%*s", indent, "");
    print_statement(out, inst);
    if (inst->body) {
      tv_text_printf(text, " {\n");
      print_block(out, inst->body);
      tv_text_printf(text, "%*s}", indent, "");
    }
    tv_text_printf(text, "\n");
  }
}

// With `declares`, as parameters.
static void print_buffer_list(tv_text *text, int count, bool declares) {
  for (int i = 0; i < count; i++)
    tv_text_printf(text, declares ? ", __global uchar *buffer%d, ulong offset%d" : ", buffer%d, offset%d", i,
                   i);
}

static void print_task(printer *out, const tv_kernel *kernel, int number) {
  tv_text *text = out->text;
  TV_CHECK(text->arena, kernel->arguments.count <= out->target->hardware.max_kernel_buffers);
  TV_CHECK(text->arena, kernel->scratch_bytes <= out->target->hardware.max_scratch_bytes);
  TV_CHECK(text->arena, !kernel->scratch_bytes || kernel->group_size ||
                            out->target->hardware.execution_model == TV_SIMD_CORES);
  tv_text_printf(text, "\nTASK_FUNCTION task%d(ulong task%s", number,
                 kernel->scratch_bytes ? ", __local uchar *scratch" : "");
  print_buffer_list(text, kernel->arguments.count, true);
  tv_text_printf(text, ") {\n");
  for (int i = 0; i < kernel->arguments.count; i++) {
    const tv_kernel_buffer *buffer = kernel->arguments.items[i];
    tv_opencl_word type = tv_opencl_type(buffer->element, 1);
    out->uses_f64 |= buffer->element == TV_F64;
    tv_text_printf(text, "  __global %s%s *argument%d = (__global %s *)(buffer%d + offset%d);\n",
                   buffer->is_written ? "" : "const ", type.text, i, type.text, i, i);
  }
  print_block(out, kernel->body);
  tv_text_printf(text, "}\n");
}

// A CPU driver runs its compiler and the system's linker for each entry, so there kernels share them, each
// with others that have about as many arguments. On a GPU, all would pay for the registers of the largest.
static void assign_entries(const tv_target *target, const tv_kernel *const *kernels, int count,
                           tv_opencl_entry *entries) {
  const tv_opencl_entry *by_size[TV_OPENCL_MAX_PARAMETERS + 1] = {0};
  for (int i = 0; i < count; i++) {
    int64_t size =
        tv_min(tv_round_up_to_power_of_two(tv_max(kernels[i]->arguments.count, MIN_SHARED_ARGUMENTS)),
               target->hardware.max_kernel_buffers);
    if (target->hardware.execution_model == TV_SIMT_GROUPS) {
      entries[i] = (tv_opencl_entry){.number = i, .argument_count = kernels[i]->arguments.count};
    } else {
      entries[i] =
          by_size[size] ? *by_size[size] : (tv_opencl_entry){.number = i, .argument_count = (int)size};
      by_size[size] = &entries[i];
    }
  }
}

static void print_task_call(tv_text *text, const tv_kernel *kernel, int number) {
  tv_text_printf(text, "task%d(task%s", number, kernel->scratch_bytes ? ", scratch" : "");
  print_buffer_list(text, kernel->arguments.count, false);
  tv_text_printf(text, ");");
}

// `alone` is the entry's kernel, or NULL if several may share it.
static void print_entry_start(tv_text *text, int number, const tv_kernel *alone, int argument_count,
                              int64_t scratch_bytes) {
  tv_text_printf(text, "\n__kernel void " TV_OPENCL_ENTRY_PREFIX "%d(uint %s, ulong task_count", number,
                 alone ? "first_group" : "choice");
  for (int i = 0; i < argument_count; i++)
    tv_text_printf(text, ", __global uchar *%sbuffer%d, ulong offset%d",
                   alone && alone->arguments.items[i]->is_invariant ? "restrict " : "", i, i);
  tv_text_printf(text, ") {\n");
  if (scratch_bytes)
    tv_text_printf(text, "  __local uchar scratch[%" PRId64 "] __attribute__((aligned(64)));\n",
                   scratch_bytes);
}

// An entry has the number of its first kernel.
static void print_shared_entry(tv_text *text, const tv_kernel *const *kernels, int count,
                               const tv_opencl_entry *entries, int number) {
  int64_t scratch_bytes = 0;
  tv_text cases = {.arena = text->arena};
  for (int i = number; i < count; i++) {
    if (entries[i].number != number)
      continue;
    scratch_bytes = tv_max(scratch_bytes, kernels[i]->scratch_bytes);
    tv_text_printf(&cases, "  case %d: ", i);
    print_task_call(&cases, kernels[i], i);
    tv_text_printf(&cases, " break;\n");
  }
  print_entry_start(text, number, NULL, entries[number].argument_count, scratch_bytes);
  tv_text_printf(text,
                 "  ulong task = get_global_id(0);\n  if (task < task_count) switch (choice) {\n%s  }\n}\n",
                 tv_text_string(&cases));
}

static void print_work_item_entry(tv_text *text, const tv_kernel *kernel, int number) {
  tv_text_printf(text, "\nNOT_VECTORIZED");
  print_entry_start(text, number, kernel, kernel->arguments.count, 0);
  tv_text_printf(text, "  ulong task = (ulong)first_group * (uint)get_local_size(0) + get_global_id(0);\n"
                       "  if (task < task_count) ");
  print_task_call(text, kernel, number);
  tv_text_printf(text, "\n}\n");
}

// It has no bounds check, since some drivers miscompile a barrier under a condition.
static void print_group_entry(const printer *out, const tv_kernel *kernel, int number) {
  tv_text *text = out->text;
  const tv_hardware *hardware = &out->target->hardware;
  if (out->swaps || (kernel->has_register_tile && hardware->maker == TV_INTEL && hardware->subgroup_size))
    tv_text_printf(text, "\nSUBGROUPS(%d)", hardware->subgroup_size);
  if (!out->swaps || out->unrolls)
    tv_text_printf(text, "\nNOT_VECTORIZED");
  // NVIDIA's assembler would ignore the cap on registers.
  if (!kernel->has_register_tile || hardware->maker != TV_NVIDIA)
    tv_text_printf(text, "\n__attribute__((reqd_work_group_size(%d, 1, 1)))", kernel->group_size);
  print_entry_start(text, number, kernel, kernel->arguments.count, kernel->scratch_bytes);
  tv_text_printf(text, "  ulong task = first_group + (uint)get_group_id(0);\n  ");
  print_task_call(text, kernel, number);
  tv_text_printf(text, "\n}\n");
}

tv_status *tv_opencl_print_program(tv_text *text, const tv_target *target, const tv_kernel *const *kernels,
                                   int count, tv_opencl_entry *out_entries) {
  if (target->hardware.execution_model == TV_SIMT_GROUPS)
    tv_text_printf(text, "%s%s%s", pragmas, standard_macros, vectorizer_macros);
  else
    tv_text_printf(
        text,
        "%s#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))\n%s#else\n%s#endif\n",
        pragmas, clang_macros, standard_macros);
  if (target->hardware.subgroup_size)
    tv_text_printf(text, "%s", subgroup_macros);
  if (target->hardware.converts_f16)
    tv_text_printf(text, "%s", half_macros);
  tv_opencl_print_engines(text, kernels, count);
  printer out = {.text = text, .target = target};
  assign_entries(target, kernels, count, out_entries);
  for (int i = 0; i < count; i++) {
    out.swaps = out.unrolls = false;
    out.unrolls_by_two = kernels[i]->has_register_tile && target->hardware.maker == TV_INTEL;
    print_task(&out, kernels[i], i);
    out_entries[i].uses_subgroups = out.swaps;
    if (kernels[i]->group_size)
      print_group_entry(&out, kernels[i], i);
    else if (target->hardware.execution_model == TV_SIMT_GROUPS)
      print_work_item_entry(text, kernels[i], i);
  }
  for (int i = 0; i < count; i++)
    if (target->hardware.execution_model == TV_SIMD_CORES && out_entries[i].number == i)
      print_shared_entry(text, kernels, count, out_entries, i);
  if (out.uses_f64 && !target->hardware.has_f64)
    return tv_error(TV_UNIMPLEMENTED,
                    "the program computes in f64, which this OpenCL device lacks; use f32, or "
                    "set TRIVET_DEVICES=cpu");
  return NULL;
}
