# The Python package: what a wheel gets from CMake, and a view of the package inside the build folder.

# pyproject.toml asks for this component; a plain `cmake --install` leaves it out.
set(wheel_only COMPONENT wheel EXCLUDE_FROM_ALL)
install(TARGETS trivet LIBRARY DESTINATION trivet ${wheel_only})
install(TARGETS trivet_command RUNTIME DESTINATION trivet/bin ${wheel_only})
install(DIRECTORY pjrt_c_api DESTINATION trivet/include ${wheel_only})
install(FILES ${mpi_modules} DESTINATION trivet ${wheel_only})
install(DIRECTORY mpi DESTINATION trivet/src ${wheel_only})

# With PYTHONPATH=BUILD/python, JAX finds the plugin as if it were installed. These are links, so they never go stale.
set(view ${PROJECT_BINARY_DIR}/python)
file(REMOVE_RECURSE ${view})
file(MAKE_DIRECTORY ${view}/trivet)
file(GLOB python_sources CONFIGURE_DEPENDS python/trivet/*.py python/trivet/pallas)
foreach(target ${python_sources} ${mpi_modules} ${PROJECT_BINARY_DIR}/libtrivet.so ${PROJECT_BINARY_DIR}/bin)
  get_filename_component(name ${target} NAME)
  file(CREATE_LINK ${target} ${view}/trivet/${name} SYMBOLIC)
endforeach()
file(MAKE_DIRECTORY ${view}/trivet/src)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/mpi ${view}/trivet/src/mpi SYMBOLIC)
set(metadata ${view}/trivet-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: trivet\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[jax_plugins]\ntrivet = trivet.jax_plugin\n"
     "[torch_xla.plugins]\ntrivet = trivet.torch_xla_plugin:Plugin\n")

# scripts/build-wheel adds the notices of the packages that these archives come from.
list(GET llvm_archives 0 llvm_archive)
file(WRITE ${PROJECT_BINARY_DIR}/static-libraries.txt "${llvm_archive}\n${cxx_archive}\n")
