# The toolchain of scripts/test-arm: Debian's cross compiler, the libraries that the script unpacks, and QEMU.

get_filename_component(sysroot ${CMAKE_CURRENT_LIST_DIR}/../build-arm/sysroot ABSOLUTE)

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L ${sysroot})

set(CMAKE_FIND_ROOT_PATH ${sysroot})
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_C_FLAGS_INIT --sysroot=${sysroot})

# A cross compiler does not look for lld on the path.
find_program(lld_program ld.lld NO_CMAKE_FIND_ROOT_PATH)
if(lld_program)
  file(REAL_PATH ${lld_program} lld_file)
  get_filename_component(lld_folder ${lld_file} DIRECTORY)
  set(CMAKE_EXE_LINKER_FLAGS_INIT -B${lld_folder})
  set(CMAKE_SHARED_LINKER_FLAGS_INIT -B${lld_folder})
endif()

# The sysroot has no MPI and no OpenCL driver.
set(TRIVET_MPI OFF CACHE BOOL "")
set(TRIVET_TEST_OPENCL OFF CACHE BOOL "")
