// Kernels arrive vectorised, unrolled and hoisted, so they go straight to LLVM's code generator, and its
// optimiser never runs. Target machines are costly to make and serve one thread at a time, so idle ones
// are kept.
#include "cpu/llvm/codegen.h"

#include "cpu/llvm/emitter.h"
#include "cpu/unroll.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/ErrorHandling.h>
#include <llvm-c/Support.h>
#include <llvm-c/TargetMachine.h>
#include <pthread.h>
#include <stdlib.h>

typedef struct target_machine {
  LLVMTargetMachineRef llvm;
  struct target_machine *next_idle;
} target_machine;

struct tv_codegen {
  LLVMTargetRef target;
  tv_instruction_set set;
  pthread_mutex_t mutex;
  target_machine *idle[TV_CODEGEN_LEVEL_COUNT];
};

// One module on its way to an object or to assembly.
typedef struct {
  tv_codegen *codegen;
  tv_codegen_level level;
  const tv_kernel *const *kernels;
  int count;
  tv_text *assembly; // or else the next two
  tv_image *image;
  tv_image_function *functions;

  tv_llvm_emitter emitter;
  target_machine *machine;
  LLVMMemoryBufferRef output;
  char *message;
  bool is_abandoned;
} translation;

// This LLVM is linked statically and hidden, so its global options are ours alone.
static const char *const llvm_options[] = {
    "trivet",
    "-global-isel=0",
    // addresses.c does their work at a fraction of the cost.
    "-disable-lsr",
    "-disable-cgp",
    // The kernel's own order is good, and processors reorder it anyway.
    "-enable-misched=false",
    "-disable-post-ra",
    // These find nothing in plain loop nests.
    "-disable-branch-fold",
    "-disable-tail-duplicate",
    "-disable-early-taildup",
    "-disable-early-ifcvt",
    "-disable-machine-sink",
    "-disable-postra-machine-sink",
    "-disable-postra-machine-licm",
    "-disable-ssc",
    "-disable-constant-hoisting",
    "-disable-partial-libcall-inlining",
    "-disable-mergeicmps",
    "-enable-shrink-wrap=false",
    "-x86-machine-combiner=false",
    "-x86-cmov-converter=false",
    "-x86-disable-avoid-SFB",
    "-disable-x86-lea-opt",
};

static _Thread_local translation *current_translation;

// LLVM exits if this returns. Its objects are left half changed, so they are leaked.
static void escape_from_llvm(const char *reason) {
  translation *work = current_translation;
  if (!work)
    return;
  work->is_abandoned = true;
  tv_arena_escape(work->emitter.arena,
                  tv_error(TV_INTERNAL, "a fault in Trivet, please report it: LLVM failed: %s", reason));
}

static void start_llvm(void) {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  LLVMParseCommandLineOptions(TV_COUNT_OF(llvm_options), llvm_options, NULL);
  LLVMInstallFatalErrorHandler(escape_from_llvm);
}

tv_status *tv_codegen_create(const tv_instruction_set *set, tv_codegen **out_codegen) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_llvm);
  *out_codegen = NULL;
  tv_codegen *codegen = calloc(1, sizeof *codegen);
  if (!codegen)
    return tv_out_of_memory();
  pthread_mutex_init(&codegen->mutex, NULL);
  codegen->set = *set;

  tv_status *status = NULL;
  char *message = NULL;
  if (LLVMGetTargetFromTriple(set->triple, &codegen->target, &message))
    status = tv_error(TV_UNAVAILABLE, "LLVM has no code generator for %s: %s", set->triple, message);
  LLVMDisposeMessage(message);
  if (status) {
    tv_codegen_destroy(codegen);
    return status;
  }
  *out_codegen = codegen;
  return NULL;
}

void tv_codegen_destroy(tv_codegen *codegen) {
  if (!codegen)
    return;
  for (int level = 0; level < TV_CODEGEN_LEVEL_COUNT; level++) {
    for (target_machine *machine = codegen->idle[level], *next; machine; machine = next) {
      next = machine->next_idle;
      LLVMDisposeTargetMachine(machine->llvm);
      free(machine);
    }
  }
  pthread_mutex_destroy(&codegen->mutex);
  free(codegen);
}

int64_t tv_codegen_nanoseconds(const tv_kernel *kernel, tv_codegen_level level) {
  enum { PER_INST = 30 * 1000, INSTS_PER_FUNCTION = 30, QUICK_SPEEDUP = 4 };
  int64_t optimised = (int64_t)PER_INST * (INSTS_PER_FUNCTION + kernel->inst_count);
  return level == TV_CODEGEN_QUICK ? optimised / QUICK_SPEEDUP : optimised;
}

