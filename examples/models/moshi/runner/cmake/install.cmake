# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

# `cmake --install` writes an SDK that names no path outside itself.

if(APPLE)
  set(_origin @loader_path)
else()
  set(_origin $ORIGIN)
endif()
set_target_properties(moshi PROPERTIES INSTALL_RPATH ${_origin})
set_target_properties(moshi_runner PROPERTIES INSTALL_RPATH ${_origin}/../lib)

foreach(_library IN LISTS _executorch)
  if(NOT TARGET ${_library})
    continue()
  endif()
  get_target_property(_type ${_library} TYPE)
  get_target_property(_imported ${_library} IMPORTED)
  if(_type STREQUAL SHARED_LIBRARY AND _imported)
    install(IMPORTED_RUNTIME_ARTIFACTS ${_library} LIBRARY DESTINATION lib)
    # The wheel adds its own path as a link option, which installing would keep.
    get_property(_options TARGET ${_library} PROPERTY INTERFACE_LINK_OPTIONS)
    list(FILTER _options EXCLUDE REGEX "^LINKER:-rpath,")
    set_property(TARGET ${_library} PROPERTY INTERFACE_LINK_OPTIONS ${_options})
  elseif(_type STREQUAL SHARED_LIBRARY)
    install(TARGETS ${_library} LIBRARY DESTINATION lib)
  endif()
endforeach()
if(EXECUTORCH_RUNTIME_LIBRARY_DIR)
  get_filename_component(_wheel "${EXECUTORCH_RUNTIME_LIBRARY_DIR}/.." ABSOLUTE)
  set_property(TARGET moshi PROPERTY BUILD_RPATH "${_wheel}/lib")
  # The wheel's libraries may be passed on only with their licence.
  file(GLOB _licence "${_wheel}-*.dist-info/licenses/LICENSE")
  install(FILES ${_licence} DESTINATION share/licenses/executorch)
endif()
# Ours, and those of what ExecuTorch's libraries hold, which its wheel lacks.
install(DIRECTORY licenses DESTINATION share)

install(
  TARGETS moshi EXPORT moshi LIBRARY DESTINATION lib INCLUDES DESTINATION include
)
install(TARGETS moshi_runner RUNTIME DESTINATION bin)
install(DIRECTORY include/ DESTINATION include FILES_MATCHING PATTERN *.h)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(
  moshi-config-version.cmake VERSION ${MOSHI_VERSION}
  COMPATIBILITY AnyNewerVersion
)
install(
  EXPORT moshi NAMESPACE moshi:: FILE moshi-config.cmake
  DESTINATION lib/cmake/moshi
)
install(FILES "${PROJECT_BINARY_DIR}/moshi-config-version.cmake"
        DESTINATION lib/cmake/moshi
)

configure_file(cmake/moshi.pc.in moshi.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/moshi.pc" DESTINATION lib/pkgconfig)

install(SCRIPT cmake/list_files.cmake)
