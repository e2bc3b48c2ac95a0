# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

# The runner and apps/shared as a static library, with ExecuTorch left for the
# app to link. ExecuTorch's SwiftPM products hold all the code that the runner
# needs but only some of the headers, so the headers come from the wheel.

cmake_minimum_required(VERSION 3.28)
project(moshi_ios C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
get_filename_component(_apps ../.. ABSOLUTE)
get_filename_component(_runner ../../../runner ABSOLUTE)

execute_process(
  COMMAND "${PYTHON_EXECUTABLE}" -c
          "import importlib.metadata as m; print(m.distribution('executorch').locate_file('executorch/include'))"
  OUTPUT_VARIABLE _headers
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY
)
execute_process(
  COMMAND "${PYTHON_EXECUTABLE}" "${_apps}/versions.py" executorch
  OUTPUT_VARIABLE executorch_VERSION
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY
)
include("${_runner}/cmake/versions.cmake")

file(GLOB _sources CONFIGURE_DEPENDS "${_apps}/shared/*.cpp")
foreach(_folder api bundle common core kernels live tasks)
  file(GLOB _more CONFIGURE_DEPENDS "${_runner}/${_folder}/*.cpp")
  list(APPEND _sources ${_more})
endforeach()

add_library(moshi_core STATIC ${_sources})
target_include_directories(moshi_core PRIVATE "${_runner}" "${_runner}/include")
target_include_directories(
  moshi_core SYSTEM PRIVATE "${_headers}"
                            "${_headers}/executorch/runtime/core/portable_type/c10"
)
# As in upstream's release frameworks.
target_compile_definitions(
  moshi_core PRIVATE C10_USING_CUSTOM_GENERATED_MACROS ET_LOG_ENABLED=0
                     ET_USE_THREADPOOL
)
target_compile_options(moshi_core PRIVATE -Wall -Wextra)
