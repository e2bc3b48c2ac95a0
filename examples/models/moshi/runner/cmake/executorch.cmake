# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

# Finds ExecuTorch, and lists the libraries to link in _executorch.

option(MOSHI_COREML "Run bundles exported for Core ML" OFF)
option(MOSHI_QNN "Run bundles exported for Qualcomm's QNN" OFF)
option(MOSHI_VULKAN "Run bundles exported for Vulkan" OFF)

if(NOT TARGET executorch)
  find_package(executorch CONFIG REQUIRED CMAKE_FIND_ROOT_PATH_BOTH)
endif()
if(TARGET executorch::runtime)
  set(_executorch executorch::runtime executorch::kernels_optimized
                  executorch::backend_xnnpack executorch::threadpool
  )
else()
  # A source build has static libraries, whose kernels register only if the
  # linker keeps them.
  set(_executorch
      executorch
      extension_module
      extension_data_loader
      extension_tensor
      extension_threadpool
      optimized_native_cpu_ops_lib
      xnnpack_backend
  )
  # As a subproject, its headers would be held to our warnings.
  set_target_properties(executorch PROPERTIES SYSTEM ON)
  if(COMMAND executorch_target_link_options_shared_lib)
    foreach(_library executorch optimized_native_cpu_ops_lib xnnpack_backend)
      executorch_target_link_options_shared_lib(${_library})
    endforeach()
  endif()
endif()

# A back end has one name in the wheel, and another in a source build.
macro(moshi_add_backend option wheel source source_option)
  if(${option})
    if(TARGET ${wheel})
      list(APPEND _executorch ${wheel})
    elseif(TARGET ${source})
      list(APPEND _executorch ${source})
      if(COMMAND executorch_target_link_options_shared_lib)
        executorch_target_link_options_shared_lib(${source})
      endif()
    else()
      message(FATAL_ERROR "${option} needs an ExecuTorch built with ${source_option}")
    endif()
  endif()
endmacro()
moshi_add_backend(
  MOSHI_QNN executorch::backend_qnn qnn_executorch_backend EXECUTORCH_BUILD_QNN
)
moshi_add_backend(
  MOSHI_COREML executorch::backend_coreml coremldelegate EXECUTORCH_BUILD_COREML
)
moshi_add_backend(
  MOSHI_VULKAN executorch::backend_vulkan vulkan_backend EXECUTORCH_BUILD_VULKAN
)
if(MOSHI_COREML AND APPLE)
  list(APPEND _executorch sqlite3 "-framework Accelerate" "-framework CoreML"
       "-framework Foundation"
  )
endif()
