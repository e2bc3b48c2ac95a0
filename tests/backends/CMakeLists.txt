# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

cmake_minimum_required(VERSION 3.28)
project(moshi_stand_in CXX)

set(CMAKE_CXX_STANDARD 17)
find_package(executorch CONFIG REQUIRED)
add_library(coreml_stand_in SHARED coreml_stand_in.cpp)
target_link_libraries(coreml_stand_in PRIVATE executorch::runtime)
