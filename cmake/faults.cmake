# test_faults gets a copy of the library whose calls for memory, threads and OpenCL go to tests/c/support/faults.c.

set(renamed_functions malloc calloc aligned_alloc realloc strdup strndup asprintf open_memstream free
                      mmap mprotect munmap pthread_create dlsym)
list(TRANSFORM renamed_functions REPLACE ".+" "--redefine-sym=\\0=faulty_\\0")
set(faulty_core ${PROJECT_BINARY_DIR}/libtrivet_faulty.a)
add_custom_command(OUTPUT ${faulty_core} DEPENDS trivet_core ${CMAKE_CURRENT_LIST_FILE}
                   COMMAND ${CMAKE_OBJCOPY} ${renamed_functions} $<TARGET_FILE:trivet_core> ${faulty_core})
target_sources(test_faults PRIVATE tests/c/support/faults.c tests/c/support/fault_trials.c ${faulty_core})
# Whole, and before the plain archive, of which the linker then takes nothing.
target_link_options(test_faults PRIVATE LINKER:--whole-archive,${faulty_core},--no-whole-archive)
set_target_properties(test_faults PROPERTIES LINK_DEPENDS ${faulty_core})
