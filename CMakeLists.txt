cmake_minimum_required(VERSION 3.20)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
# C is enabled once the dependencies are known to be there, so that a missing compiler is reported with the rest.
project(trivet VERSION ${version} LANGUAGES NONE)

option(TRIVET_TESTS "Build the C tests and the samples" ON)
option(TRIVET_TEST_OPENCL "Run the C tests that need an OpenCL driver" ON)
option(TRIVET_WERROR "Treat compiler warnings as errors" ON)
set(TRIVET_SANITIZE "" CACHE STRING "Sanitizer: address (with undefined behaviour), thread, or fuzzer for scripts/fuzz")
set(TRIVET_LLVM_VERSION "" CACHE STRING "LLVM's major version; by default the newest that is installed")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()

include(cmake/dependencies.cmake)
enable_language(C)
include(cmake/flags.cmake)
include(cmake/attribute_keys.cmake)

# Everything in the library, as an archive that the tests link too.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
     base/*.c program/*.c compiler/*.c device/*.c cpu/*.c opencl/*.c lapack/*.c ffi/*.c cluster/*.c runtime/*.c plugin/*.c)
add_library(trivet_core STATIC ${core_sources})
target_include_directories(trivet_core SYSTEM PUBLIC ${dependency_includes})
target_link_libraries(trivet_core PUBLIC
                      ${llvm_archives} ${dependency_libraries} ${cxx_runtime} m ${CMAKE_DL_LIBS} pthread)

# LLVM's static objects are never destroyed; cpu/jit/optimiser.c says why.
set(keep_static_objects LINKER:--wrap=__cxa_atexit LINKER:--undefined=__wrap___cxa_atexit)

# The library is whatever GetPjrtApi reaches in the archive, and one function that only LLVM calls.
add_library(trivet SHARED base/os/arc4random.c)
target_link_libraries(trivet PRIVATE trivet_core)
set(export_list ${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(trivet PROPERTIES LINK_DEPENDS ${export_list})
# nodelete: the pool's threads outlive a host's dlclose.
target_link_options(trivet PRIVATE ${keep_static_objects}
                    LINKER:--undefined=GetPjrtApi LINKER:--version-script=${export_list} LINKER:-z,nodelete)
if(NOT TRIVET_SANITIZE)
  target_link_options(trivet PRIVATE LINKER:--no-undefined)
endif()

add_library(trivet_pjrt_calls STATIC tools/pjrt_calls.c)
target_link_libraries(trivet_pjrt_calls PUBLIC trivet_core)

# The command is a host like any other: it loads the library, and takes only helpers of base/ from the archive.
file(GLOB command_sources CONFIGURE_DEPENDS tools/*.c)
list(FILTER command_sources EXCLUDE REGEX /pjrt_calls.c$)
add_executable(trivet_command ${command_sources})
target_link_libraries(trivet_command PRIVATE trivet_pjrt_calls)
set_target_properties(trivet_command PROPERTIES OUTPUT_NAME trivet RUNTIME_OUTPUT_DIRECTORY bin)

include(cmake/mpi.cmake)
include(cmake/package.cmake)
include(cmake/install.cmake)

if(TRIVET_TESTS)
  add_custom_target(trivet_samples)
  file(GLOB sample_sources CONFIGURE_DEPENDS samples/*.c)
  foreach(source ${sample_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS} m)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY samples)
    add_dependencies(trivet_samples ${name})
  endforeach()

  # Never built here: it only gives clang-tidy a command for the file. scripts/test-install builds it.
  add_library(installed_sample_source OBJECT EXCLUDE_FROM_ALL samples/installed/list_devices.c)

  # The Python tests put it before the system's loader, so it is built whenever the library is.
  if(TRIVET_TEST_OPENCL)
    add_library(stand_in_driver MODULE tests/c/stand_in/calls.c tests/c/stand_in/devices.c
                tests/c/stand_in/lazy_memory.c)
    target_include_directories(stand_in_driver SYSTEM PRIVATE ${dependency_includes})
    target_link_libraries(stand_in_driver PRIVATE ${CMAKE_DL_LIBS} pthread)
    set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME OpenCL SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY stand_in)
    add_dependencies(trivet stand_in_driver)
  endif()

  enable_testing()
  # Further arguments go on the test's command line.
  function(add_c_test name source)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE trivet_pjrt_calls ${cmocka_LIBRARY})
    target_link_options(${name} PRIVATE ${keep_static_objects})
    target_compile_definitions(${name} PRIVATE TRIVET_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                               TRIVET_TEST_OPENCL=$<BOOL:${TRIVET_TEST_OPENCL}>)
    add_test(NAME ${name} COMMAND ${name} ${ARGN})
    set(variables TRIVET_VERIFY_PASSES=yes
                  LSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/c/support/driver_leaks.txt)
    set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT "${variables}")
  endfunction()
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/c/test_*.c)
  if(NOT TRIVET_TEST_OPENCL)
    list(FILTER test_sources EXCLUDE REGEX "/test_opencl[a-z_]*.c$")
  endif()
  foreach(source ${test_sources})
    get_filename_component(name ${source} NAME_WE)
    add_c_test(${name} ${source})
  endforeach()
  # These depend on short timeouts, or on which cores are idle.
  set_tests_properties(test_missing_devices test_network test_thread_pool PROPERTIES RUN_SERIAL ON)
  if(CMAKE_CROSSCOMPILING)
    # It would measure the emulator's memory.
    set_tests_properties(test_memory_growth PROPERTIES DISABLED ON)
  endif()
  include(cmake/faults.cmake)
  include(cmake/fuzz.cmake)
endif()
