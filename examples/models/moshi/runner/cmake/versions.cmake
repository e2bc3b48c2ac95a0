# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

# Tells the sources our version and ExecuTorch's. Include it once ExecuTorch is
# found, or with executorch_VERSION set.

set(MOSHI_VERSION 0.1.0)

# The wheel's package has a version. A source build has a header instead, in
# its build folder or where it is installed.
set(MOSHI_EXECUTORCH_VERSION "${executorch_VERSION}")
foreach(_folder IN LISTS EXECUTORCH_INCLUDE_DIRS
                ITEMS "${executorch_BINARY_DIR}/include"
)
  set(_header "${_folder}/executorch/runtime/core/version.h")
  if(NOT MOSHI_EXECUTORCH_VERSION AND EXISTS "${_header}")
    file(STRINGS "${_header}" _line REGEX "^#define ET_VERSION \"")
    string(REGEX MATCH "[0-9.]+" MOSHI_EXECUTORCH_VERSION "${_line}")
  endif()
endforeach()

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH _moshi_runner)
set_property(
  SOURCE "${_moshi_runner}/api/c_api.cpp"
  APPEND
  PROPERTY COMPILE_DEFINITIONS MOSHI_VERSION="${MOSHI_VERSION}"
)
if(MOSHI_EXECUTORCH_VERSION)
  set_property(
    SOURCE "${_moshi_runner}/core/loaded_program.cpp"
    APPEND
    PROPERTY COMPILE_DEFINITIONS
             MOSHI_EXECUTORCH_VERSION="${MOSHI_EXECUTORCH_VERSION}"
  )
endif()
