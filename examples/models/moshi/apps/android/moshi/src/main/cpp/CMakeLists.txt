# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

# Builds libmoshi_jni, and moshi_runner if asked. With the NDK's toolchain it
# builds ExecuTorch too. On a desktop, point CMAKE_PREFIX_PATH at the wheel.

cmake_minimum_required(VERSION 3.28)
project(moshi_android C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
get_filename_component(_apps ../../../../.. ABSOLUTE)

if(ANDROID)
  if(NOT EXISTS "${PYTHON_EXECUTABLE}")
    message(FATAL_ERROR "Set PYTHON_EXECUTABLE to the Python that has "
                        "executorch-moshi; it is \"${PYTHON_EXECUTABLE}\""
    )
  endif()
  # For phones with 16 KB pages. NDKs before r28 do not do this by default.
  add_link_options(LINKER:-z,max-page-size=16384 LINKER:--gc-sections)
  include(executorch.cmake)
else()
  find_package(JNI REQUIRED COMPONENTS JVM)
endif()
add_subdirectory("${_apps}/../runner" runner EXCLUDE_FROM_ALL)

# ExecuTorch's symbols stay visible: the QNN back end is a library of its own,
# and registers itself here only if it can bind to them.
file(GLOB _sources CONFIGURE_DEPENDS *.cpp "${_apps}/shared/*.cpp")
add_library(moshi_jni SHARED ${_sources})
set_target_properties(moshi_jni PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(
  moshi_jni PRIVATE "${_apps}/shared" ${JNI_INCLUDE_DIRS}
)
target_link_libraries(moshi_jni PRIVATE moshi_core)
target_link_options(moshi_jni PRIVATE LINKER:--no-undefined)
