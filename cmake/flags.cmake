# Compiler and linker flags for every target. Sets cxx_runtime, the C++ library to link LLVM with.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The hot code is generated at run time, so -O3 would only lengthen the build.
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE TRIVET_VERSION="${PROJECT_VERSION}")
# No contraction: constants folded at compile time must round as the generated code does.
add_compile_options(-Wall -Wextra -ffp-contract=off -ffunction-sections -fdata-sections)
# As on x86-64, so that a byte of text compares and widens alike everywhere.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  add_compile_options(-fsigned-char)
endif()
if(TRIVET_WERROR)
  add_compile_options(-Werror)
endif()
add_link_options(LINKER:--gc-sections LINKER:--as-needed)
# A serialized executable's plan is used only by the build that made it; see base/os/build_id.h.
add_link_options(LINKER:--build-id)

# Either of these links LLVM's archives several times faster than the default linker.
include(CheckLinkerFlag)
foreach(linker lld gold)
  check_linker_flag(C -fuse-ld=${linker} have_${linker})
  if(have_${linker})
    add_link_options(-fuse-ld=${linker})
    break()
  endif()
endforeach()

if(TRIVET_SANITIZE STREQUAL "address")
  set(sanitizer_flags -fsanitize=address,undefined -fno-sanitize-recover=all)
elseif(TRIVET_SANITIZE STREQUAL "thread")
  set(sanitizer_flags -fsanitize=thread)
elseif(TRIVET_SANITIZE STREQUAL "fuzzer")
  # Clang alone objects to NULL + 0, the end of an empty list, and can only be told so by the whole check.
  set(sanitizer_flags -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize=pointer-overflow
                      -fno-sanitize-recover=all)
elseif(TRIVET_SANITIZE)
  message(FATAL_ERROR "TRIVET_SANITIZE is ${TRIVET_SANITIZE}, but must be address, thread, fuzzer or empty.")
endif()

if(sanitizer_flags MATCHES address)
  set_source_files_properties(base/arena.c PROPERTIES COMPILE_DEFINITIONS TRIVET_GUARD_ARENAS)
endif()

if(TRIVET_SANITIZE)
  add_compile_options(${sanitizer_flags} -O1 -g1 -fno-omit-frame-pointer)
  add_link_options(${sanitizer_flags})
  # The sanitizers wrap functions of the shared C++ library, which must be there from the start.
  set(cxx_runtime -Wl,--push-state,--no-as-needed stdc++ -Wl,--pop-state)
else()
  # Static, because a host may already have loaded an older libstdc++.so, as conda's Python does.
  set(cxx_runtime ${cxx_archive})
endif()
