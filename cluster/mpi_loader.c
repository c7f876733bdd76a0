// A module is named for its family of MPI, and lies beside the library.
#include "cluster/mpi_loader.h"

#include "base/arena.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  const char *variable; // that the launcher sets
  const char *name;
  const char *families[2]; // that can run under it, the likelier first
} launcher;

static const launcher launchers[] = {
    {"OMPI_COMM_WORLD_SIZE", "Open MPI's mpirun", {"openmpi"}},
    {"MPI_LOCALNRANKS", "MPICH's mpirun", {"mpich"}},
    {"PMIX_RANK", "a launcher with PMIx", {"openmpi", "mpich"}},
    {"PMI_RANK", "a launcher with PMI", {"mpich", "openmpi"}},
    {"SLURM_STEP_NUM_TASKS", "srun", {"mpich", "openmpi"}},
};

static const launcher *find_launcher(void) {
  for (int i = 0; i < TV_COUNT_OF(launchers); i++)
    if (getenv(launchers[i].variable))
      return &launchers[i];
  return NULL;
}

static tv_status *load(const char *path, const tv_mpi_module **out_module) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  const tv_mpi_module *module = library ? dlsym(library, "trivet_mpi_module") : NULL;
  if (!module)
    return tv_error(TV_FAILED_PRECONDITION, "cannot load the MPI module: %s; " TV_HOW_TO_GET_MPI, dlerror());
  if (module->interface_version != TV_MPI_INTERFACE_VERSION)
    return tv_error(TV_FAILED_PRECONDITION,
                    "the MPI module %s belongs to another version of Trivet; build it again with "
                    "`python -m trivet.mpi`",
                    path);
  *out_module = module;
  return NULL;
}

static bool find_module(const char *family, char out_path[PATH_MAX]) {
  Dl_info self;
  const char *slash = dladdr(launchers, &self) ? strrchr(self.dli_fname, '/') : NULL;
  return slash &&
         snprintf(out_path, PATH_MAX, "%.*s/libtrivet_%s.so", (int)(slash - self.dli_fname), self.dli_fname,
                  family) < PATH_MAX &&
         access(out_path, F_OK) == 0;
}

tv_status *tv_load_mpi_module(const tv_options *options, const tv_mpi_module **out_module) {
  *out_module = NULL;
  if (strcmp(options->mpi_module, "auto") != 0)
    return load(options->mpi_module, out_module);
  const launcher *starter = find_launcher();
  if (!starter)
    return NULL;
  char path[PATH_MAX];
  for (int i = 0; i < TV_COUNT_OF(starter->families) && starter->families[i]; i++)
    if (find_module(starter->families[i], path))
      return load(path, out_module);
  return tv_error(TV_NOT_FOUND,
                  "%s started this process, but there is no libtrivet_%s.so; " TV_HOW_TO_GET_MPI,
                  starter->name, starter->families[0]);
}
