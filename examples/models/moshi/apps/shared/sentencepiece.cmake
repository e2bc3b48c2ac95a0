# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

# Defines sentencepiece-static, which text to speech needs, from the source
# release that pip downloads with ${PYTHON_EXECUTABLE}.

set(_release "${CMAKE_BINARY_DIR}/sentencepiece-0.2.1")
set(_sha256 8138cec27c2f2282f4a34d9a016e3374cd40e5c6e9cb335063db66a0a3b71fad)

if(NOT EXISTS "${_release}/unpacked")
  file(WRITE "${_release}.txt" "sentencepiece==0.2.1 --hash=sha256:${_sha256}\n")
  execute_process(
    COMMAND
      "${PYTHON_EXECUTABLE}" -m pip download --quiet --no-deps --no-binary
      sentencepiece --requirement "${_release}.txt" --dest "${CMAKE_BINARY_DIR}"
    COMMAND_ERROR_IS_FATAL ANY
  )
  file(ARCHIVE_EXTRACT INPUT "${_release}.tar.gz" DESTINATION
       "${CMAKE_BINARY_DIR}"
  )
  file(TOUCH "${_release}/unpacked")
endif()

# For iOS, SentencePiece calls this on programs that we do not build, and counts
# on its own toolchain file to define it.
function(set_xcode_property)
endfunction()

set(SPM_ENABLE_SHARED OFF CACHE BOOL "")
set(SPM_ENABLE_TCMALLOC OFF CACHE BOOL "")
add_subdirectory("${_release}/sentencepiece" sentencepiece EXCLUDE_FROM_ALL)
target_include_directories(
  sentencepiece-static SYSTEM INTERFACE "${_release}/sentencepiece/src"
)
if(ANDROID)
  target_link_libraries(sentencepiece-static INTERFACE log)
endif()
