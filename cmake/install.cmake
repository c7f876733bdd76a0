# What `cmake --install` gives: the components `runtime` and `development`, in the GNU folders. Each file finds
# the others by a relative path, so the prefix can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# python/trivet/extensions.py looks the loaded library up by its soname.
set(soname libtrivet.so.${PROJECT_VERSION_MAJOR})
set(library_file libtrivet.so.${PROJECT_VERSION})

file(RELATIVE_PATH library_from_command ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/${soname})
set_source_files_properties(tools/host.c PROPERTIES
                            COMPILE_DEFINITIONS TRIVET_INSTALLED_LIBRARY="${library_from_command}")

# A wheel cannot hold the symbolic link that a versioned soname needs.
if(SKBUILD)
  return()
endif()

# The properties VERSION and SOVERSION would turn BUILD/libtrivet.so, which hosts load and copy, into a link.
set_target_properties(trivet PROPERTIES NO_SONAME ON)
target_link_options(trivet PRIVATE LINKER:-soname,${soname})
file(CREATE_LINK libtrivet.so ${PROJECT_BINARY_DIR}/${soname} SYMBOLIC)

set(staged ${PROJECT_BINARY_DIR}/to-install)
file(MAKE_DIRECTORY ${staged})
file(CREATE_LINK ${library_file} ${staged}/${soname} SYMBOLIC)
file(CREATE_LINK ${soname} ${staged}/libtrivet.so SYMBOLIC)

install(PROGRAMS $<TARGET_FILE:trivet> RENAME ${library_file} DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT runtime)
# `--strip` by itself reaches only what install(TARGETS) installs.
install(CODE "if(CMAKE_INSTALL_DO_STRIP)
                list(GET CMAKE_INSTALL_MANIFEST_FILES -1 library)
                execute_process(COMMAND \"${CMAKE_STRIP}\" \"\$ENV{DESTDIR}\${library}\")
              endif()" COMPONENT runtime)
# The library looks for its MPI modules in its own folder.
install(FILES ${staged}/${soname} ${mpi_modules} DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT runtime)
install(TARGETS trivet_command RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR} COMPONENT runtime)

set(header_folder ${CMAKE_INSTALL_INCLUDEDIR}/trivet)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Trivet)
file(RELATIVE_PATH headers_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR}/trivet)
configure_file(cmake/trivet.pc.in ${staged}/trivet.pc @ONLY)
configure_package_config_file(cmake/TrivetConfig.cmake.in ${staged}/TrivetConfig.cmake
                              INSTALL_DESTINATION ${package_folder} PATH_VARS CMAKE_INSTALL_LIBDIR header_folder)
write_basic_package_version_file(${staged}/TrivetConfigVersion.cmake COMPATIBILITY SameMajorVersion)

install(DIRECTORY pjrt_c_api DESTINATION ${header_folder} COMPONENT development)
install(FILES ${staged}/libtrivet.so DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT development)
install(FILES ${staged}/trivet.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT development)
install(FILES ${staged}/TrivetConfig.cmake ${staged}/TrivetConfigVersion.cmake DESTINATION ${package_folder}
        COMPONENT development)
