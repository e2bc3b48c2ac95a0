# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

# Adds ExecuTorch from source, because its AAR has no C++ API.

# Its optimised kernels include PyTorch's headers, and may need those of 2.14.
set(MOSHI_EXECUTORCH_TAG "" CACHE STRING "A release to clone, if not the exporter's")
set(MOSHI_EXECUTORCH_SOURCE "" CACHE PATH "A checkout to use in its place")
option(MOSHI_VULKAN "Add the Vulkan back end; needs the Vulkan SDK's glslc" OFF)

set(_source "${MOSHI_EXECUTORCH_SOURCE}")
if(NOT _source)
  if(NOT MOSHI_EXECUTORCH_TAG)
    execute_process(
      COMMAND "${PYTHON_EXECUTABLE}" "${_apps}/versions.py" executorch-tag
      OUTPUT_VARIABLE MOSHI_EXECUTORCH_TAG
      OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY
    )
  endif()
  find_program(MOSHI_GIT git REQUIRED NO_CMAKE_FIND_ROOT_PATH)
  # All variants share one clone. ExecuTorch insists on its folder's name.
  set(_home "${_apps}/android/.upstream/${MOSHI_EXECUTORCH_TAG}")
  set(_source "${_home}/executorch")
  file(LOCK "${_home}.lock")
  if(NOT EXISTS "${_source}")
    file(REMOVE_RECURSE "${_home}/cloning")
    execute_process(
      COMMAND
        "${MOSHI_GIT}" clone --quiet --depth 1 --branch
        "${MOSHI_EXECUTORCH_TAG}" https://github.com/pytorch/executorch.git
        "${_home}/cloning" COMMAND_ERROR_IS_FATAL ANY
    )
    execute_process(
      COMMAND
        "${MOSHI_GIT}" submodule update --quiet --init --depth 1 --
        backends/xnnpack/third-party kernels/optimized/third-party/eigen
        third-party/flatbuffers third-party/flatcc third-party/gflags
        third-party/json third-party/pocketfft
      WORKING_DIRECTORY "${_home}/cloning" COMMAND_ERROR_IS_FATAL ANY
    )
    file(RENAME "${_home}/cloning" "${_source}")
  endif()
  if(MOSHI_VULKAN)
    execute_process(
      COMMAND "${MOSHI_GIT}" submodule update --quiet --init --depth 1 --
              backends/vulkan/third-party
      WORKING_DIRECTORY "${_source}" COMMAND_ERROR_IS_FATAL ANY
    )
  endif()
  file(LOCK "${_home}.lock" RELEASE)
endif()

foreach(
  _option
  BUILD_EXTENSION_DATA_LOADER
  BUILD_EXTENSION_FLAT_TENSOR
  BUILD_EXTENSION_MODULE
  BUILD_EXTENSION_NAMED_DATA_MAP
  BUILD_EXTENSION_TENSOR
  BUILD_KERNELS_OPTIMIZED
  BUILD_XNNPACK
  # A release build has neither of these by default. The runner needs them to
  # refuse a damaged program, and to say why.
  ENABLE_LOGGING
  ENABLE_PROGRAM_VERIFICATION
)
  set(EXECUTORCH_${_option} ON CACHE BOOL "")
endforeach()
set(EXECUTORCH_BUILD_EXECUTOR_RUNNER OFF CACHE BOOL "")
set(EXECUTORCH_PAL_DEFAULT android CACHE STRING "")

option(MOSHI_QNN "Add Qualcomm's back end; needs QNN_SDK_ROOT" OFF)
if(MOSHI_QNN AND NOT EXISTS "${QNN_SDK_ROOT}/include/QNN")
  message(FATAL_ERROR "QNN_SDK_ROOT is not Qualcomm's SDK: \"${QNN_SDK_ROOT}\"")
endif()
set(EXECUTORCH_BUILD_QNN ${MOSHI_QNN} CACHE BOOL "" FORCE)
set(EXECUTORCH_BUILD_VULKAN ${MOSHI_VULKAN} CACHE BOOL "" FORCE)

add_subdirectory("${_source}" executorch EXCLUDE_FROM_ALL)
