# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

# One libFuzzer program for each parser. It needs clang.

cmake_minimum_required(VERSION 3.28)
project(moshi_fuzz CXX)

set(CMAKE_CXX_STANDARD 17)
set(_runner ${CMAKE_SOURCE_DIR}/../../../examples/models/moshi/runner)
find_package(executorch CONFIG REQUIRED)

set(_checks address,undefined,float-cast-overflow)
add_compile_options(
  -fsanitize=fuzzer-no-link,${_checks} -fno-sanitize=vptr
  -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -Wall -Wextra -Werror
)
add_link_options(-fsanitize=fuzzer,${_checks})

set(_sources
    cli/audio_reader.cpp common/error.cpp bundle/json.cpp bundle/manifest.cpp
    core/tokenizer.cpp core/transcript.cpp bundle/voice_file.cpp tasks/script.cpp
    bundle/checksums.cpp tasks/markup.cpp
    bundle/tokenizer_file.cpp core/pieces.cpp core/accents.cpp
)
list(TRANSFORM _sources PREPEND ${_runner}/)
add_library(parsers STATIC harness.cpp ${_sources})
target_include_directories(parsers PUBLIC ${_runner} ${_runner}/include)
target_link_libraries(parsers PUBLIC executorch::runtime)

foreach(_target manifest text tokenizer voice wav)
  add_executable(fuzz_${_target} ${_target}.cpp)
  target_link_libraries(fuzz_${_target} PRIVATE parsers)
endforeach()
