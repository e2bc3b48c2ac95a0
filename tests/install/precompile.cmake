# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

# Saves .ci/macos a fifth of its time. Only the files that include these headers
# anyway are given them, so that an include missing for libc++ still shows.
function(precompile_executorch)
  target_precompile_headers(
    moshi_core PRIVATE <executorch/extension/module/module.h>
    <executorch/extension/tensor/tensor_ptr.h>
  )
  get_target_property(_others moshi_core SOURCES)
  list(FILTER _others EXCLUDE REGEX
       "/(c_api|codec|engine|(language_)?model|programs?|voice_cache|listening|persona|session|synthesis|task)\\.cpp$"
  )
  set_source_files_properties(${_others} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endfunction()
cmake_language(DEFER CALL precompile_executorch)
