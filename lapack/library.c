// The host may use the very same OpenBLAS, with a pool of threads that is not ours to change. So we load it
// again in a link-map namespace of its own, whose environment asks for no threads.
#include "lapack/library.h"

#include "base/arena.h"

#include <dlfcn.h>
#include <glob.h>
#include <gnu/lib-names.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const function_names[][2] = {
#define NAMES(id, real, complex) {real, complex},
    TV_LAPACK_FUNCTIONS(NAMES)
#undef NAMES
};

// SciPy's build puts a prefix on every name.
static void *find_symbol(void *handle, const char *name) {
  char prefixed[64];
  snprintf(prefixed, sizeof prefixed, "scipy_%s", name);
  void *symbol = dlsym(handle, prefixed);
  return symbol ? symbol : dlsym(handle, name);
}

static bool find_functions(void *handle, tv_lapack *library) {
  for (int function = 0; function < TV_LAPACK_FUNCTION_COUNT; function++)
    for (int type = 0; type < TV_LAPACK_TYPE_COUNT && function_names[function][type / 2]; type++) {
      char name[16];
      snprintf(name, sizeof name, "%c%s_", "sdcz"[type], function_names[function][type / 2]);
      library->functions[function][type] = find_symbol(handle, name);
      if (!library->functions[function][type])
        return false;
    }
  // A build without threads may lack locks too.
  int (*threading_model)(void) = (int (*)(void))find_symbol(handle, "openblas_get_parallel");
  library->is_reentrant = threading_model && threading_model() != 0;
  return threading_model != NULL;
}

// Returns the new namespace's own C library.
static void *create_namespace(Lmid_t *out_namespace) {
  static char *variables[] = {"OPENBLAS_NUM_THREADS=1", "OMP_NUM_THREADS=1", NULL};
  void *c_library = dlmopen(LM_ID_NEWLM, LIBC_SO, RTLD_NOW);
  char ***environment = c_library ? dlsym(c_library, "environ") : NULL;
  if (!environment || dlinfo(c_library, RTLD_DI_LMID, out_namespace) != 0)
    return NULL;
  *environment = variables;
  return c_library;
}

tv_status *tv_lapack_open(const char *const *candidates, int count, tv_lapack *out_library) {
  Lmid_t namespace;
  void *c_library = create_namespace(&namespace);
  if (!c_library)
    return tv_error(TV_UNAVAILABLE,
                    "cannot load a private copy of OpenBLAS (%s); start the process with "
                    "GLIBC_TUNABLES=glibc.rtld.nns=16",
                    dlerror());
  char reason[512] = "";
  for (int i = 0; i < count; i++) {
    void *handle = dlmopen(namespace, candidates[i], RTLD_NOW);
    if (handle && find_functions(handle, out_library))
      return NULL;
    snprintf(reason, sizeof reason, "%s", dlerror());
    if (handle)
      dlclose(handle);
  }
  dlclose(c_library);
  return tv_error(
      TV_UNAVAILABLE,
      "this operation needs LAPACK, and no usable OpenBLAS was found (%s); install it (on Debian or "
      "Ubuntu: apt install libopenblas0-pthread)",
      reason);
}

// Stops at the first loaded library that lies in jaxlib, and notes the folder that holds the packages.
static int note_jax_packages(struct dl_phdr_info *loaded, size_t size, void *out_folder) {
  (void)size;
  const char *package = strstr(loaded->dlpi_name, "/jaxlib/");
  if (package)
    snprintf(out_folder, PATH_MAX, "%.*s", (int)(package - loaded->dlpi_name), loaded->dlpi_name);
  return package != NULL;
}

// The folder of Python packages: JAX's if the host is JAX, or else the one that holds our own package.
static bool find_packages(char out_folder[PATH_MAX]) {
  if (dl_iterate_phdr(note_jax_packages, out_folder))
    return true;
  Dl_info own;
  if (!dladdr(function_names, &own) || !realpath(own.dli_fname, out_folder))
    return false;
  char *package = strstr(out_folder, "/trivet/libtrivet.so");
  if (package)
    *package = '\0';
  return package != NULL;
}

// JAX depends on SciPy, which brings an OpenBLAS that is usually newer than the system's: inside its wheel,
// or in its conda environment.
static tv_status *search(tv_lapack *out_library) {
  static const char *const from_packages[] = {"scipy.libs/libscipy_openblas-*.so", "../../libopenblas.so.0"};
  char packages[PATH_MAX];
  bool has_packages = find_packages(packages);
  glob_t found[TV_COUNT_OF(from_packages)] = {0};
  const char *candidates[TV_COUNT_OF(from_packages) + 1];
  int count = 0;
  for (int i = 0; i < TV_COUNT_OF(from_packages) && has_packages; i++) {
    char pattern[PATH_MAX + 64];
    snprintf(pattern, sizeof pattern, "%s/%s", packages, from_packages[i]);
    if (glob(pattern, 0, NULL, &found[i]) == 0)
      candidates[count++] = found[i].gl_pathv[0];
  }
  candidates[count++] = "libopenblas.so.0";
  tv_status *status = tv_lapack_open(candidates, count, out_library);
  for (int i = 0; i < TV_COUNT_OF(from_packages); i++)
    globfree(&found[i]);
  return status;
}

tv_status *tv_lapack_get(const tv_lapack **out_library) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static tv_lapack library;
  static atomic_bool is_open;
  *out_library = &library;
  if (is_open)
    return NULL;
  pthread_mutex_lock(&mutex);
  tv_status *status = is_open ? NULL : search(&library);
  is_open = !status;
  pthread_mutex_unlock(&mutex);
  return status;
}

// Fortran takes every argument by address, and after them the length of each text. A function ignores the
// arguments beyond its own, so one prototype serves for all.
typedef uintptr_t word;
typedef void fortran_function(word, word, word, word, word, word, word, word, word, word, word, word, word,
                              word, word, word, word, word);

void tv_lapack_invoke(const tv_lapack *library, tv_lapack_function function, tv_element element,
                      const void *const *arguments, int count) {
  word w[TV_LAPACK_MAX_ARGUMENTS];
  int used = 0;
  for (int i = 0; i < count; i++)
    if (arguments[i])
      w[used++] = (word)arguments[i];
  while (used < TV_LAPACK_MAX_ARGUMENTS)
    w[used++] = 1;
  int type = 2 * tv_is_complex(element) + (tv_real_element(element) == TV_F64);
  ((fortran_function *)library->functions[function][type])(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7],
                                                           w[8], w[9], w[10], w[11], w[12], w[13], w[14],
                                                           w[15], w[16], w[17]);
}