// NULL when there is no memory.
static target_machine *take_machine(tv_codegen *codegen, tv_codegen_level level) {
  pthread_mutex_lock(&codegen->mutex);
  target_machine *machine = codegen->idle[level];
  if (machine)
    codegen->idle[level] = machine->next_idle;
  pthread_mutex_unlock(&codegen->mutex);
  if (machine)
    return machine;
  machine = calloc(1, sizeof *machine);
  if (machine)
    machine->llvm = LLVMCreateTargetMachine(
        codegen->target, codegen->set.triple, codegen->set.processor, codegen->set.features,
        level == TV_CODEGEN_QUICK ? LLVMCodeGenLevelNone : LLVMCodeGenLevelLess, LLVMRelocPIC,
        LLVMCodeModelSmall);
  return machine;
}

static void return_machine(tv_codegen *codegen, tv_codegen_level level, target_machine *machine) {
  pthread_mutex_lock(&codegen->mutex);
  machine->next_idle = codegen->idle[level];
  codegen->idle[level] = machine;
  pthread_mutex_unlock(&codegen->mutex);
}

static void create_module(translation *work) {
  tv_llvm_emitter *emitter = &work->emitter;
  emitter->math = work->codegen->set.math;
  emitter->is_arm = work->codegen->set.is_arm;
  emitter->context = LLVMContextCreate();
  LLVMContextSetDiscardValueNames(emitter->context, true);
  emitter->builder = LLVMCreateBuilderInContext(emitter->context);
  emitter->module = LLVMModuleCreateWithNameInContext("trivet", emitter->context);
  LLVMSetTarget(emitter->module, work->codegen->set.triple);
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(work->machine->llvm);
  LLVMSetModuleDataLayout(emitter->module, layout);
  LLVMDisposeTargetData(layout);
}

static tv_status *translate(void *context) {
  translation *work = context;
  tv_llvm_emitter *emitter = &work->emitter;
  create_module(work);
  tv_target target = {0};
  tv_describe_instruction_set(&work->codegen->set, &target);
  for (int i = 0; i < work->count; i++)
    tv_llvm_kernel(emitter, tv_unroll_loops(emitter->arena, work->kernels[i], &target),
                   tv_arena_printf(emitter->arena, TV_FUNCTION_PREFIX "%d", i));
  if (LLVMVerifyModule(emitter->module, LLVMReturnStatusAction, &work->message))
    return tv_error(TV_INTERNAL, "a fault in Trivet, please report it: malformed LLVM IR: %s", work->message);
  LLVMDisposeMessage(work->message);
  work->message = NULL;
  if (LLVMTargetMachineEmitToMemoryBuffer(work->machine->llvm, emitter->module,
                                          work->assembly ? LLVMAssemblyFile : LLVMObjectFile, &work->message,
                                          &work->output))
    return tv_error(TV_INTERNAL, "LLVM cannot generate code: %s", work->message);

  const char *output = LLVMGetBufferStart(work->output);
  size_t output_bytes = LLVMGetBufferSize(work->output);
  if (!work->assembly)
    return tv_image_load(emitter->arena, output, output_bytes, emitter->math, work->image, work->functions,
                         work->count);
  tv_text_append(work->assembly, output, output_bytes);
  return NULL;
}

static tv_status *run_translation(translation *work, tv_arena *arena) {
  work->machine = take_machine(work->codegen, work->level);
  if (!work->machine)
    return tv_out_of_memory();
  work->emitter.arena = arena;
  current_translation = work;
  tv_status *status = tv_arena_run(arena, translate, work);
  current_translation = NULL;
  if (work->is_abandoned)
    return status;
  LLVMDisposeMessage(work->message);
  if (work->output)
    LLVMDisposeMemoryBuffer(work->output);
  LLVMDisposeBuilder(work->emitter.builder);
  LLVMContextDispose(work->emitter.context); // and its module
  return_machine(work->codegen, work->level, work->machine);
  return status;
}

tv_status *tv_codegen_compile(tv_codegen *codegen, tv_codegen_level level, const tv_kernel *const *kernels,
                              int count, tv_image *image, tv_image_function *out_functions) {
  translation work = {.codegen = codegen,
                      .level = level,
                      .kernels = kernels,
                      .count = count,
                      .image = image,
                      .functions = out_functions};
  tv_arena arena = {0};
  tv_status *status = run_translation(&work, &arena);
  tv_arena_clear(&arena);
  return status;
}

tv_status *tv_codegen_print(tv_codegen *codegen, tv_codegen_level level, const tv_kernel *kernel,
                            tv_text *text) {
  translation work = {.codegen = codegen, .level = level, .kernels = &kernel, .count = 1, .assembly = text};
  return run_translation(&work, text->arena);
}
