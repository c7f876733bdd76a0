# Builds the MPI module for each family of MPI that is installed, as `python -m trivet.mpi` does later for a wheel.
# Sets mpi_modules, their paths.

option(TRIVET_MPI "Build the MPI module where there is an mpicc" ON)
set(mpi_modules)
set(source ${PROJECT_SOURCE_DIR}/mpi/module.c)
foreach(compiler $ENV{MPICC} mpicc mpicc.openmpi mpicc.mpich)
  if(NOT TRIVET_MPI)
    break()
  endif()
  set(command ${compiler} -I${PROJECT_SOURCE_DIR} ${source})
  execute_process(COMMAND ${command} -E -dM RESULT_VARIABLE failure OUTPUT_VARIABLE macros ERROR_QUIET)
  set(module ${PROJECT_BINARY_DIR}/libtrivet_mpich.so)
  if(macros MATCHES "#define OPEN_MPI ")
    set(module ${PROJECT_BINARY_DIR}/libtrivet_openmpi.so)
  endif()
  if(failure STREQUAL "0" AND NOT module IN_LIST mpi_modules)
    add_custom_command(OUTPUT ${module} DEPENDS ${source} mpi/interface.h
                       COMMAND ${command} -std=c11 -O2 -Wall -Wextra -fPIC -shared -o ${module})
    list(APPEND mpi_modules ${module})
  endif()
endforeach()
add_custom_target(trivet_mpi DEPENDS ${mpi_modules})
add_dependencies(trivet trivet_mpi)

# Never built: it only gives clang-tidy a command for the file.
add_library(trivet_mpi_source OBJECT EXCLUDE_FROM_ALL ${source})
